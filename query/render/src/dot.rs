//! The call graph, in Graphviz's language: one box per function, wherever it is called from.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;

use flamelake_schemas::FrameId;

use crate::merged::label;
use crate::top::costs;
use crate::{Merged, units};

/// Calls below this share of the total are not drawn.
const SMALLEST_EDGE: f64 = 0.001;

/// The caller, then the callee.
type Call = (FrameId, FrameId);

#[derive(Default)]
struct Edge {
    value: i128,
    times_on_path: u32,
    /// Somewhere the caller calls the callee itself, not through functions that are left out.
    direct: bool,
}

fn quoted(text: &str) -> String {
    let text = text.replace(char::is_control, " ").replace('\\', "\\\\").replace('"', "\\\"");
    // Graphviz reads HTML entities even in plain labels.
    text.replace('&', "&amp;")
}

impl Merged {
    /// Draws the `max_nodes` functions with the largest totals.
    pub fn dot(&self, max_nodes: usize) -> String {
        let (tree, values) = (&self.tree.tree, &self.tree.values);
        let costs = costs(tree, values);
        let mut drawn: Vec<usize> =
            (0..tree.frames().len()).filter(|at| costs[*at].total != 0).collect();
        drawn.sort_by_key(|at| Reverse(costs[*at].total.unsigned_abs()));
        drawn.truncate(max_nodes);
        let mut is_drawn = vec![false; tree.frames().len()];
        drawn.iter().for_each(|at| is_drawn[*at] = true);

        let size: f64 = values.iter().map(|value| value.unsigned_abs() as f64).sum();
        let share = |value: i128| value as f64 / size;
        let amount =
            |value: i128| units::amount(value as f64 / self.divisor as f64, &self.summary.unit);
        let mut dot = format!(
            "digraph flamelake {{\n  label=\"{}\";\n  labelloc=t;\n  fontname=\"sans-serif\";\n  \
             node [shape=box, style=filled, fontname=\"sans-serif\"];\n  edge [fontname=\"sans-serif\"];\n",
            quoted(&self.summary.headline())
        );
        for at in drawn {
            let (own, total) = (costs[at].own, costs[at].total);
            let _ = writeln!(
                dot,
                "  n{at} [label=\"{}\\nself {} ({})\\ntotal {} ({})\", fontsize={:.0}, fillcolor=\"0.07 {:.2} 1\"];",
                quoted(&label(&tree.frames()[at])),
                quoted(&amount(own)),
                units::percent(share(own)),
                quoted(&amount(total)),
                units::percent(share(total)),
                10.0 + 24.0 * share(own).abs().sqrt(),
                0.05 + 0.6 * share(total).abs(),
            );
        }
        for ((caller, callee), edge) in self.edges(&is_drawn) {
            if share(edge.value).abs() >= SMALLEST_EDGE {
                let _ = writeln!(
                    dot,
                    "  n{caller} -> n{callee} [label=\" {}\", penwidth={:.1}, style={}];",
                    quoted(&amount(edge.value)),
                    1.0 + 5.0 * share(edge.value).abs(),
                    if edge.direct { "solid" } else { "dashed" },
                );
            }
        }
        dot + "}\n"
    }

    /// Like a function's total, a call counts once per stack.
    fn edges(&self, is_drawn: &[bool]) -> BTreeMap<Call, Edge> {
        let tree = &self.tree.tree;
        let subtrees = tree.subtree_sums(&self.tree.values);
        let mut edges: BTreeMap<_, Edge> = BTreeMap::new();
        // The drawn frames on the way to this node: depth, frame, and the call that led there.
        let mut path: Vec<(u32, FrameId, Option<Call>)> = Vec::new();
        for node in tree.nodes() {
            let (depth, frame) = (tree.depth(node), tree.frame_id(node));
            while let Some((.., call)) = path.pop_if(|step| step.0 >= depth) {
                call.and_then(|call| edges.get_mut(&call))
                    .into_iter()
                    .for_each(|edge| edge.times_on_path -= 1);
            }
            if !is_drawn[frame as usize] {
                continue;
            }
            let caller = path.last().filter(|step| step.1 != frame).map(|step| (step.0, step.1));
            if let Some((caller_depth, caller)) = caller {
                let edge = edges.entry((caller, frame)).or_default();
                if edge.times_on_path == 0 {
                    edge.value = edge.value.saturating_add(subtrees[node as usize]);
                }
                edge.times_on_path += 1;
                edge.direct |= caller_depth + 1 == depth;
            }
            path.push((depth, frame, caller.map(|(_, caller)| (caller, frame))));
        }
        edges
    }
}
