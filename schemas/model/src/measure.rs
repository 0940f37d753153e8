//! What a column of values measures, and how it may be added up.

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub const CPU: &str = "cpu";
pub const WALL: &str = "wall";
pub const ALLOC_SPACE: &str = "alloc_space";
pub const ALLOC_OBJECTS: &str = "alloc_objects";
pub const INUSE_SPACE: &str = "inuse_space";
pub const INUSE_OBJECTS: &str = "inuse_objects";
pub const MUTEX_DELAY: &str = "mutex_delay";
pub const MUTEX_COUNT: &str = "mutex_count";
pub const BLOCK_DELAY: &str = "block_delay";
pub const BLOCK_COUNT: &str = "block_count";
pub const GOROUTINES: &str = "goroutines";
/// Ticks of an unknown period.
pub const SAMPLES: &str = "samples";

pub const STANDARD_TYPES: [&str; 12] = [
    CPU,
    WALL,
    ALLOC_SPACE,
    ALLOC_OBJECTS,
    INUSE_SPACE,
    INUSE_OBJECTS,
    MUTEX_DELAY,
    MUTEX_COUNT,
    BLOCK_DELAY,
    BLOCK_COUNT,
    GOROUTINES,
    SAMPLES,
];

/// What `malloc` gave a JVM, outside its heap.
pub const NATIVE_ALLOC_SPACE: &str = "native_alloc_space";
/// The time that threads spent waiting, or waiting for a core.
pub const OFF_CPU: &str = "off_cpu";
/// perf's default event.
pub const CYCLES: &str = "cycles";

pub const NANOSECONDS: &str = "nanoseconds";
pub const BYTES: &str = "bytes";
pub const COUNT: &str = "count";

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    utoipa::ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// The increase over the profile's interval. Deltas add up.
    Delta,
    /// A level, which holds until the instance's next snapshot.
    Gauge,
    /// A count since the process started. Readings never add up.
    Cumulative,
}

impl Kind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Delta => "delta",
            Self::Gauge => "gauge",
            Self::Cumulative => "cumulative",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Delta, Self::Gauge, Self::Cumulative].into_iter().find(|kind| kind.as_str() == name)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Measure {
    /// The profile type, such as `cpu`.
    pub name: String,
    pub unit: String,
    pub kind: Kind,
    /// What one sample stands for, such as 10,000,000 ns. Zero when unknown.
    pub period: i64,
}

impl Measure {
    pub fn new(name: &str, unit: &str, kind: Kind) -> Self {
        Self { name: name.to_owned(), unit: unit.to_owned(), kind, period: 0 }
    }

    /// One of [`STANDARD_TYPES`], with its usual unit.
    pub fn standard(name: &str, kind: Kind) -> Self {
        let unit = match name {
            CPU | WALL | OFF_CPU | MUTEX_DELAY | BLOCK_DELAY => NANOSECONDS,
            ALLOC_SPACE | INUSE_SPACE | NATIVE_ALLOC_SPACE => BYTES,
            _ => COUNT,
        };
        Self::new(name, unit, kind)
    }
}

/// Whether the type is a level, whose deltas are changes that must not pass for sizes.
pub fn is_level(name: &str) -> bool {
    matches!(name, INUSE_SPACE | INUSE_OBJECTS | GOROUTINES)
}

/// Whether Go counts the type from the start of its process.
pub fn is_counter(name: &str) -> bool {
    matches!(
        name,
        ALLOC_SPACE | ALLOC_OBJECTS | MUTEX_DELAY | MUTEX_COUNT | BLOCK_DELAY | BLOCK_COUNT
    )
}

/// How long a reading stays believable when no other follows it.
#[inline]
pub fn longest_hold(interval: Option<Duration>) -> Duration {
    interval.unwrap_or_default().saturating_mul(3).max(Duration::from_secs(300))
}
