//! Decides what expires, and what stays of it as history. No IO, no clock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use flamelake_model::time::DAY;
use flamelake_model::{Hour, TimeRange, UnixNanos};
use flamelake_store::block::{BlockId, BlockMeta, Keep, Table};
use flamelake_store::catalog::budget::Budget;
use flamelake_store::catalog::{Commit, Listing};
use flamelake_store::rollup::{Detail, RollupMeta};

use crate::plan::{Merge, Trim};
use crate::rollups::plan::{ServiceEntries, by_service};

/// A block or a rollup that is only partly expired is rewritten once its oldest part is overdue by
/// this share of its time. At a day or more that never happens to a block: its hour expires whole.
const OVERDUE_DIVISOR: u32 = 20;
const LEAST_OVERDUE: Duration = Duration::from_secs(5);
/// Over the budget, history gives way only while it has more than this share of the room.
const HISTORY_SHARE_DIVISOR: u64 = 2;

/// An hour that is due, and waits for its rollup.
#[derive(Debug)]
pub(super) struct Unrolled {
    pub service: String,
    pub hour: Hour,
    pub is_sealed: bool,
    /// The budget needs its room.
    pub is_urgent: bool,
}

#[derive(Debug, Default)]
pub(super) struct Expiry {
    blocks: Vec<BlockId>,
    /// The new entries. One with no hour left is removed.
    pub rollups: BTreeMap<BlockId, RollupMeta>,
    /// The blocks to write again without their expired parts, after the commit.
    pub trims: Vec<(Merge, Trim)>,
    pub waiting: Vec<Unrolled>,
    /// The newest profile that the budget takes.
    pub evicted_until: Option<UnixNanos>,
    partial_hour: Option<Hour>,
}

struct Planner<'a> {
    expiry: Expiry,
    services: BTreeMap<&'a str, ServiceEntries<'a>>,
    given_up: &'a BTreeSet<(String, Hour)>,
    /// Both by the clock that is believed.
    now: UnixNanos,
    history_cutoff: UnixNanos,
}

impl Expiry {
    /// With `may_evict`, the listing has every day. The hours in `given_up` go without history.
    pub fn new(
        listing: &Listing,
        now: UnixNanos,
        may_evict: bool,
        given_up: &BTreeSet<(String, Hour)>,
    ) -> Self {
        let (settings, now) = (listing.settings(), listing.believed(now));
        let (cutoff, services) = (now - settings.retention(), by_service(listing));
        let history_cutoff = if settings.history() > settings.retention() {
            now - settings.history()
        } else {
            UnixNanos::MAX
        };
        let mut planner =
            Planner { expiry: Self::default(), services, given_up, now, history_cutoff };
        let (pinned, mut budget, mut rolling) = (listing.pinned(), listing.budget(), Vec::new());
        for block in listing.blocks() {
            match &block.keep {
                Keep::Rolling if !pinned.contains(&block.id) => rolling.push(block),
                // A result that was on its way when its capture was deleted.
                Keep::Capture(id) if !listing.captures.contains_key(id) => {
                    budget.kept_bytes -= block.bytes();
                    planner.drop_live_hours_near(block);
                    planner.expiry.blocks.push(block.id);
                }
                Keep::Rolling | Keep::Import | Keep::Capture(_) => {}
            }
        }
        rolling.sort_by_key(|block| block.newest);
        let (expired, mut rest) =
            rolling.split_at(rolling.partition_point(|block| block.newest < cutoff));
        for block in expired {
            planner.remove(block, false);
            budget.rolling_bytes -= block.bytes();
        }
        let overdue = (settings.history() / OVERDUE_DIVISOR).min(DAY);
        listing.rollups().for_each(|rollup| planner.expire_history(rollup, overdue));
        if may_evict {
            rest = planner.evict(listing, budget, rest);
        }

        let overdue = cutoff - (settings.retention() / OVERDUE_DIVISOR).max(LEAST_OVERDUE);
        for block in rest {
            let originals = block.files_of(Table::Originals).next().is_some()
                && block.newest < now - settings.keep_originals();
            let is_cut = block.oldest < overdue && planner.release(block, cutoff, false);
            if originals || is_cut {
                let merge = Merge { inputs: vec![Arc::clone(block)], stage: block.stage() };
                let profiles_before = if is_cut { cutoff } else { UnixNanos::MIN };
                planner.expiry.trims.push((merge, Trim { profiles_before, originals }));
            }
        }
        let mut expiry = planner.expiry;
        expiry.rollups.retain(|id, new| listing.rollup(*id).is_some_and(|old| **old != *new));
        expiry
    }

    pub fn frees_files(&self) -> bool {
        !self.blocks.is_empty() || self.rollups.values().any(|rollup| rollup.has_dropped_hours)
    }

