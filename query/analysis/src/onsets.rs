//! When, within one window, a change began.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use flamelake_api::Options;
use flamelake_render::units::{self, counted};

use flamelake_model::FrameId;

use crate::blame::{Effect, Table};
use crate::changes::{LEAST_PROFILES, load_note};
use crate::evidence::{Cell, Key, binned};
use crate::load::Load;
use crate::shift::Shift;
use crate::stats::ratio;
use crate::{Answer, Evidence, Finding, MarkKind, Scope, Study, names};

const BINS: usize = 240;
/// A change may take up as little as one part in this many of the window.
const DILUTION: f64 = 8.0;
/// Load drifts all the time. Only a step this large is an event.
const LEAST_STEP_OF_LOAD: f64 = 0.25;
/// Choosing the best split is like trying this many, or in a short window the square of its cells over this.
const SPLITS: usize = 500;
const ALIKE_SPLITS: usize = 28;
/// How near to an onset a restart or a version is worth naming: this many cells, or this long.
const NEAR_CELLS: usize = 2;
const NEAR: Duration = Duration::from_secs(60);

pub(crate) fn lay_out(study: &Study, keys: &mut [Key]) {
    let order = study.in_order(|_| true);
    // About a round to a cell, so that each has the same mix of instances.
    let rounds = (order.len() / study.instances.len().max(1)).max(2 * LEAST_PROFILES);
    binned(&order, rounds.min(BINS)).for_each(|(at, bin)| keys[at].bin = bin);
}

/// Where `own` departs most from keeping in step with `reference`.
fn split(own: &[f64], reference: impl Fn(usize) -> f64, cells: &Range<usize>) -> Option<usize> {
    let (sum, whole) =
        (own[cells.clone()].iter().sum::<f64>(), cells.clone().map(&reference).sum::<f64>());
    let (mut so_far, mut passed, mut best) = (0.0, 0.0, None);
    for at in cells.clone() {
        let score = ratio((so_far - sum * ratio(passed, whole)).powi(2), passed * (whole - passed));
        let is_inside = at >= cells.start + LEAST_PROFILES && at + LEAST_PROFILES <= cells.end;
        if is_inside && best.is_none_or(|(_, most)| score > most) {
            best = Some((at, score));
        }
        (so_far, passed) = (so_far + own[at], passed + reference(at));
    }
    best.map(|(at, _)| at)
}

/// The first real step. A spike has two, and hides each from a search of the whole window.
fn step(
    table: &Table<'_>,
    own: &[f64],
    totals: Option<&[f64]>,
    quantum: f64,
    least: f64,
    tests: usize,
) -> Option<Effect> {
    let reference = |at: usize| totals.map_or(0.0, |totals| totals[at]).max(f64::MIN_POSITIVE);
    let is_all =
        totals.is_none_or(|totals| own.iter().sum::<f64>() > 0.9 * totals.iter().sum::<f64>());
    let best = |cells: &Range<usize>| {
        split(own, |at| if is_all { table.cells[at].exposure } else { reference(at) }, cells)
    };
    let tests = tests * (own.len().pow(2) / ALIKE_SPLITS).clamp(1, SPLITS);
    let load = totals.map(|totals| Load { totals, traffic: None });
    let test = |cells: Range<usize>| {
        let at = best(&cells)?;
        let (base, now) = (cells.start..at, at..cells.end);
        let size = Shift::if_large(table.cells, [&base, &now], own, load.as_ref(), quantum, least)?
            .real(least, tests)?;
        Some(Effect { size, base, now })
    };
    let (end, middle) = (own.len(), best(&(0..own.len()))?);
    let until_it_ends = || {
        let last = best(&(middle..end))?;
        test(0..last)
    };
    let (whole, before) = (test(0..end), test(0..middle));
    // A step a little earlier is only the same one's beginning, or noise beside it.
    let is_apart = |early: &Effect| {
        whole.as_ref().is_none_or(|whole| early.size.change.abs() > whole.size.change.abs() / 2.0)
    };
    before.filter(is_apart).or(whole).or_else(until_it_ends)
}

