//! Chooses the hours of a window that are answered from rollups. The rest is read from profiles.
//!
//! An hour that has all its samples is taken from its rollup only where that gives the same answer.
//! An hour of history is taken if it can answer at all, and whole.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flamelake_api::QueryError;
use flamelake_api::query::Selection;
use flamelake_model::{Hour, Kind, TimeRange};
use flamelake_store::block::{BlockMeta, Keep, ProfileRow, Table};
use flamelake_store::catalog::Listing;
use flamelake_store::rollup::{Detail, Figure, Figures, RollupMeta, Slice};
use futures::{StreamExt, TryStreamExt, stream};

use super::matching::{self, RowMatcher};
use crate::Snapshot;
use crate::limits::FIGURE_BYTES;

/// What a query reads of its profiles.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Totals,
    /// Each function's own value and total.
    Functions,
    /// The same for each line.
    Lines,
    /// By function.
    Stacks,
    /// What only they have, such as their labels.
    Samples,
}

#[derive(Debug, Clone, Copy)]
pub struct Need<'a> {
    pub wanted: Wanted,
    /// Rollups serve only where the samples are gone.
    pub prefers_samples: bool,
    /// The labels by which the answer keeps stacks or functions apart.
    pub apart: &'a [String],
}

impl Need<'_> {
    pub fn of(wanted: Wanted) -> Self {
        Self { wanted, prefers_samples: false, apart: &[] }
    }
}

/// The figures that a query takes from one rollup.
#[derive(Debug, Clone)]
pub struct RolledPart {
    pub meta: Arc<RollupMeta>,
    pub figures: Arc<Figures>,
    /// Positions among its rows.
    pub chosen: Vec<u32>,
    /// For each stream, as in [`flamelake_store::weighing::terms::Term::process`].
    pub processes: Vec<u32>,
}

#[derive(Debug, Clone, Copy)]
pub struct RolledFigure<'a> {
    /// Its part's position.
    pub part: usize,
    pub figure: &'a Figure,
    /// What its profiles share.
    pub row: &'a ProfileRow,
    pub process: u32,
}

pub fn figures_of(parts: &[RolledPart]) -> impl Iterator<Item = RolledFigure<'_>> + Clone {
    parts.iter().enumerate().flat_map(|(part, own)| {
        own.chosen.iter().map(move |at| {
            let figure = &own.figures.rows[*at as usize];
            let stream = figure.stream as usize;
            let process = own.processes.get(stream).copied().unwrap_or_default();
            RolledFigure { part, figure, row: &own.figures.streams[stream].row, process }
        })
    })
}

impl RolledPart {
    fn chosen(&self) -> impl Iterator<Item = &Figure> {
        self.chosen
            .iter()
            .map(|at| &self.figures.rows[*at as usize])
            .filter(|one| one.has_profiles())
    }

    /// Those that have a chosen profile.
    pub fn slices(&self) -> impl Iterator<Item = (u32, &Slice)> {
        let ids = BTreeSet::from_iter(self.chosen().map(|figure| figure.slice));
        ids.into_iter().map(|id| (id, &self.figures.slices[id as usize]))
    }

    /// For each column of its stacks, divided by `common`.
    pub fn slice_weights(&self, common: i128) -> Vec<i128> {
        let mut weights = vec![0; self.figures.slices.len()];
        self.slices().for_each(|(id, slice)| weights[id as usize] = slice.weight / common);
        weights
    }

    /// The same for each group. `None` if only part of one is chosen.
    pub fn group_weights(&self, common: i128) -> Option<Vec<i128>> {
        let groups = &self.figures.groups;
        let (mut chosen, mut all) = (vec![0; groups.len()], vec![0; groups.len()]);
        self.chosen().for_each(|figure| chosen[figure.group as usize] += 1);
        let rows = self.figures.rows.iter().filter(|figure| figure.has_profiles());
        rows.for_each(|figure| all[figure.group as usize] += 1);
        let weight = |at: usize| match chosen[at] {
            0 => Some(0),
            count => (count == all[at]).then(|| groups[at].weight / common),
        };
        (0..groups.len()).map(weight).collect()
    }

    /// The same for each of the sums of its functions over all its hours, if it has those.
    pub fn sum_weights(&self, type_name: &str, common: i128) -> Option<Vec<i128>> {
        self.meta.file(Table::FunctionSums, type_name)?;
        let mut is_chosen = BTreeMap::new();
        for (group, weight) in self.figures.groups.iter().zip(self.group_weights(common)?) {
            if group.weight != 0
                && *is_chosen.entry(group.key).or_insert(weight != 0) != (weight != 0)
            {
                return None;
            }
        }
        let weight =
            |(key, weight)| if is_chosen.get(&key) == Some(&true) { weight / common } else { 0 };
        Some(self.figures.sum_weights().into_iter().map(weight).collect())
    }
}

