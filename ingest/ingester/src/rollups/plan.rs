//! Decides which hours to roll up, and which rollups to join or to fold. No IO, no clock.
//!
//! A service's day has one exact rollup, which is written again as its hours come, or several if it
//! is large. Once its samples have expired it is folded, and a month later it joins its month's.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::Datelike;
use flamelake_model::time::DAY;
use flamelake_model::{Hour, TimeRange, UnixNanos};
use flamelake_store::block::{BlockMeta, Keep, neighbourhood};
use flamelake_store::catalog::Listing;
use flamelake_store::rollup::{Detail, RollupMeta};

use crate::plan::{HOUR_CLOSES_AFTER, MAX_WEIGHT, Sealing};

/// A query reads less than this about as fast from samples, so it waits for the end of its day.
/// Many small services would otherwise each write their rollups every hour.
const WORTH_ROLLING_WEIGHT: u64 = 250_000;
/// For how long history has a tree for each hour.
pub(crate) const HOURLY_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

/// Makes one rollup of some hours' blocks and some other rollups, which it replaces.
#[derive(Debug, Clone)]
pub(crate) struct RollUp {
    pub service: String,
    pub detail: Detail,
    pub hours: Vec<Hour>,
    pub inputs: Vec<Arc<RollupMeta>>,
}

/// What a listing has of one service. Imports are in no rollup.
#[derive(Default)]
pub(crate) struct ServiceEntries<'a> {
    blocks: Vec<&'a Arc<BlockMeta>>,
    pub rollups: Vec<&'a Arc<RollupMeta>>,
    partial_hour: Option<Hour>,
}

pub(crate) fn by_service(listing: &Listing) -> BTreeMap<&str, ServiceEntries<'_>> {
    let mut services: BTreeMap<&str, ServiceEntries<'_>> = BTreeMap::new();
    for block in listing.blocks().filter(|block| block.keep != Keep::Import) {
        block.services().for_each(|own| services.entry(own).or_default().blocks.push(block));
    }
    for rollup in listing.rollups() {
        services.entry(&rollup.service).or_default().rollups.push(rollup);
    }
    services.values_mut().for_each(|entries| entries.partial_hour = listing.partial_hour);
    services
}

pub(crate) fn month_of(time: UnixNanos) -> TimeRange {
    let date = time.utc();
    let first = time.floor(DAY) - DAY * date.day0();
    TimeRange::starting(first, DAY * u32::from(date.num_days_in_month()))
}

impl ServiceEntries<'_> {
    pub fn has_history(&self, hour: Hour) -> bool {
        self.rollups.iter().any(|rollup| rollup.has_history(hour))
    }

    /// Whether the hour, which has blocks, has profiles that no rollup has and one could.
    pub fn awaits_rollup(&self, hour: Hour) -> bool {
        match self.has_history(hour) {
            true => self.rollups.iter().any(|rollup| rollup.late.contains(&hour)),
            false => {
                self.partial_hour != Some(hour)
                    && !self.rollups.iter().any(|rollup| rollup.live.contains_key(&hour))
            }
        }
    }

    /// Each with the weight of its blocks.
    pub fn unrolled(&self, day: TimeRange) -> BTreeMap<Hour, u64> {
        let mut hours = BTreeMap::new();
        for block in
            self.blocks.iter().filter(|one| one.keep == Keep::Rolling && day.contains(one.oldest))
        {
            *hours.entry(block.hour()).or_default() += block.weight();
        }
        hours.retain(|hour, _| self.awaits_rollup(*hour));
        hours
    }

    /// The blocks that the hour's rollup is made from.
    pub fn near(&self, hour: Hour) -> Vec<Arc<BlockMeta>> {
        let is_near =
            |block: &&&Arc<BlockMeta>| block.overlaps(neighbourhood(hour.range(), block.hold()));
        let mut near: Vec<_> =
            self.blocks.iter().filter(is_near).map(|block| Arc::clone(block)).collect();
        near.sort_by_key(|block| (block.oldest, block.id));
        near
    }

    /// Whether nothing more is expected that bears on this hour, up to `end`.
    fn is_settled(&self, hour: Hour, end: UnixNanos, now: UnixNanos, sealing: Sealing) -> bool {
        let near = self.near(hour);
        let hold = near.iter().map(|block| block.hold()).max().unwrap_or_default();
        let closes = end + hold * 2;
        // Late data is on its way into a closed hour for as long as that has a fresh block.
        let is_coming = |block: &Arc<BlockMeta>| !block.sealed && block.hour().end() <= now;
        match sealing {
            Sealing::Later => false,
            Sealing::QuietHours => closes + HOUR_CLOSES_AFTER <= now && !near.iter().any(is_coming),
            Sealing::Everything => closes <= now,
        }
    }

    /// The day's unrolled hours that are due.
    pub fn due(&self, day: TimeRange, now: UnixNanos, sealing: Sealing) -> BTreeMap<Hour, u64> {
        let mut hours = self.unrolled(day);
        hours.retain(|hour, _| self.is_settled(*hour, hour.end(), now, sealing));
        let is_worth_it = sealing == Sealing::Everything
            || hours.values().sum::<u64>() >= WORTH_ROLLING_WEIGHT
            || hours.keys().any(|hour| self.is_settled(*hour, day.end(), now, sealing));
        if is_worth_it { hours } else { BTreeMap::new() }
    }

    /// The next thing to do for this day. With `hours`, that is to roll up as many of them as fit.
    pub fn next(
        &self,
        service: &str,
        day: TimeRange,
        hours: &BTreeMap<Hour, u64>,
        now: UnixNanos,
    ) -> Option<RollUp> {
        let within = |time: TimeRange| {
            self.rollups.iter().copied().filter(move |one| time.contains(one.first()))
        };
        let mut job = RollUp {
            service: service.to_owned(),
            detail: Detail::Exact,
            hours: Vec::new(),
            inputs: Vec::new(),
        };
        let mut room = MAX_WEIGHT;
        for (hour, weight) in hours {
            if job.hours.is_empty() || *weight <= room {
                job.hours.push(*hour);
                room = room.saturating_sub(*weight);
            }
        }
        if !job.hours.is_empty() {
            // One that has begun to expire takes no more, so that it can be folded soon.
            let open =
                within(day).filter(|one| one.detail == Detail::Exact && one.history.is_empty());
            return Some(job.taking_in(open));
        }

        job.detail = if day.end() + HOURLY_FOR <= now { Detail::Daily } else { Detail::Hourly };
        let is_due = |one: &&Arc<RollupMeta>| {
            one.live.is_empty() && !one.history.is_empty() && one.detail < job.detail
        };
        if let Some(due) = within(day).find(is_due) {
            job.inputs.push(due.clone());
            let time = if job.detail == Detail::Daily { month_of(day.start()) } else { day };
            let detail = job.detail;
            return Some(job.taking_in(within(time).filter(|one| one.detail == detail)));
        }

        // An hour that is to be rolled up again would only have it written twice.
        let waits = !self.unrolled(day).is_empty();
        let outdated =
            within(day).find(|one| one.has_dropped_hours && (!waits || !one.history.is_empty()))?;
        Some(RollUp::rewriting(outdated))
    }
}

