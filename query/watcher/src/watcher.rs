//! The role: it runs the looks as profiles come, and commits what they report.

use std::sync::Arc;
use std::time::{Duration, Instant};

use flamelake_api::QueryError;
use flamelake_model::UnixNanos;
use flamelake_model::time::Clock;
use flamelake_model::watch::{Subject, WatchChange};
use flamelake_store::catalog::{Commit, Listing, Reach, State};
use flamelake_store::{Store, StoreError};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;

use crate::{Lookout, Pace, Profiles, Report, evidence, ledger};

const LONGEST_TICK: Duration = Duration::from_secs(5);
/// Routine looks take at most this part of the time. In a larger fleet each is then further apart.
const BUSY_SHARE: f64 = 0.1;
/// They may save up this much, which is also the longest that they hold up a deploy's verdict.
const LONGEST_BURST: Duration = Duration::from_secs(20);
/// In rounds. Pinned hours grow and shrink, and the budget may change.
const TIDY_EVERY: u32 = 10;

pub struct Watcher {
    store: Arc<Store>,
    profiles: Arc<dyn Profiles>,
    clock: Clock,
    /// Without one, it follows the store's interval.
    pace: Option<Pace>,
    lookout: Lookout,
    tidied: Option<UnixNanos>,
    looks: Counter,
    failures: Counter,
    busy_seconds: Counter<f64>,
}

impl Watcher {
    pub fn new(
        store: Arc<Store>,
        profiles: Arc<dyn Profiles>,
        clock: Clock,
        pace: Option<Pace>,
    ) -> Self {
        let (looks, failures, busy_seconds) = Default::default();
        let lookout = Lookout::new(Pace::of_interval(Duration::ZERO));
        Self { store, profiles, clock, pace, lookout, tidied: None, looks, failures, busy_seconds }
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        registry.register(
            "flamelake_watcher_looks",
            "Routine looks at a service",
            self.looks.clone(),
        );
        registry.register(
            "flamelake_watcher_failures",
            "Questions and commits that failed",
            self.failures.clone(),
        );
        registry.register(
            "flamelake_watcher_busy_seconds",
            "How long the watcher has worked",
            self.busy_seconds.clone(),
        );
    }

    /// Until it is dropped, which is safe at any moment.
    pub async fn run(mut self) {
        let (mut saved, mut last) = (LONGEST_BURST.as_secs_f64(), Instant::now());
        loop {
            let started = Instant::now();
            saved = (saved + BUSY_SHARE * started.duration_since(last).as_secs_f64())
                .min(LONGEST_BURST.as_secs_f64());
            last = started;
            match self.step(Duration::from_secs_f64(saved.max(0.0))).await {
                Ok(spent) => saved -= spent.as_secs_f64(),
                Err(error) => self.note_failure("the store", &error),
            }
            self.busy_seconds.inc_by(started.elapsed().as_secs_f64());
            tokio::time::sleep(self.tick()).await;
        }
    }

    fn tick(&self) -> Duration {
        LONGEST_TICK.min(self.lookout.pace.0 / 3)
    }

    fn note_failure(&self, what: &str, error: &dyn std::fmt::Display) {
        self.failures.inc();
        tracing::warn!("cannot watch {what}: {error}");
    }

    /// Does all that is due, but starts no routine look after `allowance`. Gives the time that those took.
    pub async fn step(&mut self, allowance: Duration) -> Result<Duration, StoreError> {
        let (now, state) = ((self.clock)(), self.store.catalog.recent(self.tick() / 2).await?);
        self.lookout.pace = self.pace.unwrap_or(Pace::of_interval(state.settings().interval()));
        for (service, holding) in state.holdings() {
            let Some(newest) = holding.sampled.as_ref().map(|own| own.newest.min(now)) else {
                continue;
            };
            if self.lookout.has_news(service, newest, now)
                && let Err(error) = self.watch_deploys(service, newest).await
            {
                self.note_failure(service, &error);
            }
        }
        let started = Instant::now();
        while let Some(subject) =
            self.lookout.most_overdue().filter(|_| started.elapsed() < allowance)
        {
            self.look_at(&subject).await?;
        }
        let spent = started.elapsed();
        if self.tidied.is_none_or(|time| time + self.lookout.pace.rounds(TIDY_EVERY) <= now) {
            self.tidy(now).await?;
        }
        Ok(spent)
    }

