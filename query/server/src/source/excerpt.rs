//! Chooses the lines of a file to show. No IO.

use std::collections::BTreeMap;

use flamelake_render::TopRow;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Before and after each line that has a cost.
const CONTEXT_LINES: i64 = 3;
const MAX_LINE_CHARS: usize = 400;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SourceLine {
    pub number: i64,
    /// Null if the file was not found.
    pub text: Option<String>,
    #[serde(rename = "self")]
    pub own: i64,
    pub total: i64,
}

/// The last word of a function's name that its author wrote, such as `Get` of `db::Impl::Get(int)`.
fn written_name(function: &str) -> Option<String> {
    let (mut depth, mut outside) = (0usize, String::new());
    for letter in function.trim_end_matches(" const").chars() {
        depth += usize::from("(<[{".contains(letter));
        outside.push(if depth == 0 { letter } else { ' ' });
        depth = depth.saturating_sub(")>]}".contains(letter).into());
    }
    let words = outside.rsplit(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let is_made_up = |word: &&str| {
        let stem = word.trim_end_matches(|letter: char| letter.is_ascii_digit());
        [
            "",
            "func",
            "gowrap",
            "deferwrap",
            "range",
            "operator",
            "cold",
            "part",
            "isra",
            "constprop",
        ]
        .contains(&stem)
    };
    words.into_iter().find(|word| !is_made_up(word)).map(str::to_owned)
}

/// Files in different projects share names, and another file's code beside these costs would mislead.
pub fn could_hold(text: &str, function: &str, rows: &[TopRow]) -> bool {
    let last = rows.iter().filter_map(|row| row.line).max().unwrap_or(0);
    last <= text.lines().count() as i64
        && written_name(function).is_none_or(|name| text.contains(&name))
}

pub fn lines(text: Option<&str>, rows: &[TopRow]) -> Vec<SourceLine> {
    let code =
        Vec::from_iter(text.iter().flat_map(|text| text.trim_start_matches('\u{feff}').lines()));
    let line_at = |number: i64| {
        let text = usize::try_from(number).ok().and_then(|at| code.get(at.checked_sub(1)?));
        let text = text.map(|text| text.chars().take(MAX_LINE_CHARS).collect());
        SourceLine { number, text, ..SourceLine::default() }
    };
    let mut lines = BTreeMap::new();
    for row in rows {
        let number = row.line.unwrap_or(0);
        for near in number.saturating_sub(CONTEXT_LINES).max(1)
            ..=number.saturating_add(CONTEXT_LINES).min(code.len() as i64)
        {
            lines.entry(near).or_insert_with(|| line_at(near));
        }
        lines.insert(number, SourceLine { own: row.own, total: row.total, ..line_at(number) });
    }
    lines.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_looked_for_by_the_word_that_its_author_wrote() {
        for (function, word) in [
            ("rocksdb::DBImpl::Get(rocksdb::Slice const&) const", "Get"),
            ("github.com/a/b.(*Server).handle.func1.2", "handle"),
            ("<shop::Cart as core::fmt::Debug>::fmt::{{closure}}", "fmt"),
            ("slices.SortFunc[go.shape.int]", "SortFunc"),
            ("sha256_block.constprop.0", "sha256_block"),
        ] {
            assert_eq!(written_name(function).as_deref(), Some(word));
        }
    }
}
