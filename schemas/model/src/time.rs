//! Instants, windows, and times as people type them.

use std::fmt;
use std::ops::{Add, Sub};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat, Utc};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::ToSchema;

const NANOS_PER_SECOND: i64 = 1_000_000_000;
const NANOS_PER_HOUR: i64 = 3600 * NANOS_PER_SECOND;

/// An instant. Arithmetic saturates; JSON holds it as RFC 3339.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, ToSchema)]
#[schema(as = Time, value_type = String, format = DateTime)]
pub struct UnixNanos(pub i64);

/// Tells the time to code that runs for long, so that a test can set it.
pub type Clock = Arc<dyn Fn() -> UnixNanos + Send + Sync>;

/// A duration as Parquet and protobuf hold it.
#[inline]
pub fn nanos(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX)
}

/// The inverse of [`nanos`]. A negative length is no length.
#[inline]
pub fn duration(nanos: i64) -> Duration {
    Duration::from_nanos(nanos.max(0).unsigned_abs())
}

impl UnixNanos {
    pub const MIN: Self = Self(i64::MIN);
    pub const MAX: Self = Self(i64::MAX);

    pub fn from_seconds(seconds: i64) -> Self {
        Self(seconds.saturating_mul(NANOS_PER_SECOND))
    }

    pub fn seconds(self) -> i64 {
        self.0.div_euclid(NANOS_PER_SECOND)
    }

    /// The latest multiple of `step` since the epoch that is not after this instant.
    #[inline]
    pub fn floor(self, step: Duration) -> Self {
        Self(self.0.saturating_sub(self.0.rem_euclid(nanos(step).max(1))))
    }

    /// Like [`Self::floor`], with steps counted from `origin`.
    #[inline]
    pub fn floor_from(self, origin: Self, step: Duration) -> Self {
        let shift = origin.since(origin.floor(step));
        (self - shift).floor(step) + shift
    }

    pub fn from_millis(millis: i64) -> Self {
        Self(millis.saturating_mul(1_000_000))
    }

    pub fn millis(self) -> i64 {
        self.0.div_euclid(1_000_000)
    }

    /// Zero when `earlier` is in fact later.
    #[inline]
    pub fn since(self, earlier: Self) -> Duration {
        duration(self.0.saturating_sub(earlier.0))
    }

    pub fn hour(self) -> Hour {
        Hour(self.0.div_euclid(NANOS_PER_HOUR))
    }

    pub fn utc(self) -> DateTime<Utc> {
        DateTime::from_timestamp_nanos(self.0)
    }

    /// Reads `now`, `1h` (that long ago), `now-30m`, RFC 3339, a date, a time of day or both (UTC),
    /// or Unix time in seconds, milliseconds, microseconds or nanoseconds.
    pub fn parse(text: &str, now: Self) -> Result<Self, TimeError> {
        let text = text.trim();
        parse_relative(text, now)
            .or_else(|| parse_unix(text))
            .or_else(|| parse_time_of_day(text, now))
            .or_else(|| parse_calendar(text)?.timestamp_nanos_opt().map(Self))
            .ok_or_else(|| TimeError::Time(text.to_owned()))
    }
}

fn parse_relative(text: &str, now: UnixNanos) -> Option<UnixNanos> {
    // "0" is a duration to humantime, and the epoch to everyone else.
    let span =
        |text: &str| text.ends_with(char::is_alphabetic).then(|| parse_duration(text).ok())?;
    let Some(offset) = text.strip_prefix("now") else {
        let ago = text.strip_prefix('-').unwrap_or(text);
        return Some(now - span(ago.strip_suffix(" ago").unwrap_or(ago))?);
    };
    match offset.trim_start().split_at_checked(1) {
        None if offset.is_empty() => Some(now),
        Some(("-", rest)) => Some(now - span(rest)?),
        Some(("+", rest)) => Some(now + span(rest)?),
        _ => None,
    }
}