    async fn watch_deploys(&mut self, service: &str, newest: UnixNanos) -> Result<(), QueryError> {
        let state = self.store.catalog.recent(LONGEST_TICK).await?;
        let arrivals = self.lookout.survey(&*self.profiles, service, newest, &state.watch).await?;
        if let Err(error) = self.record(&arrivals).await {
            self.lookout.forget(service);
            return Err(error.into());
        }
        let state = self.store.catalog.recent(LONGEST_TICK).await?;
        let verdicts = self.lookout.judge_deploys(&*self.profiles, service, &state.watch).await?;
        Ok(self.record(&verdicts).await?)
    }

    async fn look_at(&mut self, subject: &Subject) -> Result<(), StoreError> {
        let (state, mut reports) = (self.store.catalog.recent(LONGEST_TICK).await?, Vec::new());
        for result in self.lookout.look(&*self.profiles, subject, &state.watch).await {
            match result {
                Ok(more) => reports.extend(more),
                Err(error) => self.note_failure(&subject.title(), &error),
            }
        }
        self.looks.inc();
        self.record(&reports).await
    }

    async fn record(&mut self, reports: &[Report]) -> Result<(), StoreError> {
        if reports.is_empty() {
            return Ok(());
        }
        let (pace, mut opened) = (self.lookout.pace, Vec::new());
        self.change(|state, now| {
            let change = ledger::record(&state.watch, reports, now, pace);
            let new =
                change.findings.iter().filter(|kept| !state.watch.findings.contains_key(&kept.id));
            opened = new.map(|kept| kept.symptom.summary.clone()).collect();
            change
        })
        .await?;
        for summary in &opened {
            tracing::info!("found: {summary}");
        }
        if opened.is_empty() { Ok(()) } else { self.pin_evidence().await }
    }

    async fn change(
        &self,
        mut decide: impl FnMut(&State, UnixNanos) -> WatchChange,
    ) -> Result<(), StoreError> {
        let commit = |state: &State| {
            let now = (self.clock)();
            let watch = decide(state, now);
            (!watch.is_empty()).then(|| Commit { watch, ..Commit::new(now) })
        };
        self.store.check_catalog_is_current().await?;
        self.store.catalog.transact(commit).await.map(drop)
    }

    async fn tidy(&mut self, now: UnixNanos) -> Result<(), StoreError> {
        self.lookout.tidy(now);
        self.change(|state, now| {
            let is_stored = |subject: &Subject| state.holdings().contains_key(&subject.service);
            ledger::tidy(
                &state.watch,
                state.believed(now),
                |subject| self.lookout.watches(subject),
                is_stored,
            )
        })
        .await?;
        let state = self.store.catalog.recent(LONGEST_TICK).await?;
        if !state.watch.findings.is_empty() || state.pins.values().any(|pin| pin.is_evidence()) {
            self.pin_evidence().await?;
        }
        self.tidied = Some(now);
        Ok(())
    }

    async fn pin_evidence(&self) -> Result<(), StoreError> {
        let commit = |listing: &Listing| {
            let now = (self.clock)();
            let (pins, pins_deleted) = evidence::plan(listing, listing.believed(now));
            (!pins.is_empty() || !pins_deleted.is_empty()).then(|| Commit {
                pins,
                pins_deleted,
                ..Commit::new(now)
            })
        };
        self.store
            .catalog
            .transact_in(&Reach::blocks_in(flamelake_model::TimeRange::ALL), commit)
            .await
            .map(drop)
    }
}
