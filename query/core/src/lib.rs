//! What a query means: which profiles count, how much each weighs, and how their trees add up.
//!
//! `flamelake-engine` runs this in DataFusion's plans. Invariant: no DataFusion and no HTTP here, so
//! that it builds and tests in seconds.

mod budget_notes;
pub mod collection;
pub mod costs;
pub mod findings;
pub mod imports;
pub mod inventory;
pub mod labels;
pub mod limits;
pub mod memory;
pub mod overview;
pub mod presences;
pub mod select;
pub mod series;
mod snapshot;
#[cfg(test)]
mod testing;
pub mod tree_view;
pub mod walk;

pub use snapshot::Snapshot;
