//! The messages of Pyroscope's push and query services, and its names for our types.

pub mod debuginfo;
pub mod push;
pub mod reply;
pub mod request;
pub mod tries;
mod type_id;

use prost::Message;
use serde::{Deserialize, Serialize};
pub use type_id::TypeId;

/// Pyroscope's name for our `service`.
pub const SERVICE_NAME: &str = "service_name";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Message, Serialize, Deserialize)]
#[serde(default)]
pub struct LabelPair {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

#[derive(Clone, Copy, Message, Serialize, Deserialize)]
pub struct Empty {}
