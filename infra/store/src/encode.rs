//! Lays a block out in files.
//!
//! Rows of `profiles` are ordered by samples file, then type. Each file and each row group of
//! `samples` then covers a range of row ids, and choosing rows is all that pruning needs.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use flamelake_model::measure::longest_hold;
use flamelake_model::{Status, UnixNanos};
use foldhash::HashMap;

use crate::block::{
    Block, BlockId, BlockMeta, FileMeta, Keep, ProfileRow, RowId, SampleRow, Stage, Table,
    TypeMeta, count_ids,
};
use crate::symbols::{IdHash, nameable};
use crate::tables::{self, TableError};
use crate::{StoreError, layout};

/// Up to this many instances, each gets its own file however small.
const FEW_INSTANCES: usize = 8;
/// Otherwise an instance needs this many samples, spread over this long.
const OWN_FILE_SAMPLES: usize = 5_000;
const OWN_FILE_SECONDS: u64 = 15 * 60;

pub struct Encoded {
    pub meta: BlockMeta,
    /// In the order of `meta.files`.
    pub contents: Vec<Bytes>,
}

impl Encoded {
    fn add(&mut self, table: Table, path: String, content: Bytes) -> &mut FileMeta {
        let file = FileMeta::new(table, path, &content);
        self.contents.push(content);
        self.meta.files.push_mut(file)
    }
}

impl Block {
    /// One that several services share must be split before it is sealed.
    pub fn encode(&self, id: BlockId, stage: Stage) -> Result<Encoded, StoreError> {
        let unwritable = |error| StoreError::Unusable(format!("cannot encode block {id}: {error}"));
        self.encode_tables(id, stage).map_err(unwritable)
    }

    fn encode_tables(&self, id: BlockId, stage: Stage) -> Result<Encoded, TableError> {
        let keys = if stage.sealed { self.instance_keys() } else { HashMap::default() };
        let key_of =
            |row: &ProfileRow| keys.get(row.header.origin.instance.as_str()).map(String::as_str);
        let mut order: Vec<(usize, &ProfileRow)> = self.profiles.iter().enumerate().collect();
        order.sort_by_key(|(_, row)| {
            let header = &row.header;
            let process = (&header.origin.service, &header.origin.instance);
            (key_of(row), &row.measure.name, process, header.time, header.id)
        });
        let profiles: Vec<ProfileRow> = order.iter().map(|(_, row)| (*row).clone()).collect();

        // For each old row, its new id and its row group.
        let mut places = vec![(RowId::NONE, 0); order.len()];
        let same_group = |a: &ProfileRow, b: &ProfileRow| {
            a.measure.name == b.measure.name && key_of(a) == key_of(b)
        };
        let mut groups: Vec<Vec<SampleRow>> = Vec::new();
        for (new, (old, row)) in order.iter().enumerate() {
            if new == 0 || !same_group(order[new - 1].1, row) {
                groups.push(Vec::new());
            }
            places[*old] = (RowId::at(new), groups.len() - 1);
        }
        let mut labels = Vec::new();
        for samples in &self.samples {
            let first_label = labels.len() as u32;
            labels.extend(samples.label_sets.iter().map(tables::samples::StoredLabels::new));
            for sample in &samples.rows {
                let (row, group) = places[sample.row];
                groups[group].push(SampleRow {
                    row,
                    labels: first_label + sample.labels,
                    ..*sample
                });
            }
        }
        groups.iter_mut().for_each(sort_and_combine);

        let mut samples = vec![0; order.len()];
        groups.iter().flatten().for_each(|sample| samples[order[sample.row].0] += 1);
        let mut encoded = Encoded { meta: self.meta(id, stage, &samples), contents: Vec::new() };
        let sealed_service = encoded.meta.service.clone().filter(|_| stage.sealed);
        let mut add = |table, instance_key, profiles, content: Bytes| {
            let path = match &sealed_service {
                Some(service) => layout::sealed(table, self.hour, service, instance_key, id),
                None => layout::fresh(table, id),
            };
            encoded.add(table, path, content).profiles = profiles;
        };
        let writer = tables::Writer::new(id, stage);
        add(Table::Frames, None, None, tables::frames::write(writer, self.tree.frames())?);
        add(Table::Tree, None, None, tables::tree::write(writer, &self.tree)?);
        add(Table::Profiles, None, None, tables::profiles::write(writer, &profiles)?);
        let (mut start, mut groups) = (0, groups.as_slice());
        for rows in profiles.chunk_by(|a, b| key_of(a) == key_of(b)) {
            let own;
            (own, groups) = groups.split_at(rows.chunk_by(same_group).count());
            let range = start..start + rows.len() as u32;
            start = range.end;
            if own.iter().any(|group| !group.is_empty()) {
                let content = tables::samples::write(writer, own, &profiles, &labels)?;
                add(Table::Samples, key_of(&rows[0]), Some(range), content);
            }
        }
        if !self.originals.is_empty() {
            add(Table::Originals, None, None, tables::originals::write(writer, &self.originals)?);
        }
        Ok(encoded)
    }

