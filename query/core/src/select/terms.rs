//! How much each profile counts in a window. This is the arithmetic of `docs/numbers.md`. No IO.
//!
//! An answer is a sum of terms, each a profile times its weight, over one divisor. A delta weighs 1.
//! Of two readings of a counter, the later weighs 1 and the earlier -1. A snapshot weighs the time
//! for which it holds, and the divisor is then the time in which any instance was live.
//!
//! For example, in a window of 40 s a heap is 100 MB at 0 s and 200 MB at 30 s. The weights are 30
//! and 10, and the answer is (100 × 30 + 200 × 10) / 40 = 125 MB.

use std::collections::BTreeMap;
use std::time::Duration;

use flamelake_api::QueryError;
use flamelake_model::measure::longest_hold;
use flamelake_model::time::nanos;
use flamelake_model::{Kind, Labels, TimeRange, UnixNanos};
use flamelake_render::units;
use flamelake_store::block::ProfileRow;
use foldhash::HashSet;

use super::RowAddress;
use super::matching::are_alike;

/// A successful profile of the wanted type.
#[derive(Debug, Clone, Copy)]
pub struct Candidate<'a> {
    pub address: RowAddress,
    pub row: &'a ProfileRow,
    /// One that is not can still end the hold of one that is.
    pub selected: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Term {
    pub address: RowAddress,
    pub part: Part,
    pub restarted: bool,
}

#[derive(Debug, Clone, Copy)]
pub enum Part {
    /// Counts once, at `start`.
    Add { start: UnixNanos, profiled: Duration },
    /// The earlier of two readings.
    Subtract { start: UnixNanos },
    /// A snapshot. It shares its time with `ties - 1` others taken at the same instant.
    Hold { held: TimeRange, ties: i128 },
}

impl Term {
    fn new(address: RowAddress, part: Part) -> Self {
        Self { address, part, restarted: false }
    }

    /// The time in which it counts.
    pub fn span(&self) -> (UnixNanos, UnixNanos) {
        match self.part {
            Part::Add { start, .. } | Part::Subtract { start } => (start, start),
            Part::Hold { held, .. } => (held.start(), held.end() - Duration::from_nanos(1)),
        }
    }

    /// Within a part of the window that its span touches.
    pub fn weight(&self, within: TimeRange) -> i128 {
        match self.part {
            Part::Add { .. } => 1,
            Part::Subtract { .. } => -1,
            Part::Hold { held, ties } => {
                held.intersect(within).map_or(0, |held| i128::from(nanos(held.length())) / ties)
            }
        }
    }
}

/// For a gauge, the nanoseconds in which any of the instances was live. Otherwise one.
pub fn divisor(terms: &[Term], within: TimeRange) -> i128 {
    let held = |term: &Term| match term.part {
        Part::Hold { held, .. } => held.intersect(within),
        _ => None,
    };
    let mut spans: Vec<TimeRange> = terms.iter().filter_map(held).collect();
    spans.sort_by_key(|span| span.start());
    let (mut live, mut covered) = (0, UnixNanos::MIN);
    for span in spans {
        live += i128::from(nanos(span.end().since(span.start().max(covered))));
        covered = covered.max(span.end());
    }
    live.max(1)
}

/// `None` for a gauge, and when any profile lacks a duration: its rate would be a guess.
pub fn profiled_seconds(terms: &[Term]) -> Option<f64> {
    let profiled = |term: &Term| match term.part {
        Part::Add { profiled, .. } => Some(profiled.as_nanos()).filter(|nanos| *nanos > 0),
        Part::Subtract { .. } => Some(0),
        Part::Hold { .. } => None,
    };
    terms
        .iter()
        .map(profiled)
        .sum::<Option<u128>>()
        .filter(|sum| *sum > 0)
        .map(|sum| sum as f64 / 1e9)
}

/// A named instance stays itself when its labels change. An unnamed one has only its labels.
pub fn instance_of(row: &ProfileRow) -> (&str, &str, &str, Option<&Labels>) {
    let origin = &row.header.origin;
    let labels = origin.instance.is_empty().then_some(&origin.labels);
    (origin.cluster(), &origin.service, &origin.instance, labels)
}

/// Each instance's profiles, oldest first.
fn by_instance<'a>(candidates: impl Iterator<Item = &'a Candidate<'a>>) -> Vec<Vec<Candidate<'a>>> {
    let mut instances: BTreeMap<_, Vec<Candidate<'a>>> = BTreeMap::new();
    for alike in Vec::from_iter(candidates).chunk_by(|a, b| are_alike(a.row, b.row)) {
        instances.entry(instance_of(alike[0].row)).or_default().extend(alike.iter().copied());
    }
    let mut runs: Vec<_> = instances.into_values().collect();
    // Counters rise, so of two with one time the smaller came first.
    runs.iter_mut()
        .for_each(|run| run.sort_by_key(|c| (c.row.header.time, c.row.total, c.row.header.id)));
    runs
}