/// The last time that it was. Within the next hour, it is the end of a window that is still open.
fn parse_time_of_day(text: &str, now: UnixNanos) -> Option<UnixNanos> {
    const DAY: Duration = Duration::from_secs(86_400);
    let text = text.trim_end_matches("UTC").trim_end_matches('Z').trim_end();
    let read = |format| NaiveTime::parse_from_str(text, format).ok();
    let since_midnight = read("%H:%M:%S%.f").or_else(|| read("%H:%M"))? - NaiveTime::MIN;
    let latest = now + Duration::from_secs(3600);
    let time = latest.floor(DAY) + since_midnight.to_std().ok()?;
    Some(if time > latest { time - DAY } else { time })
}

fn parse_unix(text: &str) -> Option<UnixNanos> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let unit_digits = match whole.len() {
        // Eight digits are a compact date, since no profile dates from 1970.
        8 => return None,
        0..=11 => 9,
        12..=14 => 6,
        15..=17 => 3,
        _ => 0,
    };
    let fraction = &fraction[..fraction.len().min(unit_digits)];
    whole.parse::<u64>().ok()?;
    format!("{whole}{fraction:0<unit_digits$}").parse().ok().map(UnixNanos)
}

fn parse_calendar(text: &str) -> Option<DateTime<Utc>> {
    let text = text.strip_suffix("UTC").map_or(text, str::trim_end).to_uppercase();
    let text = text.replacen(' ', "T", 1);
    for clock in ["%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M"] {
        if let Ok(time) = DateTime::parse_from_str(&text, &format!("{clock} %#z")) {
            return Some(time.to_utc());
        }
        if let Ok(time) = NaiveDateTime::parse_from_str(&text, clock) {
            return Some(time.and_utc());
        }
    }
    let format = if text.len() == 8 && !text.contains('-') { "%Y%m%d" } else { "%Y-%m-%d" };
    Some(NaiveDate::parse_from_str(&text, format).ok()?.and_hms_opt(0, 0, 0)?.and_utc())
}

/// Reads `90s`, `1h30m` or `2d`.
pub fn parse_duration(text: &str) -> Result<Duration, TimeError> {
    humantime::parse_duration(text.trim()).map_err(|_| TimeError::Duration(text.to_owned()))
}

/// Like [`parse_duration`], but only whole seconds, and a bare number counts them.
pub fn parse_seconds(text: &str) -> Result<u64, TimeError> {
    match text.trim().parse().map(Duration::from_secs).or_else(|_| parse_duration(text))? {
        time if time.subsec_nanos() == 0 => Ok(time.as_secs()),
        _ => Err(TimeError::Fraction(text.to_owned())),
    }
}

/// Such as `90s`, `5m` or `3d`: the largest unit that is exact, in a form that flags read.
pub fn format_seconds(seconds: u64) -> String {
    let units = [(31_557_600, "y"), (86_400, "d"), (3600, "h"), (60, "m")];
    let exact = units.into_iter().find(|(size, _)| seconds > 60 && seconds.is_multiple_of(*size));
    let (size, unit) = exact.unwrap_or((1, "s"));
    format!("{}{unit}", seconds / size)
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TimeError {
    #[error(
        "cannot read {0:?} as a time; write 1h (ago), now-30m, 09:30, 2026-12-25, \
         2026-12-25T09:30:00Z or Unix time"
    )]
    Time(String),
    #[error("cannot read {0:?} as a duration; write it with a unit, such as 30s, 5m or 1h")]
    Duration(String),
    #[error("{0:?} is not a whole number of seconds")]
    Fraction(String),
    #[error("the window is empty: it runs from {from} to {to}")]
    EmptyWindow { from: UnixNanos, to: UnixNanos },
}

impl From<SystemTime> for UnixNanos {
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, nanos))
    }
}

impl Add<Duration> for UnixNanos {
    type Output = Self;
    #[inline]
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(nanos(span)))
    }
}

