//! What changed, since when, what leaks and which instance is odd; and the pins that keep the evidence.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use flamelake_analysis::Findings;
use flamelake_api::Question;
use flamelake_api::params::{
    BaseParams, FilterParams, FindingParams, GateParams, Groups, HideParams, InquiryParams,
    OnsetParams, SelectionParams,
};
use flamelake_engine::Engine;
use flamelake_http::{ApiError, Params};
use flamelake_model::pin::PinList;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;

use crate::reply::Reply;

struct FromUrl(Params);

impl Groups for FromUrl {
    type Error = ApiError;

    fn read<T: DeserializeOwned + IntoParams>(&mut self) -> Result<T, ApiError> {
        self.0.group()
    }
}

async fn ask(engine: &Engine, question: Question, params: Params) -> Reply<Json<Findings>> {
    let mut url = FromUrl(params);
    let params = InquiryParams::read(question, &mut url)?;
    url.0.refuse_others()?;
    Ok(Json(engine.findings(&params.parse(question, engine.now())?).await?))
}

/// The functions that changed from a baseline, beyond noise and load
#[utoipa::path(
    get, path = "/api/v1/changes", tag = "query",
    params(SelectionParams, FilterParams, HideParams, BaseParams, FindingParams),
    responses((status = OK, description = "The verdict, and the findings in order", body = Findings), ApiError),
)]
pub async fn changes(State(engine): State<Arc<Engine>>, params: Params) -> Reply<Json<Findings>> {
    ask(&engine, Question::Changes, params).await
}

/// When, within a window, functions changed
#[utoipa::path(
    get, path = "/api/v1/onsets", tag = "query",
    params(SelectionParams, FilterParams, HideParams, OnsetParams, FindingParams),
    responses((status = OK, description = "The verdict, and the findings in order", body = Findings), ApiError),
)]
pub async fn onsets(State(engine): State<Arc<Engine>>, params: Params) -> Reply<Json<Findings>> {
    ask(&engine, Question::Onsets, params).await
}

/// What keeps rising within a process's life
///
/// Without `type`, in memory in use and in goroutines.
#[utoipa::path(
    get, path = "/api/v1/leaks", tag = "query",
    params(SelectionParams, FilterParams, HideParams, FindingParams),
    responses((status = OK, description = "The verdict, and the findings in order", body = Findings), ApiError),
)]
pub async fn leaks(State(engine): State<Arc<Engine>>, params: Params) -> Reply<Json<Findings>> {
    ask(&engine, Question::Leaks, params).await
}

/// The instances that are unlike their peers, and in which functions
#[utoipa::path(
    get, path = "/api/v1/outliers", tag = "query",
    params(SelectionParams, FilterParams, HideParams, FindingParams),
    responses((status = OK, description = "The verdict, and the findings in order", body = Findings), ApiError),
)]
pub async fn outliers(State(engine): State<Arc<Engine>>, params: Params) -> Reply<Json<Findings>> {
    ask(&engine, Question::Outliers, params).await
}

/// Whether anything grew by more than `fail_over`
#[utoipa::path(
    get, path = "/api/v1/gate", tag = "query",
    params(SelectionParams, FilterParams, HideParams, BaseParams, GateParams),
    responses((status = OK, description = "The verdict, and the findings in order", body = Findings), ApiError),
)]
pub async fn gate(State(engine): State<Arc<Engine>>, params: Params) -> Reply<Json<Findings>> {
    ask(&engine, Question::Gate, params).await
}

/// The windows that retention spares
#[utoipa::path(
    get, path = "/api/v1/pins", tag = "pins",
    responses((status = OK, description = "All of them", body = PinList), ApiError),
)]
pub async fn pins(State(engine): State<Arc<Engine>>) -> Reply<Json<PinList>> {
    Ok(Json(PinList { pins: engine.pins().await? }))
}
