//! What a request to `/ingest` means. No IO.

use std::collections::BTreeMap;

use axum::body::Bytes;
use flamelake_formats::pyroscope::tries;
use flamelake_formats::{Counters, Decoded, FileError, Hints, file, folded, gzip, jfr};
use flamelake_http::ApiError;
use flamelake_model::counters::Reading;
use flamelake_model::profile::ProfileError;
use flamelake_model::record::SentPprof;
use flamelake_model::{Kind, Labels, Origin, UnixNanos};
use serde::Deserialize;
use serde_json::Value;

use super::{about_profile, add, our_labels, text_type};
use crate::intake::Upload;

const USUAL_RATE_HZ: u32 = 100;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct IngestParams {
    name: String,
    from: String,
    until: String,
    format: String,
    sample_rate: Option<u32>,
    spy_name: String,
    units: String,
    aggregation_type: String,
}

pub enum Body {
    Whole(Bytes),
    Form(BTreeMap<String, Bytes>),
}

pub struct Ingest {
    params: IngestParams,
    app: String,
    labels: Labels,
}

/// `app{a=1,b=2}`, in which nothing is quoted.
fn parse_name(name: &str) -> Option<(String, Labels)> {
    let (app, pairs) = match name.trim().split_once('{') {
        Some((app, rest)) => (app, rest.strip_suffix('}')?),
        None => (name, ""),
    };
    let pairs = pairs.split(',').filter(|pair| !pair.trim().is_empty()).map(|pair| {
        let (name, value) = pair.split_once('=').filter(|(name, _)| !name.trim().is_empty())?;
        Some((name.trim().to_owned(), value.trim().to_owned()))
    });
    Some((app.trim().to_owned(), pairs.collect::<Option<_>>()?)).filter(|(app, _)| !app.is_empty())
}

/// Go's mutex and block profiles differ only in the names that they ask to be shown by.
fn contention(config: &[u8]) -> Result<Option<String>, ApiError> {
    let config: BTreeMap<String, Value> = serde_json::from_slice(config)
        .map_err(|error| ApiError::invalid(format!("cannot read sample_type_config: {error}")))?;
    let mut names = config.values().filter_map(|own| own["display-name"].as_str());
    Ok(names.find(|name| name.starts_with("mutex") || name.starts_with("block")).map(str::to_owned))
}

/// What a request holds, which may be no profile.
struct Contents<'a> {
    service: &'a str,
    profiles: Vec<Decoded>,
    /// The file of the only profile, if that is pprof.
    sent: Option<SentPprof<'a>>,
}

impl Ingest {
    pub fn new(mut params: IngestParams, content_type: &str) -> Result<Self, ApiError> {
        if let Some(format) = content_type.strip_prefix("binary/octet-stream+") {
            format.clone_into(&mut params.format);
        }
        let (app, mut labels) = parse_name(&params.name).ok_or_else(|| {
            ApiError::invalid(format!(
                "cannot read the name {:?}; write it like api{{zone=eu}}",
                params.name
            ))
        })?;
        labels.entry("pyroscope_spy".to_owned()).or_insert_with(|| params.spy_name.clone());
        Origin::from_labels(our_labels(labels.clone(), &app), "", "").map_err(ApiError::invalid)?;
        Ok(Self { params, app, labels })
    }

    pub fn add(&self, body: Body, upload: &mut Upload) -> Result<(), ApiError> {
        let Contents { service, profiles, sent } = self.decode(&body)?;
        let time =
            |text: &str| (!text.is_empty()).then(|| UnixNanos::parse(text, upload.now)).transpose();
        let from = time(&self.params.from).map_err(ApiError::invalid)?;
        let until = time(&self.params.until).map_err(ApiError::invalid)?;
        for mut decoded in profiles {
            // Go's SDK dates a profile at its end, which is truer than `until`, and gives it no duration.
            // A snapshot needs one too: by their overlap, two processes with one name are told apart.
            if let Some(from) = from.filter(|_| decoded.profile.duration.is_zero()) {
                let end = decoded.start.filter(|own| *own > from).or(until);
                decoded.profile.duration = end.unwrap_or(from).since(from);
            }
            decoded.start = decoded.start.or(from);
            add(upload, our_labels(self.labels.clone(), service), decoded, sent.clone())?;
        }
        Ok(())
    }

