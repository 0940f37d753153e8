//! `push.v1.PusherService`.

use flamelake_model::limits::{LimitError, MAX_ENTRIES, within};
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use serde::Deserialize;

use super::LabelPair;
use crate::protojson;

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct PushRequest {
    #[prost(message, repeated, tag = "1")]
    pub series: Vec<RawSeries>,
}

impl PushRequest {
    /// Before prost reads it, which would allocate 24 bytes for each byte of empty messages.
    pub fn check_size(protobuf: &[u8]) -> Result<(), LimitError> {
        let count = messages(protobuf).map(|series| 1 + messages(series).count()).sum();
        within(count, MAX_ENTRIES, "series, labels and profiles in a push")
    }
}

/// Up to the first mistake, which is prost's to name.
fn messages(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        // prost's errors are slow to make, so the usual end is not left to one.
        while !rest.is_empty() {
            match decode_key(&mut rest).ok()? {
                (_, WireType::LengthDelimited) => {
                    let length = usize::try_from(decode_varint(&mut rest).ok()?).ok()?;
                    return rest.split_off(..length);
                }
                (tag, other) => skip_field(other, tag, &mut rest, DecodeContext::default()).ok()?,
            }
        }
        None
    })
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct RawSeries {
    #[prost(message, repeated, tag = "1")]
    pub labels: Vec<LabelPair>,
    #[prost(message, repeated, tag = "2")]
    pub samples: Vec<RawSample>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RawSample {
    /// pprof, gzipped or not.
    #[prost(bytes = "vec", tag = "1")]
    #[serde(with = "protojson::bytes")]
    pub raw_profile: Vec<u8>,
}
