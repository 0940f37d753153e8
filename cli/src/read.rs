//! The commands that ask a question and print its answer.

use std::io::Read;
use std::process::ExitCode;

use anyhow::{bail, ensure};
use flamelake_api::params::{TableParams, TreeParams};
use flamelake_model::selector::quote;
use flamelake_render::text::{diff_table, top_table};
use flamelake_render::{Diff, FlameGraph, Top};
use flamelake_server::{
    DiffFormat, DiffFormatParams, FlameFormat, FlameFormatParams, SqlFormat, SqlParams,
};
use flamelake_store::{DUCKDB_VIEWS, Location};

use crate::args::{
    DiffArgs, DiffOutput, FindingsFormat, FlamegraphArgs, ReportFormat, RowsFormat, ServerOrStore,
    SqlArgs, StatusArgs, StoreArg, TABLE_ROWS, TopArgs,
};
use crate::client::{Answer, Client, Route};
use crate::findings;
use crate::output::{extension, file_if_terminal, json_line, print, remark, spinner, write};
use crate::report::{csv_of, extent, sql_table, status_text};

async fn ask(source: ServerOrStore, route: Route) -> anyhow::Result<Answer> {
    let client = Client::open(source).await?;
    let _progress = spinner("Querying");
    client.get(route).await
}

fn tree_route(name: &str, tree: &TreeParams) -> anyhow::Result<Route> {
    Route::new(name).with(&tree.selection)?.with(&tree.filter)?.with(&tree.frames)
}

fn limited(table: TableParams, for_people: bool) -> TableParams {
    TableParams { limit: table.limit.or(for_people.then_some(TABLE_ROWS)), ..table }
}

pub async fn flamegraph(
    FlamegraphArgs { tree, flame, format, output, source }: FlamegraphArgs,
) -> anyhow::Result<()> {
    let format = format.unwrap_or(match extension(output.as_deref()) {
        "folded" | "collapsed" | "txt" => FlameFormat::Folded,
        "gz" | "pb" | "pprof" | "pgo" => FlameFormat::Pprof,
        "json"
            if output
                .as_ref()
                .is_some_and(|path| path.to_string_lossy().ends_with(".speedscope.json")) =>
        {
            FlameFormat::Speedscope
        }
        "json" => FlameFormat::Json,
        "dot" | "gv" => FlameFormat::Dot,
        _ => FlameFormat::Svg,
    });
    let answer = ask(
        source,
        tree_route("flamegraph", &tree)?.with(&flame)?.with(&FlameFormatParams { format })?,
    )
    .await?;
    if format == FlameFormat::Json {
        remark(&answer.json::<FlameGraph>()?.summary.notes);
        return write(output.as_deref(), json_line(&answer.body));
    }
    remark(&answer.notes());
    let output = match format {
        FlameFormat::Svg => file_if_terminal(output, "flamegraph", "svg"),
        FlameFormat::Callgraph => file_if_terminal(output, "callgraph", "svg"),
        FlameFormat::Speedscope => file_if_terminal(output, "profile", "speedscope.json"),
        FlameFormat::Pprof => file_if_terminal(output, "profile", "pb.gz"),
        _ => output,
    };
    write(output.as_deref(), answer.body)
}

pub async fn top(TopArgs { tree, table: params, format, source }: TopArgs) -> anyhow::Result<()> {
    let answer =
        ask(source, tree_route("top", &tree)?.with(&limited(params, format == RowsFormat::Table))?)
            .await?;
    let top: Top = answer.json()?;
    if format == RowsFormat::Table && !top.rows.is_empty() {
        return print(top_table(&top));
    }
    remark(&if top.rows.is_empty() { top.summary.lines() } else { top.summary.notes.clone() });
    let columns = [
        "function",
        "self",
        "total",
        "self_share",
        "total_share",
        "self_rate",
        "total_rate",
        "file",
        "line",
    ];
    match format {
        RowsFormat::Table => Ok(()),
        RowsFormat::Csv => print(csv_of(&columns, &top.rows)?),
        RowsFormat::Json => print(json_line(&answer.body)),
    }
}

