//! What drivers say around their queries: `SET`, `SHOW`, `BEGIN`. None of it changes an answer.

use datafusion::sql::parser::Statement as Syntax;
use datafusion::sql::sqlparser::ast::{self, Set};
use datafusion_postgres::pgwire::api::results::{Response, Tag};
use flamelake_api::QueryError;
use flamelake_engine::sql::Statement;
use flamelake_runners::Action;

use crate::zone::is_utc;

pub const VERSION: &str = "16.6";
const SETTINGS: [(&str, &str); 17] = [
    ("bytea_output", "hex"),
    ("client_encoding", "UTF8"),
    ("datestyle", "ISO, YMD"),
    ("default_transaction_isolation", "read committed"),
    ("default_transaction_read_only", "on"),
    ("extra_float_digits", "1"),
    ("integer_datetimes", "on"),
    ("intervalstyle", "postgres"),
    ("max_identifier_length", "63"),
    ("search_path", "public"),
    ("server_encoding", "UTF8"),
    ("server_version", VERSION),
    ("server_version_num", "160006"),
    ("standard_conforming_strings", "on"),
    ("timezone", "UTC"),
    ("transaction_isolation", "read committed"),
    ("transaction_read_only", "on"),
];

pub fn setting(name: &str) -> Option<&'static str> {
    SETTINGS.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| *value)
}

/// With the statement to run, if it is a query.
pub fn action_of(statement: Statement) -> Result<(Action, Statement), QueryError> {
    use ast::Statement as Is;
    let nothing = |tag: &str| Action::Nothing(tag.to_owned());
    let action = match statement.syntax() {
        Syntax::Reset(_) => nothing("RESET"),
        Syntax::Statement(inner) => match &**inner {
            Is::StartTransaction { statements, .. } if statements.is_empty() => Action::Begin,
            Is::Commit { .. } => Action::End("COMMIT".to_owned()),
            Is::Rollback { savepoint: None, .. } => Action::End("ROLLBACK".to_owned()),
            Is::Rollback { .. } => nothing("ROLLBACK"),
            Is::Savepoint { .. } => nothing("SAVEPOINT"),
            Is::ReleaseSavepoint { .. } => nothing("RELEASE"),
            Is::Deallocate { .. } => nothing("DEALLOCATE"),
            Is::Discard { .. } => nothing("DISCARD"),
            Is::Reset(_) => nothing("RESET"),
            Is::Set(set) => check_zone(set).map(|()| nothing("SET"))?,
            Is::ShowVariable { variable } => return Ok((Action::Query, show(variable)?)),
            _ => Action::Query,
        },
        _ => Action::Query,
    };
    Ok((action, statement))
}

/// `None` for a query.
pub fn answer(action: &Action) -> Option<Response> {
    match action {
        Action::Query => None,
        Action::Begin => Some(Response::TransactionStart(Tag::new("BEGIN"))),
        Action::End(tag) => Some(Response::TransactionEnd(Tag::new(tag))),
        Action::Nothing(tag) => Some(Response::Execution(Tag::new(tag))),
    }
}

/// To accept another zone and still cut days in UTC would give wrong numbers.
fn check_zone(set: &Set) -> Result<(), QueryError> {
    let zone = match set {
        Set::SetTimeZone { value, .. } => Some(value),
        Set::SingleAssignment { variable, values, .. } => {
            values.first().filter(|_| variable.to_string().eq_ignore_ascii_case("timezone"))
        }
        _ => None,
    };
    match zone.is_none_or(|zone| is_utc(&zone.to_string())) {
        true => Ok(()),
        false => {
            Err(QueryError::Invalid("the time zone is always UTC; use AT TIME ZONE".to_owned()))
        }
    }
}

fn show(words: &[ast::Ident]) -> Result<Statement, QueryError> {
    let words: Vec<String> = words.iter().map(|word| word.value.to_lowercase()).collect();
    let name = match words.join(" ").as_str() {
        "time zone" => "timezone".to_owned(),
        "transaction isolation level" => "transaction_isolation".to_owned(),
        other => other.to_owned(),
    };
    let unknown = || QueryError::Invalid(format!("there is no setting {name:?}"));
    Statement::parse(&format!("SELECT '{}' AS {name}", setting(&name).ok_or_else(unknown)?))
}
