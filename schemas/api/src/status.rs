//! What a store holds.

use flamelake_model::UnixNanos;
use flamelake_model::checkpoint::Gap;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use utoipa::ToSchema;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Status {
    /// The version of the stored format.
    pub format: u32,
    pub commits: u64,
    /// The store at this moment. A query that is given it leaves out what is stored later.
    #[serde(default)]
    #[schema(required)]
    pub as_of: String,
    /// All live files.
    pub stored_bytes: u64,
    /// Files that a merge has replaced, which are deleted after a few minutes.
    pub replaced_bytes: u64,
    pub fresh_blocks: u64,
    pub sealed_blocks: u64,
    pub profiles: u64,
    pub failures: u64,
    pub samples: u64,
    /// Of the profiles whose samples are stored.
    pub oldest: Option<UnixNanos>,
    pub newest: Option<UnixNanos>,
    /// The hours that are left only as history lie between these two.
    #[serde(default)]
    #[schema(required)]
    pub history_from: Option<UnixNanos>,
    #[serde(default)]
    #[schema(required)]
    pub history_to: Option<UnixNanos>,
    /// Records from the bus that could not be decoded.
    pub set_aside_records: u64,
    /// Offsets that the bus dropped before they were stored: `bus`, `partition`, `from`, `to`.
    #[schema(value_type = Vec<Object>)]
    pub gaps: Vec<Gap>,
    pub services: Vec<ServiceStatus>,
    /// Set while the budget keeps profiles for less than the retention: the newest profile that it took.
    pub history_cut_at: Option<UnixNanos>,
    /// For a person: where the budget does not hold what was asked for.
    #[serde(default)]
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ServiceStatus {
    pub service: String,
    pub profiles: u64,
    pub failures: u64,
    pub stored_bytes: u64,
    /// Of the profiles whose samples are stored, or else of its history.
    pub oldest: UnixNanos,
    pub newest: UnixNanos,
    /// The hours that are left only as history lie between these two.
    #[serde(default)]
    #[schema(required)]
    pub history_from: Option<UnixNanos>,
    #[serde(default)]
    #[schema(required)]
    pub history_to: Option<UnixNanos>,
    /// Those with at least one successful profile.
    pub types: BTreeSet<String>,
    /// For each type, a time that is at most an hour after its newest profile.
    #[serde(default)]
    #[schema(required)]
    pub newest_of_types: BTreeMap<String, UnixNanos>,
    /// The commit that brought its latest profile.
    #[serde(default)]
    #[schema(required)]
    pub last_commit: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct LabelList {
    pub types: BTreeSet<String>,
    /// Each instance label with its values, `service` and `instance` too. At most 10,000 each.
    pub labels: BTreeMap<String, BTreeSet<String>>,
    /// Names only. `values_of` asks for the values of one.
    pub sample_labels: BTreeSet<String>,
}
