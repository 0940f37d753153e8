//! Finds targets, scrapes their pprof endpoints or samples them, differences their counters, and delivers decoded
//! profiles.
//!
//! Invariant: no Arrow, no DataFusion. It asks only targets that it found itself, each for one CPU
//! profile at a time, follows no redirect, and never abandons a running CPU profile, which can jam
//! a profiler.

mod address;
mod args;
mod backoff;
mod client;
mod delivery;
mod discovery;
mod fetch;
mod orders;
mod probe;
mod receiver;
mod records;
mod reporting;
mod roster;
mod sampling;
mod schedule;
mod scraper;
mod shard;
mod spool;
mod symbols;
mod target;
mod uploads;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

pub use address::{InCluster, parse_url};
pub use args::{ScheduleArgs, SpoolSize, TargetArgs};
use client::Http;
use discovery::Discovery;
use flamelake_bus::Publisher;
use flamelake_model::capture::Orders;
use flamelake_model::fleet::AgentReport;
use flamelake_model::limits::{MAX_NAME_BYTES, within};
use flamelake_model::settings::SettingsChange;
use flamelake_model::shards::ShardClaim;
use flamelake_model::time::Clock;
use futures::future::BoxFuture;
pub use orders::OrderSource;
pub use receiver::ReceiverClient;
use roster::Roster;
use scraper::ScraperContext;
use shard::{Shard, Share};
use spool::Spool;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
pub use uploads::{Form, SymbolSink, UploadError, offer_of};

/// Scrapers decode as they go, on threads of their own. So a whole fleet that answers at once has
/// only this many profiles decoded in memory, and holds up nothing else in the process.
const WORKER_THREADS: usize = 2;

pub fn host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

struct Workers(Option<Runtime>);

impl Drop for Workers {
    /// A plain drop would block, which async code may not.
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

pub struct Agent {
    workers: (Handle, Workers),
    name: String,
    discovery: Discovery,
    shard: Option<Shard>,
    http: Http,
    /// For the settings that its orders leave open.
    flags: SettingsChange,
    clock: Clock,
    spool: Option<Spool>,
    symbols: Option<Arc<dyn SymbolSink>>,
    uploads_whole_machine: bool,
}

impl Agent {
    pub fn new(args: &TargetArgs, flags: SettingsChange, clock: Clock) -> anyhow::Result<Self> {
        flags.check()?;
        let http = Http::new(&args.tls)?;
        let discovery = Discovery::new(args, &http)?;
        let name = args
            .agent_name
            .clone()
            .unwrap_or_else(|| format!("{}-{:06x}", host_name(), discovery.fingerprint() >> 40));
        within(name.len(), MAX_NAME_BYTES, "bytes in an agent's name")?;
        let mut builder = Builder::new_multi_thread();
        let runtime =
            builder.worker_threads(WORKER_THREADS).thread_name("scraper").enable_all().build()?;
        let workers = (runtime.handle().clone(), Workers(Some(runtime)));
        Ok(Self {
            workers,
            name,
            discovery,
            shard: args.shard,
            http,
            flags,
            clock,
            spool: None,
            symbols: None,
            uploads_whole_machine: args.upload_symbols,
        })
    }

    /// Lets profiles wait under this folder, and not only in memory.
    pub fn spooling(self, place: Option<(PathBuf, SpoolSize)>) -> Self {
        let place = place.filter(|(_, size)| size.spool_size.0 > 0);
        Self {
            spool: place.map(|(folder, size)| Spool::open(folder.join("spool"), size.spool_size.0)),
            ..self
        }
    }

    /// Without it, the frames of sampled processes stay addresses until someone uploads their binaries.
    pub fn uploading_to(self, symbols: Option<Arc<dyn SymbolSink>>) -> Self {
        Self { symbols, ..self }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Scrapes until `stop`, then lets running requests finish and delivers what it holds. Without
    /// a source of orders, its flags are all its settings.
    pub fn run(
        self,
        publisher: Arc<dyn Publisher>,
        source: Option<Arc<dyn OrderSource>>,
        stop: CancellationToken,
    ) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let Self {
                workers: (workers, _running),
                name,
                discovery,
                shard,
                http,
                flags,
                clock,
                spool,
                symbols,
                uploads_whole_machine,
            } = self;
            let (uploads, uploader) = uploads::uploader();
            let uploading = symbols.map(|sink| uploader.run(sink, uploads_whole_machine));
            let _uploading = uploading.map(|work| AbortOnDropHandle::new(tokio::spawn(work)));
            let takes_orders = source.is_some();
            let (ordered, mut orders) = watch::channel((!takes_orders).then(Orders::default));
            let (interval, intervals) = watch::channel(flags.resolve().interval());
            let (confirmed, orders_confirmed) = watch::channel(Instant::now());
            let (fleet, current) = (discovery.fleet(), intervals.clone());
            let claim = move || {
                shard.map(|own| ShardClaim {
                    fleet,
                    shard: own.index(),
                    interval: *current.borrow(),
                })
            };
            let polling = source.map(|source| {
                orders::poll(source, name.clone(), claim, ordered.clone(), confirmed)
            });
            let _polling = polling.map(|polling| AbortOnDropHandle::new(tokio::spawn(polling)));
            let (mut found, searching) = discovery.start(intervals, clock.clone(), stop.clone());

            let report = AgentReport { agent: name, takes_orders, ..AgentReport::default() };
            let (report, reports) = watch::channel(report);
            let (outbox, delivery_loop) = delivery::outbox(publisher.clone(), spool);
            let reporting =
                reporting::report(publisher, reports, outbox.tally.clone(), clock.clone());
            let (capturing, mut captures) = watch::channel(Default::default());
            let (absent, mut unreachable) = watch::channel(Default::default());
            let orders_confirmed = (takes_orders && shard.is_some()).then_some(orders_confirmed);
            let mut roster = Roster::new(
                ScraperContext {
                    outbox,
                    clock,
                    started: Instant::now(),
                    capturing,
                    absent,
                    orders_confirmed,
                },
                http,
                uploads,
                workers,
            );

            let supervise = async move {
                while !stop.is_cancelled() {
                    let orders_now = orders.borrow_and_update().clone();
                    let chosen = orders_now.as_ref().map(|orders| orders.settings.over(&flags));
                    let settings = chosen.as_ref().unwrap_or(&flags).resolve();
                    let interval_seconds = settings.interval_seconds;
                    interval.send_replace(settings.interval());
                    let absences = orders_now.as_ref().map(|orders| orders.absences.clone());
                    let share =
                        shard.map(|shard| Share { shard, absences: absences.unwrap_or_default() });
                    let (targets, problems) =
                        discovery::merge(&found.borrow_and_update(), share.as_ref());
                    roster.update(targets, settings, orders_now.as_ref(), share.map(Arc::new));

                    let before = report.borrow().clone();
                    let targets = roster.report();
                    let now = AgentReport { interval_seconds, targets, problems, ..before.clone() };
                    if now != before {
                        report.send_replace(now);
                    }
                    tokio::select! {
                        Ok(()) = found.changed() => {}
                        Ok(()) = orders.changed() => {}
                        Ok(()) = captures.changed() => {}
                        Ok(()) = unreachable.changed() => {}
                        () = stop.cancelled() => {}
                    }
                }
                tokio::join!(roster.dismiss(), searching.join_all());
            };
            tokio::join!(delivery_loop.run_until_after(supervise), reporting);
        })
    }
}
