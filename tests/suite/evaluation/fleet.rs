//! Fleets made from one real process's profiles, and the faults that are planted in them.

use std::collections::BTreeMap;
use std::time::Duration;

use flamelake_analysis::{Answer, Finding, Gathering, Instance, Observation, Study, names};
use flamelake_api::{Options, Question};
use flamelake_formats::file;
use flamelake_model::tree::ROOT;
use flamelake_model::{Frame, NodeId, Tree, TreeBuilder, UnixNanos};

use crate::support::Dice;

const INSTANCES: u32 = 5;
const MINUTES: i64 = 120;
/// A planted function is new, or had at most this share.
const LARGEST_HOST: f64 = 0.1;
const NEW: &str = "planted.new";

pub struct Program {
    type_name: &'static str,
    tree: Tree,
    /// In quanta.
    pub profiles: Vec<Vec<(NodeId, f64)>>,
    quantum: f64,
    /// Stacks that end in a function which the program does not have.
    spare: Vec<NodeId>,
    /// Per node, the share of all profiles that ends there.
    shares: Vec<f64>,
}

impl Program {
    pub fn read(
        files: &BTreeMap<String, Vec<u8>>,
        start: &str,
        type_name: &'static str,
    ) -> Option<Self> {
        let (mut builder, mut profiles, mut quantum) = (TreeBuilder::default(), Vec::new(), 1.0);
        for (_, bytes) in files.iter().filter(|(name, _)| name.starts_with(start)) {
            let profile = file::decode(bytes, &Default::default()).unwrap().profile;
            let column = profile.measures().iter().position(|measure| measure.name == type_name)?;
            quantum = profile.measures()[column].period.max(1) as f64;
            let frames: Vec<_> = profile
                .frames()
                .iter()
                .map(|frame| builder.frame(&Frame::named(names::lasting(frame.name()))))
                .collect();
            let samples =
                profile.samples().filter(|sample| sample.values[column] != 0).map(|sample| {
                    (
                        sample
                            .stack
                            .iter()
                            .fold(ROOT, |parent, frame| builder.child(parent, frames[*frame])),
                        sample.values[column] as f64 / quantum,
                    )
                });
            profiles.push(samples.collect::<Vec<_>>());
        }
        let (new, first) = (builder.frame(&Frame::named(NEW)), profiles.first()?);
        let spare: Vec<_> = first
            .iter()
            .step_by(first.len().div_ceil(20))
            .map(|(node, _)| builder.child(*node, new))
            .collect();
        let (tree, places) = builder.finish();
        let (mut shares, whole) = (
            vec![0.0; tree.node_count()],
            profiles.iter().flatten().map(|sample| sample.1).sum::<f64>(),
        );
        for (node, value) in profiles.iter_mut().flatten() {
            *node = places[*node];
            shares[*node] += *value / whole;
        }
        Some(Self {
            type_name,
            spare: spare.iter().map(|node| places[*node]).collect(),
            tree,
            profiles,
            quantum,
            shares,
        })
    }

    fn passes(&self, node: NodeId, name: &str) -> bool {
        self.tree.ancestry(node).any(|node| self.tree.frame(node).name() == name)
    }
}

fn uniform(dice: &mut Dice) -> f64 {
    (dice.below(1 << 40) as f64 + 0.5) / (1u64 << 40) as f64
}

fn normal(dice: &mut Dice) -> f64 {
    (-2.0 * uniform(dice).ln()).sqrt() * (std::f64::consts::TAU * uniform(dice)).cos()
}

fn poisson(dice: &mut Dice, mean: f64) -> f64 {
    if mean > 30.0 {
        return (mean + mean.sqrt() * normal(dice)).round().max(0.0);
    }
    let (mut count, mut chance, mut left) = (0.0, (-mean).exp(), uniform(dice));
    while left > chance && chance > 0.0 {
        (left, count) = (left - chance, count + 1.0);
        chance *= mean / count;
    }
    count
}

/// A factor for each minute, which wanders about 1 and remembers its past for this many minutes.
fn drift(dice: &mut Dice, size: f64, minutes: f64) -> Vec<f64> {
    let (kept, mut level) = (1.0 - 1.0 / minutes, normal(dice));
    let step = |_| {
        level = kept * level + (1.0 - kept * kept).sqrt() * normal(dice);
        (size * level).exp()
    };
    (0..MINUTES).map(step).collect()
}

#[derive(Clone)]
pub struct Fleet<'a> {
    program: &'a Program,
    observations: Vec<Observation>,
    samples: Vec<(u32, NodeId, i64)>,
}

/// The stacks that were added to, and each one's part.
pub struct Plant<'a> {
    program: &'a Program,
    stacks: Vec<(NodeId, f64)>,
    host: String,
}

