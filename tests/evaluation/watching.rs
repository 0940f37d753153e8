//! How often the watcher's alerts are right.

use std::sync::Arc;
use std::time::Duration;

use flamelake_model::watch::{FindingKind, KeptFinding, Verdict, Watch};
use flamelake_watcher::{Lookout, Pace, Report, ledger};
use futures::executor::block_on;
use statrs::distribution::{DiscreteCDF, Poisson};

use crate::builds::REFACTORINGS;
use crate::dice::Dice;
use crate::program::{Plant, Source, sources};
use crate::scores::Scores;
use crate::service::{DAY, INSTANCES, Service};
use crate::setting;
use crate::simulated_store::{SimulatedStore, minute, time};

const PACE: Pace = Pace(Duration::from_secs(60));

struct Watched<'a> {
    store: SimulatedStore<'a>,
    lookout: Lookout,
    watch: Watch,
    /// Without them, only deploys are looked at.
    has_routine_looks: bool,
}

impl<'a> Watched<'a> {
    /// The watcher starts when the store is `history` minutes old.
    fn new(service: &'a Service<'a>, history: usize, with_snapshots: bool) -> Self {
        let store = SimulatedStore::new(service, history, with_snapshots);
        Self {
            store,
            lookout: Lookout::new(PACE),
            watch: Watch::default(),
            has_routine_looks: true,
        }
    }

    fn record(&mut self, reports: &[Report]) {
        self.watch.apply(ledger::record(&self.watch, reports, time(self.store.age), PACE));
    }

    fn run_until(&mut self, end: usize) -> Vec<Arc<KeptFinding>> {
        while self.store.age < end {
            self.store.age += 1;
            let newest = time(self.store.age - 1);
            let arrivals = block_on(self.lookout.survey(&self.store, "api", newest, &self.watch));
            self.record(&arrivals.unwrap());
            self.record(
                &block_on(self.lookout.judge_deploys(&self.store, "api", &self.watch)).unwrap(),
            );
            if let Some(subject) = self.lookout.most_overdue().filter(|_| self.has_routine_looks) {
                let results = block_on(self.lookout.look(&self.store, &subject, &self.watch));
                self.record(&Vec::from_iter(results.into_iter().flat_map(Result::unwrap)));
            }
        }
        self.watch.findings.values().cloned().collect()
    }

    fn told(&self) -> String {
        let findings = self.watch.findings.values().map(|kept| {
            format!(
                "[{} to {:?}] {}",
                minute(kept.first_seen),
                kept.resolved.map(minute),
                kept.symptom.summary
            )
        });
        Vec::from_iter(findings.chain(self.watch.deploys.values().map(|one| one.summary.clone())))
            .join("; ")
    }
}

fn names(kept: &KeptFinding, plant: &Plant<'_>) -> bool {
    kept.symptom.functions.first().is_some_and(|name| plant.is_named_by(name))
}

#[test]
fn a_healthy_service_raises_at_most_one_alert_in_thirty_days() {
    let (days, services) = (setting("DAYS", 4) as usize, setting("SERVICES", 1));
    let (mut alerts, mut watched_days, mut deploy_count) = (0, 0, 0);
    for (at, source) in sources().iter().enumerate() {
        for run in 0..services {
            let dice = &mut crate::dice(at, 1 << 20 | run);
            // The store has a day of profiles when the watcher starts.
            let deploys = Vec::from_iter(
                (1..=days).map(|day| day * DAY + dice.below(DAY as u64 - 60) as usize),
            );
            let mut service = Service::new(source, (days + 1) * DAY, &deploys, dice);
            for version in 1..=days {
                if dice.below(2) == 0 {
                    let function = Plant::choose_old(&source.cpu, dice).host;
                    service.refactor(version, dice.pick(&REFACTORINGS), &function);
                }
            }
            let mut watched = Watched::new(&service, DAY, true);
            let findings = watched.run_until((days + 1) * DAY);
            println!("source {at}, service {run}: {} alerts in {days} days", findings.len());
            for kept in &findings {
                println!("  at minute {}: {}", minute(kept.first_seen), kept.symptom.summary);
            }
            assert_eq!(watched.watch.deploys.len(), days.min(10), "each deploy is noticed once");
            (alerts, watched_days, deploy_count) =
                (alerts + findings.len(), watched_days + days, deploy_count + deploys.len());
        }
    }
    println!("{alerts} false alerts in {watched_days} days, with {deploy_count} deploys");
    // In a short run one alert passes only if a watcher that just meets its goal raises it in one run of ten.
    let allowed = watched_days as f64 / 30.0;
    let is_chance = watched_days < 90
        && alerts > 0
        && Poisson::new(allowed).unwrap().sf(alerts as u64 - 1) >= 0.1;
    assert!(alerts as f64 <= allowed || is_chance);
}

