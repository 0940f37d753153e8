//! Gives a result the column types that a client was promised and can read. No IO.

use std::fmt::Display;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, LargeStringArray, RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::json::writer::{EncoderOptions, make_encoder};
use flamelake_api::QueryError;
use flamelake_engine::sql::Rows;
use flamelake_store::blocking;
use futures::{Stream, TryStreamExt};

/// Every column may hold nulls, since a plan is surer of that once it is optimised.
pub fn retyped(schema: &Schema, new_type: impl Fn(&FieldRef) -> DataType) -> SchemaRef {
    let field = |field: &FieldRef| {
        Field::new(field.name(), new_type(field), true).with_metadata(field.metadata().clone())
    };
    Arc::new(Schema::new(schema.fields().iter().map(field).collect::<Vec<_>>()))
}

pub fn conformed(
    rows: Rows,
    schema: SchemaRef,
) -> impl Stream<Item = Result<RecordBatch, QueryError>> + Send {
    rows.batches.and_then(move |batch| {
        let schema = schema.clone();
        blocking(move || conform(&batch, schema).map_err(unwritable))
    })
}

fn conform(batch: &RecordBatch, schema: SchemaRef) -> Result<RecordBatch, ArrowError> {
    let exact = CastOptions { safe: false, ..CastOptions::default() };
    let column = |((own, array), wanted): ((&FieldRef, &ArrayRef), &FieldRef)| {
        let (from, to) = (own.data_type(), wanted.data_type());
        match from.is_nested() && !to.is_nested() {
            true => cast_with_options(&as_json(own, array)?, to, &exact),
            false => cast_with_options(array, to, &exact),
        }
    };
    let columns = batch.schema_ref().fields().iter().zip(batch.columns()).zip(schema.fields());
    let columns = columns.map(column).collect::<Result<_, _>>()?;
    let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(schema, columns, &rows)
}

pub fn as_json(field: &FieldRef, array: &dyn Array) -> Result<LargeStringArray, ArrowError> {
    let options = EncoderOptions::default().with_explicit_nulls(true);
    let mut encoder = make_encoder(field, array, &options)?;
    let mut json = |row| {
        let mut json = Vec::new();
        encoder.encode(row, &mut json);
        String::from_utf8_lossy(&json).into_owned()
    };
    Ok((0..array.len()).map(|row| array.is_valid(row).then(|| json(row))).collect())
}

pub fn unwritable(error: impl Display) -> QueryError {
    QueryError::Invalid(format!("the result does not fit this format; cast it to text: {error}"))
}
