//! Undoes the changes to the code that only move work: a rename, a wrapper, an extraction, an inlining.
//!
//! Each shows as a function that is on one side only. Left as it is, a new one is blamed for all of its
//! cost, and the fall that makes up for it may be lost in noise. Undone, the work is compared with itself.

use std::collections::{BTreeMap, BTreeSet};

use flamelake_model::tree::ROOT;
use flamelake_model::{FrameId, NodeId, Tree, TreeBuilder};

/// A smaller function may miss a side by chance.
const LEAST_SHARE: f64 = 0.002;
/// Work that comes in bursts may have only this part of its share of the other side.
const ALIKE: f64 = 0.2;
/// Of the functions that went, and of those that came. The largest are tried.
const MAX_RENAMES: usize = 300;

/// Of the baseline's total, and of the other side's.
pub(crate) type Shares = [f64; 2];

pub(crate) struct Undone {
    pub tree: Tree,
    /// Where each stack has gone.
    pub places: Vec<NodeId>,
}

pub(crate) struct Refactorings<'a> {
    tree: &'a Tree,
    /// Per node: the stack that ends there, and all those through it.
    own: &'a [Shares],
    totals: Vec<Shares>,
    /// Per frame.
    sizes: Vec<Shares>,
    /// The new name of each function that was renamed.
    pub renames: BTreeMap<FrameId, FrameId>,
}

fn add(sum: &mut Shares, more: Shares) {
    *sum = [sum[0] + more[0], sum[1] + more[1]];
}

impl<'a> Refactorings<'a> {
    /// `None` if no function has come or gone.
    pub fn find(tree: &'a Tree, own: &'a [Shares]) -> Option<Self> {
        let (mut totals, mut sizes) = (own.to_vec(), vec![[0.0; 2]; tree.frames().len()]);
        for node in tree.nodes().rev() {
            let total = totals[node];
            add(&mut totals[tree.parent(node)], total);
            add(&mut sizes[tree.frame_id(node)], total);
        }
        let mut found = Self { tree, own, totals, sizes, renames: BTreeMap::new() };
        let [gone, come] = [0, 1].map(|side| found.only_on(side));
        found.pair(&gone, &come);
        (!gone.is_empty() || !come.is_empty()).then_some(found)
    }

    fn is_only_on(&self, frame: FrameId, side: usize) -> bool {
        self.sizes[frame][side] >= LEAST_SHARE && self.sizes[frame][1 - side] == 0.0
    }

    /// With each one's callers.
    fn only_on(&self, side: usize) -> BTreeMap<FrameId, BTreeSet<FrameId>> {
        let mut frames = Vec::from_iter((0..self.sizes.len()).map(FrameId::at));
        frames.retain(|frame| self.is_only_on(*frame, side));
        frames.sort_by(|a, b| self.sizes[*b][side].total_cmp(&self.sizes[*a][side]));
        let mut callers = BTreeMap::from_iter(
            frames.into_iter().take(MAX_RENAMES).map(|frame| (frame, BTreeSet::new())),
        );
        for node in self.tree.nodes() {
            if let Some(own) = callers.get_mut(&self.tree.frame_id(node)) {
                own.insert(self.tree.frame_id(self.tree.parent(node)));
            }
        }
        callers
    }

    fn new_name(&self, frame: FrameId) -> FrameId {
        self.renames.get(&frame).copied().unwrap_or(frame)
    }

    /// A function is renamed if one of a like size has come under the same caller. Like names go first.
    fn pair(
        &mut self,
        gone: &BTreeMap<FrameId, BTreeSet<FrameId>>,
        come: &BTreeMap<FrameId, BTreeSet<FrameId>>,
    ) {
        let (name, mut pairs) = (|frame: FrameId| self.tree.frames()[frame].name(), Vec::new());
        for &old in gone.keys() {
            for &new in come.keys() {
                let (was, is) = (self.sizes[old][0], self.sizes[new][1]);
                if was.min(is) >= ALIKE * was.max(is) {
                    pairs.push((likeness(name(old), name(new)), old, new));
                }
            }
        }
        pairs.sort_by(|a, b| b.0.total_cmp(&a.0));
        // When a package moves, the callers are renamed too. So each round gets one call deeper.
        loop {
            let share_a_caller = |old: &FrameId, new: &FrameId| {
                gone[old].iter().any(|caller| come[new].contains(&self.new_name(*caller)))
            };
            let (mut found, mut taken) = (BTreeMap::new(), BTreeSet::new());
            for (_, old, new) in pairs.iter().filter(|(_, old, new)| share_a_caller(old, new)) {
                if !found.contains_key(old) && taken.insert(*new) {
                    found.insert(*old, *new);
                }
            }
            if found.is_empty() {
                break;
            }
            pairs.retain(|(_, old, new)| !found.contains_key(old) && !taken.contains(new));
            self.renames.extend(found);
        }
        for (old, new) in &self.renames {
            self.sizes[*new][0] = self.sizes[*old][0];
        }
    }

