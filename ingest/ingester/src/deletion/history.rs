//! What a deletion takes from history.
//!
//! History has only sums, and nothing can be taken out of a sum. So a sum goes if all that is in it
//! is chosen, and otherwise it stays, and the report says so.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flamelake_model::{Hour, TimeRange};
use flamelake_store::StoreError;
use flamelake_store::catalog::{Listing, Reach};
use flamelake_store::rollup::{Figures, RollupMeta};

use super::Deletion;
use crate::Ingester;
use crate::rollups::plan::RollUp;

/// One service's hours of history that have some of what is chosen.
#[derive(Debug, Clone, Default)]
pub struct HistoryDeletion {
    pub going: BTreeSet<Hour>,
    /// Their sums also hold profiles that are not chosen.
    pub staying: BTreeSet<Hour>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fate {
    Untouched,
    Goes,
    Stays,
}

impl Deletion {
    /// History does not know single profiles, nor sample labels.
    fn can_choose_in(&self, rollup: &RollupMeta) -> bool {
        let is_unknown = |name: &String| {
            ["__profile_id__", "__round__", "__capture_id__"].contains(&name.as_str())
                || rollup.sample_labels.contains(name)
        };
        self.may_be_of(&rollup.service)
            && rollup.history.iter().any(|hours| hours.overlaps(self.range))
            && !self.selector.matchers.iter().any(|matcher| is_unknown(&matcher.name))
    }

    /// For each group.
    fn fates(&self, rollup: &RollupMeta, figures: &Figures) -> Vec<Fate> {
        let matches = Vec::from_iter(figures.streams.iter().map(|stream| {
            let mut matchers = self.selector.matchers.iter();
            matchers.all(|one| one.matches(&stream.row.label(&one.name).unwrap_or_default()))
        }));
        // A day's stacks are one sum, so its groups go together.
        let sum_of = |group: usize| {
            let own = figures.groups[group];
            (rollup.detail.span(own.span.start().hour()), own.key)
        };
        let mut sums: BTreeMap<(TimeRange, u64), (bool, bool)> = BTreeMap::new();
        for figure in figures.rows.iter().filter(|figure| rollup.has_history(figure.hour)) {
            let (any, all) = sums.entry(sum_of(figure.group as usize)).or_insert((false, true));
            let is_match = matches[figure.stream as usize];
            *any |= is_match && self.range.overlaps(figure.hour.range());
            *all &= is_match && self.range.encloses(figure.hour.range());
        }
        let fate = |group| match sums.get(&sum_of(group)) {
            Some((true, true)) => Fate::Goes,
            Some((true, false)) => Fate::Stays,
            _ => Fate::Untouched,
        };
        (0..figures.groups.len()).map(fate).collect()
    }
}

impl Ingester {
    async fn history_deletion(
        &self,
        rollup: &RollupMeta,
        deletion: &Deletion,
    ) -> Result<HistoryDeletion, StoreError> {
        let mut found = HistoryDeletion::default();
        for type_name in rollup.type_names().filter(|_| deletion.can_choose_in(rollup)) {
            let figures = self.store.rollups.figures(rollup, type_name).await?;
            for (group, fate) in figures.groups.iter().zip(deletion.fates(rollup, &figures)) {
                found.going.extend((fate == Fate::Goes).then(|| group.span.start().hour()));
                found.staying.extend((fate == Fate::Stays).then(|| group.span.start().hour()));
            }
        }
        Ok(found)
    }

    /// By service.
    pub(super) async fn find_in_history(
        &self,
        listing: &Listing,
        deletion: &Deletion,
    ) -> Result<BTreeMap<String, HistoryDeletion>, StoreError> {
        let mut services: BTreeMap<String, HistoryDeletion> = BTreeMap::new();
        for rollup in listing.rollups() {
            let HistoryDeletion { going, staying } =
                self.history_deletion(rollup, deletion).await?;
            if !going.is_empty() || !staying.is_empty() {
                let own = services.entry(rollup.service.clone()).or_default();
                own.going.extend(going);
                own.staying.extend(staying);
            }
        }
        Ok(services)
    }

    /// Writes the rollups again without what is chosen of their history, and without the hours that
    /// deleted profiles were in.
    pub async fn delete_from_rollups(&self, deletion: &Deletion) -> Result<(), StoreError> {
        let mut is_done = false;
        while !is_done {
            is_done = true;
            let listing = self
                .store
                .catalog
                .list(&Reach::of(deletion.range.widened(super::NEIGHBOURS)))
                .await?;
            for rollup in listing.rollups().filter(|rollup| deletion.may_be_of(&rollup.service)) {
                match self.delete_from_rollup(&listing, rollup, deletion).await {
                    Err(StoreError::Damaged { .. }) if !self.store.is_live(rollup.id).await? => {
                        is_done = false
                    }
                    done => is_done &= done?,
                }
            }
        }
        Ok(())
    }

    /// Says whether it did. It does not if the rollup has changed.
    async fn delete_from_rollup(
        &self,
        listing: &Listing,
        rollup: &Arc<RollupMeta>,
        deletion: &Deletion,
    ) -> Result<bool, StoreError> {
        let goes = !self.history_deletion(rollup, deletion).await?.going.is_empty();
        if !goes && !rollup.has_dropped_hours {
            return Ok(true);
        }
        let deletion = deletion.clone();
        let leave_out = move |rollup: &RollupMeta, figures: &Figures| {
            deletion
                .fates(rollup, figures)
                .into_iter()
                .map(|fate| goes && fate == Fate::Goes)
                .collect()
        };
        self.roll_up(listing, &RollUp::rewriting(rollup), Some(Arc::new(leave_out))).await
    }
}
