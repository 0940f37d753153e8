//! Divides targets among agents that all find the same ones. No IO.

use std::str::FromStr;

use flamelake_model::UnixNanos;
use flamelake_model::shards::{Absence, MAX_SHARDS};
use xxhash_rust::xxh3::xxh3_64_with_seed;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shard {
    index: u64,
    count: u64,
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = |(name, count): (&str, &str)| {
            Some(Self { index: name.rsplit('-').next()?.parse().ok()?, count: count.parse().ok()? })
        };
        let shard = text.trim().split_once('/').and_then(read);
        shard
            .filter(|shard| shard.index < shard.count && shard.count <= MAX_SHARDS)
            .ok_or_else(|| format!("write I/N, with I from 0 to N - 1, and N up to {MAX_SHARDS}"))
    }
}

impl Shard {
    pub(crate) fn index(self) -> u64 {
        self.index
    }

    pub(crate) fn count(self) -> u64 {
        self.count
    }
}

/// One agent's share, given who is away when.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Share {
    pub shard: Shard,
    pub absences: Vec<Absence>,
}

impl Share {
    /// The present shard with the highest hash has it. So one more agent takes only its own part
    /// from the others, and the part of one that is away is spread over them all.
    pub fn has(&self, place: &str, round_start: UnixNanos) -> bool {
        let is_present = |shard: u64| {
            !self
                .absences
                .iter()
                .any(|absence| absence.shard == shard && absence.covers(round_start))
        };
        let rank = |shard: &u64| (is_present(*shard), xxh3_64_with_seed(place.as_bytes(), *shard));
        (0..self.shard.count).max_by_key(rank) == Some(self.shard.index)
    }

    /// Whether the target is this agent's in any round.
    pub fn ever_has(&self, place: &str) -> bool {
        let changes = self.absences.iter().flat_map(|one| [Some(one.from), one.until]).flatten();
        changes.chain([UnixNanos::MIN]).any(|time| self.has(place, time))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owners(count: u64, absences: &[Absence], round_start: i64) -> Vec<u64> {
        let owner = |host: u32| {
            let has = |index: &u64| {
                let shard = format!("agent-{index}/{count}").parse().unwrap();
                let share = Share { shard, absences: absences.to_vec() };
                let place = format!("10.0.0.{host}:6060");
                let has = share.has(&place, UnixNanos(round_start));
                assert!(!has || share.ever_has(&place));
                has
            };
            let [only] = (0..count).filter(has).collect::<Vec<_>>()[..] else { panic!("{host}") };
            only
        };
        (0..600).map(owner).collect()
    }

    #[test]
    fn only_the_targets_of_an_absent_shard_move_and_only_for_its_absence() {
        let away = [Absence { shard: 1, from: UnixNanos(10), until: Some(UnixNanos(20)) }];
        let (usual, meanwhile) = (owners(3, &[], 0), owners(3, &away, 10));
        assert!(
            usual
                .iter()
                .zip(&meanwhile)
                .all(|(usual, now)| *now != 1 && (usual == now || *usual == 1))
        );
        assert_eq!([owners(3, &away, 9), owners(3, &away, 20)], [usual.clone(), usual]);
    }

    #[test]
    fn each_target_has_one_agent_and_moves_only_to_a_new_one() {
        let (three, four) = (owners(3, &[], 0), owners(4, &[], 0));
        assert!((0..3).all(|index| three.iter().filter(|owner| **owner == index).count() > 150));
        assert!(three.iter().zip(&four).all(|(before, after)| before == after || *after == 3));
        assert!(["3/3", "1", "a/2", "0/0"].iter().all(|text| text.parse::<Shard>().is_err()));
    }
}
