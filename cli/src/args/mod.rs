//! The command line: its commands and flags. Nothing here runs one.

mod collection;
mod common;
mod files;
mod findings;
mod native;
mod queries;
mod roles;
mod watching;
mod workers;

use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory, Parser};
pub use collection::*;
pub use common::*;
pub use files::*;
pub use findings::*;
use flamelake_engine::MemoryBudget;
pub use native::*;
pub use queries::*;
pub use roles::*;
pub use watching::*;

/// A continuous profiler that keeps profiles as Parquet and answers in flame graphs, diffs and SQL
#[derive(Parser)]
#[command(name = "flamelake", version, max_term_width = 110)]
pub enum Command {
    /// Run everything in one process, profiling real work of its own
    Demo(DemoArgs),
    /// Run everything in one process: agent, receiver, ingester, query server and watcher
    Serve(Box<ServeArgs>),
    /// Put pushed profiles on the bus, and give agents their orders
    Receiver(ReceiverArgs),
    /// Turn the bus into Parquet, and expire what is old
    Ingester(IngesterArgs),
    /// Answer queries from the store
    Query(QueryArgs),
    /// Take a share of large queries, for query servers that name it with --worker
    Worker(WorkerRoleArgs),
    /// Look for regressions all the time, and send alerts
    Watcher(WatcherArgs),
    /// Store saved profiles: pprof, folded stacks, perf.data, perf script, JFR, jeprof --raw, Go's text, or zips of them
    Import(ImportArgs),
    /// Look at saved profiles in the web UI, and keep nothing
    Open(OpenArgs),
    /// Run a command and open its flame graph; or, with --store or --server, store its profile
    Record(RecordArgs),
    /// Upload binaries to name their frames; or list and delete their symbols
    Symbols(SymbolsArgs),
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
    /// List what the watcher has found; or mute a finding
    Findings(KeptFindingsArgs),
    /// List the latest deploys, each with the watcher's verdict
    Deploys(DeploysArgs),
    /// Say, in Markdown, what the functions that a git diff touches cost
    Annotate(AnnotateArgs),
    /// Be a read-only MCP server for a coding agent, on standard input and output
    Mcp(McpArgs),
    /// Keep a window past the retention, with a note; or list and delete such pins
    Pin(PinArgs),
    /// List the labels that a selector can name, and their values
    Labels(LabelsArgs),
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

impl Command {
    pub fn memory(&self) -> MemoryBudget {
        match self {
            Self::Serve(args) => args.memory.budget(),
            Self::Query(args) => args.memory.budget(),
            Self::Worker(args) => args.memory.budget(),
            Self::Watcher(args) => args.memory.budget(),
            _ => MemoryBudget::of_machine(),
        }
    }

    pub fn is_server(&self) -> bool {
        matches!(
            self,
            Self::Serve(_)
                | Self::Receiver(_)
                | Self::Ingester(_)
                | Self::Query(_)
                | Self::Worker(_)
                | Self::Watcher(_)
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
        | Self::Findings(KeptFindingsArgs { source, .. })
        | Self::Deploys(DeploysArgs { source, .. })
        | Self::Annotate(AnnotateArgs { source, .. })
        | Self::Mcp(McpArgs { source })
        | Self::Pin(PinArgs { source, .. })
        | Self::Record(RecordArgs { source, .. })
        | Self::Symbols(SymbolsArgs { source, .. })
        | Self::Delete(DeleteArgs { source, .. })
        | Self::Labels(LabelsArgs { source, .. })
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
