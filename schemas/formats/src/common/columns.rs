//! Decides what a file's columns mean: their types, units and kinds.

use flamelake_model::measure::{
    ALLOC_OBJECTS, ALLOC_SPACE, BLOCK_COUNT, BLOCK_DELAY, BYTES, COUNT, CPU, GOROUTINES,
    INUSE_OBJECTS, INUSE_SPACE, MUTEX_COUNT, MUTEX_DELAY, NANOSECONDS, SAMPLES, STANDARD_TYPES,
    WALL,
};
use flamelake_model::profile::ProfileError;
use flamelake_model::{Kind, Measure, Profile};

use crate::{Counters, FileError, Hints};

/// Names and units as the file spells them.
#[derive(Default)]
pub(crate) struct SourceTypes {
    pub columns: Vec<(String, String)>,
    pub period_type: (String, String),
    pub period: i64,
}

/// Stand-ins while samples are read: what a column means can depend on its samples.
pub(crate) fn placeholders(count: usize) -> Vec<Measure> {
    (1..=count).map(|n| Measure::new(&format!("column {n}"), "", Kind::Delta)).collect()
}

/// One of our measures, as a multiple of one of the file's columns.
struct Column {
    source: usize,
    factor: i64,
    measure: Measure,
}

pub(crate) fn interpret(
    raw: Profile,
    types: &SourceTypes,
    hints: &Hints,
) -> Result<Profile, ProfileError> {
    let reader = Reader { raw: &raw, types, hints };
    let mut columns: Vec<Column> = Vec::new();
    for mut column in (0..types.columns.len()).filter_map(|source| reader.column(source)) {
        while columns.iter().any(|other| other.measure.name == column.measure.name) {
            column.measure.name = format!("{}_{}", column.measure.name, column.source + 1);
        }
        columns.push(column);
    }
    let measures = columns.iter().map(|column| column.measure.clone()).collect();
    // Saturating at the minimum makes the builder refuse an overflow of either sign.
    raw.into_projection(measures, |sample, values| {
        for (value, column) in values.iter_mut().zip(&columns) {
            *value = sample.values[column.source].checked_mul(column.factor).unwrap_or(i64::MIN);
        }
    })
}

struct Reader<'a> {
    raw: &'a Profile,
    types: &'a SourceTypes,
    hints: &'a Hints,
}

