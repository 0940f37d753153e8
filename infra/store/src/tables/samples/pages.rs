//! Encodes the columns of the two large tables, `samples` and `tree`. The `parquet` crate frames them.
//!
//! Its own encoders hash every value of a dictionary column, even a constant one. They also pack
//! numbers into the fewest bits, which hides their patterns from zstd. Here numbers take whole bytes.

use std::io::Write;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use bytes::Bytes;
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::properties::WriterProperties;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use zstd::zstd_safe::{CCtx, CParameter};

use crate::tables::Writer;

/// For bytes that seldom repeat in long runs. A higher level finds little more in them.
const QUICK_ZSTD_LEVEL: i32 = 1;
/// A column of fewer bytes is not compressed.
const FEW_BYTES: usize = 64;
const DELTA_BLOCK: usize = 1024;
const DELTA_MINIBLOCK: usize = 32;

/// One column of one row group, not yet compressed.
pub struct Chunk {
    /// The count of its entries, and their plain encoding.
    dictionary: Option<(usize, Vec<u8>)>,
    encoding: Encoding,
    data: Vec<u8>,
    /// `data` has this many equal parts, each of which gets zstd tables of its own.
    parts: usize,
    statistics: Option<Statistics>,
}

impl Chunk {
    fn new(encoding: Encoding, data: Vec<u8>) -> Self {
        Self { dictionary: None, encoding, data, parts: 1, statistics: None }
    }

    /// `DELTA_BINARY_PACKED`. Steps are counted from `least_step` wherever none is less, so that
    /// equal steps are equal bytes.
    pub fn steps(values: &[u32], least_step: i32) -> Self {
        let mut data = Vec::with_capacity(values.len() * 5 / 4);
        for number in [DELTA_BLOCK, DELTA_BLOCK / DELTA_MINIBLOCK, values.len()] {
            put_varint(&mut data, number);
        }
        put_signed(&mut data, values.first().map_or(0, |first| *first as i32));
        let later = values.get(1..).unwrap_or_default();
        for (block, before) in later.chunks(DELTA_BLOCK).zip(values.chunks(DELTA_BLOCK)) {
            let steps = block.iter().zip(before).map(|(to, from)| to.wrapping_sub(*from) as i32);
            let least = steps.clone().fold(least_step, i32::min);
            let mut excesses = [0; DELTA_BLOCK];
            for (excess, step) in excesses.iter_mut().zip(steps) {
                *excess = step.wrapping_sub(least) as u32;
            }
            put_signed(&mut data, least);
            let widths_at = data.len();
            data.extend([0; DELTA_BLOCK / DELTA_MINIBLOCK]);
            let used = &excesses[..block.len().next_multiple_of(DELTA_MINIBLOCK)];
            for (at, miniblock) in used.chunks_exact(DELTA_MINIBLOCK).enumerate() {
                let width = bytes_for(miniblock.iter().fold(0, |bits, excess| bits | excess));
                data[widths_at + at] = 8 * width;
                put_numbers(&mut data, miniblock, width);
            }
        }
        Self::new(Encoding::DELTA_BINARY_PACKED, data)
    }

    /// `BYTE_STREAM_SPLIT`: the lowest byte of each value, then the next byte of each, and so on.
    pub fn split<T: Copy + Into<i64>>(values: &[T]) -> Self {
        let width = size_of::<T>();
        let bits = values.iter().fold(0, |bits, value| bits | (*value).into());
        let mut data = Vec::with_capacity(size_of_val(values));
        for shift in (0..8 * width).step_by(8) {
            match (bits >> shift) as u8 {
                0 => data.resize(data.len() + values.len(), 0),
                _ => data.extend(values.iter().map(|value| ((*value).into() >> shift) as u8)),
            }
        }
        Self { parts: width, ..Self::new(Encoding::BYTE_STREAM_SPLIT, data) }
    }

