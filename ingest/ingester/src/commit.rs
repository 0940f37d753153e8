//! Stores a batch exactly once: offsets stop replays, and profile ids stop resends.

use std::collections::BTreeSet;
use std::sync::Arc;

use flamelake_model::ProfileId;
use flamelake_model::checkpoint::{Checkpoints, Gap};
use flamelake_model::record::Header;
use flamelake_store::Encoded;
use flamelake_store::block::{Block, BlockId, BlockMeta, Keep, ProfileRow, Stage};
use flamelake_store::catalog::budget::NoRoom;
use flamelake_store::catalog::{Commit, Listing, Outcome, Reach, SetAside, State};
use flamelake_store::{StoreError, StoredId, Upload, blocking, layout};
use foldhash::{HashMap, HashSet};
use futures::{StreamExt, TryStreamExt, stream};

use crate::batch::is_new;
use crate::{Batch, IngestError, Ingester, count};

const PARALLEL_BLOCKS: usize = 4;

/// The stretch of a bus that a batch came from.
pub(crate) struct Progress {
    pub bus: String,
    from: Checkpoints,
    /// Only the partitions that have moved. The others may be another ingester's.
    pub to: Checkpoints,
    pub gaps: Vec<Gap>,
}

impl Progress {
    pub fn new(bus: &str, from: &Checkpoints, reached: &Checkpoints, gaps: Vec<Gap>) -> Self {
        let mut to = reached.clone();
        to.retain(|partition, checkpoint| from.get(partition) != Some(checkpoint));
        Self { bus: bus.to_owned(), from: from.clone(), to, gaps }
    }

    fn is_overtaken(&self, state: &State) -> bool {
        let stored = state.checkpoints(&self.bus);
        self.to.keys().any(|partition| stored.get(partition) != self.from.get(partition))
    }
}

#[derive(Debug, Default)]
pub struct Stored {
    /// Left out, because the store had them.
    pub duplicates: HashSet<ProfileId>,
}

/// How a batch stands to what the store holds.
#[derive(Default, PartialEq)]
struct Overlap {
    /// For each id of the batch that stays where it is stored, whether it is there as a success.
    known: HashMap<ProfileId, bool>,
    /// The ids that the batch imports. An equal push would expire, so the import takes its place.
    imported: HashSet<ProfileId>,
    /// The stored blocks that hold such a push.
    displaced: BTreeSet<BlockId>,
}

impl Overlap {
    fn new(state: &Listing, headers: &[&Header], stored: HashSet<StoredId>) -> Self {
        let imports = headers.iter().filter(|header| Keep::of(header) == Keep::Import);
        let mut overlap = Self { imported: imports.map(|one| one.id).collect(), ..Self::default() };
        for StoredId { id, succeeded, block } in stored {
            if overlap.imported.contains(&id)
                && state.block(block).is_some_and(|block| block.keep == Keep::Rolling)
            {
                overlap.displaced.insert(block);
            } else {
                *overlap.known.entry(id).or_default() |= succeeded;
            }
        }
        overlap
    }

    fn is_displaced(&self, row: &ProfileRow) -> bool {
        Keep::of(&row.header) == Keep::Rolling && self.imported.contains(&row.header.id)
    }

    /// For a row of the batch.
    fn keeps(&self, row: &ProfileRow) -> bool {
        is_new(row.header.status.is_ok(), self.known.get(&row.header.id)) && !self.is_displaced(row)
    }
}

