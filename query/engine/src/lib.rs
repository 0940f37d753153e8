//! DataFusion tables, operators and functions over the store.
//!
//! There is one scan. SQL reads it as the `samples` table; flame graphs, diffs and series read it
//! as integers, and turn them into names last. Invariant: nothing here writes to the store.

pub mod collection;
mod error;
mod findings;
mod inventory;
mod labels;
mod limits;
pub mod params;
mod plan;
pub mod query;
mod select;
mod spread;
pub mod sql;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use datafusion::execution::SessionState;
pub use error::QueryError;
pub use findings::Inquiry;
use flamelake_render::{Comparison, Costs, Merged};
use flamelake_schemas::pin::Pin;
use flamelake_schemas::record::Original;
use flamelake_schemas::time::Clock;
use flamelake_schemas::{ProfileId, UnixNanos};
use flamelake_store::Store;
use flamelake_store::cache::cache;
use flamelake_store::catalog::State;
pub use inventory::{ServiceStatus, Status};
pub use labels::{LabelList, LabelSet};
pub use plan::events::{Event, EventKind};
use plan::rollups::{DIGEST_CACHE_BYTES, Digests};
use plan::series::SeriesPlan;
pub use plan::series::{Point, Series, Share, TimeSeries};
use plan::trees::{DiffPlan, TreePlan};
use prometheus_client::metrics::counter::Counter;
use query::{DiffQuery, Selection, SeriesQuery, TreeQuery};
use spread::{Crew, Workers};
pub use spread::{WorkerArgs, worker_routes};
use url::Url;

pub struct Engine {
    store: Arc<Store>,
    clock: Clock,
    session: SessionState,
    limits: limits::Limits,
    digests: Arc<Digests>,
    uses_rollups: bool,
    workers: Option<Arc<Workers>>,
    shared_blocks: Counter,
}

/// What one query sees: all its scans read one catalog state, at one time.
#[derive(Clone)]
struct Scope {
    store: Arc<Store>,
    catalog: Arc<State>,
    now: UnixNanos,
    partitions: usize,
    digests: Arc<Digests>,
    uses_rollups: bool,
    /// Part of the answer is sent, so the query cannot start again.
    answering: Arc<AtomicBool>,
    crew: Option<Arc<Crew>>,
    /// Blocks read as a share of a spread query.
    shared_blocks: Counter,
}

impl Engine {
    pub fn new(store: Arc<Store>, clock: Clock) -> Result<Self, QueryError> {
        Ok(Self {
            store,
            clock,
            session: sql::context(sql::runtime()?)?.state(),
            limits: limits::Limits::default(),
            digests: Arc::new(cache(DIGEST_CACHE_BYTES)),
            uses_rollups: true,
            workers: None,
            shared_blocks: Counter::default(),
        })
    }

    /// Spreads large queries over these, while they answer.
    pub fn with_workers(self, args: WorkerArgs) -> Result<Self, QueryError> {
        Ok(Self { workers: Workers::start(args, &self)?, ..self })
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

    /// For work that is told its blocks, and so needs no catalog.
    fn bare_scope(&self) -> Scope {
        Scope {
            store: self.store.clone(),
            catalog: Arc::default(),
            now: self.now(),
            partitions: self.session.config().target_partitions(),
            digests: self.digests.clone(),
            uses_rollups: self.uses_rollups,
            answering: Arc::default(),
            crew: None,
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
    pub async fn merge(&self, query: &TreeQuery) -> Result<Merged, QueryError> {
        self.limited("tree", |scope| async move {
            TreePlan::new(&scope, query).await?.run(self.session.task_ctx()).await
        })
        .await
    }

    /// What [`Merged::costs`] gives, but faster.
    pub async fn costs(&self, query: &TreeQuery) -> Result<Costs, QueryError> {
        self.limited("tree", |scope| async move {
            let plan = TreePlan::new(&scope, query).await?;
            plan.costs(plan::reduce::start(plan.inputs(), &self.session.task_ctx())?).await
        })
        .await
    }

    pub async fn compare(&self, query: &DiffQuery) -> Result<Comparison, QueryError> {
        self.limited("diff", |scope| async move {
            DiffPlan::new(&scope, query).await?.run(self.session.task_ctx()).await
        })
        .await
    }

    pub async fn series(&self, query: &SeriesQuery) -> Result<TimeSeries, QueryError> {
        self.limited("series", |scope| async move {
            SeriesPlan::new(&scope, query).await?.run(self.session.task_ctx()).await
        })
        .await
    }

    /// The series with its stack filter and without, from one state of the store.
    pub async fn series_and_whole(
        &self,
        query: &SeriesQuery,
    ) -> Result<(TimeSeries, TimeSeries), QueryError> {
        let whole = &SeriesQuery { filter: query::StackFilter::default(), ..query.clone() };
        self.limited("series", |scope| async move {
            let run = async |query| {
                SeriesPlan::new(&scope, query).await?.run(self.session.task_ctx()).await
            };
            Ok((run(query).await?, run(whole).await?))
        })
        .await
    }

    /// The single profiles behind a series, in the order of time.
    pub async fn shares(&self, query: &SeriesQuery) -> Result<Vec<Share>, QueryError> {
        self.limited("series", |scope| async move {
            SeriesPlan::new(&scope, query).await?.shares(self.session.task_ctx()).await
        })
        .await
    }

    pub async fn status(&self) -> Result<Status, QueryError> {
        Ok(Status::of(&*self.store.catalog.refresh().await?, self.now()))
    }

    /// Oldest first.
    pub async fn pins(&self) -> Result<Vec<Pin>, QueryError> {
        Ok(self.store.catalog.refresh().await?.pins.values().cloned().collect())
    }

    /// Without a type, the labels of every type.
    pub async fn labels(&self, selection: &Selection) -> Result<LabelList, QueryError> {
        Ok(LabelList::of(self.label_sets(selection, &[]).await?))
    }

    /// Each combination of labels. Of sample labels, only those among `names` have values.
    pub async fn label_sets(
        &self,
        selection: &Selection,
        names: &[String],
    ) -> Result<BTreeSet<LabelSet>, QueryError> {
        self.limited("labels", |scope| async move {
            labels::sets(&scope, selection, names, self.session.task_ctx()).await
        })
        .await
    }

    /// The file that was imported or captured under this id.
    pub async fn original(&self, id: ProfileId) -> Result<Option<Original>, QueryError> {
        self.limited("files", |scope| async move { inventory::original(&scope, id).await }).await
    }
}
