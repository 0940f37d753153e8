//! The forms in which each node holds its children: a sampling heap profile, and the older CPU profile
//! that v8-profiler-next still writes.

use flamelake_model::limits::within;
use flamelake_model::measure::{BYTES, INUSE_SPACE};
use flamelake_model::profile::NO_LABELS;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::CallFrame;
use super::cpu::{self, Recording};
use crate::common::format::{Format, Input};
use crate::common::json;
use crate::common::stack_sums::{StackId, StackSums};
use crate::{Decoded, FileError, Hints};

const FORMAT: &str = "V8 profile";
/// A node's text is passed over once for each of its callers.
const MAX_BYTES_READ: usize = 2 << 30;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File<'a> {
    #[serde(borrow)]
    head: &'a RawValue,
    #[serde(default)]
    samples: Option<&'a RawValue>,
    /// In microseconds.
    #[serde(default)]
    timestamps: Vec<f64>,
    /// In seconds.
    start_time: Option<f64>,
    end_time: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Node<'a> {
    id: u64,
    call_frame: Option<CallFrame>,
    function_name: String,
    url: String,
    /// From one.
    line_number: i64,
    self_size: f64,
    hit_count: f64,
    /// Read later, since real trees are deeper than the parser will recurse.
    #[serde(borrow)]
    children: Vec<&'a RawValue>,
}

/// Visits callers first. What `visit` returns for a node, it is given for that node's children.
fn walk<T: Copy>(
    head: &RawValue,
    above: T,
    mut visit: impl FnMut(CallFrame, &Node<'_>, T) -> Result<T, FileError>,
) -> Result<(), FileError> {
    let (mut pending, mut read) = (vec![(head, above)], 0);
    while let Some((text, above)) = pending.pop() {
        read += text.get().len();
        within(read, MAX_BYTES_READ, "bytes of nodes, counted once for each caller")?;
        let mut node: Node<'_> = json::parse(text.get(), FORMAT)?;
        let frame = node.call_frame.take().unwrap_or_else(|| CallFrame {
            function_name: node.function_name.clone(),
            url: node.url.clone(),
            line_number: Some(node.line_number.saturating_sub(1)),
        });
        let own = visit(frame, &node, above)?;
        pending.extend(node.children.into_iter().rev().map(|child| (child, own)));
    }
    Ok(())
}

pub fn is_cpu_profile(input: &Input<'_>) -> bool {
    input.has_json_key("head") && input.text.contains("\"hitCount\"")
}

pub(super) fn recording(text: &str) -> Result<Recording, FileError> {
    let file: File<'_> = json::parse(text, FORMAT)?;
    let [start_time, end_time] =
        [file.start_time, file.end_time].map(|seconds| seconds.unwrap_or(0.0) * 1e6);
    let mut recording = Recording { start_time, end_time, ..Recording::default() };
    walk(file.head, None, |call_frame, node, parent| {
        recording.nodes.push(cpu::Node {
            id: node.id,
            call_frame,
            children: Vec::new(),
            parent,
            hit_count: node.hit_count,
        });
        Ok(Some(node.id))
    })?;
    if let Some((samples, first)) = file.samples.zip(file.timestamps.first()) {
        recording.samples = json::parse(samples.get(), FORMAT)?;
        recording.time_deltas = std::iter::once(first)
            .chain(&file.timestamps)
            .zip(&file.timestamps)
            .map(|(before, time)| time - before)
            .collect();
        // Some have one more time, at which the last sample ends.
        recording.time_deltas.truncate(recording.samples.len());
    }
    Ok(recording)
}

pub(crate) struct HeapProfile;

impl Format for HeapProfile {
    fn recognises(&self, input: &Input<'_>) -> bool {
        input.has_json_key("head") && input.text.contains("\"selfSize\"")
    }

    fn decode(&self, input: &Input<'_>, hints: &Hints) -> Result<Decoded, FileError> {
        let mut sums = StackSums::new(&[(INUSE_SPACE, BYTES)])?;
        walk(
            json::parse::<File<'_>>(&input.text, FORMAT)?.head,
            StackId::EMPTY,
            |frame, node, caller| {
                let stack = frame.called_by(caller, &mut sums)?;
                sums.add(stack, NO_LABELS, 0, node.self_size)?;
                Ok(stack)
            },
        )?;
        Ok(Decoded::new(sums.finish(hints)?))
    }
}
