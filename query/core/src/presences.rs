//! Which releases of a service ran in a window.

use std::collections::BTreeMap;

use flamelake_api::QueryError;
use flamelake_api::watch::{Presence, VERSION_LABELS};
use flamelake_model::TimeRange;
use flamelake_model::labels::TENANT;
use flamelake_model::watch::Subject;
use flamelake_store::block::Keep;
use flamelake_store::weighing::LoadedBlocks;

use crate::Snapshot;

/// Of scheduled and pushed profiles. It reads no samples.
pub async fn of(
    snapshot: &Snapshot,
    service: &str,
    window: TimeRange,
) -> Result<Vec<Presence>, QueryError> {
    let listing = snapshot.list_blocks(window).await?;
    let blocks = listing.blocks().filter(|block| {
        block.keep == Keep::Rolling
            && block.overlaps(window)
            && block.services().any(|own| own == service)
    });
    let blocks = Vec::from_iter(blocks.cloned());
    snapshot.reserve_rows(&blocks)?;
    let loaded = LoadedBlocks::readable(&snapshot.store, blocks).await?;

    let mut all = BTreeMap::new();
    for (_, row) in loaded.rows() {
        let (origin, time) = (&row.header.origin, row.header.time);
        if !window.contains(time) || origin.service != service || !row.header.status.is_ok() {
            continue;
        }
        let version = VERSION_LABELS.into_iter().find_map(|name| Some((name, origin.get(name)?)));
        let (cluster, tenant) = (origin.cluster(), origin.get(TENANT).unwrap_or_default());
        let build_id = row.build_id.as_ref().map(|id| id.as_str());
        let key = (cluster, tenant, version, build_id, &row.measure.name);
        let (first, last) = all.entry(key).or_insert((time, time));
        (*first, *last) = (time.min(*first), time.max(*last));
    }
    let mut presences = Vec::new();
    for ((cluster, tenant, version, build_id, type_name), (first, last)) in all {
        presences.push(Presence {
            subject: Subject {
                service: service.into(),
                cluster: cluster.into(),
                tenant: tenant.into(),
            },
            version: version.map(|(name, value)| (name, value.to_owned())),
            build_id: build_id.map(str::to_owned),
            type_name: type_name.clone(),
            first,
            last,
        });
    }
    Ok(presences)
}
