//! How a recording was sampled, and so what one of its events stands for.

use flamelake_model::limits::{LimitError, within};
use flamelake_model::measure::{CPU, SAMPLES, WALL};
use foldhash::HashSet;

use crate::Hints;

const MAX_PERIOD_CHANGES: usize = 65_536;

/// What async-profiler uses where its setting says zero.
const DEFAULT_CPU_NANOS: i64 = 10_000_000;
const DEFAULT_WALL_NANOS: i64 = 50_000_000;
const DEFAULT_ALLOC_BYTES: i64 = 524_287;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Event {
    Execution,
    /// From JDK 25. Unlike an execution sample, it says how much CPU time it stands for.
    CpuTime,
    CpuTimeLost,
    /// A thread in native code, running or blocked. The JDK takes one such thread a period.
    Native,
    Wall,
    Allocation,
    InNewTlab,
    OutsideTlab,
    Live,
    Malloc,
    MonitorEnter,
    Park,
    MonitorWait,
}

impl Event {
    pub fn named(class: &str) -> Option<Self> {
        Some(match class {
            "jdk.ExecutionSample" => Self::Execution,
            "jdk.CPUTimeSample" => Self::CpuTime,
            "jdk.CPUTimeSamplesLost" => Self::CpuTimeLost,
            "profiler.Malloc" => Self::Malloc,
            "jdk.NativeMethodSample" => Self::Native,
            "profiler.WallClockSample" => Self::Wall,
            "jdk.ObjectAllocationSample" => Self::Allocation,
            "jdk.ObjectAllocationInNewTLAB" => Self::InNewTlab,
            "jdk.ObjectAllocationOutsideTLAB" => Self::OutsideTlab,
            "profiler.LiveObject" => Self::Live,
            "jdk.JavaMonitorEnter" => Self::MonitorEnter,
            "jdk.ThreadPark" => Self::Park,
            "jdk.JavaMonitorWait" => Self::MonitorWait,
            _ => return None,
        })
    }
}

/// Events with stacks and costs, that someone may look for in a profile.
pub const LEFT_OUT: [&str; 11] = [
    "jdk.FileRead",
    "jdk.FileWrite",
    "jdk.JavaExceptionThrow",
    "jdk.MethodTrace",
    "jdk.OldObjectSample",
    "jdk.SocketRead",
    "jdk.SocketWrite",
    "jdk.ThreadSleep",
    "jdk.VirtualThreadPinned",
    "profiler.Free",
    "profiler.NativeLock",
];

/// The type that a tick belongs to, and its nanoseconds if it is time.
pub type Tick = (&'static str, Option<i64>);

/// What async-profiler's execution samples count.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Engine {
    Cpu,
    Wall,
    /// Cache misses, calls of a method and so on.
    Other,
}

#[derive(Default)]
pub struct Settings {
    pub enabled: HashSet<Event>,
    /// The JDK's periods of execution samples, each from a time in ticks.
    periods: Vec<(i64, i64)>,
    /// This and the rest are async-profiler's.
    major_version: Option<u32>,
    engine: Option<Engine>,
    interval: Option<i64>,
    wall: Option<i64>,
    alloc: Option<i64>,
    lock: Option<i64>,
    malloc: Option<i64>,
}

impl Settings {
    pub fn set(&mut self, at: i64, class: &str, name: &str, value: &str) -> Result<(), LimitError> {
        // No setting that matters is long, and one long string can be named many times.
        let value = if value.len() <= 64 { value } else { "?" };
        let number = value.parse().ok().filter(|number| *number >= 0);
        match (class, Event::named(class), name) {
            (_, Some(event), "enabled") if value == "true" => _ = self.enabled.insert(event),
            (_, Some(Event::InNewTlab), "live") if value == "true" => {
                self.enabled.insert(Event::Live);
            }
            (_, Some(Event::Execution), "period") => {
                self.periods.extend(nanos(value).map(|period| (at, period)));
            }
            (_, Some(Event::Execution), "interval") => self.interval = number,
            (_, Some(Event::Execution), "wall") => self.wall = number,
            (_, Some(Event::InNewTlab), "alloc") => self.alloc = number,
            (_, Some(Event::Malloc), "nativemem") => self.malloc = number,
            (_, Some(Event::MonitorEnter), "lock") => self.lock = number,
            ("jdk.ActiveRecording", _, "version") => {
                self.major_version = value.split('.').next().and_then(|major| major.parse().ok());
            }
            ("jdk.ActiveRecording", _, "event") => {
                self.engine = match value {
                    "" => None,
                    "cpu" | "itimer" | "ctimer" | "cpu-clock" => Some(Engine::Cpu),
                    "wall" => Some(Engine::Wall),
                    _ => Some(Engine::Other),
                };
            }
            _ => {}
        }
        within(self.periods.len(), MAX_PERIOD_CHANGES, "sampling periods in a chunk")
    }

