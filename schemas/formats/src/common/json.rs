//! What the JSON formats share: limits, and refusals that say where the fault is.

use std::fmt;

use flamelake_model::limits::within;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::FileError;

/// Each takes far more memory than the two or three bytes that spell it.
const MAX_OBJECTS: usize = 8_000_000;
const MAX_VALUES: usize = 32_000_000;
const MAX_KEYS: usize = 64;

pub fn parse<'a, T: Deserialize<'a>>(text: &'a str, format: &str) -> Result<T, FileError> {
    let bytes = text.as_bytes();
    within(memchr::memchr2_iter(b'{', b'[', bytes).count(), MAX_OBJECTS, "JSON objects and lists")?;
    within(memchr::memchr_iter(b',', bytes).count(), MAX_VALUES, "JSON values")?;
    serde_json::from_str(text).map_err(|error| match error.is_eof() {
        true => FileError::Incomplete(format!("its {format} ends early")),
        false => damaged(format, format!("{:.200}", error.to_string())),
    })
}

pub fn damaged(format: &str, problem: impl fmt::Display) -> FileError {
    FileError::Unusable(format!("it is a damaged {format}: {problem}"))
}

/// The first keys of an object, as far as it can be read.
pub fn keys(text: &str) -> Vec<String> {
    struct Keys<'a>(&'a mut Vec<String>);

    impl<'de> Visitor<'de> for Keys<'_> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
            while let Some(key) = map.next_key()?.filter(|_| self.0.len() < MAX_KEYS) {
                self.0.push(key);
                map.next_value::<IgnoredAny>()?;
            }
            Ok(())
        }
    }

    let mut keys = Vec::new();
    let _ = serde_json::Deserializer::from_str(text).deserialize_map(Keys(&mut keys));
    keys
}
