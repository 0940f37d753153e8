//! Makes every `sum` right, or an error that gives the query to use instead.
//!
//! DataFusion's sum of integers wraps in silence, so it is taken in 128 bits. And a sum of `value`
//! or `total` gets companions, such as the least and the greatest `type` in its group. A filter above
//! them fails the statement if a group has mixed types, or two snapshots of one instance.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray};
use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::functions::string::expr_fn::concat;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::expr::WindowFunctionDefinition;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::{
    Aggregate, AggregateUDF, ColumnarValue, ExprSchemable, LogicalPlan, LogicalPlanBuilder,
    ScalarUDF, Volatility, Window, create_udf,
};
use datafusion::prelude::{Expr, cast, ident, lit, try_cast, when};
use flamelake_api::QueryError;
use flamelake_model::Kind;
use flamelake_render::Overflow;

use super::conditions;
use super::lineage::{self, Provenance, is_hourly_table, is_stored_table};
use super::pruning;
use crate::Scope;
use crate::error::datafusion_error;
use crate::plan::columns::PROFILE_COLUMNS;

/// Fails with the first message that it is given, and is otherwise true.
pub fn refusal() -> ScalarUDF {
    let refuse = |arguments: &[ColumnarValue]| {
        let messages = ColumnarValue::values_to_arrays(arguments)?.remove(0);
        match messages.as_string::<i32>().iter().flatten().next() {
            Some(message) => Err(datafusion_error(QueryError::Invalid(message.to_owned()))),
            None => {
                Ok(ColumnarValue::Array(Arc::new(BooleanArray::from(vec![true; messages.len()]))))
            }
        }
    };
    create_udf(
        "flamelake_refuse",
        vec![DataType::Utf8],
        DataType::Boolean,
        Volatility::Immutable,
        Arc::new(refuse),
    )
}

/// What a statement's sums could mix, going by the catalog. Mostly nothing, and then checks are spared.
#[derive(Default, Clone, Copy)]
struct Risks {
    types: bool,
    units_of_a_type: bool,
    snapshots: bool,
    /// It reads `functions`, whose snapshots are hours' averages.
    is_hourly: bool,
}

impl Risks {
    /// Only an optimised plan has its conditions in its scans.
    async fn of(optimised: &LogicalPlan, session: &SessionState, scope: &Scope) -> Result<Self> {
        let mut scans = Vec::new();
        optimised.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node
                && is_stored_table(scan)
            {
                let is_usable = |filter: &&Expr| {
                    conditions::reads_only(filter, |name| PROFILE_COLUMNS.contains(&name))
                };
                scans.push((
                    is_hourly_table(scan),
                    unnormalize_cols(scan.filters.iter().filter(is_usable).cloned()),
                ));
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        let (mut measures, mut is_hourly) = (BTreeSet::new(), false);
        for (has_hours, filters) in scans {
            let listing = pruning::listing(session, scope, &filters).await?;
            let possible =
                if has_hours { pruning::possible_hours } else { pruning::possible_types };
            let types = possible(session, &listing, &filters)?.into_iter().map(|entry| entry.of);
            measures.extend(
                types
                    .filter(|of| of.profiles > 0)
                    .map(|of| (of.name.clone(), of.unit.clone(), of.kind)),
            );
            is_hourly |= has_hours;
        }
        let names: BTreeSet<_> = measures.iter().map(|(name, ..)| name).collect();
        Ok(Self {
            types: names.len() > 1,
            units_of_a_type: measures.len() > names.len(),
            snapshots: measures.iter().any(|(.., kind)| *kind != Kind::Delta),
            is_hourly,
        })
    }
}

/// `optimised` is what `plan` optimises to. Gives it with its sums checked.
pub async fn checked(
    plan: LogicalPlan,
    optimised: LogicalPlan,
    session: &SessionState,
    scope: &Scope,
) -> Result<LogicalPlan> {
    let mut guard = Guard { risks: Risks::of(&optimised, session, scope).await?, names: 0 };
    let guarded = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Aggregate(aggregate) => guard.aggregate(aggregate),
        LogicalPlan::Window(window) => guard.window(window),
        other => Ok(Transformed::no(other)),
    })?;
    if guarded.transformed { session.optimize(&guarded.data) } else { Ok(optimised) }
}

