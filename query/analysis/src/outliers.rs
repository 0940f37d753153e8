//! Which instance is unlike the median of its peers.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use flamelake_api::Options;
use flamelake_render::units::counted;

use crate::blame::{Effect, Table};
use crate::evidence::{Cell, Key, binned, runs};
use crate::stats::{critical_among, median, ratio, spread, variance_of_sum};
use crate::{Answer, Estimate, Evidence, Finding, Study};

const MOST_CELLS: usize = 4000;
const BINS: [usize; 2] = [3, 8];
const LEAST_INSTANCES: usize = 3;
/// With fewer cells an instance cannot show its noise, and is only a peer.
const LEAST_CELLS: usize = 3;
/// No two instances get just the same work. They are taken to differ by at least this share.
const UNEVENNESS: f64 = 0.06;
/// Spreads are guessed from few numbers, so errors are taken to have tails this heavy.
const DEGREES_OF_FREEDOM: f64 = 20.0;

pub(crate) fn lay_out(study: &Study, keys: &mut [Key]) {
    let peers = |instance: u32| {
        let one = &study.instances[instance as usize];
        (&one.cluster, &one.service, &one.role)
    };
    let mut sets: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    study
        .in_order(|_| true)
        .into_iter()
        .for_each(|at| sets.entry(peers(study.observations[at].instance)).or_default().push(at));
    let bins = (MOST_CELLS / study.instances.len().max(1)).clamp(BINS[0], BINS[1]);
    for (part, order) in (0..).zip(sets.values()) {
        binned(order, bins).for_each(|(at, bin)| {
            keys[at] = Key { part, group: study.observations[at].instance, bin }
        });
    }
}

/// An instance's mean of `own` over `per`, and the variance of that.
fn mean(own: &[f64], per: impl Fn(usize) -> f64, cells: &Range<usize>) -> (f64, f64) {
    let whole: f64 = cells.clone().map(&per).sum();
    let mean = ratio(own[cells.clone()].iter().sum(), whole);
    (mean, variance_of_sum(cells.clone().map(|at| ratio(own[at] - mean * per(at), whole))))
}

/// Per instance, how far its mean is from the median of the others', and the error of that.
fn departures(means: &[(f64, f64)]) -> Vec<(f64, f64)> {
    let values: Vec<f64> = means.iter().map(|(mean, _)| *mean).collect();
    let describe = |peers: &[f64]| {
        let middle = median(peers.iter().copied());
        (middle, spread(peers, middle).max(UNEVENNESS * middle.abs()))
    };
    let (of_all, usual_noise) =
        (describe(&values), median(means.iter().map(|(_, variance)| *variance)));
    let departure = |(at, (mean, noise)): (usize, &(f64, f64))| {
        // Among many, one more or less moves no median.
        let (middle, spread) = if values.len() > 16 {
            of_all
        } else {
            describe(&[&values[..at], &values[at + 1..]].concat())
        };
        (
            mean - middle,
            (noise.max(usual_noise) + spread.powi(2) + usual_noise / (values.len() - 1) as f64)
                .sqrt(),
        )
    };
    means.iter().enumerate().map(departure).collect()
}

struct Loads {
    odd: Vec<Effect>,
    /// An instance that is odd for only part of the window has that change in its own noise.
    odd_if_steady: Vec<Effect>,
}

/// What one set of peers showed.
struct Judged {
    findings: Vec<Finding>,
    tests: usize,
    /// The instances that are far from their peers on average, but vary too much to tell.
    unsteady: Vec<u32>,
}

struct Peers {
    /// Each instance's cells.
    members: Vec<Range<usize>>,
    least: f64,
    errors: f64,
}

