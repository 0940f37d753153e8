//! What a server and its runner say to each other. No IO.
//!
//! The server sends the [`Setup`], and then one [`Job`] after another. The runner answers each with
//! any number of batches, and one [`Reply`].

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use datafusion::common::ScalarValue;
use flamelake_api::QueryError;
use flamelake_engine::MemoryBudget;
use flamelake_engine::query_error;
use flamelake_engine::spread::WorkerOptions;
use flamelake_engine::sql::{Description, MAX_SQL_BYTES};
use flamelake_model::limits::within;
use flamelake_store::Location;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio_util::codec::LengthDelimitedCodec;
use url::Url;

use crate::dialect::Action;
use crate::pieces::MAX_ROW_BYTES;

pub const RUNNER_COMMAND: &str = "sql-runner";

/// The first byte of a frame that holds JSON. An Arrow stream starts with 0xFF.
const JSON: u8 = 0;

#[derive(Serialize, Deserialize)]
pub struct Setup {
    folder: Option<std::ffi::OsString>,
    bucket: String,
    workers: Vec<String>,
    worker_token: Option<String>,
    spread_above: u64,
    pub memory_bytes: u64,
}

impl Setup {
    pub fn new(store: &Location, workers: &WorkerOptions, memory: MemoryBudget) -> Self {
        let (folder, bucket) = match store {
            Location::Folder(folder) => (Some(folder.clone().into()), String::new()),
            Location::Bucket(url) => (None, url.to_string()),
        };
        Self {
            folder,
            bucket,
            workers: workers.urls.iter().map(Url::to_string).collect(),
            worker_token: workers.token.as_ref().map(|token| token.reveal().to_owned()),
            spread_above: workers.spread_above,
            memory_bytes: memory.0,
        }
    }

    pub fn read(self) -> Result<(Location, WorkerOptions), QueryError> {
        let store = match self.folder {
            Some(folder) => Location::Folder(folder.into()),
            None => self.bucket.parse().map_err(QueryError::Internal)?,
        };
        let workers = WorkerOptions {
            urls: urls(&self.workers),
            token: self.worker_token.and_then(|token| token.parse().ok()),
            spread_above: self.spread_above,
        };
        Ok((store, workers))
    }
}

pub fn urls(texts: &[String]) -> Vec<Url> {
    texts.iter().filter_map(|text| text.parse().ok()).collect()
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Dialect {
    /// The text is one statement.
    Plain,
    /// The statement at this position of a Postgres client's message.
    Postgres(usize),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sql {
    pub text: Arc<str>,
    pub dialect: Dialect,
    /// One row as an Arrow stream, or nothing.
    pub parameters: Vec<u8>,
}

impl Sql {
    pub fn new(text: Arc<str>, dialect: Dialect) -> Result<Self, QueryError> {
        within(text.len(), MAX_SQL_BYTES, "bytes")
            .map_err(|error| QueryError::TooLarge(format!("the SQL is {error}")))?;
        Ok(Self { text, dialect, parameters: Vec::new() })
    }

    pub fn with_values(self, values: &[ScalarValue]) -> Result<Self, QueryError> {
        let mut columns = Vec::new();
        for value in values {
            columns.push(("", value.to_array().map_err(query_error)?));
        }
        if columns.is_empty() {
            return Ok(self);
        }
        Ok(Self {
            parameters: encode_batch(
                &RecordBatch::try_from_iter(columns).map_err(QueryError::internal)?,
            )
            .map_err(QueryError::internal)?,
            ..self
        })
    }

    pub fn values(&self) -> Result<Vec<ScalarValue>, QueryError> {
        if self.parameters.is_empty() {
            return Ok(Vec::new());
        }
        let row = decode_batch(&self.parameters).ok().filter(|row| row.num_rows() == 1);
        let row =
            row.ok_or_else(|| QueryError::Invalid("the parameters are not one row".to_owned()))?;
        let values = row.columns().iter().map(|column| ScalarValue::try_from_array(column, 0));
        values.collect::<Result<_, _>>().map_err(query_error)
    }
}

#[derive(Serialize, Deserialize)]
pub enum Job {
    Split(String),
    Describe(Sql),
    /// With the workers that answer now.
    Run {
        sql: Sql,
        workers: Vec<String>,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Split(Vec<Action>),
    Described(Described),
    /// All the rows have been sent.
    Done,
    Failed(QueryError),
}

/// Two schemas, each as an Arrow stream. A parameter that may have any type has the type null.
#[derive(Serialize, Deserialize)]
pub struct Described {
    columns: Vec<u8>,
    parameters: Vec<u8>,
}

impl Described {
    pub fn new(Description { schema, parameters }: Description) -> Result<Self, QueryError> {
        let field = |own: Option<DataType>| Field::new("", own.unwrap_or(DataType::Null), true);
        let parameters = Schema::new(parameters.into_iter().map(field).collect::<Vec<_>>());
        Ok(Self {
            columns: encode_batch(&RecordBatch::new_empty(schema)).map_err(QueryError::internal)?,
            parameters: encode_batch(&RecordBatch::new_empty(parameters.into()))
                .map_err(QueryError::internal)?,
        })
    }

    pub fn read(self) -> Result<Description, QueryError> {
        let parameters = decode_batch(&self.parameters)?.schema();
        let types = parameters.fields().iter().map(|field| field.data_type().clone());
        Ok(Description {
            schema: decode_batch(&self.columns)?.schema(),
            parameters: types.map(|own| (!own.is_null()).then_some(own)).collect(),
        })
    }
}

pub fn framing() -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder().max_frame_length(2 * MAX_ROW_BYTES).new_codec()
}

pub fn is_json(frame: &[u8]) -> bool {
    frame.first() == Some(&JSON)
}

pub fn encode(message: &impl Serialize) -> Result<Bytes, QueryError> {
    let mut frame = vec![JSON];
    serde_json::to_writer(&mut frame, message).map_err(|_| unexpected())?;
    Ok(frame.into())
}

pub fn decode<T: DeserializeOwned>(frame: &[u8]) -> Result<T, QueryError> {
    serde_json::from_slice(frame.get(1..).unwrap_or_default()).map_err(|_| unexpected())
}

pub fn encode_batch(batch: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(batch)?;
    writer.into_inner()
}

pub fn decode_batch(bytes: &[u8]) -> Result<RecordBatch, QueryError> {
    StreamReader::try_new(bytes, None)
        .map_err(QueryError::internal)?
        .next()
        .ok_or_else(unexpected)?
        .map_err(QueryError::internal)
}

pub fn unexpected() -> QueryError {
    QueryError::Internal("the server and its SQL runner do not understand each other".to_owned())
}
