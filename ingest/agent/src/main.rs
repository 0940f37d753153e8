//! The `flamelake-agent` binary.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use flamelake_agent::{Agent, OrderSource, ReceiverClient, ScheduleArgs, TargetArgs, parse_url};
use flamelake_bus::{Kafka, KafkaArgs, Publisher};
use flamelake_process::{exit_code, flags, now, start_logging, stop_signal};
use url::Url;

/// Finds and scrapes pprof endpoints, and delivers decoded profiles to Kafka or to a receiver
#[derive(clap::Parser)]
#[command(name = "flamelake-agent", version)]
struct Args {
    /// The receiver that gives settings and captures, and takes the profiles when there is no --kafka
    #[arg(long, value_name = "URL", value_parser = parse_url)]
    receiver: Option<Url>,
    /// Serve the agent's own CPU profile at this address
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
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

async fn run() -> anyhow::Result<ExitCode> {
    let (args, _) = flags::parse::<Args>()?;
    start_logging("info");
    ensure!(
        !args.targets.is_empty(),
        "there is nothing to scrape; give --pd ADDR, --target SERVICE=URL or --target-file GLOB"
    );
    let agent = Agent::new(&args.targets, args.schedule.change(), Arc::new(now))?;
    let receiver = args.receiver.as_ref().map(ReceiverClient::new).transpose()?.map(Arc::new);
    let publisher: Arc<dyn Publisher> = match (Kafka::from_args(&args.kafka), &receiver) {
        (Some(kafka), _) => Arc::new(kafka),
        (None, Some(receiver)) => receiver.clone(),
        (None, None) => {
            bail!("there is nowhere to deliver; give --kafka BROKERS or --receiver URL")
        }
    };
    if let Some(address) = args.listen {
        let bound =
            flamelake_sdk::serve(address).with_context(|| format!("cannot listen on {address}"))?;
        tracing::info!("listening on http://{bound}");
    }
    if receiver.is_none() {
        tracing::info!("without --receiver, neither settings nor captures reach this agent");
    }
    let orders = receiver.map(|receiver| receiver as Arc<dyn OrderSource>);
    agent.run(publisher, orders, stop_signal()?).await;
    Ok(ExitCode::SUCCESS)
}