impl Plant<'_> {
    /// The function that was chosen; or one on three quarters of what was planted, if it is deeper,
    /// or a caller that does little else.
    pub fn is(&self, finding: &Finding) -> bool {
        let (program, Some(blamed)) =
            (self.program, finding.function.as_deref().map(names::lasting))
        else {
            return false;
        };
        let is_blamed: Vec<bool> = program
            .tree
            .frames()
            .iter()
            .map(|frame| names::lasting(frame.name()) == blamed)
            .collect();
        let through = |node: NodeId| {
            program.tree.ancestry(node).any(|node| is_blamed[program.tree.frame_id(node)])
        };
        let covered: f64 =
            self.stacks.iter().filter(|(node, _)| through(*node)).map(|(_, part)| part).sum();
        let is_deeper = |node: NodeId| {
            let below = |node: &NodeId| program.tree.frame(*node).name() != self.host;
            let mut callees = program.tree.ancestry(node).take_while(below);
            callees.any(|node| is_blamed[program.tree.frame_id(node)])
        };
        let deeper: f64 =
            self.stacks.iter().filter(|(node, _)| is_deeper(*node)).map(|(_, part)| part).sum();
        let its = NodeId::enumerate(&program.shares)
            .filter(|(node, share)| **share > 0.0 && through(*node));
        let (shared, all) = its.fold((0.0, 0.0), |(shared, all), (node, share)| {
            (shared + f64::from(program.passes(node, &self.host)) * share, all + share)
        });
        finding.size.change > 0.0
            && (blamed == names::lasting(&self.host)
                || deeper >= 0.75
                || (covered >= 0.75 && shared >= 0.75 * all))
    }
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
        let (tree, mut fleet, traffic) =
            (&program.tree, Self::new(program), drift(dice, 0.2, 30.0));
        let usual = program.profiles.iter().flatten().map(|sample| sample.1).sum::<f64>()
            / program.profiles.len() as f64;
        // A kind of work is a root function. A quarter of them cost the same at any load.
        let mut kinds = vec![0; tree.node_count()];
        tree.nodes().for_each(|node| {
            kinds[node] =
                if tree.depth(node) == 1 { tree.frame_id(node).0 } else { kinds[tree.parent(node)] }
        });
        let mut work = BTreeMap::new();
        for kind in &kinds {
            work.entry(*kind).or_insert_with(|| (dice.below(4) > 0, drift(dice, 0.03, 10.0)));
        }
        for instance in 0..INSTANCES {
            let (own, size, mut source) = (drift(dice, 0.05, 10.0), (0.04 * normal(dice)).exp(), 0);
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

    /// A new function, or all the stacks of one that is there.
    fn choose(&self, dice: &mut Dice) -> Plant<'a> {
        let (program, tree) = (self.program, &self.program.tree);
        for _ in 0..dice.pick(&[0, 20, 20]) {
            let stack: Vec<_> = tree.ancestry(dice.pick(&self.samples).1).collect();
            let Some(host) = (!stack.is_empty()).then(|| tree.frame_id(dice.pick(&stack))) else {
                continue;
            };
            let mut through = vec![false; tree.node_count()];
            tree.nodes().for_each(|node| {
                through[node] = through[tree.parent(node)] || tree.frame_id(node) == host
            });
            let stacks: Vec<(NodeId, f64)> = NodeId::enumerate(program.shares.iter().copied())
                .filter(|(node, share)| *share > 0.0 && through[*node])
                .collect();
            let whole: f64 = stacks.iter().map(|stack| stack.1).sum();
            if whole <= LARGEST_HOST {
                let host = tree.frames()[host].name().to_owned();
                return Plant {
                    program,
                    host,
                    stacks: stacks.into_iter().map(|(node, share)| (node, share / whole)).collect(),
                };
            }
        }
        Plant { program, host: NEW.to_owned(), stacks: vec![(dice.pick(&program.spare), 1.0)] }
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
        let ends: Vec<f64> = plant
            .stacks
            .iter()
            .scan(0.0, |sum, stack| Some(std::mem::replace(sum, *sum + stack.1) + stack.1))
            .collect();
        for (at, (observation, total)) in (0..).zip(self.observations.iter().zip(totals)) {
            for _ in 0..poisson(dice, more(observation, total)) as usize {
                let point = uniform(dice);
                fleet.samples.push((
                    at,
                    plant.stacks[ends.partition_point(|end| *end < point).min(ends.len() - 1)].0,
                    quantum as i64,
                ));
            }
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
            self.choose(dice),
            dice,
            |one, total| if applies(one) { share * total } else { 0.0 },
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
        (fleet, Plant { program, host: NEW.to_owned(), stacks: vec![(node, 1.0)] })
    }

    pub fn ask(&self, question: Question, options: &Options) -> Answer {
        let count = self.observations.iter().map(|one| one.instance + 1).max().unwrap();
        let instances =
            (0..count).map(|at| Instance { name: at.to_string(), ..Instance::default() }).collect();
        let study = Study {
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
