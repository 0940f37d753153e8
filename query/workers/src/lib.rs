//! Spreads large queries over workers, with datafusion-distributed.
//!
//! ```text
//! SQL:    ShareExec -> partial aggregate | shuffle | final aggregate | the query server
//! trees:  ShareExec, which emits partial trees                        | the query server
//! ```
//!
//! The query server chooses the profiles, and names each block with its files and checksums. So
//! workers read no catalog, and all see one state of the store.

mod channels;
mod codec;
mod pool;
mod service;
mod worker_set;

pub use pool::with_workers;
pub use service::worker_routes;

/// Plans are not meant to last from one release to the next.
const RELEASE: &str = env!("CARGO_PKG_VERSION");
