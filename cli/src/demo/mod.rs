//! `flamelake demo`: the whole pipeline in one process, scraping that process while it works.

mod heap;
mod shop;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use flamelake_agent::TargetArgs;
use flamelake_bus::LocalLog;
use flamelake_engine::MemoryBudget;
use flamelake_model::Origin;
use flamelake_model::UnixNanos;
use flamelake_model::measure::CPU;
use flamelake_model::settings::SettingsChange;
use flamelake_process::{now, stop_signal};
use flamelake_store::{Location, Store, blocking, layout};
use flamelake_watcher::Pace;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::args::{DemoArgs, NgmArgs};
use crate::listener::Listener;
use crate::ngm::Ngm;
use crate::outlets::Outlets;
use crate::output::{print, spinner};
use crate::roles::AllInOne;
use crate::watching::Watching;

const INTERVAL_SECONDS: u64 = 3;
const DURATION_SECONDS: u64 = 2;
/// The shop runs this long before its bad release, and this long after it before they are compared.
const EACH_SIDE: Duration = Duration::from_secs(27);
const VERSIONS: [&str; 2] = ["1.4", "1.5"];

pub async fn run(DemoArgs { listen, store, outlets, alerts }: DemoArgs) -> anyhow::Result<()> {
    let listener = Listener::open(listen).await?;
    let url = listener.url();
    let scratch = tempfile::Builder::new().prefix("flamelake-demo-").tempdir()?;
    let folder = store.unwrap_or_else(|| scratch.path().to_owned());
    let store = Arc::new(
        Store::open_to_write(&Location::Folder(folder.clone()), flamelake_process::now()).await?,
    );
    let bus = Arc::new(LocalLog::open(&folder.join(layout::LOG))?);
    // The agent has no token, and need not trust the certificate.
    let own_profile = match &listener.policy.access {
        access if access.tokens.are_none() && access.tls.is_none() => url.clone(),
        _ => flamelake_sdk::serve("127.0.0.1:0")?.to_string(),
    };
    let origin = Origin::from_labels(
        Default::default(),
        "demo",
        own_profile.rsplit('/').next().unwrap_or_default(),
    )?;
    let places = [&shop::RECENT_SEARCHES, &shop::AUDIT_TRAIL];
    let heap = heap::report(&places, origin, bus.clone());
    // The agent learns of the release as it would of any: its file of targets changes.
    let target_file = scratch.path().join("targets.json");
    let deploy = |version: &str| {
        let labels = json!({ "service": "demo", "version": version });
        std::fs::write(
            &target_file,
            json!([{ "targets": [own_profile], "labels": labels }]).to_string(),
        )
    };
    deploy(VERSIONS[0])?;
    let target_files = vec![glob::Pattern::escape(&target_file.to_string_lossy())];
    let targets = TargetArgs { target_files, ..TargetArgs::default() };
    let mut watching = Watching::new(alerts, Some(&listener))?;
    watching.pace = Some(Pace(Duration::from_secs(INTERVAL_SECONDS)));
    let settings = SettingsChange {
        interval_seconds: Some(INTERVAL_SECONDS),
        duration_seconds: Some(DURATION_SECONDS),
        ..SettingsChange::default()
    };
    let (ngm, outlets) = (
        Ngm::bind(NgmArgs::default(), &listener.policy).await?,
        Outlets::bind(outlets, &listener.policy).await?,
    );
    let everything = AllInOne {
        listener,
        ngm,
        outlets,
        location: Location::Folder(folder.clone()),
        store: store.clone(),
        bus,
        targets,
        spool: None,
        memory: MemoryBudget::of_machine(),
        flush_after: None,
        sources: Default::default(),
        settings,
        watching: Some(watching),
    };

    let stop = stop_signal()?;
    blocking(heap::prepare).await;
    let (release, opened) = (CancellationToken::new(), now());
    shop::open(&stop, &release)?;
    print(format!(
        "Flamelake is profiling itself, and a small shop that runs inside it.\n\n    {url}\n\n"
    ))?;
    let program = own_command();
    let announce = async {
        let progress = spinner("Taking the first profile");
        while !stop.is_cancelled()
            && store.catalog.refresh().await?.holdings().values().all(|own| {
                own.sampled
                    .as_ref()
                    .is_none_or(|own| own.samples == 0 || !own.newest_of_types.contains_key(CPU))
            })
        {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        drop(progress);
        if stop.is_cancelled() {
            return Ok(());
        }
        print(format!(
            "The first flame graph is there. From another terminal, try:\n\n    \
             {program} top --server {url}\n    \
             {program} capture --server {url} --kind cpu --duration 5s\n    \
             {program} sql --server {url} \"SELECT sample_labels['thread'], sum(value) / 1e9 FROM samples WHERE type = 'cpu' GROUP BY 1\"\n\n\
             Ctrl-C stops it.\n"
        ))
    };
    let regress = async {
        tokio::time::sleep(EACH_SIDE).await;
        deploy(VERSIONS[1])?;
        release.cancel();
        let released = now();
        tokio::time::sleep(EACH_SIDE).await;
        // A profile that began just before the release has some of it.
        let calm = released - Duration::from_secs(DURATION_SECONDS);
        let [from, calm, released, to] = [opened, calm, released, now()].map(UnixNanos::millis);
        print(format!(
            "\nThe shop shipped version {} {EACH_SIDE:?} ago. What the watcher finds appears on the front page. To look for yourself:\n\n    \
             {url}/findings?from={from}&to={to}&base_start={from}&base_end={calm}&start={released}&end={to}\n",
            VERSIONS[1],
        ))?;
        tell_findings(&store, opened, &url).await
    };
    // Memory comes after CPU, since the UI opens on what is there first.
    let report = async {
        announce.await?;
        stop.run_until_cancelled(heap).await.unwrap_or(Ok(()))
    };
    let (served, reported, compared) =
        tokio::join!(everything.run(stop.clone()), report, stop.run_until_cancelled(regress));
    served.and(reported).and(compared.unwrap_or(Ok(())))
}

/// Until it is dropped.
async fn tell_findings(store: &Store, since: UnixNanos, url: &str) -> anyhow::Result<()> {
    let mut told = BTreeSet::new();
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        for kept in store.catalog.refresh().await?.watch.findings.values() {
            if kept.first_seen >= since && told.insert(kept.id.clone()) {
                print(format!(
                    "\nFound: {}.\n\n    {url}/{}\n",
                    kept.symptom.summary, kept.symptom.link
                ))?;
            }
        }
    }
}

/// This program as it was called, quoted for a shell: after `cargo run` it is not on the path.
fn own_command() -> String {
    let called = std::env::args_os().next().unwrap_or_default().to_string_lossy().into_owned();
    match called.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c)) {
        true => called,
        false => format!("'{}'", called.replace('\'', r"'\''")),
    }
}
