//! `flamelake import`: every file is tried, and one that is refused stops no other.

pub mod files;
mod report;
mod sink;

use std::process::ExitCode;

use files::{Found, Prepared};
use flamelake_formats::Filed;
use flamelake_model::Source;
use flamelake_process::{now, say};
use flamelake_receiver::{DryRun, FileParams, Receipt};
use flamelake_render::table::printable;
use sink::Sink;

use crate::args::{Files, ImportArgs};
use crate::client::Backend;
use crate::output::{print, progress_bar};

pub enum Input {
    Files(Files),
    Recorded(Box<Prepared>, FileParams),
}

pub struct Imported {
    name: String,
    pub receipt: Receipt,
}

#[derive(Default)]
pub struct Outcome {
    pub imported: Vec<Imported>,
    refused: u64,
    dry_run: bool,
}

impl Outcome {
    fn refuse(&mut self, name: &str, reason: &str) {
        say(format!("error: {name}: {}", printable(reason)));
        self.refused += 1;
    }
}

pub async fn run(ImportArgs { files, dry_run, source }: ImportArgs) -> anyhow::Result<ExitCode> {
    let outcome = into(source.backend_or_new_store()?, Input::Files(files), dry_run).await?;
    let printed = print(outcome.report());
    if outcome.refused > 0 { Ok(ExitCode::FAILURE) } else { printed.map(|()| ExitCode::SUCCESS) }
}

/// Names each file that it refuses on standard error.
pub async fn into(
    backend: Backend,
    input: Input,
    DryRun { dry_run }: DryRun,
) -> anyhow::Result<Outcome> {
    let (files, recorded, params) = match input {
        Input::Files(Files { files, params }) => (files::find(files), None, params),
        Input::Recorded(recorded, params) => (Vec::new(), Some(*recorded), params),
    };
    // Made once, so that `--time 1h` means one moment for every file.
    let submission = params.submission(Source::Import, now())?;
    let mut sink = Sink::open(backend.clone(), dry_run).await?;
    let mut outcome = Outcome { dry_run, ..Outcome::default() };
    let (progress, mut sampled) = (progress_bar(files.len()), Vec::new());
    let all = progress.wrap_iter(files.iter()).flat_map(Found::prepared).chain(recorded);
    for Prepared { entry, notes: own_notes, binaries } in all {
        sampled.extend(binaries);
        let name = printable(&entry.name);
        progress.set_message(name.clone());
        let added = match submission.file_entry(&entry, now()) {
            Ok(Filed { record, notes }) => sink
                .add(&params, record)
                .await?
                .map(|receipt| Receipt { notes: [own_notes, notes].concat(), ..receipt }),
            Err(error) => Err(error.into()),
        };
        match added {
            Ok(receipt) => outcome.imported.push(Imported { name, receipt }),
            Err(error) => progress.suspend(|| outcome.refuse(&name, &error.message)),
        }
        // Reading and decoding never wait, and a signal must be noticed.
        tokio::task::yield_now().await;
    }
    progress.finish_and_clear();
    sink.finish(&mut outcome).await?;
    if !dry_run && !sampled.is_empty() && !outcome.imported.is_empty() {
        crate::symbols::upload_sampled(backend, sampled).await?;
    }
    Ok(outcome)
}
