//! One runner, as the server sees it.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use arrow::array::RecordBatch;
use flamelake_api::QueryError;
use futures::{SinkExt, StreamExt};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::mpsc;
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

use crate::messages::{self, Job, RUNNER_COMMAND, Reply, Setup};

/// Dropping it kills the process.
pub struct Runner {
    pub pid: u32,
    process: Child,
    input: FramedWrite<ChildStdin, LengthDelimitedCodec>,
    output: FramedRead<ChildStdout, LengthDelimitedCodec>,
}

impl Runner {
    pub async fn start(setup: &Setup) -> Result<Self, QueryError> {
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

    pub fn is_alive(&mut self) -> bool {
        matches!(self.process.try_wait(), Ok(None))
    }

    pub async fn ask(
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
