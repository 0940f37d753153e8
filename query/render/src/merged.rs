//! The whole answer to a selection, before any view is made of it.

use flamelake_api::QueryError;
use flamelake_api::query::Per;
use flamelake_model::measure::{NANOSECONDS, is_level};
use flamelake_model::{CallTree, Frame, Kind, UnixNanos};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::units;

/// Where a list of functions has to name samples that have no stack.
pub const NO_STACK: &str = "[no stack]";

#[derive(Debug, Clone, PartialEq)]
pub struct Merged {
    pub tree: CallTree,
    /// Divides the tree's values: for a gauge the nanoseconds that it was live, and for deltas
    /// what makes their weights whole numbers.
    pub divisor: i128,
    pub summary: Summary,
}

/// What a selection held, and how to read its numbers.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Summary {
    #[serde(rename = "type")]
    pub type_name: String,
    pub unit: String,
    /// `delta` for a sum or an increase, `gauge` for an average over time, `cumulative` for one
    /// reading since process start. Null when nothing matched.
    pub kind: Option<Kind>,
    pub selector: String,
    /// The window that was asked for. Null where it is open.
    pub from: Option<UnixNanos>,
    pub to: Option<UnixNanos>,
    /// The first and last start time among the profiles used.
    pub oldest: Option<UnixNanos>,
    pub newest: Option<UnixNanos>,
    pub profiles: u64,
    pub instances: u64,
    /// How many of them were live at a time, on average.
    pub mean_instances: f64,
    /// Scrapes in the window that failed.
    pub failures: u64,
    pub restarts: u64,
    /// The durations of the profiles, added up. Null if any has none.
    pub profiled_seconds: Option<f64>,
    /// The time that the total was used in. Null for a gauge, or if it is unknown.
    pub rate_seconds: Option<f64>,
    /// What was really used, after filters. Null when nothing matched: missing is not zero.
    pub total: Option<i64>,
    /// The total over `rate_seconds`, in `rate_unit`: that of all the instances together.
    pub rate: Option<f64>,
    /// The rate over `mean_instances`.
    pub rate_per_instance: Option<f64>,
    /// Such as `cores` or `bytes/s`.
    pub rate_unit: String,
    /// Set if part of the answer is from history, whose samples have expired.
    #[serde(default)]
    #[schema(required)]
    pub history: Option<HistoryUsed>,
    /// What a person should know before trusting the numbers.
    pub notes: Vec<String>,
}

/// History has whole hours, and after a month whole days of stacks. So it may reach outside the window.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HistoryUsed {
    pub from: UnixNanos,
    pub to: UnixNanos,
    /// How many hours in that time have profiles.
    pub hours: u64,
    /// The most by which any node's value may be short, in `unit`. Zero if all are exact.
    pub error_bound: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the values add up to more than a 64-bit integer holds; ask for a shorter window")]
pub struct Overflow;

/// To the nearest, with halves going up.
pub fn rounded(value: i128, divisor: i128) -> Result<i64, Overflow> {
    // Dividing 128 bits is slow, and seldom needed.
    let whole =
        if divisor == 1 { value } else { value.saturating_add(divisor / 2).div_euclid(divisor) };
    whole.try_into().map_err(|_| Overflow)
}

impl From<Overflow> for QueryError {
    fn from(error: Overflow) -> Self {
        Self::TooLarge(error.to_string())
    }
}

/// Whole numbers in place of `values / divisor`. What rounding takes from one node goes to the next,
/// so every subtree is within one of exact, and parents still equal the sum of their parts.
pub(crate) fn whole_values(values: &[i128], divisor: i128) -> Result<Vec<i64>, Overflow> {
    // With this, no sum of the results can overflow either.
    let size = values.iter().fold(0i128, |sum, value| sum.saturating_add(value.saturating_abs()));
    rounded(size, divisor)?.checked_add(values.len() as i64).ok_or(Overflow)?;
    let (mut exact, mut shown) = (0, 0);
    let whole = |value: &i128| {
        exact += value;
        let before = std::mem::replace(&mut shown, rounded(exact, divisor)?);
        Ok(shown - before)
    };
    values.iter().map(whole).collect()
}

