//! What this process has been asked and has done, for tests to read.

use std::sync::atomic::{AtomicU64, Ordering};

pub struct Count(AtomicU64);

impl Count {
    const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }
}

pub static CPU_STARTED: Count = Count::new();
/// Profiles that ran their whole time.
pub static CPU_FINISHED: Count = Count::new();
/// Requests that found the profiler busy or jammed.
pub static CPU_REFUSED: Count = Count::new();
/// Profiles whose client left early.
pub static CPU_DROPPED: Count = Count::new();
pub static HEAP_DUMPS: Count = Count::new();
pub static SYMBOL_POSTS: Count = Count::new();
/// Addresses looked up, with or without success.
pub static SYMBOLS_RESOLVED: Count = Count::new();
/// Loop iterations of the planted CPU work.
pub static WORK_DONE: Count = Count::new();

pub fn json() -> String {
    let fields = [
        ("cpu_started", &CPU_STARTED),
        ("cpu_finished", &CPU_FINISHED),
        ("cpu_refused", &CPU_REFUSED),
        ("cpu_dropped", &CPU_DROPPED),
        ("heap_dumps", &HEAP_DUMPS),
        ("symbol_posts", &SYMBOL_POSTS),
        ("symbols_resolved", &SYMBOLS_RESOLVED),
        ("work_done", &WORK_DONE),
    ]
    .map(|(name, count)| format!("\"{name}\":{}", count.0.load(Ordering::Relaxed)));
    format!("{{{}}}\n", fields.join(","))
}
