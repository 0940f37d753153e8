//! The requests and replies of the HTTP API. The command line and SQL's functions take the same.
//!
//! Replies that hold a rendered result, such as a flame graph, are defined where they are made.
//!
//! Invariant: no IO, no clock, no Arrow types.

pub mod captures;
mod error;
pub mod imports;
mod inquiry;
pub mod params;
pub mod pick;
pub mod query;
pub mod rounds;
pub mod status;
pub mod symbols;
pub mod targets;
pub mod tasks;
pub mod usage;
pub mod watch;

pub use error::QueryError;
pub use inquiry::{Inquiry, Options, Question};
