//! The numbers that end folded stacks, as scripts and spreadsheets write them.

use super::FORMAT;
use crate::common::text::{Line, is_digits};
use crate::{FileError, Hints};

const MARKS: [char; 2] = ['.', ','];

/// A malformed one counts, so that its refusal can name it.
pub fn is_number(word: &str) -> bool {
    word.chars().all(|c| c.is_ascii_digit() || "+-.,eE".contains(c))
        && word.strip_suffix('.').unwrap_or(word).ends_with(|c: char| c.is_ascii_digit())
        && !word.starts_with(['e', 'E'])
}

/// How one file writes its numbers.
#[derive(Default)]
pub struct Notation {
    /// What parts thousands. Any other mark starts a fraction.
    grouping: Option<char>,
    /// The most that any value needs.
    decimals: usize,
}

/// Whether this mark could be parting its thousands.
fn may_be_grouped(value: &str, mark: char) -> bool {
    let whole = value
        .trim_start_matches('-')
        .split(|c| MARKS.contains(&c) && c != mark)
        .next()
        .unwrap_or_default();
    let mut groups = whole.split(mark);
    let is_first = |group: &str| is_digits(group) && group.len() <= 3 && !group.starts_with('0');
    whole.contains(mark)
        && groups.next().is_some_and(is_first)
        && groups.all(|group| is_digits(group) && group.len() == 3)
}

impl Notation {
    pub fn of<'a>(
        values: impl Iterator<Item = (Line<'a>, &'a str)> + Clone,
        hints: &Hints,
    ) -> Result<Self, FileError> {
        let marked =
            values.clone().filter(|(_, value)| !is_digits(value.trim_start_matches(['-', '+'])));
        let mut notation = Self::default();
        let Some((line, first)) =
            marked.clone().find(|(_, value)| value.contains(MARKS)).or(marked.clone().next())
        else {
            return Ok(notation);
        };
        let has_two = |value: &str| value.matches(MARKS).count() > 1;
        let certain = marked.clone().map(|(_, value)| value).find(|value| has_two(value));
        notation.grouping =
            certain.and_then(|value| MARKS.into_iter().find(|mark| may_be_grouped(value, *mark)));
        let is_unclear = |mark| {
            marked.clone().all(|(_, value)| may_be_grouped(value, mark))
                && !values.clone().any(|(_, value)| is_digits(value) && value.len() > 3)
        };
        // Whoever names a unit has written decimals with a point.
        if certain.is_none() && (is_unclear(',') || (is_unclear('.') && hints.unit.is_none())) {
            let problem = format!(
                "has the value {first:.40}, whose mark may part thousands or start a fraction; remove it, or give --unit if a point starts a fraction"
            );
            return Err(line.error(FORMAT, problem));
        }
        for (_, value) in marked {
            let shortest = notation
                .plain(value)
                .and_then(|plain| plain.parse::<f64>().ok())
                .unwrap_or(0.0)
                .to_string();
            notation.decimals = notation
                .decimals
                .max(shortest.split_once('.').map_or(0, |(_, fraction)| fraction.len()));
        }
        Ok(notation)
    }

    fn plain(&self, value: &str) -> Option<String> {
        match self.grouping.filter(|mark| value.contains(*mark)) {
            Some(mark) => {
                may_be_grouped(value, mark).then(|| value.replace(mark, "").replace(',', "."))
            }
            None => Some(value.replace(',', ".")),
        }
    }

    /// One in which its fractions are whole, with how many of it make one.
    pub fn smaller_unit(&self) -> Option<(&'static str, i64)> {
        match self.decimals {
            0 => None,
            1..=3 => Some(("thousandths", 1_000)),
            _ => Some(("millionths", 1_000_000)),
        }
    }

    /// What is rounded away is `carried` to the next value, so that the total is right.
    pub fn read(&self, value: &str, factor: i64, carried: &mut f64) -> Option<i64> {
        if let Ok(whole) = value.parse::<i64>() {
            return whole.checked_mul(factor);
        }
        let exact = self.plain(value)?.parse::<f64>().ok()? * factor as f64 + *carried;
        *carried = exact - exact.round();
        (exact.abs() < 1e18).then_some(exact.round() as i64)
    }
}
