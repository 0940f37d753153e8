//! Adds up one hour's terms of one type into figures. No IO.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use flamelake_model::labels::NARROW_FRAMES;
use flamelake_model::record::Header;
use flamelake_model::time::duration;
use flamelake_model::{Hour, Kind, Measure, Origin, ProfileId, Source, TimeRange, UnixNanos};

use super::figures::{Figure, Figures, Incidents, Slice, Stream};
use super::{common_unit, splitting};
use crate::block::ProfileRow;
use crate::weighing::terms::{Delta, Gaps, Part, Term};
use crate::weighing::weights::Weight;
use crate::weighing::{LoadedBlocks, RowAddress};

/// A profile's slice, and its weight over that slice's.
pub(super) type Placement = (RowAddress, u32, i128);

type StreamKey<'a> = (&'a Origin, &'a str, &'a str, Kind, u32);

pub(super) struct HourTally<'a> {
    hour: Hour,
    loaded: &'a LoadedBlocks,
    ids: BTreeMap<StreamKey<'a>, usize>,
    figures: Figures,
    /// Each with the position of its figure.
    weights: Vec<(RowAddress, usize, i128)>,
}

impl Stream {
    pub(crate) fn new(origin: Arc<Origin>, source: Source, measure: Measure, ordinal: u32) -> Self {
        let header = Header::new(ProfileId(0), Origin::default(), UnixNanos::MIN, source);
        let row = ProfileRow {
            header: Header { origin, ..header },
            duration: Duration::ZERO,
            build_id: None,
            measure: Arc::new(measure),
            total: 0,
            truncated_total: 0,
            scale: 1,
            sample_label_names: [].into(),
            commit: None,
        };
        Self { row, ordinal }
    }

    /// Takes in what may differ among its profiles.
    pub(super) fn note(&mut self, row: &ProfileRow) {
        let own = &mut self.row;
        if row.measure.period > own.measure.period {
            own.measure = row.measure.clone();
        }
        if row.sample_label_names.iter().any(|name| !own.sample_label_names.contains(name)) {
            let names =
                BTreeSet::from_iter(own.sample_label_names.iter().chain(&*row.sample_label_names));
            own.sample_label_names = names.into_iter().cloned().collect();
        }
    }

    pub(super) fn key(&self) -> StreamKey<'_> {
        key_of(&self.row, self.ordinal)
    }
}

fn key_of(ProfileRow { header, measure, .. }: &ProfileRow, ordinal: u32) -> StreamKey<'_> {
    (&header.origin, header.source.as_str(), &measure.unit, measure.kind, ordinal)
}

impl<'a> HourTally<'a> {
    pub fn new(hour: Hour, loaded: &'a LoadedBlocks) -> Self {
        Self {
            hour,
            loaded,
            ids: BTreeMap::new(),
            figures: Figures::default(),
            weights: Vec::new(),
        }
    }

    fn position(&mut self, row: &'a ProfileRow, ordinal: u32) -> usize {
        let Figures { streams, rows, .. } = &mut self.figures;
        *self.ids.entry(key_of(row, ordinal)).or_insert_with(|| {
            let (header, measure) = (&row.header, Measure::clone(&row.measure));
            streams.push(Stream::new(header.origin.clone(), header.source, measure, ordinal));
            rows.push(Figure::new(self.hour, rows.len() as u32));
            rows.len() - 1
        })
    }

    fn incidents(&mut self, row: &'a ProfileRow, ordinal: u32) -> &mut Incidents {
        let at = self.position(row, ordinal);
        self.figures.rows[at].incidents.get_or_insert_default()
    }

    pub fn add_failure(&mut self, row: &'a ProfileRow) {
        let incidents = self.incidents(row, 0);
        incidents.failures += 1;
        let failure = (row.header.time, row.header.status.reason().unwrap_or_default().to_owned());
        incidents.last_failure = incidents.last_failure.take().max(Some(failure));
    }

    /// A term that says nothing of the hour changes nothing.
    pub fn add(&mut self, term: &Term) {
        let (row, hour) = (self.loaded.row(term.address), self.hour.range());
        let is_inside = term.delta().is_none_or(|delta| hour.contains(delta.start));
        if !is_inside && !term.reach().is_some_and(|reach| reach.overlaps(hour)) {
            return;
        }
        if term.delta().is_some_and(|delta| delta.weight == Weight::ZERO) {
            if is_inside {
                self.incidents(row, term.ordinal).left_out.push(row.header.id.to_string());
            }
            return;
        }
        if is_inside && term.restarted {
            let incidents = self.incidents(row, term.ordinal);
            incidents.restarts += 1;
            incidents.restart_seen =
                incidents.restart_seen.or((!row.header.restarted).then_some(row.header.time));
        }
        let at = self.position(row, term.ordinal);
        self.figures.streams[at].note(row);
        let figure = &mut self.figures.rows[at];
        figure.portion.add(term.portion(row.total.into(), hour));
        if is_inside {
            let weight = term.weight(hour);
            self.weights.push((term.address, at, weight));
            figure.total =
                figure.total.saturating_add(i128::from(row.total).saturating_mul(weight));
        }
        if !term.is_subtracted() {
            figure.add_time(term, row, is_inside);
        }
    }

