//! A flame graph's nodes, within a budget.

use std::cmp::Ordering;

use flamelake_model::tree::ROOT;
use flamelake_model::{NodeId, Tree};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::merged::{label, whole_values};
use crate::{Basis, Comparison, DiffRow, Merged, Overflow, Summary, TopRow, ZoomId};

const ROOT_LABEL: &str = "total";
const OTHER_LABEL: &str = "(other)";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FlameGraph {
    pub summary: Summary,
    /// Depth first, under one root. Empty when nothing matched.
    pub nodes: Vec<FlameNode>,
    /// With `table`: every function of the selection, as in a top table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub rows: Option<Vec<TopRow>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DiffFlameGraph {
    pub base: Summary,
    pub summary: Summary,
    pub basis: Basis,
    /// Over the stacks of both sides. Empty when either matched nothing.
    pub nodes: Vec<FlameNode>,
    /// With `table`: every function of both sides, as in a diff.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub rows: Option<Vec<DiffRow>>,
    /// With `table`: the few functions that account for the change, the best first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub causes: Option<Vec<String>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FlameNode {
    /// The same for the same stack in any graph. As `zoom`, it gives the detail below this node.
    #[schema(value_type = String)]
    pub id: ZoomId,
    /// The root is 0.
    pub level: u32,
    pub name: String,
    #[serde(rename = "self")]
    pub own: i64,
    pub total: i64,
    /// Only in a diff.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub base_self: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub base_total: Option<i64>,
    /// It stands for the siblings that the node budget left out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub other: bool,
    /// How wide to draw it: sizes without their signs, and in a diff both sides together.
    pub width: f64,
}

/// Of the node with this name below that of `callers`. The root's is 0.
pub fn stack_hash(callers: u64, name: &str) -> u64 {
    extend_hash(callers, xxh3_64(name.as_bytes()))
}

fn extend_hash(callers: u64, frame: u64) -> u64 {
    xxh3_64_with_seed(&frame.to_le_bytes(), callers) >> 16
}

impl Merged {
    /// Shows the `max_nodes` largest nodes. Each has the value that it has in the whole tree.
    pub fn flame_graph(&self, max_nodes: usize) -> Result<FlameGraph, Overflow> {
        self.zoomed_flame_graph(max_nodes, "")
    }

    /// Spends the whole budget below the node with this id. Above it come only its callers. An id
    /// that is not in this tree gives the whole graph.
    pub fn zoomed_flame_graph(&self, max_nodes: usize, zoom: &str) -> Result<FlameGraph, Overflow> {
        let side = Side::new(&self.tree.tree, &self.tree.values, self.divisor, 1.0)?;
        let nodes =
            self.summary.total.map(|_| nodes(&self.tree.tree, &side, None, max_nodes, zoom));
        Ok(FlameGraph {
            summary: self.summary.clone(),
            nodes: nodes.unwrap_or_default(),
            rows: None,
        })
    }
}

impl Comparison {
    /// The budget applies to both sides together, so a node is never cut from only one.
    pub fn flame_graph(&self, max_nodes: usize) -> Result<DiffFlameGraph, Overflow> {
        self.zoomed_flame_graph(max_nodes, "")
    }

    /// As [`Merged::zoomed_flame_graph`].
    pub fn zoomed_flame_graph(
        &self,
        max_nodes: usize,
        zoom: &str,
    ) -> Result<DiffFlameGraph, Overflow> {
        let Self { base, current, basis } = self;
        let (tree, [base_values, values]) = base.tree.align(&current.tree);
        let base_side = Side::new(&tree, &base_values, base.divisor, basis.base_factor)?;
        let side = Side::new(&tree, &values, current.divisor, basis.factor)?;
        let nodes =
            self.has_both_sides().then(|| nodes(&tree, &side, Some(&base_side), max_nodes, zoom));
        Ok(DiffFlameGraph {
            base: base.summary.clone(),
            summary: current.summary.clone(),
            basis: basis.clone(),
            nodes: nodes.unwrap_or_default(),
            rows: None,
            causes: None,
        })
    }
}

struct Side {
    own: Vec<i64>,
    totals: Vec<i64>,
    widths: Vec<f64>,
}

impl Side {
    fn new(tree: &Tree, values: &[i128], divisor: i128, factor: f64) -> Result<Self, Overflow> {
        let own = whole_values(values, divisor)?;
        // No sum of whole values can overflow.
        let (mut totals, mut sizes) = (own.clone(), Vec::from_iter(own.iter().map(|v| v.abs())));
        for node in tree.nodes().rev() {
            let (parent, total, size) = (tree.parent(node), totals[node], sizes[node]);
            totals[parent] += total;
            sizes[parent] += size;
        }
        let widths = sizes.into_iter().map(|size| size as f64 * factor).collect();
        Ok(Self { own, totals, widths })
    }
}

/// A tree with its values, on the way to a list of nodes.
struct FlameTree<'a> {
    tree: &'a Tree,
    side: &'a Side,
    base: Option<&'a Side>,
    /// Per node, a hash of its stack.
    hashes: Vec<u64>,
}

/// The part that the budget is spent on: `top`'s children, without the `skipped` widest.
struct Zoom {
    top: NodeId,
    skipped: usize,
    children: Vec<NodeId>,
}

