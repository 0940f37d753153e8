//! What one query works with.

use crate::spread::WorkerSet;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use flamelake_core::Snapshot;
use flamelake_store::cache::Cache;
use flamelake_store::rollup::Digest;
use prometheus_client::metrics::counter::Counter;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// By a hash of all that each is made from, so none can go stale.
pub(crate) type Digests = Cache<u128, Digest>;

/// A [`Snapshot`], with the caches, memory and workers that its plans may use.
#[derive(Clone)]
pub struct Scope {
    pub(crate) snapshot: Snapshot,
    pub partitions: usize,
    pub(crate) memory_pool: Arc<dyn MemoryPool>,
    pub(crate) digests: Arc<Digests>,
    pub(crate) uses_rollups: bool,
    /// Part of the answer is sent, so the query cannot start again.
    pub(crate) answering: Arc<AtomicBool>,
    pub(crate) workers: Option<Arc<dyn WorkerSet>>,
    /// Blocks read as a share of a spread query.
    pub(crate) shared_blocks: Counter,
}

impl Scope {
    pub(crate) fn memory(&self) -> MemoryReservation {
        MemoryConsumer::new("call trees").register(&self.memory_pool)
    }
}

impl Deref for Scope {
    type Target = Snapshot;

    fn deref(&self) -> &Snapshot {
        &self.snapshot
    }
}
