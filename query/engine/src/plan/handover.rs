//! Passes values between two operators of one process, with no copy.
//!
//! A packed tree is of no use as Arrow columns, and encoding it would cost more than walking it. So
//! a batch holds only tickets. The values wait here.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{AsArray, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::execution::SendableRecordBatchStream;
use flamelake_api::QueryError;
use futures::TryStreamExt;

use crate::error::query_error;

pub fn ticket_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("ticket", DataType::UInt64, false)]))
}

pub struct Handover<T> {
    waiting: Mutex<Vec<Option<T>>>,
}

impl<T> Handover<T> {
    pub fn new() -> Self {
        Self { waiting: Mutex::default() }
    }

    pub fn send(&self, values: Vec<T>) -> Result<RecordBatch, QueryError> {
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
    use datafusion::physical_plan::stream::RecordBatchStreamAdapter;

    use super::*;

    #[tokio::test]
    async fn each_run_of_a_plan_gets_its_own_values() {
        let handover = Handover::new();
        let stream = |batch| -> SendableRecordBatchStream {
            let batches = futures::stream::iter([Ok(batch)]);
            Box::pin(RecordBatchStreamAdapter::new(ticket_schema(), batches))
        };
        let first = handover.send(vec!["a", "b"]).unwrap();
        let second = handover.send(vec!["c"]).unwrap();
        assert_eq!(handover.receive(stream(second)).await.unwrap(), ["c"]);
        assert_eq!(handover.receive(stream(first.clone())).await.unwrap(), ["a", "b"]);
        assert!(handover.receive(stream(first)).await.is_err());
    }
}
