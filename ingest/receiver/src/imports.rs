//! The route for saved files.
//!
//! They go straight into the store, so that one that does not fit the budget is refused.

use std::io::Cursor;
use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Request, State};
use flamelake_formats::archive::{self, Entry, is_archive, is_companion};
use flamelake_formats::{Defaults, Filed};
use flamelake_http::{ApiError, ErrorCode, Params};
use flamelake_ingester::{Import, ImportFate, IngestError, Ingester};
use flamelake_model::limits::MAX_FILE_BYTES;
use flamelake_model::{Record, Source};
use tokio::runtime::Handle;

use crate::control::failure;
use crate::intake::{Intake, Upload};
use crate::submission::{DryRun, FileParams, ImportReport, Receipt, RefusedFile, file_params};

/// Import a saved profile, or a zip or tar of them
///
/// Unlike a push, it never expires, and the file's own bytes are kept too. Of an archive, each file that
/// can be read and that fits the budget is taken, and the reply names the others.
#[utoipa::path(
    post, path = "/api/v1/import", tag = "write", params(FileParams, DryRun),
    request_body(content = [u8], content_type = "application/octet-stream"),
    responses((status = OK, description = "These are kept for good", body = ImportReport), ApiError),
)]
pub async fn import(
    State(intake): State<Arc<Intake>>,
    mut params: Params,
    request: Request,
) -> Result<Json<ImportReport>, ApiError> {
    let DryRun { dry_run } = params.group()?;
    let params = file_params(params, &request)?;
    let destination = match intake.control.has_store() {
        true => Destination::Store(intake.control.ingester().await?.into(), Import::new(dry_run)),
        false => Destination::Bus { dry_run },
    };
    let read = move |body: Bytes, upload: &mut Upload| read(body, &params, destination, upload);
    intake.accept(request, MAX_FILE_BYTES, read).await.map(Json)
}

enum Destination {
    Store(Box<Ingester>, Import),
    /// For a receiver that has no store.
    Bus {
        dry_run: bool,
    },
}

/// Runs on a thread that may block.
fn read(
    body: Bytes,
    params: &FileParams,
    mut destination: Destination,
    upload: &mut Upload,
) -> Result<ImportReport, ApiError> {
    let mut submission = params.submission(Source::Import, upload.now)?;
    submission.labels = upload.with_tenant(submission.labels);
    let name = submission.hints.file_name.clone();
    let (entries, is_single): (Box<dyn Iterator<Item = Entry>>, _) = if is_archive(&body) {
        let entries = archive::Reader::new(Cursor::new(body), &name)?;
        (Box::new(entries.filter(|entry| !is_companion(&entry.name)).flat_map(Entry::split)), false)
    } else {
        let parts = Entry { name, content: Ok(body.into()), defaults: Defaults::default() }.split();
        let is_single = parts.len() == 1;
        (Box::new(parts.into_iter()), is_single)
    };
    let (mut report, mut taken) = (ImportReport::default(), Vec::new());
    for entry in entries {
        let filed = submission.file_entry(&entry, upload.now).map_err(ApiError::from);
        let added = filed.and_then(|Filed { record, notes }| {
            Ok(Receipt { notes, ..destination.add(record, upload)? })
        });
        match added {
            Ok(receipt) => taken.push(receipt),
            Err(ApiError { code: ErrorCode::Invalid | ErrorCode::TooLarge, message })
                if !is_single =>
            {
                report.refused.push(RefusedFile { name: entry.name, message });
            }
            Err(error) => return Err(error),
        }
    }
    if taken.is_empty() && report.refused.is_empty() {
        return Err(ApiError::invalid("it is an archive without profiles"));
    }

    let fates = destination.finish(taken.len())?;
    for (receipt, fate) in taken.into_iter().zip(fates) {
        match fate {
            ImportFate::Stored => report.imported.push(receipt),
            ImportFate::StoredBefore => {
                report.imported.push(Receipt { stored_before: true, ..receipt })
            }
            ImportFate::Refused(reason) if is_single => {
                return Err(ApiError::new(ErrorCode::TooLarge, reason));
            }
            ImportFate::Refused(reason) => {
                let name = receipt.name.unwrap_or_default();
                report.refused.push(RefusedFile { name, message: reason.to_string() });
            }
        }
    }
    Ok(report)
}

impl Destination {
    fn add(&mut self, record: Record, upload: &mut Upload) -> Result<Receipt, ApiError> {
        let receipt = Receipt::new(&record);
        match self {
            Self::Store(ingester, import) => {
                upload.admit(&record)?;
                Handle::current().block_on(import.add(ingester, record)).map_err(store_failure)?;
            }
            Self::Bus { dry_run: false } => upload.add(record)?,
            Self::Bus { dry_run: true } => {}
        }
        Ok(receipt)
    }

    fn finish(self, files: usize) -> Result<Vec<ImportFate>, ApiError> {
        match self {
            Self::Store(ingester, import) => {
                Handle::current().block_on(import.finish(&ingester)).map_err(store_failure)
            }
            Self::Bus { .. } => Ok(vec![ImportFate::Stored; files]),
        }
    }
}

fn store_failure(error: IngestError) -> ApiError {
    match error {
        IngestError::Store(error) => failure(error),
        other => ApiError::internal(other),
    }
}
