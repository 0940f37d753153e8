//! The unit of the watcher's windows and periods.

use std::time::Duration;

use flamelake_model::{TimeRange, UnixNanos};

/// The length of a round, in which each instance gives about one profile.
#[derive(Debug, Clone, Copy)]
pub struct Pace(pub Duration);

impl Pace {
    /// Denser profiles do not make a warm-up or a burst any shorter, so a round is at least a minute.
    pub fn of_interval(interval: Duration) -> Self {
        Self(interval.clamp(Duration::from_secs(60), Duration::from_secs(300)))
    }

    pub(crate) fn rounds(self, count: u32) -> Duration {
        self.0 * count
    }

    /// So many rounds, until `end`.
    pub(crate) fn last(self, count: u32, end: UnixNanos) -> TimeRange {
        TimeRange::starting(end - self.rounds(count), self.rounds(count))
    }
}

/// Never empty.
pub(crate) fn between(start: UnixNanos, end: UnixNanos) -> TimeRange {
    TimeRange::starting(start, end.since(start).max(Duration::from_millis(1)))
}

pub(crate) fn earlier(window: TimeRange, by: Duration) -> TimeRange {
    TimeRange::starting(window.start() - by, window.length())
}
