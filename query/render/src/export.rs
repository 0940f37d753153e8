//! Whole trees for other tools: folded text, pprof and speedscope.

use std::fmt::Write;
use std::time::Duration;

use flamelake_api::QueryError;
use flamelake_formats::{pprof, speedscope};
use flamelake_model::limits::{LimitError, within};
use flamelake_model::profile::ProfileError;
use flamelake_model::tree::{NodeId, ROOT};
use flamelake_model::{Kind, Measure, Profile, ProfileBuilder, SampleLabels};

use crate::merged::{NO_STACK, label, whole_values};
use crate::{Merged, Overflow};

/// Every line repeats its whole stack, so the text can be far larger than the tree.
pub(crate) const MAX_TEXT_BYTES: usize = 1 << 30;

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error(transparent)]
    Overflow(#[from] Overflow),
    #[error("the export is {0}; ask for a shorter window")]
    Limit(#[from] LimitError),
    #[error("the export is {0}; ask for a shorter window")]
    Profile(#[from] ProfileError),
}

impl From<ExportError> for QueryError {
    fn from(error: ExportError) -> Self {
        Self::TooLarge(error.to_string())
    }
}

/// A merged tree's own values, split by the labels of their samples.
#[derive(Debug, Default)]
pub struct LabelledValues {
    pub label_sets: Vec<SampleLabels>,
    /// A node, a position in `label_sets`, and a value. In the order of the nodes.
    pub values: Vec<(NodeId, u32, i128)>,
}

impl Merged {
    /// A line per stack, root first: `main;work 12`. A `;` inside a name becomes `:`.
    pub fn folded(&self) -> Result<String, ExportError> {
        let tree = &self.tree.tree;
        let values = whole_values(&self.tree.values, self.divisor)?;
        let clean = |frame| label(frame).replace(';', ":").replace(char::is_control, " ");
        let names: Vec<String> = tree.frames().iter().map(clean).collect();
        let mut text = String::new();
        if values[ROOT] != 0 {
            let _ = writeln!(text, "{NO_STACK} {}", values[ROOT]);
        }
        let mut path: Vec<&str> = Vec::new();
        for node in tree.nodes() {
            path.truncate(tree.depth(node) as usize - 1);
            path.push(&names[tree.frame_id(node)]);
            if values[node] != 0 {
                let _ = writeln!(text, "{} {}", path.join(";"), values[node]);
                within(text.len(), MAX_TEXT_BYTES, "bytes")?;
            }
        }
        Ok(text)
    }

    /// Gzipped.
    pub fn pprof(&self, labelled: Option<&LabelledValues>) -> Result<Vec<u8>, ExportError> {
        let profile =
            labelled.map_or_else(|| self.profile(), |labelled| self.profile_of(labelled))?;
        Ok(pprof::encode(&profile, self.summary.oldest, &self.summary.lines()))
    }

    pub fn speedscope(&self) -> Result<Vec<u8>, ExportError> {
        let title = format!("{} {}", self.summary.type_name, self.summary.selector);
        Ok(speedscope::encode(&self.profile()?, self.summary.oldest, title.trim_end()))
    }

    pub fn profile(&self) -> Result<Profile, ExportError> {
        let values = NodeId::enumerate(&self.tree.values)
            .filter(|(_, value)| **value != 0)
            .map(|(node, value)| (node, 0, *value));
        self.profile_of(&LabelledValues {
            label_sets: vec![SampleLabels::default()],
            values: values.collect(),
        })
    }

    /// A delta carries the time that it was used in as the duration, so that pprof shows true rates.
    fn profile_of(&self, labelled: &LabelledValues) -> Result<Profile, ExportError> {
        let (tree, summary) = (&self.tree.tree, &self.summary);
        let measure =
            Measure::new(&summary.type_name, &summary.unit, summary.kind.unwrap_or(Kind::Delta));
        let duration =
            summary.rate_seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let mut builder = ProfileBuilder::new(vec![measure], duration.unwrap_or_default())?;
        for frame in tree.frames() {
            builder.add_frame(frame.clone())?;
        }
        let label_ids = labelled.label_sets.iter().map(|set| builder.add_labels(set.clone()));
        let label_ids = label_ids.collect::<Result<Vec<_>, _>>()?;
        let values = whole_values(
            &Vec::from_iter(labelled.values.iter().map(|(.., value)| *value)),
            self.divisor,
        )?;
        let mut path = Vec::new();
        for ((node, labels, _), value) in labelled.values.iter().zip(values) {
            path.clear();
            path.extend(
                tree.ancestry(*node).filter(|node| *node != ROOT).map(|node| tree.frame_id(node)),
            );
            path.reverse();
            builder.add_sample(&path, label_ids[*labels as usize], &[value])?;
        }
        Ok(builder.finish()?)
    }
}
