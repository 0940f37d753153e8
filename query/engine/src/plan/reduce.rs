//! The shape of every operator but the scan of samples: read all the input, then emit one batch.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties, execute_stream,
};
use flamelake_api::QueryError;

use crate::error::{datafusion_error, query_error};

pub type Plan = Arc<dyn ExecutionPlan>;
pub type Inputs = Vec<SendableRecordBatchStream>;

pub fn start(inputs: Vec<Plan>, context: &Arc<TaskContext>) -> Result<Inputs, QueryError> {
    let streams = inputs.into_iter().map(|input| execute_stream(input, context.clone()));
    streams.collect::<Result<_, _>>().map_err(query_error)
}

/// Deals the outputs of several plans' inputs back to them, given how many each has.
pub fn split(mut inputs: Inputs, counts: impl Iterator<Item = usize>) -> Vec<Inputs> {
    counts.map(|count| inputs.drain(..count.min(inputs.len())).collect()).collect()
}

#[async_trait]
pub trait Reducer: Send + Sync {
    fn name(&self) -> &'static str;

    fn schema(&self) -> SchemaRef;

    /// For `EXPLAIN`.
    fn details(&self) -> Option<String> {
        None
    }

    /// A partial stage runs once per partition of its one input. Any other sees each input whole.
    fn is_partial(&self) -> bool {
        false
    }

    async fn reduce(
        &self,
        inputs: Vec<SendableRecordBatchStream>,
    ) -> Result<RecordBatch, QueryError>;
}

pub struct ReduceExec {
    reducer: Arc<dyn Reducer>,
    inputs: Vec<Plan>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ReduceExec {
    pub fn plan(reducer: Arc<dyn Reducer>, inputs: Vec<Plan>) -> Plan {
        let partitions = match inputs.first() {
            Some(input) if reducer.is_partial() => input.output_partitioning().partition_count(),
            _ => 1,
        };
        let properties = PlanProperties::new(
            EquivalenceProperties::new(reducer.schema()),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        let (properties, metrics) = (Arc::new(properties), ExecutionPlanMetricsSet::new());
        Arc::new(Self { reducer, inputs, properties, metrics })
    }
}

impl fmt::Debug for ReduceExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for ReduceExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        self.reducer.details().map_or(Ok(()), |details| write!(f, ": {details}"))
    }
}

impl ExecutionPlan for ReduceExec {
    fn name(&self) -> &str {
        self.reducer.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    /// Shuffling samples would make every partition walk every block's tree.
    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.inputs.len()]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        Ok(Self::plan(self.reducer.clone(), inputs))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let open = |input: &Plan| match self.reducer.is_partial() {
            true => input.execute(partition, context.clone()),
            false => execute_stream(input.clone(), context.clone()),
        };
        let inputs = self.inputs.iter().map(open).collect::<Result<_>>()?;
        let reducer = self.reducer.clone();
        let rows = MetricBuilder::new(&self.metrics).output_rows(partition);
        let elapsed =
            MetricBuilder::new(&self.metrics).subset_time("elapsed_with_inputs", partition);
        let batch = futures::stream::once(async move {
            let _timer = elapsed.timer();
            let batch = reducer.reduce(inputs).await.map_err(datafusion_error)?;
            rows.add(batch.num_rows());
            Ok(batch)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batch)))
    }
}
