//! Two sets of files, as a store that lasts for one command.

use std::sync::Arc;

use anyhow::{Context, ensure};
use flamelake_api::params::{BaseParams, SelectionParams};
use flamelake_ingester::{Batch, Ingester};
use flamelake_process::now;
use flamelake_receiver::FileParams;
use flamelake_render::table::printable;
use flamelake_store::Location;
use tempfile::TempDir;

use crate::args::{FileSides, ServerOrStore};
use crate::import::files::{Found, find};
use crate::roles::scratch_store;

impl FileSides {
    /// If there are any, points the selectors and the source at them, for as long as the folder is kept.
    pub async fn take_over(
        self,
        selection: &mut SelectionParams,
        base: &mut BaseParams,
        source: &mut ServerOrStore,
    ) -> anyhow::Result<Option<TempDir>> {
        if self.files.is_empty() {
            return Ok(None);
        }
        let folder = tempfile::Builder::new().prefix("flamelake-diff-").tempdir()?;
        let location = Location::Folder(folder.path().to_owned());
        let ingester = Ingester::new(scratch_store(&location).await?, Arc::new(now));
        for (side, paths) in [("base", self.base_files), ("now", self.files)] {
            let (mut batch, mut runs) = (Batch::default(), 0);
            for entry in find(paths).iter().flat_map(Found::entries) {
                runs += 1;
                // A run is a process of its own, so equal files both count, and its counters began with it.
                let params = FileParams {
                    label: vec![format!("side={side}"), format!("run={runs}")],
                    counters: Some("delta".to_owned()),
                    ..FileParams::default()
                };
                let record = params
                    .submission(flamelake_model::Source::Import, now())?
                    .entry_to_record(&entry, now());
                batch.add(record.with_context(|| printable(&entry.name))?);
                if batch.is_full() {
                    ingester.store(std::mem::take(&mut batch), false).await?;
                }
            }
            ensure!(runs > 0, "one side has no file");
            ingester.store(batch, false).await?;
        }
        (selection.select, base.base_select) =
            (Some("side=now".to_owned()), Some("side=base".to_owned()));
        *source = ServerOrStore { server: None, token: None, store: Some(location) };
        Ok(Some(folder))
    }
}
