//! The catalog's log.
//!
//! A commit creates the next numbered file with a conditional put, so each number has one winner.
//! Every hundredth winner writes a snapshot and prunes what the one before it covered. A stalled
//! writer can then take a pruned number; that commit never counts, because every reader prefers a
//! snapshot newer than its own state to any commit.
//!
//! For example, two ingesters both see version 41, and both put commit 42. The store lets one put
//! through. Each then reads the log again and looks for its own commit's id, because a lost reply can
//! hide a put that succeeded. The loser checks its offsets against the new state, and tries 43.
//!
//! The log holds only the root. It names a manifest for each day, which lists that day's sealed
//! blocks and rollups, and is read only by those who need the day.

pub mod budget;
mod filing;
pub mod holdings;
mod json;
mod leap;
mod listing;
mod manifest;
mod outdating;
mod state;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use flamelake_model::{TimeRange, UnixNanos};
use futures::{StreamExt, TryStreamExt, stream};
pub use leap::DOUBTED_FOR;
pub use listing::{Listing, Reach};
pub use manifest::ManifestMeta;
use manifest::Manifests;
use prometheus_client::metrics::counter::Counter;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use state::{Commit, Retired, SetAside, State};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::layout::{CATALOG, CatalogFile};
use crate::{Objects, StoreError};

const SNAPSHOT_EVERY: u64 = 100;
/// A commit that files this many entries shrinks the root so much that it is worth a snapshot.
const SNAPSHOT_AFTER_FILING: usize = 500;
const PARALLEL_REQUESTS: usize = 16;
/// A file can be pruned between listing and reading it, but not time after time.
const READ_ATTEMPTS: usize = 5;

pub struct Catalog {
    objects: Objects,
    state: Mutex<CachedState>,
    manifests: Manifests,
    /// Refreshes begun.
    refreshes: AtomicU64,
    pub(crate) landed: Counter,
    pub(crate) conflicts: Counter,
}

#[derive(Default)]
struct CachedState {
    state: Arc<State>,
    /// Which refresh loaded it.
    refresh: u64,
    at: Option<Instant>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub enum Outcome {
    Landed,
    /// Reload and decide again. Do not delete the commit's files: very rarely it did land, and
    /// only the reloaded state can tell.
    Conflict,
}

impl Catalog {
    pub(crate) fn new(objects: Objects) -> Self {
        Self {
            manifests: Manifests::new(objects.clone()),
            objects,
            state: Mutex::default(),
            refreshes: AtomicU64::new(0),
            landed: Counter::default(),
            conflicts: Counter::default(),
        }
    }

    pub(crate) fn size_cache(&self, bytes: u64) {
        self.manifests.size_cache(bytes);
    }

    /// A state that holds every commit that landed before this call.
    pub async fn refresh(&self) -> Result<Arc<State>, StoreError> {
        let begun_before = self.refreshes.load(Ordering::SeqCst);
        let mut loaded = self.state.lock().await;
        // Callers that waited together share one listing.
        if loaded.refresh <= begun_before {
            let refresh = self.refreshes.fetch_add(1, Ordering::SeqCst) + 1;
            let mut attempts = 1;
            while let Some(missing) = self.catch_up(&mut loaded.state).await? {
                if attempts == READ_ATTEMPTS {
                    return Err(StoreError::damaged(&missing.path(), "it is missing"));
                }
                attempts += 1;
            }
            (loaded.refresh, loaded.at) = (refresh, Some(Instant::now()));
        }
        Ok(loaded.state.clone())
    }

    /// For callers that come too often to list the store each time. It has this process's commits.
    pub async fn recent(&self, max_age: Duration) -> Result<Arc<State>, StoreError> {
        {
            let loaded = self.state.lock().await;
            if loaded.at.is_some_and(|at| at.elapsed() < max_age) {
                return Ok(loaded.state.clone());
            }
        }
        self.refresh().await
    }

