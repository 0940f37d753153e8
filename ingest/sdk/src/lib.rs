//! Lets a Rust program profile its own CPU time, and with jemalloc its heap. It needs no async runtime.
//!
//! Serve `/debug/pprof/profile`, for an agent or for `go tool pprof`:
//!
//! ```no_run
//! flamelake_sdk::serve("127.0.0.1:6060")?;
//! # Ok::<(), flamelake_sdk::Error>(())
//! ```
//!
//! Or push to a receiver:
//!
//! ```no_run
//! flamelake_sdk::Push::new("http://127.0.0.1:4040", "checkout").start()?;
//! # Ok::<(), flamelake_sdk::Error>(())
//! ```
//!
//! Invariant: it adds at most 60 crates to a program, and the pprof crate takes most of them. So it
//! uses no other crate of Flamelake's, no protobuf library and no HTTP client.

#[cfg(feature = "jemalloc")]
mod heap;
mod pprof_file;
mod profiler;
mod push;
mod receiver;
mod serve;
mod symbols;
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
mod ticks;
#[cfg(not(all(target_arch = "x86_64", target_os = "linux")))]
#[path = "ticks_by_function.rs"]
mod ticks;

#[cfg(feature = "jemalloc")]
pub use heap::heap_profile;
pub use profiler::cpu_profile;
pub use push::{Push, Pusher};
pub use serve::{PROFILE_PATH, requested_duration, serve};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A process takes one CPU profile at a time. Try again later.
    #[error("a CPU profile of this process is already being taken")]
    Busy,
    #[error("{0}")]
    Invalid(String),
    #[error("the profiler failed: {0}")]
    Profiler(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}
