//! For how long after each profile its process is taken to have been live. No IO.
//!
//! Until its next profile, if that comes soon. Otherwise the process has ended, one period later at
//! most. But where the data ends, processes only differ in whose turn came last, so they all last
//! to one common end. The same holds where the data begins.
//!
//! At the present, that end is common to all services. In the past each service has its own
//! *stretches* of data, so that its figures do not depend on what else is selected.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::block::ProfileRow;
use flamelake_model::fleet::TargetId;
use flamelake_model::measure::longest_hold;
use flamelake_model::{Endpoint, Kind, Source, TimeRange, UnixNanos};

use super::processes::{Candidate, Process, observed};

/// From the end of a profile until a query sees it: as a rule, and at most.
const USUAL_DELAY: Duration = Duration::from_secs(3);
const LONGEST_DELAY: Duration = Duration::from_secs(15);

/// What is known beside the profiles of one type.
pub struct Surroundings<'a> {
    pub now: UnixNanos,
    /// The targets that agents are scraping now. `None` when no agent reports.
    pub scheduled: Option<BTreeSet<TargetId>>,
    /// The profiles whose counters tell whether a process lived through a failure.
    pub tables: Vec<&'a [ProfileRow]>,
}

pub struct Liveness<'a> {
    surroundings: &'a Surroundings<'a>,
    /// The time of the newest profile of any process.
    newest: UnixNanos,
    /// One profile, round or capture is selected, whose services all begin and end together.
    is_own_view: bool,
    /// By service, and then by time.
    stretches: Vec<Stretch<'a>>,
    long_increases: OnceCell<Vec<&'a ProfileRow>>,
}

/// A time in which a service's profiles come without a long gap.
struct Stretch<'a> {
    /// `None` for files, and in a view of its own.
    service: Option<&'a str>,
    first: UnixNanos,
    newest: UnixNanos,
}

/// What follows a profile.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Continuation {
    /// Its process's next profile.
    Next,
    /// Nothing, and its process was live until then.
    Ended(UnixNanos),
    /// The end of a stretch, or with none the present. It was live until `least`.
    Edge { least: UnixNanos, stretch: Option<usize> },
}

fn service_of(row: &ProfileRow, is_own_view: bool) -> Option<&str> {
    (!is_own_view && row.header.source != Source::Import).then_some(&row.header.origin.service)
}

fn interval(row: &ProfileRow) -> Option<Duration> {
    row.header.round.map(|round| round.interval)
}

pub fn longest_gap(row: &ProfileRow) -> Duration {
    longest_hold(interval(row))
}

/// How often its process gives a profile, going by the one before.
pub fn period(row: &ProfileRow, earlier: Option<&ProfileRow>) -> Option<Duration> {
    let gap = earlier.map(|earlier| row.header.time.since(earlier.header.time));
    let gap = gap.filter(|gap| !gap.is_zero() && *gap <= longest_gap(row));
    let of_capture = earlier.and_then(interval).filter(|_| gap.is_some());
    interval(row).or(of_capture).or(gap).or(observed(row).map(TimeRange::length))
}

