//! One type of one block, by function and ready to be added up. No IO.
//!
//! A rollup is made from the block's files when a query first needs it, and lives only in memory.
//! Blocks never change, so it cannot go stale. It knows nothing of lines or sample labels.

mod digest;
pub mod piece;

use std::hint::select_unpredictable;
use std::ops::{Add, AddAssign, Mul};

pub use digest::Digest;
use flamelake_model::tree::{Edge, ROOT};
use flamelake_model::{Frame, FrameId, NodeId, Tree, pool};

use crate::block::{ProfileRow, RowId, Samples};
use crate::cache::Weighed;

/// Marks the last of a node's children.
const LAST: u32 = 1 << 31;

/// Siblings are neighbours and come after their parent, so a walk from the top reads little.
#[derive(Debug, Clone, Copy)]
pub struct Node {
    /// With [`LAST`].
    frame: u32,
    /// The root's id if there is none.
    pub first_child: NodeId,
}

impl Node {
    pub fn frame(self) -> FrameId {
        FrameId(self.frame & !LAST)
    }

    pub fn is_last(self) -> bool {
        self.frame & LAST != 0
    }
}

#[derive(Debug)]
pub struct Rollup {
    /// With a name and nothing else.
    frames: Vec<Frame>,
    nodes: Vec<Node>,
    /// Per row of the block's `profiles`, what its values are multiplied by.
    scales: Vec<i64>,
    /// Where each row's part of `small` starts, and where the last ends.
    starts: Vec<usize>,
    small: Vec<(NodeId, u32)>,
    /// The values that do not fit there, in the same scale.
    others: Vec<(RowId, NodeId, i64)>,
}

/// Per node, the total of itself and its later siblings. A parent then reads one number, where a
/// loop over its children would be mispredicted at every other node.
#[derive(Debug)]
pub struct Totals {
    /// Every total is a whole number of these, such as of ticks.
    pub unit: i64,
    counts: Counts,
}

#[derive(Debug)]
enum Counts {
    Narrow(Vec<i64>),
    Wide(Vec<i128>),
}

impl Totals {
    /// A node's own value and all below it, in units.
    #[inline]
    pub fn count(&self, id: NodeId, node: Node) -> i128 {
        let later = if node.is_last() { 0 } else { self.with_later_siblings(NodeId(id.0 + 1)) };
        self.with_later_siblings(id) - later
    }

    #[inline]
    fn with_later_siblings(&self, node: NodeId) -> i128 {
        match &self.counts {
            Counts::Narrow(counts) => counts[node].into(),
            Counts::Wide(counts) => counts[node],
        }
    }
}

/// The greatest common divisor, or 1 if that does not fit or there is none.
pub fn common_unit(numbers: impl Iterator<Item = i128>) -> i64 {
    let divisor = numbers.map(i128::unsigned_abs).fold(0, |mut divisor, mut number| {
        while divisor != 0 {
            (number, divisor) = (divisor, number % divisor);
        }
        number
    });
    i64::try_from(divisor).unwrap_or(1).max(1)
}

