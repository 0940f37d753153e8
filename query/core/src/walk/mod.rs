//! Merges pieces by walking them together from the top. No IO.
//!
//! A node's total is the sum of its totals in every piece, and is known without looking below it.
//! So a flame graph's walk opens the widest node first, and stops when the budget is spent. Nothing
//! is cut before it is added up, and every node is exact.
//!
//! For example, one hour has `main 10 { parse 7, log 3 }` and the next `main 12 { log 6, gc 6 }`.
//! Opening `main` gives `log 9`, `parse 7` and `gc 6`. With room for two nodes the walk opens `main`
//! and `log`, and never reads what `parse` and `gc` call. Cutting each hour to its widest child
//! first would have shown `log` as 6 at most.
//!
//! An inverted graph is walked the same way, from the stacks' ends upwards. Hidden frames are passed
//! through, so they need no other tree.

mod source;

use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::Arc;

use flamelake_api::QueryError;
use flamelake_api::query::{Outline, Shape};
use flamelake_model::tree::ROOT;
use flamelake_model::{CallTree, FrameId, NodeId, TreeBuilder};
use flamelake_render::{ZoomId, stack_hash};
use flamelake_store::rollup::{Child, Piece};
use source::WalkedPiece;

use crate::limits::{MAX_TREE_NODES, NODE_BYTES, too_many_nodes};
use crate::memory::{Memory, Reservation};
use crate::tree_view::turned;

/// For each of a piece's nodes: its parent, and for every other one a stack's cursor and value.
const INVERTED_BYTES: usize = 48;

/// A selection, or one of a diff's two.
pub struct Side {
    pub pieces: Vec<Piece>,
    pub divisor: i128,
    /// What its values are multiplied by, to be drawn beside the other side's.
    pub factor: f64,
}

/// A tree for each of one or two sides, turned as `shape` says. With an outline,
/// a node that will not be drawn has its whole total as its own value, and no children.
///
/// It is not generic, so that the walk is compiled here, and optimised as this crate is.
pub fn merge(
    sides: Vec<Side>,
    shape: &Shape,
    memory: &Arc<dyn Memory>,
) -> Result<Vec<CallTree>, QueryError> {
    match <[Side; 2]>::try_from(sides) {
        Ok(both) => merge_array(both, shape, memory).map(Vec::from),
        Err(sides) => {
            let one: [Side; 1] = sides
                .try_into()
                .map_err(|_| QueryError::internal("a walk has one or two sides"))?;
            merge_array(one, shape, memory).map(Vec::from)
        }
    }
}

fn merge_array<const N: usize>(
    sides: [Side; N],
    shape: &Shape,
    memory: &Arc<dyn Memory>,
) -> Result<[CallTree; N], QueryError> {
    let is_signed = sides.iter().flat_map(|side| &side.pieces).any(Piece::is_signed);
    let outline =
        shape.outline.as_ref().filter(|outline| !is_signed && outline.max_nodes < MAX_TREE_NODES);
    if let Some(outline) = outline {
        let mut walk = Walk::new(sides, shape.clone(), memory)?;
        walk.outline(outline)?;
        return Ok(walk.finish());
    }
    let mut walk =
        Walk::new(sides, Shape { hide: shape.hide.clone(), ..Shape::default() }, memory)?;
    walk.everything()?;
    let trees = walk
        .finish()
        .into_iter()
        .map(|tree| turned(if is_signed { tree.pruned() } else { tree }, shape, memory));
    let trees: Vec<CallTree> = trees.collect::<Result<_, _>>()?;
    trees.try_into().map_err(|_| QueryError::internal("a walk has a tree for each side"))
}

/// A piece's node that a node of ours stands for.
#[derive(Clone, Copy, Default)]
struct Cursor {
    source: u32,
    /// In an inverted walk, the next caller.
    node: NodeId,
    /// In an inverted walk, the position of its stack's value.
    stack: u32,
}

