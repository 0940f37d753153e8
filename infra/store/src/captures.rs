//! A capture's state, derived from its results, its cancellation and its deadline.

use std::collections::BTreeMap;
use std::sync::Arc;

use flamelake_api::captures::{CaptureDetail, CaptureSummary, LAST};
use flamelake_api::tasks::{Tally, Task, TaskState};
use flamelake_model::capture::{Assignment, Capture};
use flamelake_model::fleet::{Capturing, TargetId, TargetReport};
use flamelake_model::time::DAY;
use flamelake_model::{ProfileId, TimeRange, UnixNanos};

use crate::block::ProfileRow;
use crate::catalog::{Reach, State};
use crate::{Store, StoreError, tasks};

/// Only a stored result makes it 1.
const ALMOST_DONE: f64 = 0.99;

impl State {
    /// The error is for a person.
    pub fn capture(&self, id: &str) -> Result<&Capture, String> {
        let newest = || self.captures.values().max_by_key(|capture| capture.requested);
        let found = if id == LAST { newest() } else { self.captures.get(id) };
        found.map(AsRef::as_ref).ok_or_else(|| match id {
            LAST => "there is no capture yet".to_owned(),
            _ => format!("there is no capture {id:?}; it may have been deleted"),
        })
    }
}

impl Store {
    pub async fn capture_detail(
        &self,
        state: &Arc<State>,
        capture: &Capture,
        now: UnixNanos,
    ) -> Result<CaptureDetail, StoreError> {
        // An agent's clock may be far from the receiver's.
        let around = TimeRange::day_of(capture.requested).widened(DAY);
        let listing = self.catalog.open(state, &Reach::blocks_in(around)).await?;
        let own = listing.blocks().filter(|block| block.keep.capture() == Some(&capture.id));
        let blocks: Vec<_> = own.cloned().collect();
        let tables = self.blocks.profiles_of(&blocks).await?;
        let reports = state.agents.values().filter(|_| capture.is_open(now)).flat_map(|report| {
            report.targets.iter().map(|target| ((report.agent.as_str(), target.id()), target))
        });
        let tasks =
            tasks_of(state, capture, tables.iter().flat_map(|t| &t.rows), &reports.collect(), now);
        let tally = Tally::of(tasks.iter().map(|task| task.state));
        let running = tasks.iter().filter(|task| task.state == TaskState::Running);
        let summary = CaptureSummary {
            id: capture.id.clone(),
            requested: capture.requested,
            duration_seconds: capture.duration_seconds,
            kinds: capture.kinds.clone(),
            goroutine_dump: capture.goroutine_dump,
            state: tally.state(),
            progress: running.map(|task| task.progress).fold(1.0, f64::min),
            deadline: capture.deadline,
            instances: tasks::instances(capture.targets.iter().map(|one| &one.target)),
            tally,
            stored_bytes: blocks.iter().map(|block| block.bytes()).sum(),
        };
        Ok(CaptureDetail { summary, tasks })
    }
}

/// Each agent's targets.
type Reports<'a> = BTreeMap<(&'a str, TargetId), &'a TargetReport>;

fn tasks_of<'a>(
    state: &State,
    capture: &Capture,
    rows: impl Iterator<Item = &'a ProfileRow> + Clone,
    reports: &Reports<'_>,
    now: UnixNanos,
) -> Vec<Task> {
    let mut rows = tasks::by_task(rows);
    let mut all = Vec::new();
    for Assignment { target, agent } in &capture.targets {
        let report = reports.get(&(agent.as_str(), target.clone()));
        let begun = report.and_then(|report| report.capturing.as_ref());
        let elapsed = begun.filter(|begun| begun.capture == capture.id).map(|b| now.since(b.since));
        let progress = elapsed.unwrap_or_default().div_duration_f64(capture.duration());
        for &kind in &capture.kinds {
            let rows = rows.remove(&(target.clone(), kind)).unwrap_or_default();
            let mut task = tasks::task(target.clone(), kind, &rows);
            if let (true, Some(report)) = (rows.is_empty(), report) {
                task.labels.clone_from(&report.labels);
            }
            let is_stored = |part| {
                let id = ProfileId::of_capture(&capture.id, target, &kind.key(part));
                rows.iter().any(|row| row.header.id == id)
            };
            if !kind.parts().iter().copied().all(is_stored) {
                (task.state, task.error) = without_result(capture, agent, now);
                task.progress = progress.min(ALMOST_DONE);
                if task.state == TaskState::Running && elapsed.is_none() {
                    task.waiting = Some(awaited(state, begun, agent, now));
                }
            }
            all.push(task);
        }
    }
    all
}

/// Why a target has not begun. `last` is the last capture that it did begin.
fn awaited(state: &State, last: Option<&Capturing>, agent: &str, now: UnixNanos) -> String {
    let end =
        last.and_then(|last| Some(last.since + state.captures.get(&last.capture)?.duration()));
    match end.filter(|end| *end > now) {
        Some(end) => format!(
            "waiting about {} s for an earlier capture's CPU profile, which cannot be cut short",
            end.since(now).as_secs() + 1
        ),
        None => {
            format!("waiting for the agent {agent}, which first finishes any profile under way")
        }
    }
}

fn without_result(capture: &Capture, agent: &str, now: UnixNanos) -> (TaskState, Option<String>) {
    match capture.cancelled {
        Some(_) => (TaskState::Cancelled, None),
        None if now < capture.deadline => (TaskState::Running, None),
        None => {
            let reason = format!(
                "no result came by the deadline: the agent {agent} was stopped, lost this target, \
                 or could not deliver"
            );
            (TaskState::Failed, Some(reason))
        }
    }
}
