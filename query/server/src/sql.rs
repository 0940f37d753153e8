//! SQL over HTTP, and the formats of its results.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::FieldRef;
use arrow::error::ArrowError;
use arrow::ipc::writer::StreamWriter;
use arrow::json::WriterBuilder;
use arrow::json::writer::{EncoderOptions, JsonArray, make_encoder};
use arrow::util::display::ArrayFormatter;
use axum::body::Body;
use axum::extract::State;
use flamelake_engine::{Engine, MAX_SQL_BYTES, QueryError};
use flamelake_http::{ApiError, Params, read_body};
use flamelake_render::csv::{self, Cell};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::reply::{Reply, document, render};

/// Rows share their names in memory, so text can be far larger than the result that it is made of.
const MAX_REPLY_BYTES: usize = 1 << 30;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum SqlFormat {
    #[default]
    Json,
    Csv,
    Arrow,
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct SqlParams {
    /// `json` is a list of row objects, and `arrow` an IPC stream
    #[param(inline)]
    pub format: SqlFormat,
}

/// Run one read-only SQL statement
#[utoipa::path(
    post, path = "/api/v1/sql", tag = "query", params(SqlParams),
    request_body(content = String, content_type = "text/plain", example = "SELECT * FROM top('cpu') LIMIT 10"),
    responses(
        (status = OK, description = "The rows, in the format asked for", content(
            (Vec<Object> = "application/json"), (String = "text/csv"),
            ([u8] = "application/vnd.apache.arrow.stream"),
        )),
        ApiError,
    ),
)]
pub async fn sql(State(engine): State<Arc<Engine>>, params: Params, body: Body) -> Reply {
    let SqlParams { format } = params.finish()?;
    let body = read_body(body, MAX_SQL_BYTES).await?;
    let text = str::from_utf8(&body).map_err(|_| ApiError::invalid("the SQL is not UTF-8"))?;
    let batches = engine.sql(text).await?;
    render(move || {
        let (content_type, encoded) = match format {
            SqlFormat::Json => ("application/json", json(&batches)),
            SqlFormat::Csv => ("text/csv; charset=utf-8", csv(&batches)),
            SqlFormat::Arrow => ("application/vnd.apache.arrow.stream", ipc(&batches)),
        };
        Ok(document(content_type, encoded.map_err(unwritable)?))
    })
    .await
}

fn unwritable(error: ArrowError) -> QueryError {
    match error {
        ArrowError::MemoryError(message) => QueryError::TooLarge(message),
        other => QueryError::Invalid(format!(
            "the result does not fit this format; cast it to text: {other}"
        )),
    }
}

fn check_size(written: &[u8]) -> Result<(), ArrowError> {
    let message = || format!("the reply is over {MAX_REPLY_BYTES} bytes; filter it or add a LIMIT");
    if written.len() <= MAX_REPLY_BYTES { Ok(()) } else { Err(ArrowError::MemoryError(message())) }
}

fn json(batches: &[RecordBatch]) -> Result<Vec<u8>, ArrowError> {
    let mut writer =
        WriterBuilder::new().with_explicit_nulls(true).build::<_, JsonArray>(Vec::new());
    for batch in batches {
        writer.write(batch)?;
        check_size(writer.get_ref())?;
    }
    writer.finish()?;
    writer.get_mut().push(b'\n');
    Ok(writer.into_inner())
}

fn ipc(batches: &[RecordBatch]) -> Result<Vec<u8>, ArrowError> {
    let Some(first) = batches.first() else { return Ok(Vec::new()) };
    let mut writer = StreamWriter::try_new(Vec::new(), first.schema_ref())?;
    for batch in batches {
        writer.write(batch)?;
        check_size(writer.get_ref())?;
    }
    writer.into_inner()
}

fn csv(batches: &[RecordBatch]) -> Result<Vec<u8>, ArrowError> {
    let mut out = Vec::new();
    let Some(schema) = batches.first().map(RecordBatch::schema) else { return Ok(out) };
    csv::write_row(&mut out, schema.fields().iter().map(|field| Cell::Text(field.name().clone())));
    for batch in batches {
        let columns =
            schema.fields().iter().zip(batch.columns()).map(|(field, array)| cells(field, array));
        let mut columns =
            columns.map(|cells| cells.map(Vec::into_iter)).collect::<Result<Vec<_>, _>>()?;
        for _ in 0..batch.num_rows() {
            csv::write_row(&mut out, columns.iter_mut().filter_map(Iterator::next));
        }
        check_size(&out)?;
    }
    Ok(out)
}

/// Lists and maps are written as JSON, which keeps their names apart.
fn cells(field: &FieldRef, array: &dyn Array) -> Result<Vec<Cell>, ArrowError> {
    let (data_type, rows) = (field.data_type(), 0..array.len());
    if data_type.is_nested() {
        let options = EncoderOptions::default().with_explicit_nulls(true);
        let mut encoder = make_encoder(field, array, &options)?;
        let cell = |row| {
            let mut json = Vec::new();
            if array.is_valid(row) {
                encoder.encode(row, &mut json);
            }
            Cell::Text(String::from_utf8_lossy(&json).into_owned())
        };
        return Ok(rows.map(cell).collect());
    }
    let formatter = ArrayFormatter::try_new(array, &Default::default())?;
    let cell =
        if data_type.is_numeric() || data_type.is_temporal() { Cell::Plain } else { Cell::Text };
    rows.map(|row| formatter.value(row).try_to_string().map(cell)).collect()
}
