//! The query API: over HTTP, as Pyroscope's, and on the Postgres and Flight SQL wires.
//!
//! Invariant: nothing here changes anything.

mod archive;
mod captures;
mod files;
mod findings;
mod fleet;
pub mod flight;
mod inventory;
pub mod metrics;
pub mod ngm;
pub mod postgres;
mod pprof;
mod pyroscope;
mod reply;
mod rounds;
mod runners;
mod sql;
mod trees;

use std::sync::Arc;

pub use files::{FileFormat, FileParams};
use flamelake_engine::Engine;
pub use reply::NOTES_HEADER;
pub use rounds::{LimitParams, RangeParams};
pub use runners::{RUNNER_COMMAND, SqlRunners, run_as_runner};
pub use sql::{LATE_ERROR, SqlFormat, SqlParams};
pub use trees::{DiffFormat, DiffFormatParams, FlameFormat, FlameFormatParams};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub fn router(engine: Arc<Engine>, runners: Arc<SqlRunners>) -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(trees::flamegraph))
        .routes(routes!(trees::callgraph))
        .routes(routes!(trees::top))
        .routes(routes!(trees::diff))
        .routes(routes!(trees::diff_flamegraph))
        .routes(routes!(trees::series))
        .routes(routes!(findings::changes))
        .routes(routes!(findings::onsets))
        .routes(routes!(findings::leaks))
        .routes(routes!(findings::outliers))
        .routes(routes!(findings::gate))
        .routes(routes!(findings::pins))
        .routes(routes!(pprof::pprof))
        .routes(routes!(pprof::pgo))
        .route("/api/v1/symbolz", axum::routing::post(pprof::no_symbols))
        .routes(routes!(inventory::labels))
        .routes(routes!(inventory::status))
        .routes(routes!(inventory::original))
        .routes(routes!(fleet::targets))
        .routes(routes!(fleet::settings))
        .routes(routes!(captures::list))
        .routes(routes!(captures::detail))
        .routes(routes!(captures::file))
        .routes(routes!(captures::download))
        .routes(routes!(rounds::list))
        .routes(routes!(rounds::detail))
        .routes(routes!(rounds::file))
        .routes(routes!(rounds::download))
        .routes(routes!(rounds::download_range))
        .with_state(engine.clone())
        .merge(OpenApiRouter::new().routes(routes!(sql::sql)).with_state(runners))
        .merge(pyroscope::router(engine).into())
}