impl Peers {
    /// Odd by its rate and by its share alike, so that more of the same work is not.
    fn test(&self, table: &Table<'_>, own: &[f64]) -> Vec<Effect> {
        let rest = |at: usize| table.totals[at] - own[at];
        let rates: Vec<_> = self
            .members
            .iter()
            .map(|cells| mean(own, |at| table.cells[at].exposure, cells))
            .collect();
        let shares: Vec<_> = self.members.iter().map(|cells| mean(own, rest, cells)).collect();
        let (by_rate, by_share) = (departures(&rates), departures(&shares));
        let odd = |at: usize| {
            let cells = &self.members[at];
            let load = ratio(cells.clone().map(rest).sum(), table.exposure(cells));
            let (of_rate, mut of_share) =
                (by_rate[at], (by_share[at].0 * load, by_share[at].1 * load));
            if load <= 0.02 * rates[at].0 {
                of_share = of_rate;
            }
            // The rate has all the load's unevenness in it, so it need only agree.
            let is_real = of_share.0.abs() > self.errors * of_share.1
                && of_rate.0 * of_share.0.signum() > 2.0 * of_rate.1;
            (is_real && of_share.0.abs().min(of_rate.0.abs()) >= self.least)
                .then(|| self.effect(at, rates[at].0, of_rate.0, of_share))
        };
        (0..self.members.len())
            .filter(|at| self.members[*at].len() >= LEAST_CELLS)
            .filter_map(odd)
            .collect()
    }

    /// Each is compared with its peers at the same times, since load drifts and instances come and go.
    fn test_load(&self, cells: &[Cell], totals: &[f64]) -> Loads {
        let of_bin = |bin: u32| {
            median(
                cells
                    .iter()
                    .zip(totals)
                    .filter(|(cell, _)| cell.key.bin == bin)
                    .map(|(cell, total)| total / cell.exposure),
            )
        };
        let usual: Vec<f64> = (0..BINS[1] as u32).map(of_bin).collect();
        let expected = |at: usize| usual[cells[at].key.bin as usize] * cells[at].exposure;
        let loads: Vec<_> = self.members.iter().map(|own| mean(totals, expected, own)).collect();
        let errors = critical_among(DEGREES_OF_FREEDOM, self.members.len());
        let odd = |(at, (departure, error)): (usize, (f64, f64))| -> Option<Effect> {
            let own = &self.members[at];
            let scale = ratio(
                own.clone().map(expected).sum(),
                cells[own.clone()].iter().map(|cell| cell.exposure).sum(),
            );
            let (change, margin) = (departure * scale, errors * error * scale);
            let is_real = own.len() >= LEAST_CELLS && change.abs() > margin.max(self.least);
            is_real.then(|| {
                self.effect(at, loads[at].0 * scale, change, (change, margin / self.errors))
            })
        };
        let test = |loads: &[(f64, f64)]| {
            departures(loads).into_iter().enumerate().filter_map(odd).collect()
        };
        let usual_noise = median(loads.iter().map(|(_, noise)| *noise));
        let steadied = Vec::from_iter(loads.iter().map(|(load, _)| (*load, usual_noise)));
        Loads { odd: test(&loads), odd_if_steady: test(&steadied) }
    }

    fn effect(
        &self,
        member: usize,
        now: f64,
        above_median: f64,
        (change, error): (f64, f64),
    ) -> Effect {
        let (margin, all) = (self.errors * error, self.members.last().map_or(0, |last| last.end));
        let size = Estimate {
            base: now - above_median,
            now,
            change,
            low: change - margin,
            high: change + margin,
        };
        Effect { size, base: 0..all, now: self.members[member].clone() }
    }
}

