//! Two hours of a fleet, made from one real process's profiles.

use std::collections::BTreeMap;
use std::time::Duration;

use flamelake_analysis::{Answer, Gathering, Instance, Observation, Study};
use flamelake_api::{Options, Question};
use flamelake_model::{NodeId, UnixNanos};

use crate::chance::{drift, normal, poisson};
use crate::dice::Dice;
use crate::program::{Plant, Program};

const INSTANCES: u32 = 5;
const MINUTES: i64 = 120;

#[derive(Clone)]
pub struct Fleet<'a> {
    program: &'a Program,
    observations: Vec<Observation>,
    samples: Vec<(u32, NodeId, i64)>,
}

impl<'a> Fleet<'a> {
    fn new(program: &'a Program) -> Self {
        Self { program, observations: Vec::new(), samples: Vec::new() }
    }

    fn add(
        &mut self,
        minute: i64,
        instance: u32,
        is_baseline: bool,
        samples: impl Iterator<Item = (NodeId, f64)>,
    ) {
        let (at, quantum) = (self.observations.len() as u32, self.program.quantum);
        self.samples.extend(
            samples
                .filter(|sample| sample.1 > 0.0)
                .map(|(node, value)| (at, node, (value * quantum) as i64)),
        );
        let (time, exposure) = (
            UnixNanos::from_seconds(minute * 60),
            if self.program.type_name == "cpu" { 1e10 } else { 1.0 },
        );
        self.observations.push(Observation {
            time,
            duration: Duration::ZERO,
            exposure,
            instance,
            is_baseline,
        });
    }

    /// The real profiles as they are: a stretch of at least half of them, whose halves are the sides.
    pub fn captured(program: &'a Program, dice: &mut Dice) -> Self {
        let (all, mut fleet) = (program.profiles.len() as u64, Self::new(program));
        let length = all / 2 + dice.below(all / 2 + 1);
        let stretch = program
            .profiles
            .iter()
            .skip(dice.below(all - length + 1) as usize)
            .take(length as usize);
        (0..).zip(stretch).for_each(|(minute, samples)| {
            fleet.add(minute, 0, minute < length as i64 / 2, samples.iter().copied())
        });
        fleet
    }

    /// The real profiles, dealt to the sides in runs of five, as when two builds take turns.
    pub fn dealt(program: &'a Program, dice: &mut Dice) -> Self {
        let (mut fleet, mut is_baseline) = (Self::new(program), false);
        for (minute, samples) in (0..).zip(&program.profiles) {
            is_baseline = match minute % 10 {
                0 => dice.pick(&[false, true]),
                5 => !is_baseline,
                _ => is_baseline,
            };
            fleet.add(minute, 0, is_baseline, samples.iter().copied());
        }
        fleet
    }

    /// Two hours of real snapshots in random order, so that nothing rises in them.
    pub fn shuffled(program: &'a Program, dice: &mut Dice) -> Self {
        let mut fleet = Self::new(program);
        (0..MINUTES).for_each(|minute| {
            fleet.add(
                minute,
                0,
                false,
                program.profiles[dice.below(program.profiles.len() as u64) as usize]
                    .iter()
                    .copied(),
            )
        });
        fleet
    }

