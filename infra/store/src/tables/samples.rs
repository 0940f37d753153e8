//! `samples`: a value per profile row, node and set of sample labels.

pub(super) mod pages;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, AsArray, DictionaryArray, Int64Array, RecordBatch, StringArray, UInt32Array,
};
use arrow::datatypes::{DataType, Field, Schema, UInt32Type};
use bytes::Bytes;
use flamelake_model::{LabelValue, NodeId, SampleLabels};
use foldhash::HashMap;
use pages::{Chunk, File};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::statistics::Statistics;
use serde_json::{Map, Value, json};

use super::profiles::Profiles;
use super::{ROW_GROUP_ROWS, TableError, Writer, column};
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
    let kinds = [DataType::UInt32, DataType::UInt32, DataType::Int64];
    let numbers =
        VALUE_COLUMNS.iter().zip(kinds).map(|(name, kind)| Field::new(*name, kind, false));
    let texts = LABEL_COLUMNS.map(|name| Field::new(name, DataType::Utf8, true));
    let mut file = File::new(writer, numbers.chain(texts))?;
    let is_used = [0, 1, 2].map(|at| labels.iter().any(|set| set.0[at].is_some()));
    for samples in groups.iter().flat_map(|group| group.chunks(ROW_GROUP_ROWS)) {
        let nodes: Vec<u32> = samples.iter().map(|sample| sample.node.0).collect();
        let scaled = |sample: &SampleRow| match profiles[sample.row].scale {
            1 => sample.value,
            scale => sample.value / scale,
        };
        let values: Vec<i64> = samples.iter().map(scaled).collect();
        let numbers = [profile_chunk(samples), Chunk::steps(&nodes, 0), Chunk::split(&values)];
        let texts = (0..LABEL_COLUMNS.len()).map(|at| match is_used[at] {
            true => label_chunk(samples, |set| labels[set as usize].0[at].as_deref()),
            false => Chunk::texts(&[], &[], &vec![false; samples.len()]),
        });
        file.add_row_group(samples.len(), numbers.into_iter().chain(texts))?;
    }
    Ok(file.finish()?)
}

fn profile_chunk(samples: &[SampleRow]) -> Chunk {
    let rows: Vec<u32> = samples.iter().map(|sample| sample.row.0).collect();
    let least = rows.iter().copied().fold(u32::MAX, u32::min);
    let most = rows.iter().copied().fold(0, u32::max);
    // Steps are better while any of them, up or down, fits a byte.
    let chunk = match i8::try_from(most - least) {
        Ok(span) => Chunk::steps(&rows, -i32::from(span)),
        Err(_) => Chunk::split(&rows),
    };
    chunk.with_range(least, most)
}

fn label_chunk<'a>(samples: &[SampleRow], text_of: impl Fn(u32) -> Option<&'a str>) -> Chunk {
    let (mut texts, mut keys) = (Vec::new(), Vec::new());
    let mut is_present = Vec::with_capacity(samples.len());
    // Sets that differ in another column share a text in this one.
    let (mut keys_by_set, mut keys_by_text) = (HashMap::default(), HashMap::default());
    for sample in samples {
        let text = text_of(sample.labels);
        is_present.push(text.is_some());
        let Some(text) = text else { continue };
        keys.push(*keys_by_set.entry(sample.labels).or_insert_with(|| {
            *keys_by_text.entry(text).or_insert_with(|| {
                texts.push(text);
                texts.len() as u32 - 1
            })
        }));
    }
    Chunk::texts(&texts, &keys, &is_present)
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
    bytes: Bytes,
    metadata: ArrowReaderMetadata,
    /// Those not yet begun. Each is read alone, since a batch across two would lose their dictionaries.
    row_groups: std::vec::IntoIter<usize>,
    batches: Option<ParquetRecordBatchReader>,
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
        let row_groups = Vec::from_iter(groups.map(|(at, _)| at)).into_iter();
        Ok(Self { bytes, metadata, row_groups, batches: None, wanted, node_count })
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>, TableError> {
        loop {
            if let Some(batch) = self.batches.as_mut().and_then(Iterator::next) {
                return Ok(Some(batch?));
            }
            let Some(row_group) = self.row_groups.next() else { return Ok(None) };
            let labels = LABEL_COLUMNS.into_iter().filter(|_| self.wanted.labels);
            let columns = VALUE_COLUMNS.into_iter().chain(labels);
            let columns = ProjectionMask::columns(self.metadata.parquet_schema(), columns);
            let (bytes, metadata) = (self.bytes.clone(), self.metadata.clone());
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, metadata)
                .with_row_groups(vec![row_group])
                .with_projection(columns)
                .with_batch_size(BATCH_ROWS);
            self.batches = Some(builder.build()?);
        }
    }

    fn decode(&self, batch: &RecordBatch) -> Result<Samples, TableError> {
        let rows = column::<UInt32Array>(batch, "profile")?.values();
        let nodes = column::<UInt32Array>(batch, "node")?.values();
        let values = column::<Int64Array>(batch, "value")?.values();
        let mut labels = self.wanted.labels.then(|| LabelReader::new(batch)).transpose()?;
        labels.take_if(|labels| labels.are_all_null());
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
        Some(self.next_batch().transpose()?.and_then(|batch| self.decode(&batch)))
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

    fn are_all_null(&self) -> bool {
        self.columns.iter().all(|(keys, _)| keys.null_count() == keys.len())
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
