//! Converts an upload in a process of its own, so that no file can exhaust or crash the server.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use flamelake_http::{ApiError, ErrorCode};
use flamelake_symbols::convert::Converted;
use tokio::process::Command;

use super::spool::{Spool, file_path};

/// The first argument with which this program is started again, to convert.
pub const CONVERTER_COMMAND: &str = "symbol-converter";
const MAX_MEMORY_KIB: u64 = 2 << 20;
const MAX_TIME: Duration = Duration::from_secs(10 * 60);
const EXIT_OVER_LIMIT: i32 = 3;
/// A core fills about 20 MB in this time.
const LOOK_EVERY: Duration = Duration::from_millis(10);

pub(super) async fn convert(spool: &Spool<'_>) -> Result<Vec<Converted>, ApiError> {
    // This link still works when the program's file has been replaced by an upgrade.
    let program = if cfg!(target_os = "linux") {
        Ok("/proc/self/exe".into())
    } else {
        std::env::current_exe()
    };
    let mut command = Command::new(program.map_err(ApiError::internal)?);
    command.arg(CONVERTER_COMMAND).arg(spool.folder()).args(&spool.names);
    command.stdin(Stdio::null()).kill_on_drop(true);
    let output = command.output().await.map_err(ApiError::internal)?;
    let name = spool.names.first().map_or("", String::as_str);
    match output.status.code() {
        Some(0) => serde_json::from_slice(&output.stdout).map_err(ApiError::internal),
        Some(EXIT_OVER_LIMIT) => {
            let (gibibytes, minutes) = (MAX_MEMORY_KIB >> 20, MAX_TIME.as_secs() / 60);
            let message = format!(
                "{name}: reading it takes over {gibibytes} GiB of memory, or {minutes} minutes"
            );
            Err(ApiError::new(ErrorCode::TooLarge, message))
        }
        _ => Err(ApiError::invalid(format!(
            "{name}: it is damaged, and its reader stopped with {}",
            output.status
        ))),
    }
}

/// Without the mapped files, whose pages the kernel can drop.
fn own_memory_kib() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
    line.trim_end_matches("kB").trim().parse().ok()
}

/// `arguments` are those after [`CONVERTER_COMMAND`].
pub fn run_as_converter(mut arguments: impl Iterator<Item = OsString>) -> io::Result<()> {
    // When Linux runs out of memory, it then kills this process and not the server.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let started = Instant::now();
    std::thread::spawn(move || {
        while own_memory_kib() <= Some(MAX_MEMORY_KIB) && started.elapsed() < MAX_TIME {
            std::thread::sleep(LOOK_EVERY);
        }
        std::process::exit(EXIT_OVER_LIMIT);
    });
    let _ = rustix::process::nice(10);

    let folder = PathBuf::from(arguments.next().unwrap_or_default());
    let file = |(position, name): (usize, OsString)| {
        (name.to_string_lossy().into_owned(), file_path(&folder, position))
    };
    let files = Vec::from_iter(arguments.enumerate().map(file));
    Ok(serde_json::to_writer(io::stdout(), &flamelake_symbols::convert::convert(&files, &folder))?)
}
