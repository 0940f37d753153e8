//! Takes ng-monitoring's place: its routes on the main listener, and on one of their own.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::ensure;
use axum::Extension;
use axum::extract::{ConnectInfo, Request};
use axum::http::StatusCode;
use axum::http::header::ORIGIN;
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use axum::routing::{MethodFilter, get};
use flamelake_engine::Engine;
use flamelake_http::access::Sites;
use flamelake_http::{ApiError, Caller, Need, Routes};
use ipnet::IpNet;
use tokio_util::sync::CancellationToken;

use crate::access::Policy;
use crate::args::NgmArgs;
use crate::forward::{Credential, Forwarder};
use crate::listener::{Listener, health};

pub struct Ngm {
    listener: Option<Listener>,
    allowed: Arc<[IpNet]>,
    topsql: Forwarder,
    cluster: Option<String>,
    /// From `--allow-host`.
    names: Vec<String>,
}

impl Ngm {
    pub async fn bind(
        NgmArgs { ngm_listen, ngm_allow, ngm_topsql, ngm_cluster }: NgmArgs,
        policy: &Policy,
    ) -> anyhow::Result<Self> {
        let mut listener = None;
        if let Some(address) = ngm_listen {
            ensure!(
                address.ip().is_loopback() || !ngm_allow.is_empty(),
                "--ngm-listen has no passwords, so on {address} it needs --ngm-allow with the PD hosts"
            );
            listener = Some(Listener::bind_unguarded(address, "--ngm-listen").await?);
        }
        let topsql = Forwarder::new(ngm_topsql, "--ngm-topsql", Credential::None)?;
        Ok(Self {
            listener,
            allowed: ngm_allow.into(),
            topsql,
            cluster: ngm_cluster,
            names: policy.sites.names.clone(),
        })
    }

    /// `writes` has `POST /config`.
    pub fn routes(&self, engine: Arc<Engine>, writes: Routes) -> Routes {
        flamelake_server::ngm::router(engine, self.cluster.clone()).merge(writes).route(
            Need::Read,
            "/topsql/{*route}",
            self.topsql.on(MethodFilter::GET),
        )
    }

    /// At once, if there is no `--ngm-listen`.
    pub async fn serve(self, routes: Routes, stop: CancellationToken) -> anyhow::Result<()> {
        let (Some(listener), allowed) = (self.listener, self.allowed) else { return Ok(()) };
        let sites = Sites { names: self.names, is_guarded: !allowed.is_empty() };
        let guard =
            move |ConnectInfo(peer): ConnectInfo<SocketAddr>, request: Request, next: Next| {
                let peer = peer.ip().to_canonical();
                let (mut head, body) = request.into_parts();
                // Dashboard adds this header, and has checked its own user. Another site's page cannot.
                if head.headers.contains_key("x-forwarded-for") {
                    head.headers.remove(ORIGIN);
                }
                let verdict = match is_allowed(peer, &allowed) {
                    true => sites.check(&head),
                    false => Err(ApiError::invalid(format!("{peer} is not in --ngm-allow"))),
                };
                async move {
                    match verdict {
                        Ok(()) => next.run(Request::from_parts(head, body)).await,
                        Err(refusal) => {
                            (StatusCode::FORBIDDEN, refusal.into_ngm_response()).into_response()
                        }
                    }
                }
            };
        tracing::info!("ng-monitoring's routes are at {}", listener.address);
        let routes = routes.route(Need::Nothing, "/health", get(health)).into_router();
        // Whoever the list lets in may do all that these routes offer.
        listener.run(routes.layer(Extension(Caller::admin())).layer(from_fn(guard)), stop).await
    }
}

/// With no list, this machine. A list is the whole truth.
fn is_allowed(peer: IpAddr, allowed: &[IpNet]) -> bool {
    if allowed.is_empty() {
        peer.is_loopback()
    } else {
        allowed.iter().any(|net| net.contains(&peer))
    }
}
