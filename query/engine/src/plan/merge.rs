//! Merges samples into one call tree, in a partial and a final stage.
//!
//! Both emit whole trees. Cutting a partial tree would leave nodes too small in the sum.

use std::sync::Arc;

use arrow::array::{AsArray, LargeBinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef, UInt32Type};
use async_trait::async_trait;
use datafusion::execution::SendableRecordBatchStream;
use flamelake_api::QueryError;
use flamelake_api::query::Shape;
use flamelake_core::Snapshot;
use flamelake_core::limits::{MAX_TREE_NODES, NODE_BYTES, too_many_nodes};
use flamelake_core::memory::{Memory, Reservation};
use flamelake_model::CallTree;
use flamelake_model::Tree;
use flamelake_model::tree::TreeSum;
use flamelake_store::block::BlockMeta;
use flamelake_store::blocking;
use flamelake_store::weighing::{LoadedBlocks, RowAddress};
use futures::{TryStreamExt, stream};

use super::columns::integer_schema;
use super::reduce::{Plan, ReduceExec, Reducer};
use super::scan::SampleScanExec;
use crate::Scope;
use crate::error::query_error;
use crate::sample_filter::SampleFilter;

/// One row per tree, as protobuf.
pub fn tree_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("tree", DataType::LargeBinary, false)]))
}

async fn tree_batch(sum: TreeSum) -> Result<RecordBatch, QueryError> {
    let encoded = blocking(|| sum.finish().pruned().encode()).await;
    RecordBatch::try_new(
        tree_schema(),
        vec![Arc::new(LargeBinaryArray::from_iter_values([encoded]))],
    )
    .map_err(QueryError::internal)
}

fn trees_in(batch: &RecordBatch) -> impl Iterator<Item = Result<CallTree, QueryError>> {
    let decode =
        |bytes| CallTree::decode(bytes).map_err(|error| QueryError::Internal(error.to_string()));
    batch.column(0).as_binary::<i64>().iter().flatten().map(decode)
}

/// The one tree that a final stage emits.
pub async fn read_tree(output: SendableRecordBatchStream) -> Result<CallTree, QueryError> {
    let batches: Vec<RecordBatch> = output.try_collect().await.map_err(query_error)?;
    let tree = blocking(move || batches.iter().flat_map(trees_in).next()).await;
    tree.unwrap_or_else(|| Err(QueryError::Internal("the merge gave no tree".to_owned())))
}

/// Adds samples up in an array per block, then walks that block's tree once.
pub struct PartialTreeMerge {
    snapshot: Snapshot,
    /// With a weight for each row of its `profiles`.
    blocks: Vec<(Arc<BlockMeta>, Vec<i128>)>,
    shape: Arc<Shape>,
}

/// The block whose samples are coming, with a sum for each node of its tree.
struct OpenBlock {
    position: u32,
    tree: Arc<Tree>,
    sums: Vec<i128>,
}

impl PartialTreeMerge {
    /// With the scan below it.
    pub fn plan(
        scope: &Scope,
        loaded: &LoadedBlocks,
        weights: Vec<(RowAddress, i128)>,
        filter: &SampleFilter,
        shape: &Shape,
    ) -> Plan {
        let addresses = weights.iter().map(|(address, _)| *address);
        let scan =
            SampleScanExec::new(scope, loaded, addresses, filter.clone(), integer_schema(&[]));
        let blocks = loaded.blocks.iter().cloned().zip(loaded.by_row(weights)).collect();
        let partial =
            Self { snapshot: scope.snapshot.clone(), blocks, shape: Arc::new(shape.clone()) };
        ReduceExec::plan(Arc::new(partial), vec![Arc::new(scan)])
    }

    async fn fold(
        &self,
        mut sum: TreeSum,
        block: Option<OpenBlock>,
    ) -> Result<TreeSum, QueryError> {
        let Some(OpenBlock { tree, sums, .. }) = block else { return Ok(sum) };
        let shape = self.shape.clone();
        blocking(move || {
            sum.add(&tree, &sums, |frame| shape.rewrite(frame));
            if sum.node_count() > MAX_TREE_NODES { Err(too_many_nodes()) } else { Ok(sum) }
        })
        .await
    }
}

#[async_trait]
impl Reducer for PartialTreeMerge {
    fn name(&self) -> &'static str {
        "PartialTreeMerge"
    }

    fn schema(&self) -> SchemaRef {
        tree_schema()
    }

    fn is_partial(&self) -> bool {
        true
    }

    async fn reduce(
        &self,
        inputs: Vec<SendableRecordBatchStream>,
    ) -> Result<RecordBatch, QueryError> {
        let mut input = stream::select_all(inputs);
        let (mut sum, mut memory) =
            (TreeSum::default(), Reservation::new(&self.snapshot.memory, 0)?);
        let mut open: Option<OpenBlock> = None;
        while let Some(batch) = input.try_next().await.map_err(query_error)? {
            let [blocks, rows, nodes] =
                [0, 1, 2].map(|at| batch.column(at).as_primitive::<UInt32Type>().values());
            let values = batch.column(3).as_primitive::<Int64Type>().values();
            let mut start = 0;
            for run in blocks.chunk_by(|a, b| a == b) {
                let (meta, weights) = &self.blocks[run[0] as usize];
                sum = self.fold(sum, open.take_if(|block| block.position != run[0])).await?;
                let OpenBlock { sums, .. } = match &mut open {
                    Some(block) => block,
                    None => {
                        // Every node of the block may be new to the sum.
                        memory.at_least((sum.node_count() + meta.nodes as usize) * NODE_BYTES)?;
                        let tree = self.snapshot.tree(meta).await?.tree.clone();
                        let sums = vec![0; tree.node_count()];
                        open.insert(OpenBlock { position: run[0], tree, sums })
                    }
                };
                for at in start..start + run.len() {
                    let slot = &mut sums[nodes[at] as usize];
                    *slot =
                        slot.saturating_add(i128::from(values[at]) * weights[rows[at] as usize]);
                }
                start += run.len();
            }
        }
        tree_batch(self.fold(sum, open).await?).await
    }
}

pub struct FinalTreeMerge(pub Arc<dyn Memory>);

#[async_trait]
impl Reducer for FinalTreeMerge {
    fn name(&self) -> &'static str {
        "FinalTreeMerge"
    }

    fn schema(&self) -> SchemaRef {
        tree_schema()
    }

    async fn reduce(
        &self,
        inputs: Vec<SendableRecordBatchStream>,
    ) -> Result<RecordBatch, QueryError> {
        let batches: Vec<RecordBatch> =
            stream::select_all(inputs).try_collect().await.map_err(query_error)?;
        // An encoded node takes six bytes or more. The tree is decoded, copied and drawn.
        let bytes: usize = batches.iter().map(RecordBatch::get_array_memory_size).sum();
        self.0.grow(bytes * (NODE_BYTES / 6))?;
        if let [only] = batches.as_slice()
            && only.num_rows() == 1
        {
            return Ok(only.clone());
        }
        let add_all = move || {
            let mut sum = TreeSum::default();
            for tree in batches.iter().flat_map(trees_in) {
                let CallTree { tree, values } = tree?;
                sum.add(&tree, &values, |frame| Some(frame.clone()));
                if sum.node_count() > MAX_TREE_NODES {
                    return Err(too_many_nodes());
                }
            }
            Ok(sum)
        };
        tree_batch(blocking(add_all).await?).await
    }
}
