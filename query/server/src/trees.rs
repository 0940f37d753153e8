//! Flame graphs, top tables, diffs and series.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use flamelake_api::params::{
    BaseParams, DEFAULT_MAX_NODES, FilterParams, FlameParams, FrameParams, SelectionParams,
    SeriesParams, TableParams, TreeParams,
};
use flamelake_api::query::{Granularity, TreeQuery};
use flamelake_core::limits::{MAX_TREE_NODES, too_many_nodes};
use flamelake_core::series::TimeSeries;
use flamelake_engine::Engine;
use flamelake_http::{ApiError, Params};
use flamelake_render::{CallGraph, Diff, DiffFlameGraph, FlameGraph, Top};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::reply::{Reply, SVG, TEXT, document, download, render, with_notes};

pub const CALL_GRAPH_NODES: usize = 80;

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum FlameFormat {
    Svg,
    Folded,
    Pprof,
    Speedscope,
    #[default]
    Json,
    Callgraph,
    Dot,
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct FlameFormatParams {
    /// `folded`, `pprof` and `speedscope` have no node budget, and the call graph is `callgraph` as SVG, or `dot`
    #[param(inline)]
    pub format: FlameFormat,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DiffFormat {
    #[default]
    Json,
    Svg,
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct DiffFormatParams {
    #[param(inline)]
    pub format: DiffFormat,
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PartParams {
    /// A node's `id`: the budget is spent below that node, and above it come only its callers.
    /// An export holds only the stacks through it
    zoom: Option<String>,
    /// A function's whole name: show what it calls, wherever it is called; with `invert`, its callers
    root: Option<String>,
}

impl PartParams {
    /// Gives the zoom, which applies to the answer.
    fn apply(self, query: &mut TreeQuery) -> String {
        self.root.iter().filter(|root| !root.is_empty()).for_each(|root| query.root_at(root));
        self.zoom.unwrap_or_default()
    }
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct TableBesideParams {
    /// In JSON, add the table of functions
    table: bool,
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct FunctionParams {
    /// Only the rows of the function with this whole name; with `by=line`, its lines
    function: Option<String>,
}

pub fn tree_params(params: &mut Params) -> Result<TreeParams, ApiError> {
    Ok(TreeParams { selection: params.group()?, filter: params.group()?, frames: params.group()? })
}

/// The flame graph of a selection, or its export
#[utoipa::path(
    get, path = "/api/v1/flamegraph", tag = "query",
    params(SelectionParams, FilterParams, FrameParams, FlameParams, PartParams, TableBesideParams, FlameFormatParams),
    responses(
        (status = OK, description = "The graph, in the format asked for", content(
            (FlameGraph = "application/json"), (String = "image/svg+xml"), (String = "text/plain"),
            ([u8] = "application/octet-stream"),
        )),
        ApiError,
    ),
)]
pub async fn flamegraph(State(engine): State<Arc<Engine>>, mut params: Params) -> Reply {
    let (tree, flame) = (tree_params(&mut params)?, params.group::<FlameParams>()?);
    let mut query = tree.parse(flame.invert, engine.now())?;
    let zoom = params.group::<PartParams>()?.apply(&mut query);
    let TableBesideParams { table } = params.group()?;
    let FlameFormatParams { format } = params.finish()?;
    if !matches!(format, FlameFormat::Json | FlameFormat::Svg) {
        return export(&engine, query, zoom, format, flame.budget(CALL_GRAPH_NODES)).await;
    }
    let budget = flame.budget(DEFAULT_MAX_NODES);
    query.outline(budget, &zoom);
    let (merged, costs) = match table {
        true => engine.merge_with_costs(&query).await.map(|(tree, costs)| (tree, Some(costs)))?,
        false => (engine.merge(&query).await?, None),
    };
    render(move || {
        let mut graph = merged.zoomed_flame_graph(budget, &zoom)?;
        if format == FlameFormat::Svg {
            return Ok(with_notes(&merged.summary.lines(), document(SVG, graph.svg())));
        }
        if let Some(costs) = costs {
            graph.rows = Some(costs.top(false, usize::MAX)?.rows);
        }
        Ok(Json(graph).into_response())
    })
    .await
}

/// The formats that are made of whole stacks.
async fn export(
    engine: &Engine,
    mut query: TreeQuery,
    zoom: String,
    format: FlameFormat,
    call_graph_nodes: usize,
) -> Reply {
    let granularity = query.shape.granularity;
    let (mut merged, mut labelled) = if format == FlameFormat::Pprof && !granularity.is_group() {
        query.shape.granularity = Granularity::Frame;
        engine.merge_with_labels(&query).await?
    } else {
        (engine.merge(&query).await?, None)
    };
    render(move || {
        merged.keep_zoomed(&zoom, granularity == Granularity::Line, labelled.as_mut())?;
        // The zoom was taken in an inverted graph, but other tools would take its callers for callees.
        if query.shape.invert && !zoom.is_empty() && format != FlameFormat::Folded {
            merged.tree = merged.tree.inverted(MAX_TREE_NODES).ok_or_else(too_many_nodes)?;
        }
        let name = &merged.summary.type_name;
        let response = match format {
            FlameFormat::Callgraph => document(SVG, merged.call_graph_svg(call_graph_nodes)),
            FlameFormat::Dot => document(TEXT, merged.dot(call_graph_nodes)),
            FlameFormat::Pprof => {
                download(&format!("{name}.pb.gz"), merged.pprof(labelled.as_ref())?)
            }
            FlameFormat::Speedscope => {
                download(&format!("{name}.speedscope.json"), merged.speedscope()?)
            }
            _ => document(TEXT, merged.folded()?),
        };
        Ok(with_notes(&merged.summary.lines(), response))
    })
    .await
}

/// The functions that cost most, and the calls between them
#[utoipa::path(
    get, path = "/api/v1/callgraph", tag = "query",
    params(SelectionParams, FilterParams, FrameParams, FlameParams),
    responses((status = OK, description = "Nodes and edges, without a layout", body = CallGraph), ApiError),
)]
pub async fn callgraph(State(engine): State<Arc<Engine>>, mut params: Params) -> Reply {
    let (tree, flame) = (tree_params(&mut params)?, params.finish::<FlameParams>()?);
    let merged = engine.merge(&tree.parse(flame.invert, engine.now())?).await?;
    render(move || Ok(Json(merged.call_graph(flame.budget(CALL_GRAPH_NODES))).into_response()))
        .await
}

/// Each function's own and total value
#[utoipa::path(
    get, path = "/api/v1/top", tag = "query",
    params(SelectionParams, FilterParams, FrameParams, TableParams, FunctionParams),
    responses((status = OK, description = "The ranked functions", body = Top), ApiError),
)]
pub async fn top(State(engine): State<Arc<Engine>>, mut params: Params) -> Reply {
    let query = tree_params(&mut params)?.parse(false, engine.now())?;
    let (table, FunctionParams { function }) = (params.group::<TableParams>()?, params.finish()?);
    let costs = engine.costs(&query).await?;
    render(move || {
        let Some(function) = function else {
            return Ok(Json(costs.top(table.by_total(), table.rows())?).into_response());
        };
        let mut top = costs.top(table.by_total(), usize::MAX)?;
        top.rows.retain(|row| row.function == function);
        top.functions = top.rows.len();
        top.rows.truncate(table.rows());
        Ok(Json(top).into_response())
    })
    .await
}

