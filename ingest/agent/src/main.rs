//! The `flamelake-agent` binary.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use flamelake_agent::{Agent, ReceiverClient, ScrapeArgs, parse_url};
use flamelake_bus::{Kafka, KafkaArgs, Publisher};
use flamelake_process::{exit_code, flags, now, start_logging, stop_signal};
use url::Url;

/// Scrapes pprof endpoints and delivers decoded profiles to Kafka or to a receiver
#[derive(clap::Parser)]
#[command(name = "flamelake-agent", version)]
struct Args {
    /// The receiver to deliver to when there is no --kafka
    #[arg(long, value_name = "URL", value_parser = parse_url)]
    receiver: Option<Url>,
    /// Serve the agent's own CPU profile at this address
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    scrape: ScrapeArgs,
    #[command(flatten)]
    kafka: KafkaArgs,
}

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    exit_code(run().await)
}

async fn run() -> anyhow::Result<ExitCode> {
    let (args, _) = flags::parse::<Args>()?;
    start_logging("info");
    ensure!(
        !args.scrape.targets.is_empty(),
        "there is nothing to scrape; give --target SERVICE=URL"
    );
    let agent = Agent::new(&args.scrape, Arc::new(now))?;
    let publisher: Arc<dyn Publisher> = match (Kafka::from_args(&args.kafka), &args.receiver) {
        (Some(kafka), _) => Arc::new(kafka),
        (None, Some(receiver)) => Arc::new(ReceiverClient::new(receiver)?),
        (None, None) => {
            bail!("there is nowhere to deliver; give --kafka BROKERS or --receiver URL")
        }
    };
    if let Some(address) = args.listen {
        let bound =
            flamelake_sdk::serve(address).with_context(|| format!("cannot listen on {address}"))?;
        tracing::info!("listening on http://{bound}");
    }
    let ScrapeArgs { targets, interval, .. } = &args.scrape;
    tracing::info!(targets = targets.len(), "scraping every {interval:?}");
    agent.run(publisher, stop_signal()?).await;
    Ok(ExitCode::SUCCESS)
}
