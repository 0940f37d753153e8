//! Reads partitions from given offsets, whatever a consumer group says.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use flamelake_model::checkpoint::{Offset, Partition};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Message as _, TopicPartitionList};

use super::{POLL, partitions};
use crate::{Event, Message};

const LOOK_FOR_PARTITIONS: Duration = Duration::from_secs(30);

pub struct Tail {
    consumer: BaseConsumer,
    topic: String,
    starts: BTreeMap<Partition, Offset>,
    /// Partitions that have no start are read whole.
    reads_others: bool,
    /// Partitions are numbered from zero, and only ever added.
    known: Partition,
    looked: Option<Instant>,
}

impl Tail {
    pub fn new(
        consumer: BaseConsumer,
        topic: &str,
        starts: BTreeMap<Partition, Offset>,
        reads_others: bool,
    ) -> Self {
        Self { consumer, topic: topic.to_owned(), starts, reads_others, known: 0, looked: None }
    }

    pub fn poll(&mut self) -> Result<Option<Event>, KafkaError> {
        if self.looked.is_none_or(|looked| looked.elapsed() > LOOK_FOR_PARTITIONS) {
            self.assign_new_partitions()?;
        }
        match self.consumer.poll(POLL) {
            None => Ok(None),
            Some(Ok(message)) => Ok(Some(Event::Message(Message {
                partition: message.partition(),
                offset: Offset(message.offset()),
                next: Offset(message.offset() + 1),
                payload: Bytes::copy_from_slice(message.payload().unwrap_or_default()),
            }))),
            Some(Err(KafkaError::PartitionEOF(partition))) => Ok(Some(Event::End(partition))),
            // The client reconnects to one lost broker by itself.
            Some(Err(KafkaError::MessageConsumption(RDKafkaErrorCode::BrokerTransportFailure))) => {
                Ok(None)
            }
            Some(Err(error)) => Err(error),
        }
    }

    fn assign_new_partitions(&mut self) -> Result<(), KafkaError> {
        let count = partitions(&self.consumer, &self.topic)?.len() as Partition;
        let mut list = TopicPartitionList::new();
        for partition in self.known..count {
            let start = self.starts.get(&partition).map(|start| rdkafka::Offset::Offset(start.0));
            if let Some(start) = start.or(self.reads_others.then_some(rdkafka::Offset::Beginning)) {
                list.add_partition_offset(&self.topic, partition, start)?;
            }
        }
        if list.count() > 0 {
            self.consumer.incremental_assign(&list)?;
        }
        (self.known, self.looked) = (count.max(self.known), Some(Instant::now()));
        Ok(())
    }
}
