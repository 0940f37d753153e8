//! A block: profiles within one hour, as a rule of one service, sharing one call tree. No IO.

mod builder;
mod meta;
mod shares;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

pub use builder::BlockBuilder;
use flamelake_model::labels::{BUILD_ID, OWN_TENANT, TENANT};
use flamelake_model::record::{Header, Original};
use flamelake_model::{BuildId, Hour, Measure, NodeId, ProfileId, SampleLabels, Tree};
pub use meta::{BlockId, BlockMeta, FileMeta, Keep, Stage, Table, TypeMeta, neighbourhood};
pub(crate) use shares::count_ids;
pub use shares::{Names, Share};

flamelake_model::position_id! {
    /// A position in a block's `profiles` table.
    RowId
}

/// One type of one profile or failed attempt.
#[derive(Debug, Clone, PartialEq)]
pub struct ProfileRow {
    pub header: Header,
    pub duration: Duration,
    pub build_id: Option<BuildId>,
    pub measure: Arc<Measure>,
    /// Zero after a failure, which is stored as null.
    pub total: i64,
    /// The part of the total in stacks that probably lost their callers.
    pub truncated_total: i64,
    /// Sample values are stored divided by this: ticks are smaller than nanoseconds.
    pub scale: i64,
    /// Sorted.
    pub sample_label_names: Arc<[String]>,
    /// Known once the row has been merged. Read it through [`BlockMeta::commit_of`].
    pub commit: Option<u64>,
}

/// Columns of `profiles` that a selector can name. Users' labels cannot start with `__`.
pub const BUILT_IN_LABELS: [&str; 8] = [
    BUILD_ID,
    "__capture_id__",
    "__kind__",
    "__profile_id__",
    "__round__",
    "__source__",
    OWN_TENANT,
    "__unit__",
];

impl ProfileRow {
    /// `None` when the profile has no such label, though its samples may.
    pub fn label(&self, name: &str) -> Option<Cow<'_, str>> {
        let Self { header, measure, .. } = self;
        Some(match name {
            BUILD_ID => self.build_id.as_ref().map_or("", BuildId::as_str).into(),
            "__capture_id__" => header.capture_id.as_deref().unwrap_or_default().into(),
            "__kind__" => measure.kind.as_str().into(),
            "__profile_id__" => header.id.to_string().into(),
            "__round__" => header
                .round
                .map(|round| round.start.seconds().to_string())
                .unwrap_or_default()
                .into(),
            "__source__" => header.source.as_str().into(),
            OWN_TENANT => header.origin.get(TENANT).unwrap_or_default().into(),
            "__unit__" => measure.unit.as_str().into(),
            _ => header.origin.get(name)?.into(),
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SampleRow {
    pub row: RowId,
    pub node: NodeId,
    /// A position in the accompanying label sets.
    pub labels: u32,
    pub value: i64,
}

/// Samples, and the labels that they refer to.
#[derive(Debug, Clone, Default)]
pub struct Samples {
    pub rows: Vec<SampleRow>,
    pub label_sets: Vec<SampleLabels>,
}

#[derive(Debug, Clone)]
pub struct Block {
    pub hour: Hour,
    pub tree: Arc<Tree>,
    pub profiles: Vec<ProfileRow>,
    pub samples: Vec<Samples>,
    pub originals: Vec<(ProfileId, Original)>,
}

impl Block {
    pub fn sample_count(&self) -> usize {
        self.samples.iter().map(|samples| samples.rows.len()).sum()
    }

    /// A block of the rows that `keep` accepts. `None` if there are none.
    pub fn filtered(&self, keep: impl Fn(&ProfileRow) -> bool) -> Option<Self> {
        let mut rest = BlockBuilder::new(self.hour);
        rest.add_block(self, keep);
        rest.finish()
    }
}
