//! The names, arguments and columns of the table functions.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, Float64Array, Int64Array, ListBuilder, RecordBatch, StringArray,
    StringBuilder, TimestampNanosecondArray,
};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use flamelake_analysis::{Answer, Finding, Scope};
use flamelake_api::Question;
use flamelake_core::series::Series;
use flamelake_model::UnixNanos;
use flamelake_model::pin::Pin;
use flamelake_render::{DiffRow, FlameNode, TopRow};
use flamelake_store::tables::profiles::map_array;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum View {
    FlameGraph,
    Top,
    Diff,
    DiffFlameGraph,
    Series,
    Findings(Question),
    Pins,
}

impl View {
    pub const ALL: [Self; 11] = [
        Self::FlameGraph,
        Self::Top,
        Self::Diff,
        Self::DiffFlameGraph,
        Self::Series,
        Self::Findings(Question::Changes),
        Self::Findings(Question::Onsets),
        Self::Findings(Question::Leaks),
        Self::Findings(Question::Outliers),
        Self::Findings(Question::Gate),
        Self::Pins,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::FlameGraph => "flamegraph",
            Self::Top => "top",
            Self::Diff => "diff",
            Self::DiffFlameGraph => "diff_flamegraph",
            Self::Series => "series",
            Self::Findings(question) => question.name(),
            Self::Pins => "pins",
        }
    }

    /// The parameters that may be given without their names.
    pub fn positions(self) -> &'static [&'static str] {
        match self {
            Self::FlameGraph | Self::Top => &["type", "select", "from", "to"],
            Self::Diff
            | Self::DiffFlameGraph
            | Self::Findings(Question::Changes | Question::Gate) => {
                &["type", "select", "from", "to", "base_select", "base_from", "base_to"]
            }
            Self::Series => &["type", "select", "from", "to", "step", "group_by"],
            Self::Findings(_) => &["type", "select", "from", "to"],
            Self::Pins => &[],
        }
    }

    pub fn schema(self) -> SchemaRef {
        let empty = match self {
            Self::FlameGraph => flame_graph(&[]),
            Self::Top => top(&[]),
            Self::Diff => diff(&[], ""),
            Self::DiffFlameGraph => diff_flame_graph(&[]),
            Self::Series => series(&[]),
            Self::Findings(Question::Gate) => gate(None),
            Self::Findings(_) => findings(&[]),
            Self::Pins => pins(&[]),
        };
        empty.expect("no rows make a valid batch").schema()
    }
}

fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> Result<RecordBatch, ArrowError> {
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, true)))
}

fn array(array: impl Array + 'static) -> ArrayRef {
    Arc::new(array)
}

fn integers<T, V: Into<Option<i64>>>(rows: &[T], of: impl Fn(&T) -> V) -> ArrayRef {
    array(rows.iter().map(|row| of(row).into()).collect::<Int64Array>())
}

fn floats<T, V: Into<Option<f64>>>(rows: &[T], of: impl Fn(&T) -> V) -> ArrayRef {
    array(rows.iter().map(|row| of(row).into()).collect::<Float64Array>())
}

fn texts<'a, T>(rows: &'a [T], of: impl Fn(&'a T) -> Option<&'a str>) -> ArrayRef {
    array(rows.iter().map(of).collect::<StringArray>())
}

/// As Grafana's flame graph panel wants them.
pub fn flame_graph(nodes: &[FlameNode]) -> Result<RecordBatch, ArrowError> {
    batch([
        ("level", integers(nodes, |node| i64::from(node.level))),
        ("value", integers(nodes, |node| node.total)),
        ("self", integers(nodes, |node| node.own)),
        ("label", texts(nodes, |node| Some(&node.name))),
    ])
}

/// The panel takes the baseline as `value`, and the other side as `valueRight`.
pub fn diff_flame_graph(nodes: &[FlameNode]) -> Result<RecordBatch, ArrowError> {
    batch([
        ("level", integers(nodes, |node| i64::from(node.level))),
        ("value", integers(nodes, |node| node.base_total)),
        ("self", integers(nodes, |node| node.base_self)),
        ("label", texts(nodes, |node| Some(&node.name))),
        ("valueRight", integers(nodes, |node| node.total)),
        ("selfRight", integers(nodes, |node| node.own)),
    ])
}

pub fn top(rows: &[TopRow]) -> Result<RecordBatch, ArrowError> {
    batch([
        ("function", texts(rows, |row| Some(&row.function))),
        ("self", integers(rows, |row| row.own)),
        ("total", integers(rows, |row| row.total)),
        ("self_share", floats(rows, |row| row.self_share)),
        ("total_share", floats(rows, |row| row.total_share)),
        ("self_rate", floats(rows, |row| row.self_rate)),
        ("total_rate", floats(rows, |row| row.total_rate)),
        ("file", texts(rows, |row| row.file.as_deref())),
        ("line", integers(rows, |row| row.line)),
    ])
}

