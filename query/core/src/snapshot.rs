//! What one query sees.

use flamelake_model::UnixNanos;
use flamelake_store::Store;
use flamelake_store::catalog::State;
use std::sync::Arc;

/// The store at one commit and one time. Every part of a query reads the same one.
#[derive(Clone)]
pub struct Snapshot {
    pub store: Arc<Store>,
    pub catalog: Arc<State>,
    pub now: UnixNanos,
}
