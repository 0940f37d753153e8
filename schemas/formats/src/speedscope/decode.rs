//! Reads both forms: stacks with weights, and frames that open and close.

use flamelake_model::Measure;
use flamelake_model::measure::{ALLOC_SPACE, BYTES, COUNT, CPU, NANOSECONDS, SAMPLES, WALL};
use flamelake_model::profile::{LabelsId, NO_LABELS};
use flamelake_model::time::duration;

use super::{Edge, File, Thread};
use crate::common::columns::{base_unit, type_in};
use crate::common::format::{Format, Input};
use crate::common::json;
use crate::common::stack_sums::{StackId, StackSums, frame_at};
use crate::{Counters, Decoded, FileError, Hints};

const FORMAT: &str = "speedscope profile";

pub(crate) struct Speedscope;

impl Format for Speedscope {
    fn recognises(&self, input: &Input<'_>) -> bool {
        let has = |key| input.has_json_key(key);
        (has("profiles") && has("shared")) || (has("$schema") && input.text.contains("speedscope"))
    }

    fn decode(&self, input: &Input<'_>, hints: &Hints) -> Result<Decoded, FileError> {
        let file: File = json::parse(&input.text, FORMAT)?;
        let each = file
            .profiles
            .iter()
            .map(|thread| file.column(thread, hints))
            .collect::<Result<Vec<_>, _>>()?;
        let mut columns = Vec::from_iter(each.iter().map(|(column, _)| *column));
        columns.sort_unstable();
        columns.dedup();
        if columns.is_empty() {
            return Err(json::damaged(FORMAT, "it has no profiles"));
        }
        let (mut sums, mut longest) = (StackSums::new(&columns)?, 0f64);
        for (thread, (column, factor)) in file.profiles.iter().zip(each) {
            let labels = match &thread.name {
                Some(name) if file.profiles.len() > 1 => sums.thread(thread_name(name))?,
                _ => NO_LABELS,
            };
            let at = columns.partition_point(|other| *other < column);
            let mut adder = Adder { file: &file, sums: &mut sums, labels, column: at, factor };
            match thread.form.as_str() {
                "sampled" => adder.samples(thread)?,
                "evented" => adder.events(thread)?,
                other => {
                    return Err(json::damaged(
                        FORMAT,
                        format!("a profile has the type {other:.40}"),
                    ));
                }
            }
            // Samplers leave idle time out, so only a timeline tells how long the recording ran.
            if let [first, .., last] = &thread.events[..]
                && column.1 == NANOSECONDS
            {
                let declared = thread
                    .end_value
                    .as_f64()
                    .zip(thread.start_value.as_f64())
                    .map_or(0.0, |(end, start)| end - start);
                longest = longest.max((last.at - first.at).max(declared) * factor);
            }
        }
        let hints = Hints { counters: hints.counters.or(Some(Counters::Delta)), ..hints.clone() };
        let mut decoded = Decoded::new(sums.finish(&hints)?);
        decoded.profile.duration = duration(longest as i64);
        if let Some(own) = file.flamelake {
            let measures = vec![Measure::new(&own.type_name, &own.unit, own.kind)];
            decoded.profile = decoded
                .profile
                .into_projection(measures, |sample, values| values[0] = sample.values[0])?;
            (decoded.start, decoded.profile.duration) =
                (own.start, duration(own.duration_nanos.max(0)));
        }
        Ok(decoded)
    }
}

/// py-spy writes `Thread 7 "worker"`, and the number differs from run to run.
fn thread_name(name: &str) -> &str {
    name.split('"').nth(1).filter(|quoted| !quoted.is_empty()).unwrap_or(name)
}

impl File {
    /// The type and unit of a thread's values, and how many of that unit one of them is.
    fn column<'a>(
        &'a self,
        thread: &Thread,
        hints: &'a Hints,
    ) -> Result<((&'a str, &'static str), f64), FileError> {
        if self.flamelake.is_some() {
            return Ok((("values", COUNT), 1.0));
        }
        // By default py-spy samples the threads that are running, and the others every thread.
        let is_py_spy = self.exporter.as_ref().is_some_and(|name| name.starts_with("py-spy"));
        let (unit, factor) = base_unit(if thread.unit == "none" { COUNT } else { &thread.unit });
        let (usual, unit) = match unit {
            NANOSECONDS => (if is_py_spy { CPU } else { WALL }, NANOSECONDS),
            BYTES => (ALLOC_SPACE, BYTES),
            COUNT => (SAMPLES, COUNT),
            other => {
                return Err(json::damaged(FORMAT, format!("a profile has the unit {other:.40}")));
            }
        };
        Ok(((type_in(unit, usual, hints)?, unit), factor as f64))
    }
}

struct Adder<'a> {
    file: &'a File,
    sums: &'a mut StackSums<u32>,
    labels: LabelsId,
    column: usize,
    factor: f64,
}

impl Adder<'_> {
    fn call(&mut self, caller: StackId, frame: u32) -> Result<StackId, FileError> {
        let own = self.file.shared.frames.get(frame as usize);
        let own = own.ok_or_else(|| {
            json::damaged(FORMAT, format!("it refers to frame {frame}, which it does not hold"))
        })?;
        let make =
            || frame_at(&own.name, own.file.as_deref().unwrap_or_default(), own.line.unwrap_or(0));
        Ok(self.sums.call(caller, frame, make)?)
    }

    fn add(&mut self, stack: StackId, value: f64) -> Result<(), FileError> {
        Ok(self.sums.add(stack, self.labels, self.column, value * self.factor)?)
    }

    fn samples(&mut self, thread: &Thread) -> Result<(), FileError> {
        if thread.samples.len() != thread.weights.len() {
            return Err(json::damaged(FORMAT, "its samples and its weights differ in number"));
        }
        for (frames, weight) in thread.samples.iter().zip(&thread.weights) {
            let stack = frames
                .iter()
                .try_fold(StackId::EMPTY, |caller, frame| self.call(caller, *frame))?;
            self.add(stack, *weight)?;
        }
        Ok(())
    }

    fn events(&mut self, thread: &Thread) -> Result<(), FileError> {
        let (mut open, mut last) = (Vec::<(u32, StackId)>::new(), f64::MIN);
        for event in &thread.events {
            if event.at < last {
                return Err(json::damaged(
                    FORMAT,
                    format!("its event at {} comes after one at {last}", event.at),
                ));
            }
            let innermost = open.last().copied();
            if let Some((_, stack)) = innermost {
                self.add(stack, event.at - last)?;
            }
            last = event.at;
            match (&event.edge, innermost) {
                (Edge::Open, _) => {
                    let caller = innermost.map_or(StackId::EMPTY, |(_, stack)| stack);
                    open.push((event.frame, self.call(caller, event.frame)?));
                }
                (Edge::Close, Some((frame, _))) if frame == event.frame => _ = open.pop(),
                (Edge::Close, _) => {
                    let problem = format!(
                        "at {last} it closes frame {}, which is not the innermost open one",
                        event.frame
                    );
                    return Err(json::damaged(FORMAT, problem));
                }
            }
        }
        match open.len() {
            0 => Ok(()),
            count => Err(FileError::Incomplete(format!("{count} of its frames never close"))),
        }
    }
}
