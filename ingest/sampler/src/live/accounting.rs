//! How much CPU time a recording stands for.
//!
//! An event's own count is the time for which its threads held a core. That includes what a
//! hypervisor or an interrupt took meanwhile, and lacks the cost of each switch. The scheduler's count,
//! which `top` shows, is right in both, but misses a process that ends with no parent to collect it.

use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::time::ClockId;

use crate::host::{self, Pid};

pub(super) fn of_ticks(ticks: u64) -> Duration {
    Duration::from_secs(ticks) / rustix::param::clock_ticks_per_second() as u32
}

/// Of all its threads, living or not.
pub(super) fn of_process(pid: Pid) -> Option<Duration> {
    // As `clock_getcpuclockid` makes it.
    ClockId::from_raw(!pid << 3 | 2).now().ok().map(Duration::from)
}

/// Of this process's children that have ended.
pub(super) fn of_children() -> Option<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).ok()?;
    Some(Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds() as u64))
}

/// What interrupts and the hypervisor have taken of the whole machine.
fn stolen() -> Duration {
    let all = host::read_text("/proc/stat");
    let ticks =
        all.split_whitespace().skip(6).take(3).filter_map(|ticks| ticks.parse::<u64>().ok());
    of_ticks(ticks.sum())
}

/// The scheduler's count, as far as the events' count makes it believable. No IO.
fn used(counted: Duration, accounted: Option<Duration>, stolen: Duration) -> Duration {
    // A parent may have collected a child that ran before the recording.
    let most = counted * 3 / 2 + Duration::from_millis(30);
    let accounted = accounted.filter(|accounted| *accounted <= most);
    accounted
        .filter(|accounted| *accounted + stolen + Duration::from_millis(30) >= counted)
        .unwrap_or(counted)
}

/// The running totals at one moment.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    accounted: Option<Duration>,
    stolen: Duration,
}

impl Reading {
    pub fn new(accounted: Option<Duration>) -> Self {
        Self { accounted, stolen: stolen() }
    }

    /// `counted` is the events' count since `start`.
    pub fn used_since(self, start: Self, counted: Duration) -> Duration {
        let accounted =
            self.accounted.zip(start.accounted).and_then(|(end, start)| end.checked_sub(start));
        used(counted, accounted, self.stolen.saturating_sub(start.stolen))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_schedulers_count_is_taken_unless_it_has_lost_or_gained_a_process() {
        let millis = Duration::from_millis;
        let used = |accounted: Option<u64>| {
            used(millis(1000), accounted.map(millis), millis(100)).as_millis()
        };
        assert_eq!(
            [Some(920), Some(1060), Some(500), Some(9000), None].map(used),
            [920, 1060, 1000, 1000, 1000]
        );
    }
}
