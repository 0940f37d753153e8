//! A decoded profile: stacks, and for each one a value per measure.

use std::mem::replace;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};

use crate::limits::{
    LimitError, MAX_DEPTH, MAX_ENTRIES, MAX_INFLATED_BYTES, MAX_MEASURES, MAX_NAME_BYTES,
    MAX_STACK_FRAMES, within,
};
use crate::pool::{self, Shared};
use crate::{BuildId, Frame, FrameId, Measure, SampleLabels, position_id};

/// Stands in for the leaf end of a stack deeper than [`MAX_DEPTH`].
pub const CUT_MARKER: &str = "[deeper frames cut]";
/// The root of a stack whose sampler could not find all its callers.
pub const UNKNOWN_CALLERS: &str = "[unknown callers]";

position_id! {
    /// A position in a profile's table of sample labels.
    LabelsId
}

pub const NO_LABELS: LabelsId = LabelsId(0);

/// Made only by [`ProfileBuilder`], so every id is in range and every total fits an `i64`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Profile {
    /// The time that the values cover. Zero for a snapshot, or when unknown.
    pub duration: Duration,
    /// Of the program that ran, if the profile says. A new one marks a deploy.
    pub build_id: Option<BuildId>,
    measures: Vec<Measure>,
    frames: Vec<Frame>,
    label_sets: Vec<SampleLabels>,
    stack_frames: Vec<FrameId>,
    /// Where each stack starts in `stack_frames`, and where the last one ends.
    stack_starts: Vec<u32>,
    sample_labels: Vec<LabelsId>,
    /// Sample by sample, a value per measure.
    values: Vec<i64>,
}

