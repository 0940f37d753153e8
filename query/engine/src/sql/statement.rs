//! From the text of one statement to its plan, which changes nothing.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{ParamValues, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{Expr, SQLOptions};
use datafusion::sql::parser::{DFParser, Statement as Syntax};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::dialect::{GenericDialect, PostgreSqlDialect};
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use flamelake_api::QueryError;
use flamelake_model::limits::{LimitError, within};

use super::placeholders::{self, Call};
use super::{Description, hints, runaway, scope_of, tables, views};
use crate::Scope;
use crate::error::query_error;

pub const MAX_SQL_BYTES: usize = 64 * 1024;
const MAX_SQL_TOKENS: usize = 2000;

#[derive(Debug, Clone)]
pub struct Statement {
    syntax: Syntax,
    /// The values of `$1`, `$2` and so on, or of each `?` in turn.
    parameters: Vec<ScalarValue>,
    session: Option<Arc<SessionState>>,
}

impl Statement {
    pub fn parse(text: &str) -> Result<Self, QueryError> {
        let mut all = Self::parse_all(text)?;
        match (all.pop(), all.is_empty()) {
            (Some(only), true) => Ok(only),
            (Some(_), false) => Err(QueryError::Invalid("send one statement at a time".to_owned())),
            (None, _) => Err(QueryError::Invalid("there is no SQL statement".to_owned())),
        }
    }

    pub fn parse_all(text: &str) -> Result<Vec<Self>, QueryError> {
        check_size(text)?;
        let all = DFParser::parse_sql(text.trim_start_matches('\u{feff}')).map_err(query_error)?;
        Ok(all.into_iter().map(Self::new).collect())
    }

    /// Its text must have passed [`check_size`].
    pub fn new(syntax: Syntax) -> Self {
        Self { syntax, parameters: Vec::new(), session: None }
    }

    pub fn syntax(&self) -> &Syntax {
        &self.syntax
    }

    pub fn with_parameters(self, parameters: Vec<ScalarValue>) -> Self {
        Self { parameters, ..self }
    }

    /// `session` is [`crate::Engine::sql_context`]'s, with what a protocol has added.
    pub fn within(self, session: Arc<SessionState>) -> Self {
        Self { session: Some(session), ..self }
    }

    fn session(&self, usual: &SessionState, scope: Scope) -> SessionState {
        let mut session = self.session.as_deref().unwrap_or(usual).clone();
        session.mark_start_execution();
        session.execution_props_mut().query_execution_start_time = Some(scope.now.utc());
        if scope.workers.is_some() {
            // That operator shares its result through memory.
            session
                .config_mut()
                .options_mut()
                .optimizer
                .enable_physical_uncorrelated_scalar_subquery = false;
        }
        session.config_mut().set_extension(Arc::new(scope));
        session
    }

    /// With how many parameters it takes.
    async fn unbound(&self, session: &SessionState) -> Result<(LogicalPlan, usize), QueryError> {
        let (mut syntax, mut call) = (self.syntax.clone(), Call::new(&self.parameters));
        prepare(&mut syntax, &mut call)?;
        let plan = session.statement_to_plan(syntax).await;
        let scope = scope_of(session)?;
        let plan = plan.map_err(|error| hints::explain(error, &scope.catalog))?;
        let read_only = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false);
        read_only.with_allow_statements(false).verify_plan(&plan).map_err(|_| not_a_query())?;
        Ok((plan, call.wanted))
    }

    fn bind(&self, plan: LogicalPlan, wanted: usize) -> Result<LogicalPlan, QueryError> {
        match self.parameters.len() {
            _ if wanted == 0 => Ok(plan),
            given if given >= wanted => plan
                .replace_params_with_values(&ParamValues::from(self.parameters.clone()))
                .map_err(query_error),
            given => Err(QueryError::Invalid(format!(
                "the statement has {wanted} parameters, and is given {given}"
            ))),
        }
    }

    pub(crate) async fn plan(
        &self,
        usual: &SessionState,
        scope: Scope,
    ) -> Result<(SessionState, LogicalPlan), QueryError> {
        let session = self.session(usual, scope);
        let (plan, wanted) = self.unbound(&session).await?;
        Ok((session, self.bind(plan, wanted)?))
    }

    pub(crate) async fn describe(
        &self,
        usual: &SessionState,
        scope: Scope,
    ) -> Result<Description, QueryError> {
        let session = self.session(usual, scope);
        let (mut plan, wanted) = self.unbound(&session).await?;
        let mut parameters = vec![None; wanted];
        plan.apply_with_subqueries(|node| {
            node.apply_expressions(|expression: &Expr| {
                placeholders::note_types(expression, &mut parameters);
                Ok(TreeNodeRecursion::Continue)
            })
        })
        .map_err(query_error)?;
        if !self.parameters.is_empty() {
            plan = self.bind(plan, wanted)?;
        }
        // Coercion changes the columns of a union, and can fail for want of a parameter's value.
        let options = session.config_options();
        let coerced = session.analyzer().execute_and_check(plan.clone(), options, |_, _| {});
        Ok(Description { schema: coerced.unwrap_or(plan).schema().inner().clone(), parameters })
    }
}

