//! What one query sees.

use std::sync::Arc;

use flamelake_api::QueryError;
use flamelake_model::{TimeRange, UnixNanos};
use flamelake_store::Store;
use flamelake_store::block::BlockMeta;
use flamelake_store::catalog::{Listing, Reach, State};
use flamelake_store::symbols::NamedTree;

use crate::limits::ROW_BYTES;
use crate::memory::Memory;

/// The store at one commit and one time. Every part of a query reads the same one.
#[derive(Clone)]
pub struct Snapshot {
    pub store: Arc<Store>,
    pub catalog: Arc<State>,
    pub now: UnixNanos,
    pub memory: Arc<dyn Memory>,
}

impl Snapshot {
    /// Before these blocks' `profiles` tables are loaded, and kept until the query ends.
    pub fn reserve_rows<'a>(
        &self,
        blocks: impl IntoIterator<Item = &'a Arc<BlockMeta>>,
    ) -> Result<(), QueryError> {
        self.memory.grow(blocks.into_iter().map(|block| block.rows() as usize * ROW_BYTES).sum())
    }

    /// With the names that this commit's symbols give.
    pub async fn tree(&self, block: &BlockMeta) -> Result<Arc<NamedTree>, QueryError> {
        Ok(self.store.blocks.tree(block, &self.catalog.symbols).await?)
    }

    pub async fn open(&self, reach: &Reach) -> Result<Listing, QueryError> {
        Ok(self.store.catalog.open(&self.catalog, reach).await?)
    }

    /// The blocks and rollups that bear on this window.
    pub async fn list(&self, window: TimeRange) -> Result<Listing, QueryError> {
        self.open(&Reach::of(window)).await
    }

    /// The same without the days that have only history.
    pub async fn list_blocks(&self, window: TimeRange) -> Result<Listing, QueryError> {
        self.open(&Reach::blocks_in(window)).await
    }
}
