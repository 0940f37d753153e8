//! Call trees in pre-order, with siblings ordered by content.
//!
//! A subtree is then a range of ids, and one set of stacks has exactly one tree, in whatever order
//! it was built. Nothing here recurses, so depth cannot overflow the stack.

use std::sync::Arc;

use foldhash::HashMap;

use crate::{Frame, FrameId, position_id};

position_id! {
    /// A node's position in pre-order.
    NodeId
}

/// The empty stack, above all real roots. It has no frame.
pub const ROOT: NodeId = NodeId(0);

#[derive(Debug, Clone, Copy)]
pub struct Edge {
    pub node: NodeId,
    pub parent: NodeId,
    pub frame: FrameId,
}

/// The shape of a set of stacks.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tree {
    frames: Vec<Frame>,
    depths: Vec<u32>,
    frame_ids: Vec<FrameId>,
    parents: Vec<NodeId>,
}

impl Tree {
    /// From the depth and frame of each node after the root. `None` if they form no tree.
    pub fn from_preorder(
        frames: Vec<Frame>,
        nodes: impl IntoIterator<Item = (u32, FrameId)>,
    ) -> Option<Self> {
        let mut tree =
            Self { frames, depths: vec![0], frame_ids: vec![FrameId::NONE], parents: vec![ROOT] };
        let (mut path, nodes) = (vec![ROOT], nodes.into_iter());
        let expected = nodes.size_hint().0;
        tree.depths.reserve_exact(expected);
        tree.frame_ids.reserve_exact(expected);
        tree.parents.reserve_exact(expected);
        for (depth, frame) in nodes {
            tree.frames.get(frame.index())?;
            tree.parents.push(*path.get((depth as usize).checked_sub(1)?)?);
            path.truncate(depth as usize);
            path.push(NodeId::at(tree.depths.len()));
            tree.depths.push(depth);
            tree.frame_ids.push(frame);
        }
        Some(tree)
    }

    /// With the root.
    pub fn node_count(&self) -> usize {
        self.depths.len()
    }

    /// Every node but the root. Parents come before their children.
    pub fn nodes(
        &self,
    ) -> impl DoubleEndedIterator<Item = NodeId> + ExactSizeIterator + Clone + use<> {
        NodeId::each(1..self.depths.len())
    }

    /// Sorted by content.
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    pub fn depth(&self, node: NodeId) -> u32 {
        self.depths[node]
    }

    pub fn parent(&self, node: NodeId) -> NodeId {
        self.parents[node]
    }

    /// Not for the root.
    pub fn frame_id(&self, node: NodeId) -> FrameId {
        self.frame_ids[node]
    }

    /// Not for the root.
    pub fn frame(&self, node: NodeId) -> &Frame {
        &self.frames[self.frame_id(node)]
    }

    /// The node and its callers, leaf first, without the root.
    pub fn ancestry(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(node), |node| Some(self.parent(*node)))
            .take_while(|node| *node != ROOT)
    }

    /// Per node, its own value and all below it.
    pub fn subtree_sums(&self, own: &[i128]) -> Vec<i128> {
        let mut sums = own.to_vec();
        for node in self.nodes().rev() {
            let parent = self.parent(node).index();
            sums[parent] = sums[parent].saturating_add(sums[node]);
        }
        sums
    }

    /// Per node, whether it or a node below it is marked.
    pub fn leads_to(&self, mut marked: Vec<bool>) -> Vec<bool> {
        for node in self.nodes().rev() {
            marked[self.parent(node)] |= marked[node];
        }
        marked
    }

    /// Each node but the root with its parent and frame, parents first.
    pub fn edges(&self) -> impl Iterator<Item = Edge> + Clone {
        self.nodes().map(|node| Edge {
            node,
            parent: self.parent(node),
            frame: self.frame_id(node),
        })
    }

    /// Roughly, for cache budgets.
    pub fn memory_bytes(&self) -> usize {
        let frame_bytes = |frame: &Frame| frame.function.text_bytes() + 200;
        self.node_count() * 12 + self.frames.iter().map(frame_bytes).sum::<usize>()
    }
}

