//! What every query goes through, whichever protocol brought it: its turn, its deadline, its timing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use flamelake_api::QueryError;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tokio::sync::{RwLock, Semaphore};

use super::Engine;
use crate::Scope;
use crate::memory::QueryMemory;

/// Waiting included. The ingester keeps replaced files for longer than this.
const TIMEOUT: Duration = Duration::from_secs(120);
const PARALLEL_QUERIES: usize = 16;
const PARALLEL_STATEMENTS: usize = 8;
const ATTEMPTS: usize = 4;
const WAIT_FOR_MEMORY: Duration = Duration::from_secs(10);

pub(crate) struct Limits {
    turns: Semaphore,
    statements: Semaphore,
    /// Queries share it. One that was refused memory takes it alone, and tries again.
    pool: RwLock<()>,
    seconds: Family<[(&'static str, &'static str); 2], Histogram>,
}

impl Default for Limits {
    fn default() -> Self {
        let histogram = || Histogram::new(exponential_buckets(1.0 / 256.0, 2.0, 16));
        Self {
            turns: Semaphore::new(PARALLEL_QUERIES),
            statements: Semaphore::new(PARALLEL_STATEMENTS),
            pool: RwLock::new(()),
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

    /// Work that a refused query had begun on other threads holds its memory until it ends, and so
    /// does SQL in other processes.
    async fn wait_for_memory(&self) {
        let started = Instant::now();
        while self.memory_pool().reserved() > 0 && started.elapsed() < WAIT_FOR_MEMORY {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    async fn attempt<T, F>(&self, query: impl Fn(Scope) -> F) -> Result<T, QueryError>
    where
        F: Future<Output = Result<T, QueryError>>,
    {
        let _turn = self.limits.turns.acquire().await;
        let (mut shared, mut alone) = (Some(self.limits.pool.read().await), None);
        let answering = Arc::new(AtomicBool::new(false));
        let mut catalog = self.store.catalog.refresh().await?;
        self.store.forget_retired(&catalog);
        let mut attempts = 0;
        loop {
            attempts += 1;
            let workers =
                self.workers.clone().and_then(|pool| pool.for_query(catalog.symbols.clone()));
            let mut scope = Scope {
                answering: answering.clone(),
                workers: workers.clone(),
                is_sparing: alone.is_some(),
                ..self.bare_scope()
            };
            let memory = Arc::new(QueryMemory::new(self.memory_pool()));
            (scope.snapshot.catalog, scope.snapshot.memory) = (catalog.clone(), memory.clone());
            let answer = query(scope).await;
            if answer.is_err()
                && memory.was_refused()
                && alone.is_none()
                && !answering.load(Ordering::Relaxed)
            {
                drop((memory, shared.take()));
                alone = Some(self.limits.pool.write().await);
                self.wait_for_memory().await;
                continue;
            }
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
            if before.last_removal == catalog.last_removal {
                return answer;
            }
            if answering.load(Ordering::Relaxed) {
                let message = "data expired while it was being sent; run the query again";
                return Err(QueryError::Unavailable(message.to_owned()));
            }
        }
    }
}
