use std::collections::BTreeMap;
use std::fmt::Display;

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use flamelake_formats::{FileError, JfrError, PprofError};
use serde::{Deserialize, Serialize};
use utoipa::openapi::{self, Ref, RefOr, ResponseBuilder};
use utoipa::{IntoResponses, ToSchema};

/// The body of every reply that is not a success.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ApiError {
    pub code: ErrorCode,
    /// For a person: the cause, and what to do about it.
    pub message: String,
}

/// What the caller should do next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    /// 400: mend the request.
    Invalid,
    /// 401: give a token.
    Unauthenticated,
    /// 403: give another token, or come under another name.
    PermissionDenied,
    /// 404.
    NotFound,
    /// 409: wait for what is running.
    Busy,
    /// 413: send or ask for less.
    TooLarge,
    /// 500: report it.
    Internal,
    /// 503: send the same request again after `Retry-After`.
    Unavailable,
}

impl ApiError {
    pub fn new(code: ErrorCode, message: impl Display) -> Self {
        Self { code, message: message.to_string() }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorCode::Invalid, message)
    }

    pub fn not_found(message: impl Display) -> Self {
        Self::new(ErrorCode::NotFound, message)
    }

    /// As ng-monitoring answers any failure.
    pub fn into_ngm_response(self) -> Response {
        let body = serde_json::json!({ "status": "error", "message": self.message });
        (StatusCode::SERVICE_UNAVAILABLE, Json(body)).into_response()
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(ErrorCode::Internal, message)
    }
}

/// Every route's reply when it fails.
impl IntoResponses for ApiError {
    fn responses() -> BTreeMap<String, RefOr<openapi::Response>> {
        let json = openapi::Content::new(Some(Ref::from_schema_name(Self::name())));
        let failure =
            ResponseBuilder::new().description("Why it failed").content("application/json", json);
        [("default".to_owned(), failure.build().into())].into()
    }
}

impl From<FileError> for ApiError {
    fn from(error: FileError) -> Self {
        match error {
            FileError::Limit(_)
            | FileError::Jfr(JfrError::Limit(_))
            | FileError::Pprof(PprofError::Limit(_)) => Self::new(ErrorCode::TooLarge, error),
            _ => Self::invalid(error),
        }
    }
}

impl Display for ApiError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for ApiError {}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = match self.code {
            ErrorCode::Invalid => StatusCode::BAD_REQUEST,
            ErrorCode::Unauthenticated => StatusCode::UNAUTHORIZED,
            ErrorCode::PermissionDenied => StatusCode::FORBIDDEN,
            ErrorCode::NotFound => StatusCode::NOT_FOUND,
            ErrorCode::Busy => StatusCode::CONFLICT,
            ErrorCode::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorCode::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            ErrorCode::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        let mut response = (status, Json(&self)).into_response();
        if self.code == ErrorCode::Unavailable {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("5"));
        }
        if self.code == ErrorCode::Unauthenticated {
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
