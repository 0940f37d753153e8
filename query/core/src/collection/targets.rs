//! Each target's health: what its agent reports, beside what the store has from it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use flamelake_api::QueryError;
use flamelake_api::pick::Pick;
use flamelake_api::targets::{AgentStatus, Health, LastError, TargetList, TargetStatus};
use flamelake_model::fleet::{AgentReport, Presence, TargetId, TargetReport};
use flamelake_model::measure::longest_hold;
use flamelake_model::record::Header;
use flamelake_model::{Endpoint, Hour, Source, Status, UnixNanos};
use flamelake_render::units;
use flamelake_store::block::{BlockMeta, Keep, ProfileRow};
use flamelake_store::tasks;

use flamelake_model::TimeRange;

use crate::Snapshot;
use flamelake_store::weighing::LoadedBlocks;
use flamelake_store::weighing::processes::instance_of;

/// Errors and restarts are looked for this far back.
const ALWAYS_READ: Duration = Duration::from_secs(3600);
/// And a success this far.
const LONGEST_READ: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
struct History {
    success: Option<UnixNanos>,
    error: Option<LastError>,
    restart: Option<UnixNanos>,
    /// The last scheduled attempt at each kind, and why it failed.
    attempts: BTreeMap<Endpoint, (UnixNanos, Option<String>)>,
}

impl History {
    fn add(&mut self, kind: Endpoint, ProfileRow { header, duration, .. }: &ProfileRow) {
        // An increase is known only at its end.
        let time = if kind.is_timed() { header.time } else { header.time + *duration };
        let error = match &header.status {
            Status::Failed(message) => Some(message),
            Status::Ok | Status::NotApplicable(_) => None,
        };
        if header.status.is_ok() {
            self.success = self.success.max(Some(time));
        }
        self.restart = self.restart.max(header.restarted.then_some(time));
        if let Some(message) = error.filter(|_| self.error.as_ref().is_none_or(|e| e.time < time)) {
            self.error = Some(LastError { time, kind, message: message.clone() });
        }
        if header.source == Source::Scrape
            && self.attempts.get(&kind).is_none_or(|last| last.0 < time)
        {
            self.attempts.insert(kind, (time, error.cloned()));
        }
    }

    fn health(
        &self,
        target: &TargetReport,
        agent: &AgentReport,
        now: UnixNanos,
    ) -> (Health, Option<String>) {
        let since = now - longest_hold(Some(Duration::from_secs(agent.interval_seconds)));
        let recent = || self.attempts.iter().filter(|(_, (time, _))| *time >= since);
        // The earliest of a round's failures is the cause of the others.
        let failures =
            recent().filter_map(|(kind, (time, error))| Some((time, kind, error.as_ref()?)));
        let (health, reason) = match (&target.presence, &target.excluded, failures.min()) {
            _ if agent.is_silent(now) => (
                Health::Unknown,
                format!("its agent was last heard of at {}", units::time(agent.time)),
            ),
            (Presence::Down(why) | Presence::Gone(why), ..) => (Health::Down, why.clone()),
            (_, Some(why), _) => (Health::Paused, why.clone()),
            (.., Some((_, kind, error))) => (Health::Failing, format!("{kind}: {error}")),
            _ if recent().next().is_some() => return (Health::Up, None),
            _ => (Health::Pending, "no recent scrape is stored".to_owned()),
        };
        (health, Some(reason))
    }
}

/// Those that have pushed lately, each as it did last.
async fn senders(snapshot: &Snapshot, pick: &Pick) -> Result<Vec<TargetStatus>, QueryError> {
    let since = snapshot.now - ALWAYS_READ;
    let is_recent = |block: &&Arc<BlockMeta>| {
        block.keep == Keep::Rolling
            && block.newest >= since
            && block.services().any(|own| pick.has_service(own))
    };
    let listing = snapshot.list_blocks(TimeRange::between(Some(since), None)?).await?;
    let blocks = listing.blocks().filter(is_recent).cloned().collect();
    let loaded = LoadedBlocks::readable(&snapshot.store, blocks).await?;
    let mut last: BTreeMap<_, &Header> = BTreeMap::new();
    for (_, row) in loaded
        .rows()
        .filter(|(_, row)| row.header.source == Source::Push && row.header.time >= since)
    {
        let newest = last.entry(instance_of(row)).or_insert(&row.header);
        if newest.time < row.header.time {
            *newest = &row.header;
        }
    }
    let status = |Header { origin, time, .. }: &Header| {
        let is_silent = snapshot.now.since(*time) > longest_hold(None);
        TargetStatus {
            target: TargetId::of(origin),
            labels: origin.labels.clone(),
            pushes: true,
            url: String::new(),
            agent: String::new(),
            health: if is_silent { Health::Unknown } else { Health::Up },
            reason: is_silent
                .then(|| format!("it has pushed nothing since {}", units::time(*time))),
            last_success: Some(*time),
            last_error: None,
            last_restart: None,
        }
    };
    Ok(last.into_values().filter(|header| pick.has_target(&header.origin)).map(status).collect())
}

pub async fn list(snapshot: &Snapshot, pick: &Pick) -> Result<TargetList, QueryError> {
    let mut reported = snapshot.catalog.targets(|_| true);
    reported.retain(|_, (target, _)| pick.has_target(&target.origin()));
    let mut histories: BTreeMap<&TargetId, History> =
        reported.keys().map(|id| (id, History::default())).collect();

    let mut hours: BTreeMap<Hour, Vec<Arc<BlockMeta>>> = BTreeMap::new();
    let since = snapshot.now - LONGEST_READ;
    let listing = snapshot.list_blocks(TimeRange::between(Some(since), None)?).await?;
    let recent = listing.blocks().filter(|block| block.newest >= since);
    for block in recent.filter(|block| block.keep != Keep::Import) {
        hours.entry(block.hour()).or_default().push(block.clone());
    }
    while let Some((hour, mut blocks)) = hours.pop_last() {
        let is_recent = hour.end() > snapshot.now - ALWAYS_READ;
        let open = histories.iter().filter(|(_, history)| is_recent || history.success.is_none());
        let services: foldhash::HashSet<String> = open.map(|(id, _)| id.service.clone()).collect();
        blocks.retain(|block| block.services().any(|own| services.contains(own)));
        let tables = snapshot.store.blocks.profiles_of(&blocks).await?;
        for ((target, kind), rows) in tasks::by_task(tables.iter().flat_map(|table| &table.rows)) {
            if let Some(history) = histories.get_mut(&target) {
                rows.into_iter().for_each(|row| history.add(kind, row));
            }
        }
    }

    let senders = senders(snapshot, pick).await?;
    let targets =
        reported.iter().zip(histories.into_values()).map(|((id, (target, agent)), history)| {
            let (health, reason) = history.health(target, agent, snapshot.now);
            TargetStatus {
                target: id.clone(),
                labels: target.labels.clone(),
                pushes: false,
                url: target.url.clone(),
                agent: agent.agent.clone(),
                health,
                reason,
                last_success: history.success,
                last_error: history.error,
                last_restart: history.restart,
            }
        });
    let agents = snapshot.catalog.agents.values().map(|report| AgentStatus {
        agent: report.agent.clone(),
        last_report: report.time,
        silent: report.is_silent(snapshot.now),
        takes_orders: report.takes_orders,
        interval_seconds: report.interval_seconds,
        targets: report.targets.len() as u64,
        problems: report.problems.clone(),
        counts: report.counts,
    });
    Ok(TargetList {
        targets: targets.chain(senders).collect(),
        agents: agents.collect(),
        last_batch: snapshot.catalog.last_batch,
    })
}
