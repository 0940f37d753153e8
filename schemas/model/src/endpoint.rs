//! The profiles that an agent can ask a target for.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::measure::{
    ALLOC_OBJECTS, ALLOC_SPACE, BLOCK_COUNT, BLOCK_DELAY, CPU, GOROUTINES, INUSE_OBJECTS,
    INUSE_SPACE, MUTEX_COUNT, MUTEX_DELAY, OFF_CPU,
};
use crate::{Kind, Measure};

/// One of a target's pprof endpoints, or what the agent's sampler takes in its place.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Endpoint {
    Cpu,
    Heap,
    Mutex,
    Block,
    Goroutine,
    /// Only the sampler has it, and only in a capture.
    OffCpu,
}

/// A heap reply makes two records, since its levels and its increase start at different times.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// What one reply gives by itself.
    Direct,
    /// The difference between two replies.
    Increase,
}

impl Endpoint {
    pub const ALL: [Self; 6] =
        [Self::Cpu, Self::Heap, Self::Mutex, Self::Block, Self::Goroutine, Self::OffCpu];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Heap => "heap",
            Self::Mutex => "mutex",
            Self::Block => "block",
            Self::Goroutine => "goroutine",
            Self::OffCpu => OFF_CPU,
        }
    }

    /// Whether it watches the target for a duration. The others are read at one moment.
    pub fn is_timed(self) -> bool {
        matches!(self, Self::Cpu | Self::OffCpu)
    }

    /// Under `/debug/pprof/`.
    pub fn path(self) -> &'static str {
        if self == Self::Cpu { "profile" } else { self.as_str() }
    }

    pub fn parts(self) -> &'static [Part] {
        match self {
            Self::Cpu | Self::OffCpu | Self::Goroutine => &[Part::Direct],
            Self::Heap => &[Part::Direct, Part::Increase],
            Self::Mutex | Self::Block => &[Part::Increase],
        }
    }

    /// Names a part within a profile id, so it must never change.
    pub fn key(self, part: Part) -> String {
        match part {
            Part::Direct => self.path().to_owned(),
            Part::Increase => format!("{}/increase", self.path()),
        }
    }

    /// What a part should hold, so that a failure can say what is missing. The main one is last.
    pub fn measures(self, part: Part) -> Vec<Measure> {
        let (names, kind): (&[&str], _) = match (self, part) {
            (Self::Cpu, _) => (&[CPU], Kind::Delta),
            (Self::OffCpu, _) => (&[OFF_CPU], Kind::Delta),
            (Self::Heap, Part::Direct) => (&[INUSE_OBJECTS, INUSE_SPACE], Kind::Gauge),
            (Self::Heap, Part::Increase) => (&[ALLOC_OBJECTS, ALLOC_SPACE], Kind::Delta),
            (Self::Mutex, _) => (&[MUTEX_COUNT, MUTEX_DELAY], Kind::Delta),
            (Self::Block, _) => (&[BLOCK_COUNT, BLOCK_DELAY], Kind::Delta),
            (Self::Goroutine, _) => (&[GOROUTINES], Kind::Gauge),
        };
        names.iter().map(|name| Measure::standard(name, kind)).collect()
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_lowercase().replace('-', "_");
        let name = if name == GOROUTINES { Self::Goroutine.as_str() } else { &name };
        let found = Self::ALL.into_iter().find(|one| one.as_str() == name || one.path() == name);
        found.ok_or_else(|| {
            format!(
                "there is no kind {text:?}; write cpu, heap, mutex, block, goroutine or off-cpu"
            )
        })
    }
}
