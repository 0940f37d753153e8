//! Carries records to the bus, so that a slow bus never holds up a scrape.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use flamelake_bus::{BusError, Parcel, Publisher};
use flamelake_process::root_cause;
use flamelake_schemas::Record;
use flamelake_schemas::limits::MAX_RECORD_BYTES;
use futures::{StreamExt, stream};
use reqwest::{Client, StatusCode};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use url::Url;

/// While the bus is away, records past this are dropped and counted.
const MAX_WAITING_BYTES: usize = MAX_RECORD_BYTES;
const PARALLEL_SENDS: usize = 32;
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(15);
const LAST_CHANCE: Duration = Duration::from_secs(10);
const RECEIVER_TIMEOUT: Duration = Duration::from_secs(30);

type Waiting = (Parcel, OwnedSemaphorePermit);

#[derive(Clone)]
pub(crate) struct Outbox {
    queue: mpsc::UnboundedSender<Waiting>,
    room: Arc<Semaphore>,
    dropped: Arc<AtomicU64>,
}

pub(crate) struct Courier {
    queue: mpsc::UnboundedReceiver<Waiting>,
    publisher: Arc<dyn Publisher>,
}

pub(crate) fn outbox(publisher: Arc<dyn Publisher>) -> (Outbox, Courier) {
    let (sender, queue) = mpsc::unbounded_channel();
    let room = Arc::new(Semaphore::new(MAX_WAITING_BYTES));
    (Outbox { queue: sender, room, dropped: Arc::default() }, Courier { queue, publisher })
}

impl Outbox {
    pub fn send(&self, record: &Record) {
        let queued = Parcel::new(record).map_err(|error| error.to_string()).and_then(|parcel| {
            let room = self.room.clone().try_acquire_many_owned(parcel.payload.len() as u32);
            let room = room.map_err(|_| "the bus is away and the queue is full".to_owned())?;
            self.queue.send((parcel, room)).map_err(|_| "the agent is stopping".to_owned())
        });
        if let Err(reason) = queued {
            let dropped = self.dropped.fetch_add(1, Ordering::Relaxed) + 1;
            tracing::error!(
                dropped,
                "a profile of {} is dropped: {reason}",
                record.header.origin.instance
            );
        }
    }
}

impl Courier {
    /// Delivers until `scraping` is over and the queue is empty, or a last chance has passed.
    pub async fn run_until_after(mut self, scraping: impl Future) {
        let publisher = &*self.publisher;
        let deliveries = stream::poll_fn(|context| self.queue.poll_recv(context))
            .for_each_concurrent(PARALLEL_SENDS, |waiting| deliver(publisher, waiting));
        let give_up = async {
            scraping.await;
            tokio::time::sleep(LAST_CHANCE).await;
        };
        tokio::select! {
            () = deliveries => {}
            () = give_up => tracing::error!("the bus is away: profiles that were waiting are lost"),
        }
    }
}

async fn deliver(publisher: &dyn Publisher, (parcel, _room): Waiting) {
    let mut wait = FIRST_RETRY;
    loop {
        match publisher.publish(&parcel).await {
            Ok(()) => return,
            Err(BusError::Refused(reason)) => {
                return tracing::error!("a profile of {} is dropped: {reason}", parcel.instance);
            }
            Err(BusError::Unavailable(reason)) if wait == FIRST_RETRY => {
                tracing::warn!("a profile of {} waits: {reason}", parcel.instance);
            }
            Err(BusError::Unavailable(_)) => {}
        }
        tokio::time::sleep(wait).await;
        wait = (wait * 2).min(LONGEST_RETRY);
    }
}

/// Delivers through a receiver, for an agent that does not speak to Kafka.
pub struct ReceiverClient {
    client: Client,
    url: String,
    /// Without any password.
    name: String,
}

impl ReceiverClient {
    pub fn new(receiver: &Url) -> reqwest::Result<Self> {
        Ok(Self {
            client: Client::builder().timeout(RECEIVER_TIMEOUT).build()?,
            url: format!("{}/api/v1/records", receiver.as_str().trim_end_matches('/')),
            name: format!("the receiver at {}", receiver.origin().ascii_serialization()),
        })
    }
}

#[async_trait]
impl Publisher for ReceiverClient {
    async fn publish(&self, parcel: &Parcel) -> Result<(), BusError> {
        let sent = self.client.post(&self.url).body(parcel.payload.clone()).send().await;
        let reply = sent.map_err(|error| {
            BusError::Unavailable(format!("cannot reach {}: {}", self.name, root_cause(&error)))
        })?;
        let status = reply.status();
        if status.is_success() {
            return Ok(());
        }
        let reason =
            format!("{} answered {status}: {}", self.name, reply.text().await.unwrap_or_default());
        Err(match status {
            StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE => BusError::Refused(reason),
            _ => BusError::Unavailable(reason),
        })
    }
}