/// A frame's name, with its line when frames are told apart by line.
pub(crate) fn label(frame: &Frame) -> String {
    located(frame.name(), &frame.function.file, frame.line)
}

pub(crate) fn located(name: &str, file: &str, line: i64) -> String {
    match (file, line) {
        ("", 0) => name.to_owned(),
        (file, 0) => format!("{name} {file}"),
        (file, line) => format!("{name} {file}:{line}"),
    }
}

impl Summary {
    /// Turns a value into a rate. `None` for a gauge, or without a known time.
    pub fn rate_factor(&self) -> Option<f64> {
        self.rate_seconds.map(|seconds| units::rate_factor(&self.unit, seconds))
    }

    /// A value as text: as a rate where there is one, such as cores.
    pub fn cost(&self, value: i64) -> String {
        match self.rate_factor() {
            Some(factor) => units::rate(value as f64 * factor, &self.rate_unit),
            None => units::amount(value as f64, &self.unit),
        }
    }

    /// Turns a figure of the whole selection into one `per` this.
    pub fn share_factor(&self, per: Per) -> f64 {
        if per == Per::Instance { 1.0 / self.mean_instances.max(1.0) } else { 1.0 }
    }

    /// With its rates. A selection without profiles keeps having none.
    pub fn set_total(&mut self, total: i128, divisor: i128) -> Result<(), Overflow> {
        if self.profiles > 0 {
            self.total = Some(rounded(total, divisor)?);
            self.rate = self.rate_factor().map(|factor| total as f64 / divisor as f64 * factor);
            self.rate_per_instance = self.rate.map(|rate| rate * self.share_factor(Per::Instance));
        }
        Ok(())
    }

    /// The headline, then the notes.
    pub fn lines(&self) -> Vec<String> {
        [&[self.headline()], self.notes.as_slice()].concat()
    }

    /// The same for a comparison.
    pub fn lines_against(&self, base: &Self) -> Vec<String> {
        let headlines =
            [format!("Base  {}", base.headline()), format!("Now   {}", self.headline())];
        let base_notes = base
            .notes
            .iter()
            .filter(|note| !self.notes.contains(note))
            .map(|note| format!("Base: {note}"));
        headlines.into_iter().chain(base_notes).chain(self.notes.iter().cloned()).collect()
    }

    /// One line for a person, such as `cpu: 18.40 s in 10.11 s (1.82 cores); 1 profile`.
    pub(crate) fn headline(&self) -> String {
        let Some(total) = self.total else { return format!("{}: no data", self.type_name) };
        let mut line = format!("{}: {}", self.type_name, units::amount(total as f64, &self.unit));
        line += match self.kind {
            Some(Kind::Cumulative) => " since process start",
            Some(Kind::Gauge) if self.profiles > 1 => " on average",
            Some(Kind::Delta) if is_level(&self.type_name) => " of change",
            _ => "",
        };
        let each = |whole: f64, unit: &str| {
            format!("{} per instance", units::rate(whole * self.share_factor(Per::Instance), unit))
        };
        if let Some((seconds, rate)) = self.rate_seconds.zip(self.rate) {
            let mut rates = units::rate(rate, &self.rate_unit);
            if self.instances > 1 {
                rates += &format!(", {}", each(rate, &self.rate_unit));
            }
            line += &format!(" in {} ({rates})", units::amount(seconds * 1e9, NANOSECONDS));
        } else if self.kind == Some(Kind::Gauge) && self.instances > 1 {
            line += &format!(" ({})", each(total as f64, &self.unit));
        }
        line += &format!("; {}", units::counted(self.profiles, "profile"));
        if self.instances > 1 {
            line += &format!(" of {}", units::counted(self.instances, "instance"));
        }
        if let Some((oldest, newest)) = self.oldest.zip(self.newest) {
            line += &format!(" {}", units::span(oldest, newest));
        }
        line
    }
}
