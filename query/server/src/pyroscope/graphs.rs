//! Merged stacks: as a flame graph, a diff, a call graph or pprof.

use flamelake_api::QueryError;
use flamelake_api::params::DEFAULT_MAX_NODES;
use flamelake_api::query::{DiffQuery, Granularity, Per, Shape, TreeQuery};
use flamelake_formats::pprof::{self, proto};
use flamelake_formats::pyroscope::reply::{self, FlameGraph, Pprof};
use flamelake_formats::pyroscope::request::{
    Diff, FORMAT_DOT, FORMAT_PPROF, MergeProfile, MergeSpanProfile, MergeStacktraces,
};
use flamelake_model::labels::{PROFILE_ID, SPAN_ID, TRACE_ID};
use flamelake_render::Merged;
use flamelake_render::levels::levels;
use flamelake_store::blocking;

use super::Call;
use super::selection::{Matchers, invalid, stacks, window};
use crate::reply::Reply;
use crate::trees::CALL_GRAPH_NODES;

fn query(call: &Call, asked: &MergeStacktraces) -> Result<TreeQuery, QueryError> {
    let mut matchers =
        Matchers::of_type(&asked.profile_type_id, &asked.label_selector, &call.tenants)?;
    matchers.keep_ids(PROFILE_ID, &asked.profile_id_selector, 32)?;
    matchers.keep_ids(TRACE_ID, &asked.trace_id_selector, 32)?;
    matchers.keep_ids(SPAN_ID, &asked.span_selector, 16)?;
    // Drilldown fails on a location that has no function.
    let granularity =
        if asked.format == FORMAT_PPROF { Granularity::NamedFrame } else { Granularity::Function };
    Ok(TreeQuery {
        selection: matchers.selection(window(asked.start, asked.end)?),
        filter: stacks(asked.stack_trace_selector.as_ref())?,
        shape: Shape { granularity, ..Shape::default() },
    })
}

/// Zero asks for the usual number, and less for all.
fn budget(max_nodes: i64, usual: usize) -> usize {
    if max_nodes == 0 { usual } else { usize::try_from(max_nodes).unwrap_or(usize::MAX) }
}

fn message(mut merged: Merged, asked: &MergeStacktraces) -> Result<proto::Profile, QueryError> {
    let pgo = asked.stack_trace_selector.as_ref().and_then(|selector| selector.go_pgo.as_ref());
    if let Some(calls @ 1..) = pgo.map(|pgo| pgo.keep_locations) {
        merged.tree = merged.tree.leaf_ends(calls as usize);
    }
    Ok(pprof::message(&merged.profile()?, merged.summary.oldest, &merged.summary.lines()))
}

pub async fn stacktraces(call: Call, asked: MergeStacktraces) -> Reply<reply::Merged> {
    if ![0, 1, FORMAT_DOT, FORMAT_PPROF].contains(&asked.format) {
        return Err(
            invalid("the formats are FLAMEGRAPH, DOT and PPROF; TREE is Pyroscope's own").into()
        );
    }
    let (mut query, max_nodes) =
        (query(&call, &asked)?, budget(asked.max_nodes, DEFAULT_MAX_NODES));
    if ![FORMAT_DOT, FORMAT_PPROF].contains(&asked.format) {
        query.outline(max_nodes, "");
    }
    let merged = call.engine.merge(&query).await?;
    blocking(move || {
        let mut reply = reply::Merged::default();
        match asked.format {
            FORMAT_PPROF => reply.pprof = Some(Pprof { profile: Some(message(merged, &asked)?) }),
            _ if merged.summary.total.is_none() => {}
            FORMAT_DOT => reply.dot = merged.dot(budget(asked.max_nodes, CALL_GRAPH_NODES)),
            _ => {
                let graph = merged.flame_graph(max_nodes);
                reply.flamegraph =
                    Some(levels(&graph.map_err(QueryError::from)?.nodes).map_err(invalid)?);
            }
        }
        Ok(reply)
    })
    .await
}

pub async fn spans(call: Call, asked: MergeSpanProfile) -> Reply<reply::Merged> {
    let MergeSpanProfile {
        profile_type_id,
        label_selector,
        span_selector,
        start,
        end,
        max_nodes,
        format,
    } = asked;
    let rest = MergeStacktraces { start, end, max_nodes, format, ..MergeStacktraces::default() };
    stacktraces(call, MergeStacktraces { profile_type_id, label_selector, span_selector, ..rest })
        .await
}

pub async fn profile(call: Call, asked: MergeProfile) -> Reply<proto::Profile> {
    let asked = MergeStacktraces {
        profile_type_id: asked.profile_type_id,
        label_selector: asked.label_selector,
        start: asked.start,
        end: asked.end,
        format: FORMAT_PPROF,
        stack_trace_selector: asked.stack_trace_selector,
        profile_id_selector: asked.profile_id_selector,
        trace_id_selector: asked.trace_id_selector,
        ..MergeStacktraces::default()
    };
    Ok(stacktraces(call, asked).await?.pprof.and_then(|pprof| pprof.profile).unwrap_or_default())
}

pub async fn diff(call: Call, Diff { left, right }: Diff) -> Reply<reply::Merged> {
    let (left, right) =
        left.zip(right).ok_or_else(|| invalid("a diff needs a left and a right"))?;
    let max_nodes = budget(left.max_nodes.max(right.max_nodes), DEFAULT_MAX_NODES);
    let [left, right] =
        [left, right].map(|side| query(&call, &MergeStacktraces { format: 0, ..side }));
    let (left, mut right) = (left?, right?);
    if (&left.selection.type_name, &left.filter.prefix)
        != (&right.selection.type_name, &right.filter.prefix)
    {
        return Err(invalid("the two sides of a diff must have one type and call site").into());
    }
    right.outline(max_nodes, "");
    let query = DiffQuery { current: right, base: left.selection, absolute: true, per: Per::Total };
    let mut comparison = call.engine.compare(&query).await?;
    // The protocol has no way to say that a side is missing, but by zeros.
    for side in [&mut comparison.base, &mut comparison.current] {
        side.summary.total.get_or_insert(0);
    }
    let draw = move || -> Result<FlameGraph, QueryError> {
        levels(&comparison.flame_graph(max_nodes)?.nodes).map_err(invalid)
    };
    Ok(reply::Merged { flamegraph: Some(blocking(draw).await?), ..reply::Merged::default() })
}
