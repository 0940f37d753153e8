//! Wires the long-running roles together.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use async_trait::async_trait;
use axum::routing::MethodFilter;
use flamelake_agent::{Agent, OrderSource, SpoolSize, TargetArgs};
use flamelake_bus::{Bus, LocalLog};
use flamelake_engine::spread::WorkerOptions;
use flamelake_engine::{Engine, MemoryBudget};
use flamelake_http::access::Tokens;
use flamelake_http::debuginfod::Debuginfod;
use flamelake_http::metrics::Metrics;
use flamelake_http::{Need, Routes};
use flamelake_ingester::{Counts, Ingester, Sealing};
use flamelake_model::capture::Orders;
use flamelake_model::settings::SettingsChange;
use flamelake_model::shards::ShardClaim;
use flamelake_process::{now, stop_signal};
use flamelake_receiver::{Control, control_router, ngm_router};
use flamelake_render::units::counted;
use flamelake_runners::SqlRunners;
use flamelake_server::Sources;
use flamelake_store::{Location, Store, layout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::access::Policy;
use crate::args::{
    IngesterArgs, NgmArgs, Pipeline, QueryArgs, ReceiverArgs, ServeArgs, SourceArgs, WorkerRoleArgs,
};
use crate::client::Client;
use crate::forward::{Credential, Forwarder};
use crate::listener::Listener;
use crate::ngm::Ngm;
use crate::outlets::Outlets;
use crate::output::spinner;
use crate::readiness::{Needs, Readiness};
use crate::watching::Watching;
use crate::{mcp, optional};

/// At a stop, how long the ingester may take to store what was just acknowledged.
const LAST_DRAIN: Duration = Duration::from_secs(10);

fn open_bus(pipeline: &Pipeline) -> anyhow::Result<Arc<dyn Bus>> {
    if let Some(kafka) = pipeline.kafka.open()? {
        return Ok(kafka);
    }
    let folder = pipeline
        .local_folder()
        .context("a store in a bucket needs --kafka, or --data-dir for the local log")?;
    Ok(Arc::new(LocalLog::open(&folder.join(layout::LOG))?))
}

/// After a move to Kafka, the local log may still hold what it has acknowledged.
async fn drain_old_log(pipeline: &Pipeline, store: &Arc<Store>) -> anyhow::Result<()> {
    let folder = pipeline.local_folder().filter(|_| pipeline.kafka.brokers.is_some());
    let log = folder.map(|folder| LocalLog::open_existing(&folder.join(layout::LOG)));
    if let Some(log) = log.transpose()?.flatten()
        && let Err(error) = Ingester::new(store.clone(), Arc::new(now)).drain(&log).await
    {
        tracing::warn!("what the local log still holds will be stored at the next start: {error}");
    }
    Ok(())
}

fn engine(store: &Arc<Store>, memory: MemoryBudget) -> anyhow::Result<Arc<Engine>> {
    Ok(Arc::new(Engine::new(store.clone(), Arc::new(now), memory)?))
}

fn control(store: &Arc<Store>) -> Arc<Control> {
    Arc::new(Control::new(Some(store.clone()), Arc::new(now)))
}

pub fn sources_of(
    SourceArgs { source_folders, debuginfod }: SourceArgs,
) -> anyhow::Result<Sources> {
    Ok(Sources { folders: source_folders, debuginfod: Debuginfod::new(debuginfod.debuginfod)? })
}

/// Until the handle is dropped.
fn fetch_symbols(
    control: &Arc<Control>,
    debuginfod: Option<Debuginfod>,
) -> Option<AbortOnDropHandle<()>> {
    let (control, debuginfod) = (control.clone(), debuginfod?);
    Some(AbortOnDropHandle::new(tokio::spawn(
        async move { control.fetch_symbols(&debuginfod).await },
    )))
}

/// A store that goes when its command ends. It holds whatever it is given.
pub async fn scratch_store(location: &Location) -> anyhow::Result<Arc<Store>> {
    let store = Arc::new(Store::open_to_write(location, now()).await?);
    let no_budget = SettingsChange { budget_bytes: Some(0), ..SettingsChange::default() };
    control(&store).change_settings(&no_budget).await?;
    Ok(store)
}

/// All that needs no bus, for a command that is given `--store`.
pub async fn store_routes(location: &Location) -> anyhow::Result<Routes> {
    let store = Arc::new(Store::open_to_read(location).await?);
    let engine = engine(&store, MemoryBudget::of_machine())?;
    let runners = SqlRunners::new(engine.clone(), location, &WorkerOptions::default());
    Ok(flamelake_server::router(engine, runners, Sources::default(), Default::default())
        .merge(control_router(control(&store))))
}

pub async fn serve(
    ServeArgs {
        listen,
        pipeline,
        flushing,
        targets,
        settings,
        ngm,
        outlets,
        memory,
        spool_size,
        sources,
        alerts,
        no_watcher,
    }: ServeArgs,
) -> anyhow::Result<()> {
    if targets.ngm_register.is_some() {
        ensure!(
            ngm.ngm_listen.is_some(),
            "--ngm-register needs --ngm-listen, for Dashboard to come to"
        );
        if ngm.ngm_topsql.is_none() {
            tracing::warn!(
                "Dashboard will ask here for Top SQL too, which fails without --ngm-topsql"
            );
        }
    }
    let ngm_cluster =
        ngm.ngm_cluster.clone().or_else(|| targets.ngm_register.as_ref()?.cluster.clone());
    let listener = Listener::open(listen).await?;
    let ngm = Ngm::bind(NgmArgs { ngm_cluster, ..ngm }, &listener.policy).await?;
    let outlets = Outlets::bind(outlets, &listener.policy).await?;
    let watching = (!no_watcher).then(|| Watching::new(alerts, Some(&listener))).transpose()?;
    let bus = open_bus(&pipeline)?;
    let store = Arc::new(Store::open_to_write(&pipeline.store.location(), now()).await?);
    tracing::info!("storing in {}", pipeline.store.location());
    drain_old_log(&pipeline, &store).await?;
    // Beside a local log, a spool would only take the room that the log lacks.
    let spool = pipeline.kafka.brokers.as_ref().and(pipeline.local_folder());
    let spool = spool.map(|folder| (folder, spool_size));
    AllInOne {
        flush_after: flushing.flush_after,
        memory: memory.budget(),
        spool,
        listener,
        ngm,
        outlets,
        location: pipeline.store.location(),
        store,
        bus,
        targets,
        settings: settings.change(),
        sources: sources_of(sources)?,
        watching,
    }
    .run(stop_signal()?)
    .await
}

pub struct AllInOne {
    pub listener: Listener,
    pub ngm: Ngm,
    pub outlets: Outlets,
    pub location: Location,
    pub store: Arc<Store>,
    pub bus: Arc<dyn Bus>,
    pub targets: TargetArgs,
    pub spool: Option<(PathBuf, SpoolSize)>,
    pub flush_after: Option<Duration>,
    pub memory: MemoryBudget,
    /// From the flags.
    pub settings: SettingsChange,
    pub sources: Sources,
    pub watching: Option<Watching>,
}

/// The receiver in the agent's own process.
struct OwnOrders(Arc<Control>);

#[async_trait]
impl OrderSource for OwnOrders {
    async fn orders(&self, agent: &str, shard: Option<ShardClaim>) -> Result<Orders, String> {
        self.0.orders(agent, shard).await.map_err(|error| error.message)
    }
}

impl AllInOne {
    /// Stops from the outside in, so that each part can hand what it holds to the next.
    pub async fn run(self, stop: CancellationToken) -> anyhow::Result<()> {
        let Self {
            listener,
            ngm,
            mut outlets,
            location,
            store,
            bus,
            targets,
            spool,
            flush_after,
            memory,
            settings: flags,
            sources,
            watching,
        } = self;
        let agent = Agent::new(&targets, SettingsChange::default(), Arc::new(now))?.spooling(spool);
        let (engine, control) = (engine(&store, memory)?, control(&store));
        let agent =
            agent.uploading_to(Some(Arc::new(Client::local(control_router(control.clone())))));
        let _fetching = fetch_symbols(&control, sources.debuginfod.clone());
        // Before the ingester starts, since it expires by them at once.
        let settings = control.apply_flags(&flags).await?;
        if flags.over(&store.catalog.refresh().await?.settings.chosen).resolve() != settings {
            tracing::warn!(
                "settings that were changed at run time overrule some flags; see flamelake settings"
            );
        }
        if !settings.enabled && !targets.is_empty() {
            tracing::warn!(
                "continuous profiling is disabled; flamelake settings --enable starts it"
            );
        }
        let ngm_routes = ngm.routes(engine.clone(), ngm_router(control.clone()));
        let ingester =
            Arc::new(Ingester::new(store.clone(), Arc::new(now)).flushing_after(flush_after));
        let readiness = Readiness::watch(Needs {
            publishes: Some(bus.clone()),
            ingests: Some((ingester.clone(), store.clone())),
            ..Needs::default()
        });
        let runners = SqlRunners::new(engine.clone(), &location, &WorkerOptions::default());
        let routes = mcp::beside(flamelake_server::router(
            engine.clone(),
            runners.clone(),
            sources,
            outlets.prices.clone(),
        ))
        .merge(flamelake_receiver::router(ingester.publisher(bus.clone()), control.clone()))
        .merge(flamelake_web::router(outlets.trace_url.take()).merge(ngm_routes.clone()));

        let mut metrics = outlets.metrics(&engine);
        ingester.counts.register(&mut metrics.registry);
        let watch = |one: Watching| one.start(&store, &engine, outlets.rules.clone(), &mut metrics);
        let watcher = watching.map(watch).transpose()?;
        let (stop_listener, stop_ingester) = (CancellationToken::new(), CancellationToken::new());
        let scraping = async {
            if !targets.is_empty() {
                agent.run(bus.clone(), Some(Arc::new(OwnOrders(control))), stop.clone()).await;
            }
            stop.cancelled().await;
            drop(watcher);
            stop_listener.cancel();
        };
        let serving = async {
            let main = listener.serve(routes, metrics, readiness, stop_listener.clone());
            let ngm = ngm.serve(ngm_routes, stop_listener.clone());
            let served = tokio::try_join!(main, ngm, outlets.serve(runners, stop_listener.clone()));
            stop.cancel();
            stop_ingester.cancel();
            served.map(drop)
        };
        let ((), served, ()) = tokio::join!(scraping, serving, ingester.run(&*bus, &stop_ingester));
        if !matches!(tokio::time::timeout(LAST_DRAIN, ingester.drain(&*bus)).await, Ok(Ok(()))) {
            tracing::warn!("what is still on the bus will be stored at the next start");
        }
        served
    }
}

pub async fn receiver(
    ReceiverArgs { listen, pipeline, debuginfod }: ReceiverArgs,
) -> anyhow::Result<()> {
    let listener = Listener::open(listen).await?;
    let bus = open_bus(&pipeline)?;
    // With Kafka, the default folder would be a store that no other role sees.
    let control = if pipeline.kafka.brokers.is_some() && pipeline.store.store.is_none() {
        ensure!(debuginfod.debuginfod.is_empty(), "--debuginfod needs --store");
        tracing::warn!(
            "without --store, this receiver takes no setting, capture, symbols or deletion, and cannot hold imports to the budget"
        );
        Arc::new(Control::new(None, Arc::new(now)))
    } else {
        control(&Arc::new(Store::open_to_write(&pipeline.store.location(), now()).await?))
    };
    let readiness = Readiness::watch(Needs { publishes: Some(bus.clone()), ..Needs::default() });
    let _fetching = fetch_symbols(&control, Debuginfod::new(debuginfod.debuginfod)?);
    let routes = flamelake_receiver::router(bus, control.clone()).merge(ngm_router(control));
    listener.serve(routes, Metrics::default(), readiness, stop_signal()?).await
}

pub async fn query(
    QueryArgs { listen, store, receiver, ngm, outlets, memory, workers, sources }: QueryArgs,
) -> anyhow::Result<()> {
    let listener = Listener::open(listen).await?;
    let ngm = Ngm::bind(ngm, &listener.policy).await?;
    let mut outlets = Outlets::bind(outlets, &listener.policy).await?;
    // It may start before the first ingester has made the folder.
    store.location().create()?;
    let location = store.location();
    let store = Arc::new(Store::open_to_read(&location).await?);
    let readiness = Readiness::watch(Needs { reads: Some(store.clone()), ..Needs::default() });
    let workers = WorkerOptions::from(workers);
    let engine = Arc::new(optional::with_workers(
        Engine::new(store, Arc::new(now), memory.budget())?,
        workers.clone(),
    )?);
    let runners = SqlRunners::new(engine.clone(), &location, &workers);
    let Tokens { write, admin, .. } = listener.policy.access.tokens.clone();
    let credential = admin.or(write).map_or(Credential::Callers, Credential::Own);
    let receiver = Forwarder::new(receiver, "--receiver", credential)?;
    let ngm_routes = ngm.routes(
        engine.clone(),
        Routes::new().route(Need::Admin, "/config", receiver.on(MethodFilter::POST)),
    );
    let writes = Routes::new()
        .route(Need::Write, "/api/v1/import", receiver.on(MethodFilter::POST))
        .route(Need::Write, "/api/v1/symbols", receiver.streaming(MethodFilter::POST))
        .route(Need::Write, "/api/v1/symbol-offers", receiver.on(MethodFilter::POST))
        .route(Need::Admin, "/api/v1/symbols/{id}", receiver.on(MethodFilter::DELETE))
        .route(Need::Admin, "/api/v1/delete", receiver.on(MethodFilter::POST))
        .route(Need::Admin, "/api/v1/settings", receiver.on(MethodFilter::PATCH))
        .route(Need::Admin, "/api/v1/pins", receiver.on(MethodFilter::POST))
        .route(Need::Admin, "/api/v1/pins/{id}", receiver.on(MethodFilter::DELETE))
        .route(
            Need::Admin,
            "/api/v1/findings/{id}/mute",
            receiver.on(MethodFilter::POST.or(MethodFilter::DELETE)),
        )
        .route(Need::Admin, "/api/v1/captures", receiver.on(MethodFilter::POST))
        .route(Need::Admin, "/api/v1/captures/{id}", receiver.on(MethodFilter::DELETE))
        .route(Need::Admin, "/api/v1/captures/{id}/cancel", receiver.on(MethodFilter::POST));
    let others =
        writes.merge(flamelake_web::router(outlets.trace_url.take())).merge(ngm_routes.clone());
    let routes = flamelake_server::router(
        engine.clone(),
        runners.clone(),
        sources_of(sources)?,
        outlets.prices.clone(),
    );
    let routes = mcp::beside(routes).merge(others);
    let stop = stop_signal()?;
    let main = listener.serve(routes, outlets.metrics(&engine), readiness, stop.clone());
    tokio::try_join!(main, ngm.serve(ngm_routes, stop.clone()), outlets.serve(runners, stop))
        .map(drop)
}

pub async fn worker(
    WorkerRoleArgs { listen, store, worker_token, memory, access }: WorkerRoleArgs,
) -> anyhow::Result<()> {
    let policy = Policy::new(access.for_worker(worker_token.clone())?)?;
    policy.check(listen, "--listen").context("a worker takes --worker-token")?;
    let listener =
        Listener { policy: policy.into(), ..Listener::bind_unguarded(listen, "--listen").await? };
    store.location().create()?;
    let store = Arc::new(Store::open_to_read(&store.location()).await?);
    let (engine, mut metrics) = (engine(&store, memory.budget())?, Metrics::default());
    engine.register_metrics(&mut metrics.registry);
    let routes = optional::worker_service(&engine, worker_token.as_ref())?;
    let readiness = Readiness::watch(Needs { reads: Some(store), ..Needs::default() });
    listener.serve(routes, metrics, readiness, stop_signal()?).await
}

pub async fn ingester(
    IngesterArgs { once, listen, flushing, pipeline, access }: IngesterArgs,
) -> anyhow::Result<()> {
    let bus = open_bus(&pipeline)?;
    let store = Arc::new(Store::open_to_write(&pipeline.store.location(), now()).await?);
    drain_old_log(&pipeline, &store).await?;
    let ingester = Ingester::new(store.clone(), Arc::new(now)).flushing_after(flushing.flush_after);
    let ingester = Arc::new(ingester);
    if once {
        return ingest_once(&ingester, &*bus).await;
    }
    let stop = stop_signal()?;
    let serving = async {
        match listen {
            Some(address) => {
                let mut metrics = Metrics::default();
                ingester.counts.register(&mut metrics.registry);
                store.register_metrics(&mut metrics.registry);
                let ingests = Some((ingester.clone(), store.clone()));
                let readiness = Readiness::watch(Needs { ingests, ..Needs::default() });
                Listener::bind(address, "--listen", &Arc::new(Policy::new(access)?))
                    .await?
                    .serve(Routes::new(), metrics, readiness, stop.clone())
                    .await
            }
            None => Ok(()),
        }
    };
    let ingesting = async {
        tracing::info!("storing in {}", pipeline.store.location());
        ingester.run(&*bus, &stop).await;
        Ok(())
    };
    tokio::try_join!(serving, ingesting).map(drop)
}

async fn ingest_once(ingester: &Ingester, bus: &dyn Bus) -> anyhow::Result<()> {
    let progress = spinner("");
    let work = async {
        ingester.drain(bus).await?;
        anyhow::Ok(ingester.maintain(Sealing::Everything).await?)
    };
    let show = async {
        loop {
            progress.set_message(report(&ingester.counts));
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::select! { done = work => done?, () = show => {} }
    progress.finish_and_clear();
    tracing::info!("{}", report(&ingester.counts));
    Ok(())
}

fn report(counts: &Counts) -> String {
    format!(
        "read {}: {} stored, {} stored before, {} set aside; sealed {}",
        counted(counts.read.get(), "record"),
        counts.stored.get(),
        counts.duplicates.get(),
        counts.set_aside.get(),
        counted(counts.sealed_blocks.get(), "block"),
    )
}
