//! Leaves a busy or failing endpoint alone for longer and longer. No IO, no clock.

use std::time::Duration;

use flamelake_model::UnixNanos;
use flamelake_model::record::Round;

use crate::fetch::{Cause, Failure};

const LONGEST_PAUSE: Duration = Duration::from_secs(15 * 60);
const MOST_ROUNDS_SKIPPED: u32 = 15;

#[derive(Debug, Default)]
pub(crate) struct Backoff {
    /// In a row.
    failures: u32,
    /// The last round to skip.
    skip_through: UnixNanos,
    last: Option<(Cause, String)>,
}

impl Backoff {
    /// Why this round is skipped, if it is.
    pub fn holds(&self, round: Round) -> Option<Failure> {
        // Further ahead, the clock was set back.
        let is_paused = (round.start..=round.start + LONGEST_PAUSE).contains(&self.skip_through);
        let (_, reason) = self.last.as_ref().filter(|_| is_paused)?;
        let (until, failures) = (self.skip_through + round.interval, self.failures);
        let times = if failures == 1 { "once".to_owned() } else { format!("{failures} times") };
        Some(Failure::not_asked(format!(
            "backing off until {until}, as it failed {times}: {reason}"
        )))
    }

    /// Skips 0, 1, 3, 7 and then 15 rounds.
    pub fn note(&mut self, round: Round, failure: Option<&Failure>) {
        let Some(Failure { cause, reason, .. }) = failure else { return *self = Self::default() };
        let step = match cause {
            // These cost the target nothing, and do not show that it has recovered.
            Cause::Unreachable | Cause::Missing | Cause::NotAsked => return,
            Cause::Silent | Cause::Refused | Cause::Busy => self.failures,
            // It may have died of the request, so even the first time it gets a rest.
            Cause::Broken => self.failures + 1,
        };
        let rounds = (2u32.saturating_pow(step) - 1).min(MOST_ROUNDS_SKIPPED);
        let pause = round.interval.saturating_mul(rounds).min(LONGEST_PAUSE);
        self.failures = self.failures.saturating_add(1);
        self.skip_through = (round.start + pause).floor(round.interval);
        self.last = Some((*cause, reason.clone()));
    }

    /// A restart clears a jam. It does not clear the suspicion that profiling caused it.
    pub fn restarted(&mut self) {
        if !matches!(self.last, Some((Cause::Broken, _))) {
            *self = Self::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round(number: i64, seconds: i64) -> Round {
        let interval = Duration::from_secs(seconds as u64);
        Round { start: UnixNanos::from_seconds((100 + number) * seconds), interval }
    }

    /// The rounds, of the first 50, in which a target that always fails this way is asked.
    fn check(cause: Cause, interval_seconds: i64, expected: &[i64]) {
        let mut backoff = Backoff::default();
        let asked = (0..50).filter(|number| {
            let round = round(*number, interval_seconds);
            let is_asked = backoff.holds(round).is_none();
            if is_asked {
                backoff.note(round, Some(&Failure::new(cause, "busy")));
            }
            is_asked
        });
        assert_eq!(asked.take(7).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn pauses_double_up_to_a_limit() {
        check(Cause::Refused, 60, &[0, 1, 3, 7, 15, 31, 47]);
        check(Cause::Broken, 60, &[0, 2, 6, 14, 30, 46]);
        check(Cause::Silent, 300, &[0, 1, 3, 7, 11, 15, 19]);
        check(Cause::Unreachable, 60, &[0, 1, 2, 3, 4, 5, 6]);
    }

    #[test]
    fn a_pause_says_why_and_a_success_or_a_restart_ends_it() {
        let paused = |cause| {
            let mut backoff = Backoff::default();
            (0..2).for_each(|at| backoff.note(round(at, 60), Some(&Failure::new(cause, "busy"))));
            backoff
        };
        let mut backoff = paused(Cause::Refused);
        assert_eq!(
            backoff.holds(round(2, 60)).unwrap().reason,
            "not asked: backing off until 1970-01-01T01:43:00Z, as it failed 2 times: busy"
        );
        backoff.note(round(2, 60), None);
        assert!(backoff.holds(round(2, 60)).is_none());
        for (cause, stays) in [(Cause::Refused, false), (Cause::Broken, true)] {
            let mut backoff = paused(cause);
            backoff.restarted();
            assert_eq!(backoff.holds(round(2, 60)).is_some(), stays);
        }
    }
}
