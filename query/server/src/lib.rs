//! The HTTP query API. Invariant: no route here changes anything.

mod inventory;
mod page;
mod reply;
mod sql;
mod trees;

use std::sync::Arc;

use axum::routing::get;
use flamelake_engine::Engine;
pub use reply::NOTES_HEADER;
pub use sql::{SqlFormat, SqlParams};
pub use trees::{DiffFormat, DiffFormatParams, FlameFormat, FlameFormatParams};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub fn router(engine: Arc<Engine>) -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(trees::flamegraph))
        .routes(routes!(trees::top))
        .routes(routes!(trees::diff))
        .routes(routes!(trees::diff_flamegraph))
        .routes(routes!(trees::series))
        .routes(routes!(sql::sql))
        .routes(routes!(inventory::labels))
        .routes(routes!(inventory::status))
        .routes(routes!(inventory::original))
        .route("/", get(page::page))
        .with_state(engine)
}
