//! What the text formats share: encodings, numbered lines, and a table of frames.

use std::borrow::Cow;
use std::fmt::Write;
use std::hash::Hash;
use std::time::Duration;

use encoding_rs::UTF_8;
use flamelake_model::limits::{MAX_ENTRIES, MAX_INFLATED_BYTES, within};
use flamelake_model::profile::ProfileError;
use flamelake_model::{Frame, FrameId, Kind, Measure, Profile, ProfileBuilder};
use foldhash::HashMap;

use crate::common::columns::{self, SourceTypes};
use crate::{FileError, Hints};

/// How exports spell a sample without a stack.
pub const NO_STACK: &str = "[no stack]";
const COLOUR: &str = "\x1b[";

/// Judges by the start. A log may hold a terminal's escape codes.
pub fn is_text(bytes: &[u8]) -> bool {
    let (head, ..) = UTF_8.decode(&bytes[..bytes.len().min(1024)]);
    head.bytes().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace() || byte == 0x1b)
}

/// With `\n` between lines, and without a terminal's colours. A byte order mark selects UTF-16.
pub fn read(bytes: &[u8]) -> Result<Cow<'_, str>, FileError> {
    let (mut text, ..) = UTF_8.decode(bytes);
    within(text.len(), MAX_INFLATED_BYTES, "bytes of text")?;
    // Files joined end to end have a mark each, and text copied from a page has fixed spaces.
    for (from, to) in [("\u{feff}", ""), ("\u{a0}", " "), ("\r\n", "\n"), ("\r", "\n")] {
        if text.contains(from) {
            text = Cow::Owned(text.replace(from, to));
        }
    }
    Ok(if text.contains(COLOUR) { Cow::Owned(without_colours(&text)) } else { text })
}

fn without_colours(text: &str) -> String {
    let mut pieces = text.split(COLOUR);
    let first = pieces.next();
    let codes =
        pieces.map(|piece| piece.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';'));
    first
        .into_iter()
        .chain(codes.map(|rest| rest.strip_prefix(['m', 'K']).unwrap_or(rest)))
        .collect()
}

/// Bytes that are not UTF-8 become `\xfe`. Replacing them all by one character would merge
/// labels that differ.
pub fn escaped(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes) {
        return Cow::Borrowed(text);
    }
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(&chunk.valid().replace('\\', "\\\\"));
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    Cow::Owned(text)
}

#[derive(Debug, Clone, Copy)]
pub struct Line<'a> {
    pub number: usize,
    /// Without white space at either end.
    pub text: &'a str,
    pub indented: bool,
}

/// Those that are not blank.
pub fn lines(text: &str) -> impl Iterator<Item = Line<'_>> + Clone {
    let line = |(at, raw)| {
        let indented = str::starts_with(raw, char::is_whitespace);
        Line { number: at + 1, text: str::trim(raw), indented }
    };
    text.lines().enumerate().map(line).filter(|line| !line.text.is_empty())
}

/// Those that are neither blank nor comments.
pub fn content(text: &str) -> impl Iterator<Item = Line<'_>> + Clone {
    lines(text).filter(|line| !line.is_comment())
}

impl Line<'_> {
    /// Ruby has frames such as `#<Class:Foo>`.
    pub fn is_comment(&self) -> bool {
        self.text.starts_with('#') && !self.text.starts_with("#<")
    }

    pub fn error(&self, format: &'static str, problem: impl Into<String>) -> FileError {
        FileError::Line { format, line: self.number, problem: problem.into() }
    }
}

/// Whether a blank line follows the last one, as it does after each record of some formats.
pub fn ends_with_blank_line(text: &str) -> bool {
    text[text.trim_end().len()..].matches('\n').count() > 1
}

/// The first word, and what follows its white space.
pub fn first_word(text: &str) -> (&str, &str) {
    text.split_once([' ', '\t']).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

/// A stack that comes leaf first is held whole before it is cut to the greatest depth.
pub fn check_depth(frames: usize) -> Result<(), ProfileError> {
    Ok(within(frames, MAX_ENTRIES, "frames in one stack")?)
}

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Exactly `N` numbers, as in `3`, `120 4` or `1: 16 [2: 32]`.
pub fn numbers<const N: usize>(text: &str) -> Option<[i64; N]> {
    let mut words = text.split([' ', '\t', ':', '[', ']']).filter(|word| !word.is_empty());
    let mut numbers = [0; N];
    for number in &mut numbers {
        *number = words.next()?.parse().ok()?;
    }
    words.next().is_none().then_some(numbers)
}

pub fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

/// A builder that makes each frame once, however often the text spells it as `K`.
pub struct Stacks<K> {
    pub builder: ProfileBuilder,
    ids: HashMap<K, FrameId>,
    types: SourceTypes,
}

impl<K: Hash + Eq> Stacks<K> {
    /// Each column is a name and a unit, as a pprof file would give them.
    pub fn new(columns: &[(&str, &str)]) -> Result<Self, ProfileError> {
        let measures = columns.iter().map(|(name, unit)| Measure::new(name, unit, Kind::Delta));
        let builder = ProfileBuilder::new(measures.collect(), Duration::ZERO)?;
        let columns = columns.iter().map(|(name, unit)| (name.to_string(), unit.to_string()));
        let types = SourceTypes { columns: columns.collect(), ..SourceTypes::default() };
        Ok(Self { builder, ids: HashMap::default(), types })
    }

    pub fn set_period(&mut self, period: i64, unit: &str) {
        (self.types.period, self.types.period_type.1) = (period, unit.to_owned());
    }

    pub fn frame(&mut self, key: K, make: impl FnOnce() -> Frame) -> Result<FrameId, ProfileError> {
        if let Some(id) = self.ids.get(&key) {
            return Ok(*id);
        }
        let id = self.builder.add_frame(make())?;
        self.ids.insert(key, id);
        Ok(id)
    }

    /// Gives the columns the meaning that they would have in a pprof file.
    pub fn finish(self, hints: &Hints) -> Result<Profile, ProfileError> {
        columns::interpret(self.builder.finish()?, &self.types, hints)
    }
}
