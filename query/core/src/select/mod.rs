//! From a selection to the profiles that answer it, and how much each one counts.
//!
//! It reads the catalog and the `profiles` tables. Samples are read only to find restarts among
//! imported counters.

mod deltas;
mod gauges;
mod hints;
mod liveness;
mod loaded;
pub mod matching;
pub mod processes;
pub mod rates;
mod restarts;
pub mod terms;
pub mod weights;

use std::collections::BTreeSet;
use std::sync::Arc;

use flamelake_api::QueryError;
use flamelake_api::query::{AsOf, Selection};
use flamelake_model::fleet::{Presence, TargetReport};
use flamelake_model::labels::{NARROW_FRAMES, PROFILE_ID};
use flamelake_model::measure::{ALLOC_SPACE, NANOSECONDS};
use flamelake_model::selector::Matcher;
use flamelake_model::{Kind, Selector, Source, Status, TimeRange, UnixNanos};
use flamelake_render::{Overflow, Summary, units};
use flamelake_store::block::{BlockMeta, Keep, ProfileRow};
use flamelake_store::rollup::common_unit;
pub use hints::check_label;
use liveness::Surroundings;
pub use loaded::{LoadedBlocks, RowAddress};
use matching::RowMatcher;
use processes::{Candidate, Process};
use terms::{Gaps, Question, Term, Terms};

use crate::Snapshot;
use crate::budget_notes::history_cut_note;

#[derive(Debug)]
pub struct SelectedProfiles {
    pub loaded: LoadedBlocks,
    pub range: TimeRange,
    pub terms: Vec<Term>,
    /// See [`Terms::neighbours`].
    pub neighbours: Vec<Term>,
    /// See [`rates::reporting_times`]. Empty unless such a sender is selected.
    pub reporting: Vec<TimeRange>,
    /// Of each process that ran just before the window, its last profile then, and its ordinal.
    pub earlier: Vec<(RowAddress, u32)>,
    /// Attempts in the window that failed.
    pub failures: Vec<RowAddress>,
    /// The part of the selector that is left for samples to meet.
    pub sample_matchers: Vec<Matcher>,
    /// All but the total and its rate.
    pub summary: Summary,
}

