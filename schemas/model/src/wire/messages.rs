//! Tag numbers are a stored format: add fields, never renumber them. Repeated fields are parallel
//! columns, which compress far better than a message per sample.

use prost::Message;

use crate::Labels;

/// The value of a Kafka message.
#[derive(Message)]
pub struct Envelope {
    #[prost(uint32, tag = "1")]
    pub version: u32,
    /// A `RecordMessage` in one zstd frame, whose checksum guards it from end to end.
    #[prost(bytes = "vec", tag = "2")]
    pub profile: Vec<u8>,
    /// In its place, an agent's report: JSON in such a frame.
    #[prost(bytes = "vec", tag = "3")]
    pub report: Vec<u8>,
    /// From version 2 on: a file that stands in for the frames and samples of `profile`.
    #[prost(bytes = "vec", tag = "4")]
    pub pprof: Vec<u8>,
}

#[derive(Message)]
pub struct RecordMessage {
    /// Sixteen bytes, big-endian.
    #[prost(bytes = "vec", tag = "1")]
    pub id: Vec<u8>,
    #[prost(string, tag = "2")]
    pub service: String,
    #[prost(string, tag = "3")]
    pub instance: String,
    #[prost(btree_map = "string, string", tag = "4")]
    pub labels: Labels,
    #[prost(int64, tag = "5")]
    pub time_unix_nanos: i64,
    #[prost(bool, tag = "6")]
    pub time_substituted: bool,
    #[prost(string, tag = "7")]
    pub source: String,
    #[prost(int64, optional, tag = "8")]
    pub round_unix_seconds: Option<i64>,
    #[prost(int64, tag = "9")]
    pub interval_nanos: i64,
    #[prost(string, optional, tag = "10")]
    pub capture_id: Option<String>,
    #[prost(bool, tag = "11")]
    pub restarted: bool,
    #[prost(string, tag = "12")]
    pub status: String,
    #[prost(string, tag = "13")]
    pub error: String,
    #[prost(int64, tag = "14")]
    pub duration_nanos: i64,
    #[prost(message, repeated, tag = "15")]
    pub measures: Vec<MeasureMessage>,
    #[prost(message, required, tag = "16")]
    pub frames: FramesMessage,
    #[prost(message, repeated, tag = "17")]
    pub label_sets: Vec<LabelSetMessage>,
    #[prost(uint32, repeated, tag = "18")]
    pub stack_depths: Vec<u32>,
    /// All stacks end to end, each root first, as `frames::pack_ids` writes them.
    #[prost(bytes = "vec", tag = "19")]
    pub stack_frames: Vec<u8>,
    #[prost(uint32, repeated, tag = "20")]
    pub sample_label_sets: Vec<u32>,
    #[prost(message, repeated, tag = "21")]
    pub originals: Vec<OriginalMessage>,
    #[prost(string, optional, tag = "22")]
    pub endpoint: Option<String>,
    #[prost(message, optional, tag = "23")]
    pub pprof: Option<PprofMessage>,
    #[prost(string, tag = "24")]
    pub build_id: String,
}

/// About the envelope's file.
#[derive(Message)]
pub struct PprofMessage {
    /// XXH3, in 64 bits.
    #[prost(fixed64, tag = "1")]
    pub checksum: u64,
    #[prost(string, optional, tag = "2")]
    pub type_name: Option<String>,
    #[prost(uint32, optional, tag = "3")]
    pub rate_hz: Option<u32>,
    #[prost(bool, tag = "4")]
    pub is_cumulative: bool,
}

#[derive(Message)]
pub struct OriginalMessage {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes = "vec", tag = "2")]
    pub content: Vec<u8>,
}

#[derive(Message)]
pub struct MeasureMessage {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub unit: String,
    #[prost(string, tag = "3")]
    pub kind: String,
    #[prost(int64, tag = "4")]
    pub period: i64,
    #[prost(sint64, repeated, tag = "5")]
    pub values: Vec<i64>,
}

#[derive(Message)]
pub struct FramesMessage {
    #[prost(message, repeated, tag = "1")]
    pub functions: Vec<FunctionMessage>,
    #[prost(uint32, repeated, tag = "2")]
    pub function: Vec<u32>,
    #[prost(int64, repeated, tag = "3")]
    pub line: Vec<i64>,
    #[prost(bool, repeated, tag = "4")]
    pub inlined: Vec<bool>,
    /// The texts that functions name by position, end to end.
    #[prost(bytes = "vec", tag = "5")]
    pub text: Vec<u8>,
    #[prost(uint32, repeated, tag = "6")]
    pub text_lengths: Vec<u32>,
}

#[derive(Message)]
pub struct FunctionMessage {
    #[prost(uint32, tag = "1")]
    pub name: u32,
    /// Absent when it equals the name, as it does in Go.
    #[prost(uint32, optional, tag = "2")]
    pub system_name: Option<u32>,
    #[prost(uint32, tag = "3")]
    pub file: u32,
    #[prost(int64, tag = "4")]
    pub start_line: i64,
    #[prost(uint32, tag = "5")]
    pub binary: u32,
    #[prost(uint32, tag = "6")]
    pub build_id: u32,
    /// Present for code without a name.
    #[prost(uint64, optional, tag = "7")]
    pub offset: Option<u64>,
    /// What the offset counts from.
    #[prost(uint32, tag = "8")]
    pub base: u32,
}

#[derive(Message)]
pub struct LabelSetMessage {
    #[prost(message, repeated, tag = "1")]
    pub labels: Vec<LabelMessage>,
}

#[derive(Message)]
pub struct LabelMessage {
    #[prost(string, tag = "1")]
    pub name: String,
    /// Beside a number, its unit.
    #[prost(string, tag = "2")]
    pub text: String,
    #[prost(sint64, optional, tag = "3")]
    pub number: Option<i64>,
}

#[derive(Message)]
pub struct TreeMessage {
    #[prost(message, required, tag = "1")]
    pub frames: FramesMessage,
    #[prost(uint32, repeated, tag = "2")]
    pub depth: Vec<u32>,
    #[prost(uint32, repeated, tag = "3")]
    pub frame: Vec<u32>,
    /// Sixteen little-endian bytes per node, the root first.
    #[prost(bytes = "vec", tag = "4")]
    pub values: Vec<u8>,
}