fn of_peers(
    evidence: &Evidence,
    cells: Range<usize>,
    members: Vec<Range<usize>>,
    options: &Options,
) -> Judged {
    let mut table =
        Table::new(evidence, cells, options.threshold / members.len() as f64, None, |_, _| true);
    let rates: Vec<f64> = members.iter().map(|own| table.rate(&table.totals, own)).collect();
    let (whole, tests) = (median(rates.iter().copied()), table.suspects.len() * members.len());
    let peers = Peers {
        members,
        least: options.threshold * whole.abs(),
        errors: critical_among(DEGREES_OF_FREEDOM, tests),
    };
    let mut blamed = table.blame(false, |table, own| peers.test(table, own));
    let loads = peers.test_load(table.cells, &table.totals);
    for effect in loads.odd {
        let note = format!(
            "It does {} of the same work.",
            if effect.size.change > 0.0 { "more" } else { "less" }
        );
        blamed.push((effect.clone(), Finding { note, ..table.finding(None, &effect) }));
    }

    let instance = |cells: &Range<usize>| table.cells[cells.start].key.group;
    let odd: BTreeSet<u32> = blamed.iter().map(|(effect, _)| instance(&effect.now)).collect();
    // A flame graph can be compared only with a real instance: the most usual one.
    let oddness = |(own, rate): &(&Range<usize>, &f64)| {
        (odd.contains(&instance(own)), (*rate - whole).abs().to_bits())
    };
    let usual =
        peers.members.iter().zip(&rates).min_by_key(oddness).map_or(0, |(own, _)| instance(own));
    let describe = |(effect, finding): (Effect, Finding)| Finding {
        share: ratio(effect.size.change, whole),
        ..finding.of_instance(evidence, instance(&effect.now), usual)
    };
    let doubtful = loads.odd_if_steady.iter().map(|effect| instance(&effect.now));
    let unsteady = doubtful.filter(|one| !odd.contains(one)).collect();
    Judged { findings: blamed.into_iter().map(describe).collect(), tests, unsteady }
}

pub(crate) fn answer(evidence: &Evidence, options: &Options) -> Answer {
    let (mut findings, mut tests, mut compared) = (Vec::new(), 0, 0);
    let (mut peerless, mut brief, mut unsteady) = (Vec::new(), Vec::new(), Vec::new());
    for cells in runs(&evidence.cells, |key| key.part) {
        let members = runs(&evidence.cells[cells.clone()], |key| key.group);
        let able = members.iter().filter(|own| own.len() >= LEAST_CELLS).count();
        for own in &members {
            let instance = evidence.cells[cells.start + own.start].key.group;
            let title = evidence.study.instances[instance as usize].title();
            if members.len() < LEAST_INSTANCES {
                peerless.push(title);
            } else if own.len() < LEAST_CELLS {
                brief.push(title);
            }
        }
        if members.len() >= LEAST_INSTANCES && able > 0 {
            let judged = of_peers(evidence, cells, members, options);
            findings.extend(judged.findings);
            tests += judged.tests;
            compared += able - judged.unsteady.len();
            unsteady.extend(
                judged.unsteady.iter().map(|at| evidence.study.instances[*at as usize].title()),
            );
        }
    }
    let odd: BTreeSet<_> = findings.iter().map(|one| (&one.service, &one.instance)).collect();
    let instances = counted(compared as u64, "instance");
    let verdict = match odd.len() {
        _ if compared == 0 => {
            return Answer::undecided(&format!(
                "it takes {LEAST_INSTANCES} instances of one service and role, with {LEAST_CELLS} profiles each"
            ));
        }
        0 => format!("Each of {instances} is like its peers."),
        1 => format!("1 of {instances} is unlike its peers."),
        count => format!("{count} of {instances} are unlike their peers."),
    };
    let mut answer = Answer::new(findings, tests, verdict);
    let reasons = [
        (
            peerless,
            format!("with fewer than {} peers of the same service and role", LEAST_INSTANCES - 1),
        ),
        (brief, format!("with fewer than {LEAST_CELLS} profiles")),
        (
            unsteady,
            "with an unusual load in only part of the window; ask about that part".to_owned(),
        ),
    ];
    for (names, reason) in reasons.into_iter().filter(|(names, _)| !names.is_empty()) {
        answer = answer
            .leaving_out(&format!("{} {reason}", counted(names.len() as u64, "instance")), &names);
    }
    answer
}
