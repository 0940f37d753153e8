//! The commands about collecting: `capture`, `rounds`, `targets` and `settings`.

mod capture;
mod files;
mod rounds;
mod settings;
mod text;

use std::io::{IsTerminal, Write};

use anyhow::ensure;
pub use capture::capture;
use flamelake_render::table::printable;
pub use rounds::rounds;
use serde::de::DeserializeOwned;
pub use settings::settings;

use crate::args::{ReportFormat, TargetsArgs};
use crate::client::{Answer, Client, Route};
use crate::output::{json_line, print};

pub async fn targets(TargetsArgs { pick, format, source }: TargetsArgs) -> anyhow::Result<()> {
    let answer = Client::open(source).await?.get(Route::new("targets").with(&pick)?).await?;
    show(&answer, format, |list| text::targets(&list, flamelake_process::now()))
}

/// Prints the reply as it is, or as text for people.
pub fn show<T: DeserializeOwned>(
    answer: &Answer,
    format: ReportFormat,
    text: impl FnOnce(T) -> String,
) -> anyhow::Result<()> {
    match format {
        ReportFormat::Json => print(json_line(&answer.body)),
        ReportFormat::Table => print(text(answer.json()?)),
    }
}

/// Asks the person at the terminal. `None` if there is nobody to ask.
pub fn confirm(warning: &str) -> anyhow::Result<Option<()>> {
    if !std::io::stdin().is_terminal() {
        return Ok(None);
    }
    write!(std::io::stderr(), "{} Go ahead? [y/N] ", printable(warning)).ok();
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    ensure!(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()), "nothing was done");
    Ok(Some(()))
}
