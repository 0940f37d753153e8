//! The flags of the long-running roles.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use flamelake_agent::{SpoolSize, TargetArgs, parse_url};
use flamelake_api::watch::Prices;
use flamelake_bus::KafkaArgs;
use flamelake_engine::MemoryBudget;
use flamelake_model::Secret;
use flamelake_model::time::parse_duration;
use flamelake_store::Location;
use ipnet::IpNet;
use url::Url;

use super::collection::SettingValues;
use super::common::{Listen, StoreArg, address};
use super::native::{DebuginfodArg, SourceArgs};
use super::watching::AlertArgs;
use super::workers::WorkerArgs;
use crate::access::AccessArgs;

/// A store, and the bus that feeds it.
#[derive(Args)]
pub struct Pipeline {
    #[command(flatten)]
    pub store: StoreArg,
    /// The folder for the local log, which stands in for Kafka, or for what waits while Kafka is away; by default the store's own
    #[arg(long, value_name = "FOLDER")]
    pub data_dir: Option<PathBuf>,
    #[command(flatten)]
    pub kafka: KafkaArgs,
}

impl Pipeline {
    /// For the files that stay on this machine.
    pub fn local_folder(&self) -> Option<PathBuf> {
        match self.store.location() {
            Location::Folder(folder) if self.data_dir.is_none() => Some(folder),
            _ => self.data_dir.clone(),
        }
    }
}

#[derive(Args)]
pub struct Flushing {
    /// How long a profile may wait for others to share its files [default: 2s in a folder, 15s in a bucket]
    #[arg(long, value_name = "TIME", value_parser = flush_time)]
    pub flush_after: Option<Duration>,
}

fn flush_time(text: &str) -> Result<Duration, String> {
    let time = parse_duration(text).map_err(|error| error.to_string())?;
    if time.as_secs() <= 300 { Ok(time) } else { Err("it may be at most 5m".to_owned()) }
}

#[derive(Args)]
pub struct DemoArgs {
    #[command(flatten)]
    pub listen: Listen,
    /// Keep the profiles in this folder; by default they go when the demo ends
    #[arg(long, value_name = "FOLDER")]
    pub store: Option<PathBuf>,
    #[command(flatten)]
    pub outlets: OutletArgs,
    #[command(flatten)]
    pub alerts: AlertArgs,
}

#[derive(Args)]
pub struct ServeArgs {
    #[command(flatten)]
    pub listen: Listen,
    #[command(flatten)]
    pub pipeline: Pipeline,
    #[command(flatten)]
    pub flushing: Flushing,
    #[command(flatten)]
    pub targets: TargetArgs,
    #[command(flatten)]
    pub spool_size: SpoolSize,
    #[command(flatten)]
    pub settings: SettingValues,
    #[command(flatten)]
    pub ngm: NgmArgs,
    #[command(flatten)]
    pub outlets: OutletArgs,
    #[command(flatten)]
    pub memory: MemoryArg,
    #[command(flatten)]
    pub sources: SourceArgs,
    #[command(flatten)]
    pub alerts: AlertArgs,
    /// Do not run the watcher: no findings, verdicts, alerts or captures by rules
    #[arg(long)]
    pub no_watcher: bool,
}

#[derive(Args)]
pub struct ReceiverArgs {
    #[command(flatten)]
    pub debuginfod: DebuginfodArg,
    #[command(flatten)]
    pub listen: Listen,
    #[command(flatten)]
    pub pipeline: Pipeline,
}

#[derive(Args)]
pub struct IngesterArgs {
    /// Drain the bus, seal, and exit
    #[arg(long)]
    pub once: bool,
    /// Serve /ready, /metrics and this process's own CPU profile at this address
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub listen: Option<SocketAddr>,
    #[command(flatten)]
    pub flushing: Flushing,
    #[command(flatten)]
    pub pipeline: Pipeline,
    #[command(flatten)]
    pub access: AccessArgs,
}

#[derive(Args)]
pub struct QueryArgs {
    #[command(flatten)]
    pub listen: Listen,
    #[command(flatten)]
    pub store: StoreArg,
    /// The receiver to pass imports, settings and captures on to
    #[arg(long, value_name = "URL", value_parser = parse_url)]
    pub receiver: Option<Url>,
    #[command(flatten)]
    pub ngm: NgmArgs,
    #[command(flatten)]
    pub outlets: OutletArgs,
    #[command(flatten)]
    pub memory: MemoryArg,
    #[command(flatten)]
    pub workers: WorkerArgs,
    #[command(flatten)]
    pub sources: SourceArgs,
}

#[derive(Args)]
pub struct WorkerRoleArgs {
    /// Where query servers and the other workers reach it
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:4042", value_parser = address)]
    pub listen: SocketAddr,
    #[command(flatten)]
    pub store: StoreArg,
    /// What callers must show, and what it shows the other workers; safer as a variable
    #[arg(long, value_name = "TOKEN")]
    pub worker_token: Option<Secret>,
    #[command(flatten)]
    pub memory: MemoryArg,
    #[command(flatten)]
    pub access: AccessArgs,
}

#[derive(Default, Clone, Copy, clap::Args)]
pub struct MemoryArg {
    /// What queries, SQL and caches may take together [default: half of the machine or container]
    #[arg(long, value_name = "SIZE", value_parser = memory_size)]
    memory: Option<u64>,
}

fn memory_size(text: &str) -> Result<u64, String> {
    const LEAST_BYTES: u64 = 128 << 20;
    let bytes = super::collection::size(text)?;
    if bytes < LEAST_BYTES { Err("give 128MiB or more".to_owned()) } else { Ok(bytes) }
}

impl MemoryArg {
    pub fn budget(self) -> MemoryBudget {
        self.memory.map_or_else(MemoryBudget::of_machine, MemoryBudget)
    }
}

#[derive(Default, clap::Args)]
pub struct OutletArgs {
    /// Serve SQL on the Postgres wire at this address, such as :5432
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub postgres_listen: Option<SocketAddr>,
    /// Serve Arrow Flight SQL at this address, such as :4041
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub flight_listen: Option<SocketAddr>,
    /// A TOML file of rules, each of which exports some code's cost at /metrics, and may start captures
    #[arg(long, value_name = "FILE")]
    pub rules: Option<PathBuf>,
    /// Where the UI links a trace to, with {trace} or {span} in place of its id
    #[arg(long, value_name = "URL")]
    pub trace_url: Option<flamelake_web::TraceUrl>,
    #[command(flatten)]
    pub prices: Prices,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "In ng-monitoring's place")]
pub struct NgmArgs {
    /// Serve ng-monitoring's routes, and no others, at this address too: plain HTTP, for TiDB Dashboard
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub ngm_listen: Option<SocketAddr>,
    /// Who may use --ngm-listen, such as the PD hosts; by default this machine (repeatable, or with commas)
    #[arg(long, value_name = "IP|CIDR", value_delimiter = ',', value_parser = network)]
    pub ngm_allow: Vec<IpNet>,
    /// The real ng-monitoring, to which Top SQL's routes are passed on
    #[arg(long, value_name = "URL", value_parser = parse_url)]
    pub ngm_topsql: Option<Url>,
    /// Show only this cluster there
    #[arg(long, value_name = "CLUSTER")]
    pub ngm_cluster: Option<String>,
}

fn network(text: &str) -> Result<IpNet, String> {
    let text = text.trim();
    let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    network.map_err(|_| "write an IP address, or a network such as 10.0.0.0/24".to_owned())
}
