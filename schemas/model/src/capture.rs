//! A request to profile some targets now, and the orders that agents get.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::fleet::TargetId;
use crate::settings::SettingsChange;
use crate::shards::Absence;
use crate::{Endpoint, UnixNanos};

pub const GOROUTINE_DUMP_WARNING: &str = "A full goroutine dump stops every goroutine while it is \
    written. With thousands of connections, that has paused TiDB for 100 ms and more.";

/// As the catalog keeps it. Its state is not stored: that follows from its results, its cancellation
/// and its deadline.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capture {
    pub id: String,
    pub requested: UnixNanos,
    pub duration_seconds: u64,
    pub kinds: Vec<Endpoint>,
    /// Goroutines are asked for with `debug=2`.
    pub goroutine_dump: bool,
    pub targets: Vec<Assignment>,
    /// Later, it would profile another moment than the one that was asked for.
    pub start_by: UnixNanos,
    /// What has no result by then has failed.
    pub deadline: UnixNanos,
    pub cancelled: Option<UnixNanos>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    #[serde(flatten)]
    pub target: TargetId,
    /// Of two agents that know a target, only one asks it.
    pub agent: String,
}

impl Capture {
    pub fn duration(&self) -> Duration {
        Duration::from_secs(self.duration_seconds)
    }

    /// Whether results may still be on their way.
    pub fn is_open(&self, now: UnixNanos) -> bool {
        self.cancelled.is_none() && now < self.deadline
    }
}

/// What a receiver tells one agent.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Orders {
    pub settings: SettingsChange,
    /// Oldest first. One that is no longer listed is done or cancelled.
    pub captures: Vec<CaptureOrder>,
    /// Of the shards in the agent's fleet, its own too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub absences: Vec<Absence>,
}

/// What is left of a capture for one target. It names the target, never a URL.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CaptureOrder {
    pub capture: String,
    pub target: TargetId,
    pub kinds: Vec<Endpoint>,
    pub duration_seconds: u64,
    pub goroutine_dump: bool,
    pub duty: Duty,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Duty {
    Take,
    /// It is too late to start, but not to finish.
    Finish,
    /// Another agent takes it. Scraping meanwhile would count the same time twice.
    StandAside,
}