    /// Returns the file that was needed and not found, if any.
    async fn catch_up(&self, state: &mut Arc<State>) -> Result<Option<CatalogFile>, StoreError> {
        let newer = self.list_after(state.version).await?;
        let snapshots = newer.iter().filter(|file| matches!(file, CatalogFile::Snapshot(_)));
        if let Some(&snapshot) = snapshots.max_by_key(|file| file.version()) {
            let Some(loaded) = self.read(snapshot).await? else { return Ok(Some(snapshot)) };
            *state = Arc::new(loaded);
        }
        let newest = newer.iter().map(|file| file.version()).max().unwrap_or(0);
        let reads =
            (state.version + 1..=newest).map(|v| self.read::<Commit>(CatalogFile::Commit(v)));
        let mut commits = stream::iter(reads).buffered(PARALLEL_REQUESTS);
        while let Some(commit) = commits.try_next().await? {
            let Some(commit) = commit else {
                return Ok(Some(CatalogFile::Commit(state.version + 1)));
            };
            Arc::make_mut(state).apply(commit);
        }
        Ok(None)
    }

    /// This root, with the manifests that `reach` wants. A manifest is missing if the root is so old
    /// that its replaced files are gone.
    pub async fn open(&self, root: &Arc<State>, reach: &Reach) -> Result<Listing, StoreError> {
        let wanted = root.manifests.iter().filter(|manifest| reach.wants(manifest, root));
        Ok(Listing::new(root.clone(), self.manifests.read_all(wanted).await?))
    }

    /// The same with a root that holds every commit that landed before this call.
    pub async fn list(&self, reach: &Reach) -> Result<Listing, StoreError> {
        let mut root = self.refresh().await?;
        loop {
            let opened = self.open(&root, reach).await;
            if !matches!(opened, Err(StoreError::Damaged { .. })) {
                return opened;
            }
            let before = std::mem::replace(&mut root, self.refresh().await?);
            if root.last_removal == before.last_removal {
                return opened;
            }
        }
    }

    /// Commits on top of `base`, against which the caller has checked it. `base` must list all
    /// that the commit removes.
    pub async fn commit(&self, base: &Listing, commit: &Commit) -> Result<Outcome, StoreError> {
        let commit = &match self.complete(base, commit.clone()).await {
            Err(StoreError::Damaged { .. }) if self.refresh().await?.version > base.version => {
                return Ok(Outcome::Conflict);
            }
            completed => completed?,
        };
        let version = base.version + 1;
        // What the put says is not enough: it may hide a success, or have taken a pruned number.
        let put = self.write(CatalogFile::Commit(version), commit).await;
        let state = self.refresh().await?;
        if !state.recent_commits.contains(&commit.id) {
            self.conflicts.inc_by(put.is_ok().into());
            return put.map(|()| Outcome::Conflict);
        }
        self.landed.inc();
        self.manifests.note_committed(&commit.manifests);
        if (version.is_multiple_of(SNAPSHOT_EVERY) || commit.filed.len() >= SNAPSHOT_AFTER_FILING)
            && let Err(error) = self.snapshot(&state).await
        {
            tracing::warn!("the catalog's snapshot waits for the next hundred commits: {error}");
        }
        Ok(Outcome::Landed)
    }

    /// Adds what follows from a commit: the rollups that it outdates, and the manifests that change.
    async fn complete(&self, base: &Listing, mut commit: Commit) -> Result<Commit, StoreError> {
        let changed = outdating::changed_blocks(base, &commit);
        let mut reach = Reach::default();
        for block in &changed {
            reach = reach.and(block.reach());
            if block.keep.capture().is_some() {
                reach = reach.and_kept();
            }
        }
        if !base.changed_symbols(&commit).is_empty() {
            // Then any hour that still has samples may change.
            reach = if changed.is_empty() {
                Reach::blocks_in(TimeRange::ALL)
            } else {
                Reach::everything()
            };
        }
        for day in &commit.days_to_file {
            reach = reach.and(TimeRange::day_of(*day));
        }
        let base = &base.joined(self.open(base.root(), &reach).await?);

        let overdraft = base.overdraft_after(&commit);
        commit.overdraft_bytes = (overdraft != base.overdraft_bytes).then_some(overdraft);
        let outdated = outdating::rollups(base, &changed, &commit);
        commit.rollups.extend(outdated);
        for manifest in filing::rewrite(base, &mut commit) {
            commit.manifests.push(self.manifests.write(base, manifest, commit.time).await?);
        }
        Ok(commit)
    }

