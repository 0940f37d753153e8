//! `flamelake symbols`, and the uploads of the other commands.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use async_trait::async_trait;
use flamelake_agent::{Form, SymbolSink, UploadError, offer_of};
use flamelake_api::symbols::{StoredSymbols, SymbolList, SymbolReceipt, SymbolReport};
use flamelake_http::{ApiError, ErrorCode};
use flamelake_model::frame::base_name;
use flamelake_model::measure::BYTES;
use flamelake_model::symbols::{MAX_OFFERS, Offers, WantedOffers};
use flamelake_process::{now, say};
use flamelake_render::table::Align::{Left, Right};
use flamelake_render::table::{printable, table};
use flamelake_render::units;
use flamelake_sampler::FoundBinary;
use flamelake_server::UnnamedCode;
use flamelake_store::Store;
use flamelake_symbols::SymbolError;
use flamelake_symbols::companions::{Bundle, open_plain};

use crate::args::{ReportFormat, SymbolsAction, SymbolsArgs};
use crate::client::{Backend, Client, Route};
use crate::collection::show;
use crate::output::{json_line, print, progress_bar, spinner};

pub async fn run(SymbolsArgs { action, format, source }: SymbolsArgs) -> anyhow::Result<ExitCode> {
    match action {
        SymbolsAction::Upload { paths } => {
            return upload(source.backend_or_new_store()?, &paths, format).await;
        }
        SymbolsAction::List => {
            let answer = Client::open(source).await?.get(Route::new("symbols")).await?;
            show(&answer, format, |SymbolList { symbols }| match symbols.is_empty() {
                true => {
                    "No symbols are stored. Add some with flamelake symbols upload.\n".to_owned()
                }
                false => stored_table(symbols.iter()),
            })?;
        }
        SymbolsAction::Missing(selection) => {
            let answer =
                Client::open(source).await?.get(Route::new("unnamed").with(&selection)?).await?;
            show(&answer, format, missing_table)?;
        }
        SymbolsAction::Delete { id } => {
            let answer =
                Client::open(source).await?.delete(Route::item("symbols", id.trim(), "")).await?;
            show(&answer, format, |gone: StoredSymbols| {
                format!("Deleted the symbols of {}.\n", printable(&gone.name))
            })?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn stored_table<'a>(all: impl Iterator<Item = &'a StoredSymbols>) -> String {
    let columns =
        [("BINARY", Left), ("BUILD ID", Left), ("HAS", Left), ("SIZE", Right), ("UPLOADED", Left)];
    let row = |one: &StoredSymbols| {
        let (id, size) =
            (one.ids.first().map_or("", String::as_str), units::amount(one.bytes as f64, BYTES));
        vec![
            printable(&one.name),
            printable(id),
            one.richness.describe().to_owned(),
            size,
            units::time(one.uploaded),
        ]
    };
    table(&columns, all.map(row))
}

fn missing_table(UnnamedCode { summary, binaries }: UnnamedCode) -> String {
    let heading = summary.lines().join("\n");
    if binaries.is_empty() {
        return format!("{heading}\nEvery frame has a name.\n");
    }
    let columns = [
        ("SELF", Right),
        ("TOTAL", Right),
        ("BINARY", Left),
        ("BUILD ID", Left),
        ("WHAT TO DO", Left),
    ];
    let rows = binaries.into_iter().map(|one| {
        vec![
            units::percent(one.self_share),
            units::percent(one.total_share),
            printable(base_name(&one.path)),
            printable(&one.build_id),
            one.advice,
        ]
    });
    format!("{heading}\n\n{}", table(&columns, rows))
}

/// Links to folders are not followed, since they can loop.
fn files_under(folder: &Path, found: &mut Vec<PathBuf>) -> std::io::Result<()> {
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            files_under(&entry.path(), found)?
        } else {
            found.push(entry.path())
        }
    }
    Ok(())
}

fn gather(path: &Path) -> Result<Bundle, SymbolError> {
    Bundle::gather(open_plain(path)?, &path.canonicalize()?, Path::new("/"))
}

/// One upload for each binary. A file that was named and is of no use is refused. Those of a folder
/// are passed over, unless they are damaged.
fn bundles_of(paths: &[PathBuf], refused: &mut Vec<String>) -> Vec<Vec<PathBuf>> {
    let mut by_id: BTreeMap<String, Vec<(Vec<String>, PathBuf)>> = BTreeMap::new();
    for given in paths {
        let is_folder = given.is_dir();
        let mut files = if is_folder { Vec::new() } else { vec![given.clone()] };
        let listed = if is_folder { files_under(given, &mut files) } else { Ok(()) };
        refused.extend(listed.err().map(|error| format!("{}: {error}", given.display())));
        files.sort();
        let mut binaries = 0;
        for path in files {
            match gather(&path) {
                Ok(Bundle { ids, .. }) if ids.is_empty() && is_folder => {}
                Ok(Bundle { ids, .. }) => {
                    binaries += 1;
                    let same = by_id
                        .entry(ids.first().cloned().unwrap_or_else(|| path.display().to_string()))
                        .or_default();
                    same.extend(same.iter().all(|(known, _)| *known != ids).then_some((ids, path)));
                }
                Err(SymbolError::NotElf | SymbolError::Unusable(_) | SymbolError::Io(_))
                    if is_folder => {}
                Err(error) => refused.push(format!("{}: {error}", path.display())),
            }
        }
        refused.extend(
            (is_folder && binaries == 0)
                .then(|| format!("{}: it is a folder without binaries", given.display())),
        );
    }
    by_id.into_values().map(|same| same.into_iter().map(|(_, path)| path).collect()).collect()
}

