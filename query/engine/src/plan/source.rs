//! Where a selection's stacks come from. This is where rollups, samples or workers are chosen.

use std::sync::Arc;

use flamelake_api::QueryError;
use flamelake_api::query::TreeQuery;
use flamelake_core::select::SelectedProfiles;
use flamelake_core::select::rolled::{Need, Wanted};
use flamelake_core::tree_view::TreeView;
use flamelake_model::CallTree;
use tokio::sync::OnceCell;

use super::merge::{FinalTreeMerge, PartialTreeMerge, read_tree};
use super::reduce::{Inputs, Plan, ReduceExec};
use super::rollups::RollupReader;
use super::share::WorkerTreeMerge;
use crate::Scope;
use crate::sample_filter::SampleFilter;
use crate::spread::{BlockAssignment, Job};

/// Several plans may share one, such as a flame graph's and its table's.
pub struct Source {
    pub scope: Scope,
    pub query: TreeQuery,
    pub view: TreeView,
    /// All that is read by function.
    pub reader: Arc<RollupReader>,
    /// The rest.
    pub samples: Option<MergedSamples>,
}

/// The samples as one upright tree, which is merged once.
pub struct MergedSamples {
    plan: Plan,
    tree: OnceCell<CallTree>,
}

pub fn lost_input() -> QueryError {
    QueryError::internal("a plan has lost its input")
}

impl MergedSamples {
    /// The plans whose outputs [`Self::tree`] takes.
    pub fn inputs(&self) -> Vec<Plan> {
        if self.tree.initialized() { Vec::new() } else { vec![self.plan.clone()] }
    }

    pub async fn tree(&self, mut inputs: Inputs) -> Result<CallTree, QueryError> {
        let read = async || read_tree(inputs.pop().ok_or_else(lost_input)?).await;
        self.tree.get_or_try_init(read).await.cloned()
    }
}

impl Source {
    /// With all that the query's tree needs.
    pub async fn of_stacks(scope: &Scope, query: &TreeQuery) -> Result<Self, QueryError> {
        let wanted = if query.shape.is_by_function() { Wanted::Stacks } else { Wanted::Samples };
        Self::new(scope, query, wanted).await
    }

    pub async fn new(scope: &Scope, query: &TreeQuery, wanted: Wanted) -> Result<Self, QueryError> {
        let need = Need { prefers_samples: !scope.uses_rollups, ..Need::of(wanted) };
        let selected = SelectedProfiles::new(scope, &query.selection, need).await?;
        let weights = selected.weights();
        let view = TreeView::new(&selected, &weights, query);
        let SelectedProfiles { loaded, sample_matchers, summary, rolled, .. } = selected;
        let filter = SampleFilter {
            matchers: sample_matchers,
            stacks: query.filter.clone(),
            condition: None,
        };
        let (shape, rows) = (&query.shape, weights.rows);

        let reads_samples = !shape.is_by_function()
            || !filter.matchers.is_empty()
            || (!scope.uses_rollups && rolled.is_empty());
        let reader = RollupReader::new(
            scope,
            &loaded,
            &summary.type_name,
            rows.iter().copied(),
            &filter.stacks,
        );
        let reader = reader.with_rolled(rolled, weights.common);
        let (scope, query) = (scope.clone(), query.clone());
        if !reads_samples {
            return Ok(Self { scope, query, view, reader: Arc::new(reader), samples: None });
        }
        let spread = scope.workers.clone().and_then(|workers| {
            let plan = workers.plan(
                Job::tree(shape),
                filter.clone(),
                BlockAssignment::all(&loaded, &rows),
            )?;
            Some(WorkerTreeMerge { workers, plan, merge: FinalTreeMerge(scope.memory.clone()) })
        });
        let plan = match spread {
            Some(spread) => ReduceExec::plan(Arc::new(spread), Vec::new()),
            None => {
                let partial = PartialTreeMerge::plan(&scope, &loaded, rows, &filter, shape);
                ReduceExec::plan(Arc::new(FinalTreeMerge(scope.memory.clone())), vec![partial])
            }
        };
        let samples = Some(MergedSamples { plan, tree: OnceCell::new() });
        Ok(Self { scope, query, view, reader: Arc::new(reader.without_blocks()), samples })
    }
}