struct Node<const N: usize> {
    /// Its totals, until it is opened and its children take theirs out.
    values: [i128; N],
    width: f64,
    frame: FrameId,
    /// Emptied when it is opened.
    cursors: Range<u32>,
    /// Their positions in the walk's nodes.
    children: Range<u32>,
}

impl<const N: usize> Node<N> {
    fn new(frame: FrameId) -> Self {
        Self { values: [0; N], width: 0.0, frame, cursors: 0..0, children: 0..0 }
    }
}

struct Walk<const N: usize> {
    sources: Vec<WalkedPiece>,
    shape: Shape,
    memory: Reservation,
    /// In an inverted walk.
    stack_values: Vec<i128>,
    widths_per_value: [f64; N],
    /// How far rounding an average can move one node's width past another's.
    slack: f64,
    builder: TreeBuilder,
    nodes: Vec<Node<N>>,
    cursors: Vec<Cursor>,
    /// Those of the children being made, before they are put in order.
    found: Vec<(NodeId, Cursor)>,
    /// Kept for its room.
    waiting: Vec<Child>,
    /// Per frame, the last node that was made for it.
    last_nodes: Vec<NodeId>,
}

impl<const N: usize> Walk<N> {
    fn new(sides: [Side; N], shape: Shape, memory: &Arc<dyn Memory>) -> Result<Self, QueryError> {
        let mut walk = Self {
            sources: Vec::new(),
            shape,
            memory: Reservation::new(memory, 0)?,
            stack_values: Vec::new(),
            widths_per_value: sides.each_ref().map(|side| side.factor / side.divisor as f64),
            slack: sides
                .iter()
                .filter(|side| side.divisor != 1)
                .map(|side| 2.0 * side.factor)
                .sum(),
            builder: TreeBuilder::default(),
            nodes: vec![Node::new(FrameId::NONE)],
            cursors: Vec::new(),
            found: Vec::new(),
            waiting: Vec::new(),
            last_nodes: Vec::new(),
        };
        for (side, Side { pieces, .. }) in sides.into_iter().enumerate() {
            for piece in pieces {
                if walk.shape.invert {
                    memory.grow(piece.tree().node_count() * INVERTED_BYTES)?;
                }
                let mut source = WalkedPiece::new(piece, side);
                let total = walk.start_in(&mut source);
                walk.nodes[ROOT].values[side] = walk.nodes[ROOT].values[side].saturating_add(total);
                walk.sources.push(source);
            }
        }
        walk.nodes[ROOT].cursors = 0..walk.cursors.len() as u32;
        Ok(walk)
    }

    /// Adds the root's cursors in this piece, which is the next source, and gives their total.
    fn start_in(&mut self, piece: &mut WalkedPiece) -> i128 {
        let cursor = |node| Cursor { source: self.sources.len() as u32, node, stack: 0 };
        let root = self.shape.root.as_deref();
        let mut total: i128 = 0;
        if root.is_some_and(|root| self.shape.hides(root)) {
            return total;
        }
        if self.shape.invert {
            for (node, value) in piece.stacks_from(root) {
                self.cursors.push(Cursor { stack: self.stack_values.len() as u32, ..cursor(node) });
                self.stack_values.push(value);
                total = total.saturating_add(value);
            }
        } else {
            for node in root.map_or_else(|| vec![ROOT], |root| piece.calls_of(root)) {
                self.cursors.push(cursor(node));
                total = total.saturating_add(piece.piece.value(piece.piece.total_count(node)));
            }
        }
        total
    }

    /// Makes the node's children, unless it has them.
    fn open(
        &mut self,
        parent: NodeId,
    ) -> Result<impl DoubleEndedIterator<Item = NodeId> + Clone + use<N>, QueryError> {
        let Range { start, end } = std::mem::take(&mut self.nodes[parent].cursors);
        if start != end {
            self.make_children(parent, start as usize..end as usize);
        }
        if self.nodes.len() > MAX_TREE_NODES {
            return Err(too_many_nodes());
        }
        self.memory.at_least(self.nodes.len() * N * NODE_BYTES + size_of_val(&*self.cursors))?;
        Ok(self.nodes[parent].children.clone().map(NodeId))
    }

