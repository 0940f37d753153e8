//! For how long after each profile its process is taken to have been live. No IO.
//!
//! Until its next profile, if that comes soon. Otherwise the process has ended, one period later at
//! most. But where the data ends, processes only differ in whose turn came last, so they all last
//! to one common end. The same holds where the data begins.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::time::Duration;

use flamelake_model::fleet::TargetId;
use flamelake_model::measure::longest_hold;
use flamelake_model::{Endpoint, Kind, Source, TimeRange, UnixNanos};
use flamelake_store::block::ProfileRow;

use super::processes::{Candidate, observed};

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

pub(super) struct Liveness<'a> {
    surroundings: &'a Surroundings<'a>,
    /// The time of the newest profile of any process.
    newest: UnixNanos,
    long_increases: OnceCell<Vec<&'a ProfileRow>>,
}

/// What follows a profile.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Continuation {
    /// Its process's next profile.
    Next,
    /// Nothing, and its process was live until then.
    Ended(UnixNanos),
    /// The end of the data. It was live until `least`, and may be so now if `is_present`.
    Edge { least: UnixNanos, is_present: bool },
}

fn interval(row: &ProfileRow) -> Option<Duration> {
    row.header.round.map(|round| round.interval)
}

pub(super) fn longest_gap(row: &ProfileRow) -> Duration {
    longest_hold(interval(row))
}

/// How often its process gives a profile, going by the one before.
pub(super) fn period(row: &ProfileRow, earlier: Option<&ProfileRow>) -> Option<Duration> {
    let gap = earlier.map(|earlier| row.header.time.since(earlier.header.time));
    let gap = gap.filter(|gap| !gap.is_zero() && *gap <= longest_gap(row));
    let of_capture = earlier.and_then(interval).filter(|_| gap.is_some());
    interval(row).or(of_capture).or(gap).or(observed(row).map(TimeRange::length))
}

impl<'a> Liveness<'a> {
    pub fn new(surroundings: &'a Surroundings<'a>, newest: UnixNanos) -> Self {
        Self { surroundings, newest, long_increases: OnceCell::new() }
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
        // A target's turn moves, so two of its scrapes can be nearly two intervals apart.
        let is_recent = self.surroundings.now.since(self.newest) <= period * 2 + LONGEST_DELAY;
        // However new a file is, no later one is on its way.
        let is_present = is_recent && row.header.source != Source::Import;
        let is_near = match (is_present, row.header.source) {
            (true, _) => {
                self.newest.since(seen) < period * 2 + USUAL_DELAY && self.is_expected(row)
            }
            (false, Source::Scrape) => self.newest.since(seen) < period * 2,
            (false, _) => self.newest.since(seen) < period,
        };
        if is_near {
            Continuation::Edge { least: end, is_present }
        } else {
            Continuation::Ended(end)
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
