//! Compares the files of a store with its catalog.

use std::collections::{BTreeMap, BTreeSet};

use flamelake_model::record::Header;
use flamelake_model::{TimeRange, UnixNanos};
use foldhash::HashSet;

use crate::block::{BlockId, BlockMeta, Keep, Table};
use crate::catalog::{Listing, Reach, State};
use crate::rollup::RollupMeta;
use crate::upload::Notice;
use crate::{Store, StoreError, blocking, layout, tables};

/// A block, a rollup, a manifest or a table of symbols that has files, and that the catalog does not list.
#[derive(Debug, Clone)]
pub struct Stray {
    pub id: BlockId,
    pub paths: Vec<String>,
    /// Its writer gave notice of it, and never withdrew that: it was not committed.
    pub has_notice: bool,
}

impl Stray {
    pub fn is_rollup(&self) -> bool {
        layout::rollup_parts(&self.paths[0]).is_some()
    }

    pub(crate) fn is_fresh(&self) -> bool {
        self.paths.iter().any(|path| path.starts_with(layout::FRESH))
    }
}

pub(crate) struct Survey {
    pub state: Listing,
    /// Oldest first.
    pub strays: Vec<Stray>,
    pub notices: Vec<Notice>,
    /// Every file of a block that the listing saw.
    pub paths: HashSet<String>,
}

impl Survey {
    pub fn has_all_files(&self, block: &BlockMeta) -> bool {
        block.files.iter().all(|file| self.paths.contains(&file.path))
    }
}

impl Store {
    /// Beside running writers, a stray may be a block whose files have just been deleted.
    pub(crate) async fn survey(&self) -> Result<Survey, StoreError> {
        // In this order: a block that is listed here has its notice, or has been committed since.
        let mut paths = HashSet::default();
        for folder in
            Table::ALL.map(Table::as_str).into_iter().chain([layout::FRESH, layout::MANIFESTS])
        {
            paths.extend(self.objects.list(folder, "").await?);
        }
        let notices = self.notices().await?;
        let state = self.catalog.list(&Reach::everything()).await?;

        let mut known: HashSet<BlockId> = state.blocks().map(|block| block.id).collect();
        known.extend(state.rollups().map(|rollup| rollup.id));
        known.extend(state.manifests.iter().map(|manifest| manifest.id));
        known.extend(state.symbols.iter().map(|symbols| symbols.id));
        known.extend(state.retired.keys());
        let mut unlisted: BTreeMap<BlockId, Vec<String>> = BTreeMap::new();
        for path in &paths {
            if let Some(id) = layout::owner_of(path).filter(|id| !known.contains(id)) {
                unlisted.entry(id).or_default().push(path.clone());
            }
        }
        let noticed: BTreeSet<&BlockId> = notices.iter().flat_map(|one| &one.blocks).collect();
        let mut strays = Vec::new();
        for (id, mut paths) in unlisted {
            paths.sort();
            strays.push(Stray { id, paths, has_notice: noticed.contains(&id) });
        }
        Ok(Survey { state, strays, notices, paths })
    }

    /// The strays that may hold profiles which the store has lost track of.
    pub async fn unexplained_strays(&self) -> Result<Vec<Stray>, StoreError> {
        let (survey, mut unexplained) = (self.survey().await?, Vec::new());
        for stray in &survey.strays {
            if !self.is_orphan(&survey, stray).await?
                && self.objects.exists(&stray.paths[0]).await?
            {
                unexplained.push(stray.clone());
            }
        }
        Ok(unexplained)
    }

