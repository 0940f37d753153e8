//! What every HTTP route shares: the error reply, bodies and query parameters.

mod body;
mod error;
mod params;

pub use body::{read_body, read_json};
pub use error::{ApiError, ErrorCode};
pub use params::Params;
