//! A study's samples, added up by cell, on one tree of lasting names.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use flamelake_api::Question;
use flamelake_api::query::Pattern;
use flamelake_model::tree::ROOT;
use flamelake_model::{Frame, FrameId, NodeId, TimeRange, Tree, TreeBuilder, UnixNanos};
use foldhash::HashMap;

use crate::refactorings::{Refactorings, Shares, Undone};
use crate::stats::ratio;
use crate::{Study, names};

const MAX_ENTRIES: usize = 40_000_000;
const MAX_NODES: usize = 20_000_000;

#[derive(Debug, thiserror::Error)]
#[error("the selection has too many distinct stacks to analyse; narrow the window or the selector")]
pub struct TooMuchEvidence;

/// Cells sort by this.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    /// A side, a process's life, or a set of peers.
    pub part: u32,
    /// An instance, or a few.
    pub group: u32,
    /// A stretch of time.
    pub bin: u32,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Cell {
    pub key: Key,
    pub exposure: f64,
    /// When its first and its last profile start, and when they are all over.
    pub first: UnixNanos,
    pub last: UnixNanos,
    pub end: UnixNanos,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Entry {
    pub cell: u32,
    pub node: NodeId,
    pub value: f64,
}

pub struct Gathering {
    question: Question,
    study: Study,
    cells: Vec<Cell>,
    /// For each observation.
    cell_of: Vec<u32>,
    builder: TreeBuilder,
    entries: Vec<Entry>,
    /// `None` for a frame that is left out.
    lasting: HashMap<String, Option<Frame>>,
    hidden: Vec<Pattern>,
}

pub struct Evidence {
    pub(crate) question: Question,
    pub study: Study,
    pub(crate) cells: Vec<Cell>,
    pub(crate) tree: Tree,
    /// By cell.
    pub(crate) entries: Vec<Entry>,
    /// The real names behind each lasting one.
    real: HashMap<String, BTreeSet<String>>,
}

/// Gives these observations, which are in order, up to `bins` bins of equal counts.
pub(crate) fn binned(order: &[usize], bins: usize) -> impl Iterator<Item = (usize, u32)> {
    let bins = bins.min(order.len());
    order.iter().enumerate().map(move |(rank, at)| (*at, (rank * bins / order.len()) as u32))
}

impl Gathering {
    /// `keys` gives the cell of each observation.
    pub(crate) fn with_keys(question: Question, study: Study, keys: Vec<Key>) -> Self {
        let mut cells: BTreeMap<Key, Cell> = BTreeMap::new();
        for (&key, one) in keys.iter().zip(&study.observations) {
            let (time, end) = (one.time, one.time + one.duration);
            let cell = cells.entry(key).or_insert(Cell {
                key,
                exposure: 0.0,
                first: time,
                last: time,
                end,
            });
            cell.exposure += one.exposure;
            (cell.first, cell.last, cell.end) =
                (cell.first.min(time), cell.last.max(time), cell.end.max(end));
        }
        let cells: Vec<Cell> = cells.into_values().collect();
        let cell_of =
            keys.iter().map(|key| cells.partition_point(|cell| cell.key < *key) as u32).collect();
        Self {
            question,
            study,
            cells,
            cell_of,
            builder: TreeBuilder::default(),
            entries: Vec::new(),
            lasting: HashMap::default(),
            hidden: Vec::new(),
        }
    }

    /// The own values of frames that match go to their callers.
    pub fn hiding(self, hidden: &[Pattern]) -> Self {
        Self { hidden: hidden.to_vec(), ..self }
    }

    /// Each sample is an observation's position, a node of `tree`, and a value.
    pub fn add(
        &mut self,
        tree: &Tree,
        samples: &[(u32, NodeId, f64)],
    ) -> Result<(), TooMuchEvidence> {
        let mut wanted = vec![false; tree.node_count()];
        samples.iter().for_each(|(_, node, _)| wanted[*node] = true);
        let places = self.builder.graft(tree, wanted, |frame| {
            let name = frame.name();
            let lasting = || {
                let is_hidden =
                    names::is_interruption(name) || self.hidden.iter().any(|one| one.matches(name));
                (!is_hidden).then(|| Frame::named(names::lasting(name)))
            };
            self.lasting.entry(name.to_owned()).or_insert_with(lasting).clone()
        });
        let entry = |(observation, node, value): &(u32, NodeId, f64)| Entry {
            cell: self.cell_of[*observation as usize],
            node: places[*node],
            value: *value,
        };
        let entries = Vec::from_iter(samples.iter().map(entry));
        self.entries.extend(combine(&entries, self.cells.len(), self.builder.node_count()));
        if self.entries.len() > MAX_ENTRIES || self.builder.node_count() > MAX_NODES {
            Err(TooMuchEvidence)
        } else {
            Ok(())
        }
    }

    /// Roughly, with the room that it takes to sort and test them.
    pub fn memory_bytes(&self) -> usize {
        3 * size_of_val(&*self.entries) + 128 * self.builder.node_count()
    }

    /// Puts a frame of this name in place of each subtree that has no more than `share` of any side.
    /// Where only some observations have their small stacks, those would otherwise pass for changes.
    pub fn folded(mut self, name: &str, share: f64) -> Self {
        let (tree, places) = std::mem::take(&mut self.builder).finish();
        let mut is_baseline = vec![false; self.cells.len()];
        for (cell, one) in self.cell_of.iter().zip(&self.study.observations) {
            is_baseline[*cell as usize] = one.is_baseline;
        }
        let mut sizes = vec![[0.0; 2]; tree.node_count()];
        for entry in &self.entries {
            sizes[places[entry.node]][usize::from(is_baseline[entry.cell as usize])] +=
                entry.value.abs();
        }
        for node in tree.nodes().rev() {
            let (own, parent) = (sizes[node], &mut sizes[tree.parent(node)]);
            *parent = [parent[0] + own[0], parent[1] + own[1]];
        }
        let folded = self.builder.frame(&Frame::named(name));
        let (mut new, mut is_folded) =
            (vec![ROOT; tree.node_count()], vec![false; tree.node_count()]);
        for node in tree.nodes() {
            let parent = tree.parent(node);
            let is_large = (0..2).any(|side| sizes[node][side] > sizes[ROOT][side] * share);
            is_folded[node] = is_folded[parent] || !is_large;
            new[node] = if is_folded[parent] {
                new[parent]
            } else {
                let frame = if is_large { self.builder.frame(tree.frame(node)) } else { folded };
                self.builder.child(new[parent], frame)
            };
        }
        self.entries.iter_mut().for_each(|entry| entry.node = new[places[entry.node]]);
        self
    }

    pub fn finish(self) -> Evidence {
        let Self { question, study, cells, builder, mut entries, lasting, .. } = self;
        let (tree, places) = builder.finish();
        entries.iter_mut().for_each(|entry| entry.node = places[entry.node]);
        let entries = combine(&entries, cells.len(), tree.node_count());
        let mut real: HashMap<String, BTreeSet<String>> = HashMap::default();
        for (name, frame) in lasting.into_iter().filter_map(|(name, frame)| Some((name, frame?))) {
            real.entry(frame.name().to_owned()).or_default().insert(name);
        }
        Evidence { question, study, cells, tree, entries, real }
    }
}

/// Orders them by cell, and adds up those of one cell and node. It counts where a sort would compare.
fn combine(entries: &[Entry], cells: usize, nodes: usize) -> Vec<Entry> {
    let mut next = vec![0; cells + 1];
    entries.iter().for_each(|entry| next[entry.cell as usize + 1] += 1);
    (0..cells).for_each(|cell| next[cell + 1] += next[cell]);
    let mut ordered = entries.to_vec();
    for entry in entries {
        ordered[next[entry.cell as usize]] = *entry;
        next[entry.cell as usize] += 1;
    }
    // Per node, where its last entry went.
    let (mut places, mut count) = (vec![usize::MAX; nodes], 0);
    for at in 0..ordered.len() {
        let entry = ordered[at];
        match ordered.get_mut(places[entry.node]).filter(|known| known.cell == entry.cell) {
            Some(known) => known.value += entry.value,
            None => {
                (ordered[count], places[entry.node]) = (entry, count);
                count += 1;
            }
        }
    }
    ordered.truncate(count);
    ordered
}

/// The stretches of cells that are alike in `by`.
pub(crate) fn runs(cells: &[Cell], by: fn(Key) -> u32) -> Vec<Range<usize>> {
    let mut end = 0;
    let run = |alike: &[Cell]| {
        end += alike.len();
        end - alike.len()..end
    };
    cells.chunk_by(|a, b| by(a.key) == by(b.key)).map(run).collect()
}

/// The least that holds the starts of all their profiles.
pub(crate) fn window(cells: &[Cell]) -> TimeRange {
    let first = cells.iter().map(|cell| cell.first).min().unwrap_or_default();
    let last = cells.iter().map(|cell| cell.last).max().unwrap_or_default();
    TimeRange::new(first, last + Duration::from_millis(1)).unwrap_or(TimeRange::ALL)
}

impl Evidence {
    /// Per node, how much of each side the stack that ends there has.
    pub(crate) fn shares(&self) -> Vec<Shares> {
        let (mut shares, mut wholes) = (vec![[0.0; 2]; self.tree.node_count()], [0.0; 2]);
        for Entry { cell, node, value } in &self.entries {
            let side = self.cells[*cell as usize].key.part as usize;
            shares[*node][side] += value.abs();
            wholes[side] += value.abs();
        }
        shares.into_iter().map(|own| [0, 1].map(|side| ratio(own[side], wholes[side]))).collect()
    }

    pub(crate) fn without(&self, refactorings: &Refactorings<'_>) -> Self {
        let Undone { tree, places } = refactorings.undo();
        let moved = |entry: &Entry| Entry { node: places[entry.node], ..*entry };
        let entries = Vec::from_iter(self.entries.iter().map(moved));
        Self {
            question: self.question,
            study: self.study.clone(),
            cells: self.cells.clone(),
            entries: combine(&entries, self.cells.len(), tree.node_count()),
            tree,
            real: self.real.clone(),
        }
    }

    /// Sorted.
    pub(crate) fn real_names(&self, frame: FrameId) -> Vec<&str> {
        let names = self.real.get(self.tree.frames()[frame].name());
        names.into_iter().flatten().map(String::as_str).collect()
    }

    /// Its real name if it has only one.
    pub(crate) fn name(&self, frame: FrameId) -> String {
        match self.real_names(frame)[..] {
            [only] => only.to_owned(),
            _ => self.tree.frames()[frame].name().to_owned(),
        }
    }
}