fn in_window(candidate: &Candidate<'_>, kind: Kind, range: TimeRange) -> bool {
    candidate.selected
        && candidate.row.measure.kind == kind
        && range.contains(candidate.row.header.time)
}

/// Cumulative readings that are known to be of one instance, oldest first. Without a name, each
/// reading is a run of its own.
pub fn counter_runs<'a>(
    candidates: &'a [Candidate<'a>],
    range: TimeRange,
) -> Vec<Vec<Candidate<'a>>> {
    let runs = by_instance(candidates.iter().filter(|c| in_window(c, Kind::Cumulative, range)));
    let split = |run: Vec<Candidate<'a>>| match run[0].row.header.origin.instance.is_empty() {
        true => run.into_iter().map(|reading| vec![reading]).collect(),
        false => vec![run],
    };
    runs.into_iter().flat_map(split).collect()
}

fn holds<'a>(candidates: &'a [Candidate<'a>], range: TimeRange, now: UnixNanos) -> Vec<Term> {
    let gauges = candidates.iter().filter(|c| c.row.measure.kind == Kind::Gauge);
    // Nothing is known of the future, unless a sender's clock is ahead of ours.
    let newest = gauges.clone().map(|c| c.row.header.time).max().unwrap_or(now);
    let present = if newest < now { now } else { newest + Duration::from_secs(1) };
    let mut terms = Vec::new();
    for run in by_instance(gauges) {
        let mut instants = run.chunk_by(|a, b| a.row.header.time == b.row.header.time).peekable();
        while let Some(instant) = instants.next() {
            let next = instants.peek().map_or(present, |later| later[0].row.header.time);
            let ties = instant.iter().filter(|c| c.selected).count() as i128;
            for Candidate { address, row, .. } in instant.iter().filter(|c| c.selected) {
                let longest =
                    row.header.time + longest_hold(row.header.round.map(|round| round.interval));
                let held = TimeRange::new(row.header.time, next.min(longest))
                    .and_then(|held| held.intersect(range));
                terms.extend(held.map(|held| Term::new(*address, Part::Hold { held, ties })));
            }
        }
    }
    terms
}

fn increases(runs: &[Vec<Candidate<'_>>], restarted: &HashSet<RowAddress>) -> Vec<Term> {
    let mut terms = Vec::new();
    for pair in runs.iter().flat_map(|run| run.windows(2)) {
        let (start, end) = (pair[0].row.header.time, pair[1].row.header.time);
        let restarted = restarted.contains(&pair[1].address);
        terms.push(Term {
            restarted,
            ..Term::new(pair[1].address, Part::Add { start, profiled: end.since(start) })
        });
        if !restarted {
            terms.push(Term::new(pair[0].address, Part::Subtract { start }));
        }
    }
    terms
}

/// The kind of the answer, and its terms. Kinds that cannot be added never are: one is left out
/// with a note, or the question is refused. `restarted` are the readings that follow a restart.
pub fn choose<'a>(
    candidates: &'a [Candidate<'a>],
    runs: &[Vec<Candidate<'a>>],
    restarted: &HashSet<RowAddress>,
    range: TimeRange,
    now: UnixNanos,
    notes: &mut Vec<String>,
) -> Result<(Option<Kind>, Vec<Term>), QueryError> {
    let delta = |Candidate { address, row, .. }: &Candidate<'_>| Term {
        restarted: row.header.restarted,
        ..Term::new(*address, Part::Add { start: row.header.time, profiled: row.duration })
    };
    let mut deltas: Vec<Term> =
        candidates.iter().filter(|c| in_window(c, Kind::Delta, range)).map(delta).collect();
    let holds = holds(candidates, range, now);
    if !holds.is_empty() {
        if !deltas.is_empty() {
            let changes = units::counted(deltas.len() as u64, "profile");
            notes.push(format!(
                "Left out: {changes} of changes, not levels. See them with {{__kind__=\"delta\"}}."
            ));
        }
        return Ok((Some(Kind::Gauge), holds));
    }

    deltas.extend(increases(runs, restarted));
    let lone: Vec<&Candidate<'_>> = runs.iter().filter(|run| run.len() == 1).flatten().collect();
    match (deltas.is_empty(), lone.as_slice()) {
        (true, []) => Ok((None, Vec::new())),
        (true, [only]) => Ok((Some(Kind::Cumulative), vec![without_duration(delta(only))])),
        (true, several) => Err(cannot_add(several)),
        (false, []) => Ok((Some(Kind::Delta), deltas)),
        (false, lone) => {
            let readings = units::counted(lone.len() as u64, "reading");
            notes.push(format!(
                "Left out: {readings} counted since process start, with no other of the same named instance \
                 to subtract. See one with {{__profile_id__=\"{}\"}}.",
                lone[0].row.header.id,
            ));
            Ok((Some(Kind::Delta), deltas))
        }
    }
}

