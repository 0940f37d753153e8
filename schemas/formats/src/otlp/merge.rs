//! Joins a request's profiles that have the same labels, time and type.
//!
//! Stored apart, two equal ones would pass for a resend, two snapshots would replace each other,
//! and their interval would count twice as profiled time.

use std::collections::BTreeMap;

use flamelake_model::labels::{SILENT_WHEN_IDLE, is_silent_when_idle};
use flamelake_model::limits::MAX_LABELS;
use flamelake_model::measure::NANOSECONDS;
use flamelake_model::profile::ProfileError;
use flamelake_model::{Measure, Profile, ProfileBuilder};
use foldhash::HashSet;

use super::{Exported, OtlpError};

/// What one service has of one of the request's profiles.
pub struct Part<'a> {
    pub exported: Exported,
    /// Which list of profiles it came in.
    pub scope: usize,
    pub counted: bool,
    pub id: &'a [u8],
}

pub fn merge(parts: Vec<Part<'_>>) -> impl Iterator<Item = Result<Exported, OtlpError>> {
    let mut positions = BTreeMap::new();
    let mut groups: Vec<Vec<Part<'_>>> = Vec::new();
    for part in parts {
        let Exported { labels, decoded } = &part.exported;
        let types = decoded.profile.measures().iter().map(|m| Measure { period: 0, ..m.clone() });
        let types: Vec<_> = types.collect();
        let key = (decoded.start, decoded.profile.duration, types, labels.clone());
        match *positions.entry(key).or_insert(groups.len()) {
            known if known < groups.len() => groups[known].push(part),
            _ => groups.push(vec![part]),
        }
    }
    groups.into_iter().filter_map(|group| join(group).transpose())
}

fn join(mut group: Vec<Part<'_>>) -> Result<Option<Exported>, OtlpError> {
    // A pprof file's columns arrive as one profile each, and its ticks repeat its time.
    let is_time = |part: &Part<'_>| {
        part.exported.decoded.profile.measures().iter().all(|m| m.unit == NANOSECONDS)
    };
    let timed = group.iter().filter(|part| is_time(part) && !part.counted);
    let timed: HashSet<_> = timed.map(|part| part.scope).collect();
    group.retain(|part| !(part.counted && timed.contains(&part.scope)));
    // The id alone is not enough: the halves of a profile that was split may share it.
    let mut seen = HashSet::default();
    group.retain(|Part { id, exported, .. }| {
        id.iter().all(|byte| *byte == 0)
            || seen.insert((*id, exported.decoded.profile.fingerprint()))
    });

    let are_ticks = group.iter().all(|part| part.counted && is_time(part));
    let mut group = group.into_iter().map(|part| part.exported);
    let Some(mut first) = group.next() else { return Ok(None) };
    // Bare ticks come from profilers that watch a whole host, and say nothing of an idle process.
    let labels = &mut first.labels;
    if are_ticks
        && labels.len() < MAX_LABELS
        && !is_silent_when_idle(|name| labels.contains_key(name))
    {
        labels.insert(SILENT_WHEN_IDLE.to_owned(), true.to_string());
    }
    let others: Vec<_> = group.map(|exported| exported.decoded.profile).collect();
    if !others.is_empty() {
        first.decoded.profile = sum(&first.decoded.profile, &others)?;
    }
    Ok(Some(first))
}

fn sum(first: &Profile, others: &[Profile]) -> Result<Profile, ProfileError> {
    let mut measures = first.measures().to_vec();
    if others.iter().any(|other| other.measures() != measures) {
        measures.iter_mut().for_each(|measure| measure.period = 0);
    }
    let mut builder = ProfileBuilder::new(measures, first.duration)?;
    for profile in [first].into_iter().chain(others) {
        let frames = profile.frames().iter().map(|frame| builder.add_frame(frame.clone()));
        let frames = frames.collect::<Result<Vec<_>, _>>()?;
        let labels = profile.label_sets().iter().map(|set| builder.add_labels(set.clone()));
        let labels = labels.collect::<Result<Vec<_>, _>>()?;
        for sample in profile.samples() {
            let stack: Vec<_> = sample.stack.iter().map(|id| frames[*id]).collect();
            builder.add_sample(&stack, labels[sample.labels], sample.values)?;
        }
    }
    builder.finish()
}
