//! Protobuf's JSON mapping, for messages that derive serde with `rename_all = "camelCase"`.
//!
//! Senders mix `snake_case` with `camelCase`, and write 64-bit integers as numbers or as text.

use std::fmt::Display;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use flamelake_model::limits::{MAX_ENTRIES, within};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serializer};
use serde_json::Value;

/// How much of a bad value an error repeats.
const MAX_QUOTED_BYTES: usize = 300;

/// The error names the field that is wrong.
pub fn from_slice<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    // Two bytes of `0,` take some seventy once parsed.
    within(count_values(bytes), MAX_ENTRIES, "JSON values").map_err(|e| format!("it is {e}"))?;
    let value = serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
    serde_path_to_error::deserialize(canonical(value)).map_err(|error| {
        format!(
            "{}: {}",
            shortened(&error.path().to_string()),
            shortened(&error.inner().to_string())
        )
        .trim_start_matches(".: ")
        .to_owned()
    })
}

/// An upper bound: each value but the outermost follows a comma or an opening bracket.
fn count_values(json: &[u8]) -> usize {
    let (mut count, mut in_string, mut escaped) = (1, false, false);
    for byte in json {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_string = !in_string,
            b',' | b'[' | b'{' if !in_string => count += 1,
            _ => {}
        }
    }
    count
}

fn shortened(text: &str) -> String {
    let head = &text[..text.floor_char_boundary(MAX_QUOTED_BYTES)];
    if head.len() < text.len() { format!("{head}…") } else { text.to_owned() }
}

/// With names in camel case, and without nulls, which stand for defaults.
fn canonical(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(canonical).collect(),
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(name, value)| (camel_case(name), canonical(value)))
            .collect(),
        other => other,
    }
}

fn camel_case(name: String) -> String {
    if !name.contains('_') {
        return name;
    }
    let mut words = name.split('_');
    let mut camel = words.next().unwrap_or_default().to_owned();
    for word in words {
        let mut letters = word.chars();
        camel.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        camel.push_str(letters.as_str());
    }
    camel
}

fn parse<T: FromStr, E: Error>(value: Value) -> Result<T, E> {
    let text = match value {
        Value::String(text) => text,
        other => other.to_string(),
    };
    // JavaScript writes a whole number that it has computed as `1e3` or `2.0`.
    // From 2^53 on, a float may already have been rounded.
    let exact = |n: &f64| n.fract() == 0.0 && n.abs() < (1u64 << 53) as f64;
    let whole = || (text.parse::<f64>().ok().filter(exact)? as i64).to_string().parse().ok();
    text.parse()
        .ok()
        .or_else(whole)
        .ok_or_else(|| E::custom(format!("{text} is not such a number")))
}

/// For `#[serde(with)]`: a number that is written as text, and read either way.
pub mod number {
    use super::*;

    pub fn serialize<T: Display, S: Serializer>(value: &T, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(value)
    }

    pub fn deserialize<'a, T: FromStr, D: Deserializer<'a>>(input: D) -> Result<T, D::Error> {
        parse(Value::deserialize(input)?)
    }
}

struct AsText<T>(T);

impl<T: itoa::Integer> serde::Serialize for AsText<T> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        // A flame graph has tens of thousands, and `Display` took longer than finding them.
        out.serialize_str(itoa::Buffer::new().format(self.0))
    }
}

/// A repeated [`number`].
pub mod numbers {
    use super::*;

    pub fn serialize<T: itoa::Integer, S: Serializer>(
        values: &[T],
        out: S,
    ) -> Result<S::Ok, S::Error> {
        out.collect_seq(values.iter().copied().map(AsText))
    }

    pub fn deserialize<'a, T: FromStr, D: Deserializer<'a>>(input: D) -> Result<Vec<T>, D::Error> {
        Vec::<Value>::deserialize(input)?.into_iter().map(parse).collect()
    }
}

/// Base64, which is read in either alphabet, padded or not.
pub mod bytes {
    use super::*;

