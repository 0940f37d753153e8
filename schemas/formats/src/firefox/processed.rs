//! The processed form. Its later versions move the strings, and then the tables, from each thread to `shared`.

use flamelake_model::frame::program_name;
use flamelake_model::limits::{MAX_INFLATED_BYTES, within};
use flamelake_model::{Address, AddressBase, Frame};
use serde::Deserialize;

use super::{FORMAT, Meta, Recording, Sample, missing};
use crate::FileError;
use crate::common::json;
use crate::common::stack_sums::{StackId, frame_at};
use crate::common::text::hex;

/// Null and −1 both mean none.
type Column = Vec<Option<i64>>;

fn index(column: &Column, row: usize) -> Option<usize> {
    usize::try_from((*column.get(row)?)?).ok()
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    meta: Meta,
    libs: Vec<Library>,
    shared: Thread,
    threads: Vec<Thread>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Library {
    path: String,
    code_id: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Thread {
    name: String,
    samples: Samples,
    string_array: Vec<String>,
    stack_table: Option<Table>,
    frame_table: Table,
    func_table: Table,
    resource_table: Table,
    sources: Table,
}

/// The columns that are read, of all tables.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Table {
    frame: Column,
    prefix: Column,
    prefix_offset: Column,
    func: Column,
    line: Column,
    inline_depth: Column,
    name: Column,
    resource: Column,
    file_name: Column,
    source: Column,
    lib: Column,
    filename: Column,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Samples {
    stack: Column,
    time: Vec<f64>,
    time_deltas: Vec<f64>,
    weight: Option<Vec<f64>>,
    weight_type: String,
    #[serde(rename = "threadCPUDelta")]
    cpu: Option<Vec<Option<f64>>>,
}

impl Samples {
    fn rows(&self) -> impl Iterator<Item = Sample> {
        let mut time = 0.0;
        (0..self.stack.len()).map(move |row| {
            time = self
                .time
                .get(row)
                .copied()
                .unwrap_or(time + self.time_deltas.get(row).unwrap_or(&0.0));
            Sample {
                stack: index(&self.stack, row),
                time,
                weight: self.weight.as_ref().and_then(|all| all.get(row).copied()).unwrap_or(1.0),
                cpu: self.cpu.as_ref().and_then(|all| *all.get(row)?),
            }
        })
    }
}

impl File {
    fn frame(&self, owner: &Thread, row: usize) -> Option<Frame> {
        let strings = if owner.string_array.is_empty() {
            &self.shared.string_array
        } else {
            &owner.string_array
        };
        let (frames, functions) = (&owner.frame_table, &owner.func_table);
        let function = index(&frames.func, row)?;
        let name = strings.get(index(&functions.name, function)?)?;
        let library = index(&functions.resource, function)
            .and_then(|at| self.libs.get(index(&owner.resource_table.lib, at)?));
        if let Some(offset) = name.strip_prefix("0x").and_then(hex) {
            let binary = library.map(|own| own.path.clone()).unwrap_or_default();
            let build_id = library.and_then(|own| own.code_id.clone()).unwrap_or_default();
            return Some(Frame::unnamed(Address {
                binary,
                build_id,
                offset,
                base: AddressBase::Load,
            }));
        }
        let source = || index(&self.shared.sources.filename, index(&functions.source, function)?);
        let file =
            index(&functions.file_name, function).or_else(source).and_then(|at| strings.get(at));
        let frame = frame_at(
            name,
            file.map_or("", String::as_str),
            index(&frames.line, row).unwrap_or(0) as i64,
        );
        Some(Frame {
            inlined: index(&frames.inline_depth, row).is_some_and(|depth| depth > 0),
            ..frame
        })
    }

    fn stacks(
        &self,
        owner: &Thread,
        recording: &mut Recording,
        text_bytes: &mut usize,
    ) -> Result<Option<Vec<StackId>>, FileError> {
        let Some(table) = &owner.stack_table else { return Ok(None) };
        let mut stacks = Vec::new();
        for row in 0..table.frame.len() {
            let frame = index(&table.frame, row)
                .and_then(|at| self.frame(owner, at))
                .ok_or_else(|| missing("frame"))?;
            *text_bytes += frame.function.text_bytes();
            within(*text_bytes, 4 * MAX_INFLATED_BYTES, "bytes of names, counted for each stack")?;
            let by_offset = index(&table.prefix_offset, row)
                .filter(|offset| *offset > 0)
                .map(|offset| row.wrapping_sub(offset));
            recording.extend_stacks(
                &mut stacks,
                index(&table.prefix, row).or(by_offset),
                &frame,
            )?;
        }
        Ok(Some(stacks))
    }
}

/// Gives the name of the program, if there is one.
pub(super) fn read(text: &str, recording: &mut Recording) -> Result<Option<String>, FileError> {
    let (file, mut text_bytes): (File, usize) = (json::parse(text, FORMAT)?, 0);
    let shared = file.stacks(&file.shared, recording, &mut text_bytes)?.unwrap_or_default();
    for thread in &file.threads {
        let own = file.stacks(thread, recording, &mut text_bytes)?;
        let samples = &thread.samples;
        recording.add_thread(
            &file.meta,
            (&thread.name, &samples.weight_type),
            own.as_ref().unwrap_or(&shared),
            samples.rows(),
        )?;
    }
    let mut programs = file
        .libs
        .iter()
        .filter(|own| own.path.contains('/') && !own.path.ends_with(".dylib"))
        .filter_map(|own| program_name(&own.path));
    Ok(programs.next().filter(|_| programs.next().is_none()))
}
