//! The rounds of continuous profiling.

use crate::QueryError;
use crate::tasks::{GroupState, Tally, Task};
use flamelake_model::UnixNanos;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use utoipa::ToSchema;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct RoundSummary {
    /// The Unix second at which it starts.
    pub round: i64,
    pub time: UnixNanos,
    /// Targets take their turns over this long.
    pub interval_seconds: u64,
    /// Of its CPU profiles, as they were taken. Null if it has none.
    pub duration_seconds: Option<u64>,
    /// It runs until the next round has read the counters that this one began.
    pub state: GroupState,
    /// By service.
    pub instances: BTreeMap<String, u64>,
    pub tally: Tally,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct RoundList {
    /// Newest first.
    pub rounds: Vec<RoundSummary>,
    /// The limit left older ones out.
    pub more: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct RoundDetail {
    #[serde(flatten)]
    pub summary: RoundSummary,
    /// By target, then kind.
    pub tasks: Vec<Task>,
}

#[derive(Debug, Clone, Copy)]
pub enum Which {
    /// The newest that is over, or else the newest.
    Last,
    /// The one whose interval holds this time.
    At(UnixNanos),
}

impl Which {
    pub fn parse(text: &str, now: UnixNanos) -> Result<Self, QueryError> {
        Ok(if text == "last" { Self::Last } else { Self::At(UnixNanos::parse(text, now)?) })
    }
}
