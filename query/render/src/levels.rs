//! A flame graph in Pyroscope's form: a row of numbers for each depth, with parents found by position.

use flamelake_formats::pyroscope::reply::{FlameGraph, Level};
use foldhash::HashMap;

use crate::{FlameNode, Overflow};

/// Grafana knows the nodes that stand for others by this name.
const OTHER: &str = "other";

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum LevelsError {
    #[error(
        "these profiles hold negative values, which this protocol cannot draw; see them in Flamelake's own UI"
    )]
    Negative,
    #[error(transparent)]
    Overflow(#[from] Overflow),
}

/// Where each side has got to on one level.
#[derive(Default, Clone, Copy)]
struct Cursor {
    /// The end of the last node written.
    written: i64,
    /// The start of the open parent's next child.
    next: i64,
}

/// With a baseline, that is the left side.
pub fn levels(nodes: &[FlameNode]) -> Result<FlameGraph, LevelsError> {
    let mut graph = FlameGraph::default();
    let mut names: HashMap<&str, i64> = HashMap::default();
    let mut cursors = vec![[Cursor::default(); 2]];
    for node in nodes {
        let level = node.level as usize;
        graph.levels.resize(graph.levels.len().max(level + 1), Level::default());
        cursors.resize(cursors.len().max(level + 2), Default::default());
        let sides = node.base_total.zip(node.base_self).into_iter().chain([(node.total, node.own)]);
        for (side, (total, own)) in sides.enumerate() {
            if total < 0 || own < 0 {
                return Err(LevelsError::Negative);
            }
            let Cursor { written, next: start } = cursors[level][side];
            graph.levels[level].values.extend([start - written, total, own]);
            graph.max_self = graph.max_self.max(own);
            cursors[level][side] = Cursor { written: start + total, next: start + total };
            cursors[level + 1][side].next = start + own;
        }
        let name = if node.other { OTHER } else { &node.name };
        graph.levels[level].values.push(*names.entry(name).or_insert_with(|| {
            graph.names.push(name.to_owned());
            graph.names.len() as i64 - 1
        }));
    }
    if let Some(root) = nodes.first() {
        graph.total = root.total.checked_add(root.base_total.unwrap_or(0)).ok_or(Overflow)?;
        (graph.left_ticks, graph.right_ticks) =
            root.base_total.map_or((0, 0), |left| (left, root.total));
    }
    Ok(graph)
}
