//! The `flamelake` binary: flags, configuration and wiring.

mod access;
mod allocator;
mod annotate;
mod args;
mod check;
mod client;
mod collection;
mod delete;
mod demo;
mod findings;
mod forward;
mod import;
mod labels;
mod listener;
mod mcp;
mod ngm;
mod open;
mod optional;
mod outlets;
mod output;
mod read;
mod readiness;
mod record;
mod report;
mod roles;
mod symbols;
mod watching;

use std::process::ExitCode;
use std::sync::Arc;

use args::Command;
use flamelake_api::Question;
use flamelake_process::{exit_code, flags, now, start_logging};
use flamelake_receiver::{CONVERTER_COMMAND, run_as_converter};
use flamelake_runners::{RUNNER_COMMAND, run_as_runner};
use futures::FutureExt;

/// Planning SQL recurses on its nesting, as deep as the engine's limits allow.
const STACK_BYTES: usize = 64 << 20;
const TIGHT_MEMORY_BYTES: u64 = 1 << 30;

fn main() -> ExitCode {
    exit_code(run())
}

fn run() -> anyhow::Result<ExitCode> {
    if std::env::args_os().nth(1).is_some_and(|first| first == CONVERTER_COMMAND) {
        allocator::return_memory_sooner(true);
        return Ok(run_as_converter(std::env::args_os().skip(2)).map(|()| ExitCode::SUCCESS)?);
    }
    let work = if std::env::args_os().nth(1).is_some_and(|first| first == RUNNER_COMMAND) {
        allocator::return_memory_sooner(true);
        // On the main thread, which no statement can hold, so that it sees its server go.
        async {
            Ok(run_as_runner(Box::new(optional::ThisBuild), Arc::new(now))
                .await
                .map(|()| ExitCode::SUCCESS)?)
        }
        .boxed()
    } else {
        let (command, matches) = flags::parse::<Command>()?;
        let command = command.with_flags_first(&matches)?;
        allocator::return_memory_sooner(command.memory().0 <= TIGHT_MEMORY_BYTES);
        start_logging(if command.is_server() { "info" } else { "warn" });
        async { tokio::spawn(dispatch(command)).await? }.boxed()
    };
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .build()?;
    let outcome = runtime.block_on(work);
    // A profile of this process, or a call to a broker that is away, need not be waited for.
    // But idle threads are joined: glibc may crash when a thread is detached just as it ends.
    runtime.shutdown_timeout(std::time::Duration::from_millis(250));
    outcome
}

async fn dispatch(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Import(args) => return import::run(args).await,
        Command::Capture(args) => return collection::capture(args).await,
        Command::Check(args) => return check::run(args).await,
        Command::Record(args) => return record::run(args).await,
        Command::Symbols(args) => return symbols::run(args).await,
        Command::Delete(args) => delete::run(args).await?,
        Command::Demo(args) => demo::run(args).await?,
        Command::Open(args) => open::run(args).await?,
        Command::Serve(args) => roles::serve(*args).await?,
        Command::Receiver(args) => roles::receiver(args).await?,
        Command::Ingester(args) => roles::ingester(args).await?,
        Command::Query(args) => roles::query(args).await?,
        Command::Worker(args) => roles::worker(args).await?,
        Command::Watcher(args) => watching::run(args).await?,
        Command::Flamegraph(args) => read::flamegraph(args).await?,
        Command::Top(args) => read::top(args).await?,
        Command::Diff(args) => return read::diff(args).await,
        Command::Changes(args) => findings::changes(args).await?,
        Command::Onsets(args) => findings::onsets(args).await?,
        Command::Leaks(args) => findings::ask(Question::Leaks, args, &()).await?,
        Command::Outliers(args) => findings::ask(Question::Outliers, args, &()).await?,
        Command::Findings(args) => findings::kept(args).await?,
        Command::Deploys(args) => findings::deploys(args).await?,
        Command::Annotate(args) => annotate::run(args).await?,
        Command::Mcp(args) => mcp::run(args).await?,
        Command::Pin(args) => findings::pin(args).await?,
        Command::Labels(args) => labels::run(args).await?,
        Command::Sql(args) => read::sql(args).await?,
        Command::Views(args) => read::views(args)?,
        Command::Rounds(args) => collection::rounds(args).await?,
        Command::Targets(args) => collection::targets(args).await?,
        Command::Settings(args) => collection::settings(args).await?,
        Command::Status(args) => read::status(args).await?,
    }
    Ok(ExitCode::SUCCESS)
}
