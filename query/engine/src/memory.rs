//! Divides `--memory` between the store's caches and one pool, from which every query reserves.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use flamelake_api::QueryError;
use flamelake_core::memory::Memory;
use flamelake_model::measure::BYTES;
use flamelake_render::units;

/// Where the machine does not say.
const USUAL_BYTES: u64 = 4 << 30;
const CACHE_SHARE_DIVISOR: u64 = 4;
const MOST_CACHE_BYTES: u64 = 2 << 30;

/// What caches, queries and SQL's processes may take together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MemoryBudget(pub u64);

impl MemoryBudget {
    /// Half of the machine or the container. The rest is for the process itself, and its ingester.
    pub fn of_machine() -> Self {
        let whole = sysinfo::System::new().map_or(0, |mut system| {
            system.refresh_memory();
            system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
        });
        Self(if whole == 0 { USUAL_BYTES } else { whole / 2 })
    }

    pub fn cache_bytes(self) -> u64 {
        (self.0 / CACHE_SHARE_DIVISOR).min(MOST_CACHE_BYTES)
    }

    pub fn pool_bytes(self) -> usize {
        (self.0 - self.cache_bytes()).try_into().unwrap_or(usize::MAX)
    }
}

pub(crate) struct QueryMemory {
    pool: Arc<dyn MemoryPool>,
    reservation: MemoryReservation,
    was_refused: AtomicBool,
}

impl QueryMemory {
    pub fn new(pool: &Arc<dyn MemoryPool>) -> Self {
        let reservation = MemoryConsumer::new("a query").register(pool);
        Self { pool: pool.clone(), reservation, was_refused: AtomicBool::new(false) }
    }

    pub fn was_refused(&self) -> bool {
        self.was_refused.load(Ordering::Relaxed)
    }

    fn limit(&self) -> usize {
        if let MemoryLimit::Finite(limit) = self.pool.memory_limit() { limit } else { usize::MAX }
    }
}

impl Memory for QueryMemory {
    fn grow(&self, bytes: usize) -> Result<(), QueryError> {
        self.reservation.try_grow(bytes).map_err(|_| {
            self.was_refused.store(true, Ordering::Relaxed);
            QueryError::TooLarge(format!(
                "the query needs more memory than the {} that all queries share; narrow the window \
                 or the selector, or raise --memory",
                units::amount(self.limit() as f64, BYTES),
            ))
        })
    }

    fn shrink(&self, bytes: usize) {
        self.reservation.shrink(bytes);
    }

    fn room(&self) -> usize {
        self.limit().saturating_sub(self.pool.reserved())
    }
}
