//! Turns a merged tree into an answer: its shape, its total, and the notes that explain it.

use flamelake_api::QueryError;
use flamelake_api::query::{DiffQuery, Shape, StackFilter, TreeQuery};
use flamelake_model::CallTree;
use flamelake_model::measure::{BLOCK_COUNT, BLOCK_DELAY, MUTEX_COUNT, MUTEX_DELAY};
use flamelake_model::selector::Matcher;
use flamelake_render::{Comparison, Merged, Summary, units};

use crate::limits::{MAX_TREE_NODES, too_many_nodes};
use crate::select::{RowAddress, SelectedProfiles};

pub struct TreeView {
    /// All but the total and its rate.
    pub summary: Summary,
    pub divisor: i128,
    pub shape: Shape,
    /// What the tree would add up to without the filters.
    whole: i128,
    matchers: Vec<Matcher>,
    stacks: StackFilter,
}

impl TreeView {
    /// With the weight of each profile that has to be read.
    pub fn new(selected: &SelectedProfiles, query: &TreeQuery) -> (Self, Vec<(RowAddress, i128)>) {
        let (weights, divisor) = selected.weights();
        let mut whole = 0i128;
        for (address, weight) in &weights {
            whole = whole.saturating_add(i128::from(selected.loaded.row(*address).total) * weight);
        }
        let view = Self {
            summary: selected.summary.clone(),
            divisor,
            shape: query.shape.clone(),
            whole,
            matchers: selected.sample_matchers.clone(),
            stacks: query.filter.clone(),
        };
        (view, weights)
    }

    pub fn describe(&self, mut tree: CallTree) -> Result<Merged, QueryError> {
        if self.shape.fold_recursion {
            tree = tree.without_recursion();
        }
        if self.shape.invert {
            tree = tree.inverted(MAX_TREE_NODES).ok_or_else(too_many_nodes)?;
        }
        if let Some(root) = &self.shape.root {
            tree = tree.rooted_at(root);
        }
        let summary =
            self.summary_with(tree.total(), tree.values.iter().all(|value| *value == 0))?;
        Ok(Merged { tree, divisor: self.divisor, summary })
    }

    pub fn summary_with(&self, total: i128, is_empty: bool) -> Result<Summary, QueryError> {
        let mut summary = self.summary.clone();
        summary.set_total(total, self.divisor)?;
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
