//! Passes values between two operators of one process, with no copy.
//!
//! A packed tree is of no use as Arrow columns, and encoding it would cost more than walking it. So
//! a batch holds only tickets. The values wait here, and count against the memory pool for as long
//! as their plan lives.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{AsArray, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryReservation;
use flamelake_api::QueryError;
use futures::TryStreamExt;

use crate::error::query_error;

pub fn ticket_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("ticket", DataType::UInt64, false)]))
}

pub struct Handover<T> {
    waiting: Mutex<Vec<Option<T>>>,
    memory: MemoryReservation,
}

impl<T> Handover<T> {
    pub fn new(memory: MemoryReservation) -> Self {
        Self { waiting: Mutex::default(), memory }
    }

    /// The values exist already, within limits of their own, so their `bytes` are never refused.
    pub fn send(&self, values: Vec<T>, bytes: usize) -> Result<RecordBatch, QueryError> {
        self.memory.resize(bytes);
        let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        let first = waiting.len() as u64;
        waiting.extend(values.into_iter().map(Some));
        let tickets = UInt64Array::from_iter_values(first..waiting.len() as u64);
        RecordBatch::try_new(ticket_schema(), vec![Arc::new(tickets)]).map_err(QueryError::internal)
    }

    /// In the order in which they were sent.
    pub async fn receive(&self, tickets: SendableRecordBatchStream) -> Result<Vec<T>, QueryError> {
        let batches: Vec<RecordBatch> = tickets.try_collect().await.map_err(query_error)?;
        let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        let mut values = Vec::new();
        for batch in batches {
            for ticket in batch.column(0).as_primitive::<UInt64Type>().values() {
                let value = waiting.get_mut(*ticket as usize).and_then(Option::take);
                values.push(value.ok_or_else(|| QueryError::internal("a ticket was used twice"))?);
            }
        }
        Ok(values)
    }
}

#[cfg(test)]
mod tests {
    use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryConsumer, MemoryPool};
    use datafusion::physical_plan::stream::RecordBatchStreamAdapter;

    use super::*;

    #[tokio::test]
    async fn each_run_of_a_plan_gets_its_own_values_and_the_pool_gets_its_memory_back() {
        let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(100));
        let handover = Handover::new(MemoryConsumer::new("test").register(&pool));
        let stream = |batch| -> SendableRecordBatchStream {
            let batches = futures::stream::iter([Ok(batch)]);
            Box::pin(RecordBatchStreamAdapter::new(ticket_schema(), batches))
        };
        let first = handover.send(vec!["a", "b"], 60).unwrap();
        let second = handover.send(vec!["c"], 60).unwrap();
        assert_eq!(pool.reserved(), 60);
        assert_eq!(handover.receive(stream(second)).await.unwrap(), ["c"]);
        assert_eq!(handover.receive(stream(first.clone())).await.unwrap(), ["a", "b"]);
        assert!(handover.receive(stream(first)).await.is_err());
        drop(handover);
        assert_eq!(pool.reserved(), 0);
    }
}
