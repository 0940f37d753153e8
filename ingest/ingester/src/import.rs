//! Stores imported files at once, so that one that does not fit the budget can be refused.

use flamelake_model::Record;
use flamelake_store::block::Stage;
use flamelake_store::catalog::budget::NoRoom;

use crate::{Batch, IngestError, Ingester};

/// Imports do not grow, so they skip the fresh stage. Their size is then known when they are admitted.
const SEALED: Stage = Stage { sealed: true, level: 0 };
/// Of decoded records. Files that wait together share their blocks, which packs them smaller.
const WAITING_BYTES: usize = 32 << 20;
const WAITING_FILES: usize = 256;

#[derive(Debug, Clone)]
pub enum ImportFate {
    Stored,
    StoredBefore,
    Refused(NoRoom),
}

/// The files of one import, on their way into the store.
pub struct Import {
    /// In a dry run, the bytes that would have been stored so far.
    assumed_bytes: Option<u64>,
    waiting: Vec<Record>,
    waiting_bytes: usize,
    fates: Vec<ImportFate>,
}

impl Import {
    /// A dry run writes nothing.
    pub fn new(dry_run: bool) -> Self {
        let assumed_bytes = dry_run.then_some(0);
        Self { assumed_bytes, waiting: Vec::new(), waiting_bytes: 0, fates: Vec::new() }
    }

    pub async fn add(&mut self, ingester: &Ingester, record: Record) -> Result<(), IngestError> {
        self.waiting_bytes += record.memory_bytes();
        self.waiting.push(record);
        if self.waiting_bytes >= WAITING_BYTES || self.waiting.len() >= WAITING_FILES {
            self.flush(ingester).await?;
        }
        Ok(())
    }

    /// One fate for each record that was added, in order.
    pub async fn finish(mut self, ingester: &Ingester) -> Result<Vec<ImportFate>, IngestError> {
        self.flush(ingester).await?;
        // A store that gets only imports has no ingester to do it. They are stored either way.
        if self.assumed_bytes.is_none()
            && let Err(error) = ingester.store.catalog.file_days((ingester.clock)()).await
        {
            tracing::warn!("the catalog's root stays larger for now: {error}");
        }
        Ok(self.fates)
    }

    async fn flush(&mut self, ingester: &Ingester) -> Result<(), IngestError> {
        let records = std::mem::take(&mut self.waiting);
        self.waiting_bytes = 0;
        match self.store(ingester, records.clone()).await {
            Err(IngestError::NoRoom(_)) => {}
            done => return done,
        }
        // One file that is too large must not keep the others out.
        for record in records {
            match self.store(ingester, vec![record]).await {
                Err(IngestError::NoRoom(reason)) => self.fates.push(ImportFate::Refused(reason)),
                done => done?,
            }
        }
        Ok(())
    }

    async fn store(
        &mut self,
        ingester: &Ingester,
        records: Vec<Record>,
    ) -> Result<(), IngestError> {
        let gather = move || {
            let mut batch = Batch::default();
            let ids: Vec<_> =
                records.into_iter().map(|one| (one.header.id, batch.add(one))).collect();
            (batch, ids)
        };
        let (batch, ids) = flamelake_store::blocking(gather).await;
        let stored = match &mut self.assumed_bytes {
            Some(assumed_bytes) => ingester.rehearse(batch, SEALED, assumed_bytes).await?,
            None => ingester.commit(batch, SEALED, None).await?,
        };
        for (id, is_first) in ids {
            let is_new = is_first && !stored.duplicates.contains(&id);
            self.fates.push(if is_new { ImportFate::Stored } else { ImportFate::StoredBefore });
        }
        Ok(())
    }
}
