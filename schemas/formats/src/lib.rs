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
mod firefox;
pub mod folded;
mod go_text;
pub mod goroutines;
mod gperftools;
pub mod jemalloc;
pub mod jfr;
mod names;
pub mod otlp;
pub mod perf;
pub mod pprof;
pub mod pyroscope;
pub mod speedscope;
mod stack_map;
mod stackprof;
mod submission;
mod svg;
mod v8;

pub use common::decoded::{Counters, Decoded, Hints};
pub use common::error::{FileError, JfrError, PprofError};
pub use common::{gzip, protojson};
pub use defaults::Defaults;
pub use submission::{Filed, Submission, UNKNOWN_SERVICE};
