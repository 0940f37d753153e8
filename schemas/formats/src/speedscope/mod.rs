//! speedscope's JSON, which py-spy, rbspy, pyinstrument and dotnet-trace write.

mod decode;
mod encode;

pub(crate) use decode::Speedscope;
pub use encode::encode;
use flamelake_model::{Kind, UnixNanos};
use serde::{Deserialize, Serialize};

const SCHEMA: &str = "https://www.speedscope.app/file-format-schema.json";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct File {
    #[serde(rename = "$schema")]
    schema: String,
    exporter: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    flamelake: Option<Meaning>,
    shared: Shared,
    profiles: Vec<Thread>,
}

/// What the format has no place for. speedscope passes over it.
#[derive(Serialize, Deserialize)]
struct Meaning {
    #[serde(rename = "type")]
    type_name: String,
    unit: String,
    kind: Kind,
    start: Option<UnixNanos>,
    duration_nanos: i64,
}

#[derive(Default, Serialize, Deserialize)]
struct Shared {
    frames: Vec<SharedFrame>,
}

#[derive(Serialize, Deserialize)]
struct SharedFrame {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<i64>,
}

/// It has either samples and weights, or events.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Thread {
    #[serde(rename = "type")]
    form: String,
    name: Option<String>,
    unit: String,
    /// dotnet-trace has written these as text.
    start_value: serde_json::Value,
    end_value: serde_json::Value,
    samples: Vec<Vec<u32>>,
    weights: Vec<f64>,
    #[serde(skip_serializing)]
    events: Vec<Event>,
}

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type")]
    edge: Edge,
    at: f64,
    frame: u32,
}

#[derive(Deserialize)]
enum Edge {
    #[serde(rename = "O")]
    Open,
    #[serde(rename = "C")]
    Close,
}
