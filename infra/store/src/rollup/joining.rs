//! Makes one rollup of several, and a coarser one of a finer. No IO.

use std::collections::BTreeMap;
use std::sync::Arc;

use flamelake_model::{NodeId, TimeRange};

use super::combine::{Source, Target, combine};
use super::{Detail, FOLDED, Figure, Figures, FunctionTree, Rollup, Slice, common_unit};

/// History folds a subtree unless it has more than one of this many parts of some slice.
pub const FOLDED_PARTS: i128 = 10_000;

/// The slices of a new rollup, as they are found.
#[derive(Default)]
struct NewSlices {
    slices: Vec<Slice>,
    ids: BTreeMap<(TimeRange, u64), u32>,
}

/// For each old slice, the new one that it goes to.
type Places = Vec<Option<u32>>;

impl NewSlices {
    /// Adds the old slice at `at` to the new one with this span and key, once.
    fn add(&mut self, places: &mut Places, old: &[Slice], at: u32, new: (TimeRange, u64)) -> u32 {
        *places[at as usize].get_or_insert_with(|| {
            let id = *self.ids.entry(new).or_insert_with(|| {
                self.slices.push(Slice::new(new.0, new.1));
                self.slices.len() as u32 - 1
            });
            let (sum, old) = (&mut self.slices[id as usize], old[at as usize]);
            sum.weight = common_unit([sum.weight, old.weight].into_iter());
            sum.error = sum.error.saturating_add(old.error);
            sum.folded = sum.folded.saturating_add(old.folded);
            sum.is_signed |= old.is_signed;
            id
        })
    }

    /// Once all are added.
    fn targets(&self, places: &Places, old: &[Slice]) -> Vec<Target> {
        let target = |(place, old): (&Option<u32>, &Slice)| {
            place.map(|id| (id, old.weight / self.slices[id as usize].weight.max(1)))
        };
        places.iter().zip(old).map(target).collect()
    }
}

impl Rollup {
    /// With the figures that `keep` accepts. It must take or leave each slice
    /// and each group whole. `None` if there are none.
    pub fn joined(parts: &[Self], keep: impl Fn(&Figure) -> bool) -> Option<Self> {
        let (mut slices, mut groups) = (NewSlices::default(), NewSlices::default());
        let (mut streams, mut stream_ids) = (Vec::new(), BTreeMap::new());
        let (mut rows, mut places) = (Vec::new(), Vec::new());
        for part in parts {
            let old = &*part.figures;
            let (mut of_slices, mut of_groups) =
                (vec![None; old.slices.len()], vec![None; old.groups.len()]);
            let mut of_streams = vec![None; old.streams.len()];
            for figure in old.rows.iter().filter(|figure| keep(figure)) {
                let stream = *of_streams[figure.stream as usize].get_or_insert_with(|| {
                    let stream = &old.streams[figure.stream as usize];
                    let id = *stream_ids.entry(stream.key()).or_insert_with(|| {
                        streams.push(stream.clone());
                        streams.len() as u32 - 1
                    });
                    streams[id as usize].note(&stream.row);
                    id
                });
                let same = |all: &[Slice], at: u32| (all[at as usize].span, all[at as usize].key);
                let (slice, group) = (figure.slice, figure.group);
                let slice =
                    slices.add(&mut of_slices, &old.slices, slice, same(&old.slices, slice));
                let group =
                    groups.add(&mut of_groups, &old.groups, group, same(&old.groups, group));
                rows.push(Figure { stream, slice, group, ..figure.clone() });
            }
            places.push((of_slices, of_groups));
        }
        rows.sort_by_key(|figure| (figure.hour, figure.stream));

        let (mut stacks, mut functions, mut lines) = (Vec::new(), Vec::new(), Vec::new());
        for (part, (of_slices, of_groups)) in parts.iter().zip(&places) {
            stacks.push(Source::new(&part.stacks, slices.targets(of_slices, &part.figures.slices)));
            let both =
                |target: Target| [0, 1].map(|next| target.map(|(id, by)| (2 * id + next, by)));
            let targets = groups.targets(of_groups, &part.figures.groups);
            let targets: Vec<Target> = targets.into_iter().flat_map(both).collect();
            lines.extend(part.lines.as_ref().map(|own| Source::new(own, targets.clone())));
            functions.push(Source::new(&part.functions, targets));
        }
        let (slices, groups) = (slices.slices, groups.slices);
        (!rows.is_empty()).then(|| Self {
            stacks: Arc::new(combine(&stacks, slices.len())),
            functions: Arc::new(combine(&functions, 2 * groups.len())),
            lines: (lines.len() == parts.len())
                .then(|| Arc::new(combine(&lines, 2 * groups.len()))),
            figures: Arc::new(Figures { streams, rows, slices, groups }),
        })
    }

    /// Its functions, with two columns for each key of its groups, in the order of the keys.
    pub(super) fn function_sums(&self) -> FunctionTree {
        let sums = Vec::from_iter(self.figures.sum_weights());
        let mut targets = Vec::new();
        for group in &self.figures.groups {
            let at = sums.partition_point(|(key, _)| *key < group.key);
            let factor = group.weight / sums[at].1.max(1);
            targets.extend([0, 1].map(|next| Some((2 * at as u32 + next, factor))));
        }
        combine(&[Source::new(&self.functions, targets)], 2 * sums.len())
    }

    /// As history keeps it: the instances of a group are added up, and small subtrees are folded.
    pub fn coarsened(&self, detail: Detail) -> Self {
        let (old, mut slices) = (&*self.figures, NewSlices::default());
        let (mut places, mut rows) = (vec![None; old.slices.len()], Vec::new());
        for figure in &old.rows {
            let new = (detail.span(figure.hour), old.groups[figure.group as usize].key);
            let slice = slices.add(&mut places, &old.slices, figure.slice, new);
            rows.push(Figure { slice, ..figure.clone() });
        }
        let source = Source::new(&self.stacks, slices.targets(&places, &old.slices));
        let (stacks, errors) = combine(&[source], slices.slices.len()).folded(FOLDED_PARTS);
        let mut slices = slices.slices;
        let is_folded =
            |node: &NodeId| stacks.functions()[stacks.node(*node).function].name() == FOLDED;
        slices.iter_mut().for_each(|slice| slice.folded = 0);
        for (column, value) in NodeId::each(1..stacks.node_count())
            .filter(is_folded)
            .flat_map(|node| stacks.own_values(node))
        {
            let slice = &mut slices[column as usize];
            slice.folded =
                slice.folded.saturating_add(value.saturating_abs().saturating_mul(slice.weight));
        }
        for (slice, error) in slices.iter_mut().zip(errors) {
            slice.error = slice.error.saturating_add(error.saturating_mul(slice.weight));
        }
        let figures =
            Figures { streams: old.streams.clone(), rows, slices, groups: old.groups.clone() };
        Self {
            figures: Arc::new(figures),
            stacks: Arc::new(stacks),
            functions: self.functions.clone(),
            lines: None,
        }
    }
}
