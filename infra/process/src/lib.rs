//! What every Flamelake binary does at its edges: flags, logs, signals and the clock.

pub mod flags;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::time::SystemTime;

use flamelake_model::UnixNanos;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

/// The only reading of the wall clock. Everything that decides is passed the time.
pub fn now() -> UnixNanos {
    SystemTime::now().into()
}

/// Logs to standard error. `FLAMELAKE_LOG` takes a level or a `tracing` filter.
pub fn start_logging(default_level: &str) {
    let filter = EnvFilter::try_from_env("FLAMELAKE_LOG")
        .unwrap_or_else(|_| EnvFilter::new(format!("off,flamelake={default_level}")));
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_ansi(std::io::stderr().is_terminal())
        .with_writer(std::io::stderr)
        // It would report a closed standard error there, and panic.
        .log_internal_errors(false)
        .init();
}

/// Cancelled by the first SIGINT or SIGTERM. A second one ends the process at once.
pub fn stop_signal() -> std::io::Result<CancellationToken> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let stop = CancellationToken::new();
    let token = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            if stop.is_cancelled() {
                std::process::exit(130);
            }
            tracing::info!("stopping once running work is done; signal again to stop now");
            stop.cancel();
        }
    });
    Ok(token)
}

/// Lifts the limit on open files, which a shell sets at 1,024, as far as it goes. Returns the limit.
pub fn raise_open_files() -> usize {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((1024, 1024));
    let limit = setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard);
    usize::try_from(limit).unwrap_or(usize::MAX)
}

/// A line on standard error. Unlike `eprintln!`, it does not panic if nobody reads that.
pub fn say(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

/// Prints a failure as one message. A closed pipe is none: `| head` has seen enough.
pub fn exit_code(result: anyhow::Result<ExitCode>) -> ExitCode {
    result.unwrap_or_else(|error| {
        let io = error.downcast_ref::<std::io::Error>();
        if io.is_some_and(|io| io.kind() == std::io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        say(format!("error: {error:#}"));
        ExitCode::FAILURE
    })
}

/// The innermost cause. HTTP clients wrap "connection refused" in layers that add nothing.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.last().unwrap_or(error).to_string()
}
