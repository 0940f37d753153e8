//! The entry to every query.
//!
//! The futures are boxed, since an `async fn` is compiled in its caller's crate. That would slow the
//! caller's build, and run at the caller's level of optimisation.

mod collection;
mod limits;
mod statements;
mod watch;

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::execution::memory_pool::MemoryPool;
use datafusion::execution::{SessionState, TaskContext};
use flamelake_analysis::Findings;
use flamelake_api::imports::ImportList;
use flamelake_api::query::{DiffQuery, Selection, SeriesQuery, StackFilter, TreeQuery};
use flamelake_api::status::{LabelList, Status};
use flamelake_api::{Inquiry, QueryError};
use flamelake_core::labels::LabelSet;
use flamelake_core::series::{Share, TimeSeries};
use flamelake_core::{Snapshot, imports, inventory};
use flamelake_model::pin::Pin;
use flamelake_model::record::Original;
use flamelake_model::time::Clock;
use flamelake_model::{ProfileId, TimeRange, UnixNanos};
use flamelake_render::{Comparison, CostComparison, Costs, LabelledValues, Merged};
use flamelake_store::block::BlockMeta;
use flamelake_store::catalog::Reach;
use flamelake_store::rollup::FOLDED;
use flamelake_store::symbols::SymbolSet;
use flamelake_store::{Store, blocking};
use futures::future::BoxFuture;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::Semaphore;
use url::Url;

use crate::memory::QueryMemory;
use crate::plan::costs::{CostDiffPlan, CostsPlan};
use crate::plan::reduce::{Inputs, Plan, start};
use crate::plan::series::SeriesPlan;
use crate::plan::trees::{DiffPlan, TreePlan};
use crate::scope::DECODING_MEGABYTES;
use crate::spread::WorkerPool;
use crate::{MemoryBudget, Scope, findings, labels};

/// The causes of a change are looked for among this many of the widest nodes.
const CAUSES_NODES: usize = 32_768;

pub struct ComparisonWithCosts {
    pub graph: Comparison,
    pub costs: CostComparison,
    /// The few functions that explain the change.
    pub causes: Vec<String>,
}

pub struct Engine {
    store: Arc<Store>,
    clock: Clock,
    session: SessionState,
    /// Of the session. Making one copies its every function.
    task: Arc<TaskContext>,
    limits: limits::Limits,
    memory: MemoryBudget,
    uses_rollups: bool,
    workers: Option<Arc<dyn WorkerPool>>,
    shared_blocks: Counter,
}

impl Engine {
    pub fn new(store: Arc<Store>, clock: Clock, memory: MemoryBudget) -> Result<Self, QueryError> {
        store.size_caches(memory.cache_bytes());
        let session = crate::sql::context(crate::sql::runtime(memory.pool_bytes())?)?.state();
        Ok(Self {
            store,
            clock,
            task: session.task_ctx(),
            session,
            limits: limits::Limits::default(),
            memory,
            uses_rollups: true,
            workers: None,
            shared_blocks: Counter::default(),
        })
    }

    /// Spreads large queries over these, while they answer.
    pub fn with_workers(self, workers: Arc<dyn WorkerPool>) -> Self {
        Self { workers: Some(workers), ..self }
    }

    pub fn session(&self) -> &SessionState {
        &self.session
    }

    fn start(&self, plans: Vec<Plan>) -> Result<Inputs, QueryError> {
        start(plans, &self.task)
    }

    /// The workers that answer now.
    pub fn usable_workers(&self) -> Vec<Url> {
        self.workers.as_ref().map(|workers| workers.usable()).unwrap_or_default()
    }

    /// Takes over what another process has found out.
    pub fn assume_usable_workers(&self, urls: Vec<Url>) {
        if let Some(workers) = &self.workers {
            workers.assume_usable(urls);
        }
    }

    pub fn memory(&self) -> MemoryBudget {
        self.memory
    }

    /// The one that every query reserves from.
    pub fn memory_pool(&self) -> &Arc<dyn MemoryPool> {
        &self.session.runtime_env().memory_pool
    }

    /// For work that is told its blocks, and so needs no catalog.
    pub fn bare_scope(&self) -> Scope {
        Scope {
            snapshot: Snapshot {
                store: self.store.clone(),
                catalog: Arc::default(),
                now: self.now(),
                memory: Arc::new(QueryMemory::new(self.memory_pool())),
            },
            partitions: self.session.config().target_partitions(),
            task: self.task.clone(),
            is_sparing: false,
            decoding: Arc::new(Semaphore::new(DECODING_MEGABYTES as usize)),
            uses_rollups: self.uses_rollups,
            answering: Arc::default(),
            workers: None,
            shared_blocks: self.shared_blocks.clone(),
        }
    }