    /// Two hours of five instances, each with about one core. A profile is a real one, counted anew
    /// under the drifting load of the service and of its instance.
    pub fn resampled(program: &'a Program, dice: &mut Dice) -> Self {
        let (mut fleet, traffic) = (Self::new(program), drift(dice, 0.2, 30.0, MINUTES as usize));
        let (usual, kinds) = (program.usual_total(), program.kinds());
        // A quarter of the kinds of work cost the same at any load.
        let mut work = BTreeMap::new();
        for kind in &kinds {
            work.entry(*kind)
                .or_insert_with(|| (dice.below(4) > 0, drift(dice, 0.03, 10.0, MINUTES as usize)));
        }
        for instance in 0..INSTANCES {
            let (own, size, mut source) =
                (drift(dice, 0.05, 10.0, MINUTES as usize), (0.04 * normal(dice)).exp(), 0);
            for minute in 0..MINUTES as usize {
                // In runs, which keeps what makes real neighbours alike.
                source = if minute % 3 == 0 {
                    dice.below(program.profiles.len() as u64) as usize
                } else {
                    (source + 1) % program.profiles.len()
                };
                let count = |(node, value): &(NodeId, f64)| {
                    let (follows_load, mix) = &work[&kinds[*node]];
                    let load =
                        if *follows_load { traffic[minute] * own[minute] * size } else { 1.0 };
                    (*node, poisson(dice, value * 1000.0 / usual * load * mix[minute]))
                };
                fleet.add(
                    minute as i64,
                    instance,
                    minute < 60,
                    program.profiles[source].iter().map(count),
                );
            }
        }
        fleet
    }

    /// `more` gives the mean of an observation's added quanta, from its total.
    fn with(
        &self,
        plant: Plant<'a>,
        dice: &mut Dice,
        more: impl Fn(&Observation, f64) -> f64,
    ) -> (Self, Plant<'a>) {
        let (mut fleet, mut totals, quantum) =
            (self.clone(), vec![0.0; self.observations.len()], self.program.quantum);
        self.samples
            .iter()
            .for_each(|(at, _, value)| totals[*at as usize] += *value as f64 / quantum);
        for (at, (observation, total)) in (0..).zip(self.observations.iter().zip(totals)) {
            let added = plant.draw(dice, more(observation, total));
            fleet.samples.extend(added.map(|node| (at, node, quantum as i64)));
        }
        (fleet, plant)
    }

    pub fn with_regression(
        &self,
        share: f64,
        dice: &mut Dice,
        applies: fn(&Observation) -> bool,
    ) -> (Self, Plant<'a>) {
        self.with(
            Plant::choose_among(self.program, dice, |dice| dice.pick(&self.samples).1),
            dice,
            |one, total| {
                if applies(one) { share * total } else { 0.0 }
            },
        )
    }

    /// `shape` goes from 0 to 1 over the times from 0 to 1. At 1 a new function holds a quarter as much
    /// as all else, or 40 of the profiler's samples.
    pub fn with_growth(&self, dice: &mut Dice, shape: impl Fn(f64) -> f64) -> (Self, Plant<'a>) {
        let (program, mut fleet) = (self.program, self.clone());
        let (node, usual) = (
            dice.pick(&program.spare),
            self.samples.iter().map(|sample| sample.2 as f64).sum::<f64>() / MINUTES as f64,
        );
        for (at, one) in (0..).zip(&self.observations) {
            let level = (usual / 4.0 / program.quantum).max(40.0)
                * shape(one.time.seconds() as f64 / 60.0 / MINUTES as f64);
            // What is kept stays, so only a little of it is noise.
            fleet.samples.push((
                at,
                node,
                (level.floor() + poisson(dice, 1.0 + level / 50.0)) as i64 * program.quantum as i64,
            ));
        }
        (fleet, Plant::new_function(program, node))
    }

    pub fn ask(&self, question: Question, options: &Options) -> Answer {
        let count = self.observations.iter().map(|one| one.instance + 1).max().unwrap();
        let instances =
            (0..count).map(|at| Instance { name: at.to_string(), ..Instance::default() }).collect();
        let study = Study {
            type_name: self.program.type_name.to_owned(),
            quantum: self.program.quantum,
            observations: self.observations.clone(),
            instances,
            ..Study::default()
        };
        let mut gathering = Gathering::new(question, study);
        let samples = self.samples.iter().map(|&(at, node, value)| (at, node, value as f64));
        gathering.add(&self.program.tree, &Vec::from_iter(samples)).unwrap();
        gathering.finish().answer(options)
    }
}
