//! The commands that ask a question and print its answer.

use std::io::Read;

use arrow::ipc::reader::StreamReader;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use flamelake_engine::Status;
use flamelake_engine::params::{TableParams, TreeParams};
use flamelake_render::csv::{self, Cell};
use flamelake_render::{Diff, FlameGraph, Top, units};
use flamelake_schemas::measure::BYTES;
use flamelake_server::{
    DiffFormat, DiffFormatParams, FlameFormat, FlameFormatParams, SqlFormat, SqlParams,
};
use serde::Serialize;
use serde_json::Value;

use crate::args::{
    DiffArgs, DiffOutput, FlamegraphArgs, RowsFormat, Source, SqlArgs, StatusArgs, StatusFormat,
    TopArgs,
};
use crate::client::{Answer, Client, Route};
use crate::output::{extension, file_if_terminal, print, remark, spinner, write};
use crate::table::Align::{Left, Right};
use crate::table::{printable, table};

const TABLE_ROWS: usize = 25;

async fn ask(source: Source, route: Route) -> anyhow::Result<Answer> {
    let client = Client::open(source).await?;
    let _progress = spinner("Querying");
    client.get(route).await
}

fn tree_route(name: &str, tree: &TreeParams) -> anyhow::Result<Route> {
    Route::new(name).with(&tree.selection)?.with(&tree.filter)?.with(&tree.frames)
}

fn json_line(answer: &Answer) -> Vec<u8> {
    [&answer.body[..], b"\n"].concat()
}

/// People get a screenful, and programs everything.
fn limited(table: TableParams, for_people: bool) -> TableParams {
    TableParams { limit: table.limit.or(for_people.then_some(TABLE_ROWS)), ..table }
}

/// The columns are the JSON fields.
fn csv_of(columns: &[&str], rows: &[impl Serialize]) -> anyhow::Result<Vec<u8>> {
    let mut out = Vec::new();
    csv::write_row(&mut out, columns.iter().map(|name| Cell::Text((*name).to_owned())));
    for row in rows {
        let mut row = serde_json::to_value(row)?;
        let cells = columns.iter().map(|name| match row[name].take() {
            Value::String(text) => Cell::Text(text),
            other => Cell::plain(other.as_number()),
        });
        csv::write_row(&mut out, cells);
    }
    Ok(out)
}

fn place(function: &str, file: Option<&str>, line: Option<i64>) -> String {
    let line = line.map(|line| format!(":{line}")).unwrap_or_default();
    printable(format!("{function}  {}{line}", file.unwrap_or_default()).trim_end())
}

/// Without rows there is no result, and the reason goes to standard error.
fn report(lines: &[String], table: String, shown: usize, functions: usize) -> String {
    if shown == 0 {
        remark(lines);
        return String::new();
    }
    let lines: Vec<String> = lines.iter().map(|line| printable(line)).collect();
    let more = match functions - shown {
        0 => String::new(),
        more => format!("… and {} more; --limit 0 shows all.\n", units::grouped(more as i64)),
    };
    format!("{}\n\n{table}{more}", lines.join("\n"))
}

