//! `SelectSeries`: sums per step, which Grafana itself turns into rates.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use flamelake_api::QueryError;
use flamelake_api::query::{SeriesQuery, StackFilter};
use flamelake_core::series::Share;
use flamelake_formats::pyroscope::reply::{Exemplar, Point, Series, SeriesList};
use flamelake_formats::pyroscope::request::{
    AGGREGATION_AVERAGE, EXEMPLAR_INDIVIDUAL, EXEMPLAR_SPAN, SelectSeries,
};
use flamelake_formats::pyroscope::{LabelPair, TypeId};
use flamelake_model::labels::{SPAN_ID, TRACE_ID};
use flamelake_model::{Kind, Labels, TimeRange, UnixNanos};

use super::Call;
use super::selection::{Matchers, invalid, our_name, pairs, stacks, their_name};
use crate::reply::Reply;

const MILLISECOND: Duration = Duration::from_millis(1);

/// Points stand at `start + k·step`, and each holds the milliseconds in `(t − step, t]`.
pub struct Grid {
    pub query: SeriesQuery,
    step: Duration,
    /// As the client spelt them.
    group_by: Vec<String>,
    type_id: Option<TypeId>,
}

impl Grid {
    pub fn new(
        matchers: Matchers,
        (start, end): (i64, i64),
        step_seconds: f64,
        group_by: Vec<String>,
    ) -> Result<Self, QueryError> {
        let millis = (step_seconds * 1000.0).round() as i64;
        if millis < 1 {
            return Err(invalid("the step must be at least 0.001 seconds"));
        }
        let step = Duration::from_millis(millis.unsigned_abs());
        let [first, end] = [start, end].map(|time| UnixNanos::from_millis(time) + MILLISECOND);
        let range = TimeRange::new(first - step, end.floor_from(first, step));
        let range = range.ok_or_else(|| invalid("the window ends before it starts"))?;
        let ours = group_by.iter().filter(|name| !TypeId::LABELS.contains(&name.as_str()));
        let ours: BTreeSet<&str> = ours.map(|name| our_name(name)).collect();
        let query = SeriesQuery {
            selection: matchers.selection(range),
            filter: StackFilter::default(),
            step: Some(step),
            origin: first,
            group_by: ours.into_iter().map(str::to_owned).collect(),
        };
        Ok(Self { query, step, group_by, type_id: matchers.type_id })
    }

    /// Of the point that holds this time.
    pub fn timestamp(&self, time: UnixNanos) -> i64 {
        (time.floor_from(self.query.origin, self.step) + self.step - MILLISECOND).millis()
    }

    pub fn labels(&self, ours: &Labels) -> Vec<LabelPair> {
        let of_type: BTreeMap<_, _> = self.type_id.iter().flat_map(TypeId::labels).collect();
        let value = |name: &str| of_type.get(name).or_else(|| ours.get(our_name(name)));
        pairs(self.group_by.iter().filter_map(|name| Some((name.as_str(), value(name)?.as_str()))))
    }

    /// Each profile's part of each series, or each span's.
    pub async fn shares(&self, call: &Call, of_spans: bool) -> Reply<Vec<Share>> {
        let mut query = self.query.clone();
        query
            .group_by
            .extend([SPAN_ID, TRACE_ID].map(str::to_owned).into_iter().filter(|_| of_spans));
        query.group_by.sort();
        query.group_by.dedup();
        let mut shares = call.engine.shares(&query).await?;
        let has_span = |share: &Share| share.labels.get(SPAN_ID).is_some_and(|id| !id.is_empty());
        shares
            .retain(|one| query.selection.range.contains(one.time) && (!of_spans || has_span(one)));
        Ok(shares)
    }
}

pub fn exemplar(share: &Share) -> Exemplar {
    let label = |name| share.labels.get(name).cloned().unwrap_or_default();
    Exemplar {
        timestamp: share.time.millis(),
        profile_id: share.profile_id.to_string(),
        span_id: label(SPAN_ID),
        trace_id: label(TRACE_ID),
        value: share.value,
        labels: pairs(share.origin.pairs().map(|(name, value)| (their_name(name), value))),
    }
}

/// A limit of zero keeps all, in the order that they have.
pub fn keep_largest<T>(items: &mut Vec<T>, limit: i64, size: impl Fn(&T) -> i128) {
    if let Ok(limit @ 1..) = usize::try_from(limit) {
        items.sort_by_cached_key(|item| Reverse(size(item)));
        items.truncate(limit);
    }
}

pub async fn select(call: Call, asked: SelectSeries) -> Reply<SeriesList> {
    let matchers = Matchers::of_type(&asked.profile_type_id, &asked.label_selector, &call.tenants)?;
    let mut grid = Grid::new(matchers, (asked.start, asked.end), asked.step, asked.group_by)?;
    grid.query.filter = stacks(asked.stack_trace_selector.as_ref())?;
    let found = call.engine.series(&grid.query).await?;

    let mut largest = BTreeMap::new();
    if [EXEMPLAR_INDIVIDUAL, EXEMPLAR_SPAN].contains(&asked.exemplar_type) {
        let mut shares = grid.shares(&call, asked.exemplar_type == EXEMPLAR_SPAN).await?;
        shares.sort_by_key(|share| share.value);
        largest.extend(
            shares
                .into_iter()
                .map(|one| ((grid.labels(&one.labels), grid.timestamp(one.time)), one)),
        );
    }
    // A gauge is an average already.
    let per_profile =
        asked.aggregation == AGGREGATION_AVERAGE && found.summary.kind != Some(Kind::Gauge);
    let series = found.series.iter().map(|series| {
        let mut key = (grid.labels(&series.labels), 0);
        let points = series.points.iter().map(|point| {
            key.1 = grid.timestamp(point.time);
            Point {
                // Grafana divides by the whole step, so missing time would read as idle.
                value: (point.value as f64 + point.unscraped.round())
                    / if per_profile { point.profiles.max(1) as f64 } else { 1.0 },
                timestamp: key.1,
                exemplars: largest.get(&key).map(exemplar).into_iter().collect(),
            }
        });
        Series { points: points.collect(), labels: key.0 }
    });
    let mut series: Vec<Series> = series.collect();
    keep_largest(&mut series, asked.limit, |one| one.points.iter().map(|p| p.value as i128).sum());
    Ok(SeriesList { series })
}
