//! Finds the hours of rollups that a commit makes wrong. They stop counting in that same commit, and
//! queries read samples until an ingester has rolled them up again. No IO.

use std::sync::Arc;

use super::{Commit, Listing};
use crate::block::{BlockMeta, Keep};
use crate::rollup::RollupMeta;

/// The blocks with which profiles come or go. Imports are in no rollup.
pub(super) fn changed_blocks(base: &Listing, commit: &Commit) -> Vec<Arc<BlockMeta>> {
    let mut changed = Vec::from_iter(commit.added.iter().filter(|block| block.commit.is_none()));
    if !commit.spares_rollups {
        changed.extend(commit.removed.iter().filter_map(|id| base.block(*id)));
    }
    changed.into_iter().filter(|block| block.keep != Keep::Import).cloned().collect()
}

/// The blocks whose frames may get other names.
fn renamed_blocks(base: &Listing, commit: &Commit) -> Vec<Arc<BlockMeta>> {
    let mut renamed = Vec::new();
    for symbols in base.changed_symbols(commit) {
        let is_renamed =
            |block: &&Arc<BlockMeta>| block.keep != Keep::Import && symbols.bears_on(block);
        renamed.extend(base.blocks().filter(is_renamed).cloned());
    }
    renamed
}

/// The new entries of the rollups that change.
pub(super) fn rollups(
    base: &Listing,
    changed: &[Arc<BlockMeta>],
    commit: &Commit,
) -> Vec<Arc<RollupMeta>> {
    let is_decided = |rollup: &RollupMeta| {
        commit.removed.contains(&rollup.id) || commit.rollups.iter().any(|own| own.id == rollup.id)
    };
    let renamed = renamed_blocks(base, commit);
    let mut outdated = Vec::new();
    for old in base.rollups() {
        let mut new = None;
        let is_own = |block: &&Arc<BlockMeta>| block.has_service(&old.service);
        for block in changed.iter().chain(&renamed).filter(is_own) {
            for hour in old.live.keys().filter(|hour| old.depends_on(**hour, block)) {
                new.get_or_insert_with(|| RollupMeta::clone(old)).drop_hour(*hour);
            }
        }
        for block in changed.iter().filter(is_own) {
            let is_new = block.keep == Keep::Rolling && !commit.removed.contains(&block.id);
            if is_new && old.has_history(block.hour()) && !old.late.contains(&block.hour()) {
                new.get_or_insert_with(|| RollupMeta::clone(old)).late.insert(block.hour());
            }
        }
        outdated.extend(new.filter(|new| !is_decided(new)).map(Arc::new));
    }
    outdated
}
