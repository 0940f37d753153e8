//! The plan that reads the least that gives each profile's amounts for a series.

use std::sync::Arc;

use arrow::array::{AsArray, Decimal128Array, RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, Decimal128Type, Field, Schema, SchemaRef, UInt32Type};
use async_trait::async_trait;
use flamelake_api::QueryError;
use flamelake_api::query::SeriesQuery;
use flamelake_core::limits::{MAX_POINTS, too_many_points};
use flamelake_core::select::{SelectedProfiles, matching};
use flamelake_core::series::Timeline;
use flamelake_core::series::amounts::{Amounts, BLANK, Key, KeyId};
use flamelake_store::block::RowId;
use flamelake_store::weighing::RowAddress;
use foldhash::HashMap;
use futures::{TryStreamExt, stream};

use super::columns::integer_schema;
use super::reduce::{Inputs, Plan, ReduceExec, Reducer};
use super::rollups::RollupReader;
use super::scan::SampleScanExec;
use super::sums::{EXACT_SUM, sum_by};
use crate::Scope;
use crate::error::query_error;
use crate::sample_filter::SampleFilter;

pub struct AmountsPlan {
    /// Emits a block, a row, any sample labels, and their sum. `None` if stored totals are enough.
    sums: Option<Plan>,
    /// With a filter on stacks.
    reader: Option<Arc<RollupReader>>,
}

impl AmountsPlan {
    pub fn new(
        scope: &Scope,
        selected: &SelectedProfiles,
        query: &SeriesQuery,
    ) -> Result<Self, QueryError> {
        let SelectedProfiles { loaded, terms, neighbours, sample_matchers, summary, .. } = selected;
        let addresses = || terms.iter().chain(neighbours).map(|term| term.address);
        let on_samples = |name: &String| {
            addresses().any(|address| matching::is_sample_label(loaded.row(address), name))
        };
        let needs_labels = !sample_matchers.is_empty() || query.group_by.iter().any(on_samples);
        let reader = (!query.filter.is_empty()).then(|| {
            let once = addresses().map(|address| (address, 1));
            let reader = RollupReader::new(scope, loaded, &summary.type_name, once, &query.filter);
            Arc::new(reader.with_rolled(selected.rolled.clone(), 1))
        });
        let sums = if !needs_labels && query.filter.is_empty() {
            None
        } else if let Some(reader) = reader.clone().filter(|_| !needs_labels && scope.uses_rollups)
        {
            Some(ReduceExec::plan(Arc::new(RollupSums(reader)), Vec::new()))
        } else {
            let filter = SampleFilter {
                matchers: sample_matchers.clone(),
                stacks: query.filter.clone(),
                condition: None,
            };
            let columns = integer_schema(&query.group_by);
            let scan = SampleScanExec::new(scope, loaded, addresses(), filter, columns);
            Some(sum_by_profile(Arc::new(scan))?)
        };
        Ok(Self { sums, reader })
    }

    /// The plans whose outputs [`Self::finish`] takes.
    pub fn inputs(&self) -> Vec<Plan> {
        Vec::from_iter(self.sums.clone())
    }

    pub async fn finish<'a>(
        &self,
        timeline: &'a Timeline,
        inputs: Inputs,
    ) -> Result<Amounts<'a>, QueryError> {
        let (loaded, group_by) = (&timeline.selected.loaded, &timeline.group_by);
        if self.sums.is_none() {
            return Ok(Amounts::of_totals(loaded, group_by.len()));
        }
        let mut key = vec![String::new(); group_by.len()];
        let mut keys = vec![key.clone()];
        let mut ids: HashMap<Key, KeyId> = [(key.clone(), BLANK)].into_iter().collect();
        let mut sums: HashMap<(RowAddress, KeyId), i128> = HashMap::default();
        let mut batches = stream::select_all(inputs);
        while let Some(batch) = batches.try_next().await.map_err(query_error)? {
            let [blocks, rows, labels @ .., values] = batch.columns() else { continue };
            let [blocks, rows] = [blocks, rows].map(|ids| ids.as_primitive::<UInt32Type>());
            for (at, value) in values.as_primitive::<Decimal128Type>().values().iter().enumerate() {
                let address = RowAddress { block: blocks.value(at), row: RowId(rows.value(at)) };
                for ((own, name), texts) in key.iter_mut().zip(group_by).zip(labels) {
                    own.clear();
                    if matching::is_sample_label(loaded.row(address), name) {
                        own.push_str(texts.as_string::<i32>().value(at));
                    }
                }
                let id = ids.get(&key).copied().unwrap_or_else(|| {
                    keys.push(key.clone());
                    *ids.entry(key.clone()).or_insert(keys.len() - 1)
                });
                *sums.entry((address, id)).or_default() += value;
            }
            if sums.len() > 10 * MAX_POINTS {
                return Err(too_many_points());
            }
        }
        let mut amounts = Amounts::of_sums(loaded, keys, sums);
        if let Some(reader) = &self.reader {
            amounts.kept = reader.kept_shares().await?;
        }
        Ok(amounts)
    }
}

/// `SELECT block, row, labels…, sum(value) GROUP BY ALL`.
fn sum_by_profile(samples: Plan) -> Result<Plan, QueryError> {
    let (mut keys, mut values) = (Vec::new(), Vec::new());
    for (at, field) in samples.schema().fields().iter().enumerate() {
        match field.name().as_str() {
            "node" => {}
            "value" => values.push(at),
            _ => keys.push(at),
        }
    }
    sum_by(samples, &keys, &values).map_err(query_error)
}

/// The same sums from trees by function, which have no sample labels.
struct RollupSums(Arc<RollupReader>);

#[async_trait]
impl Reducer for RollupSums {
    fn name(&self) -> &'static str {
        "RollupSums"
    }

    fn schema(&self) -> SchemaRef {
        let id = |name| Field::new(name, DataType::UInt32, false);
        Arc::new(Schema::new(vec![id("block"), id("row"), Field::new("sum", EXACT_SUM, false)]))
    }

    async fn reduce(&self, _: Inputs) -> Result<RecordBatch, QueryError> {
        let (mut blocks, mut rows, mut sums) = (Vec::new(), Vec::new(), Vec::new());
        for (block, row_sums) in self.0.row_sums().await? {
            for (row, sum) in RowId::enumerate(row_sums).filter(|(_, sum)| *sum != 0) {
                blocks.push(block);
                rows.push(row.0);
                sums.push(sum);
            }
        }
        let [blocks, rows] = [blocks, rows].map(|ids| Arc::new(UInt32Array::from(ids)));
        let sums = Arc::new(Decimal128Array::from(sums).with_data_type(EXACT_SUM));
        RecordBatch::try_new(self.schema(), vec![blocks, rows, sums]).map_err(QueryError::internal)
    }
}
