//! An agent's side of the receiver's routes.

use std::time::Duration;

use async_trait::async_trait;
use flamelake_bus::{BusError, Parcel, Publisher};
use flamelake_model::Secret;
use flamelake_model::capture::Orders;
use flamelake_model::shards::ShardClaim;
use flamelake_model::symbols::{Offers, WantedOffers};
use flamelake_process::root_cause;
use reqwest::header::CONTENT_TYPE;
use reqwest::redirect::Policy;
use reqwest::{Body, Client, RequestBuilder, Response, StatusCode};
use url::Url;

use crate::{Form, OrderSource, SymbolSink, UploadError};

const TIMEOUT: Duration = Duration::from_secs(30);
/// A large binary takes long to send, and to convert.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// Gives orders, and delivers for an agent that does not speak to Kafka.
pub struct ReceiverClient {
    client: Client,
    token: Option<Secret>,
    api: String,
    /// Without any password.
    name: String,
}

impl ReceiverClient {
    pub fn new(receiver: &Url, token: Option<Secret>) -> reqwest::Result<Self> {
        Ok(Self {
            client: Client::builder().timeout(TIMEOUT).redirect(Policy::none()).build()?,
            token,
            api: format!("{}/api/v1", receiver.as_str().trim_end_matches('/')),
            name: format!("the receiver at {}", receiver.origin().ascii_serialization()),
        })
    }

    async fn call(&self, request: RequestBuilder) -> Result<Response, BusError> {
        let request =
            self.token.iter().fold(request, |request, token| request.bearer_auth(token.reveal()));
        let reply = request.send().await.map_err(|error| {
            BusError::Unavailable(format!("cannot reach {}: {}", self.name, root_cause(&error)))
        })?;
        let status = reply.status();
        if status.is_success() {
            return Ok(reply);
        }
        let reason =
            format!("{} answered {status}: {}", self.name, reply.text().await.unwrap_or_default());
        Err(match status {
            StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE => BusError::Refused(reason),
            _ => BusError::Unavailable(reason),
        })
    }
}

#[async_trait]
impl Publisher for ReceiverClient {
    async fn publish(&self, parcel: &Parcel) -> Result<(), BusError> {
        let request = self.client.post(format!("{}/records", self.api));
        self.call(request.body(parcel.payload.clone())).await.map(drop)
    }
}

#[async_trait]
impl OrderSource for ReceiverClient {
    async fn orders(&self, agent: &str, shard: Option<ShardClaim>) -> Result<Orders, String> {
        let mut request =
            self.client.get(format!("{}/orders", self.api)).query(&[("agent", agent)]);
        if let Some(ShardClaim { fleet, shard, interval }) = shard {
            let seconds = interval.as_secs();
            request =
                request.query(&[("fleet", fleet), ("shard", shard), ("interval_seconds", seconds)]);
        }
        let reply = self.call(request).await.map_err(|error| error.to_string())?;
        let unreadable = |error| format!("{} gave no orders: {}", self.name, root_cause(&error));
        reply.json().await.map_err(unreadable)
    }
}

#[async_trait]
impl SymbolSink for ReceiverClient {
    async fn offer(&self, offers: &Offers) -> Result<Vec<bool>, String> {
        let request = self.client.post(format!("{}/symbol-offers", self.api)).json(offers);
        let reply = self.call(request).await.map_err(|error| error.to_string())?;
        reply.json().await.map(|WantedOffers { wanted }| wanted).map_err(|error| root_cause(&error))
    }

    async fn upload(&self, Form { content_type, body }: Form) -> Result<(), UploadError> {
        let request = self.client.post(format!("{}/symbols", self.api)).timeout(UPLOAD_TIMEOUT);
        match self
            .call(request.header(CONTENT_TYPE, content_type).body(Body::wrap_stream(body)))
            .await
        {
            Ok(_) => Ok(()),
            Err(BusError::Refused(reason)) => Err(UploadError::Refused(reason)),
            Err(other) => Err(UploadError::Unavailable(other.to_string())),
        }
    }
}
