//! One request to one target.

use std::time::Duration;

use flamelake_process::root_cause;
use flamelake_schemas::Status;
use flamelake_schemas::limits::MAX_FILE_BYTES;
use reqwest::header::CONTENT_TYPE;
use reqwest::redirect::Policy;
use reqwest::{Client, Response, StatusCode};

use crate::Target;
use crate::endpoint::Endpoint;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(10);
/// Beyond the profile's own duration, for a loaded target to resolve its symbols.
const CPU_TIMEOUT: Duration = Duration::from_secs(30);
const QUOTED_BYTES: usize = 200;

#[derive(Clone)]
pub(crate) struct Fetcher {
    client: Client,
    cpu_duration: Duration,
}

impl Fetcher {
    pub fn new(cpu_duration: Duration) -> reqwest::Result<Self> {
        let client = Client::builder()
            .user_agent(concat!("flamelake-agent/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(Policy::none())
            .no_proxy()
            .http1_only()
            // A kept connection that the target has closed would fail a scrape.
            .pool_max_idle_per_host(0)
            .build()?;
        Ok(Self { client, cpu_duration })
    }

    pub async fn fetch(&self, target: &Target, endpoint: &Endpoint) -> Result<Vec<u8>, Status> {
        let mut url = target.url(endpoint.name);
        let mut timeout = SNAPSHOT_TIMEOUT;
        if endpoint.is_cpu() {
            url.set_query(Some(&format!("seconds={}", self.cpu_duration.as_secs())));
            timeout = self.cpu_duration + CPU_TIMEOUT;
        }
        let failure = |error: reqwest::Error| {
            Status::Failed(match (error.is_connect(), error.is_timeout()) {
                (true, _) => format!("cannot connect: {}", root_cause(&error)),
                (_, true) => format!("no answer within {timeout:?}"),
                _ => format!("the request failed: {}", root_cause(&error.without_url())),
            })
        };
        // Without this header TiKV draws an SVG. It ignores Accept.
        let request = self.client.get(url).header(CONTENT_TYPE, "application/protobuf");
        let response = request.timeout(timeout).send().await.map_err(failure)?;
        let status = response.status();
        if status == StatusCode::OK {
            // One byte past the limit is enough for the decoder to refuse it.
            return body(response, MAX_FILE_BYTES + 1).await.map_err(failure);
        }
        let text = body(response, QUOTED_BYTES).await.unwrap_or_default();
        let text = String::from_utf8_lossy(&text).replace(char::is_control, " ");
        let reason = match text.trim() {
            // The start of an error page is only markup.
            text if text.is_empty() || text.starts_with('<') => format!("HTTP {status}"),
            text => format!("HTTP {status}: {text}"),
        };
        Err(match status {
            StatusCode::NOT_FOUND if !endpoint.is_cpu() => Status::NotApplicable(reason),
            _ => Status::Failed(reason),
        })
    }
}

async fn body(mut response: Response, limit: usize) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() < limit
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    body.truncate(limit);
    Ok(body)
}
