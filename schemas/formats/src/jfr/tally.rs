//! Adds events up by stack and labels. Ids here outlive the chunk that an event came from.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::time::Duration;

use flamelake_model::limits::{
    LimitError, MAX_ENTRIES, MAX_INFLATED_BYTES, MAX_STACK_FRAMES, within,
};
use flamelake_model::measure::{ALLOC_OBJECTS, STANDARD_TYPES, is_level};
use flamelake_model::{Frame, FrameId, Kind, Measure, Profile, ProfileBuilder, SampleLabels};
use foldhash::HashMap;

use crate::JfrError;

/// Estimates are fractions, so sums are floating point. Below this, whole numbers add exactly.
const MAX_EXACT: f64 = (1u64 << 53) as f64;

/// Gives equal values one id, counting from zero.
struct Table<T>(HashMap<T, u32>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<T: Hash + Eq> Table<T> {
    fn id(&mut self, value: T, what: &'static str) -> Result<u32, LimitError> {
        let next = self.0.len() as u32;
        let id = *self.0.entry(value).or_insert(next);
        within(self.0.len(), MAX_ENTRIES, what).map(|()| id)
    }

    fn into_list(self) -> Vec<T> {
        let mut entries: Vec<_> = self.0.into_iter().collect();
        entries.sort_unstable_by_key(|(_, id)| *id);
        entries.into_iter().map(|(value, _)| value).collect()
    }
}

/// A stack and a set of labels.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Site {
    pub stack: u32,
    pub labels: u32,
}

#[derive(Default)]
struct Column {
    sums: BTreeMap<Site, f64>,
    /// Zero once two differ.
    period: Option<i64>,
}

#[derive(Default)]
pub struct Tally {
    frames: Table<Frame>,
    stacks: Table<Vec<FrameId>>,
    labels: Table<SampleLabels>,
    columns: BTreeMap<&'static str, Column>,
    stack_frames: usize,
    text_bytes: usize,
    /// Some allocations came without their size, so a count of objects would be partial.
    pub objects_unknown: bool,
}

impl Tally {
    /// For each text that is copied or hashed: a small file can name one long string many times.
    pub fn charge(&mut self, bytes: usize) -> Result<(), LimitError> {
        self.text_bytes += bytes;
        within(self.text_bytes, MAX_INFLATED_BYTES, "bytes of names and labels")
    }

    pub fn frame(&mut self, frame: Frame) -> Result<FrameId, LimitError> {
        self.charge(frame.function.text_bytes())?;
        self.frames.id(frame, "frames").map(FrameId)
    }

    /// Root first.
    pub fn stack(&mut self, frames: Vec<FrameId>) -> Result<u32, LimitError> {
        self.stack_frames += frames.len();
        within(self.stack_frames, MAX_STACK_FRAMES, "frames in all stacks")?;
        self.stacks.id(frames, "stacks")
    }

    pub fn labels(&mut self, labels: SampleLabels) -> Result<u32, LimitError> {
        self.labels.id(labels, "sets of labels")
    }

    /// A type that was recorded is profiled time, even without an event.
    pub fn expect(&mut self, name: &'static str) {
        self.columns.entry(name).or_default();
    }

    /// Starts a level anew: two snapshots must not add up.
    pub fn restart(&mut self, name: &'static str) {
        self.columns.insert(name, Column::default());
    }

    pub fn note_period(&mut self, name: &'static str, nanos: i64) {
        let period = &mut self.columns.entry(name).or_default().period;
        *period = Some(if period.is_none_or(|known| known == nanos) { nanos } else { 0 });
    }

    pub fn add(&mut self, name: &'static str, site: Site, value: f64) -> Result<(), JfrError> {
        let sums = &mut self.columns.entry(name).or_default().sums;
        let sum = sums.entry(site).or_default();
        *sum += value;
        if !(0.0..MAX_EXACT).contains(sum) {
            return Err(JfrError::Overflow(name.to_owned()));
        }
        Ok(within(self.columns.values().map(|c| c.sums.len()).sum(), MAX_ENTRIES, "samples")?)
    }

    pub fn finish(mut self, duration: Duration) -> Result<Profile, JfrError> {
        if self.objects_unknown {
            self.columns.remove(ALLOC_OBJECTS);
        }
        let mut columns: Vec<_> = self.columns.into_iter().collect();
        if columns.is_empty() {
            return Err(JfrError::NoProfile);
        }
        let rank = |name| STANDARD_TYPES.iter().position(|t| *t == name).unwrap_or(usize::MAX);
        columns.sort_by_key(|(name, _)| rank(*name));
        let measures = columns.iter().map(|(name, column)| {
            let kind = if is_level(name) { Kind::Gauge } else { Kind::Delta };
            Measure { period: column.period.unwrap_or(0), ..Measure::standard(name, kind) }
        });
        let mut builder = ProfileBuilder::new(measures.collect(), duration)?;
        for frame in self.frames.into_list() {
            builder.add_frame(frame)?;
        }
        let labels = self.labels.into_list().into_iter().map(|set| builder.add_labels(set));
        let labels = labels.collect::<Result<Vec<_>, _>>()?;
        let stacks = self.stacks.into_list();
        let sites: BTreeSet<_> = columns.iter().flat_map(|(_, c)| c.sums.keys()).collect();
        let mut values = Vec::new();
        for site in sites {
            let value = |column: &Column| column.sums.get(site).map_or(0, |sum| sum.round() as i64);
            values.clear();
            values.extend(columns.iter().map(|(_, column)| value(column)));
            let (stack, labels) = (&stacks[site.stack as usize], labels[site.labels as usize]);
            builder.add_sample(stack, labels, &values)?;
        }
        Ok(builder.finish()?)
    }
}