    /// Scans samples for every answer, which must then be the same.
    pub fn without_rollups(self) -> Self {
        Self { uses_rollups: false, ..self }
    }

    /// What relative times are counted from.
    pub fn now(&self) -> UnixNanos {
        (self.clock)()
    }

    /// The whole call tree of a selection. Every view of it is made from this.
    pub fn merge<'a>(&'a self, query: &'a TreeQuery) -> BoxFuture<'a, Result<Merged, QueryError>> {
        Box::pin(async move {
            self.limited("tree", |scope| async move {
                let plan = TreePlan::new(&scope, query).await?;
                plan.finish(self.start(plan.inputs())?).await
            })
            .await
        })
    }

    /// As [`Self::merge`], with the samples' labels. If they are too many, a note says that they are left out.
    pub fn merge_with_labels<'a>(
        &'a self,
        query: &'a TreeQuery,
    ) -> BoxFuture<'a, Result<(Merged, Option<LabelledValues>), QueryError>> {
        Box::pin(async move {
            if !query.shape.is_upright() {
                return Ok((self.merge(query).await?, None));
            }
            let labelled = self.limited("tree", |scope| async move {
                crate::plan::labelled::merge(&scope, query).await
            });
            if let Some((merged, labelled)) = labelled.await? {
                return Ok((merged, Some(labelled)));
            }
            let mut merged = self.merge(query).await?;
            merged.summary.notes.push("Sample labels are left out, since they are too many. Ask for a shorter window to keep them.".to_owned());
            Ok((merged, None))
        })
    }

    /// What [`Merged::costs`] gives, but faster.
    pub fn costs<'a>(&'a self, query: &'a TreeQuery) -> BoxFuture<'a, Result<Costs, QueryError>> {
        Box::pin(async move {
            self.limited("tree", |scope| async move {
                let plan = CostsPlan::new(&scope, query).await?;
                plan.finish(self.start(plan.inputs())?).await
            })
            .await
        })
    }

    /// A flame graph's tree and the table beside it, from one state of the store. The table is of
    /// the stacks as they are, however the graph turns them.
    pub fn merge_with_costs<'a>(
        &'a self,
        query: &'a TreeQuery,
    ) -> BoxFuture<'a, Result<(Merged, Costs), QueryError>> {
        Box::pin(async move {
            self.limited("tree", |scope| async move {
                let plan = TreePlan::new(&scope, query).await?;
                let merged = plan.finish(self.start(plan.inputs())?).await?;
                let plan = CostsPlan::of_source(plan.source);
                Ok((merged, plan.finish(self.start(plan.inputs())?).await?))
            })
            .await
        })
    }

    pub fn compare<'a>(
        &'a self,
        query: &'a DiffQuery,
    ) -> BoxFuture<'a, Result<Comparison, QueryError>> {
        Box::pin(async move {
            self.limited("diff", |scope| async move {
                let plan = DiffPlan::new(&scope, query).await?;
                plan.finish(self.start(plan.inputs())?).await
            })
            .await
        })
    }

    /// What [`Comparison::table`] needs, but faster, and exact in history too.
    pub fn compare_costs<'a>(
        &'a self,
        query: &'a DiffQuery,
    ) -> BoxFuture<'a, Result<CostComparison, QueryError>> {
        Box::pin(async move {
            self.limited("diff", |scope| async move {
                let plan = CostDiffPlan::new(&scope, query).await?;
                plan.finish(self.start(plan.inputs())?).await
            })
            .await
        })
    }

    /// A compared flame graph's trees, the table beside it and the change's causes, from one state
    /// of the store.
    pub fn compare_with_costs<'a>(
        &'a self,
        query: &'a DiffQuery,
    ) -> BoxFuture<'a, Result<ComparisonWithCosts, QueryError>> {
        Box::pin(async move {
            self.limited("diff", |scope| async move {
                let plan = DiffPlan::new(&scope, query).await?;
                let graph = plan.finish(self.start(plan.inputs())?).await?;
                let costs = CostDiffPlan::of_sources(plan.sources.clone(), query);
                let costs = costs.finish(self.start(costs.inputs())?).await?;
                let mut upright = DiffQuery { current: query.current.unturned(), ..query.clone() };
                upright.current.outline(CAUSES_NODES, "");
                let plan = DiffPlan::of_sources(plan.sources, upright);
                let upright = plan.finish(self.start(plan.inputs())?).await?;
                let mut causes = blocking(move || upright.causes()).await;
                causes.retain(|cause| cause != FOLDED);
                Ok(ComparisonWithCosts { graph, costs, causes })
            })
            .await
        })
    }

    pub fn series<'a>(
        &'a self,
        query: &'a SeriesQuery,
    ) -> BoxFuture<'a, Result<TimeSeries, QueryError>> {
        Box::pin(async move {
            self.limited("series", |scope| async move {
                let plan = SeriesPlan::new(&scope, query).await?;
                plan.finish(self.start(plan.inputs())?).await
            })
            .await
        })
    }

    /// The series with its stack filter and without, from one state of the store.
    pub fn series_and_whole<'a>(
        &'a self,
        query: &'a SeriesQuery,
    ) -> BoxFuture<'a, Result<(TimeSeries, TimeSeries), QueryError>> {
        Box::pin(async move {
            let whole = &SeriesQuery { filter: StackFilter::default(), ..query.clone() };
            self.limited("series", |scope| async move {
                let run = async |query| {
                    let plan = SeriesPlan::new(&scope, query).await?;
                    plan.finish(self.start(plan.inputs())?).await
                };
                Ok((run(query).await?, run(whole).await?))
            })
            .await
        })
    }

    /// The single profiles behind a series, in the order of time.
    pub fn shares<'a>(
        &'a self,
        query: &'a SeriesQuery,
    ) -> BoxFuture<'a, Result<Vec<Share>, QueryError>> {
        Box::pin(async move {
            self.limited("series", |scope| async move {
                let plan = SeriesPlan::of_profiles(&scope, query).await?;
                plan.shares(self.start(plan.share_inputs())?).await
            })
            .await
        })
    }

    pub fn findings<'a>(
        &'a self,
        inquiry: &'a Inquiry,
    ) -> BoxFuture<'a, Result<Findings, QueryError>> {
        Box::pin(async move {
            self.limited("findings", |scope| async move { findings::answer(&scope, inquiry).await })
                .await
        })
    }

    pub async fn status(&self) -> Result<Status, QueryError> {
        Ok(inventory::status(&self.store.catalog.list(&Reach::pinned()).await?, self.now()))
    }

    /// Oldest first.
    pub async fn pins(&self) -> Result<Vec<Pin>, QueryError> {
        Ok(self.store.catalog.refresh().await?.pins.values().cloned().collect())
    }

    pub async fn symbols(&self) -> Result<SymbolSet, QueryError> {
        Ok(self.store.catalog.refresh().await?.symbols.clone())
    }

    /// The symbols that may have named frames of these services in this window.
    pub async fn symbols_of(
        &self,
        services: &BTreeSet<&str>,
        window: TimeRange,
    ) -> Result<SymbolSet, QueryError> {
        let listing = self.store.catalog.list(&Reach::blocks_in(window)).await?;
        let is_theirs = |block: &&BlockMeta| {
            block.overlaps(window) && block.services().any(|own| services.contains(own))
        };
        Ok(listing.symbols.narrowed_to(listing.blocks().map(Arc::as_ref).filter(is_theirs)))
    }

    /// Without a type, the labels of every type.
    pub async fn labels(&self, selection: &Selection) -> Result<LabelList, QueryError> {
        Ok(flamelake_core::labels::list(self.label_sets(selection, &[]).await?))
    }

    /// Each combination of labels. Of sample labels, only those among `names` have values.
    pub fn label_sets<'a>(
        &'a self,
        selection: &'a Selection,
        names: &'a [String],
    ) -> BoxFuture<'a, Result<BTreeSet<LabelSet>, QueryError>> {
        Box::pin(async move {
            self.limited("labels", |scope| async move {
                labels::sets(&scope, selection, names, self.task.clone()).await
            })
            .await
        })
    }

    /// Without `ids`, all of them.
    pub fn imports<'a>(
        &'a self,
        ids: &'a BTreeSet<ProfileId>,
        limit: usize,
    ) -> BoxFuture<'a, Result<ImportList, QueryError>> {
        Box::pin(async move {
            self.limited("files", |scope| async move { imports::list(&scope, ids, limit).await })
                .await
        })
    }

    /// The file that was imported or captured under this id.
    pub fn original(&self, id: ProfileId) -> BoxFuture<'_, Result<Option<Original>, QueryError>> {
        Box::pin(async move {
            self.limited("files", |scope| async move { inventory::original(&scope, id).await })
                .await
        })
    }
}
