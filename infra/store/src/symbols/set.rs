//! What the catalog records about symbols. No IO.

use std::collections::BTreeMap;
use std::sync::Arc;

use flamelake_api::symbols::StoredSymbols;
use flamelake_model::UnixNanos;
use flamelake_model::symbols::Richness;
use serde::{Deserialize, Serialize};

use crate::block::{BlockId, BlockMeta, FileMeta};

/// Stands for a build id in a block's entry. Two ids that share one only cause needless reading.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct IdHash(u32);

impl IdHash {
    pub fn of(build_id: &str) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64(build_id.as_bytes()) as u32)
    }
}

/// One binary's table. The file's own index repeats all but the time.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SymbolsMeta {
    pub id: BlockId,
    pub name: String,
    /// Best first.
    pub build_ids: Vec<String>,
    pub richness: Richness,
    pub uploaded: UnixNanos,
    pub file: FileMeta,
    pub index_offset: u64,
}

impl SymbolsMeta {
    pub fn hashes(&self) -> impl Iterator<Item = IdHash> {
        self.build_ids.iter().map(|id| IdHash::of(id))
    }

    /// Whether it may name some of the block's frames.
    pub fn bears_on(&self, block: &BlockMeta) -> bool {
        block.unnamed.as_ref().is_none_or(|all| self.hashes().any(|hash| all.contains(&hash)))
    }

    pub fn describe(&self) -> StoredSymbols {
        let Self { name, build_ids: ids, richness, uploaded, file, .. } = self.clone();
        StoredSymbols { name, ids, richness, bytes: file.bytes, uploaded }
    }
}

/// Cheap to clone.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<Arc<SymbolsMeta>>", into = "Vec<Arc<SymbolsMeta>>")]
pub struct SymbolSet {
    all: Arc<BTreeMap<BlockId, Arc<SymbolsMeta>>>,
    by_hash: Arc<BTreeMap<IdHash, Vec<BlockId>>>,
}

impl From<Vec<Arc<SymbolsMeta>>> for SymbolSet {
    fn from(list: Vec<Arc<SymbolsMeta>>) -> Self {
        let all = BTreeMap::from_iter(list.into_iter().map(|meta| (meta.id, meta)));
        let mut by_hash: BTreeMap<IdHash, Vec<BlockId>> = BTreeMap::new();
        for meta in all.values() {
            meta.hashes().for_each(|hash| by_hash.entry(hash).or_default().push(meta.id));
        }
        Self { all: all.into(), by_hash: by_hash.into() }
    }
}

impl From<SymbolSet> for Vec<Arc<SymbolsMeta>> {
    fn from(set: SymbolSet) -> Self {
        set.iter().cloned().collect()
    }
}

impl SymbolSet {
    /// Oldest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Arc<SymbolsMeta>> + ExactSizeIterator {
        self.all.values()
    }

    pub fn get(&self, id: BlockId) -> Option<&Arc<SymbolsMeta>> {
        self.all.get(&id)
    }

    pub fn of_build(&self, build_id: &str) -> Option<&Arc<SymbolsMeta>> {
        let alike = self.by_hash.get(&IdHash::of(build_id))?.iter().map(|id| &self.all[id]);
        alike.into_iter().find(|meta| meta.build_ids.iter().any(|own| own == build_id))
    }

    /// Those that may name some of the block's frames, in order.
    pub fn ids_for(&self, block: &BlockMeta) -> Vec<BlockId> {
        let Some(hashes) = &block.unnamed else { return self.all.keys().copied().collect() };
        let found = hashes.iter().filter_map(|hash| self.by_hash.get(hash)).flatten();
        let mut ids = Vec::from_iter(found.copied());
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    /// Just those that these blocks need.
    pub fn narrowed_to<'a>(&self, blocks: impl IntoIterator<Item = &'a BlockMeta>) -> Self {
        let ids = blocks.into_iter().flat_map(|block| self.ids_for(block));
        Vec::from_iter(ids.map(|id| self.all[&id].clone())).into()
    }

    pub fn bytes(&self) -> u64 {
        self.iter().map(|meta| meta.file.bytes).sum()
    }
}
