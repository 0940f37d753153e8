//! Notices a topic that is replaced under a running reader, which may go on at its old offsets.

use std::time::Duration;

use flamelake_bus::{Bus, Follower};
use flamelake_model::checkpoint::{Checkpoint, Checkpoints, Offset};
use tokio::time::Instant;

use crate::commit::Progress;
use crate::{Batch, IngestError, Ingester};

const EVERY: Duration = Duration::from_secs(30);

/// It outlives each reader, since one that has skipped records may have stored later offsets.
pub(crate) struct Audit {
    /// The bus's name, and offsets up to which nothing was skipped.
    sound: Option<(String, Checkpoints)>,
    pub due: Instant,
}

impl Audit {
    pub fn new() -> Self {
        Self { sound: None, due: Instant::now() }
    }
}

impl Ingester {
    /// Gives the catalog's offsets, having set them back if the records behind the last audit's have
    /// changed. It does so for every partition, whoever reads it now.
    pub(crate) async fn audit(
        &self,
        audit: &mut Audit,
        bus: &dyn Bus,
        name: &str,
    ) -> Result<Checkpoints, IngestError> {
        let mut stored = self.store.catalog.refresh().await?.checkpoints(name);
        if let Some((_, sound)) = audit.sound.as_ref().filter(|(audited, _)| audited == name)
            && !Follower::can_trust(bus, sound).await?
        {
            let mut follower = Follower::open(bus, sound).await?;
            let unread = Checkpoint { next: Offset(0), last: None };
            let mut rewound: Checkpoints =
                stored.keys().map(|partition| (*partition, unread)).collect();
            rewound.extend(follower.checkpoints().clone());
            self.advance(
                Batch::default(),
                Progress::new(name, &stored, &rewound, follower.take_gaps()),
            )
            .await?;
            stored = rewound;
        }
        (audit.sound, audit.due) =
            (Some((name.to_owned(), stored.clone())), Instant::now() + EVERY);
        Ok(stored)
    }
}
