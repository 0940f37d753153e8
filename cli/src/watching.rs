//! Wires the watcher: its looks, its alerts, and the captures that rules start.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use async_trait::async_trait;
use flamelake_analysis::Findings;
use flamelake_api::watch::Presence;
use flamelake_api::{Inquiry, QueryError};
use flamelake_engine::Engine;
use flamelake_http::Routes;
use flamelake_http::metrics::Metrics;
use flamelake_model::TimeRange;
use flamelake_process::{now, stop_signal};
use flamelake_receiver::{CaptureRequest, Control};
use flamelake_server::metrics::{Passed, Rules};
use flamelake_store::Store;
use flamelake_watcher::{Courier, Destination, Format, Pace, Profiles, Watcher};
use tokio::task::JoinSet;
use url::Url;

use crate::access::Policy;
use crate::args::{AlertArgs, WatcherArgs};
use crate::listener::Listener;
use crate::outlets::read_rules;
use crate::readiness::{Needs, Readiness};

const MAX_DESTINATIONS: usize = 16;

struct EngineProfiles(Arc<Engine>);

#[async_trait]
impl Profiles for EngineProfiles {
    async fn presences(
        &self,
        service: &str,
        window: TimeRange,
    ) -> Result<Vec<Presence>, QueryError> {
        self.0.presences(service, window).await
    }

    async fn findings(&self, inquiry: &Inquiry) -> Result<Findings, QueryError> {
        self.0.findings(inquiry).await
    }
}

pub struct Watching {
    /// With where their links lead.
    alerts: Option<(Vec<Destination>, Url)>,
    /// Without one, it follows the store's interval.
    pub pace: Option<Pace>,
}

impl Watching {
    /// `own` is this process's listener, if that serves the UI.
    pub fn new(args: AlertArgs, own: Option<&Listener>) -> anyhow::Result<Self> {
        let AlertArgs { alert_webhook, alert_slack, alertmanager, public_url } = args;
        let mut destinations = Vec::new();
        for (format, urls) in [
            (Format::Webhook, alert_webhook),
            (Format::Slack, alert_slack),
            (Format::Alertmanager, alertmanager),
        ] {
            for destination in urls.into_iter().map(|url| Destination::new(format, url)) {
                if !destinations.contains(&destination) {
                    destinations.push(destination);
                }
            }
        }
        ensure!(
            destinations.len() <= MAX_DESTINATIONS,
            "alerts go to at most {MAX_DESTINATIONS} addresses"
        );
        if destinations.is_empty() {
            return Ok(Self { alerts: None, pace: None });
        }
        let own = own.filter(|listener| !listener.address.ip().is_unspecified());
        let public_url = public_url.or_else(|| own?.url().parse().ok());
        let public_url = public_url
            .context("alerts need --public-url, where people open the web UI, for their links")?;
        Ok(Self { alerts: Some((destinations, public_url)), pace: None })
    }

    /// It runs until the set is dropped.
    pub fn start(
        self,
        store: &Arc<Store>,
        engine: &Arc<Engine>,
        rules: Arc<Rules>,
        metrics: &mut Metrics,
    ) -> anyhow::Result<JoinSet<()>> {
        let mut tasks = JoinSet::new();
        let watcher = Watcher::new(
            store.clone(),
            Arc::new(EngineProfiles(engine.clone())),
            Arc::new(now),
            self.pace,
        );
        watcher.register_metrics(&mut metrics.registry);
        tasks.spawn(watcher.run());
        if let Some((destinations, public_url)) = self.alerts {
            let courier = Courier::new(store.clone(), Arc::new(now), destinations, public_url)?;
            courier.register_metrics(&mut metrics.registry);
            tasks.spawn(courier.run());
        }
        if let Some(period) = rules.capture_period() {
            let control = Control::new(Some(store.clone()), Arc::new(now));
            tasks.spawn(start_captures(rules, period, engine.clone(), control));
        }
        Ok(tasks)
    }
}

async fn start_captures(
    rules: Arc<Rules>,
    period: Duration,
    engine: Arc<Engine>,
    control: Control,
) {
    loop {
        tokio::time::sleep(period).await;
        for Passed { rule, targets, capture } in rules.passed(&engine).await {
            let request = CaptureRequest {
                select: Some(targets.to_string()),
                kinds: capture.kinds.clone(),
                duration_seconds: Some(capture.duration_seconds),
                ..CaptureRequest::default()
            };
            match control.start_for_rule(rule, capture.cool_down, &request).await {
                Ok(None) => {}
                Ok(Some(id)) => {
                    tracing::info!("the rule {rule:?} has started the capture {id}, of {targets}")
                }
                Err(error) => tracing::warn!("the rule {rule:?} cannot capture {targets}: {error}"),
            }
        }
    }
}

pub async fn run(
    WatcherArgs { listen, store, rules, memory, access, alerts }: WatcherArgs,
) -> anyhow::Result<()> {
    let (watching, rules) = (Watching::new(alerts, None)?, read_rules(rules)?);
    let (stop, location) = (stop_signal()?, store.location());
    let store = Arc::new(Store::open_to_write(&location, now()).await?);
    let engine = Arc::new(Engine::new(store.clone(), Arc::new(now), memory.budget())?);
    let mut metrics = Metrics::default();
    engine.register_metrics(&mut metrics.registry);
    let _tasks = watching.start(&store, &engine, rules, &mut metrics)?;
    tracing::info!("watching {location}");
    let Some(address) = listen else {
        stop.cancelled().await;
        return Ok(());
    };
    let readiness = Readiness::watch(Needs { reads: Some(store), ..Needs::default() });
    let listener = Listener::bind(address, "--listen", &Arc::new(Policy::new(access)?)).await?;
    listener.serve(Routes::new(), metrics, readiness, stop).await
}
