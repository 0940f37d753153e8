//! Gives each snapshot the time for which it holds. No IO.

use std::collections::BTreeMap;
use std::time::Duration;

use flamelake_model::{Kind, Source, TimeRange, UnixNanos};

use super::liveness::{Continuation, Liveness, longest_gap, period};
use super::processes::{Candidate, Process};
use super::terms::{Part, Term};

#[derive(Clone, Copy)]
enum End {
    At(UnixNanos),
    /// The common end, which is known once all processes are seen.
    OfStretch(usize),
}

/// Of the selected snapshots that hold within `range`.
pub fn terms(
    processes: &[Process<'_>],
    liveness: &Liveness<'_>,
    range: TimeRange,
    now: UnixNanos,
) -> Vec<Term> {
    let is_gauge = |one: &&Candidate<'_>| one.row.measure.kind == Kind::Gauge;
    // Each with its process, its ties and its end.
    let mut holds: Vec<(usize, Candidate<'_>, i128, End)> = Vec::new();
    let (mut edges, mut newest) = (BTreeMap::new(), UnixNanos::MIN);
    for (id, process) in processes.iter().enumerate() {
        let attempts: Vec<Candidate<'_>> =
            process.profiles.iter().filter(is_gauge).copied().collect();
        let (mut earlier, mut later) = (None, &attempts[..]);
        for instant in attempts.chunk_by(|a, b| a.row.header.time == b.row.header.time) {
            later = &later[instant.len()..];
            let snapshots = instant.iter().filter(|one| one.row.header.status.is_ok());
            let Some(row) = snapshots.clone().next().map(|one| one.row) else { continue };
            let (time, earlier) = (row.header.time, earlier.replace(row));
            newest = newest.max(time);
            // Files come one by one, and their times say nothing of when a process ended.
            let period = period(row, earlier).filter(|_| row.header.source != Source::Import);
            let period = period.unwrap_or(longest_gap(row));
            let end = match liveness.continuation(row, period, time + period, later) {
                Continuation::Next => {
                    let next = later.iter().find(|one| one.row.header.status.is_ok());
                    End::At(next.map_or(time, |one| one.row.header.time))
                }
                Continuation::Ended(end) => End::At(end),
                Continuation::Edge { stretch: None, .. } => End::At(UnixNanos::MAX),
                Continuation::Edge { least, stretch: Some(stretch) } => {
                    let edge = edges.entry(stretch).or_insert(least);
                    *edge = least.max(*edge);
                    End::OfStretch(stretch)
                }
            };
            let selected = snapshots.filter(|one| one.selected);
            let ties = selected.clone().count() as i128;
            holds.extend(selected.map(|one| (id, *one, ties, end)));
        }
    }
    // Nothing is known of the future, unless a sender's clock is ahead of ours.
    let present = if newest < now { now } else { newest + Duration::from_secs(1) };
    let term = |(id, snapshot, ties, end): (usize, Candidate<'_>, i128, End)| {
        let time = snapshot.row.header.time;
        let end = match end {
            End::At(end) => end,
            End::OfStretch(stretch) => edges[&stretch],
        };
        let end = end.min(time + longest_gap(snapshot.row)).min(present);
        let held = TimeRange::new(time, end)?.intersect(range)?;
        Some(Term::new(
            &snapshot,
            id,
            &processes[id],
            Part::Hold { held, ties, is_carried: time < held.start() },
        ))
    };
    holds.into_iter().filter_map(term).collect()
}
