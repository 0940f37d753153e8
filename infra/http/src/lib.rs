//! What every HTTP route shares: the error reply, bodies, parameters, Connect, metrics and access.

pub mod access;
mod body;
pub mod connect;
pub mod debuginfod;
mod error;
pub mod metrics;
mod params;
mod routes;
pub mod tenant;

pub use body::{BODY_TIMEOUT, read_body, read_json};
pub use error::{ApiError, ErrorCode};
pub use params::Params;
pub use routes::{Caller, Need, Refusal, Routes};
