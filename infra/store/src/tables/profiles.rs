//! `profiles`: one row per profile id and type. SQL's table of that name is these columns.

use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, AsArray, BooleanArray, Int64Array, ListArray, ListBuilder, MapArray, MapBuilder,
    MapFieldNames, RecordBatch, StringArray, StringBuilder, TimestampNanosecondArray, UInt32Array,
    UInt64Array,
};
use arrow::error::ArrowError;
use bytes::Bytes;
use flamelake_model::record::{Header, Round};
use flamelake_model::time::{duration, nanos};
use flamelake_model::{BuildId, Kind, Labels, Measure, Origin, Source, Status, UnixNanos};
use foldhash::HashSet;
use parquet::basic::Encoding;

use super::{TableError, Writer, batch_of, column, optional, read_whole, required};
use crate::block::{ProfileRow, RowId};
use crate::cache::Weighed;

#[derive(Debug)]
pub struct Profiles {
    pub rows: Vec<ProfileRow>,
    /// Stretches of rows with one measure.
    runs: Vec<Range<usize>>,
    /// The few rows that follow a restart, which every timeline marks.
    restarts: Vec<RowId>,
}

impl Profiles {
    pub fn of_type<'a>(&'a self, name: &'a str) -> impl Iterator<Item = RowId> + Clone + 'a {
        let is_meant = move |run: &&Range<usize>| self.rows[run.start].measure.name == name;
        self.runs.iter().filter(is_meant).flat_map(|run| RowId::each(run.clone()))
    }

    pub fn restarted(&self) -> impl Iterator<Item = &ProfileRow> {
        self.restarts.iter().map(|row| &self.rows[*row])
    }
}

impl Weighed for Profiles {
    fn memory_bytes(&self) -> usize {
        size_of_val(&*self.rows) + size_of_val(&*self.runs) + size_of_val(&*self.restarts)
    }
}

/// One map of text per row, with the field names that Parquet and DataFusion both use.
pub fn map_array<K: AsRef<str>, V: AsRef<str>>(
    maps: impl IntoIterator<Item = impl IntoIterator<Item = (K, V)>>,
) -> Result<MapArray, ArrowError> {
    let names =
        MapFieldNames { entry: "key_value".into(), key: "key".into(), value: "value".into() };
    let mut builder = MapBuilder::new(Some(names), StringBuilder::new(), StringBuilder::new());
    for map in maps {
        for (key, value) in map {
            builder.keys().append_value(key);
            builder.values().append_value(value);
        }
        builder.append(true)?;
    }
    Ok(builder.finish())
}

/// The columns for SQL, which are the same whichever release wrote the file.
pub fn batch(rows: &[ProfileRow]) -> Result<RecordBatch, ArrowError> {
    let text = |of: fn(&ProfileRow) -> &str| StringArray::from_iter_values(rows.iter().map(of));
    let maybe_text =
        |of: fn(&ProfileRow) -> Option<&str>| StringArray::from_iter(rows.iter().map(of));
    let number = |of: fn(&ProfileRow) -> Option<i64>| Int64Array::from_iter(rows.iter().map(of));
    let flag = |of: fn(&ProfileRow) -> bool| BooleanArray::from_iter(rows.iter().map(of));
    let times =
        TimestampNanosecondArray::from_iter_values(rows.iter().map(|row| row.header.time.0));
    let ids = StringArray::from_iter_values(rows.iter().map(|row| row.header.id.to_string()));
    let mut label_names = ListBuilder::new(StringBuilder::new());
    for row in rows {
        label_names.append_value(row.sample_label_names.iter().map(Some));
    }
    batch_of([
        required("time", times.with_timezone("UTC")),
        required("duration", number(|row| Some(nanos(row.duration)))),
        required("service", text(|row| &row.header.origin.service)),
        required("instance", text(|row| &row.header.origin.instance)),
        required("labels", map_array(rows.iter().map(|row| &row.header.origin.labels))?),
        required("type", text(|row| &row.measure.name)),
        required("kind", text(|row| row.measure.kind.as_str())),
        required("unit", text(|row| &row.measure.unit)),
        optional("period", number(|row| Some(row.measure.period).filter(|period| *period != 0))),
        optional("total", number(|row| row.header.status.is_ok().then_some(row.total))),
        required("source", text(|row| row.header.source.as_str())),
        optional("round", number(|row| Some(row.header.round?.start.seconds()))),
        optional("capture_id", maybe_text(|row| row.header.capture_id.as_deref())),
        required("status", text(|row| row.header.status.as_str())),
        optional("error", maybe_text(|row| row.header.status.reason())),
        required("profile_id", ids),
        optional("round_interval", number(|row| Some(nanos(row.header.round?.interval)))),
        optional("endpoint", maybe_text(|row| Some(row.header.endpoint?.as_str()))),
        required("restarted", flag(|row| row.header.restarted)),
        required("time_substituted", flag(|row| row.header.time_substituted)),
        required("truncated_total", number(|row| Some(row.truncated_total))),
        required("sample_label_names", label_names.finish()),
    ])
}

