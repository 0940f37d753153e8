//! Prepares a selection for `flamelake-analysis`, and links its findings back to their proof.

pub mod link;
pub mod study;
pub mod sums;
