//! Unary calls whose message is the whole body, as protobuf or as JSON: Connect, and OTLP over HTTP.

use axum::Json;
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use flamelake_formats::{gzip, protojson};
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{ApiError, ErrorCode};

const JSON: &str = "application/json";
const CONTENT_TYPES: [&str; 4] =
    [JSON, "application/proto", "application/x-protobuf", "application/protobuf"];

/// A reply is written as its request was.
#[derive(Debug, Clone, Copy)]
pub struct Codec(&'static str);

impl Codec {
    pub fn of(headers: &HeaderMap) -> Result<Self, ApiError> {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or("");
        if !["", "identity", "gzip"].contains(&header(CONTENT_ENCODING)) {
            return Err(ApiError::invalid("send the body plain, or with Content-Encoding: gzip"));
        }
        let given = header(CONTENT_TYPE).split(';').next().unwrap_or_default().trim();
        let known = CONTENT_TYPES.into_iter().find(|known| known.eq_ignore_ascii_case(given));
        known.map(Self).ok_or_else(|| {
            ApiError::invalid(format!(
                "the Content-Type must be one of {}",
                CONTENT_TYPES.join(", ")
            ))
        })
    }

    pub fn is_json(self) -> bool {
        self.0 == JSON
    }

    /// `limit` bounds the body once it is unzipped.
    pub fn decode<T: Message + Default + DeserializeOwned>(
        self,
        body: &[u8],
        limit: usize,
    ) -> Result<T, ApiError> {
        let plain = gzip::inflate_within(body, limit)?;
        let decoded = match self.0 {
            JSON if plain.trim_ascii().is_empty() => Ok(T::default()),
            JSON => protojson::from_slice(&plain),
            _ => T::decode(&*plain).map_err(|error| error.to_string()),
        };
        decoded.map_err(|reason| ApiError::invalid(format!("cannot read the request: {reason}")))
    }

    pub fn reply(self, message: &(impl Message + Serialize)) -> Response {
        match self.0 {
            JSON => Json(message).into_response(),
            binary => ([(CONTENT_TYPE, binary)], message.encode_to_vec()).into_response(),
        }
    }
}

/// A failure as Connect writes it.
#[derive(Debug, Serialize)]
pub struct ConnectError {
    #[serde(skip)]
    status: StatusCode,
    code: &'static str,
    message: String,
}

impl ConnectError {
    pub fn unimplemented(message: impl ToString) -> Self {
        Self {
            status: StatusCode::NOT_IMPLEMENTED,
            code: "unimplemented",
            message: message.to_string(),
        }
    }
}

impl From<ApiError> for ConnectError {
    fn from(ApiError { code, message }: ApiError) -> Self {
        let (status, code) = match code {
            // Not `resource_exhausted`: senders would try again for ever.
            ErrorCode::Invalid | ErrorCode::TooLarge => {
                (StatusCode::BAD_REQUEST, "invalid_argument")
            }
            ErrorCode::Unauthenticated => (StatusCode::UNAUTHORIZED, "unauthenticated"),
            ErrorCode::PermissionDenied => (StatusCode::FORBIDDEN, "permission_denied"),
            ErrorCode::NotFound => (StatusCode::NOT_FOUND, "not_found"),
            ErrorCode::Busy => (StatusCode::TOO_MANY_REQUESTS, "resource_exhausted"),
            ErrorCode::Internal => (StatusCode::INTERNAL_SERVER_ERROR, "internal"),
            ErrorCode::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        };
        Self { status, code, message }
    }
}

impl IntoResponse for ConnectError {
    fn into_response(self) -> Response {
        let retry =
            (self.status == StatusCode::SERVICE_UNAVAILABLE).then_some([(RETRY_AFTER, "5")]);
        (self.status, retry, Json(self)).into_response()
    }
}
