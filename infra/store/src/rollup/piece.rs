//! A part of a selection: a function tree, with a weight for each of its columns. No IO.

use std::ops::Range;
use std::sync::Arc;

use flamelake_model::tree::ROOT;
use flamelake_model::{Frame, FrameId, NodeId};

use super::combine::Source;
use super::common_unit;
use super::tree::{FunctionTree, Values};
use crate::cache::Weighed;

/// A running sum is kept after each so many values. Any other is a few steps from one of those.
const STRIDE: usize = 16;

#[derive(Debug, Clone, Copy)]
pub struct Child {
    pub node: NodeId,
    pub function: FrameId,
    /// Its own value and all below it, in the piece's unit.
    pub count: i128,
    pub is_leaf: bool,
}

/// Each column's factor, and the running sums.
enum Sums {
    Narrow(Vec<i64>, Vec<i64>),
    Wide(Vec<i128>, Vec<i128>),
}

pub struct Piece {
    tree: Arc<FunctionTree>,
    weights: Vec<i128>,
    /// With a filter: the tree's, but a value that is left out has a column with no weight.
    column_ids: Option<Vec<u32>>,
    sums: Sums,
    unit: i128,
    is_signed: bool,
}

/// A function's own value, and that with all that it calls. Recursion counts once.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct FunctionCost {
    pub own: i128,
    pub total: i128,
}

impl Piece {
    /// With a weight for each column, and only the values at `kept` nodes.
    pub fn new(tree: Arc<FunctionTree>, weights: &[i128], kept: Option<&[bool]>) -> Self {
        let weighted = || weights.iter().zip(&tree.columns);
        let mut factors = Vec::from_iter(weighted().map(|(weight, column)| match column.size {
            0 => 0,
            _ => weight.saturating_mul(column.unit),
        }));
        let unit = common_unit(factors.iter().copied()).max(1);
        factors.iter_mut().filter(|factor| **factor != 0).for_each(|factor| *factor /= unit);
        let mut size: i128 = 0;
        for (factor, column) in factors.iter().zip(&tree.columns) {
            size = size.saturating_add(factor.saturating_abs().saturating_mul(column.size));
        }
        let is_signed =
            weighted().any(|(weight, column)| *weight < 0 || (*weight > 0 && column.is_signed));

        factors.resize(tree.columns.len() + 1, 0);
        let column_ids = kept.map(|kept| {
            let mut ids = tree.column_ids.clone();
            for (node, _) in NodeId::enumerate(kept).filter(|(_, kept)| !**kept) {
                ids[tree.own_positions(node)].fill(tree.columns.len() as u32);
            }
            ids
        });
        let ids = column_ids.as_ref().unwrap_or(&tree.column_ids);
        let sums = match &tree.values {
            Values::Narrow(values) if size <= i64::MAX.into() => {
                let factors = Vec::from_iter(factors.iter().map(|factor| *factor as i64));
                let (mut sum, mut running) = (0, Vec::with_capacity(ids.len() / STRIDE + 1));
                running.push(0);
                for (ids, values) in ids.chunks_exact(STRIDE).zip(values.chunks_exact(STRIDE)) {
                    sum += narrow_sum(&factors, ids, values);
                    running.push(sum);
                }
                Sums::Narrow(factors, running)
            }
            values => {
                let mut running = vec![0i128];
                for stride in 0..ids.len() / STRIDE {
                    let more =
                        wide_sum(&factors, ids, values, stride * STRIDE..(stride + 1) * STRIDE);
                    running.push(running[stride].saturating_add(more));
                }
                Sums::Wide(factors, running)
            }
        };
        Self { tree, weights: weights.to_vec(), column_ids, sums, unit, is_signed }
    }

    pub fn tree(&self) -> &FunctionTree {
        &self.tree
    }

    pub fn functions(&self) -> &[Frame] {
        &self.tree.functions
    }

    /// A node may then be narrower than its children.
    pub fn is_signed(&self) -> bool {
        self.is_signed
    }

    #[inline]
    pub fn value(&self, count: i128) -> i128 {
        match (i64::try_from(count), i64::try_from(self.unit)) {
            (Ok(count), Ok(unit)) => i128::from(count) * i128::from(unit),
            _ => count.saturating_mul(self.unit),
        }
    }

    #[inline(always)]
    fn ids(&self) -> &[u32] {
        self.column_ids.as_ref().unwrap_or(&self.tree.column_ids)
    }

    #[inline(always)]
    fn add_up(&self, positions: Range<usize>) -> i128 {
        match (&self.sums, &self.tree.values) {
            (Sums::Narrow(factors, _), Values::Narrow(values)) => {
                narrow_sum(factors, &self.ids()[positions.clone()], &values[positions]).into()
            }
            (Sums::Wide(factors, _), values) => wide_sum(factors, self.ids(), values, positions),
            (Sums::Narrow(..), Values::Wide(_)) => 0,
        }
    }

