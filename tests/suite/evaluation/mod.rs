//! How often each question is right, on real profiles and on fleets that are resampled from them.
//!
//! `EVALUATION_RUNS` sets the runs of each case. `EVALUATION_PROFILES` names folders, with colons
//! between them, of one process's consecutive profiles: `cpu*`, and perhaps `heap*` and `goroutine*`.
//! Without it, a few saved profiles of the benchmark's Go target stand in, so that CI is repeatable.

mod fleet;

use std::collections::BTreeMap;
use std::path::PathBuf;

use flamelake_analysis::{Answer, Outcome};
use flamelake_api::{Options, Question};
use fleet::{Fleet, Program};

use crate::support::{Dice, files_under, source_path};

/// Change it after tuning anything to these runs, so that the figures are of runs not seen before.
const SEED: u64 = 2000;

/// Per case: how often it was right, how often it was tried, and the share that it has to reach.
#[derive(Default)]
struct Scores(BTreeMap<&'static str, (u32, u32, f64)>);

impl Scores {
    fn note(&mut self, case: &'static str, goal: f64, is_right: bool, answer: &Answer) {
        let (right, tried, _) = self.0.entry(case).or_insert((0, 0, goal));
        (*right, *tried) = (*right + u32::from(is_right), *tried + 1);
        if !is_right && std::env::var_os("EVALUATION_MISSES").is_some() {
            let first = answer.findings.first().map(|one| (&one.function, one.share, one.size));
            println!("{case}: {} {first:?}", answer.verdict);
        }
    }

    fn quiet(&mut self, case: &'static str, answer: &Answer) {
        self.note(case, 0.95, answer.outcome == Outcome::Nothing, answer);
    }
}

fn resampled(program: &Program, dice: &mut Dice, scores: &mut Scores) {
    let ask = |fleet: &Fleet<'_>, question| fleet.ask(question, &Options::default());
    let healthy = Fleet::resampled(program, dice);
    scores.quiet("fleet: a build against itself has no change", &ask(&healthy, Question::Changes));
    let onsets = ask(&healthy, Question::Onsets);
    scores.note(
        "fleet: no function has an onset",
        0.95,
        onsets.findings.iter().all(|one| one.function.is_none()),
        &onsets,
    );
    scores.quiet("fleet: no instance is odd", &ask(&healthy, Question::Outliers));

    let (slower, plant) = healthy.with_regression(0.02, dice, |one| !one.is_baseline);
    let changes = ask(&slower, Question::Changes);
    scores.note(
        "fleet: a regression of 2% ranks first",
        0.95,
        changes.findings.first().is_some_and(|first| plant.is(first)),
        &changes,
    );
    let onsets = ask(&slower, Question::Onsets);
    let is_timely = |time: flamelake_model::UnixNanos| (time.seconds() - 3600).abs() <= 300;
    scores.note(
        "fleet: its onset is within 5 minutes",
        0.8,
        onsets.findings.iter().any(|one| plant.is(one) && one.time.is_some_and(is_timely)),
        &onsets,
    );

    let (odd, plant) = healthy.with_regression(0.1, dice, |one| one.instance == 2);
    let outliers = ask(&odd, Question::Outliers);
    let is_found = outliers
        .findings
        .first()
        .is_some_and(|first| plant.is(first) && first.instance.as_deref() == Some("2"));
    scores.note(
        "fleet: an instance with 10% more in one function ranks first",
        0.9,
        is_found,
        &outliers,
    );
}

fn captured(program: &Program, dice: &mut Dice, scores: &mut Scores) {
    // No goal: a real program's work may truly change as it runs.
    let next = Fleet::captured(program, dice).ask(Question::Changes, &Options::default());
    let is_quiet = next.outcome == Outcome::Nothing;
    scores.note("captured: a stretch against the next has no change", 0.0, is_quiet, &next);
    let real = Fleet::dealt(program, dice);
    scores.quiet(
        "captured: a build against itself has no change",
        &real.ask(Question::Changes, &Options::default()),
    );
    let gate = real.ask(Question::Gate, &Options { threshold: 0.05, function: None });
    let is_spared = gate.outcome != Outcome::Found;
    scores.note("captured: a gate of 5% does not fail", 0.95, is_spared, &gate);
    let (slower, plant) = real.with_regression(0.05, dice, |one| !one.is_baseline);
    let changes = slower.ask(Question::Changes, &Options::default());
    scores.note(
        "captured: a regression of 5% ranks first",
        0.0,
        changes.findings.first().is_some_and(|first| plant.is(first)),
        &changes,
    );
}

fn snapshots(program: &Program, dice: &mut Dice, scores: &mut Scores) {
    let leaks = |fleet: &Fleet<'_>| fleet.ask(Question::Leaks, &Options::default());
    if program.profiles.len() >= 30 {
        let real = Fleet::captured(program, dice);
        let answer = leaks(&real);
        scores.note("captured: nothing leaks", 0.0, answer.outcome == Outcome::Nothing, &answer);
    }
    let level = Fleet::shuffled(program, dice);
    let (period, ramp) =
        (0.03 + dice.below(40) as f64 / 100.0, 0.05 + dice.below(15) as f64 / 100.0);
    scores.quiet(
        "snapshots: a sawtooth is no leak",
        &leaks(&level.with_growth(dice, |time| (time / period).fract()).0),
    );
    scores.quiet(
        "snapshots: a warm-up is no leak",
        &leaks(&level.with_growth(dice, |time| 1.0 - (-time / ramp).exp()).0),
    );
    let start = dice.pick(&[0.0, 0.5]);
    let (leaking, plant) = level.with_growth(dice, |time| (time - start).max(0.0) / (1.0 - start));
    let answer = leaks(&leaking);
    scores.note(
        "snapshots: a leak ranks first",
        0.95,
        answer.findings.first().is_some_and(|first| plant.is(first)),
        &answer,
    );
}

#[test]
fn planted_faults_are_found_and_healthy_programs_give_nothing() {
    let runs = std::env::var("EVALUATION_RUNS").map_or(5, |text| text.parse().unwrap());
    let files_in = |folder: PathBuf| {
        let read = |name: String| (name.clone(), std::fs::read(folder.join(name)).unwrap());
        files_under(&folder).into_iter().map(read).collect()
    };
    let folders = std::env::var_os("EVALUATION_PROFILES")
        .unwrap_or_else(|| source_path("fixtures/evaluation").into());
    let sources: Vec<_> = std::env::split_paths(&folders).map(files_in).collect();
    let mut scores = Scores::default();
    for (source, files) in (0..).zip(&sources) {
        let [cpu, heap, goroutines] =
            [("cpu", "cpu"), ("heap", "inuse_space"), ("goroutine", "goroutines")]
                .map(|(start, type_name)| Program::read(files, start, type_name));
        let cpu = cpu.expect("CPU profiles");
        for run in 0..runs {
            let dice = &mut Dice(SEED + (source << 32 | run));
            resampled(&cpu, dice, &mut scores);
            if cpu.profiles.len() >= 30 {
                captured(&cpu, dice, &mut scores);
            }
            heap.iter()
                .chain(&goroutines)
                .for_each(|program| snapshots(program, dice, &mut scores));
        }
    }
    scores
        .0
        .iter()
        .for_each(|(case, (right, tried, _))| println!("{right:4} of {tried:4}  {case}"));
    for (case, (right, tried, goal)) in scores.0 {
        // A short run may fall below its goal by chance.
        let slack =
            if runs < 50 { 2.0 * (f64::from(tried) * goal * (1.0 - goal)).sqrt() } else { 0.0 };
        assert!(f64::from(right) >= goal * f64::from(tried) - slack, "{case}: {right} of {tried}");
    }
}
