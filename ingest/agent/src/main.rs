//! The `flamelake-agent` binary.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use flamelake_agent::{
    Agent, OrderSource, ReceiverClient, ScheduleArgs, SpoolSize, SymbolSink, TargetArgs, parse_url,
};
use flamelake_bus::{KafkaArgs, Publisher};
use flamelake_model::Secret;
use flamelake_process::{exit_code, flags, now, start_logging, stop_signal};
use url::Url;

/// Scrapes pprof endpoints or samples processes, and delivers decoded profiles to Kafka or to a receiver
#[derive(clap::Parser)]
#[command(name = "flamelake-agent", version)]
struct Args {
    /// The receiver that gives settings and captures, and takes the profiles when there is no --kafka
    #[arg(long, value_name = "URL", value_parser = parse_url)]
    receiver: Option<Url>,
    /// The receiver's write token; safer as a variable
    #[arg(long, value_name = "TOKEN")]
    token: Option<Secret>,
    /// Serve the agent's own CPU profile at this address
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Let --listen be beyond loopback, though it asks for no token
    #[arg(long)]
    no_auth: bool,
    /// Where profiles wait while the bus is away [default: a folder of this agent's in ~/.local/state/flamelake]
    #[arg(long, value_name = "FOLDER")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    spool_size: SpoolSize,
    #[command(flatten)]
    targets: TargetArgs,
    #[command(flatten)]
    schedule: ScheduleArgs,
    #[command(flatten)]
    kafka: KafkaArgs,
}

#[tokio::main(worker_threads = 1)]
async fn main() -> ExitCode {
    exit_code(run().await)
}

/// systemd's, or the user's.
fn state_folder(agent: &str) -> Option<PathBuf> {
    let variable =
        |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let users =
        || variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")));
    let folder = variable("STATE_DIRECTORY").or_else(|| Some(users()?.join("flamelake")))?;
    Some(folder.join(format!("agent-{}", agent.replace('/', "_"))))
}

async fn run() -> anyhow::Result<ExitCode> {
    let (args, _) = flags::parse::<Args>()?;
    start_logging("info");
    flamelake_process::raise_open_files();
    ensure!(
        !args.targets.is_empty(),
        "there is nothing to scrape; give --pd ADDR, --target SERVICE=URL, --process SERVICE=NAME, --target-file GLOB or --kubernetes"
    );
    let agent = Agent::new(&args.targets, args.schedule.change(), Arc::new(now))?;
    let folder = args.data_dir.or_else(|| state_folder(agent.name()));
    if folder.is_none() {
        tracing::warn!("without --data-dir or a home folder, profiles can wait only in memory");
    }
    let agent = agent.spooling(folder.map(|folder| (folder, args.spool_size)));
    let receiver = args
        .receiver
        .as_ref()
        .map(|url| ReceiverClient::new(url, args.token))
        .transpose()?
        .map(Arc::new);
    let publisher: Arc<dyn Publisher> = match (args.kafka.open()?, &receiver) {
        (Some(kafka), _) => kafka,
        (None, Some(receiver)) => receiver.clone(),
        (None, None) => {
            bail!("there is nowhere to deliver; give --kafka BROKERS or --receiver URL")
        }
    };
    if let Some(address) = args.listen {
        ensure!(
            address.ip().is_loopback() || args.no_auth,
            "--listen {address} is beyond loopback, and needs --no-auth"
        );
        let bound =
            flamelake_sdk::serve(address).with_context(|| format!("cannot listen on {address}"))?;
        tracing::info!("listening on http://{bound}");
    }
    if receiver.is_none() {
        tracing::info!("without --receiver, neither settings nor captures reach this agent");
    }
    ensure!(
        receiver.is_some() || !args.targets.upload_symbols,
        "--upload-symbols needs --receiver"
    );
    ensure!(
        receiver.is_some() || args.targets.processes.is_empty(),
        "--process needs --receiver too, which takes the binaries that name its frames"
    );
    let agent =
        agent.uploading_to(receiver.clone().map(|receiver| receiver as Arc<dyn SymbolSink>));
    let orders = receiver.map(|receiver| receiver as Arc<dyn OrderSource>);
    agent.run(publisher, orders, stop_signal()?).await;
    Ok(ExitCode::SUCCESS)
}
