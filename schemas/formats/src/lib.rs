//! Readers and writers of other profilers' formats, one module for each.
//!
//! [`file`] tells a format by its content, and [`Submission`] makes a bus record of the result.
//! A format imports no other, except that OTLP and Pyroscope's API are defined in terms of pprof.
//!
//! Invariant: no IO, no clock, no Arrow types.

pub mod archive;
mod common;
mod defaults;
pub mod file;
pub mod folded;
mod go_text;
pub mod goroutines;
pub mod jemalloc;
pub mod jfr;
mod names;
pub mod otlp;
mod perf;
pub mod pprof;
pub mod pyroscope;
mod submission;

pub use common::decoded::{Counters, Decoded, Hints};
pub use common::error::{FileError, JfrError, PprofError};
pub use common::{gzip, protojson};
pub use defaults::Defaults;
pub use submission::{Submission, UNKNOWN_SERVICE};
