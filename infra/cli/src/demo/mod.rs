//! `flamelake demo`: the whole pipeline in one process, scraping that process while it works.

mod shop;

use std::sync::Arc;
use std::time::Duration;

use flamelake_agent::TargetArgs;
use flamelake_bus::LocalLog;
use flamelake_process::stop_signal;
use flamelake_schemas::settings::SettingsChange;
use flamelake_store::{Location, Store, layout};

use crate::args::DemoArgs;
use crate::listener::Listener;
use crate::ngm::{Ngm, NgmArgs};
use crate::output::{print, spinner};
use crate::roles::AllInOne;

const INTERVAL_SECONDS: u64 = 5;
const DURATION_SECONDS: u64 = 4;

pub async fn run(DemoArgs { listen, store }: DemoArgs) -> anyhow::Result<()> {
    let listener = Listener::bind(listen.listen).await?;
    let url = listener.url();
    let scratch = tempfile::Builder::new().prefix("flamelake-demo-").tempdir()?;
    let folder = store.unwrap_or_else(|| scratch.path().to_owned());
    let store = Arc::new(Store::open_to_write(&Location::Folder(folder.clone())).await?);
    let bus = Arc::new(LocalLog::open(&folder.join(layout::LOG))?);
    let target = format!("demo={url}").parse().map_err(anyhow::Error::msg)?;
    let targets = TargetArgs { targets: vec![target], ..TargetArgs::default() };
    let settings = SettingsChange {
        interval_seconds: Some(INTERVAL_SECONDS),
        duration_seconds: Some(DURATION_SECONDS),
        ..SettingsChange::default()
    };
    let ngm = Ngm::bind(NgmArgs::default()).await?;
    let everything = AllInOne { listener, ngm, store: store.clone(), bus, targets, settings };

    let stop = stop_signal()?;
    shop::open(&stop)?;
    print(format!(
        "Flamelake is profiling itself, and a small shop that runs inside it.\n\n    {url}\n\n"
    ))?;
    let program = own_command();
    let announce = async {
        let progress = spinner("Taking the first profile");
        while !stop.is_cancelled()
            && store.catalog.refresh().await?.blocks().all(|block| block.samples == 0)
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
             {program} diff --server {url} --from 20s --base-from 40s --base-to 20s\n    \
             {program} capture --server {url} --kind cpu --duration 5s\n    \
             {program} sql --server {url} \"SELECT sample_labels['thread'], sum(value) / 1e9 FROM samples GROUP BY 1\"\n\n\
             Ctrl-C stops it.\n"
        ))
    };
    let (served, announced) = tokio::join!(everything.run(stop.clone()), announce);
    served.and(announced)
}

/// This program as it was called, quoted for a shell: after `cargo run` it is not on the path.
fn own_command() -> String {
    let called = std::env::args_os().next().unwrap_or_default().to_string_lossy().into_owned();
    match called.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c)) {
        true => called,
        false => format!("'{}'", called.replace('\'', r"'\''")),
    }
}
