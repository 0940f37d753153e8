//! A rollup's tables of each function's and each line's own value and total. No IO.

use std::sync::Arc;

use flamelake_model::tree::ROOT;
use flamelake_model::{Frame, FrameId, Function, NodeId, Tree};
use foldhash::HashMap;

use super::{FunctionCost, FunctionTree, Node, Piece, Values, common_unit, frames_named};

/// Joins a line's function, file and number into one name.
const SEPARATOR: char = '\0';

/// The line that a function of a rollup's `lines` stands for.
pub fn line_of(joined: &Frame) -> Frame {
    let mut parts = joined.name().rsplitn(3, SEPARATOR);
    let [line, file, name] = [(); 3].map(|()| parts.next().unwrap_or_default());
    let function = Function { name: name.to_owned(), file: file.to_owned(), ..Function::default() };
    Frame { line: line.parse().unwrap_or(0), ..Frame::new(function) }
}

/// Each line of a block's frames as if it were a function.
pub(super) struct Lines {
    names: Vec<Frame>,
    of_frame: Vec<FrameId>,
}

impl Lines {
    pub fn new(tree: &Tree) -> Self {
        let (mut ids, mut names, mut of_frame) = (HashMap::default(), Vec::new(), Vec::new());
        for Frame { function, line, .. } in tree.frames() {
            of_frame.push(*ids.entry((&function.name, &function.file, line)).or_insert_with(
                || {
                    names.push(format!(
                        "{}{SEPARATOR}{}{SEPARATOR}{line}",
                        function.name, function.file
                    ));
                    FrameId::at(names.len() - 1)
                },
            ));
        }
        Self { names: frames_named(&Vec::from_iter(names.iter().map(String::as_str))), of_frame }
    }

    /// `by_line` is [`FunctionTree::of_block`] of the same tree.
    pub fn name(&self, tree: &Tree, mut by_line: FunctionTree) -> FunctionTree {
        for node in tree.nodes() {
            by_line.nodes[node].function = self.of_frame[tree.frame_id(node)];
        }
        FunctionTree { functions: self.names.clone(), ..by_line }
    }
}

/// Laid out as [`super::Rollup::functions`]. Each group has a weight for each column of the tree.
pub(super) fn table(tree: &Arc<FunctionTree>, groups: &[Vec<i128>]) -> FunctionTree {
    let costs = |weights: &Vec<i128>| Piece::new(tree.clone(), weights, None).costs(&[]);
    let costs: Vec<Vec<FunctionCost>> = groups.iter().map(costs).collect();
    let unit =
        |own: &Vec<FunctionCost>| common_unit(own.iter().flat_map(|cost| [cost.own, cost.total]));
    let units: Vec<i128> = costs.iter().flat_map(|own| [unit(own).max(1); 2]).collect();

    let (count, mut functions, mut nodes) = (tree.functions().len(), Vec::new(), Vec::new());
    let (mut column_ids, mut values) = (Vec::new(), Values::Narrow(Vec::new()));
    // The cost of what has no stack comes last, and goes to the root.
    for at in [count].into_iter().chain(0..count) {
        let first_value = column_ids.len();
        let own = costs.iter().flat_map(|of_group| [of_group[at].own, of_group[at].total]);
        for (column, value) in (0..).zip(own).filter(|(_, value)| *value != 0) {
            column_ids.push(column);
            values.push(value / units[column as usize]);
        }
        if at == count || column_ids.len() > first_value {
            let function = if at == count { FrameId::NONE } else { FrameId::at(functions.len()) };
            functions.extend(tree.functions().get(at).cloned());
            nodes.push(Node {
                function,
                end: NodeId::at(nodes.len() + 1),
                first_value: first_value as u32,
            });
        }
    }
    nodes[ROOT].end = NodeId::at(nodes.len());
    FunctionTree::new(functions, nodes, column_ids, values, &units)
}
