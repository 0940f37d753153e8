//! Calls the HTTP API: on a server, or in this process over a store. Both give the same answers,
//! since both run the same routes.

use std::io::Write;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use axum::body::{Body, to_bytes};
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::http::{HeaderMap, Method, Request};
use axum::response::Response;
use axum::{Extension, Router};
use bytes::Bytes;
use bytesize::ByteSize;
use flamelake_agent::Form;
use flamelake_http::{ApiError, Caller, ErrorCode, Routes};
use flamelake_model::Secret;
use flamelake_process::{root_cause, say};
use flamelake_server::{LATE_ERROR, NOTES_HEADER};
use flamelake_store::Location;
use futures::TryStreamExt;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempPath;
use tower::ServiceExt;
use url::Url;

use crate::args::{DEFAULT_LISTEN, DEFAULT_STORE, ServerOrStore};
use crate::output::{free_name, spinner};
use crate::roles::store_routes;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the server allows a query.
const TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub enum Backend {
    Server(Url, Option<Secret>),
    Store(Location),
}

impl ServerOrStore {
    /// `None` when nothing is given and there is nothing in the default places.
    pub fn backend(self) -> anyhow::Result<Option<Backend>> {
        Ok(match (self.server, self.store) {
            (Some(server), _) => Some(Backend::Server(server, self.token)),
            (None, Some(store)) => Some(Backend::Store(store)),
            (None, None) if Path::new(DEFAULT_STORE).is_dir() => {
                Some(Backend::Store(Location::Folder(DEFAULT_STORE.into())))
            }
            (None, None) if TcpStream::connect(DEFAULT_LISTEN).is_ok() => {
                say(format!("Using the server at http://{DEFAULT_LISTEN}."));
                Some(Backend::Server(format!("http://{DEFAULT_LISTEN}").parse()?, self.token))
            }
            (None, None) => None,
        })
    }

    /// For a command that may start a store.
    pub fn backend_or_new_store(self) -> anyhow::Result<Backend> {
        Ok(self.backend()?.unwrap_or(Backend::Store(Location::Folder(DEFAULT_STORE.into()))))
    }
}

pub enum Client {
    Server(reqwest::Client, Url, Option<Secret>),
    Local(Router),
}

enum Payload {
    Whole(Bytes),
    Form(Form),
}

impl From<Bytes> for Payload {
    fn from(bytes: Bytes) -> Self {
        Self::Whole(bytes)
    }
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

    /// One of a collection, by a name that a person typed.
    pub fn item(collection: &str, name: &str, rest: &str) -> Self {
        Self::new(&format!("{collection}/{}{rest}", utf8_percent_encode(name, NON_ALPHANUMERIC)))
    }

    pub fn with(self, params: &impl Serialize) -> anyhow::Result<Self> {
        Ok(self.with_encoded(&serde_html_form::to_string(params)?))
    }

    pub fn with_encoded(self, query: &str) -> Self {
        Self(format!("{}{query}&", self.0))
    }
}

impl Client {
    pub async fn open(source: ServerOrStore) -> anyhow::Result<Self> {
        let lacking = || {
            format!(
                "there is no ./{DEFAULT_STORE}, and no server at {DEFAULT_LISTEN}; give --store or --server"
            )
        };
        Self::of(source.backend()?.with_context(lacking)?).await
    }

    pub async fn of(backend: Backend) -> anyhow::Result<Self> {
        match backend {
            Backend::Server(url, token) => Self::server(url, token),
            Backend::Store(location) => Ok(Self::local(store_routes(&location).await?)),
        }
    }

    /// Whoever can open the store needs no token.
    pub fn local(routes: Routes) -> Self {
        Self::local_as(routes, Caller::admin())
    }

    pub fn local_as(routes: Routes, caller: Caller) -> Self {
        Self::Local(routes.into_router().layer(Extension(caller)))
    }

    pub fn server(url: Url, token: Option<Secret>) -> anyhow::Result<Self> {
        Ok(Self::Server(http_client(&url).read_timeout(TIMEOUT).build()?, url, token))
    }

    /// The server's, without any password.
    pub fn shown_url(&self) -> Option<String> {
        let Self::Server(_, url, _) = self else { return None };
        Some(url.origin().ascii_serialization() + url.path().trim_end_matches('/'))
    }

    pub async fn get(&self, route: Route) -> anyhow::Result<Answer> {
        self.call(Method::GET, route, Bytes::new()).await
    }

    pub async fn post(&self, route: Route, body: impl Into<Bytes>) -> anyhow::Result<Answer> {
        self.call(Method::POST, route, Payload::Whole(body.into())).await
    }

    pub async fn patch(&self, route: Route, body: impl Into<Bytes>) -> anyhow::Result<Answer> {
        self.call(Method::PATCH, route, Payload::Whole(body.into())).await
    }

    pub async fn delete(&self, route: Route) -> anyhow::Result<Answer> {
        self.call(Method::DELETE, route, Bytes::new()).await
    }

