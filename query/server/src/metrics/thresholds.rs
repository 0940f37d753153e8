//! The part of a rule that starts a capture.

use std::time::Duration;

use bytesize::ByteSize;
use flamelake_model::measure::BYTES;
use flamelake_model::time::{parse_duration, parse_seconds};
use flamelake_model::{Endpoint, Selector};
use serde::Deserialize;

/// A capture costs its targets more than a round does, so they get this many times as long to rest.
const LEAST_REST: u64 = 2;
const MAX_SECONDS: u64 = 300;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct WrittenCapture {
    above: String,
    cool_down: Option<String>,
    duration: Option<String>,
    #[serde(default)]
    kinds: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Threshold {
    Cores(f64),
    Bytes(f64),
    Share(f64),
    /// In the rule's own unit.
    Plain(f64),
}

pub struct CaptureRule {
    pub(super) above: Threshold,
    pub cool_down: Duration,
    pub duration_seconds: u64,
    /// Empty for the usual ones.
    pub kinds: Vec<String>,
}

/// A series of a rule that is over its threshold.
pub struct Passed<'a> {
    pub rule: &'a str,
    pub targets: Selector,
    pub capture: &'a CaptureRule,
}

impl Threshold {
    fn parse(text: &str) -> Option<Self> {
        let number = |text: &str| {
            text.trim().parse().ok().filter(|one: &f64| one.is_finite() && *one >= 0.0)
        };
        let text = text.trim();
        if let Some(percent) = text.strip_suffix('%') {
            return Some(Self::Share(number(percent)? / 100.0));
        }
        if let Some(cores) = text.strip_suffix("cores").or(text.strip_suffix("core")) {
            return number(cores).map(Self::Cores);
        }
        let bytes = || text.parse::<ByteSize>().ok().map(|size| Self::Bytes(size.0 as f64));
        number(text).map(Self::Plain).or_else(bytes)
    }

    pub(super) fn is_passed(
        &self,
        value: Option<f64>,
        share: Option<f64>,
        unit: &str,
    ) -> Result<bool, String> {
        let (figure, limit) = match self {
            Self::Share(limit) => (share, limit),
            Self::Plain(limit) => (value, limit),
            Self::Cores(limit) if unit == "cores" => (value, limit),
            Self::Bytes(limit) if unit.trim_end_matches("/s") == BYTES => (value, limit),
            Self::Cores(_) | Self::Bytes(_) => {
                return Err(format!("its value is in {unit}, and its threshold is not"));
            }
        };
        Ok(figure.is_some_and(|figure| figure > *limit))
    }
}

impl CaptureRule {
    pub(super) fn new(
        WrittenCapture { above, cool_down, duration, kinds }: WrittenCapture,
    ) -> Result<Self, String> {
        let unreadable = || {
            format!(
                "cannot read {above:?}; write it like \"4 cores\", \"8GiB\", \"30%\" or \"5000\""
            )
        };
        let above = Threshold::parse(&above).ok_or_else(unreadable)?;
        let cool_down =
            parse_duration(cool_down.as_deref().unwrap_or("1h")).map_err(|e| e.to_string())?;
        let duration_seconds =
            parse_seconds(duration.as_deref().unwrap_or("30s")).map_err(|e| e.to_string())?;
        if !(1..=MAX_SECONDS).contains(&duration_seconds) {
            return Err(format!("a capture lasts from 1s to {MAX_SECONDS}s"));
        }
        if cool_down.as_secs() < LEAST_REST * duration_seconds {
            return Err(format!(
                "the cool_down must be at least {LEAST_REST} times the capture's duration"
            ));
        }
        for kind in &kinds {
            kind.parse::<Endpoint>()?;
        }
        Ok(Self { above, cool_down, duration_seconds, kinds })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threshold_counts_only_in_its_own_unit() {
        let passes = |text, unit| {
            Threshold::parse(text).unwrap().is_passed(Some(2048.5), Some(0.25), unit).ok()
        };
        assert_eq!(
            [passes("2 KiB", "bytes"), passes("3KiB", "bytes/s"), passes("1KiB", "cores")],
            [Some(true), Some(false), None]
        );
        assert_eq!([passes(" 4 cores", "cores"), passes("1 core", "bytes")], [Some(true), None]);
        assert_eq!(
            [passes("20 %", "cores"), passes("30%", "cores"), passes("2048", "count")],
            [Some(true), Some(false), Some(true)]
        );
        for text in ["", "many", "-1", "NaN", "1,5 cores", "inf%"] {
            assert_eq!(Threshold::parse(text), None, "{text}");
        }
    }
}
