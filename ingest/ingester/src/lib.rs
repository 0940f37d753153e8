//! Turns the bus into Parquet blocks, then merges, seals, rolls up and expires them.
//!
//! An ingester keeps nothing of its own. After any failure it drops what it holds and resumes from
//! the catalog's offsets, so it may be killed at any moment, and several may run at once.

mod audit;
mod batch;
mod cleanup;
mod commit;
mod deletion;
mod expiry;
mod follow;
mod handover;
mod import;
mod merge;
mod plan;
mod rollups;
mod running;
mod sharing;
mod tending;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use audit::Audit;
pub use batch::Batch;
pub use commit::Stored;
pub use deletion::{BlockDeletion, Chosen, Deletion, HistoryDeletion};
use flamelake_bus::{Bus, BusError, Publisher};
use flamelake_model::time::Clock;
use flamelake_store::block::Stage;
use flamelake_store::catalog::budget::NoRoom;
use flamelake_store::{Store, StoreError};
use futures::future::BoxFuture;
use handover::{Handover, HandoverPublisher};
pub use import::{Import, ImportFate};
use plan::Maintenance;
pub use plan::Sealing;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;
use tokio::sync::watch;

#[derive(Debug, thiserror::Error)]
pub enum IngestError {
    /// Another ingester stored these offsets first. Resume from the catalog's.
    #[error("another ingester stored the same records first")]
    Overtaken,
    /// Delete something, or raise the budget.
    #[error(transparent)]
    NoRoom(#[from] NoRoom),
    #[error(transparent)]
    Bus(#[from] BusError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Running counts, for progress and for metrics.
#[derive(Debug, Default)]
pub struct Counts {
    pub read: Counter,
    pub stored: Counter,
    pub duplicates: Counter,
    pub set_aside: Counter,
    pub sealed_blocks: Counter,
    pub rolled_hours: Counter,
}

impl Counts {
    pub fn register(&self, registry: &mut Registry) {
        for (name, help, counter) in [
            ("read_records", "Records read from the bus", &self.read),
            ("stored_records", "Records stored", &self.stored),
            (
                "duplicate_records",
                "Records left out because they were stored before",
                &self.duplicates,
            ),
            ("sealed_blocks", "Blocks sealed", &self.sealed_blocks),
            ("rolled_hours", "Hours of a service rolled up", &self.rolled_hours),
        ] {
            registry.register(format!("flamelake_ingester_{name}"), help, counter.clone());
        }
    }
}

fn count(counter: &Counter, more: usize) {
    counter.inc_by(more as u64);
}

pub struct Ingester {
    store: Arc<Store>,
    clock: Clock,
    flush_after: Duration,
    /// Since the store was last tended, a batch has filled up before it was due.
    is_hurried: AtomicBool,
    handover: Arc<Handover>,
    settled: Mutex<tending::Settled>,
    /// Why the bus is not being stored, if it is not.
    trouble: watch::Sender<Option<String>>,
    pub counts: Counts,
}

impl Ingester {
    pub fn new(store: Arc<Store>, clock: Clock) -> Self {
        // A bucket charges for each file.
        let flush_after = Duration::from_secs(if store.objects.is_bucket() { 15 } else { 2 });
        Self {
            store,
            clock,
            flush_after,
            is_hurried: AtomicBool::new(false),
            handover: Arc::default(),
            settled: Mutex::default(),
            trouble: watch::Sender::new(None),
            counts: Counts::default(),
        }
    }

    /// What a receiver in the same process should publish through.
    pub fn publisher(&self, bus: Arc<dyn Publisher>) -> Arc<dyn Publisher> {
        Arc::new(HandoverPublisher { bus, handover: self.handover.clone() })
    }

    /// From a batch's first record to its commit.
    pub fn flushing_after(self, time: Option<Duration>) -> Self {
        Self { flush_after: time.unwrap_or(self.flush_after), ..self }
    }

    /// While it runs: why it cannot store what the bus holds, if it cannot.
    pub fn trouble(&self) -> Option<String> {
        self.trouble.borrow().clone()
    }

    /// Stores all that the bus holds now.
    pub fn drain<'a>(&'a self, bus: &'a dyn Bus) -> BoxFuture<'a, Result<(), IngestError>> {
        Box::pin(async move {
            loop {
                let before = self.store.catalog.refresh().await?.offsets.clone();
                match self.follow(bus, None, follow::Until::Drained, &mut Audit::new()).await {
                    Err(IngestError::Overtaken) => {}
                    // Another ingester may have stored, and so freed, what this one was reading.
                    Err(IngestError::Bus(_))
                        if self.store.catalog.refresh().await?.offsets != before => {}
                    done => return done,
                }
            }
        })
    }

    /// Stores records that did not come over a bus.
    pub async fn store(&self, batch: Batch, sealed: bool) -> Result<Stored, IngestError> {
        self.commit(batch, Stage { sealed, level: 0 }, None).await
    }

    /// Expires, merges, seals and rolls up what is due, and deletes what no query can still need.
    pub fn maintain(&self, sealing: Sealing) -> BoxFuture<'_, Result<(), StoreError>> {
        Box::pin(async move { self.tend(sealing, &Maintenance::All).await })
    }
}
