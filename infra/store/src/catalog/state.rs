//! What the catalog says, and the commits that change it. No IO.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use flamelake_model::capture::Capture;
use flamelake_model::checkpoint::{Checkpoints, Gap, LastBatch};
use flamelake_model::fleet::{AgentReport, TargetId, TargetReport};
use flamelake_model::pin::Pin;
use flamelake_model::settings::{Settings, StoredSettings};
use flamelake_model::shards::Attendance;
use flamelake_model::watch::{Watch, WatchChange};
use flamelake_model::{Hour, UnixNanos};
use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::holdings::{self, Holding};
use super::leap::CommitTimes;
use super::manifest::ManifestMeta;
use crate::FORMAT;
use crate::block::{BlockId, BlockMeta, FileMeta};
use crate::rollup::RollupMeta;
use crate::symbols::{SymbolSet, SymbolsMeta};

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
    /// New ones, and new entries for old ones.
    pub rollups: Vec<Arc<RollupMeta>>,
    pub symbols: Vec<Arc<SymbolsMeta>>,
    /// Blocks, rollups, manifests and symbols.
    pub removed: Vec<BlockId>,
    /// The blocks that it removes were merged, or have expired, so rollups of them still hold.
    #[serde(skip)]
    pub spares_rollups: bool,
    /// The days whose sealed blocks and rollups are to move from the root into their manifests.
    #[serde(skip)]
    pub days_to_file: Vec<UnixNanos>,
    /// This and the next three are filled in by the catalog.
    pub manifests: Vec<Arc<ManifestMeta>>,
    /// Those that leave the root for a manifest.
    pub filed: Vec<BlockId>,
    /// The files of what it removes from a manifest.
    pub retired: BTreeMap<BlockId, Retired>,
    pub overdraft_bytes: Option<u64>,
    /// It takes samples of this hour that no rollup has.
    pub partial_hour: Option<Hour>,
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
    #[serde(skip_serializing_if = "WatchChange::is_empty")]
    pub watch: WatchChange,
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

impl Retired {
    pub(super) fn new(since: UnixNanos, files: &[FileMeta]) -> Self {
        let paths = files.iter().map(|file| file.path.clone()).collect();
        Self { since, paths, bytes: files.iter().map(|file| file.bytes).sum() }
    }
}

/// The catalog's root after `version` commits. A snapshot is this, as JSON. To see blocks and
/// rollups, open a [`super::Listing`].
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct State {
    pub format: u32,
    pub version: u64,
    pub times: CommitTimes,
    /// Only those that no manifest has yet, as with `rollups`.
    #[serde(with = "block_list")]
    pub(super) blocks: BTreeMap<BlockId, Arc<BlockMeta>>,
    #[serde(default)]
    pub(super) rollups: Vec<Arc<RollupMeta>>,
    /// One for each day, oldest first.
    #[serde(default)]
    pub manifests: Vec<Arc<ManifestMeta>>,
    #[serde(default)]
    pub symbols: SymbolSet,
    #[serde(skip)]
    pub(super) holdings: OnceLock<Arc<BTreeMap<String, Holding>>>,
    /// The last commit that removed something.
    #[serde(default)]
    pub last_removal: u64,
    /// The latest hour that lost samples before it was rolled up. What is left of it would pass for
    /// the whole hour, so it gets no rollup.
    pub partial_hour: Option<Hour>,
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
    #[serde(default)]
    pub watch: Arc<Watch>,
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
        self.overdraft_bytes = commit.overdraft_bytes.unwrap_or(self.overdraft_bytes);
        self.partial_hour = self.partial_hour.max(commit.partial_hour);
        self.apply_to_entries(&commit);
        self.apply_to_symbols(&commit);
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
        if !commit.watch.is_empty() {
            Arc::make_mut(&mut self.watch).apply(commit.watch);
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

    fn apply_to_entries(&mut self, commit: &Commit) {
        self.holdings = OnceLock::new();
        self.retired.extend(commit.retired.clone());
        for id in &commit.removed {
            self.last_removal = self.version;
            if let Some(block) = self.blocks.remove(id) {
                self.retired.insert(*id, Retired::new(commit.time, &block.files));
            }
            for rollup in self.rollups.extract_if(.., |rollup| rollup.id == *id) {
                self.retired.insert(*id, Retired::new(commit.time, &rollup.files));
            }
            for manifest in self.manifests.extract_if(.., |manifest| manifest.id == *id) {
                let paths = vec![manifest.path.clone()];
                // The catalog does not count towards the budget.
                let retired = Retired { since: commit.time, paths, bytes: 0 };
                self.retired.insert(*id, retired);
            }
        }
        let mut leaving: HashSet<BlockId> = commit.filed.iter().copied().collect();
        self.blocks.retain(|id, _| !leaving.contains(id));
        leaving.extend(commit.rollups.iter().map(|rollup| rollup.id));
        self.rollups.retain(|rollup| !leaving.contains(&rollup.id));

        for mut block in commit.added.iter().cloned() {
            if block.commit.is_none() {
                Arc::make_mut(&mut block).commit = Some(self.version);
            }
            self.blocks.insert(block.id, block);
        }
        self.rollups.extend(commit.rollups.iter().cloned());
        self.manifests.extend(commit.manifests.iter().cloned());
        self.manifests.sort_by_key(|manifest| manifest.day);
    }

    fn apply_to_symbols(&mut self, commit: &Commit) {
        if self.changed_symbols(commit).is_empty() {
            return;
        }
        let mut all = Vec::from(self.symbols.clone());
        for meta in all.extract_if(.., |meta| commit.removed.contains(&meta.id)) {
            self.retired
                .insert(meta.id, Retired::new(commit.time, std::slice::from_ref(&meta.file)));
        }
        all.extend(commit.symbols.iter().cloned());
        self.symbols = all.into();
    }

    /// Those that come or go with this commit.
    pub(super) fn changed_symbols(&self, commit: &Commit) -> Vec<Arc<SymbolsMeta>> {
        let removed = commit.removed.iter().filter_map(|id| self.symbols.get(*id));
        commit.symbols.iter().chain(removed).cloned().collect()
    }

    /// For a reader that is told its blocks, and needs nothing else of the catalog.
    pub fn of_symbols(symbols: SymbolSet) -> Self {
        Self { symbols, ..Self::default() }
    }

    pub fn settings(&self) -> Settings {
        self.settings.chosen.resolve()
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

    /// What each service has, over all time.
    pub fn holdings(&self) -> &BTreeMap<String, Holding> {
        self.holdings.get_or_init(|| {
            let mut all = holdings::of(self.blocks.values(), self.rollups.iter());
            for manifest in &self.manifests {
                manifest.holdings.add_to(&mut all);
            }
            Arc::new(all)
        })
    }

    /// Whether it has no profiles, and no history either.
    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty() && self.rollups.is_empty() && self.manifests.is_empty()
    }

    /// The blocks that no manifest has yet. Every fresh block is among them.
    pub fn unfiled_blocks(&self) -> impl Iterator<Item = &Arc<BlockMeta>> {
        self.blocks.values()
    }

    pub fn unfiled_rollups(&self) -> &[Arc<RollupMeta>] {
        &self.rollups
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

    /// Of removed blocks, whose files are not yet deleted.
    pub fn retired_bytes(&self) -> u64 {
        self.retired.values().map(|block| block.bytes).sum()
    }

    pub fn stored_bytes(&self) -> u64 {
        self.sizes().all() + self.symbols.bytes() + self.set_aside_bytes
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
