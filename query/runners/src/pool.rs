//! The server's side: starts runners, and keeps a few for their warm caches.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use flamelake_api::QueryError;
use flamelake_engine::Engine;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use crate::messages::{Job, Reply, Setup};
use crate::runner::Runner;
use crate::watch::{self, Idle, Shared};

const MAX_IDLE: usize = 2;

pub struct Pool {
    setup: Setup,
    shared: Arc<Shared>,
    _watching: AbortOnDropHandle<()>,
}

impl Pool {
    pub fn new(setup: Setup, engine: Arc<Engine>) -> Self {
        let shared = Arc::<Shared>::default();
        let watching = tokio::spawn(watch::keep_watching(shared.clone(), engine));
        Self { setup, shared, _watching: AbortOnDropHandle::new(watching) }
    }

    /// A runner is used again only after it has given its reply.
    pub async fn ask(
        &self,
        job: &Job,
        batches: Option<mpsc::Sender<RecordBatch>>,
    ) -> Result<Reply, QueryError> {
        let mut runner = match self.take_idle() {
            Some(runner) => runner,
            None => Runner::start(&self.setup).await?,
        };
        let (stop, stopped) = oneshot::channel();
        self.shared.runners().busy.push((runner.pid, stop));
        self.shared.work_begun.notify_one();
        let reply = tokio::select! {
            reply = runner.ask(job, batches) => reply?,
            Ok(reason) = stopped => return Err(reason),
        };
        let mut runners = self.shared.runners();
        runners.idle.push(Idle { runner, since: Instant::now(), cpu_millis: None });
        if runners.idle.len() > MAX_IDLE {
            runners.idle.remove(0);
        }
        Ok(reply)
    }

    fn take_idle(&self) -> Option<Runner> {
        let mut runners = self.shared.runners();
        runners.idle.retain_mut(|idle| idle.runner.is_alive());
        runners.idle.pop().map(|idle| idle.runner)
    }
}
