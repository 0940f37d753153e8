//! Cuts a result into batches that stay small in any format. No IO.
//!
//! Rows share their names in memory, so a batch of a megabyte can be gigabytes once it is written out.

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt32Array, make_array,
};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Fields};
use arrow::error::ArrowError;
use flamelake_api::QueryError;

const PIECE_BYTES: usize = 4 << 20;
pub const MAX_ROW_BYTES: usize = 64 << 20;
/// What any value takes at least, such as `null,`.
const VALUE_BYTES: usize = 5;

/// The first rows of `rest`, which then loses them.
pub fn take_piece(rest: &mut RecordBatch) -> Result<RecordBatch, QueryError> {
    let size = |rows: usize| {
        let head = rest.slice(0, rows);
        of_fields(head.schema_ref().fields(), head.columns())
    };
    // By doubling, so that a large batch is not measured again for each piece.
    let mut rows = rest.num_rows().min(1);
    if size(rows).map_err(QueryError::internal)? > MAX_ROW_BYTES {
        let message = format!("a row of the result is over {MAX_ROW_BYTES} bytes");
        return Err(QueryError::TooLarge(message));
    }
    while rows < rest.num_rows()
        && size((rows * 2).min(rest.num_rows())).map_err(QueryError::internal)? <= PIECE_BYTES
    {
        rows = (rows * 2).min(rest.num_rows());
    }

    let indices = UInt32Array::from_iter_values(0..rows as u32);
    let mut columns = Vec::new();
    for column in rest.columns() {
        columns.push(make_array(
            unshared(take(column, &indices, None).map_err(QueryError::internal)?.to_data())
                .map_err(QueryError::internal)?,
        ));
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    let piece = RecordBatch::try_new_with_options(rest.schema(), columns, &options)
        .map_err(QueryError::internal)?;
    *rest = rest.slice(rows, rest.num_rows() - rows);
    Ok(piece)
}

/// JSON repeats each name in each row.
fn of_fields(fields: &Fields, columns: &[ArrayRef]) -> Result<usize, ArrowError> {
    let mut bytes = 0;
    for (field, column) in fields.iter().zip(columns) {
        bytes += field.name().len() * column.len() + written_out_bytes(column)?;
    }
    Ok(bytes)
}

/// Roughly.
fn written_out_bytes(array: &dyn Array) -> Result<usize, ArrowError> {
    let within = |values: &dyn Array, first: usize, end: usize| {
        written_out_bytes(&values.slice(first, end - first))
    };
    let rows = array.len();
    let content = match array.data_type() {
        DataType::Utf8View => array.as_string_view().lengths().map(|one| one as usize).sum(),
        DataType::BinaryView => array.as_binary_view().lengths().map(|one| one as usize).sum(),
        DataType::List(_) => {
            let (values, offsets) =
                (array.as_list::<i32>().values(), array.as_list::<i32>().offsets());
            within(values, offsets[0] as usize, offsets[rows] as usize)?
        }
        DataType::LargeList(_) => {
            let (values, offsets) =
                (array.as_list::<i64>().values(), array.as_list::<i64>().offsets());
            within(values, offsets[0] as usize, offsets[rows] as usize)?
        }
        DataType::Map(..) => {
            let (entries, offsets) = (array.as_map().entries(), array.as_map().offsets());
            within(entries, offsets[0] as usize, offsets[rows] as usize)?
        }
        DataType::FixedSizeList(..) => written_out_bytes(array.as_fixed_size_list().values())?,
        DataType::Struct(fields) => of_fields(fields, array.as_struct().columns())?,
        DataType::Dictionary(_, values) => written_out_bytes(&cast(array, values)?)?,
        DataType::RunEndEncoded(_, values) => written_out_bytes(&cast(array, values.data_type())?)?,
        DataType::ListView(item) | DataType::LargeListView(item) => {
            written_out_bytes(&cast(array, &DataType::LargeList(item.clone()))?)?
        }
        _ => array.to_data().get_slice_memory_size()?,
    };
    Ok(content + rows * VALUE_BYTES)
}

/// Without the text that only other rows use. Arrow's stream would carry all of it.
fn unshared(data: ArrayData) -> Result<ArrayData, ArrowError> {
    match data.data_type() {
        DataType::Utf8View => Ok(make_array(data).as_string_view().gc().into_data()),
        DataType::BinaryView => Ok(make_array(data).as_binary_view().gc().into_data()),
        _ if data.child_data().is_empty() => Ok(data),
        _ => {
            let children = data.child_data().iter().cloned().map(unshared);
            let children = children.collect::<Result<_, _>>()?;
            data.into_builder().child_data(children).build()
        }
    }
}
