//! Ingesters, imports, deletions and queries on a faulty store and clock, through budgets, pins and
//! restores, against a ledger of what was acknowledged. A profile may be gone only if it has
//! expired, was over the budget, or was deleted by request. With history, not even expiry may take it.
//! Everything but the store and the bus is the real code.
//!
//! The seed fixes the schedule and the faults. Block ids stay random, so a failure may need a few runs.

mod migration;
mod operator;
mod world;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use bytes::Bytes;
use flamelake_bus::{Parcel, Publisher};
use flamelake_engine::Engine;
use flamelake_ingester::{Batch, Deletion, Ingester, Sealing};
use flamelake_model::time::Clock;
use flamelake_model::{Record, Source, TimeRange, UnixNanos};
use flamelake_store::catalog::{Commit, Reach};
use flamelake_store::{Objects, Store};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use world::{Bucket, Faulty, Line, MemoryBus};

use crate::support::Dice;
use crate::support::lake::{self, at, cpu, tree_params};

const HOUR: i64 = 3600;
const RETENTION: i64 = 12 * HOUR;
/// How far ahead a process's clock may be for good.
const SKEW: i64 = 20 * 60;

/// Profile `n` is the one stack `n`, with the value 1. So a count that is not 1 names its profile.
type Ids = BTreeSet<usize>;

struct Due {
    stored: Ids,
    kept: Ids,
    in_time: Ids,
    deleted: Ids,
}

enum Done {
    /// These are in the store now, or were until they expired.
    Stored(Ids),
    Imported(usize),
    Deleted(usize),
    /// A query's folded text, and the ledger as it stood before the query began.
    Seen(String, Due),
    Failed,
}

struct Process {
    line: Arc<Line>,
    ingester: Arc<Ingester>,
    job: Option<LocalBoxFuture<'static, Done>>,
}

struct Run {
    dice: Dice,
    bucket: Arc<Bucket>,
    bus: Arc<MemoryBus>,
    now: Arc<AtomicI64>,
    /// With no faults or pauses.
    store: Arc<Store>,
    profiles: Vec<Record>,
    on_the_bus: Ids,
    stored: Ids,
    /// It has no id, so only offsets keep it from counting twice.
    junk: u64,
    answers: usize,
    /// Imported or pinned, so that neither the retention nor the budget may take them.
    imported: Ids,
    pinned: Ids,
    /// Sent more than once, so that a copy may come after its deletion.
    resent: Ids,
    asked_to_import: Ids,
    asked_to_delete: Ids,
    /// Must not be seen again.
    deleted: Ids,
    /// The newest profile that the budget has taken, by the catalog's own account.
    evicted_until: Option<UnixNanos>,
    has_budget: bool,
    has_history: bool,
    /// Stored before any of its hour could expire, so that history must have it.
    in_time: Ids,
    was_restored: bool,
    /// Of the catalog alone.
    backup: Vec<(String, Bytes)>,
}

async fn folded(engine: Arc<Engine>) -> Option<String> {
    let mut query = tree_params("type=cpu").parse(false, engine.now()).unwrap();
    query.selection.hints = false;
    Some(engine.merge(&query).await.ok()?.folded().unwrap())
}

impl Run {
    async fn new(seed: u64) -> Self {
        let bucket = Arc::<Bucket>::default();
        let run = Self {
            dice: Dice(seed),
            store: Arc::new(Store::new(Objects::new(bucket.files.clone()))),
            bucket,
            bus: Arc::default(),
            now: Arc::new(AtomicI64::new(100 * HOUR)),
            profiles: Vec::new(),
            on_the_bus: Ids::new(),
            stored: Ids::new(),
            junk: 0,
            answers: 0,
            imported: Ids::new(),
            pinned: Ids::new(),
            resent: Ids::new(),
            asked_to_import: Ids::new(),
            asked_to_delete: Ids::new(),
            deleted: Ids::new(),
            evicted_until: None,
            has_budget: false,
            has_history: seed % 4 >= 2,
            in_time: Ids::new(),
            was_restored: false,
            backup: Vec::new(),
        };
        run.set_retention().await;
        run
    }

    fn now(&self) -> i64 {
        self.now.load(Ordering::SeqCst)
    }

    fn pass(&self, seconds: i64) {
        self.now.fetch_add(seconds, Ordering::SeqCst);
    }

    fn commit(&self) -> Commit {
        Commit::new(at(self.now()))
    }

    fn clock(&self, ahead: i64) -> Clock {
        let now = self.now.clone();
        Arc::new(move || at(now.load(Ordering::SeqCst) + ahead))
    }

    fn line(&mut self, fault_odds: u64) -> (Arc<Line>, Arc<Store>) {
        let line = Line::new(&self.bucket, self.dice.below(u64::MAX), fault_odds);
        (line.clone(), Arc::new(Store::new(Objects::new(Arc::new(Faulty(line))))))
    }

