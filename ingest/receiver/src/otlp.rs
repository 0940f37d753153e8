//! OpenTelemetry's profiles, over HTTP and over gRPC, which share one port.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::{Buf, Bytes};
use flamelake_formats::otlp::{self, ExportRequest, ExportResponse, Exported, PartialSuccess};
use flamelake_http::connect::Codec;
use flamelake_http::{ApiError, ErrorCode, Need, Routes};
use flamelake_model::limits::{MAX_FILE_BYTES, MAX_INFLATED_BYTES};
use prost::Message;
use tonic::Status;
use tonic::codec::{CompressionEncoding, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::server::Grpc;

use crate::intake::{Intake, Sender, Upload};

const OTLP_EXPORT: &str =
    "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export";

pub fn router() -> Routes<Arc<Intake>> {
    Routes::new().route(Need::Write, "/v1development/profiles", post(over_http)).route(
        Need::Write,
        OTLP_EXPORT,
        post(over_grpc),
    )
}

/// Profiles that are refused make a partial success, unless all are.
fn add_all(request: &ExportRequest, upload: &mut Upload) -> Result<ExportResponse, ApiError> {
    let mut add = |Exported { labels, decoded }| upload.push(labels, decoded, None);
    let outcomes: Vec<_> = otlp::decode(request)
        .into_iter()
        .map(|one| {
            one.map_err(|why| ApiError::invalid(format!("the profile is refused: {why}")))
                .and_then(&mut add)
        })
        .collect();
    let refusals: Vec<&ApiError> =
        outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).collect();
    let Some(first) = refusals.first() else { return Ok(ExportResponse::default()) };
    let message = first.message.clone();
    match refusals.len() == outcomes.len() {
        true => Err(ApiError::new(first.code, message)),
        false => Ok(ExportResponse {
            partial_success: Some(PartialSuccess {
                rejected_profiles: refusals.len() as i64,
                error_message: message,
            }),
        }),
    }
}

async fn over_http(
    State(intake): State<Arc<Intake>>,
    request: Request,
) -> Result<Response, ApiError> {
    let codec = Codec::of(request.headers())?;
    let decode = move |body: Bytes, upload: &mut Upload| {
        add_all(&codec.decode(&body, MAX_INFLATED_BYTES)?, upload)
    };
    Ok(match intake.accept(request, MAX_FILE_BYTES, decode).await {
        Ok(reply) => codec.reply(&reply),
        Err(error) => {
            let status = grpc_status(&error);
            let body = codec
                .reply(&RpcStatus { code: status.code() as i32, message: error.message.clone() });
            let (mut head, _) = error.into_response().into_parts();
            head.headers.extend(body.headers().clone());
            Response::from_parts(head, body.into_body())
        }
    })
}

/// `google.rpc.Status`, which is OTLP's body for a failure.
#[derive(Message, serde::Serialize)]
struct RpcStatus {
    #[prost(int32, tag = "1")]
    code: i32,
    #[prost(string, tag = "2")]
    message: String,
}

/// Senders try again only after `unavailable`.
pub fn grpc_status(error: &ApiError) -> Status {
    match error.code {
        ErrorCode::Unavailable | ErrorCode::Busy => Status::unavailable(&error.message),
        ErrorCode::Unauthenticated => Status::unauthenticated(&error.message),
        ErrorCode::PermissionDenied => Status::permission_denied(&error.message),
        ErrorCode::Internal => Status::internal(&error.message),
        ErrorCode::Invalid | ErrorCode::NotFound | ErrorCode::TooLarge => {
            Status::invalid_argument(&error.message)
        }
    }
}

async fn over_grpc(
    State(intake): State<Arc<Intake>>,
    request: Request,
) -> Result<Response, ApiError> {
    let (_turn, sender) = (intake.turn().await?, Sender::of(&request)?);
    let (request, share) = intake.bodies.meter(request);
    let export = tower::service_fn(|call: tonic::Request<Bytes>| {
        let decode = move |upload: &mut Upload| {
            let unreadable = |error| ApiError::invalid(format!("cannot read the request: {error}"));
            add_all(&ExportRequest::decode(call.into_inner()).map_err(unreadable)?, upload)
        };
        let delivered = intake.deliver(sender.clone(), decode);
        async { delivered.await.map(tonic::Response::new).map_err(|error| grpc_status(&error)) }
    });
    let mut grpc = Grpc::new(Undecoded)
        .accept_compressed(CompressionEncoding::Gzip)
        .accept_compressed(CompressionEncoding::Zstd)
        .max_decoding_message_size(MAX_FILE_BYTES);
    let late = |_| ApiError::new(ErrorCode::Unavailable, "the request took too long to arrive");
    let reply = tokio::time::timeout(flamelake_http::BODY_TIMEOUT, grpc.unary(export, request));
    let reply = reply.await.map_err(late)?;
    share.check().map(|()| reply.into_response())
}

/// Leaves a request as bytes, to be decoded in its turn and off the async threads.
struct Undecoded;

impl tonic::codec::Codec for Undecoded {
    type Encode = ExportResponse;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Decoder for Undecoded {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, source: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(source.copy_to_bytes(source.remaining())))
    }
}

impl Encoder for Undecoded {
    type Item = ExportResponse;
    type Error = Status;

    fn encode(&mut self, reply: ExportResponse, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        reply.encode(out).map_err(|error| Status::internal(error.to_string()))
    }
}
