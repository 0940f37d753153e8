//! Keeps one scraper running for each target, and each one briefed.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use flamelake_model::capture::{CaptureOrder, Orders};
use flamelake_model::fleet::{Presence, TargetId, TargetReport};
use flamelake_model::settings::Settings;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::client::Http;
use crate::probe::{CpuTurn, Probe};
use crate::sampling::Sampling;
use crate::scraper::{Instructions, Scraper, ScraperContext};
use crate::shard::Share;
use crate::symbols::SharedNames;
use crate::target::{Base, Target};
use crate::uploads::Uploads;

pub(crate) struct Roster {
    context: ScraperContext,
    http: Http,
    names: SharedNames,
    uploads: Uploads,
    members: BTreeMap<TargetId, Member>,
    /// By address.
    cpu_turns: BTreeMap<String, Weak<Mutex<()>>>,
    scrapers: JoinSet<()>,
    workers: Handle,
}

/// Dropping it stops its scraper, once any running request is over.
struct Member {
    instructions: watch::Sender<Arc<Instructions>>,
    _stop: DropGuard,
}

impl Roster {
    pub fn new(context: ScraperContext, http: Http, uploads: Uploads, workers: Handle) -> Self {
        let (names, members, cpu_turns, scrapers) = Default::default();
        Self { context, http, names, uploads, members, cpu_turns, scrapers, workers }
    }

    /// Until there are orders, nothing is scraped: they may say that profiling is disabled.
    pub fn update(
        &mut self,
        targets: Vec<Target>,
        settings: Settings,
        orders: Option<&Orders>,
        share: Option<Arc<Share>>,
    ) {
        let settings = Arc::new(settings);
        let exclusion = settings.exclusions();
        let mut captures: BTreeMap<&TargetId, Vec<CaptureOrder>> = BTreeMap::new();
        for order in orders.iter().flat_map(|orders| &orders.captures) {
            captures.entry(&order.target).or_default().push(order.clone());
        }
        let (mut former, fleet) = (std::mem::take(&mut self.members), targets.len());
        for target in targets {
            let id = target.id();
            let excluded = match orders {
                Some(_) => exclusion(&target.origin),
                None => Some("the agent has yet to get its orders from the receiver".to_owned()),
            };
            let captures = captures.remove(&id).unwrap_or_default();
            let instructions = Instructions {
                target,
                settings: settings.clone(),
                excluded,
                captures,
                fleet,
                share: share.clone(),
            };
            let stays = |known: &Member| {
                known.instructions.borrow().target.base == instructions.target.base
            };
            let member = match former.remove(&id).filter(stays) {
                Some(member) => member.briefed(instructions),
                None => self.hire(instructions),
            };
            self.members.insert(id, member);
        }
        for id in former.keys() {
            tracing::info!("{id} is no longer a target");
        }
        self.context.capturing.send_if_modified(|all| {
            all.retain(|id, _| self.members.contains_key(id));
            false
        });
        self.context.absent.send_if_modified(|all| {
            all.retain(|id, _| self.members.contains_key(id));
            false
        });
        self.cpu_turns.retain(|_, turn| turn.strong_count() > 0);
        while self.scrapers.try_join_next().is_some() {}
    }

    fn hire(&mut self, instructions: Instructions) -> Member {
        let target = &instructions.target;
        tracing::debug!("found {} at {}", target.id(), target.shown_url());
        // A target that left and came back may still be answering its former scraper.
        let known = self.cpu_turns.entry(target.place()).or_default();
        let turn: CpuTurn = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&turn);
        let sampling = match &target.base {
            Base::Processes(processes) => Some(Sampling::new(processes, self.uploads.clone())),
            Base::Url(_) => None,
        };
        let probe = Probe::new(self.http.clone(), turn, self.names.clone(), sampling);
        let ((instructions, briefs), stop) =
            (watch::channel(Arc::new(instructions)), CancellationToken::new());
        let scraper = Scraper::new(self.context.clone(), briefs, probe, stop.clone());
        self.scrapers.spawn_on(scraper.run(), &self.workers);
        Member { instructions, _stop: stop.drop_guard() }
    }

    pub fn report(&self) -> Vec<TargetReport> {
        let (capturing, absent) = (self.context.capturing.borrow(), self.context.absent.borrow());
        let report = |(id, member): (&TargetId, &Member)| {
            let instructions = member.instructions.borrow();
            let Instructions { target, excluded, .. } = &**instructions;
            TargetReport {
                service: id.service.clone(),
                instance: id.instance.clone(),
                labels: target.origin.labels.clone(),
                url: target.shown_url(),
                presence: absent.get(id).cloned().map_or(target.presence.clone(), Presence::Down),
                excluded: excluded.clone(),
                capturing: capturing.get(id).cloned(),
            }
        };
        self.members.iter().map(report).collect()
    }

    /// Lets running requests finish.
    pub async fn dismiss(mut self) {
        // The senders stay, or a running capture would take itself for cancelled.
        let briefs: Vec<_> = self.members.into_values().map(|member| member.instructions).collect();
        while self.scrapers.join_next().await.is_some() {}
        drop(briefs);
    }
}

impl Member {
    fn briefed(self, instructions: Instructions) -> Self {
        let before = self.instructions.borrow().clone();
        match &instructions.target.presence {
            same if *same == before.target.presence => {}
            Presence::Up => tracing::info!("{} is up again", instructions.target.id()),
            Presence::Down(why) | Presence::Gone(why) => {
                tracing::warn!("{} is down: {why}", instructions.target.id());
            }
        }
        if *before != instructions {
            self.instructions.send_replace(Arc::new(instructions));
        }
        self
    }
}
