//! What the watcher has found and done, as the catalog keeps it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::UnixNanos;
use crate::pin::Pin;

const EVIDENCE_PREFIX: &str = "finding-";

/// What is watched as one. A service is another in each cluster, and for each tenant.
#[derive(
    Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
pub struct Subject {
    pub service: String,
    /// Empty for none, as is `tenant`.
    pub cluster: String,
    pub tenant: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    Deploy,
    Onset,
    Creep,
    Leak,
    Outlier,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FindingState {
    Open,
    Muted,
    Resolved,
}

/// What a regression costs, with the ends of its confidence interval.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Growth {
    pub change: f64,
    pub low: f64,
    pub high: f64,
    /// Such as `cores` or `bytes/h`.
    pub unit: String,
    /// Of the service's total.
    pub share: f64,
}

/// Some of a service's profiles.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Evidence {
    pub select: String,
    pub from: UnixNanos,
    pub to: UnixNanos,
}

/// What a finding says.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Symptom {
    pub kind: FindingKind,
    #[serde(flatten)]
    pub subject: Subject,
    /// In one sentence.
    pub summary: String,
    #[serde(rename = "type")]
    pub type_name: String,
    /// Those that are blamed, the largest first. Empty for an instance that does more of everything.
    pub functions: Vec<String>,
    /// The first function's own value grew, and not that of its callees.
    pub is_self: bool,
    /// That function's part of `share`. It is resolved when most of this is gone.
    pub function_share: f64,
    /// The first function's nearest callers and callees, root first.
    pub stack: Vec<String>,
    /// For leaks and outliers: up to ten of those that have it.
    pub instances: Vec<String>,
    #[serde(flatten)]
    pub growth: Growth,
    pub began: UnixNanos,
    /// The baseline, and what was compared with it.
    pub before: Evidence,
    pub after: Evidence,
    /// The UI's page that shows it, relative to the server's URL.
    pub link: String,
}

/// One cause, from its first sighting to its end.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct KeptFinding {
    /// Ids sort by time.
    pub id: String,
    #[serde(flatten)]
    pub symptom: Symptom,
    pub first_seen: UnixNanos,
    pub last_seen: UnixNanos,
    pub resolved: Option<UnixNanos>,
    /// It stays so if its cause goes and comes back.
    pub muted: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// There is not enough evidence yet.
    Waiting,
    Regressed,
    Improved,
    Unchanged,
    /// There never was enough, or all functions grew alike, as they do with more traffic.
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Deploy {
    /// Ids sort by time.
    pub id: String,
    #[serde(flatten)]
    pub subject: Subject,
    /// The label that changed, such as `version`, or `__build_id__`.
    pub label: String,
    pub release: String,
    /// The release that it is compared with, and the profiles of that one.
    pub previous: String,
    pub before: Evidence,
    /// Of its first profile.
    pub time: UnixNanos,
    pub verdict: Verdict,
    /// The verdict in one sentence.
    pub summary: String,
    /// Until when its profiles have been looked at.
    pub judged_until: UnixNanos,
    /// It will not be looked at again.
    pub is_final: bool,
    /// The UI's page that compares the two, relative to the server's URL.
    pub link: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notice {
    Opened,
    Resolved,
}

/// How far one destination has been told of one finding.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery {
    pub sent: Option<Notice>,
    pub claim: Option<Claim>,
}

/// While it holds, no other watcher sends.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub watcher: String,
    pub until: UnixNanos,
}

/// A capture that a rule started.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuleCapture {
    pub rule: String,
    /// The rule's series that passed the threshold.
    pub select: String,
    pub time: UnixNanos,
    pub capture: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Watch {
    pub findings: BTreeMap<String, Arc<KeptFinding>>,
    pub deploys: BTreeMap<String, Arc<Deploy>>,
    /// By finding, and then by a hash of the destination, whose address may be a secret.
    pub deliveries: BTreeMap<String, BTreeMap<String, Delivery>>,
    /// Oldest first.
    pub rule_captures: Vec<RuleCapture>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WatchChange {
    /// New ones, and new versions of old ones.
    pub findings: Vec<Arc<KeptFinding>>,
    pub deploys: Vec<Arc<Deploy>>,
    /// Each with its finding and its destination.
    pub deliveries: Vec<(String, String, Delivery)>,
    /// The ids of findings and deploys.
    pub forgotten: Vec<String>,
    pub rule_captures: Option<Vec<RuleCapture>>,
}

impl Watch {
    pub fn apply(&mut self, change: WatchChange) {
        self.findings.extend(change.findings.into_iter().map(|one| (one.id.clone(), one)));
        self.deploys.extend(change.deploys.into_iter().map(|one| (one.id.clone(), one)));
        for (finding, destination, delivery) in change.deliveries {
            self.deliveries.entry(finding).or_default().insert(destination, delivery);
        }
        for id in &change.forgotten {
            self.findings.remove(id);
            self.deliveries.remove(id);
            self.deploys.remove(id);
        }
        if let Some(captures) = change.rule_captures {
            self.rule_captures = captures;
        }
    }
}

impl WatchChange {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Subject {
    /// Such as `tikv in prod`.
    pub fn title(&self) -> String {
        let mut title = self.service.clone();
        for (word, name) in [("in", &self.cluster), ("of", &self.tenant)] {
            if !name.is_empty() {
                title += &format!(" {word} {name}");
            }
        }
        title
    }
}

impl FindingKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Deploy => "deploy",
            Self::Onset => "onset",
            Self::Creep => "creep",
            Self::Leak => "leak",
            Self::Outlier => "outlier",
        }
    }
}

impl FindingState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Muted => "muted",
            Self::Resolved => "resolved",
        }
    }
}

impl KeptFinding {
    pub fn state(&self) -> FindingState {
        match self.resolved {
            _ if self.muted => FindingState::Muted,
            Some(_) => FindingState::Resolved,
            None => FindingState::Open,
        }
    }

    /// Of the pins of its baseline, and of its other side.
    pub fn pin_ids(&self) -> [String; 2] {
        ["before", "after"].map(|side| format!("{EVIDENCE_PREFIX}{}-{side}", self.id))
    }
}

impl Pin {
    /// Whether the watcher made it, and may take it away.
    pub fn is_evidence(&self) -> bool {
        self.id.starts_with(EVIDENCE_PREFIX)
    }
}
