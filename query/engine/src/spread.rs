//! What the engine asks of workers. `flamelake-workers` supplies it, so that a build can leave it out.

use crate::plan::reduce::Plan;
use crate::plan::scan::SampleFilter;
use crate::plan::share::{BlockAssignment, Job};
use async_trait::async_trait;
use datafusion::execution::SendableRecordBatchStream;
use flamelake_api::QueryError;
use flamelake_model::Secret;
use std::sync::Arc;
use url::Url;

#[derive(Debug, Clone, Default)]
pub struct WorkerOptions {
    pub urls: Vec<Url>,
    pub token: Option<Secret>,
    /// A query that reads no more samples than this stays in this process.
    pub spread_above: u64,
}

/// All the workers that this process knows of.
#[async_trait]
pub trait WorkerPool: Send + Sync {
    /// Those that answer now.
    fn usable(&self) -> Vec<Url>;

    /// For a process that has not had the time to look.
    fn assume_usable(&self, urls: Vec<Url>);

    /// `None` if they could do no more than this process.
    fn for_query(self: Arc<Self>) -> Option<Arc<dyn WorkerSet>>;

    /// Asks them all whether they answer.
    async fn look_again(&self);
}

/// The workers of one query.
#[async_trait]
pub trait WorkerSet: Send + Sync {
    /// `None` for too little work.
    fn plan(
        &self,
        job: Job,
        filter: SampleFilter,
        assignments: Vec<BlockAssignment>,
    ) -> Option<Plan>;

    /// A statement's plan for the workers. `None` if it is small, or has a part that cannot be sent,
    /// such as a table function or a recursive query.
    fn plan_sql(&self, plan: &Plan) -> Option<Plan>;

    async fn start(&self, plan: Plan) -> Result<SendableRecordBatchStream, QueryError>;

    /// After a failure: a worker that had part of the query, and is now gone.
    async fn lost(&self) -> Option<String>;
}
