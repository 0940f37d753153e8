//! Where OTLP's JSON differs from protobuf's, or from what serde derives.

use serde::de::{Error, IntoDeserializer};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value as Json};

use super::proto::{AnyValue, Value};
use crate::protojson;

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Hex. Base64 is read too, since generic protobuf libraries write it. Its padding is not hex.
pub mod id {
    use super::*;

    pub fn serialize<S: Serializer>(value: &[u8], out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&hex(value))
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<Vec<u8>, D::Error> {
        let text = String::deserialize(input)?;
        let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8);
        let byte = |pair: &[u8]| Some(digit(pair[0])? << 4 | digit(*pair.get(1)?)?);
        match text.as_bytes().chunks(2).map(byte).collect() {
            Some(id) => Ok(id),
            None => protojson::bytes::deserialize(text.into_deserializer())
                .map_err(|_: D::Error| Error::custom("an id is written in hex")),
        }
    }
}

/// A string that is held as bytes.
pub mod text {
    use super::*;

    pub fn serialize<S: Serializer>(value: &[u8], out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&String::from_utf8_lossy(value))
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<Vec<u8>, D::Error> {
        String::deserialize(input).map(String::into_bytes)
    }
}

/// A repeated [`text`].
pub mod texts {
    use super::*;

    pub fn serialize<S: Serializer>(values: &[Vec<u8>], out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(values.iter().map(|value| String::from_utf8_lossy(value)))
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<Vec<Vec<u8>>, D::Error> {
        Ok(Vec::<String>::deserialize(input)?.into_iter().map(String::into_bytes).collect())
    }
}

impl Serialize for AnyValue {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match &self.value {
            Some(value) => value.serialize(out),
            None => Map::new().serialize(out),
        }
    }
}

/// Flattening would take a bad value for none, where this refuses it.
impl<'a> Deserialize<'a> for AnyValue {
    fn deserialize<D: Deserializer<'a>>(input: D) -> Result<Self, D::Error> {
        const KINDS: [&str; 8] = [
            "stringValue",
            "boolValue",
            "intValue",
            "doubleValue",
            "arrayValue",
            "kvlistValue",
            "bytesValue",
            "stringValueStrindex",
        ];
        let mut fields = Map::deserialize(input)?;
        fields.retain(|name, _| KINDS.contains(&name.as_str()));
        let value = (!fields.is_empty()).then(|| Value::deserialize(Json::Object(fields)));
        Ok(Self { value: value.transpose().map_err(Error::custom)? })
    }
}
