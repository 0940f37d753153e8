//! Blames each change on one function.
//!
//! A change shows in its function's callers and callees too. So the loop takes the function that
//! explains one best, sets all its stacks aside, and tests the others again without them.
//!
//! For example, `main` calls `serve`, which now calls `check`, which spends 0.4 cores in `hash`.
//! All four have grown by 0.4. Once the stacks through the best of them are set aside, the other
//! three are as they were, so there is one finding and not four.

use std::ops::Range;

use flamelake_api::Question;
use flamelake_model::measure::CPU;
use flamelake_model::tree::ROOT;
use flamelake_model::{FrameId, NodeId, Tree};
use foldhash::HashMap;

use crate::evidence::{Cell, Entry, window};
use crate::load::Load;
use crate::shift::Shift;
use crate::stats::ratio;
use crate::{Estimate, Evidence, Finding, Proof, Scope, names};

/// The largest are kept.
const MAX_SUSPECTS: usize = 4000;
const MAX_ROUNDS: usize = 25;
/// A deeper function that explains this much of as much takes the blame.
const NEARLY: f64 = 0.85;
/// Less for a leak, whose suspects are each measured from their own start.
const NEARLY_A_LEAK: f64 = 0.5;
const NONE: u32 = u32::MAX;

/// What a test has found in one series.
#[derive(Debug, Clone)]
pub(crate) struct Effect {
    pub size: Estimate,
    /// The cells that were compared.
    pub base: Range<usize>,
    pub now: Range<usize>,
}

/// A function's own or total value.
pub(crate) struct Suspect {
    pub frame: FrameId,
    pub scope: Scope,
    /// In each cell.
    pub values: Vec<f64>,
    /// What they add to the table's traffic, if it has one.
    traffic: Vec<f64>,
    /// It holds most of the total, in its callees or on its callers' behalf. Its growth is then the load's.
    pub is_broad: bool,
}

struct Traffic {
    /// Per node, how much the stack that ends there counts.
    weights: Vec<f64>,
    /// In each cell.
    totals: Vec<f64>,
}

/// Some cells, and what is not yet blamed in them.
pub(crate) struct Table<'a> {
    evidence: &'a Evidence,
    pub cells: &'a [Cell],
    pub totals: Vec<f64>,
    pub suspects: Vec<Suspect>,
    traffic: Option<Traffic>,
    /// With cells counted from the first of these.
    entries: Vec<Entry>,
    /// Per frame, the suspects for its own and its total value.
    columns: Vec<[u32; 2]>,
}

/// How deep the function lies in the stack that ends at `leaf`, if that counts towards it.
fn depth_on(tree: &Tree, leaf: NodeId, frame: FrameId, scope: Scope) -> Option<usize> {
    let most = if scope == Scope::Own { 1 } else { usize::MAX };
    let node = tree.ancestry(leaf).take(most).find(|node| tree.frame_id(*node) == frame)?;
    Some(tree.depth(node) as usize)
}

/// Per node, the value of the stack that ends there, without its sign.
fn stack_sizes(tree: &Tree, entries: &[Entry]) -> Vec<f64> {
    let mut sizes = vec![0.0; tree.node_count()];
    entries.iter().for_each(|entry| sizes[entry.node] += entry.value.abs());
    sizes
}

/// Per node, whether the stack that ends there counts towards the function.
fn stacks_of(tree: &Tree, frame: FrameId, scope: Scope) -> Vec<bool> {
    let mut counts = vec![false; tree.node_count()];
    for node in tree.nodes() {
        counts[node] =
            tree.frame_id(node) == frame || (scope == Scope::Total && counts[tree.parent(node)]);
    }
    counts
}

/// Visits each function of a stack once.
struct Walker<'a> {
    tree: &'a Tree,
    /// Per frame, the last walk that met it.
    met: Vec<u32>,
    walks: u32,
}

impl<'a> Walker<'a> {
    fn new(tree: &'a Tree) -> Self {
        Self { tree, met: vec![0; tree.frames().len()], walks: 0 }
    }

    /// With 0 for the leaf's own value, and 1 for a total.
    fn walk(&mut self, leaf: NodeId, mut visit: impl FnMut(usize, usize)) {
        self.walks += 1;
        for node in self.tree.ancestry(leaf) {
            let frame = self.tree.frame_id(node).index();
            if node == leaf {
                visit(frame, 0);
            }
            if std::mem::replace(&mut self.met[frame], self.walks) != self.walks {
                visit(frame, 1);
            }
        }
    }
}