impl SelectedProfiles {
    pub async fn new(snapshot: &Snapshot, selection: &Selection) -> Result<Self, QueryError> {
        let Selection { selector, range, .. } = selection;
        let (type_name, mut notes) = match &selection.type_name {
            Some(name) if !selection.hints => (name.clone(), Vec::new()),
            asked => (
                hints::resolve_type(&snapshot.catalog, asked.as_deref(), selector)?,
                hints::check_selector(&snapshot.catalog, selector)?,
            ),
        };
        let blocks = matching::blocks(&snapshot.catalog, Some(&type_name), selector);
        let needed = within_reach(blocks.clone(), &type_name, *range);
        let loaded = LoadedBlocks::new(snapshot, needed).await?;
        let loaded = loaded.with_neighbours(snapshot, blocks, *range).await?;

        let matcher = RowMatcher::new(selector, &snapshot.catalog);
        let candidates = candidates(&loaded, &type_name, &matcher, selection);
        let mut counters = LoadedBlocks::default();
        if candidates.iter().any(|one| one.row.header.status.is_absence()) {
            let blocks = matching::blocks(&snapshot.catalog, Some(ALLOC_SPACE), selector);
            counters = counters.with_neighbours(snapshot, blocks, *range).await?;
        }
        let processes = processes::of(&candidates);
        let runs = terms::counter_runs(&processes, *range);
        let restarted = restarts::find(snapshot, &loaded, &runs).await?;
        let Terms { kind, inside: terms, mut neighbours } = terms::choose(
            &Question {
                processes: &processes,
                runs: &runs,
                restarted: &restarted,
                range: *range,
                is_own_view: is_own_view(selector),
                surroundings: &surroundings(snapshot, &counters, selection.as_of),
            },
            &mut notes,
        )?;

        let last_before = |process: &Process<'_>| {
            let before =
                process.profiles.partition_point(|one| one.row.header.time < range.start());
            let last = process.profiles[..before].last().filter(|one| one.selected)?;
            let is_near =
                range.start().since(last.row.header.time) <= liveness::longest_gap(last.row);
            is_near.then_some((last.address, process.ordinal))
        };
        let earlier = processes.iter().filter_map(last_before).collect();
        let failed = |one: &&Candidate<'_>| {
            one.selected && range.contains(one.row.header.time) && !one.row.header.status.is_ok()
        };
        let mut failures: Vec<RowAddress> =
            candidates.iter().filter(failed).map(|one| one.address).collect();
        loaded.drop_superseded(snapshot, &mut failures).await?;
        if terms.is_empty() && selection.hints {
            notes.extend(hints::explain_empty(snapshot, &type_name, selection).await?);
        }
        let is_history = |term: &Term| Keep::of(&loaded.row(term.address).header) == Keep::Rolling;
        if (terms.is_empty() || terms.iter().any(is_history))
            && snapshot.catalog.history_cut_at(snapshot.now).is_some_and(|cut| range.start() <= cut)
        {
            notes.extend(history_cut_note(&snapshot.catalog, snapshot.now));
        }
        let all = terms.iter().chain(&neighbours);
        let sample_matchers =
            matcher.left_for_samples(all.clone().map(|term| loaded.row(term.address)));
        let is_idle = |term: &&Term| {
            term.delta().is_some_and(|delta| {
                !delta.profiled.is_zero()
                    && delta.cover.is_some_and(|cover| cover.gaps == Gaps::Idle)
            })
        };
        let reporting =
            rates::reporting_times(&snapshot.catalog, &Vec::from_iter(all.filter(is_idle)));
        let summary = Summary { type_name, kind, notes, ..window(selection) };
        let mut summary = summarize(summary, &loaded, &terms, &failures)?;
        if let Some(neighbour) = neighbours.first().filter(|_| terms.is_empty()) {
            summary.unit.clone_from(&loaded.row(neighbour.address).measure.unit);
            summary.rate_unit = units::rate_unit(&summary.type_name, &summary.unit);
        }
        neighbours.retain(|term| loaded.row(term.address).measure.unit == summary.unit);
        let mut selected = Self {
            loaded,
            range: *range,
            terms,
            neighbours,
            reporting,
            earlier,
            failures,
            sample_matchers,
            summary,
        };
        selected.measure_activity();
        Ok(selected)
    }

    fn measure_activity(&mut self) {
        let Self { loaded, range, terms, neighbours, reporting, summary, .. } = self;
        if summary.kind == Some(Kind::Gauge) {
            let held: i128 = terms.iter().map(|term| term.weight(*range)).sum();
            summary.mean_instances = held as f64 / terms::divisor(&*terms, *range) as f64;
        } else if !terms.is_empty() {
            let total_of = |term: &Term| loaded.row(term.address).total;
            let activity = rates::of_deltas(terms, neighbours, reporting, *range, total_of);
            (summary.rate_seconds, summary.mean_instances) =
                (activity.seconds, activity.mean_instances);
            let is_import = |term: &Term| loaded.row(term.address).header.source == Source::Import;
            if activity.seconds.is_none()
                && summary.unit == NANOSECONDS
                && summary.kind == Some(Kind::Delta)
                && terms.iter().any(is_import)
            {
                let note = "There is no rate, since a file does not say how long it was recorded for. Import it with --length.";
                summary.notes.push(note.to_owned());
            }
        }
    }

    /// What each profile's values are multiplied by, and what their sum is divided by.
    pub fn weights(&self) -> (Vec<(RowAddress, i128)>, i128) {
        let mut weights: Vec<_> =
            self.terms.iter().map(|term| (term.address, term.weight(TimeRange::ALL))).collect();
        // Each process's terms are nearly in order, which the stable sort makes use of.
        weights.sort_by_key(|(address, _)| *address);
        weights.dedup_by(|next, kept| {
            kept.1 += if next.0 == kept.0 { next.1 } else { 0 };
            next.0 == kept.0
        });
        // The readings inside a run of counters cancel out, and need not be read.
        weights.retain(|(_, weight)| *weight != 0);

        let divisor = terms::divisor(&self.terms, TimeRange::ALL);
        if self.summary.kind == Some(Kind::Gauge) {
            return (weights, divisor);
        }
        // In lowest terms, which as a rule leaves nothing to divide by.
        let common =
            i128::from(common_unit(weights.iter().map(|(_, weight)| *weight).chain([divisor])));
        weights.iter_mut().for_each(|(_, weight)| *weight /= common);
        (weights, divisor / common)
    }

    /// With the total of what `amount_of` gives for each profile.
    pub fn summary_of(&self, amount_of: impl Fn(RowAddress) -> i128) -> Result<Summary, Overflow> {
        let ((weights, divisor), mut summary) = (self.weights(), self.summary.clone());
        let weighted =
            weights.into_iter().map(|(address, weight)| amount_of(address).saturating_mul(weight));
        summary.set_total(weighted.fold(0, i128::saturating_add), divisor)?;
        Ok(summary)
    }
}

