//! Answers as text for people, and as CSV. No IO.

use arrow::ipc::reader::StreamReader;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use flamelake_api::status::Status;
use flamelake_model::measure::BYTES;
use flamelake_render::csv::{self, Cell};
use flamelake_render::table::Align::{Left, Right};
use flamelake_render::table::table;
use flamelake_render::units;
use serde::Serialize;
use serde_json::Value;

/// The columns are the JSON fields.
pub fn csv_of(columns: &[&str], rows: &[impl Serialize]) -> anyhow::Result<Vec<u8>> {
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

pub fn sql_table(arrow_stream: &[u8]) -> anyhow::Result<String> {
    let batches = StreamReader::try_new(arrow_stream, None)?;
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
    Ok(table(&columns, rows))
}

pub fn extent(status: &Status) -> String {
    let [samples, history] =
        [(status.oldest, status.newest), (status.history_from, status.history_to)]
            .map(|(from, to)| Some(units::span(from?, to?)));
    match (samples, history) {
        (Some(samples), None) => format!("The store has data {samples}."),
        (Some(samples), Some(history)) => {
            format!("The store has data {samples}, and history {history}.")
        }
        (None, Some(history)) => format!("The store has only history, {history}."),
        (None, None) => "The store has no profiles yet.".to_owned(),
    }
}

pub fn status_text(status: &Status) -> String {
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
    for warning in &status.warnings {
        text += &format!("{warning}\n");
    }
    if status.set_aside_records > 0 {
        let records = units::counted(status.set_aside_records, "record");
        text += &format!("Not decoded or dated ahead, and kept in set-aside/: {records}.\n");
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
