//! How far a bus has been stored. The catalog keeps this; the bus resumes from it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::UnixNanos;

pub type Partition = i32;

/// A place in a partition: Kafka counts records, the local log counts bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Offset(pub i64);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The first offset not yet stored.
    pub next: Offset,
    /// Read again on resuming: a recreated topic has the same offsets but other records.
    pub last: Option<Witness>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Witness {
    pub offset: Offset,
    /// Narrow enough for any JSON reader to keep whole.
    pub hash: u32,
}

pub type Checkpoints = BTreeMap<Partition, Checkpoint>;

/// Offsets `[from, to)` that the bus dropped before they were stored.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub bus: String,
    pub partition: Partition,
    pub from: Offset,
    pub to: Offset,
}

/// The last that was taken from a bus.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, utoipa::ToSchema)]
pub struct LastBatch {
    pub stored: UnixNanos,
    /// How old the newest of it was by then, going by its sender's clock.
    pub lag_seconds: f64,
}