impl Sub<Duration> for UnixNanos {
    type Output = Self;
    #[inline]
    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(span)))
    }
}

impl fmt::Display for UnixNanos {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.utc().to_rfc3339_opts(SecondsFormat::AutoSi, true))
    }
}

impl Serialize for UnixNanos {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for UnixNanos {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let nanos = DateTime::parse_from_rfc3339(&text).ok().and_then(|t| t.timestamp_nanos_opt());
        nanos.map(Self).ok_or_else(|| serde::de::Error::custom(TimeError::Time(text)))
    }
}

/// An hour of UTC, counted from the epoch: the unit of sealing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "UnixNanos", into = "UnixNanos")]
pub struct Hour(i64);

pub const HOUR: Duration = Duration::from_secs(3600);
pub const DAY: Duration = Duration::from_secs(24 * 3600);

impl From<UnixNanos> for Hour {
    fn from(time: UnixNanos) -> Self {
        time.hour()
    }
}

impl From<Hour> for UnixNanos {
    fn from(hour: Hour) -> Self {
        hour.start()
    }
}

impl Hour {
    pub fn range(self) -> TimeRange {
        TimeRange::starting(self.start(), HOUR)
    }

    pub fn start(self) -> UnixNanos {
        UnixNanos(self.0.saturating_mul(NANOS_PER_HOUR))
    }

    pub fn end(self) -> UnixNanos {
        Self(self.0 + 1).start()
    }
}

/// The window `[start, end)`. It is never empty.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TimeRange {
    start: UnixNanos,
    end: UnixNanos,
}

impl TimeRange {
    pub const ALL: Self = Self { start: UnixNanos::MIN, end: UnixNanos::MAX };

    #[inline]
    pub fn new(start: UnixNanos, end: UnixNanos) -> Option<Self> {
        (start < end).then_some(Self { start, end })
    }

    /// At least a nanosecond long.
    pub fn starting(start: UnixNanos, length: Duration) -> Self {
        let start = start.min(UnixNanos(i64::MAX - 1));
        Self { start, end: start + length.max(Duration::from_nanos(1)) }
    }

    /// The day of UTC that holds this time.
    pub fn day_of(time: UnixNanos) -> Self {
        Self::starting(time.floor(DAY), DAY)
    }

    /// With `margin` more on both sides.
    pub fn widened(self, margin: Duration) -> Self {
        Self { start: self.start - margin, end: self.end + margin }
    }

    /// The least that holds both.
    pub fn spanning(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    #[inline]
    pub fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    /// Whether all of `other` is within it.
    pub fn encloses(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    /// The last that it touches.
    pub fn last_hour(self) -> Hour {
        (self.end - Duration::from_nanos(1)).hour()
    }

    /// The same time in as few ranges as can be, in order.
    pub fn joined(mut ranges: Vec<Self>) -> Vec<Self> {
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            kept.end = if touches { kept.end.max(next.end) } else { kept.end };
            touches
        });
        ranges
    }

    /// What is left of it outside `others`, which are [joined](Self::joined).
    pub fn without(self, others: &[Self]) -> Vec<Self> {
        let (mut left, mut start) = (Vec::new(), self.start);
        for other in others.iter().filter(|other| other.overlaps(self)) {
            left.extend(Self::new(start, other.start));
            start = other.end;
        }
        left.extend(Self::new(start, self.end));
        left
    }

    /// A missing end leaves that side open.
    pub fn between(from: Option<UnixNanos>, to: Option<UnixNanos>) -> Result<Self, TimeError> {
        let (from, to) = (from.unwrap_or(UnixNanos::MIN), to.unwrap_or(UnixNanos::MAX));
        Self::new(from, to).ok_or(TimeError::EmptyWindow { from, to })
    }

    pub fn start(self) -> UnixNanos {
        self.start
    }

