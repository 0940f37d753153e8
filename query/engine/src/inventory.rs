//! What a store holds: its size, services, types and original files.

use std::collections::{BTreeMap, BTreeSet};

use flamelake_render::units;
use flamelake_schemas::checkpoint::Gap;
use flamelake_schemas::measure::BYTES;
use flamelake_schemas::record::Original;
use flamelake_schemas::time::format_seconds;
use flamelake_schemas::{ProfileId, UnixNanos};
use flamelake_store::block::{BlockMeta, Table};
use flamelake_store::catalog::State;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::select::Loaded;
use crate::{QueryError, Scope};

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Status {
    /// The version of the stored format.
    pub format: u32,
    pub commits: u64,
    /// All live files.
    pub stored_bytes: u64,
    /// Files that a merge has replaced, which are deleted after a few minutes.
    pub replaced_bytes: u64,
    pub fresh_blocks: u64,
    pub sealed_blocks: u64,
    pub profiles: u64,
    pub failures: u64,
    pub samples: u64,
    pub oldest: Option<UnixNanos>,
    pub newest: Option<UnixNanos>,
    /// Records from the bus that could not be decoded.
    pub set_aside_records: u64,
    /// Offsets that the bus dropped before they were stored: `bus`, `partition`, `from`, `to`.
    #[schema(value_type = Vec<Object>)]
    pub gaps: Vec<Gap>,
    pub services: Vec<ServiceStatus>,
    /// Set while the budget keeps history shorter than the retention: the newest profile that it took.
    pub history_cut_at: Option<UnixNanos>,
    /// For a person: where the budget does not hold what was asked for.
    #[serde(default)]
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ServiceStatus {
    pub service: String,
    pub profiles: u64,
    pub failures: u64,
    pub stored_bytes: u64,
    pub oldest: UnixNanos,
    pub newest: UnixNanos,
    /// Those with at least one successful profile.
    pub types: BTreeSet<String>,
}

impl Status {
    pub(crate) fn of(catalog: &State, now: UnixNanos) -> Self {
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
            });
            service.profiles += block.profiles;
            service.failures += block.failures;
            service.stored_bytes += block.bytes();
            service.oldest = service.oldest.min(block.oldest);
            service.newest = service.newest.max(block.newest);
            service
                .types
                .extend(block.types.iter().filter(|of| of.profiles > 0).map(|of| of.name.clone()));
        }
        let sum = |of: fn(&BlockMeta) -> u64| catalog.blocks().map(|block| of(block)).sum();
        Self {
            format: catalog.format.max(1),
            commits: catalog.version,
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
}

pub(crate) fn history_cut_note(catalog: &State, now: UnixNanos) -> Option<String> {
    Some(format!(
        "The budget has cut history short of the retention of {}: scheduled and pushed profiles up \
         to {} are deleted. To keep more, raise the budget.",
        format_seconds(catalog.settings().retention_seconds),
        units::time(catalog.history_cut_at(now)?),
    ))
}

pub(crate) fn budget_warnings(catalog: &State, now: UnixNanos) -> Vec<String> {
    let (budget, mut warnings) = (catalog.budget(), Vec::from_iter(history_cut_note(catalog, now)));
    if budget.is_overdrawn() {
        warnings.push(format!(
            "Imports, captures and pins take {}, which is more than their share of the budget of \
             {}. They are never deleted, so the store may outgrow it. Delete some, or raise it.",
            units::amount(budget.kept_bytes as f64, BYTES),
            units::amount(catalog.settings().budget_bytes as f64, BYTES),
        ));
    }
    warnings
}

pub(crate) async fn original(scope: &Scope, id: ProfileId) -> Result<Option<Original>, QueryError> {
    let blocks =
        scope.catalog.blocks().filter(|block| block.files_of(Table::Originals).next().is_some());
    let blocks: Vec<_> = blocks.cloned().collect();
    let loaded = Loaded::readable(scope, blocks.clone()).await?;
    let Some((place, _)) = loaded.rows().find(|(_, row)| row.header.id == id) else {
        // It may be in a damaged block, and then that is the answer.
        return Loaded::new(scope, blocks).await.map(|_| None);
    };
    let originals = scope.store.blocks.originals(&loaded.blocks[place.block as usize]).await?;
    Ok(originals.into_iter().find(|(own, _)| *own == id).map(|(_, original)| original))
}
