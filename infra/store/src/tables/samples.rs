//! `samples`: a value per profile row, node and set of sample labels.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, DictionaryArray, Int64Array, RecordBatch, StringArray, UInt32Array,
};
use arrow::datatypes::{DataType, Field, Schema, UInt32Type};
use arrow::error::ArrowError;
use bytes::Bytes;
use flamelake_model::{LabelValue, NodeId, SampleLabels};
use foldhash::HashMap;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Encoding;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::statistics::Statistics;
use serde_json::{Map, Value, json};

use super::profiles::Profiles;
use super::{TableError, Writer, batch_of, column, optional, required};
use crate::block::{FileMeta, ProfileRow, RowId, SampleRow, Samples};

const VALUE_COLUMNS: [&str; 3] = ["profile", "node", "value"];
/// Span and trace ids differ from sample to sample, and would spoil the other labels' dictionary.
const LABEL_COLUMNS: [&str; 3] = ["sample_labels", "span_id", "trace_id"];
const BATCH_ROWS: usize = 8192;

/// One set of sample labels as the text of [`LABEL_COLUMNS`].
///
/// The first is a JSON object. A value is a string, a number, `{"value": 3, "unit": "bytes"}`, or a
/// list of those when a name repeats.
pub struct StoredLabels([Option<String>; 3]);

impl StoredLabels {
    pub fn new(labels: &SampleLabels) -> Self {
        let value = |(_, value): &(String, LabelValue)| match value {
            LabelValue::Text(text) => json!(text),
            LabelValue::Number { value, unit } if unit.is_empty() => json!(value),
            LabelValue::Number { value, unit } => json!({ "value": value, "unit": unit }),
        };
        let mut columns = [None, None, None];
        let mut object = Map::new();
        for (name, pairs) in labels.by_name() {
            match (LABEL_COLUMNS.iter().position(|column| *column == name), pairs) {
                (Some(own @ 1..), [(_, LabelValue::Text(id))]) => columns[own] = Some(id.clone()),
                (_, [pair]) => drop(object.insert(name.to_owned(), value(pair))),
                _ => drop(object.insert(name.to_owned(), pairs.iter().map(value).collect())),
            }
        }
        columns[0] = (!object.is_empty()).then(|| Value::Object(object).to_string());
        Self(columns)
    }

    fn parse([json, ids @ ..]: [Option<&str>; 3]) -> Option<SampleLabels> {
        let label = |value: &Value| match value {
            Value::String(text) => Some(LabelValue::Text(text.clone())),
            Value::Number(number) => {
                Some(LabelValue::Number { value: number.as_i64()?, unit: String::new() })
            }
            _ => Some(LabelValue::Number {
                value: value["value"].as_i64()?,
                unit: value["unit"].as_str()?.to_owned(),
            }),
        };
        let mut pairs = Vec::new();
        for (name, value) in serde_json::from_str::<Map<_, _>>(json.unwrap_or("{}")).ok()? {
            for value in value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice) {
                pairs.push((name.clone(), label(value)?));
            }
        }
        for (name, id) in LABEL_COLUMNS[1..].iter().zip(ids) {
            pairs.extend(id.map(|id| ((*name).to_owned(), LabelValue::Text(id.to_owned()))));
        }
        Some(SampleLabels::new(pairs))
    }
}

/// Each of `groups` becomes a row group.
pub fn write(
    writer: Writer,
    groups: &[Vec<SampleRow>],
    profiles: &[ProfileRow],
    labels: &[StoredLabels],
) -> Result<Bytes, TableError> {
    let texts = [0, 1, 2].map(|at| -> ArrayRef {
        Arc::new(StringArray::from_iter(labels.iter().map(|set| set.0[at].as_deref())))
    });
    let batch = |samples: &Vec<SampleRow>| -> Result<RecordBatch, ArrowError> {
        let scaled = samples.iter().map(|sample| sample.value / profiles[sample.row].scale);
        let label_column = |at: usize| {
            let keys =
                samples.iter().map(|s| labels[s.labels as usize].0[at].as_ref().map(|_| s.labels));
            let keys = match texts[at].null_count() == labels.len() {
                true => UInt32Array::new_null(samples.len()),
                false => keys.collect(),
            };
            DictionaryArray::try_new(keys, texts[at].clone())
                .map(|array| optional(LABEL_COLUMNS[at], array))
        };
        batch_of([
            required("profile", UInt32Array::from_iter_values(samples.iter().map(|s| s.row.0))),
            required("node", UInt32Array::from_iter_values(samples.iter().map(|s| s.node.0))),
            required("value", Int64Array::from_iter_values(scaled)),
            label_column(0)?,
            label_column(1)?,
            label_column(2)?,
        ])
    };
    let encodings =
        [("node", Encoding::DELTA_BINARY_PACKED), ("value", Encoding::BYTE_STREAM_SPLIT)];
    writer.write(
        groups.iter().filter(|group| !group.is_empty()).map(batch),
        &encodings,
        &["profile"],
    )
}

/// Which samples of a block to read.
#[derive(Debug, Clone)]
pub struct SampleRequest {
    pub profiles: Arc<Profiles>,
    /// One flag per row of `profiles`.
    pub rows: Arc<[bool]>,
    /// Without it, every sample has the empty set of labels.
    pub labels: bool,
}

