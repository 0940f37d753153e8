//! How a runner reads a Postgres client's message. `flamelake-postgres` supplies it.

use flamelake_api::QueryError;
use flamelake_engine::sql::Statement;
use serde::{Deserialize, Serialize};

/// What a statement asks for.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Action {
    Query,
    Begin,
    /// With the tag of its reply.
    End(String),
    /// Accepted, under this tag.
    Nothing(String),
}

pub trait PostgresDialect: Send + Sync {
    /// What each statement asks for, with what to run if it is a query.
    fn split(&self, text: &str) -> Result<Vec<(Action, Statement)>, QueryError>;
}
