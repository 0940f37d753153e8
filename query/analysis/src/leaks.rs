//! What keeps rising within the life of one process.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use flamelake_api::Options;
use flamelake_model::{TimeRange, UnixNanos};
use flamelake_render::units::{self, counted};

use crate::blame::{Effect, Table};
use crate::evidence::{Key, binned, runs};
use crate::stats::{critical, line, median, ratio};
use crate::{Answer, Estimate, Evidence, Finding, MarkKind, Study};

const BINS: usize = 48;
/// For a slow leak, for a fast one, and for a surge before a restart.
const LEAST_SNAPSHOTS: usize = 10;
const LEAST_FOR_FAST: usize = 5;
const LEAST_FOR_SURGE: usize = 3;
/// A process whose last snapshot is this much older than the newest has ended.
const ENDED_AFTER: Duration = Duration::from_secs(180);
/// A leak may hold this little of a life's memory, in parts of the threshold.
const DILUTION: f64 = 8.0;
/// Growth is this many times the scatter about its line,
const CLEAR_OF_NOISE: f64 = 6.0;
/// this many of the profiler's samples,
const LEAST_SAMPLES: f64 = 10.0;
/// and this share of where it began.
const LEAST_GROWTH: f64 = 0.1;
/// Of the growth, each quarter of the time has this much. An even rise gives each 0.25, and a warm-up its last none.
const QUARTERS: [f64; 4] = [0.08, 0.08, 0.08, 0.15];
/// A rise of this share of the total is fast. Before a restart, any such rise is worth naming.
const LEAST_SURGE: f64 = 0.1;

/// When each instance's processes ended, in order.
fn endings(study: &Study) -> BTreeMap<u32, Vec<UnixNanos>> {
    let mut endings: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for mark in study.marks.iter().filter(|mark| mark.kind != MarkKind::Arrival) {
        endings.entry(mark.instance).or_default().push(mark.time);
    }
    endings.values_mut().for_each(|times| times.sort());
    endings
}

pub(crate) fn lay_out(study: &Study, keys: &mut [Key]) {
    let (endings, mut lives) = (endings(study), BTreeMap::<_, Vec<usize>>::new());
    for at in study.in_order(|_| true) {
        let one = &study.observations[at];
        let life = endings
            .get(&one.instance)
            .map_or(0, |times| times.partition_point(|time| *time <= one.time));
        lives.entry((one.instance, life)).or_default().push(at);
    }
    for (part, ((group, _), order)) in (0..).zip(lives) {
        // The last snapshot stays apart: before a crash it may be unlike all the others.
        let (earlier, last) = order.split_at(order.len() - 1);
        binned(earlier, BINS)
            .chain([(last[0], BINS as u32)])
            .for_each(|(at, bin)| keys[at] = Key { part, group, bin });
    }
}

struct Life {
    /// Of each cell, from the first.
    hours: Vec<f64>,
    /// The least growth that counts.
    least: f64,
    /// The least growth that counts in a few snapshots.
    fast: f64,
    /// What one of the profiler's samples is worth.
    quantum: f64,
    is_over: bool,
}

impl Life {
    /// Its change is the growth so far, and its interval that of the growth.
    fn test(&self, levels: &[f64]) -> Option<Effect> {
        let count = levels.len();
        // A leak may begin late. Each start leaves two thirds of what the last one left.
        let starts = std::iter::successors(Some(count), |left| Some(left * 2 / 3))
            .take_while(|left| *left >= LEAST_SNAPSHOTS);
        starts
            .filter_map(|left| self.rise(levels, count - left))
            .next()
            .or_else(|| {
                (LEAST_FOR_FAST..LEAST_SNAPSHOTS)
                    .rev()
                    .find_map(|left| self.fast_rise(levels, count.checked_sub(left)?))
            })
            .or_else(|| self.surge(levels))
    }

    /// Go's heap profile moves only at a collection, so a few snapshots may rise in steps.
    fn fast_rise(&self, levels: &[f64], start: usize) -> Option<Effect> {
        let (own, hours) = (&levels[start..], &self.hours[start..]);
        let (first, middle, last) = (own[0], own[own.len() / 2], own[own.len() - 1]);
        let growth = last - first;
        let earlier = levels[..=start].iter().copied();
        let swing = earlier.clone().fold(f64::MIN, f64::max) - earlier.fold(f64::MAX, f64::min);
        let is_steady = own.windows(2).all(|pair| pair[1] >= pair[0] - growth / 50.0)
            && (middle - first).min(last - middle) >= growth / 4.0
            && last - own[own.len() - 3] >= growth / 8.0;
        let is_large =
            growth >= self.fast.max(self.least).max(LEAST_GROWTH * first).max(4.0 * swing);
        (is_steady && is_large && growth >= 4.0 * line(hours, own).scatter)
            .then(|| self.effect(levels, self.onset(levels)))
    }

