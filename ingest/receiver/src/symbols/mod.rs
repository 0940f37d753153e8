//! Takes binaries in, and stores their symbols.

mod converter;
mod fetching;
pub(crate) mod pyroscope;
pub(crate) mod routes;
mod spool;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

pub use converter::{CONVERTER_COMMAND, run_as_converter};
use flamelake_api::symbols::{StoredSymbols, SymbolReceipt, SymbolReport};
use flamelake_http::{ApiError, ErrorCode};
use flamelake_model::symbols::{Offer, Richness};
use flamelake_model::time::HOUR;
use flamelake_model::{TimeRange, UnixNanos};
use flamelake_store::catalog::{Commit, Listing, Reach};
use flamelake_store::symbols::{AddError, Added, IdHash, MAX_TABLE_BYTES, SymbolSet};
use flamelake_symbols::convert::Converted;
use spool::Spool;
use tokio::sync::Semaphore;

use crate::Control;
use crate::control::failure;

/// Each may fill a temporary folder with gigabytes.
const MAX_UPLOADS_AT_ONCE: usize = 4;
/// Many agents offer one binary at once. One is asked for it, and has this long.
const GRANT_LASTS: Duration = Duration::from_secs(300);
const MAX_GRANTS: usize = 10_000;
const STALE_FOR: Duration = Duration::from_secs(1);

pub(crate) struct SymbolUploads {
    spools: Semaphore,
    converter: Semaphore,
    grants: Mutex<Grants>,
}

impl Default for SymbolUploads {
    fn default() -> Self {
        let (spools, converter) = (Semaphore::new(MAX_UPLOADS_AT_ONCE), Semaphore::new(1));
        Self { spools, converter, grants: Mutex::default() }
    }
}

/// The uploads that were asked for lately, each with its time and its file's name. No IO.
#[derive(Default)]
struct Grants(BTreeMap<(IdHash, Richness), (UnixNanos, String)>);

impl Grants {
    fn grant(&mut self, id: &str, richness: Richness, name: &str, now: UnixNanos) -> bool {
        self.0.retain(|_, (since, _)| now < *since + GRANT_LASTS);
        let key = (IdHash::of(id), richness);
        let is_free = self.0.len() < MAX_GRANTS && !self.0.contains_key(&key);
        self.0.extend(is_free.then(|| (key, (now, spool::plain_name(name)))));
        is_free
    }

    fn name_of(&self, id: &str) -> Option<String> {
        self.0.get(&(IdHash::of(id), Richness::Exports)).map(|(_, name)| name.clone())
    }

    fn release(&mut self, ids: &[String]) {
        self.0.retain(|(hash, _), _| ids.iter().all(|id| IdHash::of(id) != *hash));
    }
}

/// Whether the store would gain by it: richer symbols, or another id for those that it has.
fn tells_more(offer: &Offer, symbols: &SymbolSet) -> bool {
    let stored = offer.ids.iter().map(|id| symbols.of_build(id).map(|meta| meta.richness));
    stored.min().is_some_and(|poorest| poorest < Some(offer.richness))
}

impl Control {
    fn grants(&self) -> std::sync::MutexGuard<'_, Grants> {
        self.symbol_uploads.grants.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn symbols(&self) -> Result<SymbolSet, ApiError> {
        Ok(self.store()?.catalog.recent(STALE_FOR).await.map_err(failure)?.symbols.clone())
    }

    /// For each offer, whether its sender should upload it now.
    async fn choose_offers(&self, offers: &[Offer]) -> Result<Vec<bool>, ApiError> {
        let (catalog, now) = (&self.store()?.catalog, self.now());
        let root = catalog.recent(STALE_FOR).await.map_err(failure)?;
        let lately = Reach::blocks_in(TimeRange::starting(now - HOUR, HOUR));
        let listing = catalog.open(&root, &lately).await.map_err(failure)?;
        let unnamed =
            BTreeSet::from_iter(listing.blocks().flat_map(|block| &block.unnamed).flatten());
        let mut grants = self.grants();
        let is_wanted = |offer: &Offer| {
            let is_in_profiles = offer.ids.iter().any(|id| unnamed.contains(&IdHash::of(id)));
            (offer.is_needed || is_in_profiles)
                && tells_more(offer, &root.symbols)
                && grants.grant(&offer.ids[0], offer.richness, "", now)
        };
        Ok(offers.iter().map(is_wanted).collect())
    }

    fn new_spool(&self) -> Result<Spool<'_>, ApiError> {
        self.store()?;
        let busy = |_| {
            ApiError::new(ErrorCode::Unavailable, "other binaries are being uploaded; try again")
        };
        Spool::new(self.symbol_uploads.spools.try_acquire().map_err(busy)?)
    }

    async fn store_symbols(&self, spool: Spool<'_>) -> Result<SymbolReport, ApiError> {
        let store = self.store()?;
        store.check_catalog_is_current().await.map_err(failure)?;
        let _turn = self.symbol_uploads.converter.acquire().await;
        let mut report = SymbolReport::default();
        for Converted { name, table, notes } in converter::convert(&spool).await? {
            let table = table.and_then(|path| match path.metadata().map(|file| file.len()) {
                Ok(..=MAX_TABLE_BYTES) => Ok(path),
                _ => Err(format!("its table is over {} MiB", MAX_TABLE_BYTES >> 20)),
            });
            let added = match table {
                Ok(path) => {
                    let table = tokio::fs::read(path).await.map_err(ApiError::internal)?;
                    store.add_symbols(table.into(), self.now()).await
                }
                Err(reason) => {
                    report.refused.push(format!("{name}: {reason}"));
                    continue;
                }
            };
            match added {
                Ok(Added { meta, stored_before }) => {
                    self.grants().release(&meta.build_ids);
                    let notes = if meta.richness == Richness::Lines { Vec::new() } else { notes };
                    report.binaries.push(SymbolReceipt {
                        stored: meta.describe(),
                        stored_before,
                        notes,
                    });
                }
                Err(AddError::NoRoom(reason)) => report.refused.push(format!("{name}: {reason}")),
                Err(AddError::Store(error)) => return Err(failure(error)),
            }
        }
        match report.binaries.is_empty() {
            true => Err(ApiError::invalid(report.refused.join("; "))),
            false => Ok(report),
        }
    }

    async fn delete_symbols(&self, id: &str) -> Result<StoredSymbols, ApiError> {
        let delete = |listing: &Listing, commit: Commit| {
            let missing =
                || ApiError::not_found(format!("there are no symbols with the build id {id:?}"));
            let found =
                listing.symbols.of_build(id).or(listing.symbols.of_build(&id.to_lowercase()));
            let meta = found.ok_or_else(missing)?;
            Ok((Some(Commit { removed: vec![meta.id], ..commit }), meta.describe()))
        };
        self.amend(Reach::default(), delete).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_sender_at_a_time_is_asked_for_a_binary() {
        let (mut grants, now) = (Grants::default(), UnixNanos(0));
        assert!(grants.grant("ab", Richness::Exports, "", now));
        assert!(!grants.grant("ab", Richness::Exports, "", now));
        assert!(grants.grant("ab", Richness::Lines, "", now), "a richer file need not wait");
        assert!(grants.grant("ab", Richness::Exports, "", now + GRANT_LASTS));
    }
}
