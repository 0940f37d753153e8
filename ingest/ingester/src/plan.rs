//! Decides which blocks to merge and to seal. No IO, no clock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use flamelake_bus::Partitions;
use flamelake_model::UnixNanos;
use flamelake_model::checkpoint::Partition;
use flamelake_store::block::{BlockMeta, Stage};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::sharing::merging_name;

/// Blocks of one level are merged when there are this many.
const FAN_IN: usize = 8;
/// Bounds a merge's memory, in units of about one sample.
pub(crate) const MAX_WEIGHT: u64 = 8_000_000;
/// An hour's last scrapes and counter increases arrive after its end.
pub(crate) const HOUR_CLOSES_AFTER: Duration = Duration::from_secs(5 * 60);
/// While late data keeps coming, sealing would only be done over.
const QUIET_FOR: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sealing {
    /// For a busy ingester: fresh blocks are only merged.
    Later,
    /// For a running ingester: hours that are closed and receive nothing more.
    QuietHours,
    /// For one that is about to exit: no fresh block is left.
    Everything,
}

/// What an ingester does of tending the store. Any may do all of it, but would only race the others.
#[derive(Debug, Clone)]
pub(crate) enum Maintenance {
    All,
    /// As large a part as it has of the bus.
    Share {
        own: Partitions,
        of: usize,
    },
}

impl Maintenance {
    fn has_number(&self, number: u64) -> bool {
        match self {
            Self::All => true,
            Self::Share { own, of } => own.contains(&((number % (*of).max(1) as u64) as Partition)),
        }
    }

    pub fn has_cleaning(&self) -> bool {
        self.has_number(0)
    }

    /// The work on one service's hour or day, which starts at `start`.
    pub fn has(&self, service: &str, start: UnixNanos) -> bool {
        self.has_number(xxh3_64_with_seed(service.as_bytes(), start.seconds() as u64))
    }
}

#[derive(Debug)]
pub(crate) struct Merge {
    /// Of one hour and one service, or one group of small services, and kept equally long.
    pub inputs: Vec<Arc<BlockMeta>>,
    pub stage: Stage,
}

/// What a merge leaves out, since it has expired.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Trim {
    pub profiles_before: UnixNanos,
    pub originals: bool,
}

impl Trim {
    pub const NOTHING: Self = Self { profiles_before: UnixNanos::MIN, originals: false };
}

/// Merges that share no block. Carrying them out may make others due.
pub(crate) fn merges<'a>(
    blocks: impl Iterator<Item = &'a Arc<BlockMeta>>,
    now: UnixNanos,
    sealing: Sealing,
) -> Vec<Merge> {
    let mut hours: BTreeMap<_, Vec<&Arc<BlockMeta>>> = BTreeMap::new();
    // A large sealed block is final: late data does not pay for rewriting it.
    for block in blocks.filter(|block| !block.sealed || block.weight() < MAX_WEIGHT / 2) {
        hours.entry((block.hour(), merging_name(block), &block.keep)).or_default().push(block);
    }
    let mut merges = Vec::new();
    for ((hour, ..), blocks) in hours {
        // One from the future was written by a wrong clock.
        let lately = now - QUIET_FOR..=now + QUIET_FOR;
        let quiet = blocks.iter().all(|block| !lately.contains(&block.id.begun()));
        let closed = match sealing {
            Sealing::Later => false,
            Sealing::QuietHours => quiet && hour.end() + HOUR_CLOSES_AFTER <= now,
            Sealing::Everything => hour.end() <= now,
        };
        let fresh: Vec<_> = blocks.iter().copied().filter(|block| !block.sealed).collect();
        if closed {
            merges.extend(pack(&blocks, Stage { sealed: true, level: 0 }));
        } else if sealing == Sealing::Everything && !fresh.is_empty() {
            // Run every minute, this must not rewrite the whole open hour each time.
            merges.extend(pack(&fresh, Stage { sealed: true, level: 0 }));
        } else {
            let mut tiers: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for block in blocks.into_iter().filter(|block| block.weight() < MAX_WEIGHT / 2) {
                tiers.entry((block.sealed, block.level)).or_default().push(block);
            }
            for ((sealed, level), tier) in
                tiers.into_iter().filter(|(_, tier)| tier.len() >= FAN_IN)
            {
                merges.extend(pack(&tier, Stage { sealed, level: level.saturating_add(1) }));
            }
        }
    }
    merges
}

