//! The routes that pin a window, and let it go.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use flamelake_http::{ApiError, ErrorCode, Params, read_json};
use flamelake_model::pin::{MAX_NOTE_BYTES, MAX_PINS, Pin};
use flamelake_model::{Selector, TimeRange, UnixNanos};
use flamelake_store::catalog::{Commit, Listing, Reach};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Control;
use crate::control::no_room;

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct PinRequest {
    /// Why it is kept
    #[arg(long, value_name = "TEXT")]
    pub note: Option<String>,
    /// Which services, such as {service="tikv"}; by default all
    #[arg(long, value_name = "SELECTOR")]
    pub select: Option<String>,
    /// The start: 1h (ago), a date, RFC 3339 or Unix time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub from: Option<String>,
    /// The end; by default now
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub to: Option<String>,
}

impl PinRequest {
    /// No IO, no clock.
    fn plan(&self, state: &Listing, commit: &Commit) -> Result<Pin, ApiError> {
        let (note, now) = (self.note.as_deref().unwrap_or_default().trim(), commit.time);
        let (Some(from), false) = (&self.from, note.is_empty()) else {
            return Err(ApiError::invalid("a pin needs a note, and the time that it starts from"));
        };
        let pins = state.pins.values().filter(|pin| !pin.is_evidence()).count();
        if note.len() > MAX_NOTE_BYTES || pins >= MAX_PINS {
            return Err(ApiError::new(
                ErrorCode::TooLarge,
                format!("the limits are {MAX_PINS} pins, and {MAX_NOTE_BYTES} bytes in a note"),
            ));
        }
        let time = |text: &str| UnixNanos::parse(text, now).map_err(ApiError::invalid);
        let range =
            TimeRange::between(Some(time(from)?), Some(time(self.to.as_deref().unwrap_or("now"))?))
                .map_err(ApiError::invalid)?;
        let selector: Selector =
            self.select.as_deref().unwrap_or_default().parse().map_err(ApiError::invalid)?;
        let pin = Pin {
            id: format!(
                "{}-{:06x}",
                now.utc().format("%Y%m%d-%H%M%S"),
                commit.id.as_u128() & 0xff_ffff
            ),
            note: note.to_owned(),
            select: selector.to_string(),
            from: range.start(),
            to: range.end(),
            created: now,
        };
        if pin.to <= now && state.held_by(&pin).next().is_none() {
            return Err(ApiError::invalid(
                "the store has no profile of those services in that window; they may have expired",
            ));
        }
        state.check_room_for_pin(&pin, now).map_err(no_room)?;
        Ok(pin)
    }
}

/// Pin a window, so that retention spares it
#[utoipa::path(
    post, path = "/api/v1/pins", tag = "pins", request_body = PinRequest,
    responses((status = CREATED, description = "It is kept until it is deleted", body = Pin), ApiError),
)]
pub async fn create_pin(
    State(control): State<Arc<Control>>,
    params: Params,
    body: Body,
) -> Result<(StatusCode, Json<Pin>), ApiError> {
    params.refuse_any()?;
    let request: PinRequest = read_json(body).await?;
    let create = |state: &Listing, commit: Commit| {
        let pin = request.plan(state, &commit)?;
        Ok((Some(Commit { pins: vec![pin.clone()], ..commit }), pin))
    };
    Ok((StatusCode::CREATED, Json(control.amend(Reach::blocks_in(TimeRange::ALL), create).await?)))
}

/// Delete a pin
///
/// Its profiles that are past the retention are deleted within seconds.
#[utoipa::path(
    delete, path = "/api/v1/pins/{id}", tag = "pins", params(("id" = String, Path)),
    responses((status = OK, description = "It is gone", body = Pin), ApiError),
)]
pub async fn delete_pin(
    State(control): State<Arc<Control>>,
    Path(id): Path<String>,
) -> Result<Json<Pin>, ApiError> {
    let delete = |state: &Listing, commit: Commit| {
        let pin = state
            .pins
            .get(&id)
            .ok_or_else(|| ApiError::not_found(format!("there is no pin {id:?}")))?;
        Ok((Some(Commit { pins_deleted: vec![id.clone()], ..commit }), pin.clone()))
    };
    control.amend(Reach::default(), delete).await.map(Json)
}
