//! A statement and its parameters, as the bytes that a client holds for us. No IO.

use arrow::array::RecordBatch;
use bytes::Bytes;
use flamelake_api::QueryError;
use flamelake_runners::{Dialect, Sql, encode_batch};
use prost::Message;

#[derive(Message)]
pub struct Handle {
    #[prost(string, tag = "1")]
    sql: String,
    /// One row as an Arrow stream, or nothing.
    #[prost(bytes = "vec", tag = "2")]
    parameters: Vec<u8>,
}

fn foreign<E>(_: E) -> QueryError {
    QueryError::Invalid("the handle is not one that this server gave".to_owned())
}

impl Handle {
    pub fn new(sql: String) -> Self {
        Self { sql, parameters: Vec::new() }
    }

    pub fn read(bytes: Bytes) -> Result<Self, QueryError> {
        Self::decode(bytes).map_err(foreign)
    }

    pub fn bytes(&self) -> Bytes {
        self.encode_to_vec().into()
    }

    pub fn bound(self, row: &RecordBatch) -> Result<Self, QueryError> {
        Ok(Self { parameters: encode_batch(row).map_err(QueryError::internal)?, ..self })
    }

    pub fn sql(&self) -> Result<Sql, QueryError> {
        let sql = Sql::new(self.sql.as_str().into(), Dialect::Plain)?;
        Ok(Sql { parameters: self.parameters.clone(), ..sql })
    }
}
