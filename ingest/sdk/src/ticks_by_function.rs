//! Samples with the pprof crate, on the platforms for which `ticks` has no handler.

use pprof::ProfilerGuardBuilder;

use crate::Error;
use crate::profiler::{PERIOD, Ticks};

/// The crate counts samples by their chain of functions, and keeps the first addresses that it saw.
/// Lines and inlined frames would be that one sample's.
pub(crate) const HAS_LINES: bool = false;

/// A signal inside one of these could deadlock the unwinder, so that sample is dropped.
const UNSAFE_LIBRARIES: &[&str] = &["libc", "libgcc", "pthread", "vdso"];

fn failure(error: pprof::Error) -> Error {
    match error {
        pprof::Error::Running => Error::Busy,
        other => Error::Profiler(other.to_string()),
    }
}

fn is_handler(address: usize) -> bool {
    let mut is_handler = false;
    backtrace::resolve(address as *mut _, |symbol| {
        is_handler |=
            symbol.name().is_some_and(|name| format!("{name:#}").ends_with("perf_signal_handler"));
    });
    is_handler
}

pub(crate) fn during(wait: impl FnOnce()) -> Result<Ticks, Error> {
    let builder = ProfilerGuardBuilder::default().frequency(1000 / PERIOD.as_millis() as i32);
    let guard = builder.blocklist(UNSAFE_LIBRARIES).build().map_err(failure)?;
    wait();
    let report = guard.report().build_unresolved().map_err(failure)?;
    drop(guard);

    let mut ticks = Ticks::new();
    for (sample, count) in &report.data {
        let all = Vec::from_iter(
            sample.frames.iter().map(|frame| frame.ip() as usize).filter(|ip| *ip != 0),
        );
        // The unwinder starts inside the handler. Below that is the kernel's trampoline.
        let first =
            all.iter().take(8).position(|address| is_handler(*address)).map_or(0, |at| at + 2);
        let own = all
            .iter()
            .skip(first)
            .enumerate()
            .map(|(depth, address)| address - usize::from(depth > 0));
        let thread = String::from_utf8_lossy(&sample.thread_name[..sample.thread_name_length]);
        *ticks.entry((thread.into_owned(), own.collect())).or_default() +=
            count.unsigned_abs() as u64;
    }
    Ok(ticks)
}