    /// For positions in a table, which recur in long runs.
    pub fn numbers(values: &[u32]) -> Self {
        let count = values.iter().max().map_or(0, |most| *most as usize + 1);
        // Each value is its own key, which pays only if the dictionary is small beside them.
        if count > (values.len() / 16).min(1 << 16) {
            let plain = Vec::from_iter(values.iter().map(|value| value.to_le_bytes()));
            return Self::new(Encoding::PLAIN, plain.into_flattened());
        }
        let entries = (0..count as u32).flat_map(u32::to_le_bytes).collect();
        Self::keys(count, entries, values, Vec::new())
    }

    /// For a column that may be null. There is a key for each row that `is_present`.
    pub fn texts(texts: &[&str], keys: &[u32], is_present: &[bool]) -> Self {
        let mut levels = Vec::new();
        if keys.is_empty() || keys.len() == is_present.len() {
            put_run(&mut levels, is_present.len(), u8::from(!keys.is_empty()));
        } else {
            put_varint(&mut levels, is_present.len().div_ceil(8) << 1 | 1);
            let byte = |bits: &[bool]| bits.iter().rfold(0, |byte, bit| byte << 1 | u8::from(*bit));
            levels.extend(is_present.chunks(8).map(byte));
        }
        // Given an empty dictionary, our reader would build another one row by row.
        let texts = if texts.is_empty() { &[""] } else { texts };
        let mut entries = Vec::new();
        texts.iter().for_each(|text| put_with_length(&mut entries, text.as_bytes()));
        let mut data = Vec::new();
        put_with_length(&mut data, &levels);
        Self::keys(texts.len(), entries, keys, data)
    }

    fn constant(text: &str, rows: usize) -> Self {
        let (mut entry, mut data) = (Vec::new(), vec![8]);
        put_with_length(&mut entry, text.as_bytes());
        put_run(&mut data, rows, 0);
        Self { dictionary: Some((1, entry)), ..Self::new(Encoding::RLE_DICTIONARY, data) }
    }

    /// `RLE_DICTIONARY`, after what `data` holds.
    fn keys(count: usize, entries: Vec<u8>, keys: &[u32], mut data: Vec<u8>) -> Self {
        let width = bytes_for(count.saturating_sub(1) as u32).max(1);
        data.push(8 * width);
        if count > 1 {
            put_varint(&mut data, keys.len().div_ceil(8) << 1 | 1);
            put_numbers(&mut data, keys, width);
            put_numbers(&mut data, &[0; 8][..keys.len().next_multiple_of(8) - keys.len()], width);
        } else if !keys.is_empty() {
            put_run(&mut data, keys.len(), 0);
        }
        Self { dictionary: Some((count, entries)), ..Self::new(Encoding::RLE_DICTIONARY, data) }
    }

    pub fn with_range(self, least: u32, most: u32) -> Self {
        let range = Statistics::int32(Some(least as i32), Some(most as i32), None, Some(0), false);
        Self { statistics: Some(range), ..self }
    }
}

fn bytes_for(number: u32) -> u8 {
    (u32::BITS - number.leading_zeros()).div_ceil(8) as u8
}

/// Little-endian, in `width` bytes each.
fn put_numbers(data: &mut Vec<u8>, numbers: &[u32], width: u8) {
    fn put<const WIDTH: usize>(data: &mut Vec<u8>, numbers: &[u32]) {
        let start = data.len();
        data.resize(start + WIDTH * numbers.len(), 0);
        for (bytes, number) in data[start..].chunks_exact_mut(WIDTH).zip(numbers) {
            bytes.copy_from_slice(&number.to_le_bytes()[..WIDTH]);
        }
    }
    match width {
        0 => {}
        1 => put::<1>(data, numbers),
        2 => put::<2>(data, numbers),
        3 => put::<3>(data, numbers),
        _ => put::<4>(data, numbers),
    }
}

fn put_varint(data: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        data.push(number as u8 | 0x80);
        number >>= 7;
    }
    data.push(number as u8);
}

fn put_signed(data: &mut Vec<u8>, number: i32) {
    put_varint(data, (number << 1 ^ number >> 31) as u32 as usize);
}

fn put_run(data: &mut Vec<u8>, length: usize, value: u8) {
    put_varint(data, length << 1);
    data.push(value);
}

fn put_with_length(data: &mut Vec<u8>, bytes: &[u8]) {
    data.extend((bytes.len() as u32).to_le_bytes());
    data.extend_from_slice(bytes);
}

