//! Gecko's own form, which `perf script report gecko` also writes. A schema names the columns of each table's rows.

use std::collections::BTreeMap;

use flamelake_model::Frame;
use flamelake_model::limits::{MAX_INFLATED_BYTES, within};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{FORMAT, Meta, Recording, Sample, missing};
use crate::FileError;
use crate::common::json;
use crate::common::stack_sums::frame_at;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Process<'a> {
    meta: Meta,
    #[serde(borrow)]
    threads: Vec<Thread<'a>>,
    processes: Vec<Process<'a>>,
    /// Older versions of Firefox's developer tools wrap it.
    profile: Option<Box<Process<'a>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Thread<'a> {
    name: String,
    #[serde(borrow)]
    samples: Table<'a>,
    stack_table: Table<'a>,
    frame_table: Table<'a>,
    string_table: Vec<String>,
}

#[derive(Default, Deserialize)]
struct Table<'a> {
    schema: BTreeMap<String, usize>,
    #[serde(borrow)]
    data: Vec<Vec<&'a RawValue>>,
}

impl Table<'_> {
    fn get<T: std::str::FromStr>(&self, row: usize, column: &str) -> Option<T> {
        self.data.get(row)?.get(*self.schema.get(column)?)?.get().parse().ok()
    }
}

/// A script's is `name (url:line:column)`.
fn frame(location: &str) -> Frame {
    let place = location.strip_suffix(')').and_then(|rest| rest.rsplit_once(" ("));
    let Some((name, place)) = place.filter(|(_, place)| place.contains("://")) else {
        return Frame::named(location);
    };
    let (mut file, mut line) = (place, 0);
    for _ in ["column", "line"] {
        if let Some((before, Ok(number))) =
            file.rsplit_once(':').map(|(before, last)| (before, last.parse()))
        {
            (file, line) = (before, number);
        }
    }
    frame_at(name, file, line)
}

pub(super) fn read(text: &str, recording: &mut Recording) -> Result<(), FileError> {
    let (mut pending, mut text_bytes) = (vec![json::parse::<Process<'_>>(text, FORMAT)?], 0);
    while let Some(Process { meta, threads, processes, profile }) = pending.pop() {
        pending.extend(processes.into_iter().chain(profile.map(|own| *own)));
        for Thread { name, samples, stack_table, frame_table, string_table } in threads {
            let mut stacks = Vec::new();
            for row in 0..stack_table.data.len() {
                let location = stack_table
                    .get(row, "frame")
                    .and_then(|at| string_table.get(frame_table.get::<usize>(at, "location")?));
                let location = location.ok_or_else(|| missing("frame"))?;
                text_bytes += location.len();
                within(
                    text_bytes,
                    4 * MAX_INFLATED_BYTES,
                    "bytes of names, counted for each stack",
                )?;
                recording.extend_stacks(
                    &mut stacks,
                    stack_table.get(row, "prefix"),
                    &frame(location),
                )?;
            }
            let rows = (0..samples.data.len()).map(|row| Sample {
                stack: samples.get(row, "stack"),
                time: samples.get(row, "time").unwrap_or(0.0),
                weight: 1.0,
                cpu: samples.get(row, "threadCPUDelta"),
            });
            recording.add_thread(&meta, (&name, "samples"), &stacks, rows)?;
        }
    }
    Ok(())
}
