//! One round of looking after the store: expiry, merging, rolling up, filing and cleaning.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, MutexGuard, PoisonError};

use flamelake_model::settings::Settings;
use flamelake_model::time::{DAY, HOUR};
use flamelake_model::{Hour, TimeRange, UnixNanos};
use flamelake_store::StoreError;
use flamelake_store::block::{BlockId, BlockMeta};
use flamelake_store::catalog::{Listing, Reach, State};

use crate::plan::{self, Maintenance, Trim};
use crate::rollups::plan::{HOURLY_FOR, RollUp, by_service, month_of};
use crate::sharing::merging_name;
use crate::{Ingester, Sealing, cleanup};

/// The manifests in which there was nothing to do, so that most days are not read in each round.
#[derive(Default)]
pub(crate) struct Settled {
    manifests: BTreeSet<BlockId>,
    /// What they were judged by. Time alone makes some work due.
    judged: Option<(UnixNanos, Settings)>,
}

/// All that the work of this day depends on.
pub(crate) fn reach_of(day: TimeRange, now: UnixNanos) -> Reach {
    Reach::of(if day.end() + HOURLY_FOR <= now { month_of(day.start()) } else { day })
}

impl Ingester {
    pub(crate) async fn tend(
        &self,
        sealing: Sealing,
        maintenance: &Maintenance,
    ) -> Result<(), StoreError> {
        if !maintenance.has_cleaning() {
            return self.tend_days(sealing, maintenance).await;
        }
        cleanup::note_leap(&self.store, (self.clock)()).await?;
        // First, since merging needs room. A failed merge must not keep the disk from being freed.
        let expired = self.expire(sealing).await;
        let tended = self.tend_days(sealing, maintenance).await;
        let expired = expired.and(self.expire(sealing).await);
        let filed = self.store.catalog.file_days((self.clock)()).await;
        cleanup::purge_retired(&self.store, (self.clock)()).await?;
        cleanup::sweep_old_orphans(&self.store, (self.clock)()).await?;
        self.store.objects.keep_reserve().await;
        expired.and(tended).and(filed)
    }

    fn settled(&self) -> MutexGuard<'_, Settled> {
        self.settled.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn unsettled_days(&self, root: &State, now: UnixNanos) -> Vec<TimeRange> {
        let mut settled = self.settled();
        let is_current = |(time, settings): &(UnixNanos, Settings)| {
            (*time..*time + HOUR).contains(&now) && *settings == root.settings()
        };
        if !settled.judged.as_ref().is_some_and(is_current) {
            *settled = Settled { manifests: BTreeSet::new(), judged: Some((now, root.settings())) };
        }
        let mut days =
            BTreeSet::from_iter(root.unfiled_blocks().map(|block| block.oldest.floor(DAY)));
        days.extend(root.unfiled_rollups().iter().map(|rollup| rollup.first().floor(DAY)));
        let manifests = root.manifests.iter().filter(|one| !settled.manifests.contains(&one.id));
        days.extend(manifests.map(|manifest| manifest.day));
        days.into_iter().map(TimeRange::day_of).collect()
    }

    /// Goes on past a failure, and returns the first at the end.
    async fn tend_days(
        &self,
        sealing: Sealing,
        maintenance: &Maintenance,
    ) -> Result<(), StoreError> {
        let root = self.store.catalog.refresh().await?;
        self.store.forget_retired(&root);
        let (days, mut outcome) = (self.unsettled_days(&root, (self.clock)()), Ok(()));
        // All are sealed first, since an hour's rollup also reads the next day's first hour.
        for day in &days {
            outcome = outcome.and(self.merge_day(*day, sealing, maintenance).await);
        }
        for day in days {
            outcome = outcome.and(self.roll_day(day, sealing, maintenance).await);
        }
        outcome
    }

    /// With this process's commits, and as a rule no request.
    async fn list_day(&self, day: TimeRange) -> Result<Listing, StoreError> {
        let (catalog, reach) = (&self.store.catalog, reach_of(day, (self.clock)()));
        match catalog.open(&catalog.recent(HOUR).await?, &reach).await {
            Err(StoreError::Damaged { .. }) => catalog.list(&reach).await,
            opened => opened,
        }
    }

