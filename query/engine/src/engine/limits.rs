//! What every query goes through, whichever protocol brought it: its turn, its deadline, its timing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use flamelake_api::QueryError;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tokio::sync::Semaphore;

use super::Engine;
use crate::Scope;

/// Waiting included. The ingester keeps replaced files for longer than this.
const TIMEOUT: Duration = Duration::from_secs(120);
const PARALLEL_QUERIES: usize = 16;
const PARALLEL_STATEMENTS: usize = 8;
const ATTEMPTS: usize = 4;

pub(crate) struct Limits {
    turns: Semaphore,
    statements: Semaphore,
    seconds: Family<[(&'static str, &'static str); 2], Histogram>,
}

impl Default for Limits {
    fn default() -> Self {
        let histogram = || Histogram::new(exponential_buckets(1.0 / 256.0, 2.0, 16));
        Self {
            turns: Semaphore::new(PARALLEL_QUERIES),
            statements: Semaphore::new(PARALLEL_STATEMENTS),
            seconds: Family::new_with_constructor(histogram),
        }
    }
}

impl Engine {
    pub fn register_metrics(&self, registry: &mut Registry) {
        let help = "How long queries took, waiting included";
        registry.register("flamelake_query_duration_seconds", help, self.limits.seconds.clone());
        registry.register(
            "flamelake_worker_blocks",
            "Blocks read for spread queries",
            self.shared_blocks.clone(),
        );
        self.store.register_metrics(registry);
    }

    /// `kind` labels the query's time in the metrics.
    pub(crate) async fn limited<T, F>(
        &self,
        kind: &'static str,
        query: impl Fn(Scope) -> F,
    ) -> Result<T, QueryError>
    where
        F: Future<Output = Result<T, QueryError>>,
    {
        self.timed(kind, self.attempt(query)).await
    }

    /// For SQL that runs in another process: its turn, its deadline and its timing.
    pub async fn in_sql_turn<T>(
        &self,
        kind: &'static str,
        statement: impl Future<Output = Result<T, QueryError>>,
    ) -> Result<T, QueryError> {
        let in_turn = async {
            let _turn = self.limits.statements.acquire().await;
            statement.await
        };
        self.timed(kind, in_turn).await
    }

    /// Only the deadline and the timing.
    pub async fn timed<T>(
        &self,
        kind: &'static str,
        query: impl Future<Output = Result<T, QueryError>>,
    ) -> Result<T, QueryError> {
        let started = Instant::now();
        let late =
            |_| Err(QueryError::TooLarge(format!("the query was stopped after {TIMEOUT:?}")));
        let answer = tokio::time::timeout(TIMEOUT, query).await.unwrap_or_else(late);
        let outcome = match &answer {
            Ok(_) => "ok",
            Err(QueryError::Invalid(_) | QueryError::NotFound(_)) => "invalid",
            Err(QueryError::TooLarge(_)) => "too_large",
            Err(QueryError::Unavailable(_) | QueryError::Internal(_)) => "failed",
        };
        let labels = [("kind", kind), ("outcome", outcome)];
        self.limits.seconds.get_or_create(&labels).observe(started.elapsed().as_secs_f64());
        answer
    }

    async fn attempt<T, F>(&self, query: impl Fn(Scope) -> F) -> Result<T, QueryError>
    where
        F: Future<Output = Result<T, QueryError>>,
    {
        let _turn = self.limits.turns.acquire().await;
        let answering = Arc::new(AtomicBool::new(false));
        let mut catalog = self.store.catalog.refresh().await?;
        self.store.blocks.forget_all_but(&catalog);
        let mut attempts = 0;
        loop {
            attempts += 1;
            let workers = self.workers.clone().and_then(|pool| pool.for_query());
            let mut scope = Scope {
                answering: answering.clone(),
                workers: workers.clone(),
                ..self.bare_scope()
            };
            scope.snapshot.catalog = catalog.clone();
            let answer = query(scope).await;
            if let (Err(_), Some(workers)) = (&answer, workers)
                && let Some(worker) = workers.lost().await
            {
                if attempts < ATTEMPTS && !answering.load(Ordering::Relaxed) {
                    continue;
                }
                return Err(QueryError::Unavailable(format!(
                    "the worker {worker} was lost during the query; run it again"
                )));
            }
            if attempts >= ATTEMPTS || !matches!(answer, Err(QueryError::Internal(_))) {
                return answer;
            }
            // Expiry deletes files at once, even under a running query.
            let before = std::mem::replace(&mut catalog, self.store.catalog.refresh().await?);
            if before.blocks.keys().all(|id| catalog.blocks.contains_key(id)) {
                return answer;
            }
            if answering.load(Ordering::Relaxed) {
                let message = "data expired while it was being sent; run the query again";
                return Err(QueryError::Unavailable(message.to_owned()));
            }
        }
    }
}