#[derive(Debug, Default)]
pub(super) struct Rolled {
    pub parts: Vec<RolledPart>,
    /// By service, the hours that rollups answer. Joined, as the next is.
    answered: BTreeMap<String, Vec<TimeRange>>,
    /// The hours of history that cannot answer.
    pub unanswered: Vec<TimeRange>,
}

impl Rolled {
    pub async fn new(
        snapshot: &Snapshot,
        listing: &Listing,
        (selection, type_name): (&Selection, &str),
        matcher: &RowMatcher<'_>,
        need: Need<'_>,
    ) -> Result<Self, QueryError> {
        let blocks = matching::blocks(listing, Some(type_name), &selection.selector);
        let planner = Planner { selection, type_name, matcher, need, blocks: &blocks };
        let is_meant = |meta: &&Arc<RollupMeta>| {
            meta.type_names().any(|name| name == type_name)
                && matching::has_service(&selection.selector, &meta.service)
        };
        let mut history_ends = BTreeSet::new();
        for meta in listing.rollups().filter(is_meant) {
            history_ends.extend(planner.history(meta).iter().map(|own| (&meta.service, own.end())));
        }
        let mut reads = Vec::new();
        for meta in listing.rollups().filter(is_meant) {
            let follows_history =
                |hour: Hour| history_ends.contains(&(&meta.service, hour.start()));
            let (live, history) =
                (planner.live_hours(meta, follows_history), planner.history(meta));
            if !live.is_empty() || !history.is_empty() {
                let count = meta.file(Table::Figures, type_name).and_then(|file| file.weight);
                snapshot.memory.grow(count.unwrap_or(0) as usize * FIGURE_BYTES)?;
                reads.push(async move {
                    let figures = snapshot.store.rollups.figures(meta, type_name).await?;
                    Ok::<_, QueryError>((meta.clone(), figures, live, history))
                });
            }
        }
        let parallel = snapshot.store.objects.parallel_requests();
        let read: Vec<_> = stream::iter(reads).buffered(parallel).try_collect().await?;

        let mut rolled = Self::default();
        for (meta, figures, live, history) in read {
            let (chosen, answered, unanswered) = planner.choose(&meta, &figures, &live, &history);
            rolled.answered.entry(meta.service.clone()).or_default().extend(answered);
            rolled.unanswered.extend(unanswered);
            if !chosen.is_empty() {
                rolled.parts.push(RolledPart { meta, figures, chosen, processes: Vec::new() });
            }
        }
        for hours in rolled.answered.values_mut().chain([&mut rolled.unanswered]) {
            *hours = TimeRange::joined(std::mem::take(hours));
        }
        Ok(rolled)
    }

    /// The parts of the window that this block's own profiles answer.
    pub fn left_for(&self, block: &BlockMeta, selection: &Selection) -> Segments {
        let left = |service: &str| match self.answered.get(service) {
            _ if !matching::has_service(&selection.selector, service) => Vec::new(),
            Some(answered) if block.keep != Keep::Import => selection.range.without(answered),
            _ => vec![selection.range],
        };
        match &block.service {
            Some(service) => Segments::Same(left(service)),
            None => Segments::ByService(
                block.services().map(|own| (own.to_owned(), left(own))).collect(),
            ),
        }
    }
}

/// The parts of a window that rollups leave to one block's profiles.
#[derive(Debug, Clone)]
pub enum Segments {
    Same(Vec<TimeRange>),
    ByService(BTreeMap<String, Vec<TimeRange>>),
}

impl Segments {
    pub fn of(&self, row: &ProfileRow) -> &[TimeRange] {
        match self {
            Self::Same(segments) => segments,
            Self::ByService(all) => all.get(&row.header.origin.service).map_or(&[], Vec::as_slice),
        }
    }

    pub fn of_any(&self) -> Vec<TimeRange> {
        match self {
            Self::Same(segments) => segments.clone(),
            Self::ByService(all) => TimeRange::joined(all.values().flatten().copied().collect()),
        }
    }
}

/// No IO.
struct Planner<'a> {
    selection: &'a Selection,
    type_name: &'a str,
    matcher: &'a RowMatcher<'a>,
    need: Need<'a>,
    /// Of this type and these services.
    blocks: &'a [Arc<BlockMeta>],
}

