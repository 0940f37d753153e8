//! Sorts profiles by the process that they came from. No IO.
//!
//! An agent knows its targets apart. Senders may not: two on one host have the same name. They give
//! themselves away by profiles that overlap in time, or by labels that take turns.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::block::ProfileRow;
use flamelake_model::labels::TENANT;
use flamelake_model::measure::{CPU, is_counter};
use flamelake_model::{Kind, Labels, Origin, Source, TimeRange, UnixNanos};

use super::RowAddress;
use super::liveness::longest_gap;

/// A profile of the wanted type, or a failed attempt at one.
#[derive(Debug, Clone, Copy)]
pub struct Candidate<'a> {
    pub address: RowAddress,
    pub row: &'a ProfileRow,
    /// One that is not can still end the time of one that is.
    pub selected: bool,
}

#[derive(Debug)]
pub struct Process<'a> {
    /// Oldest first.
    pub profiles: Vec<Candidate<'a>>,
    /// Tells it from the others that ran under its instance's name at the same time.
    pub ordinal: u32,
}

/// Neighbours in a table mostly have one origin and measure, and then share them.
pub fn are_alike(a: &ProfileRow, b: &ProfileRow) -> bool {
    Arc::ptr_eq(&a.header.origin, &b.header.origin) && Arc::ptr_eq(&a.measure, &b.measure)
}

/// A named instance stays itself when its labels change. An unnamed one has only its labels.
pub fn instance_of(row: &ProfileRow) -> ([&str; 4], Option<&Labels>) {
    let origin = &row.header.origin;
    let tenant = origin.get(TENANT).unwrap_or_default();
    let labels = origin.instance.is_empty().then_some(&origin.labels);
    ([tenant, origin.cluster(), &origin.service, &origin.instance], labels)
}

/// Whether it was pushed by a process that will push again under the same name.
pub fn has_sender(row: &ProfileRow) -> bool {
    row.header.source == Source::Push && !row.header.origin.instance.is_empty()
}

/// Whether Pyroscope's Go SDK made it from counters that run from the start of the process.
pub fn is_go_sdk_increase(row: &ProfileRow) -> bool {
    row.measure.kind == Kind::Delta && is_counter(&row.measure.name) && is_from_go_sdk(row)
}

fn is_from_go_sdk(row: &ProfileRow) -> bool {
    row.header.source == Source::Push && row.header.origin.get("pyroscope_spy") == Some("gospy")
}

pub fn is_whole_second(time: UnixNanos) -> bool {
    time.floor(Duration::from_secs(1)) == time
}

/// The time in which it was taken, if it has a duration.
pub fn observed(row: &ProfileRow) -> Option<TimeRange> {
    let time = row.header.time;
    // Go dates all but a CPU profile at its end. A whole second is from the request, not from Go.
    let is_end = !is_whole_second(time) && row.measure.name != CPU && is_from_go_sdk(row);
    let start = if is_end { time - row.duration } else { time };
    TimeRange::new(start, start + row.duration)
}

/// In a fixed order.
pub fn of<'a>(candidates: &[Candidate<'a>]) -> Vec<Process<'a>> {
    let mut instances: BTreeMap<_, Vec<Candidate<'a>>> = BTreeMap::new();
    let are_one_run = |a: &Candidate<'_>, b: &Candidate<'_>| {
        are_alike(a.row, b.row) && a.row.header.source == b.row.header.source
    };
    for run in candidates.chunk_by(are_one_run) {
        instances.entry((instance_of(run[0].row), has_sender(run[0].row))).or_default().extend(run);
    }
    let mut processes = Vec::new();
    for ((_, are_pushed), mut profiles) in instances {
        // Counters rise, so of two with one time the smaller came first.
        profiles.sort_by_key(|one| (one.row.header.time, one.row.total, one.row.header.id));
        let each = if are_pushed { senders(profiles) } else { vec![profiles] };
        processes.extend(
            each.into_iter().zip(0..).map(|(profiles, ordinal)| Process { profiles, ordinal }),
        );
    }
    processes
}

