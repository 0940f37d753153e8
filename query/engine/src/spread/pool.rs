//! Finds workers by list or DNS, and keeps track of those that answer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use datafusion::execution::SessionState;
use datafusion_distributed::{ChannelResolver, GetWorkerInfoRequest};
use flamelake_schemas::Secret;
use flamelake_schemas::address::http_url;
use futures::future::join_all;
use url::{Host, Url};

use super::channels::{Channels, PATIENCE};
use super::{Crew, RELEASE, crew};
use crate::{Engine, QueryError, Scope};

const LOOK_EVERY: Duration = Duration::from_secs(5);
const MAX_WORKERS: usize = 256;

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

pub struct Workers {
    given: Vec<Url>,
    channels: Channels,
    pub(super) spread_above: u64,
    pub(super) session: SessionState,
    /// For a share that the planner keeps in this process.
    pub(super) scope: Scope,
    /// Each worker or name, with why it cannot be used.
    known: Mutex<BTreeMap<Url, Option<String>>>,
}

impl Workers {
    /// `None` if there are none. They are watched until this is dropped.
    pub(crate) fn start(
        args: WorkerArgs,
        engine: &Engine,
    ) -> Result<Option<Arc<Self>>, QueryError> {
        let WorkerArgs { workers: given, worker_token, spread_above } = args;
        if given.is_empty() {
            return Ok(None);
        }
        let channels = Channels::new(worker_token.as_ref())?;
        let (session, scope) =
            (crew::session(&engine.session, channels.clone())?, engine.bare_scope());
        let workers = Arc::new(Self {
            given,
            channels,
            spread_above,
            session,
            scope,
            known: Mutex::default(),
        });
        tokio::spawn(Self::watch(Arc::downgrade(&workers)));
        Ok(Some(workers))
    }

    async fn watch(workers: Weak<Self>) {
        while let Some(workers) = workers.upgrade() {
            workers.look().await;
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    fn known(&self) -> MutexGuard<'_, BTreeMap<Url, Option<String>>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For a process that has not had the time to look.
    pub(crate) fn assume_usable(&self, urls: Vec<Url>) {
        *self.known() = urls.into_iter().map(|url| (url, None)).collect();
    }

    pub(crate) fn usable(&self) -> Vec<Url> {
        self.known()
            .iter()
            .filter(|(_, fault)| fault.is_none())
            .map(|(url, _)| url.clone())
            .collect()
    }

    /// For one query. One worker alone could do no more than this process.
    pub(crate) fn crew(self: &Arc<Self>) -> Option<Arc<Crew>> {
        let urls = self.usable();
        (urls.len() > 1).then(|| Arc::new(Crew::new(self.clone(), urls)))
    }

    /// Asks them all again, and names one of these that is gone.
    pub(super) async fn lost(&self, urls: &[Url]) -> Option<String> {
        self.look().await;
        let usable = self.usable();
        urls.iter().find(|url| !usable.contains(url)).map(|url| url.origin().ascii_serialization())
    }

    async fn look(&self) {
        let (mut urls, mut found) = (BTreeSet::new(), BTreeMap::new());
        for (given, addresses) in
            self.given.iter().zip(join_all(self.given.iter().map(resolve)).await)
        {
            match addresses {
                Ok(addresses) => urls.extend(addresses),
                Err(fault) => drop(found.insert(given.clone(), Some(fault))),
            }
        }
        let check = async |url: Url| (url.clone(), self.check(&url).await.err());
        found.extend(join_all(urls.into_iter().take(MAX_WORKERS).map(check)).await);
        let before = std::mem::replace(&mut *self.known(), found.clone());
        for (url, fault) in &found {
            let name = url.origin().ascii_serialization();
            match fault {
                _ if before.get(url).is_some_and(|known| known.is_some() == fault.is_some()) => {}
                None => tracing::info!("the worker {name} is in use"),
                Some(fault) => tracing::warn!("the worker {name} is left out: {fault}"),
            }
        }
    }

    async fn check(&self, url: &Url) -> Result<(), String> {
        let ask = async {
            self.channels
                .get_worker_client_for_url(url)
                .await?
                .get_worker_info(GetWorkerInfoRequest {})
                .await
        };
        let answer = tokio::time::timeout(PATIENCE, ask).await.map_err(|_| "it does not answer")?;
        match answer.map_err(|error| QueryError::from(error).to_string())?.version {
            version if version == RELEASE => Ok(()),
            other => Err(format!("it is release {other}, and this is {RELEASE}")),
        }
    }
}

/// In the form that [`Channels`] takes.
async fn resolve(given: &Url) -> Result<Vec<Url>, String> {
    let name = match given.host() {
        Some(Host::Ipv6(address)) => address.to_string(),
        host => host.map(|host| host.to_string()).unwrap_or_default(),
    };
    let lookup =
        tokio::net::lookup_host((name.as_str(), given.port_or_known_default().unwrap_or_default()));
    let found = tokio::time::timeout(PATIENCE, lookup).await.map_err(|_| "DNS does not answer")?;
    let mut addresses: Vec<_> = found.map_err(|error| error.to_string())?.collect();
    // With both kinds of address, each worker would count twice.
    let has_v4 = addresses.iter().any(|address| address.is_ipv4());
    addresses.retain(|address| address.is_ipv4() == has_v4);
    let url = |address| Url::parse(&format!("{}://{address}/?{name}", given.scheme())).ok();
    Ok(addresses.into_iter().filter_map(url).collect())
}
