//! The plan behind a series: each profile's amounts, spread over the steps and added up by point.

use std::sync::{Arc, OnceLock};

use arrow::array::{AsArray, Decimal128Array, Float64Array, RecordBatch, UInt32Array};
use arrow::datatypes::{
    DataType, Decimal128Type, Field, Float64Type, Schema, SchemaRef, UInt32Type,
};
use async_trait::async_trait;
use flamelake_api::QueryError;
use flamelake_api::query::SeriesQuery;
use flamelake_core::series::outline::{Parts, PointId, SeriesOutline};
use flamelake_core::series::{Share, TimeSeries, Timeline};
use flamelake_store::weighing::spread::Portion;
use futures::{TryStreamExt, stream};

use super::amounts::AmountsPlan;
use super::reduce::{Inputs, Plan, ReduceExec, Reducer};
use super::sums::{EXACT_SUM, sum_by};
use crate::Scope;
use crate::error::query_error;

pub struct SeriesPlan {
    spread: Arc<SpreadOverSteps>,
    /// Emits a point and its sums.
    sums: Plan,
}

impl SeriesPlan {
    pub async fn new(scope: &Scope, query: &SeriesQuery) -> Result<Self, QueryError> {
        Self::of(scope, query, !scope.uses_rollups).await
    }

    /// For [`Self::shares`].
    pub async fn of_profiles(scope: &Scope, query: &SeriesQuery) -> Result<Self, QueryError> {
        Self::of(scope, query, true).await
    }

    async fn of(
        scope: &Scope,
        query: &SeriesQuery,
        prefers_samples: bool,
    ) -> Result<Self, QueryError> {
        let timeline = Timeline::new(scope, query, prefers_samples).await?;
        let amounts = AmountsPlan::new(scope, &timeline.selected, query)?;
        let inputs = amounts.inputs();
        let spread = Arc::new(SpreadOverSteps { timeline, amounts, outline: OnceLock::new() });
        let parts = ReduceExec::plan(spread.clone(), inputs);
        let sums = sum_by(parts, &[0], &[1, 2, 3]).map_err(query_error)?;
        Ok(Self { spread, sums })
    }

    /// The plans whose outputs [`Self::finish`] takes.
    pub fn inputs(&self) -> Vec<Plan> {
        vec![self.sums.clone()]
    }

    pub async fn finish(&self, inputs: Inputs) -> Result<TimeSeries, QueryError> {
        let (mut batches, mut sums) = (stream::select_all(inputs), Vec::new());
        while let Some(batch) = batches.try_next().await.map_err(query_error)? {
            let points = batch.column(0).as_primitive::<UInt32Type>();
            let values = batch.column(1).as_primitive::<Decimal128Type>();
            let [estimated, unscraped] =
                [2, 3].map(|column| batch.column(column).as_primitive::<Float64Type>());
            for at in 0..batch.num_rows() {
                let sum = Portion {
                    value: values.value(at),
                    estimated: estimated.value(at),
                    unscraped: unscraped.value(at),
                };
                sums.push((PointId(points.value(at)), sum));
            }
        }
        let outline = self.spread.outline.get();
        Ok(outline.ok_or_else(|| QueryError::internal("a series was never spread"))?.fill(sums)?)
    }

    /// The plans whose outputs [`Self::shares`] takes.
    pub fn share_inputs(&self) -> Vec<Plan> {
        self.spread.amounts.inputs()
    }

    pub async fn shares(&self, inputs: Inputs) -> Result<Vec<Share>, QueryError> {
        let SpreadOverSteps { timeline, amounts, .. } = &*self.spread;
        timeline.shares(&amounts.finish(timeline, inputs).await?)
    }
}

/// Emits a row for each profile and each point that it reaches.
struct SpreadOverSteps {
    timeline: Timeline,
    amounts: AmountsPlan,
    /// What the points' ids mean. Every run of the plan gives the same.
    outline: OnceLock<SeriesOutline>,
}

#[async_trait]
impl Reducer for SpreadOverSteps {
    fn name(&self) -> &'static str {
        "SpreadOverSteps"
    }

    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(vec![
            Field::new("point", DataType::UInt32, false),
            Field::new("value", EXACT_SUM, false),
            Field::new("estimated", DataType::Float64, false),
            Field::new("unscraped", DataType::Float64, false),
        ]))
    }

    async fn reduce(&self, inputs: Inputs) -> Result<RecordBatch, QueryError> {
        let amounts = self.amounts.finish(&self.timeline, inputs).await?;
        let (outline, parts) = self.timeline.spread(&amounts)?;
        self.outline.get_or_init(|| outline);
        let Parts { points, values, estimated, unscraped } = parts;
        let points = Arc::new(UInt32Array::from(points));
        let values = Arc::new(Decimal128Array::from(values).with_data_type(EXACT_SUM));
        let [estimated, unscraped] =
            [estimated, unscraped].map(|column| Arc::new(Float64Array::from(column)));
        RecordBatch::try_new(self.schema(), vec![points, values, estimated, unscraped])
            .map_err(QueryError::internal)
    }
}
