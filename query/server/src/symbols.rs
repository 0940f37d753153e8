//! The stored symbols, and the code that still has no names.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use flamelake_api::params::{SelectionParams, TreeParams};
use flamelake_api::query::Granularity;
use flamelake_api::symbols::SymbolList;
use flamelake_engine::Engine;
use flamelake_http::{ApiError, Params};
use flamelake_model::Address;
use flamelake_model::symbols::Richness;
use flamelake_render::Summary;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::reply::Reply;

const BINARIES_LISTED: usize = 100;

/// The stored symbols
#[utoipa::path(
    get, path = "/api/v1/symbols", tag = "symbols",
    responses((status = OK, description = "One entry for each binary", body = SymbolList), ApiError),
)]
pub async fn symbols(State(engine): State<Arc<Engine>>, params: Params) -> Reply<Json<SymbolList>> {
    params.refuse_others()?;
    let symbols = engine.symbols().await?.iter().rev().map(|meta| meta.describe()).collect();
    Ok(Json(SymbolList { symbols }))
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct UnnamedCode {
    pub summary: Summary,
    /// The costliest first.
    pub binaries: Vec<UnnamedBinary>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct UnnamedBinary {
    /// Empty if the profiles do not say. So is `build_id`.
    pub path: String,
    pub build_id: String,
    /// The share of the selection in its unnamed frames themselves: 1 is everything.
    pub self_share: f64,
    /// The share in stacks that have any of them.
    pub total_share: f64,
    /// How to name them, for a person.
    pub advice: String,
}

fn advice(address: &Address, stored: Option<Richness>) -> &'static str {
    match stored {
        _ if address.binary.is_empty() && address.build_id.is_empty() => {
            "It is in no file. A runtime that compiles as it runs must write a perf map."
        }
        _ if address.build_id.is_empty() => {
            "Its profiler gave no build id, so no upload can name it. Record it with flamelake record."
        }
        None => "Upload this build of it, or its debug file.",
        Some(Richness::Exports) => {
            "It is stripped. Upload its debug file, or the unstripped build."
        }
        Some(_) => "Its symbols are stored, and do not cover these addresses.",
    }
}

/// The binaries with the most code that has no name
#[utoipa::path(
    get, path = "/api/v1/unnamed", tag = "symbols", params(SelectionParams),
    responses((status = OK, description = "Each with its share, and how to name it", body = UnnamedCode), ApiError),
)]
pub async fn unnamed(
    State(engine): State<Arc<Engine>>,
    params: Params,
) -> Reply<Json<UnnamedCode>> {
    let tree = TreeParams { selection: params.finish()?, ..TreeParams::default() };
    let mut query = tree.parse(false, engine.now())?;
    query.shape.granularity = Granularity::UnnamedBuild;
    let (costs, symbols) = futures::try_join!(engine.costs(&query), engine.symbols())?;
    let mut binaries = Vec::new();
    for (frame, cost) in costs.frames.iter().zip(&costs.costs) {
        let Some(address) = &frame.function.address else { continue };
        let share = |value: i128| value.unsigned_abs() as f64 / costs.size.max(1) as f64;
        let stored = symbols.of_build(&address.build_id).map(|meta| meta.richness);
        binaries.push(UnnamedBinary {
            path: address.binary.clone(),
            build_id: address.build_id.clone(),
            self_share: share(cost.own),
            total_share: share(cost.total),
            advice: advice(address, stored).to_owned(),
        });
    }
    binaries.sort_by(|a, b| {
        b.self_share.total_cmp(&a.self_share).then(b.total_share.total_cmp(&a.total_share))
    });
    binaries.truncate(BINARIES_LISTED);
    Ok(Json(UnnamedCode { summary: costs.summary, binaries }))
}
