//! Our own routes for symbols.

use std::sync::Arc;

use axum::Json;
use axum::body::{Body, HttpBody};
use axum::extract::{Path, Request, State};
use axum::http::header::CONTENT_TYPE;
use flamelake_api::symbols::{StoredSymbols, SymbolReport};
use flamelake_http::{ApiError, BODY_TIMEOUT, ErrorCode, Params, read_json};
use flamelake_model::symbols::{MAX_OFFERS, Offers, WantedOffers};
use flamelake_symbols::MAX_UPLOAD_BYTES;
use futures::{Stream, StreamExt};
use multer::{Constraints, Multipart, SizeLimit};
use serde::Deserialize;
use utoipa::IntoParams;

use super::spool::check_size;
use crate::Control;

const UNNAMED: &str = "binary";

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct UploadParams {
    /// The file's name, to show in lists
    name: Option<String>,
}

/// multer reads for as long as chunks are ready, and would hold a fast sender's whole file in memory.
fn one_at_a_time<T: Send>(chunks: impl Stream<Item = T> + Send) -> impl Stream<Item = T> + Send {
    chunks.then(async |chunk| {
        tokio::task::yield_now().await;
        chunk
    })
}

/// Upload a binary, to name its frames
///
/// The body is one ELF file, or a multipart form with a binary and its debug files. Only a table of
/// their symbols is kept. Profiles that are stored already get the names too.
#[utoipa::path(
    post, path = "/api/v1/symbols", tag = "symbols", params(UploadParams),
    request_body(content = [u8], content_type = "application/octet-stream"),
    responses((status = OK, description = "What the store has now", body = SymbolReport), ApiError),
)]
pub async fn upload_symbols(
    State(control): State<Arc<Control>>,
    params: Params,
    request: Request,
) -> Result<Json<SymbolReport>, ApiError> {
    let UploadParams { name } = params.finish()?;
    let content_type = request.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let boundary = content_type.and_then(|text| multer::parse_boundary(text).ok());
    check_size(request.body().size_hint().lower())?;
    let (mut spool, body) = (control.new_spool()?, request.into_body().into_data_stream());
    match boundary {
        None => drop(spool.add(name.as_deref().unwrap_or(UNNAMED), body).await?),
        Some(boundary) => {
            let limit =
                Constraints::new().size_limit(SizeLimit::new().whole_stream(MAX_UPLOAD_BYTES));
            let mut form = Multipart::with_constraints(one_at_a_time(body), boundary, limit);
            let stalled = |_| ApiError::new(ErrorCode::Unavailable, "the form stopped arriving");
            let unreadable = |error| ApiError::invalid(format!("cannot read the form: {error}"));
            while let Some(part) = tokio::time::timeout(BODY_TIMEOUT, form.next_field())
                .await
                .map_err(stalled)?
                .map_err(unreadable)?
            {
                let name = part.file_name().unwrap_or(UNNAMED).to_owned();
                spool.add(&name, part).await?;
            }
        }
    }
    if spool.names.is_empty() {
        return Err(ApiError::invalid("the form has no file"));
    }
    control.store_symbols(spool).await.map(Json)
}

/// Ask which binaries to upload
///
/// Of several senders that offer the same one, only the first is asked for it.
#[utoipa::path(
    post, path = "/api/v1/symbol-offers", tag = "symbols", request_body = Offers,
    responses((status = OK, description = "Those that the store lacks", body = WantedOffers), ApiError),
)]
pub async fn offer_symbols(
    State(control): State<Arc<Control>>,
    params: Params,
    body: Body,
) -> Result<Json<WantedOffers>, ApiError> {
    params.refuse_any()?;
    let Offers { offers } = read_json(body).await?;
    if offers.len() > MAX_OFFERS {
        return Err(ApiError::new(
            ErrorCode::TooLarge,
            format!("offer at most {MAX_OFFERS} at once"),
        ));
    }
    Ok(Json(WantedOffers { wanted: control.choose_offers(&offers).await? }))
}

/// Delete a binary's symbols
///
/// Its frames become addresses again, except in history.
#[utoipa::path(
    delete, path = "/api/v1/symbols/{id}", tag = "symbols",
    params(("id" = String, Path, description = "Any of the binary's ids")),
    responses((status = OK, description = "They are gone", body = StoredSymbols), ApiError),
)]
pub async fn delete_symbols(
    State(control): State<Arc<Control>>,
    Path(id): Path<String>,
) -> Result<Json<StoredSymbols>, ApiError> {
    control.delete_symbols(&id).await.map(Json)
}
