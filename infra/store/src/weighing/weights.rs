//! The time that each delta stands for, and so its weight. No IO.
//!
//! A scheduled CPU profile stands for its whole round. A capture stands for its own time, and for
//! what lies between it and the rounds on either side. So no moment counts twice, or not at all.
//!
//! For example, rounds start each minute and look for 10 s, so each weighs 6. A capture from 1:45 to
//! 2:15 displaces the third. The second round now stands for 45 s and weighs 4.5. The capture stands
//! for 1:45 to 3:00, and weighs 75 / 30 = 2.5.
//!
//! `views.sql` does the same for DuckDB.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::block::ProfileRow;
use flamelake_model::labels::is_silent_when_idle;
use flamelake_model::measure::longest_hold;
use flamelake_model::time::nanos;
use flamelake_model::{Endpoint, Kind, Source, TimeRange};

use super::LoadedBlocks;
use super::processes::{
    self, Candidate, are_alike, has_sender, is_go_sdk_increase, is_whole_second, observed,
};

/// In parts of [`Weight::ONE`], which every number up to 16 divides, so that usual weights are exact.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Weight(pub i64);

impl Weight {
    pub const ZERO: Self = Self(0);
    pub const ONE: Self = Self(720_720);
    /// A day's round with a profile of a second is less.
    const MOST: Self = Self(Self::ONE.0 * 100_000);

    fn of(stands_for: Duration, observed: Duration) -> Self {
        let [part, whole] = [stands_for, observed].map(|time| i128::from(nanos(time)));
        let weight = (part * i128::from(Self::ONE.0) + whole / 2) / whole.max(1);
        Self(weight.min(Self::MOST.0.into()) as i64)
    }

    pub fn as_f64(self) -> f64 {
        self.0 as f64 / Self::ONE.0 as f64
    }

    /// To the nearest whole number.
    pub fn times(self, value: i128) -> i128 {
        if self == Self::ONE {
            return value;
        }
        let one = i128::from(Self::ONE.0);
        value.saturating_mul(self.0.into()).saturating_add(one / 2).div_euclid(one)
    }
}

/// What one delta stands for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Standing {
    /// `None` when that is unknown.
    pub span: Option<TimeRange>,
    pub weight: Weight,
    /// The time that its weighted total was used in: the span, and any idle silence after it.
    pub duration: Duration,
    /// Whether the time between two of its sender's profiles was idle, and not missing.
    pub is_silent: bool,
}

impl Standing {
    fn new(span: Option<TimeRange>, weight: Weight) -> Self {
        let duration = span.map(TimeRange::length).unwrap_or_default();
        Self { span, weight, duration, is_silent: false }
    }
}

fn is_sampled_by_agent(row: &ProfileRow) -> bool {
    row.header.endpoint == Some(Endpoint::Cpu) && !row.duration.is_zero()
}

/// Agents ask for whole seconds. Go then reports a little more, in which it took no samples.
fn sampled_time(duration: Duration) -> Duration {
    let asked = Duration::from_secs(duration.as_secs_f64().round() as u64);
    if duration.abs_diff(asked) <= asked / 40 { asked } else { duration }
}

/// For one process's successful deltas, oldest first.
pub fn of_process(rows: &[&ProfileRow]) -> Vec<Standing> {
    let mut standings: Vec<_> =
        rows.iter().map(|row| Standing::new(observed(row), Weight::ONE)).collect();
    match rows.first() {
        Some(first) if has_sender(first) => weigh_pushes(rows, &mut standings),
        _ => weigh_rounds_and_captures(rows, &mut standings),
    }
    standings
}

fn weigh_rounds_and_captures(rows: &[&ProfileRow], standings: &mut [Standing]) {
    let sampled: Vec<usize> = (0..rows.len()).filter(|at| is_sampled_by_agent(rows[*at])).collect();
    let nominal = |row: &ProfileRow| match row.header.round {
        Some(round) => (round.start, round.start + round.interval),
        None => (row.header.time, row.header.time + row.duration),
    };
    let mut spans: Vec<_> = sampled.iter().map(|at| nominal(rows[*at])).collect();
    for next in 1..sampled.len() {
        let (earlier, later) = (rows[sampled[next - 1]], rows[sampled[next]]);
        let ((_, end), (start, _)) = (nominal(earlier), nominal(later));
        let boundary = match (earlier.header.round, later.header.round) {
            _ if end > start => end.min(later.header.time),
            (Some(round), None) if start.since(end) < round.interval => end,
            (None, Some(round)) if start.since(end) < round.interval => start,
            _ => continue,
        };
        (spans[next - 1].1, spans[next].0) = (boundary, boundary);
    }
    for (at, (start, end)) in sampled.into_iter().zip(spans) {
        let (row, stands_for) = (rows[at], end.since(start));
        let weight = match row.header.source == Source::Capture && stands_for == row.duration {
            true => Weight::ONE,
            false => Weight::of(stands_for, sampled_time(row.duration)),
        };
        standings[at] = Standing::new(TimeRange::new(start, end), weight);
    }
}

