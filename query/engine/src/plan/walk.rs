//! The operators that make a tree from rollups: `RollupScan`, and `TreeWalk` above it.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::execution::memory_pool::MemoryReservation;
use flamelake_api::QueryError;
use flamelake_api::query::Outline;
use flamelake_core::walk::{self, Side};
use flamelake_model::{CallTree, TimeRange};
use flamelake_store::blocking;
use flamelake_store::rollup::piece::Piece;
use futures::future::try_join_all;

use super::handover::{Handover, ticket_schema};
use super::reduce::{Inputs, Plan, ReduceExec, Reducer};
use super::rollups::RollupReader;

/// A node's value, parent and frame.
const NODE_BYTES: usize = 24;

/// Emits one row for each piece: a day, a block, or a part of a block.
pub struct RollupScan {
    pub reader: Arc<RollupReader>,
    range: TimeRange,
    pub pieces: Handover<Piece>,
}

impl RollupScan {
    pub fn new(
        reader: Arc<RollupReader>,
        range: TimeRange,
        memory: MemoryReservation,
    ) -> Arc<Self> {
        Arc::new(Self { reader, range, pieces: Handover::new(memory) })
    }

    pub fn plan(self: &Arc<Self>) -> Plan {
        ReduceExec::plan(self.clone(), Vec::new())
    }
}

#[async_trait]
impl Reducer for RollupScan {
    fn name(&self) -> &'static str {
        "RollupScan"
    }

    fn schema(&self) -> SchemaRef {
        ticket_schema()
    }

    async fn reduce(&self, _: Inputs) -> Result<RecordBatch, QueryError> {
        let pieces = self.reader.pieces(self.range).await?;
        let bytes = pieces.iter().map(Piece::memory_bytes).sum();
        self.pieces.send(pieces, bytes)
    }
}

/// A [`Side`] whose pieces are still to be read.
pub struct WalkInput {
    pub scan: Arc<RollupScan>,
    pub divisor: i128,
    pub factor: f64,
}

/// Emits one row for each side's tree.
pub struct TreeWalk {
    sides: Vec<WalkInput>,
    outline: Option<Outline>,
    pub trees: Handover<CallTree>,
}

impl TreeWalk {
    pub fn new(
        first: WalkInput,
        second: Option<WalkInput>,
        outline: Option<Outline>,
        memory: MemoryReservation,
    ) -> Arc<Self> {
        let sides = [first].into_iter().chain(second).collect();
        Arc::new(Self { sides, outline, trees: Handover::new(memory) })
    }

    pub fn plan(self: &Arc<Self>) -> Plan {
        ReduceExec::plan(self.clone(), self.sides.iter().map(|side| side.scan.plan()).collect())
    }
}

#[async_trait]
impl Reducer for TreeWalk {
    fn name(&self) -> &'static str {
        "TreeWalk"
    }

    fn schema(&self) -> SchemaRef {
        ticket_schema()
    }

    async fn reduce(&self, inputs: Inputs) -> Result<RecordBatch, QueryError> {
        let sides = self.sides.iter().zip(inputs).map(|(side, tickets)| async move {
            let pieces = side.scan.pieces.receive(tickets).await?;
            Ok::<_, QueryError>(Side { pieces, divisor: side.divisor, factor: side.factor })
        });
        let (sides, outline) = (try_join_all(sides).await?, self.outline.clone());
        let trees = blocking(move || walk::merge(sides, outline.as_ref())).await?;
        let nodes: usize = trees.iter().map(|tree| tree.values.len()).sum();
        self.trees.send(trees, nodes * NODE_BYTES)
    }
}
