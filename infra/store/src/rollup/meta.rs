//! What the catalog records about a rollup.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use flamelake_model::{Hour, TimeRange, UnixNanos};
use serde::{Deserialize, Serialize};

use crate::block::{BlockId, BlockMeta, FileMeta, Table, TypeMeta, neighbourhood};

/// How much a rollup's tree tells apart. Its figures and its functions are always exact and hourly.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Detail {
    /// Every stack of every hour, within one day.
    Exact,
    /// Each hour's larger stacks, within one day.
    Hourly,
    /// Each day's larger stacks, within one month.
    Daily,
}

impl Detail {
    pub const ALL: [Self; 3] = [Self::Exact, Self::Hourly, Self::Daily];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Exact => "exact",
            Self::Hourly => "hourly",
            Self::Daily => "daily",
        }
    }

    /// The time whose stacks are added up with this hour's.
    pub fn span(self, hour: Hour) -> TimeRange {
        match self {
            Self::Exact | Self::Hourly => hour.range(),
            Self::Daily => TimeRange::day_of(hour.start()),
        }
    }
}

/// Some hours of one service: its scheduled and pushed profiles, with the captures among them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RollupMeta {
    pub id: BlockId,
    pub service: String,
    pub detail: Detail,
    /// From the first hour in its files to the last.
    pub span: TimeRange,
    /// The hours that still have all their samples, each with the last commit that bears on it.
    pub live: BTreeMap<Hour, u64>,
    /// The hours that have lost samples, so that they cannot be rolled up again. Joined.
    pub history: Vec<TimeRange>,
    /// Those hours have lost no sample from this time on.
    pub expired_until: Option<UnixNanos>,
    /// Hours of `history` for which profiles have come since.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub late: BTreeSet<Hour>,
    /// Its files also hold hours that no longer count, and are due to be written again.
    pub has_dropped_hours: bool,
    /// These four as in a block.
    pub hold_seconds: u64,
    pub types: Vec<TypeMeta>,
    pub labels: Vec<String>,
    pub sample_labels: Vec<String>,
    pub files: Vec<FileMeta>,
}

impl RollupMeta {
    pub fn first(&self) -> UnixNanos {
        self.span.start()
    }

    pub fn hold(&self) -> Duration {
        Duration::from_secs(self.hold_seconds)
    }

    /// The time in which a new profile could change it.
    pub fn reach(&self) -> TimeRange {
        neighbourhood(self.span, self.hold())
    }

    pub fn has_history(&self, hour: Hour) -> bool {
        self.history.iter().any(|range| range.contains(hour.start()))
    }

    /// Whether what its files hold of this hour counts.
    pub fn has(&self, hour: Hour) -> bool {
        self.live.contains_key(&hour) || self.has_history(hour)
    }

    pub fn is_empty(&self) -> bool {
        self.live.is_empty() && self.history.is_empty()
    }

    /// Whether the block, which is of this service, may change the hour's figures.
    pub fn depends_on(&self, hour: Hour, block: &BlockMeta) -> bool {
        block.overlaps(neighbourhood(hour.range(), self.hold().max(block.hold())))
    }

    /// For one of the live hours.
    pub fn drop_hour(&mut self, hour: Hour) {
        self.has_dropped_hours |= self.live.remove(&hour).is_some();
    }

    /// Notes that the hour loses its samples from before `until`.
    pub fn make_history(&mut self, hour: Hour, until: UnixNanos) {
        self.live.remove(&hour);
        self.history.push(hour.range());
        self.history = TimeRange::joined(std::mem::take(&mut self.history));
        self.expired_until = self.expired_until.max(Some(until.min(hour.end())));
    }

    /// Drops what it has of history within `range`.
    pub fn drop_history(&mut self, range: TimeRange) {
        self.has_dropped_hours |= self.history.iter().any(|own| own.overlaps(range));
        self.history = self.history.iter().flat_map(|own| own.without(&[range])).collect();
        self.late.retain(|hour| !range.contains(hour.start()));
    }

    /// Roughly the memory that it takes to merge it, as with a block. Its types take turns.
    pub fn weight(&self) -> u64 {
        let of_file = |file: &FileMeta| {
            file.weight.unwrap_or(0) * if file.table == Table::Figures { 16 } else { 1 }
        };
        let types = self.files.chunk_by(|a, b| a.type_name == b.type_name);
        types.map(|files| files.iter().map(of_file).sum()).max().unwrap_or(0)
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }

    /// Each once, in order.
    pub fn type_names(&self) -> impl Iterator<Item = &str> {
        self.types.chunk_by(|a, b| a.name == b.name).map(|same| same[0].name.as_str())
    }

    pub fn file(&self, table: Table, type_name: &str) -> Option<&FileMeta> {
        self.files
            .iter()
            .find(|file| file.table == table && file.type_name.as_deref() == Some(type_name))
    }
}
