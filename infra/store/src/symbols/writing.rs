//! Adds a binary's table to the store, and deletes those that nothing has used for long.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use flamelake_model::{TimeRange, UnixNanos};
use flamelake_symbols::table::Index;

use super::{IdHash, SymbolsMeta};
use crate::block::{BlockId, FileMeta, Table};
use crate::blocks::fetch;
use crate::catalog::{Commit, Listing, Reach, State};
use crate::{Store, StoreError, Stray, layout};

/// A table is held in memory while it is stored.
pub const MAX_TABLE_BYTES: u64 = 512 << 20;
/// Each is part of the catalog's root, which every process loads.
const MAX_BINARIES: usize = 10_000;
/// Symbols that no stored profile needs are deleted at this age.
const KEPT_UNUSED_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Debug, thiserror::Error)]
pub enum AddError {
    /// Delete something, or raise the budget.
    #[error("{0}")]
    NoRoom(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub struct Added {
    /// What the store has now.
    pub meta: Arc<SymbolsMeta>,
    /// The upload told nothing new.
    pub stored_before: bool,
}

/// The stored tables that share an id with this one.
fn same_binary(state: &State, index: &Index) -> Vec<Arc<SymbolsMeta>> {
    let mut same =
        Vec::from_iter(index.ids.iter().filter_map(|id| state.symbols.of_build(id)).cloned());
    same.sort_by_key(|meta| (meta.richness, meta.id));
    same.dedup();
    same
}

fn describe(id: BlockId, content: &[u8], index: &Index, uploaded: UnixNanos) -> SymbolsMeta {
    SymbolsMeta {
        id,
        name: index.name.clone(),
        build_ids: index.ids.clone(),
        richness: index.richness(),
        uploaded,
        file: FileMeta::new(Table::Symbols, layout::symbols(id), content),
        index_offset: index.offset(),
    }
}

fn check_room(
    listing: &Listing,
    bytes: u64,
    replaced: &[Arc<SymbolsMeta>],
) -> Result<(), AddError> {
    if replaced.is_empty() && listing.symbols.iter().len() >= MAX_BINARIES {
        let message = format!("a store keeps the symbols of {MAX_BINARIES} binaries; delete some");
        return Err(AddError::NoRoom(message));
    }
    let freed: u64 = replaced.iter().map(|meta| meta.file.bytes).sum();
    let room = listing.check_room("its table", bytes.saturating_sub(freed));
    room.map_err(|reason| AddError::NoRoom(reason.to_string()))
}

impl Store {
    /// Of two tables of one binary the richer stays, with the ids of both.
    pub async fn add_symbols(&self, table: Bytes, now: UnixNanos) -> Result<Added, AddError> {
        let unusable = |error: &dyn ToString| StoreError::Unusable(error.to_string());
        let given = Index::read(&table).map_err(|error| unusable(&error))?;
        loop {
            let listing = self.catalog.list(&Reach::kept()).await?;
            let same = same_binary(&listing, &given);
            let (mut index, mut chunks) = (given.clone(), table.clone());
            for old in &same {
                let known = self.blocks.symbol_tables.index(old).await?;
                if old.richness < index.richness() {
                    index.learn_from(&known);
                    continue;
                }
                let poorer = std::mem::replace(&mut index, Index::clone(&known));
                index.learn_from(&poorer);
                if same.len() == 1 && index == *known {
                    return Ok(Added { meta: old.clone(), stored_before: true });
                }
                chunks = fetch(&self.objects, &old.file).await?;
            }
            let tail = index.encode_tail().map_err(|error| unusable(&error))?;
            let content = Bytes::from([&chunks[..index.offset() as usize], &tail].concat());
            let meta = Arc::new(describe(listing.new_block_id(now), &content, &index, now));
            check_room(&listing, meta.file.bytes, &same)?;

            let upload = self.upload_symbols(&meta, &content).await?;
            let replace = |state: &State| {
                (state.accepts(meta.id) && same_binary(state, &given) == same).then(|| Commit {
                    symbols: vec![meta.clone()],
                    removed: same.iter().map(|old| old.id).collect(),
                    ..Commit::new(now)
                })
            };
            if self.catalog.transact(replace).await? {
                self.withdraw_notice(upload).await;
                return Ok(Added { meta, stored_before: false });
            }
        }
    }

    /// Reads the frames of format 1's blocks, whose entries do not say.
    async fn needed_builds(&self, listing: &Listing) -> Result<BTreeSet<IdHash>, StoreError> {
        let mut needed = BTreeSet::new();
        for block in listing.blocks() {
            match &block.unnamed {
                Some(hashes) => needed.extend(hashes),
                None => needed.extend(
                    self.blocks.unnamed_binaries(block).await?.keys().map(|id| IdHash::of(id)),
                ),
            }
        }
        Ok(needed)
    }

    pub async fn expire_symbols(&self, now: UnixNanos) -> Result<(), StoreError> {
        let root = self.catalog.refresh().await?;
        let is_old =
            |meta: &&Arc<SymbolsMeta>| meta.uploaded + KEPT_UNUSED_FOR < root.believed(now);
        let mut old = Vec::from_iter(root.symbols.iter().filter(is_old));
        if old.is_empty() {
            return Ok(());
        }
        let needed = self
            .needed_builds(&self.catalog.list(&Reach::blocks_in(TimeRange::ALL)).await?)
            .await?;
        old.retain(|meta| meta.hashes().all(|hash| !needed.contains(&hash)));
        let removed = Vec::from_iter(old.iter().map(|meta| meta.id));
        let remove = |_: &State| {
            (!removed.is_empty()).then(|| Commit { removed: removed.clone(), ..Commit::new(now) })
        };
        self.catalog.transact(remove).await.map(drop)
    }

    /// Why the table is damaged, if it is.
    pub async fn verify_symbols(
        &self,
        meta: &SymbolsMeta,
    ) -> Result<Option<StoreError>, StoreError> {
        match fetch(&self.objects, &meta.file).await {
            Err(fault @ StoreError::Damaged { .. }) => Ok(Some(fault)),
            fetched => fetched.map(|_| None),
        }
    }

    /// `None` unless its file is a table.
    pub async fn read_stray_symbols(
        &self,
        stray: &Stray,
    ) -> Result<Option<SymbolsMeta>, StoreError> {
        if stray.paths != [layout::symbols(stray.id)] {
            return Ok(None);
        }
        let content = self.objects.get(&stray.paths[0]).await?.unwrap_or_default();
        let index =
            Index::read(&content).ok().filter(|index| index.offset() < content.len() as u64);
        Ok(index.map(|index| describe(stray.id, &content, &index, stray.id.begun())))
    }
}