    /// The cell after which a line that is level, and then rises, fits best.
    fn onset(&self, levels: &[f64]) -> usize {
        let misfit = |knee: &usize| {
            let since: Vec<f64> =
                self.hours.iter().map(|hours| (hours - self.hours[*knee]).max(0.0)).collect();
            line(&since, levels).scatter
        };
        (0..levels.len() - 2).min_by(|a, b| misfit(a).total_cmp(&misfit(b))).unwrap_or(0)
    }

    fn rise(&self, levels: &[f64], start: usize) -> Option<Effect> {
        // What is never given back. A sawtooth has none, but on its last slope, which the end's margin leaves out.
        let mut floor = levels.to_vec();
        (0..floor.len() - 1).rev().for_each(|at| floor[at] = floor[at].min(floor[at + 1]));
        let last = levels.len() - 1 - (levels.len() - start) / 12;
        let at = |quarter: usize| floor[start + (last - start) * quarter / 4];
        let growth = at(4) - at(0);
        let earlier_peak = levels[..=start].iter().copied().fold(f64::MIN, f64::max);
        let is_steady = QUARTERS
            .iter()
            .enumerate()
            .all(|(quarter, share)| at(quarter + 1) - at(quarter) >= share * growth);
        if !is_steady
            || growth < self.least.max(LEAST_GROWTH * at(0))
            || at(4) - earlier_peak < growth / 2.0
        {
            return None;
        }
        let fit = line(&self.hours[start..], &levels[start..]);
        (growth >= CLEAR_OF_NOISE * fit.scatter).then(|| self.effect(levels, self.onset(levels)))
    }

    fn surge(&self, levels: &[f64]) -> Option<Effect> {
        let (earlier, last) = (&levels[..levels.len() / 2], *levels.last()?);
        let (usual, peak) =
            (median(earlier.iter().copied()), earlier.iter().copied().reduce(f64::max)?);
        let is_surge =
            self.is_over && last - peak >= self.fast.max(self.least).max(2.0 * (peak - usual));
        let start = levels.iter().rposition(|level| *level <= peak + (last - peak) / 10.0)?;
        is_surge.then(|| self.effect(levels, start))
    }

    fn effect(&self, levels: &[f64], start: usize) -> Effect {
        let (count, fit) = (levels.len(), line(&self.hours[start..], &levels[start..]));
        let hours = self.hours[count - 1] - self.hours[start];
        // Snapshots are far from independent: take them for a handful.
        let points = (count - start) as f64;
        let by_scatter = critical(points.min(6.0) - 2.0, 0.025)
            * fit.slope_error
            * (points / 6.0).max(1.0).sqrt();
        let change = fit.slope * hours;
        // The growth is a count of samples, whose chance shows in no scatter, least of all in that of two snapshots.
        let by_sampling = 2.0 * (change.abs() * self.quantum).sqrt();
        let margin = (by_scatter * hours).hypot(by_sampling);
        let (low, high) = (change - margin, change + margin);
        let edge = ((count - start) / 6).max(1);
        Effect {
            size: Estimate { base: levels[start], now: levels[count - 1], change, low, high },
            base: start..start + edge,
            now: count - edge..count,
        }
    }
}

fn of_life(
    evidence: &Evidence,
    cells: Range<usize>,
    ending: Option<UnixNanos>,
    began_before: bool,
    options: &Options,
) -> (Vec<Finding>, usize) {
    let mut table = Table::new(evidence, cells, options.threshold / DILUTION, None, |_, _| true);
    let (cells, study) = (table.cells, &evidence.study);
    let middle = |at: usize| {
        (cells[at].first.since(cells[0].first) + cells[at].last.since(cells[0].first)).as_secs_f64()
            / 7200.0
    };
    let levels = |values: &[f64]| {
        Vec::from_iter(values.iter().zip(cells).map(|(value, cell)| value / cell.exposure))
    };
    let totals = levels(&table.totals);
    let usual = median(totals.iter().copied());
    let life = Life {
        hours: (0..cells.len()).map(middle).collect(),
        least: (options.threshold * usual).max(LEAST_SAMPLES * study.quantum),
        fast: LEAST_SURGE * usual,
        quantum: study.quantum,
        is_over: ending.is_some(),
    };
    let blamed = table.blame(true, |_, own| {
        Vec::from_iter(
            life.test(&levels(own))
                .filter(|effect| effect.size.change > 0.0 && effect.size.high.is_finite()),
        )
    });
    let describe = |(Effect { size, base, .. }, mut finding): (Effect, Finding)| {
        let hours = life.hours[cells.len() - 1] - life.hours[base.start];
        let [change, low, high] = [size.change, size.low, size.high].map(|growth| growth / hours);
        // A snapshot holds until the next, so a window with only its start in it shows it.
        let last = cells[cells.len() - 1].last;
        let note = ending.map(|ending| {
            format!(
                "It grew until the restart at {}; the last snapshot is of {}.",
                units::time(ending),
                units::time(last)
            )
        });
        if let Some((proof, ending)) = finding.proof.as_mut().zip(ending) {
            proof.windows[1] =
                TimeRange::new(proof.windows[1].start(), ending).unwrap_or(proof.windows[1]);
        }
        let is_older = began_before && base.start == 0;
        let note = note
            .or(is_older
                .then(|| format!("It was already rising at {}.", units::time(cells[0].first))));
        Finding {
            size: Estimate { change, low, high, ..size },
            change_unit: format!("{}/h", study.unit),
            share: ratio(size.now - size.base, totals[cells.len() - 1]),
            time: (!is_older).then_some(cells[base.start].first),
            note: note.unwrap_or_default(),
            ..finding.of_instance(evidence, cells[0].key.group, cells[0].key.group)
        }
    };
    (blamed.into_iter().map(describe).collect(), table.suspects.len())
}

