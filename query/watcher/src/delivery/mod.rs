//! Tells each destination of each finding: once when it opens, and once when it is resolved.
//!
//! A watcher first commits a claim, then sends, and then commits that it has. So two watchers never
//! both send. One that is killed between the last two steps repeats a message, with the same id.

mod messages;
mod owed;

use std::sync::Arc;
use std::time::{Duration, Instant};

use flamelake_model::time::Clock;
use flamelake_model::watch::{Claim, Delivery, KeptFinding, Notice, WatchChange};
use flamelake_process::root_cause;
use flamelake_store::catalog::{Commit, State};
use flamelake_store::{Store, StoreError};
pub use messages::{Destination, Format};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;
use reqwest::StatusCode;
use serde_json::Value;
use url::Url;

const TIMEOUT: Duration = Duration::from_secs(10);
/// It outlasts a request, with room for clocks that differ and a slow store.
const CLAIM: Duration = Duration::from_secs(30);
/// The pause doubles from the first to the second while a destination fails.
const PAUSES: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(120)];
/// Alertmanager forgets its alerts when it restarts, so it is reminded this often. It does not notify again.
const REMIND_EVERY: Duration = Duration::from_secs(60);

enum Failure {
    /// It does not take this message, and may take the next.
    Refused(String),
    Away(String),
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Away(error.to_string())
    }
}

pub struct Courier {
    store: Arc<Store>,
    clock: Clock,
    client: reqwest::Client,
    destinations: Vec<Destination>,
    /// What links start with.
    public_url: Url,
    name: String,
    sent: Counter,
    failures: Counter,
}

impl Courier {
    pub fn new(
        store: Arc<Store>,
        clock: Clock,
        destinations: Vec<Destination>,
        public_url: Url,
    ) -> Result<Self, reqwest::Error> {
        // A redirect would be an address that is not from the configuration.
        let client = reqwest::Client::builder()
            .timeout(TIMEOUT)
            .redirect(reqwest::redirect::Policy::none())
            .build()?;
        let (name, (sent, failures)) = (uuid::Uuid::new_v4().to_string(), Default::default());
        Ok(Self { store, clock, client, destinations, public_url, name, sent, failures })
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        registry.register(
            "flamelake_alerts_sent",
            "Messages that a destination took",
            self.sent.clone(),
        );
        registry.register(
            "flamelake_alert_failures",
            "Attempts to send that failed",
            self.failures.clone(),
        );
    }

    /// Until it is dropped. One destination that is away holds up no other.
    pub async fn run(self) {
        futures::future::join_all(self.destinations.iter().map(|one| self.serve(one))).await;
    }

    async fn serve(&self, destination: &Destination) {
        let (mut pause, mut reminded) = (PAUSES[0], None::<Instant>);
        loop {
            let mut outcome = self.deliver(destination).await;
            if destination.format == Format::Alertmanager
                && reminded.is_none_or(|time| time.elapsed() >= REMIND_EVERY)
            {
                reminded = Some(Instant::now());
                outcome = outcome.and(self.remind(destination).await);
            }
            pause = match outcome {
                Ok(()) => PAUSES[0],
                Err(Failure::Refused(why) | Failure::Away(why)) => {
                    self.failures.inc();
                    tracing::warn!("an alert for {destination} waits: {why}");
                    (2 * pause).min(PAUSES[1])
                }
            };
            tokio::time::sleep(pause).await;
        }
    }

    async fn deliver(&self, destination: &Destination) -> Result<(), Failure> {
        let (state, key) = (self.store.catalog.recent(PAUSES[0]).await?, destination.key());
        let mut outcome = Ok(());
        for id in state.watch.findings.keys() {
            if owed::notice(&state.watch, id, &key, (self.clock)()).is_none() {
                continue;
            }
            let Some((kept, notice)) = self.claim(id, &key).await? else { continue };
            let body = destination.format.message(&kept, notice, &self.public_url, (self.clock)());
            match self.post(destination, &body).await {
                Ok(()) => self.note_sent(id, &key, notice).await?,
                Err(refused @ Failure::Refused(_)) => outcome = Err(refused),
                Err(away) => return Err(away),
            }
        }
        outcome
    }

    /// `None` if nothing is owed any more, or another watcher is sending it.
    async fn claim(
        &self,
        id: &str,
        key: &str,
    ) -> Result<Option<(Arc<KeptFinding>, Notice)>, StoreError> {
        let mut claimed = None;
        let claim = |state: &State| {
            let (now, delivery) = ((self.clock)(), owed::delivery(&state.watch, id, key));
            let held = delivery.claim.as_ref().filter(|claim| now < claim.until);
            let notice = owed::notice(&state.watch, id, key, now)
                .filter(|_| held.is_none_or(|claim| claim.watcher == self.name));
            claimed = state.watch.findings.get(id).cloned().zip(notice);
            if claimed.is_none() || held.is_some_and(|claim| now + 2 * TIMEOUT < claim.until) {
                return None;
            }
            let claim = Some(Claim { watcher: self.name.clone(), until: now + CLAIM });
            Some(self.commit(id, key, Delivery { claim, ..delivery }))
        };
        self.store.catalog.transact(claim).await?;
        Ok(claimed)
    }

    /// It waits for the store, since giving up would send the message again.
    async fn note_sent(&self, id: &str, key: &str, notice: Notice) -> Result<(), StoreError> {
        self.sent.inc();
        let note = |state: &State| {
            let sent = Delivery { sent: Some(notice), claim: None };
            state.watch.findings.contains_key(id).then(|| self.commit(id, key, sent))
        };
        loop {
            match self.store.catalog.transact(note).await {
                Err(StoreError::Unavailable(_)) => tokio::time::sleep(PAUSES[0]).await,
                done => return done.map(drop),
            }
        }
    }

    fn commit(&self, id: &str, key: &str, delivery: Delivery) -> Commit {
        let watch = WatchChange {
            deliveries: vec![(id.to_owned(), key.to_owned(), delivery)],
            ..WatchChange::default()
        };
        Commit { watch, ..Commit::new((self.clock)()) }
    }

    async fn remind(&self, destination: &Destination) -> Result<(), Failure> {
        let (state, now) = (self.store.catalog.refresh().await?, (self.clock)());
        let key = destination.key();
        let told = owed::reminders(&state.watch, &key, now);
        let alerts = Vec::from_iter(told.map(|kept| messages::alert(kept, &self.public_url, now)));
        if alerts.is_empty() { Ok(()) } else { self.post(destination, &alerts.into()).await }
    }

    async fn post(&self, destination: &Destination, body: &Value) -> Result<(), Failure> {
        let reply = self.client.post(destination.url().clone()).json(body).send().await;
        let status =
            reply.map_err(|error| Failure::Away(root_cause(&error.without_url())))?.status();
        let why = format!("it answered {status}");
        match status {
            _ if status.is_success() => Ok(()),
            StatusCode::BAD_REQUEST
            | StatusCode::PAYLOAD_TOO_LARGE
            | StatusCode::UNPROCESSABLE_ENTITY => Err(Failure::Refused(why)),
            _ => Err(Failure::Away(why)),
        }
    }
}
