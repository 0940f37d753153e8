use std::time::Duration;

use axum::body::{Body, Bytes};
use futures::TryStreamExt;

use crate::{ApiError, ErrorCode};

/// A sender that stalls must not keep its place for good.
const TIMEOUT: Duration = Duration::from_secs(120);

/// Stops reading as soon as the body passes `limit` bytes.
pub async fn read_body(body: Body, limit: usize) -> Result<Bytes, ApiError> {
    let read = async {
        let mut chunks = body.into_data_stream();
        let mut bytes = Vec::new();
        while let Some(chunk) = chunks.try_next().await.map_err(ApiError::invalid)? {
            if bytes.len() + chunk.len() > limit {
                let message = format!("it is too large: the limit is {limit} bytes");
                return Err(ApiError::new(ErrorCode::TooLarge, message));
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes.into())
    };
    let late = |_| {
        ApiError::new(ErrorCode::Unavailable, format!("the body took over {TIMEOUT:?} to arrive"))
    };
    tokio::time::timeout(TIMEOUT, read).await.map_err(late)?
}
