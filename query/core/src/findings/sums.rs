//! Lets rollups stand in a study: each of their slices is one observation. No IO.

use std::collections::BTreeMap;
use std::time::Duration;

use flamelake_analysis::{Instance, Observation};
use flamelake_api::query::Selection;
use flamelake_api::{Inquiry, Question};
use flamelake_model::time::{HOUR, nanos};
use flamelake_model::{FrameId, Kind, NodeId, Tree};
use flamelake_store::catalog::Listing;
use flamelake_store::rollup::{FOLDED_PARTS, FunctionTree, Source, combine};
use flamelake_store::weighing::weights::Weight;

use crate::select::SelectedProfiles;
use crate::select::matching;
use crate::select::rolled::{Need, RolledPart, Wanted};

/// Up to this much, a side is studied profile by profile, which tells more.
const MANY_SAMPLES: u64 = 20_000_000;
const MANY_PROFILES: u64 = 100_000;
/// With this many slices, the profiles at a side's edges are left out. They would outnumber them.
const ENOUGH_SLICES: usize = 6;

/// What a side reads. Only changes and onsets show in sums over instances.
pub fn need(inquiry: &Inquiry, selection: &Selection, listing: &Listing) -> Need<'static> {
    if !matches!(inquiry.question, Question::Changes | Question::Onsets) {
        return Need::of(Wanted::Samples);
    }
    let (mut samples, mut profiles) = (0, 0);
    for block in matching::blocks(listing, selection.type_name.as_deref(), &selection.selector) {
        if block.overlaps(selection.range) {
            samples += block.samples;
            profiles += block.types.iter().map(|of| of.profiles).max().unwrap_or(0);
        }
    }
    Need {
        prefers_samples: samples <= MANY_SAMPLES && profiles <= MANY_PROFILES,
        ..Need::of(Wanted::Stacks)
    }
}

/// Says so in its notes if it does.
pub fn leave_out_edges(selected: &mut SelectedProfiles) -> bool {
    let slices = selected.rolled.iter().flat_map(RolledPart::slices).count();
    if slices > 0 {
        let edges = if slices >= ENOUGH_SLICES && !selected.terms.is_empty() {
            ", without the hours that have none"
        } else {
            ""
        };
        selected
            .summary
            .notes
            .push(format!("These findings are from sums over whole hours or days{edges}."));
    }
    slices >= ENOUGH_SLICES
}

pub(super) struct SliceObservation {
    pub part: usize,
    pub slice: u32,
    pub instance: Instance,
    /// Its `exposure` is the seconds that its profiles stand for, or for a gauge their mean number.
    pub observation: Observation,
    pub profiles: u64,
    /// What its column's values are multiplied by, and what one of the profiler's samples is then worth.
    pub factor: f64,
    pub quantum: f64,
}

pub(super) fn observations(selected: &SelectedProfiles) -> Vec<SliceObservation> {
    let is_gauge = selected.summary.kind == Some(Kind::Gauge);
    let mut all: BTreeMap<(usize, u32), SliceObservation> = BTreeMap::new();
    for one in selected.figures().filter(|one| one.figure.has_profiles()) {
        let (figure, part) = (one.figure, one.part);
        let slice = selected.rolled[part].figures.slices[figure.slice as usize];
        let whole = if is_gauge { nanos(HOUR) } else { Weight::ONE.0 };
        let own = all.entry((part, figure.slice)).or_insert_with(|| SliceObservation {
            part,
            slice: figure.slice,
            instance: Instance {
                service: one.row.header.origin.service.clone(),
                name: format!("{:x}", slice.key),
                ..Instance::default()
            },
            observation: Observation {
                time: slice.span.start(),
                duration: slice.span.length(),
                exposure: 0.0,
                instance: 0,
                is_baseline: false,
            },
            profiles: 0,
            factor: slice.weight as f64 / whole as f64,
            quantum: 0.0,
        });
        own.observation.exposure += if is_gauge {
            figure.live.div_duration_f64(HOUR)
        } else {
            figure.stood_for.as_secs_f64()
        };
        own.profiles += u64::from(figure.profiles);
        let profiled = figure.profiled.filter(|time| *time > Duration::ZERO);
        let weight = profiled.map_or(1.0, |profiled| figure.stood_for.div_duration_f64(profiled));
        own.quantum = own.quantum.max(one.row.measure.period as f64 * weight);
    }
    all.into_values().collect()
}

/// For each slice of a rollup that is used, its observation and its factor.
pub type SliceUses = BTreeMap<u32, (u32, f64)>;

/// An observation, a node, and what the one has at the other.
pub type Value = (u32, NodeId, f64);

/// The tree, and each observation's values at its nodes. With `folds`, as history would have them.
pub fn stacks(stored: &FunctionTree, uses: &SliceUses, folds: bool) -> Option<(Tree, Vec<Value>)> {
    let columns = stored.columns().len();
    let targets = (0..columns as u32).map(|slice| uses.contains_key(&slice).then_some((slice, 1)));
    let mut used = combine(&[Source::new(stored, targets.collect())], columns);
    if folds {
        used = used.folded(FOLDED_PARTS).0;
    }
    let (mut path, mut nodes, mut values): (Vec<NodeId>, Vec<(u32, FrameId)>, _) =
        (Vec::new(), Vec::new(), Vec::new());
    for node in NodeId::each(0..used.node_count()) {
        while path.pop_if(|end| *end <= node).is_some() {}
        nodes.push((path.len() as u32, used.node(node).function));
        path.push(used.node(node).end);
        for (slice, value) in used.own_values(node) {
            let (observation, factor) = uses[&slice];
            values.push((observation, node, value as f64 * factor));
        }
    }
    Some((Tree::from_preorder(used.functions().to_vec(), nodes.into_iter().skip(1))?, values))
}
