//! What one query works with.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use datafusion::execution::TaskContext;
use flamelake_core::Snapshot;
use flamelake_store::catalog::State;
use flamelake_store::symbols::SymbolSet;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::spread::WorkerSet;

pub(crate) const DECODING_MEGABYTES: u32 = 96;

/// A [`Snapshot`], with the threads and workers that its plans may use.
#[derive(Clone)]
pub struct Scope {
    pub(crate) snapshot: Snapshot,
    pub partitions: usize,
    pub(crate) task: Arc<TaskContext>,
    /// It has been short of memory, and now reads one thing at a time.
    pub(crate) is_sparing: bool,
    pub(crate) decoding: Arc<Semaphore>,
    pub(crate) uses_rollups: bool,
    /// Part of the answer is sent, so the query cannot start again.
    pub(crate) answering: Arc<AtomicBool>,
    pub(crate) workers: Option<Arc<dyn WorkerSet>>,
    /// Blocks read as a share of a spread query.
    pub(crate) shared_blocks: Counter,
}

impl Scope {
    /// For work that is told its blocks, and needs nothing else of the catalog.
    pub fn with_symbols(&self, symbols: SymbolSet) -> Self {
        let catalog = Arc::new(State::of_symbols(symbols));
        Self { snapshot: Snapshot { catalog, ..self.snapshot.clone() }, ..self.clone() }
    }

    /// How many blocks to read at once.
    pub(crate) fn parallel_blocks(&self) -> usize {
        match self.store.objects.is_bucket() {
            _ if self.is_sparing => 1,
            true => self.partitions + 6,
            false => self.partitions + 1,
        }
    }

    /// Keeps large rollups from all being decoded at once.
    pub(crate) async fn decoding_turn(&self, bytes: u64) -> Option<SemaphorePermit<'_>> {
        let megabytes = (bytes >> 20).min(u64::from(DECODING_MEGABYTES / 2)) as u32;
        self.decoding.acquire_many(megabytes).await.ok()
    }

    /// How many rollups are read at once. Most are small.
    pub(crate) fn parallel_rollups(&self) -> usize {
        if self.is_sparing { 1 } else { self.store.objects.parallel_requests() }
    }
}

impl Deref for Scope {
    type Target = Snapshot;

    fn deref(&self) -> &Snapshot {
        &self.snapshot
    }
}
