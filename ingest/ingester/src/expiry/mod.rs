//! Deletes what is past its retention, and the oldest data while that is over its share of the budget.
//!
//! An hour's samples go only once a rollup has them, which then becomes the hour's history.

mod plan;

use std::collections::{BTreeMap, BTreeSet};

use flamelake_model::time::DAY;
use flamelake_model::{Hour, TimeRange, UnixNanos};
use flamelake_store::catalog::{Commit, Listing, Reach, State};
use flamelake_store::{StoreError, layout};
use plan::{Expiry, Unrolled};

use crate::rollups::plan::by_service;
use crate::{Ingester, Sealing};

/// The days that may have something to delete.
fn reach(root: &State, now: UnixNanos, is_over_budget: bool) -> Reach {
    if is_over_budget {
        return Reach::everything();
    }
    let (settings, now) = (root.settings(), root.believed(now));
    let is_before = |time: Option<UnixNanos>, age| time.is_some_and(|time| time < now - age);
    let mut days = BTreeSet::new();
    for manifest in &root.manifests {
        let is_due = is_before(manifest.oldest_rolling, settings.retention())
            || is_before(manifest.oldest_original, settings.keep_originals())
            || is_before(Some(manifest.day), settings.history());
        days.extend(is_due.then_some(manifest.day));
    }
    days.extend(root.unfiled_blocks().map(|block| block.oldest.floor(DAY)));
    days.into_iter().map(TimeRange::day_of).fold(Reach::pinned(), Reach::and)
}

impl Ingester {
    pub(crate) async fn expire(&self, sealing: Sealing) -> Result<(), StoreError> {
        let (store, now) = (&self.store, (self.clock)());
        let pinned = store.catalog.list(&Reach::pinned()).await?;
        let is_over_budget = pinned.budget().rolling_bytes > pinned.budget().rolling_limit();
        if pinned.set_aside_bytes > 0 && is_over_budget {
            store.objects.delete_all(store.objects.list(layout::SET_ASIDE, "").await?).await?;
            let forget = |_: &State| Some(Commit { set_aside_deleted: true, ..Commit::new(now) });
            store.catalog.transact(forget).await?;
            tracing::warn!("the store is over its budget: the records set aside are deleted");
        }

        let reach = reach(&pinned, now, is_over_budget);
        let mut expiry = self.remove(&reach, now, is_over_budget, &BTreeSet::new()).await?;
        let (mut freed, mut outcome) = (expiry.frees_files(), Ok(()));
        expiry
            .waiting
            .retain(|hour| hour.is_urgent || hour.is_sealed || sealing == Sealing::Everything);
        if !expiry.waiting.is_empty() {
            let given_up;
            (given_up, outcome) = self.roll_before_expiry(&expiry.waiting, &reach).await;
            expiry = self.remove(&reach, now, is_over_budget, &given_up).await?;
            freed |= expiry.frees_files();
        }
        expiry.trims.retain(|(merge, _)| !store.is_known_damaged(merge.inputs[0].id));
        for (merge, trim) in expiry.trims {
            outcome = outcome.and(self.merge(merge, trim).await);
            freed = true;
        }
        // Rollups hold sums of what expired, so they are folded or cut now.
        let changed =
            expiry.rollups.values().map(|one| (&one.service, TimeRange::day_of(one.first())));
        for (service, day) in BTreeSet::from_iter(changed) {
            outcome = outcome.and(self.roll_service(service, day, &BTreeSet::new()).await);
        }

        // Replaced files hold copies of what expired, so they go with it.
        let (root, budget_bytes) =
            (store.catalog.recent(DAY).await?, pinned.settings().budget_bytes);
        if freed || (budget_bytes > 0 && root.stored_bytes() + root.retired_bytes() > budget_bytes)
        {
            store.purge(now, |_| true).await?;
        }
        outcome
    }

    async fn remove(
        &self,
        reach: &Reach,
        now: UnixNanos,
        may_evict: bool,
        given_up: &BTreeSet<(String, Hour)>,
    ) -> Result<Expiry, StoreError> {
        // Decided again after a conflict, since that may have been a longer retention.
        let decide = |listing: &Listing| {
            let expiry = Expiry::new(listing, now, may_evict, given_up);
            Ok::<_, StoreError>((expiry.commit(listing, now), expiry))
        };
        let expiry = self.store.catalog.amend(reach, decide).await?;
        if let Some(until) = expiry.evicted_until {
            tracing::warn!(
                "the store is over its budget: profiles up to {until} are deleted before their time"
            );
        }
        Ok(expiry)
    }

    /// Returns the hours that cannot be rolled up, and must go without history.
    async fn roll_before_expiry(
        &self,
        waiting: &[Unrolled],
        reach: &Reach,
    ) -> (BTreeSet<(String, Hour)>, Result<(), StoreError>) {
        let mut days: BTreeMap<(&str, TimeRange), BTreeSet<Hour>> = BTreeMap::new();
        for Unrolled { service, hour, .. } in waiting {
            days.entry((service, TimeRange::day_of(hour.start()))).or_default().insert(*hour);
        }
        let (mut given_up, mut outcome) = (BTreeSet::new(), Ok(()));
        for ((service, day), hours) in days {
            let rolled = self.roll_service(service, day, &hours).await;
            // Any other failure may pass, but only expiry frees a full disk.
            if rolled.is_err() && self.store.objects.check_room().await.is_err() {
                given_up.extend(hours.into_iter().map(|hour| (service.to_owned(), hour)));
            }
            outcome = outcome.and(rolled);
        }
        if let Ok(listing) = self.store.catalog.list(reach).await {
            let services = by_service(&listing);
            for Unrolled { service, hour, .. } in waiting {
                let near = services.get(service.as_str()).map(|entries| entries.near(*hour));
                if near.iter().flatten().any(|block| self.store.is_known_damaged(block.id)) {
                    given_up.insert((service.clone(), *hour));
                }
            }
        }
        (given_up, outcome)
    }
}