fn events(study: &Study, cells: &[Cell], onset: usize) -> String {
    let (from, to) = (
        cells[onset.saturating_sub(NEAR_CELLS)].first - NEAR,
        cells[(onset + NEAR_CELLS).min(cells.len()) - 1].end + NEAR,
    );
    let near = || study.marks.iter().filter(|mark| (from..=to).contains(&mark.time));
    let describe = |kind: &MarkKind| {
        let instances: BTreeSet<u32> =
            near().filter(|mark| mark.kind == *kind).map(|mark| mark.instance).collect();
        let name = instances
            .first()
            .map(|at| &study.instances[*at as usize].name)
            .filter(|name| instances.len() == 1 && !name.is_empty());
        let who = name.cloned().unwrap_or_else(|| counted(instances.len() as u64, "instance"));
        let when = near()
            .filter(|mark| mark.kind == *kind)
            .map(|mark| mark.time)
            .min()
            .map(units::time)
            .unwrap_or_default();
        match kind {
            MarkKind::Version(version) => format!("Version {version} reached {who} at {when}."),
            MarkKind::Restart => format!("A restart of {who} at {when}."),
            MarkKind::Arrival => format!("The first profile of {who} at {when}."),
        }
    };
    near()
        .map(|mark| &mark.kind)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .take(4)
        .map(describe)
        .collect::<Vec<_>>()
        .join(" ")
}

pub(crate) fn answer(evidence: &Evidence, options: &Options) -> Answer {
    let (study, all) = (&evidence.study, 0..evidence.cells.len());
    if all.len() < 2 * LEAST_PROFILES {
        return Answer::undecided(&format!(
            "an onset needs {} profiles, and there are {}",
            2 * LEAST_PROFILES,
            all.len()
        ));
    }
    let only = options.function.as_deref().map(names::lasting);
    let threshold = if only.is_some() { 0.0 } else { options.threshold };
    let is_wanted = |frame: FrameId, scope| {
        only.as_ref().is_none_or(|name| {
            scope == Scope::Total && evidence.tree.frames()[frame].name() == name
        })
    };
    let mut table = Table::new(evidence, all.clone(), threshold / DILUTION, None, is_wanted);
    if let Some(name) = options.function.as_ref().filter(|_| table.suspects.is_empty()) {
        return Answer::undecided(&format!("no stack has a function with the whole name {name:?}"));
    }
    let (totals, tests) = (table.totals.clone(), table.suspects.len());
    let least = threshold * table.rate(&totals, &all).abs();
    let mut blamed = table.blame(only.is_some(), |table, own| {
        let search = |totals| step(table, own, totals, study.quantum, least, tests);
        // Someone who names a function wants its step, even if all the others took it too.
        Vec::from_iter(
            search(Some(&table.totals[..])).or_else(|| only.as_ref().and_then(|_| search(None))),
        )
    });
    let of_load = step(&table, &table.totals, None, study.quantum, least, 1);
    let of_load = of_load.filter(|Effect { size, .. }| {
        only.is_none() && size.low.max(-size.high) > LEAST_STEP_OF_LOAD * size.base.min(size.now)
    });
    blamed.extend(of_load.map(|effect| {
        let note = "No one function is behind it, as with a change in traffic.".to_owned();
        let of_all = Finding { note, ..table.finding(None, &effect) };
        let finding = table.blame_for_total(&effect).unwrap_or(of_all);
        (Effect { size: finding.size, ..effect }, finding)
    }));

    let dated = |(Effect { base, now, size }, finding): (Effect, Finding)| Finding {
        share: ratio(size.change, table.rate(&totals, &base)),
        time: Some(table.cells[now.start].first),
        note: [events(study, table.cells, now.start), load_note(&finding), finding.note.clone()]
            .join(" ")
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" "),
        ..finding
    };
    let findings: Vec<Finding> = blamed.into_iter().map(dated).collect();
    let verdict = match findings.len() {
        0 => "Nothing took a step beyond its noise in this window.".to_owned(),
        count => format!("{} began in this window.", counted(count as u64, "change")),
    };
    let edges = [table.cells[LEAST_PROFILES].first, table.cells[all.end - LEAST_PROFILES].first]
        .map(units::time);
    let what = format!(
        "steps before {} or after {}, which have too few profiles on one side",
        edges[0], edges[1]
    );
    Answer::new(findings, tests, verdict).leaving_out(&what, &[])
}
