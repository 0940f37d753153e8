//! Looks addresses up in stored tables. It fetches only the chunks that hold them.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use flamelake_model::{Address, Frame, FrameId, Function};
use flamelake_symbols::table::Index;
use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt, stream};

use super::{SymbolSet, SymbolsMeta};
use crate::block::BlockId;
use crate::cache::{Cache, Weighed, cache};
use crate::{Objects, StoreError, blocking};

type Names = HashMap<FrameId, Vec<Frame>>;

impl Weighed for Index {
    fn memory_bytes(&self) -> usize {
        1024 + 16 * self.chunk_count()
    }
}

impl Weighed for Bytes {
    fn memory_bytes(&self) -> usize {
        128 + self.len()
    }
}

pub(crate) struct SymbolTables {
    objects: Objects,
    indexes: Cache<BlockId, Index>,
    /// Still packed, which takes a tenth of the room.
    chunks: Cache<(BlockId, usize), Bytes>,
}

impl SymbolTables {
    pub fn new(objects: Objects) -> Self {
        Self { objects, indexes: cache(), chunks: cache() }
    }

    pub fn size_caches(&self, bytes: u64) {
        self.indexes.set_capacity(bytes / 8);
        self.chunks.set_capacity(bytes - bytes / 8);
    }

    pub async fn index(&self, meta: &SymbolsMeta) -> Result<Arc<Index>, StoreError> {
        let read = async {
            let (path, tail) = (&meta.file.path, meta.index_offset..meta.file.bytes);
            let tail = self.objects.get_ranges(path, &[tail]).await?.concat();
            Index::read(&tail).map(Arc::new).map_err(|error| StoreError::damaged(path, error))
        };
        self.indexes.get_or_insert_async(&meta.id, read).await
    }

    /// For each of these frames that the symbols can name: its frames, outermost first.
    pub async fn names(&self, frames: &[Frame], symbols: &SymbolSet) -> Result<Names, StoreError> {
        let mut by_build: BTreeMap<&str, Vec<(FrameId, &Arc<Function>)>> = BTreeMap::new();
        for (id, frame) in FrameId::enumerate(frames) {
            if let Some(address) = &frame.function.address {
                by_build.entry(&address.build_id).or_default().push((id, &frame.function));
            }
        }
        let mut lookups = Vec::new();
        for (build_id, functions) in by_build {
            lookups.extend(symbols.of_build(build_id).map(|meta| self.look_up(meta, functions)));
        }
        let found = stream::iter(lookups).buffer_unordered(self.objects.parallel_requests());
        Ok(found.try_collect::<Vec<Names>>().await?.into_iter().flatten().collect())
    }

    async fn look_up(
        &self,
        meta: &SymbolsMeta,
        functions: Vec<(FrameId, &Arc<Function>)>,
    ) -> Result<Names, StoreError> {
        let index = self.index(meta).await?;
        let mut by_chunk: BTreeMap<usize, Vec<(FrameId, u64, Arc<Function>)>> = BTreeMap::new();
        for (id, function) in functions {
            if let Some(Address { offset, base, .. }) = function.address
                && let Some(address) = index.layout.virtual_address(offset, base)
                && let Some(chunk) = index.chunk_of(address)
            {
                by_chunk.entry(chunk).or_default().push((id, address, function.clone()));
            }
        }
        let (mut packed, mut missing) = (Vec::new(), Vec::new());
        for &chunk in by_chunk.keys() {
            match self.chunks.get(&(meta.id, chunk)) {
                Some(bytes) => packed.push((chunk, bytes)),
                None => missing.push(chunk),
            }
        }
        if !missing.is_empty() {
            let ranges = Vec::from_iter(missing.iter().map(|chunk| index.chunk_bytes(*chunk)));
            let fetched = self.objects.get_ranges(&meta.file.path, &ranges).await?;
            for (chunk, bytes) in missing.into_iter().zip(fetched.into_iter().map(Arc::new)) {
                self.chunks.insert((meta.id, chunk), bytes.clone());
                packed.push((chunk, bytes));
            }
        }
        let read = move || {
            let mut names = Names::default();
            for (number, bytes) in packed {
                let mut chunk = index.read_chunk(number, &bytes)?;
                for (id, address, function) in &by_chunk[&number] {
                    let frames = function
                        .address
                        .as_ref()
                        .and_then(|stored| chunk.frames_at(*address, stored));
                    names.extend(frames.map(|frames| (*id, frames)));
                }
            }
            Ok::<_, flamelake_symbols::SymbolError>(names)
        };
        blocking(read).await.map_err(|error| StoreError::damaged(&meta.file.path, error))
    }
}
