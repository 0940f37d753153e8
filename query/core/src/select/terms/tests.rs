use flamelake_model::labels::SILENT_WHEN_IDLE;
use flamelake_model::{Source, Status, UnixNanos};
use flamelake_store::block::{ProfileRow, RowId};
use flamelake_store::weighing::processes;
use flamelake_store::weighing::terms::counter_runs;
use proptest::prelude::*;

use super::*;
use crate::select::rates;
use crate::testing::{candidates, failed, labelled, lasting, row, scraped, seeded, window};

#[derive(Debug, PartialEq)]
struct Answer {
    total: f64,
    rate: Option<f64>,
    instances: f64,
}

/// `restarts` are the positions of the readings that follow one.
fn answer_at(
    now: i64,
    rows: &[ProfileRow],
    restarts: &[u32],
    range: TimeRange,
) -> Result<Answer, QueryError> {
    let processes = processes::of(&candidates(rows));
    let surroundings =
        Surroundings { now: UnixNanos::from_seconds(now), scheduled: None, tables: vec![rows] };
    let question = Question {
        processes: &processes,
        runs: &counter_runs(&processes, range),
        restarted: &restarts.iter().map(|row| RowAddress { block: 0, row: RowId(*row) }).collect(),
        range,
        segments: &[Segments::Same(vec![range])],
        rolled: &[],
        is_own_view: false,
        surroundings: &surroundings,
    };
    let Terms { kind, inside, neighbours } = choose(&question, &mut Vec::new())?;
    let total_of = |term: &Term| rows[term.address.row].total;
    let weighted = inside.iter().map(|term| i128::from(total_of(term)) * term.weight(range));
    let divisor = match kind {
        Some(Kind::Gauge) => {
            rates::union(&mut Vec::from_iter(inside.iter().filter_map(Term::reach))).as_nanos()
                as f64
        }
        _ => Weight::ONE.0 as f64,
    };
    let total = weighted.sum::<i128>() as f64 / divisor;
    let activity = rates::of_deltas([&inside, &neighbours], figures_of(&[]), &[], range, total_of);
    let tidy = |value: f64| (value * 1e6).round() / 1e6;
    let rate = activity.seconds.map(|seconds| tidy(total / seconds));
    Ok(Answer { total, rate, instances: tidy(activity.mean_instances) })
}

fn answer(rows: &[ProfileRow], range: TimeRange) -> Answer {
    answer_at(100_000, rows, &[], range).unwrap()
}

/// Ten seconds of each of these minutes, at a turn that moves. `used` is per ten seconds.
fn rounds(instance: usize, minutes: std::ops::Range<i64>, used: i64) -> Vec<ProfileRow> {
    let turn = |minute: i64| minute * 60 + (minute + instance as i64) % 6 * 10;
    minutes.map(|minute| scraped(&instance.to_string(), turn(minute), used)).collect()
}

#[test]
fn instances_add_up_and_a_scrape_stands_for_its_round() {
    let fleet: Vec<_> = (0..8).flat_map(|instance| rounds(instance, 0..10, 5)).collect();
    assert_eq!(
        answer(&fleet, TimeRange::ALL),
        Answer { total: 2400.0, rate: Some(4.0), instances: 8.0 }
    );
    for (from, to) in [(65, 365), (100, 115), (0, 1)] {
        assert_eq!(answer(&fleet, window(from, to)).rate, Some(4.0), "{from} to {to}");
    }
}

#[test]
fn files_of_runs_that_have_just_ended_did_not_run_side_by_side() {
    let run = |run: i64| {
        let mut file = lasting(row(Kind::Delta, &run.to_string(), run * 2, 1), 1);
        file.header.source = Source::Import;
        file
    };
    let answer = answer_at(10, &Vec::from_iter((0..5).map(run)), &[], TimeRange::ALL).unwrap();
    assert_eq!(answer, Answer { total: 5.0, rate: Some(1.0), instances: 1.0 });
}

#[test]
fn one_that_is_replaced_is_one_instance() {
    let rows = [rounds(0, 0..5, 5), rounds(1, 5..10, 5)].concat();
    assert_eq!(
        answer(&rows, TimeRange::ALL),
        Answer { total: 300.0, rate: Some(0.5), instances: 1.0 }
    );
}

#[test]
fn a_failed_scrape_is_missing_time_and_a_process_that_has_gone_is_none() {
    let mut busy = rounds(0, 0..10, 10);
    for at in [1, 3, 4, 6, 9] {
        busy[at] = failed(busy[at].clone(), "HTTP 500");
    }
    let rows = [busy, rounds(1, 0..5, 5)].concat();
    assert_eq!(
        answer(&rows, window(0, 600)),
        Answer { total: 450.0, rate: Some(1.25), instances: 1.5 }
    );
}

