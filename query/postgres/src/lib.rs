//! The Postgres wire protocol.
//!
//! datafusion-postgres supplies the protocol, `pg_catalog` and the encoding of rows. Its own
//! handlers are not used: they share one writable session, and know nothing of our limits.

mod browsers;
mod catalog;
mod handler;
mod login;
mod session;
mod wire;
mod zone;

use std::io;
use std::sync::Arc;
use std::time::Duration;

pub use catalog::Catalog;
use datafusion_postgres::pgwire::api::ConnectionManager;
use datafusion_postgres::pgwire::error::{ErrorInfo, PgWireError};
use flamelake_api::QueryError;
use flamelake_http::access::Access;
use flamelake_runners::SqlRunners;
use handler::Handler;
use login::Login;
use tokio::io::Interest;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

/// Further ones wait to be accepted.
const MAX_CONNECTIONS: usize = 256;
const PAUSE: Duration = Duration::from_millis(250);

pub async fn serve(
    socket: TcpListener,
    runners: Arc<SqlRunners>,
    access: Access,
    stop: CancellationToken,
) {
    let handler = Arc::new(Handler::new(runners));
    let login = Login::new(&access, Arc::new(ConnectionManager::new()));
    let tls = access.tls.map(|mut tls| {
        tls.config.alpn_protocols = vec![b"postgresql".to_vec()];
        TlsAcceptor::from(Arc::new(tls.config))
    });
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            () = stop.cancelled() => return,
            Some(_) = connections.join_next() => continue,
            accepted = socket.accept(), if connections.len() < MAX_CONNECTIONS => accepted,
        };
        match accepted {
            Ok((stream, _)) => {
                let connection = Connection { handler: handler.clone(), login: login.clone() };
                connections.spawn(connection.run(stream, tls.clone()));
            }
            Err(error) => {
                tracing::warn!("cannot accept a Postgres connection: {error}");
                tokio::time::sleep(PAUSE).await;
            }
        }
    }
}

struct Connection {
    handler: Arc<Handler>,
    login: Login,
}

impl Connection {
    /// The protocol reads nothing while a query runs, so a second handle watches for a client that
    /// has gone.
    async fn run(self, stream: TcpStream, tls: Option<TlsAcceptor>) -> io::Result<()> {
        let stream = stream.into_std()?;
        let watched = TcpStream::from_std(stream.try_clone()?)?;
        let closed = async {
            loop {
                let is_closed = watched.ready(Interest::READABLE).await?.is_read_closed();
                // Also once it is closed, since a request to cancel is sent and not waited for.
                tokio::time::sleep(PAUSE).await;
                if is_closed {
                    return Ok(());
                }
            }
        };
        tokio::select! {
            ended = wire::converse(TcpStream::from_std(stream)?, tls, self.handler, self.login) => ended,
            ended = closed => ended,
        }
    }
}

/// `code` is an SQLSTATE.
fn refusal(severity: &str, code: &str, message: impl ToString) -> PgWireError {
    let info = ErrorInfo::new(severity.to_owned(), code.to_owned(), message.to_string());
    PgWireError::UserError(Box::new(info))
}

fn failure(error: QueryError) -> PgWireError {
    let code = match error {
        QueryError::Invalid(_) | QueryError::NotFound(_) => "42000",
        QueryError::TooLarge(_) => "54000",
        QueryError::Unavailable(_) => "58000",
        QueryError::Internal(_) => "XX000",
    };
    refusal("ERROR", code, error)
}
