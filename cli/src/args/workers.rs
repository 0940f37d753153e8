//! The flags that name workers.

use flamelake_engine::spread::WorkerOptions;
use flamelake_model::Secret;
use flamelake_model::address::http_url;
use url::Url;

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Workers")]
pub struct WorkerArgs {
    /// A worker, as HOST:PORT or https://HOST:PORT; a name stands for all its addresses (repeatable)
    #[arg(long = "worker", value_name = "ADDR", value_parser = worker_url)]
    pub workers: Vec<Url>,
    /// The workers' token; safer as a variable
    #[arg(long, value_name = "TOKEN")]
    pub worker_token: Option<Secret>,
    /// A query that reads no more samples than this stays in this process
    #[arg(long, value_name = "N", default_value_t = 2_000_000)]
    pub spread_above: u64,
}

fn worker_url(text: &str) -> Result<Url, String> {
    let url = http_url(text, "http")?;
    url.password()
        .is_none()
        .then_some(url)
        .ok_or_else(|| "give its token as --worker-token".to_owned())
}

impl From<WorkerArgs> for WorkerOptions {
    fn from(WorkerArgs { workers, worker_token, spread_above }: WorkerArgs) -> Self {
        Self { urls: workers, token: worker_token, spread_above }
    }
}