    /// The partition of each instance. Small and short-lived ones share, or a churn of pods would
    /// make hundreds of files an hour.
    fn instance_keys(&self) -> HashMap<&str, String> {
        let mut counts = vec![0; self.profiles.len()];
        self.samples.iter().flat_map(|s| &s.rows).for_each(|sample| counts[sample.row] += 1);
        let mut instances: HashMap<&str, (usize, UnixNanos, UnixNanos)> = HashMap::default();
        for (row, count) in self.profiles.iter().zip(counts) {
            let time = row.header.time;
            let seen = instances.entry(&row.header.origin.instance).or_insert((0, time, time));
            *seen = (seen.0 + count, seen.1.min(time), seen.2.max(time));
        }
        let few = instances.len() <= FEW_INSTANCES;
        let key = |(instance, (samples, first, last)): (_, (usize, _, UnixNanos))| {
            let large =
                samples >= OWN_FILE_SAMPLES && last.since(first).as_secs() >= OWN_FILE_SECONDS;
            (instance, layout::key(if few || large { instance } else { layout::SHARED_INSTANCES }))
        };
        instances.into_iter().map(key).collect()
    }

    /// Without its files. `samples` has a count for each row.
    pub(crate) fn meta(&self, id: BlockId, stage: Stage, samples: &[u64]) -> BlockMeta {
        let headers = || self.profiles.iter().map(|row| &row.header);
        let failed = |status: &Status| matches!(status, Status::Failed(_));
        let (profiles, failures) = count_ids(self.profiles.iter());
        let (service, shared_by) = match Vec::from_iter(self.services())[..] {
            [only] => (Some(only.to_owned()), Vec::new()),
            _ => (None, self.shares(samples)),
        };
        let mut types = BTreeMap::new();
        for ProfileRow { measure, header, .. } in &self.profiles {
            let counts =
                types.entry((&measure.name, &measure.unit, measure.kind)).or_insert((0, 0));
            counts.0 += u64::from(header.status.is_ok());
            counts.1 += u64::from(failed(&header.status));
        }
        let types = types.into_iter().map(|((name, unit, kind), (profiles, failures))| TypeMeta {
            name: name.clone(),
            unit: unit.clone(),
            kind,
            profiles,
            failures,
        });
        let sorted = |names: BTreeSet<&String>| names.into_iter().cloned().collect();
        let interval = headers().filter_map(|header| Some(header.round?.interval)).max();
        BlockMeta {
            id,
            service,
            shared_by,
            keep: headers().next().map_or(Keep::Rolling, Keep::of),
            oldest: headers().map(|header| header.time).min().unwrap_or(self.hour.start()),
            newest: headers().map(|header| header.time).max().unwrap_or(self.hour.start()),
            sealed: stage.sealed,
            level: stage.level,
            types: types.collect(),
            labels: sorted(headers().flat_map(|header| header.origin.labels.keys()).collect()),
            sample_labels: sorted(
                self.profiles.iter().flat_map(|row| &*row.sample_label_names).collect(),
            ),
            hold_seconds: longest_hold(interval).as_secs(),
            undated: headers().any(|header| header.time_substituted),
            profiles,
            failures,
            samples: samples.iter().sum(),
            nodes: self.tree.node_count() as u64,
            unnamed: Some(
                nameable(self.tree.frames()).map(|at| IdHash::of(&at.build_id)).collect(),
            ),
            files: Vec::new(),
            commit: self.profiles.iter().try_fold(0, |last, row| Some(row.commit?.max(last))),
        }
    }
}

/// By node first, which packs smaller than by profile. Two addresses on one line become one sample.
fn sort_and_combine(samples: &mut Vec<SampleRow>) {
    const DIGIT_BITS: u32 = 11;
    let key = |sample: &SampleRow| (sample.node, sample.row, sample.labels);
    // A radix sort of the row and the node, as one number with no more bits than they need.
    let first_row = samples.iter().map(|sample| sample.row.0).min().unwrap_or(0);
    let rows = samples.iter().fold(0, |bits, sample| bits | (sample.row.0 - first_row));
    let nodes = samples.iter().fold(0, |bits, sample| bits | sample.node.0);
    let [row_bits, node_bits] = [rows, nodes].map(|bits| u32::BITS - bits.leading_zeros());
    let number = |sample: &SampleRow| {
        u64::from(sample.node.0) << row_bits | u64::from(sample.row.0 - first_row)
    };
    let mut spare = samples.clone();
    for shift in (0..row_bits + node_bits).step_by(DIGIT_BITS as usize) {
        let digit = |sample: &SampleRow| (number(sample) >> shift) as usize % (1 << DIGIT_BITS);
        let mut places = [0; 1 << DIGIT_BITS];
        samples.iter().for_each(|sample| places[digit(sample)] += 1);
        let mut start = 0;
        for place in &mut places {
            start += std::mem::replace(place, start);
        }
        for sample in samples.iter() {
            let place = &mut places[digit(sample)];
            spare[*place] = *sample;
            *place += 1;
        }
        std::mem::swap(samples, &mut spare);
    }
    for run in samples.chunk_by_mut(|a, b| (a.node, a.row) == (b.node, b.row)) {
        run.sort_unstable_by_key(|sample| sample.labels);
    }
    samples.dedup_by(|next, kept| {
        let same = key(next) == key(kept);
        kept.value += if same { next.value } else { 0 };
        same
    });
    samples.retain(|sample| sample.value != 0);
}
