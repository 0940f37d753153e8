//! One target's life: its rounds, and the captures that take their place.
//!
//! One task does both, so they never overlap.

mod capture;
mod round;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use flamelake_model::capture::{CaptureOrder, Duty};
use flamelake_model::fleet::{Capturing, Presence, TargetId};
use flamelake_model::record::Round;
use flamelake_model::settings::Settings;
use flamelake_model::time::Clock;
use flamelake_model::{Endpoint, Status, UnixNanos};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::backoff::Backoff;
use crate::delivery::Outbox;
use crate::fetch::Failure;
use crate::probe::{Probe, Reply};
use crate::records::{Attempt, Recorder};
use crate::schedule::{Pace, Schedule};
use crate::shard::Share;
use crate::target::Target;

/// The wall clock may jump, or the machine sleep, during a longer wait.
const LONGEST_SLEEP: Duration = Duration::from_secs(5);
/// A capture may have to wait this long.
const PRESENCE_TIMEOUT: Duration = Duration::from_secs(3);
const ORDERS_STALE_AFTER: Duration = Duration::from_millis(2500);
const ORDERS_COME_WITHIN: Duration = Duration::from_millis(1500);

/// All that a scraper is told.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Instructions {
    pub target: Target,
    pub settings: Arc<Settings>,
    /// Why the schedule leaves it alone.
    pub excluded: Option<String>,
    /// Oldest first.
    pub captures: Vec<CaptureOrder>,
    /// How many targets there are in all.
    pub fleet: usize,
    /// For a sharded agent.
    pub share: Option<Arc<Share>>,
}

impl Instructions {
    fn pace(&self) -> Pace {
        Pace { interval: self.settings.interval(), duration: self.settings.duration() }
    }

    fn has_round(&self, start: UnixNanos) -> bool {
        self.share.as_ref().is_none_or(|share| share.has(&self.target.place(), start))
    }

    fn is_scheduled(&self) -> bool {
        self.excluded.is_none()
            && !matches!(self.target.presence, Presence::Gone(_))
            && self.captures.iter().all(|order| order.duty != Duty::StandAside)
    }
}

/// What all scrapers share.
#[derive(Clone)]
pub(crate) struct ScraperContext {
    pub outbox: Outbox,
    pub clock: Clock,
    /// When the agent did.
    pub started: Instant,
    pub capturing: watch::Sender<BTreeMap<TargetId, Capturing>>,
    /// While continuous profiling is off, the targets that cannot be reached, and why.
    pub absent: watch::Sender<BTreeMap<TargetId, String>>,
    /// For a sharded agent that takes orders: when it last got them.
    pub orders_confirmed: Option<watch::Receiver<Instant>>,
}

pub(crate) struct Scraper {
    context: ScraperContext,
    instructions: watch::Receiver<Arc<Instructions>>,
    stop: CancellationToken,
    probe: Arc<Probe>,
    schedule: Schedule,
    recorder: Recorder,
    backoffs: BTreeMap<Endpoint, Backoff>,
    /// What was last logged of each endpoint.
    complaints: BTreeMap<Endpoint, String>,
    /// Newest first. An order is still listed while its results are on their way, and a receiver
    /// that lags may list it again.
    captures_begun: VecDeque<String>,
    last_round_start: Option<UnixNanos>,
    /// The first round that has no record yet, while the schedule runs without a break.
    unaccounted: Option<Round>,
    last_checked: Option<Instant>,
}

impl Scraper {
    pub fn new(
        context: ScraperContext,
        instructions: watch::Receiver<Arc<Instructions>>,
        probe: Probe,
        stop: CancellationToken,
    ) -> Self {
        let schedule = Schedule::new(&instructions.borrow().target.origin);
        let (recorder, backoffs, complaints, captures_begun) = Default::default();
        let probe = Arc::new(probe);
        Self {
            context,
            instructions,
            stop,
            probe,
            schedule,
            recorder,
            backoffs,
            complaints,
            captures_begun,
            last_round_start: None,
            unaccounted: None,
            last_checked: None,
        }
    }

