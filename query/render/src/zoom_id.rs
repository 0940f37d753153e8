//! The id of a flame graph's node, which a client sends back to zoom into it.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Written as `00a1b2c3d4e5`. An `(other)` has its parent's hash, and is written as `00a1b2c3d4e5-3`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ZoomId {
    /// Of the stack.
    pub hash: u64,
    /// For an `(other)`, how many of its siblings are shown.
    pub skipped: usize,
    pub is_other: bool,
}

impl ZoomId {
    pub fn parse(id: &str) -> Option<Self> {
        let (hash, skipped) = id.split_once('-').unwrap_or((id, "0"));
        Some(Self {
            hash: u64::from_str_radix(hash, 16).ok()?,
            skipped: skipped.parse().unwrap_or(0),
            is_other: hash != id,
        })
    }
}

impl fmt::Display for ZoomId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:012x}", self.hash)?;
        if self.is_other { write!(f, "-{}", self.skipped) } else { Ok(()) }
    }
}

impl Serialize for ZoomId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for ZoomId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        Self::parse(&text).ok_or_else(|| serde::de::Error::custom("it is not a node's id"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_written_as_it_was_read() {
        for text in ["00a1b2c3d4e5", "00a1b2c3d4e5-0", "000000000000-12"] {
            assert_eq!(ZoomId::parse(text).unwrap().to_string(), text);
        }
    }
}
