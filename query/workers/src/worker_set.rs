//! The workers of one query, and which of its plans they get.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlanProperties, execute_stream};
use datafusion_distributed::{
    DesiredTaskCountEvent, DesiredTaskCountEventResponse, DistributedExt, DistributedLeafExec,
    RouteTasksEvent, RouteTasksEventResponse, ScaleUpLeafNodeEvent, ScaleUpLeafNodeEventResponse,
    SessionStateBuilderExt, WorkerResolver,
};
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};
use flamelake_api::QueryError;
use flamelake_engine::plan::reduce::Plan;
use flamelake_engine::plan::scan::SampleScanExec;
use flamelake_engine::plan::share::ShareExec;
use flamelake_engine::sample_filter::SampleFilter;
use flamelake_engine::spread::{BlockAssignment, Job};
use flamelake_engine::spread::{WorkerPool, WorkerSet};
use flamelake_engine::{Scope, datafusion_error};
use flamelake_store::symbols::SymbolSet;
use futures::TryStreamExt;
use url::Url;

use crate::channels::{Channels, worker_error};
use crate::codec::Codec;

/// What the queries of one process share.
pub struct Planner {
    pub spread_above: u64,
    pub session: SessionState,
    /// For a share that stays in this process.
    pub scope: Scope,
}

pub struct QueryWorkers {
    pool: Arc<dyn WorkerPool>,
    planner: Arc<Planner>,
    /// The planner's, with this query's symbols.
    scope: Scope,
    /// In one order for every query, so that a block meets the same worker's caches.
    urls: Vec<Url>,
    is_used: AtomicBool,
}

impl QueryWorkers {
    pub fn new(
        pool: Arc<dyn WorkerPool>,
        planner: Arc<Planner>,
        urls: Vec<Url>,
        symbols: SymbolSet,
    ) -> Self {
        Self {
            scope: planner.scope.with_symbols(symbols),
            pool,
            planner,
            urls,
            is_used: AtomicBool::new(false),
        }
    }
}

#[async_trait]
impl WorkerSet for QueryWorkers {
    fn plan(
        &self,
        job: Job,
        filter: SampleFilter,
        assignments: Vec<BlockAssignment>,
    ) -> Option<Plan> {
        let scope = &self.scope;
        let is_large = assignments.iter().map(BlockAssignment::samples).sum::<u64>()
            > self.planner.spread_above;
        (is_large && assignments.len() > 1).then(|| {
            Arc::new(ShareExec::new(scope, job, filter, assignments, scope.partitions)) as Plan
        })
    }

    fn plan_sql(&self, plan: &Plan) -> Option<Plan> {
        let (scope, mut samples) = (&self.scope, 0);
        let share = |node: Plan| {
            let Some(scan) = node.downcast_ref::<SampleScanExec>() else {
                return Ok(Transformed::no(node));
            };
            let (filter, blocks) = scan.parts();
            let assignments: Vec<_> =
                blocks.iter().map(|(block, rows)| BlockAssignment::of_rows(block, rows)).collect();
            samples += assignments.iter().map(BlockAssignment::samples).sum::<u64>();
            let (job, partitions) =
                (Job::rows(&node.schema())?, node.output_partitioning().partition_count());
            Ok(Transformed::yes(Arc::new(ShareExec::new(
                scope,
                job,
                filter.clone(),
                assignments,
                partitions,
            )) as Plan))
        };
        let plan = plan.clone().transform_up(share).ok()?.data;
        let can_be_sent = || {
            let (codec, context) = (Codec(self.scope.clone()), self.planner.session.task_ctx());
            let bytes = physical_plan_to_bytes_with_extension_codec(plan.clone(), &codec);
            let copy = bytes.and_then(|bytes| {
                physical_plan_from_bytes_with_extension_codec(&bytes, &context, &codec)
            });
            copy.inspect_err(|error| tracing::debug!("a statement stays here: {error}")).is_ok()
        };
        (samples > self.planner.spread_above && can_be_sent()).then_some(plan)
    }

    async fn start(&self, plan: Plan) -> Result<SendableRecordBatchStream, QueryError> {
        self.is_used.store(true, Ordering::Relaxed);
        let (mut session, urls) = (self.planner.session.clone(), self.urls.clone());
        let config = session.config_mut();
        config.set_distributed_user_codec(Codec(self.scope.clone()));
        config.set_extension(Arc::new(Planned(plan)));
        config.set_distributed_worker_resolver(Urls(urls.clone()));
        config.set_distributed_route_tasks_handler(move |event: RouteTasksEvent<'_>| {
            let in_order = urls.iter().cycle().take(event.task_count).cloned();
            Some(Ok(RouteTasksEventResponse::new(in_order.collect())))
        });
        let plan = session
            .query_planner()
            .create_physical_plan(&LogicalPlan::default(), &session)
            .await
            .map_err(worker_error)?;
        let batches = execute_stream(plan, session.task_ctx()).map_err(worker_error)?;
        let schema = batches.schema();
        let batches = batches.map_err(|error| datafusion_error(worker_error(error)));
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
    }

    async fn lost(&self) -> Option<String> {
        if !self.is_used.load(Ordering::Relaxed) {
            return None;
        }
        self.pool.look_again().await;
        let usable = self.pool.usable();
        let gone = self.urls.iter().find(|url| !usable.contains(url))?;
        Some(gone.origin().ascii_serialization())
    }
}

struct Urls(Vec<Url>);

impl WorkerResolver for Urls {
    fn get_urls(&self) -> Result<Vec<Url>> {
        Ok(self.0.clone())
    }
}

/// The library distributes only what a planner hands it, so this one hands on a finished plan.
#[derive(Debug)]
struct FinishedPlanner;
struct Planned(Plan);

#[async_trait]
impl QueryPlanner for FinishedPlanner {
    async fn create_physical_plan(&self, _: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        let planned = session.config().get_extension::<Planned>();
        Ok(planned.ok_or_else(|| internal_datafusion_err!("there is no plan"))?.0.clone())
    }
}

pub fn session(usual: &SessionState, channels: Channels) -> Result<SessionState> {
    Ok(SessionStateBuilder::new_from_existing(usual.clone())
        .with_query_planner(Arc::new(FinishedPlanner))
        .with_distributed_planner()
        .with_distributed_metrics_collection(false)?
        .with_distributed_channel_resolver(channels)
        .with_distributed_desired_task_count_handler(task_count)
        .with_distributed_scale_up_leaf_node_handler(divide)
        .build())
}

/// The library gives no stage more tasks than there are workers.
fn task_count(event: DesiredTaskCountEvent<'_>) -> Option<Result<DesiredTaskCountEventResponse>> {
    let share = event.plan.downcast_ref::<ShareExec>()?;
    Some(Ok(DesiredTaskCountEventResponse::desired(share.assignments.len().max(1))))
}

fn divide(event: ScaleUpLeafNodeEvent<'_>) -> Option<Result<ScaleUpLeafNodeEventResponse>> {
    let shares = event.plan.downcast_ref::<ShareExec>()?.divide(event.task_count);
    let leaf = DistributedLeafExec::try_new(
        event.plan.clone(),
        shares.into_iter().map(|share| Arc::new(share) as Plan),
    );
    Some(leaf.map(|leaf| ScaleUpLeafNodeEventResponse::new(Arc::new(leaf))))
}
