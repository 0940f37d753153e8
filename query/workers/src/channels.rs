//! Connections to workers, from a query server or from another worker.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderValue, Request};
use datafusion::error::{DataFusionError, Result};
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{ChannelResolver, WorkerChannel};
use flamelake_api::QueryError;
use flamelake_engine::{datafusion_error, query_error};
use flamelake_model::Secret;
use quick_cache::sync::Cache;
use tonic::Code;
use tonic::body::Body;
use tonic::transport::{Channel, ClientTlsConfig};
use tower::ServiceExt;
use url::Url;

/// To connect, and to answer a ping. A frozen worker would otherwise hold its queries to their limit.
pub const PATIENCE: Duration = Duration::from_secs(5);
const MOST_KEPT: usize = 1024;

#[derive(Clone)]
pub struct Channels {
    bearer: Option<HeaderValue>,
    open: Arc<Cache<Url, Channel>>,
}

impl Channels {
    pub fn new(token: Option<&Secret>) -> Result<Self, QueryError> {
        let bearer = token.map(|token| HeaderValue::try_from(format!("Bearer {}", token.reveal())));
        let mut bearer = bearer.transpose().map_err(|_| {
            QueryError::Invalid("the workers' token must be printable ASCII".to_owned())
        })?;
        bearer.iter_mut().for_each(|bearer| bearer.set_sensitive(true));
        Ok(Self { bearer, open: Arc::new(Cache::new(MOST_KEPT)) })
    }
}

/// As [`query_error`], which does not know gRPC.
pub fn worker_error(error: DataFusionError) -> QueryError {
    if let DataFusionError::External(inner) = error.find_root()
        && let Some(status) = inner.downcast_ref::<tonic::Status>()
    {
        return QueryError::Unavailable(match status.code() {
            Code::Unauthenticated | Code::PermissionDenied => {
                "a worker refuses the token; see --worker-token".to_owned()
            }
            _ => format!("a worker cannot be reached: {}", status.message()),
        });
    }
    query_error(error)
}

/// A worker's URL has its address, and as its query the name on its certificate.
fn open(url: &Url) -> Result<Channel, QueryError> {
    let unusable = |error: &dyn std::error::Error| {
        QueryError::Unavailable(format!("cannot use the worker {url}: {error}"))
    };
    let endpoint = Channel::from_shared(url.origin().ascii_serialization())
        .map_err(|error| unusable(&error))?;
    let mut endpoint = endpoint
        .connect_timeout(PATIENCE)
        .http2_keep_alive_interval(PATIENCE)
        .keep_alive_timeout(PATIENCE);
    if url.scheme() == "https" {
        let tls =
            ClientTlsConfig::new().with_native_roots().domain_name(url.query().unwrap_or_default());
        endpoint = endpoint.tls_config(tls).map_err(|error| unusable(&error))?;
    }
    Ok(endpoint.connect_lazy())
}

#[async_trait]
impl ChannelResolver for Channels {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let (channel, bearer) = (
            self.open.get_or_insert_with(url, || open(url)).map_err(datafusion_error)?,
            self.bearer.clone(),
        );
        let sign = move |mut request: Request<Body>| {
            request.headers_mut().extend(bearer.clone().map(|bearer| (AUTHORIZATION, bearer)));
            request
        };
        Ok(create_worker_client(BoxCloneSyncChannel::new(channel.map_request(sign))))
    }
}
