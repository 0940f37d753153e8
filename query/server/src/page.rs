//! The page at `/`: a form, and the flame graph that it selects.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use flamelake_engine::params::{DEFAULT_MAX_NODES, FilterParams, SelectionParams, TreeParams};
use flamelake_engine::{Engine, QueryError, Status};
use flamelake_http::Params;
use flamelake_render::{escape, units};
use flamelake_schemas::measure::CPU;
use flamelake_schemas::selector::quote;
use url::form_urlencoded;

use crate::reply::{Reply, document};

const OPENING_WINDOW: Duration = Duration::from_secs(3600);
const STYLE: &str = "body{font:14px sans-serif;margin:16px}h1{font-size:20px;margin:0 0 12px}p{margin:8px 0}\
                     label{margin-right:8px}svg{max-width:100%;height:auto}.error{color:#a00;white-space:pre-wrap}";

pub async fn page(State(engine): State<Arc<Engine>>, mut params: Params) -> Reply {
    let (mut selection, filter): (SelectionParams, FilterParams) =
        (params.group()?, params.finish()?);
    let status = engine.status().await?;
    if selection.type_name.is_none() && selection.select.is_none() {
        selection = opening_selection(&status).unwrap_or(selection);
    }
    let mut html = format!(
        "<!doctype html><html lang=en><meta charset=utf-8><title>Flamelake</title><style>{STYLE}</style><h1>Flamelake</h1>"
    );
    if status.profiles == 0 {
        html += "<meta http-equiv=refresh content=2><p>Waiting for the first profile. This page reloads by itself.";
    }
    html += &links(&status);
    html += &form(&selection, &filter);
    match picture(&engine, TreeParams { selection, filter, ..TreeParams::default() }).await {
        Ok(svg) => html += &svg,
        Err(error) => html += &format!("<p class=error>{}", escape(&error.to_string())),
    }
    Ok(document("text/html; charset=utf-8", html))
}

async fn picture(engine: &Engine, params: TreeParams) -> Result<String, QueryError> {
    let merged = engine.merge(&params.parse(false, engine.now())?).await?;
    Ok(merged.flame_graph(DEFAULT_MAX_NODES)?.svg())
}

/// The last hour of the service that was heard from last.
fn opening_selection(status: &Status) -> Option<SelectionParams> {
    let service = status
        .services
        .iter()
        .max_by_key(|service| (service.types.contains(CPU), service.newest))?;
    Some(SelectionParams {
        type_name: service.types.get(CPU).or(service.types.first()).cloned(),
        select: Some(format!("{{service={}}}", quote(&service.service))),
        from: Some(units::time(service.newest - OPENING_WINDOW)),
        to: None,
    })
}

fn links(status: &Status) -> String {
    let mut html = String::new();
    for service in &status.services {
        let _ = write!(html, "<p><b>{}</b>", escape(&service.service));
        for type_name in &service.types {
            let query = form_urlencoded::Serializer::new(String::new())
                .append_pair("type", type_name)
                .append_pair("select", &format!("{{service={}}}", quote(&service.service)))
                .finish();
            let _ = write!(html, " <a href=\"?{}\">{}</a>", escape(&query), escape(type_name));
        }
    }
    html
}

fn form(selection: &SelectionParams, filter: &FilterParams) -> String {
    let fields = [
        ("type", selection.type_name.as_ref(), 12),
        ("select", selection.select.as_ref(), 30),
        ("from", selection.from.as_ref(), 20),
        ("to", selection.to.as_ref(), 20),
        ("focus", filter.focus.first(), 18),
    ];
    let inputs = fields.map(|(name, value, size)| {
        let value = escape(value.map_or("", String::as_str));
        format!("<label>{name} <input name={name} size={size} value=\"{value}\"></label>")
    });
    format!("<form><p>{}<button>Show</button></form>", inputs.concat())
}
