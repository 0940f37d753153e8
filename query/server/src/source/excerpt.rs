//! Chooses the lines of a file to show. No IO.

use std::collections::BTreeMap;

use flamelake_model::frame::written_name;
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
