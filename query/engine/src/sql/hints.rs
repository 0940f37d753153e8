//! Says what to write, for the mistakes that a first statement makes.

use std::ops::ControlFlow;

use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Query, visit_expressions};
use flamelake_api::QueryError;
use flamelake_store::catalog::State;

use super::views::View;
use crate::error::query_error;

/// For an error in planning.
pub fn explain(error: DataFusionError, catalog: &State) -> QueryError {
    if let DataFusionError::SchemaError(problem, _) = error.find_root()
        && let SchemaError::FieldNotFound { field, .. } = &**problem
    {
        let name = &field.name;
        let names = || catalog.holdings().values().map(|own| &own.names);
        let on_instances = names().any(|own| own.labels.contains(name));
        if on_instances || names().any(|own| own.sample_labels.contains(name)) {
            let map = if on_instances { "labels" } else { "sample_labels" };
            let quoted = name.replace('\'', "''");
            return QueryError::Invalid(format!(
                "{name} is a label, not a column; write {map}['{quoted}']"
            ));
        }
    }
    match query_error(error) {
        QueryError::Invalid(message)
            if message.starts_with("table ") && message.ends_with("not found") =>
        {
            let functions = View::ALL.map(|view| format!("{}()", view.name())).join(", ");
            QueryError::Invalid(format!(
                "{message}; there are samples, profiles, functions, {functions}"
            ))
        }
        other => other,
    }
}

/// Postgres's operators for JSON, which people try on the maps of labels.
pub fn check_arrows(query: &Query) -> Result<(), QueryError> {
    let found = visit_expressions(query, |expression| match expression {
        Expr::BinaryOp { left, op: BinaryOperator::Arrow | BinaryOperator::LongArrow, right }
            if left.to_string().ends_with("labels") =>
        {
            ControlFlow::Break(format!("{left} is a map, not JSON; write {left}[{right}]"))
        }
        _ => ControlFlow::Continue(()),
    });
    found.break_value().map_or(Ok(()), |hint| Err(QueryError::Invalid(hint)))
}