/// Functions ranked by how much they changed from a baseline
#[utoipa::path(
    get, path = "/api/v1/diff", tag = "query",
    params(SelectionParams, BaseParams, FilterParams, FrameParams, TableParams),
    responses((status = OK, description = "The ranked changes", body = Diff), ApiError),
)]
pub async fn diff(State(engine): State<Arc<Engine>>, mut params: Params) -> Reply {
    let query = tree_params(&mut params)?.parse_diff(&params.group()?, false, engine.now())?;
    let table: TableParams = params.finish()?;
    let comparison = engine.compare_costs(&query).await?;
    render(move || Ok(Json(comparison.table(table.by_total(), table.rows())?).into_response()))
        .await
}

/// One flame graph of a selection and its baseline
#[utoipa::path(
    get, path = "/api/v1/diff-flamegraph", tag = "query",
    params(SelectionParams, BaseParams, FilterParams, FrameParams, FlameParams, PartParams, TableBesideParams, DiffFormatParams),
    responses(
        (status = OK, description = "The graph, in the format asked for", content((DiffFlameGraph = "application/json"), (String = "image/svg+xml"))),
        ApiError,
    ),
)]
pub async fn diff_flamegraph(State(engine): State<Arc<Engine>>, mut params: Params) -> Reply {
    let flame: FlameParams = params.group()?;
    let mut query =
        tree_params(&mut params)?.parse_diff(&params.group()?, flame.invert, engine.now())?;
    let zoom = params.group::<PartParams>()?.apply(&mut query.current);
    let TableBesideParams { table } = params.group()?;
    let DiffFormatParams { format } = params.finish()?;
    query.current.outline(flame.budget(DEFAULT_MAX_NODES), &zoom);
    let (comparison, beside) = match table {
        true => engine
            .compare_with_costs(&query)
            .await
            .map(|all| (all.graph, Some((all.costs, all.causes))))?,
        false => (engine.compare(&query).await?, None),
    };
    render(move || {
        let mut graph = comparison.zoomed_flame_graph(flame.budget(DEFAULT_MAX_NODES), &zoom)?;
        if let Some((costs, causes)) = beside {
            (graph.rows, graph.causes) = (Some(costs.table(false, usize::MAX)?.rows), Some(causes));
        }
        Ok(match format {
            DiffFormat::Json => Json(graph).into_response(),
            DiffFormat::Svg => {
                with_notes(&graph.summary.lines_against(&graph.base), document(SVG, graph.svg()))
            }
        })
    })
    .await
}

/// Values over time
#[utoipa::path(
    get, path = "/api/v1/series", tag = "query",
    params(SelectionParams, FilterParams, SeriesParams),
    responses((status = OK, description = "A series per group", body = TimeSeries), ApiError),
)]
pub async fn series(
    State(engine): State<Arc<Engine>>,
    mut params: Params,
) -> Reply<Json<TimeSeries>> {
    let (selection, filter) = (params.group()?, params.group()?);
    let query = params.finish::<SeriesParams>()?.parse(&selection, &filter, engine.now())?;
    Ok(Json(engine.series(&query).await?))
}
