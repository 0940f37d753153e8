//! What a store holds: its size, services, types, labels and original files.

use std::collections::{BTreeMap, BTreeSet};

use flamelake_schemas::checkpoint::Gap;
use flamelake_schemas::record::Original;
use flamelake_schemas::{ProfileId, UnixNanos};
use flamelake_store::block::{BlockMeta, Table};
use flamelake_store::catalog::State;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::query::Selection;
use crate::select::Loaded;
use crate::select::matching::{self, RowMatcher};
use crate::{QueryError, Scope};

const MAX_LABEL_VALUES: usize = 10_000;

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
    pub(crate) fn of(catalog: &State) -> Self {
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
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct LabelList {
    pub types: BTreeSet<String>,
    /// Each instance label with its values, `service` and `instance` too. At most 10,000 each.
    pub labels: BTreeMap<String, BTreeSet<String>>,
    /// Names only. A series grouped by one lists its values.
    pub sample_labels: BTreeSet<String>,
}

pub(crate) async fn labels(scope: &Scope, selection: &Selection) -> Result<LabelList, QueryError> {
    let Selection { type_name, selector, range } = selection;
    let mut blocks = matching::blocks(&scope.catalog, type_name.as_deref(), selector);
    blocks.retain(|block| block.overlaps(*range));
    let loaded = Loaded::new(scope, blocks).await?;
    let matcher = RowMatcher::new(selector, &scope.catalog);
    let rows = loaded.rows().map(|(_, row)| row).filter(|row| {
        let of_type = type_name.as_ref().is_none_or(|name| *name == row.measure.name);
        of_type
            && row.header.status.is_ok()
            && range.contains(row.header.time)
            && matcher.matches(row)
    });
    let distinct: BTreeSet<_> =
        rows.map(|row| (&row.header.origin, &row.measure.name, &row.sample_label_names)).collect();
    let mut list = LabelList::default();
    for (origin, type_name, sample_labels) in distinct {
        list.types.insert(type_name.clone());
        list.sample_labels.extend(sample_labels.iter().cloned());
        for (name, value) in origin.pairs().filter(|(_, value)| !value.is_empty()) {
            let values = list.labels.entry(name.to_owned()).or_default();
            if values.len() < MAX_LABEL_VALUES {
                values.insert(value.to_owned());
            }
        }
    }
    Ok(list)
}

pub(crate) async fn original(scope: &Scope, id: ProfileId) -> Result<Option<Original>, QueryError> {
    let blocks =
        scope.catalog.blocks().filter(|block| block.files_of(Table::Originals).next().is_some());
    let loaded = Loaded::new(scope, blocks.cloned().collect()).await?;
    let Some((place, _)) = loaded.rows().find(|(_, row)| row.header.id == id) else {
        return Ok(None);
    };
    let originals = scope.store.blocks.originals(&loaded.blocks[place.block as usize]).await?;
    Ok(originals.into_iter().find(|(own, _)| *own == id).map(|(_, original)| original))
}
