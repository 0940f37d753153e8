//! Durable, write-once files in a folder or a bucket.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use url::Url;

use crate::block::Table;
use crate::{StoreError, blocking, layout, local};

const PUT_ATTEMPTS: usize = 3;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Location {
    Folder(PathBuf),
    Bucket(Url),
}

impl FromStr for Location {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if !text.contains("://") {
            return Ok(Self::Folder(text.into()));
        }
        let url = Url::parse(text).map_err(|error| error.to_string())?;
        match url.scheme() {
            "file" => {
                url.to_file_path().map(Self::Folder).map_err(|()| "write file:///PATH".into())
            }
            _ if url.password().is_some() => {
                Err("give credentials as the cloud's usual variables".to_owned())
            }
            "s3" | "gs" | "az" => Ok(Self::Bucket(url)),
            _ => Err("a store is a folder or an s3://, gs:// or az:// URL".to_owned()),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Bucket(url) => url.fmt(f),
        }
    }
}

impl Location {
    /// Makes the folder. A bucket must exist.
    pub fn create(&self) -> Result<(), StoreError> {
        let Self::Folder(folder) = self else { return Ok(()) };
        local::create_folders(folder).map_err(|error| {
            StoreError::Unusable(format!("cannot create the store {self}: {error}"))
        })
    }
}

#[derive(Clone)]
pub struct Objects {
    store: Arc<dyn ObjectStore>,
    /// Set for a folder, which is written directly because object_store never syncs.
    folder: Option<PathBuf>,
    is_bucket: bool,
    pub(crate) requests: Family<[(&'static str, &'static str); 1], Counter>,
}

fn unavailable(error: impl ToString) -> StoreError {
    StoreError::Unavailable(error.to_string())
}

fn parse(path: &str) -> Result<Path, StoreError> {
    Path::parse(path).map_err(|error| StoreError::damaged(path, error))
}

impl Objects {
    pub fn new(store: Arc<dyn ObjectStore>) -> Self {
        Self { store, folder: None, is_bucket: false, requests: Family::default() }
    }

    /// Empty, and gone with the process.
    pub fn in_memory() -> Self {
        Self::new(Arc::new(object_store::memory::InMemory::new()))
    }

    /// A bucket takes long to answer, however little it is asked.
    pub fn is_bucket(&self) -> bool {
        self.is_bucket
    }

    pub fn parallel_requests(&self) -> usize {
        if self.is_bucket() { 64 } else { 8 }
    }

    fn count(&self, kind: &'static str) {
        self.requests.get_or_create(&[("kind", kind)]).inc();
    }

    pub fn open(location: &Location) -> Result<Self, StoreError> {
        let unusable =
            |error| StoreError::Unusable(format!("cannot open the store {location}: {error}"));
        match location {
            Location::Folder(folder) if !folder.is_dir() => {
                Err(StoreError::Unusable(format!("there is no store at {location}")))
            }
            Location::Folder(folder) => {
                let store = LocalFileSystem::new_with_prefix(folder).map_err(unusable)?;
                // Or each expired hour would leave a tree of empty folders.
                let store = store.with_automatic_cleanup(true);
                Ok(Self { folder: Some(folder.clone()), ..Self::new(Arc::new(store)) })
            }
            Location::Bucket(url) if !cfg!(feature = "cloud") => {
                Err(StoreError::Unusable(flamelake_model::feature::absent(url.as_str(), "cloud")))
            }
            Location::Bucket(url) => {
                let (store, prefix) =
                    object_store::parse_url_opts(url, cloud_options()).map_err(unusable)?;
                Ok(Self { is_bucket: true, ..Self::new(Arc::new(PrefixStore::new(store, prefix))) })
            }
        }
    }

