//! Takes pushed profiles, imported files and agents' records over HTTP, and puts them on the bus.
//!
//! A success means that the bus has the profile for good. Sending it again is always safe.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::header::CONTENT_TYPE;
use flamelake_bus::{BusError, Parcel, Publisher};
use flamelake_http::{ApiError, ErrorCode, Params, read_body};
use flamelake_schemas::limits::{MAX_FILE_BYTES, MAX_RECORD_BYTES};
use flamelake_schemas::time::format_seconds;
use flamelake_schemas::{Payload, Source, UnixNanos};
use tokio::sync::Semaphore;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::Control;
use crate::submission::{FileParams, Receipt, refusal};

/// Further requests wait, with their bodies unread.
const PARALLEL_UPLOADS: usize = 256;

struct Receiver {
    publisher: Arc<dyn Publisher>,
    control: Arc<Control>,
    uploads: Semaphore,
    /// A profile is largest while it is decoded, so only one per core is.
    decoders: Arc<Semaphore>,
}

pub fn router(publisher: Arc<dyn Publisher>, control: Arc<Control>) -> OpenApiRouter {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let (uploads, decoders) = (Semaphore::new(PARALLEL_UPLOADS), Arc::new(Semaphore::new(cores)));
    OpenApiRouter::new()
        .routes(routes!(push))
        .routes(routes!(import))
        .routes(routes!(records))
        .with_state(Arc::new(Receiver { publisher, control, uploads, decoders }))
}

impl Receiver {
    async fn accept<T: Send + 'static>(
        &self,
        request: Request,
        limit: usize,
        decode: impl FnOnce(Bytes) -> Result<(T, Parcel), ApiError> + Send + 'static,
    ) -> Result<Json<T>, ApiError> {
        if request
            .headers()
            .get(CONTENT_TYPE)
            .is_some_and(|t| t.as_bytes().starts_with(b"multipart/"))
        {
            return Err(ApiError::invalid(
                "send the file itself as the body, as curl --data-binary does",
            ));
        }
        let _upload = self.uploads.acquire().await.map_err(ApiError::internal)?;
        let body = read_body(request.into_body(), limit).await?;
        let decoder = self.decoders.clone().acquire_owned().await.map_err(ApiError::internal)?;
        let decoded = tokio::task::spawn_blocking(move || (decode(body), decoder).0).await;
        let (receipt, parcel) = decoded.map_err(ApiError::internal)??;
        match self.publisher.publish(&parcel).await {
            Ok(()) => Ok(Json(receipt)),
            Err(error @ BusError::Refused(_)) => Err(ApiError::new(ErrorCode::TooLarge, error)),
            Err(error @ BusError::Unavailable(_)) => {
                Err(ApiError::new(ErrorCode::Unavailable, error))
            }
        }
    }

    async fn accept_file(
        &self,
        source: Source,
        params: Params,
        request: Request,
    ) -> Result<Json<Receipt>, ApiError> {
        let now = self.control.now();
        let mut submission = params.finish::<FileParams>()?.submission(source, now)?;
        // Whoever imports a file is not where it was taken. The port changes with each connection.
        if let (Source::Push, Some(ConnectInfo(peer))) =
            (source, request.extensions().get::<ConnectInfo<SocketAddr>>())
        {
            submission.peer = peer.ip().to_canonical().to_string();
        }
        let retention = self.control.retention().await.filter(|_| source == Source::Push);
        self.accept(request, MAX_FILE_BYTES, move |body| {
            let record = submission.to_record(&body, now).map_err(refusal)?;
            retention.map_or(Ok(()), |retention| check_age(record.header.time, now, retention))?;
            let parcel = Parcel::new(&record).map_err(|e| ApiError::new(ErrorCode::TooLarge, e))?;
            Ok((Receipt::new(&record), parcel))
        })
        .await
    }
}

/// It would be acknowledged, and deleted at once.
fn check_age(time: UnixNanos, now: UnixNanos, retention: Duration) -> Result<(), ApiError> {
    if time >= now - retention {
        return Ok(());
    }
    Err(ApiError::invalid(format!(
        "it is dated {time}, which is past the retention of {}; import it to keep it, or give a time",
        format_seconds(retention.as_secs()),
    )))
}

/// Push a profile from a running program
///
/// The body is a pprof file, gzipped or not. Without an instance or a label that names one, the
/// sender's address does.
#[utoipa::path(
    post, path = "/api/v1/push", tag = "write", params(FileParams),
    request_body(content = [u8], content_type = "application/octet-stream"),
    responses((status = OK, description = "The bus has it for good", body = Receipt), ApiError),
)]
async fn push(
    State(receiver): State<Arc<Receiver>>,
    params: Params,
    request: Request,
) -> Result<Json<Receipt>, ApiError> {
    receiver.accept_file(Source::Push, params, request).await
}

/// Import a saved profile
///
/// Like a push, but the file's own bytes are kept too.
#[utoipa::path(
    post, path = "/api/v1/import", tag = "write", params(FileParams),
    request_body(content = [u8], content_type = "application/octet-stream"),
    responses((status = OK, description = "The bus has it for good", body = Receipt), ApiError),
)]
async fn import(
    State(receiver): State<Arc<Receiver>>,
    params: Params,
    request: Request,
) -> Result<Json<Receipt>, ApiError> {
    receiver.accept_file(Source::Import, params, request).await
}

/// Deliver an agent's record or report
///
/// The body is what the agent would have sent to Kafka. A report gets no receipt.
#[utoipa::path(
    post, path = "/api/v1/records", tag = "agents",
    request_body(content = [u8], content_type = "application/octet-stream"),
    responses((status = OK, description = "The bus has it for good", body = Option<Receipt>), ApiError),
)]
async fn records(
    State(receiver): State<Arc<Receiver>>,
    request: Request,
) -> Result<Json<Option<Receipt>>, ApiError> {
    let decode = |body: Bytes| match Payload::decode(&body).map_err(ApiError::invalid)? {
        Payload::Record(record) => {
            Ok((Some(Receipt::new(&record)), Parcel::encoded(&record, body)))
        }
        Payload::Report(report) => Ok((None, Parcel::report(&report).map_err(ApiError::invalid)?)),
    };
    receiver.accept(request, MAX_RECORD_BYTES, decode).await
}
