//! mimalloc, since glibc's allocator took a sixth of ingestion's time.

use std::ffi::c_long;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay`, which the bindings do not name.
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;
/// It keeps what is freed for this long. Its own second adds much to a busy process's memory, and a
/// short time costs CPU in page faults.
const USUAL_DELAY_MILLIS: c_long = 500;
/// For a process whose memory is tight.
const SHORT_DELAY_MILLIS: c_long = 10;

#[expect(unsafe_code, reason = "mimalloc has no safe interface to its options")]
pub fn return_memory_sooner(is_tight: bool) {
    if std::env::var_os("MIMALLOC_PURGE_DELAY").is_none() {
        let delay = if is_tight { SHORT_DELAY_MILLIS } else { USUAL_DELAY_MILLIS };
        // SAFETY: it only stores a number, and no other thread has started.
        unsafe { libmimalloc_sys::mi_option_set(PURGE_DELAY, delay) }
    }
}
