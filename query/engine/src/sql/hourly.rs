//! The table `functions`: each function's own value and total in each hour, history included.
//!
//! It is read from rollups. An hour that has none yet is rolled up for the statement.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, LazyLock};

use arrow::array::{
    ArrayRef, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions, StringArray,
    StringViewArray, TimestampNanosecondArray, UInt32Array,
};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::{DFSchema, project_schema};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::utils::conjunction;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::prelude::{Expr, lit};
use flamelake_api::QueryError;
use flamelake_core::select::rates::union;
use flamelake_model::time::nanos;
use flamelake_model::tree::ROOT;
use flamelake_model::{Hour, Kind, Labels, NodeId, TimeRange};
use flamelake_render::{NO_STACK, rounded};
use flamelake_store::block::{BlockMeta, Keep, ProfileRow, Table, neighbourhood};
use flamelake_store::blocking;
use flamelake_store::catalog::Listing;
use flamelake_store::rollup::{Figures, FunctionTree, HourRoller, RollupMeta};
use flamelake_store::tables::profiles::map_array;
use flamelake_store::weighing::weights::Weight;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;

use super::conditions::reads_only;
use super::pruning::{self, Entry};
use crate::Scope;
use crate::error::datafusion_error;
use crate::plan::columns::PROFILES;
use crate::plan::reduce::Plan;

/// The columns that are the same for all functions of one hour's group of instances.
const GROUP_COLUMNS: [&str; 6] = ["time", "service", "labels", "type", "kind", "unit"];
const BATCH_ROWS: usize = 8192;
/// Values, for each partition.
const READ_AHEAD_WEIGHT: u32 = 2_000_000;

pub static FUNCTIONS: LazyLock<SchemaRef> = LazyLock::new(|| {
    let shared = |name| PROFILES.field_with_name(name).expect("it is a column of profiles").clone();
    let own = [
        Field::new("function", DataType::Utf8View, false),
        Field::new("self", DataType::Int64, false),
        Field::new("total", DataType::Int64, false),
    ];
    Arc::new(Schema::new(Vec::from_iter(GROUP_COLUMNS.map(shared).into_iter().chain(own))))
});

fn is_on_groups(filter: &Expr) -> bool {
    reads_only(filter, |name| GROUP_COLUMNS.contains(&name))
}

fn is_on_names(filter: &Expr) -> bool {
    reads_only(filter, |name| name == "function")
}

/// Whether the scan tests it itself, once for each group or for each name.
pub fn takes(filter: &Expr) -> bool {
    is_on_groups(filter) || is_on_names(filter)
}

/// Some types of a rollup, or of an hour that is still to be rolled up.
#[derive(Clone)]
enum Work {
    Stored(Arc<RollupMeta>, String),
    /// With `only_imports`, a rollup has the hour's other profiles.
    Unrolled {
        service: String,
        hour: Hour,
        blocks: Vec<Arc<BlockMeta>>,
        only_imports: bool,
    },
}

impl Work {
    fn weight(&self) -> u32 {
        let weight = match self {
            Self::Stored(meta, name) => {
                meta.file(Table::Functions, name).and_then(|file| file.weight).unwrap_or(0)
            }
            Self::Unrolled { blocks, .. } => blocks.iter().map(|block| block.weight()).sum(),
        };
        weight.min(READ_AHEAD_WEIGHT.into()) as u32
    }
}

struct Scan {
    scope: Scope,
    schema: SchemaRef,
    on_groups: Arc<dyn PhysicalExpr>,
    on_names: Arc<dyn PhysicalExpr>,
}

struct Partition {
    scan: Arc<Scan>,
    work: Vec<Work>,
}

