//! What the catalog records about a block: enough to prune it without reading it.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;

use flamelake_model::record::Header;
use flamelake_model::{Hour, Kind, Source, TimeRange, UnixNanos};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{ProfileRow, Share};
use crate::symbols::IdHash;

/// Of a block, a rollup, a manifest or a table of symbols: a version 7 UUID, which holds the millisecond at which that
/// was begun.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BlockId(Uuid);

impl BlockId {
    pub fn new(begun: UnixNanos) -> Self {
        let millis = (begun.0 / 1_000_000).max(0).unsigned_abs();
        let mut random = [0; 10];
        random.copy_from_slice(&Uuid::new_v4().as_bytes()[6..]);
        Self(uuid::Builder::from_unix_timestamp_millis(millis, &random).into_uuid())
    }

    pub fn begun(self) -> UnixNanos {
        UnixNanos(((self.0.as_u128() >> 80) as i64).saturating_mul(1_000_000))
    }
}

impl fmt::Display for BlockId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for BlockId {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        text.parse().ok().filter(|id: &Uuid| id.get_version_num() == 7).map(Self).ok_or(())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Table {
    Frames,
    Tree,
    Profiles,
    Samples,
    Originals,
    /// The tables of a rollup.
    Figures,
    Stacks,
    Functions,
    Lines,
    /// A month's `functions`, added up over its hours.
    FunctionSums,
    /// A binary's table of addresses. It is no Parquet file.
    Symbols,
    /// A cache that format 1 kept beside large blocks. Migration deletes them.
    Digests,
}

impl Table {
    pub const ALL: [Self; 12] = [
        Self::Frames,
        Self::Tree,
        Self::Profiles,
        Self::Samples,
        Self::Originals,
        Self::Figures,
        Self::Stacks,
        Self::Functions,
        Self::Lines,
        Self::FunctionSums,
        Self::Symbols,
        Self::Digests,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Frames => "frames",
            Self::Tree => "tree",
            Self::Profiles => "profiles",
            Self::Samples => "samples",
            Self::Originals => "originals",
            Self::Figures => "figures",
            Self::Stacks => "stacks",
            Self::Functions => "functions",
            Self::Lines => "lines",
            Self::FunctionSums => "function_sums",
            Self::Symbols => "symbols",
            Self::Digests => "digests",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileMeta {
    pub table: Table,
    pub path: String,
    pub bytes: u64,
    /// The 64-bit XXH3 of the whole file, in hex.
    pub checksum: String,
    /// For `samples`, the rows of `profiles` that it holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profiles: Option<Range<u32>>,
    /// In a rollup, the type that it is of.
    #[serde(rename = "type", default, skip_serializing_if = "Option::is_none")]
    pub type_name: Option<String>,
    /// For a rollup's tree, its nodes and values. For its figures, how many there are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight: Option<u64>,
}

impl FileMeta {
    pub(crate) fn new(table: Table, path: String, content: &[u8]) -> Self {
        let (bytes, checksum) = (content.len() as u64, Self::checksum_of(content));
        Self { table, path, bytes, checksum, profiles: None, type_name: None, weight: None }
    }

    pub fn checksum_of(bytes: &[u8]) -> String {
        format!("{:016x}", xxhash_rust::xxh3::xxh3_64(bytes))
    }
}

/// What ends a block's life. Profiles that differ in it never share a block, so that deleting them
/// rewrites nothing.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Keep {
    /// Scheduled and pushed profiles, until the retention is over.
    Rolling,
    Import,
    /// Until the capture with this id is deleted.
    Capture(String),
}

impl Keep {
    pub fn of(header: &Header) -> Self {
        match (&header.capture_id, header.source) {
            (Some(capture), _) => Self::Capture(capture.clone()),
            (None, Source::Import) => Self::Import,
            (None, _) => Self::Rolling,
        }
    }

    pub fn capture(&self) -> Option<&str> {
        if let Self::Capture(id) = self { Some(id) } else { None }
    }
}

/// One type, unit and kind within a block.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TypeMeta {
    pub name: String,
    pub unit: String,
    pub kind: Kind,
    /// Successful ones. Zero when every attempt failed.
    pub profiles: u64,
    pub failures: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlockMeta {
    pub id: BlockId,
    /// `None` if several share it. See [`Self::services`].
    pub service: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty", with = "super::shares::packed")]
    pub shared_by: Vec<Share>,
    pub keep: Keep,
    /// The first and last start time among its profiles.
    pub oldest: UnixNanos,
    pub newest: UnixNanos,
    pub sealed: bool,
    /// How many rounds of merging made it.
    pub level: u8,
    pub types: Vec<TypeMeta>,
    /// The names of its instance labels and sample labels.
    pub labels: Vec<String>,
    pub sample_labels: Vec<String>,
    /// The longest that one of its snapshots can hold.
    pub hold_seconds: u64,
    /// It holds a profile with a substituted time, whose resend may come in any hour.
    pub undated: bool,
    /// Distinct ids that succeeded, and that failed.
    pub profiles: u64,
    pub failures: u64,
    pub samples: u64,
    /// With the root.
    pub nodes: u64,
    /// The binaries of its frames that have no name. `None` in format 1, which does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unnamed: Option<BTreeSet<IdHash>>,
    pub files: Vec<FileMeta>,
    /// The commit that brought its latest profile into the store. The catalog sets it for new
    /// profiles, and a merge keeps it. `None` in the first release's snapshots.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<u64>,
}

impl BlockMeta {
    /// The commit that brought one of its rows into the store. A rebuilt catalog may count from 1
    /// again, so a row is never taken to be later than its block.
    pub fn commit_of(&self, row: &ProfileRow) -> u64 {
        row.commit.unwrap_or(u64::MAX).min(self.commit.unwrap_or(0))
    }

    pub fn hour(&self) -> Hour {
        self.oldest.hour()
    }

    pub fn hold(&self) -> Duration {
        Duration::from_secs(self.hold_seconds)
    }

    /// Whether a profile of this block may start within `range`.
    pub fn overlaps(&self, range: TimeRange) -> bool {
        self.oldest < range.end() && range.start() <= self.newest
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }

    pub fn stage(&self) -> Stage {
        Stage { sealed: self.sealed, level: self.level }
    }

    /// The time that its profiles can bear on, through their neighbours' weights too.
    pub fn reach(&self) -> TimeRange {
        let starts = self.newest.since(self.oldest) + Duration::from_nanos(1);
        neighbourhood(TimeRange::starting(self.oldest, starts), self.hold())
    }

    /// Roughly the memory that it takes to merge it, in units of about one sample.
    pub fn weight(&self) -> u64 {
        let originals: u64 = self.files_of(Table::Originals).map(|file| file.bytes).sum();
        self.samples + self.nodes + 16 * self.rows() + originals / 32
    }

    /// Of its `profiles` table, without those that do not apply.
    pub fn rows(&self) -> u64 {
        self.types.iter().map(|of| of.profiles + of.failures).sum()
    }

    pub fn files_of(&self, table: Table) -> impl Iterator<Item = &FileMeta> {
        self.files.iter().filter(move |file| file.table == table)
    }
}

/// Where the profiles start that bear on a window, if a process gives one at least every `hold`.
pub fn neighbourhood(range: TimeRange, hold: Duration) -> TimeRange {
    range.widened(hold.saturating_mul(2))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stage {
    /// Partitioned by instance and time, not kept with the fresh blocks.
    pub sealed: bool,
    pub level: u8,
}