impl Planner<'_> {
    /// Those for which the catalog shows nothing against the rollup.
    fn live_hours(
        &self,
        meta: &RollupMeta,
        follows_history: impl Fn(Hour) -> bool,
    ) -> BTreeSet<Hour> {
        let Selection { range, as_of, .. } = self.selection;
        if self.need.prefers_samples || self.need.wanted == Wanted::Samples || meta.live.is_empty()
        {
            return BTreeSet::new();
        }
        let own = || self.blocks.iter().filter(|block| block.has_service(&meta.service));
        let has_counters = |block: &Arc<BlockMeta>| {
            block.types.iter().any(|of| of.name == self.type_name && of.kind == Kind::Cumulative)
        };
        // Counters' increases are taken between the readings within the window, wherever those are.
        // Just after history, the earlier reading may have expired.
        let has_counters = own().any(has_counters);
        // No rollup has an import, which also changes the weights of the profiles around it.
        let imports = Vec::from_iter(own().filter(|block| block.keep == Keep::Import));
        let is_usable = |(hour, commit): &(&Hour, &u64)| {
            range.encloses(hour.range())
                && (!has_counters || follows_history(**hour))
                && as_of.is_none_or(|as_of| **commit <= as_of.commit)
                && !imports.iter().any(|block| meta.depends_on(**hour, block))
        };
        meta.live.iter().filter(is_usable).map(|(hour, _)| *hour).collect()
    }

    /// The whole hours or days of its history that the window touches.
    fn history(&self, meta: &RollupMeta) -> Vec<TimeRange> {
        let range = self.selection.range;
        // An hour that is being trimmed still has the samples of this window.
        if meta.expired_until.is_some_and(|until| until <= range.start())
            && meta.detail == Detail::Exact
        {
            return Vec::new();
        }
        let detail = if self.need.wanted == Wanted::Stacks { meta.detail } else { Detail::Hourly };
        let touched = meta.history.iter().filter_map(|hours| hours.intersect(range));
        let whole = |time: TimeRange| {
            detail.span(time.start().hour()).spanning(detail.span(time.last_hour()))
        };
        TimeRange::joined(touched.map(whole).collect())
    }

    /// The figures to take, the hours that they answer, and the hours of history that cannot answer.
    fn choose(
        &self,
        meta: &RollupMeta,
        figures: &Figures,
        live: &BTreeSet<Hour>,
        history: &[TimeRange],
    ) -> (Vec<u32>, Vec<TimeRange>, Vec<TimeRange>) {
        let streams = || figures.streams.iter().map(|stream| &stream.row);
        // For each stream that is selected, the values of the labels that keep it apart.
        let apart =
            |row| Vec::from_iter(self.need.apart.iter().map(|name| ProfileRow::label(row, name)));
        let keys =
            Vec::from_iter(streams().map(|row| self.matcher.matches(row).then(|| apart(row))));
        let can_tell = self.matcher.goes_by_stream();
        let needs_samples = !can_tell
            || self.need.wanted == Wanted::Samples
            || (self.need.wanted == Wanted::Lines && meta.detail != Detail::Exact);

        let detail = if self.need.wanted == Wanted::Stacks { meta.detail } else { Detail::Hourly };
        let (mut chosen, mut answered, mut unanswered) = (Vec::new(), Vec::new(), Vec::new());
        let mut rest = 0..;
        for same in figures
            .rows
            .chunk_by(|a, b| a.hour == b.hour || detail.span(a.hour).contains(b.hour.start()))
        {
            let (hour, own) = (same[0].hour, Vec::from_iter(same.iter().zip(rest.by_ref())));
            let is_history =
                meta.has_history(hour) && history.iter().any(|time| time.contains(hour.start()));
            if !is_history && !live.contains(&hour) {
                continue;
            }
            let taken = || {
                own.iter()
                    .filter(|(one, _)| keys[one.stream as usize].is_some() && meta.has(one.hour))
            };
            let hours = same.iter().map(|figure| figure.hour).filter(|hour| meta.has(*hour));
            let hours = BTreeSet::from_iter(hours).into_iter().map(Hour::range);
            // A reading that holds a process's whole past is shown if there is nothing else.
            let is_all_left_out = !taken().any(|(one, _)| one.has_profiles())
                && taken().any(|(one, _)| {
                    one.incidents.as_ref().is_some_and(|own| !own.left_out.is_empty())
                });
            let has_match = !can_tell || taken().next().is_some();
            if has_match
                && (needs_samples
                    || self.is_mixed(meta, same, &keys)
                    || (is_all_left_out && !is_history))
            {
                unanswered.extend(hours.filter(|_| is_history));
            } else {
                chosen.extend(taken().map(|(_, at)| *at));
                answered.extend(hours);
            }
        }
        (chosen, answered, unanswered)
    }

    /// Whether a column that is wanted also holds profiles that are not, or that are to be kept apart.
    fn is_mixed<K: PartialEq>(&self, meta: &RollupMeta, figures: &[Figure], keys: &[K]) -> bool {
        let column = |figure: &Figure| match self.need.wanted {
            Wanted::Totals | Wanted::Samples => None,
            Wanted::Stacks => Some(figure.slice),
            // An exact rollup's stacks give its functions too.
            Wanted::Functions if meta.detail == Detail::Exact => Some(figure.slice),
            Wanted::Functions | Wanted::Lines => Some(figure.group),
        };
        let mut seen = BTreeMap::new();
        figures.iter().filter(|figure| figure.has_profiles()).any(|figure| {
            let key = &keys[figure.stream as usize];
            column(figure).is_some_and(|column| *seen.entry(column).or_insert(key) != key)
        })
    }
}
