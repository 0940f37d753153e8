//! Makes a block's or a rollup's entry in the catalog from its files alone.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use flamelake_model::TimeRange;

use crate::block::{Block, BlockId, BlockMeta, FileMeta, Samples, Stage, Table};
use crate::rollup::{Rollup, RollupMeta};
use crate::tables::samples::SampleRequest;
use crate::{Store, StoreError, Stray, blocking, layout, tables, verify};

impl Store {
    /// `None` unless its files make a whole block, whose samples add up to its totals.
    pub async fn read_stray(&self, stray: &Stray) -> Result<Option<BlockMeta>, StoreError> {
        let (Some(files), stray) = (self.files_of(stray).await?, stray.clone()) else {
            return Ok(None);
        };
        Ok(blocking(move || describe(&stray, files)).await)
    }

    /// `None` unless its files make a whole rollup. All its hours are given as history.
    pub async fn read_stray_rollup(&self, stray: &Stray) -> Result<Option<RollupMeta>, StoreError> {
        let (Some(files), id) = (self.files_of(stray).await?, stray.id) else { return Ok(None) };
        Ok(blocking(move || describe_rollup(id, files)).await)
    }

    async fn files_of(&self, stray: &Stray) -> Result<Option<Vec<(FileMeta, Bytes)>>, StoreError> {
        let mut files = Vec::new();
        for path in &stray.paths {
            let (Some(table), Some(content)) =
                (layout::table_of(path), self.objects.get(path).await?)
            else {
                return Ok(None);
            };
            files.push((FileMeta::new(table, path.clone(), &content), content));
        }
        Ok(Some(files))
    }
}

/// No IO.
fn describe_rollup(id: BlockId, files: Vec<(FileMeta, Bytes)>) -> Option<RollupMeta> {
    let (detail, _) = layout::rollup_parts(&files.first()?.0.path)?;
    let mut by_type: BTreeMap<usize, Vec<(FileMeta, Bytes)>> = BTreeMap::new();
    for (file, content) in files {
        by_type.entry(layout::rollup_parts(&file.path)?.1).or_default().push((file, content));
    }
    let mut meta = RollupMeta::empty(id, "", detail, TimeRange::ALL);
    for own in by_type.into_values() {
        let content = |table| Some(own.iter().find(|(file, _)| file.table == table)?.1.clone());
        let tree = |table| tables::function_tree::read(content(table)?).ok().map(Arc::new);
        let figures = Arc::new(tables::figures::read(content(Table::Figures)?).ok()?);
        let rollup = Rollup {
            figures,
            stacks: tree(Table::Stacks)?,
            functions: tree(Table::Functions)?,
            lines: tree(Table::Lines),
        };
        let row = &rollup.figures.streams.first()?.row;
        meta.service.clone_from(&row.header.origin.service);
        meta.history.extend(rollup.figures.rows.iter().map(|figure| figure.hour.range()));
        let type_name = Some(row.measure.name.clone());
        meta.files.extend(
            own.into_iter().map(|(file, _)| FileMeta { type_name: type_name.clone(), ..file }),
        );
        meta.describe(&row.measure.name, &rollup);
    }
    meta.history = TimeRange::joined(meta.history);
    meta.span = meta.history.iter().copied().reduce(TimeRange::spanning)?;
    meta.expired_until = Some(meta.span.end());
    Some(meta)
}

/// No IO.
fn describe(stray: &Stray, mut files: Vec<(FileMeta, Bytes)>) -> Option<BlockMeta> {
    let content = |table: Table| {
        files.iter().find(|(file, _)| file.table == table).map(|(_, content)| content.clone())
    };
    let frames = tables::frames::read(content(Table::Frames)?, Default::default()).ok()?;
    let tree = Arc::new(tables::tree::read(content(Table::Tree)?, frames).ok()?);
    let profiles = Arc::new(tables::profiles::read(content(Table::Profiles)?).ok()?);
    content(Table::Originals).map(tables::originals::read).transpose().ok()?;

    let rows = vec![true; profiles.rows.len()].into();
    let wanted = SampleRequest { profiles: profiles.clone(), rows, labels: true };
    let mut samples = Vec::new();
    for (file, content) in files.iter_mut().filter(|(file, _)| file.table == Table::Samples) {
        let nodes = tree.node_count() as u64;
        let reader = tables::samples::Reader::new(content.clone(), wanted.clone(), nodes).ok()?;
        let own: Vec<Samples> = reader.collect::<Result<_, _>>().ok()?;
        let rows = || own.iter().flat_map(|samples| &samples.rows).map(|sample| sample.row.0);
        file.profiles = Some(rows().min()?..rows().max()? + 1);
        samples.extend(own);
    }

    let first = &profiles.rows.first()?.header;
    let mut counts = vec![0; profiles.rows.len()];
    samples.iter().flat_map(|samples| &samples.rows).for_each(|sample| counts[sample.row] += 1);
    let block = Block {
        hour: first.time.hour(),
        tree,
        profiles: profiles.rows.clone(),
        samples,
        originals: Vec::new(),
    };
    let mut meta = block.meta(stray.id, Stage { sealed: !stray.is_fresh(), level: 0 }, &counts);
    // Its rows hold the numbers of the catalog that was lost.
    meta.commit = None;
    meta.files = files.into_iter().map(|(file, _)| file).collect();
    verify::adds_up(&meta, &block).ok()?;
    Some(meta)
}
