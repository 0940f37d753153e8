//! Deletes the profiles that a person has chosen, and every file that held them.

use std::sync::Arc;

use flamelake_model::labels::SERVICE;
use flamelake_model::record::Header;
use flamelake_model::selector::Matcher;
use flamelake_model::{ProfileId, Selector, TimeRange};
use flamelake_store::StoreError;
use flamelake_store::block::{BlockMeta, ProfileRow};
use flamelake_store::catalog::{Commit, State};
use flamelake_store::tables::samples::SampleRequest;
use foldhash::{HashMap, HashSet};
use futures::TryStreamExt;

use crate::{Ingester, cleanup};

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

impl Deletion {
    fn may_be_in(&self, block: &BlockMeta) -> bool {
        let mut on_service = self.selector.matchers.iter().filter(|one| one.name == SERVICE);
        block.overlaps(self.range) && on_service.all(|matcher| matcher.matches(&block.service))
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
    pub async fn find_deletions(
        &self,
        deletion: &Deletion,
    ) -> Result<Vec<BlockDeletion>, StoreError> {
        'catalog: loop {
            let state = self.store.catalog.refresh().await?;
            let (pinned, mut to_delete) = (state.pinned(), Vec::new());
            for block in state.blocks().filter(|block| deletion.may_be_in(block)) {
                let profiles = match self.chosen_in(block, deletion).await {
                    Err(StoreError::Damaged { .. }) if self.was_replaced(block).await? => {
                        continue 'catalog;
                    }
                    read => read?,
                };
                if !profiles.is_empty() {
                    let is_pinned = pinned.contains(&block.id);
                    to_delete.push(BlockDeletion { block: block.clone(), is_pinned, profiles });
                }
            }
            return Ok(to_delete);
        }
    }

    /// Returns what has gone. After a failure some of it may have, and it can be asked for again.
    pub async fn delete(&self, deletion: &Deletion) -> Result<Vec<BlockDeletion>, StoreError> {
        let mut gone = Vec::new();
        // A merge may move the profiles to another block meanwhile.
        let mut is_done = false;
        while !is_done {
            is_done = true;
            for to_delete in self.find_deletions(deletion).await? {
                match self.delete_from(&to_delete).await {
                    Ok(true) => gone.push(to_delete),
                    Ok(false) => is_done = false,
                    Err(StoreError::Damaged { .. })
                        if self.was_replaced(&to_delete.block).await? =>
                    {
                        is_done = false;
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        // Replaced blocks and abandoned uploads hold copies.
        let now = (self.clock)();
        self.store.purge(now, |_| true).await?;
        if self.store.has_unfinished_uploads().await? {
            cleanup::sweep_all_orphans(&self.store, now).await?;
        }
        Ok(gone)
    }

    async fn was_replaced(&self, block: &BlockMeta) -> Result<bool, StoreError> {
        Ok(!self.store.catalog.refresh().await?.blocks.contains_key(&block.id))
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
        let replace = |state: &State| {
            let is_current = state.blocks.contains_key(&block.id)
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
        let is_replaced = self.store.catalog.transact(replace).await?;
        if is_replaced {
            self.store.withdraw_notice(upload).await;
        }
        Ok(is_replaced)
    }
}
