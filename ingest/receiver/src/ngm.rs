//! The one route of ng-monitoring's that changes something.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use flamelake_http::{ApiError, Need, Routes, read_json};
use flamelake_model::settings::{SettingsChange, StoredSettings};
use serde::Deserialize;

use crate::Control;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    #[serde(default)]
    continuous_profiling: Profiling,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Profiling {
    enable: Option<bool>,
    profile_seconds: Option<u64>,
    interval_seconds: Option<u64>,
    /// Unlike ours, it includes the profile's duration.
    timeout_seconds: Option<u64>,
    data_retention_seconds: Option<u64>,
}

pub fn ngm_router(control: Arc<Control>) -> Routes {
    Routes::new().route(Need::Admin, "/config", post(change)).with_state(control)
}

async fn change(State(control): State<Arc<Control>>, body: Body) -> Response {
    let changed = async {
        let Config { continuous_profiling: given } = read_json(body).await?;
        let amend = |stored: &StoredSettings| {
            let stored = stored.changed(&SettingsChange {
                enabled: given.enable,
                duration_seconds: given.profile_seconds,
                interval_seconds: given.interval_seconds,
                retention_seconds: given.data_retention_seconds,
                ..SettingsChange::default()
            })?;
            let duration = stored.chosen.resolve().duration_seconds;
            // One that is shorter than the duration becomes zero, and is refused.
            let beyond = |whole: u64| whole.checked_sub(duration).map_or(0, |beyond| beyond.max(1));
            let timeout_seconds = given.timeout_seconds.map(beyond);
            stored.changed(&SettingsChange { timeout_seconds, ..SettingsChange::default() })
        };
        control.amend_settings(amend).await
    };
    let ok = |_| Json(serde_json::json!({ "status": "ok" })).into_response();
    changed.await.map_or_else(ApiError::into_ngm_response, ok)
}
