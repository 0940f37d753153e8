//! What changed between two sides.

use std::collections::BTreeSet;
use std::ops::Range;

use flamelake_api::Options;
use flamelake_model::FrameId;
use flamelake_render::units::{self, counted};

use crate::blame::{Effect, Suspect, Table};
use crate::companions::Companions;
use crate::evidence::{Key, binned, runs};
use crate::refactorings::Refactorings;
use crate::shift::Shift;
use crate::stats::ratio;
use crate::{Answer, Estimate, Evidence, Finding, Study, measure, names, traffic};

const BINS: usize = 64;
/// Further instances share cells.
const GROUPS: u32 = 32;
/// A noisy function comes in bursts, and so strays more often than the t-distribution says.
const HEAVY_TAILS: usize = 2;
/// A standard error, as a share of the total.
const RESTLESS: f64 = 0.015;
/// On each side.
pub(crate) const LEAST_PROFILES: usize = 3;

pub(crate) fn lay_out(study: &Study, keys: &mut [Key]) {
    for is_now in [false, true] {
        for (at, bin) in binned(&study.in_order(|one| one.is_baseline != is_now), BINS) {
            keys[at] =
                Key { part: is_now.into(), group: study.observations[at].instance % GROUPS, bin };
        }
    }
}

/// The baseline's cells and the other side's, if each has `least`. Otherwise, what is lacking.
pub(crate) fn sides(evidence: &Evidence, least: usize) -> Result<[Range<usize>; 2], String> {
    let observations = &evidence.study.observations;
    let base = observations.iter().filter(|one| one.is_baseline).count();
    let now = observations.len() - base;
    let sides =
        runs(&evidence.cells, |key| key.part).try_into().ok().filter(|_| base.min(now) >= least);
    sides.ok_or_else(|| {
        format!(
            "each side needs {least} profiles to show its noise, and they have {base} and {now}"
        )
    })
}

/// With the suspects that could hold a change of `threshold` on the smaller side. `weights` are the traffic's.
pub(crate) fn table<'a>(
    evidence: &'a Evidence,
    sides: &[Range<usize>; 2],
    threshold: f64,
    weights: Option<Vec<f64>>,
) -> Table<'a> {
    let size = |cells: &Range<usize>| {
        let own = evidence.entries.iter().filter(|entry| cells.contains(&(entry.cell as usize)));
        (
            own.map(|entry| entry.value.abs()).sum::<f64>(),
            evidence.cells[cells.clone()].iter().map(|cell| cell.exposure).sum::<f64>(),
        )
    };
    let [(base, base_exposure), (now, now_exposure)] = sides.each_ref().map(size);
    let least = threshold * base / base_exposure * base_exposure.min(now_exposure);
    Table::new(evidence, 0..evidence.cells.len(), ratio(least, base + now), weights, |_, _| true)
}

pub(crate) fn answer(evidence: &Evidence, options: &Options) -> Answer {
    let shares = evidence.shares();
    let Some(refactorings) = Refactorings::find(&evidence.tree, &shares) else {
        return compare(evidence, options);
    };
    let name = |frame: &FrameId| evidence.tree.frames()[*frame].name();
    if options.judges_code {
        let function = options.function.as_deref().map(names::lasting).map(|function| {
            let renamed = refactorings.renames.iter().find(|(old, _)| name(old) == function);
            renamed.map_or(function, |(_, new)| name(new).to_owned())
        });
        return compare(&evidence.without(&refactorings), &Options { function, ..*options });
    }
    // The old one's fall may be too noisy for a finding, and the new one would then read as a regression.
    let mut answer = compare(evidence, options);
    for (old, new) in &refactorings.renames {
        let new = Some(evidence.name(*new));
        for Finding { note, .. } in answer.findings.iter_mut().filter(|one| one.function == new) {
            *note = format!("It came as {} went, under the same caller.", evidence.name(*old));
        }
    }
    answer
}

