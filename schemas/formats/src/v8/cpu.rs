//! A CPU profile: a tree of calls, and the node and time of each sample.
//!
//! As in Chrome's own tools, a sample lasts until the next, and the last lasts as long as the average.

use std::time::Duration;

use flamelake_model::measure::{CPU, NANOSECONDS, WALL};
use flamelake_model::profile::{LabelsId, NO_LABELS};
use foldhash::{HashMap, HashSet};
use serde::Deserialize;

use super::{CallFrame, nested, trace};
use crate::common::format::{Format, Input};
use crate::common::json;
use crate::common::stack_sums::{StackId, StackSums};
use crate::{Decoded, FileError, Hints};

const FORMAT: &str = "V8 CPU profile";

/// Times are in microseconds.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Recording {
    pub nodes: Vec<Node>,
    pub samples: Vec<u64>,
    pub time_deltas: Vec<f64>,
    pub start_time: f64,
    pub end_time: f64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Node {
    pub id: u64,
    pub call_frame: CallFrame,
    /// A file gives the children, and a trace the parent.
    pub children: Vec<u64>,
    pub parent: Option<u64>,
    pub hit_count: f64,
}

pub(crate) struct CpuProfile;

impl Format for CpuProfile {
    fn recognises(&self, input: &Input<'_>) -> bool {
        (input.has_json_key("nodes")
            && input.text.contains("\"callFrame\"")
            && !input.has_json_key("snapshot"))
            || nested::is_cpu_profile(input)
            || trace::is_trace(input)
    }

    fn decode(&self, input: &Input<'_>, hints: &Hints) -> Result<Decoded, FileError> {
        let threads = match input.has_json_key("nodes") {
            true => vec![(String::new(), json::parse(&input.text, FORMAT)?)],
            false if input.has_json_key("head") => {
                vec![(String::new(), nested::recording(&input.text)?)]
            }
            false => trace::recordings(input)?,
        };
        let mut sums = StackSums::new(&[(CPU, NANOSECONDS), (WALL, NANOSECONDS)])?;
        let mut longest = 0f64;
        for (thread, recording) in &threads {
            let labels = if threads.len() > 1 { sums.thread(thread)? } else { NO_LABELS };
            longest = longest
                .max(recording.add_to(&mut sums, labels)?)
                .max(recording.end_time - recording.start_time);
        }
        let mut profile = sums.finish(hints)?;
        profile.duration = Duration::from_nanos((longest * 1e3) as i64 as u64);
        Ok(Decoded::new(profile))
    }
}

impl Recording {
    /// For each node, its stack and whether it is idle time.
    fn stacks(
        &self,
        sums: &mut StackSums<CallFrame>,
    ) -> Result<HashMap<u64, (StackId, bool)>, FileError> {
        let mut parents: HashMap<u64, u64> = HashMap::default();
        for node in &self.nodes {
            parents.extend(node.parent.map(|parent| (node.id, parent)));
            parents.extend(node.children.iter().map(|child| (*child, node.id)));
        }
        // A trace may have lost its first chunks.
        let known = HashSet::from_iter(self.nodes.iter().map(|node| node.id));
        parents.retain(|_, parent| known.contains(parent));
        let mut children: HashMap<Option<u64>, Vec<&Node>> = HashMap::default();
        for node in &self.nodes {
            children.entry(parents.get(&node.id).copied()).or_default().push(node);
        }
        // Each list is taken once, so a loop among the nodes ends, and is never reached.
        let (mut stacks, mut pending) = (HashMap::default(), vec![(None, StackId::EMPTY)]);
        while let Some((parent, caller)) = pending.pop() {
            for node in children.remove(&parent).unwrap_or_default() {
                let stack = node.call_frame.called_by(caller, sums)?;
                stacks.insert(node.id, (stack, node.call_frame.function_name == "(idle)"));
                pending.push((Some(node.id), stack));
            }
        }
        Ok(stacks)
    }

    /// Each sample's node, and how long it lasts.
    fn lengths(&self) -> Result<Vec<(u64, f64)>, FileError> {
        if self.samples.len() != self.time_deltas.len() {
            return Err(json::damaged(FORMAT, "its samples and its timeDeltas differ in number"));
        }
        let whole = (self.end_time - self.start_time).max(0.0);
        if self.samples.is_empty() {
            let hits = self.nodes.iter().map(|node| node.hit_count).sum::<f64>().max(1.0);
            return Ok(self
                .nodes
                .iter()
                .map(|node| (node.id, whole * node.hit_count / hits))
                .collect());
        }
        let (mut time, mut samples) = (0.0, Vec::new());
        for (node, delta) in self.samples.iter().zip(&self.time_deltas) {
            time += delta;
            samples.push((*node, time));
        }
        // A delta is negative when two samples were written out of order.
        samples.sort_by(|a, b| a.1.total_cmp(&b.1));
        let (first, last) = (samples[0].1, samples[samples.len() - 1].1);
        let average = if samples.len() > 1 {
            (last - first) / (samples.len() - 1) as f64
        } else {
            (whole - last).max(0.0)
        };
        let mut next = last + average;
        for (_, time) in samples.iter_mut().rev() {
            (*time, next) = (next - *time, *time);
        }
        Ok(samples)
    }

    /// Gives the time that its samples cover.
    fn add_to(&self, sums: &mut StackSums<CallFrame>, labels: LabelsId) -> Result<f64, FileError> {
        let (stacks, mut covered) = (self.stacks(sums)?, 0.0);
        for (node, length) in self.lengths()? {
            let missing = || {
                json::damaged(
                    FORMAT,
                    format!("a sample is in node {node}, which is not in its tree"),
                )
            };
            let (stack, is_idle) = *stacks.get(&node).ok_or_else(missing)?;
            sums.add(stack, labels, 0, if is_idle { 0.0 } else { length * 1e3 })?;
            sums.add(stack, labels, 1, length * 1e3)?;
            covered += length;
        }
        Ok(covered)
    }
}
