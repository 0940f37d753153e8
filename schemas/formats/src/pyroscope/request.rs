//! What `querier.v1.QuerierService` is asked. Times are Unix milliseconds, and both ends count.

use prost::Message;
use serde::{Deserialize, Deserializer};

use crate::protojson::{number, variant};

pub const FORMAT_DOT: i32 = 3;
pub const FORMAT_PPROF: i32 = 4;
pub const AGGREGATION_AVERAGE: i32 = 1;
pub const EXEMPLAR_INDIVIDUAL: i32 = 2;
pub const EXEMPLAR_SPAN: i32 = 3;
pub const HEATMAP_SPAN: i32 = 2;

fn named<'a, D: Deserializer<'a>>(input: D, prefix: &str, names: &str) -> Result<i32, D::Error> {
    let names: Vec<String> = names.split(' ').map(|name| format!("{prefix}_{name}")).collect();
    variant(input, &names.iter().map(String::as_str).collect::<Vec<_>>())
}

fn format<'a, D: Deserializer<'a>>(input: D) -> Result<i32, D::Error> {
    named(input, "PROFILE_FORMAT", "UNSPECIFIED FLAMEGRAPH TREE DOT PPROF")
}

fn aggregation<'a, D: Deserializer<'a>>(input: D) -> Result<i32, D::Error> {
    named(input, "TIME_SERIES_AGGREGATION_TYPE", "SUM AVERAGE")
}

fn exemplars<'a, D: Deserializer<'a>>(input: D) -> Result<i32, D::Error> {
    named(input, "EXEMPLAR_TYPE", "UNSPECIFIED NONE INDIVIDUAL SPAN")
}

fn heatmap<'a, D: Deserializer<'a>>(input: D) -> Result<i32, D::Error> {
    named(input, "HEATMAP_QUERY_TYPE", "UNSPECIFIED INDIVIDUAL SPAN")
}

#[derive(Clone, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProfileTypes {
    #[prost(int64, tag = "1")]
    #[serde(with = "number")]
    pub start: i64,
    #[prost(int64, tag = "2")]
    #[serde(with = "number")]
    pub end: i64,
}

#[derive(Clone, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelNames {
    #[prost(string, repeated, tag = "1")]
    pub matchers: Vec<String>,
    #[prost(int64, tag = "2")]
    #[serde(with = "number")]
    pub start: i64,
    #[prost(int64, tag = "3")]
    #[serde(with = "number")]
    pub end: i64,
}

#[derive(Clone, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelValues {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, repeated, tag = "2")]
    pub matchers: Vec<String>,
    #[prost(int64, tag = "3")]
    #[serde(with = "number")]
    pub start: i64,
    #[prost(int64, tag = "4")]
    #[serde(with = "number")]
    pub end: i64,
}

#[derive(Clone, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Series {
    #[prost(string, repeated, tag = "1")]
    pub matchers: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub label_names: Vec<String>,
    #[prost(int64, tag = "3")]
    #[serde(with = "number")]
    pub start: i64,
    #[prost(int64, tag = "4")]
    #[serde(with = "number")]
    pub end: i64,
}

#[derive(Clone, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SelectSeries {
    #[prost(string, tag = "1")]
    #[serde(rename = "profileTypeID", alias = "profileTypeId")]
    pub profile_type_id: String,
    #[prost(string, tag = "2")]
    pub label_selector: String,
    #[prost(int64, tag = "3")]
    #[serde(with = "number")]
    pub start: i64,
    #[prost(int64, tag = "4")]
    #[serde(with = "number")]
    pub end: i64,
    #[prost(string, repeated, tag = "5")]
    pub group_by: Vec<String>,
    /// In seconds.
    #[prost(double, tag = "6")]
    #[serde(with = "number")]
    pub step: f64,
    #[prost(int32, tag = "7")]
    #[serde(deserialize_with = "aggregation")]
    pub aggregation: i32,
    #[prost(message, optional, tag = "8")]
    pub stack_trace_selector: Option<StackSelector>,
    #[prost(int64, tag = "9")]
    #[serde(with = "number")]
    pub limit: i64,
    #[prost(int32, tag = "10")]
    #[serde(deserialize_with = "exemplars")]
    pub exemplar_type: i32,
}

