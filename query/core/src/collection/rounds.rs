//! The rounds of continuous profiling. Nothing stores them: they are gathered from their profiles.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use flamelake_api::QueryError;
use flamelake_api::pick::Pick;
use flamelake_api::rounds::{RoundDetail, RoundList, RoundSummary, Which};
use flamelake_api::tasks::{GroupState, Tally};
use flamelake_model::fleet::TargetId;
use flamelake_model::record::Round;
use flamelake_model::{Endpoint, Hour, TimeRange, UnixNanos};
use flamelake_render::units;
use flamelake_store::block::{BlockMeta, Keep, ProfileRow};
use flamelake_store::tasks::{self, RowsByTask};
use foldhash::HashMap;

use crate::Snapshot;

const MAX_ROUNDS: usize = 20_000;
const MAX_TASKS: usize = 100_000;
/// From a reply to its commit.
const DELIVERY_TIME: Duration = Duration::from_secs(5);
/// The longest interval.
const DAY: Duration = Duration::from_secs(86_400);

/// Hands each round that starts within `range` to `visit`, newest first. Only an hour's rows are
/// held at a time.
async fn scan(
    snapshot: &Snapshot,
    range: TimeRange,
    pick: &Pick,
    mut visit: impl FnMut(RoundSummary, RowsByTask<'_>) -> ControlFlow<()>,
) -> Result<(), QueryError> {
    // A round's profiles start after it does, by less than a snapshot holds.
    let may_hold = |block: &&Arc<BlockMeta>| {
        block.keep == Keep::Rolling
            && block.services().any(|service| pick.has_service(service))
            && range.start() <= block.newest
            && block.oldest - block.hold() < range.end()
    };
    let mut hours: BTreeMap<Hour, Vec<Arc<BlockMeta>>> = BTreeMap::new();
    for block in snapshot.list_blocks(range).await?.blocks().filter(may_hold) {
        hours.entry(block.hour()).or_default().push(block.clone());
    }
    let mut open: BTreeMap<UnixNanos, Vec<ProfileRow>> = BTreeMap::new();
    let mut progress = Progress::new(snapshot, pick);
    while let Some((hour, blocks)) = hours.pop_last() {
        for table in snapshot.store.blocks.profiles_of(&blocks).await? {
            for row in &table.rows {
                let Some((round, kind)) = row.header.round.zip(row.header.endpoint) else {
                    continue;
                };
                progress.note(row, round, kind);
                if range.contains(round.start) && pick.has(&row.header.origin, kind) {
                    open.entry(round.start).or_default().push(row.clone());
                }
            }
        }
        let whole_from = if hours.is_empty() { UnixNanos::MIN } else { hour.start() };
        for (start, rows) in open.split_off(&whole_from).into_iter().rev() {
            let tasks = tasks::by_task(rows.iter());
            let summary = summarize(start, &rows, &tasks, &progress);
            if visit(summary, tasks).is_break() {
                return Ok(());
            }
        }
    }
    Ok(())
}

/// When a round is over at the latest. A target that hangs is heard of only after its timeout.
fn over_at(start: UnixNanos, interval: Duration, timeout: Duration) -> UnixNanos {
    start + interval * 2 + timeout + DELIVERY_TIME
}

/// How far each target has got, in the rounds that may still be running.
struct Progress {
    now: UnixNanos,
    timeout: Duration,
    /// The last round in which it was asked for CPU, which comes last.
    reached: HashMap<TargetId, UnixNanos>,
    scheduled: Vec<TargetId>,
}

impl Progress {
    fn new(snapshot: &Snapshot, pick: &Pick) -> Self {
        let mut targets = snapshot.catalog.targets(|agent| !agent.is_silent(snapshot.now));
        targets.retain(|_, (target, _)| target.is_scheduled() && pick.has_target(&target.origin()));
        let (now, timeout) = (snapshot.now, snapshot.catalog.settings().timeout());
        Self { now, timeout, reached: HashMap::default(), scheduled: targets.into_keys().collect() }
    }

    fn note(&mut self, row: &ProfileRow, Round { start, interval }: Round, kind: Endpoint) {
        if kind == Endpoint::Cpu && self.now < over_at(start, interval, self.timeout) {
            let reached = self.reached.entry(TargetId::of(&row.header.origin)).or_insert(start);
            *reached = start.max(*reached);
        }
    }

    fn is_running(&self, start: UnixNanos, interval: Duration, tasks: &RowsByTask<'_>) -> bool {
        let mut awaited = tasks.keys().map(|(target, _)| target).chain(&self.scheduled);
        self.now < over_at(start, interval, self.timeout)
            && awaited.any(|target| self.reached.get(target).is_none_or(|round| *round <= start))
    }
}

fn summarize(
    start: UnixNanos,
    rows: &[ProfileRow],
    tasks: &RowsByTask<'_>,
    progress: &Progress,
) -> RoundSummary {
    let interval = rows.iter().filter_map(|row| Some(row.header.round?.interval)).max();
    let interval = interval.unwrap_or_default();
    let cpu = rows.iter().filter(|row| row.header.endpoint == Some(Endpoint::Cpu));
    let mut durations: Vec<_> =
        cpu.filter(|row| row.header.status.is_ok()).map(|r| r.duration).collect();
    durations.sort();
    let tally = Tally::of(tasks.values().map(|rows| tasks::outcome(rows).0));

    let is_running = progress.is_running(start, interval, tasks);
    RoundSummary {
        round: start.seconds(),
        time: start,
        interval_seconds: interval.as_secs(),
        duration_seconds: durations
            .get(durations.len() / 2)
            .map(|median| median.as_secs_f64().round() as u64),
        state: if is_running { GroupState::Running } else { tally.state() },
        instances: tasks::instances(tasks.keys().map(|(target, _)| target)),
        tally,
    }
}

fn with_tasks(summary: RoundSummary, tasks: RowsByTask<'_>) -> RoundDetail {
    let tasks = tasks.into_iter().map(|((target, kind), rows)| tasks::task(target, kind, &rows));
    RoundDetail { summary, tasks: tasks.collect() }
}

fn proceed(go_on: bool) -> ControlFlow<()> {
    if go_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
}

pub async fn list(
    snapshot: &Snapshot,
    range: TimeRange,
    pick: &Pick,
    limit: usize,
) -> Result<RoundList, QueryError> {
    let mut list = RoundList { rounds: Vec::new(), more: false };
    scan(snapshot, range, pick, |summary, _| {
        list.more = list.rounds.len() == limit.min(MAX_ROUNDS);
        list.rounds.extend((!list.more).then_some(summary));
        proceed(!list.more)
    })
    .await?;
    Ok(list)
}

pub async fn details(
    snapshot: &Snapshot,
    range: TimeRange,
    pick: &Pick,
    limit: usize,
) -> Result<Vec<RoundDetail>, QueryError> {
    let (mut rounds, mut count) = (Vec::new(), 0);
    scan(snapshot, range, pick, |summary, tasks| {
        count += tasks.len();
        rounds.push(with_tasks(summary, tasks));
        proceed(rounds.len() < limit && count <= MAX_TASKS)
    })
    .await?;
    if count > MAX_TASKS {
        let message =
            format!("these rounds hold over {MAX_TASKS} profiles; choose fewer, or less time");
        return Err(QueryError::TooLarge(message));
    }
    Ok(rounds)
}

pub async fn detail(
    snapshot: &Snapshot,
    which: Which,
    pick: &Pick,
) -> Result<RoundDetail, QueryError> {
    let range = match which {
        Which::Last => TimeRange::ALL,
        Which::At(time) => {
            TimeRange::between(Some(time - DAY), Some(time + Duration::from_nanos(1)))?
        }
    };
    let mut found: Option<RoundDetail> = None;
    scan(snapshot, range, pick, |summary, tasks| {
        let looks_further = matches!(which, Which::Last) && summary.state == GroupState::Running;
        if found.is_none() || !looks_further {
            found = Some(with_tasks(summary, tasks));
        }
        proceed(looks_further)
    })
    .await?;
    let missing =
        |when: String| QueryError::NotFound(format!("no round that matches is stored{when}"));
    match which {
        Which::Last => found.ok_or_else(|| missing(String::new())),
        Which::At(time) => found
            .filter(|RoundDetail { summary, .. }| {
                time.since(summary.time).as_secs() < summary.interval_seconds
            })
            .ok_or_else(|| missing(format!(" for {}", units::time(time)))),
    }
}