impl Ingester {
    pub(crate) async fn commit(
        &self,
        mut batch: Batch,
        stage: Stage,
        progress: Option<Progress>,
    ) -> Result<Stored, IngestError> {
        let mut commit = Commit::new((self.clock)());
        for (payload, reason) in std::mem::take(&mut batch.undecodable) {
            let record =
                SetAside { path: layout::set_aside(&payload), bytes: payload.len() as u64, reason };
            self.store.objects.create(&record.path, payload).await?;
            tracing::warn!("a record is set aside as {}: {}", record.path, record.reason);
            commit.set_aside.push(record);
        }
        if let Some(Progress { bus, to, gaps, .. }) = &progress {
            commit.offsets.insert(bus.clone(), to.clone());
            commit.gaps.clone_from(gaps);
        }
        commit.reports = std::mem::take(&mut batch.reports).into_values().collect();
        let repeats = batch.duplicates;
        let blocks = into_blocks(batch, stage).await;
        let rows = || blocks.iter().flat_map(|block| &block.profiles);

        let ends = rows().map(|row| row.header.time + row.duration);
        let made = ends.chain(commit.reports.iter().map(|report| report.time));
        commit.newest = made.max().filter(|_| progress.is_some());

        // What came over a bus has been acknowledged, so it is never refused.
        let may_refuse = progress.is_none();
        let mut upload = Upload::default();
        // What the uploaded blocks were filtered by.
        let mut uploaded_for: Option<Arc<Overlap>> = None;
        let reach = reach_of(&blocks, may_refuse);
        loop {
            let state = self.store.catalog.list(&reach).await?;
            if upload.blocks.iter().any(|block| state.has_committed(block.id)) {
                break;
            }
            if progress.as_ref().is_some_and(|progress| progress.is_overtaken(&state)) {
                return Err(IngestError::Overtaken);
            }
            let overlap = self.overlap(&state, &blocks).await?;
            let expired = upload.blocks.iter().any(|block| !state.accepts(block.id));
            if expired || uploaded_for.as_ref() != Some(&overlap) {
                let mut encoded = self.encode_new(&state, &blocks, &overlap, stage).await?;
                if may_refuse {
                    check_room(&state, encoded.iter().map(|block| &block.meta), 0)?;
                }
                commit.removed = self.displace(&state, &overlap, &mut encoded).await?;
                // Upload first: a crash here leaves an orphan, never a dangling entry.
                upload = self.store.upload(encoded).await?;
                commit.added.clone_from(&upload.blocks);
                uploaded_for = Some(overlap);
            } else if may_refuse {
                check_room(&state, upload.blocks.iter().map(Arc::as_ref), 0)?;
            }
            let is_empty = commit.added.is_empty() && progress.is_none();
            if is_empty || self.store.catalog.commit(&state, &commit).await? == Outcome::Landed {
                break;
            }
        }
        self.store.withdraw_notice(upload).await;

        let overlap = uploaded_for.unwrap_or_default();
        let (stored, duplicates) = stored_and_duplicates(&blocks, &overlap);
        count(&self.counts.stored, stored.len());
        count(&self.counts.duplicates, repeats + duplicates.len());
        count(&self.counts.set_aside, commit.set_aside.len());
        Ok(Stored { duplicates })
    }

    /// What storing the batch would do, with nothing written. `assumed_bytes` is what earlier
    /// rehearsals would have kept, and grows by this one's.
    pub(crate) async fn rehearse(
        &self,
        batch: Batch,
        stage: Stage,
        assumed_bytes: &mut u64,
    ) -> Result<Stored, IngestError> {
        let blocks = into_blocks(batch, stage).await;
        let state = self.store.catalog.list(&reach_of(&blocks, true)).await?;
        let overlap = self.overlap(&state, &blocks).await?;
        let encoded = self.encode_new(&state, &blocks, &overlap, stage).await?;
        *assumed_bytes = check_room(&state, encoded.iter().map(|one| &one.meta), *assumed_bytes)?;
        Ok(Stored { duplicates: stored_and_duplicates(&blocks, &overlap).1 })
    }

    async fn overlap(
        &self,
        state: &Listing,
        blocks: &[Arc<Block>],
    ) -> Result<Arc<Overlap>, StoreError> {
        let rows = blocks.iter().flat_map(|block| &block.profiles);
        let headers: Vec<&Header> = rows.map(|row| &row.header).collect();
        let stored = self.store.find_ids(state.blocks(), &headers).await?;
        Ok(Arc::new(Overlap::new(state, &headers, stored)))
    }

