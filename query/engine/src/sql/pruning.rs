//! Applies a `WHERE` clause before any sample is read: first to the catalog, then to `profiles`.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, BooleanArray, StringArray, TimestampNanosecondArray, UInt64Array};
use datafusion::catalog::Session;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::utils::conjunction;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use datafusion::prelude::{Expr, lit};
use flamelake_api::QueryError;
use flamelake_model::time::HOUR;
use flamelake_model::{Kind, TimeRange, UnixNanos};
use flamelake_store::block::{BlockMeta, RowId, TypeMeta};
use flamelake_store::catalog::{Listing, Reach};
use flamelake_store::rollup::RollupMeta;
use flamelake_store::weighing::weights::{self, Standing};
use flamelake_store::weighing::{LoadedBlocks, RowAddress};

use crate::Scope;
use crate::error::datafusion_error;
use crate::plan::columns::{PROFILES, weighted_profiles};

/// The rows of `profiles` that meet a `WHERE` clause.
pub struct Matches {
    pub listing: Listing,
    pub loaded: LoadedBlocks,
    /// Per block, for each of its rows.
    pub standings: Vec<Vec<Standing>>,
    pub addresses: Vec<RowAddress>,
}

fn physical(session: &dyn Session, filters: &[Expr]) -> Result<Arc<dyn PhysicalExpr>> {
    let filter = conjunction(filters.iter().cloned()).unwrap_or(lit(true));
    session.create_physical_expr(filter, &DFSchema::try_from(PROFILES.clone())?)
}

/// One service and type of a block or of a rollup.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub block: Option<&'a Arc<BlockMeta>>,
    pub rollup: Option<&'a Arc<RollupMeta>>,
    pub service: &'a str,
    pub of: &'a TypeMeta,
}

/// What is known of the rows of one entry or one manifest.
struct Bounds<'a> {
    times: (UnixNanos, UnixNanos),
    service: Option<&'a str>,
    of: Option<&'a TypeMeta>,
    /// Its kind is as `functions` has it.
    is_hourly: bool,
}

/// Those whose rows may meet all of `filters`.
fn possible<'a, T>(
    session: &dyn Session,
    filters: &[Expr],
    all: Vec<(T, Bounds<'a>)>,
) -> Result<Vec<T>> {
    let (items, bounds): (Vec<T>, Vec<Bounds<'a>>) = all.into_iter().unzip();
    let builder = PruningPredicateBuilder::new().with_file_schema(PROFILES.clone());
    let kept = match builder.build(physical(session, filters)?) {
        Some(predicate) if !items.is_empty() => predicate.prune(&Statistics(bounds))?,
        _ => vec![true; items.len()],
    };
    Ok(items.into_iter().zip(kept).filter(|(_, kept)| *kept).map(|(item, _)| item).collect())
}

/// With the days that may meet all of `filters`, and their neighbours.
pub async fn listing(session: &dyn Session, scope: &Scope, filters: &[Expr]) -> Result<Listing> {
    let filed = scope.catalog.manifests.iter().map(|manifest| manifest.reach);
    let unfiled = scope.catalog.unfiled_blocks().map(|block| block.reach().widened(HOUR));
    let bounds = |time: TimeRange| {
        (
            time,
            Bounds { times: (time.start(), time.end()), service: None, of: None, is_hourly: false },
        )
    };
    let times = filed.chain(TimeRange::joined(unfiled.collect())).map(bounds).collect();
    let reach = TimeRange::joined(possible(session, filters, times)?)
        .into_iter()
        .fold(Reach::default(), Reach::and);
    scope.open(&reach).await.map_err(datafusion_error)
}

fn block_entries(listing: &Listing) -> Vec<(&BlockMeta, Entry<'_>)> {
    let mut entries = Vec::new();
    for block in listing.blocks() {
        for service in block.services() {
            let entry = |of| (&**block, Entry { block: Some(block), rollup: None, service, of });
            entries.extend(block.types.iter().map(entry));
        }
    }
    entries
}

/// The blocks and types that may meet all of `filters`, going by the catalog.
pub fn possible_types<'a>(
    session: &dyn Session,
    listing: &'a Listing,
    filters: &[Expr],
) -> Result<Vec<Entry<'a>>> {
    let mut all = Vec::new();
    for (block, entry) in block_entries(listing) {
        let (service, of) = (Some(entry.service), Some(entry.of));
        all.push((
            entry,
            Bounds { times: (block.oldest, block.newest), service, of, is_hourly: false },
        ));
    }
    possible(session, filters, all)
}

