//! Call trees to flame graphs, call graphs, top tables and exports.
//!
//! Invariant: no IO, no clock, no Arrow types. Trees arrive whole; anything cut is cut here, last.

mod causes;
pub mod csv;
mod diff;
mod export;
mod flame;
mod goroutines;
mod graph;
mod layout;
pub mod levels;
mod merged;
mod svg;
pub mod table;
pub mod text;
mod top;
pub mod units;
mod zoom_id;
mod zoomed;

#[cfg(test)]
mod tests;

pub use diff::{Basis, Comparison, CostComparison, Diff, DiffRow};
pub use export::{ExportError, LabelledValues};
pub use flame::{DiffFlameGraph, FlameGraph, FlameNode, stack_hash};
pub use goroutines::{GoroutineError, goroutine_text};
pub use graph::{CallEdge, CallGraph, CallNode, MAX_DRAWN_EDGES, MAX_DRAWN_NODES};
pub use merged::{HistoryUsed, Merged, NO_STACK, Overflow, Summary, rounded};
pub use svg::escape;
pub use top::{Cost, Costs, Top, TopRow};
pub use zoom_id::ZoomId;