    fn start(&mut self, fault_odds: u64) -> Process {
        let ((line, store), ahead) =
            (self.line(fault_odds), self.dice.pick(&[0, 0, 0, SKEW, -SKEW, -3 * HOUR]));
        Process { line, ingester: Arc::new(Ingester::new(store, self.clock(ahead))), job: None }
    }

    fn healthy(&self) -> Ingester {
        Ingester::new(self.store.clone(), self.clock(0))
    }

    /// A new one, perhaps late, or an old one again.
    fn any_profile(&mut self) -> usize {
        let count = self.profiles.len();
        if count > 0 && self.dice.below(3) == 0 {
            let old = self.dice.below(count as u64) as usize;
            if !self.asked_to_delete.contains(&old) {
                self.resent.insert(old);
                return old;
            }
        }
        let second = self.now() - self.dice.pick(&[0, 0, 0, HOUR, RETENTION - HOUR]);
        let labels =
            self.dice.pick(&["service=db", "service=api instance=a", "service=api instance=b"]);
        self.profiles.push(cpu(labels, second, &format!("{count} 1")).record());
        count
    }

    /// So many that they share blocks.
    async fn publish_from_many_services(&mut self) {
        for small in 0..9 {
            let id = self.profiles.len();
            self.profiles
                .push(cpu(&format!("service=s{small}"), self.now(), &format!("{id} 1")).record());
            self.bus.publish(&Parcel::new(&self.profiles[id]).unwrap()).await.unwrap();
            self.on_the_bus.insert(id);
        }
    }

    async fn publish(&mut self) {
        if self.dice.below(30) == 0 {
            self.publish_from_many_services().await;
        }
        let id = self.any_profile();
        let parcel = Parcel::new(&self.profiles[id]).unwrap();
        self.bus.publish(&parcel).await.unwrap();
        self.on_the_bus.insert(id);
        if self.dice.below(2) == 0 {
            self.bus.publish(&Parcel { payload: "junk".into(), ..parcel }).await.unwrap();
            self.junk += 1;
        }
    }

