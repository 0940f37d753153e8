//! Holds all runners together to their part of the pool of memory, as the kernel counts it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use flamelake_api::QueryError;
use flamelake_engine::{Engine, MemoryBudget};
use flamelake_model::measure::BYTES;
use flamelake_render::units;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::sync::{Notify, oneshot};

use crate::runner::Runner;

/// Of the pool. A statement that runs away is stopped before it can crowd other queries out.
const MOST_BYTES: usize = 2 << 30;
/// A core fills about 20 MB in this time.
const LOOK_EVERY: Duration = Duration::from_millis(10);
const LOOK_AT_IDLE_EVERY: Duration = Duration::from_millis(200);
/// After its reply, a runner may still have a thread that is deep in a dropped part of the plan.
const SETTLES_WITHIN: Duration = Duration::from_secs(2);
const MOST_IDLE_CPU_MILLIS: u64 = 500;
const LONGEST_IDLE: Duration = Duration::from_secs(10 * 60);

/// Between the pool and the task that watches it.
#[derive(Default)]
pub struct Shared {
    runners: Mutex<Runners>,
    pub work_begun: Notify,
}

#[derive(Default)]
pub struct Runners {
    /// The one that was used last is last.
    pub idle: Vec<Idle>,
    /// Each with the way to stop its job, and to say why.
    pub busy: Vec<(u32, oneshot::Sender<QueryError>)>,
}

pub struct Idle {
    pub runner: Runner,
    pub since: Instant,
    /// Its CPU time when it was first seen idle.
    pub cpu_millis: Option<u64>,
}

impl Shared {
    pub fn runners(&self) -> MutexGuard<'_, Runners> {
        self.runners.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub async fn keep_watching(shared: Arc<Shared>, engine: Arc<Engine>) {
    shared.work_begun.notified().await;
    if let Err(error) = watch(&shared, &engine).await {
        tracing::error!(
            "the memory of SQL's processes cannot be read, so it has no limit: {error}"
        );
    }
}

async fn watch(shared: &Shared, engine: &Engine) -> Result<(), sysinfo::Error> {
    let mut system = System::new()?;
    let (pool, mut watched) = (engine.memory_pool(), Vec::new());
    let reservation = MemoryConsumer::new("SQL's processes").register(pool);
    loop {
        let pids = pids(&shared.runners());
        // With the last round's, so that it forgets those that have ended.
        watched.retain(|pid| system.process(*pid).is_some() && !pids.contains(pid));
        watched.extend(pids);
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_memory().with_cpu();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&watched), true, wanted);
        let left = engine
            .memory()
            .pool_bytes()
            .saturating_sub(pool.reserved().saturating_sub(reservation.size()));
        if enforce(&mut shared.runners(), &system, left.min(MOST_BYTES) as u64, &reservation) {
            tokio::time::sleep(LOOK_EVERY).await;
        } else if watched.is_empty() {
            shared.work_begun.notified().await;
        } else {
            let _ = tokio::time::timeout(LOOK_AT_IDLE_EVERY, shared.work_begun.notified()).await;
        }
    }
}

/// What a runner's own engine is given, so that it refuses most statements before it has to be killed.
pub fn budget_of_runner(engine: &Engine) -> MemoryBudget {
    MemoryBudget(engine.memory().pool_bytes().min(MOST_BYTES) as u64)
}

fn pids(Runners { idle, busy }: &Runners) -> Vec<Pid> {
    let all = idle.iter().map(|idle| idle.runner.pid).chain(busy.iter().map(|(pid, _)| *pid));
    all.map(Pid::from_u32).collect()
}

/// Ends the runners that must go, and reserves what those at work take. Idle ones make way for any
/// query. Says whether any may be at work.
fn enforce(
    runners: &mut Runners,
    system: &System,
    limit: u64,
    reservation: &MemoryReservation,
) -> bool {
    let process = |pid: u32| system.process(Pid::from_u32(pid));
    let memory = |pid: u32| process(pid).map_or(0, |process| process.memory());
    runners.busy.retain(|(_, stop)| !stop.is_closed());
    runners.idle.retain_mut(|idle| {
        let Some(process) = process(idle.runner.pid) else { return true };
        let at_rest = *idle.cpu_millis.get_or_insert(process.accumulated_cpu_time());
        process.accumulated_cpu_time() <= at_rest + MOST_IDLE_CPU_MILLIS
            && idle.since.elapsed() < LONGEST_IDLE
    });

    let total: u64 = pids(runners).iter().map(|pid| memory(pid.as_u32())).sum();
    if total > limit && !runners.idle.is_empty() {
        runners.idle.clear();
    } else if total > limit {
        runners.busy.sort_by_key(|(pid, _)| memory(*pid));
        if let Some((_, stop)) = runners.busy.pop() {
            let _ = stop.send(QueryError::TooLarge(format!(
                "the statement needs more memory than the {} that is left for all running SQL; \
                 filter it or add a LIMIT",
                units::amount(limit as f64, BYTES),
            )));
        }
    }
    reservation.resize(runners.busy.iter().map(|(pid, _)| memory(*pid) as usize).sum());
    !runners.busy.is_empty()
        || runners.idle.iter().any(|idle| idle.since.elapsed() < SETTLES_WITHIN)
}