    /// Adds to the child with this frame. Those from `first` on are `parent`'s children so far.
    #[inline(always)]
    fn add(
        &mut self,
        (parent, first): (NodeId, NodeId),
        frame: FrameId,
        side: usize,
        value: i128,
        next: Option<Cursor>,
    ) {
        if self.last_nodes.len() <= frame.index() {
            self.last_nodes.resize(frame.index() + 1, ROOT);
        }
        let id = &mut self.last_nodes[frame];
        if *id < first {
            *id = self.builder.new_child(parent, frame);
            self.nodes.push(Node::new(frame));
        }
        let child = &mut self.nodes[*id];
        child.values[side] = child.values[side].saturating_add(value);
        if let Some(next) = next {
            child.cursors.end += 1;
            self.found.push((*id, next));
        }
    }

    /// The frame that a piece's function is drawn as below `parent`. `None` if it is passed through.
    #[inline(always)]
    fn frame_below(&mut self, parent: NodeId, source: u32, function: FrameId) -> Option<FrameId> {
        let frame =
            self.sources[source as usize].frame(function, &self.shape, &mut self.builder)?;
        (!self.shape.fold_recursion || frame != self.nodes[parent].frame).then_some(frame)
    }

    fn find_callees(&mut self, family: (NodeId, NodeId), cursor: Cursor, waiting: &mut Vec<Child>) {
        let (piece, source) = (&self.sources[cursor.source as usize].piece, cursor.source);
        match family.0 == ROOT && cursor.node != ROOT {
            // A call of the function that the graph starts from.
            true => waiting.extend(piece.child(cursor.node)),
            false => waiting.extend(piece.children(cursor.node)),
        }
        while let Some(Child { node, function, count, is_leaf }) = waiting.pop() {
            let frame = self.frame_below(family.0, source, function);
            let WalkedPiece { piece, side, .. } = &self.sources[source as usize];
            match frame {
                Some(frame) => {
                    let next = (!is_leaf).then_some(Cursor { node, ..cursor });
                    self.add(family, frame, *side, piece.value(count), next);
                }
                None => waiting.extend(piece.children(node)),
            }
        }
    }

    fn find_caller(
        &mut self,
        family: (NodeId, NodeId),
        Cursor { source, mut node, stack }: Cursor,
    ) {
        while node != ROOT {
            let WalkedPiece { piece, side, parents, .. } = &self.sources[source as usize];
            let (function, side) = (piece.tree().node(node).function, *side);
            node = parents[node];
            if let Some(frame) = self.frame_below(family.0, source, function) {
                let next = (node != ROOT).then_some(Cursor { source, node, stack });
                return self.add(family, frame, side, self.stack_values[stack as usize], next);
            }
        }
    }

    fn make_children(&mut self, parent: NodeId, cursors: Range<usize>) {
        let (first, mut waiting) =
            (NodeId::at(self.nodes.len()), std::mem::take(&mut self.waiting));
        for at in cursors.clone() {
            match self.shape.invert {
                true => self.find_caller((parent, first), self.cursors[at]),
                false => self.find_callees((parent, first), self.cursors[at], &mut waiting),
            }
        }
        self.waiting = waiting;
        // A stack has one caller, so its new cursor fits where the old ones were.
        self.file_cursors(
            first,
            if self.shape.invert { cursors.start } else { self.cursors.len() },
        );
        let children = first.0..self.nodes.len() as u32;
        let (earlier, new) = self.nodes.split_at_mut(first.index());
        let parent = &mut earlier[parent];
        for child in new {
            for side in 0..N {
                parent.values[side] = parent.values[side].saturating_sub(child.values[side]);
                child.width += approximate(child.values[side]) * self.widths_per_value[side];
            }
        }
        parent.children = children;
    }

