//! Whether the total, or any function, grew by more than a share of the baseline's total.
//!
//! Load is not allowed for: both sides are meant to have had the same.

use std::ops::Range;

use flamelake_api::Options;
use flamelake_render::units;

use crate::blame::{Effect, Table};
use crate::shift::Shift;
use crate::stats::{critical, ratio};
use crate::{Answer, Evidence, Finding, Outcome, changes};

/// Of a wrong pass, and of a wrong failure.
const RISK: f64 = 0.05;
const LEAST_PROFILES: usize = 2;
/// A pass needs growth under the limit, and rules out this many times the limit. To rule out the limit
/// itself, equal builds on a shared machine would need dozens of runs.
const RULED_OUT: f64 = 2.0;
/// Fewer runs may all have met a busy machine.
const LEAST_RUNS: usize = 5;

/// Other work on a machine only ever slows a run, so the fastest runs show what the code costs. This is
/// the larger growth of the fastest and of the second fastest, as a share.
fn growth_of_fastest([mut base, mut now]: [Vec<f64>; 2]) -> Option<f64> {
    if base.len().min(now.len()) < LEAST_RUNS {
        return None;
    }
    base.sort_by(f64::total_cmp);
    now.sort_by(f64::total_cmp);
    Some(ratio(now[0] - base[0], base[0]).max(ratio(now[1] - base[1], base[1])))
}

pub(crate) fn answer(evidence: &Evidence, options: &Options) -> Answer {
    let sides = match changes::sides(evidence, LEAST_PROFILES) {
        Ok(sides) => sides,
        Err(need) => return Answer::undecided(&need),
    };
    let ([base, now], study) = (&sides, &evidence.study);
    let mut table = changes::table(evidence, &sides, options.threshold, None);
    let (totals, tests) = (table.totals.clone(), table.suspects.len() + 1);
    let whole = table.rate(&totals, base);
    let limit = options.threshold * whole;
    // With an interval whose ends are each wrong at this risk.
    let measure = |table: &Table<'_>, own: &[f64], risk: f64| {
        let shift = Shift::new(table.cells, [base, now], own, None, study.quantum)?;
        Some(Effect {
            size: shift.estimate(critical(shift.degrees_of_freedom, risk)),
            base: base.clone(),
            now: now.clone(),
        })
    };
    let fails = |table: &Table<'_>, own: &[f64], risk: f64| {
        let is_over = table.rate(own, now) - table.rate(own, base) > limit;
        is_over.then(|| measure(table, own, risk)).flatten().filter(|effect| effect.size.low > 0.0)
    };
    let growth = |table: &Table<'_>, own: &[f64]| table.rate(own, now) - table.rate(own, base);
    let is_same = table
        .suspects
        .iter()
        .map(|one| &one.values)
        .chain([&totals])
        .all(|own| growth(&table, own).abs() <= 1e-9 * whole.abs());
    let of_total = measure(&table, &totals, RISK).map(|effect| table.finding(None, &effect));
    let most = of_total.as_ref().filter(|_| !is_same).map_or(0.0, |one| one.size.high);
    let doubtful =
        of_total.clone().filter(|one| one.size.change > limit || most > RULED_OUT * limit);
    let runs = |side: &Range<usize>| {
        Vec::from_iter(side.clone().map(|run| table.rate(&totals, &(run..run + 1))))
    };
    let of_fastest = growth_of_fastest([runs(base), runs(now)])
        .filter(|growth| study.are_timed_runs && *growth <= options.threshold);
    let total = fails(&table, &totals, RISK / 2.0).map(|effect| table.finding(None, &effect));
    let blamed = table
        .blame(true, |table, own| Vec::from_iter(fails(table, own, RISK / 2.0 / tests as f64)));
    let failures: Vec<Finding> =
        total.into_iter().chain(blamed.into_iter().map(|(_, finding)| finding)).collect();

    let (least, limit) = (
        limit,
        format!(
            "{} of the baseline's total ({})",
            units::percent(options.threshold),
            units::rate(limit, &study.unit)
        ),
    );
    let (outcome, verdict, findings) = match (failures.is_empty(), doubtful) {
        (false, _) => (Outcome::Found, format!("Fail: growth of more than {limit}."), failures),
        (true, None) => {
            let percent = |change: f64| format!("{:+.2}%", 100.0 * ratio(change, whole));
            let change = percent(of_total.map_or(0.0, |one| one.size.change));
            let verdict = format!(
                "Pass: nothing is shown to have grown by more than {limit}. The total changed by {change}, and at most by {}.",
                percent(most),
            );
            (Outcome::Nothing, verdict, failures)
        }
        (true, Some(_)) if let Some(growth) = of_fastest => {
            let verdict = format!(
                "Pass: nothing is shown to have grown by more than {limit}. The runs vary, as on a busy machine, but the two fastest changed by at most {:+.2}%.",
                100.0 * growth,
            );
            (Outcome::Nothing, verdict, failures)
        }
        (true, Some(doubtful)) => {
            let verdict = format!(
                "Not enough evidence: the profiles vary too much to show or rule out growth of {limit}. Add runs."
            );
            (Outcome::NotEnoughEvidence, verdict, vec![doubtful])
        }
    };
    let findings = findings
        .into_iter()
        .map(|one| Finding { share: ratio(one.size.change, whole), ..one })
        .collect();
    let answer = Answer { outcome, ..Answer::new(findings, tests, verdict) };
    let narrow = table.suspects.iter().filter(|one| !one.is_broad);
    changes::leave_out_noisy(
        answer,
        evidence,
        least,
        narrow.map(|one| (growth(&table, &one.values), one.frame)),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_runs_are_passed_over_but_one_lucky_run_is_not_enough() {
        let growth = |now: &[f64]| {
            growth_of_fastest([vec![100.0, 140.0, 100.0, 104.0, 120.0], now.to_vec()])
        };
        assert_eq!(growth(&[150.0, 101.0, 130.0, 102.0, 160.0]), Some(0.02));
        assert_eq!(growth(&[100.0, 120.0, 125.0, 130.0, 150.0]), Some(0.2));
        assert_eq!(growth(&[100.0; 4]), None);
    }
}
