//! Weeks in the life of one service, made from one real process's profiles.
//!
//! It is healthy, but never still. Its load drifts and follows the day and the week, and so does its mix
//! of work. A job runs every night. Its processes restart and warm up, a cache fills, and a buffer is a
//! sawtooth.

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::sync::Arc;

use flamelake_model::NodeId;

use crate::builds::{Build, Refactoring};
use crate::chance::{drift, normal, poisson, uniform};
use crate::dice::Dice;
use crate::program::{Plant, Program, Source};

pub const INSTANCES: usize = 5;
pub const DAY: usize = 1440;
/// A deploy replaces one instance every so many minutes.
const ROLLING: usize = 2;
const MINUTES_BETWEEN_RESTARTS: u64 = 2 * DAY as u64;

/// A stack, and its quanta.
pub type Samples = Vec<(NodeId, f32)>;

#[derive(Clone)]
pub struct Process {
    pub name: String,
    pub version: usize,
    pub started: usize,
    /// It has the name of the one before it.
    pub is_restart: bool,
    size: f64,
}

/// Of a process at a minute: how much more there is, as a share of the total.
pub type Extra<'a> = Box<dyn Fn(usize, &Process, usize) -> f64 + Sync + 'a>;

struct Work {
    follows_load: bool,
    mix: Vec<f64>,
    /// When in the day it peaks, and by how much.
    phase: f64,
    swing: f64,
}

pub struct Service<'a> {
    pub source: &'a Source,
    seed: u64,
    traffic: Vec<f64>,
    start_of_week: f64,
    kinds: Vec<u32>,
    work: BTreeMap<u32, Work>,
    own_load: Vec<Vec<f64>>,
    /// For each instance, oldest first.
    pub processes: Vec<Vec<Process>>,
    /// Of each version's CPU profiles.
    pub builds: Vec<Arc<Build>>,
    /// Each version takes this many times the CPU of the one before.
    pub slowdown: f64,
    pub cpu_extras: Vec<(Plant<'a>, Extra<'a>)>,
    pub heap_extras: Vec<(NodeId, Extra<'a>)>,
}

