//! Reads and writes block files. They never change, so what is decoded is cached.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use flamelake_model::record::Original;
use flamelake_model::{AddressBase, Frame, ProfileId, Tree};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use crate::block::{Block, BlockId, BlockMeta, FileMeta, ProfileRow, RowId, Samples, Table};
use crate::cache::{Cache, CacheSizes, Weighed, cache};
use crate::catalog::State;
use crate::rollup::FunctionTree;
use crate::symbols::{NamedTree, SymbolSet, SymbolTables, nameable};
use crate::tables::profiles::Profiles;
use crate::tables::samples::SampleRequest;
use crate::tables::{self, TableError};
use crate::{Objects, StoreError, blocking};

/// Of a block's original files.
pub struct FileNames(pub BTreeMap<ProfileId, String>);

impl Weighed for FileNames {
    fn memory_bytes(&self) -> usize {
        self.0.values().map(|name| name.len() + size_of::<(ProfileId, String)>()).sum()
    }
}

pub struct Blocks {
    objects: Objects,
    trees: Cache<TreeKey, NamedTree>,
    pub(crate) symbol_tables: SymbolTables,
    profiles: Cache<BlockId, Profiles>,
    function_trees: Cache<FunctionTreeKey, FunctionTree>,
    file_names: Cache<BlockId, FileNames>,
    /// The catalog's last removal.
    forgotten_at: AtomicU64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct TreeKey {
    block: BlockId,
    /// Those that may name its frames.
    symbols: Vec<BlockId>,
}

impl TreeKey {
    fn new(block: &BlockMeta, symbols: &SymbolSet) -> Self {
        Self { block: block.id, symbols: symbols.ids_for(block) }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct FunctionTreeKey {
    tree: TreeKey,
    type_name: String,
    /// Positions among the block's files. `None` for all its samples.
    files: Option<Vec<usize>>,
}

/// The whole file, checked: Parquet alone would decode many damaged pages into other numbers.
pub(crate) async fn fetch(objects: &Objects, file: &FileMeta) -> Result<Bytes, StoreError> {
    match objects.get(&file.path).await? {
        None => Err(StoreError::damaged(&file.path, "it is missing")),
        Some(bytes) if FileMeta::checksum_of(&bytes) == file.checksum => Ok(bytes),
        Some(_) => Err(StoreError::damaged(&file.path, "its checksum is not the catalog's")),
    }
}

impl Blocks {
    pub(crate) fn new(objects: Objects) -> Self {
        Self {
            symbol_tables: SymbolTables::new(objects.clone()),
            objects,
            trees: cache(),
            profiles: cache(),
            function_trees: cache(),
            file_names: cache(),
            forgotten_at: AtomicU64::new(0),
        }
    }

    pub(crate) async fn fetch(&self, file: &FileMeta) -> Result<Bytes, StoreError> {
        fetch(&self.objects, file).await
    }

    pub(crate) fn size_caches(&self, sizes: CacheSizes) {
        self.trees.set_capacity(sizes.block_trees);
        self.profiles.set_capacity(sizes.profiles);
        self.function_trees.set_capacity(sizes.block_function_trees);
        self.file_names.set_capacity(sizes.file_names);
        self.symbol_tables.size_caches(sizes.symbols);
    }

    pub(crate) fn forget_retired(&self, state: &State) {
        if self.forgotten_at.fetch_max(state.last_removal, Ordering::Relaxed) < state.last_removal {
            let is_live = |id: &BlockId| !state.retired.contains_key(id);
            self.trees.retain(|key, _| is_live(&key.block));
            self.profiles.retain(|id, _| is_live(id));
            self.file_names.retain(|id, _| is_live(id));
            self.function_trees.retain(|key, _| is_live(&key.tree.block));
        }
    }

    async fn fetch_table<'a>(
        &self,
        block: &'a BlockMeta,
        table: Table,
    ) -> Result<(&'a FileMeta, Bytes), StoreError> {
        let unlisted =
            || StoreError::damaged(&block.id.to_string(), format!("it has no {}", table.as_str()));
        let file = block.files_of(table).next().ok_or_else(unlisted)?;
        Ok((file, self.fetch(file).await?))
    }

    async fn decode<T: Send + 'static>(
        &self,
        block: &BlockMeta,
        table: Table,
        read: impl FnOnce(Bytes) -> Result<T, TableError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (file, bytes) = self.fetch_table(block, table).await?;
        blocking(|| read(bytes)).await.map_err(|error| StoreError::damaged(&file.path, error))
    }

