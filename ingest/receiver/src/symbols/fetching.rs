//! Asks debuginfod for the binaries that stored profiles have no names for.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::time::Duration;

use flamelake_http::debuginfod::{Artifact, Debuginfod};
use flamelake_http::{ApiError, ErrorCode};
use flamelake_model::frame::base_name;
use flamelake_model::symbols::Richness;
use flamelake_model::time::HOUR;
use flamelake_model::{TimeRange, UnixNanos};
use flamelake_store::StoreError;
use flamelake_store::block::BlockId;
use flamelake_store::catalog::{Listing, Reach};
use flamelake_store::symbols::IdHash;
use flamelake_symbols::companions::supplement_id;

use crate::Control;
use crate::control::failure;

const LOOK_EVERY: Duration = Duration::from_secs(5);
/// After a failure. A binary that the servers lack, or that is of no use, waits an hour.
const RETRY_AFTER: Duration = Duration::from_secs(60);

/// The binaries in which stored profiles have addresses.
#[derive(Default)]
struct Wishes {
    /// Each with its file's name, and when to ask for it next.
    binaries: BTreeMap<String, (String, UnixNanos)>,
    /// Those of format 1, whose entries do not say what they hold.
    blocks_read: BTreeSet<BlockId>,
}

impl Control {
    /// Never returns.
    pub async fn fetch_symbols(&self, debuginfod: &Debuginfod) {
        let mut wishes = Wishes::default();
        loop {
            let pause = match self.fetch_missing(debuginfod, &mut wishes).await {
                Ok(()) => LOOK_EVERY,
                Err(error) => {
                    tracing::warn!("no symbols from debuginfod for now: {error}");
                    RETRY_AFTER
                }
            };
            tokio::time::sleep(pause).await;
        }
    }

    async fn update(&self, wishes: &mut Wishes, listing: &Listing) -> Result<(), ApiError> {
        let mut known = BTreeSet::from_iter(wishes.binaries.keys().map(|id| IdHash::of(id)));
        for block in listing.blocks() {
            let has_news = match &block.unnamed {
                Some(hashes) => !hashes.is_subset(&known),
                None => !wishes.blocks_read.contains(&block.id),
            };
            let binaries = match has_news {
                true => self.store()?.blocks.unnamed_binaries(block).await,
                false => continue,
            };
            // One that has just been merged is met again as part of another.
            let binaries = match binaries {
                Err(StoreError::Damaged { .. }) => continue,
                read => read.map_err(failure)?,
            };
            wishes.blocks_read.extend(block.unnamed.is_none().then_some(block.id));
            for (id, path) in binaries {
                known.insert(IdHash::of(&id));
                wishes.binaries.entry(id).or_insert((base_name(&path).to_owned(), UnixNanos::MIN));
            }
        }
        if listing.blocks().all(|block| block.unnamed.is_some()) {
            let stored =
                BTreeSet::from_iter(listing.blocks().flat_map(|one| &one.unnamed).flatten());
            wishes.binaries.retain(|id, _| stored.contains(&IdHash::of(id)));
        }
        Ok(())
    }

    async fn fetch_missing(
        &self,
        debuginfod: &Debuginfod,
        wishes: &mut Wishes,
    ) -> Result<(), ApiError> {
        let listing = self.store()?.catalog.list(&Reach::blocks_in(TimeRange::ALL)).await;
        let listing = listing.map_err(failure)?;
        self.update(wishes, &listing).await?;
        let mut outcome = Ok(());
        for (id, (name, due)) in &mut wishes.binaries {
            let richness = listing.symbols.of_build(id).map(|meta| meta.richness);
            if self.now() < *due || richness == Some(Richness::Lines) {
                continue;
            }
            *due = self.now() + HOUR;
            match self.fetch_one(debuginfod, id, name).await {
                Err(error) if error.code == ErrorCode::Unavailable => {
                    *due = self.now() + RETRY_AFTER;
                    outcome = Err(error);
                }
                Err(error) => tracing::warn!("debuginfod's file for {id} is refused: {error}"),
                Ok(()) => {}
            }
        }
        outcome
    }

    async fn fetch_one(
        &self,
        debuginfod: &Debuginfod,
        id: &str,
        name: &str,
    ) -> Result<(), ApiError> {
        let mut spool = self.new_spool()?;
        let mut fetch = async |id: &str, artifact| {
            let reply = debuginfod.get(id, artifact).await;
            match reply.map_err(|error| ApiError::new(ErrorCode::Unavailable, error))? {
                Some(reply) => spool.add(name, reply.bytes_stream()).await.map(Some),
                None => Ok(None),
            }
        };
        let Some(path) = fetch(id, Artifact::DebugFile).await? else { return Ok(()) };
        if let Some(supplement) = File::open(path).ok().and_then(|file| supplement_id(&file)) {
            fetch(&supplement, Artifact::DebugFile).await?;
        }
        // Only it has the offsets that profiles count by.
        fetch(id, Artifact::Executable).await?;
        self.store_symbols(spool).await?;
        tracing::info!("debuginfod has given the symbols of {name:?}");
        Ok(())
    }
}