impl<'a> Table<'a> {
    /// Its suspects have at least this share of the total, and `is_wanted`. `weights` are the traffic's.
    pub fn new(
        evidence: &'a Evidence,
        cells: Range<usize>,
        least_share: f64,
        weights: Option<Vec<f64>>,
        is_wanted: impl Fn(FrameId, Scope) -> bool,
    ) -> Self {
        let (tree, all) = (&evidence.tree, &evidence.entries);
        let [start, end] = [cells.start, cells.end]
            .map(|cell| all.partition_point(|entry| (entry.cell as usize) < cell));
        let entries: Vec<Entry> = all[start..end]
            .iter()
            .map(|entry| Entry { cell: entry.cell - cells.start as u32, ..*entry })
            .collect();

        // Per frame and scope.
        let (mut sums, mut walker) = (vec![[0.0; 2]; tree.frames().len()], Walker::new(tree));
        // Per frame: its own value, with that of the plumbing that it calls.
        let mut direct = vec![0.0; tree.frames().len()];
        let is_passed_over = Vec::from_iter(
            (0..direct.len()).map(|frame| evidence.is_passed_over(FrameId::at(frame))),
        );
        for (node, size) in
            NodeId::enumerate(stack_sizes(tree, &entries)).filter(|(_, size)| *size > 0.0)
        {
            walker.walk(node, |frame, scope| sums[frame][scope] += size);
            let mut frames = tree.ancestry(node).map(|node| tree.frame_id(node).index());
            if let Some(frame) = frames.find(|frame| !is_passed_over[*frame]) {
                direct[frame] += size;
            }
        }
        let whole: f64 = entries.iter().map(|entry| entry.value.abs()).sum();
        let mut found = Vec::new();
        for (frame, [own, total]) in FrameId::enumerate(sums) {
            let is_plumbing = is_passed_over[frame];
            let is_broad = total > whole / 2.0 && direct[frame] < total / 2.0;
            let suspect = |scope, is_broad| Suspect {
                frame,
                scope,
                values: Vec::new(),
                traffic: Vec::new(),
                is_broad,
            };
            // A leaf is tested once.
            found.extend(
                (own < total).then(|| (own, suspect(Scope::Own, is_plumbing && own > whole / 2.0))),
            );
            found.push((total, suspect(Scope::Total, is_broad)));
        }
        found.retain(|(sum, one)| {
            *sum > 0.0 && *sum >= least_share * whole && is_wanted(one.frame, one.scope)
        });
        found.sort_by(|a, b| b.0.total_cmp(&a.0));
        found.truncate(MAX_SUSPECTS);

        let mut columns = vec![[NONE; 2]; tree.frames().len()];
        let place = |(at, (_, suspect)): (u32, (f64, Suspect))| {
            columns[suspect.frame][usize::from(suspect.scope == Scope::Total)] = at;
            let traffic = if weights.is_some() { vec![0.0; cells.len()] } else { Vec::new() };
            Suspect { values: vec![0.0; cells.len()], traffic, ..suspect }
        };
        let suspects = (0..).zip(found).map(place).collect();
        let mut table = Self {
            evidence,
            totals: vec![0.0; cells.len()],
            traffic: weights.map(|weights| Traffic { weights, totals: vec![0.0; cells.len()] }),
            cells: &evidence.cells[cells],
            suspects,
            entries: Vec::new(),
            columns,
        };
        table.credit(&entries, 1.0);
        Self { entries, ..table }
    }

    fn credit(&mut self, entries: &[Entry], sign: f64) {
        let mut walker = Walker::new(&self.evidence.tree);
        // Most cells have the same stacks, so each stack's suspects are listed once.
        let (mut listed, mut lists) = (vec![None; self.evidence.tree.node_count()], Vec::new());
        let mut sums = vec![[0.0; 2]; self.suspects.len()];
        for of_cell in entries.chunk_by(|a, b| a.cell == b.cell) {
            let cell = of_cell[0].cell as usize;
            for Entry { node, value, .. } in of_cell {
                self.totals[cell] += sign * value;
                let mut weighted = 0.0;
                if let Some(Traffic { weights, totals }) = &mut self.traffic {
                    weighted = weights[*node] * value;
                    totals[cell] += sign * weighted;
                }
                let (start, end) = *listed[*node].get_or_insert_with(|| {
                    let start = lists.len() as u32;
                    walker.walk(*node, |frame, scope| {
                        lists.extend(Some(self.columns[frame][scope]).filter(|at| *at != NONE));
                    });
                    (start, lists.len() as u32)
                });
                for suspect in &lists[start as usize..end as usize] {
                    let sum = &mut sums[*suspect as usize];
                    *sum = [sum[0] + value, sum[1] + weighted];
                }
            }
            for (suspect, sum) in self.suspects.iter_mut().zip(&mut sums) {
                let [value, weighted] = std::mem::take(sum);
                suspect.values[cell] += sign * value;
                if let Some(traffic) = suspect.traffic.get_mut(cell) {
                    *traffic += sign * weighted;
                }
            }
        }
    }

