//! The plans behind tables of functions, which as a rule need no merged tree.

use std::sync::Arc;

use flamelake_api::QueryError;
use flamelake_api::query::{DiffQuery, Granularity, Per, TreeQuery};
use flamelake_core::costs::{self, PartCosts};
use flamelake_core::select::history::Reading;
use flamelake_core::select::rolled::{RolledPart, Wanted};
use flamelake_render::{CostComparison, Costs, Merged};
use flamelake_store::block::Table;
use flamelake_store::blocking;
use futures::TryStreamExt;

use super::reduce::{Inputs, Plan, split, start};
use super::rollups::{RollupReader, read_table, side_by_side};
use super::source::{Source, lost_input};
use super::trees::{TreePlan, sides};
use super::walk::RollupScan;
use crate::Scope;

/// The table of rollups that has the query's costs as they are.
fn stored_table(TreeQuery { filter, shape, .. }: &TreeQuery) -> Option<Table> {
    match shape.granularity {
        _ if !filter.is_empty() || !shape.hide.is_empty() => None,
        Granularity::Function => Some(Table::Functions),
        Granularity::Line if !shape.fold_recursion => Some(Table::Lines),
        _ => None,
    }
}

async fn source(scope: &Scope, query: TreeQuery) -> Result<Source, QueryError> {
    match stored_table(&query) {
        Some(Table::Lines) => Source::new(scope, &query, Wanted::Lines).await,
        Some(_) => Source::new(scope, &query, Wanted::Functions).await,
        None => Source::of_stacks(scope, &query).await,
    }
}

/// Of the stacks as they are, however its query turns them.
pub struct CostsPlan {
    source: Arc<Source>,
    /// The parts that are read from a stored table, each with its groups' weights.
    tables: Vec<(RolledPart, Table, Vec<i128>)>,
    /// The other parts, and the blocks that are read by function.
    scan: Arc<RollupScan>,
}

impl CostsPlan {
    pub async fn new(scope: &Scope, query: &TreeQuery) -> Result<Self, QueryError> {
        Ok(Self::of_source(Arc::new(source(scope, query.clone()).await?)))
    }

    pub fn of_source(source: Arc<Source>) -> Self {
        let (mut reader, mut tables) = (RollupReader::clone(&source.reader), Vec::new());
        for part in std::mem::take(&mut reader.rolled) {
            let (table, type_name) = (stored_table(&source.query), &source.view.summary.type_name);
            let sums = part
                .sum_weights(type_name, reader.common)
                .filter(|_| table == Some(Table::Functions));
            let sums = sums.map(|weights| (Table::FunctionSums, weights));
            match sums.or_else(|| table.zip(part.group_weights(reader.common))) {
                Some((table, weights)) => tables.push((part, table, weights)),
                None => reader.rolled.push(part),
            }
        }
        Self { source, tables, scan: RollupScan::new(Arc::new(reader)) }
    }

    /// The plans whose outputs [`Self::finish`] takes.
    pub fn inputs(&self) -> Vec<Plan> {
        let samples = self.source.samples.iter().flat_map(|own| own.inputs());
        samples.chain([self.scan.plan()]).collect()
    }

    async fn read_tables(&self) -> Result<Vec<PartCosts>, QueryError> {
        let read = |(part, table, weights): (RolledPart, Table, Vec<i128>)| {
            let source = self.source.clone();
            async move {
                let (stored, _held) =
                    read_table(&source.scope, &part, table, &source.view.summary.type_name).await?;
                Ok(blocking(move || PartCosts::of_table(&stored, &weights, table == Table::Lines))
                    .await)
            }
        };
        let reads = self.tables.iter().cloned().map(read).collect();
        side_by_side(reads, self.source.scope.parallel_rollups()).try_collect().await
    }

    pub async fn finish(&self, mut inputs: Inputs) -> Result<Costs, QueryError> {
        let Source { scope, view, reader, samples, .. } = &*self.source;
        let pieces = self.scan.pieces.receive(inputs.pop().ok_or_else(lost_input)?);
        let of_samples = async {
            let Some(samples) = samples else { return Ok(None) };
            let merged = view.describe(samples.tree(inputs).await?)?;
            let is_signed = merged.tree.values.iter().any(|value| *value < 0);
            Ok(Some((blocking(move || Merged::costs(&merged)).await, is_signed)))
        };
        let (pieces, mut parts, of_samples) =
            futures::try_join!(pieces, self.read_tables(), of_samples)?;
        let mut is_signed = pieces.iter().any(|piece| piece.is_signed())
            || reader.rolled.iter().flat_map(RolledPart::slices).any(|(_, slice)| slice.is_signed);
        match of_samples {
            Some((costs, _)) if reader.rolled.is_empty() => return Ok(costs),
            Some((costs, has_negative)) => {
                is_signed |= has_negative;
                parts.push(PartCosts::of_costs(costs));
            }
            None => {}
        }
        // Values may cancel out, and shares are of their sizes once they have. History has its exact
        // values only by function.
        if is_signed && !view.has_history() {
            let plan = TreePlan::new(scope, &self.source.query.unturned()).await?;
            let merged = plan.finish(start(plan.inputs(), &scope.task)?).await?;
            return Ok(blocking(move || merged.costs()).await);
        }

        let of_piece = |piece| {
            let source = self.source.clone();
            async move { Ok(blocking(move || PartCosts::of_piece(&piece, &source.query.shape)).await) }
        };
        let each =
            side_by_side(pieces.into_iter().map(of_piece).collect(), scope.parallel_blocks());
        parts.extend(each.try_collect::<Vec<_>>().await?);
        let (frames, costs) = blocking(move || costs::add_up(&parts)).await;
        let total = costs.iter().map(|cost| cost.own).fold(0, i128::saturating_add);
        let size = costs.iter().map(|cost| cost.own.unsigned_abs()).fold(0, u128::saturating_add);
        let reading = if stored_table(&self.source.query).is_some() {
            Reading::NoStacks
        } else {
            Reading::Functions
        };
        let summary = view.summary_with(total, size == 0, reading)?;
        Ok(Costs { frames, costs, size, divisor: view.divisor, summary })
    }
}

pub struct CostDiffPlan {
    /// The baseline first.
    sides: [CostsPlan; 2],
    absolute: bool,
    per: Per,
}

impl CostDiffPlan {
    pub async fn new(scope: &Scope, query: &DiffQuery) -> Result<Self, QueryError> {
        Ok(Self::of_sources(sides(query, |side| source(scope, side)).await?, query))
    }

    pub fn of_sources(sources: [Arc<Source>; 2], query: &DiffQuery) -> Self {
        Self { sides: sources.map(CostsPlan::of_source), absolute: query.absolute, per: query.per }
    }

    /// The plans whose outputs [`Self::finish`] takes.
    pub fn inputs(&self) -> Vec<Plan> {
        self.sides.iter().flat_map(CostsPlan::inputs).collect()
    }

    pub async fn finish(&self, inputs: Inputs) -> Result<CostComparison, QueryError> {
        let inputs = split(inputs, self.sides.iter().map(|side| side.inputs().len()));
        let ([before, after], [base, current]) =
            (inputs.try_into().map_err(|_| lost_input())?, &self.sides);
        let (base, current) = futures::try_join!(base.finish(before), current.finish(after))?;
        Ok(CostComparison::new(base, current, self.absolute, self.per))
    }
}
