//! The physical operators, and the plans made of them.
//!
//! ```text
//! flame graph:                  RollupScan -> TreeWalk
//!   by line or sample label:    SampleScanExec -> PartialTreeMerge -> FinalTreeMerge
//! table of functions:           RollupScan, beside rollups' own tables
//! series:                       SpreadOverSteps -> AggregateExec
//!   with a stack filter:        RollupSums -> the same
//!   by sample label:            SampleScanExec -> AggregateExec -> the same
//! ```

mod amounts;
pub mod columns;
pub(crate) mod costs;
mod handover;
pub(crate) mod labelled;
pub(crate) mod merge;
pub mod reduce;
pub(crate) mod rollups;
pub mod scan;
pub(crate) mod series;
pub mod share;
mod source;
mod sums;
pub(crate) mod trees;
mod walk;