    pub fn serialize<S: Serializer>(value: &[u8], out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&STANDARD.encode(value))
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<Vec<u8>, D::Error> {
        let text = String::deserialize(input)?;
        let bare = text.trim_end_matches('=');
        STANDARD_NO_PAD
            .decode(bare)
            .or_else(|_| URL_SAFE_NO_PAD.decode(bare))
            .map_err(Error::custom)
    }
}

/// An enum, sent as its number or as its name. `names` are in the order of their numbers.
pub fn variant<'a, D: Deserializer<'a>>(input: D, names: &[&str]) -> Result<i32, D::Error> {
    let value = Value::deserialize(input)?;
    match names.iter().position(|name| value == *name) {
        Some(number) => Ok(number as i32),
        None => parse::<i32, D::Error>(value.clone())
            .map_err(|_| Error::custom(format!("{value} is none of {}", names.join(", ")))),
    }
}

#[cfg(test)]
mod tests {
    use serde::Serialize;

    use super::*;

    #[derive(Debug, Default, Serialize, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Message {
        #[serde(with = "number")]
        max_nodes: i64,
        #[serde(with = "numbers")]
        times: Vec<u64>,
        #[serde(with = "bytes")]
        raw: Vec<u8>,
        #[serde(rename = "profileTypeID")]
        type_id: String,
        #[serde(deserialize_with = "format")]
        format: i32,
        children: Vec<Message>,
    }

    fn format<'a, D: Deserializer<'a>>(input: D) -> Result<i32, D::Error> {
        variant(input, &["UNSPECIFIED", "TREE"])
    }

    /// The message as it is written back, or the error, must hold `expected`.
    #[track_caller]
    fn check(json: &str, expected: &str) {
        let read = from_slice::<Message>(json.as_bytes());
        let text = read.map_or_else(|error| error, |read| serde_json::to_string(&read).unwrap());
        assert!(text.contains(expected) && text.len() < 1000, "{text}");
    }

    #[test]
    fn every_spelling_that_senders_use_is_read() {
        check(r#"{"max_nodes": 5, "unknown": [1]}"#, r#""maxNodes":"5""#);
        check(r#"{"maxNodes": "-9223372036854775808"}"#, r#""-9223372036854775808""#);
        check(r#"{"children": [{"max_nodes": 1e3}]}"#, r#""maxNodes":"1000""#);
        check(r#"{"maxNodes": null, "children": null}"#, r#""maxNodes":"0""#);
        check(r#"{"times": [18446744073709551615, "2.0"]}"#, r#"["18446744073709551615","2"]"#);
        check(r#"{"profile_typeID": "a_b"}"#, r#""profileTypeID":"a_b""#);
        check(r#"{"raw": "+/8="}"#, r#""raw":"+/8=""#);
        check(r#"{"raw": "-_8"}"#, r#""raw":"+/8=""#);
        check(r#"{"format": "TREE"}"#, r#""format":1"#);
        check(r#"{"format": 7}"#, r#""format":7"#);
    }

    #[test]
    fn a_bad_value_is_refused_by_its_path_and_never_rounded() {
        check(r#"{"children": [{"maxNodes": 1.5}]}"#, "children[0].maxNodes: 1.5 is not");
        check(r#"{"maxNodes": 9007199254740993.0}"#, "is not such a number");
        check(r#"{"maxNodes": "9223372036854775808"}"#, "is not such a number");
        check(r#"{"times": [-1]}"#, "times: -1 is not");
        check(r#"{"format": "DOT"}"#, r#"format: "DOT" is none of UNSPECIFIED, TREE"#);
        check(r#"{"raw": "!"}"#, "raw: ");
        check("{", "EOF");
    }

    #[test]
    fn size_and_depth_are_limited() {
        let commas = ",".repeat(MAX_ENTRIES);
        check(&format!(r#"{{"times": [{commas}]}}"#), "the limit is 4000000 JSON values");
        check(&format!(r#"{{"maxNodes": "\"{commas}"}}"#), r#"maxNodes: ",,,"#);
        check(&"[".repeat(10_000), "recursion limit");
    }
}
