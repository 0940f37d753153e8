//! Takes one CPU profile.

use std::collections::HashMap;
use std::sync::{Mutex, TryLockError};
use std::time::{Duration, Instant, SystemTime};

use nix::time::ClockId;

use crate::pprof_file::PprofFile;
use crate::symbols::Symbolizer;
use crate::{Error, ticks};

/// The timer counts whole microseconds, so this period is exact.
pub(crate) const PERIOD: Duration = Duration::from_millis(10);

/// How often each thread, by its name, was found in each stack. A stack starts with its leaf, and
/// each address is within an instruction that was running.
pub(crate) type Ticks = HashMap<(String, Vec<usize>), u64>;

/// Held while profiling.
static PROFILER: Mutex<()> = Mutex::new(());

/// Blocks for `duration`, and returns a gzipped pprof file. Threads are the sample label `thread`.
pub fn cpu_profile(duration: Duration) -> Result<Vec<u8>, Error> {
    profile_while(|| std::thread::sleep(duration))
}

fn cpu_time() -> Result<Duration, Error> {
    let time = ClockId::CLOCK_PROCESS_CPUTIME_ID.now();
    time.map(Duration::from).map_err(|error| Error::Profiler(error.to_string()))
}

pub(crate) fn profile_while(wait: impl FnOnce()) -> Result<Vec<u8>, Error> {
    let _turn = match PROFILER.try_lock() {
        Ok(guard) => guard,
        Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
        Err(TryLockError::WouldBlock) => return Err(Error::Busy),
    };
    let mut measured = None;
    let ticks = ticks::during(|| {
        let (start, started, before) = (SystemTime::now(), Instant::now(), cpu_time());
        wait();
        let used = before.and_then(|before| Ok(cpu_time()?.saturating_sub(before)));
        measured = Some((start, started.elapsed(), used));
    })?;
    let (start, duration, used) = measured.ok_or(Error::Busy)?;
    // The kernel sends one signal for several ticks that fall together, as they do on many cores.
    // So the samples give each stack's share, and the kernel's own count gives the total.
    let each = used?.as_nanos() as u64 / ticks.values().sum::<u64>().max(1);

    let mut file = PprofFile::new(start, &[("cpu", "nanoseconds")], each);
    file.set_duration(duration);
    let mut symbolizer = Symbolizer::new(ticks::HAS_LINES);
    for ((thread, addresses), count) in ticks {
        let stack = symbolizer.stack(&addresses, &mut file);
        file.add_sample(&stack, Some(&thread), &[count * each]);
    }
    Ok(file.gzipped()?)
}
