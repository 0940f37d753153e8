//! The filters that a scan, or a worker, applies to samples.

use std::sync::Arc;

use datafusion::physical_expr::PhysicalExpr;
use flamelake_api::query::StackFilter;
use flamelake_model::selector::Matcher;
use flamelake_store::block::{RowId, Samples};
use flamelake_store::tables::profiles::Profiles;

/// Which samples of the chosen profiles are kept.
#[derive(Debug, Clone, Default)]
pub struct SampleFilter {
    pub matchers: Vec<Matcher>,
    pub stacks: StackFilter,
    /// On the columns of `samples` that come from a sample's labels.
    pub condition: Option<Arc<dyn PhysicalExpr>>,
}

impl SampleFilter {
    pub fn is_empty(&self) -> bool {
        !self.reads_labels() && self.stacks.is_empty()
    }

    /// All but the condition. `kept_nodes` is what the stack filter makes of the block's tree.
    pub fn apply(&self, samples: &mut Samples, kept_nodes: Option<&[bool]>, profiles: &Profiles) {
        if let Some(kept) = kept_nodes {
            samples.rows.retain(|sample| kept[sample.node]);
        }
        self.matchers.iter().for_each(|matcher| keep_matches(samples, matcher, profiles));
    }

    pub(crate) fn reads_labels(&self) -> bool {
        !self.matchers.is_empty() || self.condition.is_some()
    }
}

fn keep_matches(samples: &mut Samples, matcher: &Matcher, profiles: &Profiles) {
    let matches: Vec<bool> =
        samples.label_sets.iter().map(|set| matcher.matches(&set.text(&matcher.name))).collect();
    // A profile that has the label itself has met the matcher already.
    let is_settled = |row: RowId| profiles.rows[row].label(&matcher.name).is_some();
    samples.rows.retain(|sample| matches[sample.labels as usize] || is_settled(sample.row));
}