fn pack(blocks: &[&Arc<BlockMeta>], stage: Stage) -> Vec<Merge> {
    let mut merges: Vec<Merge> = Vec::new();
    let mut room = 0;
    for &block in blocks {
        match merges.last_mut() {
            Some(merge) if block.weight() <= room => merge.inputs.push(block.clone()),
            _ => {
                room = MAX_WEIGHT;
                merges.push(Merge { inputs: vec![block.clone()], stage });
            }
        }
        room = room.saturating_sub(block.weight());
    }
    merges.retain(|merge| merge.inputs.len() > 1 || merge.inputs[0].sealed != stage.sealed);
    merges
}

#[cfg(test)]
pub(crate) mod tests {
    use flamelake_store::block::{BlockId, Keep};

    use super::*;

    fn minute(minutes: i64) -> UnixNanos {
        UnixNanos::from_seconds(3_600_000 + minutes * 60)
    }

    /// A block of the hour that starts at minute 0, written at minute `written`.
    fn block(sealed: bool, level: u8, samples: u64, written: i64) -> Arc<BlockMeta> {
        Arc::new(BlockMeta {
            id: BlockId::new(minute(written)),
            level,
            ..plain_block(sealed, samples)
        })
    }

    pub fn plain_block(sealed: bool, samples: u64) -> BlockMeta {
        BlockMeta {
            id: BlockId::new(minute(0)),
            service: Some("api".into()),
            shared_by: vec![],
            keep: Keep::Rolling,
            oldest: minute(1),
            newest: minute(2),
            sealed,
            level: 0,
            types: vec![],
            labels: vec![],
            sample_labels: vec![],
            hold_seconds: 300,
            undated: false,
            profiles: 1,
            failures: 0,
            samples,
            nodes: 0,
            unnamed: None,
            files: vec![],
            commit: None,
        }
    }

    fn check(blocks: &[Arc<BlockMeta>], now: i64, sealing: Sealing, expected: &[&str]) {
        let describe = |merge: &Merge| {
            let stage = if merge.stage.sealed { "sealed" } else { "fresh" };
            format!("{} to {stage} {}", merge.inputs.len(), merge.stage.level)
        };
        let planned = merges(blocks.iter(), minute(now), sealing);
        assert_eq!(planned.iter().map(describe).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn fresh_blocks_merge_as_they_pile_up() {
        let mut blocks = vec![block(false, 1, 80, 2)];
        blocks.extend((0..7).map(|_| block(false, 0, 10, 3)));
        check(&blocks, 30, Sealing::QuietHours, &[]);
        blocks.push(block(false, 0, 10, 3));
        check(&blocks, 30, Sealing::QuietHours, &["8 to fresh 1"]);
    }

    #[test]
    fn an_hour_is_sealed_once_it_is_closed_and_quiet() {
        let blocks = [block(false, 1, 80, 2), block(false, 0, 10, 3)];
        check(&blocks, 64, Sealing::QuietHours, &[]);
        check(&blocks, 65, Sealing::QuietHours, &["2 to sealed 0"]);
        check(&blocks, 65, Sealing::Later, &[]);
        let late = [block(true, 0, 90, 65), block(false, 0, 1, 99)];
        check(&late, 99, Sealing::QuietHours, &[]);
        check(&late, 100, Sealing::QuietHours, &["2 to sealed 0"]);
        check(&late, 70, Sealing::QuietHours, &["2 to sealed 0"]);
        check(&late[..1], 100, Sealing::QuietHours, &[]);
    }

    #[test]
    fn a_last_pass_seals_the_open_hour_without_rewriting_it() {
        let blocks = [block(true, 0, 90, 2), block(false, 0, 1, 3)];
        check(&blocks, 3, Sealing::Everything, &["1 to sealed 0"]);
        check(&blocks, 60, Sealing::Everything, &["2 to sealed 0"]);
    }

    #[test]
    fn no_merge_outgrows_the_limit() {
        let mut blocks = vec![block(true, 0, MAX_WEIGHT / 2, 2)];
        blocks.extend((0..5).map(|_| block(false, 0, MAX_WEIGHT / 3, 3)));
        check(&blocks, 99, Sealing::QuietHours, &["3 to sealed 0", "2 to sealed 0"]);
    }
}
