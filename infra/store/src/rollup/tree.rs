//! A call tree by function, with values in columns. No IO.
//!
//! A column is a profile of a block, or an hour of some instances in a rollup. Nodes are in
//! pre-order, and values are in the order of their nodes. So a subtree's values are one range, and
//! its total for any choice of columns needs no walk.

use std::ops::Range;

use flamelake_model::tree::{Edge, ROOT};
use flamelake_model::{Frame, FrameId, NodeId, Tree, pool};

use super::combine::{Source, combine};
use crate::block::{ProfileRow, Samples};
use crate::cache::Weighed;

/// Stands for the small subtrees that history has folded.
pub const FOLDED: &str = "(other)";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Node {
    /// The root's means nothing.
    pub function: FrameId,
    /// The first node that is not below it.
    pub end: NodeId,
    /// The position of its first value.
    pub first_value: u32,
}

/// A gauge's are times nanoseconds, and may need the room.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Values {
    Narrow(Vec<i64>),
    Wide(Vec<i128>),
}

impl Values {
    #[inline(always)]
    pub fn at(&self, position: usize) -> i128 {
        match self {
            Self::Narrow(values) => values[position].into(),
            Self::Wide(values) => values[position],
        }
    }

    #[inline]
    pub fn push(&mut self, value: i128) {
        match (&mut *self, i64::try_from(value)) {
            (Self::Narrow(values), Ok(value)) => values.push(value),
            (Self::Wide(values), _) => values.push(value),
            (Self::Narrow(values), Err(_)) => {
                *self =
                    Self::Wide(values.iter().map(|one| i128::from(*one)).chain([value]).collect())
            }
        }
    }
}

/// What a column's values have in common.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Column {
    /// Its values are whole numbers of this, such as of ticks.
    pub unit: i128,
    /// Their sum, without signs.
    pub size: i128,
    pub is_signed: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FunctionTree {
    /// With a name and nothing else.
    pub(crate) functions: Vec<Frame>,
    /// And one more, which says where the last one's values end.
    pub(crate) nodes: Vec<Node>,
    /// For each value.
    pub(crate) column_ids: Vec<u32>,
    pub(crate) values: Values,
    pub(crate) columns: Vec<Column>,
}

pub(crate) fn frames_named(names: &[&str]) -> Vec<Frame> {
    let functions = pool::named(names).into_iter();
    functions.map(|function| Frame { function, line: 0, inlined: false }).collect()
}

impl FunctionTree {
    /// `nodes` lacks the one at the end, and each of `column_ids` is a position in `units`.
    pub(crate) fn new(
        functions: Vec<Frame>,
        mut nodes: Vec<Node>,
        column_ids: Vec<u32>,
        values: Values,
        units: &[i128],
    ) -> Self {
        let (end, first_value) = (NodeId::at(nodes.len() + 1), column_ids.len() as u32);
        nodes.push(Node { function: FrameId::NONE, end, first_value });
        let mut columns =
            Vec::from_iter(units.iter().map(|&unit| Column { unit, size: 0, is_signed: false }));
        for (position, id) in column_ids.iter().enumerate() {
            let (column, value) = (&mut columns[*id as usize], values.at(position));
            column.size = column.size.saturating_add(value.saturating_abs());
            column.is_signed |= value < 0;
        }
        Self { functions, nodes, column_ids, values, columns }
    }

    /// With a column for each of the block's rows. It has a node for each line, so siblings may be one
    /// function. A walk adds those up as it goes, and [`combine`] makes them one node.
    pub fn of_block(tree: &Tree, rows: &[ProfileRow], samples: &[Samples]) -> Self {
        // Frames are sorted by name first.
        let functions = || tree.frames().chunk_by(|a, b| a.name() == b.name());
        let names: Vec<&str> = functions().map(|lines| lines[0].name()).collect();
        let mut function_of = Vec::with_capacity(tree.frames().len());
        for (function, lines) in FrameId::enumerate(functions()) {
            function_of.extend(lines.iter().map(|_| function));
        }
        let leaf = |node: NodeId| Node {
            function: if node == ROOT { FrameId::NONE } else { function_of[tree.frame_id(node)] },
            end: NodeId(node.0 + 1),
            first_value: 0,
        };
        let mut nodes: Vec<Node> = Vec::with_capacity(tree.node_count() + 1);
        nodes.extend(NodeId::each(0..tree.node_count()).map(leaf));
        for node in tree.nodes().rev() {
            let parent = tree.parent(node);
            nodes[parent].end = nodes[parent].end.max(nodes[node].end);
        }

        // Each node's counter starts at the end of its values, and goes back to their start.
        let samples = || samples.iter().flat_map(|piece| &piece.rows);
        samples().for_each(|sample| nodes[sample.node].first_value += 1);
        let mut count = 0;
        for node in &mut nodes {
            count += node.first_value;
            node.first_value = count;
        }
        let scales: Vec<i64> = rows.iter().map(|row| row.scale.max(1)).collect();
        let (mut column_ids, mut values) = (vec![0; count as usize], vec![0; count as usize]);
        for sample in samples() {
            let position = &mut nodes[sample.node].first_value;
            *position -= 1;
            let scale = scales[sample.row];
            column_ids[*position as usize] = sample.row.0;
            values[*position as usize] =
                if scale == 1 { sample.value } else { sample.value / scale };
        }
        let units = Vec::from_iter(scales.into_iter().map(i128::from));
        Self::new(frames_named(&names), nodes, column_ids, Values::Narrow(values), &units)
    }

