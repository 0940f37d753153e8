//! The part of a query that a worker reads: some blocks, and what to make of them.

use std::fmt;
use std::sync::Arc;

use arrow::array::{AsArray, LargeBinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use flamelake_api::QueryError;
use flamelake_api::query::Shape;
use flamelake_store::blocking;
use flamelake_store::rollup::FunctionTree;
use flamelake_store::symbols::SymbolSet;
use flamelake_store::tables::function_tree;
use flamelake_store::weighing::weights::Weight;
use flamelake_store::weighing::{LoadedBlocks, RowAddress};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};

use crate::Scope;
use crate::error::{datafusion_error, for_the_wire, query_error};
use crate::plan::columns::SAMPLES;
use crate::plan::merge::{FinalTreeMerge, PartialTreeMerge, tree_schema};
use crate::plan::reduce::{Inputs, Plan, Reducer};
use crate::plan::rollups::{RollupReader, add_up};
use crate::plan::scan::SampleScanExec;
use crate::sample_filter::SampleFilter;
use crate::spread::{BlockAssignment, Job, WorkerSet};

const WIRE_ZSTD_LEVEL: i32 = 1;

impl Job {
    pub fn tree(shape: &Shape) -> Self {
        Self::Tree { hide: shape.hide.clone(), granularity: shape.granularity }
    }

    pub fn rows(schema: &Schema) -> Result<Self> {
        let columns = schema.fields().iter().map(|field| SAMPLES.index_of(field.name()));
        Ok(Self::Rows { columns: columns.collect::<Result<_, _>>()? })
    }

    fn schema(&self) -> SchemaRef {
        let fields: Vec<Field> = match self {
            Self::Rows { columns } => columns
                .iter()
                .filter_map(|at| Some((**SAMPLES.fields().get(*at)?).clone()))
                .collect(),
            Self::Tree { .. } => return tree_schema(),
            Self::Stacks { .. } => vec![Field::new("stacks", DataType::LargeBinary, false)],
        };
        Arc::new(Schema::new(fields))
    }
}

#[derive(Clone)]
pub struct ShareExec {
    scope: Scope,
    pub job: Job,
    pub filter: SampleFilter,
    /// Oldest first. Partitions take them in turn.
    pub assignments: Vec<BlockAssignment>,
    pub partitions: usize,
    properties: Arc<PlanProperties>,
}

impl ShareExec {
    pub fn new(
        scope: &Scope,
        job: Job,
        filter: SampleFilter,
        mut assignments: Vec<BlockAssignment>,
        partitions: usize,
    ) -> Self {
        assignments.sort_by_key(|assignment| (assignment.block.oldest, assignment.block.id));
        let properties = PlanProperties::new(
            EquivalenceProperties::new(job.schema()),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        let scope = Scope { partitions: 1, workers: None, ..scope.clone() };
        Self { scope, job, filter, assignments, partitions, properties: Arc::new(properties) }
    }

    /// All that its blocks need, which a worker's own catalog may not have yet.
    pub fn symbols(&self) -> SymbolSet {
        self.scope.catalog.symbols.narrowed_to(self.assignments.iter().map(|one| &*one.block))
    }

    /// Dealt in turn, from where the first one's hour falls, so that a window which has moved gives
    /// most blocks to the workers that had them.
    pub fn divide(&self, tasks: usize) -> Vec<Self> {
        let first = self.assignments.first().map_or(0, |first| first.block.oldest.seconds() / 3600)
            as usize;
        let share = |task: usize| {
            let own =
                (first % tasks..).zip(&self.assignments).filter(|(turn, _)| turn % tasks == task);
            let assignments = own.map(|(_, assignment)| assignment.clone()).collect();
            Self::new(
                &self.scope,
                self.job.clone(),
                self.filter.clone(),
                assignments,
                self.partitions,
            )
        };
        (0..tasks).map(share).collect()
    }

    async fn read(
        self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let (scope, schema) = (&self.scope, self.schema());
        let own: Vec<&BlockAssignment> =
            self.assignments.iter().skip(partition).step_by(self.partitions).collect();
        scope.shared_blocks.inc_by(own.len() as u64);
        let loaded = LoadedBlocks::new(
            &scope.store,
            own.iter().map(|assignment| assignment.block.clone()).collect(),
        )
        .await
        .map_err(datafusion_error)?;
        let mut weights = Vec::new();
        for (block, assignment) in (0..).zip(&own) {
            weights.extend(
                assignment.weights().map(|(row, weight)| (RowAddress { block, row }, weight)),
            );
        }
        let plan: Plan = match self.job.clone() {
            Job::Rows { .. } => {
                let addresses = weights.iter().map(|(address, _)| *address);
                let scan =
                    SampleScanExec::new(scope, &loaded, addresses, self.filter.clone(), schema);
                let of_block =
                    |sent: Vec<i128>| sent.iter().map(|sent| Weight(*sent as i64 - 1)).collect();
                Arc::new(scan.with_weights(loaded.by_row(weights).into_iter().map(of_block)))
            }
            Job::Tree { hide, granularity } => PartialTreeMerge::plan(
                scope,
                &loaded,
                weights,
                &self.filter,
                &Shape { hide, granularity, ..Shape::default() },
            ),
            Job::Stacks { type_name } => {
                let reader =
                    RollupReader::new(scope, &loaded, &type_name, weights, &self.filter.stacks);
                return Ok(stream::once(stacks_batch(Arc::new(reader), schema)).boxed());
            }
        };
        Ok(plan.execute(0, context)?.boxed())
    }
}

async fn stacks_batch(reader: Arc<RollupReader>, schema: SchemaRef) -> Result<RecordBatch> {
    let pieces = reader.pieces().await.map_err(datafusion_error)?;
    let bytes = blocking(move || function_tree::write(&add_up(&pieces), WIRE_ZSTD_LEVEL)).await;
    let bytes = bytes.map_err(|error| datafusion_error(QueryError::internal(error)))?;
    Ok(RecordBatch::try_new(schema, vec![Arc::new(LargeBinaryArray::from_iter_values([bytes]))])?)
}

/// Adds up the partial trees that workers send.
pub(crate) struct WorkerTreeMerge {
    pub workers: Arc<dyn WorkerSet>,
    pub plan: Plan,
    pub merge: FinalTreeMerge,
}

#[async_trait]
impl Reducer for WorkerTreeMerge {
    fn name(&self) -> &'static str {
        "WorkerTreeMerge"
    }

    fn schema(&self) -> SchemaRef {
        tree_schema()
    }

    async fn reduce(&self, _: Inputs) -> Result<RecordBatch, QueryError> {
        self.merge.reduce(vec![self.workers.start(self.plan.clone()).await?]).await
    }
}

/// Reads what [`Job::Stacks`] gives.
pub fn function_trees_in(
    batches: SendableRecordBatchStream,
) -> impl Stream<Item = Result<FunctionTree, QueryError>> {
    let read =
        |batch: RecordBatch| {
            let files = batch.column(0).as_binary::<i64>().iter().flatten();
            stream::iter(Vec::from_iter(files.map(|file| {
                function_tree::read(file.to_vec().into()).map_err(QueryError::internal)
            })))
        };
    batches.map_ok(read).map_err(query_error).try_flatten()
}

impl fmt::Debug for ShareExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ShareExec: blocks={}", self.assignments.len())
    }
}

impl DisplayAs for ShareExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl ExecutionPlan for ShareExec {
    fn name(&self) -> &str {
        "ShareExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let batches = stream::once(self.clone().read(partition, context)).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.map_err(for_the_wire))))
    }
}
