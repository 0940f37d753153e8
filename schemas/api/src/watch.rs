//! The watcher's findings and verdicts, and the fleet at a glance.

use std::collections::BTreeMap;

use flamelake_model::UnixNanos;
use flamelake_model::pin::Pin;
use flamelake_model::watch::{Deploy, FindingState, KeptFinding, Subject};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct WatchParams {
    /// Only this service's
    #[arg(long)]
    pub service: Option<String>,
}

impl WatchParams {
    pub fn has(&self, subject: &Subject) -> bool {
        self.service.as_ref().is_none_or(|name| name.is_empty() || *name == subject.service)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct FindingStatus {
    pub state: FindingState,
    /// Whether retention spares the profiles that show it.
    pub pinned: bool,
    #[serde(flatten)]
    pub finding: KeptFinding,
}

impl FindingStatus {
    pub fn new(finding: &KeptFinding, pins: &BTreeMap<String, Pin>) -> Self {
        let pinned = finding.pin_ids().iter().any(|id| pins.contains_key(id));
        Self { state: finding.state(), pinned, finding: finding.clone() }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct FindingList {
    /// Open ones, then muted ones, then resolved ones. Each newest first.
    pub findings: Vec<FindingStatus>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct DeployList {
    /// Newest first.
    pub deploys: Vec<Deploy>,
}

/// The labels that may name a release. The first that an instance has counts.
pub const VERSION_LABELS: [&str; 6] =
    ["version", "service.version", "revision", "git_hash", "commit", "service_git_ref"];

/// One release of one subject, as a window's profiles of one type show it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Presence {
    pub subject: Subject,
    /// The label and its value.
    pub version: Option<(&'static str, String)>,
    pub build_id: Option<String>,
    pub type_name: String,
    /// When its first and its last profile start.
    pub first: UnixNanos,
    pub last: UnixNanos,
}

/// For a month.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema, clap::Args)]
pub struct Prices {
    /// What a core costs a month, so that the front page shows money
    #[arg(long = "core-price", value_name = "AMOUNT", value_parser = price)]
    pub core: Option<f64>,
    /// What a GB (2^30 bytes) of memory costs a month
    #[arg(long = "gb-price", value_name = "AMOUNT", value_parser = price)]
    pub gb: Option<f64>,
    /// What the prices are in
    #[arg(long, value_name = "CODE", default_value = "USD", value_parser = currency)]
    pub currency: String,
}

fn price(text: &str) -> Result<f64, &'static str> {
    let price = text.trim().parse().ok().filter(|price| (0.0..1e12).contains(price));
    price.ok_or("write a plain number, such as 24.50")
}

fn currency(text: &str) -> Result<String, &'static str> {
    let code = text.trim().to_ascii_uppercase();
    let is_code = code.len() == 3 && code.bytes().all(|letter| letter.is_ascii_uppercase());
    is_code.then_some(code).ok_or("write three letters, such as EUR")
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Overview {
    pub from: UnixNanos,
    pub to: UnixNanos,
    /// Of the trends.
    pub step_seconds: f64,
    pub prices: Prices,
    /// All the services together.
    pub total: ServiceUse,
    /// The costliest first, as are the other lists.
    pub services: Vec<ServiceUse>,
    /// By their own CPU time, in all services.
    pub functions: Vec<CodeUse>,
    /// Go's and Java's packages, Rust's crates, C++'s namespaces, and binaries without names.
    pub libraries: Vec<CodeUse>,
    /// What a person should know before trusting the numbers.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ServiceUse {
    pub service: String,
    /// Null without CPU profiles.
    pub cores: Option<ResourceUse>,
    /// Bytes of the heap that are in use. Null without heap profiles.
    pub memory: Option<ResourceUse>,
    /// Of both, as far as they have a price.
    pub monthly_cost: Option<f64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ResourceUse {
    /// Of all instances together, over the time in which any was profiled.
    pub average: f64,
    /// The same in the window before.
    pub earlier: Option<f64>,
    /// One for each step. Null where nothing was profiled.
    pub trend: Vec<Option<f64>>,
    /// It counts only the part of the window in which the service ran.
    pub monthly_cost: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CodeUse {
    pub name: String,
    pub cores: f64,
    /// Of the fleet's CPU.
    pub share: f64,
    pub monthly_cost: Option<f64>,
}
