//! What every HTTP route shares: the error reply and query parameters.

mod error;
mod params;

pub use error::{ApiError, ErrorCode};
pub use params::Params;
