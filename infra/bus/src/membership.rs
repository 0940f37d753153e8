//! A place among the readers that share a bus.
//!
//! It only divides the work. Two readers may hold one partition for a moment, and the catalog then
//! lets one of them win.

use std::collections::BTreeSet;
use std::time::Duration;

use flamelake_model::checkpoint::Partition;
use tokio::sync::{oneshot, watch};

const LEAVE_WITHIN: Duration = Duration::from_secs(3);

pub type Partitions = BTreeSet<Partition>;

/// This reader's partitions, or why the others will not have it.
pub type Assignment = Result<Partitions, String>;

pub struct Membership {
    /// Once every receiver is dropped, the member leaves.
    pub assignment: watch::Receiver<Assignment>,
    /// Closed when it has left.
    pub(crate) left: oneshot::Receiver<()>,
}

impl Membership {
    /// So that the others take over at once, and not when its session runs out.
    pub async fn leave(self) {
        drop(self.assignment);
        let _ = tokio::time::timeout(LEAVE_WITHIN, self.left).await;
    }
}
