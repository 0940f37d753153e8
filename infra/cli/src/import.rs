//! `flamelake import`: every file is tried, and one that is refused stops no other.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use flamelake_http::{ApiError, ErrorCode};
use flamelake_ingester::{Batch, Ingester};
use flamelake_process::now;
use flamelake_receiver::{FileParams, Receipt, refusal};
use flamelake_render::units;
use flamelake_schemas::limits::{MAX_FILE_BYTES, within};
use flamelake_schemas::measure::is_level;
use flamelake_schemas::{Kind, Source};
use flamelake_store::{Location, Store};
use serde_json::Value;

use crate::args::{DEFAULT_STORE, ImportArgs};
use crate::client::{Backend, Client, Route};
use crate::output::{print, progress_bar};
use flamelake_render::table::Align::Left;
use flamelake_render::table::{printable, table};

/// A longer import is only summed up.
const LISTED_FILES: usize = 30;
const WAIT_UNTIL_VISIBLE: Duration = Duration::from_secs(30);
const IDS_PER_QUERY: usize = 1000;

struct Imported {
    name: String,
    receipt: Receipt,
    /// Known only when writing to the store directly.
    is_repeat: bool,
}

pub async fn run(ImportArgs { files, mut params, source }: ImportArgs) -> anyhow::Result<ExitCode> {
    // Checked once, and `--time 1h` then means one moment for every file.
    params.time = params.submission(Source::Import, now())?.time.map(|time| time.to_string());
    let mut sink = Sink::open(
        source.backend()?.unwrap_or(Backend::Store(Location::Folder(DEFAULT_STORE.into()))),
    )
    .await?;
    let paths: Vec<PathBuf> = files.into_iter().flat_map(files_under).collect();
    let progress = progress_bar(paths.len());
    let (mut imported, mut refused) = (Vec::new(), 0);
    for path in progress.wrap_iter(paths.iter()) {
        let name = printable(&path.display().to_string());
        progress.set_message(name.clone());
        let outcome = match read(path) {
            Ok(bytes) => {
                sink.add(&FileParams { name: Some(name.clone()), ..params.clone() }, bytes).await?
            }
            Err(error) => Err(error),
        };
        match outcome {
            Ok((receipt, is_repeat)) => imported.push(Imported { name, receipt, is_repeat }),
            Err(error) => {
                progress.suspend(|| eprintln!("error: {name}: {}", printable(&error.message)));
                refused += 1;
            }
        }
    }
    progress.set_message("storing");
    sink.finish(&mut imported).await?;
    progress.finish_and_clear();
    let printed = print(report(&imported, refused));
    if refused > 0 { Ok(ExitCode::FAILURE) } else { printed.map(|()| ExitCode::SUCCESS) }
}

/// A folder's files in order, without hidden ones. What cannot be listed stays, to be refused.
fn files_under(path: PathBuf) -> Vec<PathBuf> {
    let entries = fs::read_dir(&path).and_then(|entries| entries.collect::<Result<Vec<_>, _>>());
    let visible = entries
        .unwrap_or_default()
        .into_iter()
        .filter(|e| !e.file_name().as_encoded_bytes().starts_with(b"."));
    let entries: BTreeSet<PathBuf> = visible.map(|entry| entry.path()).collect();
    if entries.is_empty() {
        return vec![path];
    }
    // Links to folders are not followed, since they can loop.
    entries
        .into_iter()
        .flat_map(|entry| if entry.is_symlink() { vec![entry] } else { files_under(entry) })
        .collect()
}

fn read(path: &Path) -> Result<Vec<u8>, ApiError> {
    if path.is_dir() {
        return Err(ApiError::invalid("it is a folder without files, or a link to a folder"));
    }
    let mut bytes = Vec::new();
    let limit = MAX_FILE_BYTES as u64 + 1;
    let read = match path == Path::new("-") {
        true => io::stdin().take(limit).read_to_end(&mut bytes),
        false => File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes)),
    };
    let size = read.map_err(|error| ApiError::invalid(format!("it cannot be read: {error}")))?;
    within(size, MAX_FILE_BYTES, "bytes").map_err(|error| refusal(error.into()))?;
    Ok(bytes)
}

