//! The combinations of labels in a selection.

use flamelake_api::status::LabelList;
use flamelake_model::{Labels, Measure, Origin};
use flamelake_store::block::ProfileRow;
use std::collections::BTreeSet;
use std::sync::Arc;

const MAX_LABEL_VALUES: usize = 10_000;

/// One instance's labels, with one type.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct LabelSet {
    pub origin: Arc<Origin>,
    pub measure: Arc<Measure>,
    pub sample_label_names: Arc<[String]>,
    /// Those that were asked for.
    pub sample_labels: Labels,
}

impl LabelSet {
    pub fn of(row: &ProfileRow) -> Self {
        Self {
            origin: row.header.origin.clone(),
            measure: row.measure.clone(),
            sample_label_names: row.sample_label_names.clone(),
            sample_labels: Labels::new(),
        }
    }
}

pub fn list(sets: BTreeSet<LabelSet>) -> LabelList {
    let mut list = LabelList::default();
    for LabelSet { origin, measure, sample_label_names, sample_labels } in sets {
        list.types.insert(measure.name.clone());
        list.sample_labels.extend(sample_label_names.iter().cloned());
        let of_samples = sample_labels.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, value) in origin.pairs().chain(of_samples).filter(|(_, value)| !value.is_empty())
        {
            let values = list.labels.entry(name.to_owned()).or_default();
            if values.len() < MAX_LABEL_VALUES {
                values.insert(value.to_owned());
            }
        }
    }
    list
}