/// The parser limits brackets, but not `1+1+1…`, `INT[][]…` or a chain of unions. Planning recurses
/// on those, and a stack overflow would end the process. Each level takes at least one token that
/// is no literal, so counting them bounds every such chain, and leaves long `IN` lists alone.
pub fn check_size(text: &str) -> Result<(), QueryError> {
    let too_large = |error: LimitError| QueryError::TooLarge(format!("the SQL is {error}"));
    within(text.len(), MAX_SQL_BYTES, "bytes").map_err(too_large)?;
    let is_free = |token: &Token| {
        matches!(
            token,
            Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_)
        )
    };
    // The parser reports text that has no tokens.
    let tokens = Tokenizer::new(&GenericDialect, text).tokenize().unwrap_or_default();
    within(
        tokens.iter().filter(|token| !is_free(token)).count(),
        MAX_SQL_TOKENS,
        "words and operators",
    )
    .map_err(too_large)
}

/// Whether `text` asks only about the database, as Postgres clients do, and reads no profiles.
pub fn explores_catalog(text: &str) -> bool {
    let tokens = Tokenizer::new(&PostgreSqlDialect {}, text).tokenize().unwrap_or_default();
    let words = tokens.iter().filter_map(|token| match token {
        Token::Word(word) => Some(word.value.to_lowercase()),
        _ => None,
    });
    let words: Vec<String> = words.collect();
    let is_theirs = |word: &String| {
        word.starts_with("pg_")
            || [
                "information_schema",
                "current_catalog",
                "current_user",
                "current_schema",
                "session_user",
                "abort",
            ]
            .contains(&word.as_str())
    };
    words.iter().any(is_theirs) && !words.iter().any(|word| reads_data(word))
}

/// Whether this is the name of one of our tables or table functions.
fn reads_data(name: &str) -> bool {
    tables::Table::ALL.iter().any(|table| table.name() == name)
        || views::View::ALL.iter().any(|view| view.name() == name)
}

fn not_a_query() -> QueryError {
    QueryError::Invalid("SQL here is read-only: use SELECT, EXPLAIN, DESCRIBE or SHOW".to_owned())
}

/// Refuses writes before they are planned, and makes the arguments of table functions plannable.
fn prepare(statement: &mut Syntax, call: &mut Call<'_>) -> Result<(), QueryError> {
    use ast::Statement::{ExplainTable, Query, ShowColumns, ShowFunctions, ShowTables};
    match statement {
        Syntax::Explain(explain) => prepare(&mut explain.statement, call),
        Syntax::Statement(inner) => match &mut **inner {
            Query(query) => {
                runaway::check_tables(query)?;
                hints::check_arrows(query)?;
                call.prepare(query)
            }
            ExplainTable { .. } | ShowColumns { .. } | ShowFunctions { .. } | ShowTables { .. } => {
                Ok(())
            }
            _ => Err(not_a_query()),
        },
        _ => Err(not_a_query()),
    }
}
