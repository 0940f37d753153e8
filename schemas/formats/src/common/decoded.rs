//! What every reader is given, and what it gives back.

use std::str::FromStr;

use flamelake_model::{Profile, UnixNanos};

/// What a file cannot say for itself.
#[derive(Debug, Clone, Default)]
pub struct Hints {
    /// `mutex` or `block` for a contention profile; for bare ticks, the type to give them.
    pub type_name: Option<String>,
    /// Ticks a second, when the file has no period.
    pub rate_hz: Option<u32>,
    /// Of the values in folded text, such as `ms`.
    pub unit: Option<String>,
    pub counters: Option<Counters>,
    pub file_name: String,
}

/// What allocation and contention values count. Unless told, a profile with a duration is a delta.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Counters {
    Delta,
    Cumulative,
}

impl FromStr for Counters {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "delta" => Ok(Self::Delta),
            "cumulative" => Ok(Self::Cumulative),
            _ => Err("write delta or cumulative"),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Decoded {
    pub profile: Profile,
    pub start: Option<UnixNanos>,
    /// The name of the profiled program's file.
    pub binary: Option<String>,
    /// What whoever imports it should know, in whole sentences.
    pub notes: Vec<String>,
}

impl Decoded {
    pub fn new(profile: Profile) -> Self {
        Self { profile, start: None, binary: None, notes: Vec::new() }
    }
}
