//! ng-monitoring's read routes, for TiDB Dashboard's own page and for scripts.
//!
//! As there, ranges include their ends, unknown parameters are ignored, and any failure is a 503.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use flamelake_api::QueryError;
use flamelake_api::pick::{Pick, PickParams};
use flamelake_api::rounds::{RoundDetail, RoundSummary};
use flamelake_api::targets::Health;
use flamelake_api::tasks::{GroupState, Task, TaskState};
use flamelake_core::collection::files::{File, Form};
use flamelake_engine::Engine;
use flamelake_formats::jemalloc;
use flamelake_http::{ApiError, Need, Routes};
use flamelake_model::fleet::{TIFLASH, TIKV};
use flamelake_model::record::Original;
use flamelake_model::selector::quote;
use flamelake_model::{Endpoint, TimeRange, UnixNanos};
use flamelake_render::goroutine_text;
use serde_json::{Value, json};
use url::{Url, form_urlencoded};

use crate::archive::Archive;
use crate::files;
use crate::reply::{Failure, SVG, TEXT, document, render};
use crate::trees::CALL_GRAPH_NODES;

const COMPONENTS: [&str; 6] = ["tidb", "pd", TIKV, TIFLASH, "ticdc", "tiproxy"];

struct Ngm {
    engine: Arc<Engine>,
    cluster: Option<String>,
}

/// With `cluster`, the routes show only that one.
pub fn router(engine: Arc<Engine>, cluster: Option<String>) -> Routes {
    Routes::new()
        .route(Need::Read, "/continuous_profiling/group_profiles", get(group_profiles))
        .route(Need::Read, "/continuous_profiling/group_profile/detail", get(detail))
        .route(Need::Read, "/continuous_profiling/single_profile/view", get(view))
        .route(Need::Read, "/continuous_profiling/download", get(download))
        .route(Need::Read, "/continuous_profiling/components", get(components))
        .route(Need::Read, "/continuous_profiling/estimate_size", get(estimate_size))
        .route(Need::Read, "/config", get(config))
        .with_state(Arc::new(Ngm { engine, cluster }))
}

type Reply<T = Json<Value>> = Result<T, Refusal>;

struct Refusal(ApiError);

impl<E: Into<Failure>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self(error.into().0)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        self.0.into_ngm_response()
    }
}

struct Query(BTreeMap<String, String>);

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        let pairs = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        Ok(Self(pairs.into_owned().filter(|(_, value)| !value.is_empty()).collect()))
    }
}

impl Query {
    fn text(&self, name: &str) -> Result<&str, ApiError> {
        self.0
            .get(name)
            .map(String::as_str)
            .ok_or_else(|| ApiError::invalid(format!("need param {name}")))
    }

    fn number(&self, name: &str) -> Result<i64, ApiError> {
        let invalid =
            |error| ApiError::invalid(format!("invalid param {name} value, error: {error}"));
        self.text(name)?.parse().map_err(invalid)
    }

    /// `None` when it ends before it begins.
    fn range(&self, first: &str, last: &str) -> Result<Option<TimeRange>, ApiError> {
        let (start, end) = (self.number(first)?, self.number(last)?.saturating_add(1));
        Ok(TimeRange::new(UnixNanos::from_seconds(start), UnixNanos::from_seconds(end)))
    }

    fn limit(&self) -> Result<usize, ApiError> {
        let limit = if self.0.contains_key("limit") { self.number("limit")? } else { 0 };
        Ok(usize::try_from(limit).ok().filter(|limit| *limit > 0).unwrap_or(usize::MAX))
    }

    /// One kind of one target.
    fn target(&self) -> Result<PickParams, ApiError> {
        let [kind, service, instance] = ["profile_type", "component", "address"]
            .map(|name| Ok::<_, ApiError>(vec![self.text(name)?.to_owned()]));
        Ok(PickParams { kind: kind?, service: service?, instance: instance?, select: None })
    }
}

impl Ngm {
    fn pick(&self, params: PickParams) -> Result<Pick, ApiError> {
        let select = self.cluster.as_ref().map(|cluster| format!("cluster={}", quote(cluster)));
        PickParams { select, ..params }.parse().map_err(ApiError::invalid)
    }

