//! One real process's profiles, and the faults that are planted in them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use flamelake_analysis::{Finding, names};
use flamelake_formats::file;
use flamelake_model::tree::ROOT;
use flamelake_model::{Frame, NodeId, Tree, TreeBuilder};

use crate::chance::{poisson, uniform};
use crate::dice::Dice;

/// A planted function is new, or had at most this share.
const LARGEST_HOST: f64 = 0.1;
const NEW: &str = "planted.new";

pub struct Source {
    pub cpu: Program,
    pub heap: Option<Program>,
    pub goroutines: Option<Program>,
}

pub fn sources() -> Vec<Source> {
    let saved = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/evaluation").into();
    let read = |folder: PathBuf| {
        let entries = std::fs::read_dir(folder).unwrap().map(Result::unwrap);
        let files = entries
            .map(|one| (one.file_name().into_string().unwrap(), std::fs::read(one.path()).unwrap()))
            .collect();
        Source {
            cpu: Program::read(&files, "cpu", "cpu").expect("CPU profiles"),
            heap: Program::read(&files, "heap", "inuse_space"),
            goroutines: Program::read(&files, "goroutine", "goroutines"),
        }
    };
    std::env::split_paths(&std::env::var_os("EVALUATION_PROFILES").unwrap_or_else(saved))
        .map(read)
        .collect()
}

pub struct Program {
    pub type_name: &'static str,
    pub tree: Tree,
    /// In quanta.
    pub profiles: Vec<Vec<(NodeId, f64)>>,
    pub quantum: f64,
    /// Stacks that end in a function which the program does not have.
    pub spare: Vec<NodeId>,
    /// Per node, the share of all profiles that ends there.
    pub shares: Vec<f64>,
}

impl Program {
    fn read(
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

    /// Of a profile, in quanta.
    pub fn usual_total(&self) -> f64 {
        self.profiles.iter().flatten().map(|sample| sample.1).sum::<f64>()
            / self.profiles.len() as f64
    }

    /// Per node. A kind of work is a root function.
    pub fn kinds(&self) -> Vec<u32> {
        let (tree, mut kinds) = (&self.tree, vec![0; self.tree.node_count()]);
        for node in tree.nodes() {
            kinds[node] = if tree.depth(node) == 1 {
                tree.frame_id(node).0
            } else {
                kinds[tree.parent(node)]
            };
        }
        kinds
    }

    fn passes(&self, node: NodeId, name: &str) -> bool {
        self.tree.ancestry(node).any(|node| self.tree.frame(node).name() == name)
    }
}

/// The stacks that were added to, and each one's part.
pub struct Plant<'a> {
    program: &'a Program,
    stacks: Vec<(NodeId, f64)>,
    pub host: String,
}

impl<'a> Plant<'a> {
    /// A new function, or all the stacks of one that is there.
    pub fn choose(program: &'a Program, dice: &mut Dice) -> Self {
        let usual = program.usual_total();
        // As likely as it is to be in a profile of about one core.
        let any_stack = |dice: &mut Dice| loop {
            let profile = &program.profiles[dice.below(program.profiles.len() as u64) as usize];
            let (node, value) = dice.pick(profile);
            if poisson(dice, value * 1000.0 / usual) > 0.0 {
                return node;
            }
        };
        Self::choose_among(program, dice, any_stack)
    }

    pub fn choose_among(
        program: &'a Program,
        dice: &mut Dice,
        any_stack: impl Fn(&mut Dice) -> NodeId,
    ) -> Self {
        let tree = &program.tree;
        for _ in 0..dice.pick(&[0, 20, 20]) {
            let stack: Vec<_> = tree.ancestry(any_stack(dice)).collect();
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
        Self::new_function(program, dice.pick(&program.spare))
    }

    /// All the stacks of a function that is there.
    pub fn choose_old(program: &'a Program, dice: &mut Dice) -> Self {
        std::iter::repeat_with(|| Self::choose(program, dice))
            .find(|plant| plant.host != NEW)
            .unwrap()
    }

    pub fn new_function(program: &'a Program, node: NodeId) -> Self {
        Plant { program, host: NEW.to_owned(), stacks: vec![(node, 1.0)] }
    }

    /// The stacks of about `mean` more samples.
    pub fn draw(&self, dice: &mut Dice, mean: f64) -> impl Iterator<Item = NodeId> {
        (0..poisson(dice, mean) as usize).map(move |_| {
            let mut left = uniform(dice);
            let found = self.stacks.iter().find(|(_, part)| {
                left -= part;
                left < 0.0
            });
            found.unwrap_or(&self.stacks[0]).0
        })
    }

    pub fn is(&self, finding: &Finding) -> bool {
        finding.size.change > 0.0
            && finding.function.as_deref().is_some_and(|name| self.is_named_by(name))
    }

    /// The function that was chosen; or one on three quarters of what was planted, if it is deeper,
    /// or a caller that does little else.
    pub fn is_named_by(&self, function: &str) -> bool {
        let (program, blamed) = (self.program, names::lasting(function));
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
        blamed == names::lasting(&self.host)
            || deeper >= 0.75
            || (covered >= 0.75 && shared >= 0.75 * all)
    }
}