/// Collects stacks in any order. Its ids are its own until [`TreeBuilder::finish`] renumbers them.
#[derive(Debug)]
pub struct TreeBuilder {
    frames: Vec<Frame>,
    frame_ids: HashMap<Frame, FrameId>,
    /// The same by the function's address, which `frames` keeps from being used again.
    shared_ids: HashMap<(usize, i64, bool), FrameId>,
    nodes: Vec<BuilderNode>,
    /// Every child but each node's first. Most nodes have one, and so cost no lookup.
    later_children: HashMap<(NodeId, FrameId), NodeId>,
    /// The nodes from here on came from [`Self::new_child`], and their parents do not know them yet.
    first_unlinked: usize,
}

#[derive(Debug, Clone, Copy)]
struct BuilderNode {
    parent: NodeId,
    frame: FrameId,
    first_child: NodeId,
}

impl Default for TreeBuilder {
    fn default() -> Self {
        Self {
            frames: Vec::new(),
            frame_ids: HashMap::default(),
            shared_ids: HashMap::default(),
            nodes: vec![BuilderNode {
                parent: ROOT,
                frame: FrameId::NONE,
                first_child: NodeId::NONE,
            }],
            later_children: HashMap::default(),
            first_unlinked: 1,
        }
    }
}

impl TreeBuilder {
    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub fn frame(&mut self, frame: &Frame) -> FrameId {
        let shared = (Arc::as_ptr(&frame.function).addr(), frame.line, frame.inlined);
        if let Some(id) = self.shared_ids.get(&shared).or_else(|| self.frame_ids.get(frame)) {
            return *id;
        }
        let id = FrameId::at(self.frames.len());
        self.frames.push(frame.clone());
        self.frame_ids.insert(frame.clone(), id);
        self.shared_ids.insert(shared, id);
        id
    }

    pub fn frame_at(&self, id: FrameId) -> &Frame {
        &self.frames[id]
    }

    pub fn child(&mut self, parent: NodeId, frame: FrameId) -> NodeId {
        while let Some(node) = self.nodes.get(self.first_unlinked) {
            self.link(node.parent, node.frame, NodeId::at(self.first_unlinked));
            self.first_unlinked += 1;
        }
        let new = NodeId::at(self.nodes.len());
        let child = self.link(parent, frame, new);
        if child == new {
            self.new_child(parent, frame);
            self.first_unlinked += 1;
        }
        child
    }

    /// The parent's child of this frame, which is `new` if it had none.
    #[inline(always)]
    fn link(&mut self, parent: NodeId, frame: FrameId, new: NodeId) -> NodeId {
        match self.nodes[parent].first_child {
            NodeId::NONE => {
                self.nodes[parent].first_child = new;
                new
            }
            first if self.nodes[first].frame == frame => first,
            _ => *self.later_children.entry((parent, frame)).or_insert(new),
        }
    }

    /// For a caller that knows that the parent has no such child.
    #[inline]
    pub fn new_child(&mut self, parent: NodeId, frame: FrameId) -> NodeId {
        self.nodes.push(BuilderNode { parent, frame, first_child: NodeId::NONE });
        NodeId::at(self.nodes.len() - 1)
    }

    /// Adds the stacks of `tree` that end in a `wanted` node, and returns where each of those went.
    /// `rewrite` may replace a frame, or return `None` to leave it out of its stacks.
    pub fn graft(
        &mut self,
        tree: &Tree,
        wanted: Vec<bool>,
        mut rewrite: impl FnMut(&Frame) -> Option<Frame>,
    ) -> Vec<NodeId> {
        let needed = tree.leads_to(wanted);
        let mut frames = vec![None; tree.frames.len()];
        let mut places = vec![ROOT; tree.node_count()];
        for node in tree.nodes().filter(|node| needed[*node]) {
            let frame = *frames[tree.frame_id(node)]
                .get_or_insert_with(|| rewrite(tree.frame(node)).map(|frame| self.frame(&frame)));
            let parent = places[tree.parent(node)];
            places[node] = frame.map_or(parent, |frame| self.child(parent, frame));
        }
        places
    }

