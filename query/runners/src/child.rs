//! The runner's side: takes jobs on standard input, and answers on standard output.

use std::io;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use flamelake_api::QueryError;
use flamelake_engine::spread::WorkerOptions;
use flamelake_engine::sql::Statement;
use flamelake_engine::{Engine, MemoryBudget};
use flamelake_model::time::Clock;
use flamelake_store::Store;
use futures::{SinkExt, StreamExt, TryStreamExt};
use tokio::io::Stdout;
use tokio::sync::{OnceCell, mpsc};
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

use crate::dialect::{Action, PostgresDialect};
use crate::messages::{self, Described, Dialect, Job, Reply, Setup, Sql};
use crate::pieces::take_piece;

/// The parts of a runner that a build may leave out.
pub trait RunnerHost: Send + Sync {
    fn with_workers(&self, engine: Engine, options: WorkerOptions) -> Result<Engine, QueryError>;

    fn postgres(&self, engine: &Engine) -> Result<Box<dyn PostgresDialect>, QueryError>;
}

type Output = FramedWrite<Stdout, LengthDelimitedCodec>;

/// Returns once the server has gone, even if a statement is still being worked on.
pub async fn run_as_runner(host: Box<dyn RunnerHost>, clock: Clock) -> io::Result<()> {
    // When Linux runs out of memory, it then kills this process and not the server.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let (sender, frames) = mpsc::channel(1);
    let serving = tokio::spawn(serve(frames, host, clock));
    let mut input = FramedRead::new(tokio::io::stdin(), messages::framing());
    let reading = async {
        while let Some(frame) = input.next().await {
            sender.send(frame?).await.map_err(io::Error::other)?;
        }
        Ok(())
    };
    tokio::select! { read = reading => read, served = serving => served? }
}

async fn serve(
    mut frames: mpsc::Receiver<BytesMut>,
    host: Box<dyn RunnerHost>,
    clock: Clock,
) -> io::Result<()> {
    let mut output = FramedWrite::new(tokio::io::stdout(), messages::framing());
    let Some(setup) = frames.recv().await else { return Ok(()) };
    let session =
        Session { setup, host, clock, engine: OnceCell::new(), postgres: OnceCell::new() };
    while let Some(frame) = frames.recv().await {
        let reply = session.answer(&frame, &mut output).await.unwrap_or_else(Reply::Failed);
        output.send(messages::encode(&reply).map_err(io::Error::other)?).await?;
    }
    Ok(())
}

/// Its parts are made by the first job that needs them, so that a failure is that job's answer.
struct Session {
    setup: BytesMut,
    host: Box<dyn RunnerHost>,
    clock: Clock,
    engine: OnceCell<Arc<Engine>>,
    postgres: OnceCell<Box<dyn PostgresDialect>>,
}

impl Session {
    async fn engine(&self) -> Result<&Arc<Engine>, QueryError> {
        let open = async || {
            let setup = messages::decode::<Setup>(&self.setup)?;
            let (memory, (store, workers)) = (MemoryBudget(setup.memory_bytes), setup.read()?);
            let store = Arc::new(Store::open_to_read(&store).await?);
            self.host
                .with_workers(Engine::new(store, self.clock.clone(), memory)?, workers)
                .map(Arc::new)
        };
        self.engine.get_or_try_init(open).await
    }

    async fn split(&self, text: &str) -> Result<Vec<(Action, Statement)>, QueryError> {
        let engine = self.engine().await?;
        self.postgres.get_or_try_init(async || self.host.postgres(engine)).await?.split(text)
    }

    async fn statement(&self, sql: &Sql) -> Result<Statement, QueryError> {
        let statement = match sql.dialect {
            Dialect::Plain => Statement::parse(&sql.text)?,
            Dialect::Postgres(position) => {
                let found = self.split(&sql.text).await?.into_iter().nth(position);
                found.ok_or_else(messages::unexpected)?.1
            }
        };
        Ok(statement.with_parameters(sql.values()?))
    }

    async fn answer(&self, frame: &[u8], output: &mut Output) -> Result<Reply, QueryError> {
        let engine = self.engine().await?;
        match messages::decode(frame)? {
            Job::Split(text) => {
                let actions = self.split(&text).await?.into_iter().map(|(action, _)| action);
                Ok(Reply::Split(actions.collect()))
            }
            Job::Describe(sql) => {
                let description = engine.describe(&self.statement(&sql).await?).await?;
                Ok(Reply::Described(Described::new(description)?))
            }
            Job::Run { sql, workers } => {
                engine.assume_usable_workers(messages::urls(&workers));
                let mut batches = engine.sql(self.statement(&sql).await?).await?.batches;
                while let Some(mut rest) = batches.try_next().await? {
                    // An empty result is one batch, which carries the columns.
                    loop {
                        let piece = Bytes::from(
                            messages::encode_batch(&take_piece(&mut rest)?)
                                .map_err(QueryError::internal)?,
                        );
                        output.send(piece).await.map_err(|error| {
                            QueryError::TooLarge(format!("the result cannot be sent: {error}"))
                        })?;
                        if rest.num_rows() == 0 {
                            break;
                        }
                    }
                }
                Ok(Reply::Done)
            }
        }
    }
}
