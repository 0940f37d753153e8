//! From a selection to the profiles and rollups that answer it, and how much each one counts.
//!
//! It reads the catalog, rollups' figures and the `profiles` tables. Samples are read only to find
//! restarts among imported counters.

mod hints;
pub mod history;
pub mod matching;
pub mod rates;
pub mod rolled;
mod summary;
pub mod terms;

use std::collections::BTreeMap;
use std::sync::Arc;

use flamelake_api::QueryError;
use flamelake_api::query::{AsOf, Selection};
use flamelake_model::fleet::{Presence, TargetReport};
use flamelake_model::labels::PROFILE_ID;
use flamelake_model::measure::ALLOC_SPACE;
use flamelake_model::selector::Matcher;
use flamelake_model::time::nanos;
use flamelake_model::{Kind, Selector, Status, TimeRange, UnixNanos};
use flamelake_render::{Overflow, Summary};
use flamelake_store::block::{BlockMeta, Keep, ProfileRow, neighbourhood};
use flamelake_store::catalog::Listing;
use flamelake_store::rollup::common_unit;
use flamelake_store::weighing::liveness::{self, Surroundings};
use flamelake_store::weighing::processes::{
    self, Candidate, Process, are_alike, has_sender, instance_of,
};
use flamelake_store::weighing::terms::{Term, counter_runs};
use flamelake_store::weighing::weights::Weight;
use flamelake_store::weighing::{LoadedBlocks, RowAddress, restarts};
pub use hints::check_label;
use history::History;
use matching::RowMatcher;
use rolled::{Need, Rolled, RolledFigure, RolledPart, Segments, Wanted};
use terms::{Question, Terms};

use crate::Snapshot;
use crate::budget_notes::retention_cut_note;
use crate::limits::TERM_BYTES;

#[derive(Debug)]
pub struct SelectedProfiles {
    pub loaded: LoadedBlocks,
    pub range: TimeRange,
    pub terms: Vec<Term>,
    /// See [`Terms::neighbours`].
    pub neighbours: Vec<Term>,
    /// They answer the hours that the terms do not.
    pub rolled: Vec<RolledPart>,
    /// See [`rates::reporting_times`]. Empty unless such a sender is selected.
    pub reporting: Vec<TimeRange>,
    /// Of each process that ran just before the window, its last profile then, and its ordinal.
    pub earlier: Vec<(RowAddress, u32)>,
    /// Attempts in the window that failed, but for those in rollups.
    pub failures: Vec<RowAddress>,
    /// The part of the selector that is left for samples to meet.
    pub sample_matchers: Vec<Matcher>,
    pub history: Option<History>,
    /// All but the total and its rate, and what history gives.
    pub summary: Summary,
}

/// What values are multiplied by, and what their sum is divided by.
#[derive(Debug, Clone)]
pub struct Weights {
    /// Without the profiles that cancel out.
    pub rows: Vec<(RowAddress, i128)>,
    /// What they have been divided by, as a rollup's weights and totals must be.
    pub common: i128,
    pub divisor: i128,
}

impl SelectedProfiles {
    pub async fn new(
        snapshot: &Snapshot,
        selection: &Selection,
        need: Need<'_>,
    ) -> Result<Self, QueryError> {
        let Selection { selector, range, .. } = selection;
        let (type_name, mut notes) = hints::type_and_notes(&snapshot.catalog, selection)?;
        let (listing, matcher) =
            (snapshot.list(*range).await?, RowMatcher::new(selector, &snapshot.catalog));
        let is_own_view = is_own_view(selector);
        let need = if matcher.reads_samples(selector) { Need::of(Wanted::Samples) } else { need };
        let rolled = match is_own_view {
            true => Rolled::default(),
            false => {
                Rolled::new(snapshot, &listing, (selection, &type_name), &matcher, need).await?
            }
        };
        let loaded = load(snapshot, &listing, (selection, &type_name), &rolled).await?;
        let segments =
            Vec::from_iter(loaded.blocks.iter().map(|block| rolled.left_for(block, selection)));
        let is_left = |one: &Candidate<'_>| {
            segments[one.address.block as usize]
                .of(one.row)
                .iter()
                .any(|time| time.contains(one.row.header.time))
        };