    /// The tree, and for each of the builder's ids the node that it became.
    pub fn finish(self) -> (Tree, Vec<NodeId>) {
        let Self { frames, nodes, .. } = self;
        let mut sorted: Vec<(Frame, usize)> = frames.into_iter().zip(0..).collect();
        sorted.sort_unstable();
        let mut ranks = vec![FrameId::NONE; sorted.len()];
        for (rank, (_, id)) in sorted.iter().enumerate() {
            ranks[*id] = FrameId::at(rank);
        }

        let mut sizes = vec![1u32; nodes.len()];
        for (id, node) in nodes.iter().enumerate().skip(1).rev() {
            sizes[node.parent] += sizes[id];
        }
        // A parent's id is below its children's, so it is placed before they are.
        let mut starts = vec![0; nodes.len() + 1];
        nodes[1..].iter().for_each(|node| starts[node.parent.index() + 1] += 1);
        (1..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
        let mut children = vec![(ROOT, FrameId::NONE, ROOT); nodes.len() - 1];
        for (id, node) in NodeId::enumerate(&nodes).skip(1) {
            let next: &mut u32 = &mut starts[node.parent];
            children[*next as usize] = (node.parent, ranks[node.frame], id);
            *next += 1;
        }

        let mut tree = Tree {
            frames: sorted.into_iter().map(|(frame, _)| frame).collect(),
            depths: vec![0; nodes.len()],
            frame_ids: vec![FrameId::NONE; nodes.len()],
            parents: vec![ROOT; nodes.len()],
        };
        let mut places = vec![ROOT; nodes.len()];
        for siblings in children.chunk_by_mut(|a, b| a.0 == b.0) {
            siblings.sort_unstable();
            let parent = places[siblings[0].0];
            let mut next = NodeId(parent.0 + 1);
            for (_, frame, id) in siblings {
                places[*id] = next;
                tree.depths[next] = tree.depth(parent) + 1;
                tree.frame_ids[next] = *frame;
                tree.parents[next] = parent;
                next.0 += sizes[*id];
            }
        }
        (tree, places)
    }
}

/// A tree with each node's own value.
///
/// Values are wide because a gauge is summed as value × nanoseconds held, and divided only when it
/// is shown.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CallTree {
    pub tree: Tree,
    pub values: Vec<i128>,
}

/// Adds call trees together.
#[derive(Debug, Default)]
pub struct TreeSum {
    builder: TreeBuilder,
    values: Vec<i128>,
}

impl TreeSum {
    /// `rewrite` is as in [`TreeBuilder::graft`].
    pub fn add(
        &mut self,
        tree: &Tree,
        values: &[i128],
        rewrite: impl FnMut(&Frame) -> Option<Frame>,
    ) {
        let places = self.builder.graft(tree, values.iter().map(|v| *v != 0).collect(), rewrite);
        for (place, value) in places.iter().zip(values) {
            self.credit(*place, *value);
        }
    }

    /// Adds one stack, root first.
    pub fn add_stack<'a>(&mut self, stack: impl IntoIterator<Item = &'a Frame>, value: i128) {
        let node = stack.into_iter().fold(ROOT, |parent, frame| {
            let frame = self.builder.frame(frame);
            self.builder.child(parent, frame)
        });
        self.credit(node, value);
    }

    fn credit(&mut self, node: NodeId, value: i128) {
        self.values.resize(self.builder.node_count(), 0);
        self.values[node] = self.values[node].saturating_add(value);
    }

    pub fn node_count(&self) -> usize {
        self.builder.node_count()
    }

    pub fn finish(self) -> CallTree {
        let (tree, places) = self.builder.finish();
        let mut values = vec![0; tree.node_count()];
        for (place, value) in places.iter().zip(self.values) {
            values[*place] = value;
        }
        CallTree { tree, values }
    }
}

impl CallTree {
    pub fn total(&self) -> i128 {
        self.values.iter().fold(0, |sum, value| sum.saturating_add(*value))
    }

