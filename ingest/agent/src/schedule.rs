//! When a target is scraped. No IO, no clock.

use std::time::Duration;

use flamelake_model::record::Round;
use flamelake_model::{Origin, UnixNanos};
use xxhash_rust::xxh3::xxh3_64;

/// At start-up, first scrapes are spread over this much per target, so that data shows soon.
const START_SPREAD: Duration = Duration::from_secs(1);

pub(crate) struct Schedule {
    /// Where in each round this target's turn is, from 0 to 1. A hash of its name, so that a fleet
    /// is never profiled all at once, and the turn is the same after a restart.
    phase: f64,
    /// When to take one round ahead of its turn.
    early_at: Option<UnixNanos>,
    last_round: Option<UnixNanos>,
    skipped_until: UnixNanos,
}

impl Schedule {
    pub fn new(origin: &Origin) -> Self {
        let name = format!("{}\0{}\0{}", origin.cluster(), origin.service, origin.instance);
        let phase = (xxh3_64(name.as_bytes()) >> 40) as f64 / f64::from(1 << 24);
        Self { phase, early_at: None, last_round: None, skipped_until: UnixNanos::MIN }
    }

    /// For a target that is new, or enabled again, with as many others as make up `fleet`.
    pub fn start_soon(&mut self, now: UnixNanos, interval: Duration, fleet: usize) {
        let spread = START_SPREAD.saturating_mul(fleet.try_into().unwrap_or(u32::MAX));
        self.early_at = Some(now + spread.min(interval).mul_f64(self.phase));
        self.skip_until(now);
    }

    /// Gives up the turns before `now`, as when a capture has taken their place.
    pub fn skip_until(&mut self, now: UnixNanos) {
        self.skipped_until = now;
    }

    /// The round to scrape now, or how long to wait. A round whose turn is half an interval past
    /// is skipped: catching up would hurt a target that is slow already.
    pub fn take_due(&mut self, now: UnixNanos, interval: Duration) -> Result<Round, Duration> {
        if let Some(early_at) = self.early_at.filter(|at| now < *at && at.since(now) <= interval) {
            return Err(early_at.since(now));
        }
        // The last round may have run ahead of its turn. Further ahead, the clock was set back.
        let is_ahead = |time, of: UnixNanos| (of..of + interval * 2).contains(&time);
        let is_taken = |start| self.last_round.is_some_and(|last| is_ahead(last, start));
        let offset = interval.mul_f64(self.phase);
        let start = match self.early_at.take() {
            Some(_) if !is_taken(now.floor(interval)) => now.floor(interval),
            _ => {
                let start = (now - offset).floor(interval);
                let turn = start + offset;
                let is_missed =
                    is_ahead(self.skipped_until, turn) || now.since(turn) > interval / 2;
                if is_taken(start) || is_missed {
                    return Err((turn + interval).since(now));
                }
                start
            }
        };
        self.last_round = Some(start);
        Ok(Round { start, interval })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);
    const START: UnixNanos = UnixNanos(6_030_000_000_000);

    /// The round and start time of ten scrapes that each take `busy`.
    fn scrapes(instance: usize, fleet: usize, busy: Duration) -> Vec<(i64, UnixNanos)> {
        let origin =
            Origin { service: "api".into(), instance: instance.to_string(), ..Origin::default() };
        let mut schedule = Schedule::new(&origin);
        schedule.start_soon(START, MINUTE, fleet);
        let (mut now, mut scrapes) = (START, Vec::new());
        while scrapes.len() < 10 {
            let wait = schedule
                .take_due(now, MINUTE)
                .map(|round| scrapes.push((round.start.seconds(), now)));
            now = now + wait.err().unwrap_or(busy);
        }
        scrapes
    }

    #[test]
    fn a_target_is_scraped_soon_and_then_once_a_round() {
        for instance in 0..50 {
            let scrapes = scrapes(instance, 3, Duration::from_secs(10));
            assert!(scrapes[0].1.since(START) < Duration::from_secs(3));
            assert!(scrapes.iter().map(|scrape| scrape.0).eq((0..10).map(|n| 6000 + 60 * n)));
            assert_eq!(scrapes[9].1.since(scrapes[8].1), MINUTE);
        }
    }

    #[test]
    fn a_fleet_is_spread_over_the_interval_from_the_start() {
        for scrape in [0, 5] {
            let mut per_ten_seconds = [0; 6];
            for instance in 0..600 {
                let time = scrapes(instance, 600, Duration::ZERO)[scrape].1;
                per_ten_seconds[time.seconds() as usize % 60 / 10] += 1;
            }
            assert!(
                per_ten_seconds.iter().all(|count| (70..130).contains(count)),
                "{per_ten_seconds:?}"
            );
        }
    }

    #[test]
    fn a_slow_target_loses_rounds_and_is_not_rushed() {
        let scrapes = scrapes(1, 1, Duration::from_secs(100));
        assert!(scrapes[1..].windows(2).all(|pair| pair[1].0 - pair[0].0 == 120), "{scrapes:?}");
    }

    /// The start of the next round that is taken, in seconds from `START`.
    fn next_round(schedule: &mut Schedule, mut now: UnixNanos, interval: Duration) -> i64 {
        loop {
            match schedule.take_due(now, interval) {
                Ok(round) => return round.start.seconds() - START.seconds(),
                Err(wait) => now = now + wait,
            }
        }
    }

    /// It has taken the round that began 30 s before `START`.
    fn begun() -> Schedule {
        let mut schedule = Schedule::new(&Origin::default());
        schedule.start_soon(START, MINUTE, 0);
        assert_eq!(next_round(&mut schedule, START, MINUTE), -30);
        schedule
    }

    #[test]
    fn scraping_goes_on_when_the_clock_is_set_back() {
        let round = next_round(&mut begun(), START - MINUTE * 60, MINUTE);
        assert!((-3700..-3500).contains(&round), "{round}");
    }

    #[test]
    fn no_round_is_taken_twice_when_the_interval_changes_or_scraping_resumes() {
        for seconds in [7, 30, 60, 600, 3600] {
            let (mut schedule, interval) = (begun(), Duration::from_secs(seconds));
            schedule.start_soon(START, interval, 0);
            let round = next_round(&mut schedule, START, interval);
            assert!((-29..=seconds as i64).contains(&round), "{round} at {seconds}s");
        }
    }

    #[test]
    fn a_capture_takes_the_place_of_the_turns_that_it_covers() {
        let mut schedule = begun();
        let turn = START + MINUTE / 2 + MINUTE.mul_f64(schedule.phase);
        let after = turn + Duration::from_secs(5);
        schedule.skip_until(after);
        assert_eq!(next_round(&mut schedule, after, MINUTE), 90);
    }
}
