//! What the formats share. Nothing here imports a format.

pub mod columns;
pub mod decoded;
pub mod error;
pub mod go_labels;
pub mod gzip;
pub mod protojson;
pub mod text;
