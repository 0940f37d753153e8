//! Accepts connections and serves HTTP on each, so that silent or many ones starve nothing else.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::http::Request;
use axum::serve::Listener;
use flamelake_http::access::Tls;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

/// For the TLS handshake, and again for the first request's headers.
const GREETING: Duration = Duration::from_secs(10);
/// Longer than clients keep an idle connection, so that none sends on one that is being closed.
const IDLE: Duration = Duration::from_secs(600);
/// After a stop, how long running requests get.
const LAST_REQUESTS: Duration = Duration::from_secs(15);
const MAX_CONNECTIONS: usize = 30_000;

pub async fn serve(
    mut socket: TcpListener,
    tls: Option<Tls>,
    routes: Router,
    stop: CancellationToken,
) {
    let tls = tls.map(|Tls { mut config, .. }| {
        // gRPC needs the first.
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        TlsAcceptor::from(Arc::new(config))
    });
    // The store and the bus need files too.
    let most = MAX_CONNECTIONS.min(flamelake_process::raise_open_files() / 2);
    let mut connections = JoinSet::new();
    loop {
        let (stream, peer) = tokio::select! {
            () = stop.cancelled() => break,
            Some(_) = connections.join_next() => continue,
            accepted = Listener::accept(&mut socket), if connections.len() < most => accepted,
        };
        let connection = Connection { peer, routes: routes.clone(), stop: stop.clone() };
        connections.spawn(connection.open(stream, tls.clone()));
    }
    drop(socket);
    let _ = timeout(LAST_REQUESTS, connections.join_all()).await;
}

struct Connection {
    peer: SocketAddr,
    routes: Router,
    stop: CancellationToken,
}

impl Connection {
    async fn open(self, stream: TcpStream, tls: Option<TlsAcceptor>) {
        let _ = stream.set_nodelay(true);
        let Some(tls) = tls else { return self.serve(stream).await };
        if let Ok(Ok(stream)) = timeout(GREETING, tls.accept(stream)).await {
            self.serve(stream).await;
        }
    }

    async fn serve(self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let (Self { peer, routes, stop }, asked) = (self, Arc::new(Notify::new()));
        let on_request = asked.clone();
        let service = routes.map_request(move |mut request: Request<_>| {
            on_request.notify_one();
            request.extensions_mut().insert(ConnectInfo(peer));
            request
        });
        let builder = Builder::new(TokioExecutor::new());
        let mut served =
            pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)));
        tokio::select! {
            biased;
            _ = &mut served => return,
            () = asked.notified() => {}
            () = sleep(GREETING) => return,
            () = stop.cancelled() => return,
        }
        loop {
            tokio::select! {
                _ = &mut served => return,
                () = asked.notified() => {}
                () = sleep(IDLE) => break,
                () = stop.cancelled() => break,
            }
        }
        // A request that still runs is finished.
        served.as_mut().graceful_shutdown();
        let _ = served.await;
    }
}
