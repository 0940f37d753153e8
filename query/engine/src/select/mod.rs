//! From a selection to the profiles that answer it, and how much each one counts.
//!
//! It reads the catalog and the `profiles` tables. Samples are read only to find restarts among
//! imported counters.

mod hints;
pub(crate) mod matching;
mod restarts;
pub(crate) mod terms;

use std::collections::BTreeSet;
use std::sync::Arc;

use flamelake_render::{Summary, units};
use flamelake_schemas::selector::Matcher;
use flamelake_schemas::{Kind, Status, TimeRange, UnixNanos};
use flamelake_store::block::{BlockMeta, Keep, ProfileRow};
use flamelake_store::tables::profiles::Profiles;
pub(crate) use hints::check_label;
use matching::RowMatcher;
use terms::{Candidate, Term};

use crate::inventory::history_cut_note;
use crate::query::Selection;
use crate::{QueryError, Scope};

/// A row of one of the loaded blocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Place {
    pub block: u32,
    pub row: u32,
}

/// Blocks with their `profiles` tables.
#[derive(Debug, Clone, Default)]
pub(crate) struct Loaded {
    pub blocks: Vec<Arc<BlockMeta>>,
    pub tables: Vec<Arc<Profiles>>,
}

impl Loaded {
    pub async fn new(scope: &Scope, blocks: Vec<Arc<BlockMeta>>) -> Result<Self, QueryError> {
        Ok(Self { tables: scope.store.blocks.profiles_of(&blocks).await?, blocks })
    }

    /// Without the damaged blocks, for a hint or a search that does not need them all.
    pub async fn readable(scope: &Scope, blocks: Vec<Arc<BlockMeta>>) -> Result<Self, QueryError> {
        let (blocks, tables) = scope.store.readable_profiles(blocks).await?.into_iter().unzip();
        Ok(Self { blocks, tables })
    }

    pub fn row(&self, place: Place) -> &ProfileRow {
        &self.tables[place.block as usize].rows[place.row as usize]
    }

    pub fn rows(&self) -> impl Iterator<Item = (Place, &ProfileRow)> + Clone {
        self.tables.iter().zip(0..).flat_map(|(table, block)| {
            table.rows.iter().zip(0..).map(move |(content, row)| (Place { block, row }, content))
        })
    }

    /// Per block, a number for each row of its `profiles`: the sum of those given for it.
    pub fn by_row(&self, numbers: impl IntoIterator<Item = (Place, i128)>) -> Vec<Vec<i128>> {
        let mut rows: Vec<_> = self.tables.iter().map(|table| vec![0; table.rows.len()]).collect();
        numbers
            .into_iter()
            .for_each(|(place, more)| rows[place.block as usize][place.row as usize] += more);
        rows
    }

    fn rows_of_type<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (Place, &'a ProfileRow)> {
        self.tables.iter().zip(0..).flat_map(move |(table, block)| {
            table.of_type(name).map(move |row| (Place { block, row }, &table.rows[row as usize]))
        })
    }

    /// Drops the failures for which a success is stored. Merging deletes them later.
    pub async fn drop_superseded(
        &self,
        scope: &Scope,
        places: &mut Vec<Place>,
    ) -> Result<(), QueryError> {
        let headers = places.iter().map(|place| &self.row(*place).header);
        let failures: Vec<_> = headers.filter(|header| !header.status.is_ok()).collect();
        if !failures.is_empty() {
            let stored = scope.store.find_ids(scope.catalog.blocks(), &failures).await?;
            let successes: BTreeSet<_> =
                stored.iter().filter(|one| one.succeeded).map(|one| one.id).collect();
            places.retain(|place| {
                let header = &self.row(*place).header;
                header.status.is_ok() || !successes.contains(&header.id)
            });
        }
        Ok(())
    }
}

