//! DataFusion's aggregation, as the other plans use it.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::{Column, cast};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;

use super::reduce::Plan;

/// DataFusion's sum of 64-bit integers wraps in silence.
pub const EXACT_SUM: DataType = DataType::Decimal128(38, 0);

/// `SELECT keys…, sum(values)… GROUP BY keys…`, with columns given by position.
pub fn sum_by(input: Plan, keys: &[usize], values: &[usize]) -> Result<Plan> {
    let schema = input.schema();
    let column = |at: &usize| -> (Arc<dyn PhysicalExpr>, String) {
        let name = schema.field(*at).name();
        (Arc::new(Column::new(name, *at)), name.clone())
    };
    let mut sums = Vec::new();
    for (mut value, name) in values.iter().map(column) {
        if value.data_type(&schema)?.is_integer() {
            value = cast(value, &schema, EXACT_SUM)?;
        }
        let sum = AggregateExprBuilder::new(sum_udaf(), vec![value]).schema(schema.clone());
        sums.push(Arc::new(sum.alias(name).build()?));
    }
    let stage = |mode, groups, input| -> Result<Plan> {
        let (sums, filters) = (sums.clone(), vec![None; sums.len()]);
        Ok(Arc::new(AggregateExec::try_new(mode, groups, sums, filters, input, schema.clone())?))
    };
    let groups = PhysicalGroupBy::new_single(keys.iter().map(column).collect());
    if input.output_partitioning().partition_count() == 1 {
        return stage(AggregateMode::Single, groups, input);
    }
    let partial = stage(AggregateMode::Partial, groups.clone(), input)?;
    stage(AggregateMode::Final, groups.as_final(), Arc::new(CoalescePartitionsExec::new(partial)))
}