fn weigh_pushes(rows: &[&ProfileRow], standings: &mut [Standing]) {
    let (longest, mut sender_is_silent) = (longest_hold(None), false);
    for (at, (row, standing)) in rows.iter().zip(standings).enumerate() {
        if at == 0 || !are_alike(rows[at - 1], row) {
            sender_is_silent =
                is_silent_when_idle(|name| row.header.origin.labels.contains_key(name));
        }
        let time = row.header.time;
        let earlier = rows[..at].iter().rev().find(|other| other.header.time < time);
        let earlier = earlier.filter(|other| time.since(other.header.time) <= longest);
        let later = rows[at..].iter().map(|other| other.header.time).find(|other| *other > time);
        let until_next = later.map(|later| later.since(time)).filter(|gap| *gap <= longest);
        if row.duration.is_zero() {
            let since_last = earlier.map(|earlier| time.since(earlier.header.time)).or(until_next);
            *standing = Standing::new(
                since_last.and_then(|gap| TimeRange::new(time - gap, time)),
                Weight::ONE,
            );
        } else if sender_is_silent {
            standing.duration = standing.duration.max(until_next.unwrap_or_default());
        }
        if is_go_sdk_increase(row) && earlier.is_none_or(|earlier| is_new_process(earlier, row)) {
            *standing = Standing::new(None, Weight::ZERO);
        }
        standing.is_silent = sender_is_silent || row.duration.is_zero();
    }
}

/// A Go process that restarts keeps its name. But its first upload is said to start on a whole
/// second, and holds its whole past.
fn is_new_process(earlier: &ProfileRow, row: &ProfileRow) -> bool {
    let time = row.header.time;
    !is_whole_second(time) && is_whole_second(time - row.duration) && row.total / 2 > earlier.total
}

/// Per block, for each row of its `profiles`. Only deltas of these types are weighed.
pub fn of_rows(loaded: &LoadedBlocks, types: &BTreeSet<&str>) -> Vec<Vec<Standing>> {
    let plain =
        |row: &ProfileRow| Standing { duration: row.duration, ..Standing::new(None, Weight::ONE) };
    let mut all: Vec<Vec<Standing>> =
        loaded.tables.iter().map(|table| table.rows.iter().map(plain).collect()).collect();
    for name in types {
        let deltas = loaded.rows_of_type(name);
        let deltas =
            deltas.filter(|(_, row)| row.header.status.is_ok() && row.measure.kind == Kind::Delta);
        let deltas: Vec<_> =
            deltas.map(|(address, row)| Candidate { address, row, selected: true }).collect();
        for process in processes::of(&deltas) {
            let rows: Vec<_> = process.profiles.iter().map(|one| one.row).collect();
            for (one, standing) in process.profiles.iter().zip(of_process(&rows)) {
                all[one.address.block as usize][one.address.row] = standing;
            }
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use flamelake_model::{Measure, UnixNanos};
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{captured, labelled, lasting, row, scraped, seeded};

    fn weights(rows: &[ProfileRow]) -> Vec<f64> {
        of_process(&Vec::from_iter(rows)).iter().map(|one| one.weight.as_f64()).collect()
    }

    #[test]
    fn a_capture_shares_the_time_with_the_rounds_around_it() {
        let rows = [
            scraped("a", 20, 1),
            scraped("a", 70, 1),
            captured("a", 105, 30),
            scraped("a", 200, 1),
        ];
        assert_eq!(weights(&rows), [6.0, 4.5, 2.5, 6.0]);
        assert_eq!(weights(&rows[2..3]), [1.0]);
    }

    #[test]
    fn what_go_adds_to_a_duration_was_not_sampled() {
        let lasting =
            |millis| ProfileRow { duration: Duration::from_millis(millis), ..scraped("a", 0, 1) };
        assert_eq!([10_110, 12_000].map(|millis| weights(&[lasting(millis)])), [[6.0], [5.0]]);
    }

    #[test]
    fn a_push_without_a_duration_stands_for_the_time_since_the_last() {
        let rows = [100, 115, 175, 1000].map(|second| lasting(row(Kind::Delta, "a", second, 1), 0));
        let spans = of_process(&Vec::from_iter(&rows)).into_iter().map(|one| one.span);
        let spans =
            spans.map(|span| span.map(|span| [span.start().seconds(), span.end().seconds()]));
        assert_eq!(
            Vec::from_iter(spans),
            [Some([85, 100]), Some([100, 115]), Some([115, 175]), None]
        );
    }

    #[test]
    fn a_go_sdks_first_upload_weighs_nothing_after_a_restart_too() {
        let upload = |(from, until, total): (i64, i64, i64)| {
            let mut upload = labelled(row(Kind::Delta, "a", 0, total), "pyroscope_spy", "gospy");
            upload.measure = Arc::new(Measure::standard("alloc_space", Kind::Delta));
            upload.header.time = UnixNanos::from_millis(until);
            ProfileRow { duration: Duration::from_millis((until - from) as u64), ..upload }
        };
        let uploads = [
            (0, 18_250, 900),
            (18_250, 33_250, 10),
            (33_250, 48_250, 500),
            (90_000, 111_500, 9000),
        ];
        assert_eq!(weights(&uploads.map(upload)), [0.0, 1.0, 1.0, 0.0]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn rounds_and_a_capture_stand_for_each_moment_once(
            turns in prop::collection::vec(0..60i64, 12),
            (start, length) in (130..400i64, 1..120u64),
        ) {
            let capture = captured("a", start, length);
            let turns = (0..).zip(turns).map(|(round, turn)| round * 60 + turn);
            let taken = turns.filter(|turn| !(start..start + length as i64).contains(turn));
            let mut rows: Vec<_> = taken.map(|turn| scraped("a", turn, 1)).chain([capture]).collect();
            rows.sort_by_key(|row| row.header.time);
            let seconds = weights(&rows).into_iter().zip(&rows).map(|(weight, row)| weight * row.duration.as_secs_f64());
            prop_assert!((seconds.sum::<f64>() - 720.0).abs() < 0.001);
        }
    }
}
