//! A statement's rows, as they come.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Poll, ready};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::physical_plan::execute_stream;
use futures::future::FusedFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::{Statement, growth, runaway};
use crate::{Engine, QueryError, Scope};

pub const MAX_RESULT_ROWS: usize = 5_000_000;
/// As Arrow, and again in whichever format it is sent.
pub const MAX_RESULT_BYTES: usize = 1 << 30;
const BATCHES_AHEAD: usize = 2;

/// Dropping it stops the query.
pub struct Rows {
    pub schema: SchemaRef,
    /// At least one. A result that is cut short always ends in an error.
    pub batches: BoxStream<'static, Result<RecordBatch, QueryError>>,
}

impl Rows {
    /// Returns with the first rows that `produce` sends. It has a task of its own, so that a reader
    /// who stalls cannot keep its place past the time limit.
    pub async fn produced_by<F>(
        produce: impl FnOnce(mpsc::Sender<RecordBatch>) -> F,
    ) -> Result<Self, QueryError>
    where
        F: Future<Output = Result<(), QueryError>> + Send + 'static,
    {
        let (sender, mut receiver) = mpsc::channel(BATCHES_AHEAD);
        let task = AbortOnDropHandle::new(tokio::spawn(produce(sender)));
        let mut outcome = task
            .map(|joined| {
                joined.unwrap_or_else(|panic| Err(QueryError::Internal(panic.to_string())))
            })
            .fuse();
        let mut failure = None;
        let batches = stream::poll_fn(move |context| {
            // A statement that is still being planned holds a sender, even after its time is up.
            if let Poll::Ready(done) = outcome.poll_unpin(context) {
                failure = done.err();
                receiver.close();
            }
            match ready!(receiver.poll_recv(context)) {
                None if !outcome.is_terminated() => Poll::Pending,
                None => Poll::Ready(failure.take().map(Err)),
                Some(batch) => Poll::Ready(Some(Ok(batch))),
            }
        });
        let mut batches = batches.boxed();
        let none = || QueryError::Internal("the query gave no columns".to_owned());
        let first: RecordBatch = batches.try_next().await?.ok_or_else(none)?;
        Ok(Rows {
            schema: first.schema(),
            batches: stream::iter([Ok(first)]).chain(batches).boxed(),
        })
    }
}

impl Engine {
    /// Runs it in this process, which it may well take with it. A server uses a process of its own.
    pub async fn sql(self: &Arc<Self>, statement: Statement) -> Result<Rows, QueryError> {
        let engine = self.clone();
        Rows::produced_by(|sender| async move {
            let attempt = |scope| {
                let (engine, statement, sender) =
                    (engine.clone(), statement.clone(), sender.clone());
                runaway::apart(async move { engine.send_rows(&statement, scope, &sender).await })
            };
            engine.limited("sql", attempt).await
        })
        .await
    }

    async fn send_rows(
        &self,
        statement: &Statement,
        scope: Scope,
        sender: &mpsc::Sender<RecordBatch>,
    ) -> Result<(), QueryError> {
        let (answering, crew) = (scope.answering.clone(), scope.crew.clone());
        let (session, plan) = statement.plan(&self.session, scope).await?;
        let plan = session.optimize(&plan)?;
        let crew = crew.filter(|_| growth::is_bounded(&plan));
        let plan = session.query_planner().create_physical_plan(&plan, &session).await?;
        let mut output = match crew.and_then(|crew| Some((crew.plan_sql(&plan)?, crew))) {
            Some((spread, crew)) => crew.start(spread).await?,
            None => execute_stream(plan, session.task_ctx())?,
        };
        let (mut rows, mut bytes) = (0, 0);
        while let Some(batch) = output.try_next().await? {
            rows += batch.num_rows();
            // A slice of a large batch, as a sort emits, is counted as itself.
            let sizes = batch.columns().iter().map(|c| c.to_data().get_slice_memory_size());
            bytes += sizes.flatten().sum::<usize>();
            if rows > MAX_RESULT_ROWS || bytes > MAX_RESULT_BYTES {
                return Err(QueryError::TooLarge(format!(
                    "the result is over {MAX_RESULT_ROWS} rows or {MAX_RESULT_BYTES} bytes; filter it or add a LIMIT"
                )));
            }
            if batch.num_rows() > 0 {
                answering.store(true, Ordering::Relaxed);
                let _ = sender.send(batch).await;
            }
        }
        if rows == 0 {
            let _ = sender.send(RecordBatch::new_empty(output.schema())).await;
        }
        Ok(())
    }
}
