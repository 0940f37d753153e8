//! What the engine asks of workers. `flamelake-workers` supplies it, so that a build can leave it out.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::ExecutionPlan;
use flamelake_api::QueryError;
use flamelake_api::query::{Granularity, Pattern};
use flamelake_model::Secret;
use flamelake_store::block::{BlockMeta, RowId};
use flamelake_store::symbols::SymbolSet;
use flamelake_store::weighing::weights::Weight;
use flamelake_store::weighing::{LoadedBlocks, RowAddress};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::sample_filter::SampleFilter;

type Plan = Arc<dyn ExecutionPlan>;

/// What a worker makes of its blocks.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Job {
    /// These columns of `samples`.
    Rows { columns: Vec<usize> },
    /// One whole tree for each partition.
    Tree { hide: Vec<Pattern>, granularity: Granularity },
    /// One tree by function for each partition.
    Stacks { type_name: String },
}

/// A block, and how much each row of its `profiles` counts.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BlockAssignment {
    pub(crate) block: Arc<BlockMeta>,
    /// The length of a run of rows, and their weight.
    runs: Vec<(u32, i128)>,
}

impl BlockAssignment {
    pub fn new(block: &Arc<BlockMeta>, weights: impl Iterator<Item = i128>) -> Self {
        let weights: Vec<i128> = weights.collect();
        let runs = weights.chunk_by(|a, b| a == b).map(|run| (run.len() as u32, run[0]));
        Self { block: block.clone(), runs: runs.collect() }
    }

    /// For [`Job::Rows`]. Zero means a row that is not wanted, so each weight is sent as one more.
    pub fn of_rows(block: &Arc<BlockMeta>, weights: &[Option<Weight>]) -> Self {
        Self::new(
            block,
            weights.iter().map(|weight| weight.map_or(0, |weight| i128::from(weight.0) + 1)),
        )
    }

    pub fn all(loaded: &LoadedBlocks, weights: &[(RowAddress, i128)]) -> Vec<Self> {
        let blocks = loaded.blocks.iter().zip(loaded.by_row(weights.iter().copied()));
        let wanted = blocks.filter(|(_, weights)| weights.iter().any(|weight| *weight != 0));
        wanted.map(|(block, weights)| Self::new(block, weights.into_iter())).collect()
    }

    /// Roughly: as large a part of the block's as it has of its rows.
    pub fn samples(&self) -> u64 {
        let rows = self.runs.iter().map(|(rows, _)| u64::from(*rows)).sum::<u64>();
        (self.block.samples * self.weights().count() as u64).div_ceil(rows.max(1))
    }

    pub(crate) fn weights(&self) -> impl Iterator<Item = (RowId, i128)> {
        let weights = self.runs.iter().flat_map(|(rows, weight)| (0..*rows).map(move |_| *weight));
        RowId::enumerate(weights).filter(|(_, weight)| *weight != 0)
    }
}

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

    /// `None` if they could do no more than this process. They name frames with the query's symbols.
    fn for_query(self: Arc<Self>, symbols: SymbolSet) -> Option<Arc<dyn WorkerSet>>;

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
