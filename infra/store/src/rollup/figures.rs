//! What each process did in each hour: all that totals, rates and series need of its profiles. No IO.
//!
//! An hour's figures are those of a query whose window is that hour. So they add up to those of a
//! longer window, and to those of the profiles on either side.

use std::collections::BTreeMap;
use std::time::Duration;

use flamelake_model::{Hour, TimeRange, UnixNanos};
use serde::{Deserialize, Serialize};

use super::common_unit;
use crate::block::ProfileRow;
use crate::cache::Weighed;
use crate::weighing::spread::Portion;

/// One process's profiles with one set of labels, source, unit and kind.
#[derive(Debug, Clone, PartialEq)]
pub struct Stream {
    /// Has only what they share, so that a selector can be tried on it.
    pub row: ProfileRow,
    /// See [`crate::weighing::processes::Process::ordinal`].
    pub ordinal: u32,
}

/// Some figures whose stacks, or whose functions, are added up in one column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Slice {
    pub span: TimeRange,
    /// A hash of the labels that set it apart.
    pub key: u64,
    /// What the column's values are multiplied by, as a profile's are by its weight.
    pub weight: i128,
    /// After weights: the most that folding has taken from any node, and from all together.
    pub error: i128,
    pub folded: i128,
    /// It has a negative value.
    pub is_signed: bool,
}

impl Slice {
    pub(super) fn new(span: TimeRange, key: u64) -> Self {
        Self { span, key, weight: 0, error: 0, folded: 0, is_signed: false }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Incidents {
    /// Among its own profiles.
    pub restarts: u64,
    /// When a profile of any type showed one.
    pub restart_seen: Option<UnixNanos>,
    pub failures: u64,
    /// Its time and its reason.
    pub last_failure: Option<(UnixNanos, String)>,
    /// The ids of profiles that hold a process's whole past, and are left out.
    pub left_out: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Figure {
    pub hour: Hour,
    /// Positions in the lists of [`Figures`].
    pub stream: u32,
    pub slice: u32,
    pub group: u32,
    /// Those that start in the hour.
    pub profiles: u32,
    /// Those that stand for some of the hour, and how many of them do so from before it.
    pub touching: u32,
    pub carried: u32,
    /// The first and last start among the profiles that count in `total`.
    pub starts: Option<(UnixNanos, UnixNanos)>,
    /// The sum of each profile's total times its weight.
    pub total: i128,
    /// The same totals without weights or signs, and their parts in stacks that were cut.
    pub size: i128,
    pub truncated_size: i128,
    /// `None` if a profile has no duration.
    pub profiled: Option<Duration>,
    /// The time that those profiles stand for.
    pub stood_for: Duration,
    pub shortest_span: Duration,
    /// When the process was live, joined; and that time added up.
    pub lives: Vec<TimeRange>,
    pub live: Duration,
    /// What a series with steps of an hour gets.
    pub portion: Portion,
    pub has_point: bool,
    /// Its gaps are idle time.
    pub is_silent: bool,
    /// A profile stands for an unknown time.
    pub lacks_cover: bool,
    pub lacks_time: bool,
    pub is_from_picture: bool,
    pub incidents: Option<Box<Incidents>>,
}

impl Figure {
    pub(super) fn new(hour: Hour, stream: u32) -> Self {
        Self {
            hour,
            stream,
            slice: 0,
            group: 0,
            profiles: 0,
            touching: 0,
            carried: 0,
            starts: None,
            total: 0,
            size: 0,
            truncated_size: 0,
            profiled: Some(Duration::ZERO),
            stood_for: Duration::ZERO,
            shortest_span: Duration::ZERO,
            lives: Vec::new(),
            live: Duration::ZERO,
            portion: Portion::default(),
            has_point: false,
            is_silent: false,
            lacks_cover: false,
            lacks_time: false,
            is_from_picture: false,
            incidents: None,
        }
    }

    /// Whether any profile counts in its total, and so in its slice.
    pub fn has_profiles(&self) -> bool {
        self.starts.is_some()
    }
}

/// Of one type.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Figures {
    pub streams: Vec<Stream>,
    /// By hour.
    pub rows: Vec<Figure>,
    /// One for each column of the rollup's stacks.
    pub slices: Vec<Slice>,
    /// One for each two columns of its functions. A group is one or more whole slices of one hour,
    /// or an hour of a daily slice.
    pub groups: Vec<Slice>,
}

impl Figures {
    /// For each key of its groups, the weight of their sum. See [`super::Rollup::function_sums`].
    pub fn sum_weights(&self) -> BTreeMap<u64, i128> {
        let mut weights = BTreeMap::new();
        for group in &self.groups {
            let weight = weights.entry(group.key).or_default();
            *weight = common_unit([*weight, group.weight].into_iter());
        }
        weights
    }
}

impl Weighed for Figures {
    fn memory_bytes(&self) -> usize {
        const STREAM_BYTES: usize = 1024;
        let rows = self.rows.len() * (size_of::<Figure>() + size_of::<TimeRange>());
        rows + self.streams.len() * STREAM_BYTES
            + size_of_val(&*self.slices)
            + size_of_val(&*self.groups)
    }
}
