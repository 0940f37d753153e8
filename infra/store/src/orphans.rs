//! Deletes the files of blocks whose writer crashed, or lost a race, before it committed them.

use std::time::Duration;

use crate::{Store, StoreError};

/// A writer that had stalled may still add files under its notice.
const NOTICE_OUTLIVES_FILES_BY: Duration = Duration::from_secs(24 * 3600);

impl Store {
    /// Sweeps what was begun before the catalog's cutoff, and so can no longer be committed.
    pub async fn sweep_orphans(&self) -> Result<(), StoreError> {
        let survey = self.survey().await?;
        let (mut orphans, mut kept) = (Vec::new(), Vec::new());
        for stray in survey.strays.iter().filter(|stray| !survey.state.accepts(stray.id)) {
            if self.is_orphan(&survey, stray).await? {
                orphans.push(stray);
            } else if self.objects.exists(&stray.paths[0]).await? {
                kept.push(stray);
            }
        }
        for orphan in &orphans {
            tracing::info!("sweeping a block that was never committed: {}", orphan.paths.join(" "));
            self.objects.delete_all(orphan.paths.clone()).await?;
        }
        tracing::info!(deleted = orphans.len(), "swept the store for orphaned blocks");
        if let Some(first) = kept.first() {
            tracing::warn!(
                blocks = kept.len(),
                "files that the catalog does not list are kept, such as {}; run flamelake check",
                first.paths[0],
            );
        }

        let long_ago = survey.state.orphan_cutoff - NOTICE_OUTLIVES_FILES_BY;
        let mut spent = Vec::new();
        for notice in survey.notices {
            if notice.blocks.iter().all(|block| block.begun() < long_ago) {
                spent.push(notice.path);
            }
        }
        self.objects.delete_all(spent).await
    }

    /// Whether any upload is unfinished, so that a sweep could find something.
    pub async fn has_unfinished_uploads(&self) -> Result<bool, StoreError> {
        Ok(!self.notices().await?.is_empty())
    }
}
