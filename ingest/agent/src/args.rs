//! The agent's flags, which `flamelake serve` shares.

use std::path::PathBuf;

use flamelake_model::labels::parse_pair;
use flamelake_model::settings::SettingsChange;
use flamelake_model::time::parse_seconds;
use url::Url;

use crate::address::{InCluster, ProcessTarget, StaticTarget, parse_url};
use crate::shard::Shard;

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Targets")]
pub struct TargetArgs {
    /// A TiDB cluster's PD, such as prod=10.0.0.1:2379; the rest is found from it (repeatable)
    #[arg(long, value_name = "[CLUSTER=]ADDR")]
    pub pd: Vec<InCluster>,
    /// A program that serves /debug/pprof, such as api=http://10.0.0.5:6060 (repeatable)
    #[arg(long = "target", value_name = "SERVICE=URL")]
    pub targets: Vec<StaticTarget>,
    /// Any program on this machine, by its name, process id or cgroup, such as db=postgres (repeatable)
    #[arg(long = "process", value_name = "SERVICE=NAME|PID|CGROUP", conflicts_with = "shard")]
    pub processes: Vec<ProcessTarget>,
    /// Upload the binaries that run on this machine, when stored profiles lack their names
    #[arg(long)]
    pub upload_symbols: bool,
    /// Files of targets in Prometheus's JSON or YAML form, read again as they change (repeatable)
    #[arg(long = "target-file", value_name = "GLOB")]
    pub target_files: Vec<String>,
    #[command(flatten)]
    pub kubernetes: KubernetesArgs,
    /// Scrape only part I of N, counted from 0, such as 2/3; I may be a StatefulSet's pod name
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
    /// A label for every target, such as region=eu (repeatable)
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = parse_pair)]
    pub labels: Vec<(String, String)>,
    #[command(flatten)]
    pub tls: TlsArgs,
    /// Register this address in PD as ng-monitoring's, so that TiDB Dashboard's pages come to it
    #[arg(long, value_name = "[CLUSTER=]ADDR")]
    pub ngm_register: Option<InCluster>,
    /// Tells this agent from others; by default the host's name and a hash of what it scrapes
    #[arg(long, value_name = "NAME")]
    pub agent_name: Option<String>,
}

impl TargetArgs {
    pub fn is_empty(&self) -> bool {
        self.pd.is_empty()
            && self.targets.is_empty()
            && self.processes.is_empty()
            && !self.upload_symbols
            && self.target_files.is_empty()
            && !self.kubernetes.kubernetes
    }
}

#[derive(Debug, Clone, Default, clap::Args)]
pub struct KubernetesArgs {
    /// Scrape the pods that have the annotation flamelake/port
    #[arg(long)]
    pub kubernetes: bool,
    /// Only those of this namespace (repeatable)
    #[arg(long, value_name = "NAME")]
    pub kubernetes_namespace: Vec<String>,
    /// Only those on this node, for a DaemonSet
    #[arg(long, value_name = "NAME")]
    pub kubernetes_node: Option<String>,
    /// The API server, such as that of kubectl proxy; by default the one that a pod is told of
    #[arg(long, value_name = "URL", value_parser = parse_url)]
    pub kubernetes_api: Option<Url>,
    /// The folder with its token and ca.crt [default: the pod's service account, if there is one]
    #[arg(long, value_name = "FOLDER")]
    pub kubernetes_account: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, clap::Args)]
pub struct SpoolSize {
    /// How much may wait on disk while the bus is away; past it the oldest is dropped. 0 for none
    #[arg(long, value_name = "SIZE", default_value = "256MiB")]
    pub spool_size: bytesize::ByteSize,
}

/// One set of files for every request to PD and to targets.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct TlsArgs {
    /// The CA that PD and the targets are checked against; with it, a bare address means https
    #[arg(long, value_name = "PEM")]
    pub cluster_ca: Option<PathBuf>,
    /// The certificate to show them
    #[arg(long, value_name = "PEM")]
    pub cluster_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "PEM")]
    pub cluster_key: Option<PathBuf>,
}

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Continuous profiling")]
pub struct ScheduleArgs {
    /// How often each target is scraped [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = parse_seconds)]
    pub interval: Option<u64>,
    /// How long each CPU profile runs [default: 10s, or the interval if that is shorter]
    #[arg(long, value_name = "TIME", value_parser = parse_seconds)]
    pub duration: Option<u64>,
    /// How long a target has to answer, beyond a CPU profile's duration [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = parse_seconds)]
    pub timeout: Option<u64>,
    /// Scrape TiFlash too. It is off, since repeated CPU profiling has been linked to TiFlash
    /// crashes and corrupt reads
    #[arg(long, value_name = "on|off", num_args = 0..=1, default_missing_value = "on",
          value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    pub tiflash: Option<bool>,
    /// Targets to leave alone, such as {instance="10.0.0.2:20160"}; '' for none (repeatable)
    #[arg(long, value_name = "SELECTOR")]
    pub exclude: Vec<String>,
}

impl ScheduleArgs {
    pub fn change(&self) -> SettingsChange {
        let selectors = self.exclude.iter().filter(|text| !text.trim().is_empty()).cloned();
        SettingsChange {
            interval_seconds: self.interval,
            duration_seconds: self.duration,
            timeout_seconds: self.timeout,
            tiflash: self.tiflash,
            exclude: (!self.exclude.is_empty()).then(|| selectors.collect()),
            ..SettingsChange::default()
        }
    }
}
