//! The flags of the commands for native code.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use flamelake_agent::parse_url;
use flamelake_api::params::SelectionParams;
use flamelake_model::labels::parse_pair;
use flamelake_server::SourceFolder;
use url::Url;

use super::common::{ReportFormat, ServerOrStore};
use super::files::Viewer;

#[derive(Args)]
pub struct RecordArgs {
    /// The program to run, and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
    /// Samples for each second of CPU time
    #[arg(long, value_name = "HZ", default_value = "999", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub rate: u32,
    /// By default the program's name
    #[arg(long, value_name = "NAME")]
    pub service: Option<String>,
    /// Such as version=1.4 (repeatable)
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_pair)]
    pub label: Vec<(String, String)>,
    #[command(flatten)]
    pub source: ServerOrStore,
    #[command(flatten)]
    pub viewer: Viewer,
}

#[derive(Args)]
pub struct SymbolsArgs {
    #[command(subcommand)]
    pub action: SymbolsAction,
    #[arg(long, default_value = "table", global = true)]
    pub format: ReportFormat,
    #[command(flatten)]
    pub source: ServerOrStore,
}

#[derive(Subcommand)]
pub enum SymbolsAction {
    /// Name the frames of these binaries, in stored profiles too
    Upload {
        /// Programs, libraries or debug files, or folders of them
        #[arg(value_name = "FILE|DIR", required = true)]
        paths: Vec<PathBuf>,
    },
    /// List the stored symbols
    List,
    /// List the binaries with the most time that has no name
    Missing(SelectionParams),
    /// Delete the symbols of a binary
    Delete {
        /// As the list shows it
        #[arg(value_name = "BUILD_ID")]
        id: String,
    },
}

#[derive(Args, Default)]
pub struct DebuginfodArg {
    /// A debuginfod server to ask for symbols and source code; it learns which builds you run (repeatable)
    #[arg(long, value_name = "URL", value_parser = parse_url)]
    pub debuginfod: Vec<Url>,
}

#[derive(Args, Default)]
pub struct SourceArgs {
    /// A folder or git checkout whose code everyone with the read token may see (repeatable)
    #[arg(long = "source", value_name = "[SERVICE=]FOLDER")]
    pub source_folders: Vec<SourceFolder>,
    #[command(flatten)]
    pub debuginfod: DebuginfodArg,
}