/// The same for `functions`, whose times are whole hours, and which rollups have too.
pub fn possible_hours<'a>(
    session: &dyn Session,
    listing: &'a Listing,
    filters: &[Expr],
) -> Result<Vec<Entry<'a>>> {
    let mut all = Vec::new();
    let mut add = |time: TimeRange, entry: Entry<'a>| {
        let (times, service) = ((time.start(), time.last_hour().start()), Some(entry.service));
        all.push((entry, Bounds { times, service, of: Some(entry.of), is_hourly: true }));
    };
    for (block, entry) in block_entries(listing) {
        add(block.hour().range(), entry);
    }
    for rollup in listing.rollups() {
        for of in &rollup.types {
            add(
                rollup.span,
                Entry { block: None, rollup: Some(rollup), service: &rollup.service, of },
            );
        }
    }
    possible(session, filters, all)
}

pub async fn matching_rows(
    session: &dyn Session,
    scope: &Scope,
    filters: &[Expr],
) -> Result<Matches> {
    let listing = listing(session, scope, filters).await?;
    let possible = possible_types(session, &listing, filters)?;
    let types: BTreeSet<&str> = possible.iter().map(|entry| entry.of.name.as_str()).collect();
    let mut blocks: Vec<_> = possible.iter().filter_map(|entry| entry.block.cloned()).collect();
    blocks.dedup_by_key(|block| block.id);
    let own = blocks.len();
    let loaded = with_neighbours(scope, &listing, blocks).await.map_err(datafusion_error)?;
    let standings = weights::of_rows(&loaded, &types);

    let (filter, mut addresses) = (physical(session, filters)?, Vec::new());
    for ((table, standings), block) in loaded.tables[..own].iter().zip(&standings).zip(0..) {
        let batch = weighted_profiles(&table.rows, standings)?;
        let verdicts = filter.evaluate(&batch)?.into_array(table.rows.len())?;
        let rows = RowId::enumerate(as_boolean_array(&verdicts)?)
            .filter(|(_, verdict)| *verdict == Some(true));
        addresses.extend(rows.map(|(row, _)| RowAddress { block, row }));
    }
    Ok(Matches { listing, loaded, standings, addresses })
}

/// A profile's weight depends on those before and after it.
async fn with_neighbours(
    scope: &Scope,
    listing: &Listing,
    blocks: Vec<Arc<BlockMeta>>,
) -> Result<LoadedBlocks, QueryError> {
    let services: BTreeSet<&str> = blocks.iter().flat_map(|block| block.services()).collect();
    let others =
        listing.blocks().filter(|block| block.services().any(|own| services.contains(own)));
    let others = others.cloned().collect();
    let (oldest, newest) = (
        blocks.iter().map(|block| block.oldest).min(),
        blocks.iter().map(|block| block.newest).max(),
    );
    let range = TimeRange::between(oldest, newest.map(|newest| newest + Duration::from_nanos(1)))?;
    scope.reserve_rows(&blocks)?;
    let loaded = LoadedBlocks::new(&scope.store, blocks).await?;
    Ok(loaded.with_neighbours(&scope.store, others, &[range]).await?)
}

struct Statistics<'a>(Vec<Bounds<'a>>);

impl<'a> Statistics<'a> {
    fn bound(
        &self,
        column: &Column,
        time: fn((UnixNanos, UnixNanos)) -> UnixNanos,
    ) -> Option<ArrayRef> {
        let text = |of: fn(&Bounds<'a>) -> Option<&'a str>| {
            Arc::new(StringArray::from_iter(self.0.iter().map(of)))
        };
        Some(match column.name() {
            "time" => {
                let times = self.0.iter().map(|one| time(one.times).0);
                Arc::new(TimestampNanosecondArray::from_iter_values(times).with_timezone("UTC"))
            }
            "service" => text(|one| one.service),
            "type" => text(|one| Some(&one.of?.name)),
            "unit" => text(|one| Some(&one.of?.unit)),
            "kind" => text(|one| match one.of?.kind {
                Kind::Cumulative if one.is_hourly => Some(Kind::Delta.as_str()),
                kind => Some(kind.as_str()),
            }),
            _ => return None,
        })
    }
}

impl PruningStatistics for Statistics<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bound(column, |(first, _)| first)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bound(column, |(_, last)| last)
    }

    fn num_containers(&self) -> usize {
        self.0.len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        let field = PROFILES.field_with_name(column.name()).ok()?;
        (!field.is_nullable())
            .then(|| Arc::new(UInt64Array::from_value(0, self.0.len())) as ArrayRef)
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        None
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