    pub async fn get(&self, path: &str) -> Result<Option<Bytes>, StoreError> {
        self.count("get");
        match self.store.get(&parse(path)?).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => found.map_err(unavailable)?.bytes().await.map(Some).map_err(unavailable),
        }
    }

    /// Parts of a file that must be there. Those that lie close together are one request.
    pub async fn get_ranges(
        &self,
        path: &str,
        ranges: &[Range<u64>],
    ) -> Result<Vec<Bytes>, StoreError> {
        self.count("get");
        let found = match self.store.get_ranges(&parse(path)?, ranges).await {
            Err(object_store::Error::NotFound { .. }) => {
                return Err(StoreError::damaged(path, "it is missing"));
            }
            found => found.map_err(unavailable)?,
        };
        // Or each part would keep the whole reply in memory.
        Ok(found.iter().map(|part| Bytes::copy_from_slice(part)).collect())
    }

    /// Writes durably unless the path is taken, and says whether it wrote. After a retry inside
    /// the client, `false` can mean that this very write took the path.
    pub async fn create(&self, path: &str, bytes: Bytes) -> Result<bool, StoreError> {
        let location = parse(path)?;
        self.count("put");
        if let Some(folder) = &self.folder {
            let reserve = folder.join(layout::RESERVE);
            let is_commit =
                [layout::CATALOG, layout::MANIFESTS].iter().any(|own| path.starts_with(own));
            let path = folder.join(path);
            let write = move || {
                local::create_file(&path, &bytes, &reserve, is_commit).map_err(|error| {
                    unavailable(format!("cannot write {}: {error}", path.display()))
                })
            };
            return blocking(write).await;
        }
        for _ in 0..PUT_ATTEMPTS {
            match self.store.put_opts(&location, bytes.clone().into(), PutMode::Create.into()).await
            {
                Ok(_) => return Ok(true),
                Err(
                    object_store::Error::AlreadyExists { .. }
                    | object_store::Error::Precondition { .. },
                ) => {}
                Err(error) => return Err(unavailable(error)),
            }
            // S3's 409 means "try again", and the client reports it as "already exists" too.
            if self.exists(path).await? {
                return Ok(false);
            }
        }
        Err(unavailable(format!("it refuses {path} as a conflict, and does not have it")))
    }

    pub async fn exists(&self, path: &str) -> Result<bool, StoreError> {
        self.count("head");
        match self.store.head(&parse(path)?).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            Err(error) => Err(unavailable(error)),
        }
    }

    /// Fails while a folder's disk has no room for blocks.
    pub async fn check_room(&self) -> Result<(), StoreError> {
        let Some(folder) = self.folder.clone() else { return Ok(()) };
        blocking(move || {
            local::check_room(&folder.join(layout::RESERVE), 0)
                .map_err(|error| unavailable(format!("{}: {error}", folder.display())))
        })
        .await
    }

    /// Sets room aside in a folder, if there is plenty. Without a commit nothing could be deleted.
    pub async fn keep_reserve(&self) {
        if let Some(path) = self.folder.as_ref().map(|folder| folder.join(layout::RESERVE)) {
            blocking(move || local::keep_reserve(&path)).await;
        }
    }

    /// Deletes what crashed writers have left half written in a folder, which no listing shows.
    pub async fn delete_drafts(&self, older_than: Duration) {
        if let Some(folder) = self.folder.clone() {
            let ours = Table::ALL.map(Table::as_str).into_iter();
            let ours = ours.chain([
                layout::FRESH,
                layout::CATALOG,
                layout::MANIFESTS,
                layout::SET_ASIDE,
                layout::UPLOADS,
            ]);
            blocking(move || {
                ours.for_each(|own| local::delete_drafts(&folder.join(own), older_than))
            })
            .await;
        }
    }

    /// A file that is gone already is no error.
    pub async fn delete_all(&self, paths: Vec<String>) -> Result<(), StoreError> {
        self.count("delete");
        let paths = paths.into_iter().map(|path| Ok(Path::parse(path)?));
        let mut results = self.store.delete_stream(stream::iter(paths).boxed());
        while let Some(result) = results.next().await {
            match result {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(unavailable(error)),
            }
        }
        Ok(())
    }

    /// The paths under `folder` that sort after `after`, in no order. Not a snapshot.
    pub async fn list(&self, folder: &str, after: &str) -> Result<Vec<String>, StoreError> {
        self.count("list");
        let listing = self.store.list_with_offset(Some(&parse(folder)?), &parse(after)?);
        listing.map_ok(|entry| entry.location.into()).try_collect().await.map_err(unavailable)
    }

    /// Without conditional puts, two writers would overwrite each other's commits.
    pub(crate) async fn probe_conditional_puts(&self) -> Result<(), StoreError> {
        let create = || self.create(layout::PROBE, Bytes::from_static(b"Created once.\n"));
        if create().await? && create().await? {
            let reason =
                "the store ignores conditional puts (If-None-Match), which commits rely on";
            return Err(StoreError::Unusable(reason.to_owned()));
        }
        Ok(())
    }
}

/// The usual variables of each cloud. An `http://` endpoint needs no second one to allow it.
fn cloud_options() -> Vec<(String, String)> {
    let variables = std::env::vars_os().filter_map(|(name, value)| {
        Some((name.into_string().ok()?.to_lowercase(), value.into_string().ok()?))
    });
    let ours = |name: &str| {
        ["aws_", "azure_", "google_", "identity_endpoint"]
            .iter()
            .any(|start| name.starts_with(start))
    };
    let mut options: Vec<_> = variables.filter(|(name, _)| ours(name)).collect();
    // Azure's identity service is plain HTTP too, but says nothing of the store.
    let is_store = |name: &str| name.contains("endpoint") && !name.contains("identity");
    if options.iter().any(|(name, value)| is_store(name) && value.starts_with("http://")) {
        options.insert(0, ("allow_http".to_owned(), "true".to_owned()));
    }
    options
}
