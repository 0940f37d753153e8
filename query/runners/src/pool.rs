//! The server's side: starts runners, and keeps a few for their warm caches.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use arrow::array::RecordBatch;
use flamelake_api::QueryError;
use futures::{SinkExt, StreamExt};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};
use tokio_util::task::AbortOnDropHandle;

use crate::messages::{self, Job, RUNNER_COMMAND, Reply, Setup};
use crate::watch;

const MAX_IDLE: usize = 2;

pub struct Pool {
    setup: Setup,
    shared: Arc<Shared>,
    _watching: AbortOnDropHandle<()>,
}

/// With the task that watches the runners.
#[derive(Default)]
pub struct Shared {
    runners: Mutex<Runners>,
    pub work_begun: Notify,
}

#[derive(Default)]
pub struct Runners {
    /// The one that was used last is last.
    pub idle: Vec<Idle>,
    /// Each with the way to stop its job, and to say why.
    pub busy: Vec<(u32, oneshot::Sender<QueryError>)>,
}

pub struct Idle {
    pub runner: Runner,
    pub since: Instant,
    /// Its CPU time when it was first seen idle.
    pub cpu_millis: Option<u64>,
}

/// Dropping it kills the process.
pub struct Runner {
    pub pid: u32,
    process: Child,
    input: FramedWrite<ChildStdin, LengthDelimitedCodec>,
    output: FramedRead<ChildStdout, LengthDelimitedCodec>,
}

impl Shared {
    pub fn runners(&self) -> MutexGuard<'_, Runners> {
        self.runners.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Pool {
    pub fn new(setup: Setup) -> Self {
        let shared = Arc::<Shared>::default();
        let watching = tokio::spawn(watch::keep_watching(shared.clone()));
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
        runners.idle.retain_mut(|idle| matches!(idle.runner.process.try_wait(), Ok(None)));
        runners.idle.pop().map(|idle| idle.runner)
    }
}

impl Runner {
    async fn start(setup: &Setup) -> Result<Self, QueryError> {
        let unstarted = |error: std::io::Error| {
            QueryError::Unavailable(format!("cannot start a process for SQL: {error}"))
        };
        let mut process = Command::new(own_program().map_err(unstarted)?)
            .arg0("flamelake")
            .arg(RUNNER_COMMAND)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // So that Ctrl-C lets its statement finish.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .map_err(unstarted)?;
        let (Some(pid), Some(input), Some(output)) =
            (process.id(), process.stdin.take(), process.stdout.take())
        else {
            return Err(messages::unexpected());
        };
        let mut input = FramedWrite::new(input, messages::framing());
        input.send(messages::encode(setup)?).await.map_err(unstarted)?;
        Ok(Self { pid, process, input, output: FramedRead::new(output, messages::framing()) })
    }

    async fn ask(
        &mut self,
        job: &Job,
        batches: Option<mpsc::Sender<RecordBatch>>,
    ) -> Result<Reply, QueryError> {
        self.input.send(messages::encode(job)?).await.map_err(|error| {
            QueryError::Unavailable(format!("cannot pass the statement on: {error}"))
        })?;
        while let Some(Ok(frame)) = self.output.next().await {
            if messages::is_json(&frame) {
                return messages::decode(&frame);
            }
            let batch = messages::decode_batch(&frame)?;
            if let Some(batches) = &batches {
                let _ = batches.send(batch).await;
            }
        }
        let _ = self.process.start_kill();
        let status = self.process.wait().await.map_or_else(|e| e.to_string(), |s| s.to_string());
        Err(QueryError::TooLarge(format!(
            "the statement's process has ended ({status}), most likely for want of memory; \
             filter it or add a LIMIT"
        )))
    }
}

fn own_program() -> std::io::Result<PathBuf> {
    // On Linux this is the running program even after an upgrade has replaced its file.
    let running = Path::new("/proc/self/exe");
    if running.exists() { Ok(running.into()) } else { std::env::current_exe() }
}