/// A table whose first column is `block`.
pub struct File {
    writer: Writer,
    file: SerializedFileWriter<Vec<u8>>,
    zstd: CCtx<'static>,
}

impl File {
    pub fn new(writer: Writer, fields: impl IntoIterator<Item = Field>) -> Result<Self> {
        let fields = [Field::new("block", DataType::Utf8, false)].into_iter().chain(fields);
        let schema = ArrowSchemaConverter::new().convert(&Schema::new(Vec::from_iter(fields)))?;
        let properties = WriterProperties::builder().set_offset_index_disabled(true).build();
        let file =
            SerializedFileWriter::new(Vec::new(), schema.root_schema_ptr(), Arc::new(properties))?;
        Ok(Self { writer, file, zstd: CCtx::create() })
    }

    /// With a chunk for each of the fields.
    pub fn add_row_group(
        &mut self,
        rows: usize,
        chunks: impl IntoIterator<Item = Chunk>,
    ) -> Result<()> {
        let columns = self.file.schema_descr().columns().to_vec();
        let block = Chunk::constant(&self.writer.block.to_string(), rows);
        let mut group = self.file.next_row_group()?;
        for (chunk, column) in [block].into_iter().chain(chunks).zip(columns) {
            let level = match chunk.encoding {
                Encoding::PLAIN | Encoding::RLE_DICTIONARY => self.writer.zstd_level,
                _ => QUICK_ZSTD_LEVEL,
            };
            self.zstd
                .set_parameter(CParameter::CompressionLevel(level))
                .map_err(|code| ParquetError::General(format!("zstd's error {code}")))?;
            let (bytes, metadata) = write_pages(chunk, column, rows, &mut self.zstd)?;
            let written = ColumnCloseResult {
                bytes_written: bytes.len() as u64,
                rows_written: rows as u64,
                metadata,
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            };
            group.append_column(&bytes, written)?;
        }
        group.close().map(drop)
    }

    pub fn finish(self) -> Result<Bytes> {
        Ok(self.file.into_inner()?.into())
    }
}

/// The dictionary's page, if there is one, and one page of data.
fn write_pages(
    Chunk { dictionary, encoding, data, parts, statistics }: Chunk,
    column: ColumnDescPtr,
    rows: usize,
    zstd: &mut CCtx<'static>,
) -> Result<(Bytes, ColumnChunkMetaData)> {
    let plain_bytes = data.len() + dictionary.as_ref().map_or(0, |(_, entries)| entries.len());
    if plain_bytes > i32::MAX as usize / 2 {
        return Err(ParquetError::General(format!("the column {} is too large", column.name())));
    }
    let is_compressed = plain_bytes >= FEW_BYTES;
    let mut pack = |plain: Vec<u8>, parts| match is_compressed {
        true => compress(&plain, parts, zstd).map(Bytes::from),
        false => Ok(plain.into()),
    };
    let mut sink = TrackedWrite::new(Vec::new());
    let mut pages = SerializedPageWriter::new(&mut sink);
    let mut encodings = vec![Encoding::RLE, encoding];
    let (mut data_offset, mut uncompressed_size) = (0, 0);
    if let Some((count, entries)) = dictionary {
        let size = entries.len();
        let page = Page::DictionaryPage {
            buf: pack(entries, 1)?,
            num_values: count as u32,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        };
        let written = pages.write_page(CompressedPage::new(page, size))?;
        (data_offset, uncompressed_size) = (written.compressed_size, written.uncompressed_size);
        encodings.push(Encoding::PLAIN);
    }
    let size = data.len();
    let page = Page::DataPage {
        buf: pack(data, parts)?,
        num_values: rows as u32,
        encoding,
        def_level_encoding: Encoding::RLE,
        rep_level_encoding: Encoding::RLE,
        statistics: None,
    };
    uncompressed_size += pages.write_page(CompressedPage::new(page, size))?.uncompressed_size;
    let bytes = Bytes::from(sink.into_inner()?);

    let mut metadata = ColumnChunkMetaData::builder(column)
        .set_compression(match is_compressed {
            true => Compression::ZSTD(Default::default()),
            false => Compression::UNCOMPRESSED,
        })
        .set_encodings(encodings)
        .set_num_values(rows as i64)
        .set_total_compressed_size(bytes.len() as i64)
        .set_total_uncompressed_size(uncompressed_size as i64)
        .set_dictionary_page_offset((data_offset > 0).then_some(0))
        .set_data_page_offset(data_offset as i64);
    if let Some(statistics) = statistics {
        metadata = metadata.set_statistics(statistics);
    }
    Ok((bytes, metadata.build()?))
}

