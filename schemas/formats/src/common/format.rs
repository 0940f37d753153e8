//! What every format of saved file implements.

use std::borrow::Cow;
use std::cell::OnceCell;

use super::{json, text};
use crate::{Decoded, FileError, Hints};

pub trait Format: Sync {
    /// Also true of a damaged file of this format, so that its refusal can say what is wrong.
    fn recognises(&self, input: &Input<'_>) -> bool;

    fn decode(&self, input: &Input<'_>, hints: &Hints) -> Result<Decoded, FileError>;
}

/// A file, once it is unzipped.
pub struct Input<'a> {
    pub bytes: &'a [u8],
    /// Empty for a binary file.
    pub text: Cow<'a, str>,
    json_keys: OnceCell<Vec<String>>,
}

impl<'a> Input<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self, FileError> {
        let text = if text::is_text(bytes) { text::read(bytes)? } else { Cow::Borrowed("") };
        Ok(Self { bytes, text, json_keys: OnceCell::new() })
    }

    /// The first that is not a comment.
    pub fn first_line(&self) -> &str {
        text::content(&self.text).next().map_or("", |line| line.text)
    }

    /// Whether it is a JSON object with this key. Of one that is cut off, the keys before the cut count.
    pub fn has_json_key(&self, key: &str) -> bool {
        self.json_keys.get_or_init(|| json::keys(&self.text)).iter().any(|own| own == key)
    }
}
