//! What a question gives.

use flamelake_api::Question;
use flamelake_api::query::Per;
use flamelake_model::{TimeRange, UnixNanos};
use flamelake_render::Summary;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Findings {
    pub question: Question,
    pub summary: Summary,
    /// For `changes` and `gate`.
    pub base: Option<Summary>,
    /// What the findings' figures are of.
    pub per: Per,
    #[serde(flatten)]
    pub answer: Answer,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Answer {
    pub outcome: Outcome,
    /// In a sentence or two.
    pub verdict: String,
    /// What the verdict says nothing of, and why. It ends with these sentences too.
    pub not_judged: Vec<String>,
    /// How many comparisons the intervals are corrected for.
    pub tested: usize,
    /// Largest first.
    pub findings: Vec<Finding>,
    /// For `changes`: the most by which any other function may have changed, as a share of the total.
    #[serde(skip)]
    pub largest_unseen: Option<f64>,
    /// For `changes`: a pattern for the function that is far too unsteady to judge, as a job is that runs for a while.
    #[serde(skip)]
    pub restless: Option<String>,
    /// For `changes` of one function: the most that its total was in any instance of the baseline.
    #[serde(skip)]
    pub base_peak: Option<f64>,
    /// For `changes` of one function: the rate that its shares are of.
    #[serde(skip)]
    pub whole: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// A gate passes.
    Nothing,
    /// A gate fails.
    Found,
    NotEnoughEvidence,
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Nothing => "nothing",
            Self::Found => "found",
            Self::NotEnoughEvidence => "not_enough_evidence",
        }
    }
}

impl Answer {
    pub(crate) fn new(findings: Vec<Finding>, tested: usize, verdict: String) -> Self {
        Self {
            outcome: if findings.is_empty() { Outcome::Nothing } else { Outcome::Found },
            verdict,
            not_judged: Vec::new(),
            tested,
            findings,
            largest_unseen: None,
            restless: None,
            base_peak: None,
            whole: None,
        }
    }

    /// `what` is like `2 processes with too few snapshots`, and `names` are some of them.
    pub fn leaving_out(mut self, what: &str, names: &[String]) -> Self {
        const SHOWN: usize = 3;
        let more = if names.len() > SHOWN { ", …" } else { "" };
        let sentence = match names {
            [] => format!("Not judged: {what}."),
            _ => format!(
                "Not judged: {what} ({}{more}).",
                names[..names.len().min(SHOWN)].join(", ")
            ),
        };
        self.verdict += &format!(" {sentence}");
        self.not_judged.push(sentence);
        self
    }

    pub(crate) fn undecided(need: &str) -> Self {
        Self {
            outcome: Outcome::NotEnoughEvidence,
            ..Self::new(Vec::new(), 0, format!("Not enough evidence: {need}."))
        }
    }
}

/// Per instance or in total, as the reply's `per` says.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Estimate {
    /// In the baseline, before the onset, at the leak's start, or the peers' median.
    pub base: f64,
    pub now: f64,
    /// Less what the load explains. For a leak, per hour.
    pub change: f64,
    /// The change's confidence interval.
    pub low: f64,
    pub high: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// The function's own value.
    #[serde(rename = "self")]
    Own,
    /// With all that it calls.
    Total,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    /// Null for a change that is spread over all functions.
    pub function: Option<String>,
    pub scope: Scope,
    #[serde(rename = "type")]
    pub type_name: String,
    /// For leaks and outliers.
    pub service: Option<String>,
    pub instance: Option<String>,
    #[serde(flatten)]
    pub size: Estimate,
    /// Of `base` and `now`.
    pub unit: String,
    pub change_unit: String,
    /// The change as a share of the baseline's total, or a leak's growth as one of its process's total now.
    pub share: f64,
    /// The onset, or since when it has grown. Null for a leak that is older than the profiles.
    pub time: Option<UnixNanos>,
    pub note: String,
    /// Of the stacks through the function, the one that changed most. Root first.
    pub stack: Vec<String>,
    /// The UI's page with the flame graph that shows it, relative to the server's URL.
    pub link: String,
    #[serde(skip)]
    pub proof: Option<Proof>,
}

/// What to compare to see a finding.
#[derive(Debug, Clone)]
pub struct Proof {
    pub focus: Option<String>,
    /// The baseline's, then the other side's.
    pub windows: [TimeRange; 2],
    /// Positions in the study's instances, where a side is only one.
    pub instances: [Option<u32>; 2],
}
