//! Read-only SQL over the store.

mod arguments;
mod conditions;
mod functions;
pub(crate) mod growth;
mod hints;
mod hourly;
mod lineage;
mod placeholders;
mod pruning;
mod rows;
pub(crate) mod runaway;
mod statement;
pub(crate) mod sums;
pub(crate) mod tables;
pub(crate) mod views;

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::Session;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::prelude::{SessionConfig, SessionContext};
use flamelake_api::QueryError;
pub use rows::{MAX_RESULT_BYTES, MAX_RESULT_ROWS, Rows};
pub use statement::{MAX_SQL_BYTES, Statement, check_size, explores_catalog};
pub use sums::refusal as sum_check;

use crate::Scope;
use crate::error::query_error;

pub const CATALOG: &str = "flamelake";
pub const SCHEMA: &str = "public";

/// What a statement takes and gives, known before it runs.
#[derive(Debug, Clone)]
pub struct Description {
    pub schema: SchemaRef,
    /// `$1` first. `None` where any type would do.
    pub parameters: Vec<Option<DataType>>,
}

/// Its memory pool is shared by every protocol.
pub(crate) fn runtime(pool_bytes: usize) -> Result<Arc<RuntimeEnv>, QueryError> {
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_limit(pool_bytes, 1.0)
        .with_disk_manager_builder(
            DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled),
        )
        .build_arc()
        .map_err(query_error)?;
    runtime
        .deregister_object_store(ObjectStoreUrl::local_filesystem().as_ref())
        .map_err(query_error)?;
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
    context.register_udf(sums::refusal());
    for table in tables::Table::ALL {
        context.register_table(table.name(), Arc::new(table)).map_err(query_error)?;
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
