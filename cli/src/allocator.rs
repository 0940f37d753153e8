//! mimalloc, since glibc's allocator took a sixth of ingestion's time.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay`, which the bindings do not name.
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;
const PURGE_DELAY_MILLIS: std::ffi::c_long = 100;

/// By default it keeps what is freed for a second, which doubles a busy ingester's memory.
#[expect(unsafe_code, reason = "mimalloc has no safe interface to its options")]
pub fn return_memory_sooner() {
    if std::env::var_os("MIMALLOC_PURGE_DELAY").is_none() {
        // SAFETY: it only stores a number, and no other thread has started.
        unsafe { libmimalloc_sys::mi_option_set(PURGE_DELAY, PURGE_DELAY_MILLIS) }
    }
}
