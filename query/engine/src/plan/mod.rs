//! The physical operators, and the plans made of them.
//!
//! ```text
//! flame graph:                  RollupScan -> TreeWalk
//!   by line or sample label:    SampleScanExec -> PartialTreeMerge -> FinalTreeMerge
//! series:                       the profiles' own totals
//!   with a stack filter:        RollupSums
//!   by sample label:            SampleScanExec -> AggregateExec
//! ```

pub mod columns;
mod handover;
pub(crate) mod labelled;
pub(crate) mod merge;
pub mod reduce;
pub(crate) mod rollups;
pub mod scan;
pub(crate) mod series;
pub mod share;
pub(crate) mod trees;
mod walk;