async fn upload(
    backend: Backend,
    paths: &[PathBuf],
    format: ReportFormat,
) -> anyhow::Result<ExitCode> {
    let mut report = SymbolReport::default();
    let bundles = bundles_of(paths, &mut report.refused);
    if !bundles.is_empty() {
        if let Backend::Store(location) = &backend {
            Store::open_to_write(location, now()).await?;
        }
        let (client, progress) = (Client::of(backend).await?, progress_bar(bundles.len()));
        for same in progress.wrap_iter(bundles.into_iter()) {
            let mut files: Vec<(String, std::fs::File)> = Vec::new();
            for path in &same {
                for (name, file) in gather(path)?.files {
                    let is_same = |(_, known): &(String, std::fs::File)| same_file(known, &file);
                    files.extend((!files.iter().any(is_same)).then_some((name, file)));
                }
            }
            progress.set_message(printable(&files[0].0));
            match client.send_binary(Form::new(files)?).await {
                Ok(SymbolReport { binaries, refused }) => {
                    report.binaries.extend(binaries);
                    report.refused.extend(refused);
                }
                Err(UploadError::Refused(reason)) => report.refused.push(reason),
                Err(UploadError::Unavailable(reason)) => anyhow::bail!(reason),
            }
        }
        progress.finish_and_clear();
    }
    report.refused.iter().for_each(|reason| say(format!("error: {}", printable(reason))));
    if format == ReportFormat::Json {
        print(json_line(&serde_json::to_vec(&report)?))?;
    } else if !report.binaries.is_empty() {
        print(stored_table(report.binaries.iter().map(|receipt| &receipt.stored)))?;
        for SymbolReceipt { stored, notes, .. } in &report.binaries {
            notes.iter().for_each(|note| say(printable(&format!("{}: {note}", stored.name))));
        }
    }
    Ok(if report.refused.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn same_file(a: &std::fs::File, b: &std::fs::File) -> bool {
    use std::os::unix::fs::MetadataExt;
    let [a, b] = [a, b].map(|file| file.metadata().ok().map(|own| (own.dev(), own.ino())));
    a == b
}

/// For a recording that has just been stored. What cannot be uploaded only lacks names.
pub async fn upload_sampled(backend: Backend, binaries: Vec<FoundBinary>) -> anyhow::Result<()> {
    let gather = |FoundBinary { file, path, root }| Bundle::gather(file, &path, &root).ok();
    let bundles = Vec::from_iter(binaries.into_iter().filter_map(gather).take(MAX_OFFERS));
    let (client, progress) = (Client::of(backend).await?, spinner(""));
    let offers = Offers { offers: bundles.iter().map(|bundle| offer_of(bundle, true)).collect() };
    let wanted = client.offer(&offers).await.map_err(anyhow::Error::msg)?;
    for (bundle, _) in bundles.into_iter().zip(wanted).filter(|(_, is_wanted)| *is_wanted) {
        progress.set_message(format!("Reading the symbols of {}", printable(&bundle.files[0].0)));
        if let Err(UploadError::Refused(reason) | UploadError::Unavailable(reason)) =
            client.upload(Form::new(bundle.files)?).await
        {
            progress.suspend(|| say(format!("Some frames have no names: {}", printable(&reason))));
        }
    }
    Ok(())
}

impl Client {
    async fn send_binary(&self, form: Form) -> Result<SymbolReport, UploadError> {
        let report = async { self.post_form(Route::new("symbols"), form).await?.json() };
        report.await.map_err(|error| match error.downcast_ref::<ApiError>() {
            Some(ApiError { code: ErrorCode::Invalid | ErrorCode::TooLarge, message }) => {
                UploadError::Refused(message.clone())
            }
            _ => UploadError::Unavailable(format!("{error:#}")),
        })
    }
}

#[async_trait]
impl SymbolSink for Client {
    async fn offer(&self, offers: &Offers) -> Result<Vec<bool>, String> {
        let ask = async {
            self.post(Route::new("symbol-offers"), serde_json::to_vec(offers)?).await?.json()
        };
        ask.await.map(|WantedOffers { wanted }| wanted).map_err(|error| format!("{error:#}"))
    }

    async fn upload(&self, form: Form) -> Result<(), UploadError> {
        self.send_binary(form).await.map(drop)
    }
}
