//! What `querier.v1.QuerierService` answers.

use prost::Message;
use serde::Serialize;

use super::LabelPair;
use crate::pprof::proto::Profile;
use crate::protojson::{number, numbers};

#[derive(Clone, Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProfileTypes {
    #[prost(message, repeated, tag = "1")]
    pub profile_types: Vec<ProfileType>,
}

#[derive(Clone, Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProfileType {
    #[prost(string, tag = "1")]
    #[serde(rename = "ID")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "4")]
    pub sample_type: String,
    #[prost(string, tag = "5")]
    pub sample_unit: String,
    #[prost(string, tag = "6")]
    pub period_type: String,
    #[prost(string, tag = "7")]
    pub period_unit: String,
}

#[derive(Clone, Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Names {
    #[prost(string, repeated, tag = "1")]
    pub names: Vec<String>,
}

#[derive(Clone, Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LabelSets {
    #[prost(message, repeated, tag = "2")]
    pub labels_set: Vec<LabelSet>,
}

#[derive(Clone, Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LabelSet {
    #[prost(message, repeated, tag = "1")]
    pub labels: Vec<LabelPair>,
}

#[derive(Clone, Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SeriesList {
    #[prost(message, repeated, tag = "1")]
    pub series: Vec<Series>,
}

#[derive(Clone, Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Series {
    #[prost(message, repeated, tag = "1")]
    pub labels: Vec<LabelPair>,
    #[prost(message, repeated, tag = "2")]
    pub points: Vec<Point>,
}

#[derive(Clone, Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Point {
    #[prost(double, tag = "1")]
    pub value: f64,
    #[prost(int64, tag = "2")]
    #[serde(with = "number")]
    pub timestamp: i64,
    #[prost(message, repeated, tag = "4")]
    pub exemplars: Vec<Exemplar>,
}

#[derive(Clone, Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Exemplar {
    #[prost(int64, tag = "1")]
    #[serde(with = "number")]
    pub timestamp: i64,
    #[prost(string, tag = "2")]
    pub profile_id: String,
    #[prost(string, tag = "3")]
    pub span_id: String,
    #[prost(int64, tag = "4")]
    #[serde(with = "number")]
    pub value: i64,
    #[prost(message, repeated, tag = "5")]
    pub labels: Vec<LabelPair>,
    #[prost(string, tag = "6")]
    pub trace_id: String,
}

#[derive(Clone, Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Heatmaps {
    #[prost(message, repeated, tag = "1")]
    pub series: Vec<Heatmap>,
}

#[derive(Clone, Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Heatmap {
    #[prost(message, repeated, tag = "1")]
    pub labels: Vec<LabelPair>,
    #[prost(message, repeated, tag = "2")]
    pub slots: Vec<Slot>,
}

#[derive(Clone, Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Slot {
    #[prost(int64, tag = "1")]
    #[serde(with = "number")]
    pub timestamp: i64,
    #[prost(double, repeated, tag = "2")]
    pub y_min: Vec<f64>,
    #[prost(int32, repeated, tag = "3")]
    pub counts: Vec<i32>,
    #[prost(message, repeated, tag = "4")]
    pub exemplars: Vec<Exemplar>,
}

#[derive(Clone, Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Merged {
    /// Absent when nothing matched.
    #[prost(message, optional, tag = "1")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flamegraph: Option<FlameGraph>,
    #[prost(string, tag = "3")]
    #[serde(skip_serializing_if = "is_default")]
    pub dot: String,
    #[prost(message, optional, tag = "5")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pprof: Option<Pprof>,
}

#[derive(Clone, Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pprof {
    #[prost(message, optional, tag = "1")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<Profile>,
}

/// The last two are only in a diff.
#[derive(Clone, Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FlameGraph {
    #[prost(string, repeated, tag = "1")]
    pub names: Vec<String>,
    #[prost(message, repeated, tag = "2")]
    pub levels: Vec<Level>,
    #[prost(int64, tag = "3")]
    #[serde(with = "number")]
    pub total: i64,
    #[prost(int64, tag = "4")]
    #[serde(with = "number")]
    pub max_self: i64,
    #[prost(int64, tag = "5")]
    #[serde(with = "number", skip_serializing_if = "is_default")]
    pub left_ticks: i64,
    #[prost(int64, tag = "6")]
    #[serde(with = "number", skip_serializing_if = "is_default")]
    pub right_ticks: i64,
}

/// Per node, each side's gap, total and self, and then its name's position.
#[derive(Clone, Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Level {
    #[prost(int64, repeated, tag = "1")]
    #[serde(with = "numbers")]
    pub values: Vec<i64>,
}

#[derive(Clone, Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProfileStats {
    #[prost(bool, tag = "1")]
    pub data_ingested: bool,
    #[prost(int64, tag = "2")]
    #[serde(with = "number")]
    pub oldest_profile_time: i64,
    #[prost(int64, tag = "3")]
    #[serde(with = "number")]
    pub newest_profile_time: i64,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