impl RollUp {
    /// Leaves out the hours that no longer count.
    pub fn rewriting(rollup: &Arc<RollupMeta>) -> Self {
        let (service, inputs) = (rollup.service.clone(), vec![rollup.clone()]);
        Self { service, detail: rollup.detail, hours: Vec::new(), inputs }
    }

    fn taking_in<'a>(mut self, others: impl Iterator<Item = &'a Arc<RollupMeta>>) -> Self {
        let mut room = MAX_WEIGHT;
        for other in others {
            if other.weight() <= room {
                room -= other.weight();
                self.inputs.push(other.clone());
            }
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use flamelake_model::time::HOUR;
    use flamelake_store::block::BlockId;

    use super::*;

    fn minute(minutes: u32) -> UnixNanos {
        UnixNanos::from_seconds(1_767_225_600) + Duration::from_secs(60) * minutes
    }

    fn block(hour: u32, samples: u64, sealed: bool) -> Arc<BlockMeta> {
        let (oldest, newest) = (minute(hour * 60), minute(hour * 60 + 59));
        Arc::new(BlockMeta { oldest, newest, ..crate::plan::tests::plain_block(sealed, samples) })
    }

    fn rollup(detail: Detail, day: u32, change: impl Fn(&mut RollupMeta, Hour)) -> Arc<RollupMeta> {
        let span = TimeRange::starting(minute(day * 1440), HOUR);
        let mut meta = RollupMeta::empty(BlockId::new(span.start()), "api", detail, span);
        change(&mut meta, span.start().hour());
        Arc::new(meta)
    }

    fn next(blocks: &[Arc<BlockMeta>], rollups: &[Arc<RollupMeta>], day: u32, now: u32) -> String {
        let entries = ServiceEntries {
            blocks: blocks.iter().collect(),
            rollups: rollups.iter().collect(),
            partial_hour: None,
        };
        let (day, now) = (TimeRange::day_of(minute(day * 1440)), minute(now));
        let job = entries.next("api", day, &entries.due(day, now, Sealing::QuietHours), now);
        job.map_or("nothing".into(), |job| {
            format!("{} + {} {}", job.hours.len(), job.inputs.len(), job.detail.as_str())
        })
    }

    #[test]
    fn an_hour_waits_for_its_neighbours_and_a_small_one_for_the_end_of_its_day() {
        let large = [block(0, 300_000, true), block(1, 9, false)];
        assert_eq!(next(&large, &[], 0, 74), "nothing");
        assert_eq!(next(&large, &[], 0, 75), "1 + 0 exact");
        assert_eq!(next(&large, &[], 0, 500), "nothing", "the next hour is closed, and not sealed");
        let small = [block(0, 9, true), block(1, 9, true)];
        assert_eq!(next(&small, &[], 0, 1440), "nothing");
        assert_eq!(next(&small, &[], 0, 1455), "2 + 0 exact");
    }

    #[test]
    fn a_rollup_takes_in_its_day_and_is_then_folded_and_joins_its_month() {
        let live = rollup(Detail::Exact, 0, |meta, hour| meta.live = [(hour, 1)].into());
        assert_eq!(next(&[block(0, 9, true), block(1, 9, true)], &[live], 0, 2000), "1 + 1 exact");
        let expired =
            |detail, day| rollup(detail, day, |meta, hour| meta.make_history(hour, hour.end()));
        assert_eq!(next(&[], &[expired(Detail::Exact, 5)], 5, 9 * 1440), "0 + 1 hourly");
        let month =
            [expired(Detail::Daily, 0), expired(Detail::Hourly, 5), expired(Detail::Daily, 31)];
        assert_eq!(next(&[], &month, 5, 35 * 1440), "nothing");
        assert_eq!(next(&[], &month, 5, 36 * 1440), "0 + 2 daily");
    }
}
