//! Calls the HTTP API: on a server, or in this process over a store. Both give the same answers,
//! since both run the same routes.

use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use axum::Router;
use axum::body::Body;
use axum::http::{HeaderMap, Method, Request, StatusCode};
use bytes::Bytes;
use flamelake_http::ApiError;
use flamelake_process::root_cause;
use flamelake_server::NOTES_HEADER;
use flamelake_store::{Location, Store};
use percent_encoding::percent_decode;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tower::ServiceExt;
use url::Url;

use crate::args::{DEFAULT_LISTEN, DEFAULT_STORE, Source};
use crate::roles::query_routes;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the server allows a query.
const TIMEOUT: Duration = Duration::from_secs(300);

pub enum Backend {
    Server(Url),
    Store(Location),
}

impl Source {
    /// `None` when nothing is given and there is nothing in the default places.
    pub fn backend(self) -> anyhow::Result<Option<Backend>> {
        Ok(match (self.server, self.store) {
            (Some(server), _) => Some(Backend::Server(server)),
            (None, Some(store)) => Some(Backend::Store(store)),
            (None, None) if Path::new(DEFAULT_STORE).is_dir() => {
                Some(Backend::Store(Location::Folder(DEFAULT_STORE.into())))
            }
            (None, None) if TcpStream::connect(DEFAULT_LISTEN).is_ok() => {
                eprintln!("Using the server at http://{DEFAULT_LISTEN}.");
                Some(Backend::Server(format!("http://{DEFAULT_LISTEN}").parse()?))
            }
            (None, None) => None,
        })
    }
}

pub enum Client {
    Server(reqwest::Client, Url),
    Local(Router),
}

pub struct Answer {
    headers: HeaderMap,
    pub body: Bytes,
}

impl Answer {
    pub fn json<T: DeserializeOwned>(&self) -> anyhow::Result<T> {
        serde_json::from_slice(&self.body).context("the reply is not Flamelake's")
    }

    pub fn notes(&self) -> Vec<String> {
        let encoded =
            self.headers.get(NOTES_HEADER).map(|value| value.as_bytes()).unwrap_or_default();
        percent_decode(encoded).decode_utf8_lossy().lines().map(str::to_owned).collect()
    }
}

/// A path and its query string.
pub struct Route(String);

impl Route {
    pub fn new(name: &str) -> Self {
        Self(format!("/api/v1/{name}?"))
    }

    pub fn with(mut self, params: &impl Serialize) -> anyhow::Result<Self> {
        self.0 += &serde_html_form::to_string(params)?;
        self.0.push('&');
        Ok(self)
    }
}

impl Client {
    pub async fn open(source: Source) -> anyhow::Result<Self> {
        match source.backend()? {
            Some(Backend::Server(url)) => Self::server(url),
            Some(Backend::Store(location)) => Ok(Self::Local(
                query_routes(Arc::new(Store::open_to_read(&location).await?))?.into(),
            )),
            None => bail!(
                "there is no ./{DEFAULT_STORE}, and no server at {DEFAULT_LISTEN}; give --store or --server"
            ),
        }
    }

    pub fn server(url: Url) -> anyhow::Result<Self> {
        let builder = reqwest::Client::builder().connect_timeout(CONNECT_TIMEOUT).timeout(TIMEOUT);
        // A proxy cannot reach this machine's loopback.
        let is_local = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
        Ok(Self::Server(if is_local { builder.no_proxy() } else { builder }.build()?, url))
    }

    pub async fn get(&self, route: Route) -> anyhow::Result<Answer> {
        self.call(Method::GET, route, Bytes::new()).await
    }

    pub async fn post(&self, route: Route, body: impl Into<Bytes>) -> anyhow::Result<Answer> {
        self.call(Method::POST, route, body.into()).await
    }

    /// A refusal by the server is an [`ApiError`].
    async fn call(
        &self,
        method: Method,
        Route(route): Route,
        body: Bytes,
    ) -> anyhow::Result<Answer> {
        let (status, headers, body): (StatusCode, _, _) = match self {
            Self::Server(client, server) => {
                let name = server.origin().ascii_serialization();
                let lost =
                    |error| anyhow!("cannot reach the server at {name}: {}", root_cause(&error));
                let url = format!("{}{route}", server.as_str().trim_end_matches('/'));
                let reply = client.request(method, url).body(body).send().await.map_err(lost)?;
                (reply.status(), reply.headers().clone(), reply.bytes().await.map_err(lost)?)
            }
            Self::Local(router) => {
                let request =
                    Request::builder().method(method).uri(route).body(Body::from(body))?;
                let (head, body) = router.clone().oneshot(request).await?.into_parts();
                (head.status, head.headers, axum::body::to_bytes(body, usize::MAX).await?)
            }
        };
        if status.is_success() {
            return Ok(Answer { headers, body });
        }
        Err(match serde_json::from_slice::<ApiError>(&body) {
            Ok(error) => error.into(),
            Err(_) => anyhow!("the server answered {status}, and does not seem to be Flamelake"),
        })
    }
}
