//! Runs statements, in the simple protocol and the extended one.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::common::ParamValues;
use datafusion_postgres::arrow_pg::datatypes::df::deserialize_parameters_with_server_types;
use datafusion_postgres::arrow_pg::datatypes::{
    arrow_schema_to_pg_fields, encode_recordbatch, field_into_pg_type, into_pg_type,
};
use datafusion_postgres::pgwire::api::portal::{Format, Portal};
use datafusion_postgres::pgwire::api::query::{ExtendedQueryHandler, SimpleQueryHandler};
use datafusion_postgres::pgwire::api::results::{FieldInfo, QueryResponse, Response};
use datafusion_postgres::pgwire::api::stmt::QueryParser;
use datafusion_postgres::pgwire::api::store::PortalStore;
use datafusion_postgres::pgwire::api::{ClientInfo, ClientPortalStore, Type};
use datafusion_postgres::pgwire::error::{PgWireError, PgWireResult};
use datafusion_postgres::pgwire::messages::PgWireBackendMessage;
use datafusion_postgres::pgwire::messages::extendedquery::Execute;
use flamelake_api::QueryError;
use flamelake_engine::sql::{MAX_RESULT_ROWS, Rows};
use flamelake_runners::columns::{conformed, retyped};
use flamelake_runners::{Action, Dialect, Sent, Sql, SqlRunners};
use futures::{Sink, StreamExt, TryStreamExt, stream};

use crate::login::check_admitted;
use crate::session::answer;
use crate::{failure, zone};

/// Each result keeps its turn until it is sent, so one message must not take them all.
const MAX_QUERIES_IN_A_MESSAGE: usize = 8;

pub struct Handler(Arc<Parser>);

pub struct Parser(Arc<SqlRunners>);

#[derive(Clone)]
pub struct Prepared {
    action: Action,
    sql: Sql,
    /// As the client is told, whatever values it binds.
    schema: SchemaRef,
    parameters: Vec<Option<DataType>>,
}

impl Handler {
    pub fn new(runners: Arc<SqlRunners>) -> Self {
        Self(Arc::new(Parser(runners)))
    }
}

/// Maps, structs and whatever else Postgres has no plain type for go as text, the first two in JSON.
fn sendable(schema: &Schema) -> SchemaRef {
    retyped(schema, |field: &FieldRef| match field.data_type() {
        DataType::Null | DataType::Struct(_) => DataType::Utf8,
        DataType::List(item) if item.data_type().is_nested() => DataType::Utf8,
        other => field_into_pg_type(field).map_or(DataType::Utf8, |_| other.clone()),
    })
}

fn respond(rows: Rows, schema: SchemaRef, format: &Format) -> PgWireResult<Response> {
    let fields = Arc::new(arrow_schema_to_pg_fields(&schema, format, None)?);
    let (columns, mut sent) = (fields.clone(), Sent::default());
    let rows = conformed(rows, schema)
        .map_err(failure)
        .map_ok(move |batch| stream::iter(encode_recordbatch(columns.clone(), batch)))
        .try_flatten()
        .map(move |row| {
            row.and_then(|row| sent.add(row.data.len()).map(|()| row).map_err(failure))
        });
    Ok(Response::Query(QueryResponse::new(fields, rows)))
}

impl Parser {
    async fn requests(&self, text: &str) -> Result<Vec<(Action, Sql)>, QueryError> {
        let whole = Sql::new(text.into(), Dialect::Postgres(0))?;
        let mut requests = Vec::new();
        for (position, action) in self.0.split(text).await?.into_iter().enumerate() {
            requests.push((action, Sql { dialect: Dialect::Postgres(position), ..whole.clone() }));
        }
        Ok(requests)
    }

    async fn run(&self, sql: Sql) -> PgWireResult<Rows> {
        self.0.run(sql).await.map_err(failure)
    }
}

