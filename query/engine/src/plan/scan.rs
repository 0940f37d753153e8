//! The one scan of samples.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use flamelake_api::QueryError;
use flamelake_model::tree::ROOT;
use flamelake_store::Store;
use flamelake_store::block::{BlockMeta, RowId, SampleRow, Samples, Table};
use flamelake_store::symbols::SymbolSet;
use flamelake_store::tables::profiles;
use flamelake_store::tables::samples::SampleRequest;
use flamelake_store::weighing::weights::Weight;
use flamelake_store::weighing::{LoadedBlocks, RowAddress};
use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::columns::{BlockColumns, LABEL_SETS, Names, needs_labels, needs_profiles, needs_tree};
use crate::Scope;
use crate::error::{datafusion_error, query_error};
use crate::sample_filter::SampleFilter;

/// With the weight of each row that is wanted.
pub type WeightedBlock<'a> = (&'a Arc<BlockMeta>, Vec<Option<Weight>>);

/// Emits one block's samples after another, never mixed within a partition.
#[derive(Clone)]
pub struct SampleScanExec {
    store: Arc<Store>,
    symbols: SymbolSet,
    loaded: Arc<LoadedBlocks>,
    /// Per partition, its blocks and their wanted rows.
    partitions: Arc<Vec<Vec<(u32, SampleRequest)>>>,
    /// Per block, for each row of its `profiles`. Empty when values are wanted as they were observed.
    weights: Arc<[Arc<[Weight]>]>,
    filter: Arc<SampleFilter>,
    properties: Arc<PlanProperties>,
}

impl SampleScanExec {
    /// `schema` is made of the columns in [`super::columns`].
    pub fn new(
        scope: &Scope,
        loaded: &LoadedBlocks,
        addresses: impl IntoIterator<Item = RowAddress>,
        filter: SampleFilter,
        schema: SchemaRef,
    ) -> Self {
        let mut rows: Vec<Vec<bool>> =
            loaded.tables.iter().map(|table| vec![false; table.rows.len()]).collect();
        addresses.into_iter().for_each(|address| rows[address.block as usize][address.row] = true);
        let labels = needs_labels(&schema) || filter.reads_labels();
        let blocks =
            (0..).zip(rows).filter(|(_, rows)| rows.contains(&true)).map(|(block, rows)| {
                (
                    block,
                    SampleRequest {
                        profiles: loaded.tables[block as usize].clone(),
                        rows: rows.into(),
                        labels,
                    },
                )
            });
        let mut blocks: Vec<(u32, SampleRequest)> = blocks.collect();

        // Largest first, dealt in turn, so that the partitions finish together.
        blocks.sort_by_key(|(block, _)| std::cmp::Reverse(loaded.blocks[*block as usize].samples));
        let count = blocks.len().clamp(1, scope.partitions.max(1));
        let mut partitions = vec![Vec::new(); count];
        blocks.into_iter().enumerate().for_each(|(at, block)| partitions[at % count].push(block));

        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(count),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self {
            store: scope.store.clone(),
            symbols: scope.catalog.symbols.clone(),
            loaded: Arc::new(loaded.clone()),
            partitions: Arc::new(partitions),
            weights: Arc::default(),
            filter: Arc::new(filter),
            properties: Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative)),
        }
    }

    /// For SQL, whose values are weighted.
    pub fn with_weights(self, weights: impl IntoIterator<Item = Arc<[Weight]>>) -> Self {
        Self { weights: weights.into_iter().collect(), ..self }
    }

    /// What a worker needs to do the same.
    pub fn parts(&self) -> (&SampleFilter, Vec<WeightedBlock<'_>>) {
        let part = |(block, wanted): &(u32, SampleRequest)| {
            let own = self.weights.get(*block as usize);
            let weight = |(row, is_wanted): (usize, &bool)| {
                is_wanted.then(|| own.map_or(Weight::ONE, |own| own[row]))
            };
            (
                &self.loaded.blocks[*block as usize],
                wanted.rows.iter().enumerate().map(weight).collect(),
            )
        };
        (&self.filter, self.partitions.iter().flatten().map(part).collect())
    }

    async fn read(
        self,
        block: u32,
        wanted: SampleRequest,
    ) -> Result<impl Stream<Item = Result<RecordBatch, QueryError>>, QueryError> {
        let (meta, schema) = (&self.loaded.blocks[block as usize], self.schema());
        let shared = needs_profiles(&schema)
            .then(|| profiles::batch(&wanted.profiles.rows))
            .transpose()
            .map_err(QueryError::internal)?;
        let weights = self.weights.get(block as usize).cloned().unwrap_or_default();
        let mut source =
            BlockColumns { block, profiles: wanted.profiles.clone(), shared, weights, names: None };
        let (mut named, mut kept_nodes) = (None, None);
        // Naming gives the nodes other numbers.
        let is_renumbered =
            schema.index_of("node").is_ok() && !self.symbols.ids_for(meta).is_empty();
        if needs_tree(&schema) || !self.filter.stacks.is_empty() || is_renumbered {
            let tree =
                named.insert(self.store.blocks.tree(meta, &self.symbols).await?).tree.clone();
            kept_nodes = (!self.filter.stacks.is_empty())
                .then(|| self.filter.stacks.kept(tree.frames(), tree.node_count(), tree.edges()));
            source.names = needs_tree(&schema).then(|| Names::new(tree));
        }
        let pieces = self.store.blocks.samples(meta, wanted);
        let batches = pieces.map(move |samples| {
            let mut samples = samples?;
            named.iter().for_each(|named| named.renumber(&mut samples));
            self.filter.apply(&mut samples, kept_nodes.as_deref(), &source.profiles);
            if let Some(condition) = &self.filter.condition {
                keep_meeting(&mut samples, condition, &source).map_err(query_error)?;
            }
            let batches =
                source.batches(&schema, &samples).map_err(|error| query_error(error.into()))?;
            Ok::<_, QueryError>(stream::iter(batches).map(Ok))
        });
        Ok(batches.try_flatten())
    }
}