    /// Old names become new ones. Where work has only moved into or out of a function that is on one
    /// side, that function is left out of the work's stacks.
    pub fn undo(&self) -> Undone {
        let tree = self.tree;
        let name = |node: NodeId| self.new_name(tree.frame_id(node));
        let is_one_sided =
            |node: NodeId| node != ROOT && (0..2).any(|side| self.is_only_on(name(node), side));
        // Per node, the nearest of itself and its callers that is on both sides.
        let mut anchors = vec![ROOT; tree.node_count()];
        // By that caller, and the callee or `None` for own work: what it had directly, and through others.
        let mut calls = foldhash::HashMap::<_, [Shares; 2]>::default();
        for node in tree.nodes() {
            let parent = tree.parent(node);
            anchors[node] = if is_one_sided(node) { anchors[parent] } else { node };
            let own = calls.entry((name(anchors[node]), None)).or_default();
            add(&mut own[usize::from(is_one_sided(node))], self.own[node]);
            if !is_one_sided(node) {
                let call = calls.entry((name(anchors[parent]), Some(name(node)))).or_default();
                add(&mut call[usize::from(is_one_sided(parent))], self.totals[node]);
            }
        }

        let mut builder = TreeBuilder::default();
        let frames = Vec::from_iter(tree.frames().iter().map(|frame| builder.frame(frame)));
        // Per node: what its callees hang from, and what has its own value.
        let (mut callers, mut leaves) =
            (vec![ROOT; tree.node_count()], vec![ROOT; tree.node_count()]);
        for node in tree.nodes() {
            let parent = tree.parent(node);
            let is_moved = |callee| has_moved(calls[&(name(anchors[parent]), callee)]);
            let skips = is_one_sided(parent) && !is_one_sided(node) && is_moved(Some(name(node)));
            let caller = callers[if skips { anchors[parent] } else { parent }];
            callers[node] = builder.child(caller, frames[name(node)]);
            let is_callers_work = is_one_sided(node) && is_moved(None);
            leaves[node] = callers[if is_callers_work { anchors[node] } else { node }];
        }
        let (tree, places) = builder.finish();
        Undone { tree, places: leaves.into_iter().map(|node| places[node]).collect() }
    }
}

/// Whether the direct way lost about what the other way gained, and that is much of what it had.
fn has_moved([direct, indirect]: [Shares; 2]) -> bool {
    (0..2).any(|side| {
        let (had, gained) = (direct[1 - side], indirect[side]);
        let lost = had - direct[side];
        gained > 0.0 && lost > 0.0 && (lost / had) * (lost / gained).min(1.0) >= ALIKE
    })
}

/// How much of two names is the same at their starts and at their ends.
fn likeness(a: &str, b: &str) -> f64 {
    let start = a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count();
    let end = a.bytes().rev().zip(b.bytes().rev()).take_while(|(a, b)| a == b).count();
    (start + end) as f64 / a.len().max(b.len()).max(1) as f64
}

#[cfg(test)]
mod tests {
    use flamelake_model::Frame;

    use super::*;

    /// Each side is like `main;a 30, main 70`, in percent. So are the results.
    #[track_caller]
    fn check(sides: [&str; 2], expected: [&str; 2]) {
        let (mut builder, mut stacks) = (TreeBuilder::default(), Vec::new());
        for (side, text) in sides.into_iter().enumerate() {
            for (stack, percent) in text.split(", ").map(|one| one.split_once(' ').unwrap()) {
                let leaf = stack.split(';').fold(ROOT, |parent, name| {
                    let frame = builder.frame(&Frame::named(name));
                    builder.child(parent, frame)
                });
                stacks.push((side, leaf, percent.parse::<f64>().unwrap()));
            }
        }
        let (tree, places) = builder.finish();
        let mut own = vec![[0.0; 2]; tree.node_count()];
        for (side, leaf, percent) in &stacks {
            own[places[*leaf]][*side] += percent / 100.0;
        }
        let undone = Refactorings::find(&tree, &own).unwrap().undo();
        let mut found = [Vec::new(), Vec::new()];
        for (side, leaf, percent) in stacks {
            let callers = undone.tree.ancestry(undone.places[places[leaf]]);
            let mut names = Vec::from_iter(callers.map(|node| undone.tree.frame(node).name()));
            names.reverse();
            found[side].push(format!("{} {percent}", names.join(";")));
        }
        assert_eq!(found.map(|side| side.join(", ")), expected);
    }

    #[test]
    fn a_renamed_function_is_compared_with_itself() {
        check(["m;old;x 9, m 91", "m;new;x 20, m 80"], ["m;new;x 9, m 91", "m;new;x 20, m 80"]);
        let moved = "m;b.Get;b.read 10, m;b.Put 11, m 79";
        check(
            ["m;a.Put 10, m;a.Get;a.read 11, m 79", moved],
            ["m;b.Put 10, m;b.Get;b.read 11, m 79", moved],
        );
    }

    #[test]
    fn a_new_function_keeps_only_the_work_that_is_new() {
        let before = "m;x 30, m 70";
        check([before, "m;wrap;x 30, m;wrap 3, m 67"], [before, "m;x 30, m;wrap 3, m 67"]);
        check([before, "m;x;part 20, m;x 10, m 70"], [before, "m;x 20, m;x 10, m 70"]);
        check(["m;x;inlined 30, m 70", before], [before, before]);
    }

    #[test]
    fn new_work_stays_in_its_function() {
        for sides in [
            ["m;x 30, m 70", "m;x 29, m;new;x 3, m 68"],
            ["m;x 30, m 70", "m;x 29, m;x;new 2, m 69"],
            ["m;a;old 10, m;a 1, m;b 89", "m;a 1, m;b;new 10, m;b 89"],
            ["m;old 1, m 99", "m;new 10, m 90"],
        ] {
            check(sides, sides);
        }
    }
}
