//! Deletes the profiles that a person has chosen, and every file that held them.

mod history;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use flamelake_model::labels::SERVICE;
use flamelake_model::record::Header;
use flamelake_model::selector::Matcher;
use flamelake_model::{ProfileId, Selector, TimeRange};
use flamelake_store::StoreError;
use flamelake_store::block::{BlockMeta, ProfileRow};
use flamelake_store::catalog::{Commit, Listing, Reach};
use flamelake_store::tables::samples::SampleRequest;
use foldhash::{HashMap, HashSet};
use futures::TryStreamExt;
pub use history::HistoryDeletion;

use crate::{Ingester, cleanup};

/// A deleted profile also changes the hours beside its own.
const NEIGHBOURS: Duration = Duration::from_secs(3600);

/// A profile goes whole, with all its types. One matching sample is enough for a sample label.
#[derive(Debug, Clone)]
pub struct Deletion {
    pub selector: Selector,
    pub range: TimeRange,
}

/// The chosen profiles of one block.
#[derive(Debug, Clone)]
pub struct BlockDeletion {
    pub block: Arc<BlockMeta>,
    pub is_pinned: bool,
    /// One for each id.
    pub profiles: Vec<Header>,
}

/// What a deletion takes, or would take.
#[derive(Debug, Clone, Default)]
pub struct Chosen {
    pub blocks: Vec<BlockDeletion>,
    /// By service.
    pub history: BTreeMap<String, HistoryDeletion>,
}

impl Deletion {
    fn may_be_of(&self, service: &str) -> bool {
        let mut on_service = self.selector.matchers.iter().filter(|one| one.name == SERVICE);
        on_service.all(|matcher| matcher.matches(service))
    }

    fn may_be_in(&self, block: &BlockMeta) -> bool {
        block.overlaps(self.range) && block.services().any(|service| self.may_be_of(service))
    }

    /// The matchers that the row's samples have still to meet. `None` if the row is not chosen.
    fn left_for_samples(&self, row: &ProfileRow) -> Option<Vec<&Matcher>> {
        let mut left = Vec::new();
        for matcher in &self.selector.matchers {
            match row.label(&matcher.name) {
                None if row.sample_label_names.contains(&matcher.name) => left.push(matcher),
                value if matcher.matches(value.as_deref().unwrap_or_default()) => {}
                _ => return None,
            }
        }
        self.range.contains(row.header.time).then_some(left)
    }
}

impl Ingester {
    /// What [`Self::delete`] would remove now.
    pub async fn find_deletions(&self, deletion: &Deletion) -> Result<Chosen, StoreError> {
        loop {
            let listing = self.store.catalog.list(&Reach::of(deletion.range)).await?;
            match self.chosen_among(&listing, deletion).await {
                // Its files are also missing if it has just been replaced.
                Err(StoreError::Damaged { .. })
                    if self.store.catalog.refresh().await?.last_removal > listing.last_removal => {}
                found => return found,
            }
        }
    }

    async fn chosen_among(
        &self,
        listing: &Listing,
        deletion: &Deletion,
    ) -> Result<Chosen, StoreError> {
        let (pinned, mut blocks) = (listing.pinned(), Vec::new());
        for block in listing.blocks().filter(|block| deletion.may_be_in(block)) {
            let profiles = self.chosen_in(block, deletion).await?;
            if !profiles.is_empty() {
                let is_pinned = pinned.contains(&block.id);
                blocks.push(BlockDeletion { block: block.clone(), is_pinned, profiles });
            }
        }
        Ok(Chosen { blocks, history: self.find_in_history(listing, deletion).await? })
    }

