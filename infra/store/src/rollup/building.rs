//! Rolls up one hour of one service from its blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flamelake_model::{Hour, ProfileId, Status, TimeRange, UnixNanos};
use foldhash::{HashMap, HashSet};
use futures::TryStreamExt;

use super::combine::{Source, Target, combine};
use super::costs::{self, Lines};
use super::hour::{HourTally, Placement};
use super::{Figures, FunctionTree, Rollup};
use crate::block::{BlockId, BlockMeta, ProfileRow, Samples, neighbourhood};
use crate::symbols::{NamedTree, SymbolSet};
use crate::tables::samples::SampleRequest;
use crate::weighing::liveness::{Liveness, Surroundings, longest_gap};
use crate::weighing::processes::{self, Candidate};
use crate::weighing::{LoadedBlocks, deltas, gauges, restarts, terms};
use crate::{Store, StoreError, blocking};

/// An hour's own, and one on either side, with room for a capture. A larger hour's trees would not
/// fit in memory together.
const FEW_BLOCKS: usize = 4;

/// Give it its service's hours in order, since each needs a little of the one before.
pub struct HourRoller<'a> {
    store: &'a Store,
    service: &'a str,
    symbols: &'a SymbolSet,
    now: UnixNanos,
    /// Those of the last hour's blocks. They would only crowd the store's cache.
    trees: HashMap<BlockId, Arc<(Lines, Arc<NamedTree>)>>,
}

impl<'a> HourRoller<'a> {
    pub fn new(store: &'a Store, service: &'a str, symbols: &'a SymbolSet, now: UnixNanos) -> Self {
        Self { store, service, symbols, now, trees: HashMap::default() }
    }

    /// By type. `blocks` are the service's in and around the hour. Rows that `counts` refuses are
    /// only neighbours.
    pub async fn roll_up(
        &mut self,
        hour: Hour,
        blocks: Vec<Arc<BlockMeta>>,
        counts: &(dyn Fn(&ProfileRow) -> bool + Sync),
    ) -> Result<BTreeMap<String, Rollup>, StoreError> {
        let loaded = LoadedBlocks::new(self.store, blocks).await?;
        let types = loaded.blocks.iter().flat_map(|block| &block.types).map(|of| &of.name);
        let mut tallied = Vec::new();
        for name in BTreeSet::from_iter(types) {
            if let Some((figures, placements)) = self.tally(hour, &loaded, name, counts).await? {
                let (stacks, lines) = (Vec::new(), Vec::new());
                tallied.push((name.clone(), OpenRollup { figures, placements, stacks, lines }));
            }
        }

        let mut trees = HashMap::default();
        for (at, block) in loaded.blocks.iter().enumerate() {
            for (_, open) in &mut tallied {
                let profiles = loaded.tables[at].clone();
                let targets = open.targets(at as u32, profiles.rows.len());
                let rows: Arc<[bool]> = targets.iter().map(Option::is_some).collect();
                if !rows.contains(&true) {
                    continue;
                }
                let tree = match trees.get(&block.id).or(self.trees.get(&block.id)) {
                    Some(tree) => Arc::clone(tree),
                    None => {
                        let named = self.store.blocks.read_named_tree(block, self.symbols).await?;
                        blocking(move || Arc::new((Lines::new(&named.tree), named))).await
                    }
                };
                trees.insert(block.id, tree.clone());
                let wanted = SampleRequest { profiles: profiles.clone(), rows, labels: false };
                let mut samples: Vec<Samples> =
                    self.store.blocks.samples(block, wanted).try_collect().await?;
                let (slices, groups) =
                    (open.figures.slices.len(), group_weights(&open.figures, &targets));
                let add_up = move || {
                    let (lines, named) = &*tree;
                    samples.iter_mut().for_each(|samples| named.renumber(samples));
                    let tree = &named.tree;
                    let by_line = FunctionTree::of_block(tree, &profiles.rows, &samples);
                    let stacks = combine(&[Source::new(&by_line, targets)], slices);
                    (stacks, costs::table(&Arc::new(lines.name(tree, by_line)), &groups))
                };
                let (stacks, lines) = blocking(add_up).await;
                open.stacks.push(stacks);
                open.lines.push(lines);
            }
            trees.retain(|id, _| *id == block.id || loaded.blocks.len() <= FEW_BLOCKS);
        }
        self.trees = trees;
        Ok(blocking(move || {
            tallied.into_iter().map(|(name, open)| (name, open.finish())).collect()
        })
        .await)
    }