        let candidates = candidates(&loaded, &segments, &type_name, &matcher, selection.as_of);
        snapshot.memory.grow(candidates.len() * TERM_BYTES)?;
        let mut counters = LoadedBlocks::default();
        if candidates.iter().any(|one| one.row.header.status.is_absence()) {
            let blocks = matching::blocks(&listing, Some(ALLOC_SPACE), selector);
            let times = TimeRange::joined(segments.iter().flat_map(Segments::of_any).collect());
            counters = counters.with_neighbours(&snapshot.store, blocks, &times).await?;
        }
        let processes = processes::of(&candidates);
        let mut runs = counter_runs(&processes, *range);
        // An increase may cross the edge of a rollup's hour, but no rollup knows of an import.
        let is_import =
            |one: &Candidate<'_>| loaded.blocks[one.address.block as usize].keep == Keep::Import;
        for run in runs.iter_mut().filter(|run| run.readings.iter().any(is_import)) {
            run.readings.retain(is_left);
        }
        runs.retain(|run| run.readings.iter().any(is_left));
        let restarted = restarts::find(&snapshot.store, &loaded, &runs).await?;
        let question = Question {
            processes: &processes,
            runs: &runs,
            restarted: &restarted,
            range: *range,
            segments: &segments,
            rolled: &rolled.parts,
            is_own_view,
            surroundings: &surroundings(snapshot, &counters, selection.as_of),
        };
        let Terms { kind, inside: terms, neighbours } = terms::choose(&question, &mut notes)?;

