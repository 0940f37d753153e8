//! Reads a selection from its blocks' rollups and digests, in place of their samples.

use std::hash::Hash;
use std::pin::pin;
use std::sync::{Arc, OnceLock};

use flamelake_api::QueryError;
use flamelake_api::query::StackFilter;
use flamelake_core::rollup_layout::Layout;
use flamelake_core::select::{LoadedBlocks, RowAddress};
use flamelake_model::TimeRange;
use flamelake_store::block::{BlockId, FileMeta};
use flamelake_store::blocking;
use flamelake_store::cache::Weighed;
use flamelake_store::rollup::piece::{MAX_PIECES_BYTES, Piece, TooManyPieces};
use flamelake_store::rollup::{Digest, Rollup};
use flamelake_store::tables::samples::SampleRequest;
use foldhash::HashMap;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tokio_util::task::AbortOnDropHandle;
use xxhash_rust::xxh3::Xxh3Default;

use crate::Scope;
use crate::plan::share::digests_in;
use crate::sample_filter::SampleFilter;
use crate::spread::{BlockAssignment, Job};

pub const DIGEST_CACHE_BYTES: u64 = 256 << 20;
/// Each holds its hours' digests while it is made.
const PARALLEL_DAYS: usize = 2;

pub struct RollupReader {
    scope: Scope,
    loaded: LoadedBlocks,
    type_name: String,
    /// Per block, a weight for each row of its `profiles`.
    weights: Vec<Vec<i128>>,
    filter: StackFilter,
    /// From workers.
    received: OnceLock<HashMap<BlockId, Arc<Digest>>>,
}

/// Runs the work on other tasks, which end with the stream.
fn side_by_side<T: Send + 'static>(
    work: Vec<impl Future<Output = Result<T, QueryError>> + Send + 'static>,
    at_once: usize,
) -> impl Stream<Item = Result<T, QueryError>> {
    let lost = |panic: tokio::task::JoinError| Err(QueryError::Internal(panic.to_string()));
    let tasks = stream::iter(work).map(|one| AbortOnDropHandle::new(tokio::spawn(one)));
    tasks.buffer_unordered(at_once).map(move |done| done.unwrap_or_else(lost))
}

impl RollupReader {
    pub fn new(
        scope: &Scope,
        loaded: &LoadedBlocks,
        type_name: &str,
        weights: impl IntoIterator<Item = (RowAddress, i128)>,
        filter: &StackFilter,
    ) -> Arc<Self> {
        Arc::new(Self {
            scope: scope.clone(),
            loaded: loaded.clone(),
            type_name: type_name.to_owned(),
            weights: loaded.by_row(weights),
            filter: filter.clone(),
            received: OnceLock::new(),
        })
    }

    fn wanted_blocks(&self) -> impl Iterator<Item = usize> {
        (0..self.weights.len())
            .filter(|block| self.weights[*block].iter().any(|weight| *weight != 0))
    }

    fn parallel(&self) -> usize {
        self.scope.partitions + if self.scope.store.objects.is_bucket() { 6 } else { 1 }
    }

    /// Per block, in no order, the sum of each row's samples that pass the filter.
    pub async fn row_sums(self: &Arc<Self>) -> Result<Vec<(u32, Vec<i128>)>, QueryError> {
        let sums = |block: usize| {
            self.clone().with_rollup(block, move |_, rollup, kept| {
                Ok((block as u32, rollup.row_sums(&kept.unwrap_or_default())))
            })
        };
        side_by_side(self.wanted_blocks().map(sums).collect(), self.parallel()).try_collect().await
    }

    /// They add up to the selection, whose window is `range`.
    pub async fn pieces(self: &Arc<Self>, range: TimeRange) -> Result<Vec<Piece>, QueryError> {
        let blocks = self.wanted_blocks().map(|at| (at, &*self.loaded.blocks[at]));
        let Layout { cut, whole, days } = Layout::new(blocks, range, self.scope.now);
        self.ask_workers(&whole, &days).await?;
        let blocks =
            cut.into_iter().map(|at| (at, true)).chain(whole.into_iter().map(|at| (at, false)));
        let blocks = blocks.map(|(at, is_cut)| self.clone().block(at, is_cut)).collect();
        let days = days.into_iter().map(|day| self.clone().day(day)).collect();
        collect(side_by_side(blocks, self.parallel()).chain(side_by_side(days, PARALLEL_DAYS)))
            .await
    }

    /// Has workers pack the blocks that would have to be read, if those are large enough.
    async fn ask_workers(&self, whole: &[usize], days: &[Vec<usize>]) -> Result<(), QueryError> {
        let Some(workers) = &self.scope.workers else { return Ok(()) };
        let is_missing = |blocks: &[usize]| !self.scope.digests.contains_key(&self.key(blocks));
        let blocks = whole.iter().chain(days.iter().filter(|day| is_missing(day)).flatten());
        let blocks: Vec<usize> =
            blocks.copied().filter(|at| is_missing(&[*at]) && self.stored(*at).is_none()).collect();
        let assignment = |at: &usize| {
            BlockAssignment::new(&self.loaded.blocks[*at], self.weights[*at].iter().copied())
        };
        let filter = SampleFilter { stacks: self.filter.clone(), ..SampleFilter::default() };
        let job = Job::Digests { type_name: self.type_name.clone() };
        let Some(plan) = workers.plan(job, filter, blocks.iter().map(assignment).collect()) else {
            return Ok(());
        };
        let (mut packed, mut bytes) = (pin!(digests_in(workers.start(plan).await?)), 0);
        let mut received = HashMap::default();
        while let Some((id, digest)) = packed.try_next().await? {
            bytes += digest.memory_bytes();
            if bytes > MAX_PIECES_BYTES {
                return Err(TooManyPieces.into());
            }
            received.insert(id, Arc::new(digest));
        }
        let _ = self.received.set(received);
        Ok(())
    }