    pub async fn profiles(&self, block: &BlockMeta) -> Result<Arc<Profiles>, StoreError> {
        let read = self
            .decode(block, Table::Profiles, |bytes| tables::profiles::read(bytes).map(Arc::new));
        self.profiles.get_or_insert_async(&block.id, read).await
    }

    /// In the order of `blocks`.
    pub async fn profiles_of(
        &self,
        blocks: &[Arc<BlockMeta>],
    ) -> Result<Vec<Arc<Profiles>>, StoreError> {
        let reads: Vec<_> = blocks.iter().map(|block| self.profiles(block)).collect();
        stream::iter(reads).buffered(self.objects.parallel_requests()).try_collect().await
    }

    /// Samples must be [renumbered](NamedTree::renumber) for it.
    pub async fn tree(
        &self,
        block: &BlockMeta,
        symbols: &SymbolSet,
    ) -> Result<Arc<NamedTree>, StoreError> {
        let key = TreeKey::new(block, symbols);
        self.trees.get_or_insert_async(&key, self.read_named_tree(block, symbols)).await
    }

    /// Not cached.
    pub(crate) async fn read_named_tree(
        &self,
        block: &BlockMeta,
        symbols: &SymbolSet,
    ) -> Result<Arc<NamedTree>, StoreError> {
        let stored = self.read_tree(block).await?;
        let names = self.symbol_tables.names(stored.frames(), symbols).await?;
        Ok(blocking(move || Arc::new(NamedTree::new(stored, &names))).await)
    }

    async fn frames(&self, block: &BlockMeta) -> Result<Vec<Frame>, StoreError> {
        // In format 1, the Rust SDK and samply count from where a binary is loaded. Of the senders
        // that give build ids, only they have this label.
        let is_from_load = block.sample_labels.iter().any(|name| name == "thread");
        let assumed = if is_from_load { AddressBase::Load } else { AddressBase::File };
        self.decode(block, Table::Frames, move |bytes| tables::frames::read(bytes, assumed)).await
    }

    /// The paths of the binaries in which it has frames without a name, by build id.
    pub async fn unnamed_binaries(
        &self,
        block: &BlockMeta,
    ) -> Result<BTreeMap<String, String>, StoreError> {
        let frames = self.frames(block).await?;
        Ok(nameable(&frames).map(|at| (at.build_id.clone(), at.binary.clone())).collect())
    }

    /// As it is stored. Not cached.
    async fn read_tree(&self, block: &BlockMeta) -> Result<Arc<Tree>, StoreError> {
        let frames = self.frames(block);
        let (frames, (file, bytes)) =
            futures::try_join!(frames, self.fetch_table(block, Table::Tree))?;
        let nodes = block.nodes;
        let read = move || {
            let tree = tables::tree::read(bytes, frames)?;
            (tree.node_count() as u64 == nodes)
                .then(|| Arc::new(tree))
                .ok_or(TableError::Column("node"))
        };
        blocking(read).await.map_err(|error| StoreError::damaged(&file.path, error))
    }

    /// Fetches only the files that hold a wanted row.
    pub fn samples(
        &self,
        block: &BlockMeta,
        wanted: SampleRequest,
    ) -> BoxStream<'static, Result<Samples, StoreError>> {
        let files: Vec<FileMeta> =
            block.files_of(Table::Samples).filter(|file| wanted.needs(file)).cloned().collect();
        let (objects, nodes) = (self.objects.clone(), block.nodes);
        let open = move |file: FileMeta| {
            let (objects, wanted) = (objects.clone(), wanted.clone());
            async move {
                let bytes = fetch(&objects, &file).await?;
                let damaged = move |error| StoreError::damaged(&file.path, error);
                let reader =
                    tables::samples::Reader::new(bytes, wanted, nodes).map_err(&damaged)?;
                Ok::<_, StoreError>(stream::iter(reader).map_err(damaged))
            }
        };
        stream::iter(files)
            .map(open)
            .buffered(self.objects.parallel_requests())
            .try_flatten()
            .boxed()
    }

