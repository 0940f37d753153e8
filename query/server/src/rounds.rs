//! The rounds of continuous profiling.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use flamelake_api::QueryError;
use flamelake_api::params::SelectionParams;
use flamelake_api::pick::PickParams;
use flamelake_api::rounds::{RoundDetail, RoundList, Which};
use flamelake_engine::Engine;
use flamelake_http::{ApiError, Params};
use flamelake_model::{TimeRange, UnixNanos};
use flamelake_render::units;
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

use crate::archive::Archive;
use crate::files::{self, FileBody, FileParams, ZipBody, pick};
use crate::reply::Reply;

const DEFAULT_LIMIT: usize = 120;

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[into_params(parameter_in = Query)]
pub struct RangeParams {
    /// The earliest start: 1h (ago), now-30m, a date, RFC 3339 or Unix time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub from: Option<String>,
    /// The end, which is not included
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub to: Option<String>,
}

impl RangeParams {
    pub(crate) fn parse(self, now: UnixNanos) -> Result<TimeRange, QueryError> {
        let Self { from, to } = self;
        Ok(SelectionParams { from, to, ..SelectionParams::default() }.parse(now)?.range)
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[into_params(parameter_in = Query)]
pub struct LimitParams {
    /// How many of the newest, 0 for all; by default 120, or 25 in a table for people
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
}

impl LimitParams {
    pub(crate) fn count(&self) -> usize {
        Some(self.limit.unwrap_or(DEFAULT_LIMIT)).filter(|limit| *limit > 0).unwrap_or(usize::MAX)
    }
}

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
#[expect(dead_code, reason = "it only describes the path")]
struct RoundPath {
    /// Its Unix second, any time within it, or `last` for the newest that is over
    round: String,
}

async fn find(engine: &Engine, round: &str, params: Params) -> Reply<RoundDetail> {
    Ok(engine.round(Which::parse(round, engine.now())?, &pick(params)?).await?)
}

/// The rounds that start within a time
#[utoipa::path(
    get, path = "/api/v1/rounds", tag = "continuous profiling", operation_id = "rounds",
    params(RangeParams, LimitParams, PickParams),
    responses((status = OK, description = "Newest first", body = RoundList), ApiError),
)]
pub async fn list(State(engine): State<Arc<Engine>>, mut params: Params) -> Reply<Json<RoundList>> {
    let range = params.group::<RangeParams>()?.parse(engine.now())?;
    let limit = params.group::<LimitParams>()?.count();
    Ok(Json(engine.rounds(range, &pick(params)?, limit).await?))
}

/// A round's state, by target and kind
#[utoipa::path(
    get, path = "/api/v1/rounds/{round}", tag = "continuous profiling", operation_id = "round",
    params(RoundPath, PickParams),
    responses((status = OK, description = "What is stored of it", body = RoundDetail), ApiError),
)]
pub async fn detail(
    State(engine): State<Arc<Engine>>,
    Path(round): Path<String>,
    params: Params,
) -> Reply<Json<RoundDetail>> {
    find(&engine, &round, params).await.map(Json)
}

/// One profile of a round, as a file, a picture or text
#[utoipa::path(
    get,
    path = "/api/v1/rounds/{round}/file",
    tag = "continuous profiling",
    operation_id = "round_file",
    params(RoundPath, PickParams, FileParams),
    responses(FileBody, ApiError)
)]
pub async fn file(
    State(engine): State<Arc<Engine>>,
    Path(round): Path<String>,
    mut params: Params,
) -> Reply {
    let wanted: FileParams = params.group()?;
    files::one(&engine, find(&engine, &round, params).await?.tasks, wanted).await
}

/// A round's profiles, with a note on how to open them
#[utoipa::path(
    get,
    path = "/api/v1/rounds/{round}/download",
    tag = "continuous profiling",
    operation_id = "round_download",
    params(RoundPath, PickParams),
    responses(ZipBody, ApiError)
)]
pub async fn download(
    State(engine): State<Arc<Engine>>,
    Path(round): Path<String>,
    params: Params,
) -> Reply {
    let RoundDetail { summary, tasks } = find(&engine, &round, params).await?;
    let title = format!("The round of {}", summary.time);
    Archive::new(&title, &tasks)?.reply(engine, &format!("round-{}.zip", summary.round)).await
}

/// The profiles of all rounds that start within a time
#[utoipa::path(
    get,
    path = "/api/v1/rounds/download",
    tag = "continuous profiling",
    operation_id = "rounds_download",
    params(RangeParams, PickParams),
    responses(ZipBody, ApiError)
)]
pub async fn download_range(State(engine): State<Arc<Engine>>, mut params: Params) -> Reply {
    let range = params.group::<RangeParams>()?.parse(engine.now())?;
    let rounds = engine.round_details(range, &pick(params)?, usize::MAX).await?;
    let (Some(newest), Some(oldest)) = (rounds.first(), rounds.last()) else {
        return Err(ApiError::not_found("no round that matches is stored for that time").into());
    };
    let title = format!("The rounds {}", units::span(oldest.summary.time, newest.summary.time));
    let name = format!("rounds-{}-{}.zip", oldest.summary.round, newest.summary.round);
    let tasks: Vec<_> = rounds.into_iter().rev().flat_map(|round| round.tasks).collect();
    Archive::new(&title, &tasks)?.reply(engine, &name).await
}
