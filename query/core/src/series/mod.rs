//! Values over time.

pub mod amounts;
pub mod events;
pub mod outline;
mod sources;
mod steps;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use amounts::{Amounts, BLANK, Key, KeyId};
use events::Event;
use flamelake_api::QueryError;
use flamelake_api::query::SeriesQuery;
use flamelake_model::time::{DAY, HOUR, nanos};
use flamelake_model::{Labels, Origin, ProfileId, TimeRange, UnixNanos};
use flamelake_render::{Summary, rounded, units};
use flamelake_store::block::ProfileRow;
use flamelake_store::weighing::processes;
use flamelake_store::weighing::terms::{Gaps, Term};
use foldhash::{HashMap, HashSet};
use outline::{OpenPoint, Parts, PointId, SeriesOutline};
use serde::{Deserialize, Serialize};
use steps::Step;
use utoipa::ToSchema;

use crate::Snapshot;
use crate::limits::{MAX_POINTS, too_many_points};
use crate::memory::{Memory, Reservation};
use crate::select::rolled::RolledFigure;
use crate::select::{SelectedProfiles, check_label};

const MAX_GROUP_LABELS: usize = 16;
/// A profile's part of a point, from its list here to its row in the sum, and the point itself.
const PART_BYTES: usize = 256;
const USUAL_STEPS: u32 = 300;
const ROUND_STEPS_SECONDS: [u64; 11] =
    [10, 15, 30, 60, 120, 300, 600, 1800, 3600, 3 * 3600, 6 * 3600];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TimeSeries {
    /// Of the whole window.
    pub summary: Summary,
    pub step_seconds: f64,
    pub series: Vec<Series>,
    /// In the order of time.
    pub events: Vec<Event>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Series {
    /// The labels that were grouped by. One that a series lacks is empty.
    #[schema(value_type = BTreeMap<String, String>)]
    pub labels: Labels,
    /// A step in which nothing was profiled has no point.
    pub points: Vec<Point>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Point {
    /// The start of the step, which is a multiple of its length.
    pub time: UnixNanos,
    /// What was used in the step, or a gauge's average.
    pub value: i64,
    /// Of all the series' instances together, in the summary's `rate_unit`.
    pub rate: Option<f64>,
    /// What scrapes that failed, or are yet to come, would add to the value.
    #[serde(skip)]
    pub unscraped: f64,
    /// Those that stand for some of the step.
    pub profiles: u64,
    pub restarts: u64,
}

/// The part of one profile that has these values of the labels grouped by.
#[derive(Debug, Clone)]
pub struct Share {
    pub time: UnixNanos,
    pub profile_id: ProfileId,
    pub origin: Arc<Origin>,
    pub labels: Labels,
    pub value: i64,
}

/// The profiles and steps of a series: all but the amounts, which may need a scan.
pub struct Timeline {
    pub selected: SelectedProfiles,
    pub group_by: Vec<String>,
    step: Duration,
    origin: UnixNanos,
    events: Vec<Event>,
    memory: Arc<dyn Memory>,
}

/// What one group of profiles gives to each step, by the step's start.
#[derive(Default)]
struct Entries<'a> {
    terms: Vec<(UnixNanos, &'a Term)>,
    figures: Vec<(UnixNanos, RolledFigure<'a>)>,
}

impl Timeline {
    /// With `prefers_samples`, rollups serve only where the samples are gone.
    pub async fn new(
        snapshot: &Snapshot,
        query: &SeriesQuery,
        prefers_samples: bool,
    ) -> Result<Self, QueryError> {
        if query.group_by.len() > MAX_GROUP_LABELS {
            let message = format!("group by at most {MAX_GROUP_LABELS} labels");
            return Err(QueryError::TooLarge(message));
        }
        if query.selection.hints {
            query.group_by.iter().try_for_each(|name| check_label(&snapshot.catalog, name))?;
        }
        let listing = snapshot.list(query.selection.range).await?;
        let is_hourly = sources::is_hourly(&listing, query);
        let need = sources::need(&snapshot.catalog, query, prefers_samples || !is_hourly);
        let selected = SelectedProfiles::new(snapshot, &query.selection, need).await?;
        let least = if is_hourly || selected.history.is_some() { HOUR } else { Duration::ZERO };
        let step = query.step.unwrap_or_else(|| usual_step(&selected, least));
        let events = events::of(snapshot, &selected, &query.selection, step);
        Ok(Self {
            selected,
            group_by: query.group_by.clone(),
            step,
            origin: query.origin,
            events,
            memory: snapshot.memory.clone(),
        })
    }

    /// Spreads each profile over the steps that it stands for. The caller adds the parts up.
    pub fn spread(&self, amounts: &Amounts<'_>) -> Result<(SeriesOutline, Parts), QueryError> {
        let SelectedProfiles { loaded, terms, neighbours, range, .. } = &self.selected;
        // Profiled time is shared by the series that differ only in sample labels, so they stack.
        let mut groups: BTreeMap<Key, Entries<'_>> = BTreeMap::new();
        let by_origin = self.group_by.iter().all(|name| !name.starts_with("__"));
        let are_alike = |a: &Term, b: &Term| {
            by_origin && processes::are_alike(loaded.row(a.address), loaded.row(b.address))
        };
        let (mut count, mut reservation) = (0, Reservation::new(&self.memory, 0)?);
        let mut count_part = || {
            count += 1;
            reservation.at_least(count * PART_BYTES)?;
            if count > self.most_parts() { Err(too_many_points()) } else { Ok(()) }
        };
        for alike in terms.chunk_by(are_alike).chain(neighbours.chunk_by(are_alike)) {
            let steps =
                &mut groups.entry(self.key_of(loaded.row(alike[0].address))).or_default().terms;
            for term in alike {
                for start in self.steps_of(term.reach().and_then(|time| time.intersect(*range))) {
                    steps.push((start, term));
                    count_part()?;
                }
            }
        }
        let mut keys: HashMap<(usize, u32), Key> = HashMap::default();
        for one in self
            .selected
            .figures()
            .filter(|one| one.figure.has_point || !one.figure.lives.is_empty())
        {
            let key =
                keys.entry((one.part, one.figure.stream)).or_insert_with(|| self.key_of(one.row));
            if !groups.contains_key(key) {
                groups.insert(key.clone(), Entries::default());
            }
            for start in self.steps_of(steps::time_of(&one).intersect(*range)) {
                groups.get_mut(key).into_iter().for_each(|group| group.figures.push((start, one)));
                count_part()?;
            }
        }
        let weights = self.selected.weights();
        let amount_of = |address| amounts.of(address).map(|(_, sum)| sum).sum();
        let total = self.selected.total(&weights, amount_of, |one| amounts.of_figure(one).0);
        let summary = self.selected.summary_with(total, weights.divisor, amounts.reading())?;
        let (step_seconds, events) = (self.step.as_secs_f64(), self.events.clone());
        let empty = TimeSeries { summary, step_seconds, series: Vec::new(), events };
        let (mut outline, mut parts) =
            (SeriesOutline { empty, points: Vec::new() }, Parts::with_capacity(count));
        for (key, mut steps) in groups {
            steps.terms.sort_by_key(|(start, _)| *start);
            steps.figures.sort_by_key(|(start, _)| *start);
            self.split(&key, &steps, amounts, &mut outline, &mut parts)?;
        }
        reservation.keep();
        Ok((outline, parts))
    }

    fn most_parts(&self) -> usize {
        let figures: usize = self.selected.rolled.iter().map(|part| part.chosen.len()).sum();
        2 * (self.selected.terms.len() + figures) + 10 * MAX_POINTS
    }

    fn key_of(&self, row: &ProfileRow) -> Key {
        self.group_by.iter().map(|name| row.label(name).unwrap_or_default().into_owned()).collect()
    }

    /// The starts of the steps that `time` touches.
    fn steps_of(&self, time: Option<TimeRange>) -> impl Iterator<Item = UnixNanos> {
        let first = time.map(|time| time.start().floor_from(self.origin, self.step));
        std::iter::successors(first, |start| Some(*start + self.step))
            .take_while(move |start| time.is_some_and(|time| *start < time.end()))
    }

    /// What each profile gives to each series, before any weight.
    pub fn shares(&self, amounts: &Amounts<'_>) -> Result<Vec<Share>, QueryError> {
        let SelectedProfiles { loaded, terms, .. } = &self.selected;
        let mut shares = Vec::new();
        for address in terms.iter().map(|term| term.address).collect::<BTreeSet<_>>() {
            let row = loaded.row(address);
            for (key, amount) in amounts.of(address) {
                let label = |(name, of_sample): (&String, &String)| {
                    (
                        name.clone(),
                        row.label(name).map_or_else(|| of_sample.clone(), Cow::into_owned),
                    )
                };
                shares.push(Share {
                    time: row.header.time,
                    profile_id: row.header.id,
                    origin: row.header.origin.clone(),
                    labels: self.group_by.iter().zip(amounts.key(key)).map(label).collect(),
                    value: rounded(amount, 1)?,
                });
            }
            if shares.len() > MAX_POINTS {
                return Err(too_many_points());
            }
        }
        shares.sort_by(|a, b| {
            (a.time, a.profile_id, &a.labels).cmp(&(b.time, b.profile_id, &b.labels))
        });
        Ok(shares)
    }

    /// Adds the series of one group of profiles: one for each value of the sample labels.
    fn split(
        &self,
        key: &Key,
        Entries { terms: entries, figures }: &Entries<'_>,
        amounts: &Amounts<'_>,
        outline: &mut SeriesOutline,
        parts: &mut Parts,
    ) -> Result<(), QueryError> {
        let SelectedProfiles { range, reporting, summary, .. } = &self.selected;
        let is_idle = |term: &Term| {
            term.delta().and_then(|delta| delta.cover).is_some_and(|cover| cover.gaps == Gaps::Idle)
        };
        let has_idle = entries.iter().any(|(_, term)| is_idle(term))
            || figures.iter().any(|(_, one)| one.figure.is_silent);
        let reporting = if has_idle { &reporting[..] } else { &[] };
        let mut steps: BTreeMap<UnixNanos, (&[_], &[_])> = BTreeMap::new();
        for time in reporting {
            let starts = self.steps_of(time.intersect(*range)).take(MAX_POINTS + 1);
            steps.extend(starts.map(|start| (start, Default::default())));
        }
        for step in entries.chunk_by(|a, b| a.0 == b.0) {
            steps.entry(step[0].0).or_default().0 = step;
        }
        for step in figures.chunk_by(|a, b| a.0 == b.0) {
            steps.entry(step[0].0).or_default().1 = step;
        }
        let found: HashSet<KeyId> = entries
            .iter()
            .flat_map(|(_, term)| amounts.of(term.address))
            .map(|(key, _)| key)
            .chain(figures.first().map(|_| BLANK))
            .collect();
        let mut sample_keys: Vec<KeyId> =
            if found.is_empty() { vec![BLANK] } else { found.into_iter().collect() };
        sample_keys.sort_by_key(|key| amounts.key(*key));
        let positions: HashMap<KeyId, usize> = sample_keys.iter().copied().zip(0..).collect();
        if outline.points.len() + sample_keys.len() * steps.len() > MAX_POINTS {
            return Err(too_many_points());
        }

        let labels = |sample_key: &KeyId| {
            let values = key
                .iter()
                .zip(amounts.key(*sample_key))
                .map(|(ours, theirs)| ours.max(theirs).clone());
            self.group_by.iter().cloned().zip(values).collect()
        };
        let series = &mut outline.empty.series;
        let own_series = series.len()..series.len() + sample_keys.len();
        series.extend(sample_keys.iter().map(|key| Series { labels: labels(key), points: vec![] }));
        let mut terms = Vec::new();
        for (time, (entries, figures)) in steps {
            let figures = Vec::from_iter(figures.iter().map(|(_, one)| *one));
            terms.clear();
            terms.extend(entries.iter().map(|(_, term)| *term));
            let within =
                TimeRange::new(time, time + self.step).and_then(|step| step.intersect(*range));
            let Some(step) =
                within.and_then(|within| Step::new(&terms, &figures, reporting, within))
            else {
                continue;
            };
            let (first_point, first_part) = (outline.points.len(), parts.points.len());
            for same in terms
                .chunk_by(|a, b| b.is_subtracted() && !a.is_subtracted() && a.process == b.process)
            {
                let mut add = |(key, amount): (KeyId, i128)| {
                    parts.push(
                        PointId::at(first_point + positions[&key]),
                        same[0].portion(amount, step.within),
                    )
                };
                // An increase is spread whole. Its two readings would each be rounded.
                if let [later, earlier] = same {
                    let mut net: HashMap<KeyId, i128> = amounts.of(later.address).collect();
                    amounts
                        .of(earlier.address)
                        .for_each(|(key, less)| *net.entry(key).or_default() -= less);
                    net.into_iter().for_each(&mut add);
                } else {
                    amounts.of(same[0].address).for_each(&mut add);
                }
                if parts.points.len() > self.most_parts() {
                    return Err(too_many_points());
                }
            }
            for one in &figures {
                let portion = steps::portion_of(one, amounts.of_figure(*one).1, step.within);
                parts.push(PointId::at(first_point + positions[&BLANK]), portion);
            }
            parts.check_from(first_part)?;
            let Step { divisor, profiles, restarts, live_seconds, .. } = step;
            let rate_factor = live_seconds.map(|live| units::rate_factor(&summary.unit, live));
            for series in own_series.clone() {
                let point = OpenPoint { series, time, divisor, rate_factor, profiles, restarts };
                outline.points.push(point);
            }
        }
        Ok(())
    }
}

/// Never shorter than the scrape interval, so that each step has profiles that start in it.
fn usual_step(
    SelectedProfiles { loaded, terms, summary, .. }: &SelectedProfiles,
    least: Duration,
) -> Duration {
    let span = summary.newest.zip(summary.oldest).map(|(newest, oldest)| newest.since(oldest));
    let intervals =
        terms.iter().filter_map(|term| Some(loaded.row(term.address).header.round?.interval));
    let least =
        intervals.chain([span.unwrap_or_default() / USUAL_STEPS, least]).max().unwrap_or_default();
    let round =
        ROUND_STEPS_SECONDS.into_iter().map(Duration::from_secs).find(|step| *step >= least);
    round.unwrap_or_else(|| DAY * (nanos(least) as u64).div_ceil(nanos(DAY) as u64) as u32)
}
