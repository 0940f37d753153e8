//! Adds values up by stack, for formats that give a tree, or fractions, or one stack many times.

use std::collections::BTreeMap;
use std::hash::Hash;

use flamelake_model::limits::{MAX_DEPTH, MAX_ENTRIES, within};
use flamelake_model::profile::{LabelsId, NO_LABELS, ProfileError};
use flamelake_model::{Frame, FrameId, Function, Profile, SampleLabels};
use foldhash::HashMap;

use super::text::Stacks;
use crate::Hints;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackId(u32);

impl StackId {
    pub const EMPTY: Self = Self(0);
}

struct Node {
    caller: StackId,
    frame: FrameId,
    depth: usize,
}

/// `K` is how the file spells a frame.
pub struct StackSums<K> {
    pub stacks: Stacks<K>,
    nodes: Vec<Node>,
    ids: HashMap<(StackId, FrameId), StackId>,
    columns: usize,
    sums: BTreeMap<(LabelsId, StackId), Vec<f64>>,
}

impl<K: Hash + Eq> StackSums<K> {
    /// As [`Stacks::new`]. Values are rounded only at the end, so give time in nanoseconds.
    pub fn new(columns: &[(&str, &str)]) -> Result<Self, ProfileError> {
        Ok(Self {
            stacks: Stacks::new(columns)?,
            nodes: vec![Node { caller: StackId::EMPTY, frame: FrameId::NONE, depth: 0 }],
            ids: HashMap::default(),
            columns: columns.len(),
            sums: BTreeMap::new(),
        })
    }

    /// The stack in which `caller` calls this frame.
    pub fn call(
        &mut self,
        caller: StackId,
        key: K,
        make: impl FnOnce() -> Frame,
    ) -> Result<StackId, ProfileError> {
        let depth = self.nodes[caller.0 as usize].depth;
        // One frame too many is enough for the profile to mark the stack as cut.
        if depth > MAX_DEPTH {
            return Ok(caller);
        }
        let (frame, next) = (self.stacks.frame(key, make)?, StackId(self.nodes.len() as u32));
        let id = *self.ids.entry((caller, frame)).or_insert(next);
        if id == next {
            within(self.nodes.len(), MAX_ENTRIES, "distinct calls")?;
            self.nodes.push(Node { caller, frame, depth: depth + 1 });
        }
        Ok(id)
    }

    pub fn thread(&mut self, name: &str) -> Result<LabelsId, ProfileError> {
        match name {
            "" => Ok(NO_LABELS),
            name => self.stacks.builder.add_labels(SampleLabels::one("thread", name)),
        }
    }

    pub fn add(
        &mut self,
        stack: StackId,
        labels: LabelsId,
        column: usize,
        value: f64,
    ) -> Result<(), ProfileError> {
        self.sums.entry((labels, stack)).or_insert_with(|| vec![0.0; self.columns])[column] +=
            value;
        Ok(within(self.sums.len(), MAX_ENTRIES, "samples")?)
    }

    pub fn finish(mut self, hints: &Hints) -> Result<Profile, ProfileError> {
        let (mut carried, mut frames, mut values) =
            (vec![0.0; self.columns], Vec::new(), Vec::new());
        for ((labels, stack), sums) in &self.sums {
            values.clear();
            // Fractions carry over from stack to stack, so that the total is right.
            for (sum, carry) in sums.iter().zip(&mut carried) {
                let whole = if *sum == 0.0 { 0.0 } else { (sum + *carry).round() };
                if whole.is_nan() || whole.abs() >= i64::MAX as f64 {
                    return Err(ProfileError::Overflow("sample".to_owned()));
                }
                *carry += sum - whole;
                values.push(whole as i64);
            }
            frames.clear();
            let mut node = &self.nodes[stack.0 as usize];
            while node.depth > 0 {
                frames.push(node.frame);
                node = &self.nodes[node.caller.0 as usize];
            }
            frames.reverse();
            self.stacks.builder.add_sample(&frames, *labels, &values)?;
        }
        self.stacks.finish(hints)
    }
}

/// A function of a script, with the line that the file gives for it.
pub fn frame_at(name: &str, file: &str, line: i64) -> Frame {
    let function = Function { name: name.to_owned(), file: file.to_owned(), ..Function::default() };
    Frame { line: line.max(0), ..Frame::new(function) }
}
