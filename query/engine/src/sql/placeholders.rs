//! The parameters of a prepared statement: `$1`, `$2`, or a `?` for each in turn.
//!
//! DataFusion binds them once a statement is planned. A table function needs its arguments sooner,
//! so there the values are written into the syntax.

use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::prelude::{Expr, lit};
use datafusion::sql::sqlparser::ast::{self, Query, TableFactor, Value, VisitMut, VisitorMut};
use datafusion::sql::unparser::expr_to_sql;
use flamelake_api::QueryError;

use super::arguments;
use crate::error::query_error;

const MAX_PARAMETERS: usize = 2000;

pub struct Call<'a> {
    values: &'a [ScalarValue],
    /// The highest number seen.
    pub wanted: usize,
    /// How many calls of table functions are open.
    depth: usize,
}

impl<'a> Call<'a> {
    pub fn new(values: &'a [ScalarValue]) -> Self {
        Self { values, wanted: 0, depth: 0 }
    }

    pub fn prepare(&mut self, query: &mut Query) -> Result<(), QueryError> {
        arguments::flatten_named(query);
        query.visit(self).break_value().map_or(Ok(()), Err)
    }

    fn replace(&mut self, name: &str) -> Result<ast::Expr, QueryError> {
        let number = if name == "?" { Some(self.wanted + 1) } else { number(name) };
        let number =
            number.filter(|number| (1..=MAX_PARAMETERS).contains(number)).ok_or_else(|| {
                QueryError::Invalid(format!(
                    "{name} is no parameter: write $1 to ${MAX_PARAMETERS}"
                ))
            })?;
        self.wanted = self.wanted.max(number);
        Ok(match (self.depth, self.values.get(number - 1)) {
            (0, _) => ast::Expr::value(Value::Placeholder(format!("${number}"))),
            (_, Some(value)) => expr_to_sql(&lit(value.clone())).map_err(query_error)?,
            (_, None) => ast::Expr::value(Value::Null),
        })
    }
}

fn number(name: &str) -> Option<usize> {
    name.strip_prefix('$')?.parse().ok()
}

fn is_call(table: &TableFactor) -> bool {
    matches!(table, TableFactor::Table { args: Some(_), .. })
}

impl VisitorMut for Call<'_> {
    type Break = QueryError;

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<QueryError> {
        self.depth += usize::from(is_call(table));
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<QueryError> {
        self.depth -= usize::from(is_call(table));
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expression: &mut ast::Expr) -> ControlFlow<QueryError> {
        if let ast::Expr::Value(value) = expression
            && let Value::Placeholder(name) = &value.value
        {
            match self.replace(name) {
                Ok(replacement) => *expression = replacement,
                Err(error) => return ControlFlow::Break(error),
            }
        }
        ControlFlow::Continue(())
    }
}

/// A parameter has the type that it is cast to, or else that of what it is compared with.
pub fn note_types(expression: &Expr, types: &mut [Option<DataType>]) {
    let _ = expression.apply(|part| {
        let (inner, cast) = match part {
            Expr::Cast(cast) => (&*cast.expr, Some(&cast.field)),
            other => (other, None),
        };
        if let Expr::Placeholder(own) = inner
            && let Some(slot @ None) = number(&own.id).and_then(|number| types.get_mut(number - 1))
        {
            *slot = cast.or(own.field.as_ref()).map(|field| field.data_type().clone());
        }
        Ok(TreeNodeRecursion::Continue)
    });
}
