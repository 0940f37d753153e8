//! Carries records to the bus, so that a slow bus never holds up a scrape.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use flamelake_bus::{BusError, Parcel, Publisher};
use flamelake_model::fleet::AgentCounts;
use flamelake_model::limits::MAX_RECORD_BYTES;
use flamelake_model::{Record, Status};
use futures::{StreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use crate::spool::Spool;

/// Records that wait in memory. Past it they go straight to the spool, or are dropped and counted.
const MAX_WAITING_BYTES: usize = MAX_RECORD_BYTES;
const PARALLEL_SENDS: usize = 32;
const PARALLEL_SENDS_FROM_SPOOL: usize = 4;
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(15);
/// At a stop, how long the bus has to take what waits. A spool takes the rest.
const LAST_CHANCE: Duration = Duration::from_secs(10);
const LAST_CHANCE_WITH_SPOOL: Duration = Duration::from_secs(3);

type Waiting = (Parcel, OwnedSemaphorePermit);

#[derive(Clone)]
pub(crate) struct Outbox {
    queue: mpsc::UnboundedSender<Waiting>,
    room: Arc<Semaphore>,
    spool: Option<Arc<Spool>>,
    pub tally: Arc<Tally>,
}

pub(crate) struct DeliveryLoop {
    queue: mpsc::UnboundedReceiver<Waiting>,
    sender: Sender,
}

struct Sender {
    publisher: Arc<dyn Publisher>,
    spool: Option<Arc<Spool>>,
    tally: Arc<Tally>,
    /// The last attempt failed. New records then go to the spool, whose sender keeps trying.
    is_away: AtomicBool,
    given_up: CancellationToken,
}

#[derive(Default)]
pub(crate) struct Tally {
    records: AtomicU64,
    failures: AtomicU64,
    dropped: AtomicU64,
}

impl Tally {
    pub fn counts(&self) -> AgentCounts {
        let [records, failures, dropped] = [&self.records, &self.failures, &self.dropped]
            .map(|count| count.load(Ordering::Relaxed));
        AgentCounts { records, failures, dropped }
    }

    fn drop_one(&self, instance: &str, reason: &str) {
        let dropped = self.dropped.fetch_add(1, Ordering::Relaxed) + 1;
        tracing::error!(dropped, "a profile of {instance} is dropped: {reason}");
    }

    /// Says whether the spool took it.
    fn put(&self, spool: Option<&Spool>, parcel: &Parcel) -> bool {
        match spool.map(|spool| spool.put(parcel)) {
            None => return false,
            Some(Err(error)) => {
                tracing::warn!("a profile of {} cannot wait on disk: {error}", parcel.instance);
                return false;
            }
            Some(Ok(0)) => {}
            Some(Ok(older)) => {
                let dropped = self.dropped.fetch_add(older, Ordering::Relaxed) + older;
                tracing::error!(dropped, "the spool is full, and its oldest profiles are dropped");
            }
        }
        true
    }
}

pub(crate) fn outbox(
    publisher: Arc<dyn Publisher>,
    spool: Option<Spool>,
) -> (Outbox, DeliveryLoop) {
    let (queued, queue) = mpsc::unbounded_channel();
    let room = Arc::new(Semaphore::new(MAX_WAITING_BYTES));
    let (tally, spool) = (Arc::new(Tally::default()), spool.map(Arc::new));
    let outbox = Outbox { queue: queued, room, spool: spool.clone(), tally: tally.clone() };
    let (is_away, given_up) = Default::default();
    (outbox, DeliveryLoop { queue, sender: Sender { publisher, spool, tally, is_away, given_up } })
}

impl Outbox {
    pub fn send(&self, record: &Record) {
        let has_failed = matches!(record.header.status, Status::Failed(_));
        self.tally.records.fetch_add(1, Ordering::Relaxed);
        self.tally.failures.fetch_add(has_failed.into(), Ordering::Relaxed);
        let queued = Parcel::new(record).map_err(|error| error.to_string()).and_then(|parcel| {
            match self.room.clone().try_acquire_many_owned(parcel.payload.len() as u32) {
                Ok(room) => {
                    self.queue.send((parcel, room)).map_err(|_| "the agent is stopping".to_owned())
                }
                Err(_) if self.tally.put(self.spool.as_deref(), &parcel) => Ok(()),
                Err(_) => Err("the bus is away and the queue is full".to_owned()),
            }
        });
        if let Err(reason) = queued {
            self.tally.drop_one(&record.header.origin.instance, &reason);
        }
    }
}

impl DeliveryLoop {
    /// Delivers until `scraping` is over and the queue is empty, or a last chance has passed.
    pub async fn run_until_after(self, scraping: impl Future<Output = ()>) {
        let Self { mut queue, sender } = self;
        let deliveries = stream::poll_fn(|context| queue.poll_recv(context))
            .for_each_concurrent(PARALLEL_SENDS, |waiting| sender.deliver(waiting));
        let sending = async {
            tokio::select! { () = deliveries => {}, () = sender.empty_spool() => {} }
        };
        let (mut sending, mut scraping) = (pin!(sending), pin!(scraping));
        tokio::select! {
            () = &mut sending => return scraping.await,
            () = &mut scraping => {}
        }
        let last_chance = if sender.spool.is_some() { LAST_CHANCE_WITH_SPOOL } else { LAST_CHANCE };
        if tokio::time::timeout(last_chance, &mut sending).await.is_err() {
            sender.given_up.cancel();
            sending.await;
        }
    }
}

impl Sender {
    /// Says whether the parcel is done with.
    async fn attempt(&self, parcel: &Parcel) -> bool {
        let reason = match self.publisher.publish(parcel).await {
            Ok(()) => None,
            Err(BusError::Unavailable(reason)) => Some(reason),
            Err(BusError::Refused(reason)) => {
                self.tally.drop_one(&parcel.instance, &reason);
                None
            }
        };
        match (&reason, self.is_away.swap(reason.is_some(), Ordering::Relaxed)) {
            (Some(reason), false) => tracing::warn!("profiles wait: {reason}"),
            (None, true) => tracing::info!("profiles are delivered again"),
            _ => {}
        }
        reason.is_none()
    }

    async fn insist(&self, parcel: &Parcel) {
        let mut wait = FIRST_RETRY;
        while !self.attempt(parcel).await {
            tokio::time::sleep(wait).await;
            wait = (wait * 2).min(LONGEST_RETRY);
        }
    }

    async fn deliver(&self, (parcel, _room): Waiting) {
        let is_spooled = || self.tally.put(self.spool.as_deref(), &parcel);
        let send = async {
            let is_sent = !self.is_away.load(Ordering::Relaxed) && self.attempt(&parcel).await;
            if !is_sent && !is_spooled() {
                self.insist(&parcel).await;
            }
        };
        if self.given_up.run_until_cancelled(send).await.is_none() && !is_spooled() {
            self.tally.drop_one(&parcel.instance, "the bus is away and the agent is stopping");
        }
    }

    /// Never ends.
    async fn empty_spool(&self) {
        let Some(spool) = &self.spool else { return std::future::pending().await };
        let send = async |()| {
            let entry = spool.take().await;
            match entry.read() {
                Ok(parcel) => self.insist(&parcel).await,
                Err(error) => self.tally.drop_one("the spool", &error.to_string()),
            }
            spool.forget(entry);
        };
        stream::repeat(()).for_each_concurrent(PARALLEL_SENDS_FROM_SPOOL, send).await;
    }
}
