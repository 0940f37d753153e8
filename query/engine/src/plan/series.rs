//! The plan behind a series: it reads the least that gives each profile's amounts.

use std::sync::Arc;

use arrow::array::{AsArray, Decimal128Array, RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, Decimal128Type, Field, Schema, SchemaRef, UInt32Type};
use async_trait::async_trait;
use datafusion::error::Result;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::{Column, cast, col};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use flamelake_api::QueryError;
use flamelake_api::query::SeriesQuery;
use flamelake_core::limits::{MAX_POINTS, too_many_points};
use flamelake_core::select::{RowAddress, SelectedProfiles, matching};
use flamelake_core::series::amounts::{Amounts, BLANK, Key, KeyId};
use flamelake_core::series::{Share, TimeSeries, Timeline};
use flamelake_store::block::RowId;
use foldhash::HashMap;
use futures::{TryStreamExt, stream};

use super::columns::integer_schema;
use super::reduce::{Inputs, Plan, ReduceExec, Reducer};
use super::rollups::RollupReader;
use super::scan::{SampleFilter, SampleScanExec};
use crate::Scope;
use crate::error::query_error;

/// DataFusion's sum of 64-bit integers wraps in silence.
const SUM: DataType = DataType::Decimal128(38, 0);

pub struct SeriesPlan {
    timeline: Timeline,
    /// Emits a block, a row, any sample labels, and their sum.
    sums: Option<Plan>,
}

impl SeriesPlan {
    pub async fn new(scope: &Scope, query: &SeriesQuery) -> Result<Self, QueryError> {
        let timeline = Timeline::new(scope, query).await?;
        let SelectedProfiles { loaded, terms, neighbours, sample_matchers, summary, .. } =
            &timeline.selected;
        let addresses = || terms.iter().chain(neighbours).map(|term| term.address);
        let on_samples = |name: &String| {
            addresses().any(|address| matching::is_sample_label(loaded.row(address), name))
        };
        let needs_labels = !sample_matchers.is_empty() || query.group_by.iter().any(on_samples);
        let sums = if !needs_labels && query.filter.is_empty() {
            None
        } else if !needs_labels && scope.uses_rollups {
            let once = addresses().map(|address| (address, 1));
            let reader = RollupReader::new(scope, loaded, &summary.type_name, once, &query.filter);
            Some(ReduceExec::plan(Arc::new(RollupSums(reader)), Vec::new()))
        } else {
            let filter = SampleFilter {
                matchers: sample_matchers.clone(),
                stacks: query.filter.clone(),
                condition: None,
            };
            let columns = integer_schema(&query.group_by);
            let scan = SampleScanExec::new(scope, loaded, addresses(), filter, columns);
            Some(sum_by_profile(Arc::new(scan)).map_err(query_error)?)
        };
        Ok(Self { timeline, sums })
    }

    /// The plans whose outputs [`Self::finish`] and [`Self::shares`] take.
    pub fn inputs(&self) -> Vec<Plan> {
        Vec::from_iter(self.sums.clone())
    }

    pub async fn finish(&self, inputs: Inputs) -> Result<TimeSeries, QueryError> {
        self.timeline.series(&self.amounts(inputs).await?)
    }

    pub async fn shares(&self, inputs: Inputs) -> Result<Vec<Share>, QueryError> {
        self.timeline.shares(&self.amounts(inputs).await?)
    }

    async fn amounts(&self, inputs: Inputs) -> Result<Amounts<'_>, QueryError> {
        let (loaded, group_by) = (&self.timeline.selected.loaded, &self.timeline.group_by);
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
        Ok(Amounts::of_sums(loaded, keys, sums))
    }
}

/// `SELECT block, row, labels…, sum(value) GROUP BY ALL`.
fn sum_by_profile(samples: Plan) -> Result<Plan> {
    let schema = samples.schema();
    let mut groups: Vec<(Arc<dyn PhysicalExpr>, String)> = Vec::new();
    for (at, field) in schema.fields().iter().enumerate() {
        if !["node", "value"].contains(&field.name().as_str()) {
            groups.push((Arc::new(Column::new(field.name(), at)), field.name().clone()));
        }
    }
    let value = cast(col("value", &schema)?, &schema, SUM)?;
    let sum = AggregateExprBuilder::new(sum_udaf(), vec![value]).schema(schema.clone());
    let sum = Arc::new(sum.alias("sum").build()?);
    let stage = |mode, groups, input| {
        AggregateExec::try_new(mode, groups, vec![sum.clone()], vec![None], input, schema.clone())
    };
    let groups = PhysicalGroupBy::new_single(groups);
    let partial = stage(AggregateMode::Partial, groups.clone(), samples)?;
    let partials = Arc::new(CoalescePartitionsExec::new(Arc::new(partial)));
    Ok(Arc::new(stage(AggregateMode::Final, groups.as_final(), partials)?))
}

/// The same sums from rollups, which have no sample labels.
struct RollupSums(Arc<RollupReader>);

#[async_trait]
impl Reducer for RollupSums {
    fn name(&self) -> &'static str {
        "RollupSums"
    }

    fn schema(&self) -> SchemaRef {
        let id = |name| Field::new(name, DataType::UInt32, false);
        Arc::new(Schema::new(vec![id("block"), id("row"), Field::new("sum", SUM, false)]))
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
        let sums = Arc::new(Decimal128Array::from(sums).with_data_type(SUM));
        RecordBatch::try_new(self.schema(), vec![blocks, rows, sums]).map_err(QueryError::internal)
    }
}