    fn any_job(&mut self, ingester: Arc<Ingester>) -> LocalBoxFuture<'static, Done> {
        let (bus, sent) = (self.bus.clone(), self.on_the_bus.clone());
        match self.dice.below(7) {
            0..3 => async move {
                ingester.drain(&*bus).await.map_or(Done::Failed, |()| Done::Stored(sent))
            }
            .boxed_local(),
            3 => {
                let (id, mut batch) = (self.any_profile(), Batch::default());
                let mut record = self.profiles[id].clone();
                record.header.source = Source::Import;
                batch.add(record);
                self.asked_to_import.insert(id);
                async move {
                    ingester.store(batch, true).await.map_or(Done::Failed, |_| Done::Imported(id))
                }
                .boxed_local()
            }
            4 if !self.stored.is_empty() => {
                let id = self.dice.pick(&Vec::from_iter(self.stored.iter().copied()));
                self.asked_to_delete.insert(id);
                let selector = format!("__profile_id__={}", self.profiles[id].header.id);
                let deletion =
                    Deletion { selector: selector.parse().unwrap(), range: TimeRange::ALL };
                async move {
                    ingester.delete(&deletion).await.map_or(Done::Failed, |_| Done::Deleted(id))
                }
                .boxed_local()
            }
            _ => {
                let sealing = self.dice.pick(&[Sealing::QuietHours, Sealing::Everything]);
                async move {
                    ingester
                        .maintain(sealing)
                        .await
                        .map_or(Done::Failed, |()| Done::Stored(Ids::new()))
                }
                .boxed_local()
            }
        }
    }

    async fn advance(
        &mut self,
        line: &Line,
        job: &mut Option<LocalBoxFuture<'static, Done>>,
        steps: u64,
    ) {
        let Some(done) = line.run(steps, job.as_mut().unwrap()).await else { return };
        *job = None;
        match done {
            Done::Stored(ids) => self.note_stored(ids),
            Done::Imported(id) => {
                self.stored.insert(id);
                self.imported.insert(id);
            }
            // History does not know single profiles.
            Done::Deleted(id) if self.may_be_history(id) => {}
            Done::Deleted(id) if !self.resent.contains(&id) && !self.was_restored => {
                self.deleted.insert(id);
            }
            Done::Deleted(_) => {}
            Done::Seen(folded, due) => self.compare(&folded, &due).await,
            Done::Failed => {}
        }
    }

    /// Whether any profile of its hour may have.
    fn may_have_expired(&self, id: usize) -> bool {
        self.profiles[id].header.time.hour().start() < at(self.now() + SKEW - RETENTION)
    }

    fn may_be_history(&self, id: usize) -> bool {
        self.has_history && (self.has_budget || self.was_restored || self.may_have_expired(id))
    }

    fn note_stored(&mut self, ids: Ids) {
        let in_time = Vec::from_iter(ids.iter().filter(|id| !self.may_have_expired(**id)));
        self.in_time.extend(in_time);
        self.stored.extend(ids);
    }

    fn due(&self) -> Due {
        let kept = &self.imported | &self.pinned;
        Due {
            stored: self.stored.clone(),
            kept,
            in_time: self.in_time.clone(),
            deleted: self.deleted.clone(),
        }
    }

    /// What a query has missed without a reason.
    async fn lost(&mut self, folded: &str, due: &Due) -> Vec<usize> {
        let id = |line: &str| {
            let (id, count) = line.split_once(' ').unwrap();
            let id = id.parse().unwrap();
            // History has no ids, so an import cannot take the place of an equal push there.
            let is_beside = self.asked_to_import.contains(&id) && self.may_be_history(id);
            assert!(count == "1" || (count == "2" && is_beside), "counted twice: {line}");
            id
        };
        let seen: Ids = folded.lines().map(id).collect();
        assert_eq!(seen.intersection(&due.deleted).next(), None, "it was deleted");
        self.note_evictions().await;
        let is_excused = |id: &usize| {
            let time = self.profiles[*id].header.time;
            let is_due =
                time < at(self.now() + SKEW - RETENTION) || Some(time) <= self.evicted_until;
            let is_history = self.has_history
                && !self.has_budget
                && !self.was_restored
                && due.in_time.contains(id);
            self.asked_to_delete.contains(id) || (is_due && !due.kept.contains(id) && !is_history)
        };
        due.stored.difference(&seen).copied().filter(|id| !is_excused(id)).collect()
    }

    async fn note_evictions(&mut self) {
        let until = self.store.catalog.refresh().await.unwrap().evicted_until;
        assert!(self.has_budget || until.is_none(), "evicted without a budget");
        self.evicted_until = self.evicted_until.max(until);
    }

    async fn compare(&mut self, folded: &str, due: &Due) {
        assert_eq!(self.lost(folded, due).await, [0; 0], "lost");
        self.answers += 1;
    }

    /// While every other process stands where it is.
    async fn long_pause(&mut self) {
        let seconds = self.dice.pick(&[10 * 60, 5 * HOUR / 2, 5 * HOUR / 2]);
        self.pass(seconds);
        if self.dice.below(2) == 0 {
            self.healthy().drain(&*self.bus).await.unwrap();
            self.note_stored(self.on_the_bus.clone());
        }
        self.healthy().maintain(Sealing::QuietHours).await.unwrap();
        // Enough for the catalog to prune the numbers that they are about to take.
        for _ in 0..if self.dice.below(12) == 0 { 210 } else { 0 } {
            self.store.catalog.transact(|_| Some(self.commit())).await.unwrap();
        }
    }

    /// A new process finishes the work, and another one reads the result.
    async fn settle(&mut self) {
        self.bucket.land_late_puts().await;
        self.store = Arc::new(Store::new(Objects::new(self.bucket.files.clone())));
        self.healthy().drain(&*self.bus).await.unwrap();
        self.healthy().maintain(Sealing::Everything).await.unwrap();
        let engine = Arc::new(lake::engine(self.store.clone(), self.clock(0)));
        self.stored.extend(&self.on_the_bus);
        self.compare(&folded(engine).await.expect("a live file is damaged"), &self.due()).await;
        let state = self.store.catalog.refresh().await.unwrap();
        // An older catalog has older offsets and counts.
        if !self.was_restored {
            let counts = (state.set_aside_records, state.gaps.len());
            assert_eq!(counts, (self.junk, 0), "junk set aside, and gaps");
        }

        // In time nothing is left but what the catalog lists.
        self.set_budget(0).await;
        for _ in 0..4 {
            self.pass(5 * HOUR);
            self.publish().await;
            self.healthy().drain(&*self.bus).await.unwrap();
            self.healthy().maintain(Sealing::QuietHours).await.unwrap();
        }
        let engine = Arc::new(lake::engine(self.store.clone(), self.clock(0)));
        self.compare(&folded(engine).await.expect("history is damaged"), &self.due()).await;
        let state = self.store.catalog.list(&Reach::everything()).await.unwrap();
        let files = state.blocks().flat_map(|block| &block.files);
        let files = files.chain(state.rollups().flat_map(|rollup| &rollup.files));
        let manifests = state.manifests.iter().map(|manifest| manifest.path.clone());
        let live = files.map(|file| file.path.clone()).chain(manifests);
        let listed: BTreeSet<_> =
            live.chain(state.retired.values().flat_map(|block| block.paths.clone())).collect();
        let files = self.store.objects.list("", "").await.unwrap().into_iter();
        let mut files: BTreeSet<_> = files
            .filter(|path| path.ends_with(".parquet") || path.starts_with("manifests/"))
            .collect();
        // An older catalog cannot prove that the rest of a half-deleted block is an orphan.
        files.retain(|path| !self.was_restored || listed.contains(path));
        assert_eq!(files, listed);
    }
}

