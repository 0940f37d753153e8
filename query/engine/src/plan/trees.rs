//! The plans behind flame graphs, top tables and diffs. This is where rollups, samples or workers
//! are chosen.

use std::sync::Arc;

use flamelake_api::QueryError;
use flamelake_api::query::{DiffQuery, Outline, Per, TreeQuery};
use flamelake_core::costs;
use flamelake_core::select::SelectedProfiles;
use flamelake_core::tree_view::{TreeView, check_sides};
use flamelake_core::walk::{self, Side};
use flamelake_model::CallTree;
use flamelake_render::{Basis, Comparison, Costs, Merged};
use flamelake_store::blocking;
use futures::future::try_join_all;

use super::merge::{FinalTreeMerge, PartialTreeMerge, read_tree};
use super::reduce::{Inputs, Plan, ReduceExec};
use super::rollups::RollupReader;
use super::share::WorkerTreeMerge;
use super::walk::{RollupScan, TreeWalk, WalkInput};
use crate::Scope;
use crate::sample_filter::SampleFilter;
use crate::spread::{BlockAssignment, Job};

/// Where a selection's stacks come from.
enum Input {
    /// Emits the one merged tree.
    Samples(Plan),
    Rollups(Arc<RollupScan>),
}

/// What emits the finished trees.
#[derive(Clone)]
enum Merge {
    Samples(Plan),
    Walk(Arc<TreeWalk>),
}

impl Merge {
    fn plan(&self) -> Plan {
        match self {
            Self::Samples(plan) => plan.clone(),
            Self::Walk(walk) => walk.plan(),
        }
    }
}

async fn read_trees(merges: &[Merge], inputs: Inputs) -> Result<Vec<CallTree>, QueryError> {
    let reads = merges.iter().zip(inputs).map(|(merge, output)| async move {
        match merge {
            Merge::Samples(_) => Ok(vec![read_tree(output).await?]),
            Merge::Walk(walk) => walk.trees.receive(output).await,
        }
    });
    Ok(try_join_all(reads).await?.into_iter().flatten().collect())
}

fn lost_input() -> QueryError {
    QueryError::internal("the merge lost its input")
}

async fn choose_input(scope: &Scope, query: &TreeQuery) -> Result<(TreeView, Input), QueryError> {
    let selected = SelectedProfiles::new(scope, &query.selection).await?;
    let (view, weights) = TreeView::new(&selected, query);
    let SelectedProfiles { loaded, sample_matchers, summary, .. } = selected;
    let filter =
        SampleFilter { matchers: sample_matchers, stacks: query.filter.clone(), condition: None };
    let shape = &query.shape;
    let input = if scope.uses_rollups && filter.matchers.is_empty() && shape.is_by_function() {
        let reader = RollupReader::new(scope, &loaded, &summary.type_name, weights, &filter.stacks);
        Input::Rollups(RollupScan::new(reader, query.selection.range, scope.memory()))
    } else if let Some(workers) = scope.workers.clone()
        && let Some(plan) =
            workers.plan(Job::tree(shape), filter.clone(), BlockAssignment::all(&loaded, &weights))
    {
        Input::Samples(ReduceExec::plan(Arc::new(WorkerTreeMerge { workers, plan }), Vec::new()))
    } else {
        let partial = PartialTreeMerge::plan(scope, &loaded, weights, &filter, shape);
        Input::Samples(ReduceExec::plan(Arc::new(FinalTreeMerge), vec![partial]))
    };
    Ok((view, input))
}

fn merge_alone(scope: &Scope, view: &TreeView, input: &Input, outline: Option<&Outline>) -> Merge {
    match input {
        Input::Samples(plan) => Merge::Samples(plan.clone()),
        Input::Rollups(scan) => {
            let side = WalkInput { scan: scan.clone(), divisor: view.divisor, factor: 1.0 };
            Merge::Walk(TreeWalk::new(side, None, outline.cloned(), scope.memory()))
        }
    }
}

pub struct TreePlan {
    view: Arc<TreeView>,
    merge: Merge,
    /// Set when a table of functions needs no merged tree.
    upright_rollups: Option<Arc<RollupScan>>,
}

impl TreePlan {
    pub async fn new(scope: &Scope, query: &TreeQuery) -> Result<Self, QueryError> {
        let (view, input) = choose_input(scope, query).await?;
        let merge = merge_alone(scope, &view, &input, query.shape.usable_outline());
        let upright_rollups = match input {
            Input::Rollups(scan) if query.shape.is_upright() => Some(scan),
            _ => None,
        };
        Ok(Self { view: Arc::new(view), merge, upright_rollups })
    }

