//! Where results go. Data goes to standard output, and all that is said about it to standard error.

use std::io::{ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use flamelake_process::say;
use flamelake_render::table::printable;

/// Drawn only on a terminal, and gone when it is dropped.
pub fn spinner(message: &'static str) -> ProgressBar {
    styled(ProgressBar::new_spinner().with_message(message), "{spinner} {msg} {elapsed}")
}

pub fn progress_bar(steps: usize) -> ProgressBar {
    styled(ProgressBar::new(steps as u64), "{bar:30} {pos}/{len} {wide_msg}")
}

fn styled(bar: ProgressBar, template: &str) -> ProgressBar {
    bar.set_style(
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()),
    );
    bar.enable_steady_tick(Duration::from_millis(150));
    bar.with_finish(ProgressFinish::AndClear)
}

pub fn remark(lines: &[String]) {
    lines.iter().for_each(|line| say(printable(line)));
}

/// A closed pipe is no error, so that the command finishes its work and gives its true status.
pub fn print(bytes: impl AsRef<[u8]>) -> anyhow::Result<()> {
    let mut out = std::io::stdout().lock();
    match out.write_all(bytes.as_ref()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn write(output: Option<&Path>, bytes: impl AsRef<[u8]>) -> anyhow::Result<()> {
    let Some(path) = output.filter(|path| *path != Path::new("-")) else { return print(bytes) };
    std::fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))?;
    say(format!("Wrote {}.", path.display()));
    Ok(())
}

pub fn json_line(json: &[u8]) -> Vec<u8> {
    [json, b"\n"].concat()
}

/// A name that no file in this folder has.
pub fn free_name(stem: &str, extension: &str) -> PathBuf {
    let plain = PathBuf::from(format!("{stem}.{extension}"));
    let numbered = (2..).map(|number| PathBuf::from(format!("{stem}-{number}.{extension}")));
    [plain.clone()].into_iter().chain(numbered).find(|name| !name.exists()).unwrap_or(plain)
}

/// A picture or a binary file is no use on a terminal, so it gets a file.
pub fn file_if_terminal(output: Option<PathBuf>, stem: &str, extension: &str) -> Option<PathBuf> {
    output.or_else(|| std::io::stdout().is_terminal().then(|| free_name(stem, extension)))
}

pub fn extension(output: Option<&Path>) -> &str {
    output.and_then(Path::extension).and_then(|extension| extension.to_str()).unwrap_or_default()
}