pub async fn diff(mut args: DiffArgs) -> anyhow::Result<ExitCode> {
    let files = std::mem::take(&mut args.files)
        .take_over(&mut args.tree.selection, &mut args.base, &mut args.source)
        .await?;
    if args.gate.fail_over.is_none() {
        return plain_diff(args).await.map(|()| ExitCode::SUCCESS);
    }
    let DiffArgs { tree, base, gate, format, output, source, .. } = args;
    ensure!(tree.frames.by.is_none(), "--fail-over compares functions, and does not take --by");
    let format = match format {
        None | Some(DiffOutput::Markdown) => FindingsFormat::Markdown,
        Some(DiffOutput::Table) => FindingsFormat::Table,
        Some(DiffOutput::Csv) => FindingsFormat::Csv,
        Some(DiffOutput::Json) => FindingsFormat::Json,
        Some(DiffOutput::Svg) => bail!("--fail-over gives markdown, table, csv or json"),
    };
    let benchmarks = files.as_ref().map_or(&[][..], |files| &files.benchmarks);
    let each = benchmarks.iter().map(Some).chain(benchmarks.is_empty().then_some(None));
    let mut routes = Vec::new();
    for benchmark in each {
        let (mut selection, mut base) = (tree.selection.clone(), base.clone());
        for select in [&mut selection.select, &mut base.base_select].into_iter().flatten() {
            select.extend(benchmark.map(|name| format!(",benchmark={}", quote(name))));
        }
        let route = Route::new("gate").with(&selection)?.with(&tree.filter)?.with(&tree.frames)?;
        routes.push((benchmark.cloned(), route.with(&base)?.with(&gate)?));
    }
    findings::gate(source, routes, format, output.as_deref()).await
}

async fn plain_diff(
    DiffArgs { tree, base, table: params, flame, format, output, source, .. }: DiffArgs,
) -> anyhow::Result<()> {
    ensure!(
        format != Some(DiffOutput::Markdown),
        "markdown is for --fail-over, and for flamelake changes"
    );
    let format = format.unwrap_or(match extension(output.as_deref()) {
        "svg" => DiffOutput::Svg,
        "json" => DiffOutput::Json,
        "csv" => DiffOutput::Csv,
        _ => DiffOutput::Table,
    });
    if format == DiffOutput::Svg {
        let route = tree_route("diff-flamegraph", &tree)?.with(&base)?.with(&flame)?;
        let answer =
            ask(source, route.with(&DiffFormatParams { format: DiffFormat::Svg })?).await?;
        remark(&answer.notes());
        return write(file_if_terminal(output, "diff", "svg").as_deref(), answer.body);
    }
    let params = limited(params, format == DiffOutput::Table);
    let answer = ask(source, tree_route("diff", &tree)?.with(&base)?.with(&params)?).await?;
    let diff: Diff = answer.json()?;
    if format == DiffOutput::Table && !diff.rows.is_empty() {
        return write(output.as_deref(), diff_table(&diff));
    }
    remark(&diff.summary.lines_against(&diff.base));
    let columns = [
        "function",
        "self_change",
        "total_change",
        "base_self",
        "self",
        "base_total",
        "total",
        "file",
        "line",
    ];
    match format {
        DiffOutput::Table | DiffOutput::Svg | DiffOutput::Markdown => Ok(()),
        DiffOutput::Csv => write(output.as_deref(), csv_of(&columns, &diff.rows)?),
        DiffOutput::Json => write(output.as_deref(), json_line(&answer.body)),
    }
}

pub async fn sql(SqlArgs { mut statement, format, source }: SqlArgs) -> anyhow::Result<()> {
    if statement == "-" {
        statement.clear();
        std::io::stdin().read_to_string(&mut statement)?;
    }
    let wire = match format {
        RowsFormat::Table => SqlFormat::Arrow,
        RowsFormat::Csv => SqlFormat::Csv,
        RowsFormat::Json => SqlFormat::Json,
    };
    let client = Client::open(source).await?;
    let progress = spinner("Querying");
    let answer =
        client.post(Route::new("sql").with(&SqlParams { format: wire })?, statement).await?;
    drop(progress);
    let text =
        if format == RowsFormat::Table { sql_table(&answer.body)?.into() } else { answer.body };
    print(&text)?;
    let is_empty = match format {
        RowsFormat::Json => text.trim_ascii() == b"[]",
        RowsFormat::Table | RowsFormat::Csv => {
            text.iter().filter(|byte| **byte == b'\n').count() == 1
        }
    };
    if is_empty {
        remark(&[format!("No rows. {}", extent(&client.get(Route::new("status")).await?.json()?))]);
    }
    Ok(())
}

pub async fn status(StatusArgs { format, source }: StatusArgs) -> anyhow::Result<()> {
    let answer = ask(source, Route::new("status")).await?;
    print(if format == ReportFormat::Json {
        json_line(&answer.body)
    } else {
        status_text(&answer.json()?).into_bytes()
    })
}

/// The store is named in full, so that the text works from any folder.
pub fn views(store: StoreArg) -> anyhow::Result<()> {
    let place = match store.location() {
        Location::Folder(folder) => std::path::absolute(folder)?.display().to_string(),
        Location::Bucket(url) => url.to_string(),
    };
    print(format!("SET VARIABLE store = '{}';\n\n{DUCKDB_VIEWS}", place.replace('\'', "''")))
}
