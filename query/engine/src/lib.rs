//! DataFusion tables, operators and functions over the store.
//!
//! There is one scan. SQL reads it as the `samples` table; flame graphs, diffs and series read it
//! as integers, and turn them into names last. Invariant: nothing here writes to the store.

pub mod collection;
mod error;
mod inventory;
pub mod params;
mod plan;
pub mod query;
mod select;
mod sql;

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use datafusion::execution::SessionState;
pub use error::QueryError;
use flamelake_render::{Comparison, Merged};
use flamelake_schemas::record::Original;
use flamelake_schemas::time::Clock;
use flamelake_schemas::{ProfileId, UnixNanos};
use flamelake_store::Store;
use flamelake_store::catalog::State;
pub use inventory::{LabelList, ServiceStatus, Status};
pub use plan::events::{Event, EventKind};
use plan::series::SeriesPlan;
pub use plan::series::{Point, Series, TimeSeries};
use plan::trees::{DiffPlan, TreePlan};
use query::{DiffQuery, Selection, SeriesQuery, TreeQuery};
pub use sql::MAX_SQL_BYTES;
use tokio::sync::Semaphore;

/// Waiting included. The ingester keeps replaced files for longer than this.
const TIMEOUT: Duration = Duration::from_secs(120);
const PARALLEL_QUERIES: usize = 16;
const ATTEMPTS: usize = 4;

pub struct Engine {
    store: Arc<Store>,
    clock: Clock,
    session: SessionState,
    queries: Semaphore,
}

/// What one query sees: all its scans read one catalog state, at one time.
#[derive(Clone)]
struct Scope {
    store: Arc<Store>,
    catalog: Arc<State>,
    now: UnixNanos,
    partitions: usize,
}

impl Engine {
    pub fn new(store: Arc<Store>, clock: Clock) -> Result<Self, QueryError> {
        Ok(Self {
            store,
            clock,
            session: sql::session()?,
            queries: Semaphore::new(PARALLEL_QUERIES),
        })
    }

    /// What relative times are counted from.
    pub fn now(&self) -> UnixNanos {
        (self.clock)()
    }

    async fn limited<T, F>(&self, query: impl Fn(Scope) -> F) -> Result<T, QueryError>
    where
        F: Future<Output = Result<T, QueryError>>,
    {
        let run = async {
            let _turn = self.queries.acquire().await;
            let partitions = self.session.config().target_partitions();
            let mut catalog = self.store.catalog.refresh().await?;
            let mut attempts = 0;
            loop {
                attempts += 1;
                let (store, now) = (self.store.clone(), self.now());
                let answer =
                    query(Scope { store, catalog: catalog.clone(), now, partitions }).await;
                if attempts == ATTEMPTS || !matches!(answer, Err(QueryError::Internal(_))) {
                    return answer;
                }
                // Expiry deletes files at once, even under a running query.
                let before = std::mem::replace(&mut catalog, self.store.catalog.refresh().await?);
                if before.blocks.keys().all(|id| catalog.blocks.contains_key(id)) {
                    return answer;
                }
            }
        };
        let late = |_| QueryError::TooLarge(format!("the query was stopped after {TIMEOUT:?}"));
        tokio::time::timeout(TIMEOUT, run).await.map_err(late)?
    }

    /// The whole call tree of a selection. Every view of it is made from this.
    pub async fn merge(&self, query: &TreeQuery) -> Result<Merged, QueryError> {
        self.limited(|scope| async move {
            TreePlan::new(&scope, query).await?.run(self.session.task_ctx()).await
        })
        .await
    }

    pub async fn compare(&self, query: &DiffQuery) -> Result<Comparison, QueryError> {
        self.limited(|scope| async move {
            DiffPlan::new(&scope, query).await?.run(self.session.task_ctx()).await
        })
        .await
    }

    pub async fn series(&self, query: &SeriesQuery) -> Result<TimeSeries, QueryError> {
        self.limited(|scope| async move {
            SeriesPlan::new(&scope, query).await?.run(self.session.task_ctx()).await
        })
        .await
    }

    /// Runs one read-only statement. There is always a batch, so that an empty result has columns.
    pub async fn sql(&self, text: &str) -> Result<Vec<RecordBatch>, QueryError> {
        self.limited(|scope| sql::run(self.session.clone(), scope, text)).await
    }

    pub async fn status(&self) -> Result<Status, QueryError> {
        Ok(Status::of(&*self.store.catalog.refresh().await?))
    }

    /// Without a type, the labels of every type.
    pub async fn labels(&self, selection: &Selection) -> Result<LabelList, QueryError> {
        self.limited(|scope| async move { inventory::labels(&scope, selection).await }).await
    }

    /// The file that was imported or captured under this id.
    pub async fn original(&self, id: ProfileId) -> Result<Option<Original>, QueryError> {
        self.limited(|scope| async move { inventory::original(&scope, id).await }).await
    }
}
