//! Remembers damaged blocks, so that work that does not need them passes them by.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use foldhash::HashMap;
use futures::{StreamExt, stream};
use tokio::time::Instant;

use crate::block::{BlockId, BlockMeta};
use crate::catalog::Reach;
use crate::tables::profiles::Profiles;
use crate::{Store, StoreError};

/// Then the block is tried again, since its files may have been restored.
const REMEMBERED_FOR: Duration = Duration::from_secs(10 * 60);

#[derive(Default)]
pub(crate) struct KnownDamage(Mutex<HashMap<BlockId, Instant>>);

impl KnownDamage {
    fn current(&self) -> MutexGuard<'_, HashMap<BlockId, Instant>> {
        let mut blocks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        blocks.retain(|_, since| since.elapsed() < REMEMBERED_FOR);
        blocks
    }
}

impl Store {
    pub fn is_known_damaged(&self, block: BlockId) -> bool {
        self.damaged.current().contains_key(&block)
    }

    /// Of a block or a rollup. It reads every manifest, so it is for when a file is missing.
    pub async fn is_live(&self, id: BlockId) -> Result<bool, StoreError> {
        if self.catalog.refresh().await?.retired.contains_key(&id) {
            return Ok(false);
        }
        let listing = self.catalog.list(&Reach::everything()).await?;
        Ok(listing.block(id).is_some()
            || listing.rollup(id).is_some()
            || listing.symbols.get(id).is_some())
    }

    /// The `profiles` table of each block, less the blocks whose table is damaged.
    pub async fn readable_profiles(
        &self,
        blocks: Vec<Arc<BlockMeta>>,
    ) -> Result<Vec<(Arc<BlockMeta>, Arc<Profiles>)>, StoreError> {
        let reads: Vec<_> = blocks.iter().map(|block| self.blocks.profiles(block)).collect();
        let tables: Vec<_> =
            stream::iter(reads).buffered(self.objects.parallel_requests()).collect().await;
        let mut readable = Vec::new();
        for (block, table) in blocks.into_iter().zip(tables) {
            if let Some(table) = self.unless_damaged(block.id, table).await? {
                readable.push((block, table));
            }
        }
        Ok(readable)
    }

    /// Turns the damage of a block or a rollup into `None`, and logs it. Other failures stay failures.
    pub async fn unless_damaged<T>(
        &self,
        block: BlockId,
        read: Result<T, StoreError>,
    ) -> Result<Option<T>, StoreError> {
        let Err(damage @ StoreError::Damaged { .. }) = read else { return read.map(Some) };
        // Its files are also missing if it has just been replaced.
        if !self.is_known_damaged(block) && self.is_live(block).await? {
            self.damaged.current().insert(block, Instant::now());
            tracing::error!("{damage}");
        }
        Ok(None)
    }
}
