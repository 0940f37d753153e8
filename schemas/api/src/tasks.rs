//! What became of asking one target for one kind of profile, in a round or a capture.

use flamelake_model::fleet::TargetId;
use flamelake_model::{Endpoint, Kind, Labels, Origin, ProfileId, UnixNanos};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TaskState {
    Running,
    Finished,
    Failed,
    /// The target has no such profile, as TiKV has no goroutines.
    NotApplicable,
    Cancelled,
}

/// One kind of profile from one target.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Task {
    #[serde(flatten)]
    pub target: TargetId,
    /// As they were at the time.
    pub labels: Labels,
    pub kind: Endpoint,
    pub state: TaskState,
    /// From 0 to 1. It stays at 0 while the target finishes what it was asked before.
    pub progress: f64,
    /// What a capture's task waits for, until it begins.
    pub waiting: Option<String>,
    /// Why it failed, or does not apply.
    pub error: Option<String>,
    /// What is stored, by type. The first is the one shown by default.
    pub profiles: Vec<TaskProfile>,
    /// The main one first.
    #[serde(skip)]
    pub files: Vec<TaskFile>,
}

/// A record that may be had as a file: a profile, or a capture's unusable reply.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TaskFile {
    pub id: ProfileId,
    pub time: UnixNanos,
    pub round: Option<UnixNanos>,
    pub is_increase: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct TaskProfile {
    pub profile_id: String,
    #[serde(rename = "type")]
    pub type_name: String,
    pub unit: String,
    pub kind: Kind,
    pub total: i64,
    pub time: UnixNanos,
    /// Zero for a snapshot.
    pub duration_seconds: f64,
}

impl Task {
    pub fn origin(&self) -> Origin {
        let TargetId { service, instance, .. } = self.target.clone();
        Origin { service, instance, labels: self.labels.clone() }
    }
}

/// The state of a whole round or capture.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum GroupState {
    Running,
    Finished,
    FinishedWithErrors,
    /// Nothing finished.
    Failed,
    Cancelled,
}

/// How many tasks are in each state.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Tally {
    pub running: u64,
    pub finished: u64,
    pub failed: u64,
    pub not_applicable: u64,
    pub cancelled: u64,
}

impl Tally {
    pub fn of(states: impl IntoIterator<Item = TaskState>) -> Self {
        let mut tally = Self::default();
        for state in states {
            *match state {
                TaskState::Running => &mut tally.running,
                TaskState::Finished => &mut tally.finished,
                TaskState::Failed => &mut tally.failed,
                TaskState::NotApplicable => &mut tally.not_applicable,
                TaskState::Cancelled => &mut tally.cancelled,
            } += 1;
        }
        tally
    }

    pub fn state(&self) -> GroupState {
        match self {
            Self { running: 1.., .. } => GroupState::Running,
            Self { cancelled: 1.., .. } => GroupState::Cancelled,
            Self { failed: 0, .. } => GroupState::Finished,
            Self { finished: 0, .. } => GroupState::Failed,
            _ => GroupState::FinishedWithErrors,
        }
    }
}
