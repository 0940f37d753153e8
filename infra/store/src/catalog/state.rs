//! What the catalog says, and the commits that change it. No IO.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use flamelake_model::capture::Capture;
use flamelake_model::checkpoint::{Checkpoints, Gap, LastBatch};
use flamelake_model::fleet::{AgentReport, TargetId, TargetReport};
use flamelake_model::labels::SERVICE;
use flamelake_model::pin::Pin;
use flamelake_model::settings::{Settings, StoredSettings};
use flamelake_model::shards::Attendance;
use flamelake_model::{Selector, UnixNanos};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::leap::CommitTimes;
use crate::FORMAT;
use crate::block::{BlockId, BlockMeta};

const REMEMBERED_COMMITS: usize = 64;
const REMEMBERED_GAPS: usize = 100;
/// An agent that dies without a word is shown as silent for this long.
const AGENT_REMEMBERED_FOR: Duration = Duration::from_secs(24 * 3600);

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
    /// By the bus's name, for the partitions that have moved.
    pub offsets: BTreeMap<String, Checkpoints>,
    /// When the newest of what it took from the bus was made.
    pub newest: Option<UnixNanos>,
    pub set_aside: Vec<SetAside>,
    pub gaps: Vec<Gap>,
    /// Removed blocks whose files are now deleted.
    pub purged: Vec<BlockId>,
    /// Blocks begun before this can no longer be added, so their files may be deleted.
    pub orphan_cutoff: Option<UnixNanos>,
    /// Its writer gives notice of each upload. The first release did not.
    pub gives_notices: bool,
    /// The newest profile that this commit removes before its time, to meet the budget.
    pub evicted_until: Option<UnixNanos>,
    /// The records set aside so far are deleted.
    pub set_aside_deleted: bool,
    pub settings: Option<StoredSettings>,
    /// New ones, and new versions of old ones.
    pub captures: Vec<Arc<Capture>>,
    pub captures_deleted: Vec<String>,
    pub reports: Vec<Arc<AgentReport>>,
    pub pins: Vec<Pin>,
    pub pins_deleted: Vec<String>,
    pub attendance: Option<Attendance>,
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
    pub times: CommitTimes,
    #[serde(with = "block_list")]
    pub blocks: BTreeMap<BlockId, Arc<BlockMeta>>,
    pub retired: BTreeMap<BlockId, Retired>,
    pub offsets: BTreeMap<String, Checkpoints>,
    pub orphan_cutoff: UnixNanos,
    pub set_aside_records: u64,
    pub set_aside_bytes: u64,
    pub gaps: VecDeque<Gap>,
    pub recent_commits: VecDeque<Uuid>,
    pub last_batch: Option<LastBatch>,
    pub settings: StoredSettings,
    /// By id, which sorts them by time.
    pub captures: BTreeMap<String, Arc<Capture>>,
    /// Each agent's last report.
    pub agents: BTreeMap<String, Arc<AgentReport>>,
    /// By id, which sorts them by time.
    #[serde(default)]
    pub pins: BTreeMap<String, Pin>,
    #[serde(default)]
    pub attendance: Attendance,
    /// The first commit of a writer that gives notice of its uploads.
    pub notices_since: Option<UnixNanos>,
    /// The newest profile that the budget has ever taken.
    pub evicted_until: Option<UnixNanos>,
    /// See [`super::budget::Budget`].
    #[serde(default)]
    pub overdraft_bytes: u64,
}

impl Commit {
    pub fn new(now: UnixNanos) -> Self {
        Self {
            format: FORMAT,
            id: Uuid::new_v4(),
            time: now,
            gives_notices: true,
            ..Self::default()
        }
    }
}

