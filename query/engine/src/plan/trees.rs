//! The plans behind flame graphs, alone and compared.

use std::sync::Arc;

use flamelake_api::QueryError;
use flamelake_api::query::{DiffQuery, Shape, TreeQuery};
use flamelake_core::tree_view::{check_sides, folded_alike, turned};
use flamelake_model::CallTree;
use flamelake_render::{Basis, Comparison, Merged};
use flamelake_store::blocking;
use futures::future::try_join_all;

use super::reduce::{Inputs, Plan, split};
use super::source::{Source, lost_input};
use super::walk::{RollupScan, TreeWalk, WalkInput};
use crate::Scope;

/// What gives the finished trees.
enum Merge {
    Samples(Arc<Source>),
    Walk(Arc<TreeWalk>),
}

fn walk_input(source: &Source, factor: f64) -> WalkInput {
    WalkInput { scan: RollupScan::new(source.reader.clone()), divisor: source.view.divisor, factor }
}

impl Merge {
    fn alone(source: &Arc<Source>, shape: &Shape) -> Self {
        match source.samples {
            Some(_) => Self::Samples(source.clone()),
            None => Self::Walk(TreeWalk::new(&source.scope, vec![walk_input(source, 1.0)], shape)),
        }
    }

    fn inputs(&self) -> Vec<Plan> {
        match self {
            Self::Samples(source) => source.samples.iter().flat_map(|own| own.inputs()).collect(),
            Self::Walk(walk) => vec![walk.plan()],
        }
    }

    async fn trees(&self, mut inputs: Inputs, shape: &Shape) -> Result<Vec<CallTree>, QueryError> {
        match self {
            Self::Samples(source) => {
                let tree = source.samples.as_ref().ok_or_else(lost_input)?.tree(inputs).await?;
                let (shape, memory) = (shape.clone(), source.scope.memory.clone());
                Ok(vec![blocking(move || turned(tree, &shape, &memory)).await?])
            }
            Self::Walk(walk) => walk.trees.receive(inputs.pop().ok_or_else(lost_input)?).await,
        }
    }
}

pub struct TreePlan {
    pub source: Arc<Source>,
    merge: Merge,
}

impl TreePlan {
    pub async fn new(scope: &Scope, query: &TreeQuery) -> Result<Self, QueryError> {
        let source = Arc::new(Source::of_stacks(scope, query).await?);
        Ok(Self { merge: Merge::alone(&source, &query.shape), source })
    }

    /// The plans whose outputs [`Self::finish`] takes.
    pub fn inputs(&self) -> Vec<Plan> {
        self.merge.inputs()
    }

    pub async fn finish(&self, inputs: Inputs) -> Result<Merged, QueryError> {
        let mut trees = self.merge.trees(inputs, &self.source.query.shape).await?;
        self.source.view.describe(trees.pop().ok_or_else(lost_input)?)
    }
}

/// Both sides' sources, with the baseline first, as everywhere here.
pub async fn sides<F: Future<Output = Result<Source, QueryError>>>(
    query: &DiffQuery,
    source: impl Fn(TreeQuery) -> F,
) -> Result<[Arc<Source>; 2], QueryError> {
    let base = TreeQuery { selection: query.base.clone(), ..query.current.clone() };
    let (base, mut current) = futures::try_join!(source(base), source(query.current.clone()))?;
    check_sides(query, &base.view, &mut current.view)?;
    Ok([base, current].map(Arc::new))
}

pub struct DiffPlan {
    pub sources: [Arc<Source>; 2],
    query: DiffQuery,
    merges: Vec<Merge>,
}

impl DiffPlan {
    pub async fn new(scope: &Scope, query: &DiffQuery) -> Result<Self, QueryError> {
        let sources =
            sides(query, |side| async move { Source::of_stacks(scope, &side).await }).await?;
        Ok(Self::of_sources(sources, query.clone()))
    }

    /// `query` may turn or cut the stacks otherwise than the one that the sources were made for.
    pub fn of_sources(sources: [Arc<Source>; 2], query: DiffQuery) -> Self {
        let ([base, current], shape) = (&sources, &query.current.shape);
        let merges = if base.samples.is_none()
            && current.samples.is_none()
            && shape.outline.is_some()
        {
            // Together, since the budget is spent on the widths of both.
            let Basis { base_factor, factor, .. } =
                Basis::new(&base.view.summary, &current.view.summary, query.absolute, query.per);
            let inputs = vec![walk_input(base, base_factor), walk_input(current, factor)];
            vec![Merge::Walk(TreeWalk::new(&base.scope, inputs, shape))]
        } else {
            let whole = Shape { outline: None, ..shape.clone() };
            vec![Merge::alone(base, &whole), Merge::alone(current, &whole)]
        };
        Self { sources, query, merges }
    }

    /// The plans whose outputs [`Self::finish`] takes.
    pub fn inputs(&self) -> Vec<Plan> {
        self.merges.iter().flat_map(Merge::inputs).collect()
    }

    pub async fn finish(&self, inputs: Inputs) -> Result<Comparison, QueryError> {
        let inputs = split(inputs, self.merges.iter().map(|merge| merge.inputs().len()));
        let reads = self
            .merges
            .iter()
            .zip(inputs)
            .map(|(merge, own)| merge.trees(own, &self.query.current.shape));
        let trees = Vec::from_iter(try_join_all(reads).await?.into_iter().flatten());
        let mut trees: [CallTree; 2] = trees.try_into().map_err(|_| lost_input())?;
        if self.sources.iter().any(|source| source.view.has_folded_history()) {
            trees = blocking(|| folded_alike(trees)).await;
        }
        let ([base, current], [before, after]) = (&self.sources, trees);
        let (base, current) = (base.view.describe(before)?, current.view.describe(after)?);
        Ok(Comparison::new(base, current, self.query.absolute, self.query.per))
    }
}
