//! The part of a query that a worker reads: some blocks, and what to make of them.

use std::fmt;
use std::sync::Arc;

use arrow::array::{AsArray, LargeBinaryArray, RecordBatch, StringArray};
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
use flamelake_core::select::weights::Weight;
use flamelake_core::select::{LoadedBlocks, RowAddress};
use flamelake_store::block::BlockId;
use flamelake_store::blocking;
use flamelake_store::rollup::Digest;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};

use crate::Scope;
use crate::error::{datafusion_error, for_the_wire, query_error};
use crate::plan::columns::SAMPLES;
use crate::plan::merge::{FinalTreeMerge, PartialTreeMerge, tree_schema};
use crate::plan::reduce::{Inputs, Plan, Reducer};
use crate::plan::rollups::RollupReader;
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
            Self::Digests { .. } => vec![
                Field::new("block", DataType::Utf8, false),
                Field::new("digest", DataType::LargeBinary, false),
            ],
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
        let scope = Scope { partitions: 1, ..scope.clone() };
        Self { scope, job, filter, assignments, partitions, properties: Arc::new(properties) }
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
            scope,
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
            Job::Digests { type_name } => {
                let source =
                    RollupReader::new(scope, &loaded, &type_name, weights, &self.filter.stacks);
                let ids: Vec<_> = loaded.blocks.iter().map(|block| block.id).enumerate().collect();
                let pack = move |(at, id)| digest_batch(source.clone(), at, id, schema.clone());
                return Ok(stream::iter(ids).then(pack).boxed());
            }
        };
        Ok(plan.execute(0, context)?.boxed())
    }
}

async fn digest_batch(
    source: Arc<RollupReader>,
    block: usize,
    id: BlockId,
    schema: SchemaRef,
) -> Result<RecordBatch> {
    let digest = source.pack(block).await.map_err(datafusion_error)?;
    let bytes =
        LargeBinaryArray::from_iter_values([
            blocking(move || digest.encode(WIRE_ZSTD_LEVEL)).await?
        ]);
    Ok(RecordBatch::try_new(
        schema,
        vec![Arc::new(StringArray::from(vec![id.to_string()])), Arc::new(bytes)],
    )?)
}

/// Adds up the partial trees that workers send.
pub(crate) struct WorkerTreeMerge {
    pub workers: Arc<dyn WorkerSet>,
    pub plan: Plan,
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
        FinalTreeMerge.reduce(vec![self.workers.start(self.plan.clone()).await?]).await
    }
}

/// Reads what [`Job::Digests`] gives.
pub fn digests_in(
    batches: SendableRecordBatchStream,
) -> impl Stream<Item = Result<(BlockId, Digest), QueryError>> {
    let read = |batch: RecordBatch| {
        let (ids, digests) =
            (batch.column(0).as_string::<i32>(), batch.column(1).as_binary::<i64>());
        let digest =
            |row| Some((ids.value(row).parse().ok()?, Digest::decode(digests.value(row))?));
        let unreadable = || QueryError::Internal("a worker's digest cannot be read".to_owned());
        stream::iter(Vec::from_iter(
            (0..batch.num_rows()).map(|row| digest(row).ok_or_else(unreadable)),
        ))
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