        let failed =
            |one: &&Candidate<'_>| one.selected && !one.row.header.status.is_ok() && is_left(one);
        let mut failures = Vec::from_iter(candidates.iter().filter(failed).map(|one| one.address));
        loaded.drop_superseded(&snapshot.store, &listing, &mut failures).await?;
        let rows = terms.iter().chain(&neighbours).map(|term| loaded.row(term.address));
        let sample_matchers = matcher.left_for_samples(rows);
        let Rolled { mut parts, unanswered, .. } = rolled;
        name_processes(&mut parts, &processes);
        let mut selected = Self {
            earlier: last_before(&processes, range.start()),
            loaded,
            range: *range,
            terms,
            neighbours,
            rolled: parts,
            reporting: Vec::new(),
            failures,
            sample_matchers,
            history: None,
            summary: Summary { type_name, kind, notes, ..window(selection) },
        };
        selected
            .keep_figures(|row| (row.measure.kind == Kind::Gauge) == (kind == Some(Kind::Gauge)));
        selected.history = History::of(&selected.rolled, selected.whole_divisor(kind));
        selected.reporting = rates::reporting_times(&listing, &selected);
        selected.note_what_is_missing(snapshot, selection, &unanswered).await?;
        selected.summarize()?;
        Ok(selected)
    }

    async fn note_what_is_missing(
        &mut self,
        snapshot: &Snapshot,
        selection: &Selection,
        unanswered: &[TimeRange],
    ) -> Result<(), QueryError> {
        let is_empty =
            self.terms.is_empty() && !self.figures().any(|one| one.figure.has_profiles());
        let mut notes = Vec::from_iter(history::unanswered_note(unanswered));
        if is_empty && selection.hints && unanswered.is_empty() {
            notes.extend(hints::explain_empty(snapshot, &self.summary.type_name, selection).await?);
        }
        let is_rolling =
            |term: &Term| Keep::of(&self.loaded.row(term.address).header) == Keep::Rolling;
        if (self.terms.is_empty() || self.terms.iter().any(is_rolling))
            && snapshot
                .catalog
                .retention_cut_at(snapshot.now)
                .is_some_and(|cut| self.range.start() <= cut)
        {
            notes.extend(retention_cut_note(&snapshot.catalog, snapshot.now));
        }
        self.summary.notes.extend(notes);
        Ok(())
    }

    pub fn figures(&self) -> impl Iterator<Item = RolledFigure<'_>> + Clone {
        rolled::figures_of(&self.rolled)
    }

    /// A figure that has only failures stays in any case.
    fn keep_figures(&mut self, keep: impl Fn(&ProfileRow) -> bool) {
        for RolledPart { figures, chosen, .. } in &mut self.rolled {
            let kept = Vec::from_iter(figures.streams.iter().map(|stream| keep(&stream.row)));
            chosen.retain(|at| {
                let figure = &figures.rows[*at as usize];
                kept[figure.stream as usize] || !(figure.has_profiles() || figure.has_point)
            });
        }
    }

    /// For a gauge, the nanoseconds in which any of the instances was live. For deltas, a weight of one.
    fn whole_divisor(&self, kind: Option<Kind>) -> i128 {
        if kind != Some(Kind::Gauge) {
            return Weight::ONE.0.into();
        }
        let mut lives = Vec::from_iter(self.terms.iter().filter_map(Term::reach));
        lives.extend(self.figures().flat_map(|one| &one.figure.lives));
        nanos(rates::union(&mut lives)).max(1).into()
    }

    pub fn weights(&self) -> Weights {
        let mut rows: Vec<_> =
            self.terms.iter().map(|term| (term.address, term.weight(TimeRange::ALL))).collect();
        // Each process's terms are nearly in order, which the stable sort makes use of.
        rows.sort_by_key(|(address, _)| *address);
        rows.dedup_by(|next, kept| {
            kept.1 += if next.0 == kept.0 { next.1 } else { 0 };
            next.0 == kept.0
        });
        // The readings inside a run of counters cancel out, and need not be read.
        rows.retain(|(_, weight)| *weight != 0);

        let divisor = self.whole_divisor(self.summary.kind);
        if self.summary.kind == Some(Kind::Gauge) {
            return Weights { rows, common: 1, divisor };
        }
        // In lowest terms, which as a rule leaves nothing to divide by.
        let slices = self.rolled.iter().flat_map(RolledPart::slices).map(|(_, slice)| slice.weight);
        let common =
            common_unit(rows.iter().map(|(_, weight)| *weight).chain(slices).chain([divisor]));
        rows.iter_mut().for_each(|(_, weight)| *weight /= common);
        Weights { rows, common, divisor: divisor / common }
    }

    /// Over `weights.divisor`. `amount_of` gives a profile's amount, and `total_of` a figure's.
    pub fn total(
        &self,
        weights: &Weights,
        amount_of: impl Fn(RowAddress) -> i128,
        total_of: impl Fn(RolledFigure<'_>) -> i128,
    ) -> i128 {
        let rows = weights
            .rows
            .iter()
            .map(|(address, weight)| amount_of(*address).saturating_mul(*weight));
        let rolled = self.figures().map(total_of).fold(0, i128::saturating_add) / weights.common;
        rows.fold(rolled, i128::saturating_add)
    }

    /// Before any filter on stacks or samples.
    pub fn whole_total(&self, weights: &Weights) -> i128 {
        self.total(weights, |address| self.loaded.row(address).total.into(), |one| one.figure.total)
    }

    pub fn summary_with(
        &self,
        total: i128,
        divisor: i128,
        reading: history::Reading,
    ) -> Result<Summary, Overflow> {
        let mut summary = self.summary.clone();
        summary.set_total(total, divisor)?;
        if let Some(history) = &self.history {
            history.describe(&mut summary, reading);
        }
        Ok(summary)
    }
}

/// The blocks that bear on the time that rollups leave.
async fn load(
    snapshot: &Snapshot,
    listing: &Listing,
    (selection, type_name): (&Selection, &str),
    rolled: &Rolled,
) -> Result<LoadedBlocks, QueryError> {
    let Selection { selector, range, .. } = selection;
    let blocks = matching::blocks(listing, Some(type_name), selector);
    let has_gauge = |block: &&Arc<BlockMeta>| {
        block.types.iter().any(|of| of.name == type_name && of.kind == Kind::Gauge)
    };
    // A snapshot holds on into later time.
    let hold = blocks.iter().filter(has_gauge).map(|block| block.hold()).max().unwrap_or_default();
    let (mut needed, mut neighbours) = (Vec::new(), Vec::new());
    for block in blocks.into_iter().filter(|block| block.reach().overlaps(range.widened(hold))) {
        let left = rolled.left_for(&block, selection).of_any();
        let reaches =
            |time: &TimeRange| block.oldest < time.end() && time.start() - hold <= block.newest;
        if left.iter().any(reaches) {
            needed.push(block);
        } else if left.iter().any(|time| block.reach().overlaps(*time)) {
            neighbours.push(block);
        }
    }
    snapshot.reserve_rows(needed.iter().chain(&neighbours))?;
    let loaded = LoadedBlocks::new(&snapshot.store, needed).await?;
    Ok(loaded.with_neighbours(&snapshot.store, neighbours, &[*range]).await?)
}