impl State {
    pub fn apply(&mut self, commit: Commit) {
        self.format = self.format.max(commit.format);
        self.version += 1;
        self.times = self.times.after(commit.time);
        self.notices_since = self.notices_since.or(commit.gives_notices.then_some(commit.time));
        self.evicted_until = self.evicted_until.max(commit.evicted_until);
        self.overdraft_bytes = self.overdraft_after(&commit);
        for block in commit.removed.iter().filter_map(|id| self.blocks.remove(id)) {
            let paths = block.files.iter().map(|file| file.path.clone()).collect();
            self.retired
                .insert(block.id, Retired { since: commit.time, paths, bytes: block.bytes() });
        }
        for mut block in commit.added {
            if block.commit.is_none() {
                Arc::make_mut(&mut block).commit = Some(self.version);
            }
            self.blocks.insert(block.id, block);
        }
        for id in &commit.purged {
            self.retired.remove(id);
        }
        for (bus, reached) in commit.offsets {
            self.offsets.entry(bus).or_default().extend(reached);
        }
        self.orphan_cutoff = self.orphan_cutoff.max(commit.orphan_cutoff.unwrap_or_default());
        if commit.set_aside_deleted {
            self.set_aside_bytes = 0;
        }
        self.set_aside_records += commit.set_aside.len() as u64;
        self.set_aside_bytes += commit.set_aside.iter().map(|record| record.bytes).sum::<u64>();
        self.gaps.extend(commit.gaps);
        self.gaps.drain(..self.gaps.len().saturating_sub(REMEMBERED_GAPS));
        self.recent_commits.push_back(commit.id);
        self.recent_commits.drain(..self.recent_commits.len().saturating_sub(REMEMBERED_COMMITS));

        if let Some(newest) = commit.newest {
            let lag_seconds = commit.time.since(newest).as_secs_f64();
            self.last_batch = Some(LastBatch { stored: commit.time, lag_seconds });
        }
        if let Some(settings) = commit.settings {
            self.settings = settings;
        }
        self.captures.extend(commit.captures.into_iter().map(|one| (one.id.clone(), one)));
        for id in &commit.captures_deleted {
            self.captures.remove(id);
        }
        self.pins.extend(commit.pins.into_iter().map(|pin| (pin.id.clone(), pin)));
        self.pins.retain(|id, _| !commit.pins_deleted.contains(id));
        if let Some(attendance) = commit.attendance {
            self.attendance = attendance;
        }
        for report in commit.reports {
            // A replay brings old reports. One from the future means that the agent's clock was set.
            let is_later =
                |known: &Arc<AgentReport>| (report.time..commit.time).contains(&known.time);
            let known = self.agents.get(&report.agent).filter(|known| known.time != report.time);
            if !known.is_some_and(is_later) {
                self.agents.insert(report.agent.clone(), report);
            }
        }
        self.agents
            .retain(|_, last| !last.stopped && commit.time < last.time + AGENT_REMEMBERED_FOR);
    }

    pub fn settings(&self) -> Settings {
        self.settings.chosen.resolve()
    }

    /// The blocks that a query of this pin could read.
    pub fn held_by(&self, pin: &Pin) -> impl Iterator<Item = &Arc<BlockMeta>> + use<'_> {
        // One that cannot be read keeps more, not less.
        let mut matchers = pin.select.parse::<Selector>().unwrap_or_default().matchers;
        matchers.retain(|matcher| matcher.name == SERVICE);
        let (from, to) = (pin.from, pin.to);
        self.blocks().filter(move |block| {
            block.oldest < to
                && from <= block.newest + block.hold()
                && matchers.iter().all(|matcher| matcher.matches(&block.service))
        })
    }

    pub fn pinned(&self) -> BTreeSet<BlockId> {
        self.pins.values().flat_map(|pin| self.held_by(pin)).map(|block| block.id).collect()
    }

    /// The time to delete by: `now`, unless the clock has just leapt ahead.
    pub fn believed(&self, now: UnixNanos) -> UnixNanos {
        self.times.believed(now, self.settings().retention())
    }

    /// Each target of the agents that `count`, as the one that reported last has it.
    pub fn targets(
        &self,
        count: impl Fn(&AgentReport) -> bool,
    ) -> BTreeMap<TargetId, (&TargetReport, &AgentReport)> {
        let mut reports: Vec<&AgentReport> = self.agents.values().map(Arc::as_ref).collect();
        reports.retain(|report| count(report));
        reports.sort_by_key(|report| report.time);
        let targets =
            reports.into_iter().flat_map(|by| by.targets.iter().map(move |one| (one, by)));
        targets.map(|(target, by)| (target.id(), (target, by))).collect()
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
        BlockId::new(now.max(self.orphan_cutoff + Duration::from_millis(1)))
    }

    /// Whether the block's files are safe from orphan clean-up, and so may be committed.
    pub fn accepts(&self, block: BlockId) -> bool {
        block.begun() >= self.orphan_cutoff
    }

    /// Whether the block is live, or was until lately.
    pub fn has_committed(&self, block: BlockId) -> bool {
        self.blocks.contains_key(&block) || self.retired.contains_key(&block)
    }

    /// Of removed blocks, whose files are not yet deleted.
    pub fn retired_bytes(&self) -> u64 {
        self.retired.values().map(|block| block.bytes).sum()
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
