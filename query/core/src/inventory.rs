//! What a store holds: its size, services, types and original files.

use std::collections::{BTreeMap, BTreeSet};

use flamelake_api::QueryError;
use flamelake_api::query::AsOf;
use flamelake_api::status::{ServiceStatus, Status};
use flamelake_model::record::Original;
use flamelake_model::{ProfileId, UnixNanos};
use flamelake_store::block::{BlockMeta, Table};
use flamelake_store::catalog::State;

use crate::Snapshot;
use crate::budget_notes::budget_warnings;
use crate::select::LoadedBlocks;

pub fn status(catalog: &State, now: UnixNanos) -> Status {
    let mut services: BTreeMap<&str, ServiceStatus> = BTreeMap::new();
    for block in catalog.blocks() {
        let service = services.entry(&block.service).or_insert_with(|| ServiceStatus {
            service: block.service.clone(),
            profiles: 0,
            failures: 0,
            stored_bytes: 0,
            oldest: block.oldest,
            newest: block.newest,
            types: BTreeSet::new(),
            newest_of_types: BTreeMap::new(),
            last_commit: 0,
        });
        service.last_commit = service.last_commit.max(block.commit.unwrap_or(0));
        service.profiles += block.profiles;
        service.failures += block.failures;
        service.stored_bytes += block.bytes();
        service.oldest = service.oldest.min(block.oldest);
        service.newest = service.newest.max(block.newest);
        for of in block.types.iter().filter(|of| of.profiles > 0) {
            service.types.insert(of.name.clone());
            let newest = service.newest_of_types.entry(of.name.clone()).or_insert(block.newest);
            *newest = block.newest.max(*newest);
        }
    }
    let sum = |of: fn(&BlockMeta) -> u64| catalog.blocks().map(|block| of(block)).sum();
    Status {
        format: catalog.format.max(1),
        commits: catalog.version,
        as_of: AsOf { commit: catalog.version, time: now }.to_string(),
        stored_bytes: catalog.stored_bytes(),
        replaced_bytes: catalog.retired_bytes(),
        fresh_blocks: sum(|block| u64::from(!block.sealed)),
        sealed_blocks: sum(|block| u64::from(block.sealed)),
        profiles: sum(|block| block.profiles),
        failures: sum(|block| block.failures),
        samples: sum(|block| block.samples),
        oldest: services.values().map(|service| service.oldest).min(),
        newest: services.values().map(|service| service.newest).max(),
        set_aside_records: catalog.set_aside_records,
        gaps: catalog.gaps.iter().cloned().collect(),
        services: services.into_values().collect(),
        history_cut_at: catalog.history_cut_at(now),
        warnings: budget_warnings(catalog, now),
    }
}

pub async fn original(snapshot: &Snapshot, id: ProfileId) -> Result<Option<Original>, QueryError> {
    let blocks =
        snapshot.catalog.blocks().filter(|block| block.files_of(Table::Originals).next().is_some());
    let blocks: Vec<_> = blocks.cloned().collect();
    let loaded = LoadedBlocks::readable(snapshot, blocks.clone()).await?;
    let Some((address, _)) = loaded.rows().find(|(_, row)| row.header.id == id) else {
        // It may be in a damaged block, and then that is the answer.
        return LoadedBlocks::new(snapshot, blocks).await.map(|_| None);
    };
    let originals = snapshot.store.blocks.originals(&loaded.blocks[address.block as usize]).await?;
    Ok(originals.into_iter().find(|(own, _)| *own == id).map(|(_, original)| original))
}
