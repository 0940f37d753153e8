//! Passes requests on to another server: writes to a receiver, and Top SQL to ng-monitoring.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, on};
use flamelake_http::{ApiError, ErrorCode, read_body, tenant};
use flamelake_model::Secret;
use flamelake_model::limits::MAX_FILE_BYTES;
use flamelake_process::root_cause;
use reqwest::redirect::Policy;
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(120);
const STREAMED_TIMEOUT: Duration = Duration::from_secs(30 * 60);

#[derive(Clone)]
pub struct Forwarder(Arc<Upstream>);

/// What the other server is shown.
pub enum Credential {
    None,
    /// This server has checked the caller, who may have only a cookie.
    Own(Secret),
    Callers,
}

struct Upstream {
    client: reqwest::Client,
    url: Option<Url>,
    /// The flag that gives the URL.
    flag: &'static str,
    credential: Credential,
}

impl Forwarder {
    /// Without a URL, each request is refused with the name of `flag`.
    pub fn new(
        url: Option<Url>,
        flag: &'static str,
        credential: Credential,
    ) -> reqwest::Result<Self> {
        let builder = reqwest::Client::builder().redirect(Policy::none()).no_proxy();
        let client = builder.connect_timeout(CONNECT_TIMEOUT).timeout(TIMEOUT).build()?;
        Ok(Self(Arc::new(Upstream { client, url, flag, credential })))
    }

    pub fn on(&self, method: MethodFilter) -> MethodRouter {
        on(method, forward).with_state((self.clone(), false))
    }

    /// For a body too large to hold. The other server limits it.
    pub fn streaming(&self, method: MethodFilter) -> MethodRouter {
        on(method, forward).with_state((self.clone(), true))
    }
}

async fn forward(
    State((Forwarder(upstream), is_streamed)): State<(Forwarder, bool)>,
    request: Request,
) -> Result<Response, ApiError> {
    let Upstream { client, url, flag, credential } = &*upstream;
    let (head, body) = request.into_parts();
    let path = head.uri.path();
    let base = url.as_ref().ok_or_else(|| {
        ApiError::not_found(format!("this server passes {path} on, and was started without {flag}"))
    })?;
    let mut url = base.clone();
    let whole = format!("{}{path}", base.path().trim_end_matches('/'));
    url.set_path(&whole);
    // A `..` would lead to the other server's other routes.
    if url.path() != whole {
        return Err(ApiError::invalid("the path is not in its plain form"));
    }
    url.set_query(head.uri.query());
    let mut request = client.request(head.method, url);
    request = match is_streamed {
        true => request
            .timeout(STREAMED_TIMEOUT)
            .body(reqwest::Body::wrap_stream(body.into_data_stream())),
        false => request.body(read_body(body, MAX_FILE_BYTES).await?),
    };
    for name in [CONTENT_TYPE, tenant::HEADER] {
        for value in head.headers.get_all(&name) {
            request = request.header(&name, value);
        }
    }
    request = match (credential, head.headers.get(AUTHORIZATION)) {
        (Credential::Own(token), _) => request.bearer_auth(token.reveal()),
        (Credential::Callers, Some(given)) => request.header(AUTHORIZATION, given),
        _ => request,
    };
    let lost = |error| {
        let (name, cause) = (base.origin().ascii_serialization(), root_cause(&error));
        ApiError::new(ErrorCode::Unavailable, format!("cannot reach {name}, from {flag}: {cause}"))
    };
    let reply = request.send().await.map_err(lost)?;
    let (status, headers) = (reply.status(), reply.headers().clone());
    let mut response = (status, reply.bytes().await.map_err(lost)?).into_response();
    for name in [CONTENT_TYPE, RETRY_AFTER] {
        response.headers_mut().extend(headers.get(&name).map(|value| (name, value.clone())));
    }
    Ok(response)
}
