//! Where imported records go: to a server, or straight into a store.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use flamelake_http::{ApiError, ErrorCode};
use flamelake_ingester::{Import, ImportFate, Ingester};
use flamelake_model::Record;
use flamelake_process::{now, say};
use flamelake_receiver::{DryRun, FileParams, ImportReport, Receipt};
use flamelake_store::{Location, Objects, Store};
use serde_json::Value;

use super::{Imported, Outcome};
use crate::client::{Backend, Client, Route};

const WAIT_UNTIL_VISIBLE: Duration = Duration::from_secs(30);
const IDS_PER_QUERY: usize = 1000;

pub enum Sink {
    Server(Client, DryRun),
    /// Commits blocks itself, so it works beside a running ingester.
    Store(Ingester, Import),
}

impl Sink {
    pub async fn open(backend: Backend, dry_run: bool) -> anyhow::Result<Self> {
        let store = match backend {
            Backend::Server(url, token) => {
                return Ok(Self::Server(Client::server(url, token)?, DryRun { dry_run }));
            }
            Backend::Store(Location::Folder(folder)) if dry_run && !folder.exists() => {
                Store::new(Objects::in_memory())
            }
            Backend::Store(location) if dry_run => Store::open_to_read(&location).await?,
            Backend::Store(location) => {
                Store::open_to_write(&location, flamelake_process::now()).await?
            }
        };
        Ok(Self::Store(Ingester::new(Arc::new(store), Arc::new(now)), Import::new(dry_run)))
    }

    /// The outer error ends the import; the inner one refuses this file.
    pub async fn add(
        &mut self,
        params: &FileParams,
        record: Record,
    ) -> anyhow::Result<Result<Receipt, ApiError>> {
        match self {
            Self::Server(client, dry_run) => send(client, params, *dry_run, record).await,
            Self::Store(ingester, import) => {
                let receipt = Receipt::new(&record);
                import.add(ingester, record).await?;
                Ok(Ok(receipt))
            }
        }
    }

    pub async fn finish(self, outcome: &mut Outcome) -> anyhow::Result<()> {
        match self {
            Self::Server(_, DryRun { dry_run: true }) => {}
            Self::Server(client, _) => wait_until_visible(&client, &outcome.imported).await,
            Self::Store(ingester, import) => {
                let fates = import.finish(&ingester).await?;
                for (mut file, fate) in std::mem::take(&mut outcome.imported).into_iter().zip(fates)
                {
                    file.receipt.stored_before = matches!(fate, ImportFate::StoredBefore);
                    match fate {
                        ImportFate::Refused(reason) => {
                            outcome.refuse(&file.name, &reason.to_string())
                        }
                        ImportFate::Stored | ImportFate::StoredBefore => {
                            outcome.imported.push(file)
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

async fn send(
    client: &Client,
    params: &FileParams,
    dry_run: DryRun,
    Record { header, mut originals, .. }: Record,
) -> anyhow::Result<Result<Receipt, ApiError>> {
    let original = originals.pop().context("the file's bytes were not kept")?;
    // The server sees one file, and not the zip or folder that told whose it is.
    let params = FileParams {
        service: None,
        instance: None,
        label: header.origin.pairs().map(|(name, value)| format!("{name}={value}")).collect(),
        time: (!header.time_substituted).then(|| header.time.to_string()),
        name: Some(original.name),
        ..params.clone()
    };
    match client.post(Route::new("import").with(&params)?.with(&dry_run)?, original.bytes).await {
        Ok(answer) => {
            let receipt = answer.json::<ImportReport>()?.imported.pop();
            Ok(Ok(receipt.context("the server gave no receipt")?))
        }
        Err(error) => match error.downcast::<ApiError>()? {
            error if matches!(error.code, ErrorCode::Invalid | ErrorCode::TooLarge) => {
                Ok(Err(error))
            }
            error => Err(error.into()),
        },
    }
}

/// So that the next command sees an import that a receiver without a store has put on the bus.
async fn wait_until_visible(client: &Client, imported: &[Imported]) {
    let deadline = Instant::now() + WAIT_UNTIL_VISIBLE;
    for files in imported.chunks(IDS_PER_QUERY) {
        let ids = files
            .iter()
            .map(|file| format!("'{}'", file.receipt.profile_id))
            .collect::<BTreeSet<_>>();
        // A repeat without a time of its own is stored under an earlier one.
        let times = || {
            files
                .iter()
                .map(|file| Some(file.receipt.time).filter(|_| !file.receipt.time_substituted))
        };
        let window = times().min().flatten().zip(times().max().flatten());
        let window = window
            .map(|(first, last)| format!("AND time BETWEEN '{first}' AND '{last}'"))
            .unwrap_or_default();
        let list = ids.iter().map(String::as_str).collect::<Vec<_>>().join(",");
        let sql = format!(
            "SELECT count(DISTINCT profile_id) AS n FROM profiles WHERE profile_id IN ({list}) {window}"
        );
        loop {
            let Ok(rows) =
                client.post(Route::new("sql"), sql.clone()).await.and_then(|a| a.json::<Value>())
            else {
                return;
            };
            if rows[0]["n"] == ids.len() {
                break;
            }
            if Instant::now() > deadline {
                return say("The files are safe on the bus, but queries do not see them all yet.");
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }
}
