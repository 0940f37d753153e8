//! Builds the scan's columns. Each is built only when a query names it.

use std::sync::{Arc, LazyLock};

use arrow::array::{
    ArrayRef, Float64Array, Int64Array, ListArray, RecordBatch, RecordBatchOptions, StringArray,
    StringViewArray, UInt32Array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use arrow::error::ArrowError;
use flamelake_model::labels::{SPAN_ID, TRACE_ID};
use flamelake_model::time::nanos;
use flamelake_model::tree::ROOT;
use flamelake_model::{FrameId, SampleLabels, Tree};
use flamelake_render::Overflow;
use flamelake_store::block::{ProfileRow, SampleRow, Samples};
use flamelake_store::tables::profiles::{self, Profiles, map_array};
use flamelake_store::weighing::weights::{Standing, Weight};

/// The columns of `samples` that repeat those of its profile.
pub const PROFILE_COLUMNS: [&str; 10] = [
    "time",
    "service",
    "instance",
    "labels",
    "type",
    "kind",
    "unit",
    "profile_id",
    "round",
    "capture_id",
];
const WRITTEN_OUT_BATCH_BYTES: usize = 64 << 20;
const TREE_COLUMNS: [&str; 4] = ["function", "stack", "file", "line"];
const ID_COLUMNS: [&str; 2] = [SPAN_ID, TRACE_ID];

pub static PROFILES: LazyLock<SchemaRef> =
    LazyLock::new(|| weighted_profiles(&[], &[]).expect("no rows make a valid batch").schema());

/// The table `profiles`. Totals and durations are what each profile stands for, so that their sums
/// are what was really used, and their ratio is a rate.
pub fn weighted_profiles(
    rows: &[ProfileRow],
    standings: &[Standing],
) -> Result<RecordBatch, ArrowError> {
    let stored = profiles::batch(rows)?;
    let pairs = || rows.iter().zip(standings);
    let totals = pairs().map(|(row, one)| {
        row.header.status.is_ok().then(|| weighted(row.total, one.weight)).transpose()
    });
    let truncated = pairs().map(|(row, one)| weighted(row.truncated_total, one.weight));
    let replaced: [(&str, ArrayRef); 3] = [
        (
            "duration",
            Arc::new(Int64Array::from_iter_values(standings.iter().map(|one| nanos(one.duration)))),
        ),
        ("total", Arc::new(totals.collect::<Result<Int64Array, _>>()?)),
        ("truncated_total", Arc::new(Int64Array::from(truncated.collect::<Result<Vec<_>, _>>()?))),
    ];
    let schema = stored.schema();
    let mut columns = Vec::new();
    for (field, array) in schema.fields().iter().zip(stored.columns()) {
        let array =
            replaced.iter().find(|(name, _)| name == field.name()).map_or(array, |own| &own.1);
        columns.push((field.name().as_str(), array.clone(), field.is_nullable()));
    }
    let weights = Float64Array::from_iter_values(standings.iter().map(|one| one.weight.as_f64()));
    columns.extend([
        ("weight", Arc::new(weights) as ArrayRef, false),
        ("observed_total", stored["total"].clone(), true),
        ("observed_duration", stored["duration"].clone(), false),
    ]);
    RecordBatch::try_from_iter_with_nullable(columns)
}

fn weighted(value: i64, weight: Weight) -> Result<i64, ArrowError> {
    let overflow = |_| ArrowError::ArithmeticOverflow(Overflow.to_string());
    weight.times(value.into()).try_into().map_err(overflow)
}

fn name_field() -> FieldRef {
    Arc::new(Field::new_list_field(DataType::Utf8View, true))
}

pub static SAMPLES: LazyLock<SchemaRef> = LazyLock::new(|| {
    let shared = |name| PROFILES.field_with_name(name).expect("it is a column of profiles").clone();
    Arc::new(Schema::new(vec![
        shared("time"),
        shared("service"),
        shared("instance"),
        shared("labels"),
        shared("labels").with_name("sample_labels"),
        shared("type"),
        shared("kind"),
        shared("unit"),
        Field::new("value", DataType::Int64, false),
        Field::new("function", DataType::Utf8View, true),
        Field::new("stack", DataType::List(name_field()), false),
        shared("profile_id"),
        Field::new("file", DataType::Utf8View, true),
        Field::new("line", DataType::Int64, true),
        Field::new("span_id", DataType::Utf8, true),
        Field::new("trace_id", DataType::Utf8, true),
        shared("round"),
        shared("capture_id"),
        shared("weight"),
        Field::new("observed_value", DataType::Int64, false),
    ]))
});

/// The columns of `samples` that follow from its set of sample labels.
pub static LABEL_SETS: LazyLock<SchemaRef> = LazyLock::new(|| {
    let is_label = |field: &&FieldRef| {
        field.name() == "sample_labels" || ID_COLUMNS.contains(&field.name().as_str())
    };
    Arc::new(Schema::new(SAMPLES.fields().iter().filter(is_label).cloned().collect::<Vec<_>>()))
});

/// Samples as operators read them. `block` and `row` are a [`flamelake_store::weighing::RowAddress`]. Each of
/// `labels` adds a column with that sample label's text.
pub fn integer_schema(labels: &[String]) -> SchemaRef {
    let ids = ["block", "row", "node"].map(|name| Field::new(name, DataType::UInt32, false));
    let value = Field::new("value", DataType::Int64, false);
    let labels = labels
        .iter()
        .map(|name| Field::new(format!("{LABEL_PREFIX}{name}"), DataType::Utf8, false));
    Arc::new(Schema::new(ids.into_iter().chain([value]).chain(labels).collect::<Vec<_>>()))
}

const LABEL_PREFIX: &str = "label:";

pub fn needs_profiles(schema: &Schema) -> bool {
    schema.fields().iter().any(|field| PROFILE_COLUMNS.contains(&field.name().as_str()))
}

pub fn needs_tree(schema: &Schema) -> bool {
    schema.fields().iter().any(|field| TREE_COLUMNS.contains(&field.name().as_str()))
}

pub fn needs_labels(schema: &Schema) -> bool {
    let mut names = schema.fields().iter().map(|field| field.name().as_str());
    names.any(|name| {
        name == "sample_labels" || ID_COLUMNS.contains(&name) || name.starts_with(LABEL_PREFIX)
    })
}

/// A block's tree, with its names as arrays that batches share and do not copy.
pub struct Names {
    tree: Arc<Tree>,
    functions: StringViewArray,
    files: StringViewArray,
    longest_name_bytes: usize,
}

impl Names {
    pub fn new(tree: Arc<Tree>) -> Self {
        let functions = || tree.frames().iter().map(|frame| &frame.function);
        let files = functions()
            .map(|function| Some(&function.file).filter(|file| !file.is_empty()))
            .collect();
        Self {
            functions: StringViewArray::from_iter_values(functions().map(|f| &f.name)),
            files,
            longest_name_bytes: functions().map(|f| f.name.len()).max().unwrap_or(0),
            tree,
        }
    }

    fn column(&self, name: &str, samples: &[SampleRow]) -> Result<ArrayRef, ArrowError> {
        let tree = &self.tree;
        let leaves = samples
            .iter()
            .map(|sample| (sample.node != ROOT).then(|| tree.frame_id(sample.node).0));
        match name {
            "function" => take(&self.functions, &UInt32Array::from_iter(leaves), None),
            "file" => take(&self.files, &UInt32Array::from_iter(leaves), None),
            "line" => {
                let lines = leaves
                    .map(|leaf| Some(tree.frames()[FrameId(leaf?)].line).filter(|line| *line != 0));
                Ok(Arc::new(Int64Array::from_iter(lines)))
            }
            _ => {
                let mut frames = Vec::new();
                for sample in samples {
                    let start = frames.len();
                    frames.extend(tree.ancestry(sample.node).map(|node| tree.frame_id(node).0));
                    frames[start..].reverse();
                }
                let offsets =
                    OffsetBuffer::from_lengths(samples.iter().map(|s| tree.depth(s.node) as usize));
                let names = take(&self.functions, &UInt32Array::from(frames), None)?;
                Ok(Arc::new(ListArray::try_new(name_field(), offsets, names, None)?))
            }
        }
    }
}

/// What one block's batches are built from.
pub struct BlockColumns {
    pub block: u32,
    pub profiles: Arc<Profiles>,
    /// The same as columns, when the schema [`needs_profiles`].
    pub shared: Option<RecordBatch>,
    /// For each of its profiles. Empty when values are wanted as they were observed.
    pub weights: Arc<[Weight]>,
    /// Present when the schema [`needs_tree`].
    pub names: Option<Names>,
}

impl BlockColumns {
    /// Stacks share their names, until an operator groups or sorts by them. It then writes a whole
    /// batch out before it asks for the memory, so batches of long stacks are kept short.
    pub fn batches(
        &self,
        schema: &SchemaRef,
        samples: &Samples,
    ) -> Result<Vec<RecordBatch>, ArrowError> {
        let whole = self.batch(schema, samples)?;
        let Some(names) = self.names.as_ref().filter(|_| schema.index_of("stack").is_ok()) else {
            return Ok(vec![whole]);
        };
        let (mut batches, mut start, mut bytes) = (Vec::new(), 0, 0);
        for (at, sample) in samples.rows.iter().enumerate() {
            bytes += names.tree.depth(sample.node) as usize * names.longest_name_bytes;
            if bytes >= WRITTEN_OUT_BATCH_BYTES || at + 1 == samples.rows.len() {
                batches.push(whole.slice(start, at + 1 - start));
                (start, bytes) = (at + 1, 0);
            }
        }
        Ok(batches)
    }

    pub fn batch(&self, schema: &SchemaRef, samples: &Samples) -> Result<RecordBatch, ArrowError> {
        let columns = schema.fields().iter().map(|field| self.column(field.name(), samples));
        let options = RecordBatchOptions::new().with_row_count(Some(samples.rows.len()));
        RecordBatch::try_new_with_options(
            schema.clone(),
            columns.collect::<Result<_, _>>()?,
            &options,
        )
    }

    fn column(
        &self,
        name: &str,
        Samples { rows, label_sets }: &Samples,
    ) -> Result<ArrayRef, ArrowError> {
        let ids = |of: fn(&SampleRow) -> u32| UInt32Array::from_iter_values(rows.iter().map(of));
        let per_sample =
            |sets: &dyn arrow::array::Array| take(sets, &ids(|sample| sample.labels), None);
        if let Some(label) = name.strip_prefix(LABEL_PREFIX) {
            return per_sample(&StringArray::from_iter_values(
                label_sets.iter().map(|set| set.text(label)),
            ));
        }
        match (
            name,
            &self.names,
            self.shared.as_ref().and_then(|shared| shared.column_by_name(name)),
        ) {
            ("block", ..) => Ok(Arc::new(UInt32Array::from_value(self.block, rows.len()))),
            ("row", ..) => Ok(Arc::new(ids(|sample| sample.row.0))),
            ("node", ..) => Ok(Arc::new(ids(|sample| sample.node.0))),
            ("weight", ..) => {
                let weights = rows.iter().map(|sample| self.weights[sample.row].as_f64());
                Ok(Arc::new(Float64Array::from_iter_values(weights)))
            }
            ("value", ..) if !self.weights.is_empty() => {
                let values =
                    rows.iter().map(|sample| weighted(sample.value, self.weights[sample.row]));
                Ok(Arc::new(Int64Array::from(values.collect::<Result<Vec<_>, _>>()?)))
            }
            ("value" | "observed_value", ..) => {
                Ok(Arc::new(Int64Array::from_iter_values(rows.iter().map(|sample| sample.value))))
            }
            ("sample_labels", ..) => per_sample(&map_array(label_sets.iter().map(label_pairs))?),
            ("span_id" | "trace_id", ..) => {
                let texts = label_sets
                    .iter()
                    .map(|set| Some(set.text(name)).filter(|text| !text.is_empty()));
                per_sample(&StringArray::from_iter(texts))
            }
            (_, _, Some(shared)) => take(shared, &ids(|sample| sample.row.0), None),
            (_, Some(names), _) => names.column(name, rows),
            _ => Err(ArrowError::SchemaError(format!("the scan has no column {name}"))),
        }
    }
}

fn label_pairs(set: &SampleLabels) -> impl Iterator<Item = (&str, String)> {
    set.by_name()
        .filter(|(name, _)| !ID_COLUMNS.contains(name))
        .map(|(name, _)| (name, set.text(name)))
}
