//! Makes the catalog agree with the files, after a restore or the loss of the catalog.
//!
//! The files may hold a profile twice, since a merged block and its inputs exist side by side for a
//! while. The newest block that holds a profile is taken, so that it counts once.

mod adopt;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flamelake_model::capture::{Assignment, Capture};
use flamelake_model::fleet::TargetId;
use flamelake_model::pin::Pin;
use flamelake_model::{Endpoint, ProfileId, TimeRange, UnixNanos};
use foldhash::HashSet;

use crate::block::{BlockId, BlockMeta, Keep, ProfileRow, Share};
use crate::catalog::{Commit, Listing, Outcome, Reach, State};
use crate::encode::Encoded;
use crate::rollup::RollupMeta;
use crate::survey::Survey;
use crate::symbols::SymbolsMeta;
use crate::{Store, StoreError, blocking};

const PIN_NOTE: &str =
    "Made by check --rebuild. Check the retention and the budget, then delete it.";

/// What a rebuild did.
#[derive(Debug, Default)]
pub struct Rebuilt {
    /// Blocks that the catalog lists now, and did not before.
    pub added: Vec<Arc<BlockMeta>>,
    /// Blocks that it listed, whose files are all gone, and which no newer block stands for.
    pub lost: Vec<Arc<BlockMeta>>,
    /// Keeps the profiles from a retention that may not be the one that they were kept by.
    pub pin: Option<Pin>,
}

/// Which of the blocks, listed or not, the catalog is to have.
#[derive(Default)]
struct Choice {
    /// The ids in the blocks chosen so far, each with whether it is a success.
    taken: HashSet<(ProfileId, bool)>,
    whole: Vec<Arc<BlockMeta>>,
    /// New blocks, each with what only an older block holds.
    remainders: Vec<Encoded>,
    passed_over: Vec<BlockId>,
    damaged: Vec<Arc<BlockMeta>>,
}

fn identity(row: &ProfileRow) -> (ProfileId, bool) {
    (row.header.id, row.header.status.is_ok())
}

impl Store {
    /// Keeps all that can be read of the catalog. No writer should be running.
    pub async fn rebuild_catalog(&self, now: UnixNanos) -> Result<Rebuilt, StoreError> {
        let mut settings_may_be_lost = false;
        if let Err(StoreError::Damaged { .. }) = self.catalog.list(&Reach::everything()).await {
            self.catalog.salvage().await?;
            settings_may_be_lost = true;
        }
        let survey = self.survey().await?;
        let (state, mut rebuilt) = (&survey.state, Rebuilt::default());
        let mut blocks: Vec<Arc<BlockMeta>> = state.blocks().cloned().collect();
        for stray in &survey.strays {
            blocks.extend(self.read_stray(stray).await?.map(Arc::new));
        }
        let mut rollups = Vec::new();
        for stray in survey.strays.iter().filter(|stray| stray.is_rollup()) {
            rollups.extend(self.read_stray_rollup(stray).await?);
        }
        if state.version == 0 && blocks.is_empty() && rollups.is_empty() {
            return Err(StoreError::Unusable("there is no whole block there".to_owned()));
        }
        let choice = self.choose(state, blocks, now).await?;

        let (mut removed, mut copies): (Vec<BlockId>, Vec<BlockId>) =
            choice.passed_over.iter().partition(|id| state.block(**id).is_some());
        for block in choice.damaged.iter().filter(|block| has_no_files(&survey, block)) {
            removed.push(block.id);
            let is_elsewhere =
                |share| choice.whole.iter().any(|newer| stands_for(newer, block, share));
            if !block.shares().iter().all(is_elsewhere) {
                rebuilt.lost.push(block.clone());
            }
        }
        let upload = self.upload(choice.remainders).await?;
        let unlisted = choice.whole.iter().filter(|block| state.block(block.id).is_none());
        rebuilt.added = unlisted.chain(&upload.blocks).cloned().collect();
        let history = || choice.whole.iter().chain(&upload.blocks);
        if settings_may_be_lost || state.version == 0 || would_expire(state, history(), now) {
            rebuilt.pin = pin_over(history(), now);
        }

        let (whole, gone): (Vec<_>, Vec<_>) = state
            .rollups()
            .partition(|rollup| rollup.files.iter().all(|file| survey.paths.contains(&file.path)));
        removed.extend(gone.iter().map(|rollup| rollup.id));
        let (adopted, passed_over) = choose_history(rollups, &whole, &Vec::from_iter(history()));
        copies.extend(passed_over);

        let mut symbols = Vec::from(state.symbols.clone());
        let lost = symbols.extract_if(.., |meta| !survey.paths.contains(&meta.file.path));
        removed.extend(lost.map(|meta| meta.id));
        // A newer table of a binary has all that an older one has.
        for stray in survey.strays.iter().rev() {
            let Some(meta) = self.read_stray_symbols(stray).await? else { continue };
            let is_same = |other: &Arc<SymbolsMeta>| {
                other.build_ids.iter().any(|id| meta.build_ids.contains(id))
            };
            match symbols.iter().any(is_same) {
                true => copies.push(meta.id),
                false => symbols.push(meta.into()),
            }
        }
        symbols.retain(|meta| state.symbols.get(meta.id).is_none());

        let commit = Commit {
            symbols,
            added: rebuilt.added.clone(),
            rollups: adopted,
            removed,
            captures: self.missing_captures(state, &rebuilt.added).await?,
            pins: rebuilt.pin.iter().cloned().collect(),
            ..Commit::new(now)
        };
        if self.catalog.commit(state, &commit).await? == Outcome::Conflict {
            let reason = "something is writing to the store; stop it, and rebuild again";
            return Err(StoreError::Unusable(reason.to_owned()));
        }
        self.withdraw_notice(upload).await;
        if !copies.is_empty() {
            // So that a sweep deletes them.
            self.give_notice(copies).await?;
        }
        Ok(rebuilt)
    }

