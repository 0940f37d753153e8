//! Finds what changed, since when, what leaks and which instance is odd. `docs/findings.md` has the method.
//!
//! Profiles are gathered into cells, such as one instance's minute. A question is a test of one
//! function's values across the cells, and one loop blames the functions that pass it.
//!
//! Invariant: no IO, no clock, no Arrow types.

mod answer;
mod blame;
mod changes;
mod companions;
mod evidence;
mod findings;
mod gate;
mod leaks;
mod load;
mod measure;
pub mod names;
mod onsets;
mod outliers;
mod refactorings;
mod shift;
mod stats;
mod study;
pub mod text;
mod traffic;

pub use evidence::{Evidence, Gathering, TooMuchEvidence};
pub use findings::{Answer, Estimate, Finding, Findings, Outcome, Proof, Scope};
pub use study::{Instance, Mark, MarkKind, Observation, Study};