#[test]
fn a_round_that_is_under_way_is_not_half_a_fleet() {
    let fleet: Vec<_> = (0..6).flat_map(|instance| rounds(instance, 0..4, 5)).collect();
    let so_far: Vec<_> = fleet.into_iter().filter(|row| row.header.time.seconds() < 200).collect();
    assert_eq!(answer_at(212, &so_far, &[], window(120, 212)).unwrap().rate, Some(3.0));
}

#[test]
fn pushes_add_up_whether_they_leave_gaps_or_share_a_name() {
    let pushes = |name: &'static str, first: i64, every: usize| {
        (first..600).step_by(every).map(move |second| row(Kind::Delta, name, second, 5))
    };
    let sparse: Vec<_> = pushes("a", 0, 60).chain(pushes("b", 40, 60)).collect();
    let unnamed: Vec<_> = pushes("host", 0, 10).chain(pushes("host", 2, 10)).collect();
    for rows in [sparse, unnamed] {
        let Answer { rate, instances, .. } = answer(&rows, TimeRange::ALL);
        assert_eq!((rate, instances), (Some(1.0), 2.0));
    }
}

#[test]
fn a_sender_that_is_silent_when_idle_is_idle_between_its_profiles() {
    let burst = |minute: i64| {
        labelled(lasting(row(Kind::Delta, "a", minute * 60, 6), 6), SILENT_WHEN_IDLE, "true")
    };
    assert_eq!(answer(&Vec::from_iter((0..=10).map(burst)), window(0, 600)).rate, Some(0.1));
}

#[test]
fn a_snapshot_weighs_the_time_for_which_it_holds() {
    let rows = [row(Kind::Gauge, "a", 0, 100), row(Kind::Gauge, "a", 30, 200)];
    assert_eq!(answer(&rows, window(0, 40)).total, 125.0);
    assert_eq!(answer(&rows, window(10, 20)).total, 100.0);
}

#[test]
fn a_process_that_is_known_to_be_gone_stops_counting() {
    let levels = |instance, minutes| {
        let level =
            |one: ProfileRow| ProfileRow { measure: row(Kind::Gauge, "", 0, 0).measure, ..one };
        Vec::from_iter(rounds(instance, minutes, 100).into_iter().map(level))
    };
    for (reason, expected) in [("cannot connect: refused", 100.0), ("no answer within 30s", 200.0)]
    {
        let mut rows = [levels(0, 0..6), levels(1, 0..6)].concat();
        for row in &mut rows[4..6] {
            row.header.status = Status::Failed(reason.to_owned());
        }
        assert_eq!(
            answer_at(360, &rows, &[], window(330, 360)).unwrap().total,
            expected,
            "{reason}"
        );
    }
}

#[test]
fn a_counter_gives_its_increase_and_starts_from_zero_after_a_restart() {
    let rows = [(0, 50), (60, 80), (120, 5), (180, 25)]
        .map(|(at, total)| row(Kind::Cumulative, "a", at, total));
    assert_eq!(answer_at(999, &rows, &[2], window(0, 200)).unwrap().total, 30.0 + 5.0 + 20.0);
}

#[test]
fn readings_of_different_instances_are_not_added() {
    let rows = [row(Kind::Cumulative, "a", 0, 50), row(Kind::Cumulative, "b", 60, 80)];
    assert!(matches!(answer_at(999, &rows, &[], window(0, 100)), Err(QueryError::Invalid(_))));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_gauge_is_the_mean_of_its_live_seconds(
        gaps in prop::array::uniform2(prop::collection::vec((10..200i64, 1..1000i64), 100)),
        (from, length) in (0..600i64, 1..300i64),
    ) {
        let (mut rows, mut sum) = (Vec::new(), 0);
        for (name, gaps) in ["a", "b"].into_iter().zip(gaps) {
            let mut at = 0;
            for (gap, level) in gaps {
                rows.push(row(Kind::Gauge, name, at, level));
                sum += level * ((at + gap).min(from + length) - at.max(from)).max(0);
                at += gap;
            }
        }
        let mean = answer(&rows, window(from, from + length)).total;
        prop_assert!((mean - sum as f64 / length as f64).abs() < 1e-6);
    }

    #[test]
    fn the_deltas_of_two_windows_add_up_to_those_of_both(
        deltas in prop::collection::vec((0..100i64, -50..50i64), 0..20),
        middle in 1..100i64,
    ) {
        let rows: Vec<_> = deltas.iter().map(|(at, total)| row(Kind::Delta, "a", *at, *total)).collect();
        let total = |from, to| answer(&rows, window(from, to)).total;
        prop_assert_eq!(total(0, middle) + total(middle, 100), deltas.iter().map(|delta| delta.1).sum::<i64>() as f64);
    }
}
