//! Describes and runs SQL statements.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::SessionContext;
use flamelake_api::QueryError;
use futures::TryStreamExt;
use futures::future::BoxFuture;
use tokio::sync::mpsc;

use super::Engine;
use crate::Scope;
use crate::error::query_error;
use crate::sql::{
    Description, MAX_RESULT_BYTES, MAX_RESULT_ROWS, Rows, Statement, context, growth, runaway,
    sums, tables, views,
};

impl Engine {
    /// The tables and functions, for a protocol that adds its own. See [`Statement::within`].
    pub fn sql_context(&self) -> Result<SessionContext, QueryError> {
        context(self.session.runtime_env().clone())
    }

    /// Each with its positional arguments.
    pub fn table_functions() -> impl Iterator<Item = (&'static str, &'static [&'static str])> {
        views::View::ALL.into_iter().map(|view| (view.name(), view.positions()))
    }

    pub fn tables() -> [(&'static str, SchemaRef); 3] {
        tables::Table::ALL.map(|table| (table.name(), table.columns()))
    }

    pub fn describe<'a>(
        self: &'a Arc<Self>,
        statement: &'a Statement,
    ) -> BoxFuture<'a, Result<Description, QueryError>> {
        Box::pin(async move {
            self.limited("describe", |scope| {
                let (engine, statement) = (self.clone(), statement.clone());
                runaway::on_sql_threads(
                    async move { statement.describe(&engine.session, scope).await },
                )
            })
            .await
        })
    }

    /// Runs it in this process, which it may well take with it. A server uses a process of its own.
    pub fn sql(self: &Arc<Self>, statement: Statement) -> BoxFuture<'_, Result<Rows, QueryError>> {
        Box::pin(async move {
            let engine = self.clone();
            Rows::produced_by(|sender| async move {
                let attempt = |scope| {
                    let (engine, statement, sender) =
                        (engine.clone(), statement.clone(), sender.clone());
                    runaway::on_sql_threads(async move {
                        engine.send_rows(&statement, scope, &sender).await
                    })
                };
                engine.limited("sql", attempt).await
            })
            .await
        })
    }

    async fn send_rows(
        &self,
        statement: &Statement,
        scope: Scope,
        sender: &mpsc::Sender<RecordBatch>,
    ) -> Result<(), QueryError> {
        let (answering, workers) = (scope.answering.clone(), scope.workers.clone());
        let (session, plan) = statement.plan(&self.session, scope.clone()).await?;
        let optimised = session.optimize(&plan).map_err(query_error)?;
        let workers = workers.filter(|_| growth::is_bounded(&optimised));
        let plan = sums::checked(plan, optimised, &session, &scope).await.map_err(query_error)?;
        let plan = session
            .query_planner()
            .create_physical_plan(&plan, &session)
            .await
            .map_err(query_error)?;
        let mut output = match workers.and_then(|workers| Some((workers.plan_sql(&plan)?, workers)))
        {
            Some((spread, workers)) => workers.start(spread).await?,
            None => execute_stream(plan, session.task_ctx()).map_err(query_error)?,
        };
        let (mut rows, mut bytes) = (0, 0);
        while let Some(batch) = output.try_next().await.map_err(query_error)? {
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
