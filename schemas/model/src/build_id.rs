//! What tells one build of a program from another.

use std::sync::Arc;

/// Go's own ids, the longest in use, have 83.
const MAX_BYTES: usize = 128;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BuildId(Arc<str>);

impl BuildId {
    /// `None` for a text that no linker writes, such as an empty one.
    pub fn new(text: &str) -> Option<Self> {
        let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic());
        (is_plain && (1..=MAX_BYTES).contains(&text.len())).then(|| Self(text.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}