impl SampleRequest {
    pub fn needs(&self, file: &FileMeta) -> bool {
        file.profiles.clone().is_none_or(|rows| self.any_in(rows))
    }

    /// A range that makes no sense is read, so that the reader reports it.
    fn any_in(&self, range: Range<u32>) -> bool {
        self.rows
            .get(range.start as usize..range.end as usize)
            .is_none_or(|rows| rows.contains(&true))
    }
}

/// Decodes a file piece by piece, skipping the row groups that hold no wanted row.
pub struct Reader {
    batches: ParquetRecordBatchReader,
    wanted: SampleRequest,
    node_count: u64,
}

impl Reader {
    pub fn new(bytes: Bytes, wanted: SampleRequest, node_count: u64) -> Result<Self, TableError> {
        let plain = ArrowReaderMetadata::load(&bytes, ArrowReaderOptions::new())?;
        let as_dictionary =
            |field: &Arc<Field>| match LABEL_COLUMNS.contains(&field.name().as_str()) {
                true => Arc::new(Field::new_dictionary(
                    field.name(),
                    DataType::UInt32,
                    DataType::Utf8,
                    true,
                )),
                false => field.clone(),
            };
        let schema =
            Schema::new(plain.schema().fields().iter().map(as_dictionary).collect::<Vec<_>>());
        let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
        let metadata = ArrowReaderMetadata::try_new(plain.metadata().clone(), options)?;

        let groups = metadata.metadata().row_groups().iter().enumerate();
        let groups =
            groups.filter(|(_, group)| rows_in(group).is_none_or(|rows| wanted.any_in(rows)));
        let groups = groups.map(|(at, _)| at).collect();
        let columns =
            VALUE_COLUMNS.into_iter().chain(LABEL_COLUMNS.into_iter().filter(|_| wanted.labels));
        let columns = ProjectionMask::columns(metadata.parquet_schema(), columns);
        let batches = ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, metadata)
            .with_row_groups(groups)
            .with_projection(columns)
            .with_batch_size(BATCH_ROWS)
            .build()?;
        Ok(Self { batches, wanted, node_count })
    }

    fn decode(&self, batch: &RecordBatch) -> Result<Samples, TableError> {
        let rows = column::<UInt32Array>(batch, "profile")?.values();
        let nodes = column::<UInt32Array>(batch, "node")?.values();
        let values = column::<Int64Array>(batch, "value")?.values();
        let mut labels = self.wanted.labels.then(|| LabelReader::new(batch)).transpose()?;
        let mut samples = Vec::with_capacity(rows.len());
        for (at, (&row, &node)) in rows.iter().zip(nodes).enumerate() {
            if !*self.wanted.rows.get(row as usize).ok_or(TableError::Column("profile"))? {
                continue;
            }
            if u64::from(node) >= self.node_count {
                return Err(TableError::Column("node"));
            }
            let scale = self.wanted.profiles.rows[row as usize].scale;
            let value = values[at].checked_mul(scale).ok_or(TableError::Column("value"))?;
            let labels = labels.as_mut().map_or(Ok(0), |labels| labels.id(at))?;
            samples.push(SampleRow { row: RowId(row), node: NodeId(node), labels, value });
        }
        let label_sets = labels.map_or_else(|| vec![SampleLabels::default()], |labels| labels.sets);
        Ok(Samples { rows: samples, label_sets })
    }
}

impl Iterator for Reader {
    type Item = Result<Samples, TableError>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.batches.next()?.map_err(Into::into).and_then(|batch| self.decode(&batch)))
    }
}

fn rows_in(group: &RowGroupMetaData) -> Option<Range<u32>> {
    let chunk = group.columns().iter().find(|chunk| chunk.column_descr().name() == "profile")?;
    let Statistics::Int32(statistics) = chunk.statistics()? else { return None };
    Some(*statistics.min_opt()? as u32..(*statistics.max_opt()? as u32).checked_add(1)?)
}

/// Parses each distinct set of labels in a batch once.
struct LabelReader<'a> {
    columns: Vec<(&'a UInt32Array, &'a StringArray)>,
    ids: HashMap<[Option<u32>; 3], u32>,
    sets: Vec<SampleLabels>,
}

impl<'a> LabelReader<'a> {
    fn new(batch: &'a RecordBatch) -> Result<Self, TableError> {
        let parts = |name| {
            let array = column::<DictionaryArray<UInt32Type>>(batch, name)?;
            Ok((array.keys(), array.values().as_string_opt().ok_or(TableError::Column(name))?))
        };
        let columns = LABEL_COLUMNS.into_iter().map(parts).collect::<Result<_, TableError>>()?;
        Ok(Self { columns, ids: HashMap::default(), sets: Vec::new() })
    }

    fn id(&mut self, row: usize) -> Result<u32, TableError> {
        let keys = [0, 1, 2]
            .map(|at| self.columns[at].0)
            .map(|keys| keys.is_valid(row).then(|| keys.value(row)));
        if let Some(id) = self.ids.get(&keys) {
            return Ok(*id);
        }
        let texts = [0, 1, 2].map(|at| keys[at].map(|key| self.columns[at].1.value(key as usize)));
        self.sets.push(StoredLabels::parse(texts).ok_or(TableError::Column(LABEL_COLUMNS[0]))?);
        Ok(*self.ids.entry(keys).or_insert(self.sets.len() as u32 - 1))
    }
}
