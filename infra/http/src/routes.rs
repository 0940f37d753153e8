//! A router in which every route says what it needs of its caller.
//!
//! There is no other way to add one, so a route that says nothing does not compile:
//!
//! ```compile_fail
//! flamelake_http::Routes::<()>::new().route("/secret", axum::routing::get(async || "open"));
//! ```

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::MethodRouter;
use utoipa::openapi::OpenApi;
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};

use crate::access::Right;
use crate::{ApiError, ErrorCode};

#[derive(Debug, Clone, Copy)]
pub enum Need {
    Nothing,
    Read,
    Write,
    Admin,
}

/// The rights of whoever sent a request. A listener puts it in the request's extensions, and a
/// request without one has no rights.
#[derive(Debug, Clone, Default)]
pub struct Caller(pub Vec<Right>);

impl Caller {
    pub fn admin() -> Self {
        Self(vec![Right::Admin])
    }

    pub fn check(&self, need: Need) -> Result<(), ApiError> {
        let needed = match need {
            Need::Nothing => return Ok(()),
            Need::Read => Right::Read,
            Need::Write => Right::Write,
            Need::Admin => Right::Admin,
        };
        let holders = needed.holders();
        match self.0.as_slice() {
            rights if rights.iter().any(|right| right.covers(needed)) => Ok(()),
            [] => Err(ApiError::new(
                ErrorCode::Unauthenticated,
                format!("the token is missing or wrong: this needs {holders}"),
            )),
            _ => Err(ApiError::new(ErrorCode::PermissionDenied, format!("this needs {holders}"))),
        }
    }
}

/// In the extensions of a refusal, so that a listener can say it in the caller's own protocol.
#[derive(Clone)]
pub struct Refusal(pub ApiError);

async fn require(State(need): State<Need>, request: Request, next: Next) -> Response {
    match request.extensions().get::<Caller>().unwrap_or(&Caller::default()).check(need) {
        Ok(()) => next.run(request).await,
        Err(error) => (axum::Extension(Refusal(error.clone())), error).into_response(),
    }
}

#[derive(Clone)]
pub struct Routes<S = ()>(OpenApiRouter<S>);

impl<S: Clone + Send + Sync + 'static> Default for Routes<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: Clone + Send + Sync + 'static> Routes<S> {
    pub fn new() -> Self {
        Self(OpenApiRouter::new())
    }

    /// Takes what `utoipa_axum::routes!` gives, and lists it in the OpenAPI document.
    pub fn documented(self, need: Need, (schemas, paths, methods): UtoipaMethodRouter<S>) -> Self {
        let methods = methods.route_layer(from_fn_with_state(need, require));
        Self(self.0.routes((schemas, paths, methods)))
    }

    pub fn route(self, need: Need, path: &str, methods: MethodRouter<S>) -> Self {
        Self(self.0.route(path, methods.route_layer(from_fn_with_state(need, require))))
    }

    pub fn merge(self, other: Self) -> Self {
        Self(self.0.merge(other.0))
    }

    pub fn with_state<T>(self, state: S) -> Routes<T> {
        Routes(self.0.with_state(state))
    }

    pub fn document(&self) -> &OpenApi {
        self.0.get_openapi()
    }

    pub fn into_router(self) -> Router<S> {
        self.0.into()
    }
}
