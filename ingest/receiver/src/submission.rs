//! What a sender says about a file, and what it is told in return. No IO.

use axum::extract::Request;
use axum::http::header::CONTENT_TYPE;
use flamelake_formats::{Hints, Submission};
use flamelake_http::{ApiError, Params};
use flamelake_model::frame::base_name;
use flamelake_model::labels::{INSTANCE, SERVICE, parse_pair};
use flamelake_model::time::parse_duration;
use flamelake_model::{Kind, Labels, Origin, Record, Source, UnixNanos};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[into_params(parameter_in = Query)]
pub struct FileParams {
    /// The program's name; by default, that of the binary in the file
    #[arg(long)]
    pub service: Option<String>,
    /// The running copy that the profile came from
    #[arg(long)]
    pub instance: Option<String>,
    /// A label, as NAME=VALUE (repeatable)
    #[arg(long, value_name = "NAME=VALUE")]
    #[serde(default)]
    #[param(required = false)]
    pub label: Vec<String>,
    /// For a file that does not say: mutex or block, or the type of bare ticks or folded text
    #[arg(long = "type", value_name = "TYPE")]
    #[serde(rename = "type")]
    pub type_name: Option<String>,
    /// When the profile started, in place of the time in the file
    #[arg(long, allow_hyphen_values = true)]
    pub time: Option<String>,
    /// How long it was recorded for, such as 30s, in place of the duration in the file
    #[arg(long, value_name = "TIME")]
    pub length: Option<String>,
    /// What the values of folded text or a stack map are in: ns, us, ms, s, bytes or count
    #[arg(long)]
    pub unit: Option<String>,
    /// Ticks a second, for a file without a period
    #[arg(long, value_name = "HZ")]
    pub rate: Option<u32>,
    /// Whether allocation and contention values are a delta or cumulative; by default, a delta
    /// only if the file has a duration
    #[arg(long, value_name = "delta|cumulative")]
    pub counters: Option<String>,
    /// The file's name
    #[arg(skip)]
    pub name: Option<String>,
}

impl FileParams {
    pub fn submission(&self, source: Source, now: UnixNanos) -> Result<Submission, ApiError> {
        let labels = self.label.iter().map(|pair| parse_pair(pair));
        let mut labels: Labels = labels.collect::<Result<_, _>>().map_err(ApiError::invalid)?;
        for (name, value) in [(SERVICE, &self.service), (INSTANCE, &self.instance)] {
            labels.extend(value.clone().map(|value| (name.to_owned(), value)));
        }
        Origin::from_labels(labels.clone(), "", "").map_err(ApiError::invalid)?;
        if self.rate.is_some_and(|hz| !(1..=1_000_000_000).contains(&hz)) {
            return Err(ApiError::invalid("the rate must be from 1 to 1000000000 Hz"));
        }
        let counters = self.counters.as_deref().map(str::parse).transpose();
        let hints = Hints {
            type_name: self.type_name.clone(),
            rate_hz: self.rate,
            unit: self.unit.clone(),
            counters: counters
                .map_err(|help| ApiError::invalid(format!("for counters, {help}")))?,
            file_name: base_name(self.name.as_deref().unwrap_or_default()).to_owned(),
        };
        let time = self.time.as_deref().map(|text| UnixNanos::parse(text, now)).transpose();
        Ok(Submission {
            source,
            labels,
            peer: String::new(),
            time: time.map_err(ApiError::invalid)?,
            length: self
                .length
                .as_deref()
                .map(parse_duration)
                .transpose()
                .map_err(ApiError::invalid)?,
            hints,
        })
    }
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct DryRun {
    /// Show how each file would be filed, and whether it fits the budget; store nothing
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct ImportReport {
    pub imported: Vec<Receipt>,
    /// Only from an archive, or a file that holds several profiles. A single file that is refused fails the request.
    pub refused: Vec<RefusedFile>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct RefusedFile {
    pub name: String,
    pub message: String,
}

/// How a profile was understood.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Receipt {
    /// Of the file that is kept.
    pub name: Option<String>,
    pub profile_id: String,
    pub service: String,
    pub instance: String,
    pub time: UnixNanos,
    /// The file has no time, so it is filed under its arrival.
    pub time_substituted: bool,
    pub types: Vec<ReceivedType>,
    /// What whoever imports it should know.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// For an import: the store had this very profile already.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stored_before: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ReceivedType {
    #[serde(rename = "type")]
    pub name: String,
    pub unit: String,
    pub kind: Kind,
    pub total: i64,
}

impl Receipt {
    pub fn new(Record { header, profile, originals }: &Record) -> Self {
        let types = profile.measures().iter().enumerate().map(|(at, measure)| ReceivedType {
            name: measure.name.clone(),
            unit: measure.unit.clone(),
            kind: measure.kind,
            total: profile.total(at),
        });
        Self {
            name: originals.first().map(|file| file.name.clone()),
            profile_id: header.id.to_string(),
            service: header.origin.service.clone(),
            instance: header.origin.instance.clone(),
            time: header.time,
            time_substituted: header.time_substituted,
            types: types.collect(),
            notes: Vec::new(),
            stored_before: false,
        }
    }
}

pub fn file_params(params: Params, request: &Request) -> Result<FileParams, ApiError> {
    match request.headers().get(CONTENT_TYPE) {
        Some(form) if form.as_bytes().starts_with(b"multipart/") => {
            Err(ApiError::invalid("send the file itself as the body, as curl --data-binary does"))
        }
        _ => params.finish(),
    }
}
