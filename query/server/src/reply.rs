//! Turns answers and failures into responses.

use axum::body::Body;
use axum::http::header::{
    CONTENT_DISPOSITION, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{IntoResponse, Response};
use flamelake_api::QueryError;
use flamelake_http::{ApiError, ErrorCode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

/// For a body that has no place for a summary: its lines, percent-encoded.
pub const NOTES_HEADER: &str = "flamelake-notes";
pub const SVG: &str = "image/svg+xml";
pub const TEXT: &str = "text/plain; charset=utf-8";
/// Proxies refuse long headers.
const MAX_NOTES_CHARS: usize = 1500;

pub type Reply<T = Response> = Result<T, Failure>;

/// Lets `?` carry both a bad request and a failed query.
pub struct Failure(pub ApiError);

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Self(error)
    }
}

impl From<QueryError> for Failure {
    fn from(error: QueryError) -> Self {
        let code = match error {
            QueryError::Invalid(_) => ErrorCode::Invalid,
            QueryError::NotFound(_) => ErrorCode::NotFound,
            QueryError::TooLarge(_) => ErrorCode::TooLarge,
            QueryError::Unavailable(_) => ErrorCode::Unavailable,
            QueryError::Internal(_) => ErrorCode::Internal,
        };
        Self(ApiError::new(code, error))
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        self.0.into_response()
    }
}

/// Renders off the async threads: a large tree takes a while.
pub async fn render(work: impl FnOnce() -> Result<Response, QueryError> + Send + 'static) -> Reply {
    Ok(tokio::task::spawn_blocking(work).await.map_err(ApiError::internal)??)
}

/// Names come from profiles, so a browser is told to run nothing that it finds here.
pub fn document(content_type: &'static str, body: impl Into<Body>) -> Response {
    let headers = [
        (CONTENT_TYPE, content_type),
        (CONTENT_SECURITY_POLICY, "default-src 'none'; style-src 'unsafe-inline'"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, body.into()).into_response()
}

pub fn download(name: &str, body: impl Into<Body>) -> Response {
    let safe = |c: char| if c.is_ascii_alphanumeric() || ".-".contains(c) { c } else { '_' };
    let name: String = name.chars().take(200).map(safe).collect();
    let disposition = [(CONTENT_DISPOSITION, format!("attachment; filename=\"{name}\""))];
    (disposition, document("application/octet-stream", body)).into_response()
}

pub fn with_notes(lines: &[String], response: Response) -> Response {
    let text: String = lines.join("\n").chars().take(MAX_NOTES_CHARS).collect();
    ([(NOTES_HEADER, utf8_percent_encode(&text, NON_ALPHANUMERIC).to_string())], response)
        .into_response()
}