    /// `None` if it changes nothing.
    pub fn commit(&self, listing: &Listing, now: UnixNanos) -> Option<Commit> {
        let (emptied, changed): (Vec<_>, Vec<_>) =
            self.rollups.values().partition(|rollup| rollup.is_empty());
        let changes = !self.blocks.is_empty()
            || !self.rollups.is_empty()
            || self.partial_hour > listing.partial_hour;
        changes.then(|| Commit {
            removed: self
                .blocks
                .iter()
                .copied()
                .chain(emptied.iter().map(|rollup| rollup.id))
                .collect(),
            rollups: changed.into_iter().cloned().map(Arc::new).collect(),
            spares_rollups: true,
            evicted_until: self.evicted_until,
            partial_hour: self.partial_hour,
            ..Commit::new(now)
        })
    }
}

impl Planner<'_> {
    fn entry(&mut self, rollup: &RollupMeta) -> &mut RollupMeta {
        self.expiry.rollups.entry(rollup.id).or_insert_with(|| rollup.clone())
    }

    fn rollups_of(&self, block: &BlockMeta) -> Vec<Arc<RollupMeta>> {
        block.services().flat_map(|own| &self.services[own].rollups).copied().cloned().collect()
    }

    fn drop_live_hours_near(&mut self, block: &BlockMeta) {
        for rollup in self.rollups_of(block) {
            for hour in rollup.live.keys().filter(|hour| rollup.depends_on(**hour, block)) {
                self.entry(&rollup).drop_hour(*hour);
            }
        }
    }

    /// Lets the block's samples from before `until` go, or says that they wait for their rollup.
    fn release(&mut self, block: &BlockMeta, until: UnixNanos, is_urgent: bool) -> bool {
        let (hour, is_sealed, waited) = (block.hour(), block.sealed, self.expiry.waiting.len());
        let keeps_history = hour.end() > self.history_cutoff;
        for service in block.services().filter(|_| keeps_history && hour.end() <= self.now) {
            if self.services[service].awaits_rollup(hour)
                && !self.given_up.contains(&(service.to_owned(), hour))
            {
                let service = service.to_owned();
                self.expiry.waiting.push(Unrolled { service, hour, is_sealed, is_urgent });
            }
        }
        if self.expiry.waiting.len() > waited {
            return false;
        }
        let mut kept = BTreeSet::new();
        for rollup in self.rollups_of(block).iter().filter(|rollup| rollup.has(hour)) {
            if keeps_history {
                self.entry(rollup).make_history(hour, until);
                kept.insert(rollup.service.clone());
            } else {
                self.entry(rollup).drop_hour(hour);
            }
        }
        let is_partial = block.services().any(|service| !kept.contains(service));
        self.expiry.partial_hour = self.expiry.partial_hour.max(is_partial.then_some(hour));
        true
    }

    fn remove(&mut self, block: &BlockMeta, is_evicted: bool) {
        if self.release(block, block.newest + Duration::from_nanos(1), is_evicted) {
            self.expiry.blocks.push(block.id);
            self.expiry.evicted_until =
                self.expiry.evicted_until.max(is_evicted.then_some(block.newest));
        }
    }

    fn expire_history(&mut self, rollup: &RollupMeta, overdue: Duration) {
        let cutoff = self.history_cutoff.min(self.now + DAY);
        let whole = rollup.detail.span(cutoff.hour()).start();
        let (Some(first), Some(last)) = (rollup.history.first(), rollup.history.last()) else {
            return;
        };
        if (first.start() < cutoff - overdue || last.end() <= cutoff)
            && let Some(expired) = TimeRange::new(UnixNanos::MIN, whole)
        {
            self.entry(rollup).drop_history(expired);
        }
    }

    /// Removes the oldest samples, or the oldest history, until the rest fits. Returns the blocks
    /// that stay.
    fn evict<'b>(
        &mut self,
        listing: &Listing,
        mut budget: Budget,
        mut blocks: &'b [&'b Arc<BlockMeta>],
    ) -> &'b [&'b Arc<BlockMeta>] {
        let mut history =
            Vec::from_iter(listing.rollups().filter(|one| one.detail > Detail::Exact));
        history.sort_by_key(|rollup| std::cmp::Reverse(rollup.first()));
        let mut history_bytes: u64 = history.iter().map(|rollup| rollup.bytes()).sum();
        let mut exact = Vec::from_iter(listing.rollups().filter(|one| one.detail == Detail::Exact));
        loop {
            // One whose samples are gone is about to be folded to a small part of its size.
            let is_spent = |old: &mut &Arc<RollupMeta>| {
                self.expiry.rollups.get(&old.id).unwrap_or(old).live.is_empty()
            };
            budget.rolling_bytes -=
                exact.extract_if(.., is_spent).map(|rollup| rollup.bytes()).sum::<u64>();
            if budget.rolling_bytes <= budget.rolling_limit() {
                return blocks;
            }
            let gives_way =
                blocks.is_empty() || history_bytes > budget.rolling_limit() / HISTORY_SHARE_DIVISOR;
            if let Some(oldest) = history.pop_if(|_| gives_way) {
                self.entry(oldest).drop_history(TimeRange::ALL);
                history_bytes -= oldest.bytes();
                budget.rolling_bytes -= oldest.bytes();
            } else if let Some(oldest) = blocks.split_off_first() {
                self.remove(oldest, true);
                budget.rolling_bytes -= oldest.bytes();
            } else {
                return blocks;
            }
        }
    }
}
