//! Reads and writes a rollup's files. They never change, so what queries decode is cached.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use flamelake_model::TimeRange;

use super::{Detail, Figures, FunctionTree, Rollup, RollupMeta};
use crate::block::{BlockId, FileMeta, Table, TypeMeta};
use crate::blocks::fetch;
use crate::cache::{Cache, CacheSizes, cache};
use crate::catalog::State;
use crate::tables::{self, TableError};
use crate::{Objects, StoreError, blocking, layout};

const ZSTD_LEVEL: i32 = 7;

pub struct Rollups {
    objects: Objects,
    figures: Cache<(BlockId, String), Figures>,
    /// By the rollup, and the file's path.
    trees: Cache<(BlockId, String), FunctionTree>,
    /// The catalog's last removal.
    forgotten_at: AtomicU64,
}

impl Rollups {
    pub(crate) fn new(objects: Objects) -> Self {
        let (figures, trees) = (cache(), cache());
        Self { objects, figures, trees, forgotten_at: AtomicU64::new(0) }
    }

    pub(crate) fn size_caches(&self, sizes: CacheSizes) {
        self.figures.set_capacity(sizes.figures);
        self.trees.set_capacity(sizes.rollup_trees);
    }

    pub(crate) fn forget_retired(&self, state: &State) {
        if self.forgotten_at.fetch_max(state.last_removal, Ordering::Relaxed) < state.last_removal {
            self.figures.retain(|(id, _), _| !state.retired.contains_key(id));
            self.trees.retain(|(id, _), _| !state.retired.contains_key(id));
        }
    }

    async fn decode<T: Send + 'static>(
        &self,
        file: &FileMeta,
        read: fn(Bytes) -> Result<T, TableError>,
    ) -> Result<Arc<T>, StoreError> {
        let bytes = fetch(&self.objects, file).await?;
        let decoded = blocking(move || read(bytes)).await;
        decoded.map(Arc::new).map_err(|error| StoreError::damaged(&file.path, error))
    }

    /// The rollup must have this type.
    pub async fn figures(
        &self,
        meta: &RollupMeta,
        type_name: &str,
    ) -> Result<Arc<Figures>, StoreError> {
        let file = file_of(meta, Table::Figures, type_name)?;
        let read = self.decode(file, tables::figures::read);
        self.figures.get_or_insert_async(&(meta.id, type_name.to_owned()), read).await
    }

    /// `table` is any but the figures.
    pub async fn tree(
        &self,
        meta: &RollupMeta,
        table: Table,
        type_name: &str,
    ) -> Result<Arc<FunctionTree>, StoreError> {
        let file = file_of(meta, table, type_name)?;
        let read = self.decode(file, tables::function_tree::read);
        self.trees.get_or_insert_async(&(meta.id, file.path.clone()), read).await
    }

    /// One whole type, to be merged. It is about to be replaced, so it is not cached.
    pub async fn load(&self, meta: &RollupMeta, type_name: &str) -> Result<Rollup, StoreError> {
        let tree = async |table| {
            self.decode(file_of(meta, table, type_name)?, tables::function_tree::read).await
        };
        let file = file_of(meta, Table::Figures, type_name)?;
        let (figures, stacks, functions) = futures::try_join!(
            self.decode(file, tables::figures::read),
            tree(Table::Stacks),
            tree(Table::Functions)
        )?;
        let columns = [stacks.columns().len(), functions.columns().len()];
        if columns != [figures.slices.len(), 2 * figures.groups.len()] {
            return Err(StoreError::damaged(&file.path, "its rollup's trees have other columns"));
        }
        let lines = match meta.file(Table::Lines, type_name) {
            Some(_) => Some(tree(Table::Lines).await?),
            None => None,
        };
        Ok(Rollup { figures, stacks, functions, lines })
    }

    /// Every damaged file of the rollup. Only a store that cannot be read at all is an error.
    pub async fn verify(&self, meta: &RollupMeta) -> Result<Vec<StoreError>, StoreError> {
        let mut faults = Vec::new();
        for type_name in meta.type_names() {
            let read = async {
                self.load(meta, type_name).await?;
                match meta.file(Table::FunctionSums, type_name) {
                    Some(file) => self.decode(file, tables::function_tree::read).await.map(drop),
                    None => Ok(()),
                }
            };
            match read.await {
                Err(fault @ StoreError::Damaged { .. }) => faults.push(fault),
                other => other?,
            }
        }
        Ok(faults)
    }
}

