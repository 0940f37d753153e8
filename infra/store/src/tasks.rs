//! Works out the tasks of a round or a capture from its stored rows. No IO.

use std::collections::BTreeMap;

use flamelake_api::tasks::{Task, TaskFile, TaskProfile, TaskState};
use flamelake_model::fleet::TargetId;
use flamelake_model::labels::CLUSTER;
use flamelake_model::measure::COUNT;
use flamelake_model::{Endpoint, Kind, Labels, ProfileId, Status};
use foldhash::HashSet;

use crate::block::ProfileRow;

/// `rows` are all that it will get.
pub fn task(target: TargetId, kind: Endpoint, rows: &[&ProfileRow]) -> Task {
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
            let is_increase = !kind.is_timed() && measure.kind == Kind::Delta;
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
    let mut labels = rows.first().map_or_else(Labels::new, |row| row.header.origin.labels.clone());
    labels.extend((!target.cluster.is_empty()).then(|| (CLUSTER.into(), target.cluster.clone())));
    Task {
        target,
        labels,
        kind,
        waiting: None,
        state,
        progress: 1.0,
        error: error.map(str::to_owned),
        profiles: profiles.collect(),
        files,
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

/// How many instances each service has among these targets.
pub fn instances<'a>(targets: impl Iterator<Item = &'a TargetId>) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    for target in targets.collect::<HashSet<_>>() {
        *counts.entry(target.service.clone()).or_default() += 1;
    }
    counts
}