    pub fn functions(&self) -> &[Frame] {
        &self.functions
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// With the root.
    pub fn node_count(&self) -> usize {
        self.nodes.len() - 1
    }

    #[inline(always)]
    pub fn node(&self, id: NodeId) -> Node {
        self.nodes[id]
    }

    /// Its nodes and values.
    pub fn weight(&self) -> u64 {
        (self.nodes.len() + self.column_ids.len()) as u64
    }

    /// The positions of the values of these nodes.
    #[inline(always)]
    pub(crate) fn positions(&self, nodes: Range<NodeId>) -> Range<usize> {
        self.nodes[nodes.start].first_value as usize..self.nodes[nodes.end].first_value as usize
    }

    #[inline(always)]
    pub(crate) fn own_positions(&self, node: NodeId) -> Range<usize> {
        self.positions(node..NodeId(node.0 + 1))
    }

    /// Each of the node's own values, with its column.
    pub fn own_values(&self, node: NodeId) -> impl Iterator<Item = (u32, i128)> {
        self.own_positions(node).map(|position| {
            let column = self.column_ids[position];
            (column, self.values.at(position).saturating_mul(self.columns[column as usize].unit))
        })
    }

    #[inline(always)]
    pub fn children(&self, parent: NodeId) -> impl Iterator<Item = NodeId> + Clone {
        let end = self.nodes[parent].end;
        let within = move |node: NodeId| (node < end).then_some(node);
        std::iter::successors(within(NodeId(parent.0 + 1)), move |node| {
            within(self.nodes[*node].end)
        })
    }

    /// Parents first.
    pub fn edges(&self) -> impl Iterator<Item = Edge> + Clone {
        NodeId::each(0..self.node_count()).flat_map(move |parent| {
            let edge = move |node| Edge { node, parent, frame: self.nodes[node].function };
            self.children(parent).map(edge)
        })
    }

    /// Puts [`FOLDED`] in place of each subtree that has no more than one of `parts` parts of any
    /// column. Also gives each column's largest such subtree: no node is short by more than that.
    pub fn folded(mut self, parts: i128) -> (Self, Vec<i128>) {
        let limits = Vec::from_iter(self.columns.iter().map(|column| column.size / parts));
        let (mut sizes, mut largest) = (vec![0; limits.len()], vec![0; limits.len()]);
        let folded = FrameId::at(self.functions.len());
        self.functions.extend(frames_named(&[FOLDED]));

        let mut nodes = vec![self.nodes[ROOT]];
        // The open nodes: each one's new id, and where it ended in the old tree.
        let (mut path, mut next) = (vec![(ROOT, self.nodes[ROOT].end)], NodeId(1));
        while let Some(&(open, end)) = path.last() {
            if next >= end {
                nodes[open].end = NodeId::at(nodes.len());
                path.pop();
                continue;
            }
            let node = self.nodes[next];
            let (positions, mut is_large) = (self.positions(next..node.end), false);
            let mut read = positions.start..positions.start;
            while read.end < positions.end && !is_large {
                let column = self.column_ids[read.end] as usize;
                sizes[column] =
                    self.values.at(read.end).saturating_abs().saturating_add(sizes[column]);
                is_large = sizes[column] > limits[column];
                read.end += 1;
            }
            for column in &self.column_ids[read] {
                let (column, size) =
                    (*column as usize, std::mem::take(&mut sizes[*column as usize]));
                largest[column] =
                    if is_large { largest[column] } else { size.max(largest[column]) };
            }
            if is_large {
                path.push((NodeId::at(nodes.len()), node.end));
                nodes.push(node);
                next.0 += 1;
            } else {
                nodes.push(Node { function: folded, end: NodeId::at(nodes.len() + 1), ..node });
                next = node.end;
            }
        }
        nodes.extend(self.nodes.last());
        self.nodes = nodes;

        for (size, column) in largest.iter_mut().zip(&self.columns) {
            *size = size.saturating_mul(column.unit);
        }
        let targets = (0..limits.len() as u32).map(|column| Some((column, 1))).collect();
        (combine(&[Source::new(&self, targets)], limits.len()), largest)
    }
}

impl Weighed for FunctionTree {
    fn memory_bytes(&self) -> usize {
        let values = match &self.values {
            Values::Narrow(values) => size_of_val(&**values),
            Values::Wide(values) => size_of_val(&**values),
        };
        // Names are shared with other trees.
        let lists = size_of_val(&*self.functions) + size_of_val(&*self.columns);
        values + lists + size_of_val(&*self.nodes) + size_of_val(&*self.column_ids)
    }
}
