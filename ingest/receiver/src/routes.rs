//! The routes that change settings and captures or delete profiles, and the one that agents poll.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use flamelake_api::captures::CaptureDetail;
use flamelake_http::{ApiError, Need, Params, Routes, read_json};
use flamelake_model::capture::Orders;
use flamelake_model::settings::{Settings, SettingsChange};
use flamelake_model::shards::{MAX_SHARDS, ShardClaim};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use crate::{CaptureRequest, Control, deletions, mutes, pins, symbols};

type Reply<T> = Result<Json<T>, ApiError>;

/// They need the store, and no bus.
pub fn control_router(control: Arc<Control>) -> Routes {
    Routes::new()
        .documented(Need::Admin, routes!(change_settings))
        .documented(Need::Admin, routes!(start_capture))
        .documented(Need::Admin, routes!(cancel_capture))
        .documented(Need::Admin, routes!(delete_capture))
        .documented(Need::Admin, routes!(pins::create_pin))
        .documented(Need::Admin, routes!(pins::delete_pin))
        .documented(Need::Admin, routes!(mutes::mute, mutes::unmute))
        .documented(Need::Admin, routes!(deletions::delete_profiles))
        .documented(Need::Write, routes!(orders))
        .documented(Need::Write, routes!(symbols::routes::upload_symbols))
        .documented(Need::Write, routes!(symbols::routes::offer_symbols))
        .documented(Need::Admin, routes!(symbols::routes::delete_symbols))
        .merge(symbols::pyroscope::router())
        .with_state(control)
}

/// The catalog ignores names that it does not know, for the sake of older releases. A request must
/// not: a misspelt setting would seem to be in force.
#[derive(Deserialize)]
struct StrictChange {
    #[serde(flatten)]
    change: SettingsChange,
    #[serde(flatten)]
    unknown: std::collections::BTreeMap<String, IgnoredAny>,
}

/// Change settings
///
/// Agents follow within seconds. A shorter retention or a smaller budget deletes history as soon. A
/// budget too small for the imports, captures and pins is refused.
#[utoipa::path(
    patch, path = "/api/v1/settings", tag = "continuous profiling", request_body = SettingsChange,
    responses((status = OK, description = "All the settings, as they now are", body = Settings), ApiError),
)]
async fn change_settings(
    State(control): State<Arc<Control>>,
    params: Params,
    body: Body,
) -> Reply<Settings> {
    params.refuse_any()?;
    let StrictChange { change, unknown } = read_json(body).await?;
    if let Some(name) = unknown.keys().next() {
        let known = SettingsChange::NAMES.join(", ");
        return Err(ApiError::invalid(format!("there is no setting {name:?}; there are {known}")));
    }
    control.change_settings(&change).await.map(Json)
}

/// Start a capture
///
/// It runs in the background, whatever becomes of this request.
#[utoipa::path(
    post, path = "/api/v1/captures", tag = "captures", request_body = CaptureRequest,
    responses((status = CREATED, description = "It is stored, and starts within seconds", body = CaptureDetail), ApiError),
)]
async fn start_capture(
    State(control): State<Arc<Control>>,
    params: Params,
    body: Body,
) -> Result<(StatusCode, Json<CaptureDetail>), ApiError> {
    // A filter in the URL, if it were ignored, would profile every target.
    params.refuse_any()?;
    Ok((StatusCode::CREATED, Json(control.start(&read_json(body).await?).await?)))
}

/// Cancel a capture
///
/// What has finished stays. A running CPU request is left to end, and its result is dropped.
#[utoipa::path(
    post, path = "/api/v1/captures/{id}/cancel", tag = "captures",
    params(("id" = String, Path, description = "A capture's id, or `last`")),
    responses((status = OK, description = "The capture", body = CaptureDetail), ApiError),
)]
async fn cancel_capture(
    State(control): State<Arc<Control>>,
    Path(id): Path<String>,
) -> Reply<CaptureDetail> {
    control.cancel(&id).await.map(Json)
}

#[derive(Serialize, ToSchema)]
struct Deleted {
    id: String,
}

/// Delete a capture and its files
#[utoipa::path(
    delete, path = "/api/v1/captures/{id}", tag = "captures",
    params(("id" = String, Path, description = "A capture's id, or `last`")),
    responses((status = OK, description = "It is gone", body = Deleted), ApiError),
)]
async fn delete_capture(
    State(control): State<Arc<Control>>,
    Path(id): Path<String>,
) -> Reply<Deleted> {
    Ok(Json(Deleted { id: control.delete(&id).await? }))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
struct OrderParams {
    /// The name under which the agent reports
    agent: String,
    /// For a sharded agent: a number that its whole fleet shares
    fleet: Option<u64>,
    /// Its place in that fleet
    shard: u64,
    /// Its interval between rounds
    interval_seconds: u32,
}

/// An agent's settings and captures
#[utoipa::path(
    get, path = "/api/v1/orders", tag = "agents", params(OrderParams),
    responses((status = OK, description = "What the agent should be doing", body = Object), ApiError),
)]
async fn orders(State(control): State<Arc<Control>>, params: Params) -> Reply<Orders> {
    let OrderParams { agent, fleet, shard, interval_seconds } = params.finish()?;
    if shard >= MAX_SHARDS {
        return Err(ApiError::invalid(format!("a fleet has at most {MAX_SHARDS} shards")));
    }
    let interval = Duration::from_secs(interval_seconds.into());
    let claim = fleet.map(|fleet| ShardClaim { fleet, shard, interval });
    control.orders(&agent, claim).await.map(Json)
}
