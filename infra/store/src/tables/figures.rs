//! A rollup's `figures`, in four sections: its streams, its slices, its groups, and the figures.
//!
//! A figure's times count from the start of its hour. What few figures have is JSON in `rest`.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{
    Array, BooleanArray, Decimal128Array, Float64Array, Int64Array, RecordBatch, StringArray,
    UInt32Array, UInt64Array,
};
use bytes::Bytes;
use flamelake_model::time::{duration, nanos};
use flamelake_model::{Kind, Measure, Origin, Source, TimeRange, UnixNanos};
use serde::{Deserialize, Serialize};

use super::sections::{self, Sections};
use super::{TableError, WIDE_INTEGER, batch_of, column, optional, required};
use crate::rollup::{Figure, Figures, Incidents, Slice, Stream};
use crate::weighing::spread::Portion;

type SliceColumns = [&'static str; 7];

const SLICE_COLUMNS: SliceColumns = [
    "slice_start",
    "slice_end",
    "slice_key",
    "slice_weight",
    "slice_error",
    "slice_folded",
    "slice_signed",
];
const GROUP_COLUMNS: SliceColumns = [
    "group_start",
    "group_end",
    "group_key",
    "group_weight",
    "group_error",
    "group_folded",
    "group_signed",
];

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Rest {
    later_lives: Vec<TimeRange>,
    incidents: Option<Box<Incidents>>,
}

fn wide(values: impl Iterator<Item = i128>) -> Decimal128Array {
    Decimal128Array::from_iter_values(values).with_data_type(WIDE_INTEGER)
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

fn streams_batch(streams: &[Stream]) -> Result<RecordBatch, TableError> {
    let text = |of: fn(&Stream) -> &str| StringArray::from_iter_values(streams.iter().map(of));
    let labels = streams.iter().map(|stream| json(&stream.row.header.origin.labels));
    Ok(batch_of([
        required("service", text(|one| &one.row.header.origin.service)),
        required("instance", text(|one| &one.row.header.origin.instance)),
        required("labels", StringArray::from_iter_values(labels)),
        required("source", text(|one| one.row.header.source.as_str())),
        required("type", text(|one| &one.row.measure.name)),
        required("unit", text(|one| &one.row.measure.unit)),
        required("kind", text(|one| one.row.measure.kind.as_str())),
        required(
            "period",
            Int64Array::from_iter_values(streams.iter().map(|one| one.row.measure.period)),
        ),
        required(
            "sample_label_names",
            StringArray::from_iter_values(
                streams.iter().map(|one| json(&one.row.sample_label_names)),
            ),
        ),
        required("ordinal", UInt32Array::from_iter_values(streams.iter().map(|one| one.ordinal))),
    ])?)
}

fn slices_batch(slices: &[Slice], names: SliceColumns) -> Result<RecordBatch, TableError> {
    let ([start, end, key, weight, error, folded, signed], all) = (names, || slices.iter());
    Ok(batch_of([
        required(start, Int64Array::from_iter_values(all().map(|one| one.span.start().seconds()))),
        required(end, Int64Array::from_iter_values(all().map(|one| one.span.end().seconds()))),
        required(key, UInt64Array::from_iter_values(all().map(|one| one.key))),
        required(weight, wide(all().map(|one| one.weight))),
        required(error, wide(all().map(|one| one.error))),
        required(folded, wide(all().map(|one| one.folded))),
        required(signed, BooleanArray::from_iter(all().map(|one| one.is_signed))),
    ])?)
}

fn flags(one: &Figure) -> u32 {
    let all = [one.has_point, one.is_silent, one.lacks_cover, one.lacks_time, one.is_from_picture];
    (0..).zip(all).map(|(bit, is_set)| u32::from(is_set) << bit).sum()
}

fn figures_batch(rows: &[Figure]) -> Result<RecordBatch, TableError> {
    let count = |of: fn(&Figure) -> u32| UInt32Array::from_iter_values(rows.iter().map(of));
    let float = |of: fn(&Figure) -> f64| Float64Array::from_iter_values(rows.iter().map(of));
    let length = |of: fn(&Figure) -> Option<Duration>| {
        Int64Array::from_iter(rows.iter().map(|one| of(one).map(nanos)))
    };
    let time = |of: fn(&Figure) -> Option<UnixNanos>| {
        Int64Array::from_iter(rows.iter().map(|one| Some(of(one)?.0 - one.hour.start().0)))
    };
    let rest = |one: &Figure| {
        let later_lives = one.lives.iter().skip(1).copied().collect();
        let rest = Rest { later_lives, incidents: one.incidents.clone() };
        (rest != Rest::default()).then(|| json(&rest))
    };
    Ok(batch_of([
        required(
            "hour",
            Int64Array::from_iter_values(rows.iter().map(|one| one.hour.start().seconds())),
        ),
        required("stream", count(|one| one.stream)),
        required("slice", count(|one| one.slice)),
        required("group", count(|one| one.group)),
        required("profiles", count(|one| one.profiles)),
        required("touching", count(|one| one.touching)),
        required("carried", count(|one| one.carried)),
        required("flags", count(flags)),
        optional("oldest", time(|one| Some(one.starts?.0))),
        optional("newest", time(|one| Some(one.starts?.1))),
        optional("live_from", time(|one| Some(one.lives.first()?.start()))),
        optional("live_to", time(|one| Some(one.lives.first()?.end()))),
        required("live", length(|one| Some(one.live))),
        optional("profiled", length(|one| one.profiled)),
        required("stood_for", length(|one| Some(one.stood_for))),
        required("shortest_span", length(|one| Some(one.shortest_span))),
        required("total", wide(rows.iter().map(|one| one.total))),
        required("size", wide(rows.iter().map(|one| one.size))),
        required("truncated_size", wide(rows.iter().map(|one| one.truncated_size))),
        required("spread", wide(rows.iter().map(|one| one.portion.value))),
        required("estimated", float(|one| one.portion.estimated)),
        required("unscraped", float(|one| one.portion.unscraped)),
        optional("rest", StringArray::from_iter(rows.iter().map(rest))),
    ])?)
}

pub fn write(figures: &Figures, zstd_level: i32) -> Result<Bytes, TableError> {
    let all = [
        streams_batch(&figures.streams)?,
        slices_batch(&figures.slices, SLICE_COLUMNS)?,
        slices_batch(&figures.groups, GROUP_COLUMNS)?,
        figures_batch(&figures.rows)?,
    ];
    sections::write(&all, &[], zstd_level)
}

fn read_streams(batch: &RecordBatch) -> Result<Vec<Stream>, TableError> {
    let text = |name| column::<StringArray>(batch, name);
    let (services, instances, labels) = (text("service")?, text("instance")?, text("labels")?);
    let (sources, types, units, kinds) =
        (text("source")?, text("type")?, text("unit")?, text("kind")?);
    let (periods, names) = (column::<Int64Array>(batch, "period")?, text("sample_label_names")?);
    let mut streams = Vec::new();
    for (at, ordinal) in column::<UInt32Array>(batch, "ordinal")?.values().iter().enumerate() {
        let origin = Origin {
            service: services.value(at).to_owned(),
            instance: instances.value(at).to_owned(),
            labels: serde_json::from_str(labels.value(at))
                .map_err(|_| TableError::Column("labels"))?,
        };
        let source = Source::from_name(sources.value(at)).ok_or(TableError::Column("source"))?;
        let kind = Kind::from_name(kinds.value(at)).ok_or(TableError::Column("kind"))?;
        let measure = Measure::new(types.value(at), units.value(at), kind);
        let measure = Measure { period: periods.value(at), ..measure };
        let stream = streams.push_mut(Stream::new(Arc::new(origin), source, measure, *ordinal));
        stream.row.sample_label_names = serde_json::from_str(names.value(at))
            .map_err(|_| TableError::Column("sample_label_names"))?;
    }
    Ok(streams)
}

fn read_slices(
    sections: &Sections,
    at: usize,
    names: SliceColumns,
) -> Result<Vec<Slice>, TableError> {
    let [start, end, key, weight, error, folded, signed] = names;
    let batch = sections.read(at, start, signed)?;
    let (starts, ends) = (column::<Int64Array>(&batch, start)?, column::<Int64Array>(&batch, end)?);
    let (weights, errors) =
        (column::<Decimal128Array>(&batch, weight)?, column::<Decimal128Array>(&batch, error)?);
    let (folded, signed) =
        (column::<Decimal128Array>(&batch, folded)?, column::<BooleanArray>(&batch, signed)?);
    let mut slices = Vec::new();
    for (at, key) in column::<UInt64Array>(&batch, key)?.values().iter().enumerate() {
        let [from, to] = [starts, ends].map(|times| UnixNanos::from_seconds(times.value(at)));
        let span = TimeRange::new(from, to).ok_or(TableError::Column(end))?;
        slices.push(Slice {
            span,
            key: *key,
            weight: weights.value(at),
            error: errors.value(at),
            folded: folded.value(at),
            is_signed: signed.value(at),
        });
    }
    Ok(slices)
}

fn read_figures(batch: &RecordBatch) -> Result<Vec<Figure>, TableError> {
    let (count, number) =
        (|name| column::<UInt32Array>(batch, name), |name| column::<Int64Array>(batch, name));
    let (wide, float) =
        (|name| column::<Decimal128Array>(batch, name), |name| column::<Float64Array>(batch, name));
    let (streams, slices, groups, flags) =
        (count("stream")?, count("slice")?, count("group")?, count("flags")?);
    let (profiles, touching, carried) = (count("profiles")?, count("touching")?, count("carried")?);
    let (oldest, newest, live) = (number("oldest")?, number("newest")?, number("live")?);
    let (live_from, live_to, profiled) =
        (number("live_from")?, number("live_to")?, number("profiled")?);
    let (stood_for, shortest) = (number("stood_for")?, number("shortest_span")?);
    let (totals, sizes, truncated, spread) =
        (wide("total")?, wide("size")?, wide("truncated_size")?, wide("spread")?);
    let (estimated, unscraped) = (float("estimated")?, float("unscraped")?);
    let rests = column::<StringArray>(batch, "rest")?;

    let mut rows = Vec::with_capacity(batch.num_rows());
    for (at, seconds) in number("hour")?.values().iter().enumerate() {
        let hour = UnixNanos::from_seconds(*seconds).hour();
        let maybe = |array: &Int64Array| array.is_valid(at).then(|| array.value(at));
        let time =
            |array| maybe(array).map(|offset| UnixNanos(hour.start().0.saturating_add(offset)));
        let rest = rests.is_valid(at).then(|| serde_json::from_str(rests.value(at))).transpose();
        let Rest { later_lives, incidents } =
            rest.map_err(|_| TableError::Column("rest"))?.unwrap_or_default();
        let first_life =
            time(live_from).zip(time(live_to)).and_then(|(from, to)| TimeRange::new(from, to));
        let flag = |bit: u32| flags.value(at) >> bit & 1 == 1;
        rows.push(Figure {
            hour,
            stream: streams.value(at),
            slice: slices.value(at),
            group: groups.value(at),
            profiles: profiles.value(at),
            touching: touching.value(at),
            carried: carried.value(at),
            starts: time(oldest).zip(time(newest)),
            total: totals.value(at),
            size: sizes.value(at),
            truncated_size: truncated.value(at),
            profiled: maybe(profiled).map(duration),
            stood_for: duration(stood_for.value(at)),
            shortest_span: duration(shortest.value(at)),
            lives: first_life.into_iter().chain(later_lives).collect(),
            live: duration(live.value(at)),
            portion: Portion {
                value: spread.value(at),
                estimated: estimated.value(at),
                unscraped: unscraped.value(at),
            },
            has_point: flag(0),
            is_silent: flag(1),
            lacks_cover: flag(2),
            lacks_time: flag(3),
            is_from_picture: flag(4),
            incidents,
        });
    }
    Ok(rows)
}

pub fn read(bytes: Bytes) -> Result<Figures, TableError> {
    let sections = Sections::open(bytes)?;
    let streams = read_streams(&sections.read(0, "service", "ordinal")?)?;
    let (slices, groups) =
        (read_slices(&sections, 1, SLICE_COLUMNS)?, read_slices(&sections, 2, GROUP_COLUMNS)?);
    let rows = read_figures(&sections.read(3, "hour", "rest")?)?;
    let is_sound = |one: &Figure| {
        (one.stream as usize) < streams.len()
            && (one.slice as usize) < slices.len()
            && (one.group as usize) < groups.len()
    };
    match rows.iter().all(is_sound) {
        true => Ok(Figures { streams, rows, slices, groups }),
        false => Err(TableError::Column("stream")),
    }
}