/// A call's function, its arguments, whether it has `DISTINCT`, and its `FILTER`.
type Parts<'a> =
    (&'a mut Arc<AggregateUDF>, &'a mut Vec<Expr>, &'a mut bool, &'a mut Option<Box<Expr>>);

/// With or without `OVER`.
fn parts(call: &mut Expr) -> Option<Parts<'_>> {
    match call {
        Expr::Alias(alias) => parts(&mut alias.expr),
        Expr::AggregateFunction(own) => Some((
            &mut own.func,
            &mut own.params.args,
            &mut own.params.distinct,
            &mut own.params.filter,
        )),
        Expr::WindowFunction(own) => {
            let (function, params) = (&mut own.fun, &mut own.params);
            let WindowFunctionDefinition::AggregateUDF(function) = function else { return None };
            Some((function, &mut params.args, &mut params.distinct, &mut params.filter))
        }
        _ => None,
    }
}

/// A node's calls, as they are being rewritten.
struct Rewrite {
    input: LogicalPlan,
    calls: Vec<Expr>,
    /// What takes the place of each of the original calls' columns.
    results: Vec<Option<Expr>>,
    /// Each with the condition under which the statement fails.
    refusals: Vec<(Expr, Expr)>,
}

struct Guard {
    risks: Risks,
    /// How many columns have been named.
    names: usize,
}

impl Guard {
    fn aggregate(&mut self, node: Aggregate) -> Result<Transformed<LogicalPlan>> {
        let is_by_type = node
            .group_expr
            .iter()
            .any(|key| matches!(key, Expr::Column(own) if own.name == "type"));
        let rewrite = self.rewrite(&node.input, &node.aggr_expr, is_by_type)?;
        let original = node.schema.clone();
        if rewrite.refusals.is_empty() {
            return Ok(Transformed::no(LogicalPlan::Aggregate(node)));
        }
        let new = Aggregate::try_new(
            rewrite.input.clone().into(),
            node.group_expr,
            rewrite.calls.clone(),
        )?;
        rewrite.finish(LogicalPlan::Aggregate(new), &original)
    }

    fn window(&mut self, node: Window) -> Result<Transformed<LogicalPlan>> {
        let rewrite = self.rewrite(&node.input, &node.window_expr, false)?;
        if rewrite.refusals.is_empty() {
            return Ok(Transformed::no(LogicalPlan::Window(node)));
        }
        let new = Window::try_new(rewrite.calls.clone(), rewrite.input.clone().into())?;
        rewrite.finish(LogicalPlan::Window(new), &node.schema)
    }

    fn rewrite(
        &mut self,
        input: &LogicalPlan,
        calls: &[Expr],
        is_by_type: bool,
    ) -> Result<Rewrite> {
        let results = vec![None; calls.len()];
        let mut rewrite =
            Rewrite { input: input.clone(), calls: calls.to_vec(), results, refusals: Vec::new() };
        // Whoever counts the snapshots means to divide by that.
        let counts_distinct =
            rewrite.calls.iter_mut().filter_map(parts).any(|own| own.0.name() == "count" && *own.2);
        for (at, mut call) in calls.iter().cloned().enumerate() {
            let Some((function, arguments, _, filter)) = parts(&mut call) else { continue };
            let [amount] = &mut arguments[..] else { continue };
            if function.name() != "sum" {
                continue;
            }
            let (original, filter) = (amount.clone(), filter.clone());
            let own_type = original.get_type(input.schema())?;
            if own_type.is_integer() {
                *amount = cast(original.clone(), DataType::Decimal128(38, 0));
                let narrow =
                    if own_type.is_signed_integer() { DataType::Int64 } else { DataType::UInt64 };
                let name = self.name();
                rewrite.calls[at] = call.clone().unalias().alias(&name);
                let overflows = try_cast(ident(&name), narrow.clone())
                    .is_null()
                    .and(ident(&name).is_not_null());
                rewrite.refusals.push((overflows, lit(Overflow.to_string())));
                rewrite.results[at] = Some(cast(ident(name), narrow));
            }
            let risks = Risks {
                types: self.risks.types && !is_by_type,
                snapshots: self.risks.snapshots && !counts_distinct,
                ..self.risks
            };
            if (risks.types || risks.units_of_a_type || risks.snapshots)
                && let Some((input, provenance)) =
                    lineage::trace(&rewrite.input, &original, &mut || self.name())?
            {
                rewrite.input = input;
                let counts = filter
                    .into_iter()
                    .fold(original.not_eq(lit(0)), |counts, more| counts.and(*more));
                self.check(&mut rewrite, &call, counts, provenance, risks)?;
            }
        }
        Ok(rewrite)
    }