impl Rollup {
    pub fn new(tree: &Tree, rows: &[ProfileRow], samples: &[Samples]) -> Self {
        let samples = || samples.iter().flat_map(|piece| &piece.rows);
        let mut used = vec![false; tree.node_count()];
        samples().for_each(|sample| used[sample.node] = true);
        let (frames, nodes, places) = by_function(tree, &tree.leads_to(used));

        let scales: Vec<i64> = rows.iter().map(|row| row.scale.max(1)).collect();
        let mut starts = vec![0; rows.len() + 1];
        samples().for_each(|sample| starts[sample.row.index() + 1] += 1);
        (1..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
        let (mut next, mut others) = (starts.clone(), Vec::new());
        let mut small = vec![(ROOT, 0); starts[rows.len()]];
        for sample in samples() {
            let (row, node) = (sample.row.index(), places[sample.node]);
            let value = sample.value / scales[row];
            match u32::try_from(value) {
                Ok(value) => small[next[row]] = (node, value),
                Err(_) => others.push((sample.row, node, value)),
            }
            next[row] += 1;
        }
        Self { frames, nodes, scales, starts, small, others }
    }

    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    /// With the root.
    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    #[inline]
    pub fn node(&self, id: NodeId) -> Node {
        self.nodes[id]
    }

    /// A node's children, given its [`Node::first_child`].
    fn siblings(&self, first: NodeId) -> impl Iterator<Item = (NodeId, Node)> + Clone {
        let mut next = first;
        std::iter::from_fn(move || {
            let id = Some(next).filter(|id| *id != ROOT)?;
            let node = self.node(id);
            next = if node.is_last() { ROOT } else { NodeId(id.0 + 1) };
            Some((id, node))
        })
    }

    /// Parents first.
    pub fn edges(&self) -> impl Iterator<Item = Edge> + Clone {
        let parents = NodeId::each(0..self.nodes.len());
        parents.flat_map(|parent| {
            let children = self.siblings(self.node(parent).first_child);
            children.map(move |(node, child)| Edge { node, parent, frame: child.frame() })
        })
    }

    pub fn has_negative_values(&self) -> bool {
        self.others.iter().any(|(.., value)| *value < 0)
    }

    fn samples_of(&self, row: usize) -> &[(NodeId, u32)] {
        &self.small[self.starts[row]..self.starts[row + 1]]
    }

    /// Per row, the sum of the samples at `kept` nodes.
    pub fn row_sums(&self, kept: &[bool]) -> Vec<i128> {
        let sum = |(row, scale): (usize, &i64)| {
            let kept = self.samples_of(row).iter().filter(|(node, _)| kept[*node]);
            i128::from(kept.map(|(_, value)| u64::from(*value)).sum::<u64>()) * i128::from(*scale)
        };
        let mut sums: Vec<i128> = self.scales.iter().enumerate().map(sum).collect();
        for (row, _, value) in self.others.iter().filter(|(_, node, _)| kept[*node]) {
            sums[*row] += i128::from(*value) * i128::from(self.scales[*row]);
        }
        sums
    }

    /// With a weight for each row, and only the samples at `kept` nodes.
    pub fn totals(&self, weights: &[i128], kept: Option<&[bool]>) -> Totals {
        // A row's values add up to less than 2⁶³, and a block's weights to less than 2⁶⁴.
        let factors =
            weights.iter().zip(&self.scales).map(|(weight, scale)| weight * i128::from(*scale));
        let unit = common_unit(factors.clone().filter(|factor| *factor != 0));
        let in_units = |factor| if factor == 0 { 0 } else { factor / i128::from(unit) };
        let factors: Vec<i128> = factors.map(in_units).collect();
        let weighted = factors.iter().enumerate().filter(|(_, factor)| **factor != 0);
        let of_small = weighted.map(|(row, factor)| {
            let sum: u64 = self.samples_of(row).iter().map(|(_, value)| u64::from(*value)).sum();
            i128::from(sum.max(1)).saturating_mul(factor.abs())
        });
        let of_others = self.others.iter().map(|(row, _, value)| {
            i128::from(*value).saturating_mul(factors[*row]).saturating_abs()
        });
        let counts =
            match of_small.chain(of_others).fold(0, i128::saturating_add) <= i64::MAX.into() {
                true => Counts::Narrow(self.add_up(&factors, kept, |wide| wide as i64)),
                false => Counts::Wide(self.add_up(&factors, kept, |wide| wide)),
            };
        Totals { unit, counts }
    }

    fn add_up<T>(&self, factors: &[i128], kept: Option<&[bool]>, narrow: fn(i128) -> T) -> Vec<T>
    where
        T: Copy + Default + AddAssign + Add<Output = T> + Mul<Output = T> + From<u32>,
    {
        let mut totals = vec![T::default(); self.nodes.len()];
        for (row, factor) in factors.iter().enumerate().filter(|(_, factor)| **factor != 0) {
            let factor = narrow(*factor);
            for (node, value) in self.samples_of(row) {
                totals[*node] += T::from(*value) * factor;
            }
        }
        for (row, node, value) in &self.others {
            totals[*node] += narrow(i128::from(*value) * factors[*row]);
        }
        for (total, _) in
            totals.iter_mut().zip(kept.unwrap_or_default()).filter(|(_, kept)| !**kept)
        {
            *total = T::default();
        }
        let (zero, of_root) = (T::default(), std::mem::take(&mut totals[ROOT]));
        let mut later = zero;
        for (at, node) in self.nodes.iter().enumerate().rev() {
            later = totals[at]
                + totals[node.first_child]
                + select_unpredictable(node.is_last(), zero, later);
            totals[at] = later;
        }
        totals[ROOT] += of_root;
        totals
    }
}

impl Weighed for Rollup {
    fn memory_bytes(&self) -> usize {
        let frames =
            self.frames.iter().map(|frame| size_of_val(frame) + frame.name().len()).sum::<usize>();
        let lists = size_of_val(&*self.small) + size_of_val(&*self.others);
        frames + lists + size_of_val(&*self.nodes) + 16 * self.scales.len()
    }
}

/// The `needed` nodes of a tree with each function's lines made one, and where each of them went.
fn by_function(tree: &Tree, needed: &[bool]) -> (Vec<Frame>, Vec<Node>, Vec<NodeId>) {
    // Frames are sorted by name first.
    let functions = || tree.frames().chunk_by(|a, b| a.name() == b.name());
    let names: Vec<&str> = functions().map(|lines| lines[0].name()).collect();
    let ids = functions().zip(0..).flat_map(|(lines, id)| lines.iter().map(move |_| FrameId(id)));
    let function_of: Vec<FrameId> = ids.collect();
    let mut sizes = vec![1; tree.node_count()];
    tree.nodes().rev().for_each(|node| sizes[tree.parent(node)] += sizes[node]);

    let mut nodes = vec![Node { frame: LAST, first_child: ROOT }];
    let mut places = vec![ROOT; tree.node_count()];
    // The old nodes that are still to be opened. Those of one new node are neighbours.
    let mut waiting = vec![ROOT];
    let mut children: Vec<(FrameId, NodeId)> = Vec::new();
    while let Some(parent) = waiting.last().map(|old| places[*old]) {
        while let Some(old) = waiting.pop_if(|old| places[*old] == parent) {
            let mut child = NodeId(old.0 + 1);
            while child.0 < old.0 + sizes[old] {
                if needed[child] {
                    children.push((function_of[tree.frame_id(child)], child));
                }
                child.0 += sizes[child];
            }
        }
        if children.is_empty() {
            continue;
        }
        children.sort_unstable();
        nodes[parent].first_child = NodeId::at(nodes.len());
        for lines in children.chunk_by(|a, b| a.0 == b.0) {
            lines.iter().for_each(|(_, old)| places[*old] = NodeId::at(nodes.len()));
            nodes.push(Node { frame: lines[0].0.0, first_child: ROOT });
        }
        if let Some(last) = nodes.last_mut() {
            last.frame |= LAST;
        }
        waiting.extend(children.drain(..).rev().map(|(_, old)| old));
    }
    nodes.shrink_to_fit();
    let frames =
        pool::named(&names).into_iter().map(|function| Frame { function, line: 0, inlined: false });
    (frames.collect(), nodes, places)
}