    async fn choose(
        &self,
        state: &State,
        mut blocks: Vec<Arc<BlockMeta>>,
        now: UnixNanos,
    ) -> Result<Choice, StoreError> {
        // Services are taken one by one, which bounds memory, but those that share blocks together.
        let shares = blocks.iter().flat_map(|block| &block.shared_by);
        let sharing = BTreeSet::from_iter(shares.map(|share| share.service.clone()));
        let group = |block: &BlockMeta| block.service.clone().filter(|own| !sharing.contains(own));
        blocks.sort_by_cached_key(|block| (group(block), std::cmp::Reverse(block.id)));
        let mut choice = Choice::default();
        for of_service in blocks.chunk_by(|a, b| group(a) == group(b)) {
            choice.taken.clear();
            for block in of_service {
                match self.consider(&mut choice, block, state.new_block_id(now)).await {
                    Err(StoreError::Damaged { .. }) => choice.damaged.push(block.clone()),
                    other => other?,
                }
            }
        }
        Ok(choice)
    }

    async fn consider(
        &self,
        choice: &mut Choice,
        block: &Arc<BlockMeta>,
        remainder_id: BlockId,
    ) -> Result<(), StoreError> {
        let table = self.blocks.profiles(block).await?;
        let own: HashSet<_> = table.rows.iter().map(identity).collect();
        let new: HashSet<_> = own.difference(&choice.taken).copied().collect();
        if new.is_empty() {
            choice.passed_over.push(block.id);
            return Ok(());
        }
        // A damaged block must not be preferred to a whole copy of its profiles.
        let (loaded, stage) = (self.blocks.load(block).await?, block.stage());
        choice.taken.extend(&new);
        if new.len() == own.len() {
            choice.whole.push(block.clone());
            return Ok(());
        }
        let encode = move || {
            let remainder = loaded.filtered(|row| new.contains(&identity(row)));
            remainder.map(|block| block.encode(remainder_id, stage)).transpose()
        };
        choice.remainders.extend(blocking(encode).await?);
        choice.passed_over.push(block.id);
        Ok(())
    }

    /// Without an entry, a capture's blocks would be deleted as the late results of a deleted one.
    async fn missing_captures(
        &self,
        state: &State,
        added: &[Arc<BlockMeta>],
    ) -> Result<Vec<Arc<Capture>>, StoreError> {
        let mut rows: BTreeMap<&str, Vec<ProfileRow>> = BTreeMap::new();
        for block in added {
            if let Some(id) = block.keep.capture().filter(|id| !state.captures.contains_key(*id)) {
                let table = self.blocks.profiles(block).await?;
                rows.entry(id).or_default().extend_from_slice(&table.rows);
            }
        }
        Ok(rows.iter().map(|(id, rows)| Arc::new(capture_of(id, rows))).collect())
    }
}