impl Reader<'_> {
    /// `None` for a count of ticks that another column already gives as time.
    fn column(&self, source: usize) -> Option<Column> {
        let (name, spelt_unit) = &self.types.columns[source];
        let (unit, mut factor) = base_unit(spelt_unit);
        let mut period = self.period_in(unit);
        let contention = |mutex, block| if self.is_block_profile() { block } else { mutex };
        let (name, unit, kind) = match (self.clock(name), name.as_str(), unit) {
            (Some(clock), _, NANOSECONDS) => (clock, unit, Kind::Delta),
            (clock, "samples" | "sample" | "cpu" | "wall" | "", COUNT) => {
                if self.types.columns.iter().any(|(name, unit)| {
                    self.clock(name).is_some() && base_unit(unit).0 == NANOSECONDS
                }) {
                    return None;
                }
                match self.tick(clock) {
                    Some((clock, nanos)) => {
                        (factor, period) = (nanos, nanos);
                        (clock, NANOSECONDS, Kind::Delta)
                    }
                    None => (self.bare_ticks_name(), unit, Kind::Delta),
                }
            }
            (_, "alloc_space", _) => (ALLOC_SPACE, unit, self.counter_kind()),
            (_, "alloc_objects", _) => (ALLOC_OBJECTS, unit, self.counter_kind()),
            // Alloy's names for what it reads from Java's recorder. These are never cumulative.
            (
                _,
                "alloc_in_new_tlab_bytes" | "alloc_outside_tlab_bytes" | "alloc_sample_bytes",
                BYTES,
            ) => (ALLOC_SPACE, unit, Kind::Delta),
            (
                _,
                "alloc_in_new_tlab_objects" | "alloc_outside_tlab_objects" | "alloc_sample_objects",
                COUNT,
            ) => (ALLOC_OBJECTS, unit, Kind::Delta),
            (_, "live", COUNT) => (INUSE_OBJECTS, unit, self.level_kind()),
            (_, "inuse_space" | "space", _) => (INUSE_SPACE, unit, self.level_kind()),
            (_, "inuse_objects" | "objects", _) => (INUSE_OBJECTS, unit, self.level_kind()),
            (_, "goroutine" | "goroutines", _) => (GOROUTINES, unit, self.level_kind()),
            (_, "contentions", _) => {
                (contention(MUTEX_COUNT, BLOCK_COUNT), unit, self.counter_kind())
            }
            (_, "delay", _) => (contention(MUTEX_DELAY, BLOCK_DELAY), unit, self.counter_kind()),
            (_, MUTEX_COUNT | MUTEX_DELAY | BLOCK_COUNT | BLOCK_DELAY, _) => {
                (name.as_str(), unit, self.counter_kind())
            }
            _ => {
                let name = if name.is_empty() { SAMPLES } else { name };
                let measure = Measure::new(name, spelt_unit, Kind::Delta);
                return Some(Column { source, factor: 1, measure });
            }
        };
        Some(Column {
            source,
            factor,
            measure: Measure { period, ..Measure::new(name, unit, kind) },
        })
    }

    /// Whether a name speaks of CPU or of wall-clock time.
    fn clock(&self, name: &str) -> Option<&'static str> {
        let named = |name: &str| match name {
            "cpu" => Some(CPU),
            "wall" | "wallclock" | "wall-time" => Some(WALL),
            _ => None,
        };
        named(name).or_else(|| (name == "time").then(|| named(&self.types.period_type.0))?)
    }

    /// The period, if it is measured in `unit`.
    fn period_in(&self, unit: &str) -> i64 {
        let (period_unit, factor) = base_unit(&self.types.period_type.1);
        let period = self.types.period.checked_mul(factor);
        period.filter(|period| period_unit == unit && *period > 0).unwrap_or(0)
    }

    /// The clock that ticks were taken on, and the nanoseconds in one.
    fn tick(&self, named: Option<&'static str>) -> Option<(&'static str, i64)> {
        let hinted = self.hints.type_name.as_deref().and_then(|name| self.clock(name));
        let clock = self.clock(&self.types.period_type.0).or(named).or(hinted);
        match (clock, self.period_in(NANOSECONDS), self.hints.rate_hz) {
            (Some(clock), period @ 1.., _) => Some((clock, period)),
            // A rate must not turn some other count into CPU time.
            (None, ..) if self.bare_ticks_name() != SAMPLES => None,
            (_, _, Some(hz @ 1..=1_000_000_000)) => {
                Some((clock.unwrap_or(CPU), 1_000_000_000 / i64::from(hz)))
            }
            _ => None,
        }
    }

    /// Without a period, ticks are not time, and must not be filed with it.
    fn bare_ticks_name(&self) -> &str {
        let own_name = |name: &&str| self.clock(name).is_none() && !name.is_empty();
        self.hints.type_name.as_deref().filter(own_name).unwrap_or(SAMPLES)
    }

    /// `pprof -base` and some delta profilers write differences with no duration.
    fn has_negative_values(&self) -> bool {
        self.raw.samples().any(|sample| sample.values.iter().any(|value| *value < 0))
    }

    fn counter_kind(&self) -> Kind {
        match self.hints.counters {
            Some(Counters::Cumulative) => Kind::Cumulative,
            None if self.raw.duration.is_zero() && !self.has_negative_values() => Kind::Cumulative,
            _ => Kind::Delta,
        }
    }

    /// Asked for a duration, Go differences every column, and its levels become changes. A sender
    /// that says what its counters are has done its own differencing, and left levels alone.
    fn level_kind(&self) -> Kind {
        let go_names = ["alloc_space", "goroutine"];
        let from_go = self.types.columns.iter().any(|(name, _)| go_names.contains(&name.as_str()));
        let differenced = from_go && !self.raw.duration.is_zero() && self.hints.counters.is_none();
        if differenced || self.has_negative_values() { Kind::Delta } else { Kind::Gauge }
    }

    /// Go gives both the same columns. Mutex stacks end where a lock was released, block stacks
    /// where something was awaited.
    fn is_block_profile(&self) -> bool {
        match self.hints.type_name.as_deref() {
            Some(name) if name.starts_with("block") => return true,
            Some(name) if name.starts_with("mutex") => return false,
            _ => {}
        }
        const WAITS: [&str; 6] =
            [".selectgo", ".chanrecv", ".chansend", ").Wait", ").Lock", ").RLock"];
        let leaves = || {
            let leaves = self.raw.samples().filter_map(|sample| sample.stack.last());
            leaves.map(|leaf| self.raw.frames()[*leaf].name())
        };
        !leaves().any(|leaf| leaf.ends_with("nlock"))
            && (leaves().any(|leaf| WAITS.iter().any(|wait| leaf.contains(wait)))
                || self.hints.file_name.to_lowercase().contains("block"))
    }
}

