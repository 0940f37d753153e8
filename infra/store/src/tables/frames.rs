//! `frames`: one row per distinct frame, sorted by content.

use std::sync::Arc;

use arrow::array::{Array, BooleanArray, Int64Array, StringArray, UInt32Array, UInt64Array};
use bytes::Bytes;
use flamelake_model::{Address, AddressBase, Frame, Function};
use parquet::basic::Encoding;

use super::{TableError, Writer, batch_of, column, optional, read_whole, required};

pub fn write(writer: Writer, frames: &[Frame]) -> Result<Bytes, TableError> {
    let functions = || frames.iter().map(|frame| &*frame.function);
    let addresses = || functions().map(|function| function.address.as_ref());
    let batch = batch_of([
        required("frame", UInt32Array::from_iter_values(0..frames.len() as u32)),
        required("name", StringArray::from_iter_values(functions().map(|f| &f.name))),
        // Null when it equals the name, as it does in Go.
        optional(
            "system_name",
            StringArray::from_iter(
                functions().map(|f| (f.system_name != f.name).then_some(&f.system_name)),
            ),
        ),
        required("file", StringArray::from_iter_values(functions().map(|f| &f.file))),
        required("line", Int64Array::from_iter_values(frames.iter().map(|frame| frame.line))),
        required("start_line", Int64Array::from_iter_values(functions().map(|f| f.start_line))),
        required("inlined", BooleanArray::from_iter(frames.iter().map(|frame| frame.inlined))),
        optional("binary", StringArray::from_iter(addresses().map(|at| Some(&at?.binary)))),
        optional("build_id", StringArray::from_iter(addresses().map(|at| Some(&at?.build_id)))),
        optional("offset", UInt64Array::from_iter(addresses().map(|at| Some(at?.offset)))),
        optional(
            "offset_base",
            UInt32Array::from_iter(addresses().map(|at| Some(at?.base as u32))),
        ),
    ]);
    let plain = ["name", "system_name", "file", "offset"].map(|name| (name, Encoding::PLAIN));
    let packed = ["frame", "line", "start_line"].map(|name| (name, Encoding::DELTA_BINARY_PACKED));
    writer.write([batch], &[&plain[..], &packed].concat(), &[])
}

/// Format 1 does not say what offsets count from, and gets `assumed`.
pub fn read(bytes: Bytes, assumed: AddressBase) -> Result<Vec<Frame>, TableError> {
    let batch = read_whole(bytes, "frame")?;
    let text = |name| column::<StringArray>(&batch, name);
    let (names, system_names, files) = (text("name")?, text("system_name")?, text("file")?);
    let (binaries, build_ids) = (text("binary")?, text("build_id")?);
    let lines = column::<Int64Array>(&batch, "line")?;
    let start_lines = column::<Int64Array>(&batch, "start_line")?;
    let inlined = column::<BooleanArray>(&batch, "inlined")?;
    let offsets = column::<UInt64Array>(&batch, "offset")?;
    let bases = column::<UInt32Array>(&batch, "offset_base").ok();
    let base_at = |at| bases.and_then(|all| AddressBase::ALL.get(all.value(at) as usize).copied());

    let mut frames: Vec<Frame> = Vec::with_capacity(batch.num_rows());
    for at in 0..batch.num_rows() {
        let function = Function {
            name: names.value(at).to_owned(),
            system_name: if system_names.is_null(at) { names } else { system_names }
                .value(at)
                .to_owned(),
            file: files.value(at).to_owned(),
            start_line: start_lines.value(at),
            address: offsets.is_valid(at).then(|| Address {
                binary: binaries.value(at).to_owned(),
                build_id: build_ids.value(at).to_owned(),
                offset: offsets.value(at),
                base: base_at(at).unwrap_or(assumed),
            }),
        };
        // A function's lines are neighbours, and share it.
        let function = match frames.last() {
            Some(last) if *last.function == function => last.function.clone(),
            _ => Arc::new(function),
        };
        frames.push(Frame { function, line: lines.value(at), inlined: inlined.value(at) });
    }
    Ok(frames)
}
