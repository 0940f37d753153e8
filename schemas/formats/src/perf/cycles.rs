//! Gives a recording of cycles its CPU time. perf adjusts the period until it takes so many samples in
//! each second that a thread runs, so their number tells the time.

use flamelake_model::measure::CPU;
use flamelake_model::profile::ProfileError;
use flamelake_model::{Kind, Measure, Profile};

use super::events::Event;
use crate::common::text::{self, Line};

/// From `# event : name = cycles:P, …, { sample_period, sample_freq } = 4000, …, freq = 1`.
pub fn frequency(text: &str) -> Option<u32> {
    let mut header = text::lines(text).take_while(Line::is_comment);
    header.find_map(|line| {
        let fields = line.text.strip_prefix("# event : name = ")?;
        hertz(fields).filter(|_| {
            fields.split(", ").next().is_some_and(|name| Event::new(name, true).is_cycles())
        })
    })
}

/// Without `freq = 1`, the same field is a period.
pub fn hertz(fields: &str) -> Option<u32> {
    let digits = fields.split_once("sample_freq } = ")?.1.split(',').next()?;
    digits.parse().ok().filter(|hertz| *hertz > 0 && fields.contains(" freq = 1"))
}

/// Adds the type `cpu`, in which each stack has its share of the values in `column`.
pub fn with_cpu_time(
    profile: &Profile,
    column: usize,
    samples: u64,
    hertz: u32,
) -> Result<Profile, ProfileError> {
    let nanos_each = samples as f64 * 1e9 / f64::from(hertz) / profile.total(column).max(1) as f64;
    let measures = [&[Measure::standard(CPU, Kind::Delta)], profile.measures()].concat();
    profile.project(measures, |_, sample, values| {
        values[0] = (sample.values[column] as f64 * nanos_each).round() as i64;
        values[1..].copy_from_slice(sample.values);
    })
}
