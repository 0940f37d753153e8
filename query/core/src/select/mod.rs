//! From a selection to the profiles that answer it, and how much each one counts.
//!
//! It reads the catalog and the `profiles` tables. Samples are read only to find restarts among
//! imported counters.

mod hints;
mod loaded;
pub mod matching;
mod restarts;
pub mod terms;

use std::collections::BTreeSet;
use std::sync::Arc;

use flamelake_api::QueryError;
use flamelake_api::query::Selection;
use flamelake_model::selector::Matcher;
use flamelake_model::{Kind, Status, TimeRange, UnixNanos};
use flamelake_render::{Summary, units};
use flamelake_store::block::{BlockMeta, Keep, ProfileRow};
pub use hints::check_label;
pub use loaded::{LoadedBlocks, RowAddress};
use matching::RowMatcher;
use terms::{Candidate, Term};

use crate::Snapshot;
use crate::budget_notes::history_cut_note;

#[derive(Debug)]
pub struct SelectedProfiles {
    pub loaded: LoadedBlocks,
    pub terms: Vec<Term>,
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
                hints::resolve_type(&snapshot.catalog, asked.as_deref())?,
                hints::check_selector(&snapshot.catalog, selector)?,
            ),
        };
        let blocks = matching::blocks(&snapshot.catalog, Some(&type_name), selector);
        let loaded = LoadedBlocks::new(snapshot, within_reach(blocks, &type_name, *range)).await?;

        let matcher = RowMatcher::new(selector, &snapshot.catalog);
        let candidate = |(address, row)| Candidate { address, row, selected: matcher.matches(row) };
        let (successes, others): (Vec<_>, Vec<_>) = loaded
            .rows_of_type(&type_name)
            .map(candidate)
            .partition(|c| c.row.header.status.is_ok());

        let runs = terms::counter_runs(&successes, *range);
        let restarted = restarts::find(snapshot, &loaded, &runs).await?;
        let (kind, terms) =
            terms::choose(&successes, &runs, &restarted, *range, snapshot.now, &mut notes)?;

        let failed = |c: &&Candidate<'_>| {
            c.selected
                && range.contains(c.row.header.time)
                && matches!(c.row.header.status, Status::Failed(_))
        };
        let mut failures: Vec<RowAddress> =
            others.iter().filter(failed).map(|c| c.address).collect();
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
        let sample_matchers =
            matcher.left_for_samples(terms.iter().map(|term| loaded.row(term.address)));
        let summary = Summary { type_name, kind, notes, ..window(selection) };
        let summary = summarize(summary, &loaded, &terms, &failures)?;
        Ok(Self { loaded, terms, failures, sample_matchers, summary })
    }

    /// What each profile's values are multiplied by, and what their sum is divided by.
    pub fn weights(&self) -> (Vec<(RowAddress, i128)>, i128) {
        let mut weights: Vec<_> =
            self.terms.iter().map(|term| (term.address, term.weight(TimeRange::ALL))).collect();
        weights.sort_unstable();
        weights.dedup_by(|next, kept| {
            kept.1 += if next.0 == kept.0 { next.1 } else { 0 };
            next.0 == kept.0
        });
        // The readings inside a run of counters cancel out, and need not be read.
        weights.retain(|(_, weight)| *weight != 0);
        (weights, terms::divisor(&self.terms, TimeRange::ALL))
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
    addresses.sort_unstable();
    addresses.dedup();
    let rows = || addresses.iter().map(|address| loaded.row(*address));
    let mut unlike: Vec<&ProfileRow> = rows().collect();
    unlike.dedup_by(|a, b| matching::are_alike(a, b));
    let units: BTreeSet<&str> = unlike.iter().map(|row| row.measure.unit.as_str()).collect();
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
    summary.instances =
        unlike.into_iter().map(terms::instance_of).collect::<BTreeSet<_>>().len() as u64;
    summary.oldest = rows().map(|row| row.header.time).min();
    summary.newest = rows().map(|row| row.header.time).max();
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
    let size = |of: fn(&ProfileRow) -> i64| {
        rows().map(|row| i128::from(of(row)).abs()).sum::<i128>() as f64
    };
    let truncated = size(|row| row.truncated_total) / size(|row| row.total);
    if (0.001..=1.0).contains(&truncated) {
        notes.push(format!(
            "About {} is in stacks that the profiler probably cut at its depth limit; they show as false roots.",
            units::percent(truncated),
        ));
    }
    if rows().any(|row| row.header.time_substituted) {
        notes.push("A profile without a time of its own is filed under its arrival.".to_owned());
    }
    Ok(summary)
}