/// How long a process has run is unknown, whatever duration its file states.
fn without_duration(term: Term) -> Term {
    Term::new(term.address, Part::Add { start: term.span().0, profiled: Duration::ZERO })
}

fn cannot_add(readings: &[&Candidate<'_>]) -> QueryError {
    const SHOWN: usize = 5;
    let line = |Candidate { row, .. }: &&Candidate<'_>| {
        let (header, origin) = (&row.header, &row.header.origin);
        let address = format!("{} {}", origin.service, origin.instance);
        format!(
            "\n  {{__profile_id__=\"{}\"}}  {} at {}",
            header.id,
            address.trim_end(),
            units::time(header.time)
        )
    };
    QueryError::Invalid(format!(
        "these are {} readings of {} counted since process start, which cannot be added. Import the files \
         of one process with one instance name to see the increase between them, or select one:{}{}",
        readings.len(),
        readings[0].row.measure.name,
        readings.iter().take(SHOWN).map(line).collect::<String>(),
        if readings.len() > SHOWN { "\n  …" } else { "" },
    ))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{row, seeded, window};

    /// `restarts` are the positions of the readings that follow one.
    fn answer(rows: &[ProfileRow], restarts: &[u32], range: TimeRange) -> Result<f64, QueryError> {
        let address = |row| RowAddress { block: 0, row };
        let candidate = |(at, row)| Candidate { address: address(at), row, selected: true };
        let candidates: Vec<_> = (0..).zip(rows).map(candidate).collect();
        let (runs, restarted) =
            (counter_runs(&candidates, range), restarts.iter().copied().map(address).collect());
        let now = UnixNanos::from_seconds(10_000);
        let (_, terms) = choose(&candidates, &runs, &restarted, range, now, &mut Vec::new())?;
        let value =
            |term: &Term| i128::from(rows[term.address.row as usize].total) * term.weight(range);
        Ok(terms.iter().map(value).sum::<i128>() as f64 / divisor(&terms, range) as f64)
    }

    #[test]
    fn a_snapshot_weighs_the_time_for_which_it_holds() {
        let rows = [row(Kind::Gauge, "a", 0, 100), row(Kind::Gauge, "a", 30, 200)];
        assert_eq!(answer(&rows, &[], window(0, 40)).unwrap(), 125.0);
        assert_eq!(answer(&rows, &[], window(10, 20)).unwrap(), 100.0);
    }

    #[test]
    fn a_counter_gives_its_increase_and_starts_from_zero_after_a_restart() {
        let rows = [(0, 50), (60, 80), (120, 5), (180, 25)]
            .map(|(at, total)| row(Kind::Cumulative, "a", at, total));
        assert_eq!(answer(&rows, &[2], window(0, 200)).unwrap(), 30.0 + 5.0 + 20.0);
    }

    #[test]
    fn readings_of_different_instances_are_not_added() {
        let rows = [row(Kind::Cumulative, "a", 0, 50), row(Kind::Cumulative, "b", 60, 80)];
        assert!(matches!(answer(&rows, &[], window(0, 100)), Err(QueryError::Invalid(_))));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_gauge_is_the_mean_of_its_live_seconds(
            snapshots in prop::collection::btree_map(("[ab]", 0..1500i64), 1..1000i64, 1..12),
            (from, length) in (0..1500i64, 1..600i64),
        ) {
            let rows: Vec<_> = snapshots.iter().map(|((name, at), total)| row(Kind::Gauge, name, *at, *total)).collect();
            let hold = longest_hold(None).as_secs() as i64;
            let (mut sum, mut live) = (0, 0);
            for second in from..from + length {
                let level = |name: &str| {
                    let held = (name.to_owned(), second - hold + 1)..=(name.to_owned(), second);
                    snapshots.range(held).next_back().map_or(0, |(_, total)| *total)
                };
                sum += level("a") + level("b");
                live += i64::from(level("a") + level("b") > 0);
            }
            let mean = answer(&rows, &[], window(from, from + length)).unwrap();
            prop_assert!((mean - sum as f64 / live.max(1) as f64).abs() < 1e-6);
        }

        #[test]
        fn the_deltas_of_two_windows_add_up_to_those_of_both(
            deltas in prop::collection::vec((0..100i64, -50..50i64), 0..20),
            middle in 1..100i64,
        ) {
            let rows: Vec<_> = deltas.iter().map(|(at, total)| row(Kind::Delta, "a", *at, *total)).collect();
            let total = |from, to| answer(&rows, &[], window(from, to)).unwrap();
            prop_assert_eq!(total(0, middle) + total(middle, 100), deltas.iter().map(|delta| delta.1).sum::<i64>() as f64);
        }
    }
}
