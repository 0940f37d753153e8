//! A statement's rows, as they come.

use std::task::{Poll, ready};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use flamelake_api::QueryError;
use futures::future::FusedFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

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
