//! The object store, block files and the catalog. `docs/storage.md` describes the format.
//!
//! Files are written once and never changed. The catalog alone says which of them count.

pub mod block;
mod blocks;
pub mod catalog;
pub mod layout;
mod local;
mod objects;
pub mod tables;

pub use blocks::Blocks;
pub use objects::{Location, Objects};

use catalog::Catalog;

/// The version of the stored format that this release writes, and the newest that it reads.
pub const FORMAT: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// Try again later. A write may have happened all the same.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    /// Restore the file. No answer leaves it out in silence.
    #[error("the store's file {path} is damaged: {reason}")]
    Damaged { path: String, reason: String },
    /// Mend the flags or the store.
    #[error("{0}")]
    Unusable(String),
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
}

impl Store {
    pub fn new(objects: Objects) -> Self {
        Self {
            catalog: Catalog::new(objects.clone()),
            blocks: Blocks::new(objects.clone()),
            objects,
        }
    }

    /// Writes nothing, so read access is enough.
    pub async fn open_to_read(location: &Location) -> Result<Self, StoreError> {
        let store = Self::new(Objects::open(location)?);
        store.catalog.refresh().await?;
        Ok(store)
    }

    /// Creates the store if it is missing.
    pub async fn open_to_write(location: &Location) -> Result<Self, StoreError> {
        location.create()?;
        let store = Self::open_to_read(location).await?;
        store.objects.probe_conditional_puts().await?;
        Ok(store)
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