    /// One call is sampled in each interval of bytes, and so is every call that is larger.
    pub fn malloced(&self, size: i64) -> f64 {
        size.max(self.malloc.unwrap_or(0)) as f64
    }

    /// A chunk's events are not in order of time.
    pub fn sort(&mut self) {
        self.periods.sort_by_key(|(from, _)| *from);
    }

    /// For an execution sample. Only async-profiler's wall clock gives a thread a `state`.
    pub fn execution_tick(&self, at: i64, state: &str, hints: &Hints) -> Tick {
        // The JDK writes its settings just after it starts to sample.
        let current = self.periods.partition_point(|(from, _)| *from <= at).saturating_sub(1);
        let has_state = matches!(state, "STATE_RUNNABLE" | "STATE_SLEEPING");
        match (self.periods.get(current), self.engine, self.interval) {
            (Some((_, period)), ..) => (CPU, Some(*period)),
            _ if self.wall.is_some() && has_state => self.wall_tick(hints),
            (_, Some(Engine::Wall), _) => self.wall_tick(hints),
            (_, Some(Engine::Other), _) => (SAMPLES, None),
            (_, Some(Engine::Cpu), Some(0)) => (CPU, Some(DEFAULT_CPU_NANOS)),
            (_, Some(Engine::Cpu), Some(interval)) => (CPU, Some(interval)),
            (_, None, _) if hints.type_name.as_deref() == Some(WALL) => hinted(WALL, hints),
            _ => hinted(CPU, hints),
        }
    }

    pub fn wall_tick(&self, hints: &Hints) -> Tick {
        match self.wall.or(self.interval) {
            Some(0) => (WALL, Some(DEFAULT_WALL_NANOS)),
            Some(interval) => (WALL, Some(interval)),
            None => hinted(WALL, hints),
        }
    }

    pub fn samples_wall_clock(&self) -> bool {
        self.wall.is_some()
    }

    /// The bytes that an allocation of `size` stands for, when it took `taken` from the heap.
    pub fn allocated(&self, size: i64, taken: i64) -> f64 {
        match self.alloc_interval() {
            // The JVM's own sampler, which async-profiler uses from Java 11 on.
            Some(interval) if size > 0 && taken == size.max(interval) => self.sampled(size),
            _ => taken.max(self.alloc.unwrap_or(0)) as f64,
        }
    }

    /// The JVM picks bytes at random, so it takes an object with a chance of 1 − e^(−size/interval).
    pub fn sampled(&self, size: i64) -> f64 {
        match self.alloc_interval() {
            Some(interval) if size > 0 => size as f64 / -(-size as f64 / interval as f64).exp_m1(),
            _ => size as f64,
        }
    }

    fn alloc_interval(&self) -> Option<i64> {
        self.alloc.map(|bytes| if bytes == 0 { DEFAULT_ALLOC_BYTES } else { bytes })
    }

    /// The time that a wait stands for. Since version 4, async-profiler takes one each time that
    /// waits add up to its interval. Before that, and in the JDK, short waits are not recorded.
    pub fn waited(&self, nanos: f64) -> f64 {
        let interval = self.lock.filter(|_| self.major_version >= Some(4));
        nanos.max(interval.unwrap_or(0) as f64)
    }
}

fn hinted(clock: &'static str, hints: &Hints) -> Tick {
    match hints.rate_hz {
        Some(hz @ 1..=1_000_000_000) => (clock, Some(1_000_000_000 / i64::from(hz))),
        _ => (SAMPLES, None),
    }
}

/// Reads `20 ms`. The JDK samples on whole milliseconds, and no faster than one.
fn nanos(period: &str) -> Option<i64> {
    const MILLISECOND: i64 = 1_000_000;
    let (number, unit) = period.split_at(period.find(|c: char| !c.is_ascii_digit())?);
    let unit = match unit.trim() {
        "ns" => 1,
        "us" => 1_000,
        "ms" => MILLISECOND,
        "s" => 1_000 * MILLISECOND,
        "m" => 60_000 * MILLISECOND,
        "h" => 3_600_000 * MILLISECOND,
        _ => return None,
    };
    let nanos = number.parse::<i64>().ok()?.checked_mul(unit).filter(|nanos| *nanos > 0)?;
    Some((nanos / MILLISECOND).max(1) * MILLISECOND)
}
