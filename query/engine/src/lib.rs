//! DataFusion tables, operators and functions over the store, and the plans of every query.
//!
//! `flamelake-core` decides which profiles count, and how much. This crate reads them. SQL sees the
//! samples as a table; flame graphs, diffs and series read integers, and turn them into names last.
//!
//! Invariant: nothing here writes to the store.

mod engine;
mod error;
mod findings;
mod labels;
mod memory;
pub mod plan;
pub mod sample_filter;
mod scope;
pub mod spread;
pub mod sql;

pub use engine::{ComparisonWithCosts, Engine};
pub use error::{datafusion_error, query_error};
pub use memory::MemoryBudget;
pub use scope::Scope;
