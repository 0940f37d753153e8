//! Decides which manifests a commit replaces, and what the new ones hold. No IO.
//!
//! A new entry goes into the root, so that storing a batch writes no manifest. It is *filed* later,
//! with others of its day.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flamelake_model::UnixNanos;
use flamelake_model::time::DAY;

use super::manifest::Manifest;
use super::{Commit, Listing, Retired, State};
use crate::FORMAT;
use crate::block::{BlockId, BlockMeta, Table};

/// The open day is filed when the root has this many of its sealed files, which take about 100 kB.
const MAX_UNFILED_FILES: usize = 500;

/// The days that are over and have something to file, and any other that has much.
pub(super) fn due_days(root: &State, now: UnixNanos) -> Vec<UnixNanos> {
    let mut files: BTreeMap<UnixNanos, usize> = BTreeMap::new();
    for block in root.blocks.values().filter(|block| block.sealed) {
        *files.entry(block.oldest.floor(DAY)).or_default() += block.files.len();
    }
    for rollup in &root.rollups {
        *files.entry(rollup.first().floor(DAY)).or_default() += rollup.files.len();
    }
    files.retain(|day, files| *day + DAY <= now || *files >= MAX_UNFILED_FILES);
    files.into_keys().collect()
}

/// The manifests to write. It notes in `commit` what they replace, and what they take from the root.
pub(super) fn rewrite(base: &Listing, commit: &mut Commit) -> Vec<Manifest> {
    let removed: BTreeSet<BlockId> = commit.removed.iter().copied().collect();
    let updated: BTreeSet<BlockId> = commit.rollups.iter().map(|rollup| rollup.id).collect();
    let mut days = BTreeMap::new();
    for day in &commit.days_to_file {
        let (blocks, rollups) = (Vec::new(), Vec::new());
        days.insert(*day, Manifest { format: FORMAT, day: *day, blocks, rollups });
    }
    for (meta, old) in &base.opened {
        let ids = old.blocks.iter().map(|block| block.id);
        let mut ids = ids.chain(old.rollups.iter().map(|rollup| rollup.id));
        if !days.contains_key(&old.day)
            && !ids.any(|id| removed.contains(&id) || updated.contains(&id))
        {
            continue;
        }
        let mut new = Manifest::clone(old);
        for block in new.blocks.extract_if(.., |block| removed.contains(&block.id)) {
            commit.retired.insert(block.id, Retired::new(commit.time, &block.files));
        }
        for rollup in new.rollups.extract_if(.., |rollup| removed.contains(&rollup.id)) {
            commit.retired.insert(rollup.id, Retired::new(commit.time, &rollup.files));
        }
        new.rollups.retain(|rollup| !updated.contains(&rollup.id));
        commit.removed.push(meta.id);
        days.insert(old.day, new);
    }

    for block in base.unfiled_blocks().filter(|one| one.sealed && !removed.contains(&one.id)) {
        if let Some(manifest) = days.get_mut(&block.oldest.floor(DAY)) {
            commit.filed.push(block.id);
            manifest.blocks.push(without_digests(block, commit));
        }
    }
    let unfiled = base.unfiled_rollups().iter();
    let unfiled = unfiled.filter(|one| !removed.contains(&one.id) && !updated.contains(&one.id));
    let mut staying = Vec::new();
    for rollup in unfiled.chain(&commit.rollups) {
        if let Some(manifest) = days.get_mut(&rollup.first().floor(DAY)) {
            commit.filed.push(rollup.id);
            manifest.rollups.push(rollup.clone());
        } else if updated.contains(&rollup.id) {
            staying.push(rollup.clone());
        }
    }
    commit.rollups = staying;

    let mut manifests = Vec::from_iter(days.into_values());
    manifests.retain(|manifest| !manifest.blocks.is_empty() || !manifest.rollups.is_empty());
    for manifest in &mut manifests {
        manifest.blocks.sort_by_key(|block| block.id);
        manifest.rollups.sort_by_key(|rollup| rollup.id);
    }
    manifests
}

/// Rollups have taken the place of format 1's digests.
fn without_digests(block: &Arc<BlockMeta>, commit: &mut Commit) -> Arc<BlockMeta> {
    let mut block = block.clone();
    if block.files_of(Table::Digests).next().is_some() {
        let files = &mut Arc::make_mut(&mut block).files;
        let digests = Vec::from_iter(files.extract_if(.., |file| file.table == Table::Digests));
        // Not under the block's id, which may be retired too before they are deleted.
        commit.retired.insert(BlockId::new(commit.time), Retired::new(commit.time, &digests));
    }
    block
}