    /// Commits what `decide` makes of the newest root, deciding anew after each conflict. Says
    /// whether it committed: `decide` may decline.
    pub async fn transact(
        &self,
        mut decide: impl FnMut(&State) -> Option<Commit>,
    ) -> Result<bool, StoreError> {
        self.transact_in(&Reach::default(), |listing| decide(listing)).await
    }

    /// Like [`Self::transact`], for a decision about blocks or rollups.
    pub async fn transact_in(
        &self,
        reach: &Reach,
        mut decide: impl FnMut(&Listing) -> Option<Commit>,
    ) -> Result<bool, StoreError> {
        self.amend(reach, |listing| {
            let commit = decide(listing);
            let commits = commit.is_some();
            Ok((commit, commits))
        })
        .await
    }

    /// Like [`Self::transact_in`], for a request that may be refused, and that has an answer.
    pub async fn amend<T, E: From<StoreError>>(
        &self,
        reach: &Reach,
        mut decide: impl FnMut(&Listing) -> Result<(Option<Commit>, T), E>,
    ) -> Result<T, E> {
        loop {
            let listing = self.list(reach).await?;
            let (commit, answer) = decide(&listing)?;
            let Some(commit) = commit else { return Ok(answer) };
            if self.commit(&listing, &commit).await? == Outcome::Landed {
                return Ok(answer);
            }
        }
    }

    /// Moves sealed blocks and rollups from the root into manifests, where that is due.
    pub async fn file_days(&self, now: UnixNanos) -> Result<(), StoreError> {
        let file = |root: &State| {
            let days_to_file = filing::due_days(root, now);
            (!days_to_file.is_empty()).then(|| Commit { days_to_file, ..Commit::new(now) })
        };
        self.transact(file).await.map(drop)
    }

