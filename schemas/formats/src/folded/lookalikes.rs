//! Text whose lines end in numbers, and that would be misread as folded stacks.

use std::sync::LazyLock;

use regex::Regex;

use super::{FORMAT, split_names};
use crate::FileError;
use crate::common::text::Line;

/// A time of day, a date or a level at the start of a line, or a line of JSON or logfmt.
static OF_A_LOG: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"^[^;]*\b[0-9]{1,2}:[0-9]{2}:[0-9]{2}|^\W?[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}|^\W?(?:TRACE|DEBUG|INFO|WARN|WARNING|ERROR|FATAL)[\] :]|^\[ *[0-9]+\.[0-9]+\] |^\{"|^(?:level|time|ts)="#;
    Regex::new(pattern).expect("the pattern is tested")
});
/// The value of one line, and at once the root of the next.
static JOINED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\S [1-9][0-9]*[A-Za-z_<(\[][^ ]{2}|\S [1-9][0-9]*[A-Za-z_](?:;| [0-9]+$)")
        .expect("the pattern is tested")
});

/// Outside brackets, where a function's arguments and places are.
fn words(text: &str) -> usize {
    let mut depth = 0usize;
    let outside = text.chars().filter(|c| {
        depth = (depth + usize::from("(<[{".contains(*c)))
            .saturating_sub(usize::from(")>]}".contains(*c)));
        depth == 0
    });
    outside
        .collect::<String>()
        .split_whitespace()
        .filter(|word| word.contains(char::is_alphabetic))
        .count()
}

/// In a sentence, a space follows each semicolon.
fn is_sentence(line: &str) -> bool {
    line.split(';').any(|clause| words(clause) >= 3)
        && line.split(';').skip(1).all(|rest| rest.starts_with(' '))
}

/// `is_declared` when its sender says that it is folded text, so that only strong signs count.
pub fn check<'a>(
    text: &str,
    lines: impl Iterator<Item = Line<'a>>,
    is_declared: bool,
) -> Result<(), FileError> {
    let lines = Vec::from_iter(lines.take(200));
    let Some((first, others)) = lines.split_first() else { return Ok(()) };
    if !text.contains('\n') && JOINED.is_match(first.text) {
        let reason =
            "its lines have run together, as curl -d makes them; send it with curl --data-binary";
        return Err(FileError::Unusable(reason.to_owned()));
    }
    let is_of_a_log =
        |line: &&Line<'_>| OF_A_LOG.is_match(line.text) || (!is_declared && is_sentence(line.text));
    if lines.iter().filter(is_of_a_log).count() * 2 > lines.len() {
        return Err(FileError::Foreign(
            "a log or other text, whose lines only happen to end in numbers",
        ));
    }
    let has_plain_root =
        |line: &Line<'_>| split_names(line.text).next().is_some_and(|root| words(root) <= 1);
    if !is_declared && is_of_a_log(&first) && others.iter().all(has_plain_root) {
        return Err(first.error(
            FORMAT,
            "may be a title, though it ends in a number; if it is, start it with #",
        ));
    }
    Ok(())
}