pub fn write(writer: Writer, rows: &[ProfileRow]) -> Result<Bytes, TableError> {
    let public = batch(rows)?;
    let public = public.schema_ref().fields().iter().zip(public.columns());
    let public =
        public.map(|(field, array)| (field.name().as_str(), array.clone(), field.is_nullable()));
    let build_ids = rows.iter().map(|row| row.build_id.as_ref().map(BuildId::as_str));
    let own = [
        required("profile", UInt32Array::from_iter_values(0..rows.len() as u32)),
        required("scale", Int64Array::from_iter_values(rows.iter().map(|row| row.scale))),
        optional("commit", UInt64Array::from_iter(rows.iter().map(|row| row.commit))),
        optional("program_build_id", StringArray::from_iter(build_ids)),
    ];
    let batch = RecordBatch::try_from_iter_with_nullable(own.into_iter().chain(public));
    let packed =
        ["profile", "time", "round", "commit"].map(|name| (name, Encoding::DELTA_BINARY_PACKED));
    let encodings = [&packed[..], &[("total", Encoding::BYTE_STREAM_SPLIT)]].concat();
    writer.write([batch], &encodings, &["time"])
}

/// Rows repeat a few origins and measures thousands of times.
fn shared<T: Eq + Hash + ?Sized>(seen: &mut HashSet<Arc<T>>, value: impl Into<Arc<T>>) -> Arc<T> {
    let value = value.into();
    seen.get(&value).cloned().unwrap_or_else(|| {
        seen.insert(value.clone());
        value
    })
}

/// One row of a list of texts.
fn texts<'a>(
    offsets: &[i32],
    items: &'a dyn Array,
    row: usize,
) -> impl Iterator<Item = &'a str> + use<'a> {
    let items = items.as_string_opt::<i32>();
    (offsets[row]..offsets[row + 1]).filter_map(move |at| Some(items?.value(at as usize)))
}

