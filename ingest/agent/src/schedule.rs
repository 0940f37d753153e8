//! When a target is scraped. No IO, no clock.

use std::time::Duration;

use flamelake_schemas::record::Round;
use flamelake_schemas::{Origin, UnixNanos};
use xxhash_rust::xxh3::xxh3_64;

/// At start-up, first scrapes are spread over this much per target, so that data shows soon.
const START_SPREAD: Duration = Duration::from_secs(1);

pub(crate) struct Schedule {
    interval: Duration,
    /// Where in each round this target's turn is. A hash of its name, so that a fleet is never
    /// profiled all at once, and the turn is the same after a restart.
    offset: Duration,
    first_at: UnixNanos,
    last_round: Option<UnixNanos>,
}

impl Schedule {
    pub fn new(interval: Duration, origin: &Origin, now: UnixNanos, fleet: usize) -> Self {
        let name = format!("{}\0{}\0{}", origin.cluster(), origin.service, origin.instance);
        let phase = (xxh3_64(name.as_bytes()) >> 40) as f64 / f64::from(1 << 24);
        let spread =
            START_SPREAD.saturating_mul(fleet.try_into().unwrap_or(u32::MAX)).min(interval);
        let first_at = now + spread.mul_f64(phase);
        Self { interval, offset: interval.mul_f64(phase), first_at, last_round: None }
    }

    /// The round to scrape now, or how long to wait. A round whose turn is half an interval past
    /// is skipped: catching up would hurt a target that is slow already.
    pub fn take_due(&mut self, now: UnixNanos) -> Result<Round, Duration> {
        let start = match self.last_round {
            None if now < self.first_at => return Err(self.first_at.since(now)),
            None => now.floor(self.interval),
            Some(last) => {
                let start = (now - self.offset).floor(self.interval);
                let turn = start + self.offset;
                // The first scrape may have run ahead of its turn. Further back, the clock was set.
                let taken = start == last || start + self.interval == last;
                if taken || now.since(turn) > self.interval / 2 {
                    return Err((turn + self.interval).since(now));
                }
                start
            }
        };
        self.last_round = Some(start);
        Ok(Round { start, interval: self.interval })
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
        let mut schedule = Schedule::new(MINUTE, &origin, START, fleet);
        let (mut now, mut scrapes) = (START, Vec::new());
        while scrapes.len() < 10 {
            let wait =
                schedule.take_due(now).map(|round| scrapes.push((round.start.seconds(), now)));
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

    #[test]
    fn scraping_goes_on_when_the_clock_is_set_back() {
        let mut schedule = Schedule::new(MINUTE, &Origin::default(), START, 0);
        schedule.take_due(START).unwrap();
        let earlier = START - MINUTE * 60;
        let wait = schedule.take_due(earlier).err().unwrap_or_default();
        assert!(wait <= MINUTE && (wait.is_zero() || schedule.take_due(earlier + wait).is_ok()));
    }
}