#[derive(Debug, Clone, Copy)]
pub struct Sample<'a> {
    /// Root first.
    pub stack: &'a [FrameId],
    pub labels: LabelsId,
    /// One per measure.
    pub values: &'a [i64],
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ProfileError {
    #[error(transparent)]
    Limit(#[from] LimitError),
    #[error("its {0} values add up to more than a 64-bit integer holds")]
    Overflow(String),
    #[error("{0}")]
    Inconsistent(&'static str),
}

impl Profile {
    pub fn measures(&self) -> &[Measure] {
        &self.measures
    }

    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    pub fn label_sets(&self) -> &[SampleLabels] {
        &self.label_sets
    }

    #[inline]
    pub fn samples(&self) -> impl ExactSizeIterator<Item = Sample<'_>> + Clone {
        let width = self.measures.len();
        self.stack_starts.windows(2).enumerate().map(move |(index, span)| Sample {
            stack: &self.stack_frames[span[0] as usize..span[1] as usize],
            labels: self.sample_labels[index],
            values: &self.values[index * width..][..width],
        })
    }

    /// On the samples that have no label named `to`. Says whether there were any to rename.
    pub fn rename_sample_label(&mut self, from: &str, to: &str) -> bool {
        let mut has_renamed = false;
        let has = |set: &SampleLabels, name: &str| set.pairs().iter().any(|pair| pair.0 == name);
        for set in self.label_sets.iter_mut().filter(|set| has(set, from) && !has(set, to)) {
            let renamed = set.pairs().iter().map(|(name, value)| {
                (if name == from { to } else { name }.to_owned(), value.clone())
            });
            *set = SampleLabels::new(renamed.collect());
            has_renamed = true;
        }
        has_renamed
    }

    /// All stacks, end to end.
    pub(crate) fn stack_frames(&self) -> &[FrameId] {
        &self.stack_frames
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        let labels: usize = self.label_sets.iter().map(|set| 128 + set.text_bytes()).sum();
        let ids = self.stack_frames.capacity() + 2 * self.sample_labels.capacity();
        size_of_val(&*self.frames)
            + size_of_val(&*self.values)
            + size_of::<FrameId>() * ids
            + labels
    }

    pub fn total(&self, measure: usize) -> i64 {
        self.samples().map(|sample| sample.values[measure]).sum()
    }

    /// Per sample, a hash of its stack and labels that is the same in any profile.
    pub(crate) fn sample_keys(&self, hash_frame: fn(&Frame) -> u64) -> Vec<u128> {
        self.sample_keys_from(&Vec::from_iter(self.frames.iter().map(hash_frame)))
    }

    /// Given a hash of each frame.
    fn sample_keys_from(&self, frames: &[u64]) -> Vec<u128> {
        let labels: Vec<u64> = self.label_sets.iter().map(SampleLabels::fingerprint).collect();
        let mut parts = Vec::new();
        let key = |sample: Sample<'_>| {
            parts.clear();
            parts.push(labels[sample.labels].to_le_bytes());
            parts.extend(sample.stack.iter().map(|id| frames[*id].to_le_bytes()));
            xxh3_128(parts.as_flattened())
        };
        self.samples().map(key).collect()
    }

    /// A hash of the content, whatever the order of samples and tables.
    pub fn fingerprint(&self) -> u128 {
        let mut samples = 0u128;
        let mut bytes = Vec::new();
        let keys = self.sample_keys_from(&pool::fingerprints(&self.frames));
        for (sample, key) in self.samples().zip(keys) {
            bytes.clear();
            bytes.extend(key.to_le_bytes());
            sample.values.iter().for_each(|value| bytes.extend(value.to_le_bytes()));
            samples = samples.wrapping_add(xxh3_128(&bytes));
        }
        let mut hash = Xxh3Default::new();
        hash.update(&samples.to_le_bytes());
        hash.update(&self.duration.as_nanos().to_le_bytes());
        for Measure { name, unit, kind, .. } in &self.measures {
            hash.update(format!("{name}\0{unit}\0{}\0", kind.as_str()).as_bytes());
        }
        hash.digest128()
    }

    /// With just the measures that `keep` accepts. `None` if there are none.
    pub fn only(&self, keep: impl Fn(&Measure) -> bool) -> Result<Option<Self>, ProfileError> {
        let kept = self.measures().iter().cloned().enumerate().filter(|(_, measure)| keep(measure));
        let (columns, measures): (Vec<usize>, Vec<Measure>) = kept.unzip();
        if measures.is_empty() {
            return Ok(None);
        }
        let projected = self.project(measures, |_, sample, values| {
            values.iter_mut().zip(&columns).for_each(|(value, at)| *value = sample.values[*at]);
        });
        projected.map(Some)
    }

    /// The same stacks under other measures. `fill` is given each sample's position and writes
    /// its new values.
    pub fn project(
        &self,
        measures: Vec<Measure>,
        mut fill: impl FnMut(usize, Sample<'_>, &mut [i64]),
    ) -> Result<Self, ProfileError> {
        let mut values = vec![0; measures.len()];
        let mut builder = ProfileBuilder::new(measures, self.duration)?;
        builder.reserve(self.frames.len(), self.sample_labels.len(), self.stack_frames.len());
        for frame in &self.frames {
            builder.push_frame(frame.clone())?;
        }
        let mut label_ids = vec![None; self.label_sets.len()];
        for (index, sample) in self.samples().enumerate() {
            fill(index, sample, &mut values);
            if values.iter().all(|value| *value == 0) {
                continue;
            }
            let old = sample.labels.index();
            let labels = match label_ids[old] {
                Some(id) => id,
                None => *label_ids[old].insert(builder.add_labels(self.label_sets[old].clone())?),
            };
            builder.add_sample(sample.stack, labels, &values)?;
        }
        Ok(Self { build_id: self.build_id.clone(), ..builder.finish()? })
    }

    /// Like [`Self::project`], but it keeps the stacks where they are, unless a sample drops out.
    pub fn into_projection(
        mut self,
        measures: Vec<Measure>,
        mut fill: impl FnMut(Sample<'_>, &mut [i64]),
    ) -> Result<Self, ProfileError> {
        let width = measures.len();
        let mut values = vec![0; width * self.sample_labels.len()];
        if width > 0 {
            self.samples()
                .zip(values.chunks_mut(width))
                .for_each(|(sample, own)| fill(sample, own));
        }
        if width == 0 || values.chunks(width).any(|own| own.iter().all(|value| *value == 0)) {
            return self.project(measures, |at, _, own| {
                own.copy_from_slice(&values[at * width..][..width])
            });
        }
        self.measures = ProfileBuilder::new(measures, self.duration)?.profile.measures;
        self.values = values;
        self.check_totals().map(|()| self)
    }

    fn check_totals(&self) -> Result<(), ProfileError> {
        for (index, measure) in self.measures.iter().enumerate() {
            let values = self.values.iter().skip(index).step_by(self.measures.len());
            if values.map(|value| u128::from(value.unsigned_abs())).sum::<u128>() > i64::MAX as u128
            {
                return Err(ProfileError::Overflow(measure.name.clone()));
            }
        }
        Ok(())
    }

    /// Per sample, whether its profiler probably cut off its callers: the stack is exactly as deep
    /// as a usual limit, and starts where no other stack does. Or the profiler says so itself.
    pub fn likely_truncated(&self) -> Vec<bool> {
        let usual = |depth: usize| depth == 127 || (depth >= 32 && depth.is_power_of_two());
        let is_physical: Vec<bool> = self.frames.iter().map(|frame| !frame.inlined).collect();
        let at_limit = |stack: &[FrameId]| {
            let physical = || stack.iter().filter(|id| is_physical[**id]).count();
            stack.len() >= 32
                && stack.len() < MAX_DEPTH
                && (usual(stack.len()) || usual(physical()))
        };
        let mut cut: Vec<bool> = self.samples().map(|sample| at_limit(sample.stack)).collect();
        if cut.contains(&true) {
            let mut is_true_root = vec![false; self.frames.len()];
            for (sample, cut) in self.samples().zip(&cut) {
                if let Some(root) = sample.stack.first() {
                    is_true_root[*root] |= !cut;
                }
            }
            let roots = self.frames.iter().zip(is_true_root).filter(|(_, is_root)| *is_root);
            let true_roots: HashSet<&str> = roots.map(|(frame, _)| frame.name()).collect();
            for (sample, cut) in self.samples().zip(&mut cut) {
                *cut = *cut && !true_roots.contains(self.frames[sample.stack[0]].name());
            }
        }
        if let Some(marker) = self.frames.iter().position(|frame| frame.name() == UNKNOWN_CALLERS) {
            for (sample, cut) in self.samples().zip(&mut cut) {
                *cut = sample.stack.first() == Some(&FrameId::at(marker));
            }
        }
        cut
    }
}

/// Builds a profile within the limits, whatever it is fed.
pub struct ProfileBuilder {
    profile: Profile,
    label_ids: HashMap<SampleLabels, LabelsId>,
    text_bytes: usize,
    cut_marker: Option<FrameId>,
}

impl ProfileBuilder {
    pub fn new(measures: Vec<Measure>, duration: Duration) -> Result<Self, ProfileError> {
        within(measures.len(), MAX_MEASURES, "sample types")?;
        for Measure { name, unit, .. } in &measures {
            within(name.len().max(unit.len()), MAX_NAME_BYTES, "bytes in a type's name or unit")?;
        }
        if measures.iter().map(|m| &m.name).collect::<HashSet<_>>().len() < measures.len() {
            return Err(ProfileError::Inconsistent("two of its sample types have one name"));
        }
        let profile = Profile {
            duration,
            build_id: None,
            measures,
            frames: Vec::new(),
            label_sets: vec![SampleLabels::default()],
            stack_frames: Vec::new(),
            stack_starts: vec![0],
            sample_labels: Vec::new(),
            values: Vec::new(),
        };
        let label_ids = [(SampleLabels::default(), NO_LABELS)].into_iter().collect();
        Ok(Self { profile, label_ids, text_bytes: 0, cut_marker: None })
    }

    /// Makes room, for a caller that knows about how much is coming.
    pub fn reserve(&mut self, frames: usize, samples: usize, stack_frames: usize) {
        let profile = &mut self.profile;
        profile.frames.reserve(frames);
        profile.stack_frames.reserve(stack_frames.min(MAX_STACK_FRAMES));
        profile.stack_starts.reserve(samples);
        profile.sample_labels.reserve(samples);
        profile.values.reserve(samples);
    }

    /// Ids count up from zero. Equal frames may be added twice.
    pub fn add_frame(&mut self, mut frame: Frame) -> Result<FrameId, ProfileError> {
        if let Some(name) = crate::generated_names::lasting(frame.name()) {
            std::sync::Arc::make_mut(&mut frame.function).name = name;
        }
        self.push_frame(frame)
    }

    /// Like [`Self::add_frame`], without looking through the name again.
    #[inline]
    pub fn add_shared_frame(
        &mut self,
        function: &Shared,
        line: i64,
        inlined: bool,
    ) -> Result<FrameId, ProfileError> {
        self.push_frame(Frame { function: function.lasting().clone(), line, inlined })
    }

    #[inline]
    fn push_frame(&mut self, frame: Frame) -> Result<FrameId, ProfileError> {
        within(self.profile.frames.len() + 1, MAX_ENTRIES, "frames")?;
        self.charge_text(frame.function.text_bytes())?;
        self.profile.frames.push(frame);
        Ok(FrameId::at(self.profile.frames.len() - 1))
    }

    pub fn add_labels(&mut self, labels: SampleLabels) -> Result<LabelsId, ProfileError> {
        if let Some(id) = self.label_ids.get(&labels) {
            return Ok(*id);
        }
        self.charge_text(labels.text_bytes())?;
        let id = LabelsId::at(self.profile.label_sets.len());
        self.profile.label_sets.push(labels.clone());
        self.label_ids.insert(labels, id);
        Ok(id)
    }

    /// A small file can name one long string many times.
    #[inline]
    fn charge_text(&mut self, bytes: usize) -> Result<(), LimitError> {
        self.text_bytes += bytes;
        within(self.text_bytes, MAX_INFLATED_BYTES, "bytes of names and labels")
    }

    /// The stack is root first. A sample whose values are all zero says nothing and is left out.
    pub fn add_sample(
        &mut self,
        stack: &[FrameId],
        labels: LabelsId,
        values: &[i64],
    ) -> Result<(), ProfileError> {
        let Profile { measures, frames, label_sets, .. } = &self.profile;
        if values.len() != measures.len() {
            return Err(ProfileError::Inconsistent("a sample's values do not match its types"));
        }
        // Without an early exit, several ids are checked at a time.
        let frame_count = frames.len() as u32;
        let misses_frame = stack.iter().fold(false, |misses, id| misses | (id.0 >= frame_count));
        if labels.index() >= label_sets.len() || misses_frame {
            return Err(ProfileError::Inconsistent("a sample names a missing frame or label"));
        }
        if values.iter().all(|value| *value == 0) {
            return Ok(());
        }
        if stack.len() > MAX_DEPTH {
            let marker = match self.cut_marker {
                Some(marker) => marker,
                None => self.add_frame(Frame::named(CUT_MARKER))?,
            };
            self.cut_marker = Some(marker);
            self.profile.stack_frames.extend(&stack[..MAX_DEPTH - 1]);
            self.profile.stack_frames.push(marker);
        } else {
            self.profile.stack_frames.extend(stack);
        }
        let profile = &mut self.profile;
        within(profile.stack_frames.len(), MAX_STACK_FRAMES, "frames in all stacks")?;
        within(profile.sample_labels.len() + 1, MAX_ENTRIES, "samples")?;
        profile.stack_starts.push(profile.stack_frames.len() as u32);
        profile.sample_labels.push(labels);
        profile.values.extend(values);
        Ok(())
    }

    pub fn finish(self) -> Result<Profile, ProfileError> {
        let mut profile = self.profile;
        profile.check_totals()?;
        // Differencing leaves most frames unused; they must not travel or be stored.
        let mut used = vec![false; profile.frames.len()];
        profile.stack_frames.iter().for_each(|id| used[*id] = true);
        if used.contains(&false) {
            let earlier =
                used.iter().scan(0, |count, used| Some(replace(count, *count + u32::from(*used))));
            let new_ids: Vec<FrameId> = earlier.map(FrameId).collect();
            profile.stack_frames.iter_mut().for_each(|id| *id = new_ids[*id]);
            let mut used = used.into_iter();
            profile.frames.retain(|_| used.next() == Some(true));
        }
        Ok(profile)
    }
}

impl Profile {
    /// A profile of one measure from stacks of names, root first.
    pub fn from_stacks<'a, S: IntoIterator<Item = &'a str>>(
        measure: Measure,
        duration: Duration,
        stacks: impl IntoIterator<Item = (S, i64)>,
    ) -> Result<Self, ProfileError> {
        let mut builder = ProfileBuilder::new(vec![measure], duration)?;
        for (names, value) in stacks {
            let frames = names.into_iter().map(|name| builder.add_frame(Frame::named(name)));
            let stack = frames.collect::<Result<Vec<_>, _>>()?;
            builder.add_sample(&stack, NO_LABELS, &[value])?;
        }
        builder.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Kind;

    fn profile(stacks: &[(&[String], i64)]) -> Result<Profile, ProfileError> {
        let stacks = stacks.iter().map(|(names, value)| (names.iter().map(String::as_str), *value));
        Profile::from_stacks(Measure::standard("cpu", Kind::Delta), Duration::ZERO, stacks)
    }

    fn chain(depth: usize) -> Vec<String> {
        (0..depth).map(|level| format!("f{level}")).collect()
    }

    #[test]
    fn a_stack_past_the_limit_keeps_its_root_and_weight_and_is_marked() {
        let profile = profile(&[(&chain(MAX_DEPTH + 1), 3), (&chain(MAX_DEPTH), 4)]).unwrap();
        let ends = profile.samples().map(|sample| {
            let name = |at: usize| profile.frames()[sample.stack[at]].name();
            (sample.stack.len(), name(0), name(MAX_DEPTH - 1), sample.values[0])
        });
        let expected = [(MAX_DEPTH, "f0", CUT_MARKER, 3), (MAX_DEPTH, "f0", "f4095", 4)];
        assert_eq!(ends.collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_stack_that_lost_its_callers_is_noticed_at_every_usual_limit() {
        for limit in [32, 64, 127, 128, 1024] {
            let names = chain(limit + 1);
            let stacks = [(&names[..2], 1), (&names[1..], 1), (&names[..limit], 1)];
            assert_eq!(profile(&stacks).unwrap().likely_truncated(), [false, true, false]);
        }
    }

    #[test]
    fn values_that_overflow_are_refused_not_wrapped() {
        let names = chain(2);
        for values in [[i64::MAX, 1], [i64::MAX, -1], [i64::MIN, 0]] {
            let result = profile(&[(&names[..1], values[0]), (&names, values[1])]);
            assert_eq!(result, Err(ProfileError::Overflow("cpu".into())));
        }
    }

    #[test]
    fn the_fingerprint_follows_content_not_order() {
        let names = chain(2);
        let print = |stacks: &[(&[String], i64)]| profile(stacks).unwrap().fingerprint();
        let original = print(&[(&names[..1], 1), (&names, 2)]);
        assert_eq!(original, print(&[(&names, 2), (&names[..1], 1)]));
        assert_ne!(original, print(&[(&names[..1], 2), (&names, 1)]));
    }
}
