//! SQL over HTTP.

mod formats;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use flamelake_api::QueryError;
use flamelake_engine::sql::{MAX_SQL_BYTES, Rows};
use flamelake_http::{ApiError, Params, read_body};
use flamelake_runners::{Dialect, Sent, Sql, SqlRunners};
use flamelake_store::blocking;
use formats::Encoder;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::reply::{Reply, document};

/// Starts the last line of a reply that failed after its status was sent.
pub const LATE_ERROR: &str = "\nflamelake-error: ";
/// Until this much is ready, a failure can still have a status of its own.
const HELD_BYTES: usize = 4 << 20;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum SqlFormat {
    #[default]
    Json,
    Grid,
    Csv,
    Arrow,
    Parquet,
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct SqlParams {
    /// `json` is a list of row objects, and `arrow` an IPC stream. `grid` is JSON too: `columns`, each with a `name`
    /// and a `kind`, and `rows` of texts, so it keeps repeated names, long integers and infinities
    #[param(inline)]
    pub format: SqlFormat,
}

/// Run one read-only SQL statement
///
/// A reply over 4 MiB is sent as it is made. If the query fails then, a last line
/// `flamelake-error: …` is sent and the connection is broken.
#[utoipa::path(
    post, path = "/api/v1/sql", tag = "query", params(SqlParams),
    request_body(content = String, content_type = "text/plain", example = "SELECT * FROM top('cpu') LIMIT 10"),
    responses(
        (status = OK, description = "The rows, in the format asked for", content(
            (Vec<Object> = "application/json"), (String = "text/csv"),
            ([u8] = "application/vnd.apache.arrow.stream"), ([u8] = "application/vnd.apache.parquet"),
        )),
        ApiError,
    ),
)]
pub async fn sql(State(runners): State<Arc<SqlRunners>>, params: Params, body: Body) -> Reply {
    let SqlParams { format } = params.finish()?;
    let body = read_body(body, MAX_SQL_BYTES).await?;
    let text = str::from_utf8(&body).map_err(|_| ApiError::invalid("the SQL is not UTF-8"))?;
    let mut chunks =
        encoded(runners.run(Sql::new(text.into(), Dialect::Plain)?).await?, format)?.boxed();
    let mut held = Vec::new();
    while held.len() < HELD_BYTES {
        match chunks.try_next().await? {
            Some(chunk) => held.extend(chunk),
            None => return Ok(document(format.content_type(), held)),
        }
    }
    let rest = chunks.flat_map(|chunk| match chunk {
        Ok(chunk) => stream::iter([Ok(chunk)]).left_stream(),
        Err(error) => {
            let last_line = format!("{LATE_ERROR}{error}\n").into_bytes();
            // The pause lets the line out before the connection breaks.
            let failure = async move { (tokio::task::yield_now().await, Err(error)).1 };
            stream::iter([Ok(last_line)]).chain(stream::once(failure)).right_stream()
        }
    });
    Ok(document(format.content_type(), Body::from_stream(stream::iter([Ok(held)]).chain(rest))))
}

fn encoded(
    Rows { schema, batches }: Rows,
    format: SqlFormat,
) -> Result<impl Stream<Item = Result<Vec<u8>, QueryError>>, QueryError> {
    let start = Some((Encoder::new(format, schema)?, batches, Sent::default()));
    Ok(stream::try_unfold(start, async |open| {
        let Some((mut encoder, mut batches, mut sent)) = open else { return Ok(None) };
        let Some(batch) = batches.try_next().await? else {
            return Ok(Some((blocking(|| encoder.finish()).await?, None)));
        };
        let (chunk, encoder) = blocking(move || (encoder.write(&batch), encoder)).await;
        let chunk = chunk?;
        sent.add(chunk.len())?;
        Ok(Some((chunk, Some((encoder, batches, sent)))))
    }))
}
