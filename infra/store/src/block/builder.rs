//! Gathers records, or the rows of other blocks, into one block.

mod stacks;

use std::collections::BTreeSet;
use std::sync::Arc;

use flamelake_model::record::Original;
use flamelake_model::{Hour, ProfileId, Record, SampleLabels, TreeBuilder};
use foldhash::{HashMap, HashSet};
use stacks::StackIndex;

use super::{Block, ProfileRow, RowId, SampleRow, Samples};

pub struct BlockBuilder {
    hour: Hour,
    tree: TreeBuilder,
    stacks: StackIndex,
    profiles: Vec<ProfileRow>,
    samples: Samples,
    label_ids: HashMap<SampleLabels, u32>,
    originals: Vec<(ProfileId, Original)>,
}

impl BlockBuilder {
    pub fn new(hour: Hour) -> Self {
        Self {
            hour,
            tree: TreeBuilder::default(),
            stacks: StackIndex::default(),
            profiles: Vec::new(),
            samples: Samples::default(),
            label_ids: HashMap::default(),
            originals: Vec::new(),
        }
    }

    fn label_ids(&mut self, sets: &[SampleLabels]) -> Vec<u32> {
        let id = |set: &SampleLabels| {
            self.label_ids.get(set).copied().unwrap_or_else(|| {
                let id = self.samples.label_sets.len() as u32;
                self.samples.label_sets.push(set.clone());
                self.label_ids.insert(set.clone(), id);
                id
            })
        };
        sets.iter().map(id).collect()
    }

    /// The record is of this builder's hour, and is kept as long as its others.
    pub fn add_record(&mut self, Record { header, profile, originals }: Record) {
        let nodes = self.stacks.add(&profile, &mut self.tree);
        let labels = self.label_ids(profile.label_sets());
        let truncated = profile.likely_truncated();

        for (column, measure) in profile.measures().iter().enumerate() {
            let row = RowId::at(self.profiles.len());
            let (mut total, mut truncated_total, mut scale) = (0, 0, measure.period.max(1));
            let mut used_labels = vec![false; labels.len()];
            for (at, sample) in profile.samples().enumerate() {
                let value = sample.values[column];
                if value == 0 || !header.status.is_ok() {
                    continue;
                }
                total += value;
                truncated_total += if truncated[at] { value } else { 0 };
                scale = if scale == 1 || value % scale == 0 { scale } else { 1 };
                used_labels[sample.labels] = true;
                let labels = labels[sample.labels];
                self.samples.rows.push(SampleRow { row, node: nodes[at], labels, value });
            }
            let used = profile.label_sets().iter().zip(used_labels).filter(|(_, used)| *used);
            let names: BTreeSet<&str> =
                used.flat_map(|(set, _)| set.by_name()).map(|l| l.0).collect();
            self.profiles.push(ProfileRow {
                header: header.clone(),
                duration: profile.duration,
                build_id: profile.build_id.clone(),
                measure: Arc::new(measure.clone()),
                total,
                truncated_total,
                scale,
                sample_label_names: names.into_iter().map(str::to_owned).collect(),
                commit: None,
            });
        }
        self.originals.extend(originals.into_iter().map(|original| (header.id, original)));
    }

    /// Adds the rows that `keep` accepts, with only the stacks that they use.
    pub fn add_block(&mut self, block: &Block, keep: impl Fn(&ProfileRow) -> bool) {
        let first = self.profiles.len();
        let mut place = |row: &ProfileRow| {
            self.profiles.push(row.clone());
            RowId::at(self.profiles.len() - 1)
        };
        let rows: Vec<_> = block.profiles.iter().map(|row| keep(row).then(|| place(row))).collect();

        let mut used = vec![false; block.tree.node_count()];
        for sample in block.samples.iter().flat_map(|samples| &samples.rows) {
            used[sample.node] |= rows[sample.row].is_some();
        }
        let nodes = self.tree.graft(&block.tree, used, |frame| Some(frame.clone()));
        for samples in &block.samples {
            let labels = self.label_ids(&samples.label_sets);
            self.samples.rows.extend(samples.rows.iter().filter_map(|sample| {
                let (node, labels) = (nodes[sample.node], labels[sample.labels as usize]);
                Some(SampleRow { row: rows[sample.row]?, node, labels, value: sample.value })
            }));
        }
        let kept: HashSet<_> = self.profiles[first..].iter().map(|row| row.header.id).collect();
        self.originals.extend(block.originals.iter().filter(|(id, _)| kept.contains(id)).cloned());
    }

    /// `None` if nothing was added.
    pub fn finish(mut self) -> Option<Block> {
        if self.profiles.is_empty() {
            return None;
        }
        drop(self.stacks);
        let (tree, nodes) = self.tree.finish();
        for sample in &mut self.samples.rows {
            sample.node = nodes[sample.node];
        }
        Some(Block {
            hour: self.hour,
            tree: Arc::new(tree),
            profiles: self.profiles,
            samples: vec![self.samples],
            originals: self.originals,
        })
    }
}
