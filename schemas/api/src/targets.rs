//! What is being profiled, and by which agents.

use flamelake_model::checkpoint::LastBatch;
use flamelake_model::fleet::{AgentCounts, Problem, TargetId};
use flamelake_model::{Endpoint, Labels, UnixNanos};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Up,
    /// The last attempt at one of its kinds failed.
    Failing,
    /// So says PD. It is not asked.
    Down,
    /// The settings leave it alone. It can still be captured.
    Paused,
    /// Its first scrape is yet to be stored.
    Pending,
    /// Its agent has fallen silent, or it has stopped pushing.
    Unknown,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct TargetStatus {
    #[serde(flatten)]
    pub target: TargetId,
    pub labels: Labels,
    /// It sends its profiles itself, and has neither a URL nor an agent.
    pub pushes: bool,
    /// What comes before `/debug/pprof`.
    pub url: String,
    pub agent: String,
    pub health: Health,
    /// Why it is not `up`.
    pub reason: Option<String>,
    /// Within the last day.
    pub last_success: Option<UnixNanos>,
    /// Within the last hour, or since the last success.
    pub last_error: Option<LastError>,
    /// When a restart was noticed, within the last hour.
    pub last_restart: Option<UnixNanos>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct LastError {
    pub time: UnixNanos,
    pub kind: Endpoint,
    pub message: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct AgentStatus {
    pub agent: String,
    pub last_report: UnixNanos,
    /// It has missed three reports, or no ingester is storing them.
    pub silent: bool,
    /// Whether settings and captures reach it.
    pub takes_orders: bool,
    pub interval_seconds: u64,
    pub targets: u64,
    /// What keeps it from finding targets.
    pub problems: Vec<Problem>,
    pub counts: AgentCounts,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct TargetList {
    pub targets: Vec<TargetStatus>,
    pub agents: Vec<AgentStatus>,
    /// Null until something has come over a bus.
    pub last_batch: Option<LastBatch>,
}
