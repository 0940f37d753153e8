//! What a store holds: its size, services, types and original files.

use std::collections::BTreeSet;

use flamelake_api::QueryError;
use flamelake_api::query::AsOf;
use flamelake_api::status::{ServiceStatus, Status};
use flamelake_model::record::Original;
use flamelake_model::{ProfileId, TimeRange, UnixNanos};
use flamelake_store::block::Table;
use flamelake_store::catalog::holdings::{Holding, Sampled};
use flamelake_store::catalog::{Listing, Reach};

use crate::Snapshot;
use crate::budget_notes::budget_warnings;
use flamelake_store::weighing::LoadedBlocks;

fn service_status(service: &str, holding: &Holding) -> Option<ServiceStatus> {
    let Holding { names, bytes, sampled, history } = holding;
    let count = |of: fn(&Sampled) -> u64| sampled.as_ref().map_or(0, of);
    let times = sampled.as_ref().map(|own| (own.oldest, own.newest));
    let (oldest, newest) = times.or(history.map(|hours| (hours.start(), hours.end())))?;
    let types = names.types.iter().filter(|(_, has_success)| **has_success);
    let types = BTreeSet::from_iter(types.map(|(name, _)| name.clone()));
    let newest_of = |name: &String| {
        let own = sampled.as_ref().and_then(|own| own.newest_of_types.get(name).copied());
        Some((name.clone(), own.or(history.map(TimeRange::end))?))
    };
    Some(ServiceStatus {
        service: service.to_owned(),
        profiles: count(|own| own.profiles),
        failures: count(|own| own.failures),
        stored_bytes: *bytes,
        oldest,
        newest,
        history_from: history.map(TimeRange::start),
        history_to: history.map(TimeRange::end),
        newest_of_types: types.iter().filter_map(newest_of).collect(),
        types,
        last_commit: count(|own| own.last_commit),
    })
}

/// `catalog` lists what is pinned.
pub fn status(catalog: &Listing, now: UnixNanos) -> Status {
    let holdings = catalog.holdings();
    let sampled = || holdings.values().filter_map(|own| own.sampled.as_ref());
    let history = holdings.values().filter_map(|own| own.history).reduce(TimeRange::spanning);
    let fresh_blocks = catalog.unfiled_blocks().filter(|block| !block.sealed).count() as u64;
    Status {
        format: catalog.format.max(1),
        commits: catalog.version,
        as_of: AsOf { commit: catalog.version, time: now }.to_string(),
        stored_bytes: catalog.stored_bytes(),
        replaced_bytes: catalog.retired_bytes(),
        fresh_blocks,
        sealed_blocks: sampled().map(|own| own.blocks).sum::<u64>() - fresh_blocks,
        profiles: sampled().map(|own| own.profiles).sum(),
        failures: sampled().map(|own| own.failures).sum(),
        samples: sampled().map(|own| own.samples).sum(),
        oldest: sampled().map(|own| own.oldest).min(),
        newest: sampled().map(|own| own.newest).max(),
        history_from: history.map(TimeRange::start),
        history_to: history.map(TimeRange::end),
        set_aside_records: catalog.set_aside_records,
        gaps: catalog.gaps.iter().cloned().collect(),
        services: holdings
            .iter()
            .filter_map(|(service, own)| service_status(service, own))
            .collect(),
        history_cut_at: catalog.retention_cut_at(now),
        warnings: budget_warnings(catalog, now),
    }
}

pub async fn original(snapshot: &Snapshot, id: ProfileId) -> Result<Option<Original>, QueryError> {
    let mut reach = Reach::kept();
    for manifest in snapshot.catalog.manifests.iter().filter(|one| one.oldest_original.is_some()) {
        reach = reach.and(TimeRange::day_of(manifest.day));
    }
    let listing = snapshot.open(&reach).await?;
    let blocks = listing.blocks().filter(|block| block.files_of(Table::Originals).next().is_some());
    let blocks: Vec<_> = blocks.cloned().collect();
    let loaded = LoadedBlocks::readable(&snapshot.store, blocks.clone()).await?;
    let Some((address, _)) = loaded.rows().find(|(_, row)| row.header.id == id) else {
        // It may be in a damaged block, and then that is the answer.
        LoadedBlocks::new(&snapshot.store, blocks).await?;
        return Ok(None);
    };
    let originals = snapshot.store.blocks.originals(&loaded.blocks[address.block as usize]).await?;
    Ok(originals.into_iter().find(|(own, _)| *own == id).map(|(_, original)| original))
}
