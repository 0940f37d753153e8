//! The routes through which Pyroscope's clients upload binaries.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, Request, State};
use axum::response::Response;
use axum::routing::post;
use flamelake_formats::pyroscope::Empty;
use flamelake_formats::pyroscope::debuginfo::{
    DebuginfoList, FileMetadata, ObjectMetadata, OneBinary, STATE_UPLOADED, ShouldUpload,
    Timestamp, UploadVerdict,
};
use flamelake_http::connect::{Codec, ConnectError};
use flamelake_http::{ApiError, Need, Routes, read_body};
use flamelake_model::symbols::Richness;
use prost::Message;
use serde::de::DeserializeOwned;

use crate::Control;

const SERVICE: &str = "/debuginfo.v1alpha1.DebuginfoService";
const MAX_REQUEST_BYTES: usize = 64 << 10;

type Reply = Result<Response, ConnectError>;

pub fn router() -> Routes<Arc<Control>> {
    Routes::new()
        .route(Need::Write, &format!("{SERVICE}/ShouldInitiateUpload"), post(should_upload))
        .route(Need::Write, &format!("{SERVICE}/Upload/{{id}}"), post(upload))
        .route(Need::Write, &format!("{SERVICE}/UploadFinished"), post(finished))
        .route(Need::Read, &format!("{SERVICE}/ListDebuginfo"), post(list))
        .route(Need::Admin, &format!("{SERVICE}/DeleteDebuginfo"), post(delete))
}

async fn read<T: Message + Default + DeserializeOwned>(
    request: Request,
) -> Result<(Codec, T), ApiError> {
    let codec = Codec::of(request.headers())?;
    let body = read_body(request.into_body(), MAX_REQUEST_BYTES).await?;
    Ok((codec, codec.decode(&body, MAX_REQUEST_BYTES)?))
}

async fn should_upload(State(control): State<Arc<Control>>, request: Request) -> Reply {
    let (codec, ShouldUpload { file }) = read(request).await?;
    let FileMetadata { gnu_build_id: id, name } = file.unwrap_or_default();
    if id.is_empty() {
        return Err(ApiError::invalid("the file has no GNU build id").into());
    }
    // The client does not say how rich its file is.
    let (should_initiate_upload, reason) = if control.symbols().await?.of_build(&id).is_some() {
        (false, "Its symbols are stored.")
    } else if control.grants().grant(&id, Richness::Exports, &name, control.now()) {
        (true, "Its symbols are not stored.")
    } else {
        (false, "Another client is uploading it.")
    };
    Ok(codec.reply(&UploadVerdict { should_initiate_upload, reason: reason.to_owned() }))
}

async fn upload(
    State(control): State<Arc<Control>>,
    Path(id): Path<String>,
    body: Body,
) -> Result<(), ApiError> {
    let name = control.grants().name_of(&id).unwrap_or(id);
    let mut spool = control.new_spool()?;
    spool.add(&name, body.into_data_stream()).await?;
    control.store_symbols(spool).await.map(drop)
}

/// The upload itself has stored it, under the ids that the file really has.
async fn finished(State(control): State<Arc<Control>>, request: Request) -> Reply {
    let (codec, OneBinary { gnu_build_id: id }) = read(request).await?;
    match control.symbols().await?.of_build(&id) {
        Some(_) => Ok(codec.reply(&Empty {})),
        None => {
            Err(ApiError::not_found(format!("no uploaded file has the build id {id:?}")).into())
        }
    }
}

async fn list(State(control): State<Arc<Control>>, request: Request) -> Reply {
    let (codec, Empty {}) = read(request).await?;
    let mut object = Vec::new();
    for meta in control.symbols().await?.iter() {
        object.push(ObjectMetadata {
            file: FileMetadata { gnu_build_id: meta.build_ids[0].clone(), name: meta.name.clone() },
            state: STATE_UPLOADED,
            finished_at: Timestamp { seconds: meta.uploaded.seconds() },
            size_bytes: meta.file.bytes as i64,
        });
    }
    Ok(codec.reply(&DebuginfoList { object }))
}

async fn delete(State(control): State<Arc<Control>>, request: Request) -> Reply {
    let (codec, OneBinary { gnu_build_id }) = read(request).await?;
    control.delete_symbols(&gnu_build_id).await?;
    Ok(codec.reply(&Empty {}))
}