/// The profiles and failed attempts that bear on their blocks' `segments`, selected or not.
fn candidates<'a>(
    loaded: &'a LoadedBlocks,
    segments: &[Segments],
    type_name: &'a str,
    matcher: &RowMatcher<'_>,
    as_of: Option<AsOf>,
) -> Vec<Candidate<'a>> {
    let goes_by_origin = matcher.goes_by_origin();
    let mut candidates: Vec<Candidate<'a>> = Vec::new();
    for (address, row) in loaded.rows_of_type(type_name) {
        // By time alone, so that no answer depends on how profiles are packed into blocks.
        let is_near = |time: &TimeRange| {
            neighbourhood(*time, liveness::longest_gap(row)).contains(row.header.time)
        };
        let applies = !matches!(row.header.status, Status::NotApplicable(_));
        if !segments[address.block as usize].of(row).iter().any(is_near)
            || !applies
            || !loaded.was_stored(address, as_of)
        {
            continue;
        }
        let selected = match candidates.last() {
            Some(last) if goes_by_origin && are_alike(last.row, row) => last.selected,
            _ => matcher.matches(row),
        };
        candidates.push(Candidate { address, row, selected });
    }
    candidates
}

/// Gives each stream the number that its process has among `processes`, or a new one.
fn name_processes(parts: &mut [RolledPart], processes: &[Process<'_>]) {
    let figures = Vec::from_iter(parts.iter().map(|part| part.figures.clone()));
    let mut ids = BTreeMap::new();
    for (id, Process { profiles, ordinal }) in (0..).zip(processes).filter(|_| !parts.is_empty()) {
        ids.insert((instance_of(profiles[0].row), has_sender(profiles[0].row), *ordinal), id);
    }
    for (part, figures) in parts.iter_mut().zip(&figures) {
        for stream in &figures.streams {
            let (key, new) = (
                (instance_of(&stream.row), has_sender(&stream.row), stream.ordinal),
                ids.len() as u32,
            );
            part.processes.push(*ids.entry(key).or_insert(new));
        }
    }
}

/// See [`SelectedProfiles::earlier`].
fn last_before(processes: &[Process<'_>], start: UnixNanos) -> Vec<(RowAddress, u32)> {
    let of_process = |process: &Process<'_>| {
        let before = process.profiles.partition_point(|one| one.row.header.time < start);
        let last = process.profiles[..before].last().filter(|one| one.selected)?;
        let is_near = start.since(last.row.header.time) <= liveness::longest_gap(last.row);
        is_near.then_some((last.address, process.ordinal))
    };
    processes.iter().filter_map(of_process).collect()
}

fn is_own_view(selector: &Selector) -> bool {
    selector.matchers.iter().any(|matcher| {
        [PROFILE_ID, "__capture_id__", "__round__"].contains(&matcher.name.as_str())
            && !matcher.matches("")
    })
}

fn surroundings<'a>(
    snapshot: &Snapshot,
    counters: &'a LoadedBlocks,
    as_of: Option<AsOf>,
) -> Surroundings<'a> {
    let reported = snapshot.catalog.targets(|agent| !agent.is_silent(snapshot.now));
    let has_agents = snapshot.catalog.agents.values().any(|agent| !agent.is_silent(snapshot.now));
    let is_up = |target: &TargetReport| target.presence == Presence::Up;
    let scheduled = reported.into_iter().filter(|(_, (target, _))| is_up(target)).map(|(id, _)| id);
    Surroundings {
        now: as_of.map_or(snapshot.now, |as_of| as_of.time),
        scheduled: has_agents.then(|| scheduled.collect()),
        tables: counters.tables.iter().map(|table| &table.rows[..]).collect(),
    }
}

fn window(Selection { selector, range, .. }: &Selection) -> Summary {
    Summary {
        selector: selector.to_string(),
        from: Some(range.start()).filter(|from| *from != UnixNanos::MIN),
        to: Some(range.end()).filter(|to| *to != UnixNanos::MAX),
        ..Summary::default()
    }
}
