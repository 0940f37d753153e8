//! The routine looks. Each asks one question, and keeps only what is large, lasts, and is not usual at this time.

pub(crate) mod creep;
pub(crate) mod leaks;
pub(crate) mod onsets;
pub(crate) mod outliers;

/// What has gone on for fewer rounds may be a burst.
const LEAST_ROUNDS: u32 = 20;
