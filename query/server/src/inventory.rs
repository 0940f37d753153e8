//! What the store holds.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use flamelake_api::params::SelectionParams;
use flamelake_api::status::{LabelList, Status};
use flamelake_engine::Engine;
use flamelake_http::{ApiError, Params};

use crate::reply::{Reply, download};

/// The types and labels of a selection
///
/// Without `type`, those of every type.
#[utoipa::path(
    get, path = "/api/v1/labels", tag = "query", params(SelectionParams),
    responses((status = OK, description = "What matched", body = LabelList), ApiError),
)]
pub async fn labels(State(engine): State<Arc<Engine>>, params: Params) -> Reply<Json<LabelList>> {
    let selection = params.finish::<SelectionParams>()?.parse(engine.now())?;
    Ok(Json(engine.labels(&selection).await?))
}

/// The store's size, services and losses
#[utoipa::path(
    get, path = "/api/v1/status", tag = "query",
    responses((status = OK, description = "The store as of now", body = Status), ApiError),
)]
pub async fn status(State(engine): State<Arc<Engine>>) -> Reply<Json<Status>> {
    Ok(Json(engine.status().await?))
}

/// An imported or captured file, byte for byte
#[utoipa::path(
    get, path = "/api/v1/profiles/{profile_id}/original", tag = "query",
    params(("profile_id" = String, Path)),
    responses(
        (status = OK, description = "The file", body = [u8], content_type = "application/octet-stream"),
        ApiError,
    ),
)]
pub async fn original(State(engine): State<Arc<Engine>>, Path(profile_id): Path<String>) -> Reply {
    let id = profile_id
        .parse()
        .map_err(|_| ApiError::invalid("a profile id is 32 hexadecimal digits"))?;
    let missing = || ApiError::not_found(format!("no file is kept under the id {id}"));
    let file = engine.original(id).await?.ok_or_else(missing)?;
    Ok(download(if file.name.is_empty() { &profile_id } else { &file.name }, file.bytes))
}
