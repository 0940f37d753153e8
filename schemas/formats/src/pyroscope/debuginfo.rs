//! `debuginfo.v1alpha1.DebuginfoService`, through which Pyroscope's clients upload binaries.

use flamelake_model::UnixNanos;
use prost::Message;
use serde::{Deserialize, Serialize, Serializer};

use crate::protojson::number;

pub const STATE_UPLOADED: i32 = 1;

#[derive(Clone, Message, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FileMetadata {
    #[prost(string, tag = "1")]
    pub gnu_build_id: String,
    #[prost(string, tag = "4")]
    pub name: String,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct ShouldUpload {
    #[prost(message, optional, tag = "1")]
    pub file: Option<FileMetadata>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UploadVerdict {
    #[prost(bool, tag = "1")]
    pub should_initiate_upload: bool,
    #[prost(string, tag = "2")]
    pub reason: String,
}

/// The request of both `UploadFinished` and `DeleteDebuginfo`.
#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OneBinary {
    #[prost(string, tag = "1")]
    pub gnu_build_id: String,
}

#[derive(Message, Serialize)]
pub struct DebuginfoList {
    #[prost(message, repeated, tag = "1")]
    pub object: Vec<ObjectMetadata>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectMetadata {
    #[prost(message, required, tag = "1")]
    pub file: FileMetadata,
    #[prost(int32, tag = "2")]
    pub state: i32,
    #[prost(message, required, tag = "4")]
    pub finished_at: Timestamp,
    #[prost(int64, tag = "5")]
    #[serde(with = "number")]
    pub size_bytes: i64,
}

#[derive(Message)]
pub struct Timestamp {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&UnixNanos::from_seconds(self.seconds))
    }
}
