//! Arrow Flight SQL.
//!
//! Nothing is kept between calls: a handle or a ticket holds its whole query, so that any server
//! behind one address can answer it.

mod handle;
mod service;

use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use flamelake_api::QueryError;
use flamelake_http::access::{Access, Right, presented};
use flamelake_runners::SqlRunners;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::metadata::MetadataMap;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};
use tonic::{Request, Status};

const AUTHORIZATION: &str = "authorization";
/// After a stop, how long running calls get.
const LAST_CALLS: Duration = Duration::from_secs(15);

pub async fn serve(
    socket: TcpListener,
    runners: Arc<SqlRunners>,
    access: Access,
    stop: CancellationToken,
) -> Result<(), tonic::transport::Error> {
    let mut server = Server::builder();
    if let Some(tls) = &access.tls {
        let identity = Identity::from_pem(&tls.certificates, &tls.key);
        server = server.tls_config(ServerTlsConfig::new().identity(identity))?;
    }
    let clock = runners.engine().clone();
    let check = move |request: Request<()>| {
        let (tokens, given) = (&access.tokens, secret(request.metadata()).unwrap_or_default());
        let of_session = tokens.rights_of_session(&String::from_utf8_lossy(&given), clock.now());
        match tokens.admits(Some(&given), Right::Read)
            || of_session.iter().any(|right| right.covers(Right::Read))
        {
            true => Ok(request),
            false => Err(Status::unauthenticated(
                "give the token for reading, as the password or as a bearer token",
            )),
        }
    };
    let service = FlightServiceServer::with_interceptor(service::FlightSql(runners), check);
    let incoming = TcpIncoming::from(socket).with_nodelay(Some(true));
    let serving = server.serve_with_incoming_shutdown(service, incoming, stop.cancelled());
    tokio::select! {
        served = serving => served,
        () = async { stop.cancelled().await; tokio::time::sleep(LAST_CALLS).await } => Ok(()),
    }
}

/// A token, or the session that a handshake gave for one.
fn secret(metadata: &MetadataMap) -> Option<Vec<u8>> {
    presented(metadata.get(AUTHORIZATION)?.as_bytes())
}

fn failure(error: QueryError) -> Status {
    match error {
        QueryError::Invalid(message) => Status::invalid_argument(message),
        QueryError::NotFound(message) => Status::not_found(message),
        QueryError::TooLarge(message) => Status::resource_exhausted(message),
        QueryError::Unavailable(message) => Status::unavailable(message),
        QueryError::Internal(message) => Status::internal(message),
    }
}
