//! The calls of Flight SQL: queries, prepared statements, and the list of tables.

use std::pin::Pin;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use arrow_flight::sql::metadata::{SqlInfoData, SqlInfoDataBuilder};
use arrow_flight::sql::server::{FlightSqlService, PeekableFlightDataStream};
use arrow_flight::sql::{
    ActionClosePreparedStatementRequest, ActionCreatePreparedStatementRequest,
    ActionCreatePreparedStatementResult, CommandGetCatalogs, CommandGetDbSchemas,
    CommandGetSqlInfo, CommandGetTableTypes, CommandGetTables, CommandPreparedStatementQuery,
    CommandStatementQuery, DoPutPreparedStatementResult, ProstMessageExt, SqlInfo,
    TicketStatementQuery,
};
use arrow_flight::{
    Action, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo, HandshakeRequest,
    HandshakeResponse, IpcMessage, SchemaAsIpc, Ticket,
};
use bytes::Bytes;
use flamelake_api::QueryError;
use flamelake_engine::Engine;
use flamelake_engine::sql::{CATALOG, SCHEMA};
use flamelake_http::access::Tokens;
use flamelake_runners::columns::{conformed, retyped};
use flamelake_runners::{Sent, SqlRunners};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use prost::Message;
use tonic::{Request, Response, Status, Streaming};

use crate::handle::Handle;
use crate::{AUTHORIZATION, failure, secret};

const TABLE: &str = "TABLE";

type Reply<T> = Result<Response<T>, Status>;
type Flow<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;
type Asking = Request<FlightDescriptor>;

pub struct FlightSql(pub Arc<SqlRunners>);

/// pandas and older drivers cannot read string views.
fn without_views(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        DataType::Dictionary(_, values) => without_views(values),
        DataType::List(item) => DataType::new_list(without_views(item.data_type()), true),
        other => other.clone(),
    }
}

fn sendable(schema: &Schema) -> SchemaRef {
    retyped(schema, |field| without_views(field.data_type()))
}

fn encoded(schema: &Schema) -> Result<Bytes, Status> {
    let message = IpcMessage::try_from(SchemaAsIpc::new(schema, &IpcWriteOptions::default()));
    Ok(message.map_err(QueryError::internal).map_err(failure)?.0)
}

/// The ticket names no other server, so it is brought back to this address.
fn offer(ticket: &impl ProstMessageExt, schema: &Schema, request: Asking) -> Reply<FlightInfo> {
    let endpoint = FlightEndpoint::new().with_ticket(Ticket::new(ticket.as_any().encode_to_vec()));
    let info =
        FlightInfo::new().try_with_schema(schema).map_err(QueryError::internal).map_err(failure)?;
    Ok(Response::new(info.with_endpoint(endpoint).with_descriptor(request.into_inner())))
}

fn send(
    schema: SchemaRef,
    batches: impl Stream<Item = Result<RecordBatch, FlightError>> + Send + 'static,
) -> Reply<Flow<FlightData>> {
    let mut sent = Sent::default();
    let messages = FlightDataEncoderBuilder::new().with_schema(schema).build(batches);
    Ok(Response::new(Box::pin(messages.map(move |message| {
        let message = message?;
        sent.add(message.data_body.len()).map(|()| message).map_err(failure)
    }))))
}

fn send_one(batch: Result<RecordBatch, FlightError>) -> Reply<Flow<FlightData>> {
    let batch = batch?;
    send(batch.schema(), stream::iter([Ok(batch)]))
}

fn server_info() -> Result<SqlInfoData, Status> {
    let mut info = SqlInfoDataBuilder::new();
    info.append(SqlInfo::FlightSqlServerName, "Flamelake");
    info.append(SqlInfo::FlightSqlServerVersion, env!("CARGO_PKG_VERSION"));
    info.append(SqlInfo::FlightSqlServerReadOnly, true);
    info.append(SqlInfo::FlightSqlServerSql, true);
    info.append(SqlInfo::FlightSqlServerSubstrait, false);
    info.append(SqlInfo::SqlIdentifierQuoteChar, "\"");
    Ok(info.build()?)
}

impl FlightSql {
    async fn offer_query(&self, handle: Handle, request: Asking) -> Reply<FlightInfo> {
        let described = self.0.describe(handle.sql().map_err(failure)?).await;
        let ticket = TicketStatementQuery { statement_handle: handle.bytes() };
        offer(&ticket, &sendable(&described.map_err(failure)?.schema), request)
    }
}

#[tonic::async_trait]
impl FlightSqlService for FlightSql {
    type FlightService = Self;

    /// The password has been checked by now, and serves as the bearer token too.
    async fn do_handshake(
        &self,
        request: Request<Streaming<HandshakeRequest>>,
    ) -> Reply<Flow<HandshakeResponse>> {
        let token = secret(request.metadata()).unwrap_or_default();
        let bearer = format!("Bearer {}", Tokens::start_session(&token, self.0.engine().now()));
        let mut response = Response::new(stream::iter([Ok(HandshakeResponse::default())]).boxed());
        if let Ok(bearer) = bearer.try_into() {
            response.metadata_mut().insert(AUTHORIZATION, bearer);
        }
        Ok(response)
    }

    async fn get_flight_info_statement(
        &self,
        query: CommandStatementQuery,
        request: Asking,
    ) -> Reply<FlightInfo> {
        self.offer_query(Handle::new(query.query), request).await
    }