    /// Newest first.
    async fn rounds(
        &self,
        range: Option<TimeRange>,
        params: PickParams,
        limit: usize,
    ) -> Reply<Vec<RoundDetail>> {
        let Some(range) = range else { return Ok(Vec::new()) };
        Ok(self.engine.round_details(range, &self.pick(params)?, limit).await?)
    }
}

fn state_name(state: GroupState) -> &'static str {
    match state {
        GroupState::Running => "running",
        GroupState::Finished => "finished",
        GroupState::FinishedWithErrors => "finished_with_error",
        GroupState::Failed | GroupState::Cancelled => "failed",
    }
}

async fn config(State(ngm): State<Arc<Ngm>>) -> Reply {
    let settings = ngm.engine.settings().await?;
    Ok(Json(json!({ "continuous_profiling": {
        "enable": settings.enabled,
        "profile_seconds": settings.duration_seconds,
        "interval_seconds": settings.interval_seconds,
        "timeout_seconds": settings.duration_seconds + settings.timeout_seconds,
        "data_retention_seconds": settings.retention_seconds,
    }})))
}

async fn group_profiles(State(ngm): State<Arc<Ngm>>, query: Query) -> Reply {
    let (range, limit) = (query.range("begin_time", "end_time")?, query.limit()?);
    let Some(range) = range else { return Ok(Json(json!([]))) };
    let rounds = ngm.engine.rounds(range, &ngm.pick(PickParams::default())?, limit).await?.rounds;
    let usual = ngm.engine.settings().await?.duration_seconds;
    let group = |RoundSummary { round, duration_seconds, state, instances, .. }| {
        let count = |name: &str| (name.to_owned(), json!(instances.get(name).unwrap_or(&0)));
        json!({
            "ts": round,
            "profile_duration_secs": duration_seconds.unwrap_or(usual),
            "state": state_name(state),
            "component_num": Value::Object(COMPONENTS.into_iter().map(count).collect()),
        })
    };
    Ok(Json(rounds.into_iter().map(group).collect()))
}

async fn detail(State(ngm): State<Arc<Ngm>>, query: Query) -> Reply {
    let round = ngm.rounds(query.range("ts", "ts")?, PickParams::default(), 1).await?.pop();
    let (summary, mut tasks) =
        round.map_or((None, Vec::new()), |round| (Some(round.summary), round.tasks));
    tasks.retain(|task| task.state != TaskState::NotApplicable);
    tasks.sort_by(|a, b| a.target.instance.cmp(&b.target.instance));
    let profile = |Task { target, kind, state, error, .. }| {
        json!({
            "state": if state == TaskState::Finished { "finished" } else { "failed" },
            "error": error.unwrap_or_default(),
            "profile_type": kind.path(),
            "target": { "component": target.service, "address": target.instance },
        })
    };
    let duration = summary.as_ref().and_then(|summary| summary.duration_seconds);
    Ok(Json(json!({
        "ts": query.number("ts")?,
        "profile_duration_secs": duration.unwrap_or(ngm.engine.settings().await?.duration_seconds),
        "state": state_name(summary.map_or(GroupState::Finished, |summary| summary.tally.state())),
        "target_profiles": tasks.into_iter().map(profile).collect::<Value>(),
    })))
}

fn is_jemalloc(service: &str, kind: Endpoint) -> bool {
    kind == Endpoint::Heap && [TIKV, TIFLASH].contains(&service)
}

