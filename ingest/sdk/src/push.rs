//! Profiles without pause, and sends each profile to a receiver.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use flamelake_model::labels::{INSTANCE, SERVICE};
use flamelake_model::{Labels, Origin, Secret};
use reqwest::Url;
use reqwest::blocking::{Client, RequestBuilder};

use crate::Error;
use crate::profiler::profile_while;

const SEND_TIMEOUT: Duration = Duration::from_secs(5);
/// While the receiver is away, older profiles than these are dropped.
const MAX_UNSENT: usize = 30;

#[derive(Debug, Clone)]
#[must_use = "nothing is pushed until `start`"]
pub struct Push {
    receiver: String,
    labels: Labels,
    interval: Duration,
    token: Option<Secret>,
}

/// Dropping it leaves the pushing running.
#[derive(Debug)]
pub struct Pusher {
    stop: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Push {
    /// `receiver` is a URL such as `http://127.0.0.1:4040`.
    pub fn new(receiver: &str, service: &str) -> Self {
        let labels = [(SERVICE.to_owned(), service.to_owned())].into();
        Self {
            receiver: receiver.to_owned(),
            labels,
            interval: Duration::from_secs(10),
            token: None,
        }
    }

    /// Without one, the receiver takes a `pod` or `host` label, or this machine's address.
    pub fn instance(self, name: &str) -> Self {
        self.label(INSTANCE, name)
    }

    pub fn label(mut self, name: &str, value: &str) -> Self {
        self.labels.insert(name.to_owned(), value.to_owned());
        self
    }

    /// The length of each profile: 10 seconds unless set, and at least one.
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval: interval.max(Duration::from_secs(1)), ..self }
    }

    /// The receiver's write token. An empty one is none.
    pub fn token(self, token: &str) -> Self {
        Self { token: token.parse().ok(), ..self }
    }

    /// Fails only on a bad URL or label. A receiver that is away is logged with `tracing`.
    pub fn start(self) -> Result<Pusher, Error> {
        let url = self.url()?;
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let thread = thread::Builder::new().name("flamelake-sdk".to_owned());
        Ok(Pusher { stop, thread: thread.spawn(move || run(&url, &self, &stopped))? })
    }

    fn url(&self) -> Result<Url, Error> {
        Origin::from_labels(self.labels.clone(), "", "")
            .map_err(|e| Error::Invalid(e.to_string()))?;
        flamelake_model::address::http_url(&self.receiver, "http")
            .map_err(|why| Error::Invalid(format!("the receiver must be a URL: {why}")))?;
        let route = format!("{}/api/v1/push", self.receiver.trim_end_matches('/'));
        let labels = self.labels.iter().map(|(name, value)| ("label", format!("{name}={value}")));
        let url = Url::parse_with_params(&route, labels).ok();
        url.filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
            Error::Invalid("the receiver must be a URL such as http://127.0.0.1:4040".to_owned())
        })
    }
}

impl Pusher {
    /// Sends the profile under way, so that a short program loses nothing.
    pub fn stop(self) {
        self.stop.store(true, Ordering::SeqCst);
        self.thread.thread().unpark();
        let _ = self.thread.join();
    }
}

fn run(url: &Url, Push { interval, token, .. }: &Push, stop: &AtomicBool) {
    // Made on this thread, since a blocking client may not be made on an async one.
    let client = match Client::builder().timeout(SEND_TIMEOUT).build() {
        Ok(client) => client,
        Err(error) => return tracing::error!("cannot push profiles: {error}"),
    };
    let wait = || {
        let start = Instant::now();
        while !stop.load(Ordering::SeqCst) && start.elapsed() < *interval {
            thread::park_timeout(interval.saturating_sub(start.elapsed()));
        }
    };
    let post = || {
        token
            .iter()
            .fold(client.post(url.clone()), |request, token| request.bearer_auth(token.reveal()))
    };
    let mut unsent = VecDeque::new();
    while !stop.load(Ordering::SeqCst) {
        match profile_while(wait) {
            Ok(profile) => unsent.push_back(profile),
            Err(error) => {
                tracing::warn!("no profile this time: {error}");
                wait();
            }
        }
        unsent.drain(..unsent.len().saturating_sub(MAX_UNSENT));
        while unsent.front().is_some_and(|profile| is_settled(post().body(Vec::clone(profile)))) {
            unsent.pop_front();
        }
    }
}

/// `false` when the profile should be sent again. Its id keeps it from counting twice.
fn is_settled(request: RequestBuilder) -> bool {
    match request.send() {
        Ok(reply) if reply.status().is_success() => true,
        Ok(reply) => {
            let status = reply.status();
            tracing::warn!("the receiver answered {status}: {}", reply.text().unwrap_or_default());
            status.is_client_error() && status != reqwest::StatusCode::TOO_MANY_REQUESTS
        }
        Err(error) => {
            tracing::warn!("cannot reach the receiver: {}", error.without_url());
            false
        }
    }
}