    /// What `work` makes of each piece, several at a time.
    pub async fn each<T: Send + 'static>(
        self: &Arc<Self>,
        pieces: Vec<Piece>,
        work: fn(&Piece) -> T,
    ) -> Result<Vec<T>, QueryError> {
        let work = |piece| async move { Ok(blocking(move || work(&piece)).await) };
        side_by_side(pieces.into_iter().map(work).collect(), self.parallel()).try_collect().await
    }

    fn key(&self, blocks: &[usize]) -> u128 {
        let mut hash = Xxh3Default::new();
        (&self.type_name, &self.filter).hash(&mut hash);
        for block in blocks {
            (self.loaded.blocks[*block].id, &self.weights[*block]).hash(&mut hash);
        }
        hash.digest128()
    }

    async fn block(self: Arc<Self>, block: usize, is_cut: bool) -> Result<Piece, QueryError> {
        if is_cut {
            return self
                .with_rollup(block, move |source, rollup, kept| {
                    Ok(source.piece(block, rollup, kept))
                })
                .await;
        }
        let key = self.key(&[block]);
        self.scope
            .digests
            .get_or_insert_async(&key, self.clone().pack(block))
            .await
            .map(Piece::Digest)
    }

    async fn day(self: Arc<Self>, blocks: Vec<usize>) -> Result<Piece, QueryError> {
        let digests = &self.scope.digests;
        // Not kept: the day takes their place.
        let hour = |block: &usize| {
            let (known, pack) = (digests.get(&self.key(&[*block])), self.clone().pack(*block));
            async move {
                match known {
                    Some(digest) => Ok(Piece::Digest(digest)),
                    None => pack.await.map(Piece::Digest),
                }
            }
        };
        let merge = async {
            let hours =
                collect(side_by_side(blocks.iter().map(hour).collect(), self.parallel())).await?;
            Ok::<_, QueryError>(Arc::new(blocking(move || Digest::of(&hours)).await?))
        };
        digests.get_or_insert_async(&self.key(&blocks), merge).await.map(Piece::Digest)
    }

    /// The block's own digest and its weight, if all its profiles are wanted with that one weight.
    fn stored(&self, block: usize) -> Option<(&FileMeta, i64)> {
        let (table, weights) = (&self.loaded.tables[block], &self.weights[block]);
        let file = self.loaded.blocks[block].digest_of(&self.type_name)?;
        let rows = table.of_type(&self.type_name).map(|row| row.index());
        let mut weights =
            rows.filter(|row| table.rows[*row].header.status.is_ok()).map(|row| weights[row]);
        let first = weights.next().filter(|first| *first > 0 && self.filter.is_empty())?;
        weights.all(|weight| weight == first).then_some((file, first.try_into().ok()?))
    }

    pub async fn pack(self: Arc<Self>, block: usize) -> Result<Arc<Digest>, QueryError> {
        if let Some(digest) =
            self.received.get().and_then(|all| all.get(&self.loaded.blocks[block].id))
        {
            return Ok(digest.clone());
        }
        if let Some((file, weight)) = self.stored(block)
            && let Some(mut digest) = self.scope.store.blocks.digest(file).await?
            && let Some(unit) = digest.unit.checked_mul(weight)
        {
            digest.unit = unit;
            return Ok(digest.into());
        }
        let pack = move |source: &Self, rollup, kept| {
            Ok(Digest::of(&[source.piece(block, rollup, kept)])?)
        };
        self.with_rollup(block, pack).await.map(Arc::new)
    }

    fn piece(&self, block: usize, rollup: Arc<Rollup>, kept: Option<Vec<bool>>) -> Piece {
        Piece::of_rollup(rollup, &self.weights[block], kept.as_deref())
    }

    /// With a filter, `work` is told for each node whether the stack that ends there passes.
    async fn with_rollup<T: Send + 'static>(
        self: Arc<Self>,
        block: usize,
        work: impl FnOnce(&Self, Arc<Rollup>, Option<Vec<bool>>) -> Result<T, QueryError>
        + Send
        + 'static,
    ) -> Result<T, QueryError> {
        let rows = self.weights[block].iter().map(|weight| *weight != 0).collect();
        let wanted =
            SampleRequest { profiles: self.loaded.tables[block].clone(), rows, labels: false };
        let rollup = self
            .scope
            .store
            .blocks
            .rollup(&self.loaded.blocks[block], &self.type_name, &wanted)
            .await?;
        blocking(move || {
            let kept = || self.filter.kept(rollup.frames(), rollup.node_count(), rollup.edges());
            let kept = (!self.filter.is_empty()).then(kept);
            work(&self, rollup, kept)
        })
        .await
    }
}

async fn collect(
    pieces: impl Stream<Item = Result<Piece, QueryError>>,
) -> Result<Vec<Piece>, QueryError> {
    let mut bytes = 0;
    let within_limit = move |piece: Result<Piece, QueryError>| {
        bytes += piece.as_ref().map_or(0, Piece::memory_bytes);
        if bytes > MAX_PIECES_BYTES { Err(TooManyPieces.into()) } else { piece }
    };
    pieces.map(within_limit).try_collect().await
}
