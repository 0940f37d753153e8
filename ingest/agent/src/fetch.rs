//! One request to one target, and the ways in which it fails.

use std::time::Duration;

use flamelake_model::Status;
use flamelake_model::limits::MAX_FILE_BYTES;
use reqwest::{RequestBuilder, StatusCode};

use crate::client::{body, explain, refusal};

/// What a failure says about the target, and so what to do next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    /// No connection was made, so trying again costs the target nothing.
    Unreachable,
    /// It hangs, or is overloaded.
    Silent,
    /// The connection broke: the request may have killed it.
    Broken,
    /// It answered, with an error or with something unusable.
    Refused,
    /// Someone else holds its CPU profiler.
    Busy,
    /// It has no such profile.
    Missing,
    /// The agent held back, for the target's sake.
    NotAsked,
}

#[derive(Debug, Clone)]
pub(crate) struct Failure {
    pub cause: Cause,
    pub reason: String,
    /// A reply that could not be used. A capture keeps it.
    pub reply: Option<Vec<u8>>,
}

impl Failure {
    pub fn new(cause: Cause, reason: impl ToString) -> Self {
        Self { cause, reason: reason.to_string(), reply: None }
    }

    pub fn not_asked(why: impl std::fmt::Display) -> Self {
        Self::new(Cause::NotAsked, format!("not asked: {why}"))
    }

    pub fn unusable(error: impl std::fmt::Display) -> Self {
        Self::new(Cause::Refused, format!("the reply is unusable: {error}"))
    }

    pub fn status(&self) -> Status {
        match self.cause {
            Cause::Missing => Status::NotApplicable(self.reason.clone()),
            _ => Status::Failed(self.reason.clone()),
        }
    }
}

pub(crate) async fn fetch(request: RequestBuilder, timeout: Duration) -> Result<Vec<u8>, Failure> {
    let lost = |error: reqwest::Error| {
        let cause = match (error.is_connect(), error.is_timeout()) {
            (_, true) => Cause::Silent,
            (true, false) => Cause::Unreachable,
            (false, false) => Cause::Broken,
        };
        Failure::new(cause, explain(error, timeout))
    };
    let response = request.timeout(timeout).send().await.map_err(lost)?;
    match response.status() {
        // One byte past the limit is enough for the decoder to refuse it.
        StatusCode::OK => body(response, MAX_FILE_BYTES + 1).await.map_err(lost),
        StatusCode::NOT_FOUND => Err(Failure::new(Cause::Missing, refusal(response).await)),
        StatusCode::CONFLICT => Err(Failure::new(Cause::Busy, refusal(response).await)),
        _ => Err(Failure::new(Cause::Refused, refusal(response).await)),
    }
}