/// Tests each set of labels once, through a sample that stands for it.
fn keep_meeting(
    samples: &mut Samples,
    condition: &Arc<dyn PhysicalExpr>,
    source: &BlockColumns,
) -> Result<()> {
    let count = samples.label_sets.len();
    let stand_ins =
        (0..count as u32).map(|labels| SampleRow { row: RowId(0), node: ROOT, labels, value: 0 });
    let rows = std::mem::replace(&mut samples.rows, stand_ins.collect());
    let verdicts = condition.evaluate(&source.batch(&LABEL_SETS, samples)?)?.into_array(count)?;
    let meets: Vec<bool> =
        as_boolean_array(&verdicts)?.iter().map(|verdict| verdict == Some(true)).collect();
    samples.rows = rows;
    samples.rows.retain(|sample| meets[sample.labels as usize]);
    Ok(())
}

impl fmt::Debug for SampleScanExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

/// `EXPLAIN` shows what pruning left.
impl DisplayAs for SampleScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let blocks = || self.partitions.iter().flatten();
        let files = blocks().map(|(block, wanted)| {
            let files = self.loaded.blocks[*block as usize].files_of(Table::Samples);
            files.filter(|file| wanted.needs(file)).count()
        });
        let profiles = blocks().map(|(_, wanted)| wanted.rows.iter().filter(|row| **row).count());
        let schema = self.schema();
        let columns: Vec<&str> =
            schema.fields().iter().map(|field| field.name().as_str()).collect();
        write!(
            f,
            "SampleScanExec: blocks={}, files={}, profiles={}, columns=[{}]",
            blocks().count(),
            files.sum::<usize>(),
            profiles.sum::<usize>(),
            columns.join(", "),
        )
    }
}

impl ExecutionPlan for SampleScanExec {
    fn name(&self) -> &str {
        "SampleScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let scan = self.clone();
        let blocks = stream::iter(self.partitions[partition].clone());
        let batches =
            blocks.then(move |(block, wanted)| scan.clone().read(block, wanted)).try_flatten();
        let batches = batches.map_err(datafusion_error).boxed();
        Ok(Box::pin(cooperative(RecordBatchStreamAdapter::new(self.schema(), batches))))
    }
}