    /// Writes a download of any size to `output`, or under the name that the server suggests. A
    /// file appears only once it is whole.
    pub async fn save(&self, route: Route, output: Option<&Path>) -> anyhow::Result<()> {
        let progress = spinner("Downloading");
        let (head, body) = self.send(Method::GET, route, Bytes::new().into()).await?.into_parts();
        let copy = async |out: &mut (dyn Write + Send)| {
            let mut chunks = body.into_data_stream();
            while let Some(chunk) = chunks.try_next().await.map_err(cut_short)? {
                out.write_all(&chunk)?;
            }
            anyhow::Ok(out.flush()?)
        };
        let path = match output {
            Some(path) if path == Path::new("-") => return copy(&mut std::io::stdout()).await,
            Some(folder) if folder.is_dir() => suggested_name(folder, &head.headers),
            Some(path) => path.to_owned(),
            None => suggested_name(Path::new(""), &head.headers),
        };
        let unwritable = || format!("cannot write {}", path.display());
        // Such as /dev/stdout, which must not be replaced.
        if path.exists() && !path.symlink_metadata().is_ok_and(|found| found.is_file()) {
            return copy(&mut std::fs::File::create(&path).with_context(unwritable)?).await;
        }
        let draft = TempPath::try_from_path(path.with_added_extension("part"))?;
        copy(&mut std::fs::File::create(&draft).with_context(unwritable)?).await?;
        draft.persist(&path).with_context(unwritable)?;
        drop(progress);
        say(format!("Wrote {}.", path.display()));
        Ok(())
    }

    pub async fn post_form(&self, route: Route, form: Form) -> anyhow::Result<Answer> {
        self.call(Method::POST, route, Payload::Form(form)).await
    }

    async fn call(
        &self,
        method: Method,
        route: Route,
        body: impl Into<Payload>,
    ) -> anyhow::Result<Answer> {
        read(self.send(method, route, body.into()).await?, usize::MAX).await
    }

    /// A GET, or with a body a POST.
    pub async fn read_at_most(
        &self,
        route: Route,
        body: Option<String>,
        max_bytes: usize,
    ) -> anyhow::Result<Bytes> {
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let response =
            self.send(method, route, Bytes::from(body.unwrap_or_default()).into()).await?;
        Ok(read(response, max_bytes).await?.body)
    }

    /// A refusal by the server is an [`ApiError`].
    async fn send(
        &self,
        method: Method,
        Route(route): Route,
        body: Payload,
    ) -> anyhow::Result<Response> {
        let response = match self {
            Self::Server(client, server, token) => {
                let name = server.origin().ascii_serialization();
                let lost =
                    |error| anyhow!("cannot reach the server at {name}: {}", root_cause(&error));
                let url = format!("{}{route}", server.as_str().trim_end_matches('/'));
                let request = match body {
                    Payload::Whole(bytes) => client.request(method, url).body(bytes),
                    // With no limit on silence, since a large binary takes minutes to convert.
                    Payload::Form(Form { content_type, body }) => {
                        let request = http_client(server).build()?.request(method, url);
                        request
                            .header(CONTENT_TYPE, content_type)
                            .body(reqwest::Body::wrap_stream(body))
                    }
                };
                let request = token
                    .iter()
                    .fold(request, |request, token| request.bearer_auth(token.reveal()));
                let reply = request.send().await.map_err(lost)?;
                axum::http::Response::from(reply).map(Body::new)
            }
            Self::Local(router) => {
                let request = Request::builder().method(method).uri(route);
                let request = match body {
                    Payload::Whole(bytes) => request.body(Body::from(bytes))?,
                    Payload::Form(Form { content_type, body }) => {
                        request.header(CONTENT_TYPE, content_type).body(Body::from_stream(body))?
                    }
                };
                router.clone().oneshot(request).await?
            }
        };
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
        Err(match serde_json::from_slice::<ApiError>(&body) {
            Ok(ApiError { code: code @ ErrorCode::Unauthenticated, message }) => {
                ApiError::new(code, format!("{message}; set FLAMELAKE_TOKEN, or give --token"))
                    .into()
            }
            Ok(error) => error.into(),
            Err(_) => anyhow!("the server answered {status}, and does not seem to be Flamelake"),
        })
    }
}

async fn read(response: Response, max_bytes: usize) -> anyhow::Result<Answer> {
    let (head, body) = response.into_parts();
    let (mut chunks, mut whole) = (body.into_data_stream(), Vec::new());
    while let Some(chunk) = chunks.try_next().await.map_err(|e| late_error(&whole, e))? {
        whole.extend(chunk);
        ensure!(
            whole.len() <= max_bytes,
            "the answer is over {}; ask for less",
            ByteSize(max_bytes as u64)
        );
    }
    Ok(Answer { headers: head.headers, body: whole.into() })
}

fn http_client(server: &Url) -> reqwest::ClientBuilder {
    let builder = reqwest::Client::builder().connect_timeout(CONNECT_TIMEOUT);
    // A proxy cannot reach this machine's loopback.
    let is_local = matches!(server.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
    if is_local { builder.no_proxy() } else { builder }
}

fn cut_short(error: axum::Error) -> anyhow::Error {
    anyhow!("the reply was cut short: {}", root_cause(&error))
}

/// A long SQL result that fails says why in its last line.
fn late_error(body: &[u8], error: axum::Error) -> anyhow::Error {
    let tail = String::from_utf8_lossy(&body[body.len().saturating_sub(4096)..]);
    tail.rsplit_once(LATE_ERROR)
        .map_or_else(|| cut_short(error), |(_, why)| anyhow!("{}", why.trim_end()))
}

/// Within `folder`, whatever the server says, and not over a file that is there.
fn suggested_name(folder: &Path, headers: &HeaderMap) -> PathBuf {
    let disposition = headers.get(CONTENT_DISPOSITION).and_then(|value| value.to_str().ok());
    let name =
        disposition.and_then(|text| Path::new(text.split('"').nth(1)?).file_name()?.to_str());
    let name = name.unwrap_or("download").trim_start_matches('.');
    let (stem, extension) = match name.strip_suffix(".pb.gz") {
        Some(stem) => (stem, "pb.gz"),
        None => name.rsplit_once('.').unwrap_or((name, "bin")),
    };
    free_name(&folder.join(stem).to_string_lossy(), extension)
}
