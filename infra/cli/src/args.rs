//! The command line.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Parser, ValueEnum};
use flamelake_agent::{ScrapeArgs, parse_url};
use flamelake_bus::KafkaArgs;
use flamelake_engine::params::{BaseParams, FlameParams, TableParams, TreeParams};
use flamelake_receiver::FileParams;
use flamelake_server::FlameFormat;
use flamelake_store::Location;
use url::Url;

pub const DEFAULT_STORE: &str = "flamelake-data";
pub const DEFAULT_LISTEN: &str = "127.0.0.1:4040";

/// A continuous profiler that keeps profiles as Parquet and answers in flame graphs, diffs and SQL
#[derive(Parser)]
#[command(name = "flamelake", version, max_term_width = 110)]
pub enum Command {
    /// Run everything in one process, profiling real work of its own
    Demo(DemoArgs),
    /// Run everything in one process: agent, receiver, ingester and query server
    Serve(ServeArgs),
    /// Take pushed profiles and put them on the bus
    Receiver(ReceiverArgs),
    /// Turn the bus into Parquet
    Ingester(IngesterArgs),
    /// Answer queries from the store
    Query(QueryArgs),
    /// Store pprof files
    Import(ImportArgs),
    /// Draw a flame graph, or export the stacks
    Flamegraph(FlamegraphArgs),
    /// List the functions that cost most
    Top(TopArgs),
    /// List what changed from a baseline
    Diff(DiffArgs),
    /// Run read-only SQL over `samples` and `profiles`
    Sql(SqlArgs),
    /// Show what the store holds
    Status(StatusArgs),
}

/// Takes a host name too, and a bare `:PORT` for loopback.
fn address(text: &str) -> Result<SocketAddr, String> {
    let whole = if text.starts_with(':') { format!("127.0.0.1{text}") } else { text.to_owned() };
    let found = whole.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| format!("write HOST:PORT, such as {DEFAULT_LISTEN}"))
}

#[derive(Args)]
pub struct Listen {
    /// Where to serve HTTP
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_LISTEN, value_parser = address)]
    pub listen: SocketAddr,
}

#[derive(Args)]
pub struct StoreArg {
    /// A folder, or a bucket such as s3://profiles/prod
    #[arg(long, value_name = "FOLDER|URL", default_value = DEFAULT_STORE)]
    pub store: Location,
}

/// A store, and the bus that feeds it.
#[derive(Args)]
pub struct Pipeline {
    #[command(flatten)]
    pub store: StoreArg,
    /// The folder for the local log, which stands in for Kafka; by default the store's own
    #[arg(long, value_name = "FOLDER")]
    pub data_dir: Option<PathBuf>,
    #[command(flatten)]
    pub kafka: KafkaArgs,
}

#[derive(Args)]
pub struct DemoArgs {
    #[command(flatten)]
    pub listen: Listen,
    /// Keep the profiles in this folder; by default they go when the demo ends
    #[arg(long, value_name = "FOLDER")]
    pub store: Option<PathBuf>,
}

#[derive(Args)]
pub struct ServeArgs {
    #[command(flatten)]
    pub listen: Listen,
    #[command(flatten)]
    pub pipeline: Pipeline,
    #[command(flatten)]
    pub scrape: ScrapeArgs,
}

#[derive(Args)]
pub struct ReceiverArgs {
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
    /// Serve /ready and this process's own CPU profile at this address
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub listen: Option<SocketAddr>,
    #[command(flatten)]
    pub pipeline: Pipeline,
}

#[derive(Args)]
pub struct QueryArgs {
    #[command(flatten)]
    pub listen: Listen,
    #[command(flatten)]
    pub store: StoreArg,
}

/// With neither, the default folder if there is one here, else a server at the default address.
#[derive(Args)]
pub struct Source {
    /// A running server, such as http://127.0.0.1:4040
    #[arg(long, value_name = "URL", value_parser = parse_url)]
    pub server: Option<Url>,
    /// A folder or a bucket, used without any server
    #[arg(long, value_name = "FOLDER|URL")]
    pub store: Option<Location>,
}

#[derive(Args)]
pub struct ImportArgs {
    /// pprof files, gzipped or not; a folder of them; or - for standard input
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub params: FileParams,
    #[command(flatten)]
    pub source: Source,
}

#[derive(Args)]
pub struct FlamegraphArgs {
    #[command(flatten)]
    pub tree: TreeParams,
    #[command(flatten)]
    pub flame: FlameParams,
    /// folded and pprof are always whole, and dot is the call graph; by default the output's
    /// extension, or svg
    #[arg(long)]
    pub format: Option<FlameFormat>,
    /// Write to this file and not to standard output
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub source: Source,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum RowsFormat {
    Table,
    Csv,
    Json,
}

#[derive(Args)]
pub struct TopArgs {
    #[command(flatten)]
    pub tree: TreeParams,
    #[command(flatten)]
    pub table: TableParams,
    #[arg(long, default_value = "table")]
    pub format: RowsFormat,
    #[command(flatten)]
    pub source: Source,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum DiffOutput {
    Table,
    Csv,
    Json,
    Svg,
}

#[derive(Args)]
pub struct DiffArgs {
    #[command(flatten)]
    pub tree: TreeParams,
    #[command(flatten)]
    pub base: BaseParams,
    #[command(flatten)]
    pub table: TableParams,
    #[command(flatten)]
    pub flame: FlameParams,
    /// svg is a flame graph, which --invert and --max-nodes shape; by default the output's
    /// extension, or table
    #[arg(long)]
    pub format: Option<DiffOutput>,
    /// Write to this file and not to standard output
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub source: Source,
}

#[derive(Args)]
pub struct SqlArgs {
    /// One statement, or - to read it from standard input
    #[arg(value_name = "SQL")]
    pub statement: String,
    #[arg(long, default_value = "table")]
    pub format: RowsFormat,
    #[command(flatten)]
    pub source: Source,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum StatusFormat {
    Table,
    Json,
}

#[derive(Args)]
pub struct StatusArgs {
    #[arg(long, default_value = "table")]
    pub format: StatusFormat,
    #[command(flatten)]
    pub source: Source,
}

impl Command {
    pub fn is_server(&self) -> bool {
        matches!(self, Self::Serve(_) | Self::Receiver(_) | Self::Ingester(_) | Self::Query(_))
    }

    /// `--store` on the command line beats a server from a variable or a file.
    pub fn with_flags_first(mut self, matches: &ArgMatches) -> anyhow::Result<Self> {
        let (Self::Import(ImportArgs { source, .. })
        | Self::Flamegraph(FlamegraphArgs { source, .. })
        | Self::Top(TopArgs { source, .. })
        | Self::Diff(DiffArgs { source, .. })
        | Self::Sql(SqlArgs { source, .. })
        | Self::Status(StatusArgs { source, .. })) = &mut self
        else {
            return Ok(self);
        };
        let is_flag = |id| {
            matches.subcommand().and_then(|(_, own)| own.value_source(id))
                == Some(ValueSource::CommandLine)
        };
        if is_flag("store") {
            anyhow::ensure!(!is_flag("server"), "give --server or --store, not both");
            source.server = None;
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_two_flags_collide() {
        super::Command::command().debug_assert();
    }
}
