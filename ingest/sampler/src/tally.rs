//! Adds values up by thread name and stack, and makes a profile of them. No IO.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use flamelake_model::profile::{NO_LABELS, ProfileError};
use flamelake_model::{Frame, FrameId, Measure, Profile, ProfileBuilder, SampleLabels};
use foldhash::HashMap;

use crate::host::Pid;

/// Of all stacks together. It keeps a long recording within a profile's limits.
const MAX_CALLS: usize = 2_000_000;
const TOO_MANY: &str = "[too many different stacks]";

/// A frame, before it is written out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    /// By the file's position among the mapped ones.
    File {
        file: u32,
        offset: u64,
    },
    Jit {
        process: Pid,
        address: u64,
    },
    Named(&'static str),
}

/// A call's position plus one.
type CallId = u32;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stack {
    leaf: CallId,
    /// Empty for none.
    thread: Arc<str>,
}

#[derive(Default)]
pub(crate) struct Tally {
    calls: Vec<(CallId, Place)>,
    ids: HashMap<(CallId, Place), CallId>,
    /// Of each column.
    sums: BTreeMap<Stack, Vec<i64>>,
}

impl Tally {
    /// `places` starts with the root.
    pub fn stack(&mut self, thread: Arc<str>, places: impl IntoIterator<Item = Place>) -> Stack {
        let mut leaf = 0;
        for place in places {
            if self.calls.len() >= MAX_CALLS && !self.ids.contains_key(&(leaf, place)) {
                return Stack { leaf: self.call(0, Place::Named(TOO_MANY)), thread };
            }
            leaf = self.call(leaf, place);
        }
        Stack { leaf, thread }
    }

    /// The same stack with one more frame.
    pub fn ending_in(&mut self, stack: Stack, name: &'static str) -> Stack {
        Stack { leaf: self.call(stack.leaf, Place::Named(name)), ..stack }
    }

    /// For a value that has no stack, and the reason why.
    pub fn stand_in(&mut self, reason: &'static str) -> Stack {
        self.stack("".into(), [Place::Named(reason)])
    }

    fn call(&mut self, caller: CallId, place: Place) -> CallId {
        *self.ids.entry((caller, place)).or_insert_with(|| {
            self.calls.push((caller, place));
            self.calls.len() as CallId
        })
    }

    pub fn add(&mut self, stack: Stack, column: usize, value: u64) {
        let sums = self.sums.entry(stack).or_default();
        sums.resize(sums.len().max(column + 1), 0);
        sums[column] = sums[column].saturating_add_unsigned(value);
    }

    pub fn multiply(&mut self, factor: i64) {
        self.sums.values_mut().flatten().for_each(|sum| *sum = sum.saturating_mul(factor));
    }

    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.calls.iter().map(|(_, place)| *place)
    }

    /// `columns` has the measure that each column is added to.
    pub fn into_profile(
        self,
        measures: Vec<Measure>,
        columns: &[usize],
        duration: Duration,
        frame_of: impl Fn(Place) -> Frame,
    ) -> Result<Profile, ProfileError> {
        let mut values = vec![0i64; measures.len()];
        let mut builder = ProfileBuilder::new(measures, duration)?;
        let mut frames: HashMap<Place, FrameId> = HashMap::default();
        for place in self.places() {
            if let std::collections::hash_map::Entry::Vacant(new) = frames.entry(place) {
                new.insert(builder.add_frame(frame_of(place))?);
            }
        }
        for (Stack { mut leaf, thread }, sums) in self.sums {
            let mut stack = Vec::new();
            while let Some((caller, place)) = leaf.checked_sub(1).map(|at| self.calls[at as usize])
            {
                stack.push(frames[&place]);
                leaf = caller;
            }
            stack.reverse();
            values.fill(0);
            for (measure, sum) in columns.iter().zip(sums) {
                values[*measure] = values[*measure].saturating_add(sum);
            }
            let labels = match &*thread {
                "" => NO_LABELS,
                thread => builder.add_labels(SampleLabels::one("thread", thread))?,
            };
            builder.add_sample(&stack, labels, &values)?;
        }
        builder.finish()
    }
}
