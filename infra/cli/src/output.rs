//! Where results go. Data goes to standard output, and all that is said about it to standard error.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::table::printable;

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
    lines.iter().for_each(|line| eprintln!("{}", printable(line)));
}

pub fn print(bytes: impl AsRef<[u8]>) -> anyhow::Result<()> {
    let mut out = std::io::stdout().lock();
    out.write_all(bytes.as_ref())?;
    Ok(out.flush()?)
}

pub fn write(output: Option<&Path>, bytes: impl AsRef<[u8]>) -> anyhow::Result<()> {
    let Some(path) = output.filter(|path| *path != Path::new("-")) else { return print(bytes) };
    std::fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))?;
    eprintln!("Wrote {}.", path.display());
    Ok(())
}

/// A picture or a binary file is no use on a terminal, so it gets a file with a free name.
pub fn file_if_terminal(output: Option<PathBuf>, stem: &str, extension: &str) -> Option<PathBuf> {
    let numbered = (2..).map(|number| format!("{stem}-{number}.{extension}"));
    let mut names =
        std::iter::once(format!("{stem}.{extension}")).chain(numbered).map(PathBuf::from);
    output.or_else(|| std::io::stdout().is_terminal().then(|| names.find(|name| !name.exists()))?)
}

pub fn extension(output: Option<&Path>) -> &str {
    output.and_then(Path::extension).and_then(|extension| extension.to_str()).unwrap_or_default()
}
