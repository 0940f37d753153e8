//! Blocks with their `profiles` tables in memory.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::block::{BlockMeta, ProfileRow, RowId, neighbourhood};
use crate::tables::profiles::Profiles;
use flamelake_api::query::AsOf;
use flamelake_model::TimeRange;

use crate::catalog::Listing;
use crate::{Store, StoreError};

/// A row of one of the loaded blocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowAddress {
    pub block: u32,
    pub row: RowId,
}

/// Blocks with their `profiles` tables.
#[derive(Debug, Clone, Default)]
pub struct LoadedBlocks {
    pub blocks: Vec<Arc<BlockMeta>>,
    pub tables: Vec<Arc<Profiles>>,
}

impl LoadedBlocks {
    pub async fn new(store: &Store, blocks: Vec<Arc<BlockMeta>>) -> Result<Self, StoreError> {
        Ok(Self { tables: store.blocks.profiles_of(&blocks).await?, blocks })
    }

    /// Without the damaged blocks, for a hint or a search that does not need them all.
    pub async fn readable(store: &Store, blocks: Vec<Arc<BlockMeta>>) -> Result<Self, StoreError> {
        let (blocks, tables) = store.readable_profiles(blocks).await?.into_iter().unzip();
        Ok(Self { blocks, tables })
    }

    /// Adds the blocks whose profiles may be neighbours of those in `ranges`, or of the loaded ones.
    /// They only refine an answer, so a damaged one is left out.
    pub async fn with_neighbours(
        mut self,
        store: &Store,
        mut others: Vec<Arc<BlockMeta>>,
        ranges: &[TimeRange],
    ) -> Result<Self, StoreError> {
        let own: BTreeSet<_> = self.blocks.iter().map(|block| block.id).collect();
        others.retain(|block| {
            !own.contains(&block.id)
                && ranges.iter().any(|range| block.overlaps(neighbourhood(*range, block.hold())))
        });
        let Self { blocks, tables } = Self::readable(store, others).await?;
        self.blocks.extend(blocks);
        self.tables.extend(tables);
        Ok(self)
    }

    pub fn row(&self, address: RowAddress) -> &ProfileRow {
        &self.tables[address.block as usize].rows[address.row]
    }

    pub fn commit_of(&self, address: RowAddress) -> u64 {
        self.blocks[address.block as usize].commit_of(self.row(address))
    }

    pub fn was_stored(&self, address: RowAddress, as_of: Option<AsOf>) -> bool {
        as_of.is_none_or(|as_of| self.commit_of(address) <= as_of.commit)
    }

    pub fn rows(&self) -> impl Iterator<Item = (RowAddress, &ProfileRow)> + Clone {
        self.tables.iter().zip(0..).flat_map(|(table, block)| {
            RowId::each(0..table.rows.len())
                .zip(&table.rows)
                .map(move |(row, content)| (RowAddress { block, row }, content))
        })
    }

    /// Per block, a number for each row of its `profiles`: the sum of those given for it.
    pub fn by_row(&self, numbers: impl IntoIterator<Item = (RowAddress, i128)>) -> Vec<Vec<i128>> {
        let mut rows: Vec<_> = self.tables.iter().map(|table| vec![0; table.rows.len()]).collect();
        numbers
            .into_iter()
            .for_each(|(address, more)| rows[address.block as usize][address.row] += more);
        rows
    }

    pub fn rows_of_type<'a>(
        &'a self,
        name: &'a str,
    ) -> impl Iterator<Item = (RowAddress, &'a ProfileRow)> {
        self.tables.iter().zip(0..).flat_map(move |(table, block)| {
            table.of_type(name).map(move |row| (RowAddress { block, row }, &table.rows[row]))
        })
    }

    /// Drops the failures for which a success is stored. Merging deletes them later.
    pub async fn drop_superseded(
        &self,
        store: &Store,
        listing: &Listing,
        addresses: &mut Vec<RowAddress>,
    ) -> Result<(), StoreError> {
        let headers = addresses.iter().map(|address| &self.row(*address).header);
        let failures: Vec<_> = headers.filter(|header| !header.status.is_ok()).collect();
        if !failures.is_empty() {
            let stored = store.find_ids(listing.blocks(), &failures).await?;
            let successes: BTreeSet<_> =
                stored.iter().filter(|one| one.succeeded).map(|one| one.id).collect();
            addresses.retain(|address| {
                let header = &self.row(*address).header;
                header.status.is_ok() || !successes.contains(&header.id)
            });
        }
        Ok(())
    }
}