impl<'a> FlameTree<'a> {
    fn new(tree: &'a Tree, side: &'a Side, base: Option<&'a Side>) -> Self {
        let frames: Vec<u64> = tree.frames().iter().map(|f| xxh3_64(label(f).as_bytes())).collect();
        let mut hashes = vec![0; tree.node_count()];
        for node in tree.nodes() {
            let (callers, frame) = (tree.parent(node).index(), tree.frame_id(node).index());
            hashes[node] = extend_hash(hashes[callers], frames[frame]);
        }
        Self { tree, side, base, hashes }
    }

    fn width(&self, node: NodeId) -> f64 {
        self.side.widths[node] + self.base.map_or(0.0, |base| base.widths[node])
    }

    /// A parent is no narrower than its child and has a smaller id, so it comes first.
    fn widest_first(&self, a: &NodeId, b: &NodeId) -> Ordering {
        self.width(*b).total_cmp(&self.width(*a)).then(a.cmp(b))
    }

    fn zoom(&self, id: &str) -> Zoom {
        let id = ZoomId::parse(id);
        let hash = id.map(|id| id.hash);
        let is_meant = |node: &NodeId| Some(self.hashes[*node]) == hash && self.width(*node) > 0.0;
        let found = NodeId::each(0..self.tree.node_count()).find(is_meant);
        let top = found.unwrap_or(ROOT);
        let is_child = |node: &NodeId| self.tree.parent(*node) == top && self.width(*node) > 0.0;
        let mut children: Vec<NodeId> = self.tree.nodes().filter(is_child).collect();
        children.sort_unstable_by(|a, b| self.widest_first(a, b));
        let skipped =
            found.and(id).map(|id| id.skipped).filter(|n| *n < children.len()).unwrap_or(0);
        Zoom { top, skipped, children: children.split_off(skipped) }
    }

    fn node(&self, node: NodeId, level: u32) -> FlameNode {
        let at = node.index();
        FlameNode {
            id: ZoomId { hash: self.hashes[at], skipped: 0, is_other: false },
            level,
            name: if node == ROOT { ROOT_LABEL.to_owned() } else { label(self.tree.frame(node)) },
            own: self.side.own[at],
            total: self.side.totals[at],
            base_self: self.base.map(|base| base.own[at]),
            base_total: self.base.map(|base| base.totals[at]),
            other: false,
            width: self.width(node),
        }
    }

    /// An `(other)` that is yet to be given its nodes.
    fn other(&self, parent: NodeId, shown_siblings: usize, level: u32) -> FlameNode {
        let zero = self.base.map(|_| 0);
        FlameNode {
            id: ZoomId { hash: self.hashes[parent], skipped: shown_siblings, is_other: true },
            level,
            name: OTHER_LABEL.to_owned(),
            own: 0,
            total: 0,
            base_self: zero,
            base_total: zero,
            other: true,
            width: 0.0,
        }
    }

    fn add(&self, other: &mut FlameNode, node: NodeId) {
        other.total += self.side.totals[node];
        let base = self.base.map(|base| base.totals[node]);
        other.base_total = other.base_total.zip(base).map(|(sum, more)| sum + more);
        other.width += self.width(node);
    }
}

fn nodes(
    tree: &Tree,
    side: &Side,
    base: Option<&Side>,
    max_nodes: usize,
    zoom: &str,
) -> Vec<FlameNode> {
    let source = FlameTree::new(tree, side, base);
    let Zoom { top, skipped, children } = source.zoom(zoom);
    let mut inside = vec![false; tree.node_count()];
    children.iter().for_each(|child| inside[*child] = true);
    for node in tree.nodes() {
        inside[node] |= inside[tree.parent(node)] && source.width(node) > 0.0;
    }
    let mut largest: Vec<NodeId> = tree.nodes().filter(|node| inside[*node]).collect();
    if largest.len() > max_nodes {
        largest.select_nth_unstable_by(max_nodes, |a, b| source.widest_first(a, b));
        largest.truncate(max_nodes);
    }
    // For each node that is shown, how many of its children are.
    let mut shown: Vec<Option<u32>> = vec![None; tree.node_count()];
    largest.iter().for_each(|node| shown[*node] = Some(0));
    shown[top] = Some(skipped as u32);
    for node in largest {
        shown[tree.parent(node)].iter_mut().for_each(|count| *count += 1);
    }

    let callers = tree.ancestry(top).chain([ROOT]).map(|node| source.node(node, tree.depth(node)));
    let mut nodes: Vec<FlameNode> = callers.collect();
    nodes.reverse();
    // An `(other)` that is zoomed into stays, as the parent of what it stood for.
    let shift = u32::from(skipped > 0);
    if skipped > 0 {
        let mut other = source.other(top, skipped, tree.depth(top) + 1);
        children.iter().for_each(|child| source.add(&mut other, *child));
        nodes.push(other);
    }
    // For each open parent, its cut children so far. They are written after its shown ones.
    let mut others: Vec<FlameNode> = Vec::new();
    let closed =
        |other: FlameNode| FlameNode { own: other.total, base_self: other.base_total, ..other };
    for node in tree.nodes().filter(|node| inside[*node]) {
        let (parent, level) = (tree.parent(node), tree.depth(node) + shift);
        let Some(siblings) = shown[parent] else { continue };
        nodes.extend(std::iter::from_fn(|| others.pop_if(|other| other.level > level)).map(closed));
        if shown[node].is_some() {
            nodes.push(source.node(node, level));
            continue;
        }
        let open = others.pop_if(|earlier| earlier.level == level);
        let mut other = open.unwrap_or_else(|| source.other(parent, siblings as usize, level));
        source.add(&mut other, node);
        others.push(other);
    }
    nodes.extend(others.into_iter().rev().map(closed));
    nodes
}