    /// Without the stacks whose values cancelled out.
    pub fn pruned(self) -> Self {
        let needed = self.tree.leads_to(self.values.iter().map(|value| *value != 0).collect());
        if !needed.contains(&false) {
            return self;
        }
        let mut sum = TreeSum::default();
        sum.add(&self.tree, &self.values, |frame| Some(frame.clone()));
        sum.finish()
    }

    /// Every stack reversed, so that leaves become roots. `None` past `max_nodes`: an inverted
    /// tree can be as large as all its stacks laid end to end.
    pub fn inverted(&self, max_nodes: usize) -> Option<Self> {
        let mut sum = TreeSum::default();
        // A reversed stack has no callers to be inlined into.
        let plain = |frame: &Frame| Frame { inlined: false, ..frame.clone() };
        let frames: Vec<_> =
            self.tree.frames.iter().map(|f| sum.builder.frame(&plain(f))).collect();
        for (leaf, value) in NodeId::enumerate(&self.values).filter(|(_, value)| **value != 0) {
            let node = self.tree.ancestry(leaf).fold(ROOT, |parent, node| {
                sum.builder.child(parent, frames[self.tree.frame_id(node)])
            });
            sum.credit(node, *value);
            if sum.node_count() > max_nodes {
                return None;
            }
        }
        Some(sum.finish())
    }

    /// What lies below a function, wherever it is called from. A recursive stack counts once, from
    /// its first call on.
    pub fn rooted_at(&self, function: &str) -> Self {
        let (tree, mut sum) = (&self.tree, TreeSum::default());
        let mut frames = vec![None; tree.frames.len()];
        let mut places: Vec<Option<NodeId>> = vec![None; tree.node_count()];
        for node in tree.nodes() {
            let frame = tree.frame(node);
            let start = (frame.name() == function).then_some(ROOT);
            let Some(parent) = places[tree.parent(node)].or(start) else { continue };
            let frame =
                *frames[tree.frame_id(node)].get_or_insert_with(|| sum.builder.frame(frame));
            let place = sum.builder.child(parent, frame);
            places[node] = Some(place);
            sum.credit(place, self.values[node]);
        }
        sum.finish()
    }

    /// With each run of frames of one name drawn as one frame. No name's self or total changes.
    pub fn without_recursion(&self) -> Self {
        let (tree, mut sum) = (&self.tree, TreeSum::default());
        let frames: Vec<_> = tree.frames.iter().map(|frame| sum.builder.frame(frame)).collect();
        let mut places = vec![ROOT; tree.node_count()];
        sum.credit(ROOT, self.values[ROOT]);
        for node in tree.nodes() {
            let parent = tree.parent(node);
            let mut place = places[parent];
            if parent == ROOT || tree.frame(parent).name() != tree.frame(node).name() {
                place = sum.builder.child(place, frames[tree.frame_id(node)]);
            }
            places[node] = place;
            sum.credit(place, self.values[node]);
        }
        sum.finish()
    }

    /// Each stack cut down to its last `calls` real frames, with what was inlined into them. Go's
    /// PGO reads no more than two.
    pub fn leaf_ends(&self, calls: usize) -> Self {
        let (tree, mut sum) = (&self.tree, TreeSum::default());
        let frames: Vec<_> = tree.frames.iter().map(|frame| sum.builder.frame(frame)).collect();
        for (leaf, value) in NodeId::enumerate(&self.values).filter(|(_, value)| **value != 0) {
            let mut left = calls;
            let is_kept = |node: &NodeId| {
                let has_room = left > 0;
                left = left.saturating_sub(usize::from(!tree.frame(*node).inlined));
                has_room
            };
            let kept: Vec<NodeId> = tree.ancestry(leaf).take_while(is_kept).collect();
            let node = kept
                .into_iter()
                .rev()
                .fold(ROOT, |parent, node| sum.builder.child(parent, frames[tree.frame_id(node)]));
            sum.credit(node, *value);
        }
        sum.finish()
    }