impl<'a> Service<'a> {
    /// `deploys` are minutes, in order.
    pub fn new(source: &'a Source, minutes: usize, deploys: &[usize], dice: &mut Dice) -> Self {
        let (cpu, mut work) = (&source.cpu, BTreeMap::new());
        let kinds = cpu.kinds();
        for kind in &kinds {
            work.entry(*kind).or_insert_with(|| Work {
                follows_load: dice.below(4) > 0,
                mix: drift(dice, 0.03, 10.0, minutes),
                phase: uniform(dice),
                swing: 0.1 * uniform(dice),
            });
        }
        let first_build = Arc::new(Build::new(&cpu.tree));
        let builds = vec![first_build; deploys.len() + 1];
        let processes =
            (0..INSTANCES).map(|instance| lives(instance, minutes, deploys, dice)).collect();

        let (warm_up, job, job_start) = (
            Plant::choose_old(cpu, dice),
            Plant::choose_old(cpu, dice),
            dice.below(DAY as u64) as usize,
        );
        let cpu_extras: Vec<(_, Extra<'a>)> = vec![
            (
                warm_up,
                Box::new(|_, process, minute| {
                    0.2 * (-((minute - process.started) as f64) / 2.0).exp()
                }),
            ),
            (
                job,
                Box::new(
                    move |_, _, minute| if (minute + job_start) % DAY < 60 { 0.2 } else { 0.0 },
                ),
            ),
        ];
        let mut heap_extras: Vec<(_, Extra<'a>)> = Vec::new();
        if let Some(heap) = &source.heap {
            let (filling, period) = (30.0 + 150.0 * uniform(dice), 10.0 + 170.0 * uniform(dice));
            let age = |process: &Process, minute: usize| (minute - process.started) as f64;
            let other = |at: u64| {
                NodeId(heap.profiles[0][(at % heap.profiles[0].len() as u64) as usize].0.0)
            };
            heap_extras.push((
                other(dice.below(1 << 30)),
                Box::new(move |_, process, minute| 0.3 * (age(process, minute) / filling).min(1.0)),
            ));
            heap_extras.push((
                other(dice.below(1 << 30)),
                Box::new(move |_, process, minute| 0.3 * (age(process, minute) / period).fract()),
            ));
        }
        Self {
            source,
            seed: dice.below(u64::MAX),
            traffic: drift(dice, 0.2, 30.0, minutes),
            start_of_week: uniform(dice) * 7.0,
            kinds,
            work,
            own_load: (0..INSTANCES).map(|_| drift(dice, 0.05, 10.0, minutes)).collect(),
            processes,
            builds,
            slowdown: 1.0,
            cpu_extras,
            heap_extras,
        }
    }

    /// In this version and all later ones.
    pub fn refactor(&mut self, version: usize, how: Refactoring, function: &str) {
        let build = Arc::new(self.builds[version].refactored(how, function));
        self.builds[version..].fill(build);
    }

    /// The instance's process ends every so many minutes from `start` on.
    pub fn restart_often(&mut self, instance: usize, start: usize, minutes: usize) {
        let lives = &mut self.processes[instance];
        lives.retain(|one| one.started < start);
        let last = lives[lives.len() - 1].clone();
        let starts = (start..self.traffic.len()).step_by(minutes);
        lives.extend(starts.map(|started| Process { started, is_restart: true, ..last.clone() }));
    }

    pub fn process(&self, instance: usize, minute: usize) -> &Process {
        let all = &self.processes[instance];
        &all[all.partition_point(|one| one.started <= minute) - 1]
    }

    fn dice(&self, what: u64, instance: usize, minute: usize) -> Dice {
        Dice(
            Dice(self.seed ^ (what << 60 | (instance as u64) << 40 | minute as u64))
                .below(u64::MAX),
        )
    }

    /// A real profile, counted anew at about one core. They come three in a row, as real neighbours are alike.
    pub fn cpu(&self, instance: usize, minute: usize, usual_total: f64) -> Samples {
        let (program, process) = (&self.source.cpu, self.process(instance, minute));
        let first =
            self.dice(0, instance, minute / 3).below(program.profiles.len() as u64) as usize;
        let days = self.start_of_week + minute as f64 / DAY as f64;
        let cycles = (1.0 + 0.4 * (TAU * days).sin()) * (1.0 + 0.15 * (TAU * days / 7.0).sin());
        let load = cycles * self.traffic[minute] * self.own_load[instance][minute] * process.size;
        let scale = 1000.0 / usual_total * self.slowdown.powi(process.version as i32);
        let (dice, mut samples, mut factor) =
            (&mut self.dice(1, instance, minute), Samples::new(), None);
        for (node, value) in &program.profiles[(first + minute % 3) % program.profiles.len()] {
            let kind = self.kinds[*node];
            if factor.is_none_or(|(known, _)| known != kind) {
                let Work { follows_load, mix, phase, swing } = &self.work[&kind];
                let of_day = 1.0 + swing * (TAU * (days + phase)).sin();
                factor =
                    Some((kind, mix[minute] * of_day * if *follows_load { load } else { 1.0 }));
            }
            let count = poisson(dice, value * scale * factor.unwrap().1);
            samples.extend((count > 0.0).then_some((*node, count as f32)));
        }
        let total: f64 = samples.iter().map(|sample| f64::from(sample.1)).sum();
        for (plant, extra) in &self.cpu_extras {
            samples.extend(
                plant.draw(dice, total * extra(instance, process, minute)).map(|node| (node, 1.0)),
            );
        }
        samples
    }

    /// One of the real snapshots, at random, so that nothing rises in them.
    pub fn snapshot(
        &self,
        program: &Program,
        instance: usize,
        minute: usize,
        usual_total: f64,
    ) -> Samples {
        let real = self.dice(2, instance, minute).below(program.profiles.len() as u64) as usize;
        let mut samples = Samples::from_iter(
            program.profiles[real].iter().map(|(node, value)| (*node, *value as f32)),
        );
        for (node, extra) in self.heap_extras.iter().filter(|_| program.type_name == "inuse_space")
        {
            let level =
                usual_total.max(200.0) * extra(instance, self.process(instance, minute), minute);
            samples.push((*node, level.floor() as f32));
        }
        samples
    }
}

fn lives(instance: usize, minutes: usize, deploys: &[usize], dice: &mut Dice) -> Vec<Process> {
    let (mut lives, mut version) = (Vec::new(), 0);
    for started in 0..minutes {
        let is_deploy =
            deploys.get(version).is_some_and(|minute| minute + ROLLING * instance <= started);
        version += usize::from(is_deploy);
        let is_restart = started > 0 && !is_deploy && dice.below(MINUTES_BETWEEN_RESTARTS) == 0;
        if started == 0 || is_deploy || is_restart {
            let (name, size) = (format!("pod-{version}-{instance}"), (0.04 * normal(dice)).exp());
            lives.push(Process { name, version, started, is_restart, size });
        }
    }
    lives
}