/// The profiles and failed attempts that bear on the window, selected or not.
fn candidates<'a>(
    loaded: &'a LoadedBlocks,
    type_name: &'a str,
    matcher: &RowMatcher<'_>,
    Selection { range, as_of, .. }: &Selection,
) -> Vec<Candidate<'a>> {
    let goes_by_origin = matcher.goes_by_origin();
    let mut candidates: Vec<Candidate<'a>> = Vec::new();
    for (address, row) in loaded.rows_of_type(type_name) {
        // By time alone, so that no answer depends on how profiles are packed into blocks.
        let is_near =
            loaded::neighbourhood(*range, liveness::longest_gap(row)).contains(row.header.time);
        let applies = !matches!(row.header.status, Status::NotApplicable(_));
        if !is_near || !applies || !loaded.was_stored(address, *as_of) {
            continue;
        }
        let selected = match candidates.last() {
            Some(last) if goes_by_origin && matching::are_alike(last.row, row) => last.selected,
            _ => matcher.matches(row),
        };
        candidates.push(Candidate { address, row, selected });
    }
    candidates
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

/// The blocks that start in the window, and for a gauge those whose snapshots may hold into it.
fn within_reach(
    mut blocks: Vec<Arc<BlockMeta>>,
    type_name: &str,
    range: TimeRange,
) -> Vec<Arc<BlockMeta>> {
    let has_gauge = |block: &&Arc<BlockMeta>| {
        block.types.iter().any(|t| t.name == type_name && t.kind == Kind::Gauge)
    };
    let hold = blocks.iter().filter(has_gauge).map(|block| block.hold()).max().unwrap_or_default();
    let reach = TimeRange::new(range.start() - hold, range.end()).unwrap_or(range);
    blocks.retain(|block| block.overlaps(reach));
    blocks
}

fn window(Selection { selector, range, .. }: &Selection) -> Summary {
    Summary {
        selector: selector.to_string(),
        from: Some(range.start()).filter(|from| *from != UnixNanos::MIN),
        to: Some(range.end()).filter(|to| *to != UnixNanos::MAX),
        ..Summary::default()
    }
}

fn summarize(
    mut summary: Summary,
    loaded: &LoadedBlocks,
    terms: &[Term],
    failures: &[RowAddress],
) -> Result<Summary, QueryError> {
    let mut addresses: Vec<RowAddress> = terms.iter().map(|term| term.address).collect();
    addresses.sort();
    addresses.dedup();
    // Rows are large and far apart, so one pass takes all that is needed of them.
    let (mut units, mut last): (BTreeSet<&str>, Option<&ProfileRow>) = Default::default();
    let (mut size, mut truncated_size) = (0i128, 0i128);
    let (mut is_from_picture, mut lacks_time) = (false, false);
    for row in addresses.iter().map(|address| loaded.row(*address)) {
        if last.replace(row).is_none_or(|last| !matching::are_alike(last, row)) {
            units.insert(&row.measure.unit);
        }
        let time = row.header.time;
        summary.oldest = Some(summary.oldest.map_or(time, |oldest| oldest.min(time)));
        summary.newest = summary.newest.max(Some(time));
        size += i128::from(row.total).abs();
        truncated_size += i128::from(row.truncated_total).abs();
        is_from_picture |= row.sample_label_names.iter().any(|name| name == NARROW_FRAMES);
        lacks_time |= row.header.time_substituted;
    }
    if units.len() > 1 {
        return Err(QueryError::Invalid(format!(
            "{} is stored in units that cannot be added: {}; choose one with {{__unit__=\"…\"}}",
            summary.type_name,
            hints::listed(units),
        )));
    }
    summary.unit = units.first().copied().unwrap_or_default().to_owned();
    summary.rate_unit = units::rate_unit(&summary.type_name, &summary.unit);
    summary.profiles = addresses.len() as u64;
    let runs = terms.chunk_by(|a, b| a.process == b.process);
    summary.instances = runs.map(|run| run[0].process).collect::<BTreeSet<_>>().len() as u64;
    summary.profiled_seconds = terms::profiled_seconds(terms);
    summary.restarts = terms.iter().filter(|term| term.restarted).count() as u64;
    summary.failures = failures.len() as u64;

    let notes = &mut summary.notes;
    let failed = failures.iter().map(|address| &loaded.row(*address).header);
    if let Some(last) = failed.max_by_key(|header| (header.time, header.id)) {
        notes.push(format!(
            "{} failed, the last at {} on {} {}: {}",
            units::counted(summary.failures, "scrape"),
            units::time(last.time),
            last.origin.service,
            last.origin.instance,
            last.status.reason().unwrap_or_default(),
        ));
    }
    if summary.restarts > 0 {
        let restarts = units::counted(summary.restarts, "restart");
        notes
            .push(format!("{restarts}: what a process counted after its last reading is missing."));
    }
    let truncated = truncated_size as f64 / size as f64;
    if (0.001..=1.0).contains(&truncated) {
        notes.push(format!(
            "About {} is in stacks that the profiler probably cut at its depth limit; they show as false roots.",
            units::percent(truncated),
        ));
    }
    if is_from_picture {
        notes.push("Read from a picture: frames too narrow to draw are missing, and count as their callers' own.".to_owned());
    }
    if lacks_time {
        notes.push("A profile without a time of its own is filed under its arrival.".to_owned());
    }
    Ok(summary)
}
