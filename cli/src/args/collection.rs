//! The command line of `capture`, `rounds`, `targets` and `settings`.

use std::path::PathBuf;

use bytesize::ByteSize;
use clap::{Args, Subcommand};
use flamelake_agent::ScheduleArgs;
use flamelake_api::pick::PickParams;
use flamelake_model::settings::SettingsChange;
use flamelake_model::time::{parse_duration, parse_seconds};
use flamelake_server::{FileFormat, LimitParams, RangeParams};

use super::common::{ReportFormat, ServerOrStore};

#[derive(Args)]
pub struct CaptureArgs {
    #[command(subcommand)]
    pub action: Option<CaptureAction>,
    #[command(flatten)]
    pub start: StartArgs,
    #[arg(long, default_value = "table", global = true)]
    pub format: ReportFormat,
    #[command(flatten)]
    pub source: ServerOrStore,
}

#[derive(Args)]
pub struct StartArgs {
    #[command(flatten)]
    pub pick: PickParams,
    /// For how long, up to 5m [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = parse_seconds)]
    pub duration: Option<u64>,
    /// Take each goroutine's state and wait too. This stops the target for a moment, so it asks first
    #[arg(long)]
    pub goroutine_dump: bool,
    /// Do not ask
    #[arg(long, short)]
    pub yes: bool,
    /// Print the capture's id, and do not wait for it
    #[arg(long, short, conflicts_with = "output")]
    pub detach: bool,
    /// Once it is over, save its files to this zip archive
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum CaptureAction {
    /// List captures, newest first
    List(ListArgs),
    /// Show a capture's state, by instance and kind
    Show {
        #[command(flatten)]
        one: One,
        /// Wait until it is over
        #[arg(long)]
        wait: bool,
    },
    /// Show one profile as a flame graph, a call graph or text
    View(ViewArgs),
    /// Save all its files as a zip archive, or one of them
    Download(DownloadArgs),
    /// Stop a capture. What has finished stays
    Cancel {
        /// Its id, or last
        id: String,
    },
    /// Delete captures and their files
    Delete {
        /// Their ids, or last
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
}

#[derive(Args)]
pub struct ListArgs {
    #[command(flatten)]
    pub range: RangeParams,
    #[command(flatten)]
    pub limit: LimitParams,
}

/// One capture or round, or a part of it.
#[derive(Args)]
pub struct One {
    /// A capture's id; or a round's second, or any time within it [default: last]
    #[arg(value_name = "WHICH")]
    pub which: Option<String>,
    #[command(flatten)]
    pub pick: PickParams,
}

#[derive(Args)]
pub struct ViewArgs {
    #[command(flatten)]
    pub one: One,
    /// By default the output's extension, or text
    #[arg(long = "as", value_name = "FORM")]
    pub form: Option<FileFormat>,
    /// Among the kind's types, such as alloc_space for heap
    #[arg(long = "type", value_name = "TYPE")]
    pub type_name: Option<String>,
    /// Write to this file and not to standard output
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

#[derive(Args)]
pub struct DownloadArgs {
    #[command(flatten)]
    pub one: One,
    /// Where to, or - for standard output; by default a file in this folder. One --instance and one
    /// --kind give the bare file, unless this ends in .zip
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

#[derive(Args)]
pub struct RoundsArgs {
    #[command(subcommand)]
    pub action: Option<RoundAction>,
    #[command(flatten)]
    pub list: ListArgs,
    #[command(flatten)]
    pub pick: PickParams,
    #[arg(long, default_value = "table", global = true)]
    pub format: ReportFormat,
    #[command(flatten)]
    pub source: ServerOrStore,
}

#[derive(Subcommand)]
pub enum RoundAction {
    /// Show a round's state, by instance and kind
    Show(One),
    /// Show one profile as a flame graph, a call graph or text
    View(ViewArgs),
    /// Save a round, or those from --from to --to, as a zip archive; or one profile
    Download {
        #[command(flatten)]
        download: DownloadArgs,
        #[command(flatten)]
        range: RangeParams,
    },
}

#[derive(Args)]
pub struct TargetsArgs {
    #[command(flatten)]
    pub pick: PickParams,
    #[arg(long, default_value = "table")]
    pub format: ReportFormat,
    #[command(flatten)]
    pub source: ServerOrStore,
}

#[derive(Args)]
pub struct SettingsArgs {
    /// Start continuous profiling
    #[arg(long, conflicts_with = "disable")]
    pub enable: bool,
    /// Stop it. Its history stays until that expires
    #[arg(long)]
    pub disable: bool,
    /// Do not ask before a change that deletes profiles
    #[arg(long, short)]
    pub yes: bool,
    #[arg(long, default_value = "table")]
    pub format: ReportFormat,
    #[command(flatten)]
    pub source: ServerOrStore,
    #[command(flatten)]
    pub values: SettingValues,
}

/// The settings that `serve` takes as flags too.
#[derive(Args, Default)]
pub struct SettingValues {
    #[command(flatten)]
    pub schedule: ScheduleArgs,
    /// How long scheduled and pushed profiles stay; captures and imports do not expire [default: 3d]
    #[arg(long, value_name = "TIME", value_parser = seconds_with_unit)]
    pub retention: Option<u64>,
    /// How long their hourly sums stay, as history; 0s for none [default: 400d]
    #[arg(long, value_name = "TIME", value_parser = seconds_with_unit)]
    pub history: Option<u64>,
    /// The most that the store may hold, 0 for no limit; the oldest data goes first [default: 10GiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub budget: Option<u64>,
    /// How long a scheduled profile's own bytes are kept, besides its samples [default: 0]
    #[arg(long, value_name = "TIME", value_parser = seconds_with_unit)]
    pub keep_originals: Option<u64>,
}

/// A bare `3` may mean days, and as seconds it would delete everything.
fn seconds_with_unit(text: &str) -> Result<u64, String> {
    parse_duration(text).map(|time| time.as_secs()).map_err(|error| error.to_string())
}

pub(super) fn size(text: &str) -> Result<u64, String> {
    let size = text.trim().parse::<ByteSize>();
    size.map(|size| size.as_u64()).map_err(|_| "write a size such as 500MB or 20GiB".to_owned())
}

impl SettingValues {
    pub fn change(&self) -> SettingsChange {
        SettingsChange {
            retention_seconds: self.retention,
            history_seconds: self.history,
            budget_bytes: self.budget,
            keep_originals_seconds: self.keep_originals,
            ..self.schedule.change()
        }
    }
}

impl SettingsArgs {
    /// A server's variables and configuration file are often at hand too. Looking at the settings
    /// must not write those back.
    pub fn keep_only(&mut self, is_flag: impl Fn(&str) -> bool) {
        fn keep<T: Default>(value: &mut T, is_flag: bool) {
            if !is_flag {
                *value = T::default();
            }
        }
        let SettingValues { schedule, retention, history, budget, keep_originals } =
            &mut self.values;
        let ScheduleArgs { interval, duration, timeout, tiflash, exclude } = schedule;
        keep(&mut self.enable, is_flag("enable"));
        keep(&mut self.disable, is_flag("disable"));
        keep(interval, is_flag("interval"));
        keep(duration, is_flag("duration"));
        keep(timeout, is_flag("timeout"));
        keep(tiflash, is_flag("tiflash"));
        keep(exclude, is_flag("exclude"));
        keep(retention, is_flag("retention"));
        keep(history, is_flag("history"));
        keep(budget, is_flag("budget"));
        keep(keep_originals, is_flag("keep_originals"));
    }
}
