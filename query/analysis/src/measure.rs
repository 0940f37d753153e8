//! How much one named function changed, however little that is.

use crate::blame::{Effect, Table};
use crate::stats::{critical, ratio};
use crate::{Answer, Estimate, Evidence, Finding, changes, names};

/// Of each end of the interval being wrong. Nothing was searched for, so nothing is corrected for.
const RISK: f64 = 0.025;

/// A finding for its own value, unless that is all of it, and one for its total. None if no stack has it.
pub(crate) fn answer(evidence: &Evidence, function: &str, weights: Option<Vec<f64>>) -> Answer {
    let [base, now] = match changes::sides(evidence, 1) {
        Ok(sides) => sides,
        Err(need) => return Answer::undecided(&need),
    };
    let (name, frames) = (names::lasting(function), evidence.tree.frames());
    let table = Table::new(evidence, 0..evidence.cells.len(), 0.0, weights, |frame, _| {
        frames[frame].name() == name
    });
    let [whole, whole_now] = [&base, &now].map(|side| table.rate(&table.totals, side));
    // Shares are of the smaller total, so that a change of the load makes them look no smaller.
    let smaller = whole.min(whole_now);
    let mut findings = Vec::new();
    for suspect in &table.suspects {
        let size = match table.shift(suspect, [&base, &now]) {
            Some(shift) => shift.estimate(critical(shift.degrees_of_freedom, RISK)),
            // One hour of history shows no noise.
            None => {
                let [before, after] = [&base, &now].map(|side| table.rate(&suspect.values, side));
                let change = after - before * ratio(whole_now - after, whole - before);
                Estimate { base: before, now: after, change, low: f64::MIN, high: f64::MAX }
            }
        };
        let effect = Effect { size, base: base.clone(), now: now.clone() };
        let finding = table.finding(Some((suspect.frame, suspect.scope)), &effect);
        findings.push(Finding { share: ratio(size.change, smaller), ..finding });
    }
    let levels = table
        .suspects
        .iter()
        .flat_map(|one| base.clone().map(|at| ratio(one.values[at], table.cells[at].exposure)));
    Answer {
        base_peak: levels.reduce(f64::max),
        whole: Some(smaller),
        ..Answer::new(findings, 1, String::new())
    }
}
