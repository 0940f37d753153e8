//! Which agents of a sharded fleet are away, so that the others stand in for them.
//!
//! Agents are heard when they ask for orders. An absence has a start and an end, and each round
//! belongs to those who are present at its start. So all agents agree on whose a round is, whenever
//! they learn of the absence.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::UnixNanos;

pub const MAX_SHARDS: u64 = 1024;
pub const MAX_FLEETS: usize = 64;
/// How often an agent asks for its orders.
pub const POLL_EVERY: Duration = Duration::from_secs(1);
/// Long enough for every agent to hear that one is back.
const NOTICE: Duration = Duration::from_secs(3);
/// A fleet's flags are changed one agent at a time, and each is back within this time.
const REPLACED_WITHIN: Duration = Duration::from_secs(10 * 60);
const FLEET_REMEMBERED_FOR: Duration = Duration::from_secs(2 * 24 * 3600);

/// What a sharded agent says of itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ShardClaim {
    /// Equal for agents that look in the same places, and divide them the same way.
    pub fleet: u64,
    pub shard: u64,
    pub interval: Duration,
}

impl ShardClaim {
    /// How often the catalog notes that the agent is heard.
    fn renew_every(self) -> Duration {
        (self.interval / 4).max(POLL_EVERY)
    }

    fn absent_after(self) -> Duration {
        self.renew_every() * 3
    }
}

/// The rounds that start in this time are not the shard's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Absence {
    pub shard: u64,
    pub from: UnixNanos,
    /// `None` while it lasts.
    pub until: Option<UnixNanos>,
}

