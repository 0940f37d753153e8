//! A worker's one service.

use axum::routing::post_service;
use datafusion_distributed::{DistributedExt, Worker, WorkerQueryContext};
use flamelake_api::QueryError;
use flamelake_engine::Engine;
use flamelake_engine::sql::sum_check;
use flamelake_http::{Need, Routes};
use flamelake_model::Secret;

use crate::RELEASE;
use crate::channels::Channels;
use crate::codec::Codec;

/// It runs any plan that it is sent, so it is the admin's. `token` is what it shows to other workers.
pub fn worker_routes(engine: &Engine, token: Option<&Secret>) -> Result<Routes, QueryError> {
    let (scope, channels) = (engine.bare_scope(), Channels::new(token)?);
    let session = move |WorkerQueryContext { mut builder, .. }| {
        builder.config().get_or_insert_default().options_mut().execution.time_zone =
            Some("UTC".to_owned());
        builder.scalar_functions().get_or_insert_default().push(sum_check().into());
        let builder = builder
            .with_distributed_user_codec(Codec(scope.clone()))
            .with_distributed_channel_resolver(channels.clone());
        std::future::ready(Ok(builder.build()))
    };
    // That runtime has SQL's memory limit, and reaches no file.
    let worker = Worker::from_session_builder(session)
        .with_runtime_env(engine.session().runtime_env().clone());
    let service = post_service(worker.with_version(RELEASE).into_worker_server());
    Ok(Routes::new().route(Need::Admin, "/worker.WorkerService/{call}", service))
}
