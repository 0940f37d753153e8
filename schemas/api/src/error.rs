//! Why a query fails, by what its caller should do next.

use flamelake_model::selector::SelectorError;
use flamelake_model::time::TimeError;
use serde::{Deserialize, Serialize};
use std::fmt::Display;

#[derive(Debug, Clone, thiserror::Error, Serialize, Deserialize)]
pub enum QueryError {
    /// Mend the query.
    #[error("{0}")]
    Invalid(String),
    /// It has expired, or was never there.
    #[error("{0}")]
    NotFound(String),
    /// Ask for less.
    #[error("{0}")]
    TooLarge(String),
    /// Try again later.
    #[error("{0}")]
    Unavailable(String),
    /// A damaged store, or a bug.
    #[error("{0}")]
    Internal(String),
}

impl QueryError {
    pub fn internal(cause: impl Display) -> Self {
        Self::Internal(cause.to_string())
    }
}

impl From<TimeError> for QueryError {
    fn from(error: TimeError) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<SelectorError> for QueryError {
    fn from(error: SelectorError) -> Self {
        Self::Invalid(error.to_string())
    }
}
