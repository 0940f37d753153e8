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
use flamelake_core::select::weights::{self, Standing};
use flamelake_core::select::{LoadedBlocks, RowAddress};
use flamelake_model::TimeRange;
use flamelake_store::block::{BlockMeta, RowId, TypeMeta};

use crate::Scope;
use crate::error::datafusion_error;
use crate::plan::columns::{PROFILES, weighted_profiles};

/// The rows of `profiles` that meet a `WHERE` clause.
pub struct Matches {
    pub loaded: LoadedBlocks,
    /// Per block, for each of its rows.
    pub standings: Vec<Vec<Standing>>,
    pub addresses: Vec<RowAddress>,
}

fn physical(session: &dyn Session, filters: &[Expr]) -> Result<Arc<dyn PhysicalExpr>> {
    let filter = conjunction(filters.iter().cloned()).unwrap_or(lit(true));
    session.create_physical_expr(filter, &DFSchema::try_from(PROFILES.clone())?)
}

/// The blocks and types that may meet all of `filters`, going by the catalog.
pub fn possible_types<'a>(
    session: &dyn Session,
    scope: &'a Scope,
    filters: &[Expr],
) -> Result<Vec<(&'a Arc<BlockMeta>, &'a TypeMeta)>> {
    let entries =
        scope.catalog.blocks().flat_map(|block| block.types.iter().map(move |of| (block, of)));
    let statistics = Statistics(entries.collect());
    let builder = PruningPredicateBuilder::new().with_file_schema(PROFILES.clone());
    let kept = match builder.build(physical(session, filters)?) {
        Some(predicate) if !statistics.0.is_empty() => predicate.prune(&statistics)?,
        _ => vec![true; statistics.0.len()],
    };
    Ok(statistics
        .0
        .into_iter()
        .zip(kept)
        .filter(|(_, kept)| *kept)
        .map(|(entry, _)| entry)
        .collect())
}

pub async fn matching_rows(
    session: &dyn Session,
    scope: &Scope,
    filters: &[Expr],
) -> Result<Matches> {
    let possible = possible_types(session, scope, filters)?;
    let types: BTreeSet<&str> = possible.iter().map(|(_, of)| of.name.as_str()).collect();
    let mut blocks: Vec<_> = possible.iter().map(|(block, _)| Arc::clone(block)).collect();
    blocks.dedup_by_key(|block| block.id);
    let own = blocks.len();
    let loaded = with_neighbours(scope, blocks).await.map_err(datafusion_error)?;
    let standings = weights::of_rows(&loaded, &types);

    let (filter, mut addresses) = (physical(session, filters)?, Vec::new());
    for ((table, standings), block) in loaded.tables[..own].iter().zip(&standings).zip(0..) {
        let batch = weighted_profiles(&table.rows, standings)?;
        let verdicts = filter.evaluate(&batch)?.into_array(table.rows.len())?;
        let rows = RowId::enumerate(as_boolean_array(&verdicts)?)
            .filter(|(_, verdict)| *verdict == Some(true));
        addresses.extend(rows.map(|(row, _)| RowAddress { block, row }));
    }
    Ok(Matches { loaded, standings, addresses })
}

/// A profile's weight depends on those before and after it.
async fn with_neighbours(
    scope: &Scope,
    blocks: Vec<Arc<BlockMeta>>,
) -> Result<LoadedBlocks, QueryError> {
    let services: BTreeSet<&str> = blocks.iter().map(|block| block.service.as_str()).collect();
    let others = scope.catalog.blocks().filter(|block| services.contains(block.service.as_str()));
    let others = others.cloned().collect();
    let (oldest, newest) = (
        blocks.iter().map(|block| block.oldest).min(),
        blocks.iter().map(|block| block.newest).max(),
    );
    let range = TimeRange::between(oldest, newest.map(|newest| newest + Duration::from_nanos(1)))?;
    LoadedBlocks::new(scope, blocks).await?.with_neighbours(scope, others, range).await
}

/// An entry per block and type, so that each has one value for most columns.
struct Statistics<'a>(Vec<(&'a Arc<BlockMeta>, &'a TypeMeta)>);

impl Statistics<'_> {
    fn bound(&self, column: &Column, time: fn(&BlockMeta) -> i64) -> Option<ArrayRef> {
        let entries = self.0.iter();
        Some(match column.name() {
            "time" => {
                let times = TimestampNanosecondArray::from_iter_values(
                    entries.map(|(block, _)| time(block)),
                );
                Arc::new(times.with_timezone("UTC"))
            }
            "service" => {
                Arc::new(StringArray::from_iter_values(entries.map(|(block, _)| &block.service)))
            }
            "type" => Arc::new(StringArray::from_iter_values(entries.map(|(_, of)| &of.name))),
            "unit" => Arc::new(StringArray::from_iter_values(entries.map(|(_, of)| &of.unit))),
            "kind" => {
                Arc::new(StringArray::from_iter_values(entries.map(|(_, of)| of.kind.as_str())))
            }
            _ => return None,
        })
    }
}

impl PruningStatistics for Statistics<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bound(column, |block| block.oldest.0)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bound(column, |block| block.newest.0)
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
