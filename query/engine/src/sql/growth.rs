//! Which statements may go to the workers. No IO.
//!
//! A worker serves many queries in one process, and cannot stop one that runs away. So it gets only
//! plans whose memory DataFusion counts: none that can make a value much larger than its inputs.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{LogicalPlan, Operator};
use datafusion::prelude::Expr;

/// They give a number, a truth value or a part of an argument.
const BOUNDED_FUNCTIONS: [&str; 41] = [
    "abs",
    "array_element",
    "array_has",
    "array_has_all",
    "array_has_any",
    "array_length",
    "array_position",
    "array_slice",
    "btrim",
    "cardinality",
    "ceil",
    "character_length",
    "coalesce",
    "contains",
    "date_bin",
    "date_part",
    "date_trunc",
    "ends_with",
    "floor",
    "from_unixtime",
    "get_field",
    "greatest",
    "least",
    "left",
    "ln",
    "log",
    "lower",
    "ltrim",
    "map_extract",
    "nullif",
    "power",
    "regexp_like",
    "right",
    "round",
    "rtrim",
    "split_part",
    "sqrt",
    "starts_with",
    "strpos",
    "substr",
    "upper",
];
/// The others gather their whole input in one value.
const BOUNDED_AGGREGATES: [&str; 14] = [
    "approx_distinct",
    "approx_median",
    "approx_percentile_cont",
    "avg",
    "bool_and",
    "bool_or",
    "count",
    "first_value",
    "last_value",
    "max",
    "min",
    "stddev",
    "sum",
    "var",
];

pub fn is_bounded(plan: &LogicalPlan) -> bool {
    let walk = plan.apply_with_subqueries(|node| {
        let mut bounded = is_bounded_operator(node);
        for expression in node.expressions() {
            bounded &= !expression.exists(|part| Ok(may_grow(part)))?;
        }
        Ok(if bounded { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
    });
    matches!(walk, Ok(TreeNodeRecursion::Continue))
}

fn is_bounded_operator(node: &LogicalPlan) -> bool {
    match node {
        LogicalPlan::Window(_) | LogicalPlan::RecursiveQuery(_) => false,
        // Without keys, each row meets every other.
        LogicalPlan::Join(join) => !join.on.is_empty() || join.right.max_rows() == Some(1),
        _ => true,
    }
}

fn may_grow(expression: &Expr) -> bool {
    match expression {
        Expr::ScalarFunction(call) => !BOUNDED_FUNCTIONS.contains(&call.name()),
        Expr::AggregateFunction(call) => !BOUNDED_AGGREGATES.contains(&call.func.name()),
        Expr::BinaryExpr(binary) => binary.op == Operator::StringConcat,
        Expr::Cast(cast) => is_padded(cast.field.data_type()),
        Expr::TryCast(cast) => is_padded(cast.field.data_type()),
        // It is repeated for each row.
        Expr::Literal(value, _) => value.size() > super::MAX_SQL_BYTES,
        Expr::HigherOrderFunction(_) => true,
        _ => false,
    }
}

fn is_padded(data_type: &DataType) -> bool {
    matches!(data_type, DataType::FixedSizeList(..) | DataType::FixedSizeBinary(_))
}
