//! A block: the profiles of one service within one hour, sharing one call tree. No IO.

mod builder;
mod encode;
mod meta;

use std::sync::Arc;
use std::time::Duration;

pub use builder::BlockBuilder;
pub use encode::{Encoded, Stage};
use flamelake_schemas::record::{Header, Original};
use flamelake_schemas::{Hour, Measure, NodeId, ProfileId, SampleLabels, Tree};
pub use meta::{BlockId, BlockMeta, FileMeta, Keep, Table, TypeMeta};

/// A position in a block's `profiles` table.
pub type RowId = u32;

/// One type of one profile or failed attempt.
#[derive(Debug, Clone, PartialEq)]
pub struct ProfileRow {
    pub header: Header,
    pub duration: Duration,
    pub measure: Arc<Measure>,
    /// Zero after a failure, which is stored as null.
    pub total: i64,
    /// The part of the total in stacks that probably lost their callers.
    pub truncated_total: i64,
    /// Sample values are stored divided by this: ticks are smaller than nanoseconds.
    pub scale: i64,
    /// Sorted.
    pub sample_label_names: Arc<[String]>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SampleRow {
    pub row: RowId,
    pub node: NodeId,
    /// A position in the accompanying label sets.
    pub labels: u32,
    pub value: i64,
}

/// Samples, and the labels that they refer to.
#[derive(Debug, Clone, Default)]
pub struct Samples {
    pub rows: Vec<SampleRow>,
    pub label_sets: Vec<SampleLabels>,
}

#[derive(Debug, Clone)]
pub struct Block {
    pub service: String,
    pub hour: Hour,
    pub tree: Arc<Tree>,
    pub profiles: Vec<ProfileRow>,
    pub samples: Vec<Samples>,
    pub originals: Vec<(ProfileId, Original)>,
}
