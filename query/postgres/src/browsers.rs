//! Rewrites what schema browsers ask of the catalog and DataFusion cannot plan. No IO.
//!
//! Each rewriting gives the true answer, since our tables have no keys, defaults or sequences.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, JoinOperator, Query, Select, SelectItem, SetExpr, Statement, TableFactor, Value,
    VisitMut, visit_expressions_mut,
};
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion_postgres::arrow_pg::datatypes::field_into_pg_type;
use flamelake_engine::Engine;
use flamelake_engine::sql::{CATALOG, SCHEMA};

pub fn rewrite(mut statement: Statement) -> Statement {
    let Statement::Query(query) = &mut statement else { return statement };
    let replacement = first_select(query).and_then(|select| {
        list_of_keys(select)
            .or_else(|| list_of_columns(select))
            .or_else(|| list_of_functions(select))
    });
    let parsed =
        replacement.and_then(|sql| Parser::parse_sql(&PostgreSqlDialect {}, &sql).ok()?.pop());
    parsed.unwrap_or_else(|| {
        each_expression(&mut statement, mend);
        statement
    })
}

fn each_expression(within: &mut impl VisitMut, mut change: impl FnMut(&mut Expr)) {
    let ControlFlow::<Infallible>::Continue(()) = visit_expressions_mut(within, |expression| {
        change(expression);
        ControlFlow::Continue(())
    });
}

fn mend(expression: &mut Expr) {
    let text = |text: &str| Expr::value(Value::SingleQuotedString(text.to_owned()));
    match expression {
        Expr::Identifier(name) if name.value == "current_catalog" => *expression = text(CATALOG),
        // DataFusion escapes only by backslash.
        Expr::Like { pattern, escape_char: escape @ Some(_), .. } => {
            let escape = escape.take().and_then(|own| own.into_string()).unwrap_or_default();
            each_expression(pattern, |part| {
                if let Expr::Value(own) = part
                    && let Value::SingleQuotedString(own) = &own.value
                {
                    *part = text(
                        &own.replace(&format!("{escape}_"), "\\_")
                            .replace(&format!("{escape}%"), "\\%"),
                    );
                }
            });
        }
        // SQLAlchemy looks up a column's default, sequence and collation so.
        Expr::Case { conditions, .. } => each_expression(conditions, |part| {
            if matches!(part, Expr::Subquery(_)) {
                *part = Expr::value(Value::Null);
            }
        }),
        _ => {}
    }
}

fn first_select(query: &Query) -> Option<&Select> {
    let mut body = &*query.body;
    while let SetExpr::SetOperation { left, .. } = body {
        body = left;
    }
    body.as_select()
}

fn column_names(select: &Select) -> impl Iterator<Item = String> {
    select.projection.iter().enumerate().map(|(at, item)| match item {
        SelectItem::ExprWithAlias { alias, .. } => alias.value.clone(),
        SelectItem::UnnamedExpr(Expr::Identifier(name)) => name.value.clone(),
        SelectItem::UnnamedExpr(Expr::CompoundIdentifier(path)) => {
            path.last().map(|name| name.value.clone()).unwrap_or_default()
        }
        _ => format!("column{at}"),
    })
}

fn projection(select: &Select, value: impl Fn(&str) -> &str) -> String {
    let columns = column_names(select)
        .map(|name| format!("{} AS \"{}\"", value(&name), name.replace('"', "\"\"")));
    columns.collect::<Vec<_>>().join(", ")
}

/// Whether each of its rows needs an index or a constraint.
fn needs_a_key(select: &Select) -> bool {
    let is_key = |table: &TableFactor| match table {
        TableFactor::Table { name, .. } => {
            ["pg_index", "pg_constraint"].iter().any(|own| name.to_string().ends_with(own))
        }
        TableFactor::Derived { subquery, .. } => subquery.body.as_select().is_some_and(needs_a_key),
        _ => false,
    };
    select.from.iter().any(|from| {
        let inner = from.joins.iter().filter(|join| {
            matches!(join.join_operator, JoinOperator::Join(_) | JoinOperator::Inner(_))
        });
        is_key(&from.relation) || inner.into_iter().any(|join| is_key(&join.relation))
    })
}

fn list_of_keys(select: &Select) -> Option<String> {
    let text = select.to_string();
    let lists_keys = (text.contains("indkey") || text.contains("conkey")) && needs_a_key(select);
    lists_keys.then(|| format!("SELECT {} WHERE false", projection(select, |_| "NULL")))
}

/// psql's `\df`, which lists the table functions.
fn list_of_functions(select: &Select) -> Option<String> {
    column_names(select).find(|name| name == "Result data type")?;
    let row =
        |(name, arguments): (&str, &[&str])| format!("('{name}', '{}')", arguments.join(", "));
    let rows = Vec::from_iter(Engine::table_functions().map(row)).join(", ");
    let columns = projection(select, |name| match name {
        "Schema" => "nspname",
        "Name" => "proname",
        "Result data type" => "'TABLE'",
        "Argument data types" => "arguments",
        "Type" => "'func'",
        _ => "NULL",
    });
    // A pattern, as in `\df diff*`, comes as a regular expression.
    let condition = select.selection.as_ref().map(ToString::to_string).unwrap_or_default();
    let pattern = condition.split('\'').find(|part| part.starts_with("^(")).unwrap_or_default();
    Some(format!(
        "SELECT {columns} FROM (SELECT *, '{SCHEMA}' AS nspname FROM (VALUES {rows}) AS f (proname, arguments)) \
         WHERE proname ~ '{pattern}' ORDER BY proname"
    ))
}

/// Metabase's, which is known by its names. It reads columns that our `information_schema` lacks.
fn list_of_columns(select: &Select) -> Option<String> {
    column_names(select).find(|name| name == "database-type")?;
    let mut rows = Vec::new();
    for (table, schema) in Engine::tables() {
        for (at, field) in schema.fields().iter().enumerate() {
            let type_name =
                field_into_pg_type(field).map_or("text".to_owned(), |own| own.name().to_owned());
            rows.push(format!("('{SCHEMA}', '{table}', '{}', '{type_name}', {at})", field.name()));
        }
    }
    let columns = projection(select, |name| match name {
        "table-schema" => "table_schema",
        "table-name" => "table_name",
        "name" => "column_name",
        "database-type" => "type_name",
        "database-position" => "place",
        "database-is-nullable" => "true",
        "field-comment" | "database-default" => "NULL",
        _ => "false",
    });
    let filter = select.selection.as_ref().map_or("true".to_owned(), ToString::to_string);
    Some(format!(
        "SELECT {columns} FROM (VALUES {}) AS c (table_schema, table_name, column_name, type_name, place) \
         WHERE {filter} ORDER BY table_name, place",
        rows.join(", "),
    ))
}
