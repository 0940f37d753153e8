//! What the watcher has found, and the fleet at a glance.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use flamelake_api::params::SelectionParams;
use flamelake_api::watch::{DeployList, FindingList, FindingStatus, Overview, Prices, WatchParams};
use flamelake_core::overview;
use flamelake_engine::Engine;
use flamelake_http::{ApiError, Params};
use flamelake_model::time::DAY;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::reply::Reply;

const LONGEST_OVERVIEW_DAYS: u32 = 400;

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct OverviewParams {
    /// Which profiles, such as {cluster="prod"}; by default all
    select: Option<String>,
    /// The start; by default 1d (ago)
    from: Option<String>,
    /// The end; by default now
    to: Option<String>,
}

/// The findings that the watcher keeps
#[utoipa::path(
    get, path = "/api/v1/findings", tag = "watching", params(WatchParams),
    responses((status = OK, description = "All that are kept", body = FindingList), ApiError),
)]
pub async fn findings(
    State(engine): State<Arc<Engine>>,
    params: Params,
) -> Reply<Json<FindingList>> {
    let (wanted, state) = (params.finish::<WatchParams>()?, engine.catalog().await?);
    let own = state.watch.findings.values().rev().filter(|one| wanted.has(&one.symptom.subject));
    let mut findings = Vec::from_iter(own.map(|one| FindingStatus::new(one, &state.pins)));
    findings.sort_by_key(|one| one.state);
    Ok(Json(FindingList { findings }))
}

/// The latest deploys, each with its verdict
#[utoipa::path(
    get, path = "/api/v1/deploys", tag = "watching", params(WatchParams),
    responses((status = OK, description = "All that are kept", body = DeployList), ApiError),
)]
pub async fn deploys(State(engine): State<Arc<Engine>>, params: Params) -> Reply<Json<DeployList>> {
    let (wanted, state) = (params.finish::<WatchParams>()?, engine.catalog().await?);
    let own = state.watch.deploys.values().rev().filter(|one| wanted.has(&one.subject));
    Ok(Json(DeployList { deploys: own.map(|one| (**one).clone()).collect() }))
}

/// Every service's cores and memory, and the costliest code of all
#[utoipa::path(
    get, path = "/api/v1/overview", tag = "query", params(OverviewParams),
    responses((status = OK, description = "With money, if the server has prices", body = Overview), ApiError),
)]
pub async fn overview(
    State((engine, prices)): State<(Arc<Engine>, Arc<Prices>)>,
    params: Params,
) -> Reply<Json<Overview>> {
    let OverviewParams { select, from, to } = params.finish()?;
    let or = |given: Option<String>, usual: &str| {
        given.filter(|text| !text.trim().is_empty()).or(Some(usual.to_owned()))
    };
    let selection = SelectionParams {
        select,
        from: or(from, "1d"),
        to: or(to, "now"),
        ..SelectionParams::default()
    };
    let mut selection = selection.parse(engine.now())?;
    let length = selection.range.length();
    if length.as_secs() == 0 || length > LONGEST_OVERVIEW_DAYS * DAY {
        return Err(ApiError::invalid(format!(
            "an overview covers from 1s to {LONGEST_OVERVIEW_DAYS}d"
        ))
        .into());
    }
    selection.range = overview::aligned(selection.range);
    Ok(Json(engine.overview(&selection, &prices).await?))
}
