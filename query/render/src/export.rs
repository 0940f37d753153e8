//! Whole trees for other tools: folded text and pprof.

use std::fmt::Write;
use std::time::Duration;

use flamelake_api::QueryError;
use flamelake_formats::pprof;
use flamelake_model::limits::{LimitError, within};
use flamelake_model::profile::{NO_LABELS, ProfileError};
use flamelake_model::tree::ROOT;
use flamelake_model::{Kind, Measure, Profile, ProfileBuilder};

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

impl Merged {
    /// A line per stack, root first: `main;work 12`. A `;` inside a name becomes `:`.
    pub fn folded(&self) -> Result<String, ExportError> {
        let tree = &self.tree.tree;
        let values = whole_values(&self.tree.values, self.divisor)?;
        let clean = |frame| label(frame).replace(';', ":").replace(char::is_control, " ");
        let names: Vec<String> = tree.frames().iter().map(clean).collect();
        let mut text = String::new();
        if values[ROOT as usize] != 0 {
            let _ = writeln!(text, "{NO_STACK} {}", values[ROOT as usize]);
        }
        let mut path: Vec<&str> = Vec::new();
        for node in tree.nodes() {
            path.truncate(tree.depth(node) as usize - 1);
            path.push(&names[tree.frame_id(node) as usize]);
            if values[node as usize] != 0 {
                let _ = writeln!(text, "{} {}", path.join(";"), values[node as usize]);
                within(text.len(), MAX_TEXT_BYTES, "bytes")?;
            }
        }
        Ok(text)
    }

    /// Gzipped.
    pub fn pprof(&self) -> Result<Vec<u8>, ExportError> {
        Ok(pprof::encode(&self.profile()?, self.summary.oldest, &self.summary.lines()))
    }

    /// A delta carries the time that it was used in as the duration, so that pprof shows true rates.
    pub fn profile(&self) -> Result<Profile, ExportError> {
        let (tree, summary) = (&self.tree.tree, &self.summary);
        let measure =
            Measure::new(&summary.type_name, &summary.unit, summary.kind.unwrap_or(Kind::Delta));
        let duration =
            summary.rate_seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let mut builder = ProfileBuilder::new(vec![measure], duration.unwrap_or_default())?;
        for frame in tree.frames() {
            builder.add_frame(frame.clone())?;
        }
        let values = whole_values(&self.tree.values, self.divisor)?;
        builder.add_sample(&[], NO_LABELS, &[values[ROOT as usize]])?;
        let mut path = Vec::new();
        for node in tree.nodes() {
            path.truncate(tree.depth(node) as usize - 1);
            path.push(tree.frame_id(node));
            if values[node as usize] != 0 {
                builder.add_sample(&path, NO_LABELS, &[values[node as usize]])?;
            }
        }
        Ok(builder.finish()?)
    }
}
