//! `flamelake record`: runs a command under the sampler.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode};

use flamelake_agent::{SymbolSink, host_name};
use flamelake_formats::Defaults;
use flamelake_formats::archive::Entry;
use flamelake_model::frame::base_name;
use flamelake_model::symbols::Offers;
use flamelake_process::{now, say};
use flamelake_receiver::{DryRun, FileParams};
use flamelake_sampler::{Recording, record_command};
use flamelake_store::Store;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::args::RecordArgs;
use crate::client::{Backend, Client};
use crate::import::{self, Input, files::Prepared};
use crate::open::Viewing;

enum Destination {
    Kept(Backend),
    Shown(Box<Viewing>),
}

/// Fails unless it is there, and takes writes.
async fn check(backend: Backend) -> anyhow::Result<Backend> {
    match backend.clone() {
        Backend::Store(location) => drop(Store::open_to_write(&location, now()).await?),
        server => drop(
            Client::of(server)
                .await?
                .offer(&Offers { offers: Vec::new() })
                .await
                .map_err(anyhow::Error::msg)?,
        ),
    }
    Ok(backend)
}

pub async fn run(
    RecordArgs { command: words, rate, service, label, source, viewer }: RecordArgs,
) -> anyhow::Result<ExitCode> {
    let program = base_name(&words[0].to_string_lossy()).to_owned();
    let params = FileParams {
        service: Some(service.unwrap_or(program.clone())),
        label: label.iter().map(|(name, value)| format!("{name}={value}")).collect(),
        ..FileParams::default()
    };
    // All that can be refused is tried first, since the command may run for long.
    params.submission(flamelake_model::Source::Import, now())?;
    let is_stored = source.server.is_some() || source.store.is_some();
    let destination = match is_stored {
        true => Destination::Kept(check(source.backend_or_new_store()?).await?),
        false => Destination::Shown(Box::new(Viewing::prepare(viewer).await?)),
    };

    let (start, stop) = (now(), CancellationToken::new());
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (mut command, stopping) = (Command::new(&words[0]), stop.clone());
    command.args(&words[1..]);
    let mut recording = std::pin::pin!(flamelake_store::blocking(move || record_command(
        &mut command,
        rate,
        &|| stopping.is_cancelled()
    )));
    let (Recording { profile, counts, binaries }, status) = loop {
        tokio::select! {
            recorded = &mut recording => break recorded?,
            _ = interrupt.recv() => stop.cancel(),
            _ = terminate.recv() => stop.cancel(),
        }
    };
    say(format!("Recorded {counts}."));
    if !status.success() {
        say(format!("{program} ended with {status}."));
    }

    let content =
        Ok(flamelake_formats::pprof::encode(&profile, Some(start), &[counts.to_string()]));
    let defaults = Defaults { instance: Some(host_name()), ..Defaults::default() };
    let entry = Entry { name: format!("{program}.pb.gz"), content, defaults };
    let input = Input::Recorded(Box::new(Prepared { entry, notes: Vec::new(), binaries }), params);
    match destination {
        Destination::Shown(viewing) => viewing.show(input).await.map(|()| ExitCode::SUCCESS),
        Destination::Kept(backend) => {
            let stop = flamelake_process::stop_signal()?;
            let Some(outcome) =
                stop.run_until_cancelled(import::into(backend, input, DryRun::default())).await
            else {
                return Ok(ExitCode::FAILURE);
            };
            let outcome = outcome?;
            // Standard output is the command's.
            say(outcome.report().trim_end());
            // As a shell reports it.
            let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1);
            Ok(if outcome.imported.is_empty() {
                ExitCode::FAILURE
            } else {
                ExitCode::from(code as u8)
            })
        }
    }
}
