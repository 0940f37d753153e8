//! The routes that silence a finding, and undo that.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use flamelake_api::watch::FindingStatus;
use flamelake_http::{ApiError, Params};
use flamelake_model::watch::{KeptFinding, WatchChange};
use flamelake_store::catalog::{Commit, Listing, Reach};

use crate::Control;

async fn set_muted(
    control: &Control,
    id: &str,
    muted: bool,
) -> Result<Json<FindingStatus>, ApiError> {
    let change = |state: &Listing, commit: Commit| {
        let missing = || ApiError::not_found(format!("there is no finding {id:?}"));
        let kept = state.watch.findings.get(id).ok_or_else(missing)?;
        let changed = KeptFinding { muted, ..KeptFinding::clone(kept) };
        let status = FindingStatus::new(&changed, &state.pins);
        let watch = WatchChange { findings: vec![changed.into()], ..WatchChange::default() };
        Ok(((kept.muted != muted).then_some(Commit { watch, ..commit }), status))
    };
    control.amend(Reach::default(), change).await.map(Json)
}

/// Mute a finding
///
/// Its cause then raises no alert, even if it goes and comes back.
#[utoipa::path(
    post, path = "/api/v1/findings/{id}/mute", tag = "watching", params(("id" = String, Path)),
    responses((status = OK, description = "It is muted", body = FindingStatus), ApiError),
)]
pub async fn mute(
    State(control): State<Arc<Control>>,
    Path(id): Path<String>,
    params: Params,
) -> Result<Json<FindingStatus>, ApiError> {
    params.refuse_any()?;
    set_muted(&control, &id, true).await
}

/// Unmute a finding
#[utoipa::path(
    delete, path = "/api/v1/findings/{id}/mute", tag = "watching", params(("id" = String, Path)),
    responses((status = OK, description = "It is open or resolved again", body = FindingStatus), ApiError),
)]
pub async fn unmute(
    State(control): State<Arc<Control>>,
    Path(id): Path<String>,
    params: Params,
) -> Result<Json<FindingStatus>, ApiError> {
    params.refuse_any()?;
    set_muted(&control, &id, false).await
}
