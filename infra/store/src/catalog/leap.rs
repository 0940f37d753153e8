//! Keeps a clock that jumps ahead from expiring the whole store. No IO.
//!
//! A long gap between two commits is a wrong clock, or a long stop. Nothing tells which, so for a
//! while the gap counts as no time at all.

use std::time::Duration;

use flamelake_model::UnixNanos;
use serde::{Deserialize, Serialize};

/// A running ingester commits at least once an hour.
const LEAP: Duration = Duration::from_secs(6 * 3600);
/// Then the new time is believed.
pub const DOUBTED_FOR: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommitTimes {
    last: Option<UnixNanos>,
    /// The times before and after the last leap.
    leap: Option<(UnixNanos, UnixNanos)>,
}

impl CommitTimes {
    pub fn last(self) -> Option<UnixNanos> {
        self.last
    }

    /// A commit at `now` would record a leap.
    pub fn would_leap(self, now: UnixNanos) -> bool {
        self.last.is_some_and(|last| now.since(last) > LEAP)
    }

    pub fn after(self, commit: UnixNanos) -> Self {
        let leap = self.last.filter(|_| self.would_leap(commit)).map(|last| (last, commit));
        Self { last: Some(commit), leap: leap.or(self.leap) }
    }

    /// What to delete by. After `retention`, all from before a leap is due by either clock.
    pub fn believed(self, now: UnixNanos, retention: Duration) -> UnixNanos {
        match self.after(now).leap {
            Some((from, to)) if (to..to + DOUBTED_FOR.min(retention)).contains(&now) => {
                from + now.since(to)
            }
            _ => now,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hour that is believed at each commit.
    fn believed(hours: &[i64]) -> Vec<i64> {
        let mut times = CommitTimes::default();
        let believe = |hour: &i64| {
            let now = UnixNanos::from_seconds(hour * 3600);
            let believed = times.believed(now, 3 * DOUBTED_FOR);
            times = times.after(now);
            believed.seconds() / 3600
        };
        hours.iter().map(believe).collect()
    }

    #[test]
    fn a_leap_is_believed_after_a_day() {
        assert_eq!(believed(&[1, 7, 100, 106, 112, 118, 123, 124]), [1, 7, 7, 13, 19, 25, 30, 124]);
    }

    #[test]
    fn a_clock_that_is_wrong_for_a_while_or_on_one_machine_is_never_believed() {
        assert_eq!(believed(&[1, 900, 901, 3, 902, 4, 5]), [1, 1, 2, 3, 3, 4, 5]);
    }

    #[test]
    fn a_weekly_run_expires_by_the_run_before() {
        assert_eq!(believed(&[0, 168, 336, 504]), [0, 0, 168, 336]);
    }
}