pub async fn flamegraph(
    FlamegraphArgs { tree, flame, format, output, source }: FlamegraphArgs,
) -> anyhow::Result<()> {
    let format = format.unwrap_or(match extension(output.as_deref()) {
        "folded" | "collapsed" | "txt" => FlameFormat::Folded,
        "gz" | "pb" | "pprof" | "pgo" => FlameFormat::Pprof,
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
        return write(output.as_deref(), json_line(&answer));
    }
    remark(&answer.notes());
    let output = match format {
        FlameFormat::Svg => file_if_terminal(output, "flamegraph", "svg"),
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
    if format == RowsFormat::Table {
        return print(top_table(&top));
    }
    remark(&top.summary.notes);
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
    print(if format == RowsFormat::Csv { csv_of(&columns, &top.rows)? } else { json_line(&answer) })
}

fn top_table(Top { summary, functions, rows }: &Top) -> String {
    let amount = |value: i64| units::amount(value as f64, &summary.unit);
    let mut columns = vec![("SELF", Right), ("SELF%", Right), ("TOTAL", Right), ("TOTAL%", Right)];
    columns.extend(summary.rate.map(|_| ("TOTAL RATE", Right)));
    columns.push(("FUNCTION", Left));
    let cells = rows.iter().map(|row| {
        let mut cells = vec![
            amount(row.own),
            units::percent(row.self_share),
            amount(row.total),
            units::percent(row.total_share),
        ];
        cells.extend(
            summary.rate.map(|_| units::rate(row.total_rate.unwrap_or(0.0), &summary.rate_unit)),
        );
        cells.push(place(&row.function, row.file.as_deref(), row.line));
        cells
    });
    report(&summary.lines(), table(&columns, cells), rows.len(), *functions)
}

pub async fn diff(
    DiffArgs { tree, base, table: params, flame, format, output, source }: DiffArgs,
) -> anyhow::Result<()> {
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
    if format == DiffOutput::Table {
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
    write(
        output.as_deref(),
        if format == DiffOutput::Csv { csv_of(&columns, &diff.rows)? } else { json_line(&answer) },
    )
}

fn diff_table(Diff { base, summary, basis, functions, rows }: &Diff) -> String {
    let columns = [
        ("SELF CHANGE", Right),
        ("BASE SELF", Right),
        ("NOW SELF", Right),
        ("TOTAL CHANGE", Right),
        ("FUNCTION", Left),
    ];
    let cells = rows.iter().map(|row| {
        vec![
            units::change(row.self_change, &basis.unit),
            units::rate(row.base_self as f64 * basis.base_factor, &basis.unit),
            units::rate(row.own as f64 * basis.factor, &basis.unit),
            units::change(row.total_change, &basis.unit),
            place(&row.function, row.file.as_deref(), row.line),
        ]
    });
    report(&summary.lines_against(base), table(&columns, cells), rows.len(), *functions)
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
    if format != RowsFormat::Table {
        return print(answer.body);
    }

    let batches = StreamReader::try_new(&answer.body[..], None)?;
    let schema = batches.schema();
    let options = FormatOptions::new().with_null("NULL");
    let mut rows = Vec::new();
    for batch in batches {
        let batch = batch?;
        let columns =
            batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        rows.extend(
            (0..batch.num_rows())
                .map(|at| columns.iter().map(|c| c.value(at).to_string()).collect()),
        );
    }
    let align = |is_number| if is_number { Right } else { Left };
    let columns: Vec<_> = schema
        .fields()
        .iter()
        .map(|f| (f.name().as_str(), align(f.data_type().is_numeric())))
        .collect();
    let is_empty = rows.is_empty();
    print(table(&columns, rows))?;
    if is_empty {
        eprintln!("No rows. {}", extent(&client.get(Route::new("status")).await?.json()?));
    }
    Ok(())
}

fn extent(status: &Status) -> String {
    match status.oldest.zip(status.newest) {
        Some((oldest, newest)) => format!("The store has data {}.", units::span(oldest, newest)),
        None => "The store has no profiles yet.".to_owned(),
    }
}

pub async fn status(StatusArgs { format, source }: StatusArgs) -> anyhow::Result<()> {
    let answer = ask(source, Route::new("status")).await?;
    print(if format == StatusFormat::Json {
        json_line(&answer)
    } else {
        status_text(&answer.json()?).into_bytes()
    })
}

fn status_text(status: &Status) -> String {
    let bytes = |count: u64| units::amount(count as f64, BYTES);
    let mut text = format!("{}\n", extent(status));
    if !status.services.is_empty() {
        text += &format!(
            "{} and {} take {}, in {} sealed and {} fresh blocks.\n",
            units::counted(status.profiles, "profile"),
            units::counted(status.samples, "sample"),
            bytes(status.stored_bytes),
            status.sealed_blocks,
            status.fresh_blocks,
        );
    }
    if status.set_aside_records > 0 {
        let records = units::counted(status.set_aside_records, "record");
        text += &format!("Not decoded, and kept in set-aside/: {records}.\n");
    }
    for gap in &status.gaps {
        let (from, to) = (gap.from.0, gap.to.0);
        text += &format!(
            "Lost before they were stored: offsets {from} to {to} of {} partition {}.\n",
            gap.bus, gap.partition
        );
    }
    if status.services.is_empty() {
        return text;
    }
    let columns = [
        ("SERVICE", Left),
        ("PROFILES", Right),
        ("FAILED", Right),
        ("SIZE", Right),
        ("OLDEST", Left),
        ("NEWEST", Left),
        ("TYPES", Left),
    ];
    let rows = status.services.iter().map(|service| {
        vec![
            service.service.clone(),
            units::grouped(service.profiles as i64),
            units::grouped(service.failures as i64),
            bytes(service.stored_bytes),
            units::time(service.oldest),
            units::time(service.newest),
            service.types.iter().map(String::as_str).collect::<Vec<_>>().join(" "),
        ]
    });
    format!("{text}\n{}", table(&columns, rows))
}