/// The type of values in `unit`, which is one that we store: the one asked for, or else the `usual`.
pub fn type_in<'a>(unit: &str, usual: &'a str, hints: &'a Hints) -> Result<&'a str, FileError> {
    match hints.type_name.as_deref().unwrap_or_default() {
        "" => Ok(usual),
        // Ticks become time, or keep this name, once it is known whether they have a period.
        CPU | WALL if unit == COUNT => Ok(SAMPLES),
        asked if !STANDARD_TYPES.contains(&asked) => {
            Ok(if unit == COUNT { SAMPLES } else { asked })
        }
        asked if Measure::standard(asked, Kind::Delta).unit == unit => Ok(asked),
        asked => Err(FileError::Unusable(format!(
            "its values are in {unit}, so they cannot be of the type {asked}"
        ))),
    }
}

/// The type and unit of values that come with neither.
pub fn bare_column(hints: &Hints) -> Result<(&str, &'static str), FileError> {
    let of_type = hints.type_name.as_deref().filter(|name| ![CPU, WALL].contains(name));
    let unit = of_type.map(|name| Measure::standard(name, Kind::Delta).unit);
    let (usual, unit) =
        match hints.unit.as_deref().or(unit.as_deref()).map_or(COUNT, |unit| base_unit(unit).0) {
            NANOSECONDS => (WALL, NANOSECONDS),
            BYTES => (ALLOC_SPACE, BYTES),
            COUNT => (SAMPLES, COUNT),
            other => {
                return Err(FileError::Unusable(format!(
                    "the unit {other:.40} is not known; write ns, us, ms, s, bytes or count"
                )));
            }
        };
    Ok((type_in(unit, usual, hints)?, unit))
}

/// The unit that we store, and how many of it make one of `unit`.
pub fn base_unit(unit: &str) -> (&str, i64) {
    match unit.to_lowercase().as_str() {
        "nanoseconds" | "nanosecond" | "ns" => (NANOSECONDS, 1),
        "microseconds" | "microsecond" | "us" | "µs" => (NANOSECONDS, 1_000),
        "milliseconds" | "millisecond" | "ms" => (NANOSECONDS, 1_000_000),
        "seconds" | "second" | "s" => (NANOSECONDS, 1_000_000_000),
        "bytes" | "byte" | "b" => (BYTES, 1),
        "kilobytes" | "kilobyte" | "kb" => (BYTES, 1 << 10),
        "megabytes" | "megabyte" | "mb" => (BYTES, 1 << 20),
        "count" | "samples" | "" => (COUNT, 1),
        _ => (unit, 1),
    }
}
