//! What an operator does to the store while the simulation runs.

use std::sync::Arc;

use flamelake_model::pin::Pin;
use flamelake_model::settings::SettingsChange;
use flamelake_store::catalog::{Commit, State};
use flamelake_store::{Objects, Store};

use super::{RETENTION, Run, folded};
use crate::support::lake::{at, engine};

impl Run {
    /// Unchecked, so that a budget can be as small as the simulation's profiles.
    async fn set(&self, change: SettingsChange) {
        let set = |state: &State| {
            let mut settings = state.settings.clone();
            settings.chosen = change.over(&settings.chosen);
            Some(Commit { settings: Some(settings), ..self.commit() })
        };
        self.store.catalog.transact(set).await.unwrap();
    }

    pub(super) async fn set_retention(&self) {
        let retention_seconds = Some(RETENTION as u64);
        let history_seconds = (!self.has_history).then_some(0);
        self.set(SettingsChange {
            retention_seconds,
            history_seconds,
            ..SettingsChange::default()
        })
        .await;
    }

    pub(super) async fn set_budget(&mut self, bytes: u64) {
        self.has_budget |= bytes > 0;
        self.set(SettingsChange { budget_bytes: Some(bytes), ..SettingsChange::default() }).await;
    }

    async fn look(&self) -> Option<String> {
        folded(Arc::new(engine(self.store.clone(), self.clock(0)))).await
    }

    pub(super) async fn pin_any(&mut self) {
        let seen = self.look().await.unwrap();
        let Some(line) = seen.lines().next() else { return };
        let id: usize = line.split_once(' ').unwrap().0.parse().unwrap();
        // A pin keeps only samples.
        if self.may_be_history(id) {
            return;
        }
        let from = self.profiles[id].header.time;
        let to = from + std::time::Duration::from_secs(1);
        let pin = Pin {
            id: id.to_string(),
            note: "n".into(),
            select: "{}".into(),
            from,
            to,
            created: to,
        };
        let add = |_: &State| Some(Commit { pins: vec![pin.clone()], ..self.commit() });
        self.store.catalog.transact(add).await.unwrap();
        self.pinned.insert(id);
    }

    pub(super) async fn back_up_catalog(&mut self) {
        self.backup.clear();
        let list = async |folder| self.store.objects.list(folder, "").await.unwrap();
        for path in [list("catalog").await, list("manifests").await].concat() {
            self.backup.push((path.clone(), self.store.objects.get(&path).await.unwrap().unwrap()));
        }
    }

    /// Puts the backup's catalog, or none, in the place of the store's.
    pub(super) async fn restore_catalog(&mut self) {
        self.bucket.land_late_puts().await;
        self.note_evictions().await;
        let objects = Objects::new(self.bucket.files.clone());
        objects.delete_all(objects.list("catalog", "").await.unwrap()).await.unwrap();
        for (path, content) in &self.backup {
            objects.create(path, content.clone()).await.unwrap();
        }
        self.store = Arc::new(Store::new(objects));
        // Pins live in the catalog, and a deleted profile may still be in a crashed writer's files.
        self.was_restored = true;
        self.pinned.clear();
        self.deleted.clear();

        let would_start = self.store.check_catalog_is_current().await.is_ok();
        let has_notices = self.store.has_unfinished_uploads().await.unwrap();
        if let (true, false, Some(seen)) = (would_start, has_notices, self.look().await) {
            assert_eq!(
                self.lost(&seen, &self.due()).await,
                [0; 0],
                "a writer would start without them"
            );
        }
        if let Err(error) = self.store.rebuild_catalog(at(self.now())).await {
            assert_eq!(error.to_string(), "there is no whole block there");
        }
        self.set_retention().await;
        self.store.check_catalog_is_current().await.unwrap();
    }
}
