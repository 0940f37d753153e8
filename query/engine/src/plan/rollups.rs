//! Reads a selection by function: its whole hours from rollups, and the rest from its blocks.

use std::pin::pin;
use std::sync::Arc;

use flamelake_api::QueryError;
use flamelake_api::query::StackFilter;
use flamelake_core::memory::Reservation;
use flamelake_core::select::rolled::RolledPart;
use flamelake_core::series::amounts::Kept;
use flamelake_model::tree::ROOT;
use flamelake_store::block::Table;
use flamelake_store::blocking;
use flamelake_store::cache::Weighed;
use flamelake_store::rollup::{FunctionTree, Piece, combine};
use flamelake_store::tables::samples::SampleRequest;
use flamelake_store::weighing::{LoadedBlocks, RowAddress};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tokio_util::task::AbortOnDropHandle;

use crate::Scope;
use crate::plan::share::function_trees_in;
use crate::sample_filter::SampleFilter;
use crate::spread::{BlockAssignment, Job};

/// Past this, the pieces of blocks are added up into one, which mostly takes far less.
const MAX_BLOCK_PIECES_BYTES: usize = 64 << 20;
/// While a block is turned into a tree by function: for each sample, and for each node.
const SAMPLE_BYTES: u64 = 56;
const NODE_BYTES: u64 = 48;
/// While a rollup's tree is decoded, for each of its nodes and values.
const DECODING_BYTES: u64 = 32;

#[derive(Clone)]
pub struct RollupReader {
    scope: Scope,
    loaded: LoadedBlocks,
    type_name: String,
    /// Per block, a weight for each row of its `profiles`.
    weights: Arc<[Vec<i128>]>,
    pub rolled: Vec<RolledPart>,
    /// What the rollups' weights are divided by.
    pub common: i128,
    filter: StackFilter,
}

/// Runs the work on other tasks, which end with the stream.
pub(crate) fn side_by_side<T: Send + 'static>(
    work: Vec<impl Future<Output = Result<T, QueryError>> + Send + 'static>,
    at_once: usize,
) -> impl Stream<Item = Result<T, QueryError>> {
    let lost = |panic: tokio::task::JoinError| Err(QueryError::Internal(panic.to_string()));
    let tasks = stream::iter(work).map(|one| AbortOnDropHandle::new(tokio::spawn(one)));
    tasks.buffered(at_once).map(move |done| done.unwrap_or_else(lost))
}

/// One of a rollup's trees, and its memory.
pub(crate) async fn read_table(
    scope: &Scope,
    part: &RolledPart,
    table: Table,
    type_name: &str,
) -> Result<(Arc<FunctionTree>, Reservation), QueryError> {
    let weight = part.meta.file(table, type_name).and_then(|file| file.weight).unwrap_or(0);
    let _turn = scope.decoding_turn(weight * DECODING_BYTES).await;
    let decoding = Reservation::new(&scope.memory, (weight * DECODING_BYTES) as usize)?;
    let tree = scope.store.rollups.tree(&part.meta, table, type_name).await?;
    drop(decoding);
    Reservation::new(&scope.memory, tree.memory_bytes()).map(|held| (tree, held))
}

impl RollupReader {
    /// Of blocks alone.
    pub fn new(
        scope: &Scope,
        loaded: &LoadedBlocks,
        type_name: &str,
        weights: impl IntoIterator<Item = (RowAddress, i128)>,
        filter: &StackFilter,
    ) -> Self {
        Self {
            scope: scope.clone(),
            loaded: loaded.clone(),
            type_name: type_name.to_owned(),
            weights: loaded.by_row(weights).into(),
            rolled: Vec::new(),
            common: 1,
            filter: filter.clone(),
        }
    }

    pub fn with_rolled(self, rolled: Vec<RolledPart>, common: i128) -> Self {
        Self { rolled, common, ..self }
    }

    pub fn without_blocks(self) -> Self {
        Self { weights: Arc::default(), ..self }
    }

