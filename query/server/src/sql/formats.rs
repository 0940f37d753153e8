//! Writes a result piece by piece, as JSON, CSV, Arrow or Parquet. No IO.

use std::mem::take;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::writer::StreamWriter;
use arrow::json::writer::JsonArray;
use arrow::json::{Writer, WriterBuilder};
use arrow::util::display::ArrayFormatter;
use flamelake_api::QueryError;
use flamelake_render::csv::{self, Cell};
use flamelake_runners::columns::{as_json, unwritable};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use serde_json::{Value, json};

use super::SqlFormat;

const ROW_GROUP_BYTES: usize = 32 << 20;

impl SqlFormat {
    pub(super) fn content_type(self) -> &'static str {
        match self {
            Self::Json | Self::Grid => "application/json",
            Self::Csv => "text/csv; charset=utf-8",
            Self::Arrow => "application/vnd.apache.arrow.stream",
            Self::Parquet => "application/vnd.apache.parquet",
        }
    }
}

pub enum Encoder {
    Json(Writer<Vec<u8>, JsonArray>),
    Grid { out: Vec<u8>, has_rows: bool },
    Csv(Vec<u8>),
    Arrow(Box<StreamWriter<Vec<u8>>>),
    Parquet(Box<ArrowWriter<Vec<u8>>>),
}

impl Encoder {
    pub fn new(format: SqlFormat, schema: SchemaRef) -> Result<Self, QueryError> {
        let mut out = Vec::new();
        Ok(match format {
            SqlFormat::Json => {
                Self::Json(WriterBuilder::new().with_explicit_nulls(true).build(out))
            }
            SqlFormat::Grid => {
                let columns = schema.fields().iter();
                let columns =
                    columns.map(|field| json!({"name": field.name(), "kind": kind(field)}));
                out.extend(
                    format!(r#"{{"columns":{},"rows":["#, Value::from_iter(columns)).bytes(),
                );
                Self::Grid { out, has_rows: false }
            }
            SqlFormat::Csv => {
                let names = schema.fields().iter().map(|field| Cell::Text(field.name().clone()));
                csv::write_row(&mut out, names);
                Self::Csv(out)
            }
            SqlFormat::Arrow => {
                Self::Arrow(Box::new(StreamWriter::try_new(out, &schema).map_err(unwritable)?))
            }
            SqlFormat::Parquet => {
                let zstd = Compression::ZSTD(Default::default());
                // Arrow's own schema would ask for string views, which older readers lack.
                let options = ArrowWriterOptions::new()
                    .with_properties(WriterProperties::builder().set_compression(zstd).build())
                    .with_skip_arrow_metadata(true);
                let writer = ArrowWriter::try_new_with_options(out, schema, options);
                Self::Parquet(Box::new(writer.map_err(unwritable)?))
            }
        })
    }

    /// Gives the bytes that are ready, which may be none.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<Vec<u8>, QueryError> {
        Ok(take(match self {
            Self::Json(writer) => {
                writer.write(batch).map(|()| writer.get_mut()).map_err(unwritable)?
            }
            Self::Grid { out, has_rows } => {
                write_grid(out, has_rows, batch).map(|()| out).map_err(unwritable)?
            }
            Self::Csv(out) => write_csv(out, batch).map(|()| out).map_err(unwritable)?,
            Self::Arrow(writer) => {
                writer.write(batch).map(|()| writer.get_mut()).map_err(unwritable)?
            }
            Self::Parquet(writer) => {
                writer.write(batch).map_err(unwritable)?;
                if writer.memory_size() > ROW_GROUP_BYTES {
                    writer.flush().map_err(unwritable)?;
                }
                writer.inner_mut()
            }
        }))
    }

    pub fn finish(self) -> Result<Vec<u8>, QueryError> {
        match self {
            Self::Json(mut writer) => {
                writer.finish().map_err(unwritable)?;
                writer.get_mut().push(b'\n');
                Ok(writer.into_inner())
            }
            Self::Grid { out, .. } => Ok([&out[..], b"]}\n"].concat()),
            Self::Csv(out) => Ok(out),
            Self::Arrow(writer) => writer.into_inner().map_err(unwritable),
            Self::Parquet(writer) => writer.into_inner().map_err(unwritable),
        }
    }
}

fn write_csv(out: &mut Vec<u8>, batch: &RecordBatch) -> Result<(), ArrowError> {
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    let columns = columns.map(|(field, array)| cells(field, array).map(Vec::into_iter));
    let mut columns = columns.collect::<Result<Vec<_>, _>>()?;
    for _ in 0..batch.num_rows() {
        csv::write_row(out, columns.iter_mut().filter_map(Iterator::next));
    }
    Ok(())
}

/// What a column can be drawn as.
fn kind(field: &FieldRef) -> &'static str {
    match field.data_type() {
        DataType::Timestamp(..) | DataType::Date32 | DataType::Date64 => "time",
        DataType::List(_) | DataType::LargeList(_) | DataType::FixedSizeList(..) => "list",
        other if other.is_numeric() => "number",
        _ => "text",
    }
}

fn write_grid(
    out: &mut Vec<u8>,
    has_rows: &mut bool,
    batch: &RecordBatch,
) -> Result<(), ArrowError> {
    let mut rows = vec![Vec::new(); batch.num_rows()];
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let nulls = array.logical_nulls();
        for (at, Cell::Text(text) | Cell::Plain(text)) in
            cells(field, array)?.into_iter().enumerate()
        {
            let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(at));
            rows[at].push(if is_null { Value::Null } else { Value::String(text) });
        }
    }
    for row in rows {
        out.extend(std::mem::replace(has_rows, true).then_some(b','));
        out.extend(Value::Array(row).to_string().bytes());
    }
    Ok(())
}

/// Lists and maps are written as JSON, which keeps their names apart.
fn cells(field: &FieldRef, array: &dyn Array) -> Result<Vec<Cell>, ArrowError> {
    let data_type = field.data_type();
    if data_type.is_nested() {
        let cell = |json: Option<&str>| Cell::Text(json.unwrap_or_default().to_owned());
        return Ok(as_json(field, array)?.iter().map(cell).collect());
    }
    let formatter = ArrayFormatter::try_new(array, &Default::default())?;
    let cell =
        if data_type.is_numeric() || data_type.is_temporal() { Cell::Plain } else { Cell::Text };
    (0..array.len()).map(|row| formatter.value(row).try_to_string().map(cell)).collect()
}
