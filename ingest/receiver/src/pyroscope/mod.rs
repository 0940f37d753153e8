//! The routes that Pyroscope's SDKs and Grafana Alloy push to.

mod ingest;
mod push;
mod text_type;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, USER_AGENT};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use flamelake_formats::pyroscope::push::PushRequest;
use flamelake_formats::pyroscope::{Empty, SERVICE_NAME};
use flamelake_formats::{Decoded, FileError, gzip};
use flamelake_http::connect::{Codec, ConnectError};
use flamelake_http::{ApiError, ErrorCode, Need, Params, Routes};
use flamelake_model::Labels;
use flamelake_model::labels::{SERVICE, SESSION_ID, SPAN_ID};
use flamelake_model::limits::MAX_FILE_BYTES;
use flamelake_model::record::SentPprof;
use ingest::{Body, Ingest};
use multer::Multipart;

use crate::intake::{Intake, Upload, about_profile};

const UNKNOWN_SERVICE: &str = "unknown_service";
const MAX_PARTS: usize = 16;

pub fn router() -> Routes<Arc<Intake>> {
    Routes::new()
        .route(Need::Write, "/ingest", post(ingest))
        .route(Need::Write, "/pyroscope/ingest", post(ingest))
        .route(Need::Write, "/push.v1.PusherService/Push", post(push))
}

async fn push(
    State(intake): State<Arc<Intake>>,
    request: Request,
) -> Result<Response, ConnectError> {
    let codec = Codec::of(request.headers())?;
    let is_from_alloy = request
        .headers()
        .get(USER_AGENT)
        .is_some_and(|name| name.as_bytes().starts_with(b"Alloy/"));
    let decode = move |body: Bytes, upload: &mut Upload| {
        let plain = gzip::inflate(&body)?;
        if !codec.is_json() {
            PushRequest::check_size(&plain).map_err(FileError::from)?;
        }
        push::add_all(codec.decode(&plain, 0)?, is_from_alloy, upload)
    };
    intake.accept(request, MAX_FILE_BYTES, decode).await?;
    Ok(codec.reply(&Empty {}))
}

async fn ingest(
    State(intake): State<Arc<Intake>>,
    params: Params,
    request: Request,
) -> Result<Response, ApiError> {
    let content_type = request.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let ingest = Ingest::new(params.leniently()?, content_type.unwrap_or_default())?;
    let boundary = content_type.and_then(|text| multer::parse_boundary(text).ok());
    let decode = move |body: Bytes, upload: &mut Upload| match boundary {
        Some(boundary) => ingest.add(Body::Form(parts(body, boundary)?), upload),
        None => ingest.add(Body::Whole(body), upload),
    };
    Ok(match intake.accept(request, MAX_FILE_BYTES, decode).await {
        Ok(()) => StatusCode::OK.into_response(),
        // There, 400 is for a bad name alone.
        Err(error) if error.code == ErrorCode::Invalid => {
            (StatusCode::UNPROCESSABLE_ENTITY, error).into_response()
        }
        Err(error) => error.into_response(),
    })
}

fn parts(body: Bytes, boundary: String) -> Result<BTreeMap<String, Bytes>, ApiError> {
    let mut form = Multipart::new(futures::stream::iter([Ok::<_, ApiError>(body)]), boundary);
    let unreadable = |error| ApiError::invalid(format!("cannot read the form: {error}"));
    // The body is whole already, so nothing is waited for.
    futures::executor::block_on(async {
        let mut parts = BTreeMap::new();
        while let Some(part) = form.next_field().await.map_err(unreadable)? {
            let name = part.name().unwrap_or_default().to_owned();
            if parts.insert(name, part.bytes().await.map_err(unreadable)?).is_some()
                || parts.len() > MAX_PARTS
            {
                return Err(ApiError::invalid(format!(
                    "a form has at most {MAX_PARTS} parts, each with its own name"
                )));
            }
        }
        Ok(parts)
    })
}

/// Theirs, as ours. `service` is their `service_name`, so a label of that name must make way.
fn our_labels(mut labels: Labels, default_service: &str) -> Labels {
    labels
        .retain(|name, value| !value.is_empty() && (!name.starts_with("__") || name == SESSION_ID));
    let service = labels.remove(SERVICE_NAME).unwrap_or_else(|| default_service.to_owned());
    let other =
        labels.insert(SERVICE.to_owned(), service.clone()).filter(|other| *other != service);
    labels.extend(other.map(|other| ("exported_service".to_owned(), other)));
    labels
}

fn add(
    upload: &mut Upload,
    labels: Labels,
    mut decoded: Decoded,
    sent: Option<SentPprof<'_>>,
) -> Result<(), ApiError> {
    // Older SDKs' name for it.
    let is_changed = decoded.profile.rename_sample_label("profile_id", SPAN_ID);
    upload.push(labels, decoded, sent.filter(|_| !is_changed))
}
