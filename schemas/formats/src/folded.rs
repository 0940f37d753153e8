//! Folded stacks: a line per stack, root first, as in `main;work 12`.

use flamelake_model::frame::demangle;
use flamelake_model::limits::{MAX_DEPTH, MAX_INFLATED_BYTES, within};
use flamelake_model::measure::{COUNT, CPU, SAMPLES, STANDARD_TYPES, WALL};
use flamelake_model::profile::NO_LABELS;
use flamelake_model::{Frame, Kind, Measure};

use crate::common::text::{self, Line, NO_STACK, Stacks, is_digits};
use crate::{Decoded, FileError, Hints};

const FORMAT: &str = "folded stacks";

/// The values are `samples`, unless the hints give a type or a rate. No lines are an empty profile.
/// `bytes` is already unzipped.
pub fn decode(bytes: &[u8], hints: &Hints) -> Result<Decoded, FileError> {
    within(bytes.len(), MAX_INFLATED_BYTES, "bytes")?;
    read(&text::read(bytes)?, hints, weighed)
}

/// Like [`decode`], for lines without values. Each weighs 1.
pub fn decode_lines(bytes: &[u8], hints: &Hints) -> Result<Decoded, FileError> {
    within(bytes.len(), MAX_INFLATED_BYTES, "bytes")?;
    read(&text::read(bytes)?, hints, |line| Ok((line.text, 1)))
}

/// A malformed value counts, so that its refusal can name it.
pub(crate) fn starts_file(line: Line<'_>) -> bool {
    let is_numeric = |c: char| c.is_ascii_digit() || "+-.,e".contains(c);
    split(line).is_some_and(|(_, value)| {
        value.chars().all(is_numeric) && value.ends_with(|c: char| c.is_ascii_digit())
    })
}

/// Nobody has said that it is plain folded text, so it may be a comparison of two profiles.
pub(crate) fn decode_saved(text: &str, hints: &Hints) -> Result<Decoded, FileError> {
    let has_two_values = |line| {
        let before = split(line).and_then(|(stack, _)| stack.rsplit_once([' ', '\t']));
        before.is_some_and(|(_, word)| is_digits(word))
    };
    if stack_lines(text).all(has_two_values) {
        let reason = "each line ends in two values, as in a differential flame graph; \
                      import the two profiles apart, and compare them";
        return Err(FileError::Unusable(reason.to_owned()));
    }
    read(text, hints, weighed)
}

fn stack_lines(text: &str) -> impl Iterator<Item = Line<'_>> {
    text::lines(text).filter(|line| !line.is_comment())
}

/// The stack and the value. Before the space there may be no stack at all.
fn split(line: Line<'_>) -> Option<(&str, &str)> {
    let parts = line.text.rsplit_once([' ', '\t']).or(line.indented.then_some(("", line.text)));
    parts.map(|(stack, value)| (stack.trim_end(), value))
}

fn weighed(line: Line<'_>) -> Result<(&str, i64), FileError> {
    let Some((stack, value)) = split(line).filter(|_| starts_file(line)) else {
        return Err(line.error(FORMAT, "does not end in a space and a value"));
    };
    // In much of the world 1.000 is a thousand.
    let whole = value.split_once('.').filter(|(_, f)| f.len() != 3 && f.bytes().all(|d| d == b'0'));
    whole.map_or(value, |(whole, _)| whole).parse().map(|value| (stack, value)).map_err(|_| {
        let problem = format!(
            "has the value {value:.40}; write a whole number of up to 18 digits, \
             in a smaller unit if need be"
        );
        line.error(FORMAT, problem)
    })
}

fn read<'a>(
    text: &'a str,
    hints: &Hints,
    weigh: fn(Line<'a>) -> Result<(&'a str, i64), FileError>,
) -> Result<Decoded, FileError> {
    let mut hints = hints.clone();
    let column = match hints.type_name.as_deref() {
        None | Some("" | CPU | WALL | SAMPLES) => Measure::new(SAMPLES, COUNT, Kind::Delta),
        Some(name) if STANDARD_TYPES.contains(&name) => Measure::standard(name, Kind::Delta),
        Some(_) => {
            // A rate must not turn some other count into CPU time.
            hints.rate_hz = None;
            Measure::new(SAMPLES, COUNT, Kind::Delta)
        }
    };
    let mut stacks = Stacks::new(&[(&column.name, &column.unit)])?;
    let mut stack = Vec::new();
    for line in stack_lines(text) {
        let (names, value) = weigh(line)?;
        stack.clear();
        for name in split_names(names).take_while(|_| names != NO_STACK).take(MAX_DEPTH + 1) {
            stack.push(stacks.frame(name, || frame(name))?);
        }
        stacks.builder.add_sample(&stack, NO_LABELS, &[value])?;
    }
    Ok(Decoded { profile: stacks.finish(&hints)?, start: None, binary: None })
}

/// The semicolons in Rust's `[u8; 32]` and Go's `struct { a int; b int }` do not part frames.
fn split_names(stack: &str) -> impl Iterator<Item = &str> {
    let mut rest = Some(stack);
    let names = std::iter::from_fn(move || {
        let (text, mut open) = (rest?, 0usize);
        let end = text.bytes().enumerate().position(|(at, byte)| {
            match byte {
                b'[' | b'{' => open += 1,
                b']' | b'}' => open = open.saturating_sub(1),
                _ => {}
            }
            byte == b';' && (open == 0 || !text[at + 1..].starts_with(' '))
        });
        rest = end.map(|end| &text[end + 1..]);
        Some(text[..end.unwrap_or(text.len())].trim())
    });
    names.filter(|name| !name.is_empty())
}

/// A suffix marks kernel, inlined, compiled, waker, interpreted or C1 code, and is not of the name.
fn frame(spelt: &str) -> Frame {
    let marks = ["_[k]", "_[i]", "_[j]", "_[w]", "_[0]", "_[1]"];
    let name = marks.iter().find_map(|mark| spelt.strip_suffix(mark));
    let name = name.filter(|name| !name.is_empty()).unwrap_or(spelt);
    let inlined = spelt.ends_with("_[i]");
    match demangle(name) {
        Some(_) => Frame::of_symbol(name, "", inlined),
        None => Frame { inlined, ..Frame::named(name) },
    }
}
