//! The Firefox Profiler's JSON, which samply also writes.
//!
//! It has two forms: the processed one, whose tables are columns, and Gecko's own, whose tables are rows.

mod gecko;
mod processed;

use flamelake_model::measure::{ALLOC_SPACE, BYTES, CPU, NANOSECONDS, WALL};
use flamelake_model::time::duration;
use flamelake_model::{Frame, UnixNanos};
use serde::Deserialize;

use crate::common::format::{Format, Input};
use crate::common::json;
use crate::common::stack_sums::{StackId, StackSums};
use crate::{Counters, Decoded, FileError, Hints};

const FORMAT: &str = "Firefox profile";

/// Times are in milliseconds.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Meta {
    interval: f64,
    start_time: f64,
    profiling_start_time: Option<f64>,
    profiling_end_time: Option<f64>,
    sample_units: Option<SampleUnits>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SampleUnits {
    #[serde(rename = "threadCPUDelta")]
    cpu: String,
}

struct Sample {
    stack: Option<usize>,
    time: f64,
    weight: f64,
    /// The CPU time of its thread since the sample before.
    cpu: Option<f64>,
}

/// What both forms are added to.
struct Recording {
    sums: StackSums<Frame>,
    /// In Unix milliseconds.
    first: f64,
    last: f64,
}

const COLUMNS: [(&str, &str); 3] = [(CPU, NANOSECONDS), (WALL, NANOSECONDS), (ALLOC_SPACE, BYTES)];

fn missing(what: &str) -> FileError {
    json::damaged(FORMAT, format!("it refers to a {what} that it does not hold"))
}

impl Recording {
    /// Adds a row to a table of stacks, in which callers come first.
    fn extend_stacks(
        &mut self,
        stacks: &mut Vec<StackId>,
        prefix: Option<usize>,
        frame: &Frame,
    ) -> Result<(), FileError> {
        let caller = prefix
            .map_or(Some(&StackId::EMPTY), |at| stacks.get(at))
            .copied()
            .ok_or_else(|| missing("stack"))?;
        stacks.push(match frame.name() {
            "(root)" => caller,
            _ => self.sums.call(caller, frame.clone(), || frame.clone())?,
        });
        Ok(())
    }

    fn add_thread(
        &mut self,
        meta: &Meta,
        (name, weight_type): (&str, &str),
        stacks: &[StackId],
        samples: impl Iterator<Item = Sample>,
    ) -> Result<(), FileError> {
        let labels = self.sums.thread(name)?;
        let cpu_factor = match meta.sample_units.as_ref().map(|units| units.cpu.as_str()) {
            Some("ns") => 1.0,
            Some("µs") => 1e3,
            // Windows counts cycles.
            _ => 0.0,
        };
        let (column, factor) = match weight_type {
            "bytes" => (2, 1.0),
            "tracing-ms" => (1, 1e6),
            _ => (1, meta.interval * 1e6),
        };
        for Sample { stack, time, weight, cpu } in samples {
            let stack = *stack
                .map_or(Some(&StackId::EMPTY), |at| stacks.get(at))
                .ok_or_else(|| missing("stack"))?;
            self.sums.add(stack, labels, 0, cpu.unwrap_or(0.0) * cpu_factor)?;
            self.sums.add(stack, labels, column, weight * factor)?;
            let time = meta.start_time + time;
            (self.first, self.last) = (self.first.min(time), self.last.max(time + meta.interval));
        }
        for edge in [meta.profiling_start_time, meta.profiling_end_time].into_iter().flatten() {
            (self.first, self.last) =
                (self.first.min(meta.start_time + edge), self.last.max(meta.start_time + edge));
        }
        Ok(())
    }
}

pub(crate) struct Firefox;

impl Format for Firefox {
    fn recognises(&self, input: &Input<'_>) -> bool {
        let has = |key| input.has_json_key(key);
        (has("meta") && (has("threads") || has("libs")))
            || (has("profile") && input.text.contains("\"stackTable\""))
    }

    fn decode(&self, input: &Input<'_>, hints: &Hints) -> Result<Decoded, FileError> {
        let mut recording =
            Recording { sums: StackSums::new(&COLUMNS)?, first: f64::MAX, last: f64::MIN };
        let mut binary = None;
        if input.text.contains("\"preprocessedProfileVersion\"") {
            binary = processed::read(&input.text, &mut recording)?;
        } else {
            gecko::read(&input.text, &mut recording)?;
        }
        let Recording { sums, first, last } = recording;
        let all = sums.finish(&Hints { counters: Some(Counters::Delta), ..hints.clone() })?;
        // A type that was not recorded must not read as zero.
        let recorded = Vec::from_iter(
            (0..COLUMNS.len()).filter(|at| all.total(*at) != 0).map(|at| COLUMNS[at].0),
        );
        let profile = all.only(|measure| recorded.contains(&measure.name.as_str()))?;
        let mut profile = profile.ok_or_else(|| {
            FileError::Unusable("it is a Firefox profile without samples".to_owned())
        })?;
        profile.duration = duration(((last - first) * 1e6).max(0.0) as i64);
        // Converted profiles count from zero.
        let start = (first > 1e12).then_some(UnixNanos((first * 1e6) as i64));
        let unnamed =
            profile.frames().iter().filter(|frame| frame.function.address.is_some()).count();
        let note = "Many of its frames have no names. To get them, open it with samply load, and save it from the Firefox Profiler.";
        let notes = Vec::from_iter((unnamed * 5 > profile.frames().len()).then(|| note.to_owned()));
        Ok(Decoded { profile, start, binary, notes })
    }
}
