//! The operators that make a tree from rollups: `RollupScan`, and `TreeWalk` above it.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use flamelake_api::QueryError;
use flamelake_api::query::Shape;
use flamelake_core::memory::Memory;
use flamelake_core::walk::{self, Side};
use flamelake_model::CallTree;
use flamelake_store::blocking;
use flamelake_store::rollup::Piece;
use futures::future::try_join_all;

use super::handover::{Handover, ticket_schema};
use super::reduce::{Inputs, Plan, ReduceExec, Reducer};
use super::rollups::RollupReader;
use crate::Scope;

/// Emits one row for each piece: a rollup, a block, or the sum of many blocks.
pub struct RollupScan {
    pub reader: Arc<RollupReader>,
    pub pieces: Handover<Piece>,
}

impl RollupScan {
    pub fn new(reader: Arc<RollupReader>) -> Arc<Self> {
        Arc::new(Self { reader, pieces: Handover::new() })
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

    fn details(&self) -> Option<String> {
        Some(self.reader.describe())
    }

    fn schema(&self) -> SchemaRef {
        ticket_schema()
    }

    async fn reduce(&self, _: Inputs) -> Result<RecordBatch, QueryError> {
        self.pieces.send(self.reader.pieces().await?)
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
    shape: Shape,
    memory: Arc<dyn Memory>,
    pub trees: Handover<CallTree>,
}

impl TreeWalk {
    pub fn new(scope: &Scope, sides: Vec<WalkInput>, shape: &Shape) -> Arc<Self> {
        Arc::new(Self {
            sides,
            shape: shape.clone(),
            memory: scope.memory.clone(),
            trees: Handover::new(),
        })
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
        let (sides, shape, memory) =
            (try_join_all(sides).await?, self.shape.clone(), self.memory.clone());
        self.trees.send(blocking(move || walk::merge(sides, &shape, &memory)).await?)
    }
}