#[derive(Clone, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SelectHeatmap {
    #[prost(string, tag = "1")]
    #[serde(rename = "profileTypeID", alias = "profileTypeId")]
    pub profile_type_id: String,
    #[prost(string, tag = "2")]
    pub label_selector: String,
    #[prost(int64, tag = "3")]
    #[serde(with = "number")]
    pub start: i64,
    #[prost(int64, tag = "4")]
    #[serde(with = "number")]
    pub end: i64,
    #[prost(double, tag = "5")]
    #[serde(with = "number")]
    pub step: f64,
    #[prost(string, repeated, tag = "6")]
    pub group_by: Vec<String>,
    #[prost(int32, tag = "7")]
    #[serde(deserialize_with = "heatmap")]
    pub query_type: i32,
    #[prost(int32, tag = "8")]
    #[serde(deserialize_with = "exemplars")]
    pub exemplar_type: i32,
    #[prost(int64, tag = "9")]
    #[serde(with = "number")]
    pub limit: i64,
}

#[derive(Clone, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MergeStacktraces {
    #[prost(string, tag = "1")]
    #[serde(rename = "profileTypeID", alias = "profileTypeId")]
    pub profile_type_id: String,
    #[prost(string, tag = "2")]
    pub label_selector: String,
    #[prost(int64, tag = "3")]
    #[serde(with = "number")]
    pub start: i64,
    #[prost(int64, tag = "4")]
    #[serde(with = "number")]
    pub end: i64,
    #[prost(int64, tag = "5")]
    #[serde(with = "number")]
    pub max_nodes: i64,
    #[prost(int32, tag = "6")]
    #[serde(deserialize_with = "format")]
    pub format: i32,
    #[prost(message, optional, tag = "7")]
    pub stack_trace_selector: Option<StackSelector>,
    #[prost(string, repeated, tag = "8")]
    pub profile_id_selector: Vec<String>,
    #[prost(string, repeated, tag = "10")]
    pub trace_id_selector: Vec<String>,
    #[prost(string, repeated, tag = "11")]
    pub span_selector: Vec<String>,
}

#[derive(Clone, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MergeSpanProfile {
    #[prost(string, tag = "1")]
    #[serde(rename = "profileTypeID", alias = "profileTypeId")]
    pub profile_type_id: String,
    #[prost(string, tag = "2")]
    pub label_selector: String,
    #[prost(string, repeated, tag = "3")]
    pub span_selector: Vec<String>,
    #[prost(int64, tag = "4")]
    #[serde(with = "number")]
    pub start: i64,
    #[prost(int64, tag = "5")]
    #[serde(with = "number")]
    pub end: i64,
    #[prost(int64, tag = "6")]
    #[serde(with = "number")]
    pub max_nodes: i64,
    #[prost(int32, tag = "7")]
    #[serde(deserialize_with = "format")]
    pub format: i32,
}

#[derive(Clone, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MergeProfile {
    #[prost(string, tag = "1")]
    #[serde(rename = "profileTypeID", alias = "profileTypeId")]
    pub profile_type_id: String,
    #[prost(string, tag = "2")]
    pub label_selector: String,
    #[prost(int64, tag = "3")]
    #[serde(with = "number")]
    pub start: i64,
    #[prost(int64, tag = "4")]
    #[serde(with = "number")]
    pub end: i64,
    #[prost(message, optional, tag = "6")]
    pub stack_trace_selector: Option<StackSelector>,
    #[prost(string, repeated, tag = "7")]
    pub profile_id_selector: Vec<String>,
    #[prost(string, repeated, tag = "8")]
    pub trace_id_selector: Vec<String>,
}

#[derive(Clone, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Diff {
    #[prost(message, optional, tag = "1")]
    pub left: Option<MergeStacktraces>,
    #[prost(message, optional, tag = "2")]
    pub right: Option<MergeStacktraces>,
}

#[derive(Clone, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StackSelector {
    /// How the stacks start.
    #[prost(message, repeated, tag = "1")]
    pub call_site: Vec<CallSite>,
    #[prost(message, optional, tag = "2")]
    pub go_pgo: Option<GoPgo>,
    #[prost(message, optional, tag = "3")]
    pub frame_filter: Option<FrameFilter>,
}

/// A stack must have a match of each that is included, and of none that is excluded.
#[derive(Clone, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FrameFilter {
    #[prost(string, repeated, tag = "1")]
    pub include_function_names: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub exclude_function_names: Vec<String>,
    #[prost(string, repeated, tag = "3")]
    pub include_function_name_regexes: Vec<String>,
    #[prost(string, repeated, tag = "4")]
    pub exclude_function_name_regexes: Vec<String>,
}

#[derive(Clone, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CallSite {
    #[prost(string, tag = "1")]
    pub name: String,
}

#[derive(Clone, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GoPgo {
    #[prost(uint32, tag = "1")]
    #[serde(with = "number")]
    pub keep_locations: u32,
}
