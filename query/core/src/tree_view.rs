//! Turns a merged tree into an answer: its shape, its total, and the notes that explain it.

use std::sync::Arc;

use flamelake_api::QueryError;
use flamelake_api::query::{DiffQuery, Shape, StackFilter, TreeQuery};
use flamelake_model::measure::{BLOCK_COUNT, BLOCK_DELAY, MUTEX_COUNT, MUTEX_DELAY};
use flamelake_model::selector::Matcher;
use flamelake_model::tree::ROOT;
use flamelake_model::{CallTree, Frame, TreeBuilder};
use flamelake_render::{Comparison, Merged, Summary, units};
use flamelake_store::rollup::FOLDED;

use crate::limits::{MAX_TREE_NODES, NODE_BYTES, too_many_nodes};
use crate::memory::{Memory, Reservation};
use crate::select::history::{COMPARED_PARTS, History, Reading};
use crate::select::{SelectedProfiles, Weights};

pub struct TreeView {
    /// All but the total and its rate.
    pub summary: Summary,
    pub divisor: i128,
    pub shape: Shape,
    /// What the tree would add up to without the filters.
    whole: i128,
    matchers: Vec<Matcher>,
    stacks: StackFilter,
    history: Option<History>,
}

/// Folds recursion, inverts and roots a tree whose frames are as the shape wants them.
pub fn turned(
    mut tree: CallTree,
    shape: &Shape,
    memory: &Arc<dyn Memory>,
) -> Result<CallTree, QueryError> {
    let _copy = Reservation::new(
        memory,
        if shape.is_upright() { 0 } else { tree.values.len() * NODE_BYTES / 2 },
    )?;
    if shape.fold_recursion {
        tree = tree.without_recursion();
    }
    if shape.invert {
        // It can be as large as all its stacks laid end to end.
        let ends = tree.tree.nodes().filter(|node| tree.values[*node] != 0);
        let largest = ends.map(|node| tree.tree.depth(node) as usize).sum::<usize>() + 1;
        let nodes = largest.min(MAX_TREE_NODES).min(memory.room() / NODE_BYTES);
        let room = Reservation::new(memory, nodes * NODE_BYTES)?;
        let Some(inverted) = tree.inverted(nodes) else {
            memory.grow(if nodes < MAX_TREE_NODES { usize::MAX / 2 } else { 0 })?;
            return Err(too_many_nodes());
        };
        drop(room);
        memory.grow(inverted.values.len() * NODE_BYTES / 2)?;
        tree = inverted;
    }
    if let Some(root) = &shape.root {
        tree = tree.rooted_at(root);
    }
    Ok(tree)
}

/// Both trees, with the subtrees that are small in both folded as history folds them.
pub fn folded_alike([base, current]: [CallTree; 2]) -> [CallTree; 2] {
    let (tree, values) = base.align(&current);
    let sizes = values
        .each_ref()
        .map(|own| tree.subtree_sums(&Vec::from_iter(own.iter().map(|value| value.abs()))));
    let mut builder = TreeBuilder::default();
    let (mut places, mut is_folded) =
        (vec![ROOT; tree.node_count()], vec![false; tree.node_count()]);
    let folded = builder.frame(&Frame::named(FOLDED));
    for node in tree.nodes() {
        let parent = tree.parent(node);
        let is_large = sizes.iter().any(|sizes| sizes[node] > sizes[ROOT] / COMPARED_PARTS);
        is_folded[node] = is_folded[parent] || !is_large;
        places[node] = match is_folded[parent] {
            true => places[parent],
            false => {
                let frame = if is_large { builder.frame(tree.frame(node)) } else { folded };
                builder.child(places[parent], frame)
            }
        };
    }
    let (tree, positions) = builder.finish();
    values.map(|old| {
        let mut values = vec![0i128; tree.node_count()];
        for (place, value) in places.iter().zip(old) {
            values[positions[*place]] = values[positions[*place]].saturating_add(value);
        }
        CallTree { tree: tree.clone(), values }
    })
}