#[test]
fn a_deploy_that_adds_two_percent_is_reported_within_an_hour() {
    const DEPLOY: usize = DAY + 200;
    let mut scores = Scores::default();
    for (at, source) in sources().iter().enumerate() {
        for run in 0..setting("RUNS", 20) {
            let dice = &mut crate::dice(at, 2 << 20 | run);
            let mut service = Service::new(source, DEPLOY + 60, &[DEPLOY], dice);
            let judge = |service: &Service<'_>| {
                let mut watched =
                    Watched { has_routine_looks: false, ..Watched::new(service, DEPLOY, false) };
                (
                    watched.run_until(DEPLOY + 60),
                    watched.watch.deploys.values().next().unwrap().clone(),
                    watched.told(),
                )
            };
            let (findings, deploy, told) = judge(&service);
            scores.count("a harmless deploy raises no alert", 0.97, findings.is_empty(), || {
                told.clone()
            });
            scores.count(
                "a harmless deploy is called unchanged",
                0.9,
                deploy.verdict == Verdict::Unchanged,
                || told.clone(),
            );

            service.cpu_extras.push((
                Plant::choose(&source.cpu, dice),
                Box::new(|_, process, _| 0.02 * process.version as f64),
            ));
            let ((findings, deploy, told), plant) = (judge(&service), &service.cpu_extras[2].0);
            let is_right = matches!(&findings[..], [only] if names(only, plant));
            scores.count("2% more is reported within an hour, by name", 0.95, is_right, || {
                format!("{}: {told}", plant.host)
            });
            scores.count(
                "2% more is not called no change over 2%",
                0.95,
                !deploy.summary.contains("over 2%"),
                || told,
            );
        }
    }
    scores.check();
}

/// The fault begins after a day and a third, and ends `length` minutes later.
fn episode(source: &Source, kind: FindingKind, dice: &mut Dice, scores: &mut Scores) {
    const START: usize = DAY + 480;
    let (length, patience) = if kind == FindingKind::Leak { (240, 600) } else { (300, 240) };
    let deploys = [START, START + length];
    let deploys = match kind {
        FindingKind::Deploy => &deploys[..],
        FindingKind::Leak => &deploys[1..],
        _ => &[],
    };
    let mut service = Service::new(source, START + length + patience, deploys, dice);
    let is_on = move |minute: usize| f64::from((START..START + length).contains(&minute));
    let plant = match (kind, &source.heap) {
        (FindingKind::Leak, None) => return,
        (FindingKind::Leak, Some(heap)) => {
            let node = dice.pick(&heap.spare);
            let growth = |minute: usize| 0.25 * minute.saturating_sub(START) as f64 / 60.0;
            service.heap_extras.push((
                node,
                Box::new(move |_, process, minute| {
                    growth(minute) * f64::from(process.version == 0)
                }),
            ));
            Plant::new_function(heap, node)
        }
        _ => {
            let seed = dice.below(u64::MAX);
            service.cpu_extras.push((
                Plant::choose(&source.cpu, &mut Dice(seed)),
                match kind {
                    FindingKind::Deploy => {
                        Box::new(|_, process, _| 0.05 * f64::from(process.version == 1))
                    }
                    FindingKind::Onset => Box::new(move |_, _, minute| 0.1 * is_on(minute)),
                    _ => Box::new(move |instance, _, minute| {
                        0.2 * is_on(minute) * f64::from(instance == 2)
                    }),
                },
            ));
            Plant::choose(&source.cpu, &mut Dice(seed))
        }
    };
    let mut watched = Watched::new(&service, START - 30, kind == FindingKind::Leak);
    let during = watched.run_until(START + length);
    let is_open = matches!(&during[..], [only] if names(only, &plant) && only.resolved.is_none());
    let after = watched.run_until(START + length + patience);
    let is_over = matches!(&after[..], [only] if only.resolved.is_some());
    let case = match kind {
        FindingKind::Deploy => "a deploy of 5% is one finding, until it is replaced",
        FindingKind::Onset => "a step of 10% is one finding, until it ends",
        FindingKind::Leak => "a leak of 25% an hour is one finding, until it is mended",
        _ => "an instance with 20% more is one finding, until it ends",
    };
    scores.count(case, 0.8, is_open && is_over, || format!("{}: {}", plant.host, watched.told()));
}

