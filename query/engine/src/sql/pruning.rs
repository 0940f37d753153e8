//! Applies a `WHERE` clause before any sample is read: first to the catalog, then to `profiles`.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, StringArray, TimestampNanosecondArray, UInt64Array};
use datafusion::catalog::Session;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::utils::conjunction;
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use datafusion::prelude::{Expr, lit};
use flamelake_core::select::{LoadedBlocks, RowAddress};
use flamelake_store::block::{BlockMeta, TypeMeta};
use flamelake_store::tables::profiles;

use crate::Scope;
use crate::error::datafusion_error;
use crate::plan::columns::PROFILES;

/// The rows of `profiles` that meet all of `filters`.
pub async fn matching_rows(
    session: &dyn Session,
    scope: &Scope,
    filters: &[Expr],
) -> Result<(LoadedBlocks, Vec<RowAddress>)> {
    let filter = conjunction(filters.iter().cloned()).unwrap_or(lit(true));
    let filter = session.create_physical_expr(filter, &DFSchema::try_from(PROFILES.clone())?)?;

    let entries =
        scope.catalog.blocks().flat_map(|block| block.types.iter().map(move |of| (block, of)));
    let statistics = Statistics(entries.collect());
    let kept = match PruningPredicateBuilder::new()
        .with_file_schema(PROFILES.clone())
        .build(filter.clone())
    {
        Some(predicate) if !statistics.0.is_empty() => predicate.prune(&statistics)?,
        _ => vec![true; statistics.0.len()],
    };
    let mut blocks: Vec<_> =
        statistics.0.iter().zip(kept).filter(|(_, kept)| *kept).map(|(e, _)| e.0.clone()).collect();
    blocks.dedup_by_key(|block| block.id);

    let loaded = LoadedBlocks::new(scope, blocks).await.map_err(datafusion_error)?;
    let mut addresses = Vec::new();
    for (table, block) in loaded.tables.iter().zip(0..) {
        let verdicts =
            filter.evaluate(&profiles::batch(&table.rows)?)?.into_array(table.rows.len())?;
        let rows = as_boolean_array(&verdicts)?
            .iter()
            .zip(0..)
            .filter(|(verdict, _)| *verdict == Some(true));
        addresses.extend(rows.map(|(_, row)| RowAddress { block, row }));
    }
    Ok((loaded, addresses))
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