    /// Puts what can be read of a damaged catalog in its place: the newest whole snapshot, and the
    /// commits that follow it without a gap, and the manifests that are whole.
    pub(crate) async fn salvage(&self) -> Result<(), StoreError> {
        let mut files = self.list_after(0).await?;
        files.sort_by_key(|file| file.version());
        let mut state = State { format: crate::FORMAT, ..State::default() };
        for &file in &files {
            let read = match file {
                CatalogFile::Snapshot(_) => self.read(file).await.map(|snapshot| {
                    if let Some(snapshot) = snapshot {
                        state = snapshot;
                    }
                }),
                CatalogFile::Commit(version) if version == state.version + 1 => {
                    self.read(file).await.map(|commit| {
                        if let Some(commit) = commit {
                            state.apply(commit);
                        }
                    })
                }
                CatalogFile::Commit(_) => Ok(()),
            };
            match read {
                Ok(()) | Err(StoreError::Damaged { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        for manifest in std::mem::take(&mut state.manifests) {
            match self.manifests.read(&manifest).await {
                Ok(_) => state.manifests.push(manifest),
                Err(StoreError::Damaged { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        state.version = files.last().map_or(0, |newest| newest.version()) + 1;
        self.write(CatalogFile::Snapshot(state.version), &state).await
    }

    async fn snapshot(&self, state: &State) -> Result<(), StoreError> {
        self.write(CatalogFile::Snapshot(state.version), state).await?;
        let files = self.list_after(0).await?.into_iter();
        let old: Vec<String> = files
            .filter(|f| f.version() + SNAPSHOT_EVERY < state.version)
            .map(CatalogFile::path)
            .collect();
        self.objects.delete_all(old).await
    }

    async fn list_after(&self, version: u64) -> Result<Vec<CatalogFile>, StoreError> {
        let paths = self.objects.list(CATALOG, &CatalogFile::Snapshot(version).path()).await?;
        Ok(paths.iter().filter_map(|path| CatalogFile::from_path(path)).collect())
    }

    async fn write(&self, file: CatalogFile, content: &impl Serialize) -> Result<(), StoreError> {
        let json = json::encode(&file.path(), content)?;
        self.objects.create(&file.path(), json.into()).await.map(drop)
    }

    async fn read<T: DeserializeOwned>(&self, file: CatalogFile) -> Result<Option<T>, StoreError> {
        let path = file.path();
        self.objects.get(&path).await?.map(|json| json::decode(&path, &json)).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Location;

    fn open(folder: &tempfile::TempDir) -> Catalog {
        Catalog::new(Objects::open(&Location::Folder(folder.path().into())).unwrap())
    }

    /// Adds one to a counter that the state keeps.
    fn count() -> Commit {
        let record = SetAside { path: String::new(), bytes: 1, reason: String::new() };
        Commit { set_aside: vec![record], ..Commit::new(UnixNanos(0)) }
    }

    async fn commit_times(catalog: &Catalog, times: usize) {
        for _ in 0..times {
            assert!(catalog.transact(|_| Some(count())).await.unwrap());
        }
    }

    #[tokio::test]
    async fn racing_writers_each_land_exactly_once() {
        let folder = tempfile::tempdir().unwrap();
        let writers = [open(&folder), open(&folder), open(&folder)];
        futures::future::join_all(writers.iter().map(|writer| commit_times(writer, 40))).await;
        let state = open(&folder).refresh().await.unwrap();
        assert_eq!((state.version, state.set_aside_records), (120, 120));
    }

    #[tokio::test]
    async fn a_commit_on_a_pruned_number_does_not_count() {
        let folder = tempfile::tempdir().unwrap();
        let (stalled, idle, busy) = (open(&folder), open(&folder), open(&folder));
        commit_times(&busy, 5).await;
        let base = stalled.list(&Reach::default()).await.unwrap();
        idle.refresh().await.unwrap();
        commit_times(&busy, 200).await;
        assert_eq!(busy.list_after(0).await.unwrap().len(), 108, "two snapshots and 106 commits");

        let late = Commit { orphan_cutoff: Some(UnixNanos(9)), ..count() };
        assert_eq!(stalled.commit(&base, &late).await.unwrap(), Outcome::Conflict);
        for reader in [stalled, idle, open(&folder)] {
            let state = reader.refresh().await.unwrap();
            assert_eq!((state.set_aside_records, state.orphan_cutoff), (205, UnixNanos(0)));
        }
    }

    #[tokio::test]
    async fn a_writer_knows_its_own_commit_when_the_put_says_taken() {
        let folder = tempfile::tempdir().unwrap();
        let (catalog, commit) = (open(&folder), count());
        let empty = catalog.list(&Reach::default()).await.unwrap();
        catalog.write(CatalogFile::Commit(1), &commit).await.unwrap();
        assert_eq!(catalog.commit(&empty, &commit).await.unwrap(), Outcome::Landed);
        assert_eq!(catalog.commit(&empty, &count()).await.unwrap(), Outcome::Conflict);
    }

    #[tokio::test]
    async fn a_missing_commit_or_a_newer_format_is_named() {
        let folder = tempfile::tempdir().unwrap();
        open(&folder).write(CatalogFile::Commit(2), &count()).await.unwrap();
        let error = open(&folder).refresh().await.unwrap_err().to_string();
        assert!(error.contains("00000000000000000001.commit.json is damaged"), "{error}");
        open(&folder)
            .write(CatalogFile::Commit(1), &Commit { format: crate::FORMAT + 1, ..count() })
            .await
            .unwrap();
        assert!(open(&folder).refresh().await.unwrap_err().to_string().contains("upgrade"));
    }
}
