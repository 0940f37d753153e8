//! The command line.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, CommandFactory, Parser, ValueEnum};
use flamelake_agent::{SpoolSize, TargetArgs, parse_url};
use flamelake_bus::KafkaArgs;
use flamelake_engine::WorkerArgs;
use flamelake_engine::params::{BaseParams, FlameParams, GateParams, TableParams, TreeParams};
use flamelake_receiver::{DeleteRequest, DryRun, FileParams};
use flamelake_schemas::Secret;
use flamelake_schemas::address::http_url;
use flamelake_schemas::time::parse_duration;
use flamelake_server::{FlameFormat, LimitParams};
use flamelake_store::Location;
use url::Url;

use crate::access::{AccessArgs, Policy};
use crate::collection::args::{CaptureArgs, RoundsArgs, SettingValues, SettingsArgs, TargetsArgs};
use crate::findings::args::{ChangesArgs, FileSides, FindingsArgs, OnsetsArgs, PinArgs};
use crate::listener::Listener;
use crate::ngm::NgmArgs;
use crate::outlets::OutletArgs;

pub const DEFAULT_STORE: &str = "flamelake-data";
/// People get a screenful, and programs more.
pub const TABLE_ROWS: usize = 25;
pub const DEFAULT_LISTEN: &str = "127.0.0.1:4040";

/// A continuous profiler that keeps profiles as Parquet and answers in flame graphs, diffs and SQL
#[derive(Parser)]
#[command(name = "flamelake", version, max_term_width = 110)]
pub enum Command {
    /// Run everything in one process, profiling real work of its own
    Demo(DemoArgs),
    /// Run everything in one process: agent, receiver, ingester and query server
    Serve(Box<ServeArgs>),
    /// Put pushed profiles on the bus, and give agents their orders
    Receiver(ReceiverArgs),
    /// Turn the bus into Parquet, and expire what is old
    Ingester(IngesterArgs),
    /// Answer queries from the store
    Query(QueryArgs),
    /// Take a share of large queries, for query servers that name it with --worker
    Worker(WorkerRoleArgs),
    /// Store saved profiles: pprof, folded stacks, perf script, JFR, jeprof --raw, Go's text, or zips of them
    Import(ImportArgs),
    /// Look at saved profiles in the web UI, and keep nothing
    Open(OpenArgs),
    /// Draw a flame graph, or export the stacks
    Flamegraph(FlamegraphArgs),
    /// List the functions that cost most
    Top(TopArgs),
    /// List each function's difference from a baseline; or, with --fail-over, be a gate in CI
    Diff(DiffArgs),
    /// Find the functions that changed from a baseline, beyond noise and load
    Changes(ChangesArgs),
    /// Find when, within a window, functions changed
    Onsets(OnsetsArgs),
    /// Find memory and goroutines that keep rising, and what grew before a restart
    Leaks(FindingsArgs),
    /// Find the instances that are unlike their peers
    Outliers(FindingsArgs),
    /// Keep a window past the retention, with a note; or list and delete such pins
    Pin(PinArgs),
    /// Run read-only SQL over `samples` and `profiles`
    Sql(SqlArgs),
    /// Print the SQL with which DuckDB reads a store, with no server running
    Views(StoreArg),
    /// Profile instances now; or list, view, download, cancel and delete such captures
    Capture(CaptureArgs),
    /// List the rounds of continuous profiling; or show, view and download them
    Rounds(RoundsArgs),
    /// List what is being profiled, with each target's last success and last error
    Targets(TargetsArgs),
    /// Show or change continuous profiling's schedule, retention and budget
    Settings(SettingsArgs),
    /// Show what the store holds
    Status(StatusArgs),
    /// Delete an import, or the profiles that a selector matches in a window
    Delete(DeleteArgs),
    /// Read every file of a store, and name those that are damaged; or rebuild its catalog
    Check(CheckArgs),
}

/// Takes a host name too, and a bare `:PORT` for loopback.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let whole = if text.starts_with(':') { format!("127.0.0.1{text}") } else { text.to_owned() };
    // The resolver would take a number for an IP address.
    http_url(&whole, "http").map_err(|_| format!("write HOST:PORT, such as {DEFAULT_LISTEN}"))?;
    let found = whole.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| format!("write HOST:PORT, such as {DEFAULT_LISTEN}"))
}

#[derive(Args)]
pub struct Listen {
    /// Where to serve HTTP
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_LISTEN, value_parser = address)]
    pub listen: SocketAddr,
    #[command(flatten)]
    pub access: AccessArgs,
}

impl Listen {
    pub async fn bind(self) -> anyhow::Result<Listener> {
        Listener::bind(self.listen, "--listen", &Arc::new(Policy::new(self.access)?)).await
    }
}

#[derive(Args)]
pub struct StoreArg {
    /// A folder, or a bucket such as s3://profiles/prod [default: flamelake-data]
    #[arg(long, value_name = "FOLDER|URL")]
    pub store: Option<Location>,
}

impl StoreArg {
    pub fn location(&self) -> Location {
        self.store.clone().unwrap_or_else(|| Location::Folder(DEFAULT_STORE.into()))
    }
}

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
    pub workers: WorkerArgs,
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
    pub access: AccessArgs,
}