fn compress(plain: &[u8], parts: usize, zstd: &mut CCtx<'static>) -> std::io::Result<Vec<u8>> {
    let mut encoder = zstd::Encoder::with_context(Vec::new(), zstd);
    encoder.set_pledged_src_size(Some(plain.len() as u64))?;
    for part in plain.chunks((plain.len() / parts).max(FEW_BYTES)) {
        encoder.write_all(part)?;
        // This ends a zstd block, and each block has its own tables.
        encoder.flush()?;
    }
    encoder.finish()
}

#[cfg(test)]
mod tests {
    use arrow::array::{Int64Array, StringArray, UInt32Array};
    use flamelake_model::UnixNanos;

    use super::*;
    use crate::block::{BlockId, Stage};
    use crate::tables::{column, read_whole};

    /// Around the ends of runs, miniblocks and blocks.
    const LENGTHS: [usize; 11] = [1, 2, 7, 8, 9, 33, 34, 1024, 1025, 1026, 70_000];

    fn read_back<T: Clone + 'static>(kind: DataType, rows: usize, chunk: Chunk) -> T {
        let writer = Writer::new(BlockId::new(UnixNanos(0)), Stage { sealed: false, level: 0 });
        let field = Field::new("only", kind.clone(), kind == DataType::Utf8);
        let mut file = File::new(writer, [field]).unwrap();
        file.add_row_group(rows, [chunk]).unwrap();
        let batch = read_whole(file.finish().unwrap(), "").unwrap();
        column::<T>(&batch, "only").unwrap().clone()
    }

    fn scattered(rows: usize, bits: u32) -> Vec<u32> {
        let number = |at: u64| (at.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32 >> (32 - bits)) as u32;
        (1..=rows as u64).map(number).collect()
    }

    #[test]
    fn numbers_of_every_width_read_back() {
        for rows in LENGTHS {
            for bits in [0, 5, 12, 17, 32] {
                let values = scattered(rows, bits);
                let chunks = [
                    Chunk::steps(&values, 0),
                    Chunk::steps(&values, -127),
                    Chunk::split(&values),
                    Chunk::numbers(&values),
                ];
                for chunk in chunks {
                    let read: UInt32Array = read_back(DataType::UInt32, rows, chunk);
                    assert_eq!(*read.values(), values, "{rows} rows of {bits} bits");
                }
            }
        }
    }

    #[test]
    fn signed_values_read_back() {
        for values in [&[0, 1 << 16, 3][..], &[i64::MIN, -1, i64::MAX]] {
            let read: Int64Array = read_back(DataType::Int64, values.len(), Chunk::split(values));
            assert_eq!(read.values(), values);
        }
    }

    #[test]
    fn texts_and_nulls_read_back() {
        let cases: [(&[&str], &[Option<u32>]); 4] = [
            (&[], &[None]),
            (&["a"], &[Some(0)]),
            (&["a"], &[None, Some(0), None]),
            (&["a", ""], &[Some(1), None, Some(0)]),
        ];
        for rows in LENGTHS {
            for (texts, pattern) in cases {
                let rows_keys = pattern.iter().copied().cycle().take(rows);
                let keys: Vec<u32> = rows_keys.clone().flatten().collect();
                let is_present: Vec<bool> = rows_keys.clone().map(|key| key.is_some()).collect();
                let chunk = Chunk::texts(texts, &keys, &is_present);
                let expected =
                    StringArray::from_iter(rows_keys.map(|key| Some(texts[key? as usize])));
                assert_eq!(read_back::<StringArray>(DataType::Utf8, rows, chunk), expected);
            }
        }
    }
}