/// No IO. `possible` are the entries that may meet the statement's conditions.
fn work(listing: &Listing, possible: &[Entry<'_>]) -> Vec<Work> {
    let (mut work, mut unrolled) = (Vec::new(), BTreeMap::new());
    let mut seen = BTreeSet::new();
    for entry in possible {
        if let Some(rollup) = entry.rollup.filter(|rollup| seen.insert((rollup.id, &entry.of.name)))
        {
            work.push(Work::Stored(rollup.clone(), entry.of.name.clone()));
        }
        if let Some(block) = entry.block {
            let is_rolled =
                listing.rollups().any(|one| one.service == entry.service && one.has(block.hour()));
            if !is_rolled || block.keep == Keep::Import {
                unrolled.insert((entry.service, block.hour()), is_rolled);
            }
        }
    }
    for ((service, hour), only_imports) in unrolled {
        let is_near = |block: &&Arc<BlockMeta>| {
            block.has_service(service) && block.overlaps(neighbourhood(hour.range(), block.hold()))
        };
        work.push(Work::Unrolled {
            service: service.to_owned(),
            hour,
            blocks: listing.blocks().filter(is_near).cloned().collect(),
            only_imports,
        });
    }
    work
}

pub async fn scan(
    session: &dyn Session,
    scope: &Scope,
    projection: Option<&Vec<usize>>,
    filters: &[Expr],
) -> Result<Plan> {
    let (on_groups, on_names): (Vec<Expr>, Vec<Expr>) =
        filters.iter().cloned().partition(is_on_groups);
    let listing = pruning::listing(session, scope, &on_groups).await?;
    let work = work(&listing, &pruning::possible_hours(session, &listing, &on_groups)?);
    let test = |filters: Vec<Expr>, columns: std::ops::Range<usize>| {
        let schema = DFSchema::try_from(FUNCTIONS.project(&Vec::from_iter(columns))?)?;
        session.create_physical_expr(conjunction(filters).unwrap_or(lit(true)), &schema)
    };
    let (schema, names) = (project_schema(&FUNCTIONS, projection)?, GROUP_COLUMNS.len());
    let (on_groups, on_names) = (test(on_groups, 0..names)?, test(on_names, names..names + 1)?);
    let scan = Arc::new(Scan { scope: scope.clone(), schema: schema.clone(), on_groups, on_names });

    let count = work.len().clamp(1, scope.partitions.max(1));
    let partition = |first: usize| -> Arc<dyn PartitionStream> {
        Arc::new(Partition {
            scan: scan.clone(),
            work: work.iter().skip(first).step_by(count).cloned().collect(),
        })
    };
    let partitions = (0..count).map(partition).collect();
    Ok(Arc::new(StreamingTableExec::try_new(schema, partitions, None, [], false, None)?))
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "functions: parts={}", self.work.len())
    }
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.scan.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let scan = self.scan.clone();
        let at_once = if scan.scope.store.objects.is_bucket() { 16 } else { 2 };
        // Large tables are read one by one, so that few wait in memory.
        let ahead = Arc::new(Semaphore::new(READ_AHEAD_WEIGHT as usize));
        let read = move |work: Work| {
            let (scan, turn) = (scan.clone(), ahead.clone().acquire_many_owned(work.weight()));
            async move {
                let turn = turn.await;
                Ok::<_, DataFusionError>((scan.read(work).await?, turn))
            }
        };
        let reads = stream::iter(self.work.clone()).map(read);
        let tables = reads.buffer_unordered(at_once).map_ok(|(all, turn)| {
            let held = std::iter::once(turn).filter_map(|_turn| None);
            stream::iter(all.into_iter().flatten().chain(held))
        });
        Box::pin(RecordBatchStreamAdapter::new(self.scan.schema.clone(), tables.try_flatten()))
    }
}

impl Scan {
    async fn read(self: Arc<Self>, work: Work) -> Result<Vec<Rows>> {
        let (store, mut tables) = (&self.scope.store, Vec::new());
        match work {
            Work::Stored(meta, name) => {
                let figures = store.rollups.figures(&meta, &name);
                let functions = store.rollups.tree(&meta, Table::Functions, &name);
                let (figures, functions) =
                    futures::try_join!(figures, functions).map_err(datafusion_error)?;
                let hours = figures.groups.iter().map(|group| group.span.start().hour());
                tables.push((Vec::from_iter(hours.map(|hour| meta.has(hour))), figures, functions));
            }
            Work::Unrolled { service, hour, blocks, only_imports } => {
                let counts =
                    |row: &ProfileRow| !only_imports || Keep::of(&row.header) == Keep::Import;
                let mut roller =
                    HourRoller::new(store, &service, &self.scope.catalog.symbols, self.scope.now);
                for rollup in roller
                    .roll_up(hour, blocks, &counts)
                    .await
                    .map_err(datafusion_error)?
                    .into_values()
                {
                    tables.push((
                        vec![true; rollup.figures.groups.len()],
                        rollup.figures,
                        rollup.functions,
                    ));
                }
            }
        }
        let rows = move |(counts, figures, table): (Vec<bool>, Arc<Figures>, _)| {
            self.rows(counts, &figures, table)
        };
        blocking(move || tables.into_iter().map(rows).collect()).await
    }

    fn rows(
        &self,
        mut is_wanted: Vec<bool>,
        figures: &Figures,
        table: Arc<FunctionTree>,
    ) -> Result<Rows> {
        let verdicts =
            |test: &Arc<dyn PhysicalExpr>, batch: &RecordBatch| -> Result<BooleanArray> {
                Ok(as_boolean_array(&test.evaluate(batch)?.into_array(batch.num_rows())?)?.clone())
            };
        let (groups, factors) = groups_of(figures)?;
        for (is_wanted, verdict) in is_wanted.iter_mut().zip(&verdicts(&self.on_groups, &groups)?) {
            *is_wanted &= verdict == Some(true);
        }
        let name = |node| {
            if node == ROOT {
                NO_STACK
            } else {
                table.functions()[table.node(node).function].name()
            }
        };
        let names =
            StringViewArray::from_iter_values(NodeId::each(0..table.node_count()).map(name));
        let batch =
            RecordBatch::try_from_iter([("function", Arc::new(names.clone()) as ArrayRef)])?;
        let verdicts = verdicts(&self.on_names, &batch)?;
        let nodes = NodeId::enumerate(&verdicts).filter(|(_, verdict)| *verdict == Some(true));
        let nodes = Vec::from_iter(nodes.map(|(node, _)| node)).into_iter();
        Ok(Rows { schema: self.schema.clone(), table, groups, factors, is_wanted, names, nodes })
    }
}

