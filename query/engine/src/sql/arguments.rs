//! The arguments of table functions: some by position, then any by name, as in `focus => 'gc'`.
//!
//! DataFusion plans only positional ones. So each named one becomes two, a marked name and its
//! value, and they are paired again here.

use std::convert::Infallible;
use std::ops::ControlFlow;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::prelude::Expr;
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, Query, TableFactor, Value, VisitMut, VisitorMut,
};
use flamelake_api::QueryError;
use flamelake_api::params::Groups;
use flamelake_model::UnixNanos;
use serde::de::DeserializeOwned;
use url::form_urlencoded;
use utoipa::IntoParams;
use utoipa::openapi::path::ParameterIn;

const NAME_MARK: &str = "=> ";

pub fn flatten_named(query: &mut Query) {
    struct Flatten;
    impl VisitorMut for Flatten {
        type Break = Infallible;

        fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Infallible> {
            if let TableFactor::Table { args: Some(call), .. } = table {
                for argument in std::mem::take(&mut call.args) {
                    let FunctionArg::Named { name, arg, .. } = argument else {
                        call.args.push(argument);
                        continue;
                    };
                    let mark = Value::SingleQuotedString(format!(
                        "{NAME_MARK}{}",
                        name.value.to_lowercase()
                    ));
                    call.args.extend(
                        [FunctionArgExpr::Expr(ast::Expr::value(mark)), arg]
                            .map(FunctionArg::Unnamed),
                    );
                }
            }
            ControlFlow::Continue(())
        }
    }
    let ControlFlow::Continue(()) = query.visit(&mut Flatten);
}

/// A call's arguments, read as the same parameters that the HTTP API takes.
pub struct Arguments {
    function: &'static str,
    pairs: Vec<(String, String)>,
    known: Vec<String>,
}

impl Arguments {
    pub fn new(
        function: &'static str,
        positions: &[&str],
        expressions: &[Expr],
    ) -> Result<Self, QueryError> {
        let invalid = |what: &str| {
            QueryError::Invalid(format!("{function}({}): {what}", positions.join(", ")))
        };
        let texts = expressions
            .iter()
            .map(|e| text(e).ok_or_else(|| invalid("every argument must be a constant")));
        let mut texts = texts.collect::<Result<Vec<_>, _>>()?.into_iter();
        let (mut positions, mut pairs) = (positions.iter(), Vec::new());
        while let Some(text) = texts.next() {
            let (name, value) = match text.strip_prefix(NAME_MARK) {
                Some(name) => (name, texts.next().unwrap_or_default()),
                None => {
                    let name = positions
                        .next()
                        .ok_or_else(|| invalid("give any further argument as name => value"))?;
                    (*name, text.clone())
                }
            };
            if !value.is_empty() {
                pairs.push((name.to_owned(), value));
            }
        }
        Ok(Self { function, pairs, known: Vec::new() })
    }

    pub fn group<T: DeserializeOwned + IntoParams>(&mut self) -> Result<T, QueryError> {
        self.known.extend(T::into_params(|| Some(ParameterIn::Query)).into_iter().map(|p| p.name));
        let query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.pairs).finish();
        serde_path_to_error::deserialize(serde_html_form::Deserializer::from_bytes(
            query.as_bytes(),
        ))
        .map_err(|error| QueryError::Invalid(format!("{}(): cannot read {error}", self.function)))
    }

    /// Refuses a name that no group had.
    pub fn finish(self) -> Result<(), QueryError> {
        match self.pairs.iter().find(|(name, _)| !self.known.contains(name)) {
            None => Ok(()),
            Some((name, _)) => Err(QueryError::Invalid(format!(
                "{}() has no argument {name:?}; it has {}",
                self.function,
                self.known.join(", ")
            ))),
        }
    }
}

impl Groups for Arguments {
    type Error = QueryError;

    fn read<T: DeserializeOwned + IntoParams>(&mut self) -> Result<T, QueryError> {
        self.group()
    }
}

/// Null is empty text, which leaves the argument at its default.
fn text(expression: &Expr) -> Option<String> {
    let Expr::Literal(value, _) = expression else { return None };
    Some(match value {
        _ if value.is_null() => String::new(),
        ScalarValue::IntervalMonthDayNano(Some(span)) if span.months == 0 => {
            format!("{}d {}ns", span.days, span.nanoseconds)
        }
        _ if matches!(value.data_type(), DataType::Timestamp(..)) => {
            let utc = DataType::Timestamp(TimeUnit::Nanosecond, Some("UTC".into()));
            let ScalarValue::TimestampNanosecond(Some(nanos), _) = value.cast_to(&utc).ok()? else {
                return None;
            };
            UnixNanos(nanos).to_string()
        }
        _ => value.to_string(),
    })
}
