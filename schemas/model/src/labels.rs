//! Who a profile came from, and the labels on its samples.

use std::collections::BTreeMap;
use std::fmt;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::limits::{LimitError, MAX_LABEL_VALUE_BYTES, MAX_LABELS, MAX_NAME_BYTES, within};

/// Labels that describe an instance. An empty value is the same as no label.
pub type Labels = BTreeMap<String, String>;

pub const SERVICE: &str = "service";
pub const INSTANCE: &str = "instance";
/// Instances of different clusters may share a name.
pub const CLUSTER: &str = "cluster";
/// From the header `X-Scope-OrgID`.
pub const TENANT: &str = "tenant";
/// In a selector: the profile's own tenant, whatever labels its samples have.
pub const OWN_TENANT: &str = "__tenant__";
/// Sample labels that have columns of their own.
pub const SPAN_ID: &str = "span_id";
pub const TRACE_ID: &str = "trace_id";
/// Sent by Pyroscope's SDKs. It can name an instance, and is not kept as a label.
pub const SESSION_ID: &str = "__session_id__";
/// `true` on a sender that sends nothing for a time in which it took no sample.
pub const SILENT_WHEN_IDLE: &str = "silent_when_idle";
/// On the samples of a profile that was read from a picture.
pub const NARROW_FRAMES: &str = "narrow_frames";
pub const PROCESS_ID: &str = "process.pid";
/// Selects by the program's [`crate::BuildId`].
pub const BUILD_ID: &str = "__build_id__";
/// Selects one profile.
pub const PROFILE_ID: &str = "__profile_id__";

/// Where an instance's name is looked for when none is given, in order.
const INSTANCE_LABELS: [&str; 7] =
    ["service.instance.id", "pod", "k8s.pod.name", "host", "hostname", "host.name", SESSION_ID];

/// One running copy of one program.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Origin {
    pub service: String,
    /// Empty for an imported file whose instance nobody named.
    pub instance: String,
    pub labels: Labels,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LabelError {
    #[error("cannot read {0:?} as a label; write NAME=VALUE")]
    NotAPair(String),
    #[error("the label name {0:?} is reserved, like all that start with two underscores")]
    Reserved(String),
    #[error("the label {0:?} holds a control character")]
    Control(String),
    #[error(transparent)]
    Limit(#[from] LimitError),
}

impl Origin {
    /// Takes `service` and `instance` out of the labels. The defaults apply when no label names
    /// them.
    pub fn from_labels(
        mut labels: Labels,
        default_service: &str,
        default_instance: &str,
    ) -> Result<Self, LabelError> {
        labels.retain(|_, value| !value.is_empty());
        let service = labels.remove(SERVICE).unwrap_or_else(|| default_service.to_owned());
        let instance = labels
            .remove(INSTANCE)
            .or_else(|| INSTANCE_LABELS.iter().find_map(|name| labels.get(*name).cloned()))
            .unwrap_or_else(|| default_instance.to_owned());
        labels.remove(SESSION_ID);
        let origin = Self { service, instance, labels };
        origin.check()?;
        Ok(origin)
    }

    pub(crate) fn check(&self) -> Result<(), LabelError> {
        within(self.labels.len(), MAX_LABELS, "labels")?;
        for (name, value) in self.pairs() {
            within(name.len(), MAX_NAME_BYTES, "bytes in a label's name")?;
            within(value.len(), MAX_LABEL_VALUE_BYTES, "bytes in a label's value")?;
            if name.starts_with("__") {
                return Err(LabelError::Reserved(name.to_owned()));
            }
            if name.chars().chain(value.chars()).any(char::is_control) {
                return Err(LabelError::Control(name.to_owned()));
            }
        }
        Ok(())
    }

    /// Every label, `service` and `instance` first.
    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        let others = self.labels.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        [(SERVICE, self.service.as_str()), (INSTANCE, self.instance.as_str())]
            .into_iter()
            .chain(others)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        match name {
            SERVICE => Some(&self.service),
            INSTANCE => Some(&self.instance),
            _ => self.labels.get(name).map(String::as_str),
        }
    }

    pub fn cluster(&self) -> &str {
        self.get(CLUSTER).unwrap_or_default()
    }
}

