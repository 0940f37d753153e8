//! How often each question is right.

use flamelake_analysis::{Answer, Outcome};
use flamelake_api::{Options, Question};

use crate::dice::Dice;
use crate::fleet::Fleet;
use crate::program::{Program, Source, sources};
use crate::scores::Scores;
use crate::setting;

impl Scores {
    fn note(&mut self, case: &'static str, goal: f64, is_right: bool, answer: &Answer) {
        self.count(case, goal, is_right, || {
            let found = answer.findings.iter().map(|one| (&one.function, one.scope, one.share));
            format!("{} {:?}", answer.verdict, Vec::from_iter(found))
        });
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
    let gate = real.ask(Question::Gate, &Options { threshold: 0.05, ..Options::default() });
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
    let mut scores = Scores::default();
    for (source, Source { cpu, heap, goroutines }) in sources().iter().enumerate() {
        for run in 0..setting("RUNS", 100) {
            let dice = &mut crate::dice(source, run);
            resampled(cpu, dice, &mut scores);
            if cpu.profiles.len() >= 30 {
                captured(cpu, dice, &mut scores);
            }
            heap.iter().chain(goroutines).for_each(|program| snapshots(program, dice, &mut scores));
        }
    }
    scores.check();
}
