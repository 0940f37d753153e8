//! A manifest lists the sealed blocks and the rollups that start on one day. It never changes: a
//! commit that changes the day names a new one.

use std::sync::{Arc, Mutex, PoisonError};

use flamelake_model::{TimeRange, UnixNanos};
use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::budget::Sizes;
use super::holdings::{self, PackedHoldings};
use super::{State, json};
use crate::block::{BlockId, BlockMeta, FileMeta, Keep, Table};
use crate::cache::{Cache, Weighed, cache};
use crate::rollup::RollupMeta;
use crate::{Objects, StoreError, blocking, layout};

/// An entry or a file in memory, roughly.
const ENTRY_BYTES: usize = 1024;
const FILE_BYTES: usize = 256;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub format: u32,
    pub day: UnixNanos,
    /// Both by id.
    pub blocks: Vec<Arc<BlockMeta>>,
    pub rollups: Vec<Arc<RollupMeta>>,
}

impl Manifest {
    pub fn block(&self, id: BlockId) -> Option<&Arc<BlockMeta>> {
        self.blocks.binary_search_by_key(&id, |block| block.id).ok().map(|at| &self.blocks[at])
    }
}

impl Weighed for Manifest {
    fn memory_bytes(&self) -> usize {
        let files = self.blocks.iter().map(|block| block.files.len());
        let files = files.chain(self.rollups.iter().map(|rollup| rollup.files.len()));
        files.map(|files| ENTRY_BYTES + files * FILE_BYTES).sum()
    }
}

/// What the root says of a manifest: enough to know whether to read it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ManifestMeta {
    pub id: BlockId,
    pub day: UnixNanos,
    pub path: String,
    pub bytes: u64,
    pub checksum: String,
    /// The time that its entries bear on.
    pub reach: TimeRange,
    pub blocks: u64,
    pub sizes: Sizes,
    /// Among its scheduled and pushed profiles: the oldest, and the oldest whose own bytes are kept.
    pub oldest_rolling: Option<UnixNanos>,
    pub oldest_original: Option<UnixNanos>,
    pub(super) holdings: PackedHoldings,
}

impl ManifestMeta {
    fn new(id: BlockId, manifest: &Manifest, json: &[u8]) -> Self {
        let Manifest { day, blocks, rollups, .. } = manifest;
        let reaches = blocks.iter().map(|block| block.reach());
        let reaches = reaches.chain(rollups.iter().map(|rollup| rollup.reach()));
        let rolling = || blocks.iter().filter(|block| block.keep == Keep::Rolling);
        let with_originals =
            rolling().filter(|block| block.files_of(Table::Originals).next().is_some());
        Self {
            id,
            day: *day,
            path: layout::manifest(*day, id),
            bytes: json.len() as u64,
            checksum: FileMeta::checksum_of(json),
            reach: reaches.fold(TimeRange::day_of(*day), TimeRange::spanning),
            blocks: blocks.len() as u64,
            sizes: Sizes::of(blocks.iter(), rollups),
            oldest_rolling: rolling().map(|block| block.oldest).min(),
            oldest_original: with_originals.map(|block| block.oldest).min(),
            holdings: PackedHoldings::new(holdings::of(blocks.iter(), rollups.iter())),
        }
    }
}

pub(super) struct Manifests {
    objects: Objects,
    decoded: Cache<BlockId, Manifest>,
    /// The last that this process wrote of each day. After a conflict it is as a rule still right.
    /// Writing it again would lose the next race too.
    written: Mutex<HashMap<UnixNanos, Written>>,
}

struct Written {
    meta: Arc<ManifestMeta>,
    /// The manifest that it was to replace.
    replaced: Option<BlockId>,
}

impl Manifests {
    pub fn new(objects: Objects) -> Self {
        Self { objects, decoded: cache(), written: Mutex::default() }
    }

    pub fn size_cache(&self, bytes: u64) {
        self.decoded.set_capacity(bytes);
    }

    pub async fn read(&self, meta: &ManifestMeta) -> Result<Arc<Manifest>, StoreError> {
        let read = async {
            let path = meta.path.clone();
            let json = self.objects.get(&path).await?;
            let json = json.ok_or_else(|| StoreError::damaged(&path, "it is missing"))?;
            if FileMeta::checksum_of(&json) != meta.checksum {
                return Err(StoreError::damaged(&path, "its checksum is not the catalog's"));
            }
            blocking(move || json::decode(&path, &json)).await
        };
        self.decoded.get_or_insert_async(&meta.id, read).await
    }

    pub async fn read_all(
        &self,
        wanted: impl Iterator<Item = &Arc<ManifestMeta>>,
    ) -> Result<Vec<(Arc<ManifestMeta>, Arc<Manifest>)>, StoreError> {
        let mut reads = Vec::new();
        for meta in wanted {
            reads.push(async move { Ok((meta.clone(), self.read(meta).await?)) });
        }
        stream::iter(reads).buffered(self.objects.parallel_requests()).try_collect().await
    }

    /// It counts only once a commit on top of `root` names it.
    pub async fn write(
        &self,
        root: &State,
        manifest: Manifest,
        now: UnixNanos,
    ) -> Result<Arc<ManifestMeta>, StoreError> {
        let (day, json) = (manifest.day, json::encode(layout::MANIFESTS, &manifest)?);
        let meta = Arc::new(ManifestMeta::new(root.new_block_id(now), &manifest, &json));
        let replaced = root.manifests.iter().find(|old| old.day == day).map(|old| old.id);
        let written = || self.written.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(last) = written().get(&day)
            && (last.replaced, &last.meta.checksum) == (replaced, &meta.checksum)
            && root.accepts(last.meta.id)
        {
            return Ok(last.meta.clone());
        }
        self.objects.create(&meta.path, json.into()).await?;
        self.decoded.insert(meta.id, Arc::new(manifest));
        written().insert(day, Written { meta: meta.clone(), replaced });
        Ok(meta)
    }

    /// Once a commit has named them, they are never named anew.
    pub fn note_committed(&self, manifests: &[Arc<ManifestMeta>]) {
        let mut written = self.written.lock().unwrap_or_else(PoisonError::into_inner);
        for manifest in manifests {
            written.remove(&manifest.day);
        }
    }
}
