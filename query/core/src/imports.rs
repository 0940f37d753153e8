//! Lists imported files, with their names.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use flamelake_api::QueryError;
use flamelake_api::imports::{ImportList, ImportedFile, ImportedType};
use flamelake_model::ProfileId;
use flamelake_store::block::{Keep, ProfileRow};
use flamelake_store::catalog::Reach;

use crate::Snapshot;
use flamelake_store::weighing::{LoadedBlocks, RowAddress};

/// Without `ids`, all of them.
pub async fn list(
    snapshot: &Snapshot,
    ids: &BTreeSet<ProfileId>,
    limit: usize,
) -> Result<ImportList, QueryError> {
    let listing = snapshot.open(&Reach::kept()).await?;
    let blocks = listing.blocks().filter(|block| block.keep == Keep::Import);
    let loaded = LoadedBlocks::new(&snapshot.store, blocks.cloned().collect()).await?;
    let mut files: BTreeMap<ProfileId, Vec<RowAddress>> = BTreeMap::new();
    for (address, row) in loaded.rows() {
        if ids.is_empty() || ids.contains(&row.header.id) {
            files.entry(row.header.id).or_default().push(address);
        }
    }
    let mut files = Vec::from_iter(files.into_values());
    files.sort_by_key(|rows| Reverse((loaded.commit_of(rows[0]), loaded.row(rows[0]).header.time)));

    let mut list = ImportList { count: files.len(), imports: Vec::new() };
    for rows in files.into_iter().take(limit) {
        let header = &loaded.row(rows[0]).header;
        let names =
            snapshot.store.blocks.file_names(&loaded.blocks[rows[0].block as usize]).await?;
        list.imports.push(ImportedFile {
            profile_id: header.id.to_string(),
            name: names.0.get(&header.id).cloned().unwrap_or_default(),
            service: header.origin.service.clone(),
            instance: header.origin.instance.clone(),
            time: header.time,
            time_substituted: header.time_substituted,
            types: rows.iter().map(|address| type_of(loaded.row(*address))).collect(),
        });
    }
    Ok(list)
}

fn type_of(ProfileRow { measure, total, .. }: &ProfileRow) -> ImportedType {
    ImportedType {
        name: measure.name.clone(),
        unit: measure.unit.clone(),
        kind: measure.kind,
        total: *total,
    }
}
