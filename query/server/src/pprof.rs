//! URLs for Go's tools: `go tool pprof`, and `go build -pgo`.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use flamelake_api::QueryError;
use flamelake_api::params::{FilterParams, FrameParams, SelectionParams, TreeParams};
use flamelake_api::query::{Granularity, TreeQuery};
use flamelake_engine::Engine;
use flamelake_http::{ApiError, Params};
use flamelake_model::measure::CPU;
use flamelake_render::Merged;

use crate::reply::{Failure, Reply, TEXT, download, render, with_notes};
use crate::trees::tree_params;

/// The compiler reads the last two. A few more keep the file worth opening in pprof.
const PGO_CALLS: usize = 3;

fn whole_frames(engine: &Engine, params: &TreeParams) -> Reply<TreeQuery> {
    let mut query = params.parse(false, engine.now())?;
    query.shape.granularity = Granularity::Frame;
    Ok(query)
}

/// An empty file would pass for a program that does nothing.
fn with_data(merged: Merged) -> Reply<Merged> {
    match merged.summary.total {
        None => Err(QueryError::NotFound(merged.summary.lines().join(". ")).into()),
        Some(_) => Ok(merged),
    }
}

/// pprof shows the body of a failure only in this form.
fn for_pprof(Failure(error): Failure) -> Response {
    let message = error.message.clone();
    let headers = [(CONTENT_TYPE.as_str(), TEXT), ("x-go-pprof", "1")];
    (error.into_response().status(), headers, message).into_response()
}

/// A selection, for `go tool pprof`
///
/// A failure is plain text, and a selection without data is one.
#[utoipa::path(
    get, path = "/api/v1/pprof", tag = "query", params(SelectionParams, FilterParams, FrameParams),
    responses((status = OK, description = "Gzipped pprof", body = [u8], content_type = "application/octet-stream")),
)]
pub async fn pprof(State(engine): State<Arc<Engine>>, mut params: Params) -> Response {
    let export = async {
        let tree = tree_params(&mut params)?;
        params.finish::<FrameParams>()?;
        let (merged, labelled) = engine.merge_with_labels(&whole_frames(&engine, &tree)?).await?;
        let merged = with_data(merged)?;
        render(move || {
            Ok(download(
                &format!("{}.pb.gz", merged.summary.type_name),
                merged.pprof(labelled.as_ref())?,
            ))
        })
        .await
    };
    export.await.unwrap_or_else(for_pprof)
}

/// A CPU profile for `go build -pgo`
///
/// It has only the leaf end of each stack, which is all that the compiler reads.
#[utoipa::path(
    get, path = "/api/v1/default.pgo", tag = "query", params(SelectionParams),
    responses((status = OK, description = "Gzipped pprof", body = [u8], content_type = "application/octet-stream"), ApiError),
)]
pub async fn pgo(State(engine): State<Arc<Engine>>, params: Params) -> Reply {
    let mut selection: SelectionParams = params.finish()?;
    if selection.type_name.get_or_insert_with(|| CPU.to_owned()) != CPU {
        return Err(ApiError::invalid("the compiler takes only a cpu profile").into());
    }
    let services = engine.labels(&selection.parse(engine.now())?).await?.labels.remove("service");
    if let Some(several) = services.filter(|services| services.len() > 1) {
        let names = Vec::from_iter(several).join(", ");
        return Err(ApiError::invalid(format!(
            "select one service, of {names}: each has a main of its own"
        ))
        .into());
    }
    let query = whole_frames(&engine, &TreeParams { selection, ..TreeParams::default() })?;
    let mut merged = with_data(engine.merge(&query).await?)?;
    render(move || {
        merged.tree = merged.tree.leaf_ends(PGO_CALLS);
        Ok(with_notes(&merged.summary.lines(), download("default.pgo", merged.pprof(None)?)))
    })
    .await
}

/// pprof asks here for the names of code that has none, and gives up on a 404.
pub async fn no_symbols() {}
