//! The parts that Cargo features can leave out. Each absent one refuses, and says how to get it.

use std::sync::Arc;

use flamelake_api::QueryError;
use flamelake_engine::Engine;
use flamelake_engine::spread::WorkerOptions;
use flamelake_http::Routes;
use flamelake_model::{Secret, feature};
use flamelake_runners::{PostgresDialect, RunnerHost, SqlRunners};
use tokio_util::sync::CancellationToken;

use crate::listener::Listener;

/// Call it before `flag` has any effect.
pub fn require(is_built: bool, flag: &str, feature: &str) -> Result<(), QueryError> {
    if is_built { Ok(()) } else { Err(QueryError::Invalid(feature::absent(flag, feature))) }
}

pub fn with_workers(engine: Engine, options: WorkerOptions) -> Result<Engine, QueryError> {
    cfg_select! {
        feature = "workers" => { flamelake_workers::with_workers(engine, options) }
        _ => { require(options.urls.is_empty(), "--worker", "workers").map(|()| engine) }
    }
}

#[cfg_attr(not(feature = "workers"), expect(unused_variables))]
pub fn worker_service(engine: &Engine, token: Option<&Secret>) -> anyhow::Result<Routes> {
    cfg_select! {
        feature = "workers" => { Ok(flamelake_workers::worker_routes(engine, token)?) }
        _ => { anyhow::bail!(feature::absent("flamelake worker", "workers")) }
    }
}

#[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
pub async fn serve_postgres(listener: Listener, runners: Arc<SqlRunners>, stop: CancellationToken) {
    #[cfg(feature = "postgres")]
    flamelake_postgres::serve(listener.socket, runners, listener.policy.access.clone(), stop).await;
}

#[cfg_attr(not(feature = "flight"), expect(unused_variables))]
pub async fn serve_flight(
    listener: Listener,
    runners: Arc<SqlRunners>,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    #[cfg(feature = "flight")]
    flamelake_flight::serve(listener.socket, runners, listener.policy.access.clone(), stop).await?;
    Ok(())
}

pub struct ThisBuild;

impl RunnerHost for ThisBuild {
    fn with_workers(&self, engine: Engine, options: WorkerOptions) -> Result<Engine, QueryError> {
        with_workers(engine, options)
    }

    #[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
    fn postgres(&self, engine: &Engine) -> Result<Box<dyn PostgresDialect>, QueryError> {
        cfg_select! {
            feature = "postgres" => { Ok(Box::new(flamelake_postgres::Catalog::new(engine)?)) }
            _ => { Err(QueryError::Invalid(feature::absent("--postgres-listen", "postgres"))) }
        }
    }
}
