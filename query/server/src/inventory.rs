//! What the store holds.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use flamelake_api::imports::ImportList;
use flamelake_api::params::SelectionParams;
use flamelake_api::status::{LabelList, Status};
use flamelake_engine::Engine;
use flamelake_http::{ApiError, Params};
use flamelake_model::ProfileId;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::reply::{Reply, download};

const IMPORTS_LISTED: usize = 100;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct LabelParams {
    /// A sample label whose values are wanted among `labels` too
    values_of: Option<String>,
}

/// The types and labels of a selection
///
/// Without `type`, those of every type.
#[utoipa::path(
    get, path = "/api/v1/labels", tag = "query", params(SelectionParams, LabelParams),
    responses((status = OK, description = "What matched", body = LabelList), ApiError),
)]
pub async fn labels(
    State(engine): State<Arc<Engine>>,
    mut params: Params,
) -> Reply<Json<LabelList>> {
    let selection = params.group::<SelectionParams>()?.parse(engine.now())?;
    let LabelParams { values_of } = params.finish()?;
    let names = Vec::from_iter(values_of.filter(|name| !name.is_empty()));
    Ok(Json(flamelake_core::labels::list(engine.label_sets(&selection, &names).await?)))
}

/// The store's size, services and losses
#[utoipa::path(
    get, path = "/api/v1/status", tag = "query",
    responses((status = OK, description = "The store as of now", body = Status), ApiError),
)]
pub async fn status(State(engine): State<Arc<Engine>>) -> Reply<Json<Status>> {
    Ok(Json(engine.status().await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ImportParams {
    /// Only the files with these profile ids (repeatable)
    #[serde(default)]
    #[param(required = false)]
    id: Vec<String>,
    /// How many; by default 100
    limit: Option<usize>,
}

fn profile_id_of(text: &str) -> Result<ProfileId, ApiError> {
    text.parse().map_err(|_| ApiError::invalid("a profile id is 32 hexadecimal digits"))
}

/// The imported files
#[utoipa::path(
    get, path = "/api/v1/imports", tag = "query", params(ImportParams),
    responses((status = OK, description = "Their names, types and totals", body = ImportList), ApiError),
)]
pub async fn imports(State(engine): State<Arc<Engine>>, params: Params) -> Reply<Json<ImportList>> {
    let ImportParams { id, limit } = params.finish()?;
    let ids = id.iter().map(|text| profile_id_of(text)).collect::<Result<_, _>>()?;
    Ok(Json(engine.imports(&ids, limit.unwrap_or(IMPORTS_LISTED)).await?))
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
    let id = profile_id_of(&profile_id)?;
    let missing = || ApiError::not_found(format!("no file is kept under the id {id}"));
    let file = engine.original(id).await?.ok_or_else(missing)?;
    Ok(download(if file.name.is_empty() { &profile_id } else { &file.name }, file.bytes))
}
