//! The flags of the commands that put profiles in, or take them out.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Args;
use flamelake_receiver::{DeleteRequest, DryRun, FileParams};

use super::common::{ReportFormat, ServerOrStore, StoreArg, address};
use super::native::SourceArgs;
use crate::access::AccessArgs;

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
    pub source: ServerOrStore,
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
    pub source: ServerOrStore,
}

#[derive(Args)]
pub struct OpenArgs {
    #[command(flatten)]
    pub files: Files,
    #[command(flatten)]
    pub viewer: Viewer,
}

/// The UI over a store that goes when the command ends.
#[derive(Args)]
pub struct Viewer {
    /// Where to serve the UI; by default a free port on this machine
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = address)]
    pub listen: SocketAddr,
    /// Only print the URL
    #[arg(long)]
    pub no_browser: bool,
    #[command(flatten)]
    pub sources: SourceArgs,
    #[command(flatten)]
    pub access: AccessArgs,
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
