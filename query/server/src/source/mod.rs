//! A function's source code, beside the cost of each line.

mod excerpt;
mod folders;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use excerpt::SourceLine;
use flamelake_api::QueryError;
use flamelake_api::params::{FilterParams, FrameParams, SelectionParams};
use flamelake_api::query::{Granularity, TreeQuery};
use flamelake_engine::Engine;
use flamelake_http::debuginfod::{Artifact, Debuginfod};
use flamelake_http::{ApiError, Params};
use flamelake_model::Origin;
use flamelake_render::{Summary, TopRow};
pub use folders::SourceFolder;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::reply::Reply;
use crate::trees::tree_params;

const MAX_FILE_BYTES: usize = 4 << 20;
/// Of one function. Functions of one name may be in many.
const MAX_FILES: usize = 8;
/// Each is a request to debuginfod.
const MAX_BUILDS_ASKED: usize = 16;

/// All the places that code may be read from.
#[derive(Clone, Default)]
pub struct Sources {
    pub folders: Vec<SourceFolder>,
    pub debuginfod: Option<Debuginfod>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct FunctionSource {
    pub summary: Summary,
    /// The costliest first. Empty if the profiles have no lines for the function.
    pub files: Vec<SourceFile>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SourceFile {
    /// As the profiles have it.
    pub path: String,
    /// Where the code was read, or why it was not. For a person.
    pub note: String,
    /// In order: each line that has a cost, and with code also those around it.
    pub lines: Vec<SourceLine>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct SourceParams {
    /// A function's whole name
    function: String,
}

/// A file's text, and where it is from.
struct Found {
    text: String,
    note: String,
}

/// A function's lines, each with its cost and its code
#[utoipa::path(
    get, path = "/api/v1/source", tag = "query",
    params(SelectionParams, FilterParams, FrameParams, SourceParams),
    responses((status = OK, description = "Its lines, by file", body = FunctionSource), ApiError),
)]
pub async fn source(
    State((engine, sources)): State<(Arc<Engine>, Arc<Sources>)>,
    mut params: Params,
) -> Reply<Json<FunctionSource>> {
    let mut query = tree_params(&mut params)?.parse(false, engine.now())?;
    let SourceParams { function } = params.finish()?;
    query.shape.granularity = Granularity::Line;
    let top = engine.costs(&query).await?.top(true, usize::MAX).map_err(QueryError::from)?;
    let mut by_file: BTreeMap<String, Vec<TopRow>> = BTreeMap::new();
    for row in top.rows.into_iter().filter(|row| row.function == function && row.line.is_some()) {
        by_file.entry(row.file.clone().unwrap_or_default()).or_default().push(row);
    }
    let mut by_file = Vec::from_iter(by_file);
    by_file.sort_by_key(|(_, rows)| std::cmp::Reverse(rows[0].total));

    let mut files = Vec::new();
    for (path, rows) in by_file {
        let fits = |text: &str| excerpt::could_hold(text, &function, &rows);
        let found = match files.len() < MAX_FILES {
            true => sources.find(&engine, &query, &path, &fits).await?,
            false => Err(format!("Only the first {MAX_FILES} files are read.")),
        };
        let lines = excerpt::lines(found.as_ref().ok().map(|found| found.text.as_str()), &rows);
        files.push(SourceFile {
            path,
            note: found.map_or_else(|why| why, |found| found.note),
            lines,
        });
    }
    Ok(Json(FunctionSource { summary: top.summary, files }))
}

impl Sources {
    /// The inner error says why there is no code.
    async fn find(
        &self,
        engine: &Engine,
        query: &TreeQuery,
        path: &str,
        fits: &(dyn Fn(&str) -> bool + Sync),
    ) -> Reply<Result<Found, String>> {
        if self.folders.is_empty() && self.debuginfod.is_none() {
            return Ok(Err(
                "To see the code, start the server with --source or --debuginfod.".to_owned()
            ));
        }
        let sets = engine.label_sets(&query.selection, &[]).await?;
        let origins = BTreeSet::<&Origin>::from_iter(sets.iter().map(|set| &*set.origin));
        let mut why =
            "No folder of --source, and no debuginfod, has this function's file.".to_owned();
        for folder in &self.folders {
            match folder.find(&origins, path, fits).await {
                Ok(Some(found)) => return Ok(Ok(found)),
                Ok(None) => {}
                Err(reason) => why = reason,
            }
        }
        let Some(debuginfod) = &self.debuginfod else { return Ok(Err(why)) };
        let services = origins.iter().map(|origin| origin.service.as_str()).collect();
        let mut texts = BTreeSet::new();
        let symbols = engine.symbols_of(&services, query.selection.range).await?;
        for meta in symbols.iter().rev().take(MAX_BUILDS_ASKED) {
            match fetch_source(debuginfod, &meta.build_ids[0], path).await {
                Ok(text) => texts.extend(text.filter(|text| fits(text))),
                Err(error) => return Ok(Err(format!("debuginfod did not answer: {error}"))),
            }
        }
        Ok(match (texts.pop_first(), texts.is_empty()) {
            (Some(text), true) => Ok(Found { text, note: "From debuginfod.".to_owned() }),
            (Some(_), false) => {
                Err("The builds in this window differ in this file. Choose a window with one."
                    .to_owned())
            }
            (None, _) => Err(why),
        })
    }
}

async fn fetch_source(
    debuginfod: &Debuginfod,
    build_id: &str,
    path: &str,
) -> Result<Option<String>, ApiError> {
    let reply =
        debuginfod.get(build_id, Artifact::Source(path)).await.map_err(ApiError::invalid)?;
    let Some(reply) = reply else { return Ok(None) };
    let body = axum::body::Body::from_stream(reply.bytes_stream());
    let bytes = flamelake_http::read_body(body, MAX_FILE_BYTES).await?;
    Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
}
