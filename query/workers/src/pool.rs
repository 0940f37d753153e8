//! Finds workers by list or DNS, and keeps track of those that answer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use async_trait::async_trait;
use datafusion_distributed::{ChannelResolver, GetWorkerInfoRequest};
use flamelake_api::QueryError;
use flamelake_engine::spread::{WorkerOptions, WorkerPool, WorkerSet};
use flamelake_engine::{Engine, query_error};
use flamelake_store::symbols::SymbolSet;
use futures::future::join_all;
use url::{Host, Url};

use crate::RELEASE;
use crate::channels::{Channels, PATIENCE, worker_error};
use crate::worker_set::{self, Planner, QueryWorkers};

const LOOK_EVERY: Duration = Duration::from_secs(5);
const MAX_WORKERS: usize = 256;

/// Has the engine spread large queries over these. They are watched until it is dropped.
pub fn with_workers(engine: Engine, options: WorkerOptions) -> Result<Engine, QueryError> {
    let WorkerOptions { urls: given, token, spread_above } = options;
    if given.is_empty() {
        return Ok(engine);
    }
    let channels = Channels::new(token.as_ref())?;
    let session = worker_set::session(engine.session(), channels.clone()).map_err(query_error)?;
    let planner = Arc::new(Planner { spread_above, session, scope: engine.bare_scope() });
    let workers = Arc::new(Workers { given, channels, planner, known: Mutex::default() });
    tokio::spawn(Workers::watch(Arc::downgrade(&workers)));
    Ok(engine.with_workers(workers))
}

struct Workers {
    given: Vec<Url>,
    channels: Channels,
    planner: Arc<Planner>,
    /// Each worker or name, with why it cannot be used.
    known: Mutex<BTreeMap<Url, Option<String>>>,
}

#[async_trait]
impl WorkerPool for Workers {
    fn usable(&self) -> Vec<Url> {
        let known = self.known();
        known.iter().filter(|(_, fault)| fault.is_none()).map(|(url, _)| url.clone()).collect()
    }

    fn assume_usable(&self, urls: Vec<Url>) {
        *self.known() = urls.into_iter().map(|url| (url, None)).collect();
    }

    fn for_query(self: Arc<Self>, symbols: SymbolSet) -> Option<Arc<dyn WorkerSet>> {
        let (urls, planner) = (self.usable(), self.planner.clone());
        (urls.len() > 1).then(|| Arc::new(QueryWorkers::new(self, planner, urls, symbols)) as _)
    }

    async fn look_again(&self) {
        self.look().await;
    }
}

impl Workers {
    async fn watch(workers: Weak<Self>) {
        while let Some(workers) = workers.upgrade() {
            workers.look().await;
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    fn known(&self) -> MutexGuard<'_, BTreeMap<Url, Option<String>>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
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
        match answer.map_err(|error| worker_error(error).to_string())?.version {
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
