//! When a target is scraped. No IO, no clock.
//!
//! A round is cut into slots as long as a CPU profile. A target takes another slot in each round, so
//! that work which comes at the same second of each minute gets its true share. For example, with
//! 10 s in 60 s, six rounds see each second of the minute once. Each such cycle starts at another
//! slot, or work that comes every few rounds would always be seen, or never.
//!
//! The slots are taken backwards. Forwards, the first would follow the last at once, and start late
//! because that reply is still being written. The same moment of each minute would never be seen.

use std::time::Duration;

use flamelake_model::record::Round;
use flamelake_model::time::{duration, nanos};
use flamelake_model::{Origin, UnixNanos};
use xxhash_rust::xxh3::xxh3_64;

/// At start-up, first scrapes are spread over this much per target, so that data shows soon.
const START_SPREAD: Duration = Duration::from_secs(1);
/// 2⁶⁴ over the golden ratio, whose multiples never fall into step with any period.
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
/// The same for the silver ratio, for a choice that must not follow that one.
const SILVER: u64 = 0x6a09_e667_f3bc_c908;
const CYCLES_BETWEEN_JUMPS: i64 = 61;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Pace {
    pub interval: Duration,
    /// Of a CPU profile.
    pub duration: Duration,
}

pub(crate) struct Schedule {
    /// A hash of the target's name, so that a fleet is never profiled all at once, and a turn is the
    /// same after a restart.
    seed: u64,
    /// When to take one round ahead of its turn.
    early_at: Option<UnixNanos>,
    last_round: Option<UnixNanos>,
    skipped_until: UnixNanos,
}

/// `fraction` / 2⁶⁴ of `whole`.
fn part(whole: i64, fraction: u64) -> i64 {
    ((i128::from(whole) * i128::from(fraction)) >> 64) as i64
}

impl Schedule {
    pub fn new(origin: &Origin) -> Self {
        let name = format!("{}\0{}\0{}", origin.cluster(), origin.service, origin.instance);
        Self {
            seed: xxh3_64(name.as_bytes()),
            early_at: None,
            last_round: None,
            skipped_until: UnixNanos::MIN,
        }
    }

    /// When the round that begins at `start` is scraped.
    fn turn(&self, start: UnixNanos, pace: Pace) -> UnixNanos {
        let (interval, length) = (nanos(pace.interval).max(1), nanos(pace.duration).max(1));
        let slots = (interval / length).max(1);
        let (round, width) = (start.0.div_euclid(interval), interval / slots);
        let cycle = round.div_euclid(slots);
        let first_slot = part(slots, self.seed.wrapping_add((cycle as u64).wrapping_mul(GOLDEN)));
        // A slot can be longer than a profile. Each cycle then goes on where the last one stopped.
        // That repeats after a few cycles, so now and then it jumps.
        let jumps = (cycle.div_euclid(CYCLES_BETWEEN_JUMPS) as u64).wrapping_mul(SILVER);
        let shift = i128::from(part(width, self.seed.rotate_left(32).wrapping_add(jumps)))
            + i128::from(cycle) * i128::from(length);
        let within_slot = shift.rem_euclid(width.into()) as i64;
        start + duration((first_slot - round).rem_euclid(slots) * width + within_slot)
    }

    /// For a target that is enabled, with as many others as make up `fleet`.
    pub fn start_soon(&mut self, now: UnixNanos, interval: Duration, fleet: usize) {
        let spread = START_SPREAD.saturating_mul(fleet.try_into().unwrap_or(u32::MAX));
        self.early_at =
            Some(now + duration(part(nanos(spread.min(interval)), self.seed.rotate_left(16))));
        self.skip_until(now);
    }

    /// For a process that has only just appeared. A scrape stands for its whole round, so if every
    /// new process were scraped at once, each would count half a round too much.
    pub fn start_fairly(&mut self, now: UnixNanos, pace: Pace, fleet: usize) {
        let round = now.floor(pace.interval);
        let first = if self.turn(round, pace) < now { round + pace.interval } else { round };
        self.start_soon(first.max(now), pace.interval, fleet);
        self.early_at = self.early_at.min(Some(self.turn(first, pace)));
        self.skip_until(now);
    }

    /// Gives up the turns before `now`, as when a capture has taken their place.
    pub fn skip_until(&mut self, now: UnixNanos) {
        self.skipped_until = now;
    }

