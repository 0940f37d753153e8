//! Finds out who is calling, and the login that gives a browser its cookie.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, COOKIE, HOST, SET_COOKIE};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use flamelake_http::access::{SESSION_SECONDS, Tokens, presented};
use flamelake_http::{ApiError, Caller, Need, Refusal, Routes, read_json};
use flamelake_process::now;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::access::Policy;

/// A browser sends a host's cookies to all its ports, so each server names its own by the port.
fn cookie_name(Parts { uri, headers, .. }: &Parts) -> String {
    let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    match uri.port_u16().or(host.and_then(|host| host.port_u16())) {
        Some(port) => format!("flamelake_session_{port}"),
        None => "flamelake_session".to_owned(),
    }
}

fn caller(tokens: &Tokens, head: &Parts) -> Caller {
    let (headers, own_name) = (&head.headers, cookie_name(head));
    if tokens.are_none() {
        return Caller::admin();
    }
    let token = headers.get(AUTHORIZATION).and_then(|value| presented(value.as_bytes()));
    let cookies = headers.get_all(COOKIE).iter().filter_map(|value| value.to_str().ok());
    let cookies =
        cookies.flat_map(|line| line.split(';')).filter_map(|pair| pair.trim().split_once('='));
    let sessions = cookies.filter(|(name, _)| *name == own_name);
    let of_sessions = sessions.flat_map(|(_, session)| tokens.rights_of_session(session, now()));
    Caller(of_sessions.chain(tokens.rights_of(&token.unwrap_or_default())).collect())
}

pub async fn admit(State(policy): State<Arc<Policy>>, request: Request, next: Next) -> Response {
    let (mut head, body) = request.into_parts();
    let media_type = head.headers.get(CONTENT_TYPE).map(|value| value.as_bytes());
    let is_grpc = media_type.is_some_and(|name| name.starts_with(b"application/grpc"));
    let refusal = match policy.sites.check(&head) {
        Ok(()) => {
            let caller = caller(&policy.access.tokens, &head);
            head.extensions.insert(caller);
            let mut response = next.run(Request::from_parts(head, body)).await;
            let Some(Refusal(refusal)) = response.extensions_mut().remove() else {
                return response;
            };
            refusal
        }
        Err(refusal) => refusal,
    };
    // A gRPC client would take a JSON body for a damaged message.
    if is_grpc {
        flamelake_receiver::grpc_status(&refusal).into_http()
    } else {
        refusal.into_response()
    }
}

pub fn login_routes(policy: Arc<Policy>) -> Routes {
    Routes::new().documented(Need::Nothing, routes!(standing, log_in, log_out)).with_state(policy)
}

#[derive(Serialize, ToSchema)]
struct Standing {
    /// The server has tokens.
    needs_token: bool,
    may_read: bool,
    /// Import files.
    may_write: bool,
    /// Capture, pin, delete, and change settings.
    may_administer: bool,
}

/// Whether the caller has to log in
#[utoipa::path(get, path = "/api/v1/login", tag = "access", responses((status = OK, description = "What the caller may do", body = Standing)))]
async fn standing(State(policy): State<Arc<Policy>>, head: Parts) -> Json<Standing> {
    let tokens = &policy.access.tokens;
    let may = |need| caller(tokens, &head).check(need).is_ok();
    Json(Standing {
        needs_token: !tokens.are_none(),
        may_read: may(Need::Read),
        may_write: may(Need::Write),
        may_administer: may(Need::Admin),
    })
}

#[derive(Deserialize, ToSchema)]
struct Login {
    token: String,
}

/// Without a path it is sent to the API alone, behind whichever prefix.
fn cookie(policy: &Policy, head: &Parts, value: &str, seconds: i64) -> Response {
    let name = cookie_name(head);
    let is_proxied_tls =
        head.headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
    let secure = if policy.access.tls.is_some() || is_proxied_tls { "; Secure" } else { "" };
    let cookie = format!("{name}={value}; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}");
    ([(SET_COOKIE, cookie)], Json(serde_json::json!({}))).into_response()
}

/// Trade the read or admin token for a cookie
#[utoipa::path(
    post, path = "/api/v1/login", tag = "access", request_body = Login,
    responses((status = OK, description = "The cookie is set, for a week"), ApiError),
)]
async fn log_in(
    State(policy): State<Arc<Policy>>,
    head: Parts,
    body: Body,
) -> Result<Response, ApiError> {
    let Login { token } = read_json(body).await?;
    Caller(policy.access.tokens.rights_of(token.as_bytes())).check(Need::Read)?;
    Ok(cookie(&policy, &head, &Tokens::start_session(token.as_bytes(), now()), SESSION_SECONDS))
}

/// Make the browser forget its cookie
#[utoipa::path(delete, path = "/api/v1/login", tag = "access", responses((status = OK, description = "The cookie is removed")))]
async fn log_out(State(policy): State<Arc<Policy>>, head: Parts) -> Response {
    cookie(&policy, &head, "", 0)
}
