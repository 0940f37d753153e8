//! Read-only SQL over the store.

mod arguments;
mod functions;
mod pruning;
mod tables;
mod views;

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::catalog::Session;
use datafusion::config::Dialect;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::{SQLOptions, SessionConfig, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use flamelake_schemas::limits::{LimitError, within};
use futures::TryStreamExt;

use crate::{QueryError, Scope};

pub const MAX_SQL_BYTES: usize = 64 * 1024;
const MAX_SQL_TOKENS: usize = 2000;
/// For the sorts, joins and groups of all running queries together.
const MEMORY_BYTES: usize = 2 << 30;
const MAX_RESULT_ROWS: usize = 5_000_000;
const MAX_RESULT_BYTES: usize = 1 << 30;

/// Made once. Each query runs in a copy that carries its [`Scope`].
pub(crate) fn session() -> Result<SessionState, QueryError> {
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_limit(MEMORY_BYTES, 1.0)
        .with_disk_manager_builder(
            DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled),
        )
        .build_arc()?;
    runtime.deregister_object_store(ObjectStoreUrl::local_filesystem().as_ref())?;
    let config = SessionConfig::new()
        .with_information_schema(true)
        .with_default_catalog_and_schema("flamelake", "public")
        .set_str("datafusion.execution.time_zone", "UTC");
    let state = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(runtime)
        .with_default_features();
    let context = SessionContext::new_with_state(state.build());
    context.register_table("samples", Arc::new(tables::Table::Samples))?;
    context.register_table("profiles", Arc::new(tables::Table::Profiles))?;
    for view in views::View::ALL {
        context.register_udtf(view.name(), Arc::new(view));
    }
    Ok(context.state())
}

fn scope_of(session: &dyn Session) -> Result<Arc<Scope>, QueryError> {
    session
        .config()
        .get_extension()
        .ok_or_else(|| QueryError::Internal("the query has no scope".to_owned()))
}

pub(crate) async fn run(
    mut session: SessionState,
    scope: Scope,
    text: &str,
) -> Result<Vec<RecordBatch>, QueryError> {
    check_size(text).map_err(|error| QueryError::TooLarge(format!("the SQL is {error}")))?;
    session.config_mut().set_extension(Arc::new(scope));
    session.mark_start_execution();
    let mut statement =
        session.sql_to_statement(text.trim_start_matches('\u{feff}'), &Dialect::Generic)?;
    prepare(&mut statement)?;
    let plan = session.statement_to_plan(statement).await.map_err(with_table_names)?;
    let read_only =
        SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    read_only.verify_plan(&plan).map_err(|_| not_a_query())?;

    let mut output =
        execute_stream(session.create_physical_plan(&plan).await?, session.task_ctx())?;
    let mut batches = Vec::new();
    let (mut rows, mut bytes) = (0, 0);
    while let Some(batch) = output.try_next().await? {
        rows += batch.num_rows();
        // A slice of a large batch, as a sort emits, is counted as itself.
        bytes += batch
            .columns()
            .iter()
            .filter_map(|c| c.to_data().get_slice_memory_size().ok())
            .sum::<usize>();
        if rows > MAX_RESULT_ROWS || bytes > MAX_RESULT_BYTES {
            return Err(QueryError::TooLarge(format!(
                "the result is over {MAX_RESULT_ROWS} rows or {MAX_RESULT_BYTES} bytes; filter it or add a LIMIT"
            )));
        }
        batches.push(batch);
    }
    if batches.is_empty() {
        batches.push(RecordBatch::new_empty(output.schema()));
    }
    Ok(batches)
}

/// The parser limits brackets, but not `1+1+1…`, `INT[][]…` or a chain of unions. Planning recurses
/// on those, and a stack overflow would end the process. Each level takes at least one token that
/// is no literal, so counting them bounds every such chain, and leaves long `IN` lists alone.
fn check_size(text: &str) -> Result<(), LimitError> {
    within(text.len(), MAX_SQL_BYTES, "bytes")?;
    let is_free = |token: &Token| {
        matches!(
            token,
            Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_)
        )
    };
    // The parser reports text that has no tokens.
    let tokens = Tokenizer::new(&GenericDialect, text).tokenize().unwrap_or_default();
    within(
        tokens.iter().filter(|token| !is_free(token)).count(),
        MAX_SQL_TOKENS,
        "words and operators",
    )
}

fn not_a_query() -> QueryError {
    QueryError::Invalid("SQL here is read-only: use SELECT, EXPLAIN, DESCRIBE or SHOW".to_owned())
}

/// Refuses writes before they are planned, and makes named arguments plannable.
fn prepare(statement: &mut Statement) -> Result<(), QueryError> {
    use ast::Statement::{ExplainTable, Query, ShowColumns, ShowFunctions, ShowTables};
    match statement {
        Statement::Explain(explain) => prepare(&mut explain.statement),
        Statement::Statement(inner) => match &mut **inner {
            Query(query) => {
                arguments::flatten_named(query);
                Ok(())
            }
            ExplainTable { .. } | ShowColumns { .. } | ShowFunctions { .. } | ShowTables { .. } => {
                Ok(())
            }
            _ => Err(not_a_query()),
        },
        _ => Err(not_a_query()),
    }
}

fn with_table_names(error: datafusion::error::DataFusionError) -> QueryError {
    match error.into() {
        QueryError::Invalid(message)
            if message.starts_with("table ") && message.ends_with("not found") =>
        {
            let functions = views::View::ALL.map(|view| format!("{}()", view.name())).join(", ");
            QueryError::Invalid(format!("{message}; there are samples, profiles, {functions}"))
        }
        other => other,
    }
}
