//! The types and labels that a selection has.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::UInt32Type;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::execute_stream;
use flamelake_api::QueryError;
use flamelake_api::query::Selection;
use flamelake_core::labels::{self, LabelSet};
use flamelake_core::select::matching::{self, RowMatcher};
use flamelake_store::block::{Keep, RowId};
use flamelake_store::weighing::{LoadedBlocks, RowAddress};
use foldhash::HashSet;
use futures::TryStreamExt;

use crate::Scope;
use crate::error::query_error;
use crate::plan::columns::integer_schema;
use crate::plan::scan::SampleScanExec;
use crate::sample_filter::SampleFilter;

const MAX_LABEL_SETS: usize = 1_000_000;

/// Samples are read only where they carry one of `names`.
pub(crate) async fn sets(
    scope: &Scope,
    selection: &Selection,
    names: &[String],
    context: Arc<TaskContext>,
) -> Result<BTreeSet<LabelSet>, QueryError> {
    let Selection { type_name, selector, range, .. } = selection;
    let (listing, matcher) = (scope.list(*range).await?, RowMatcher::new(selector, &scope.catalog));
    let (mut sets, answered) =
        labels::of_rollups(scope, &listing, selection, &matcher, names).await?;
    let mut blocks = matching::blocks(&listing, type_name.as_deref(), selector);
    blocks.retain(|block| {
        block.overlaps(*range)
            && (block.keep == Keep::Import
                || block.services().any(|own| !answered.contains(&(own.to_owned(), block.hour()))))
    });
    scope.reserve_rows(&blocks)?;
    let loaded = LoadedBlocks::new(&scope.store, blocks).await?;
    let rows = loaded.rows().filter(|(_, row)| {
        type_name.as_ref().is_none_or(|name| *name == row.measure.name)
            && row.header.status.is_ok()
            && range.contains(row.header.time)
            && matcher.matches(row)
    });
    let (labelled, plain): (Vec<_>, Vec<_>) =
        rows.partition(|(_, row)| names.iter().any(|name| matching::is_sample_label(row, name)));
    // Rows share these by pointer, and mostly repeat them.
    let mut seen = HashSet::default();
    let distinct = plain.into_iter().map(|(_, row)| row).filter(|row| {
        let names = Arc::as_ptr(&row.sample_label_names).addr();
        seen.insert([
            Arc::as_ptr(&row.header.origin).addr(),
            Arc::as_ptr(&row.measure).addr(),
            names,
        ])
    });
    sets.extend(distinct.map(LabelSet::of));
    if labelled.is_empty() {
        return Ok(sets);
    }

    let matchers = matcher.left_for_samples(labelled.iter().map(|(_, row)| *row));
    let filter = SampleFilter { matchers, ..SampleFilter::default() };
    let addresses = labelled.iter().map(|(address, _)| *address);
    let scan = SampleScanExec::new(scope, &loaded, addresses, filter, integer_schema(names));
    let mut samples = execute_stream(Arc::new(scan), context).map_err(query_error)?;
    while let Some(batch) = samples.try_next().await.map_err(query_error)? {
        let [blocks, rows] =
            [0, 1].map(|at| batch.column(at).as_primitive::<UInt32Type>().values());
        let texts = |at| batch.columns()[4..].iter().map(move |c| c.as_string::<i32>().value(at));
        let found: HashSet<(RowAddress, Vec<&str>)> = (0..batch.num_rows())
            .map(|at| (RowAddress { block: blocks[at], row: RowId(rows[at]) }, texts(at).collect()))
            .collect();
        for (address, values) in found {
            let row = loaded.row(address);
            let pairs = names.iter().zip(values);
            let pairs =
                pairs.filter(|(name, v)| !v.is_empty() && matching::is_sample_label(row, name));
            let sample_labels =
                pairs.map(|(name, value)| (name.clone(), value.to_owned())).collect();
            sets.insert(LabelSet { sample_labels, ..LabelSet::of(row) });
        }
        if sets.len() > MAX_LABEL_SETS {
            return Err(QueryError::TooLarge(format!(
                "there are over {MAX_LABEL_SETS} combinations of labels; narrow the selection"
            )));
        }
    }
    Ok(sets)
}