impl TreeView {
    pub fn new(selected: &SelectedProfiles, weights: &Weights, query: &TreeQuery) -> Self {
        Self {
            summary: selected.summary.clone(),
            divisor: weights.divisor,
            shape: query.shape.clone(),
            whole: selected.whole_total(weights),
            matchers: selected.sample_matchers.clone(),
            stacks: query.filter.clone(),
            history: selected.history,
        }
    }

    pub fn has_history(&self) -> bool {
        self.history.is_some()
    }

    pub fn has_folded_history(&self) -> bool {
        self.history.is_some_and(|history| history.is_folded())
    }

    /// For a tree that is [`turned`] already.
    pub fn describe(&self, tree: CallTree) -> Result<Merged, QueryError> {
        let is_as_stored =
            self.shape.is_upright() && self.shape.hide.is_empty() && self.stacks.is_empty();
        let reading = if is_as_stored { Reading::Nodes } else { Reading::Functions };
        let is_empty = tree.values.iter().all(|value| *value == 0);
        let summary = self.summary_with(tree.total(), is_empty, reading)?;
        Ok(Merged { tree, divisor: self.divisor, summary })
    }

    pub fn summary_with(
        &self,
        total: i128,
        is_empty: bool,
        reading: Reading,
    ) -> Result<Summary, QueryError> {
        let mut summary = self.summary.clone();
        summary.set_total(total, self.divisor)?;
        if let Some(history) = &self.history {
            history.describe(&mut summary, reading);
        }
        if summary.profiles > 0 {
            summary.notes.extend(self.note(total, is_empty));
        }
        Ok(summary)
    }

    fn note(&self, total: i128, is_empty: bool) -> Option<String> {
        let Self { matchers, stacks, .. } = self;
        let whole = units::amount(self.whole as f64 / self.divisor as f64, &self.summary.unit);
        let contention = [MUTEX_DELAY, MUTEX_COUNT, BLOCK_DELAY, BLOCK_COUNT]
            .contains(&self.summary.type_name.as_str());
        match (is_empty, self.whole == 0 || (matchers.is_empty() && stacks.is_empty())) {
            (true, true) if contention => Some(
                "The profiles hold no samples. Go records contention only after \
                 runtime.SetMutexProfileFraction or runtime.SetBlockProfileRate."
                    .to_owned(),
            ),
            (true, true) => Some("The profiles hold no samples.".to_owned()),
            (true, false) => {
                let focus =
                    stacks.focus.iter().map(|pattern| format!("focus {}", pattern.describe()));
                let ignore =
                    stacks.ignore.iter().map(|pattern| format!("ignore {}", pattern.describe()));
                let filters: Vec<_> =
                    matchers.iter().map(ToString::to_string).chain(focus).chain(ignore).collect();
                Some(format!("Of {whole}, no sample passes {}.", filters.join(" and ")))
            }
            (false, false) if total != self.whole => {
                let share = units::percent(total as f64 / self.whole as f64);
                Some(format!("The filters keep {share} of {whole}; shares are of what is kept."))
            }
            (false, _) => None,
        }
    }
}

/// Refuses sides that cannot be compared, and notes those that overlap.
pub fn check_sides(
    query: &DiffQuery,
    base: &TreeView,
    current: &mut TreeView,
) -> Result<(), QueryError> {
    Comparison::check(&base.summary, &current.summary).map_err(QueryError::Invalid)?;
    let (ours, theirs) = (&query.current.selection, &query.base);
    if base.summary.selector == current.summary.selector
        && ours.range.intersect(theirs.range).is_some()
    {
        let note = match ours.range == theirs.range {
            true => "Both sides are the same; give the baseline its own selector or times.",
            false => {
                "The two windows overlap: a time that the baseline is not given is the other side's."
            }
        };
        current.summary.notes.push(note.to_owned());
    }
    Ok(())
}
