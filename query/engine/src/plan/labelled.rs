//! Merges samples and keeps their labels apart, for an export.

use std::collections::HashMap;

use flamelake_api::QueryError;
use flamelake_api::query::{Shape, TreeQuery};
use flamelake_core::limits::{MAX_LABELLED_STACKS, MAX_TREE_NODES, NODE_BYTES, too_many_nodes};
use flamelake_core::memory::Reservation;
use flamelake_core::select::SelectedProfiles;
use flamelake_core::select::rolled::{Need, Wanted};
use flamelake_core::tree_view::TreeView;
use flamelake_model::tree::{NodeId, Tree, TreeBuilder};
use flamelake_model::{CallTree, SampleLabels};
use flamelake_render::{LabelledValues, Merged};
use flamelake_store::block::Samples;
use flamelake_store::blocking;
use flamelake_store::tables::samples::SampleRequest;
use futures::TryStreamExt;

use crate::Scope;
use crate::sample_filter::SampleFilter;

type Sums = HashMap<(NodeId, u32), i128>;

#[derive(Default)]
struct Merge {
    builder: TreeBuilder,
    label_ids: HashMap<SampleLabels, u32>,
    sums: Sums,
    /// By the nodes of the block that is being read.
    of_block: Sums,
}

impl Merge {
    fn add(&mut self, Samples { rows, label_sets }: Samples, weights: &[i128]) {
        let mut ids = vec![None; label_sets.len()];
        for sample in rows {
            let id = *ids[sample.labels as usize].get_or_insert_with(|| {
                let next = self.label_ids.len() as u32;
                *self.label_ids.entry(label_sets[sample.labels as usize].clone()).or_insert(next)
            });
            let sum = self.of_block.entry((sample.node, id)).or_default();
            *sum = sum.saturating_add(i128::from(sample.value) * weights[sample.row]);
        }
    }

    fn end_block(&mut self, tree: &Tree, shape: &Shape) {
        let mut wanted = vec![false; tree.node_count()];
        self.of_block.keys().for_each(|(node, _)| wanted[*node] = true);
        let places = self.builder.graft(tree, wanted, |frame| shape.rewrite(frame));
        for ((node, labels), value) in self.of_block.drain() {
            let sum = self.sums.entry((places[node], labels)).or_default();
            *sum = sum.saturating_add(value);
        }
    }

    fn finish(self) -> (CallTree, LabelledValues) {
        let (tree, places) = self.builder.finish();
        let mut label_sets = vec![SampleLabels::default(); self.label_ids.len()];
        self.label_ids.into_iter().for_each(|(set, id)| label_sets[id as usize] = set);
        let mut values = Vec::from_iter(
            self.sums.into_iter().map(|((node, labels), value)| (places[node], labels, value)),
        );
        values.sort_unstable();
        let mut own = vec![0i128; tree.node_count()];
        values.iter().for_each(|(node, _, value)| own[*node] = own[*node].saturating_add(*value));
        (CallTree { tree, values: own }, LabelledValues { label_sets, values })
    }
}

/// For an upright shape. `None` if the labels make too many stacks.
pub async fn merge(
    scope: &Scope,
    query: &TreeQuery,
) -> Result<Option<(Merged, LabelledValues)>, QueryError> {
    let selected =
        SelectedProfiles::new(scope, &query.selection, Need::of(Wanted::Samples)).await?;
    let (weights, mut memory) = (selected.weights(), Reservation::new(&scope.memory, 0)?);
    let view = TreeView::new(&selected, &weights, query);
    let SelectedProfiles { loaded, sample_matchers, .. } = selected;
    let filter =
        SampleFilter { matchers: sample_matchers, stacks: query.filter.clone(), condition: None };
    let mut merge = Merge::default();
    for ((block, profiles), weights) in
        loaded.blocks.iter().zip(&loaded.tables).zip(loaded.by_row(weights.rows))
    {
        if weights.iter().all(|weight| *weight == 0) {
            continue;
        }
        memory.at_least(
            (merge.builder.node_count() + merge.sums.len() + block.nodes as usize) * NODE_BYTES,
        )?;
        let named = scope.tree(block).await?;
        let tree = named.tree.clone();
        let kept = (!filter.stacks.is_empty())
            .then(|| filter.stacks.kept(tree.frames(), tree.node_count(), tree.edges()));
        let rows = weights.iter().map(|weight| *weight != 0).collect();
        let mut pieces = scope
            .store
            .blocks
            .samples(block, SampleRequest { profiles: profiles.clone(), rows, labels: true });
        while let Some(mut samples) = pieces.try_next().await? {
            named.renumber(&mut samples);
            filter.apply(&mut samples, kept.as_deref(), profiles);
            merge.add(samples, &weights);
            if merge.label_ids.len() > 1
                && merge.sums.len().max(merge.of_block.len()) > MAX_LABELLED_STACKS
            {
                return Ok(None);
            }
        }
        let shape = query.shape.clone();
        merge = blocking(move || {
            merge.end_block(&tree, &shape);
            merge
        })
        .await;
        if merge.builder.node_count() > MAX_TREE_NODES {
            return Err(too_many_nodes());
        }
    }
    blocking(move || {
        let (tree, labelled) = merge.finish();
        Ok(Some((view.describe(tree)?, labelled)))
    })
    .await
}