    /// Whether it is proved that the stray was never committed, or that it holds nothing of its own.
    pub(crate) async fn is_orphan(
        &self,
        survey: &Survey,
        stray: &Stray,
    ) -> Result<bool, StoreError> {
        // A manifest only says what the other files hold.
        if stray.has_notice || stray.paths[0].starts_with(layout::MANIFESTS) {
            return Ok(true);
        }
        if stray.is_rollup() {
            let rollup = self.read_stray_rollup(stray).await?;
            return Ok(rollup.is_some_and(|rollup| own_history(&survey.state, &rollup).is_empty()));
        }
        let is_profiles = |path: &&String| layout::table_of(path) == Some(Table::Profiles);
        let Some(path) = stray.paths.iter().find(is_profiles) else { return Ok(false) };
        let bytes = self.objects.get(path).await?.unwrap_or_default();
        let Ok(table) = blocking(|| tables::profiles::read(bytes)).await else { return Ok(false) };

        let headers = table.rows.iter().map(|row| &row.header);
        let headers: Vec<&Header> =
            headers.filter(|header| !has_expired(&survey.state, stray.id, header)).collect();
        let whole = survey.state.blocks().filter(|block| survey.has_all_files(block));
        let mut stored = HashSet::default();
        for found in self.find_ids(whole, &headers).await? {
            // A success stands for a failure with its id too.
            stored.extend([(found.id, found.succeeded), (found.id, false)]);
        }
        Ok(headers.iter().all(|header| stored.contains(&(header.id, header.status.is_ok()))))
    }

    /// Refuses a store whose catalog is missing, or older than its files. A writer would take
    /// them for leftovers, and go on without them.
    pub async fn check_catalog_is_current(&self) -> Result<(), StoreError> {
        let check = async || {
            let survey = self.survey().await?;
            for stray in survey.strays.iter().rev() {
                if self.was_committed(&survey, stray).await? {
                    return Err(catalog_is_behind(&survey.state, stray));
                }
            }
            Ok(())
        };
        self.catalog_is_current.get_or_try_init(check).await.copied()
    }

    async fn was_committed(&self, survey: &Survey, stray: &Stray) -> Result<bool, StoreError> {
        let state = &survey.state;
        // A writer that gave no notices may have died before its commit. The bus has the records then.
        let before_notices = state.notices_since.is_none_or(|since| stray.id.begun() < since);
        let may_be_replayed = state.version > 0 && stray.is_fresh() && before_notices;
        if may_be_replayed || self.is_orphan(survey, stray).await? {
            return Ok(false);
        }
        // One that cannot be read could not be given back, so it stops nothing. It is never swept.
        Ok(state.version == 0
            || self.read_stray(stray).await?.is_some()
            || self.read_stray_rollup(stray).await?.is_some())
    }
}

/// The hours of an unlisted rollup that the store has no other way to know, and had not given up.
fn own_history(listing: &Listing, rollup: &RollupMeta) -> Vec<TimeRange> {
    let mut known = Vec::new();
    for block in listing.blocks().filter(|one| one.has_service(&rollup.service)) {
        known.extend((block.keep == Keep::Rolling).then(|| block.hour().range()));
    }
    for other in listing.rollups().filter(|one| one.service == rollup.service) {
        known.extend(&other.history);
    }
    if let Some(last) = listing.times.last().filter(|last| rollup.id.begun() <= *last) {
        known.extend(TimeRange::new(UnixNanos::MIN, last - listing.settings().history()));
    }
    let known = TimeRange::joined(known);
    rollup.history.iter().flat_map(|range| range.without(&known)).collect()
}

/// Whether the retention or the budget had taken this profile by the catalog's last commit.
fn has_expired(state: &State, block: BlockId, header: &Header) -> bool {
    // A catalog knows nothing of the settings under which later blocks were written.
    let Some(last_commit) = state.times.last().filter(|last| block.begun() <= *last) else {
        return false;
    };
    let is_due = header.time < state.believed(last_commit) - state.settings().retention()
        || state.evicted_until.is_some_and(|until| header.time <= until);
    let is_pinned = state.pins.values().any(|pin| (pin.from..pin.to).contains(&header.time));
    Keep::of(header) == Keep::Rolling && is_due && !is_pinned
}

fn catalog_is_behind(state: &State, stray: &Stray) -> StoreError {
    let fault = match state.version {
        0 => "the store has data files and no catalog",
        _ => "the store's catalog is older than its data files",
    };
    StoreError::Unusable(format!(
        "{fault}, such as {}. Nothing has been changed. Restore the newest catalog/ folder, or \
         make a catalog from the files with flamelake check --rebuild",
        stray.paths[0],
    ))
}