    async fn encode_new(
        &self,
        state: &State,
        blocks: &[Arc<Block>],
        overlap: &Arc<Overlap>,
        stage: Stage,
    ) -> Result<Vec<Encoded>, StoreError> {
        let mut encodings = Vec::new();
        for block in blocks {
            let (block, overlap) = (block.clone(), overlap.clone());
            let id = state.new_block_id((self.clock)());
            encodings.push(blocking(move || {
                if block.profiles.iter().all(|row| overlap.keeps(row)) {
                    return block.encode(id, stage).map(Some);
                }
                let rest = block.filtered(|row| overlap.keeps(row));
                rest.map(|block| block.encode(id, stage)).transpose()
            }));
        }
        let encoded: Vec<_> =
            stream::iter(encodings).buffered(PARALLEL_BLOCKS).try_collect().await?;
        Ok(encoded.into_iter().flatten().collect())
    }

    /// Adds the displaced blocks to `encoded`, less the pushes that are imported now. Returns the
    /// blocks to remove.
    async fn displace(
        &self,
        state: &Listing,
        overlap: &Arc<Overlap>,
        encoded: &mut Vec<Encoded>,
    ) -> Result<Vec<BlockId>, StoreError> {
        let mut removed = Vec::new();
        for block in overlap.displaced.iter().filter_map(|id| state.block(*id)) {
            let overlap = overlap.clone();
            let keep = move |row: &ProfileRow| !overlap.is_displaced(row);
            let rest = self.encode_part(state, block, keep).await;
            if let Some(rest) = self.store.unless_damaged(block.id, rest).await? {
                encoded.extend(rest);
                removed.push(block.id);
            }
        }
        Ok(removed)
    }

    /// A new block with the rows of `block` that `keep` accepts. `None` if there are none.
    pub(crate) async fn encode_part(
        &self,
        state: &State,
        block: &BlockMeta,
        keep: impl Fn(&ProfileRow) -> bool + Send + 'static,
    ) -> Result<Option<Encoded>, StoreError> {
        let (id, stage) = (state.new_block_id((self.clock)()), block.stage());
        let whole = self.store.blocks.load(block).await?;
        blocking(move || whole.filtered(keep).map(|part| part.encode(id, stage)).transpose()).await
    }
}

/// Where the store may have these profiles already, and all that takes the room for imports.
fn reach_of(blocks: &[Arc<Block>], checks_room: bool) -> Reach {
    let headers = blocks.iter().flat_map(|block| &block.profiles).map(|row| &row.header);
    let reach = Reach::of_ids(&Vec::from_iter(headers));
    if checks_room { reach.and_kept() } else { reach }
}

async fn into_blocks(batch: Batch, stage: Stage) -> Vec<Arc<Block>> {
    blocking(move || batch.into_blocks(stage)).await.into_iter().map(Arc::new).collect()
}

fn stored_and_duplicates(
    blocks: &[Arc<Block>],
    overlap: &Overlap,
) -> (HashSet<ProfileId>, HashSet<ProfileId>) {
    let (mut stored, mut duplicates) = (HashSet::default(), HashSet::default());
    for row in blocks.iter().flat_map(|block| &block.profiles) {
        let fate = if overlap.keeps(row) { &mut stored } else { &mut duplicates };
        fate.insert(row.header.id);
    }
    (stored, duplicates)
}

/// Returns what the imports among `blocks` need, with `assumed_bytes`.
fn check_room<'a>(
    state: &Listing,
    blocks: impl Iterator<Item = &'a BlockMeta>,
    assumed_bytes: u64,
) -> Result<u64, NoRoom> {
    let imports = blocks.filter(|block| block.keep == Keep::Import);
    let needed = assumed_bytes + imports.map(BlockMeta::bytes).sum::<u64>();
    state.check_room("the import", needed).map(|()| needed)
}