    fn decode<'a>(&'a self, body: &'a Body) -> Result<Contents<'a>, ApiError> {
        let rate_hz = self.params.sample_rate.filter(|hz| *hz > 0).or(Some(USUAL_RATE_HZ));
        let mut hints = Hints { rate_hz, counters: Some(Counters::Delta), ..Hints::default() };
        let part = |name: &str| match body {
            Body::Form(parts) => parts.get(name).filter(|bytes| !bytes.is_empty()),
            Body::Whole(_) => None,
        };
        let main = |name: &str| match body {
            Body::Whole(bytes) => Some(bytes).filter(|bytes| !bytes.is_empty()),
            Body::Form(_) => part(name),
        };
        let (mut service, mut sent) = (self.app.as_str(), None);
        let decoded = match (self.params.format.as_str(), body) {
            ("jfr", _) => main("jfr").map(|bytes| read_jfr(bytes, part("labels"))),
            ("pprof", _) | (_, Body::Form(_)) => {
                hints.type_name =
                    part("sample_type_config").map(|c| contention(c)).transpose()?.flatten();
                if let Some((earlier, later)) = part("prev_profile").zip(main("profile")) {
                    let profiles = between(earlier, later, hints).map_err(about_profile)?;
                    return Ok(Contents { service, profiles, sent });
                }
                let type_name = hints.type_name;
                sent = main("profile").map(|content| SentPprof {
                    content,
                    type_name,
                    rate_hz,
                    is_cumulative: false,
                });
                sent.as_ref().map(file::decode_sent)
            }
            (format, Body::Whole(bytes)) => {
                let is_average = self.params.aggregation_type == "average";
                service = text_type::apply(service, &self.params.units, is_average, &mut hints)?;
                let read = match format {
                    "lines" => folded::decode_lines,
                    "trie" => tries::decode_trie,
                    "tree" => tries::decode_tree,
                    _ => file::decode_pushed,
                };
                Some(gzip::inflate(bytes).and_then(|plain| read(&plain, &hints)))
            }
        };
        let profiles = Vec::from_iter(decoded.transpose().map_err(about_profile)?);
        Ok(Contents { service, profiles, sent })
    }
}

/// Older SDKs send two readings of Go's counters. Gives their increase, and the levels of the later one.
fn between(earlier: &[u8], later: &[u8], hints: Hints) -> Result<Vec<Decoded>, FileError> {
    let hints = Hints { counters: Some(Counters::Cumulative), ..hints };
    let (earlier, later) =
        (file::decode_pprof(earlier, &hints)?, file::decode_pprof(later, &hints)?);
    let counters = later.profile.only(|measure| measure.kind == Kind::Cumulative)?;
    let increase = counters
        .map(|own| Ok::<_, ProfileError>(Reading::of(&earlier.profile).advance(&own)?.profile))
        .transpose()?;
    let levels = later.profile.only(|measure| measure.kind != Kind::Cumulative)?;
    Ok(increase
        .into_iter()
        .chain(levels)
        .map(|profile| Decoded { start: later.start, ..Decoded::new(profile) })
        .collect())
}

/// Without `sampleRate`: Java's SDK says 100 there, whatever its recorder does.
fn read_jfr(bytes: &[u8], contexts: Option<&Bytes>) -> Result<Decoded, FileError> {
    let contexts = contexts.map(|bytes| gzip::inflate(bytes)).transpose()?;
    Ok(jfr::decode(&gzip::inflate(bytes)?, contexts.as_deref(), &Hints::default())?)
}
