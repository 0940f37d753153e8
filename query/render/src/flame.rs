//! A flame graph's nodes, within a budget.

use flamelake_schemas::tree::ROOT;
use flamelake_schemas::{NodeId, Tree};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::merged::{label, whole_values};
use crate::{Basis, Comparison, Merged, Overflow, Summary};

const ROOT_LABEL: &str = "total";
const OTHER_LABEL: &str = "(other)";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FlameGraph {
    pub summary: Summary,
    /// Depth first, under one root. Empty when nothing matched.
    pub nodes: Vec<FlameNode>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DiffFlameGraph {
    pub base: Summary,
    pub summary: Summary,
    pub basis: Basis,
    /// Over the stacks of both sides. Empty when either matched nothing.
    pub nodes: Vec<FlameNode>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FlameNode {
    /// The root is 0.
    pub level: u32,
    pub name: String,
    #[serde(rename = "self")]
    pub own: i64,
    pub total: i64,
    /// Only in a diff.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base_self: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base_total: Option<i64>,
    /// It stands for the siblings that the node budget left out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub other: bool,
    /// How wide to draw it: sizes without their signs, and in a diff both sides together.
    pub width: f64,
}

impl Merged {
    /// Shows the `max_nodes` largest nodes. Each has the value that it has in the whole tree.
    pub fn flame_graph(&self, max_nodes: usize) -> Result<FlameGraph, Overflow> {
        let side = Side::new(&self.tree.tree, &self.tree.values, self.divisor, 1.0)?;
        let nodes = self.summary.total.map(|_| nodes(&self.tree.tree, &side, None, max_nodes));
        Ok(FlameGraph { summary: self.summary.clone(), nodes: nodes.unwrap_or_default() })
    }
}

impl Comparison {
    /// The budget applies to both sides together, so a node is never cut from only one.
    pub fn flame_graph(&self, max_nodes: usize) -> Result<DiffFlameGraph, Overflow> {
        let Self { base, current, basis } = self;
        let (tree, [base_values, values]) = base.tree.align(&current.tree);
        let base_side = Side::new(&tree, &base_values, base.divisor, basis.base_factor)?;
        let side = Side::new(&tree, &values, current.divisor, basis.factor)?;
        let nodes = self.has_both_sides().then(|| nodes(&tree, &side, Some(&base_side), max_nodes));
        Ok(DiffFlameGraph {
            base: base.summary.clone(),
            summary: current.summary.clone(),
            basis: basis.clone(),
            nodes: nodes.unwrap_or_default(),
        })
    }
}

struct Side {
    own: Vec<i64>,
    totals: Vec<i128>,
    widths: Vec<f64>,
}

impl Side {
    fn new(tree: &Tree, values: &[i128], divisor: i128, factor: f64) -> Result<Self, Overflow> {
        let own = whole_values(values, divisor)?;
        let sums = |of: fn(i128) -> i128| {
            tree.subtree_sums(&own.iter().map(|v| of((*v).into())).collect::<Vec<_>>())
        };
        let widths = sums(i128::abs).into_iter().map(|size| size as f64 * factor).collect();
        Ok(Self { totals: sums(|value| value), widths, own })
    }
}

fn nodes(tree: &Tree, side: &Side, base: Option<&Side>, max_nodes: usize) -> Vec<FlameNode> {
    let width =
        |node: NodeId| side.widths[node as usize] + base.map_or(0.0, |b| b.widths[node as usize]);
    let mut largest: Vec<NodeId> = tree.nodes().filter(|node| width(*node) > 0.0).collect();
    if largest.len() > max_nodes {
        // A parent is no narrower than its child and has a smaller id, so it is chosen first.
        largest.select_nth_unstable_by(max_nodes, |a, b| {
            width(*b).total_cmp(&width(*a)).then(a.cmp(b))
        });
        largest.truncate(max_nodes);
    }
    let mut shown = vec![false; tree.node_count()];
    largest.iter().chain([&ROOT]).for_each(|node| shown[*node as usize] = true);

    let flame_node = |node: NodeId, name: String| FlameNode {
        level: tree.depth(node),
        name,
        own: side.own[node as usize],
        total: side.totals[node as usize] as i64,
        base_self: base.map(|base| base.own[node as usize]),
        base_total: base.map(|base| base.totals[node as usize] as i64),
        other: false,
        width: width(node),
    };
    let mut nodes = vec![flame_node(ROOT, ROOT_LABEL.to_owned())];
    // For each open parent, its cut children so far. They are written after its shown ones.
    let mut others: Vec<FlameNode> = Vec::new();
    for node in tree.nodes().filter(|node| shown[tree.parent(*node) as usize] && width(*node) > 0.0)
    {
        let level = tree.depth(node);
        nodes.extend(std::iter::from_fn(|| others.pop_if(|other| other.level > level)));
        if shown[node as usize] {
            nodes.push(flame_node(node, label(tree.frame(node))));
            continue;
        }
        let mut other = flame_node(node, OTHER_LABEL.to_owned());
        if let Some(earlier) = others.pop_if(|earlier| earlier.level == level) {
            other.total += earlier.total;
            other.base_total = other.base_total.zip(earlier.base_total).map(|(a, b)| a + b);
            other.width += earlier.width;
        }
        others.push(FlameNode {
            own: other.total,
            base_self: other.base_total,
            other: true,
            ..other
        });
    }
    nodes.extend(others.into_iter().rev());
    nodes
}
