//! Several small tables in one Parquet file, so that one request fetches them all.
//!
//! Each is a row group, in which the columns of the others are null.

use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Schema};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::arrow::arrow_writer::{ArrowWriter, ArrowWriterOptions};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::TableError;

const PAGE_BYTES: usize = 4 << 20;

/// No section may be empty, and no two share a column's name. Numbers have their bytes split into
/// streams, but for the `plain` ones, in which whole runs repeat.
pub(super) fn write(
    sections: &[RecordBatch],
    plain: &[&str],
    zstd_level: i32,
) -> Result<Bytes, TableError> {
    let fields = sections.iter().flat_map(|section| section.schema_ref().fields().iter());
    let schema = Arc::new(Schema::new(Vec::from_iter(
        fields.map(|field| field.as_ref().clone().with_nullable(true)),
    )));
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(zstd_level)?))
        .set_dictionary_enabled(false)
        .set_max_row_group_row_count(None)
        .set_data_page_row_count_limit(usize::MAX)
        .set_data_page_size_limit(PAGE_BYTES)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true);
    for field in schema.fields() {
        let is_split = !plain.contains(&field.name().as_str())
            && !matches!(field.data_type(), DataType::Utf8 | DataType::Boolean);
        let encoding = if is_split { Encoding::BYTE_STREAM_SPLIT } else { Encoding::PLAIN };
        properties = properties.set_column_encoding(field.name().as_str().into(), encoding);
    }
    let options = ArrowWriterOptions::new()
        .with_properties(properties.build())
        .with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options)?;
    for section in sections {
        // In slices, since a column of nulls takes as much memory as one of values.
        for start in (0..section.num_rows()).step_by(SLICE_ROWS) {
            let slice = section.slice(start, SLICE_ROWS.min(section.num_rows() - start));
            let columns = schema.fields().iter().map(|field| {
                let own = slice.column_by_name(field.name()).cloned();
                own.unwrap_or_else(|| new_null_array(field.data_type(), slice.num_rows()))
            });
            writer.write(&RecordBatch::try_new(schema.clone(), columns.collect())?)?;
        }
        writer.flush()?;
    }
    Ok(writer.into_inner()?.into())
}

const SLICE_ROWS: usize = 1 << 16;

pub(super) struct Sections {
    bytes: Bytes,
    metadata: ArrowReaderMetadata,
}

impl Sections {
    pub fn open(bytes: Bytes) -> Result<Self, TableError> {
        Ok(Self { metadata: ArrowReaderMetadata::load(&bytes, ArrowReaderOptions::new())?, bytes })
    }

    pub fn count(&self) -> usize {
        self.metadata.metadata().num_row_groups()
    }

    /// The section at this position, whose columns are those from `first` to `last`.
    pub fn read(
        &self,
        at: usize,
        first: &'static str,
        last: &str,
    ) -> Result<RecordBatch, TableError> {
        let (schema, groups) = (self.metadata.schema(), self.metadata.metadata().row_groups());
        let rows = groups.get(at).ok_or(TableError::Column(first))?.num_rows().max(1) as usize;
        let columns = schema.index_of(first)?..=schema.index_of(last)?;
        let mut batches = ParquetRecordBatchReaderBuilder::new_with_metadata(
            self.bytes.clone(),
            self.metadata.clone(),
        )
        .with_row_groups(vec![at])
        .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), columns))
        .with_batch_size(rows)
        .build()?;
        Ok(batches.next().ok_or(TableError::Column(first))??)
    }
}