enum Sink {
    Server(Client),
    /// Commits blocks itself, so it works beside a running ingester.
    Store {
        ingester: Ingester,
        batch: Batch,
        stored_before: BTreeSet<String>,
    },
}

impl Sink {
    async fn open(backend: Backend) -> anyhow::Result<Self> {
        Ok(match backend {
            Backend::Server(url) => Self::Server(Client::server(url)?),
            Backend::Store(location) => Self::Store {
                ingester: Ingester::new(
                    Arc::new(Store::open_to_write(&location).await?),
                    Arc::new(now),
                ),
                batch: Batch::default(),
                stored_before: BTreeSet::new(),
            },
        })
    }

    /// The outer error ends the import; the inner one refuses this file. The flag marks a repeat.
    async fn add(
        &mut self,
        params: &FileParams,
        bytes: Vec<u8>,
    ) -> anyhow::Result<Result<(Receipt, bool), ApiError>> {
        match self {
            Self::Server(client) => {
                match client.post(Route::new("import").with(params)?, bytes).await {
                    Ok(answer) => Ok(Ok((answer.json()?, false))),
                    Err(error) => match error.downcast::<ApiError>()? {
                        error if matches!(error.code, ErrorCode::Invalid | ErrorCode::TooLarge) => {
                            Ok(Err(error))
                        }
                        error => Err(error.into()),
                    },
                }
            }
            Self::Store { batch, .. } => {
                let record =
                    match params.submission(Source::Import, now())?.to_record(&bytes, now()) {
                        Ok(record) => record,
                        Err(error) => return Ok(Err(refusal(error))),
                    };
                let outcome = (Receipt::new(&record), !batch.add(record));
                if batch.is_full() {
                    self.flush().await?;
                }
                Ok(Ok(outcome))
            }
        }
    }

    async fn flush(&mut self) -> anyhow::Result<()> {
        if let Self::Store { ingester, batch, stored_before } = self {
            let stored = ingester.store(std::mem::take(batch), true).await?;
            stored_before.extend(stored.duplicates.iter().map(ToString::to_string));
        }
        Ok(())
    }

    async fn finish(&mut self, imported: &mut [Imported]) -> anyhow::Result<()> {
        self.flush().await?;
        match self {
            Self::Server(client) => wait_until_visible(client, imported).await,
            Self::Store { stored_before, .. } => {
                imported.iter_mut().for_each(|file| {
                    file.is_repeat |= stored_before.contains(&file.receipt.profile_id)
                });
            }
        }
        Ok(())
    }
}

/// So that the next command sees the import. A server that is only a receiver cannot tell.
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
                return eprintln!(
                    "The files are safe on the bus, but queries do not see them all yet."
                );
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }
}

fn contents(file: &Imported) -> String {
    let types = file.receipt.types.iter().map(|of| {
        let nature = match of.kind {
            Kind::Cumulative => " since process start",
            Kind::Delta if is_level(&of.name) => " of change",
            _ => "",
        };
        format!("{} {}{nature}", of.name, units::amount(of.total as f64, &of.unit))
    });
    if file.is_repeat { "stored before".to_owned() } else { types.collect::<Vec<_>>().join("\n") }
}

fn report(imported: &[Imported], refused: u64) -> String {
    let mut text = String::new();
    if (1..=LISTED_FILES).contains(&imported.len()) {
        let rows = imported.iter().map(|file| {
            let Receipt { service, time, time_substituted, .. } = &file.receipt;
            let time =
                if *time_substituted { "none, so now".to_owned() } else { units::time(*time) };
            vec![file.name.clone(), service.clone(), time, contents(file)]
        });
        text = table(&[("FILE", Left), ("SERVICE", Left), ("TIME", Left), ("HOLDS", Left)], rows)
            + "\n";
    }
    let repeats = imported.iter().filter(|file| file.is_repeat).count();
    text += &format!("Imported {}", units::counted((imported.len() - repeats) as u64, "file"));
    if imported.len() > LISTED_FILES {
        let services: BTreeSet<&str> =
            imported.iter().map(|file| file.receipt.service.as_str()).collect();
        text += &format!(" of {}", services.into_iter().collect::<Vec<_>>().join(", "));
    }
    for (count, fate) in [(repeats as u64, "stored before"), (refused, "refused")] {
        if count > 0 {
            text += &format!("; {count} {fate}");
        }
    }
    text + ".\n"
}