#[derive(Debug)]
pub(crate) struct Chosen {
    pub loaded: Loaded,
    pub terms: Vec<Term>,
    /// Attempts in the window that failed.
    pub failures: Vec<Place>,
    /// The part of the selector that is left for samples to meet.
    pub sample_matchers: Vec<Matcher>,
    /// All but the total and its rate.
    pub summary: Summary,
}

impl Chosen {
    pub async fn new(scope: &Scope, selection: &Selection) -> Result<Self, QueryError> {
        let Selection { selector, range, .. } = selection;
        let (type_name, mut notes) = match &selection.type_name {
            Some(name) if !selection.hints => (name.clone(), Vec::new()),
            asked => (
                hints::resolve_type(&scope.catalog, asked.as_deref())?,
                hints::check_selector(&scope.catalog, selector)?,
            ),
        };
        let blocks = matching::blocks(&scope.catalog, Some(&type_name), selector);
        let loaded = Loaded::new(scope, within_reach(blocks, &type_name, *range)).await?;

        let matcher = RowMatcher::new(selector, &scope.catalog);
        let candidate = |(place, row)| Candidate { place, row, selected: matcher.matches(row) };
        let (successes, others): (Vec<_>, Vec<_>) = loaded
            .rows_of_type(&type_name)
            .map(candidate)
            .partition(|c| c.row.header.status.is_ok());

        let runs = terms::counter_runs(&successes, *range);
        let restarted = restarts::find(scope, &loaded, &runs).await?;
        let (kind, terms) =
            terms::choose(&successes, &runs, &restarted, *range, scope.now, &mut notes)?;

        let failed = |c: &&Candidate<'_>| {
            c.selected
                && range.contains(c.row.header.time)
                && matches!(c.row.header.status, Status::Failed(_))
        };
        let mut failures: Vec<Place> = others.iter().filter(failed).map(|c| c.place).collect();
        loaded.drop_superseded(scope, &mut failures).await?;
        if terms.is_empty() && selection.hints {
            notes.extend(hints::explain_empty(scope, &type_name, selection).await?);
        }
        let is_history = |term: &Term| Keep::of(&loaded.row(term.place).header) == Keep::Rolling;
        if (terms.is_empty() || terms.iter().any(is_history))
            && scope.catalog.history_cut_at(scope.now).is_some_and(|cut| range.start() <= cut)
        {
            notes.extend(history_cut_note(&scope.catalog, scope.now));
        }
        let sample_matchers =
            matcher.left_for_samples(terms.iter().map(|term| loaded.row(term.place)));
        let summary = Summary { type_name, kind, notes, ..window(selection) };
        let summary = summarize(summary, &loaded, &terms, &failures)?;
        Ok(Self { loaded, terms, failures, sample_matchers, summary })
    }

    /// What each profile's values are multiplied by, and what their sum is divided by.
    pub fn weights(&self) -> (Vec<(Place, i128)>, i128) {
        let mut weights: Vec<_> =
            self.terms.iter().map(|term| (term.place, term.weight(TimeRange::ALL))).collect();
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
    loaded: &Loaded,
    terms: &[Term],
    failures: &[Place],
) -> Result<Summary, QueryError> {
    let mut places: Vec<Place> = terms.iter().map(|term| term.place).collect();
    places.sort_unstable();
    places.dedup();
    let rows = || places.iter().map(|place| loaded.row(*place));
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
    summary.profiles = places.len() as u64;
    summary.instances =
        unlike.into_iter().map(terms::instance_of).collect::<BTreeSet<_>>().len() as u64;
    summary.oldest = rows().map(|row| row.header.time).min();
    summary.newest = rows().map(|row| row.header.time).max();
    summary.profiled_seconds = terms::profiled_seconds(terms);
    summary.restarts = terms.iter().filter(|term| term.restarted).count() as u64;
    summary.failures = failures.len() as u64;

    let notes = &mut summary.notes;
    let failed = failures.iter().map(|place| &loaded.row(*place).header);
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
