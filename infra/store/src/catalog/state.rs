//! What the catalog says, and the commits that change it. No IO.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use flamelake_schemas::UnixNanos;
use flamelake_schemas::checkpoint::{Checkpoints, Gap};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::FORMAT;
use crate::block::{BlockId, BlockMeta};

const REMEMBERED_COMMITS: usize = 64;
const REMEMBERED_GAPS: usize = 100;

/// One atomic change.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Commit {
    pub format: u32,
    /// Lets a writer recognise its own commit after a put whose outcome is unknown.
    pub id: Uuid,
    pub time: UnixNanos,
    pub added: Vec<Arc<BlockMeta>>,
    pub removed: Vec<BlockId>,
    /// By the bus's name.
    pub offsets: BTreeMap<String, Checkpoints>,
    pub set_aside: Vec<SetAside>,
    pub gaps: Vec<Gap>,
    /// Removed blocks whose files are now deleted.
    pub purged: Vec<BlockId>,
    /// Blocks begun before this can no longer be added, so their files may be deleted.
    pub orphan_cutoff: Option<UnixNanos>,
}

/// A record that could not be decoded, kept for inspection.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SetAside {
    pub path: String,
    pub bytes: u64,
    pub reason: String,
}

/// A removed block, whose files stay for queries that began before its removal.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Retired {
    pub since: UnixNanos,
    pub paths: Vec<String>,
    pub bytes: u64,
}

/// The catalog after `version` commits. A snapshot is this, as JSON.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct State {
    pub format: u32,
    pub version: u64,
    #[serde(with = "block_list")]
    pub blocks: BTreeMap<BlockId, Arc<BlockMeta>>,
    pub retired: BTreeMap<BlockId, Retired>,
    pub offsets: BTreeMap<String, Checkpoints>,
    pub orphan_cutoff: UnixNanos,
    pub set_aside_records: u64,
    pub set_aside_bytes: u64,
    pub gaps: VecDeque<Gap>,
    pub recent_commits: VecDeque<Uuid>,
}

impl Commit {
    pub fn new(now: UnixNanos) -> Self {
        Self { format: FORMAT, id: Uuid::new_v4(), time: now, ..Self::default() }
    }
}

impl State {
    pub fn apply(&mut self, commit: Commit) {
        self.format = self.format.max(commit.format);
        self.version += 1;
        for block in commit.removed.iter().filter_map(|id| self.blocks.remove(id)) {
            let paths = block.files.iter().map(|file| file.path.clone()).collect();
            self.retired
                .insert(block.id, Retired { since: commit.time, paths, bytes: block.bytes() });
        }
        self.blocks.extend(commit.added.into_iter().map(|block| (block.id, block)));
        for id in &commit.purged {
            self.retired.remove(id);
        }
        self.offsets.extend(commit.offsets);
        self.orphan_cutoff = self.orphan_cutoff.max(commit.orphan_cutoff.unwrap_or_default());
        self.set_aside_records += commit.set_aside.len() as u64;
        self.set_aside_bytes += commit.set_aside.iter().map(|record| record.bytes).sum::<u64>();
        self.gaps.extend(commit.gaps);
        self.gaps.drain(..self.gaps.len().saturating_sub(REMEMBERED_GAPS));
        self.recent_commits.push_back(commit.id);
        self.recent_commits.drain(..self.recent_commits.len().saturating_sub(REMEMBERED_COMMITS));
    }

    /// The live blocks, oldest written first.
    pub fn blocks(&self) -> impl DoubleEndedIterator<Item = &Arc<BlockMeta>> + Clone {
        self.blocks.values()
    }

    pub fn checkpoints(&self, bus: &str) -> Checkpoints {
        self.offsets.get(bus).cloned().unwrap_or_default()
    }

    /// An id that may be committed, even when this clock is behind the one that set the cutoff.
    pub fn new_block_id(&self, now: UnixNanos) -> BlockId {
        BlockId::new(now.max(self.orphan_cutoff + std::time::Duration::from_millis(1)))
    }

    /// Whether the block's files are safe from orphan clean-up, and so may be committed.
    pub fn accepts(&self, block: BlockId) -> bool {
        block.begun() >= self.orphan_cutoff
    }

    /// Whether the block is live, or was until lately.
    pub fn has_committed(&self, block: BlockId) -> bool {
        self.blocks.contains_key(&block) || self.retired.contains_key(&block)
    }

    /// Whether the block's files belong to no commit, and never will.
    pub fn is_orphan(&self, block: BlockId) -> bool {
        !self.accepts(block) && !self.has_committed(block)
    }

    pub fn stored_bytes(&self) -> u64 {
        self.blocks().map(|block| block.bytes()).sum::<u64>() + self.set_aside_bytes
    }
}

/// A list is easier for other engines to read than an object keyed by id.
mod block_list {
    use serde::{Deserializer, Serializer};

    use super::{Arc, BTreeMap, BlockId, BlockMeta, Deserialize};

    type Blocks = BTreeMap<BlockId, Arc<BlockMeta>>;

    pub fn serialize<S: Serializer>(blocks: &Blocks, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(blocks.values())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Blocks, D::Error> {
        let list = Vec::<Arc<BlockMeta>>::deserialize(deserializer)?;
        Ok(list.into_iter().map(|block| (block.id, block)).collect())
    }
}
