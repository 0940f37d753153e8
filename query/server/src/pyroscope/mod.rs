//! Pyroscope's query API, as Grafana's data source and Profiles Drilldown call it.
//!
//! Gauges are averaged, as everywhere here. In all else the protocol wins: both ends of a window
//! count, and sums are never turned into rates.

mod graphs;
mod heatmap;
mod labels;
mod render;
mod selection;
mod series;

use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::http::HeaderMap;
use axum::http::header::ACCEPT;
use axum::response::Response;
use axum::routing::{MethodRouter, get, post};
use flamelake_engine::Engine;
use flamelake_formats::pyroscope::Empty;
use flamelake_http::connect::{Codec, ConnectError};
use flamelake_http::{ApiError, Need, Routes, read_body, tenant};
use flamelake_store::blocking;
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::reply::Reply;

const MAX_REQUEST_BYTES: usize = 1 << 20;

/// One call, and what its headers say.
struct Call {
    engine: Arc<Engine>,
    /// The client can quote a label's name, such as `"otel.scope.name"`.
    takes_any_name: bool,
    /// The empty name stands for profiles that have no tenant.
    tenants: Vec<String>,
}

impl Call {
    fn new(engine: Arc<Engine>, headers: &HeaderMap) -> Result<Self, ApiError> {
        let (takes_any_name, tenants) = (takes_any_name(headers), tenant::to_read(headers)?);
        Ok(Self { engine, takes_any_name, tenants })
    }
}

pub fn router(engine: Arc<Engine>) -> Routes {
    let methods = [
        ("ProfileTypes", unary(labels::profile_types)),
        ("LabelNames", unary(labels::names)),
        ("LabelValues", unary(labels::values)),
        ("Series", unary(labels::sets)),
        ("GetProfileStats", unary(labels::stats)),
        ("SelectSeries", unary(series::select)),
        ("SelectHeatmap", unary(heatmap::select)),
        ("SelectMergeStacktraces", unary(graphs::stacktraces)),
        ("SelectMergeSpanProfile", unary(graphs::spans)),
        ("SelectMergeProfile", unary(graphs::profile)),
        ("Diff", unary(graphs::diff)),
        ("{method}", post(unimplemented)),
    ];
    let router = methods.into_iter().fold(Routes::new(), |router, (name, method)| {
        router.route(Need::Read, &format!("/querier.v1.QuerierService/{name}"), method)
    });
    router
        .route(Need::Read, "/settings.v1.SettingsService/Get", unary(defaults))
        .route(Need::Read, "/settings.v1.SettingsService/{method}", post(unimplemented))
        .route(Need::Read, "/capabilities.v1.FeatureFlagsService/GetFeatureFlags", unary(defaults))
        .route(Need::Read, "/pyroscope/render", get(render::single))
        .route(Need::Read, "/pyroscope/render-diff", get(render::double))
        .with_state(engine)
}

fn unary<Q, A, F>(answer: fn(Call, Q) -> F) -> MethodRouter<Arc<Engine>>
where
    Q: Message + Default + DeserializeOwned + 'static,
    A: Message + Serialize + 'static,
    F: Future<Output = Reply<A>> + Send + 'static,
{
    post(move |State(engine): State<Arc<Engine>>, request: Request| async move {
        let (head, body) = request.into_parts();
        let codec = Codec::of(&head.headers)?;
        let question =
            codec.decode(&read_body(body, MAX_REQUEST_BYTES).await?, MAX_REQUEST_BYTES)?;
        let call = Call::new(engine, &head.headers)?;
        let reply = answer(call, question).await.map_err(|failure| failure.0)?;
        Ok::<Response, ConnectError>(blocking(move || codec.reply(&reply)).await)
    })
}

fn takes_any_name(headers: &HeaderMap) -> bool {
    let mut accepted = headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
    accepted.any(|value| value.contains("allow-utf8-labelnames=true"))
}

/// No settings and no optional features, which Drilldown takes for its defaults.
async fn defaults(_: Call, _: Empty) -> Reply<Empty> {
    Ok(Empty {})
}

async fn unimplemented(Path(method): Path<String>) -> ConnectError {
    ConnectError::unimplemented(format!("Flamelake does not have the method {method}"))
}
