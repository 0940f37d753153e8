//! Read-only SQL over the store.

mod arguments;
mod conditions;
mod functions;
mod growth;
mod placeholders;
mod pruning;
mod rows;
mod runaway;
mod statement;
mod tables;
mod views;

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::Session;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::prelude::{SessionConfig, SessionContext};
pub use rows::{MAX_RESULT_BYTES, MAX_RESULT_ROWS, Rows};
pub use statement::{MAX_SQL_BYTES, Statement, check_size, explores_catalog};

use crate::{Engine, QueryError, Scope};

pub const CATALOG: &str = "flamelake";
pub const SCHEMA: &str = "public";
/// For the sorts, joins and groups of one process.
pub const MEMORY_BYTES: usize = 2 << 30;

/// What a statement takes and gives, known before it runs.
#[derive(Debug, Clone)]
pub struct Description {
    pub schema: SchemaRef,
    /// `$1` first. `None` where any type would do.
    pub parameters: Vec<Option<DataType>>,
}

impl Engine {
    /// The tables and functions, for a protocol that adds its own. See [`Statement::within`].
    pub fn sql_context(&self) -> Result<SessionContext, QueryError> {
        context(self.session.runtime_env().clone())
    }

    pub fn tables() -> [(&'static str, SchemaRef); 2] {
        tables::Table::ALL.map(|table| (table.name(), table.columns()))
    }

    /// Whether this is the name of one of our tables or table functions.
    fn reads_data(name: &str) -> bool {
        tables::Table::ALL.iter().any(|table| table.name() == name)
            || views::View::ALL.iter().any(|view| view.name() == name)
    }

    pub async fn describe(
        self: &Arc<Self>,
        statement: &Statement,
    ) -> Result<Description, QueryError> {
        self.limited("describe", |scope| {
            let (engine, statement) = (self.clone(), statement.clone());
            runaway::apart(async move { statement.describe(&engine.session, scope).await })
        })
        .await
    }
}

/// Its memory pool is shared by every protocol.
pub(crate) fn runtime() -> Result<Arc<RuntimeEnv>, QueryError> {
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_limit(MEMORY_BYTES, 1.0)
        .with_disk_manager_builder(
            DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled),
        )
        .build_arc()?;
    runtime.deregister_object_store(ObjectStoreUrl::local_filesystem().as_ref())?;
    Ok(runtime)
}

/// Made once. Each query runs in a copy that carries its [`Scope`].
pub(crate) fn context(runtime: Arc<RuntimeEnv>) -> Result<SessionContext, QueryError> {
    let config = SessionConfig::new()
        .with_information_schema(true)
        .with_default_catalog_and_schema(CATALOG, SCHEMA)
        .set_str("datafusion.execution.time_zone", "UTC");
    let state = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(runtime)
        .with_default_features();
    let context = SessionContext::new_with_state(state.build());
    runaway::bound_functions(&context);
    for table in tables::Table::ALL {
        context.register_table(table.name(), Arc::new(table))?;
    }
    for view in views::View::ALL {
        context.register_udtf(view.name(), Arc::new(view));
    }
    Ok(context)
}

fn scope_of(session: &dyn Session) -> Result<Arc<Scope>, QueryError> {
    session
        .config()
        .get_extension()
        .ok_or_else(|| QueryError::Internal("the query has no scope".to_owned()))
}
