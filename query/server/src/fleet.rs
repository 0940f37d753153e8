//! The targets, and the settings that they are scraped by.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use flamelake_api::pick::PickParams;
use flamelake_api::targets::TargetList;
use flamelake_api::usage::SettingsStatus;
use flamelake_engine::Engine;
use flamelake_http::{ApiError, Params};

use crate::files::pick;
use crate::reply::Reply;

/// The targets, with each one's last success and last error
#[utoipa::path(
    get, path = "/api/v1/targets", tag = "continuous profiling", params(PickParams),
    responses((status = OK, description = "What the agents have found", body = TargetList), ApiError),
)]
pub async fn targets(State(engine): State<Arc<Engine>>, params: Params) -> Reply<Json<TargetList>> {
    Ok(Json(engine.targets(&pick(params)?).await?))
}

/// The settings, with the store's use and its forecast
#[utoipa::path(
    get, path = "/api/v1/settings", tag = "continuous profiling",
    responses((status = OK, description = "As they now are", body = SettingsStatus), ApiError),
)]
pub async fn settings(State(engine): State<Arc<Engine>>) -> Reply<Json<SettingsStatus>> {
    Ok(Json(engine.settings_and_usage().await?))
}