    /// Gives each node from `first` on, which has only counted them so far, its cursors in one run.
    fn file_cursors(&mut self, first: NodeId, start: usize) {
        let mut end = start as u32;
        for Node { cursors, .. } in &mut self.nodes[first.index()..] {
            (*cursors, end) = (end..end, end + cursors.end);
        }
        self.cursors.resize(self.cursors.len().max(end as usize), Cursor::default());
        for (node, cursor) in self.found.drain(..) {
            let next = &mut self.nodes[node].cursors.end;
            self.cursors[*next as usize] = cursor;
            *next += 1;
        }
    }

    fn everything(&mut self) -> Result<(), QueryError> {
        // Depth first, so that the cursors of a finished subtree can be dropped.
        let mut waiting = vec![(ROOT, self.cursors.len())];
        while let Some((node, cursors)) = waiting.pop() {
            self.cursors.truncate(cursors);
            let children = self.open(node)?;
            waiting.extend(children.rev().map(|child| (child, self.cursors.len())));
        }
        Ok(())
    }

    fn width(&self, node: NodeId) -> f64 {
        self.nodes[node].width
    }

    /// The widths that may be drawn as equal to this one, or in the other order.
    fn near(&self, width: f64) -> Range<f64> {
        width * (1.0 - 1e-9) - self.slack..width * (1.0 + 1e-9) + self.slack
    }

    /// Opens the `budget` widest nodes from `tops` down, and all that tie with the last. A top that
    /// is not flagged, and all below it, are opened alike and not counted.
    fn spend(
        &mut self,
        tops: impl Iterator<Item = (NodeId, bool)>,
        mut budget: usize,
    ) -> Result<(), QueryError> {
        // Floats that are not negative are in the order of their bits.
        let mut widest: BinaryHeap<_> =
            tops.map(|(top, counts)| (self.width(top).to_bits(), top, counts)).collect();
        let mut least = f64::NEG_INFINITY;
        while let Some((_, node, counts)) =
            widest.pop().filter(|(_, node, _)| self.width(*node) >= least)
        {
            if counts && budget == 1 {
                least = self.near(self.width(node)).start;
            }
            budget = budget.saturating_sub(counts.into());
            let children = self.open(node)?.filter(|child| self.width(*child) >= least);
            widest.extend(children.map(|child| (self.width(child).to_bits(), child, counts)));
        }
        Ok(())
    }

    /// Widest first, since what someone zooms into was wide enough to be drawn.
    fn find(&mut self, wanted: u64) -> Result<Option<NodeId>, QueryError> {
        let mut widest = BinaryHeap::from([(0, ROOT, 0)]);
        while let Some((_, node, hash)) = widest.pop() {
            if hash == wanted {
                return Ok(Some(node));
            }
            for child in self.open(node)? {
                let Node { width, frame, .. } = self.nodes[child];
                widest.push((
                    width.to_bits(),
                    child,
                    stack_hash(hash, self.builder.frame_at(frame).name()),
                ));
            }
        }
        Ok(None)
    }

    /// Opens all that the renderer may show, also where it finds the zoom of no use.
    fn outline(&mut self, Outline { max_nodes, zoom }: &Outline) -> Result<(), QueryError> {
        // Growing these would copy them again and again. Room that is never used costs nothing.
        let expected_nodes = (*max_nodes).min(1 << 15) * 16;
        self.nodes.reserve(expected_nodes);
        self.cursors.reserve(expected_nodes * 4);
        let counted = |node| (node, true);
        let tops = self.open(ROOT)?;
        self.spend(tops.map(counted), *max_nodes)?;
        let Some(ZoomId { hash, skipped, .. }) = ZoomId::parse(zoom) else { return Ok(()) };
        let Some(top) = self.find(hash)? else { return Ok(()) };
        let tops = self.open(top)?;
        self.spend(tops.clone().map(counted), *max_nodes)?;

        // Under an `(other)`, the widest few are not drawn, nor perhaps those that tie with them.
        let mut tops: Vec<(NodeId, f64)> = tops.map(|top| (top, self.width(top))).collect();
        tops.sort_unstable_by(|a, b| b.1.total_cmp(&a.1));
        let Some((_, last_skipped)) = skipped.checked_sub(1).and_then(|last| tops.get(last)) else {
            return Ok(());
        };
        let tied = self.near(*last_skipped);
        let drawn = tops.iter().filter(|(_, width)| *width <= tied.end);
        self.spend(drawn.map(|(top, width)| (*top, *width < tied.start)), *max_nodes)
    }

