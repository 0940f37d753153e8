//! Each profile's total after filters, split by the values of the sample labels grouped by.

use flamelake_store::weighing::spread::Portion;
use flamelake_store::weighing::{LoadedBlocks, RowAddress};
use foldhash::HashMap;

use crate::select::history::Reading;
use crate::select::rolled::RolledFigure;

/// The values of the labels grouped by, in their order.
pub type Key = Vec<String>;

pub type KeyId = usize;

/// The key whose values are all empty.
pub const BLANK: KeyId = 0;

/// The share of a rollup's values that passes a filter on stacks.
#[derive(Debug, Clone)]
pub enum Kept {
    /// For each group. It is exact.
    OfGroups(Vec<f64>),
    /// For each slice, from stacks that may be folded.
    OfSlices(Vec<f64>),
}

pub struct Amounts<'a> {
    loaded: &'a LoadedBlocks,
    keys: Vec<Key>,
    /// Absent when each profile's total is its one amount.
    split: Option<HashMap<RowAddress, Vec<(KeyId, i128)>>>,
    /// For each of the selection's rolled parts. Empty with no filter.
    pub kept: Vec<Kept>,
}

impl<'a> Amounts<'a> {
    /// With no filter and no sample label, the profiles' own totals are enough.
    pub fn of_totals(loaded: &'a LoadedBlocks, labels: usize) -> Self {
        Self { loaded, keys: vec![vec![String::new(); labels]], split: None, kept: Vec::new() }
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
        Self { loaded, keys, split: Some(split), kept: Vec::new() }
    }

    pub fn reading(&self) -> Reading {
        let reads_stacks = self.kept.iter().any(|kept| matches!(kept, Kept::OfSlices(_)));
        if reads_stacks { Reading::Functions } else { Reading::NoStacks }
    }

    /// A figure's total and its portion, after the filter.
    pub fn of_figure(
        &self,
        RolledFigure { part, figure, .. }: RolledFigure<'_>,
    ) -> (i128, Portion) {
        let share = match self.kept.get(part) {
            None => return (figure.total, figure.portion),
            Some(Kept::OfGroups(shares)) => shares[figure.group as usize],
            Some(Kept::OfSlices(shares)) => shares[figure.slice as usize],
        };
        let of = |whole: i128| (whole as f64 * share).round() as i128;
        let Portion { value, estimated, unscraped } = figure.portion;
        (
            of(figure.total),
            Portion {
                value: of(value),
                estimated: estimated * share,
                unscraped: unscraped * share,
            },
        )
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
