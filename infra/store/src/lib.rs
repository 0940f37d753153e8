//! The object store, blocks, rollups and the catalog. `docs/storage.md` describes the format.
//!
//! Files are written once and never changed. The catalog alone says which of them count.

pub mod block;
mod blocks;
pub mod cache;
pub mod captures;
pub mod catalog;
mod damage;
mod encode;
pub mod layout;
mod local;
mod objects;
mod orphans;
mod rebuild;
pub mod rollup;
mod stored_ids;
mod survey;
pub mod symbols;
pub mod tables;
pub mod tasks;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod upload;
mod verify;
pub mod weighing;

pub use blocks::Blocks;
use catalog::{Catalog, Commit, Retired, State};
pub use encode::Encoded;
use flamelake_api::QueryError;
use flamelake_model::UnixNanos;
pub use objects::{Location, Objects};
use prometheus_client::registry::Registry;
pub use rebuild::Rebuilt;
use rollup::Rollups;
pub use stored_ids::StoredId;
pub use survey::Stray;
use tokio::sync::OnceCell;
pub use upload::Upload;

/// The version of the stored format that this release writes, and the newest that it reads.
pub const FORMAT: u32 = 2;
/// For a process that answers no queries, and so has no `--memory`.
const USUAL_CACHE_BYTES: u64 = 1 << 30;
/// Lets DuckDB read a store.
pub const DUCKDB_VIEWS: &str = include_str!("../views.sql");

#[derive(Debug, Clone, thiserror::Error)]
pub enum StoreError {
    /// Try again later. A write may have happened all the same.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    /// Restore the file. No answer leaves it out in silence.
    #[error("the store's file {path} is damaged: {reason}; run flamelake check")]
    Damaged { path: String, reason: String },
    /// Mend the flags or the store.
    #[error("{0}")]
    Unusable(String),
}

impl From<StoreError> for QueryError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Unavailable(_) => Self::Unavailable(error.to_string()),
            StoreError::Damaged { .. } | StoreError::Unusable(_) => {
                Self::Internal(error.to_string())
            }
        }
    }
}

impl StoreError {
    fn damaged(path: &str, reason: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), reason: reason.to_string() }
    }
}

pub struct Store {
    pub objects: Objects,
    pub catalog: Catalog,
    pub blocks: Blocks,
    pub rollups: Rollups,
    damaged: damage::KnownDamage,
    /// Set once the files are known to be no newer than the catalog.
    catalog_is_current: OnceCell<()>,
}

impl Store {
    pub fn new(objects: Objects) -> Self {
        let store = Self {
            catalog: Catalog::new(objects.clone()),
            blocks: Blocks::new(objects.clone()),
            rollups: Rollups::new(objects.clone()),
            objects,
            damaged: damage::KnownDamage::default(),
            catalog_is_current: OnceCell::new(),
        };
        store.size_caches(USUAL_CACHE_BYTES);
        store
    }

    /// Of all that is decoded from files, together.
    pub fn size_caches(&self, bytes: u64) {
        let sizes = cache::CacheSizes::new(bytes);
        self.catalog.size_cache(sizes.manifests);
        self.blocks.size_caches(sizes);
        self.rollups.size_caches(sizes);
    }

    /// Writes nothing, so read access is enough.
    pub async fn open_to_read(location: &Location) -> Result<Self, StoreError> {
        let store = Self::new(Objects::open(location)?);
        // Or a store that has lost its catalog would pass for an empty one.
        if store.catalog.refresh().await?.version == 0 {
            store.check_catalog_is_current().await?;
        }
        Ok(store)
    }

    /// Creates the store if it is missing, and migrates it if its format is older.
    pub async fn open_to_write(location: &Location, now: UnixNanos) -> Result<Self, StoreError> {
        location.create()?;
        let store = Self::open_to_read(location).await?;
        store.check_catalog_is_current().await?;
        store.objects.probe_conditional_puts().await?;
        store.objects.keep_reserve().await;
        store.migrate(now).await?;
        Ok(store)
    }

    /// Format 1 is format 2 with no manifests and no rollups. So one commit makes a store format 2,
    /// and older releases then refuse it. Filing its days, and the ingester's rolling up, do the rest.
    pub async fn migrate(&self, now: UnixNanos) -> Result<(), StoreError> {
        let raise =
            |state: &State| (state.version > 0 && state.format < FORMAT).then(|| Commit::new(now));
        if self.catalog.transact(raise).await? {
            tracing::info!("the store now has format {FORMAT}, which older releases do not open");
            self.catalog.file_days(now).await?;
        }
        Ok(())
    }

    /// Frees what was decoded from blocks and rollups that have been replaced.
    pub fn forget_retired(&self, state: &State) {
        self.blocks.forget_retired(state);
        self.rollups.forget_retired(state);
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        let Self { objects, catalog, .. } = self;
        registry.register(
            "flamelake_store_requests",
            "This process's calls to the store",
            objects.requests.clone(),
        );
        registry.register(
            "flamelake_catalog_landed",
            "This process's commits",
            catalog.landed.clone(),
        );
        registry.register(
            "flamelake_catalog_conflicts",
            "Commits that another writer came before",
            catalog.conflicts.clone(),
        );
    }

    /// Deletes the files of the removed blocks that `due` picks. A query that still needs one
    /// starts again.
    pub async fn purge(
        &self,
        now: UnixNanos,
        due: impl Fn(&Retired) -> bool,
    ) -> Result<(), StoreError> {
        let state = self.catalog.refresh().await?;
        let mut due: Vec<_> = state.retired.iter().filter(|(_, block)| due(block)).collect();
        // A reader that stalls can meet a stalled writer's commit on a pruned number, and believe
        // it until it looks again.
        let confirmed = self.catalog.refresh().await?;
        due.retain(|(id, _)| confirmed.retired.contains_key(id));
        if due.is_empty() {
            return Ok(());
        }
        // Delete first: after a crash the entry is still there, and it is done again.
        self.objects.delete_all(due.iter().flat_map(|(_, b)| b.paths.clone()).collect()).await?;
        let purged: Vec<_> = due.iter().map(|(id, _)| **id).collect();
        let forget = |_: &State| Some(Commit { purged: purged.clone(), ..Commit::new(now) });
        self.catalog.transact(forget).await.map(drop)
    }
}

/// Runs blocking work off the async threads, and passes its panic on.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and drops this task next.
        Err(Err(_)) => std::future::pending().await,
    }
}
