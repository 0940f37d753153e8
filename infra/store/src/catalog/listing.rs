//! The root of the catalog with some of its manifests. No IO.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::Arc;

use flamelake_model::labels::SERVICE;
use flamelake_model::pin::Pin;
use flamelake_model::{Selector, TimeRange};

use super::State;
use super::manifest::{Manifest, ManifestMeta};
use crate::block::{BlockId, BlockMeta};
use crate::rollup::RollupMeta;

/// Which manifests to read. By default none.
#[derive(Debug, Clone, Default)]
pub struct Reach {
    windows: Vec<TimeRange>,
    kept: bool,
    pinned: bool,
    /// Leaves out the days that have nothing but history.
    only_blocks: bool,
}

impl Reach {
    /// All that bears on this window, the neighbours of its profiles included.
    pub fn of(window: TimeRange) -> Self {
        Self::default().and(window)
    }

    pub fn everything() -> Self {
        Self::of(TimeRange::ALL)
    }

    /// As [`Self::of`], for one who does not look at rollups.
    pub fn blocks_in(window: TimeRange) -> Self {
        Self::of(window).only_blocks()
    }

    pub(crate) fn only_blocks(self) -> Self {
        Self { only_blocks: true, ..self }
    }

    /// All that a pin holds, which is all that the budget needs.
    pub fn pinned() -> Self {
        Self { pinned: true, ..Self::default() }
    }

    /// Every import and capture, and all that a pin holds.
    pub fn kept() -> Self {
        Self::default().and_kept()
    }

    pub fn and(mut self, window: TimeRange) -> Self {
        self.windows.push(window);
        self
    }

    pub fn and_kept(self) -> Self {
        Self { kept: true, pinned: true, ..self }
    }

    pub(super) fn wants(&self, manifest: &ManifestMeta, root: &State) -> bool {
        let ManifestMeta { reach, sizes, blocks, .. } = manifest;
        if self.only_blocks && *blocks == 0 {
            return false;
        }
        let is_pinned = |pin: &Pin| *blocks > 0 && pin.from < reach.end() && reach.start() < pin.to;
        self.windows.iter().any(|window| window.overlaps(*reach))
            || (self.kept && sizes.captures + sizes.imports > 0)
            || (self.pinned && root.pins.values().any(is_pinned))
    }
}

/// Has all the blocks and rollups within the [`Reach`] that it was opened with, and maybe others.
#[derive(Clone, Default)]
pub struct Listing {
    root: Arc<State>,
    pub(super) opened: Vec<(Arc<ManifestMeta>, Arc<Manifest>)>,
}

impl Deref for Listing {
    type Target = State;

    fn deref(&self) -> &State {
        &self.root
    }
}

impl Listing {
    pub(super) fn new(root: Arc<State>, opened: Vec<(Arc<ManifestMeta>, Arc<Manifest>)>) -> Self {
        Self { root, opened }
    }

    /// As if the store held just these blocks.
    pub(crate) fn with_only(&self, blocks: impl Iterator<Item = Arc<BlockMeta>>) -> Self {
        let root = State {
            blocks: blocks.map(|block| (block.id, block)).collect(),
            manifests: Vec::new(),
            holdings: Default::default(),
            ..State::clone(&self.root)
        };
        Self::new(Arc::new(root), Vec::new())
    }

    pub fn root(&self) -> &Arc<State> {
        &self.root
    }

    /// `other` has the same root.
    pub(super) fn joined(&self, mut other: Self) -> Self {
        other.opened.extend(self.opened.iter().cloned());
        other.opened.sort_by_key(|(meta, _)| meta.day);
        other.opened.dedup_by_key(|(meta, _)| meta.day);
        other
    }

    /// Day by day, and then those that are not filed yet.
    pub fn blocks(&self) -> impl DoubleEndedIterator<Item = &Arc<BlockMeta>> + Clone {
        let filed = self.opened.iter().flat_map(|(_, manifest)| &manifest.blocks);
        filed.chain(self.root.blocks.values())
    }

    pub fn rollups(&self) -> impl Iterator<Item = &Arc<RollupMeta>> + Clone {
        self.opened.iter().flat_map(|(_, manifest)| &manifest.rollups).chain(&self.root.rollups)
    }

    pub fn block(&self, id: BlockId) -> Option<&Arc<BlockMeta>> {
        let mut filed = self.opened.iter().filter_map(|(_, manifest)| manifest.block(id));
        self.root.blocks.get(&id).or_else(|| filed.next())
    }

    pub fn rollup(&self, id: BlockId) -> Option<&Arc<RollupMeta>> {
        self.rollups().find(|rollup| rollup.id == id)
    }

    /// Whether this block, rollup or manifest is live, or was until lately.
    pub fn has_committed(&self, id: BlockId) -> bool {
        self.retired.contains_key(&id)
            || self.block(id).is_some()
            || self.rollup(id).is_some()
            || self.manifests.iter().any(|manifest| manifest.id == id)
    }

    /// The blocks that a query of this pin could read.
    pub fn held_by(&self, pin: &Pin) -> impl Iterator<Item = &Arc<BlockMeta>> + use<'_> {
        // One that cannot be read keeps more, not less.
        let mut matchers = pin.select.parse::<Selector>().unwrap_or_default().matchers;
        matchers.retain(|matcher| matcher.name == SERVICE);
        let (from, to) = (pin.from, pin.to);
        self.blocks().filter(move |block| {
            block.oldest < to
                && from <= block.newest + block.hold()
                && block.services().any(|own| matchers.iter().all(|matcher| matcher.matches(own)))
        })
    }

    pub fn pinned(&self) -> BTreeSet<BlockId> {
        self.pins.values().flat_map(|pin| self.held_by(pin)).map(|block| block.id).collect()
    }
}