    #[inline(always)]
    fn count(&self, positions: Range<usize>) -> i128 {
        let (first, last) = (positions.start.div_ceil(STRIDE), positions.end / STRIDE);
        if first >= last {
            return self.add_up(positions);
        }
        let middle = match &self.sums {
            Sums::Narrow(_, running) => (running[last] - running[first]).into(),
            Sums::Wide(_, running) => running[last].saturating_sub(running[first]),
        };
        let head = self.add_up(positions.start..first * STRIDE);
        middle.saturating_add(head).saturating_add(self.add_up(last * STRIDE..positions.end))
    }

    /// In the piece's unit.
    #[inline]
    pub fn own_count(&self, node: NodeId) -> i128 {
        self.count(self.tree.own_positions(node))
    }

    /// In the piece's unit.
    pub fn total_count(&self, node: NodeId) -> i128 {
        self.count(self.tree.positions(node..self.tree.nodes[node].end))
    }

    /// `None` if it has no value in or below it, as far as its total tells.
    #[inline(always)]
    pub fn child(&self, node: NodeId) -> Option<Child> {
        let stored = self.tree.nodes[node];
        let count = self.count(self.tree.positions(node..stored.end));
        let is_leaf = stored.end.0 == node.0 + 1;
        (count != 0 || self.is_signed).then_some(Child {
            node,
            function: stored.function,
            count,
            is_leaf,
        })
    }

    #[inline(always)]
    pub fn children(&self, parent: NodeId) -> impl Iterator<Item = Child> {
        self.tree.children(parent).filter_map(|node| self.child(node))
    }

    /// One for each function, and a last one for values without a stack. The own values of the
    /// functions that `hidden` marks go to their callers.
    pub fn costs(&self, hidden: &[bool]) -> Vec<FunctionCost> {
        let without_stack = self.functions().len();
        let mut costs = vec![FunctionCost::default(); without_stack + 1];
        costs[without_stack].own = self.own_count(ROOT);
        // For each function, where its outermost call that is still open ends.
        let mut open_until = vec![ROOT; without_stack];
        // The open nodes that are not hidden: where each ends, and its function.
        let mut path: Vec<(NodeId, usize)> = Vec::new();
        let mut node = NodeId(1);
        while node.index() < self.tree.node_count() {
            let stored = self.tree.nodes[node];
            let (positions, mut function) =
                (self.tree.positions(node..stored.end), stored.function.index());
            if positions.is_empty() {
                node = stored.end;
                continue;
            }
            while path.pop_if(|(end, _)| *end <= node).is_some() {}
            if hidden.get(function) == Some(&true) {
                function = path.last().map_or(without_stack, |(_, caller)| *caller);
            } else {
                path.extend((!hidden.is_empty()).then_some((stored.end, function)));
                if open_until[function] <= node {
                    let total = self.count(positions);
                    if total == 0 && !self.is_signed {
                        node = stored.end;
                        continue;
                    }
                    costs[function].total = costs[function].total.saturating_add(total);
                    open_until[function] = stored.end;
                }
            }
            costs[function].own = costs[function].own.saturating_add(self.own_count(node));
            node.0 += 1;
        }
        costs[without_stack].total = costs[without_stack].own;
        for cost in &mut costs {
            *cost = FunctionCost { own: self.value(cost.own), total: self.value(cost.total) };
        }
        costs
    }

    /// Per column, the sum of its values that are kept, with no weight.
    pub fn column_sums(&self) -> Vec<i128> {
        let mut sums = vec![0i128; self.tree.columns.len() + 1];
        for (position, id) in self.ids().iter().enumerate() {
            sums[*id as usize] = sums[*id as usize].saturating_add(self.tree.values.at(position));
        }
        sums.iter().zip(&self.tree.columns).map(|(sum, of)| sum.saturating_mul(of.unit)).collect()
    }

    /// To [combine](super::combine) it into this column.
    pub fn as_source(&self, column: u32) -> Source<'_> {
        let targets = self.weights.iter().map(|weight| Some((column, *weight))).collect();
        Source { tree: &self.tree, column_ids: self.ids(), targets }
    }

    pub fn memory_bytes(&self) -> usize {
        let own_ids = self.column_ids.as_ref().map_or(0, |ids| size_of_val(&**ids));
        self.tree.memory_bytes() + own_ids + self.ids().len() + 32 * self.weights.len()
    }
}

/// The caller knows that it cannot overflow.
#[inline(always)]
fn narrow_sum(factors: &[i64], ids: &[u32], values: &[i64]) -> i64 {
    ids.iter().zip(values).map(|(id, value)| factors[*id as usize] * value).sum()
}

fn wide_sum(factors: &[i128], ids: &[u32], values: &Values, positions: Range<usize>) -> i128 {
    let mut sum: i128 = 0;
    for position in positions {
        sum = sum.saturating_add(match factors[ids[position] as usize] {
            0 => 0,
            1 => values.at(position),
            factor => values.at(position).saturating_mul(factor),
        });
    }
    sum
}