/// Whether a sender with labels of these names is silent when idle. OpenTelemetry's eBPF profiler
/// is known by naming a process and no SDK.
pub fn is_silent_when_idle(has: impl Fn(&str) -> bool) -> bool {
    let names_executable = has("process.executable.path") || has("process.executable.name");
    has(SILENT_WHEN_IDLE) || (has(PROCESS_ID) && names_executable && !has("telemetry.sdk.name"))
}

/// Reads `NAME=VALUE`.
pub fn parse_pair(text: &str) -> Result<(String, String), LabelError> {
    match text.split_once('=') {
        Some((name, value)) if !name.trim().is_empty() => {
            Ok((name.trim().to_owned(), value.to_owned()))
        }
        _ => Err(LabelError::NotAPair(text.to_owned())),
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LabelValue {
    Text(String),
    Number { value: i64, unit: String },
}

impl fmt::Display for LabelValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::Number { value, .. } => value.fmt(f),
        }
    }
}

/// The labels on one sample, sorted by name. As in pprof, a name may repeat.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SampleLabels(Vec<(String, LabelValue)>);

impl SampleLabels {
    pub fn new(mut pairs: Vec<(String, LabelValue)>) -> Self {
        pairs.sort_by(|a, b| a.0.cmp(&b.0));
        Self(pairs)
    }

    pub fn one(name: &str, text: &str) -> Self {
        Self(vec![(name.to_owned(), LabelValue::Text(text.to_owned()))])
    }

    pub fn pairs(&self) -> &[(String, LabelValue)] {
        &self.0
    }

    /// Each name once, with its pairs.
    pub fn by_name(&self) -> impl Iterator<Item = (&str, &[(String, LabelValue)])> {
        self.0.chunk_by(|a, b| a.0 == b.0).map(|pairs| (pairs[0].0.as_str(), pairs))
    }

    /// A label as queries see it: several values are joined by commas, and none is empty text.
    pub fn text(&self, name: &str) -> String {
        let values = self.0.iter().filter(|pair| pair.0 == name).map(|pair| pair.1.to_string());
        values.collect::<Vec<_>>().join(",")
    }

    /// A hash of the content. Profile ids are built on it, so it must never change.
    pub fn fingerprint(&self) -> u64 {
        self.0.iter().fold(0, |hash, (name, value)| {
            let hash = xxh3_64_with_seed(name.as_bytes(), hash);
            match value {
                LabelValue::Text(text) => xxh3_64_with_seed(text.as_bytes(), hash),
                LabelValue::Number { value, unit } => xxh3_64_with_seed(
                    unit.as_bytes(),
                    xxh3_64_with_seed(&value.to_le_bytes(), hash),
                ),
            }
        })
    }

    pub fn text_bytes(&self) -> usize {
        let bytes = |(name, value): &(String, LabelValue)| match value {
            LabelValue::Text(text) | LabelValue::Number { unit: text, .. } => {
                size_of::<(String, LabelValue)>() + name.len() + text.len()
            }
        };
        self.0.iter().map(bytes).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn origin(pairs: &str) -> Result<Origin, LabelError> {
        let labels = pairs.split(' ').map(|pair| parse_pair(pair).unwrap()).collect();
        Origin::from_labels(labels, "unknown", "peer")
    }

    #[test]
    fn an_instance_is_named_by_the_first_label_that_can() {
        for (pairs, expected) in [
            ("instance=i service.instance.id=s pod=p", "i"),
            ("service.instance.id=s pod=p host=h", "s"),
            ("pod=p host=h", "p"),
            ("host=h __session_id__=x", "h"),
            ("__session_id__=x", "x"),
            ("instance= version=1", "peer"),
        ] {
            assert_eq!(origin(pairs).unwrap().instance, expected, "{pairs}");
        }
    }

    #[test]
    fn bad_labels_are_refused_by_name() {
        assert_eq!(origin("__kind__=x"), Err(LabelError::Reserved("__kind__".into())));
        assert_eq!(origin("service=a\nb"), Err(LabelError::Control("service".into())));
        assert!(matches!(origin(&format!("a={}", "x".repeat(3000))), Err(LabelError::Limit(_))));
        assert_eq!(parse_pair("zone"), Err(LabelError::NotAPair("zone".into())));
    }
}