    /// One that covers the `wanted` rows, which are all of this type. Only their files are fetched.
    pub async fn function_tree(
        &self,
        block: &BlockMeta,
        type_name: &str,
        wanted: &SampleRequest,
        symbols: &SymbolSet,
    ) -> Result<Arc<FunctionTree>, StoreError> {
        let all = FunctionTreeKey {
            tree: TreeKey::new(block, symbols),
            type_name: type_name.to_owned(),
            files: None,
        };
        if let Some(tree) = self.function_trees.get(&all) {
            return Ok(tree);
        }
        let files =
            || block.files.iter().enumerate().filter(|(_, file)| file.table == Table::Samples);
        let needed: Vec<usize> =
            files().filter(|(_, file)| wanted.needs(file)).map(|(at, _)| at).collect();
        let is_part = needed.len() < files().count();
        let key = FunctionTreeKey { files: is_part.then_some(needed), ..all };
        let build = async {
            let profiles = wanted.profiles.clone();
            let chosen = |at: &usize| key.files.as_ref().is_none_or(|files| files.contains(at));
            let mut rows = vec![false; profiles.rows.len()];
            for (_, file) in files().filter(|(at, _)| chosen(at)) {
                let held =
                    |row: &RowId| file.profiles.as_ref().is_none_or(|held| held.contains(&row.0));
                profiles.of_type(type_name).filter(held).for_each(|row| rows[row] = true);
            }
            let wanted =
                SampleRequest { profiles: profiles.clone(), rows: rows.into(), labels: false };
            let samples = self.samples(block, wanted).try_collect::<Vec<Samples>>();
            // Not kept: the tree by function takes its place.
            let tree = async {
                match self.trees.get(&key.tree) {
                    Some(tree) => Ok(tree),
                    None => self.read_named_tree(block, symbols).await,
                }
            };
            let (named, mut samples) = futures::try_join!(tree, samples)?;
            Ok(blocking(move || {
                samples.iter_mut().for_each(|samples| named.renumber(samples));
                Arc::new(FunctionTree::of_block(&named.tree, &profiles.rows, &samples))
            })
            .await)
        };
        self.function_trees.get_or_insert_async(&key, build).await
    }

    pub async fn originals(
        &self,
        block: &BlockMeta,
    ) -> Result<Vec<(ProfileId, Original)>, StoreError> {
        match block.files_of(Table::Originals).count() {
            0 => Ok(Vec::new()),
            _ => self.decode(block, Table::Originals, tables::originals::read).await,
        }
    }

    pub async fn file_names(&self, block: &BlockMeta) -> Result<Arc<FileNames>, StoreError> {
        let read = async {
            let originals = self.originals(block).await?.into_iter();
            Ok(Arc::new(FileNames(originals.map(|(id, file)| (id, file.name)).collect())))
        };
        self.file_names.get_or_insert_async(&block.id, read).await
    }

    /// The whole block, to be merged. Its tree is about to be replaced, so it is not cached.
    pub async fn load(&self, block: &BlockMeta) -> Result<Block, StoreError> {
        let profiles = self.profiles(block).await?;
        let rows = vec![true; profiles.rows.len()].into();
        let wanted = SampleRequest { profiles: profiles.clone(), rows, labels: true };
        let with_commit =
            |row: &ProfileRow| ProfileRow { commit: Some(block.commit_of(row)), ..row.clone() };
        Ok(Block {
            hour: block.hour(),
            tree: self.read_tree(block).await?,
            profiles: profiles.rows.iter().map(with_commit).collect(),
            samples: self.samples(block, wanted).try_collect().await?,
            originals: self.originals(block).await?,
        })
    }
}
