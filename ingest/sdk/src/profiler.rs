//! Takes one CPU profile with the pprof crate.

use std::sync::{Mutex, TryLockError};
use std::time::Duration;

use nix::sys::signal::{Signal, raise};
use pprof::{ProfilerGuard, ProfilerGuardBuilder, UnresolvedReport};

use crate::Error;
use crate::pprof_file::PprofFile;
use crate::symbols::Symbolizer;

/// The timer counts whole microseconds, so this period is exact.
const FREQUENCY_HZ: i32 = 100;
const PERIOD_NANOS: u64 = 1_000_000_000 / FREQUENCY_HZ as u64;

/// A signal inside one of these could deadlock the unwinder, so that sample is dropped.
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
const UNSAFE_LIBRARIES: &[&str] = &["libgcc"];
#[cfg(not(all(target_arch = "x86_64", target_os = "linux")))]
const UNSAFE_LIBRARIES: &[&str] = &["libc", "libgcc", "pthread", "vdso"];

/// Held while profiling. It says whether the unwinder is loaded.
static PROFILER: Mutex<bool> = Mutex::new(false);

/// Blocks for `duration`, and returns a gzipped pprof file. Threads are the sample label `thread`.
pub fn cpu_profile(duration: Duration) -> Result<Vec<u8>, Error> {
    profile_while(|| std::thread::sleep(duration))
}

pub(crate) fn profile_while(wait: impl FnOnce()) -> Result<Vec<u8>, Error> {
    let mut is_loaded = match PROFILER.try_lock() {
        Ok(guard) => guard,
        Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
        Err(TryLockError::WouldBlock) => return Err(Error::Busy),
    };
    if !*is_loaded {
        load_unwinder()?;
        *is_loaded = true;
    }
    let guard = start(FREQUENCY_HZ)?;
    wait();
    let report = guard.report().build_unresolved().map_err(failure)?;
    drop(guard);
    Ok(to_file(&report).gzipped()?)
}

fn start(frequency_hz: i32) -> Result<ProfilerGuard<'static>, Error> {
    let builder = ProfilerGuardBuilder::default().frequency(frequency_hz);
    builder.blocklist(UNSAFE_LIBRARIES).build().map_err(failure)
}

fn failure(error: pprof::Error) -> Error {
    match error {
        pprof::Error::Running => Error::Busy,
        other => Error::Profiler(other.to_string()),
    }
}

/// The pprof crate loads its unwind tables inside the first signal, and allocates to do so. Had
/// that signal interrupted `malloc`, the program would hang. So the first one is raised here.
fn load_unwinder() -> Result<(), Error> {
    let _guard = start(1)?;
    raise(Signal::SIGPROF).map_err(|error| Error::Profiler(error.to_string()))
}

fn to_file(report: &UnresolvedReport) -> PprofFile {
    let mut file = PprofFile::new(report.timing.start_time, report.timing.duration, PERIOD_NANOS);
    let mut symbolizer = Symbolizer::new();
    for (sample, ticks) in &report.data {
        #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
        let addresses = sample.frames.iter().map(|frame| frame.ip);
        #[cfg(not(all(target_arch = "x86_64", target_os = "linux")))]
        let addresses = sample.frames.iter().map(|frame| frame.ip() as usize);

        let stack = symbolizer.stack(addresses, &mut file);
        let thread = String::from_utf8_lossy(&sample.thread_name[..sample.thread_name_length]);
        file.add_sample(&stack, &thread, ticks.unsigned_abs() as u64);
    }
    file
}
