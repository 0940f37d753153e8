//! Each tool's answer, as rows of text.

use std::cmp::Reverse;

use flamelake_analysis::Findings;
use flamelake_api::Question;
use flamelake_api::status::Status;
use flamelake_api::watch::{DeployList, FindingList, FindingStatus, Overview, ResourceUse};
use flamelake_model::measure::BYTES;
use flamelake_model::watch::Evidence;
use flamelake_render::{Diff, FlameGraph, Summary, Top, units};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::Api;
use crate::arguments::Arguments;
use crate::page::Page;
use crate::tools::Tool;

type Answer = Result<Page, String>;

pub(crate) async fn of(tool: Tool, api: &dyn Api, arguments: &Arguments) -> Answer {
    match tool {
        Tool::Services => services(api).await,
        Tool::Top => top(api, arguments).await,
        Tool::Callers => neighbours(api, arguments, true).await,
        Tool::Callees => neighbours(api, arguments, false).await,
        Tool::Lines => lines(api, arguments).await,
        Tool::Diff => diff(api, arguments).await,
        Tool::Findings => findings(api, arguments).await,
        Tool::Investigate => investigate(api, arguments).await,
        Tool::Sql => sql(api, arguments).await,
    }
}

fn parse<T: DeserializeOwned>(reply: &[u8]) -> Result<T, String> {
    serde_json::from_slice(reply)
        .map_err(|error| format!("the server's reply cannot be read: {error}"))
}

async fn get<T: DeserializeOwned>(api: &dyn Api, route: &str, query: &str) -> Result<T, String> {
    parse(&api.call(route, query, None).await?)
}

fn page(mut heading: Vec<String>, columns: &str, rows: impl Iterator<Item = String>) -> Page {
    heading.push(columns.to_owned());
    Page { heading, rows: rows.collect(), unfetched: 0 }
}

fn place(function: &str, file: Option<&str>, line: Option<i64>) -> String {
    match (file, line) {
        (Some(file), Some(line)) => format!("{function} at {file}:{line}"),
        _ => function.to_owned(),
    }
}

fn unknown_function(function: &str, summary: &Summary) -> String {
    let hint = format!(
        "No stack has a function with the whole name {function:?}. Find its name with top and focus."
    );
    [summary.lines(), vec![hint]].concat().join(" ")
}

async fn services(api: &dyn Api) -> Answer {
    let mut status: Status = get(api, "status", "").await?;
    let overview: Overview = get(api, "overview", "from=1h").await?;
    let rank = |name: &str| overview.services.iter().position(|one| one.service == name);
    status.services.sort_by_cached_key(|one| rank(&one.service).unwrap_or(usize::MAX));
    let rows = status.services.iter().map(|one| {
        let own = rank(&one.service).map(|at| &overview.services[at]);
        let show = |figure: Option<&ResourceUse>, unit| {
            figure.map_or("-".to_owned(), |it| units::rate(it.average, unit))
        };
        format!(
            "{} | {} | {} | {} | {}",
            one.service,
            show(own.and_then(|own| own.cores.as_ref()), "cores"),
            show(own.and_then(|own| own.memory.as_ref()), BYTES),
            Vec::from_iter(one.types.iter().map(String::as_str)).join(" "),
            units::span(
                one.history_from.map_or(one.oldest, |from| from.min(one.oldest)),
                one.newest
            ),
        )
    });
    Ok(page(Vec::new(), "service | CPU in the last hour | heap in use | types | profiles", rows))
}

async fn top(api: &dyn Api, arguments: &Arguments) -> Answer {
    let Top { summary, functions, rows } =
        get(api, "top", &arguments.query("", &[("limit", &arguments.row_limit())])).await?;
    let lines = rows.iter().map(|row| {
        let [own, total] = [(row.own, row.self_share), (row.total, row.total_share)]
            .map(|(value, share)| format!("{} {}", summary.cost(value), units::percent(share)));
        format!("{own} | {total} | {}", place(&row.function, row.file.as_deref(), row.line))
    });
    Ok(Page {
        unfetched: functions - rows.len(),
        ..page(summary.lines(), "self | total | function", lines)
    })
}

async fn neighbours(api: &dyn Api, arguments: &Arguments, are_callers: bool) -> Answer {
    let function = arguments.get("function");
    let query =
        arguments.query("function", &[("root", function), ("invert", &are_callers.to_string())]);
    let FlameGraph { summary, mut nodes, .. } = get(api, "flamegraph", &query).await?;
    let Some(own) = nodes.iter().find(|node| node.level == 1).cloned() else {
        return Err(unknown_function(function, &summary));
    };
    nodes.retain(|node| node.level == 2);
    nodes.sort_by_key(|node| Reverse(node.total));
    let row = |value: i64, name: &str| {
        format!(
            "{} | {} | {name}",
            summary.cost(value),
            units::percent(value as f64 / own.total as f64)
        )
    };
    let rest = (own.own != 0)
        .then(|| row(own.own, if are_callers { "(no caller)" } else { "(its own code)" }));
    let rows = rest.into_iter().chain(nodes.iter().map(|node| row(node.total, &node.name)));
    let heading = [vec![format!("The stacks through {function}:")], summary.lines()].concat();
    Ok(page(
        heading,
        &format!("cost | share of its total | {}", if are_callers { "caller" } else { "callee" }),
        rows,
    ))
}

