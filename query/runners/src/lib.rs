//! Runs SQL in child processes, one statement at a time in each.
//!
//! DataFusion counts only some of its memory, and can be stopped neither while it plans nor inside
//! an expression. A process can be measured and killed. So the server never parses, plans or runs
//! a statement: it passes the text on, and gets small batches back.

mod child;
pub mod columns;
mod dialect;
mod messages;
mod pieces;
mod pool;
mod runner;
mod sent;
mod watch;

use std::sync::Arc;

use arrow::array::RecordBatch;
pub use child::{RunnerHost, run_as_runner};
pub use dialect::{Action, PostgresDialect};
use flamelake_api::QueryError;
use flamelake_engine::Engine;
use flamelake_engine::spread::WorkerOptions;
use flamelake_engine::sql::{Description, Rows};
use flamelake_store::Location;
pub use messages::{Dialect, RUNNER_COMMAND, Sql, encode_batch};
use messages::{Job, Reply, Setup};
use pool::Pool;
pub use sent::Sent;
use tokio::sync::{Semaphore, mpsc};

/// Splitting takes no statement's turn, so that `COMMIT` is answered while all of those are taken.
const PARALLEL_SPLITS: usize = 4;

pub struct SqlRunners {
    /// For its turns, its metrics and its workers.
    engine: Arc<Engine>,
    pool: Pool,
    splits: Semaphore,
}

impl SqlRunners {
    /// A runner is this very program, which must call [`run_as_runner`] when its argument is
    /// [`RUNNER_COMMAND`]. None is started before it is needed.
    pub fn new(engine: Arc<Engine>, store: &Location, workers: &WorkerOptions) -> Arc<Self> {
        let pool =
            Pool::new(Setup::new(store, workers, watch::budget_of_runner(&engine)), engine.clone());
        Arc::new(Self { engine, pool, splits: Semaphore::new(PARALLEL_SPLITS) })
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    /// What each statement of a Postgres client's message asks for.
    pub async fn split(&self, text: &str) -> Result<Vec<Action>, QueryError> {
        let in_turn = async {
            let _turn = self.splits.acquire().await;
            self.ask(Job::Split(text.to_owned()), None).await
        };
        match self.engine.timed("describe", in_turn).await? {
            Reply::Split(actions) => Ok(actions),
            _ => Err(messages::unexpected()),
        }
    }

    pub async fn describe(&self, sql: Sql) -> Result<Description, QueryError> {
        match self.engine.in_sql_turn("describe", self.ask(Job::Describe(sql), None)).await? {
            Reply::Described(described) => described.read(),
            _ => Err(messages::unexpected()),
        }
    }

    /// Dropping the rows, or this call, kills the runner.
    pub async fn run(self: &Arc<Self>, sql: Sql) -> Result<Rows, QueryError> {
        let workers = self.engine.usable_workers().iter().map(ToString::to_string).collect();
        let (runners, job) = (self.clone(), Job::Run { sql, workers });
        Rows::produced_by(|batches| async move {
            runners.engine.in_sql_turn("sql", runners.ask(job, Some(batches))).await.map(drop)
        })
        .await
    }

    async fn ask(
        &self,
        job: Job,
        batches: Option<mpsc::Sender<RecordBatch>>,
    ) -> Result<Reply, QueryError> {
        match self.pool.ask(&job, batches).await? {
            Reply::Failed(error) => Err(error),
            reply => Ok(reply),
        }
    }
}