    /// One tree that holds the stacks of both, and each one's values on it.
    pub fn align(&self, other: &Self) -> (Tree, [Vec<i128>; 2]) {
        if self.tree == other.tree {
            return (self.tree.clone(), [self.values.clone(), other.values.clone()]);
        }
        let mut builder = TreeBuilder::default();
        let sides = [self, other].map(|side| {
            let all = vec![true; side.tree.node_count()];
            (builder.graft(&side.tree, all, |frame| Some(frame.clone())), &side.values)
        });
        let (tree, places) = builder.finish();
        let values = sides.map(|(grafted, own)| {
            let mut values = vec![0; tree.node_count()];
            for (node, value) in grafted.iter().zip(own) {
                values[places[*node]] = *value;
            }
            values
        });
        (tree, values)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    type Stacks = Vec<(Vec<u8>, i128)>;

    fn build(stacks: &[(Vec<u8>, i128)]) -> CallTree {
        let mut sum = TreeSum::default();
        for (stack, value) in stacks {
            let frames: Vec<_> = stack.iter().map(|name| Frame::named(name.to_string())).collect();
            sum.add_stack(&frames, *value);
        }
        sum.finish().pruned()
    }

    fn stacks_of(tree: &Tree, values: &[i128]) -> Stacks {
        let stack = |leaf| {
            let names = tree.ancestry(leaf).map(|node| tree.frame(node).name().parse().unwrap());
            names.collect::<Vec<u8>>().into_iter().rev().collect()
        };
        NodeId::enumerate(values)
            .filter(|(_, v)| **v != 0)
            .map(|(leaf, v)| (stack(leaf), *v))
            .collect()
    }

    fn summed(stacks: impl IntoIterator<Item = (Vec<u8>, i128)>) -> Stacks {
        let mut sums = BTreeMap::new();
        stacks.into_iter().for_each(|(stack, value)| *sums.entry(stack).or_insert(0) += value);
        sums.into_iter().filter(|(_, value)| *value != 0).collect()
    }

    fn any_stacks() -> impl Strategy<Value = Stacks> {
        prop::collection::vec((prop::collection::vec(0u8..4, 0..6), -3i128..9), 0..24)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn pre_order_is_the_sorted_order_of_stacks(stacks in any_stacks()) {
            let CallTree { tree, values } = build(&stacks);
            prop_assert_eq!(stacks_of(&tree, &values), summed(stacks));
            let nodes = tree.nodes().map(|node| (tree.depth(node), tree.frame_id(node)));
            prop_assert_eq!(Tree::from_preorder(tree.frames().to_vec(), nodes), Some(tree.clone()));
        }

        #[test]
        fn merging_parts_gives_the_tree_of_the_whole(a in any_stacks(), b in any_stacks()) {
            let mut sum = TreeSum::default();
            for part in [build(&b), build(&a)] {
                sum.add(&part.tree, &part.values, |frame| Some(frame.clone()));
            }
            prop_assert_eq!(sum.finish().pruned(), build(&[a, b].concat()));
        }

        #[test]
        fn inverting_reverses_every_stack(stacks in any_stacks()) {
            let CallTree { tree, values } = build(&stacks).inverted(usize::MAX).unwrap();
            let reversed = stacks.into_iter().map(|(s, v)| (s.into_iter().rev().collect(), v));
            prop_assert_eq!(stacks_of(&tree, &values), summed(reversed));
        }

        #[test]
        fn aligning_keeps_both_sides(a in any_stacks(), b in any_stacks()) {
            let (tree, [left, right]) = build(&a).align(&build(&b));
            prop_assert_eq!(stacks_of(&tree, &left), summed(a));
            prop_assert_eq!(stacks_of(&tree, &right), summed(b));
        }
    }

    #[test]
    fn rows_that_form_no_tree_are_refused() {
        for nodes in [[(0, 0)], [(2, 0)], [(1, 1)]] {
            let nodes = nodes.map(|(depth, frame)| (depth, FrameId(frame)));
            assert_eq!(Tree::from_preorder(vec![Frame::named("f")], nodes), None);
        }
    }
}