fn processes(count: usize) -> String {
    format!("{count} process{}", if count == 1 { "" } else { "es" })
}

pub(crate) fn answer(evidence: &Evidence, options: &Options) -> Answer {
    let (study, endings) = (&evidence.study, endings(&evidence.study));
    let newest = evidence.cells.iter().map(|cell| cell.last).max().unwrap_or_default();
    let (mut findings, mut tests, mut judged) = (Vec::new(), 0, 0);
    let (mut too_brief, mut brief) = (Vec::new(), Vec::new());
    // Of the processes that are still running: how many are judged, less how many are not.
    let mut majority = 0;
    for cells in runs(&evidence.cells, |key| key.part) {
        let (first, last, count) =
            (evidence.cells[cells.start], evidence.cells[cells.end - 1], cells.len());
        let (instance, own) =
            (last.key.group, endings.get(&last.key.group).map_or(&[][..], Vec::as_slice));
        let ending = own.iter().copied().find(|time| *time > last.last);
        let began_before =
            study.running_before.contains(&instance) && own.iter().all(|time| *time > first.first);
        let earlier = findings.len();
        if count >= if ending.is_some() { LEAST_FOR_SURGE } else { LEAST_FOR_FAST } {
            let (more, tested) = of_life(evidence, cells, ending, began_before, options);
            findings.extend(more);
            tests += tested;
        }
        let is_judged = count >= LEAST_FOR_FAST || findings.len() > earlier;
        judged += usize::from(is_judged);
        if ending.is_none() && newest.since(last.last) < ENDED_AFTER {
            majority += if is_judged { 1 } else { -1 };
        }
        let title = study.instances[instance as usize].title();
        if !is_judged {
            too_brief.push(title);
        } else if count < LEAST_SNAPSHOTS {
            brief.push(title);
        }
    }
    let type_name = &study.type_name;
    let mut answer = match findings.len() {
        _ if judged == 0 => Answer::undecided(&format!(
            "no process has {LEAST_FOR_FAST} snapshots of {type_name} in this window"
        )),
        0 if majority < 0 => Answer::undecided(&format!(
            "most of the running processes have fewer than {LEAST_FOR_FAST} snapshots of {type_name}"
        )),
        0 => Answer::new(
            findings,
            tests,
            format!("In {type_name}, nothing keeps rising in {}.", processes(judged)),
        ),
        count => {
            let verdict = format!(
                "In {type_name}, {} in {}.",
                counted(count as u64, "leak"),
                processes(judged)
            );
            Answer::new(findings, tests, verdict)
        }
    };
    if !too_brief.is_empty() {
        let what =
            format!("{} with fewer than {LEAST_FOR_FAST} snapshots", processes(too_brief.len()));
        answer = answer.leaving_out(&what, &too_brief);
    }
    if !brief.is_empty() {
        let what = format!(
            "slow leaks in {} with fewer than {LEAST_SNAPSHOTS} snapshots",
            processes(brief.len())
        );
        answer = answer.leaving_out(&what, &brief);
    }
    answer
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_surge_between_two_snapshots_is_as_unsure_as_its_count_of_samples() {
        let hours = vec![0.0, 1.0, 2.0, 3.0];
        let life = Life { hours, least: 40.0, fast: 40.0, quantum: 4.0, is_over: true };
        let size = life.test(&[100.0, 100.0, 100.0, 500.0]).unwrap().size;
        assert_eq!([size.low, size.change, size.high], [320.0, 400.0, 480.0]);
    }
}