    /// Returns what has gone. After a failure some of it may have, and it can be asked for again.
    pub async fn delete(&self, deletion: &Deletion) -> Result<Chosen, StoreError> {
        let mut gone = Chosen::default();
        // A merge may move the profiles to another block meanwhile.
        let mut is_done = false;
        while !is_done {
            is_done = true;
            let Chosen { blocks, history } = self.find_deletions(deletion).await?;
            gone.history = history;
            for to_delete in blocks {
                match self.delete_from(&to_delete).await {
                    Ok(true) => gone.blocks.push(to_delete),
                    Ok(false) => is_done = false,
                    Err(StoreError::Damaged { .. })
                        if !self.store.is_live(to_delete.block.id).await? =>
                    {
                        is_done = false;
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        self.delete_from_rollups(deletion).await?;
        // Replaced blocks and abandoned uploads hold copies.
        let now = (self.clock)();
        self.store.purge(now, |_| true).await?;
        if self.store.has_unfinished_uploads().await? {
            cleanup::sweep_all_orphans(&self.store, now).await?;
        }
        Ok(gone)
    }

    async fn chosen_in(
        &self,
        block: &BlockMeta,
        deletion: &Deletion,
    ) -> Result<Vec<Header>, StoreError> {
        let table = self.store.blocks.profiles(block).await?;
        let left: Vec<_> = table.rows.iter().map(|row| deletion.left_for_samples(row)).collect();
        let mut is_chosen: Vec<bool> =
            left.iter().map(|left| left.as_ref().is_some_and(Vec::is_empty)).collect();

        let undecided = left.iter().map(|left| left.as_ref().is_some_and(|left| !left.is_empty()));
        let wanted =
            SampleRequest { profiles: table.clone(), rows: undecided.collect(), labels: true };
        let mut batches = self.store.blocks.samples(block, wanted);
        while let Some(samples) = batches.try_next().await? {
            for sample in &samples.rows {
                let (row, labels) =
                    (sample.row.index(), &samples.label_sets[sample.labels as usize]);
                let mut matchers = left[row].iter().flatten();
                is_chosen[row] =
                    is_chosen[row] || matchers.all(|one| one.matches(&labels.text(&one.name)));
            }
        }

        let mut headers: HashMap<ProfileId, &Header> = HashMap::default();
        for (row, _) in table.rows.iter().zip(is_chosen).filter(|(_, is_chosen)| *is_chosen) {
            headers.insert(row.header.id, &row.header);
        }
        Ok(headers.into_values().cloned().collect())
    }

    /// Says whether it did. It does not if the block has been replaced.
    async fn delete_from(
        &self,
        BlockDeletion { block, profiles, .. }: &BlockDeletion,
    ) -> Result<bool, StoreError> {
        let ids: HashSet<ProfileId> = profiles.iter().map(|header| header.id).collect();
        let keep = move |row: &ProfileRow| !ids.contains(&row.header.id);
        let mut rest = None;
        // A block that goes whole is not read, and needs no room on a full disk.
        if self.store.blocks.profiles(block).await?.rows.iter().any(&keep) {
            let state = self.store.catalog.refresh().await?;
            rest = self.encode_part(&state, block, keep).await?;
        }
        let upload = self.store.upload(Vec::from_iter(rest)).await?;
        let replace = |state: &Listing| {
            let is_current = state.block(block.id).is_some()
                && upload.blocks.iter().all(|rest| state.accepts(rest.id));
            let others =
                || state.blocks().filter(|other| other.id != block.id).chain(&upload.blocks);
            let emptied =
                block.keep.capture().filter(|_| others().all(|one| one.keep != block.keep));
            is_current.then(|| Commit {
                added: upload.blocks.clone(),
                removed: vec![block.id],
                captures_deleted: emptied.map(str::to_owned).into_iter().collect(),
                ..Commit::new((self.clock)())
            })
        };
        let reach = Reach::blocks_in(block.hour().range()).and_kept();
        let is_replaced = self.store.catalog.transact_in(&reach, replace).await?;
        if is_replaced {
            self.store.withdraw_notice(upload).await;
        }
        Ok(is_replaced)
    }
}