    async fn get_flight_info_prepared_statement(
        &self,
        query: CommandPreparedStatementQuery,
        request: Asking,
    ) -> Reply<FlightInfo> {
        self.offer_query(Handle::read(query.prepared_statement_handle).map_err(failure)?, request)
            .await
    }

    async fn do_get_statement(
        &self,
        ticket: TicketStatementQuery,
        _: Request<Ticket>,
    ) -> Reply<Flow<FlightData>> {
        let start = async {
            let sql = Handle::read(ticket.statement_handle)?.sql()?;
            let schema = sendable(&self.0.describe(sql.clone()).await?.schema);
            Ok::<_, QueryError>((schema, self.0.run(sql).await?))
        };
        let (schema, rows) = start.await.map_err(failure)?;
        send(schema.clone(), conformed(rows, schema).map_err(|error| failure(error).into()))
    }

    async fn do_action_create_prepared_statement(
        &self,
        query: ActionCreatePreparedStatementRequest,
        _: Request<Action>,
    ) -> Result<ActionCreatePreparedStatementResult, Status> {
        let handle = Handle::new(query.query);
        let described = self.0.describe(handle.sql().map_err(failure)?).await.map_err(failure)?;
        let parameters = described.parameters.iter().zip(1..).map(|(own, number)| {
            Field::new(
                format!("${number}"),
                own.as_ref().map_or(DataType::Utf8, without_views),
                true,
            )
        });
        Ok(ActionCreatePreparedStatementResult {
            prepared_statement_handle: handle.bytes(),
            dataset_schema: encoded(&sendable(&described.schema))?,
            parameter_schema: encoded(&Schema::new(parameters.collect::<Vec<_>>()))?,
        })
    }

    async fn do_put_prepared_statement_query(
        &self,
        query: CommandPreparedStatementQuery,
        request: Request<PeekableFlightDataStream>,
    ) -> Result<DoPutPreparedStatementResult, Status> {
        let mut handle = Handle::read(query.prepared_statement_handle).map_err(failure)?;
        let messages = request.into_inner().map_err(FlightError::from);
        let mut batches = FlightRecordBatchStream::new_from_flight_data(messages);
        let mut rows = 0;
        while let Some(batch) = batches.try_next().await? {
            rows += batch.num_rows();
            if rows > 1 {
                return Err(Status::invalid_argument("bind one row of parameters at a time"));
            } else if batch.num_rows() == 1 {
                handle = handle.bound(&batch).map_err(failure)?;
            }
        }
        Ok(DoPutPreparedStatementResult { prepared_statement_handle: Some(handle.bytes()) })
    }

    async fn do_action_close_prepared_statement(
        &self,
        _: ActionClosePreparedStatementRequest,
        _: Request<Action>,
    ) -> Result<(), Status> {
        Ok(())
    }

    async fn get_flight_info_catalogs(
        &self,
        query: CommandGetCatalogs,
        request: Asking,
    ) -> Reply<FlightInfo> {
        offer(&query, &query.into_builder().schema(), request)
    }

    async fn do_get_catalogs(
        &self,
        query: CommandGetCatalogs,
        _: Request<Ticket>,
    ) -> Reply<Flow<FlightData>> {
        let mut list = query.into_builder();
        list.append(CATALOG);
        send_one(list.build())
    }

    async fn get_flight_info_schemas(
        &self,
        query: CommandGetDbSchemas,
        request: Asking,
    ) -> Reply<FlightInfo> {
        offer(&query, &query.clone().into_builder().schema(), request)
    }

    async fn do_get_schemas(
        &self,
        query: CommandGetDbSchemas,
        _: Request<Ticket>,
    ) -> Reply<Flow<FlightData>> {
        let mut list = query.into_builder();
        list.append(CATALOG, SCHEMA);
        send_one(list.build())
    }

    async fn get_flight_info_tables(
        &self,
        query: CommandGetTables,
        request: Asking,
    ) -> Reply<FlightInfo> {
        offer(&query, &query.clone().into_builder().schema(), request)
    }

    async fn do_get_tables(
        &self,
        query: CommandGetTables,
        _: Request<Ticket>,
    ) -> Reply<Flow<FlightData>> {
        let mut list = query.into_builder();
        for (name, schema) in Engine::tables() {
            list.append(CATALOG, SCHEMA, name, TABLE, &sendable(&schema))?;
        }
        send_one(list.build())
    }

    async fn get_flight_info_table_types(
        &self,
        query: CommandGetTableTypes,
        request: Asking,
    ) -> Reply<FlightInfo> {
        offer(&query, &query.into_builder().schema(), request)
    }

    async fn do_get_table_types(
        &self,
        query: CommandGetTableTypes,
        _: Request<Ticket>,
    ) -> Reply<Flow<FlightData>> {
        let mut list = query.into_builder();
        list.append(TABLE);
        send_one(list.build())
    }

    async fn get_flight_info_sql_info(
        &self,
        query: CommandGetSqlInfo,
        request: Asking,
    ) -> Reply<FlightInfo> {
        offer(&query, &server_info()?.schema(), request)
    }

    async fn do_get_sql_info(
        &self,
        query: CommandGetSqlInfo,
        _: Request<Ticket>,
    ) -> Reply<Flow<FlightData>> {
        send_one(query.into_builder(&server_info()?).build())
    }

    async fn register_sql_info(&self, _: i32, _: &SqlInfo) {}
}
