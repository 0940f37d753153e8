//! The failures and restarts to mark on a timeline. No IO.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use flamelake_api::query::Selection;
use flamelake_model::UnixNanos;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Snapshot;
use crate::select::SelectedProfiles;
use crate::select::matching::RowMatcher;
use crate::select::rolled::RolledFigure;

const INSTANCES_LISTED: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    /// Of a scrape for this type.
    Failure,
    /// When it was noticed, by whichever type.
    Restart,
}

/// All events of one kind within one step.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Event {
    /// The start of the step.
    pub time: UnixNanos,
    pub kind: EventKind,
    /// How many instances had one.
    pub count: u64,
    /// The first ten of them.
    pub instances: Vec<String>,
    /// The last failure's reason.
    pub message: Option<String>,
}

pub fn of(
    snapshot: &Snapshot,
    selected: &SelectedProfiles,
    selection: &Selection,
    step: Duration,
) -> Vec<Event> {
    let SelectedProfiles { loaded, failures, terms, .. } = selected;
    let matcher = RowMatcher::new(&selection.selector, &snapshot.catalog);
    let failures = failures.iter().map(|address| loaded.row(*address));
    let failures = failures.map(|row| (row.header.time, EventKind::Failure, row));
    // A CPU profile cannot tell of a restart, but the same instance's counters can.
    let scraped = loaded.tables.iter().flat_map(|table| table.restarted());
    let scraped = scraped.filter(|row| matcher.matches(row));
    let scraped = scraped.map(|row| (row.header.time + row.duration, row));
    let imported = terms.iter().filter(|term| term.restarted).map(|term| loaded.row(term.address));
    let imported = imported.filter(|row| !row.header.restarted).map(|row| (row.header.time, row));
    let restarts = scraped.chain(imported).map(|(time, row)| (time, EventKind::Restart, row));

    let mut all = Vec::from_iter(
        failures
            .chain(restarts)
            .map(|(time, kind, row)| (time, kind, row, row.header.status.reason())),
    );
    for RolledFigure { figure, row, .. } in selected.figures() {
        let Some(incidents) = &figure.incidents else { continue };
        all.extend(incidents.restart_seen.map(|time| (time, EventKind::Restart, row, None)));
        let failure = incidents.last_failure.as_ref();
        all.extend(
            failure.map(|(time, reason)| (*time, EventKind::Failure, row, Some(reason.as_str()))),
        );
    }
    all.retain(|(time, ..)| selection.range.contains(*time));
    all.sort_by_key(|(time, .., reason)| (*time, *reason));

    let mut steps: BTreeMap<_, (BTreeSet<&String>, Option<&str>)> = BTreeMap::new();
    for (time, kind, row, reason) in all {
        let (instances, message) = steps.entry((time.floor(step), kind)).or_default();
        instances.insert(&row.header.origin.instance);
        *message = reason.or(*message);
    }
    let events = steps.into_iter().map(|((time, kind), (instances, message))| Event {
        time,
        kind,
        count: instances.len() as u64,
        instances: instances.into_iter().take(INSTANCES_LISTED).cloned().collect(),
        message: message.map(str::to_owned),
    });
    events.collect()
}