    async fn tally(
        &self,
        hour: Hour,
        loaded: &LoadedBlocks,
        type_name: &str,
        counts: &(dyn Fn(&ProfileRow) -> bool + Sync),
    ) -> Result<Option<(Figures, Vec<Placement>)>, StoreError> {
        let (range, mut candidates) = (hour.range(), Vec::new());
        for (address, row) in loaded.rows_of_type(type_name) {
            if row.header.origin.service == self.service
                && neighbourhood(range, longest_gap(row)).contains(row.header.time)
                && !matches!(row.header.status, Status::NotApplicable(_))
            {
                candidates.push(Candidate { address, row, selected: counts(row) });
            }
        }
        let processes = processes::of(&candidates);
        let tables = loaded.tables.iter().map(|table| &table.rows[..]).collect();
        let surroundings = Surroundings { now: self.now, scheduled: None, tables };
        let runs = terms::counter_runs(&processes, TimeRange::ALL);
        let restarted = restarts::find(self.store, loaded, &runs).await?;

        let (liveness, mut tally) =
            (Liveness::new(&surroundings, &processes, false), HourTally::new(hour, loaded));
        let mut all = deltas::terms(&processes, &liveness, false);
        all.extend(gauges::terms(&processes, &liveness, range, self.now));
        all.extend(terms::increases(&processes, &runs, &restarted));
        all.iter().for_each(|term| tally.add(term));

        let headers = || candidates.iter().map(|one| &one.row.header);
        let successes: HashSet<ProfileId> =
            headers().filter(|one| one.status.is_ok()).map(|one| one.id).collect();
        for Candidate { row, selected, .. } in &candidates {
            if *selected && range.contains(row.header.time) && !successes.contains(&row.header.id) {
                tally.add_failure(row);
            }
        }
        Ok(tally.finish())
    }
}

/// One type, while its blocks are read.
struct OpenRollup {
    figures: Figures,
    placements: Vec<Placement>,
    /// One for each block.
    stacks: Vec<FunctionTree>,
    lines: Vec<FunctionTree>,
}

impl OpenRollup {
    /// For each row of a block.
    fn targets(&self, block: u32, rows: usize) -> Vec<Target> {
        let mut targets = vec![None; rows];
        for (address, slice, weight) in self.placements.iter().filter(|one| one.0.block == block) {
            // A counter's reading ends one increase and starts the next.
            targets[address.row].get_or_insert((*slice, 0)).1 += weight;
        }
        targets.into_iter().map(|target| target.filter(|(_, weight)| *weight != 0)).collect()
    }

    fn finish(self) -> Rollup {
        let Self { mut figures, stacks, lines, .. } = self;
        let same =
            |columns: usize| Vec::from_iter((0..columns as u32).map(|column| Some((column, 1))));
        let add_up = |mut parts: Vec<FunctionTree>, columns| match parts.len() {
            1 => Arc::new(parts.swap_remove(0)),
            _ => Arc::new(combine(
                &Vec::from_iter(parts.iter().map(|part| Source::new(part, same(columns)))),
                columns,
            )),
        };
        let stacks = add_up(stacks, figures.slices.len());
        for (slice, column) in figures.slices.iter_mut().zip(stacks.columns()) {
            slice.is_signed = column.is_signed;
        }
        let functions =
            costs::table(&stacks, &group_weights(&figures, &same(figures.slices.len())));
        let lines = Some(add_up(lines, 2 * figures.groups.len()));
        Rollup { figures: Arc::new(figures), stacks, functions: Arc::new(functions), lines }
    }
}

/// For each group, the weight in it of each column that goes to a slice.
fn group_weights(figures: &Figures, targets: &[Target]) -> Vec<Vec<i128>> {
    let group_of: HashMap<u32, u32> =
        figures.rows.iter().map(|one| (one.slice, one.group)).collect();
    let mut weights = vec![vec![0; targets.len()]; figures.groups.len()];
    for (column, target) in targets.iter().enumerate() {
        if let Some((slice, weight)) = *target {
            let group = group_of[&slice] as usize;
            let of_slice =
                figures.slices[slice as usize].weight / figures.groups[group].weight.max(1);
            weights[group][column] = weight * of_slice;
        }
    }
    weights
}
