//! The query API: our own, Pyroscope's and ng-monitoring's, over HTTP.
//!
//! Invariant: nothing here changes anything.

mod archive;
mod captures;
mod files;
mod findings;
mod fleet;
mod inventory;
pub mod metrics;
pub mod ngm;
mod pprof;
mod pyroscope;
mod reply;
mod rounds;
mod source;
mod sql;
mod symbols;
mod trees;
mod watch;

use std::sync::Arc;

pub use files::{FileFormat, FileParams};
use flamelake_api::watch::Prices;
use flamelake_engine::Engine;
use flamelake_http::{Need, Routes};
use flamelake_runners::SqlRunners;
pub use reply::NOTES_HEADER;
pub use rounds::{LimitParams, RangeParams};
pub use source::{SourceFolder, Sources};
pub use sql::{LATE_ERROR, SqlFormat, SqlParams};
pub use symbols::UnnamedCode;
pub use trees::{DiffFormat, DiffFormatParams, FlameFormat, FlameFormatParams};
use utoipa_axum::routes;

pub fn router(
    engine: Arc<Engine>,
    runners: Arc<SqlRunners>,
    sources: Sources,
    prices: Prices,
) -> Routes {
    let overview = Routes::new().documented(Need::Read, routes!(watch::overview));
    let source = Routes::new().documented(Need::Read, routes!(source::source));
    Routes::new()
        .documented(Need::Read, routes!(trees::flamegraph))
        .documented(Need::Read, routes!(trees::callgraph))
        .documented(Need::Read, routes!(trees::top))
        .documented(Need::Read, routes!(trees::diff))
        .documented(Need::Read, routes!(trees::diff_flamegraph))
        .documented(Need::Read, routes!(trees::series))
        .documented(Need::Read, routes!(findings::changes))
        .documented(Need::Read, routes!(findings::onsets))
        .documented(Need::Read, routes!(findings::leaks))
        .documented(Need::Read, routes!(findings::outliers))
        .documented(Need::Read, routes!(findings::gate))
        .documented(Need::Read, routes!(findings::pins))
        .documented(Need::Read, routes!(watch::findings))
        .documented(Need::Read, routes!(watch::deploys))
        .documented(Need::Read, routes!(pprof::pprof))
        .documented(Need::Read, routes!(pprof::pgo))
        .route(Need::Read, "/api/v1/symbolz", axum::routing::post(pprof::no_symbols))
        .documented(Need::Read, routes!(inventory::labels))
        .documented(Need::Read, routes!(inventory::status))
        .documented(Need::Read, routes!(inventory::imports))
        .documented(Need::Read, routes!(inventory::original))
        .documented(Need::Read, routes!(symbols::symbols))
        .documented(Need::Read, routes!(symbols::unnamed))
        .documented(Need::Read, routes!(fleet::targets))
        .documented(Need::Read, routes!(fleet::settings))
        .documented(Need::Read, routes!(captures::list))
        .documented(Need::Read, routes!(captures::detail))
        .documented(Need::Read, routes!(captures::file))
        .documented(Need::Read, routes!(captures::download))
        .documented(Need::Read, routes!(rounds::list))
        .documented(Need::Read, routes!(rounds::detail))
        .documented(Need::Read, routes!(rounds::file))
        .documented(Need::Read, routes!(rounds::download))
        .documented(Need::Read, routes!(rounds::download_range))
        .with_state(engine.clone())
        .merge(Routes::new().documented(Need::Read, routes!(sql::sql)).with_state(runners))
        .merge(source.with_state((engine.clone(), Arc::new(sources))))
        .merge(overview.with_state((engine.clone(), Arc::new(prices))))
        .merge(pyroscope::router(engine))
}