/// With neither, the default folder if there is one here, else a server at the default address.
#[derive(Args)]
pub struct Source {
    /// A running server, such as http://127.0.0.1:4040
    #[arg(long, value_name = "URL", value_parser = parse_url, global = true)]
    pub server: Option<Url>,
    /// The server's token, if it has any; safer as a variable
    #[arg(long, value_name = "TOKEN", global = true)]
    pub token: Option<Secret>,
    /// A folder or a bucket, used without any server
    #[arg(long, value_name = "FOLDER|URL", global = true)]
    pub store: Option<Location>,
}

#[derive(Args)]
pub struct Files {
    /// Profiles, gzipped or not; zips or folders of them; or - for standard input
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub params: FileParams,
}

#[derive(Args)]
pub struct ImportArgs {
    #[command(flatten)]
    pub files: Files,
    #[command(flatten)]
    pub dry_run: DryRun,
    #[command(flatten)]
    pub source: Source,
}

#[derive(Args)]
pub struct DeleteArgs {
    #[command(flatten)]
    pub request: DeleteRequest,
    /// Do not ask first
    #[arg(long, short)]
    pub yes: bool,
    #[arg(long, default_value = "table")]
    pub format: ReportFormat,
    #[command(flatten)]
    pub source: Source,
}

#[derive(Args)]
pub struct OpenArgs {
    #[command(flatten)]
    pub files: Files,
    /// Where to serve the UI; by default a free port on this machine
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = address)]
    pub listen: SocketAddr,
    /// Only print the URL
    #[arg(long)]
    pub no_browser: bool,
    #[command(flatten)]
    pub access: AccessArgs,
}

#[derive(Args)]
pub struct FlamegraphArgs {
    #[command(flatten)]
    pub tree: TreeParams,
    #[command(flatten)]
    pub flame: FlameParams,
    /// folded and pprof are always whole, and the call graph is callgraph as SVG, or dot; by default the output's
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
    /// With --fail-over
    Markdown,
}

#[derive(Args)]
pub struct DiffArgs {
    #[command(flatten)]
    pub tree: TreeParams,
    #[command(flatten)]
    pub base: BaseParams,
    #[command(flatten)]
    pub files: FileSides,
    #[command(flatten)]
    pub gate: GateParams,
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
pub enum ReportFormat {
    Table,
    Json,
}

impl ReportFormat {
    pub fn limited(self, LimitParams { limit }: LimitParams) -> LimitParams {
        LimitParams { limit: limit.or((self == Self::Table).then_some(TABLE_ROWS)) }
    }
}

#[derive(Args)]
pub struct StatusArgs {
    #[arg(long, default_value = "table")]
    pub format: ReportFormat,
    #[command(flatten)]
    pub source: Source,
}

#[derive(Args)]
pub struct CheckArgs {
    #[command(flatten)]
    pub store: StoreArg,
    /// Give up the blocks that are damaged, so that queries pass them by
    #[arg(long)]
    pub remove_damaged: bool,
    /// First make the catalog agree with the files, after a restore. Stop every writer before
    #[arg(long)]
    pub rebuild: bool,
}

impl Command {
    pub fn is_server(&self) -> bool {
        matches!(
            self,
            Self::Serve(_)
                | Self::Receiver(_)
                | Self::Ingester(_)
                | Self::Query(_)
                | Self::Worker(_)
        )
    }

    /// `--store` on the command line beats a server from a variable or a file.
    pub fn with_flags_first(mut self, matches: &ArgMatches) -> anyhow::Result<Self> {
        let Some((name, own)) = matches.subcommand() else { return Ok(self) };
        let is_flag = |id: &str| own.value_source(id) == Some(ValueSource::CommandLine);
        if let Self::Settings(args) = &mut self {
            args.keep_only(is_flag);
        }
        if let Self::Delete(DeleteArgs { request, yes, .. }) = &mut self {
            // A variable or a file that was meant for other commands must not choose what goes.
            *yes &= is_flag("yes");
            request.select = request.select.take().filter(|_| is_flag("select"));
        }
        if let Some(action) = own.subcommand_name() {
            // Such a flag would be ignored, and `capture --instance X delete last` delete them all.
            let command = Self::command();
            let mut flags =
                command.find_subcommand(name).into_iter().flat_map(|c| c.get_arguments());
            let stray = flags.find(|arg| !arg.is_global_set() && is_flag(arg.get_id().as_str()));
            if let Some(flag) = stray.and_then(|arg| arg.get_long()) {
                anyhow::bail!("--{flag} does not go before {action}; see {name} {action} --help");
            }
        }
        let (Self::Import(ImportArgs { source, .. })
        | Self::Flamegraph(FlamegraphArgs { source, .. })
        | Self::Top(TopArgs { source, .. })
        | Self::Diff(DiffArgs { source, .. })
        | Self::Changes(ChangesArgs { common: FindingsArgs { source, .. }, .. })
        | Self::Onsets(OnsetsArgs { common: FindingsArgs { source, .. }, .. })
        | Self::Leaks(FindingsArgs { source, .. })
        | Self::Outliers(FindingsArgs { source, .. })
        | Self::Pin(PinArgs { source, .. })
        | Self::Delete(DeleteArgs { source, .. })
        | Self::Sql(SqlArgs { source, .. })
        | Self::Capture(CaptureArgs { source, .. })
        | Self::Rounds(RoundsArgs { source, .. })
        | Self::Targets(TargetsArgs { source, .. })
        | Self::Settings(SettingsArgs { source, .. })
        | Self::Status(StatusArgs { source, .. })) = &mut self
        else {
            return Ok(self);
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
    use super::CommandFactory;

    #[test]
    fn no_two_flags_collide() {
        super::Command::command().debug_assert();
    }
}
