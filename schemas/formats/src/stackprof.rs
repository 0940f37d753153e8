//! The JSON of Ruby's stackprof.

use std::collections::BTreeMap;

use flamelake_model::measure::{ALLOC_OBJECTS, COUNT, CPU, NANOSECONDS, SAMPLES, WALL};
use flamelake_model::profile::NO_LABELS;
use flamelake_model::time::duration;
use serde::Deserialize;

use crate::common::format::{Format, Input};
use crate::common::json;
use crate::common::stack_sums::{StackId, StackSums, frame_at};
use crate::{Counters, Decoded, FileError, Hints};

const FORMAT: &str = "stackprof profile";

/// Times are in microseconds.
#[derive(Deserialize)]
struct File {
    mode: String,
    interval: Option<f64>,
    #[serde(default)]
    samples: u64,
    frames: BTreeMap<u64, Method>,
    /// For each run of equal samples: the depth, the frames from the root, and the length of the run.
    raw: Option<Vec<u64>>,
    #[serde(default)]
    raw_timestamp_deltas: Vec<f64>,
}

#[derive(Deserialize)]
struct Method {
    name: Option<String>,
    file: Option<String>,
    line: Option<i64>,
}

impl File {
    /// The kernel's CPU timer fires only at a tick, which may be less often than stackprof asked for.
    fn keeps_its_interval(&self, interval: f64) -> bool {
        let on_time = self.raw_timestamp_deltas.iter().filter(|delta| **delta < interval * 1.5);
        on_time.count() * 3 >= self.raw_timestamp_deltas.len()
    }
}

pub(crate) struct Stackprof;

impl Format for Stackprof {
    fn recognises(&self, input: &Input<'_>) -> bool {
        input.has_json_key("mode") && input.has_json_key("frames")
    }

    fn decode(&self, input: &Input<'_>, hints: &Hints) -> Result<Decoded, FileError> {
        let file: File = json::parse(&input.text, FORMAT)?;
        if file.raw.is_none() && file.samples > 0 {
            return Err(FileError::Unusable(
                "it is a stackprof profile without stacks; record it with raw: true".to_owned(),
            ));
        }
        let (interval, mut notes) = (file.interval.unwrap_or(1.0), Vec::new());
        let (column, each) = match file.mode.as_str() {
            "wall" => ((WALL, NANOSECONDS), interval * 1e3),
            "cpu" if file.keeps_its_interval(interval) => ((CPU, NANOSECONDS), interval * 1e3),
            "object" => ((ALLOC_OBJECTS, COUNT), interval),
            _ => ((SAMPLES, COUNT), 1.0),
        };
        if file.mode == "cpu" && column.0 == SAMPLES && hints.rate_hz.is_none() {
            notes.push("Its samples came less often than its interval says, so they are counted, and are not time. Record with interval: 10_000.".to_owned());
        }
        let mut sums = StackSums::new(&[column])?;
        let (mut rest, mut deltas) =
            (file.raw.as_deref().unwrap_or_default(), &file.raw_timestamp_deltas[..]);
        while let Some(depth) = rest.split_off_first() {
            let run = rest.split_off(..*depth as usize).zip(rest.split_off_first());
            let (ids, count) =
                run.ok_or_else(|| json::damaged(FORMAT, "its last stack has no end"))?;
            let mut stack = StackId::EMPTY;
            for id in ids {
                let method = file
                    .frames
                    .get(id)
                    .ok_or_else(|| json::damaged(FORMAT, format!("it lacks frame {id}")))?;
                let [name, path] = [&method.name, &method.file].map(Option::as_deref);
                stack = sums.call(stack, *id, || {
                    frame_at(
                        name.unwrap_or("(unknown)"),
                        path.unwrap_or_default(),
                        method.line.unwrap_or(0),
                    )
                })?;
            }
            // A long call into C delays the next sample, which then stands for all of it.
            let elapsed = deltas.split_off(..*count as usize).filter(|_| column.0 == WALL);
            let value =
                elapsed.map_or(*count as f64 * each, |deltas| deltas.iter().sum::<f64>() * 1e3);
            sums.add(stack, NO_LABELS, 0, value)?;
        }
        let mut profile =
            sums.finish(&Hints { counters: Some(Counters::Delta), ..hints.clone() })?;
        profile.duration =
            duration((file.raw_timestamp_deltas.iter().sum::<f64>() * 1e3).max(0.0) as i64);
        Ok(Decoded { notes, ..Decoded::new(profile) })
    }
}
