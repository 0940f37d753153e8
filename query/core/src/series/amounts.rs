//! Each profile's total after filters, split by the values of the sample labels grouped by.

use crate::select::{LoadedBlocks, RowAddress};
use foldhash::HashMap;

/// The values of the labels grouped by, in their order.
pub type Key = Vec<String>;

pub type KeyId = usize;

/// The key whose values are all empty.
pub const BLANK: KeyId = 0;

pub struct Amounts<'a> {
    loaded: &'a LoadedBlocks,
    keys: Vec<Key>,
    /// Absent when each profile's total is its one amount.
    split: Option<HashMap<RowAddress, Vec<(KeyId, i128)>>>,
}

impl<'a> Amounts<'a> {
    /// With no filter and no sample label, the profiles' own totals are enough.
    pub fn of_totals(loaded: &'a LoadedBlocks, labels: usize) -> Self {
        Self { loaded, keys: vec![vec![String::new(); labels]], split: None }
    }

    /// `keys` starts with the blank one.
    pub fn of_sums(
        loaded: &'a LoadedBlocks,
        keys: Vec<Key>,
        sums: impl IntoIterator<Item = ((RowAddress, KeyId), i128)>,
    ) -> Self {
        let mut split: HashMap<RowAddress, Vec<_>> = HashMap::default();
        for ((address, key), sum) in sums {
            split.entry(address).or_default().push((key, sum));
        }
        Self { loaded, keys, split: Some(split) }
    }

    pub fn key(&self, id: KeyId) -> &Key {
        &self.keys[id]
    }

    pub fn of(&self, address: RowAddress) -> impl Iterator<Item = (KeyId, i128)> {
        let whole = self.split.is_none().then(|| (BLANK, self.loaded.row(address).total.into()));
        let parts = self.split.as_ref().and_then(|split| split.get(&address));
        whole.into_iter().chain(parts.into_iter().flatten().copied())
    }
}