    pub fn end(self) -> UnixNanos {
        self.end
    }

    #[inline]
    pub fn length(self) -> Duration {
        self.end.since(self.start)
    }

    #[inline]
    pub fn contains(self, time: UnixNanos) -> bool {
        self.start <= time && time < self.end
    }

    #[inline]
    pub fn intersect(self, other: Self) -> Option<Self> {
        Self::new(self.start.max(other.start), self.end.min(other.end))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_joined_and_cut_out() {
        let range = |(from, to)| TimeRange::new(UnixNanos(from), UnixNanos(to)).unwrap();
        let joined = TimeRange::joined([(8, 12), (0, 2), (2, 4), (9, 10)].map(range).into());
        assert_eq!(joined, [(0, 4), (8, 12)].map(range));
        assert_eq!(range((1, 20)).without(&joined), [(4, 8), (12, 20)].map(range));
        assert_eq!(range((9, 11)).without(&joined), []);
    }

    const NOW: UnixNanos = UnixNanos(1_798_200_000 * NANOS_PER_SECOND);

    #[test]
    fn times_are_read_as_people_type_them() {
        for (text, expected) in [
            ("now", "2026-12-25T12:00:00Z"),
            ("1h", "2026-12-25T11:00:00Z"),
            ("-1h30m", "2026-12-25T10:30:00Z"),
            ("2 days ago", "2026-12-23T12:00:00Z"),
            (" now - 30m ", "2026-12-25T11:30:00Z"),
            ("now+5s", "2026-12-25T12:00:05Z"),
            ("2026-12-24", "2026-12-24T00:00:00Z"),
            ("20261224", "2026-12-24T00:00:00Z"),
            ("2026-12-24 03:15", "2026-12-24T03:15:00Z"),
            ("2026-12-24 03:15:07 UTC", "2026-12-24T03:15:07Z"),
            ("2026-12-24t03:15:07.25z", "2026-12-24T03:15:07.250Z"),
            ("2026-12-24T11:15:00+08:00", "2026-12-24T03:15:00Z"),
            ("2026-12-24 11:15 +0800", "2026-12-24T03:15:00Z"),
            ("0", "1970-01-01T00:00:00Z"),
            ("1798200000", "2026-12-25T12:00:00Z"),
            ("1798200000.5", "2026-12-25T12:00:00.500Z"),
            ("1798200000123", "2026-12-25T12:00:00.123Z"),
            ("1798200000123456", "2026-12-25T12:00:00.123456Z"),
            ("1798200000123456789", "2026-12-25T12:00:00.123456789Z"),
        ] {
            assert_eq!(UnixNanos::parse(text, NOW).unwrap().to_string(), expected, "{text}");
        }
    }

    #[test]
    fn what_is_not_a_time_is_refused() {
        for text in ["", ".", "soon", "now-", "nowé", "01/02/2026", "2026-13-01", "9999-01-01"] {
            assert_eq!(UnixNanos::parse(text, NOW), Err(TimeError::Time(text.into())));
        }
        assert!(UnixNanos::parse("99999999999999999999", NOW).is_err());
    }

    #[test]
    fn a_backwards_window_is_refused() {
        let error = TimeRange::between(Some(NOW), Some(NOW - Duration::from_secs(1))).unwrap_err();
        assert!(error.to_string().contains("from 2026-12-25T12:00:00Z to 2026-12-25T11:59:59Z"));
    }

    #[test]
    fn a_time_of_day_is_the_last_such_time_in_utc() {
        let now = UnixNanos::parse("2026-12-25T14:00:00Z", UnixNanos(0)).unwrap();
        let read = |text| UnixNanos::parse(text, now).unwrap().to_string();
        assert_eq!(
            ["13:54", "14:30:05Z", "23:00"].map(read),
            ["2026-12-25T13:54:00Z", "2026-12-25T14:30:05Z", "2026-12-24T23:00:00Z"]
        );
    }
}
