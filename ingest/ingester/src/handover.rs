//! Spares an ingester the decoding of what its own process has just encoded.
//!
//! The bus still decides what is stored. A record here only stands in for the very bytes read from it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use flamelake_bus::{BusError, Parcel, Publisher};
use flamelake_model::{Packing, Record};
use foldhash::HashMap;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};
use xxhash_rust::xxh3::xxh3_128;

const ROOM_BYTES: usize = 24 << 20;
/// Waiting for room keeps a burst from outrunning the ingester, but one that is stuck stops no push.
const WAIT_FOR_ROOM: Duration = Duration::from_secs(1);
/// Its publishing has failed, or another ingester has read it.
const UNCLAIMED_AFTER: Duration = Duration::from_secs(5);

pub(crate) struct Handover {
    room: Arc<Semaphore>,
    /// By a hash of the payload.
    waiting: Mutex<HashMap<u128, (Record, Instant, OwnedSemaphorePermit)>>,
}

impl Default for Handover {
    fn default() -> Self {
        Self { room: Arc::new(Semaphore::new(ROOM_BYTES)), waiting: Mutex::default() }
    }
}

impl Handover {
    fn waiting(&self) -> MutexGuard<'_, HashMap<u128, (Record, Instant, OwnedSemaphorePermit)>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn offer(&self, payload: &[u8], record: Record) {
        let room =
            self.room.clone().acquire_many_owned(record.memory_bytes().min(ROOM_BYTES) as u32);
        if let Ok(Ok(room)) = timeout(WAIT_FOR_ROOM, room).await {
            let key = xxh3_128(payload);
            self.waiting().insert(key, (record, Instant::now(), room));
        } else {
            self.drop_unclaimed();
        }
    }

    pub fn take(&self, payload: &[u8]) -> Option<Record> {
        let key = xxh3_128(payload);
        self.waiting().remove(&key).map(|(record, ..)| record)
    }

    pub fn drop_unclaimed(&self) {
        self.waiting().retain(|_, (_, since, _)| since.elapsed() < UNCLAIMED_AFTER);
    }
}

pub(crate) struct HandoverPublisher {
    pub bus: Arc<dyn Publisher>,
    pub handover: Arc<Handover>,
}

#[async_trait]
impl Publisher for HandoverPublisher {
    async fn publish(&self, parcel: &Parcel) -> Result<(), BusError> {
        self.bus.publish(parcel).await
    }

    async fn publish_with(&self, parcel: &Parcel, record: Record) -> Result<(), BusError> {
        self.handover.offer(&parcel.payload, record).await;
        self.bus.publish(parcel).await
    }

    async fn check(&self) -> Result<(), BusError> {
        self.bus.check().await
    }

    fn packing(&self) -> Packing {
        match self.bus.packing() {
            Packing::Quick => Packing::AsSent,
            other => other,
        }
    }
}
