//! OTLP's messages, with only the fields that are read. Text is bytes, because one name that is
//! not UTF-8 must not refuse a request.

use serde::{Deserialize, Serialize};

use super::json::{id, text, texts};
use crate::protojson::{bytes, number, numbers};

macro_rules! messages {
    ($($message:item)*) => {$(
        #[derive(Clone, PartialEq, prost::Message, Serialize, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        $message
    )*};
}

messages! {
    pub struct ExportResponse {
        #[prost(message, optional, tag = "1")] #[serde(skip_serializing_if = "Option::is_none")]
        pub partial_success: Option<PartialSuccess>,
    }

    pub struct PartialSuccess {
        #[prost(int64, tag = "1")] #[serde(with = "number")]
        pub rejected_profiles: i64,
        #[prost(string, tag = "2")]
        pub error_message: String,
    }

    pub struct ResourceProfiles {
        #[prost(message, required, tag = "1")]
        pub resource: Resource,
        #[prost(message, repeated, tag = "2")]
        pub scope_profiles: Vec<ScopeProfiles>,
    }

    pub struct Resource {
        #[prost(message, repeated, tag = "1")]
        pub attributes: Vec<KeyValue>,
    }

    pub struct ScopeProfiles {
        #[prost(message, repeated, tag = "2")]
        pub profiles: Vec<Profile>,
    }

    pub struct Profile {
        #[prost(message, required, tag = "1")]
        pub sample_type: ValueType,
        #[prost(message, repeated, tag = "2")] #[serde(alias = "sample")]
        pub samples: Vec<Sample>,
        #[prost(fixed64, tag = "3")] #[serde(with = "number")]
        pub time_unix_nano: u64,
        #[prost(uint64, tag = "4")] #[serde(with = "number")]
        pub duration_nano: u64,
        #[prost(message, required, tag = "5")]
        pub period_type: ValueType,
        #[prost(int64, tag = "6")] #[serde(with = "number")]
        pub period: i64,
        #[prost(bytes = "vec", tag = "7")] #[serde(with = "id")]
        pub profile_id: Vec<u8>,
        #[prost(int32, repeated, tag = "11")] #[serde(deserialize_with = "numbers::deserialize")]
        pub attribute_indices: Vec<i32>,
    }

    pub struct ValueType {
        #[prost(int32, tag = "1")] #[serde(deserialize_with = "number::deserialize")]
        pub type_strindex: i32,
        #[prost(int32, tag = "2")] #[serde(deserialize_with = "number::deserialize")]
        pub unit_strindex: i32,
    }

    pub struct Sample {
        #[prost(int32, tag = "1")] #[serde(deserialize_with = "number::deserialize")]
        pub stack_index: i32,
        #[prost(int32, repeated, tag = "2")] #[serde(deserialize_with = "numbers::deserialize")]
        pub attribute_indices: Vec<i32>,
        #[prost(int32, tag = "3")] #[serde(deserialize_with = "number::deserialize")]
        pub link_index: i32,
        #[prost(int64, repeated, tag = "4")] #[serde(with = "numbers")]
        pub values: Vec<i64>,
        #[prost(fixed64, repeated, tag = "5")] #[serde(with = "numbers")]
        pub timestamps_unix_nano: Vec<u64>,
    }

    /// Shared by a request's profiles. Entry 0 of each table is empty, and stands for none.
    pub struct Dictionary {
        #[prost(message, repeated, tag = "1")]
        pub mapping_table: Vec<Mapping>,
        #[prost(message, repeated, tag = "2")]
        pub location_table: Vec<Location>,
        #[prost(message, repeated, tag = "3")]
        pub function_table: Vec<Function>,
        #[prost(message, repeated, tag = "4")]
        pub link_table: Vec<Link>,
        #[prost(bytes = "vec", repeated, tag = "5")] #[serde(with = "texts")]
        pub string_table: Vec<Vec<u8>>,
        #[prost(message, repeated, tag = "6")]
        pub attribute_table: Vec<Attribute>,
        #[prost(message, repeated, tag = "7")]
        pub stack_table: Vec<Stack>,
    }

    /// Leaf first.
    pub struct Stack {
        #[prost(int32, repeated, tag = "1")] #[serde(deserialize_with = "numbers::deserialize")]
        pub location_indices: Vec<i32>,
    }

    /// Its lines are innermost first.
    pub struct Location {
        #[prost(int32, tag = "1")] #[serde(deserialize_with = "number::deserialize")]
        pub mapping_index: i32,
        #[prost(uint64, tag = "2")] #[serde(with = "number")]
        pub address: u64,
        #[prost(message, repeated, tag = "3")] #[serde(alias = "line")]
        pub lines: Vec<Line>,
        #[prost(int32, repeated, tag = "4")] #[serde(deserialize_with = "numbers::deserialize")]
        pub attribute_indices: Vec<i32>,
    }

    pub struct Line {
        #[prost(int32, tag = "1")] #[serde(deserialize_with = "number::deserialize")]
        pub function_index: i32,
        #[prost(int64, tag = "2")] #[serde(with = "number")]
        pub line: i64,
    }

    pub struct Function {
        #[prost(int32, tag = "1")] #[serde(deserialize_with = "number::deserialize")]
        pub name_strindex: i32,
        #[prost(int32, tag = "2")] #[serde(deserialize_with = "number::deserialize")]
        pub system_name_strindex: i32,
        #[prost(int32, tag = "3")] #[serde(deserialize_with = "number::deserialize")]
        pub filename_strindex: i32,
        #[prost(int64, tag = "4")] #[serde(with = "number")]
        pub start_line: i64,
    }

    pub struct Mapping {
        #[prost(uint64, tag = "1")] #[serde(with = "number")]
        pub memory_start: u64,
        #[prost(uint64, tag = "2")]
        #[serde(with = "number")]
        pub memory_limit: u64,
        #[prost(uint64, tag = "3")] #[serde(with = "number")]
        pub file_offset: u64,
        #[prost(int32, tag = "4")] #[serde(deserialize_with = "number::deserialize")]
        pub filename_strindex: i32,
        #[prost(int32, repeated, tag = "5")] #[serde(deserialize_with = "numbers::deserialize")]
        pub attribute_indices: Vec<i32>,
    }

    pub struct Link {
        #[prost(bytes = "vec", tag = "1")] #[serde(with = "id")]
        pub trace_id: Vec<u8>,
        #[prost(bytes = "vec", tag = "2")] #[serde(with = "id")]
        pub span_id: Vec<u8>,
    }

    pub struct Attribute {
        #[prost(int32, tag = "1")] #[serde(deserialize_with = "number::deserialize")]
        pub key_strindex: i32,
        #[prost(message, required, tag = "2")]
        pub value: AnyValue,
        #[prost(int32, tag = "3")] #[serde(deserialize_with = "number::deserialize")]
        pub unit_strindex: i32,
    }

    pub struct KeyValue {
        #[prost(string, tag = "1")]
        pub key: String,
        #[prost(message, required, tag = "2")]
        pub value: AnyValue,
        #[prost(int32, tag = "3")] #[serde(deserialize_with = "number::deserialize")]
        pub key_strindex: i32,
    }

    pub struct ArrayValue {
        #[prost(message, repeated, tag = "1")]
        pub values: Vec<AnyValue>,
    }

    pub struct KeyValueList {
        #[prost(message, repeated, tag = "1")]
        pub values: Vec<KeyValue>,
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct AnyValue {
    #[prost(oneof = "Value", tags = "1, 2, 3, 4, 5, 6, 7, 8")]
    pub value: Option<Value>,
}

#[derive(Clone, PartialEq, prost::Oneof, Serialize, Deserialize)]
pub enum Value {
    #[prost(bytes, tag = "1")]
    #[serde(rename = "stringValue", with = "text")]
    Text(Vec<u8>),
    #[prost(bool, tag = "2")]
    #[serde(rename = "boolValue")]
    Bool(bool),
    #[prost(int64, tag = "3")]
    #[serde(rename = "intValue", with = "number")]
    Int(i64),
    #[prost(double, tag = "4")]
    #[serde(rename = "doubleValue", with = "number")]
    Double(f64),
    #[prost(message, tag = "5")]
    #[serde(rename = "arrayValue")]
    Array(ArrayValue),
    #[prost(message, tag = "6")]
    #[serde(rename = "kvlistValue")]
    List(KeyValueList),
    #[prost(bytes, tag = "7")]
    #[serde(rename = "bytesValue", with = "bytes")]
    Bytes(Vec<u8>),
    #[prost(int32, tag = "8")]
    #[serde(rename = "stringValueStrindex", deserialize_with = "number::deserialize")]
    TextIndex(i32),
}