#[async_trait]
impl SimpleQueryHandler for Handler {
    async fn do_query<C>(&self, client: &mut C, text: &str) -> PgWireResult<Vec<Response>>
    where
        C: ClientInfo + Unpin + Send + Sync,
    {
        check_admitted(client)?;
        let requests = self.0.requests(text).await.map_err(failure)?;
        zone::check(client, text).map_err(failure)?;
        if requests.iter().filter(|(action, _)| matches!(action, Action::Query)).count()
            > MAX_QUERIES_IN_A_MESSAGE
        {
            let message = format!("send at most {MAX_QUERIES_IN_A_MESSAGE} queries in one message");
            return Err(failure(QueryError::TooLarge(message)));
        }
        let mut responses = Vec::from_iter(requests.is_empty().then_some(Response::EmptyQuery));
        for (action, sql) in requests {
            responses.extend(answer(&action));
            if let Action::Query = action {
                let rows = self.0.run(sql).await?;
                let schema = sendable(&rows.schema);
                responses.push(respond(rows, schema, &Format::UnifiedText)?);
            }
        }
        Ok(responses)
    }
}

#[async_trait]
impl QueryParser for Parser {
    type Statement = Prepared;

    async fn parse_sql<C>(
        &self,
        client: &C,
        text: &str,
        _: &[Option<Type>],
    ) -> PgWireResult<Option<Prepared>>
    where
        C: ClientInfo + Unpin + Send + Sync,
    {
        check_admitted(client)?;
        let mut requests = self.requests(text).await.map_err(failure)?;
        zone::check(client, text).map_err(failure)?;
        let Some((action, sql)) = requests.pop() else { return Ok(None) };
        if !requests.is_empty() {
            return Err(failure(QueryError::Invalid("prepare one statement at a time".to_owned())));
        }
        if !matches!(action, Action::Query) {
            let schema = Schema::empty().into();
            return Ok(Some(Prepared { action, sql, schema, parameters: vec![] }));
        }
        let described = self.0.describe(sql.clone()).await.map_err(failure)?;
        let (schema, parameters) = (sendable(&described.schema), described.parameters);
        Ok(Some(Prepared { action, sql, schema, parameters }))
    }

    fn get_parameter_types(&self, prepared: &Prepared) -> PgWireResult<Vec<Type>> {
        let wire_type =
            |own: &Option<DataType>| own.as_ref().and_then(|own| into_pg_type(own).ok());
        Ok(prepared.parameters.iter().map(|own| wire_type(own).unwrap_or(Type::TEXT)).collect())
    }

    fn get_result_schema(
        &self,
        prepared: &Prepared,
        format: Option<&Format>,
    ) -> PgWireResult<Vec<FieldInfo>> {
        arrow_schema_to_pg_fields(&prepared.schema, format.unwrap_or(&Format::UnifiedText), None)
    }
}

#[async_trait]
impl ExtendedQueryHandler for Handler {
    type Statement = Prepared;
    type QueryParser = Parser;

    fn query_parser(&self) -> Arc<Parser> {
        self.0.clone()
    }

    /// pgwire makes room for as many rows as are asked for, and some drivers ask for 2³¹.
    async fn on_execute<C>(&self, client: &mut C, mut message: Execute) -> PgWireResult<()>
    where
        C: ClientInfo + ClientPortalStore + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::PortalStore: PortalStore<Statement = Prepared>,
        C::Error: Debug,
        PgWireError: From<<C as Sink<PgWireBackendMessage>>::Error>,
    {
        if message.max_rows as usize > MAX_RESULT_ROWS {
            message.max_rows = 0;
        }
        self._on_execute(client, message).await
    }

    async fn do_query<C>(
        &self,
        _: &mut C,
        portal: &Portal<Prepared>,
        _: usize,
    ) -> PgWireResult<Response>
    where
        C: ClientInfo + Unpin + Send + Sync,
    {
        let prepared = &portal.statement.statement;
        if let Some(answer) = answer(&prepared.action) {
            return Ok(answer);
        }
        // A value is read as the type that its client gave it, and else as the one that it was told.
        let told = self.0.get_parameter_types(prepared)?;
        let told: Vec<_> = told.iter().map(Some).collect();
        let values: Vec<_> = match deserialize_parameters_with_server_types(portal, &[], &told)? {
            ParamValues::List(values) => values.into_iter().map(|value| value.value).collect(),
            ParamValues::Map(_) => Vec::new(),
        };
        let rows = self.0.run(prepared.sql.clone().with_values(&values).map_err(failure)?).await?;
        respond(rows, prepared.schema.clone(), &portal.result_column_format)
    }
}
