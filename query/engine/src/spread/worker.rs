//! A worker's one service.

use axum::Router;
use datafusion_distributed::{DistributedExt, Worker, WorkerQueryContext};
use flamelake_schemas::Secret;

use super::RELEASE;
use super::channels::Channels;
use super::codec::Codec;
use crate::{Engine, QueryError};

/// It runs any plan that it is sent, so the caller must put a guard before it. `token` is what
/// it shows to the other workers.
pub fn worker_routes(engine: &Engine, token: Option<&Secret>) -> Result<Router, QueryError> {
    let (scope, channels) = (engine.bare_scope(), Channels::new(token)?);
    let session = move |WorkerQueryContext { mut builder, .. }| {
        builder.config().get_or_insert_default().options_mut().execution.time_zone =
            Some("UTC".to_owned());
        let builder = builder
            .with_distributed_user_codec(Codec(scope.clone()))
            .with_distributed_channel_resolver(channels.clone());
        std::future::ready(Ok(builder.build()))
    };
    // That runtime has SQL's memory limit, and reaches no file.
    let worker = Worker::from_session_builder(session)
        .with_runtime_env(engine.session.runtime_env().clone());
    Ok(Router::new().route_service(
        "/worker.WorkerService/{call}",
        worker.with_version(RELEASE).into_worker_server(),
    ))
}
