//! Serves the web UI from the binary. The UI itself is in `ui/`, and speaks only the HTTP API.

use std::io::Read;
use std::str::FromStr;

use axum::Json;
use axum::extract::Path;
use axum::http::header::{
    ACCEPT_ENCODING, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_SECURITY_POLICY, CONTENT_TYPE,
    REFERRER_POLICY, VARY, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use flamelake_http::{Need, Routes};
use flate2::read::GzDecoder;

// `PAGE`, and `ASSETS` by name, gzipped.
include!(concat!(env!("OUT_DIR"), "/files.rs"));

/// All one level deep, so that the page's relative links work behind any prefix.
const PAGES: [&str; 11] = [
    "/",
    "/fleet",
    "/explore",
    "/compare",
    "/findings",
    "/captures",
    "/rounds",
    "/targets",
    "/sql",
    "/import",
    "/symbols",
];

/// The browser itself then refuses any outside request, and any script out of a function's name.
const POLICY: &str = "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; \
                      style-src 'self' 'unsafe-inline'; img-src 'self' data:; base-uri 'none'; \
                      form-action 'none'; frame-ancestors 'self'";

/// The page of a trace in the user's tracing system, with `{trace}` or `{span}` in place of the id.
#[derive(Debug, Clone)]
pub struct TraceUrl(String);

impl FromStr for TraceUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_web = ["http://", "https://"].iter().any(|scheme| text.starts_with(scheme));
        match is_web && (text.contains("{trace}") || text.contains("{span}")) {
            true => Ok(Self(text.to_owned())),
            false => Err("write it like https://jaeger.example.com/trace/{trace}"),
        }
    }
}

pub fn router(trace_url: Option<TraceUrl>) -> Routes {
    let template = trace_url.map(|TraceUrl(text)| text);
    let assets = Routes::new()
        .route(Need::Read, "/api/v1/trace-url", get(async move || Json(template)))
        .route(Need::Nothing, "/assets/{name}", get(asset));
    PAGES.into_iter().fold(assets, |router, path| router.route(Need::Nothing, path, get(page)))
}

async fn page() -> impl IntoResponse {
    let headers = [
        (CONTENT_TYPE, "text/html; charset=utf-8"),
        (CONTENT_SECURITY_POLICY, POLICY),
        (REFERRER_POLICY, "no-referrer"),
        (CACHE_CONTROL, "no-cache"),
    ];
    (headers, PAGE)
}

async fn asset(Path(name): Path<String>, request: HeaderMap) -> Result<Response, StatusCode> {
    let (_, zipped) = ASSETS.iter().find(|(own, _)| *own == name).ok_or(StatusCode::NOT_FOUND)?;
    let content_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let headers = [
        (CONTENT_TYPE, content_type),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // Each name holds a hash of its content.
        (CACHE_CONTROL, "public, max-age=31536000, immutable"),
        (VARY, "accept-encoding"),
    ];
    let encodings = request.get(ACCEPT_ENCODING).and_then(|value| value.to_str().ok());
    if encodings.is_some_and(|encodings| encodings.contains("gzip")) {
        return Ok((headers, [(CONTENT_ENCODING, "gzip")], *zipped).into_response());
    }
    let mut plain = Vec::new();
    GzDecoder::new(*zipped)
        .read_to_end(&mut plain)
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok((headers, plain).into_response())
}
