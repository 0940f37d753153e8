//! Our own routes for pushed profiles, imported files and agents' records.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Request, State};
use flamelake_bus::Parcel;
use flamelake_http::{ApiError, Need, Params, Routes};
use flamelake_model::limits::{MAX_FILE_BYTES, MAX_RECORD_BYTES};
use flamelake_model::{Payload, Source};
use utoipa_axum::routes;

use crate::imports;
use crate::intake::{Intake, Upload};
use crate::submission::{FileParams, Receipt, file_params};

type Reply<T> = Result<Json<T>, ApiError>;

pub fn router() -> Routes<Arc<Intake>> {
    Routes::new()
        .documented(Need::Write, routes!(push))
        .documented(Need::Write, routes!(imports::import))
        .documented(Need::Write, routes!(records))
}

/// Push a profile from a running program
///
/// The body is one profile, in any format that can be imported. Without an instance or a label that names one, the
/// sender's address does.
#[utoipa::path(
    post, path = "/api/v1/push", tag = "write", params(FileParams),
    request_body(content = [u8], content_type = "application/octet-stream"),
    responses((status = OK, description = "The bus has it for good", body = Receipt), ApiError),
)]
async fn push(
    State(intake): State<Arc<Intake>>,
    params: Params,
    request: Request,
) -> Reply<Receipt> {
    let params = file_params(params, &request)?;
    let decode = move |body: Bytes, upload: &mut Upload| {
        let mut submission = params.submission(Source::Push, upload.now)?;
        submission.peer.clone_from(&upload.peer);
        submission.labels = upload.with_tenant(submission.labels);
        let record = submission.to_record(&body, upload.now)?;
        let receipt = Receipt::new(&record);
        upload.add(record).map(|()| Json(receipt))
    };
    intake.accept(request, MAX_FILE_BYTES, decode).await
}

/// Deliver an agent's record or report
///
/// The body is what the agent would have sent to Kafka. A report gets no receipt.
#[utoipa::path(
    post, path = "/api/v1/records", tag = "agents",
    request_body(content = [u8], content_type = "application/octet-stream"),
    responses((status = OK, description = "The bus has it for good", body = Option<Receipt>), ApiError),
)]
async fn records(State(intake): State<Arc<Intake>>, request: Request) -> Reply<Option<Receipt>> {
    let decode = |body: Bytes, upload: &mut Upload| {
        let (receipt, parcel) = match Payload::decode(&body).map_err(ApiError::invalid)? {
            Payload::Record(record) => {
                upload.admit(&record)?;
                (Some(Receipt::new(&record)), Parcel::encoded(&record, body))
            }
            Payload::Report(report) => (None, Parcel::report(&report).map_err(ApiError::invalid)?),
        };
        upload.add_parcel(parcel);
        Ok(Json(receipt))
    };
    intake.accept(request, MAX_RECORD_BYTES, decode).await
}