/// Splits what was pushed under one name.
fn senders(profiles: Vec<Candidate<'_>>) -> Vec<Vec<Candidate<'_>>> {
    let mut by_labels: BTreeMap<&Origin, Vec<Candidate<'_>>> = BTreeMap::new();
    for run in profiles.chunk_by(|a, b| are_alike(a.row, b.row)) {
        by_labels.entry(&run[0].row.header.origin).or_default().extend(run);
    }
    let mut runs: Vec<_> = by_labels.into_values().flat_map(without_overlaps).collect();
    runs.sort_by_key(|run| run[0].row.header.time);

    // One that starts after another has ended is that instance's next life.
    let mut senders: Vec<Vec<Candidate<'_>>> = Vec::new();
    let mut ends: BTreeSet<(UnixNanos, usize)> = BTreeSet::new();
    for run in runs {
        let (first, last) = (run[0].row.header.time, run[run.len() - 1].row.header.time);
        let ended = ends.range(..(first, 0));
        let lately = ended
            .clone()
            .next_back()
            .filter(|(end, _)| first.since(*end) <= longest_gap(run[0].row));
        // After a long gap the first place is taken, so that no window depends on its distant past.
        let ended = lately.or_else(|| ended.min_by_key(|(_, at)| *at)).copied();
        let at = take_or_add(&mut ends, ended, &mut senders);
        ends.insert((last, at));
        senders[at].extend(run);
    }
    senders
}

/// Each profile follows the one that ended nearest to its start, unless that was long ago. Clocks are not exact, so an
/// overlap of less than half a profile is none.
fn without_overlaps(profiles: Vec<Candidate<'_>>) -> Vec<Vec<Candidate<'_>>> {
    let mut runs: Vec<Vec<Candidate<'_>>> = Vec::new();
    let mut ends: BTreeSet<(UnixNanos, usize)> = BTreeSet::new();
    for profile in profiles {
        let (row, time) = (profile.row, profile.row.header.time);
        // One that is filed under its arrival may have been taken at any time before.
        let taken = observed(row).filter(|_| !row.header.time_substituted);
        let (start, end) = taken.map_or((time, time), |taken| (taken.start(), taken.end()));
        let latest = if taken.is_some() { start + row.duration / 2 } else { UnixNanos::MAX };
        let before = ends.range((start - longest_gap(row), 0)..(start, 0)).next_back();
        let after = ends.range((start, 0)..).next().filter(|(other, _)| *other < latest);
        let nearest =
            before.into_iter().chain(after).min_by_key(|(other, _)| other.0.abs_diff(start.0));
        let nearest = nearest.copied();
        let at = take_or_add(&mut ends, nearest, &mut runs);
        ends.insert((end, at));
        runs[at].push(profile);
    }
    runs
}

/// The position of the run that `chosen` is the end of, or of a new one.
fn take_or_add<T>(
    ends: &mut BTreeSet<(UnixNanos, usize)>,
    chosen: Option<(UnixNanos, usize)>,
    runs: &mut Vec<Vec<T>>,
) -> usize {
    if let Some(end) = chosen {
        ends.remove(&end);
        return end.1;
    }
    runs.push(Vec::new());
    runs.len() - 1
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{candidates, labelled, row};

    /// Each process's profiles, by their seconds.
    fn seconds(rows: &[ProfileRow]) -> Vec<Vec<i64>> {
        let of_one =
            |one: Process<'_>| one.profiles.iter().map(|c| c.row.header.time.seconds()).collect();
        of(&candidates(rows)).into_iter().map(of_one).collect()
    }

    #[test]
    fn profiles_that_overlap_are_of_two_processes() {
        let rows = [0, 3, 10, 13, 19, 23].map(|second| row(Kind::Delta, "host", second, 1));
        assert_eq!(seconds(&rows), [[0, 10, 19], [3, 13, 23]]);
    }

    #[test]
    fn labels_that_take_turns_are_of_two_processes_and_labels_that_change_are_of_one() {
        let versions = |all: [&str; 4]| {
            let one = |(at, version): (i64, &str)| {
                labelled(row(Kind::Gauge, "host", at * 20, 1), "version", version)
            };
            seconds(&Vec::from_iter((0..).zip(all).map(one)))
        };
        assert_eq!(versions(["1", "2", "1", "2"]), [[0, 40], [20, 60]]);
        assert_eq!(versions(["1", "1", "2", "2"]), [[0, 20, 40, 60]]);
    }

    #[test]
    fn two_tenants_never_share_a_process() {
        let of_tenant = |second, name| labelled(row(Kind::Gauge, "a", second, 1), TENANT, name);
        assert_eq!(seconds(&[of_tenant(0, "x"), of_tenant(60, "y")]), [[0], [60]]);
    }
}
