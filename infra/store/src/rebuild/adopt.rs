//! Makes a block's entry in the catalog from its files alone.

use std::sync::Arc;

use bytes::Bytes;

use crate::block::{Block, BlockMeta, FileMeta, Samples, Stage, Table};
use crate::tables::samples::SampleRequest;
use crate::{Store, StoreError, Stray, blocking, layout, tables, verify};

impl Store {
    /// `None` unless its files make a whole block, whose samples add up to its totals.
    pub async fn read_stray(&self, stray: &Stray) -> Result<Option<BlockMeta>, StoreError> {
        let mut files = Vec::new();
        for path in &stray.paths {
            let (Some(table), Some(content)) =
                (layout::table_of(path), self.objects.get(path).await?)
            else {
                return Ok(None);
            };
            files.push((FileMeta::new(table, path.clone(), &content), content));
        }
        let stray = stray.clone();
        Ok(blocking(move || describe(&stray, files)).await)
    }
}

/// No IO.
fn describe(stray: &Stray, mut files: Vec<(FileMeta, Bytes)>) -> Option<BlockMeta> {
    let content = |table: Table| {
        files.iter().find(|(file, _)| file.table == table).map(|(_, content)| content.clone())
    };
    let frames = tables::frames::read(content(Table::Frames)?).ok()?;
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
    let count = samples.iter().map(|samples| samples.rows.len() as u64).sum();
    let block = Block {
        service: first.origin.service.clone(),
        hour: first.time.hour(),
        tree,
        profiles: profiles.rows.clone(),
        samples,
        originals: Vec::new(),
    };
    let mut meta = block.meta(stray.id, Stage { sealed: !stray.is_fresh(), level: 0 }, count);
    // Its rows hold the numbers of the catalog that was lost.
    meta.commit = None;
    for (mut file, _) in files {
        if let Some(number) = layout::digest_number(&file.path) {
            let same_name = meta.types.chunk_by(|a, b| a.name == b.name).nth(number)?;
            file.type_name = Some(same_name[0].name.clone());
        }
        meta.files.push(file);
    }
    verify::adds_up(&meta, &block).ok()?;
    Some(meta)
}