    async fn merge_day(
        &self,
        day: TimeRange,
        sealing: Sealing,
        maintenance: &Maintenance,
    ) -> Result<(), StoreError> {
        loop {
            let listing = self.list_day(day).await?;
            self.store.forget_retired(&listing);
            let is_ours = |block: &&Arc<BlockMeta>| {
                day.contains(block.oldest)
                    && maintenance.has(&merging_name(block), block.hour().start())
                    && !self.store.is_known_damaged(block.id)
            };
            let merges = plan::merges(listing.blocks().filter(is_ours), (self.clock)(), sealing);
            if merges.is_empty() {
                return Ok(());
            }
            let mut outcome = Ok(());
            for merge in merges {
                outcome = outcome.and(self.merge(merge, Trim::NOTHING).await);
            }
            outcome?;
        }
    }

    async fn roll_day(
        &self,
        day: TimeRange,
        sealing: Sealing,
        maintenance: &Maintenance,
    ) -> Result<(), StoreError> {
        let (listing, now) = (self.list_day(day).await?, (self.clock)());
        let blocks = listing.blocks().filter(|block| day.contains(block.oldest));
        let mut is_settled = plan::merges(blocks, UnixNanos::MAX, Sealing::Everything).is_empty();
        let mut outcome = Ok(());
        for (service, entries) in by_service(&listing) {
            let due = entries.due(day, now, sealing);
            let has_work = entries.next(service, day, &due, listing.believed(now)).is_some();
            is_settled &= !has_work && entries.unrolled(day).is_empty();
            if has_work && maintenance.has(service, day.start()) {
                outcome =
                    outcome.and(self.roll_service(service, day, &due.into_keys().collect()).await);
            }
        }
        if is_settled {
            let own = listing.manifests.iter().filter(|manifest| manifest.day == day.start());
            self.settled().manifests.extend(own.map(|manifest| manifest.id));
        }
        outcome
    }

    /// Rolls up these hours, and does all else that is due for this day's rollups. It passes damaged
    /// files by, and stops when another writer gets in its way.
    pub(crate) async fn roll_service(
        &self,
        service: &str,
        day: TimeRange,
        wanted: &BTreeSet<Hour>,
    ) -> Result<(), StoreError> {
        loop {
            let listing = self.list_day(day).await?;
            let Some(mut entries) = by_service(&listing).remove(service) else { return Ok(()) };
            let is_whole = |hour: Hour| {
                !entries.near(hour).iter().any(|one| self.store.is_known_damaged(one.id))
            };
            let mut hours: BTreeMap<Hour, u64> = entries.unrolled(day);
            hours.retain(|hour, _| wanted.contains(hour) && is_whole(*hour));
            entries.rollups.retain(|rollup| !self.store.is_known_damaged(rollup.id));
            // Folding cannot be undone, so it does not follow a clock that has leapt.
            let now = listing.believed((self.clock)());
            let Some(job) = entries.next(service, day, &hours, now) else {
                return Ok(());
            };
            match self.roll_up(&listing, &job, None).await {
                Ok(true) => {}
                Ok(false) => return Ok(()),
                Err(damage @ StoreError::Damaged { .. })
                    if self.note_damage(&listing, &job, &damage).await? => {}
                Err(StoreError::Damaged { .. }) => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    }

    /// Says whether it is news. A file is also missing if it has just been replaced.
    async fn note_damage(
        &self,
        listing: &Listing,
        job: &RollUp,
        damage: &StoreError,
    ) -> Result<bool, StoreError> {
        let StoreError::Damaged { path, .. } = damage else { return Ok(false) };
        let owner = flamelake_store::layout::owner_of(path);
        let is_its = |id: &BlockId| {
            listing.block(*id).is_some() || job.inputs.iter().any(|one| one.id == *id)
        };
        let Some(id) = owner.filter(|id| is_its(id) && !self.store.is_known_damaged(*id)) else {
            return Ok(false);
        };
        self.store.unless_damaged::<()>(id, Err(damage.clone())).await?;
        Ok(self.store.is_known_damaged(id))
    }
}