    /// Whether the round that begins at `start` will not be scraped. Half an interval after its turn
    /// it is too late: catching up would hurt a target that is slow already.
    pub fn is_lost(&self, start: UnixNanos, now: UnixNanos, pace: Pace) -> bool {
        let turn = self.turn(start, pace);
        // If the skip is further ahead, the clock was set back.
        let is_skipped = turn < self.skipped_until && self.skipped_until <= now + pace.interval * 2;
        is_skipped || now.since(turn) > pace.interval / 2
    }

    /// The round to scrape now, or how long to wait.
    pub fn take_due(&mut self, now: UnixNanos, pace: Pace) -> Result<Round, Duration> {
        let (interval, current) = (pace.interval, now.floor(pace.interval));
        // The last round may have run ahead of its turn. Further ahead, the clock was set back.
        let last_round = self.last_round.filter(|last| *last <= current + interval * 2);
        let is_taken = |start| last_round.is_some_and(|last| start <= last);
        let mut starts = [current - interval, current, current + interval].into_iter();
        let next = starts.find(|start| !is_taken(*start) && !self.is_lost(*start, now, pace));
        let next = next.map(|start| (start, self.turn(start, pace)));
        let early = self.early_at.filter(|at| at.since(now) <= interval * 2).map(|at| at.max(now));
        let early = early.map(|at| (at.floor(interval), at)).filter(|(start, at)| {
            // A long profile that starts out of turn could cost the next round, which is near anyway.
            let overrun = (*at + pace.duration).since(self.turn(*start + interval, pace));
            !is_taken(*start) && overrun <= interval / 4
        });
        let (start, time) = early.or(next).ok_or(interval)?;
        if now < time {
            return Err(time.since(now));
        }
        (self.last_round, self.early_at) = (Some(start), None);
        Ok(Round { start, interval })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);
    const START: UnixNanos = UnixNanos(6_030_000_000_000);

    fn pace(interval: u64, duration: u64) -> Pace {
        Pace { interval: Duration::from_secs(interval), duration: Duration::from_secs(duration) }
    }

    fn schedule(instance: usize) -> Schedule {
        Schedule::new(&Origin {
            service: "api".into(),
            instance: instance.to_string(),
            ..Origin::default()
        })
    }

    /// The round and start time of scrapes that each take `busy`.
    fn scrapes(
        mut schedule: Schedule,
        pace: Pace,
        busy: Duration,
    ) -> impl Iterator<Item = (i64, UnixNanos)> {
        let mut now = START;
        std::iter::from_fn(move || {
            loop {
                match schedule.take_due(now, pace) {
                    Ok(round) => {
                        let begun = now;
                        now = begun + busy;
                        return Some((round.start.seconds(), begun));
                    }
                    Err(wait) => now = now + wait,
                }
            }
        })
    }

    fn started(instance: usize, fleet: usize) -> Schedule {
        let mut schedule = schedule(instance);
        schedule.start_soon(START, MINUTE, fleet);
        schedule
    }

    #[test]
    fn a_target_is_scraped_soon_and_then_once_a_round() {
        for instance in 0..50 {
            let all = Vec::from_iter(
                scrapes(started(instance, 3), pace(60, 10), Duration::from_secs(10)).take(100),
            );
            assert!(all[0].1.since(START) < Duration::from_secs(3));
            assert!(all.iter().map(|scrape| scrape.0).eq((0..100).map(|n| 6000 + 60 * n)));
        }
    }

    #[test]
    fn starting_soon_costs_no_round_when_profiles_fill_the_interval() {
        for (instance, length) in (0..200).flat_map(|instance| [(instance, 40), (instance, 60)]) {
            let pace = pace(60, length);
            let all = Vec::from_iter(scrapes(started(instance, 1), pace, pace.duration).take(2));
            assert!(all[0].1.since(START) <= MINUTE);
            assert_eq!(all[1].0, all[0].0 + 60, "{instance} at {length} s");
        }
    }