    fn name(&mut self) -> String {
        self.names += 1;
        format!("__check_{}", self.names)
    }

    /// `counts` tells the rows that add something to `sum`.
    fn check(
        &mut self,
        rewrite: &mut Rewrite,
        sum: &Expr,
        counts: Expr,
        provenance: Provenance,
        risks: Risks,
    ) -> Result<()> {
        let [type_name, unit, kind, profile_id, service, instance] = provenance;
        let Rewrite { calls, refusals, .. } = rewrite;
        let mut companion =
            |function: Arc<AggregateUDF>, of: Expr, counts: &Expr| -> Result<Expr> {
                let (mut call, name) = (sum.clone().unalias(), self.name());
                if let Some((own, arguments, is_distinct, filter)) = parts(&mut call) {
                    (*is_distinct, *filter) = (function.name() == "count", None);
                    (*own, *arguments) = (function, vec![when(counts.clone(), of).end()?]);
                }
                calls.push(call.alias(&name));
                Ok(ident(name))
            };
        let mut must_agree = Vec::new();
        must_agree.extend(risks.types.then_some(("type", type_name.clone())));
        if risks.units_of_a_type {
            must_agree.extend([("unit", unit), ("kind", kind.clone())]);
        }
        for (column, of) in must_agree {
            let (least, most) =
                (companion(min_udaf(), of.clone(), &counts)?, companion(max_udaf(), of, &counts)?);
            // Waits for locks and other waits are alike.
            let are_waits = |what: &str| {
                least
                    .clone()
                    .eq(lit(format!("block_{what}")))
                    .and(most.clone().eq(lit(format!("mutex_{what}"))))
            };
            let differ =
                least.clone().not_eq(most.clone()).and(!are_waits("delay").or(are_waits("count")));
            let message = vec![
                lit("this sum adds "),
                least.clone(),
                lit(" to "),
                most,
                lit(format!(", which cannot be added. Choose one, as in WHERE {column} = '")),
                least,
                lit(format!("', or GROUP BY {column}")),
            ];
            refusals.push((differ, concat(message)));
        }
        if risks.snapshots {
            let counts = counts.and(kind.not_eq(lit(Kind::Delta.as_str())));
            let snapshots = companion(count_udaf(), profile_id, &counts)?;
            let instances =
                companion(count_udaf(), concat(vec![service, lit(" "), instance]), &counts)?;
            let type_name = companion(min_udaf(), type_name, &counts)?;
            let (what, instead) = match risks.is_hourly {
                true => ("several hours' averages", "time"),
                false => ("one instance's snapshots", "profile_id"),
            };
            let message = vec![
                lit(format!("this sum adds up {what} of ")),
                type_name.clone(),
                lit(", so it grows with their number. Use SELECT function, self FROM top('"),
                type_name.clone(),
                lit("'), or SELECT time, value FROM series('"),
                type_name,
                lit(format!("'), or GROUP BY {instead}")),
            ];
            refusals.push((snapshots.gt(instances), concat(message)));
        }
        Ok(())
    }
}

impl Rewrite {
    /// Puts the check above `node`, and gives it the `original` columns again.
    fn finish(self, node: LogicalPlan, original: &DFSchema) -> Result<Transformed<LogicalPlan>> {
        let mut message = lit(ScalarValue::Utf8(None));
        for (condition, own) in self.refusals.into_iter().rev() {
            message = when(condition, cast(own, DataType::Utf8)).otherwise(message)?;
        }
        let others = std::iter::repeat_n(None, original.fields().len() - self.results.len());
        let restored = |(column, result): (Column, Option<Expr>)| match result {
            Some(result) => result.alias_qualified(column.relation, column.name),
            None => Expr::Column(column),
        };
        let columns = original.columns().into_iter().zip(others.chain(self.results));
        let columns = columns.filter(|(column, _)| column.name != Aggregate::INTERNAL_GROUPING_ID);
        let checked = LogicalPlanBuilder::from(node).filter(refusal().call(vec![message]))?;
        checked.project(columns.map(restored))?.build().map(Transformed::yes)
    }
}
