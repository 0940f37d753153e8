//! What an agent reports about the targets that it has found.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::labels::LabelError;
use crate::limits::{MAX_NAME_BYTES, MAX_TARGETS, within};
use crate::{Labels, Origin, UnixNanos};

pub const TIKV: &str = "tikv";
pub const TIFLASH: &str = "tiflash";

/// An agent reports at least this often.
pub const HEARTBEAT: Duration = Duration::from_secs(60);
const SILENT_AFTER: Duration = HEARTBEAT.saturating_mul(3);

/// A target, which stays itself when its other labels change.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
pub struct TargetId {
    /// Empty without a `cluster` label.
    pub cluster: String,
    pub service: String,
    pub instance: String,
}

impl TargetId {
    pub fn of(origin: &Origin) -> Self {
        let (service, instance) = (origin.service.clone(), origin.instance.clone());
        Self { cluster: origin.cluster().to_owned(), service, instance }
    }

    /// As ng-monitoring names its downloads, such as `cpu_tikv_10.0.0.2_20160_1767225600.pb`.
    pub fn file_name(&self, what: &str, time: UnixNanos, extension: &str) -> String {
        let safe = |c: char| if c.is_ascii_alphanumeric() || ".-".contains(c) { c } else { '_' };
        let service: String = self.service.chars().take(90).map(safe).collect();
        let instance: String = self.instance.chars().take(179 - service.len()).map(safe).collect();
        // An import must be able to tell where the service's name ends.
        let divider = if service.contains('_') || self.instance.contains('_') { '@' } else { '_' };
        let place = format!("{service}{divider}{instance}");
        format!("{what}_{place}_{}.{extension}", time.seconds())
    }
}

impl fmt::Display for TargetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.service, self.instance)
    }
}

/// What discovery says of a target.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    #[default]
    Up,
    /// Still a member, so each round records that it is missing.
    Down(String),
    /// Only a leftover entry names it, as after a crash or a scale-in. No round expects it.
    Gone(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TargetReport {
    pub service: String,
    pub instance: String,
    pub labels: Labels,
    /// What comes before `/debug/pprof`, without any password.
    pub url: String,
    pub presence: Presence,
    /// Why the schedule leaves it alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excluded: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capturing: Option<Capturing>,
}

impl TargetReport {
    pub fn origin(&self) -> Origin {
        let (service, instance) = (self.service.clone(), self.instance.clone());
        Origin { service, instance, labels: self.labels.clone() }
    }

    pub fn id(&self) -> TargetId {
        TargetId::of(&self.origin())
    }

    /// Whether each round expects something of it, if only a failure.
    pub fn is_scheduled(&self) -> bool {
        self.excluded.is_none() && !matches!(self.presence, Presence::Gone(_))
    }
}

/// The capture that a target began last.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capturing {
    pub capture: String,
    pub since: UnixNanos,
}

/// Something that keeps an agent from finding or serving targets.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    /// A PD address or a file.
    pub source: String,
    pub message: String,
}

/// Since the agent started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AgentCounts {
    /// Profiles and failed attempts.
    pub records: u64,
    pub failures: u64,
    /// Records that could not be delivered.
    pub dropped: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentReport {
    /// The same after a restart with the same flags on the same host.
    pub agent: String,
    pub time: UnixNanos,
    /// Without a receiver it hears of no setting and no capture.
    pub takes_orders: bool,
    pub interval_seconds: u64,
    pub targets: Vec<TargetReport>,
    pub problems: Vec<Problem>,
    #[serde(default)]
    pub counts: AgentCounts,
    /// Its last word.
    pub stopped: bool,
}

impl AgentReport {
    pub fn is_silent(&self, now: UnixNanos) -> bool {
        now.since(self.time) > SILENT_AFTER
    }

    pub(crate) fn check(&self) -> Result<(), LabelError> {
        within(self.agent.len(), MAX_NAME_BYTES, "bytes in an agent's name")?;
        within(self.targets.len(), MAX_TARGETS, "targets of one agent")?;
        self.targets.iter().try_for_each(|target| target.origin().check())
    }
}