    #[test]
    fn work_of_any_period_gets_its_share() {
        for (interval, length) in [(60, 10), (60, 25), (30, 20), (10, 1)] {
            for period in [7, 30, 60, 70, 120, 300, 3600] {
                let pace = pace(interval, length);
                let rounds = 3000 * period.max(60) / interval as i64;
                // It works for the first five seconds of each period.
                let busy_until = |millis: i64| {
                    millis / (period * 1000) * 5000 + (millis % (period * 1000)).min(5000)
                };
                let seen = scrapes(schedule(1), pace, pace.duration).take(rounds as usize).map(
                    |(_, time)| {
                        busy_until(time.millis() + 1000 * length as i64) - busy_until(time.millis())
                    },
                );
                let share = seen.sum::<i64>() as f64 / (rounds * 1000 * length as i64) as f64;
                let error = share * period as f64 / 5.0 - 1.0;
                assert!(
                    error.abs() < 0.05,
                    "{error} at {length} s in {interval} s, every {period} s"
                );
            }
        }
    }

    #[test]
    fn a_slow_reply_does_not_delay_the_next_turn() {
        let (pace, busy) = (pace(60, 10), Duration::from_millis(10_200));
        for instance in 0..20 {
            let turn = |round| schedule(instance).turn(UnixNanos::from_seconds(round), pace);
            let all = scrapes(schedule(instance), pace, busy).skip(2).take(600);
            // Only a jump can bring two turns that close.
            assert!(all.filter(|(round, time)| *time != turn(*round)).count() <= 1);
        }
    }

    #[test]
    fn a_fleet_is_spread_over_the_interval_from_the_start() {
        for scrape in [0, 5] {
            let mut per_ten_seconds = [0; 6];
            for instance in 0..600 {
                let (_, time) = scrapes(started(instance, 600), pace(60, 10), Duration::ZERO)
                    .nth(scrape)
                    .unwrap();
                per_ten_seconds[time.seconds() as usize % 60 / 10] += 1;
            }
            assert!(
                per_ten_seconds.iter().all(|count| (70..130).contains(count)),
                "{per_ten_seconds:?}"
            );
        }
    }

    #[test]
    fn of_processes_that_appear_half_way_half_count_that_round() {
        let first = |instance| {
            let mut schedule = schedule(instance);
            schedule.start_fairly(START, pace(60, 10), 1);
            scrapes(schedule, pace(60, 10), Duration::ZERO).next().unwrap()
        };
        assert!((0..600).map(first).all(|(_, time)| time.since(START).as_secs() <= 31));
        assert!(
            (270..330).contains(&(0..600).filter(|instance| first(*instance).0 == 6000).count())
        );
    }

    #[test]
    fn a_slow_target_loses_rounds_and_is_not_rushed() {
        for (round, time) in
            scrapes(started(1, 1), pace(60, 10), Duration::from_secs(100)).take(50).skip(1)
        {
            assert!(
                time.since(schedule(1).turn(UnixNanos::from_seconds(round), pace(60, 10)))
                    <= MINUTE / 2
            );
        }
    }

    /// The start of the next round that is taken, in seconds from `START`.
    fn next_round(schedule: &mut Schedule, mut now: UnixNanos, interval: u64) -> i64 {
        loop {
            match schedule.take_due(now, pace(interval, 5)) {
                Ok(round) => return round.start.seconds() - START.seconds(),
                Err(wait) => now = now + wait,
            }
        }
    }

    /// It has taken the round that began 30 s before `START`.
    fn begun() -> Schedule {
        let mut schedule = started(0, 0);
        assert_eq!(next_round(&mut schedule, START, 60), -30);
        schedule
    }

    #[test]
    fn scraping_goes_on_when_the_clock_is_set_back() {
        let round = next_round(&mut begun(), START - MINUTE * 60, 60);
        assert!((-3700..-3500).contains(&round), "{round}");
    }

    #[test]
    fn no_round_is_taken_twice_when_the_interval_changes_or_scraping_resumes() {
        for seconds in [7, 30, 60, 600, 3600] {
            let mut schedule = begun();
            schedule.start_soon(START, Duration::from_secs(seconds), 0);
            let round = next_round(&mut schedule, START, seconds);
            assert!((-29..=seconds as i64).contains(&round), "{round} at {seconds}s");
        }
    }

    #[test]
    fn a_capture_takes_the_place_of_the_turns_that_it_covers() {
        let mut schedule = begun();
        let after = schedule.turn(START + MINUTE / 2, pace(60, 5)) + Duration::from_secs(1);
        schedule.skip_until(after);
        assert_eq!(next_round(&mut schedule, after, 60), 90);
    }
}