    /// The plans whose outputs [`Self::finish`] takes.
    pub fn inputs(&self) -> Vec<Plan> {
        vec![self.merge.plan()]
    }

    pub async fn finish(&self, inputs: Inputs) -> Result<Merged, QueryError> {
        let mut trees = read_trees(std::slice::from_ref(&self.merge), inputs).await?;
        let (tree, view) = (trees.pop().ok_or_else(lost_input)?, self.view.clone());
        blocking(move || view.describe(tree)).await
    }

    /// Whether [`Self::finish`] gives all stacks the right way up, so that a table can be made of them.
    pub fn merges_every_stack(&self) -> bool {
        let shape = &self.view.shape;
        let is_cut = matches!(self.merge, Merge::Walk(_)) && shape.usable_outline().is_some();
        !shape.invert && shape.root.is_none() && !is_cut
    }

    /// The plans whose outputs [`Self::costs`] takes.
    pub fn cost_inputs(&self) -> Vec<Plan> {
        self.upright_rollups.as_ref().map_or_else(|| self.inputs(), |scan| vec![scan.plan()])
    }

    /// As [`Self::finish`], for a caller that wants only a table of functions.
    pub async fn costs(&self, mut inputs: Inputs) -> Result<Costs, QueryError> {
        let Some(scan) = &self.upright_rollups else {
            let merged = self.finish(inputs).await?;
            return Ok(blocking(move || merged.costs()).await);
        };
        let pieces = scan.pieces.receive(inputs.pop().ok_or_else(lost_input)?).await?;
        let view = self.view.clone();
        if pieces.iter().any(|piece| piece.is_signed()) {
            // Values may cancel out, and shares are of their sizes once they have.
            return blocking(move || {
                let side = Side { pieces, divisor: view.divisor, factor: 1.0 };
                let tree = walk::merge(vec![side], None)?.pop().ok_or_else(lost_input)?;
                Ok(view.describe(tree)?.costs())
            })
            .await;
        }
        let each = scan.reader.each(pieces, costs::of_piece).await?;
        let (frames, costs) = blocking(move || costs::add_up(&each)).await;
        let total = costs.iter().map(|cost| cost.own).fold(0, i128::saturating_add);
        let (size, summary) = (total.unsigned_abs(), view.summary_with(total, total == 0)?);
        Ok(Costs { frames, costs, size, divisor: view.divisor, summary })
    }
}

pub struct DiffPlan {
    /// The baseline first, as everywhere here.
    views: Arc<[TreeView; 2]>,
    merges: Vec<Merge>,
    absolute: bool,
    per: Per,
}

impl DiffPlan {
    pub async fn new(scope: &Scope, query: &DiffQuery) -> Result<Self, QueryError> {
        let base = TreeQuery { selection: query.base.clone(), ..query.current.clone() };
        let ((base, before), (mut current, after)) =
            futures::try_join!(choose_input(scope, &base), choose_input(scope, &query.current))?;
        check_sides(query, &base, &mut current)?;
        let merges = match (before, after, current.shape.usable_outline()) {
            // Together, since the budget is spent on the widths of both.
            (Input::Rollups(before), Input::Rollups(after), Some(outline)) => {
                let Basis { base_factor, factor, .. } =
                    Basis::new(&base.summary, &current.summary, query.absolute, query.per);
                let before = WalkInput { scan: before, divisor: base.divisor, factor: base_factor };
                let after = WalkInput { scan: after, divisor: current.divisor, factor };
                let outline = Some(outline.clone());
                vec![Merge::Walk(TreeWalk::new(before, Some(after), outline, scope.memory()))]
            }
            (before, after, _) => vec![
                merge_alone(scope, &base, &before, None),
                merge_alone(scope, &current, &after, None),
            ],
        };
        Ok(Self {
            views: Arc::new([base, current]),
            merges,
            absolute: query.absolute,
            per: query.per,
        })
    }

    /// The plans whose outputs [`Self::finish`] takes.
    pub fn inputs(&self) -> Vec<Plan> {
        self.merges.iter().map(Merge::plan).collect()
    }

    pub async fn finish(&self, inputs: Inputs) -> Result<Comparison, QueryError> {
        let trees = read_trees(&self.merges, inputs).await?;
        let [before, after] = trees.try_into().map_err(|_| lost_input())?;
        let describe = |side: usize, tree| {
            let views = self.views.clone();
            blocking(move || views[side].describe(tree))
        };
        let (base, current) = futures::try_join!(describe(0, before), describe(1, after))?;
        Ok(Comparison::new(base, current, self.absolute, self.per))
    }
}