pub fn read(bytes: Bytes) -> Result<Profiles, TableError> {
    let stored = read_whole(bytes, "profile")?;
    let text = |name| column::<StringArray>(&stored, name);
    let number = |name| column::<Int64Array>(&stored, name);
    let flag = |name| column::<BooleanArray>(&stored, name);
    let (ids, services, instances) = (text("profile_id")?, text("service")?, text("instance")?);
    let (types, kinds, units) = (text("type")?, text("kind")?, text("unit")?);
    let (sources, captures, endpoints) = (text("source")?, text("capture_id")?, text("endpoint")?);
    let (statuses, errors) = (text("status")?, text("error")?);
    let (durations, periods, scales) = (number("duration")?, number("period")?, number("scale")?);
    let (totals, truncated) = (number("total")?, number("truncated_total")?);
    let (rounds, intervals) = (number("round")?, number("round_interval")?);
    let (restarted, substituted) = (flag("restarted")?, flag("time_substituted")?);
    let times = column::<TimestampNanosecondArray>(&stored, "time")?;
    let labels = column::<MapArray>(&stored, "labels")?;
    let label_names = column::<ListArray>(&stored, "sample_label_names")?;
    // The first release did not write these.
    let commits = column::<UInt64Array>(&stored, "commit").ok();
    let (build_ids, mut build_id) = (text("program_build_id").ok(), None);

    let (mut origins, mut measures, mut names) = Default::default();
    let (mut origin, mut measure, mut sample_label_names) = (None, None, None);
    let (keys, values) = (labels.keys(), labels.values());
    let row = |at: usize| {
        let maybe = |array: &Int64Array| array.is_valid(at).then(|| array.value(at));
        // Most rows only repeat these from the row before.
        let differs = |column: &StringArray| at == 0 || column.value(at) != column.value(at - 1);
        let list_differs = |offsets: &[i32], items: &dyn Array| {
            at == 0 || !texts(offsets, items, at).eq(texts(offsets, items, at - 1))
        };
        if [services, instances].into_iter().any(differs)
            || [keys, values].into_iter().any(|items| list_differs(labels.value_offsets(), items))
        {
            origin = None;
        }
        if [types, units, kinds].into_iter().any(differs)
            || maybe(periods) != periods.is_valid(at - 1).then(|| periods.value(at - 1))
        {
            measure = None;
        }
        if list_differs(label_names.value_offsets(), label_names.values()) {
            sample_label_names = None;
        }
        let origin = origin.get_or_insert_with(|| {
            let [keys, values] = [keys, values]
                .map(|items| texts(labels.value_offsets(), items, at).map(str::to_owned));
            let (service, instance) =
                (services.value(at).to_owned(), instances.value(at).to_owned());
            shared(
                &mut origins,
                Origin { service, instance, labels: keys.zip(values).collect::<Labels>() },
            )
        });
        if let Some(all) = build_ids.filter(|all| differs(all)) {
            build_id = BuildId::new(all.value(at));
        }
        let kind = Kind::from_name(kinds.value(at)).ok_or(TableError::Column("kind"))?;
        let measure = measure.get_or_insert_with(|| {
            let plain = Measure::new(types.value(at), units.value(at), kind);
            shared(&mut measures, Measure { period: maybe(periods).unwrap_or(0), ..plain })
        });
        let sample_label_names = sample_label_names.get_or_insert_with(|| {
            let own = texts(label_names.value_offsets(), label_names.values(), at);
            shared(&mut names, own.map(str::to_owned).collect::<Vec<_>>())
        });
        let endpoint = endpoints.is_valid(at).then(|| endpoints.value(at).parse()).transpose();
        let header = Header {
            id: ids.value(at).parse().map_err(|_| TableError::Column("profile_id"))?,
            origin: Arc::clone(origin),
            time: UnixNanos(times.value(at)),
            time_substituted: substituted.value(at),
            source: Source::from_name(sources.value(at)).ok_or(TableError::Column("source"))?,
            endpoint: endpoint.map_err(|_| TableError::Column("endpoint"))?,
            round: maybe(rounds).zip(maybe(intervals)).map(|(start, interval)| Round {
                start: UnixNanos::from_seconds(start),
                interval: duration(interval),
            }),
            capture_id: captures.is_valid(at).then(|| captures.value(at).to_owned()),
            restarted: restarted.value(at),
            status: Status::from_name(statuses.value(at), errors.value(at))
                .ok_or(TableError::Column("status"))?,
        };
        Ok(ProfileRow {
            header,
            duration: duration(durations.value(at)),
            build_id: build_id.clone(),
            measure: Arc::clone(measure),
            total: maybe(totals).unwrap_or(0),
            truncated_total: truncated.value(at),
            scale: scales.value(at),
            sample_label_names: Arc::clone(sample_label_names),
            commit: commits.filter(|all| all.is_valid(at)).map(|all| all.value(at)),
        })
    };
    let mut rows = (0..stored.num_rows()).map(row).collect::<Result<Vec<_>, TableError>>()?;
    rows.shrink_to_fit();
    let mut end = 0;
    let runs = rows.chunk_by(|a, b| Arc::ptr_eq(&a.measure, &b.measure)).map(|run| {
        end += run.len();
        end - run.len()..end
    });
    let restarts = RowId::each(0..rows.len()).filter(|row| rows[*row].header.restarted).collect();
    Ok(Profiles { runs: runs.collect(), restarts, rows })
}