pub fn diff(rows: &[DiffRow], change_unit: &str) -> Result<RecordBatch, ArrowError> {
    batch([
        ("function", texts(rows, |row| Some(&row.function))),
        ("self_change", floats(rows, |row| row.self_change)),
        ("total_change", floats(rows, |row| row.total_change)),
        ("change_unit", texts(rows, |_| Some(change_unit))),
        ("base_self", integers(rows, |row| row.base_self)),
        ("self", integers(rows, |row| row.own)),
        ("base_total", integers(rows, |row| row.base_total)),
        ("total", integers(rows, |row| row.total)),
        ("file", texts(rows, |row| row.file.as_deref())),
        ("line", integers(rows, |row| row.line)),
    ])
}

/// In order of time, which dashboards ask for.
pub fn series(series: &[Series]) -> Result<RecordBatch, ArrowError> {
    let mut rows: Vec<_> =
        series.iter().flat_map(|s| s.points.iter().map(move |point| (&s.labels, point))).collect();
    rows.sort_by_key(|(_, point)| point.time);
    let times =
        TimestampNanosecondArray::from_iter_values(rows.iter().map(|(_, point)| point.time.0));
    batch([
        ("time", array(times.with_timezone("UTC"))),
        ("labels", array(map_array(rows.iter().map(|(labels, _)| *labels))?)),
        ("value", integers(&rows, |(_, point)| point.value)),
        ("rate", floats(&rows, |(_, point)| point.rate)),
        ("profiles", integers(&rows, |(_, point)| point.profiles as i64)),
        ("restarts", integers(&rows, |(_, point)| point.restarts as i64)),
    ])
}

fn times<T>(rows: &[T], of: impl Fn(&T) -> Option<UnixNanos>) -> ArrayRef {
    array(
        rows.iter()
            .map(|row| Some(of(row)?.0))
            .collect::<TimestampNanosecondArray>()
            .with_timezone("UTC"),
    )
}

pub fn findings(rows: &[Finding]) -> Result<RecordBatch, ArrowError> {
    let mut stacks = ListBuilder::new(StringBuilder::new());
    rows.iter().for_each(|row| stacks.append_value(row.stack.iter().map(Some)));
    batch([
        ("function", texts(rows, |row| row.function.as_deref())),
        ("scope", texts(rows, |row| Some(if row.scope == Scope::Own { "self" } else { "total" }))),
        ("type", texts(rows, |row| Some(&row.type_name))),
        ("service", texts(rows, |row| row.service.as_deref())),
        ("instance", texts(rows, |row| row.instance.as_deref())),
        ("change", floats(rows, |row| row.size.change)),
        ("low", floats(rows, |row| row.size.low)),
        ("high", floats(rows, |row| row.size.high)),
        ("change_unit", texts(rows, |row| Some(&row.change_unit))),
        ("base", floats(rows, |row| row.size.base)),
        ("now", floats(rows, |row| row.size.now)),
        ("unit", texts(rows, |row| Some(&row.unit))),
        ("share", floats(rows, |row| row.share)),
        ("time", times(rows, |row| row.time)),
        ("note", texts(rows, |row| Some(&row.note))),
        ("stack", array(stacks.finish())),
        ("link", texts(rows, |row| Some(&row.link))),
    ])
}

/// A row for each finding, or one without, since a pass is an answer too.
pub fn gate(answer: Option<&Answer>) -> Result<RecordBatch, ArrowError> {
    let mut rows: Vec<_> = answer.iter().flat_map(|answer| &answer.findings).map(Some).collect();
    rows.resize(rows.len().max(answer.is_some().into()), None);
    batch([
        ("outcome", texts(&rows, |_| Some(answer?.outcome.as_str()))),
        ("verdict", texts(&rows, |_| Some(&answer?.verdict))),
        ("function", texts(&rows, |row| (*row)?.function.as_deref())),
        ("change", floats(&rows, |row| row.map(|row| row.size.change))),
        ("low", floats(&rows, |row| row.map(|row| row.size.low))),
        ("high", floats(&rows, |row| row.map(|row| row.size.high))),
        ("change_unit", texts(&rows, |row| Some(&(*row)?.change_unit))),
        ("share", floats(&rows, |row| row.map(|row| row.share))),
        ("link", texts(&rows, |row| Some(&(*row)?.link))),
    ])
}

pub fn pins(rows: &[Pin]) -> Result<RecordBatch, ArrowError> {
    batch([
        ("id", texts(rows, |pin| Some(&pin.id))),
        ("note", texts(rows, |pin| Some(&pin.note))),
        ("selector", texts(rows, |pin| Some(&pin.select))),
        ("from_time", times(rows, |pin| Some(pin.from))),
        ("to_time", times(rows, |pin| Some(pin.to))),
        ("created", times(rows, |pin| Some(pin.created))),
    ])
}
