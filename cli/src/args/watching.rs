//! The command line of the watcher, of what it keeps, and of the tools for code review.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use flamelake_agent::parse_url;
use flamelake_api::params::SelectionParams;
use flamelake_api::watch::WatchParams;
use url::Url;

use super::common::{ReportFormat, ServerOrStore, StoreArg, address};
use super::roles::MemoryArg;
use crate::access::AccessArgs;

#[derive(Default, Args)]
#[command(next_help_heading = "Alerts")]
pub struct AlertArgs {
    /// POST each finding here as JSON, when it opens and when it is resolved (repeatable)
    #[arg(long, value_name = "URL", value_parser = parse_url)]
    pub alert_webhook: Vec<Url>,
    /// The same to a Slack incoming webhook; safer as a variable (repeatable)
    #[arg(long, value_name = "URL", value_parser = parse_url)]
    pub alert_slack: Vec<Url>,
    /// The same to an Alertmanager, such as http://10.0.0.9:9093 (repeatable)
    #[arg(long, value_name = "URL", value_parser = parse_url)]
    pub alertmanager: Vec<Url>,
    /// Where people open the web UI, for the links in alerts [default: the address of --listen]
    #[arg(long, value_name = "URL", value_parser = parse_url)]
    pub public_url: Option<Url>,
}

#[derive(Args)]
pub struct WatcherArgs {
    /// Serve /ready, /metrics and this process's own CPU profile at this address
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub listen: Option<SocketAddr>,
    #[command(flatten)]
    pub store: StoreArg,
    /// A TOML file of rules; those with a capture part start captures
    #[arg(long, value_name = "FILE")]
    pub rules: Option<PathBuf>,
    #[command(flatten)]
    pub memory: MemoryArg,
    #[command(flatten)]
    pub access: AccessArgs,
    #[command(flatten)]
    pub alerts: AlertArgs,
}

#[derive(Args)]
pub struct KeptFindingsArgs {
    #[command(subcommand)]
    pub action: Option<FindingAction>,
    #[command(flatten)]
    pub wanted: WatchParams,
    #[arg(long, default_value = "table", global = true)]
    pub format: ReportFormat,
    #[command(flatten)]
    pub source: ServerOrStore,
}

#[derive(Subcommand)]
pub enum FindingAction {
    /// Send no alert for this finding's cause, even if it goes and comes back
    Mute { id: String },
    /// Undo that
    Unmute { id: String },
}

#[derive(Args)]
pub struct DeploysArgs {
    #[command(flatten)]
    pub wanted: WatchParams,
    #[arg(long, default_value = "table")]
    pub format: ReportFormat,
    #[command(flatten)]
    pub source: ServerOrStore,
}

#[derive(Args)]
pub struct McpArgs {
    #[command(flatten)]
    pub source: ServerOrStore,
}

#[derive(Args)]
#[command(mut_arg("from", |from| from.help("The start: 1h (ago), a date, RFC 3339 or Unix time; by default 1d")))]
pub struct AnnotateArgs {
    /// The output of git diff; by default standard input
    #[arg(value_name = "FILE")]
    pub diff: Option<PathBuf>,
    #[command(flatten)]
    pub selection: SelectionParams,
    #[command(flatten)]
    pub source: ServerOrStore,
}