    fn finish(self) -> [CallTree; N] {
        // The trees go on to be drawn.
        self.memory.keep();
        let (tree, positions) = self.builder.finish();
        let mut trees = std::iter::repeat_n(tree, N);
        std::array::from_fn(|side| {
            let mut values = vec![0; positions.len()];
            positions
                .iter()
                .zip(&self.nodes)
                .for_each(|(position, node)| values[*position] = node.values[side]);
            CallTree { tree: trees.next().expect("there is one for each side"), values }
        })
    }
}

/// Converting 128 bits takes a call to a library, and few values need them.
fn approximate(value: i128) -> f64 {
    i64::try_from(value).map_or_else(|_| value as f64, |value| value as f64)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;
    use crate::testing::{Stacks, any_stacks, piece, seeded, totals_by_prefix, unlimited};

    fn walked(sides: &[&[Stacks]], max_nodes: Option<usize>) -> Vec<BTreeMap<String, i128>> {
        let side = |all: &&[Stacks]| Side {
            pieces: all.iter().map(piece).collect(),
            divisor: 1,
            factor: 1.0,
        };
        let outline = max_nodes.map(|max_nodes| Outline { max_nodes, zoom: String::new() });
        let totals = |CallTree { tree, values }| {
            let stack = |node| {
                let names: String =
                    tree.ancestry(node).map(|node| tree.frame(node).name()).collect();
                names.chars().rev().collect()
            };
            NodeId::each(0..values.len())
                .map(stack)
                .zip(tree.subtree_sums(&values))
                .filter(|(_, total)| *total != 0)
                .collect()
        };
        merge(
            sides.iter().map(side).collect(),
            &Shape { outline, ..Shape::default() },
            &unlimited(),
        )
        .unwrap()
        .into_iter()
        .map(totals)
        .collect()
    }

    #[test]
    fn a_function_that_is_second_in_every_piece_can_be_first_in_all() {
        let pieces = [
            vec![("mpx".into(), 7), ("mly".into(), 3)],
            vec![("mly".into(), 6), ("mgz".into(), 6)],
        ];
        let tree = &walked(&[&pieces], Some(2))[0];
        assert_eq!((tree["ml"], tree["mly"], tree["mp"]), (9, 9, 7));
        assert!(!tree.contains_key("mpx") && !tree.contains_key("mgz"));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn each_side_is_the_sum_of_its_pieces(
            before in prop::collection::vec(any_stacks(), 1..4),
            after in prop::collection::vec(any_stacks(), 1..4),
        ) {
            prop_assert_eq!(walked(&[&before, &after], None), [totals_by_prefix(&before), totals_by_prefix(&after)]);
        }

        #[test]
        fn an_outline_has_the_widest_nodes_and_each_is_exact(
            pieces in prop::collection::vec(any_stacks(), 1..5),
            budget in 1..20usize,
        ) {
            let (outline, truth) = (&walked(&[&pieces], Some(budget))[0], totals_by_prefix(&pieces));
            for (stack, total) in outline {
                prop_assert_eq!(*total, truth[stack]);
            }
            let mut widest: Vec<_> = truth.iter().collect();
            widest.sort_by_key(|(_, total)| -**total);
            for (stack, _) in widest.into_iter().take(budget + 1) {
                prop_assert!(outline.contains_key(stack), "{stack} is missing");
            }
        }
    }
}
