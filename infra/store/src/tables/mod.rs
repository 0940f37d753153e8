//! The tables of blocks and rollups as Parquet. No IO.
//!
//! Every column's encoding is chosen: the writer's defaults take more than twice the space.

pub mod figures;
pub mod frames;
pub mod function_tree;
pub mod originals;
pub mod profiles;
pub mod samples;
mod sections;
pub mod tree;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, DictionaryArray, Int8Array, RecordBatch, StringArray};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use crate::block::{BlockId, Stage};

const WIDE_INTEGER: DataType = DataType::Decimal128(38, 0);
const ROW_GROUP_ROWS: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum TableError {
    #[error(transparent)]
    Parquet(#[from] ParquetError),
    #[error(transparent)]
    Arrow(#[from] ArrowError),
    #[error("its {0} column is missing or holds what it may not")]
    Column(&'static str),
}

/// Writes the tables of one block.
#[derive(Debug, Clone, Copy)]
pub struct Writer {
    block: BlockId,
    zstd_level: i32,
}

impl Writer {
    /// A fresh block is rewritten within minutes, so it is not worth packing tight.
    pub fn new(block: BlockId, stage: Stage) -> Self {
        Self { block, zstd_level: if stage.sealed { 9 } else { 1 } }
    }

    /// Each batch starts a row group, and gains the `block` column. Columns that `encodings` does
    /// not name use a dictionary. Only those in `statistics` get any.
    fn write(
        self,
        batches: impl IntoIterator<Item = Result<RecordBatch, ArrowError>>,
        encodings: &[(&str, Encoding)],
        statistics: &[&str],
    ) -> Result<Bytes, TableError> {
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::try_new(self.zstd_level)?))
            .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
            .set_data_page_row_count_limit(ROW_GROUP_ROWS)
            .set_statistics_enabled(EnabledStatistics::None)
            .set_offset_index_disabled(true);
        for (column, encoding) in encodings {
            properties = properties
                .set_column_dictionary_enabled((*column).into(), false)
                .set_column_encoding((*column).into(), *encoding);
        }
        for column in statistics {
            properties = properties
                .set_column_statistics_enabled((*column).into(), EnabledStatistics::Chunk);
        }
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_skip_arrow_metadata(true);

        let mut batches = batches.into_iter().map(|batch| self.with_block(&batch?));
        let first = batches.next().ok_or(TableError::Column("first"))??;
        let mut writer = ArrowWriter::try_new_with_options(Vec::new(), first.schema(), options)?;
        for batch in [Ok(first)].into_iter().chain(batches) {
            writer.write(&batch?)?;
            writer.flush()?;
        }
        Ok(writer.into_inner()?.into())
    }

    fn with_block(self, batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
        let id = Arc::new(StringArray::from(vec![self.block.to_string()]));
        let block = DictionaryArray::try_new(Int8Array::from(vec![0; batch.num_rows()]), id)?;
        let others = batch.schema_ref().fields().iter().zip(batch.columns());
        let others = others
            .map(|(field, array)| (field.name().as_str(), array.clone(), field.is_nullable()));
        RecordBatch::try_from_iter_with_nullable(
            [required("block", block)].into_iter().chain(others),
        )
    }
}

type Column = (&'static str, ArrayRef, bool);

fn required(name: &'static str, array: impl Array + 'static) -> Column {
    (name, Arc::new(array), false)
}

fn optional(name: &'static str, array: impl Array + 'static) -> Column {
    (name, Arc::new(array), true)
}

fn batch_of(columns: impl IntoIterator<Item = Column>) -> Result<RecordBatch, ArrowError> {
    RecordBatch::try_from_iter_with_nullable(columns)
}

/// Without `block` and the table's own `id` column, which is each row's position.
fn read_whole(bytes: Bytes, id: &str) -> Result<RecordBatch, TableError> {
    let builder = ParquetRecordBatchReaderBuilder::try_new(bytes)?;
    let is_wanted =
        |at: &usize| !["block", id].contains(&builder.schema().field(*at).name().as_str());
    let wanted: Vec<usize> = (0..builder.schema().fields().len()).filter(is_wanted).collect();
    let schema = Arc::new(builder.schema().project(&wanted)?);
    let columns = ProjectionMask::roots(builder.parquet_schema(), wanted);
    let builder = builder.with_projection(columns);
    let rows = builder.metadata().file_metadata().num_rows().max(1) as usize;
    let batches = builder.with_batch_size(rows).build()?.collect::<Result<Vec<_>, _>>()?;
    Ok(arrow::compute::concat_batches(&schema, &batches)?)
}

fn column<'a, T: 'static>(batch: &'a RecordBatch, name: &'static str) -> Result<&'a T, TableError> {
    let array = batch.column_by_name(name).and_then(|array| array.as_any().downcast_ref());
    array.ok_or(TableError::Column(name))
}