    fn wanted_blocks(&self) -> impl Iterator<Item = usize> {
        (0..self.weights.len())
            .filter(|block| self.weights[*block].iter().any(|weight| *weight != 0))
    }

    /// What `EXPLAIN` shows.
    pub fn describe(&self) -> String {
        format!("rollups={}, blocks={}", self.rolled.len(), self.wanted_blocks().count())
    }

    /// Per block, the sum of each row's samples that pass the filter.
    pub async fn row_sums(self: &Arc<Self>) -> Result<Vec<(u32, Vec<i128>)>, QueryError> {
        let sums = |block: usize| {
            let reader = self.clone();
            async move {
                let (piece, _held) = reader.block_piece(block).await?;
                Ok((block as u32, blocking(move || piece.column_sums()).await))
            }
        };
        side_by_side(self.wanted_blocks().map(sums).collect(), self.scope.parallel_blocks())
            .try_collect()
            .await
    }

    /// For each rolled part, the share of its values that passes the filter.
    pub async fn kept_shares(self: &Arc<Self>) -> Result<Vec<Kept>, QueryError> {
        let shares = (0..self.rolled.len()).map(|part| self.clone().kept_share(part)).collect();
        side_by_side(shares, self.scope.parallel_rollups()).try_collect().await
    }

    async fn kept_share(self: Arc<Self>, part: usize) -> Result<Kept, QueryError> {
        let own = &self.rolled[part];
        let share =
            |(kept, whole): (i128, i128)| if whole == 0 { 0.0 } else { kept as f64 / whole as f64 };
        if let Some(focus) = self.filter.only_focus() {
            // One function's total is stored exactly. Several functions' may overlap.
            let (table, _held) =
                read_table(&self.scope, own, Table::Functions, &self.type_name).await?;
            let is_match =
                |node: &_| focus.matches(table.functions()[table.node(*node).function].name());
            if let matches @ ([] | [_]) = &Vec::from_iter(table.children(ROOT).filter(is_match))[..]
            {
                let groups = &own.figures.groups;
                let mut sums = vec![(0, 0); groups.len()];
                for figure in &own.figures.rows {
                    sums[figure.group as usize].1 += figure.total;
                }
                for (column, value) in matches.iter().flat_map(|node| table.own_values(*node)) {
                    let group = column as usize / 2;
                    sums[group].0 += if column % 2 == 1 { value * groups[group].weight } else { 0 };
                }
                return Ok(Kept::OfGroups(sums.into_iter().map(share).collect()));
            }
        }
        let (stacks, _held) = read_table(&self.scope, own, Table::Stacks, &self.type_name).await?;
        let add_up = move || {
            let none = vec![0; stacks.columns().len()];
            let whole = Piece::new(stacks.clone(), &none, None).column_sums();
            self.piece(stacks, &none).column_sums().into_iter().zip(whole).map(share).collect()
        };
        Ok(Kept::OfSlices(blocking(add_up).await))
    }

    /// They add up to the selection.
    pub async fn pieces(self: &Arc<Self>) -> Result<Vec<Piece>, QueryError> {
        let rolled = (0..self.rolled.len()).map(|part| self.clone().rolled_piece(part)).collect();
        let rolled =
            side_by_side(rolled, self.scope.parallel_rollups()).try_collect::<Vec<Piece>>();
        let (mut pieces, rolled) = futures::try_join!(self.block_pieces(), rolled)?;
        pieces.extend(rolled);
        Ok(pieces)
    }

    pub async fn rolled_piece(self: Arc<Self>, part: usize) -> Result<Piece, QueryError> {
        let (stacks, held) =
            read_table(&self.scope, &self.rolled[part], Table::Stacks, &self.type_name).await?;
        held.keep();
        // For its running sums, and with a filter a copy of its columns' ids.
        self.scope
            .memory
            .grow(stacks.memory_bytes() / if self.filter.is_empty() { 16 } else { 2 })?;
        Ok(blocking(move || self.piece(stacks, &self.rolled[part].slice_weights(self.common)))
            .await)
    }

