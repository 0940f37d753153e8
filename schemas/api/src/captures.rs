//! Captures: profiles that someone asked for.

use crate::tasks::{GroupState, Tally, Task};
use flamelake_model::{Endpoint, UnixNanos};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use utoipa::ToSchema;

/// Stands for the newest capture wherever an id is asked for.
pub const LAST: &str = "last";

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CaptureSummary {
    pub id: String,
    pub requested: UnixNanos,
    pub duration_seconds: u64,
    pub kinds: Vec<Endpoint>,
    pub goroutine_dump: bool,
    pub state: GroupState,
    /// Of its slowest task, from 0 to 1.
    pub progress: f64,
    /// What has no result by then has failed.
    pub deadline: UnixNanos,
    /// By service.
    pub instances: BTreeMap<String, u64>,
    pub tally: Tally,
    pub stored_bytes: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CaptureDetail {
    #[serde(flatten)]
    pub summary: CaptureSummary,
    /// By target, then kind.
    pub tasks: Vec<Task>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CaptureList {
    /// Newest first.
    pub captures: Vec<CaptureSummary>,
    /// The limit left older ones out.
    pub more: bool,
}
