//! What became of asking one target for one kind of profile, in a round or a capture. No IO.

use std::collections::BTreeMap;

use flamelake_schemas::fleet::TargetId;
use flamelake_schemas::labels::CLUSTER;
use flamelake_schemas::measure::COUNT;
use flamelake_schemas::{Endpoint, Kind, Labels, Origin, ProfileId, Status, UnixNanos};
use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::block::ProfileRow;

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

    /// `rows` are all that it will get.
    pub fn new(target: TargetId, kind: Endpoint, rows: &[&ProfileRow]) -> Self {
        let (state, error) = outcome(rows);
        let mut stored: Vec<_> = rows.iter().filter(|row| row.header.status.is_ok()).collect();
        // Levels before increases, and bytes or time before counts.
        stored.sort_by_key(|row| {
            let is_count = row.measure.unit == COUNT;
            (row.measure.kind != Kind::Gauge, row.header.time, is_count)
        });
        let is_captured_failure = |row: &&&ProfileRow| {
            row.header.capture_id.is_some() && matches!(row.header.status, Status::Failed(_))
        };
        let mut files: Vec<TaskFile> = Vec::new();
        for ProfileRow { header, measure, .. } in
            stored.iter().copied().chain(rows.iter().filter(is_captured_failure))
        {
            if files.iter().all(|file| file.id != header.id) {
                let is_increase = kind != Endpoint::Cpu && measure.kind == Kind::Delta;
                let round = header.round.map(|round| round.start);
                files.push(TaskFile { id: header.id, time: header.time, round, is_increase });
            }
        }
        let profiles = stored.into_iter().map(|row| TaskProfile {
            profile_id: row.header.id.to_string(),
            type_name: row.measure.name.clone(),
            unit: row.measure.unit.clone(),
            kind: row.measure.kind,
            total: row.total,
            time: row.header.time,
            duration_seconds: row.duration.as_secs_f64(),
        });
        let mut labels =
            rows.first().map_or_else(Labels::new, |row| row.header.origin.labels.clone());
        labels
            .extend((!target.cluster.is_empty()).then(|| (CLUSTER.into(), target.cluster.clone())));
        Self {
            target,
            labels,
            kind,
            state,
            progress: 1.0,
            error: error.map(str::to_owned),
            profiles: profiles.collect(),
            files,
        }
    }
}

/// A failure of any part fails the task, even if another part is there to see.
pub fn outcome<'a>(rows: &[&'a ProfileRow]) -> (TaskState, Option<&'a str>) {
    let statuses = || rows.iter().map(|row| &row.header.status);
    match statuses().find(|status| matches!(status, Status::Failed(_))) {
        Some(failure) => (TaskState::Failed, failure.reason()),
        None if statuses().any(Status::is_ok) => (TaskState::Finished, None),
        None => (TaskState::NotApplicable, statuses().find_map(Status::reason)),
    }
}

pub type RowsByTask<'a> = BTreeMap<(TargetId, Endpoint), Vec<&'a ProfileRow>>;

/// Sorts agents' rows by task, without the failures that a success has superseded.
pub fn by_task<'a>(rows: impl Iterator<Item = &'a ProfileRow> + Clone) -> RowsByTask<'a> {
    let headers = rows.clone().map(|row| &row.header);
    let successes: HashSet<ProfileId> =
        headers.filter(|h| h.status.is_ok()).map(|h| h.id).collect();
    let mut tasks = RowsByTask::new();
    for row in rows.filter(|row| row.header.status.is_ok() || !successes.contains(&row.header.id)) {
        if let Some(endpoint) = row.header.endpoint {
            tasks.entry((TargetId::of(&row.header.origin), endpoint)).or_default().push(row);
        }
    }
    tasks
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

/// How many instances each service has among these targets.
pub fn instances<'a>(targets: impl Iterator<Item = &'a TargetId>) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    for target in targets.collect::<HashSet<_>>() {
        *counts.entry(target.service.clone()).or_default() += 1;
    }
    counts
}
