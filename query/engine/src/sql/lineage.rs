//! Follows an amount down a plan to the stored value that it is made from, and brings up the columns
//! that say what that value measures.

use arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::functions::string::expr_fn::concat;
use datafusion::logical_expr::{LogicalPlan, Projection, TableScan};
use datafusion::prelude::{Expr, cast, ident, lit};

use super::tables::Table;

const AMOUNTS: [&str; 6] =
    ["self", "value", "observed_value", "total", "observed_total", "truncated_total"];
const PROVENANCE: [&str; 6] = ["type", "unit", "kind", "profile_id", "service", "instance"];

/// The columns of [`PROVENANCE`], by the names that they have at some point of a plan.
pub type Provenance = [Expr; 6];

pub fn is_stored_table(scan: &TableScan) -> bool {
    Table::ALL.iter().any(|table| table.columns() == scan.source.schema())
}

pub fn is_hourly_table(scan: &TableScan) -> bool {
    scan.source.schema() == Table::Functions.columns()
}

/// The columns whose values make up the expression's, and not those that it only tests.
fn amounts_in(expression: &Expr) -> Vec<&Column> {
    let parts: Vec<&Expr> = match expression {
        Expr::Column(column) => return vec![column],
        Expr::Alias(alias) => vec![&alias.expr],
        Expr::Cast(cast) => vec![&cast.expr],
        Expr::TryCast(cast) => vec![&cast.expr],
        Expr::Negative(inner) => vec![inner],
        Expr::BinaryExpr(both) if both.op.is_numerical_operators() => vec![&both.left, &both.right],
        Expr::ScalarFunction(call) => call.args.iter().collect(),
        Expr::Case(case) => case
            .when_then_expr
            .iter()
            .map(|(_, then)| then)
            .chain(&case.else_expr)
            .map(AsRef::as_ref)
            .collect(),
        _ => Vec::new(),
    };
    parts.into_iter().flat_map(amounts_in).collect()
}

/// `plan` with the provenance of `amount`, which is an expression of its columns. `None` if that is
/// not a stored value, or has been added up on the way. `name` gives names that no column has.
pub fn trace(
    plan: &LogicalPlan,
    amount: &Expr,
    name: &mut dyn FnMut() -> String,
) -> Result<Option<(LogicalPlan, Provenance)>> {
    for column in amounts_in(amount) {
        if let Some(at) = plan.schema().maybe_index_of_column(column)
            && let Some(traced) = trace_column(plan, at, name)?
        {
            return Ok(Some(traced));
        }
    }
    Ok(None)
}

fn trace_column(
    plan: &LogicalPlan,
    at: usize,
    name: &mut dyn FnMut() -> String,
) -> Result<Option<(LogicalPlan, Provenance)>> {
    let column = Column::from(plan.schema().qualified_field(at));
    let beside = |name: &str| Expr::Column(Column::new(column.relation.clone(), name));
    match plan {
        // A service's hour stands for a profile, and the service for its instance.
        LogicalPlan::TableScan(scan)
            if is_hourly_table(scan) && AMOUNTS.contains(&column.name()) =>
        {
            let hour = concat(vec![beside("service"), cast(beside("time"), DataType::Utf8)]);
            let provenance =
                [beside("type"), beside("unit"), beside("kind"), hour, beside("service"), lit("")];
            let (names, own) =
                (PROVENANCE.map(|_| name()), plan.schema().columns().into_iter().map(Expr::Column));
            let added = provenance.into_iter().zip(&names).map(|(own, name)| own.alias(name));
            let wider = Projection::try_new(own.chain(added).collect(), plan.clone().into())?;
            Ok(Some((LogicalPlan::Projection(wider), names.map(ident))))
        }
        LogicalPlan::TableScan(scan)
            if is_stored_table(scan) && AMOUNTS.contains(&column.name()) =>
        {
            Ok(Some((plan.clone(), PROVENANCE.map(beside))))
        }
        LogicalPlan::Projection(Projection { expr, input, .. }) => {
            let Some((input, provenance)) = trace(input, &expr[at], name)? else { return Ok(None) };
            let names = PROVENANCE.map(|_| name());
            let added = provenance.into_iter().zip(&names).map(|(own, name)| own.alias(name));
            let wider =
                Projection::try_new(expr.iter().cloned().chain(added).collect(), input.into())?;
            Ok(Some((LogicalPlan::Projection(wider), names.map(ident))))
        }
        LogicalPlan::SubqueryAlias(alias) => {
            let Some((input, provenance)) = trace_column(&alias.input, at, name)? else {
                return Ok(None);
            };
            let renamed = provenance
                .map(|own| own.try_as_col().map_or(own.clone(), |own| beside(own.name())));
            Ok(Some((with_input(plan, 0, input)?, renamed)))
        }
        LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Join(_)
        | LogicalPlan::Unnest(_)
        | LogicalPlan::Window(_) => {
            for (position, input) in plan.inputs().into_iter().enumerate() {
                if let Some((input, provenance)) =
                    trace(input, &Expr::Column(column.clone()), name)?
                {
                    return Ok(Some((with_input(plan, position, input)?, provenance)));
                }
            }
            Ok(None)
        }
        _ => Ok(None),
    }
}

fn with_input(plan: &LogicalPlan, position: usize, input: LogicalPlan) -> Result<LogicalPlan> {
    let mut replacements = std::iter::repeat_n(None, position).chain([Some(input)]);
    let replace =
        |old| Ok(replacements.next().flatten().map_or(Transformed::no(old), Transformed::yes));
    plan.clone().map_children(replace)?.data.recompute_schema()
}
