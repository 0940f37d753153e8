//! The flags of the commands that read profiles.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use flamelake_api::params::{
    BaseParams, FlameParams, GateParams, SelectionParams, TableParams, TreeParams,
};
use flamelake_server::FlameFormat;

use super::common::{ReportFormat, ServerOrStore};
use super::findings::FileSides;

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
    pub source: ServerOrStore,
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
    pub source: ServerOrStore,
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
    pub source: ServerOrStore,
}

#[derive(Args)]
pub struct SqlArgs {
    /// One statement, or - to read it from standard input
    #[arg(value_name = "SQL")]
    pub statement: String,
    #[arg(long, default_value = "table")]
    pub format: RowsFormat,
    #[command(flatten)]
    pub source: ServerOrStore,
}

#[derive(Args)]
pub struct StatusArgs {
    #[arg(long, default_value = "table")]
    pub format: ReportFormat,
    #[command(flatten)]
    pub source: ServerOrStore,
}

#[derive(Args)]
pub struct LabelsArgs {
    /// List every value of this label, one to a line
    #[arg(value_name = "LABEL")]
    pub label: Option<String>,
    #[command(flatten)]
    pub selection: SelectionParams,
    #[arg(long, default_value = "table")]
    pub format: ReportFormat,
    #[command(flatten)]
    pub source: ServerOrStore,
}
