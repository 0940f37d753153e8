//! Kafka and the durable local log, behind one trait.
//!
//! A bus keeps bytes in order within a partition. It does not remember who has read what: the
//! catalog does, and a [`Follower`] resumes from there.

mod follower;
#[cfg(feature = "kafka")]
mod kafka;
mod kafka_args;
mod log;
mod membership;
mod reader;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use flamelake_model::checkpoint::{Offset, Partition};
use flamelake_model::fleet::AgentReport;
use flamelake_model::{Packing, Record, WireError};
pub use follower::Follower;
#[cfg(feature = "kafka")]
pub use kafka::Kafka;
pub use kafka_args::KafkaArgs;
pub use log::LocalLog;
pub use membership::{Assignment, Membership, Partitions};
pub use reader::{Event, Message, Reader};

impl KafkaArgs {
    /// `None` when no brokers are given.
    pub fn open(&self) -> Result<Option<Arc<dyn Bus>>, BusError> {
        cfg_select! {
            feature = "kafka" => { Ok(Kafka::from_args(self)?.map(|kafka| Arc::new(kafka) as _)) }
            _ => {
                let absent = BusError::Refused(flamelake_model::feature::absent("--kafka", "kafka"));
                if self.brokers.is_some() { Err(absent) } else { Ok(None) }
            }
        }
    }
}

/// An encoded record, with what decides its partition.
#[derive(Debug, Clone)]
pub struct Parcel {
    pub service: String,
    pub instance: String,
    pub payload: Bytes,
}

impl Parcel {
    pub fn new(record: &Record) -> Result<Self, WireError> {
        Ok(Self::encoded(record, record.encode()?.into()))
    }

    /// One agent's reports share a partition, and so stay in order.
    pub fn report(report: &AgentReport) -> Result<Self, WireError> {
        let (service, instance) = (report.agent.clone(), String::new());
        Ok(Self { service, instance, payload: report.encode()?.into() })
    }

    /// For a record whose encoding is at hand.
    pub fn encoded(record: &Record, payload: Bytes) -> Self {
        let origin = &record.header.origin;
        Self { service: origin.service.clone(), instance: origin.instance.clone(), payload }
    }
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum BusError {
    /// Try again later. A publish may have arrived all the same; profile ids make a resend safe.
    #[error("{0}")]
    Unavailable(String),
    /// Trying again cannot help.
    #[error("{0}")]
    Refused(String),
}

#[async_trait]
pub trait Publisher: Send + Sync {
    /// Returns once the parcel would survive a crash: `acks=all`, or fsync.
    async fn publish(&self, parcel: &Parcel) -> Result<(), BusError>;

    /// The same, with the record that the parcel was made from, which may spare a reader its decoding.
    async fn publish_with(&self, parcel: &Parcel, _: Record) -> Result<(), BusError> {
        self.publish(parcel).await
    }

    /// Fails while a parcel would be refused, as far as that can be told without sending one.
    async fn check(&self) -> Result<(), BusError> {
        Ok(())
    }

    fn packing(&self) -> Packing {
        Packing::Tight
    }
}

#[async_trait]
pub trait Bus: Publisher {
    /// Tells this bus's offsets from any other's.
    async fn name(&self) -> Result<String, BusError>;

    /// The offsets that each partition now holds.
    async fn extents(&self) -> Result<BTreeMap<Partition, Range<Offset>>, BusError>;

    /// Reads from `starts`. A partition that is not listed, or appears later, is read whole.
    async fn read(&self, starts: BTreeMap<Partition, Offset>) -> Result<Reader, BusError>;

    /// Like [`Self::read`], but a bus that can be shared reads no other partition.
    async fn read_only(&self, starts: BTreeMap<Partition, Offset>) -> Result<Reader, BusError> {
        self.read(starts).await
    }

    /// Joins the readers that divide this bus's partitions among them. `None` if each reads them all.
    async fn join(&self) -> Result<Option<Membership>, BusError> {
        Ok(None)
    }

    /// Says that all below these offsets is stored. The log frees it; Kafka shows the lag.
    async fn release(&self, stored: BTreeMap<Partition, Offset>) -> Result<(), BusError>;
}

/// Runs blocking IO off the async threads.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, BusError> + Send + 'static,
) -> Result<T, BusError> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|error| BusError::Unavailable(error.to_string()))?
}
