//! Decides the call graph: one node per function, wherever it is called from.
//!
//! DOT and SVG are two drawings of it, and change no value.

mod dot;
mod names;
mod svg;

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use flamelake_model::FrameId;
use serde::{Deserialize, Serialize};
pub use svg::{MAX_DRAWN_EDGES, MAX_DRAWN_NODES};
use utoipa::ToSchema;

use crate::top::{costs, place};
use crate::{Merged, Summary, units};

/// Calls below this share of the total are left out.
const SMALLEST_EDGE: f64 = 0.001;

/// Values are those of the whole selection, whatever is left out. An average keeps its fraction.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CallGraph {
    pub summary: Summary,
    /// How many functions there are before any limit.
    pub functions: usize,
    /// How many calls join the nodes, with those too small to be listed.
    pub calls: usize,
    /// Largest total first, without regard to sign.
    pub nodes: Vec<CallNode>,
    /// Largest first, without regard to sign. None joins a node to itself.
    pub edges: Vec<CallEdge>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CallNode {
    pub function: String,
    /// Only when functions are split by line.
    pub file: Option<String>,
    pub line: Option<i64>,
    #[serde(rename = "self")]
    pub own: f64,
    /// With all that it calls. Recursion counts once.
    pub total: f64,
    /// Of all values, taken without their signs: 1 is everything.
    pub self_share: f64,
    pub total_share: f64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CallEdge {
    /// A position in `nodes`.
    pub caller: usize,
    /// A position in `nodes`.
    pub callee: usize,
    /// Of the stacks that hold this call. Recursion counts once.
    pub value: f64,
    pub share: f64,
    /// Whether every such call goes through functions that are left out.
    pub residual: bool,
}

/// The caller, then the callee.
type Call = (FrameId, FrameId);

#[derive(Default)]
struct Tally {
    value: i128,
    times_on_path: u32,
    /// Somewhere the caller calls the callee itself, not through functions that are left out.
    direct: bool,
}

impl CallNode {
    fn label(&self) -> String {
        let file = self.file.as_deref().unwrap_or_default();
        crate::merged::located(&self.function, file, self.line.unwrap_or(0))
    }
}

impl CallGraph {
    fn amount(&self, value: f64) -> String {
        units::amount(value, &self.summary.unit)
    }

    /// A line for the node's own value, and one for its total.
    fn costs(&self, node: &CallNode) -> [String; 2] {
        [("self", node.own, node.self_share), ("total", node.total, node.total_share)].map(
            |(what, value, share)| {
                format!("{what} {} ({})", self.amount(value), units::percent(share))
            },
        )
    }
}

impl Merged {
    /// Keeps the `max_nodes` functions with the largest totals.
    pub fn call_graph(&self, max_nodes: usize) -> CallGraph {
        let (tree, values) = (&self.tree.tree, &self.tree.values);
        let costs = costs(tree, values);
        let mut kept: Vec<usize> =
            (0..tree.frames().len()).filter(|at| costs[*at].total != 0).collect();
        let functions = kept.len();
        kept.sort_by_key(|at| Reverse(costs[*at].total.unsigned_abs()));
        kept.truncate(max_nodes);
        let mut positions = vec![None; tree.frames().len()];
        kept.iter().enumerate().for_each(|(position, at)| positions[*at] = Some(position));

        let size: f64 = values.iter().map(|value| value.unsigned_abs() as f64).sum();
        let share = |value: i128| value as f64 / size;
        let divided = |value: i128| value as f64 / self.divisor as f64;
        let node = |at: usize| {
            let ((function, file, line), cost) = (place(tree.frames(), at), costs[at]);
            CallNode {
                function,
                file,
                line,
                own: divided(cost.own),
                total: divided(cost.total),
                self_share: share(cost.own),
                total_share: share(cost.total),
            }
        };
        let edge = |((caller, callee), tally): (&Call, &Tally)| {
            Some(CallEdge {
                caller: positions[*caller]?,
                callee: positions[*callee]?,
                value: divided(tally.value),
                share: share(tally.value),
                residual: !tally.direct,
            })
        };
        let calls = self.calls(&positions);
        let mut edges: Vec<_> = calls.iter().filter_map(edge).collect();
        edges.sort_by(|a, b| b.value.abs().total_cmp(&a.value.abs()));
        // A function keeps its largest caller, however small, or it would pass for a root.
        let mut called = vec![false; kept.len()];
        edges.retain(|edge| {
            let largest = !std::mem::replace(&mut called[edge.callee], true);
            edge.share.abs() >= SMALLEST_EDGE || (largest && edge.value != 0.0)
        });
        let nodes = kept.into_iter().map(node).collect();
        CallGraph { summary: self.summary.clone(), functions, calls: calls.len(), nodes, edges }
    }

    /// Like a function's total, a call counts once per stack.
    fn calls(&self, positions: &[Option<usize>]) -> BTreeMap<Call, Tally> {
        let tree = &self.tree.tree;
        let subtrees = tree.subtree_sums(&self.tree.values);
        let mut calls: BTreeMap<_, Tally> = BTreeMap::new();
        // The kept frames on the way to this node: depth, frame, and the call that led there.
        let mut path: Vec<(u32, FrameId, Option<Call>)> = Vec::new();
        for node in tree.nodes() {
            let (depth, frame) = (tree.depth(node), tree.frame_id(node));
            while let Some((.., call)) = path.pop_if(|step| step.0 >= depth) {
                call.and_then(|call| calls.get_mut(&call))
                    .into_iter()
                    .for_each(|tally| tally.times_on_path -= 1);
            }
            if positions[frame].is_none() {
                continue;
            }
            let caller = path.last().filter(|step| step.1 != frame).map(|step| (step.0, step.1));
            if let Some((caller_depth, caller)) = caller {
                let tally = calls.entry((caller, frame)).or_default();
                if tally.times_on_path == 0 {
                    tally.value = tally.value.saturating_add(subtrees[node]);
                }
                tally.times_on_path += 1;
                tally.direct |= caller_depth + 1 == depth;
            }
            path.push((depth, frame, caller.map(|(_, caller)| (caller, frame))));
        }
        calls
    }
}
