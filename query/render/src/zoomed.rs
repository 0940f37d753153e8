//! Cuts an export down to the part of a flame graph that is zoomed into.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use flamelake_model::tree::{NodeId, ROOT};
use flamelake_model::{CallTree, Frame};

use crate::merged::label;
use crate::{LabelledValues, Merged, Overflow, ZoomId, stack_hash};

/// Per node, whether it lies within the zoom. `None` if the tree has no such stack.
///
/// An export may tell frames apart more finely than the graph did, so several nodes can have one id.
fn within(tree: &CallTree, id: ZoomId, name_of: fn(&Frame) -> String) -> Option<Vec<bool>> {
    let CallTree { tree, values } = tree;
    let names = Vec::from_iter(tree.frames().iter().map(name_of));
    let sizes = tree.subtree_sums(&Vec::from_iter(values.iter().map(|value| value.abs())));
    let mut hashes = vec![0; tree.node_count()];
    let mut callees: BTreeMap<u64, (i128, NodeId)> = BTreeMap::new();
    for node in tree.nodes() {
        let callers = hashes[tree.parent(node)];
        let hash = stack_hash(callers, &names[tree.frame_id(node)]);
        hashes[node] = hash;
        if callers == id.hash {
            callees.entry(hash).or_insert((0, node)).0 += sizes[node];
        }
    }
    if !hashes.contains(&id.hash) {
        return None;
    }
    let mut tops = BTreeSet::from([id.hash]);
    if (1..callees.len()).contains(&id.skipped) {
        let mut callees = Vec::from_iter(callees);
        callees.sort_by_key(|(_, (size, first))| (Reverse(*size), *first));
        tops = callees[id.skipped..].iter().map(|(hash, _)| *hash).collect();
    }
    let mut inside = vec![tops.contains(&hashes[ROOT]); tree.node_count()];
    for node in tree.nodes() {
        inside[node] = inside[tree.parent(node)] || tops.contains(&hashes[node]);
    }
    Some(inside)
}

impl Merged {
    /// Keeps only the stacks through the node with this id, in a graph that was drawn `by_line` or
    /// by name. An id that is not in this tree keeps all, as in the graph.
    pub fn keep_zoomed(
        &mut self,
        zoom: &str,
        by_line: bool,
        labelled: Option<&mut LabelledValues>,
    ) -> Result<(), Overflow> {
        let name_of = if by_line { label } else { |frame: &Frame| frame.name().to_owned() };
        let Some(inside) = ZoomId::parse(zoom).and_then(|id| within(&self.tree, id, name_of))
        else {
            return Ok(());
        };
        for (value, is_inside) in self.tree.values.iter_mut().zip(&inside) {
            *value *= i128::from(*is_inside);
        }
        if let Some(labelled) = labelled {
            labelled.values.retain(|(node, ..)| inside[*node]);
        }
        self.summary.notes.push("This is only the part that was zoomed into.".to_owned());
        self.summary.set_total(self.tree.total(), self.divisor)
    }
}