    pub async fn run(mut self) {
        let mut before: Option<Arc<Instructions>> = None;
        while !self.stop.is_cancelled() {
            let instructions = self.instructions.borrow_and_update().clone();
            self.adjust(before.replace(instructions.clone()).as_deref(), &instructions);
            if let Some(order) = self.next_capture(&instructions) {
                self.capture(&instructions, order).await;
                if order.kinds.contains(&Endpoint::Cpu) {
                    let status = Status::NotApplicable("a capture took its place".to_owned());
                    self.account_for_lost_rounds(&instructions, &status);
                }
                continue;
            }
            self.check_presence(&instructions).await;
            let due = match instructions.is_scheduled() {
                true => self.schedule.take_due(self.now(), instructions.pace()),
                false => Err(LONGEST_SLEEP),
            };
            match due {
                Ok(round) => {
                    self.round_if_ours(&instructions, round).await;
                    self.unaccounted = Some(Round { start: round.start + round.interval, ..round });
                    let status =
                        Failure::not_asked("an earlier round was still waiting for it").status();
                    self.account_for_lost_rounds(&instructions, &status);
                }
                Err(wait) => tokio::select! {
                    () = tokio::time::sleep(wait.min(LONGEST_SLEEP)) => {}
                    Ok(()) = self.instructions.changed() => {}
                    () = self.stop.cancelled() => {}
                },
            }
        }
    }

    /// With the schedule off, no failed scrape would tell that a target has died.
    async fn check_presence(&mut self, Instructions { target, settings, .. }: &Instructions) {
        let mut absence = None;
        let is_wanted = || settings.own_exclusions()(&target.origin).is_none();
        if !settings.enabled && target.presence == Presence::Up && is_wanted() {
            if self.last_checked.is_some_and(|last| last.elapsed() < settings.interval()) {
                return;
            }
            self.last_checked = Some(Instant::now());
            absence = self.probe.absence(target, PRESENCE_TIMEOUT).await;
        }
        self.context.absent.send_if_modified(|all| match absence {
            Some(reason) => all.insert(target.id(), reason.clone()) != Some(reason),
            None => !all.is_empty() && all.remove(&target.id()).is_some(),
        });
    }

    async fn round_if_ours(&mut self, instructions: &Instructions, round: Round) {
        // After a pause of this process, another agent may be standing in for it.
        let confirmed = self.context.orders_confirmed.as_ref().map(|time| time.borrow().elapsed());
        if confirmed.is_some_and(|age| age > ORDERS_STALE_AFTER) {
            tokio::time::sleep(ORDERS_COME_WITHIN.min(round.interval / 2)).await;
        }
        let newest = self.instructions.borrow().clone();
        if !newest.has_round(round.start) {
            return;
        }
        // Another agent may have counted part of the increase since the last reading here.
        let last = self.last_round_start.replace(round.start);
        if newest.share.is_some() && last.is_some_and(|last| round.start > last + round.interval) {
            self.recorder.forget_counters();
        }
        self.round(instructions, round).await;
    }

    fn now(&self) -> UnixNanos {
        (self.context.clock)()
    }

    fn adjust(&mut self, before: Option<&Instructions>, instructions: &Instructions) {
        let interval = instructions.settings.interval();
        if !instructions.is_scheduled() {
            self.recorder.forget_counters();
        }
        self.unaccounted
            .take_if(|round| !instructions.is_scheduled() || round.interval != interval);
        // After standing aside there is no hurry: the other agent has kept up.
        if before.is_none() && self.context.started.elapsed() > interval {
            self.schedule.start_fairly(self.now(), instructions.pace(), instructions.fleet);
        } else if before.is_none_or(|b| {
            b.excluded != instructions.excluded || b.settings.interval() != interval
        }) {
            self.schedule.start_soon(self.now(), interval, instructions.fleet);
        }
        if before.is_some_and(|before| before.target.started != instructions.target.started) {
            self.backoffs.values_mut().for_each(Backoff::restarted);
        }
    }

    fn next_capture<'a>(&self, instructions: &'a Instructions) -> Option<&'a CaptureOrder> {
        let mut orders = instructions.captures.iter();
        orders
            .find(|order| order.duty == Duty::Take && !self.captures_begun.contains(&order.capture))
    }

    fn deliver(&mut self, attempt: Attempt<'_>, reply: Result<Reply, Failure>) {
        for record in self.recorder.record(attempt, reply) {
            self.context.outbox.send(&record);
        }
    }
}
