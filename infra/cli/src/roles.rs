//! Wires the long-running roles together.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::bail;
use flamelake_agent::{Agent, ScrapeArgs};
use flamelake_bus::{Bus, Kafka, LocalLog};
use flamelake_engine::Engine;
use flamelake_ingester::{Counts, Ingester, Sealing};
use flamelake_process::{now, stop_signal};
use flamelake_render::units::counted;
use flamelake_store::{Location, Store, layout};
use tokio_util::sync::CancellationToken;
use utoipa_axum::router::OpenApiRouter;

use crate::args::{IngesterArgs, Pipeline, QueryArgs, ReceiverArgs, ServeArgs};
use crate::listener::Listener;
use crate::output::spinner;

/// At a stop, how long the ingester may take to store what was just acknowledged.
const LAST_DRAIN: Duration = Duration::from_secs(10);

fn open_bus(Pipeline { store, data_dir, kafka }: &Pipeline) -> anyhow::Result<Arc<dyn Bus>> {
    if let Some(kafka) = Kafka::from_args(kafka) {
        return Ok(Arc::new(kafka));
    }
    match (data_dir, &store.store) {
        (Some(folder), _) | (None, Location::Folder(folder)) => {
            Ok(Arc::new(LocalLog::open(&folder.join(layout::LOG))?))
        }
        (None, Location::Bucket(_)) => {
            bail!("a store in a bucket needs --kafka, or --data-dir for the local log")
        }
    }
}

pub fn query_routes(store: Arc<Store>) -> anyhow::Result<OpenApiRouter> {
    Ok(flamelake_server::router(Arc::new(Engine::new(store, Arc::new(now))?)))
}

pub async fn serve(ServeArgs { listen, pipeline, scrape }: ServeArgs) -> anyhow::Result<()> {
    let listener = Listener::bind(listen.listen).await?;
    let bus = open_bus(&pipeline)?;
    let store = Arc::new(Store::open_to_write(&pipeline.store.store).await?);
    tracing::info!(targets = scrape.targets.len(), "storing in {}", pipeline.store.store);
    all_in_one(listener, store, bus, &scrape, stop_signal()?).await
}

/// Stops from the outside in, so that each part can hand what it holds to the next.
pub async fn all_in_one(
    listener: Listener,
    store: Arc<Store>,
    bus: Arc<dyn Bus>,
    scrape: &ScrapeArgs,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let agent = Agent::new(scrape, Arc::new(now))?;
    let routes =
        query_routes(store.clone())?.merge(flamelake_receiver::router(bus.clone(), Arc::new(now)));
    let ingester = Ingester::new(store, Arc::new(now));
    let (stop_listener, stop_ingester) = (CancellationToken::new(), CancellationToken::new());
    let scraping = async {
        tokio::join!(agent.run(bus.clone(), stop.clone()), stop.cancelled());
        stop_listener.cancel();
    };
    let serving = async {
        let served = listener.serve(routes, stop_listener.clone()).await;
        stop.cancel();
        stop_ingester.cancel();
        served
    };
    let ((), served, ()) = tokio::join!(scraping, serving, ingester.run(&*bus, &stop_ingester));
    if !matches!(tokio::time::timeout(LAST_DRAIN, ingester.drain(&*bus)).await, Ok(Ok(()))) {
        tracing::warn!("what is still on the bus will be stored at the next start");
    }
    served
}

pub async fn receiver(ReceiverArgs { listen, pipeline }: ReceiverArgs) -> anyhow::Result<()> {
    let listener = Listener::bind(listen.listen).await?;
    listener
        .serve(flamelake_receiver::router(open_bus(&pipeline)?, Arc::new(now)), stop_signal()?)
        .await
}

pub async fn query(QueryArgs { listen, store }: QueryArgs) -> anyhow::Result<()> {
    let listener = Listener::bind(listen.listen).await?;
    // It may start before the first ingester has made the folder.
    store.store.create()?;
    let routes = query_routes(Arc::new(Store::open_to_read(&store.store).await?))?;
    listener.serve(routes, stop_signal()?).await
}

pub async fn ingester(IngesterArgs { once, listen, pipeline }: IngesterArgs) -> anyhow::Result<()> {
    let bus = open_bus(&pipeline)?;
    let ingester =
        Ingester::new(Arc::new(Store::open_to_write(&pipeline.store.store).await?), Arc::new(now));
    if once {
        return ingest_once(&ingester, &*bus).await;
    }
    let stop = stop_signal()?;
    let serving = async {
        match listen {
            Some(address) => {
                Listener::bind(address).await?.serve(OpenApiRouter::new(), stop.clone()).await
            }
            None => Ok(()),
        }
    };
    let ingesting = async {
        tracing::info!("storing in {}", pipeline.store.store);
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
    let value = |counter: &AtomicU64| counter.load(Ordering::Relaxed);
    format!(
        "read {}: {} stored, {} stored before, {} set aside; sealed {}",
        counted(value(&counts.read), "record"),
        value(&counts.stored),
        value(&counts.duplicates),
        value(&counts.set_aside),
        counted(value(&counts.sealed_blocks), "block"),
    )
}
