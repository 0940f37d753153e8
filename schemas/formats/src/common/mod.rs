//! What the formats share. Nothing here imports a format.

pub mod columns;
pub mod decoded;
pub mod error;
pub mod format;
pub mod go_labels;
pub mod gzip;
pub mod json;
pub mod mappings;
pub mod protojson;
pub mod sampling;
pub mod stack_sums;
pub mod text;