async fn view(State(ngm): State<Arc<Ngm>>, query: Query) -> Reply<Response> {
    let rounds = ngm.rounds(query.range("ts", "ts")?, query.target()?, 1).await?;
    let task = rounds.into_iter().flat_map(|round| round.tasks).next();
    let task = task.ok_or_else(|| ApiError::not_found("that round has no such profile"))?;
    let (engine, is_jemalloc) = (&ngm.engine, is_jemalloc(&task.target.service, task.kind));
    let response = match query.text("data_format").unwrap_or("svg") {
        "svg" => {
            let merged = files::merged(engine, &task, None).await?;
            render(move || Ok(document(SVG, merged.call_graph_svg(CALL_GRAPH_NODES)))).await?
        }
        "text" if is_jemalloc => {
            let merged = files::merged(engine, &task, None).await?;
            render(move || Ok(document(TEXT, merged.folded()?))).await?
        }
        "protobuf" | "jeprof" | "text" if task.kind == Endpoint::Goroutine => {
            document(TEXT, files::goroutines(engine, &task).await?)
        }
        format @ ("protobuf" | "jeprof" | "text") => {
            let wants_pprof = format == "protobuf";
            let file = files::stored_file(engine, &task, None, Form::Rebuilt).await?;
            render(move || {
                let mut files = if wants_pprof { file.into_named() } else { unpack(file)? };
                Ok(document("application/octet-stream", files.swap_remove(0).bytes))
            })
            .await?
        }
        other => {
            let message = format!(
                "invalid param data_format value {other}, expected: svg, protobuf, jeprof, text"
            );
            return Err(ApiError::invalid(message).into());
        }
    };
    Ok(response)
}

/// Under ng-monitoring's names, and in its formats.
fn unpack(file: File) -> Result<Vec<Original>, QueryError> {
    let (wanted, Some(profile)) = (file.wanted.clone(), &file.profile) else {
        return Ok(Vec::new());
    };
    let (extension, bytes) = if wanted.kind == Endpoint::Goroutine {
        let text =
            goroutine_text(profile).map_err(|error| QueryError::Invalid(error.to_string()))?;
        ("txt", text.into_bytes())
    } else if is_jemalloc(&wanted.target.service, wanted.kind) {
        ("prof", jemalloc::rebuild(profile))
    } else {
        ("proto", file.into_named().swap_remove(0).bytes)
    };
    let what = if wanted.is_allocs() { "allocs" } else { wanted.kind.path() };
    let name = wanted.target.file_name(what, wanted.round.unwrap_or(wanted.time), extension);
    Ok(vec![Original { name, bytes }])
}

async fn download(State(ngm): State<Arc<Ngm>>, query: Query) -> Reply<Response> {
    let (first, last) =
        if query.0.contains_key("begin_time") { ("begin_time", "end_time") } else { ("ts", "ts") };
    let rounds = ngm
        .rounds(query.range(first, last)?, query.target().unwrap_or_default(), query.limit()?)
        .await?;
    let tasks: Vec<Task> = rounds.into_iter().rev().flat_map(|round| round.tasks).collect();
    let time = UnixNanos::from_seconds(query.number(first)?);
    let mut archive = Archive::new(&format!("Profiles from {time}"), &tasks)?;
    (archive.form, archive.unpack) = (Form::Rebuilt, unpack);
    let name = format!("profile_{}.zip", time.utc().format("%Y-%m-%d_%H-%M-%S"));
    Ok(archive.reply(ngm.engine.clone(), &name).await?)
}

async fn components(State(ngm): State<Arc<Ngm>>) -> Reply {
    let mut targets = ngm.engine.targets(&ngm.pick(PickParams::default())?).await?.targets;
    targets.retain(|one| matches!(one.health, Health::Up | Health::Failing | Health::Pending));
    let components = targets.iter().filter_map(|one| {
        let url = Url::parse(&one.url).ok()?;
        let status_port = url.port_or_known_default()?;
        let port = one.target.instance.rsplit_once(':').and_then(|(_, port)| port.parse().ok());
        Some(json!({
            "name": one.target.service,
            "ip": url.host_str()?.trim_matches(['[', ']']),
            "port": port.unwrap_or(status_port),
            "status_port": status_port,
        }))
    });
    Ok(Json(components.collect()))
}

/// Measured, for the whole store, and zero until there is something to measure.
async fn estimate_size(State(ngm): State<Arc<Ngm>>) -> Reply {
    let targets = ngm.engine.targets(&ngm.pick(PickParams::default())?).await?.targets;
    let usage = ngm.engine.settings_and_usage().await?.usage;
    Ok(Json(json!({
        "instance_count": targets.iter().filter(|one| !one.pushes && one.health != Health::Down).count(),
        "profile_size": usage.bytes_per_day.unwrap_or(0),
    })))
}
