//! One HTTP listener, with the routes that every role has.

mod connections;
mod guard;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use axum::extract::{RawQuery, State};
use axum::http::Uri;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use axum::{Json, Router};
use flamelake_http::metrics::Metrics;
use flamelake_http::{ApiError, ErrorCode, Need, Routes};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use utoipa::openapi::{ComponentsBuilder, InfoBuilder, OpenApiBuilder};
use utoipa_axum::routes;

use crate::access::Policy;
use crate::args::Listen;
use crate::readiness::Readiness;

const OPENAPI_PATH: &str = "/api/v1/openapi.json";

pub struct Listener {
    pub socket: TcpListener,
    pub address: SocketAddr,
    pub policy: Arc<Policy>,
}

impl Listener {
    pub async fn open(Listen { listen, access }: Listen) -> anyhow::Result<Self> {
        Self::bind(listen, "--listen", &Arc::new(Policy::new(access)?)).await
    }

    pub async fn bind(
        address: SocketAddr,
        flag: &str,
        policy: &Arc<Policy>,
    ) -> anyhow::Result<Self> {
        policy.check(address, flag)?;
        Ok(Self { policy: policy.clone(), ..Self::bind_unguarded(address, flag).await? })
    }

    /// For a caller with a guard of its own.
    pub async fn bind_unguarded(address: SocketAddr, flag: &str) -> anyhow::Result<Self> {
        let socket = TcpListener::bind(address).await;
        let socket = socket
            .with_context(|| format!("cannot listen on {address}; choose another with {flag}"))?;
        Ok(Self { address: socket.local_addr()?, socket, policy: Arc::default() })
    }

    pub fn url(&self) -> String {
        let scheme = if self.policy.access.tls.is_some() { "https" } else { "http" };
        format!("{scheme}://{}", self.address)
    }

    pub async fn serve(
        self,
        routes: Routes,
        metrics: Metrics,
        readiness: Readiness,
        stop: CancellationToken,
    ) -> anyhow::Result<()> {
        tracing::info!("listening on {}", self.url());
        let ready =
            Routes::new().documented(Need::Nothing, routes!(ready)).with_state(Arc::new(readiness));
        let routes = routes.merge(guard::login_routes(self.policy.clone())).merge(ready);
        let routes = with_common_routes(routes);
        let guard = from_fn_with_state(self.policy.clone(), guard::admit);
        self.run(metrics.serve_on(routes).layer(guard), stop).await
    }

    /// Serves these routes and no others, and asks for no token.
    pub async fn run(self, routes: Router, stop: CancellationToken) -> anyhow::Result<()> {
        connections::serve(self.socket, self.policy.access.tls.clone(), routes, stop).await;
        Ok(())
    }
}

/// The OpenAPI document lists just the routes that this process has.
pub fn with_common_routes(routes: Routes) -> Router {
    let info = InfoBuilder::new().title("Flamelake").version(env!("CARGO_PKG_VERSION"));
    let errors = ComponentsBuilder::new().schema_from::<ApiError>().schema_from::<ErrorCode>();
    let mut document = OpenApiBuilder::new().info(info).components(Some(errors.build())).build();
    let routes = routes.documented(Need::Nothing, routes!(health));
    document.merge(routes.document().clone());
    routes
        .route(Need::Read, OPENAPI_PATH, get(async move || Json(document)))
        .route(Need::Read, flamelake_sdk::PROFILE_PATH, get(own_profile))
        .into_router()
        .fallback(async |uri: Uri| {
            let message = format!(
                "this server has no route {}; {OPENAPI_PATH} lists those of its roles",
                uri.path()
            );
            ApiError::new(ErrorCode::NotFound, message)
        })
}

/// Says whether this role can do its job
///
/// It needs no token, so the reason is only in the log.
#[utoipa::path(get, path = "/ready", tag = "health", responses((status = OK, description = "It can", body = String), ApiError))]
async fn ready(State(readiness): State<Arc<Readiness>>) -> Result<&'static str, ApiError> {
    match readiness.is_ready().await {
        true => Ok("ready\n"),
        false => Err(ApiError::new(ErrorCode::Unavailable, "not ready; its log says why")),
    }
}

/// Answers while the process lives, whatever becomes of Kafka or the store
#[utoipa::path(get, path = "/health", tag = "health", responses((status = OK, description = "It lives", body = Object)))]
pub async fn health() -> Json<serde_json::Value> {
    // As ng-monitoring answers.
    Json(serde_json::json!({ "health": true }))
}

async fn own_profile(RawQuery(query): RawQuery) -> Result<Vec<u8>, ApiError> {
    let take = || {
        flamelake_sdk::requested_duration(&query.unwrap_or_default())
            .and_then(flamelake_sdk::cpu_profile)
    };
    flamelake_store::blocking(take).await.map_err(|error| match error {
        flamelake_sdk::Error::Busy => ApiError::new(ErrorCode::Busy, error),
        flamelake_sdk::Error::Invalid(_) => ApiError::invalid(error),
        _ => ApiError::internal(error),
    })
}
