//! `/pyroscope/render` and `/pyroscope/render-diff`: the same graphs, for a URL and in plain JSON.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use flamelake_api::QueryError;
use flamelake_engine::Engine;
use flamelake_formats::pyroscope::TypeId;
use flamelake_formats::pyroscope::reply::{FlameGraph, Level};
use flamelake_formats::pyroscope::request::{Diff, FORMAT_DOT, MergeStacktraces};
use flamelake_http::Params;
use flamelake_model::UnixNanos;
use flamelake_model::measure::{COUNT, CPU};
use serde::Deserialize;
use serde_json::{Value, json};

use super::selection::invalid;
use super::{Call, graphs};
use crate::reply::{Reply, TEXT, document};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Asked {
    query: String,
    from: String,
    until: String,
    left_query: String,
    left_from: String,
    left_until: String,
    right_query: String,
    right_from: String,
    right_until: String,
    format: String,
    #[serde(alias = "max-nodes")]
    max_nodes: Option<i64>,
}

impl Asked {
    /// `query` is a type ID and a selector. A time that is not given leaves that end open.
    fn side(
        &self,
        [query, from, until]: [&str; 3],
        now: UnixNanos,
    ) -> Result<MergeStacktraces, QueryError> {
        let (id, selector) = query.split_at(query.find('{').unwrap_or(query.len()));
        let time = |text: &str| match text {
            "" => Ok(0),
            text => UnixNanos::parse(text, now).map(UnixNanos::millis),
        };
        Ok(MergeStacktraces {
            profile_type_id: id.to_owned(),
            label_selector: selector.to_owned(),
            start: time(from)?,
            end: time(until)?,
            max_nodes: self.max_nodes.unwrap_or(0),
            ..MergeStacktraces::default()
        })
    }
}

fn flamebearer(graph: FlameGraph, id: &TypeId, format: &str) -> Value {
    // Readers take `samples` for time, so a count must go by another word.
    let (units, sample_rate) = match (id.type_name().as_str(), id.unit()) {
        (CPU, _) => ("samples".to_owned(), 1_000_000_000),
        (_, unit) if unit == COUNT => ("objects".to_owned(), 100),
        (_, unit) => (unit, 100),
    };
    let levels: Vec<Vec<i64>> = graph.levels.into_iter().map(|level| level.values).collect();
    json!({
        "version": 1,
        "flamebearer": { "names": graph.names, "levels": levels, "numTicks": graph.total, "maxSelf": graph.max_self },
        "metadata": { "format": format, "spyName": "", "sampleRate": sample_rate, "units": units, "name": id.0[1] },
    })
}

pub async fn single(
    State(engine): State<Arc<Engine>>,
    headers: HeaderMap,
    params: Params,
) -> Reply {
    let asked: Asked = params.leniently()?;
    let mut side = asked.side([&asked.query, &asked.from, &asked.until], engine.now())?;
    let id: TypeId = side.profile_type_id.parse().map_err(invalid)?;
    side.format = match asked.format.as_str() {
        "" | "json" => 0,
        "dot" => FORMAT_DOT,
        _ => return Err(invalid("the formats are json and dot").into()),
    };
    let reply = graphs::stacktraces(Call::new(engine, &headers)?, side).await?;
    if asked.format == "dot" {
        return Ok(document(TEXT, reply.dot));
    }
    let graph = reply.flamegraph.unwrap_or_else(|| FlameGraph {
        names: vec!["total".to_owned()],
        levels: vec![Level { values: vec![0; 4] }],
        ..FlameGraph::default()
    });
    Ok(Json(flamebearer(graph, &id, "single")).into_response())
}

pub async fn double(
    State(engine): State<Arc<Engine>>,
    headers: HeaderMap,
    params: Params,
) -> Reply<Json<Value>> {
    let (asked, now) = (params.leniently::<Asked>()?, engine.now());
    let left = asked.side([&asked.left_query, &asked.left_from, &asked.left_until], now)?;
    let right = asked.side([&asked.right_query, &asked.right_from, &asked.right_until], now)?;
    let id: TypeId = left.profile_type_id.parse().map_err(invalid)?;
    let sides = Diff { left: Some(left), right: Some(right) };
    let graph =
        graphs::diff(Call::new(engine, &headers)?, sides).await?.flamegraph.unwrap_or_default();
    let ticks = (graph.left_ticks.into(), graph.right_ticks.into());
    let mut reply = flamebearer(graph, &id, "double");
    (reply["leftTicks"], reply["rightTicks"]) = ticks;
    Ok(Json(reply))
}