    /// `None` if the hour has nothing of this type.
    pub fn finish(self) -> Option<(Figures, Vec<Placement>)> {
        let Self { hour, loaded, mut figures, weights, .. } = self;
        let Figures { streams, rows, slices, groups } = &mut figures;
        // A CPU profile cannot tell of a restart, but the same instance's counters can.
        for restarted in loaded.tables.iter().flat_map(|table| table.restarted()) {
            let seen = restarted.header.time + restarted.duration;
            let is_its = |stream: &Stream| stream.row.header.origin == restarted.header.origin;
            if seen.hour() == hour
                && let Some(at) = streams.iter().position(is_its)
            {
                rows[at].incidents.get_or_insert_default().restart_seen = Some(seen);
            }
        }
        let keys = splitting::keys(&Vec::from_iter(streams.iter().map(|stream| &stream.row)));
        for (figure, (group, slice)) in rows.iter_mut().zip(keys) {
            figure.lives = TimeRange::joined(std::mem::take(&mut figure.lives));
            figure.group = place(groups, hour.range(), group);
            figure.slice = place(slices, hour.range(), slice);
        }
        for (_, at, weight) in &weights {
            let Figure { slice, group, .. } = rows[*at];
            for own in [&mut slices[slice as usize], &mut groups[group as usize]] {
                own.weight = common_unit([own.weight, *weight].into_iter());
            }
        }
        let mut placements = Vec::new();
        for (address, at, weight) in weights.into_iter().filter(|(.., weight)| *weight != 0) {
            let slice = rows[at].slice;
            placements.push((address, slice, weight / slices[slice as usize].weight));
        }
        (!rows.is_empty()).then_some((figures, placements))
    }
}

fn place(slices: &mut Vec<Slice>, span: TimeRange, key: u64) -> u32 {
    let known = slices.iter().position(|slice| slice.key == key);
    known.unwrap_or_else(|| {
        slices.push(Slice::new(span, key));
        slices.len() - 1
    }) as u32
}

impl Figure {
    /// All of a term but its value.
    fn add_time(&mut self, term: &Term, row: &ProfileRow, is_inside: bool) {
        let (hour, time) = (self.hour.range(), row.header.time);
        if is_inside {
            let (first, last) = self.starts.unwrap_or((time, time));
            self.starts = Some((first.min(time), last.max(time)));
            self.size += i128::from(row.total).abs();
            self.truncated_size += i128::from(row.truncated_total).abs();
            self.lacks_time |= row.header.time_substituted;
            self.is_from_picture |= row.sample_label_names.iter().any(|name| name == NARROW_FRAMES);
        }
        let (is_touching, is_carried) = match term.part {
            Part::Hold { held, is_carried, .. } => {
                self.profiles += u32::from(hour.contains(time));
                self.profiled = None;
                self.lives.push(held);
                self.live += duration(term.weight(hour) as i64);
                (true, is_carried)
            }
            Part::Delta(Delta { profiled, cover, .. }) => {
                if is_inside {
                    self.profiles += 1;
                    self.profiled =
                        self.profiled.filter(|_| !profiled.is_zero()).map(|sum| sum + profiled);
                    self.stood_for += cover.map_or(Duration::ZERO, |cover| cover.duration);
                }
                self.lacks_cover |= cover.is_none();
                if let Some(cover) = cover {
                    self.is_silent = cover.gaps == Gaps::Idle;
                    if self.is_silent && !profiled.is_zero() {
                        let known = Some(self.shortest_span).filter(|known| !known.is_zero());
                        self.shortest_span =
                            cover.span.length().min(known.unwrap_or(Duration::MAX));
                    }
                    let live = cover.live_within(hour);
                    self.live += live.map_or(Duration::ZERO, TimeRange::length);
                    self.lives.extend(live);
                }
                let span = cover.map(|cover| cover.span);
                (
                    span.is_none_or(|span| span.overlaps(hour)),
                    span.is_some_and(|span| span.start() < hour.start()),
                )
            }
        };
        self.touching += u32::from(is_touching);
        self.carried += u32::from(is_touching && is_carried);
        self.has_point |= is_touching || self.is_silent;
    }
}