/// Returns how many answers were checked.
async fn simulate(seed: u64) -> usize {
    let mut run = Run::new(seed).await;
    let fault_odds = run.dice.pick(&[0, 25, 100]);
    let mut processes = [(); 3].map(|()| run.start(fault_odds));
    let (mut reader, store) = run.line(0);
    let (mut engine, mut query) = (Arc::new(lake::engine(store, run.clock(0))), None);
    for _ in 0..80 {
        let (process, steps) = (&mut processes[run.dice.below(3) as usize], 1 + run.dice.below(24));
        match run.dice.below(36) {
            0..6 => run.publish().await,
            6..22 => {
                process.job =
                    process.job.take().or_else(|| Some(run.any_job(process.ingester.clone())));
                run.advance(&process.line, &mut process.job, steps).await;
            }
            22..27 => {
                let (engine, due) = (engine.clone(), run.due());
                let ask = async {
                    folded(engine).await.map_or(Done::Failed, |text| Done::Seen(text, due))
                };
                query.get_or_insert(ask.boxed_local());
                run.advance(&reader, &mut query, 2 * steps).await;
            }
            27 => *process = run.start(fault_odds),
            28 => run.bucket.land_late_puts().await,
            29 => {
                // A clock that is years ahead, for a moment.
                let wrong = Ingester::new(run.store.clone(), run.clock(80_000 * HOUR));
                wrong.maintain(Sealing::QuietHours).await.unwrap();
                run.store.catalog.transact(|_| Some(run.commit())).await.unwrap();
            }
            // Half the seeds have no operator, and so the strictest checks.
            30..34 if seed.is_multiple_of(2) => run.publish().await,
            30 => {
                let bytes = run.dice.pick(&[0, 40_000, 100_000]);
                run.set_budget(bytes).await;
            }
            31 => run.pin_any().await,
            32 => run.back_up_catalog().await,
            33 => {
                // Every process is stopped for it, wherever it stands.
                (processes, query) = ([(); 3].map(|()| run.start(fault_odds)), None);
                run.restore_catalog().await;
                let store;
                (reader, store) = run.line(0);
                engine = Arc::new(lake::engine(store, run.clock(0)));
            }
            _ => run.long_pause().await,
        }
    }
    for Process { line, job, .. } in processes.iter_mut().filter(|process| process.job.is_some()) {
        run.advance(line, job, u64::MAX).await;
    }
    if query.is_some() {
        run.advance(&reader, &mut query, u64::MAX).await;
    }
    run.settle().await;
    run.answers
}

/// `SIMULATION_SEEDS=FROM..TO` chooses others.
#[tokio::test]
async fn whatever_fails_each_acknowledged_profile_counts_once() {
    let seeds = std::env::var("SIMULATION_SEEDS").unwrap_or("0..200".into());
    let (from, to) = seeds.split_once("..").unwrap();
    let (from, to): (u64, u64) = (from.parse().unwrap(), to.parse().unwrap());
    let mut answers = 0;
    for seed in from..to {
        let outcome = std::panic::AssertUnwindSafe(simulate(seed)).catch_unwind().await;
        answers += outcome.unwrap_or_else(|_| panic!("seed {seed} has failed")) as u64;
    }
    println!("{answers} answers were checked");
    assert!(answers > to - from, "no query has raced with anything");
}

#[tokio::test]
async fn a_crash_before_or_after_any_request_loses_nothing() {
    for steps in 0.. {
        let mut run = Run::new(2).await;
        run.publish().await;
        run.healthy().drain(&*run.bus).await.unwrap();
        run.note_stored(run.on_the_bus.clone());
        run.pass(5 * HOUR / 2);
        run.publish().await;
        let (line, store) = run.line(0);
        let ingester = Ingester::new(store, run.clock(0));
        let life = async {
            ingester.drain(&*run.bus).await.unwrap();
            ingester.maintain(Sealing::Everything).await.unwrap();
            // Until its day is filed, and its samples have become history.
            for _ in 0..4 {
                run.pass(5 * HOUR);
                run.store.catalog.transact(|_| Some(run.commit())).await.unwrap();
            }
            ingester.maintain(Sealing::Everything).await.unwrap();
        };
        let is_whole = line.run(steps, life).await.is_some();
        run.settle().await;
        if is_whole {
            return assert!(steps > 100, "a whole life took only {steps} steps");
        }
    }
}
