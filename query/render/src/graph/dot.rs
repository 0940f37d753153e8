//! The call graph in Graphviz's language.

use std::fmt::Write;

use crate::Merged;

fn quoted(text: &str) -> String {
    let text = text.replace(char::is_control, " ").replace('\\', "\\\\").replace('"', "\\\"");
    // Graphviz reads HTML entities even in plain labels.
    text.replace('&', "&amp;")
}

impl Merged {
    /// Draws the `max_nodes` functions with the largest totals.
    pub fn dot(&self, max_nodes: usize) -> String {
        let graph = self.call_graph(max_nodes);
        let mut dot = format!(
            "digraph flamelake {{\n  label=\"{}\";\n  labelloc=t;\n  fontname=\"sans-serif\";\n  \
             node [shape=box, style=filled, fontname=\"sans-serif\"];\n  edge [fontname=\"sans-serif\"];\n",
            quoted(&graph.summary.headline())
        );
        for (at, node) in graph.nodes.iter().enumerate() {
            let [own, total] = graph.costs(node).map(|line| quoted(&line));
            let _ = writeln!(
                dot,
                "  n{at} [label=\"{}\\n{own}\\n{total}\", fontsize={:.0}, fillcolor=\"0.07 {:.2} 1\"];",
                quoted(&node.label()),
                10.0 + 24.0 * node.self_share.abs().sqrt(),
                0.05 + 0.6 * node.total_share.abs(),
            );
        }
        for edge in &graph.edges {
            let _ = writeln!(
                dot,
                "  n{} -> n{} [label=\" {}\", penwidth={:.1}, style={}];",
                edge.caller,
                edge.callee,
                quoted(&graph.amount(edge.value)),
                1.0 + 5.0 * edge.share.abs(),
                if edge.residual { "dashed" } else { "solid" },
            );
        }
        dot + "}\n"
    }
}