/// Only what is shown of the route's reply.
#[derive(Deserialize)]
struct FunctionSource {
    summary: Summary,
    files: Vec<SourceFile>,
}

#[derive(Deserialize)]
struct SourceFile {
    path: String,
    note: String,
    lines: Vec<SourceLine>,
}

#[derive(Deserialize)]
struct SourceLine {
    number: i64,
    text: Option<String>,
    #[serde(rename = "self")]
    own: i64,
    total: i64,
}

async fn lines(api: &dyn Api, arguments: &Arguments) -> Answer {
    let FunctionSource { summary, files } = get(api, "source", &arguments.query("", &[])).await?;
    if files.is_empty() {
        return Err(unknown_function(arguments.get("function"), &summary)
            + " Or its profiles have no lines.");
    }
    let mut rows = Vec::new();
    for SourceFile { path, note, lines } in &files {
        rows.push(format!("{path}: {note}"));
        for SourceLine { number, text, own, total } in lines {
            let [own, total] = [own, total].map(|value| summary.cost(*value));
            rows.push(format!(
                "{number} | {own} | {total} | {}",
                text.as_deref().unwrap_or_default()
            ));
        }
    }
    Ok(page(summary.lines(), "line | self | total | code", rows.into_iter()))
}

async fn diff(api: &dyn Api, arguments: &Arguments) -> Answer {
    let query = arguments.query("", &[("limit", &arguments.row_limit())]);
    let Diff { base, summary, basis, functions, rows } = get(api, "diff", &query).await?;
    let lines = rows.iter().map(|row| {
        let [own, total] =
            [row.self_change, row.total_change].map(|change| units::change(change, &basis.unit));
        let now = units::rate(row.total as f64 * basis.factor, &basis.unit);
        format!("{own} | {total} | {now} | {}", place(&row.function, row.file.as_deref(), row.line))
    });
    let page = page(
        summary.lines_against(&base),
        "self change | total change | total now | function",
        lines,
    );
    Ok(Page { unfetched: functions.saturating_sub(rows.len()), ..page })
}

async fn findings(api: &dyn Api, arguments: &Arguments) -> Answer {
    let query = arguments.query("", &[]);
    let FindingList { mut findings } = get(api, "findings", &query).await?;
    let DeployList { deploys } = get(api, "deploys", &query).await?;
    let side = |prefix, Evidence { select, from, to }: &Evidence| {
        format!(
            "{prefix}select={select} {prefix}from={} {prefix}to={}",
            units::time(*from),
            units::time(*to)
        )
    };
    let row = |FindingStatus { state, finding, .. }: FindingStatus| {
        let symptom = finding.symptom;
        let sides = format!(
            "type={} {} {}",
            symptom.type_name,
            side("", &symptom.after),
            side("base_", &symptom.before)
        );
        format!(
            "{} {} | {} | {} | {sides}",
            state.as_str(),
            symptom.kind.as_str(),
            units::time(symptom.began),
            symptom.summary
        )
    };
    let resolved: Vec<_> = findings.extract_if(.., |one| one.finding.resolved.is_some()).collect();
    let verdicts =
        deploys.iter().map(|one| format!("verdict | {} | {}", units::time(one.time), one.summary));
    let rows = findings.into_iter().map(row).chain(verdicts).chain(resolved.into_iter().map(row));
    Ok(page(Vec::new(), "what | since | summary | the arguments of diff that show it", rows))
}

async fn investigate(api: &dyn Api, arguments: &Arguments) -> Answer {
    let mut questions =
        [Question::Changes, Question::Onsets, Question::Leaks, Question::Outliers].into_iter();
    let question = questions.find(|one| one.name() == arguments.get("question"));
    let question = question.ok_or("question is changes, onsets, leaks or outliers")?;
    let Findings { summary, base, answer, .. } =
        get(api, question.name(), &arguments.query("question", &[])).await?;
    let rows = answer.findings.iter().map(|one| {
        let [change, low, high] =
            [one.size.change, one.size.low, one.size.high].map(|value| one.change_text(value));
        let (since, instance) = (
            one.time.map(units::time).unwrap_or_default(),
            one.instance.as_deref().unwrap_or_default(),
        );
        let function = one.function.as_deref().unwrap_or("(the total)");
        format!(
            "{change} ({low} to {high}) | {} | {since} | {instance} | {function} | {}",
            units::percent(one.share),
            one.note
        )
    });
    let context = base.map_or_else(|| summary.lines(), |base| summary.lines_against(&base));
    Ok(page(
        [vec![answer.verdict.clone()], context].concat(),
        "change (interval) | of total | since | instance | function | note",
        rows,
    ))
}

#[derive(Deserialize)]
struct Grid {
    columns: Vec<Column>,
    rows: Vec<Vec<Option<String>>>,
}

#[derive(Deserialize)]
struct Column {
    name: String,
}

async fn sql(api: &dyn Api, arguments: &Arguments) -> Answer {
    let Grid { columns, rows } =
        parse(&api.call("sql", "format=grid", Some(arguments.get("query").to_owned())).await?)?;
    let row = |cells: &Vec<Option<String>>| {
        Vec::from_iter(
            cells.iter().map(|cell| cell.as_deref().unwrap_or("NULL").replace('\n', "\\n")),
        )
        .join(" | ")
    };
    let names = Vec::from_iter(columns.into_iter().map(|column| column.name));
    Ok(page(Vec::new(), &names.join(" | "), rows.iter().map(row)))
}