fn file_of<'a>(
    meta: &'a RollupMeta,
    table: Table,
    type_name: &str,
) -> Result<&'a FileMeta, StoreError> {
    meta.file(table, type_name).ok_or_else(|| {
        StoreError::damaged(
            &meta.id.to_string(),
            format!("it has no {} of {type_name}", table.as_str()),
        )
    })
}

/// A new rollup, as its types are added in the order of their names.
pub struct EncodedRollup {
    pub meta: RollupMeta,
    /// In the order of `meta.files`.
    pub contents: Vec<Bytes>,
}

impl EncodedRollup {
    /// `meta` has its hours, and no types or files yet.
    pub fn new(meta: RollupMeta) -> Self {
        Self { meta, contents: Vec::new() }
    }

    pub fn add(&mut self, type_name: &str, rollup: &Rollup) -> Result<(), StoreError> {
        let number = self.meta.type_names().count();
        let mut contents =
            vec![(Table::Figures, tables::figures::write(&rollup.figures, ZSTD_LEVEL))];
        let trees = [(Table::Stacks, &rollup.stacks), (Table::Functions, &rollup.functions)];
        for (table, tree) in
            trees.into_iter().chain(rollup.lines.as_ref().map(|lines| (Table::Lines, lines)))
        {
            contents.push((table, tables::function_tree::write(tree, ZSTD_LEVEL)));
        }
        if self.meta.detail == Detail::Daily {
            let sums = tables::function_tree::write(&rollup.function_sums(), ZSTD_LEVEL);
            contents.push((Table::FunctionSums, sums));
        }
        for (table, content) in contents {
            let path = layout::rollup(table, &self.meta, number);
            let content = content
                .map_err(|error| StoreError::Unusable(format!("cannot encode {path}: {error}")))?;
            let file = FileMeta::new(table, path, &content);
            self.meta.files.push(FileMeta { type_name: Some(type_name.to_owned()), ..file });
            self.contents.push(content);
        }
        self.meta.describe(type_name, rollup);
        Ok(())
    }
}

impl RollupMeta {
    /// Notes what one of its types holds, once that has its files.
    pub(crate) fn describe(
        &mut self,
        type_name: &str,
        Rollup { figures, stacks, functions, lines }: &Rollup,
    ) {
        for file in
            self.files.iter_mut().filter(|file| file.type_name.as_deref() == Some(type_name))
        {
            file.weight = match file.table {
                Table::Stacks => Some(stacks.weight()),
                Table::Functions => Some(functions.weight()),
                Table::Lines => lines.as_ref().map(|lines| lines.weight()),
                Table::FunctionSums => {
                    Some((functions.node_count() * (1 + 2 * figures.sum_weights().len())) as u64)
                }
                _ => Some(figures.rows.len() as u64),
            };
        }
        let mut counts = BTreeMap::new();
        for figure in &figures.rows {
            let measure = &figures.streams[figure.stream as usize].row.measure;
            let (profiles, failures) =
                counts.entry((&measure.unit, measure.kind)).or_insert((0, 0));
            *profiles += u64::from(figure.profiles);
            *failures += figure.incidents.as_ref().map_or(0, |incidents| incidents.failures);
        }
        for ((unit, kind), (profiles, failures)) in counts {
            let (name, unit) = (type_name.to_owned(), unit.clone());
            self.types.push(TypeMeta { name, unit, kind, profiles, failures });
        }
        let labels =
            figures.streams.iter().flat_map(|stream| stream.row.header.origin.labels.keys());
        self.labels =
            BTreeSet::from_iter(labels.chain(&self.labels)).into_iter().cloned().collect();
    }

    /// With no hour that counts, and no files.
    pub fn empty(id: BlockId, service: &str, detail: Detail, span: TimeRange) -> Self {
        Self {
            id,
            service: service.to_owned(),
            detail,
            span,
            live: BTreeMap::new(),
            history: Vec::new(),
            expired_until: None,
            late: BTreeSet::new(),
            has_dropped_hours: false,
            hold_seconds: 0,
            types: Vec::new(),
            labels: Vec::new(),
            sample_labels: Vec::new(),
            files: Vec::new(),
        }
    }
}