/// Each group's [`GROUP_COLUMNS`], and what its values are multiplied and divided by.
fn groups_of(figures: &Figures) -> Result<(RecordBatch, Vec<(i128, i128)>)> {
    let mut members: Vec<Option<(&ProfileRow, Labels)>> = vec![None; figures.groups.len()];
    let mut lives: BTreeMap<Hour, Vec<TimeRange>> = BTreeMap::new();
    for figure in &figures.rows {
        let row = &figures.streams[figure.stream as usize].row;
        let own = &row.header.origin.labels;
        let (_, shared) = members[figure.group as usize].get_or_insert_with(|| (row, own.clone()));
        shared.retain(|name, value| own.get(name) == Some(value));
        if row.measure.kind == Kind::Gauge {
            lives.entry(figure.hour).or_default().extend(&figure.lives);
        }
    }
    let members: Option<Vec<_>> = members.into_iter().collect();
    let members = members
        .ok_or_else(|| datafusion_error(QueryError::internal("a rollup has an empty group")))?;
    let mut factors = Vec::new();
    for (group, (row, _)) in figures.groups.iter().zip(&members) {
        // A gauge's groups add up to the service's average.
        let lives =
            lives.get_mut(&group.span.start().hour()).filter(|_| row.measure.kind == Kind::Gauge);
        let divisor = i128::from(lives.map_or(Weight::ONE.0, |lives| nanos(union(lives)).max(1)));
        factors.push(if group.weight % divisor == 0 {
            (group.weight / divisor, 1)
        } else {
            (group.weight, divisor)
        });
    }
    let text = |of: fn(&ProfileRow) -> &str| -> ArrayRef {
        Arc::new(StringArray::from_iter_values(members.iter().map(|(row, _)| of(row))))
    };
    let times = TimestampNanosecondArray::from_iter_values(
        figures.groups.iter().map(|group| group.span.start().0),
    );
    let columns = vec![
        Arc::new(times.with_timezone("UTC")) as ArrayRef,
        text(|row| &row.header.origin.service),
        Arc::new(map_array(members.iter().map(|(_, labels)| labels))?),
        text(|row| &row.measure.name),
        // Counters are stored as their increases.
        text(|row| {
            if row.measure.kind == Kind::Gauge { Kind::Gauge } else { Kind::Delta }.as_str()
        }),
        text(|row| &row.measure.unit),
    ];
    let schema = FUNCTIONS.project(&Vec::from_iter(0..GROUP_COLUMNS.len()))?;
    Ok((RecordBatch::try_new(Arc::new(schema), columns)?, factors))
}

/// One stored table's batches, each made when it is wanted.
struct Rows {
    schema: SchemaRef,
    table: Arc<FunctionTree>,
    /// These three have an entry for each group.
    groups: RecordBatch,
    factors: Vec<(i128, i128)>,
    is_wanted: Vec<bool>,
    /// For each node.
    names: StringViewArray,
    nodes: std::vec::IntoIter<NodeId>,
}

impl Rows {
    fn batch(&mut self) -> Result<RecordBatch> {
        let (mut nodes, mut groups, mut values) =
            (Vec::new(), Vec::new(), [Vec::new(), Vec::new()]);
        while nodes.len() < BATCH_ROWS
            && let Some(node) = self.nodes.next()
        {
            let first = nodes.len();
            for (column, value) in self.table.own_values(node) {
                let group = column / 2;
                if !self.is_wanted[group as usize] {
                    continue;
                }
                if nodes.len() == first || groups.last() != Some(&group) {
                    nodes.push(node.0);
                    groups.push(group);
                    values.iter_mut().for_each(|values| values.push(0));
                }
                let (factor, divisor) = self.factors[group as usize];
                // As a rule it fits in 64 bits and needs no division, which is much faster.
                let narrow = i64::try_from(value).ok().zip(i64::try_from(factor).ok());
                let product = narrow
                    .filter(|_| divisor == 1)
                    .and_then(|(value, factor)| value.checked_mul(factor));
                values[column as usize % 2][nodes.len() - 1] = match product {
                    Some(product) => product,
                    None => {
                        rounded(value.saturating_mul(factor), divisor).map_err(datafusion_error)?
                    }
                };
            }
        }
        let (nodes, groups) = (UInt32Array::from(nodes), UInt32Array::from(groups));
        let [own, totals] = values.map(|values| Arc::new(Int64Array::from(values)) as ArrayRef);
        let column = |field: &Arc<Field>| match field.name().as_str() {
            "self" => Ok(own.clone()),
            "total" => Ok(totals.clone()),
            "function" => take(&self.names, &nodes, None),
            name => take(&self.groups[name], &groups, None),
        };
        let columns = self.schema.fields().iter().map(column).collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(nodes.len()));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?)
    }
}

impl Iterator for Rows {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        (self.nodes.len() > 0).then(|| self.batch())
    }
}
