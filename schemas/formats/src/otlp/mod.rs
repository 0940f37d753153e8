//! OpenTelemetry's profiles, as numbered since version 1.10 of the protocol.
//!
//! Each profile is rewritten as pprof, so that types, units and frames follow one set of rules.

mod attributes;
mod convert;
mod decode;
mod dictionary;
mod json;
mod merge;
pub mod proto;
mod request;

#[cfg(test)]
mod tests;

pub use decode::{Exported, decode};
use flamelake_model::limits::LimitError;
use flamelake_model::profile::ProfileError;
pub use proto::{ExportResponse, PartialSuccess};
pub use request::ExportRequest;

use crate::PprofError;

/// Why a profile is refused. Each reads well after the profile's name.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum OtlpError {
    #[error("it refers to {what} {index}, which the request's dictionary does not hold")]
    Missing { what: &'static str, index: i32 },
    #[error(
        "its samples are laid out as before OTLP 1.10, which renumbered their fields; \
         upgrade the sender"
    )]
    OldProtocol,
    #[error("it is a damaged OTLP profile: {0}")]
    Damaged(String),
    #[error("it is {0}")]
    Limit(#[from] LimitError),
}

impl OtlpError {
    fn damaged(cause: &str) -> Self {
        Self::Damaged(cause.to_owned())
    }
}

impl From<PprofError> for OtlpError {
    fn from(error: PprofError) -> Self {
        match error {
            PprofError::Limit(limit) => Self::Limit(limit),
            PprofError::Damaged(cause) => Self::Damaged(cause),
            other => Self::Damaged(other.to_string()),
        }
    }
}

impl From<ProfileError> for OtlpError {
    fn from(error: ProfileError) -> Self {
        PprofError::from(error).into()
    }
}