impl Absence {
    pub fn covers(self, round_start: UnixNanos) -> bool {
        self.from <= round_start && self.until.is_none_or(|until| round_start < until)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Attendee {
    first_heard: UnixNanos,
    heard: UnixNanos,
    absence: Option<Absence>,
}

impl Attendee {
    fn is_away(&self) -> bool {
        self.absence.is_some_and(|absence| absence.until.is_none())
    }
}

/// By fleet, then by shard. A shard that was never heard is not here, and nobody stands in for it:
/// it may be running without a receiver.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attendance(BTreeMap<u64, BTreeMap<u64, Attendee>>);

impl Attendance {
    pub fn absences(&self, fleet: u64) -> Vec<Absence> {
        let attendees = self.0.get(&fleet).into_iter().flat_map(BTreeMap::values);
        attendees.filter_map(|attendee| attendee.absence).collect()
    }

    /// The attendance once `asker` is heard, with the others that have been since the last change.
    /// `None` if that is not worth storing yet.
    pub fn after(
        &self,
        asker: ShardClaim,
        others: &BTreeMap<ShardClaim, UnixNanos>,
        now: UnixNanos,
    ) -> Option<Self> {
        let mut next = self.clone();
        next.0.retain(|_, fleet| fleet.values().any(|one| now < one.heard + FLEET_REMEMBERED_FOR));
        if next.0.len() >= MAX_FLEETS && !next.0.contains_key(&asker.fleet) {
            return None;
        }
        let fleet = next.0.entry(asker.fleet).or_default();
        if fleet.values().all(|one| now.since(one.heard) > asker.absent_after()) {
            // Nobody was heard, so it is the receiver or the store that was away.
            fleet.values_mut().filter(|one| !one.is_away()).for_each(|one| one.heard = now);
        }
        let others = others.iter().filter(|(claim, _)| claim.fleet == asker.fleet);
        for (claim, &heard) in others.chain([(&asker, &now)]) {
            let new = Attendee { first_heard: heard, heard, absence: None };
            let attendee = fleet.entry(claim.shard).or_insert(new);
            if heard > attendee.heard || *claim == asker {
                attendee.heard = heard;
                if let Some(absence) = &mut attendee.absence {
                    absence.until.get_or_insert(now + NOTICE);
                }
            }
        }

        fleet.retain(|shard, one| {
            let is_silent = now.since(one.heard) > asker.absent_after();
            if is_silent && !one.is_away() {
                // It was last heard before this, so it has scraped no round that starts later.
                let from = one.heard + asker.renew_every() + POLL_EVERY;
                one.absence = Some(Absence { shard: *shard, from, until: None });
            }
            let ended = one.absence.and_then(|absence| absence.until);
            if ended.is_some_and(|until| now.since(until) > asker.interval * 2) {
                one.absence = None;
            }
            !(is_silent && self.was_replaced(asker.fleet, *shard, one.heard))
        });

        let own = self.0.get(&asker.fleet).and_then(|fleet| fleet.get(&asker.shard));
        let is_due = own.is_none_or(|own| now.since(own.heard) >= asker.renew_every());
        (is_due || next.absences(asker.fleet) != self.absences(asker.fleet)).then_some(next)
    }

    /// Whether the agent has come back with other flags, and so in another fleet.
    fn was_replaced(&self, fleet: u64, shard: u64, last_heard: UnixNanos) -> bool {
        let others = self.0.iter().filter(|(other, _)| **other != fleet);
        let mut namesakes = others.filter_map(|(_, attendees)| attendees.get(&shard));
        namesakes.any(|one| {
            last_heard < one.first_heard && one.first_heard < last_heard + REPLACED_WITHIN
        })
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    /// Each second, these fleets and shards ask a receiver of their own. Rounds are a minute long.
    fn run(attendance: &mut Attendance, seconds: Range<i64>, askers: &[(u64, u64)]) {
        for second in seconds {
            for &(fleet, shard) in askers {
                let claim = ShardClaim { fleet, shard, interval: Duration::from_secs(60) };
                let now = UnixNanos::from_seconds(second);
                if let Some(next) = attendance.after(claim, &BTreeMap::new(), now) {
                    *attendance = next;
                }
            }
        }
    }

    fn absences(attendance: &Attendance) -> Vec<(u64, i64, Option<i64>)> {
        let plain =
            |one: Absence| (one.shard, one.from.seconds(), one.until.map(UnixNanos::seconds));
        attendance.absences(7).into_iter().map(plain).collect()
    }

    #[test]
    fn an_absence_starts_after_the_last_sign_of_life_and_ends_after_the_return() {
        let mut attendance = Attendance::default();
        run(&mut attendance, 0..100, &[(7, 0), (7, 1)]);
        run(&mut attendance, 100..136, &[(7, 0)]);
        assert_eq!(absences(&attendance), []);
        run(&mut attendance, 136..300, &[(7, 0)]);
        assert_eq!(absences(&attendance), [(1, 106, None)]);
        run(&mut attendance, 300..310, &[(7, 0), (7, 1)]);
        assert_eq!(absences(&attendance), [(1, 106, Some(303))]);
        run(&mut attendance, 310..430, &[(7, 0), (7, 1)]);
        assert_eq!(absences(&attendance), []);
    }

    #[test]
    fn a_receiver_that_was_away_finds_nobody_absent() {
        let mut attendance = Attendance::default();
        run(&mut attendance, 0..100, &[(7, 0), (7, 1)]);
        run(&mut attendance, 1000..1010, &[(7, 0)]);
        assert_eq!(absences(&attendance), []);
    }

    #[test]
    fn nobody_stands_in_for_an_agent_that_is_back_with_other_flags() {
        let mut attendance = Attendance::default();
        run(&mut attendance, 0..100, &[(7, 0), (7, 1), (9, 0), (9, 1)]);
        let mut without_it = attendance.clone();
        run(&mut attendance, 100..200, &[(7, 0), (8, 1)]);
        assert_eq!(absences(&attendance), []);
        run(&mut without_it, 100..200, &[(7, 0), (9, 0), (9, 1)]);
        assert_eq!(absences(&without_it), [(1, 106, None)], "another fleet's agent is no stand-in");
    }
}
