//! How much each profile counts: the arithmetic of `docs/numbers.md`.
//!
//! Queries apply it to the profiles that they read, and the ingester to those that it rolls up. A
//! profile's term depends only on its own service's profiles near it in time, so both get the same.

pub mod deltas;
pub mod gauges;
pub mod liveness;
mod loaded;
pub mod processes;
pub mod restarts;
pub mod spread;
pub mod terms;
pub mod weights;

pub use loaded::{LoadedBlocks, RowAddress};
