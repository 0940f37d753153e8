//! Captures and their results.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use flamelake_api::captures::{CaptureDetail, CaptureList};
use flamelake_api::pick::PickParams;
use flamelake_engine::Engine;
use flamelake_http::{ApiError, Params};

use crate::archive::Archive;
use crate::files::{self, FileBody, FileParams, ZipBody, pick};
use crate::reply::Reply;
use crate::rounds::{LimitParams, RangeParams};

/// The history of captures
#[utoipa::path(
    get, path = "/api/v1/captures", tag = "captures", operation_id = "captures",
    params(RangeParams, LimitParams),
    responses((status = OK, description = "Newest first", body = CaptureList), ApiError),
)]
pub async fn list(
    State(engine): State<Arc<Engine>>,
    mut params: Params,
) -> Reply<Json<CaptureList>> {
    let range = params.group::<RangeParams>()?.parse(engine.now())?;
    Ok(Json(engine.captures(range, params.finish::<LimitParams>()?.count()).await?))
}

/// A capture's state, by target and kind
#[utoipa::path(
    get, path = "/api/v1/captures/{id}", tag = "captures", operation_id = "capture",
    params(("id" = String, Path, description = "A capture's id, or `last`"), PickParams),
    responses((status = OK, description = "As of now", body = CaptureDetail), ApiError),
)]
pub async fn detail(
    State(engine): State<Arc<Engine>>,
    Path(id): Path<String>,
    params: Params,
) -> Reply<Json<CaptureDetail>> {
    Ok(Json(engine.capture(&id, &pick(params)?).await?))
}

/// One profile of a capture, as a file, a picture or text
#[utoipa::path(
    get, path = "/api/v1/captures/{id}/file", tag = "captures", operation_id = "capture_file",
    params(("id" = String, Path, description = "A capture's id, or `last`"), PickParams, FileParams),
    responses(FileBody, ApiError),
)]
pub async fn file(
    State(engine): State<Arc<Engine>>,
    Path(id): Path<String>,
    mut params: Params,
) -> Reply {
    let wanted: FileParams = params.group()?;
    files::one(&engine, engine.capture(&id, &pick(params)?).await?.tasks, wanted).await
}

/// A capture's original files, with a note on how to open them
#[utoipa::path(
    get, path = "/api/v1/captures/{id}/download", tag = "captures", operation_id = "capture_download",
    params(("id" = String, Path, description = "A capture's id, or `last`"), PickParams),
    responses(ZipBody, ApiError),
)]
pub async fn download(
    State(engine): State<Arc<Engine>>,
    Path(id): Path<String>,
    params: Params,
) -> Reply {
    let CaptureDetail { summary, tasks } = engine.capture(&id, &pick(params)?).await?;
    let title = format!("Capture {}, of {} s", summary.id, summary.duration_seconds);
    Archive::new(&title, &tasks)?.reply(engine, &format!("capture-{}.zip", summary.id)).await
}