impl<'a> Liveness<'a> {
    pub fn new(
        surroundings: &'a Surroundings<'a>,
        processes: &[Process<'a>],
        is_own_view: bool,
    ) -> Self {
        // Each process's runs of profiles: the first, the last, and until when a next one would join.
        let mut runs: BTreeMap<_, Vec<(UnixNanos, UnixNanos, UnixNanos)>> = BTreeMap::new();
        for process in processes {
            for alike in
                process.profiles.chunk_by(|a, b| a.row.header.source == b.row.header.source)
            {
                let own = runs.entry(service_of(alike[0].row, is_own_view)).or_default();
                for row in alike.iter().map(|one| one.row).filter(|row| row.header.status.is_ok()) {
                    let (time, until) = (row.header.time, row.header.time + longest_gap(row));
                    match own.last_mut().filter(|run| (run.1..=run.2).contains(&time)) {
                        Some(run) => *run = (run.0, time, until.max(run.2)),
                        None => own.push((time, time, until)),
                    }
                }
            }
        }
        let mut stretches: Vec<Stretch<'a>> = Vec::new();
        for (service, mut own) in runs {
            own.sort_unstable();
            own.dedup_by(|next, kept| {
                let joins = next.0 <= kept.2;
                *kept =
                    if joins { (kept.0, kept.1.max(next.1), kept.2.max(next.2)) } else { *kept };
                joins
            });
            stretches.extend(own.into_iter().map(|(first, newest, _)| Stretch {
                service,
                first,
                newest,
            }));
        }
        let newest = stretches.iter().map(|stretch| stretch.newest).max().unwrap_or(UnixNanos::MIN);
        Self { surroundings, newest, is_own_view, stretches, long_increases: OnceCell::new() }
    }

    /// The position of the stretch that a successful profile is in.
    pub fn stretch_of(&self, row: &ProfileRow) -> usize {
        let place = (service_of(row, self.is_own_view), row.header.time);
        self.stretches
            .partition_point(|stretch| (stretch.service, stretch.first) <= place)
            .saturating_sub(1)
    }

    /// `later` are its process's later attempts, of one kind. `end` is where it would end by itself.
    pub fn continuation(
        &self,
        row: &ProfileRow,
        period: Duration,
        end: UnixNanos,
        later: &[Candidate<'_>],
    ) -> Continuation {
        let limit = row.header.time + row.duration + longest_gap(row);
        let mut seen = row.header.time;
        for Candidate { row: attempt, .. } in
            later.iter().take_while(|one| one.row.header.time <= limit)
        {
            let (status, time) = (&attempt.header.status, attempt.header.time);
            if status.is_ok() {
                return Continuation::Next;
            }
            if status.is_absence() && !self.lived_through(attempt) {
                return Continuation::Ended(end.min(time));
            }
            seen = time;
        }
        let end = if seen > row.header.time { end.max(seen + period) } else { end };
        // A target's turn moves, so two of its scrapes can be nearly two intervals apart. However
        // new a file is, no later one is on its way.
        let is_present = |newest: UnixNanos| {
            self.surroundings.now.since(newest) <= period * 2 + LONGEST_DELAY
                && row.header.source != Source::Import
        };
        if is_present(self.newest)
            && self.newest.since(seen) < period * 2 + USUAL_DELAY
            && self.is_expected(row)
        {
            return Continuation::Edge { least: end, stretch: None };
        }
        let stretch = self.stretch_of(row);
        let newest = self.stretches[stretch].newest;
        let turns = if row.header.source == Source::Scrape { 2 } else { 1 };
        match !is_present(newest) && newest.since(seen) < period * turns {
            true => Continuation::Edge { least: end, stretch: Some(stretch) },
            false => Continuation::Ended(end),
        }
    }

    fn is_expected(&self, row: &ProfileRow) -> bool {
        let scheduled =
            self.surroundings.scheduled.as_ref().filter(|_| row.header.endpoint.is_some());
        scheduled.is_none_or(|targets| targets.contains(&TargetId::of(&row.header.origin)))
    }

    /// Whether its counters went on across this failure to connect.
    fn lived_through(&self, failure: &ProfileRow) -> bool {
        let increases = self.long_increases.get_or_init(|| {
            let mut rows = Vec::from_iter(self.surroundings.tables.iter().copied().flatten());
            rows.retain(|row| {
                row.header.status.is_ok()
                    && !row.header.restarted
                    && row.measure.kind == Kind::Delta
                    && row.header.endpoint == Some(Endpoint::Heap)
                    && interval(row).is_some_and(|interval| row.duration > interval)
            });
            rows.sort_by(|a, b| {
                (&a.header.origin, a.header.time).cmp(&(&b.header.origin, b.header.time))
            });
            rows
        });
        let (origin, time) = (&failure.header.origin, failure.header.time);
        let after =
            increases.partition_point(|row| (&row.header.origin, row.header.time) < (origin, time));
        increases[..after].last().is_some_and(|row| {
            row.header.origin == *origin && time < row.header.time + row.duration
        })
    }
}
