//! Folded stacks: a line per stack, root first, as in `main;work 12`.

mod lookalikes;
mod values;

use std::fmt::Write;

use flamelake_model::frame::demangle;
use flamelake_model::limits::{MAX_DEPTH, MAX_INFLATED_BYTES, within};
use flamelake_model::measure::{COUNT, SAMPLES};
use flamelake_model::profile::NO_LABELS;
use flamelake_model::{Frame, Kind, Measure};
use values::{Notation, is_number};

use crate::common::columns::{self, base_unit};
use crate::common::text::{self, Line, NO_STACK, Stacks};
use crate::{Decoded, FileError, Hints};

const FORMAT: &str = "folded stacks";
/// The label that tells apart the two profiles of a differential file, and its values.
pub const SIDE: &str = "side";
pub const BASE: &str = "base";
pub const COMPARISON: &str = "comparison";
/// A title, a row of column names, or what a tool says before it starts.
const MAX_TITLE_LINES: usize = 3;

/// The values are `samples`, unless the hints give a type, a unit or a rate. No lines are an empty profile.
/// `bytes` is already unzipped.
pub fn decode(bytes: &[u8], hints: &Hints) -> Result<Decoded, FileError> {
    within(bytes.len(), MAX_INFLATED_BYTES, "bytes")?;
    read(stack_lines(&text::read(bytes)?), hints, weighed)
}

/// Like [`decode`], for lines without values. Each weighs 1.
pub fn decode_lines(bytes: &[u8], hints: &Hints) -> Result<Decoded, FileError> {
    within(bytes.len(), MAX_INFLATED_BYTES, "bytes")?;
    read(stack_lines(&text::read(bytes)?), hints, |line| Ok((line.text, "1")))
}

/// Its sender says that it is folded text.
pub(crate) fn decode_declared(text: &str, hints: &Hints) -> Result<Decoded, FileError> {
    lookalikes::check(text, without_title(text), true)?;
    read(without_title(text), hints, weighed)
}

/// Nobody has said what it is.
pub(crate) fn decode_saved(text: &str, hints: &Hints) -> Result<Decoded, FileError> {
    let lines = without_title(text);
    let first = lines.clone().next().ok_or(FileError::Empty)?;
    weighed(first).map_err(|_| FileError::UnknownText(first.number))?;
    lookalikes::check(text, lines.clone(), false)?;
    if lines.clone().all(|line| two_values(line).is_some()) {
        let reason = "each line ends in two values, so it holds two profiles; import it, and compare its sides";
        return Err(FileError::Unusable(reason.to_owned()));
    }
    read(lines, hints, weighed)
}

/// The two profiles of a differential file, each as folded text.
pub(crate) fn sides(text: &str) -> Option<[(&'static str, String); 2]> {
    let (mut base, mut comparison) = (String::new(), String::new());
    lookalikes::check(text, without_title(text), false).ok()?;
    for line in without_title(text) {
        let (stack, before, after) = two_values(line)?;
        // The tab and the separator keep a name that ends in a number, or starts with #, a name.
        let _ = writeln!(base, "{stack};\t{before}").and(writeln!(comparison, "{stack};\t{after}"));
    }
    (!base.is_empty()).then_some([(BASE, base), (COMPARISON, comparison)])
}

fn two_values(line: Line<'_>) -> Option<(&str, &str, &str)> {
    let (rest, after) = weighed(line).ok()?;
    let (stack, before) = rest.rsplit_once([' ', '\t'])?;
    is_number(before).then_some((stack.trim_end(), before, after))
}

/// A thread may be named `#1 worker`.
fn stack_lines(text: &str) -> impl Iterator<Item = Line<'_>> + Clone {
    let is_stack = |line: Line<'_>| {
        !line.text.starts_with("# ") && line.text.contains(';') && weighed(line).is_ok()
    };
    text::lines(text).filter(move |line| !line.is_comment() || is_stack(*line))
}

fn without_title(text: &str) -> impl Iterator<Item = Line<'_>> + Clone {
    let lines = stack_lines(text);
    let is_title = |line: &Line<'_>| weighed(*line).is_err() && !line.text.contains(';');
    let count = lines.clone().take(MAX_TITLE_LINES).take_while(is_title).count();
    let are_stacks = lines.clone().skip(count).take(100).any(|line| line.text.contains(';'));
    lines.skip(if are_stacks { count } else { 0 })
}

/// The stack and the value. Before the space there may be no stack at all.
fn weighed(line: Line<'_>) -> Result<(&str, &str), FileError> {
    let parts = line.text.rsplit_once([' ', '\t']).or(line.indented.then_some(("", line.text)));
    let parts =
        parts.filter(|(_, value)| is_number(value)).map(|(stack, value)| (stack.trim_end(), value));
    parts.ok_or_else(|| line.error(FORMAT, "does not end in a space and a value"))
}

fn read<'a>(
    lines: impl Iterator<Item = Line<'a>> + Clone,
    hints: &Hints,
    weigh: fn(Line<'a>) -> Result<(&'a str, &'a str), FileError>,
) -> Result<Decoded, FileError> {
    let column = columns::bare_column(hints)?;
    let notation =
        Notation::of(lines.clone().filter_map(|line| Some((line, weigh(line).ok()?.1))), hints)?;
    // Values are whole numbers, so fractions of a count need a smaller unit.
    let (small_unit, parts) =
        notation.smaller_unit().filter(|_| column == (SAMPLES, COUNT)).unwrap_or((COUNT, 1));
    let factor = hints.unit.as_deref().map_or(1, |unit| base_unit(unit).1) * parts;
    let (mut stacks, mut stack, mut carried) = (Stacks::new(&[column])?, Vec::new(), 0.0);
    for line in lines {
        let (names, value) = weigh(line)?;
        let value = notation.read(value, factor, &mut carried).ok_or_else(|| {
            line.error(
                FORMAT,
                format!("has the value {value:.40}, which is not a number of up to 18 digits"),
            )
        })?;
        stack.clear();
        for name in split_names(names).take_while(|_| names != NO_STACK).take(MAX_DEPTH + 1) {
            stack.push(stacks.frame(name, || frame(name))?);
        }
        stacks.builder.add_sample(&stack, NO_LABELS, &[value])?;
    }
    let mut profile = stacks.finish(hints)?;
    if parts > 1 {
        let measure = profile.measures()[0].clone();
        let is_count = measure.unit == COUNT;
        let measure =
            if is_count { Measure::new(&measure.name, small_unit, Kind::Delta) } else { measure };
        profile = profile.into_projection(vec![measure], |sample, values| {
            values[0] = sample.values[0] / if is_count { 1 } else { parts }
        })?;
    }
    Ok(Decoded::new(profile))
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