fn compare(evidence: &Evidence, options: &Options) -> Answer {
    let weights = options.judges_code.then(|| traffic::weights(evidence)).flatten();
    if let Some(function) = &options.function {
        return measure::answer(evidence, function, weights);
    }
    let sides = match sides(evidence, LEAST_PROFILES) {
        Ok(sides) => sides,
        Err(need) => return Answer::undecided(&need),
    };
    let ([base, now], study) = (&sides, &evidence.study);
    let mut table = table(evidence, &sides, options.threshold, weights);
    let whole = table.rate(&table.totals, base);
    let least = options.threshold * whole.abs();
    let mut shifts = narrow_shifts(&table, &sides);
    // Most functions are too steady to pass `least` by chance, so only the others are corrected for.
    let noisy = shifts.iter().filter(|(shift, _)| shift.is_noisy(least, shifts.len())).count();
    let tests = (HEAVY_TAILS * noisy).clamp(1, table.suspects.len().max(1));
    let mut blamed = blame(&mut table, &sides, study.quantum, least, tests);
    // Without the stacks that are blamed, the rest have other companions.
    if !blamed.is_empty() {
        blamed.extend(blame(&mut table, &sides, study.quantum, least, tests));
    }
    let mut findings: Vec<Finding> = blamed
        .into_iter()
        .map(|(_, one)| Finding {
            share: ratio(one.size.change, whole),
            note: load_note(&one),
            ..one
        })
        .collect();

    let rest = Shift::new(table.cells, [base, now], &table.totals, None, study.quantum);
    let mut rest = rest.and_then(|rest| rest.real(least, 1));
    let of_total = rest.and_then(|size| {
        table.blame_for_total(&Effect { size, base: base.clone(), now: now.clone() })
    });
    if let Some(finding) = of_total {
        findings.push(Finding { share: ratio(finding.size.change, whole), ..finding });
        rest = None;
    }
    let load = rest.map(|rest| {
        let verb = if rest.change > 0.0 { "grew" } else { "shrank" };
        let mut by = units::rate(rest.change.abs(), &study.unit);
        if rest.base > 0.0 {
            by += &format!(" ({})", units::percent(rest.change.abs() / rest.base));
        }
        let may_explain = |suspect: &Suspect| {
            let shift = table.shift(suspect, [base, now]);
            !suspect.is_broad && shift.is_some_and(|shift| shift.beyond_share / rest.change > 0.5)
        };
        if table.suspects.iter().any(may_explain) {
            let subject = if findings.is_empty() { "The total" } else { "The rest" };
            format!(" {subject} {verb} by {by}, unevenly; it takes more profiles to say where.")
        } else {
            let subject = if findings.is_empty() { "Everything" } else { "The rest" };
            format!(" {subject} {verb} by {by}, with no one function behind it, as with a change in traffic.")
        }
    });
    let verdict = match findings.len() {
        0 => "No function changed beyond its noise and the load.".to_owned(),
        count => format!("{} changed beyond noise and load.", counted(count as u64, "function")),
    };
    if !findings.is_empty() {
        shifts = narrow_shifts(&table, &sides);
    }
    let reaches = shifts.iter().map(|(shift, _)| ratio(shift.reach(), whole.abs()));
    // Callers have the same swings in more, and callees a part of them.
    let unrest = |shift: &Shift| ratio(shift.error.powi(2), shift.base.abs() + shift.now.abs());
    let restless = shifts.iter().filter(|(shift, _)| shift.error > RESTLESS * whole.abs());
    let restless = restless.max_by(|a, b| unrest(&a.0).total_cmp(&unrest(&b.0)));
    let answer = Answer {
        restless: restless.map(|(_, frame)| names::pattern(&evidence.real_names(*frame))),
        largest_unseen: Some(reaches.fold(options.threshold, f64::max)),
        ..Answer::new(findings, tests, verdict + &load.unwrap_or_default())
    };
    let moves = shifts.iter().map(|(shift, frame)| (shift.beyond_share.abs(), *frame));
    leave_out_noisy(answer, evidence, least, moves)
}

/// Of each suspect that is not broad.
fn narrow_shifts(table: &Table<'_>, [base, now]: &[Range<usize>; 2]) -> Vec<(Shift, FrameId)> {
    let shift = |one: &Suspect| Some((table.shift(one, [base, now])?, one.frame));
    table.suspects.iter().filter(|one| !one.is_broad).filter_map(shift).collect()
}

/// A function whose change is only probable is tested again, without the noise that its companions share.
fn blame(
    table: &mut Table<'_>,
    sides: &[Range<usize>; 2],
    quantum: f64,
    least: f64,
    tests: usize,
) -> Vec<(Effect, Finding)> {
    let ([base, now], companions) = (sides, Companions::new(table, sides));
    table.blame_suspects(false, |table, suspect| {
        let load = table.load(suspect);
        let shift = |own: &[f64]| {
            Shift::if_large(table.cells, [base, now], own, Some(&load), quantum, least)
        };
        let steadied = |plain: &Shift| {
            let size =
                shift(&companions.as_ref()?.steadied(table, suspect)?)?.real(least, tests)?;
            // It must show without them too, or a companion's own fall would pass for its rise.
            (plain.change / size.change >= 0.5).then_some(Estimate {
                base: plain.base,
                now: plain.now,
                ..size
            })
        };
        let plain = shift(&suspect.values).filter(|plain| plain.is_probable(least));
        let size = plain.and_then(|plain| plain.real(least, tests).or_else(|| steadied(&plain)));
        Vec::from_iter(size.map(|size| Effect { size, base: base.clone(), now: now.clone() }))
    })
}

/// Names the functions that moved by more than `least`, and were not blamed since it may be noise.
pub(crate) fn leave_out_noisy(
    answer: Answer,
    evidence: &Evidence,
    least: f64,
    moves: impl Iterator<Item = (f64, FrameId)>,
) -> Answer {
    let mut noisy = Vec::from_iter(moves.filter(|(size, _)| *size > least));
    noisy.sort_by(|a, b| b.0.total_cmp(&a.0));
    let Some((largest, _)) = noisy.first().copied() else { return answer };
    let mut seen = BTreeSet::new();
    noisy.retain(|(_, frame)| seen.insert(*frame));
    let names: Vec<String> = noisy.iter().map(|(_, frame)| evidence.name(*frame)).collect();
    let what = format!(
        "{} whose change, of up to {}, may be noise",
        counted(names.len() as u64, "function"),
        units::rate(largest, &evidence.study.unit),
    );
    answer.leaving_out(&what, &names)
}

/// Says why the change is not the plain difference.
pub(crate) fn load_note(Finding { size, unit, .. }: &Finding) -> String {
    let with_load = size.now - size.base - size.change;
    match with_load.abs() > 0.1 * size.change.abs() {
        true => format!("The load accounts for another {}.", units::change(with_load, unit)),
        false => String::new(),
    }
}