#[test]
fn a_fault_is_one_finding_that_is_resolved_when_it_ends() {
    let mut scores = Scores::default();
    for (at, source) in sources().iter().enumerate() {
        for run in 0..setting("EPISODES", 1) {
            for kind in
                [FindingKind::Deploy, FindingKind::Onset, FindingKind::Leak, FindingKind::Outlier]
            {
                episode(
                    source,
                    kind,
                    &mut crate::dice(at, 3 << 20 | (kind as u64) << 16 | run),
                    &mut scores,
                );
            }
        }
    }
    scores.check();
}

#[test]
fn a_creep_of_one_percent_a_day_is_one_finding_after_a_week() {
    const END: usize = 8 * DAY + 60;
    for (at, source) in sources().iter().enumerate() {
        let dice = &mut crate::dice(at, 4 << 20);
        let mut service = Service::new(source, END, &[], dice);
        service.cpu_extras.push((
            Plant::choose(&source.cpu, dice),
            Box::new(|_, _, minute| 0.01 * minute as f64 / DAY as f64),
        ));
        let mut watched = Watched::new(&service, END - 40, false);
        let findings = watched.run_until(END);
        let is_creep = |kept: &KeptFinding| {
            kept.symptom.kind == FindingKind::Creep && names(kept, &service.cpu_extras[2].0)
        };
        assert!(matches!(&findings[..], [only] if is_creep(only)), "{}", watched.told());
    }
}

#[test]
fn a_refactoring_raises_no_alert_and_hides_none() {
    const DEPLOY: usize = DAY + 200;
    let mut scores = Scores::default();
    for (at, source) in sources().iter().enumerate() {
        for (run, how) in (0..setting("RUNS", 8)).zip(REFACTORINGS.into_iter().cycle()) {
            let dice = &mut crate::dice(at, 5 << 20 | run);
            let mut service = Service::new(source, DEPLOY + 60, &[DEPLOY], dice);
            let plant = Plant::choose_old(&source.cpu, dice);
            service.refactor(1, how, &plant.host);
            let what = format!("{run}, {how:?} of {}", plant.host);
            let judge = |service: &Service<'_>| {
                let mut watched =
                    Watched { has_routine_looks: false, ..Watched::new(service, DEPLOY, false) };
                (watched.run_until(DEPLOY + 60), format!("{what}: {}", watched.told()))
            };
            let (findings, told) = judge(&service);
            scores.count("a refactoring raises no alert", 0.97, findings.is_empty(), || told);

            service
                .cpu_extras
                .push((plant, Box::new(|_, process, _| 0.03 * process.version as f64)));
            let (findings, told) = judge(&service);
            let is_right = matches!(&findings[..], [only] if only.symptom.growth.share < 0.06);
            scores.count(
                "3% more in refactored code is reported, as under 6%",
                0.9,
                is_right,
                || told,
            );
        }
    }
    scores.check();
}

#[test]
fn a_release_that_doubles_everything_is_not_called_unchanged() {
    const DEPLOY: usize = 200;
    for (at, source) in sources().iter().enumerate() {
        let mut service =
            Service::new(source, DEPLOY + 60, &[DEPLOY], &mut crate::dice(at, 6 << 20));
        service.slowdown = 2.0;
        let mut watched =
            Watched { has_routine_looks: false, ..Watched::new(&service, DEPLOY, false) };
        watched.run_until(DEPLOY + 60);
        assert!(watched.told().contains("all its work got slower"), "{}", watched.told());
    }
}

#[test]
fn restarts_make_a_leak_of_what_fills_each_life_but_not_of_a_cache() {
    const END: usize = 800;
    for (at, source) in sources().iter().enumerate() {
        let Some(heap) = &source.heap else { continue };
        // Of the instances that restart every 35 minutes. Any other has long had its cache full.
        for (restarting, expected) in [(INSTANCES, 1), (1, 0)] {
            let dice = &mut crate::dice(at, 7 << 20);
            let mut service = Service::new(source, END, &[], dice);
            (0..restarting).for_each(|instance| service.restart_often(instance, 100, 35));
            service.heap_extras = vec![(
                dice.pick(&heap.spare),
                Box::new(|_, process, minute| ((minute - process.started) as f64 / 40.0).min(1.0)),
            )];
            let mut watched = Watched::new(&service, END - 40, true);
            let mut leaks = watched.run_until(END);
            leaks.retain(|kept| kept.symptom.kind == FindingKind::Leak);
            assert_eq!(leaks.len(), expected, "{}", watched.told());
        }
    }
}
