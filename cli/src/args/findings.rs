//! The command line of `changes`, `onsets`, `leaks`, `outliers` and `pin`.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};
use flamelake_api::params::{
    BaseParams, FilterParams, FindingParams, HideParams, OnsetParams, SelectionParams,
};
use flamelake_receiver::PinRequest;

use super::common::{ReportFormat, ServerOrStore};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum FindingsFormat {
    Table,
    Markdown,
    Csv,
    Json,
}

#[derive(Args)]
pub struct FindingsArgs {
    #[command(flatten)]
    pub selection: SelectionParams,
    #[command(flatten)]
    pub filter: FilterParams,
    #[command(flatten)]
    pub hidden: HideParams,
    #[command(flatten)]
    pub finding: FindingParams,
    #[arg(long, default_value = "table")]
    pub format: FindingsFormat,
    #[command(flatten)]
    pub source: ServerOrStore,
}

#[derive(Args)]
pub struct ChangesArgs {
    #[command(flatten)]
    pub common: FindingsArgs,
    #[command(flatten)]
    pub base: BaseParams,
    #[command(flatten)]
    pub files: FileSides,
}

#[derive(Args)]
pub struct OnsetsArgs {
    #[command(flatten)]
    pub common: FindingsArgs,
    #[command(flatten)]
    pub onset: OnsetParams,
}

/// Two sets of files, in place of a store.
#[derive(Default, Args)]
pub struct FileSides {
    /// Compare these profiles, zips or folders, and use no store; each profile is one run.
    /// With the output of go test -bench among them, compare the cost of an operation
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "base_files", conflicts_with_all = ["select", "base_select"])]
    pub files: Vec<PathBuf>,
    /// With these as the baseline
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "files")]
    pub base_files: Vec<PathBuf>,
}

#[derive(Args)]
pub struct PinArgs {
    #[command(subcommand)]
    pub action: Option<PinAction>,
    #[command(flatten)]
    pub request: PinRequest,
    #[arg(long, default_value = "table", global = true)]
    pub format: ReportFormat,
    #[command(flatten)]
    pub source: ServerOrStore,
}

#[derive(Subcommand)]
pub enum PinAction {
    /// List the pins
    List,
    /// Delete one. Its profiles that are past the retention go too
    Delete { id: String },
}
