//! `pg_catalog`, and the reading of the queries with which clients explore it.

use std::sync::Arc;

use arrow::array::{AsArray, StringArray};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::sql::parser::Statement as Syntax;
use datafusion_postgres::datafusion_pg_catalog::pg_catalog::context::EmptyContextProvider;
use datafusion_postgres::datafusion_pg_catalog::setup_pg_catalog;
use datafusion_postgres::datafusion_pg_catalog::sql::PostgresCompatibilityParser;
use flamelake_api::QueryError;
use flamelake_engine::sql::{CATALOG, Statement, check_size, explores_catalog};
use flamelake_engine::{Engine, query_error};
use flamelake_runners::{Action, PostgresDialect};

use crate::browsers;
use crate::session::{VERSION, action_of, setting};

pub struct Catalog {
    session: Arc<SessionState>,
    parser: PostgresCompatibilityParser,
}

impl Catalog {
    pub fn new(engine: &Engine) -> Result<Self, QueryError> {
        let context = engine.sql_context()?;
        setup_pg_catalog(&context, CATALOG, EmptyContextProvider)
            .map_err(|error| query_error(*error))?;
        let version = format!("PostgreSQL {VERSION} (Flamelake {})", env!("CARGO_PKG_VERSION"));
        let version = move |_: &[ColumnarValue]| Ok(ScalarValue::from(version.as_str()).into());
        let text = DataType::Utf8;
        context.register_udf(create_udf(
            "version",
            vec![],
            text.clone(),
            Volatility::Stable,
            Arc::new(version),
        ));
        context.register_udf(create_udf(
            "current_setting",
            vec![text.clone()],
            text,
            Volatility::Stable,
            Arc::new(current_setting),
        ));
        for name in ["pg_type_is_visible", "pg_collation_is_visible"] {
            let yes = Arc::new(|_: &[ColumnarValue]| Ok(ScalarValue::from(true).into()));
            context.register_udf(create_udf(
                name,
                vec![DataType::Int32],
                DataType::Boolean,
                Volatility::Stable,
                yes,
            ));
        }
        Ok(Self { session: Arc::new(context.state()), parser: PostgresCompatibilityParser::new() })
    }

    /// The library makes clients' catalog queries run by rewriting them, and turns a subquery that
    /// it cannot plan into NULL. So it never sees a query of our data, which is read as over HTTP.
    fn parse(&self, text: &str) -> Result<Vec<Statement>, QueryError> {
        check_size(text)?;
        let statements = if explores_catalog(text) {
            let all =
                self.parser.parse(text).map_err(|error| query_error(error.into()))?.into_iter();
            all.map(|one| Statement::new(Syntax::Statement(Box::new(browsers::rewrite(one)))))
                .collect()
        } else {
            Statement::parse_all(text)?
        };
        Ok(statements.into_iter().map(|one| one.within(self.session.clone())).collect())
    }
}

impl PostgresDialect for Catalog {
    fn split(&self, text: &str) -> Result<Vec<(Action, Statement)>, QueryError> {
        self.parse(text)?.into_iter().map(action_of).collect()
    }
}

fn current_setting(arguments: &[ColumnarValue]) -> Result<ColumnarValue, DataFusionError> {
    let names = ColumnarValue::values_to_arrays(arguments)?;
    let names = names.iter().flat_map(|names| names.as_string_opt::<i32>()).flatten();
    Ok(ColumnarValue::Array(Arc::new(StringArray::from_iter(names.map(|name| setting(name?))))))
}