    pub fn load(&self, suspect: &Suspect) -> Load<'_> {
        let others = |Traffic { totals, .. }: &Traffic| {
            totals.iter().zip(&suspect.traffic).map(|(all, own)| all - own).collect()
        };
        Load { totals: &self.totals, traffic: self.traffic.as_ref().map(others) }
    }

    /// Of the suspect, beyond the load.
    pub fn shift(&self, suspect: &Suspect, sides: [&Range<usize>; 2]) -> Option<Shift> {
        let (load, quantum) = (self.load(suspect), self.evidence.study.quantum);
        Shift::new(self.cells, sides, &suspect.values, Some(&load), quantum)
    }

    pub fn stack_sizes(&self) -> Vec<f64> {
        stack_sizes(&self.evidence.tree, &self.entries)
    }

    /// For each suspect, how much of this one's value is in its stacks too. `sizes` are [`Self::stack_sizes`].
    pub fn shared_with(&self, suspect: &Suspect, sizes: &[f64]) -> Vec<f64> {
        let tree = &self.evidence.tree;
        let (mut shared, mut whole, mut walker) =
            (vec![0.0; self.suspects.len()], 0.0, Walker::new(tree));
        let own = NodeId::enumerate(stacks_of(tree, suspect.frame, suspect.scope));
        for (node, _) in own.filter(|(node, is_own)| *is_own && sizes[*node] > 0.0) {
            whole += sizes[node];
            walker.walk(node, |frame, scope| {
                if let Some(sum) = shared.get_mut(self.columns[frame][scope] as usize) {
                    *sum += sizes[node];
                }
            });
        }
        shared.into_iter().map(|sum| ratio(sum, whole)).collect()
    }

    pub fn exposure(&self, cells: &Range<usize>) -> f64 {
        self.cells[cells.clone()].iter().map(|cell| cell.exposure).sum()
    }

    pub fn rate(&self, values: &[f64], cells: &Range<usize>) -> f64 {
        ratio(values[cells.clone()].iter().sum(), self.exposure(cells))
    }

    /// Blames a change of the total on the function that nearly all of it is in, if there is one.
    pub fn blame_for_total(&mut self, total: &Effect) -> Option<Finding> {
        let Effect { size, base, now } = total;
        let test = |table: &Self, own: &[f64]| {
            let (before, after) = (table.rate(own, base), table.rate(own, now));
            let share = ratio(after - before, size.change);
            let [low, high] = [size.low, size.high].map(|end| end * share);
            let size = Estimate { base: before, now: after, change: after - before, low, high };
            Vec::from_iter((share >= NEARLY).then(|| Effect { size, ..total.clone() }))
        };
        // Any change is all in `main`. It must be in one stack's end, or in a function that was small.
        let is_one_function = self.suspects.iter().any(|one| {
            let was_small =
                self.rate(&one.values, base) < size.base / 2.0 && self.rate(&one.values, now) > 0.0;
            (!one.is_broad || was_small) && !test(self, &one.values).is_empty()
        });
        let blamed = is_one_function.then(|| self.blame(true, test))?;
        blamed.into_iter().next().map(|(_, finding)| finding)
    }

    /// `test` gives the real effects in a suspect's values. Broad suspects are tested only on request.
    pub fn blame(
        &mut self,
        blames_broad: bool,
        test: impl Fn(&Self, &[f64]) -> Vec<Effect>,
    ) -> Vec<(Effect, Finding)> {
        self.blame_suspects(blames_broad, |table, suspect| test(table, &suspect.values))
    }

    pub fn blame_suspects(
        &mut self,
        blames_broad: bool,
        test: impl Fn(&Self, &Suspect) -> Vec<Effect>,
    ) -> Vec<(Effect, Finding)> {
        let mut blamed = Vec::new();
        for _ in 0..MAX_ROUNDS {
            let suspects = self.suspects.iter().filter(|suspect| blames_broad || !suspect.is_broad);
            let tested = suspects.map(|suspect| (suspect, test(self, suspect)));
            let (plumbing, own): (Vec<_>, Vec<_>) = tested
                .filter(|(_, effects)| !effects.is_empty())
                .partition(|(suspect, _)| self.evidence.is_passed_over(suspect.frame));
            let Some((frame, scope, effects)) =
                self.culprit(if own.is_empty() { plumbing } else { own })
            else {
                break;
            };
            let tree = &self.evidence.tree;
            let is_its = stacks_of(tree, frame, scope);
            let its: Vec<Entry> = self.entries.extract_if(.., |entry| is_its[entry.node]).collect();
            self.credit(&its, -1.0);
            for effect in effects {
                let callers = tree.ancestry(self.most_changed(its.iter(), &effect));
                let mut stack: Vec<String> =
                    callers.map(|node| self.evidence.name(tree.frame_id(node))).collect();
                stack.reverse();
                let finding = Finding { stack, ..self.finding(Some((frame, scope)), &effect) };
                blamed.push((effect, finding));
            }
        }
        blamed
    }

    fn culprit(
        &self,
        tested: Vec<(&Suspect, Vec<Effect>)>,
    ) -> Option<(FrameId, Scope, Vec<Effect>)> {
        // Callers have the same change in more, and callees a part of it. Both score less.
        let score = |Effect { size, .. }: &Effect| {
            ratio(size.change.powi(2), size.base.abs() + size.now.abs())
        };
        let all = || {
            let each = tested.iter();
            each.flat_map(|one| one.1.iter().map(move |effect| (one, effect)))
        };
        let ((best, _), largest) = all().max_by(|a, b| score(a.1).total_cmp(&score(b.1)))?;
        let tree = &self.evidence.tree;
        let depth = |leaf: NodeId, one: &Suspect| depth_on(tree, leaf, one.frame, one.scope);
        let is_its = stacks_of(tree, best.frame, best.scope);
        let its = self.entries.iter().filter(|entry| is_its[entry.node]);
        let stack = self.most_changed(its, largest);

        let is_leak = self.evidence.question == Question::Leaks;
        let nearly = if is_leak { NEARLY_A_LEAK } else { NEARLY };
        let is_near = |effect: &Effect| {
            score(effect) >= nearly * score(largest)
                && ratio(effect.size.change, largest.size.change) >= nearly
        };
        let rank = |suspect: &Suspect| {
            depth(stack, suspect).map(|depth| (depth, suspect.scope == Scope::Own))
        };
        let near = all().filter(|(_, effect)| is_near(effect));
        let ((suspect, effects), _) = near.max_by_key(|((suspect, _), _)| rank(suspect))?;
        Some((suspect.frame, suspect.scope, effects.clone()))
    }

    /// The stack's leaf.
    fn most_changed<'e>(
        &self,
        entries: impl Iterator<Item = &'e Entry>,
        Effect { size, base, now }: &Effect,
    ) -> NodeId {
        let sides = [(now, 1.0 / self.exposure(now)), (base, -1.0 / self.exposure(base))];
        let mut changes: HashMap<NodeId, f64> = HashMap::default();
        for Entry { cell, node, value } in entries {
            let weights = sides.iter().filter(|(cells, _)| cells.contains(&(*cell as usize)));
            *changes.entry(*node).or_default() +=
                weights.map(|(_, weight)| weight * value * size.change.signum()).sum::<f64>();
        }
        let largest = changes.into_iter().max_by(|a, b| a.1.total_cmp(&b.1).then(a.0.cmp(&b.0)));
        largest.map_or(ROOT, |(node, _)| node)
    }

    /// Without what only its question knows.
    pub fn finding(&self, suspect: Option<(FrameId, Scope)>, effect: &Effect) -> Finding {
        let (evidence, study) = (self.evidence, &self.evidence.study);
        Finding {
            function: suspect.map(|(frame, _)| evidence.name(frame)),
            scope: suspect.map_or(Scope::Total, |(_, scope)| scope),
            type_name: study.type_name.clone(),
            service: None,
            instance: None,
            size: effect.size,
            unit: study.unit.clone(),
            change_unit: study.unit.clone(),
            share: 0.0,
            time: None,
            note: String::new(),
            stack: Vec::new(),
            link: String::new(),
            proof: Some(Proof {
                focus: suspect.map(|(frame, _)| names::pattern(&evidence.real_names(frame))),
                windows: [&effect.base, &effect.now]
                    .map(|cells| window(&self.cells[cells.clone()])),
                instances: [None; 2],
            }),
        }
    }
}

impl Evidence {
    /// Every goroutine waits in the runtime, and memory comes from a few allocators. Such a function
    /// is blamed only when no other can be. CPU that the runtime uses may well be its own doing.
    fn is_passed_over(&self, frame: FrameId) -> bool {
        self.study.type_name != CPU && names::is_plumbing(self.tree.frames()[frame].name())
    }
}

impl Finding {
    /// `against` is the baseline's.
    pub(crate) fn of_instance(mut self, evidence: &Evidence, instance: u32, against: u32) -> Self {
        let named = &evidence.study.instances[instance as usize];
        self.proof.iter_mut().for_each(|proof| proof.instances = [Some(against), Some(instance)]);
        Self { service: Some(named.service.clone()), instance: Some(named.name.clone()), ..self }
    }
}