    async fn block_pieces(self: &Arc<Self>) -> Result<Vec<Piece>, QueryError> {
        if let Some(pieces) = self.ask_workers().await? {
            return Ok(pieces);
        }
        let work = self.wanted_blocks().map(|block| self.clone().block_piece(block)).collect();
        let mut read = pin!(side_by_side(work, self.scope.parallel_blocks()));
        let (mut pieces, mut held, mut limit) = (Vec::new(), Vec::new(), MAX_BLOCK_PIECES_BYTES);
        let mut bytes = 0;
        while let Some((piece, reservation)) = read.try_next().await? {
            bytes += piece.memory_bytes();
            pieces.push(piece);
            held.push(reservation);
            if bytes > limit && pieces.len() > 2 {
                held.push(Reservation::new(&self.scope.memory, bytes)?);
                let sum = Piece::new(Arc::new(blocking(move || add_up(&pieces)).await), &[1], None);
                (bytes, pieces) = (sum.memory_bytes(), vec![sum]);
                held.clear();
                held.push(Reservation::new(&self.scope.memory, bytes)?);
                limit = limit.max(2 * bytes);
            }
        }
        held.into_iter().for_each(Reservation::keep);
        Ok(pieces)
    }

    /// Has workers add up the blocks, if those are large enough.
    async fn ask_workers(&self) -> Result<Option<Vec<Piece>>, QueryError> {
        let Some(workers) = &self.scope.workers else { return Ok(None) };
        let assignment = |at: usize| {
            BlockAssignment::new(&self.loaded.blocks[at], self.weights[at].iter().copied())
        };
        let filter = SampleFilter { stacks: self.filter.clone(), ..SampleFilter::default() };
        let job = Job::Stacks { type_name: self.type_name.clone() };
        let Some(plan) = workers.plan(job, filter, self.wanted_blocks().map(assignment).collect())
        else {
            return Ok(None);
        };
        let (mut trees, mut pieces) =
            (pin!(function_trees_in(workers.start(plan).await?)), Vec::new());
        while let Some(tree) = trees.try_next().await? {
            self.scope.memory.grow(tree.memory_bytes())?;
            pieces.push(Piece::new(Arc::new(tree), &[1], None));
        }
        Ok(Some(pieces))
    }

    fn piece(&self, tree: Arc<FunctionTree>, weights: &[i128]) -> Piece {
        let kept = || self.filter.kept(tree.functions(), tree.node_count(), tree.edges());
        let kept = (!self.filter.is_empty()).then(kept);
        Piece::new(tree, weights, kept.as_deref())
    }

    async fn block_piece(
        self: Arc<Self>,
        block: usize,
    ) -> Result<(Piece, Reservation), QueryError> {
        let (meta, profiles) = (&self.loaded.blocks[block], self.loaded.tables[block].clone());
        let of_type = profiles.of_type(&self.type_name).count() as u64;
        let samples = meta.samples * of_type / profiles.rows.len().max(1) as u64;
        let reading = samples * SAMPLE_BYTES + meta.nodes * NODE_BYTES;
        let reading = Reservation::new(&self.scope.memory, reading as usize)?;
        let rows = self.weights[block].iter().map(|weight| *weight != 0).collect();
        let wanted = SampleRequest { profiles, rows, labels: false };
        let (blocks, symbols) = (&self.scope.store.blocks, &self.scope.catalog.symbols);
        let tree = blocks.function_tree(meta, &self.type_name, &wanted, symbols).await?;
        let memory = self.scope.memory.clone();
        let piece = blocking(move || self.piece(tree, &self.weights[block])).await;
        drop(reading);
        Reservation::new(&memory, piece.memory_bytes()).map(|held| (piece, held))
    }
}

/// With one column.
pub(crate) fn add_up(pieces: &[Piece]) -> FunctionTree {
    combine(&Vec::from_iter(pieces.iter().map(|piece| piece.as_source(0))), 1)
}