/// The unlisted rollups that have hours of which nothing else is left, and the ids of the others.
fn choose_history(
    mut unlisted: Vec<RollupMeta>,
    listed: &[&Arc<RollupMeta>],
    blocks: &[&Arc<BlockMeta>],
) -> (Vec<Arc<RollupMeta>>, Vec<BlockId>) {
    let mut known: BTreeMap<String, Vec<TimeRange>> = BTreeMap::new();
    for block in blocks.iter().filter(|block| block.keep == Keep::Rolling) {
        for service in block.services() {
            known.entry(service.to_owned()).or_default().push(block.hour().range());
        }
    }
    for rollup in listed {
        known.entry(rollup.service.clone()).or_default().extend(&rollup.history);
    }
    unlisted.sort_by_key(|rollup| std::cmp::Reverse((rollup.detail, rollup.id)));
    let (mut adopted, mut passed_over) = (Vec::new(), Vec::new());
    for mut rollup in unlisted {
        let own = known.entry(rollup.service.clone()).or_default();
        *own = TimeRange::joined(std::mem::take(own));
        own.iter().for_each(|range| rollup.drop_history(*range));
        own.extend(&rollup.history);
        match rollup.is_empty() {
            true => passed_over.push(rollup.id),
            false => adopted.push(Arc::new(rollup)),
        }
    }
    (adopted, passed_over)
}

fn has_no_files(survey: &Survey, block: &BlockMeta) -> bool {
    !block.files.iter().any(|file| survey.paths.contains(&file.path))
}

/// Whether `newer` looks like the result of a merge that took this share of `block` in.
fn stands_for(newer: &BlockMeta, block: &BlockMeta, share: &Share) -> bool {
    let covers = |own: &Share| {
        own.service == share.service
            && own.oldest <= share.oldest
            && share.newest <= own.newest
            && own.profiles >= share.profiles
    };
    newer.id > block.id
        && newer.keep == block.keep
        && newer.has_service(&share.service)
        && newer.shares().iter().any(covers)
}

/// Whether a writer would delete some of these blocks as soon as it starts.
fn would_expire<'a>(
    state: &Listing,
    blocks: impl Iterator<Item = &'a Arc<BlockMeta>>,
    now: UnixNanos,
) -> bool {
    let rebuilt = state.with_only(blocks.cloned());
    let (budget, pinned) = (rebuilt.budget(), rebuilt.pinned());
    let cutoff = now - state.settings().retention();
    let is_due = |block: &Arc<BlockMeta>| {
        block.keep == Keep::Rolling && block.newest < cutoff && !pinned.contains(&block.id)
    };
    budget.rolling_bytes > budget.rolling_limit() || rebuilt.blocks().any(is_due)
}

fn pin_over<'a>(blocks: impl Iterator<Item = &'a Arc<BlockMeta>>, now: UnixNanos) -> Option<Pin> {
    let history: Vec<_> = blocks.filter(|block| block.keep == Keep::Rolling).collect();
    Some(Pin {
        id: format!("{}-rebuilt", now.utc().format("%Y%m%d-%H%M%S")),
        note: PIN_NOTE.to_owned(),
        select: "{}".to_owned(),
        from: history.iter().map(|block| block.oldest).min()?,
        to: history.iter().map(|block| block.newest).max()? + std::time::Duration::from_secs(1),
        created: now,
    })
}

/// The request that these results answer, as far as they tell.
fn capture_of(id: &str, rows: &[ProfileRow]) -> Capture {
    let headers = || rows.iter().map(|row| &row.header);
    let targets: BTreeSet<TargetId> =
        headers().map(|header| TargetId::of(&header.origin)).collect();
    let kinds: BTreeSet<Endpoint> = headers().filter_map(|header| header.endpoint).collect();
    let requested = headers().map(|header| header.time).min().unwrap_or_default();
    let longest = rows.iter().map(|row| row.duration).max().unwrap_or_default();
    Capture {
        id: id.to_owned(),
        requested,
        duration_seconds: (longest.as_secs_f64().round() as u64).max(1),
        kinds: kinds.into_iter().collect(),
        goroutine_dump: false,
        targets: targets
            .into_iter()
            .map(|target| Assignment { target, agent: String::new() })
            .collect(),
        start_by: requested,
        deadline: requested,
        cancelled: None,
    }
}
