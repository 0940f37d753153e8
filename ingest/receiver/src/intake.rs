//! The way of every upload: read the body, decode it, and put its records on the bus.
//!
//! A success means that the bus has them for good. Sending them again is always safe.

mod decoders;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{ConnectInfo, Request};
use decoders::Decoders;
use flamelake_bus::{BusError, Parcel, Publisher};
use flamelake_formats::{Decoded, FileError, Hints, Submission};
use flamelake_http::{ApiError, ErrorCode, read_body, tenant};
use flamelake_model::labels::TENANT;
use flamelake_model::record::SentPprof;
use flamelake_model::time::format_seconds;
use flamelake_model::{Labels, Packing, Record, Source, UnixNanos};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::Control;
use crate::budget::Budget;
use crate::census::Census;

/// Further requests wait, with their bodies unread.
const PARALLEL_UPLOADS: usize = 256;
/// Of one upload. A record is several times larger than its parcel.
const MOST_KEPT_BYTES: usize = 1 << 20;
/// For a sender's own label `tenant`, when the request names a tenant too.
const SENDERS_TENANT: &str = "exported_tenant";

pub struct Intake {
    publisher: Arc<dyn Publisher>,
    pub control: Arc<Control>,
    uploads: Semaphore,
    pub bodies: Budget,
    census: Arc<Mutex<Census>>,
    /// A profile is largest while it is decoded, so only one per core is.
    decoders: Arc<Decoders>,
}

/// What a decoder knows of its request, and the records that it has made.
pub struct Upload {
    pub now: UnixNanos,
    /// Without the port, which changes with each connection.
    pub peer: String,
    tenant: Option<String>,
    retention: Option<Duration>,
    census: Arc<Mutex<Census>>,
    packing: Packing,
    parcels: Vec<(Parcel, Option<Record>)>,
    decoded_bytes: usize,
}

/// Who sent a request.
#[derive(Clone)]
pub struct Sender {
    peer: String,
    tenant: Option<String>,
}

impl Sender {
    pub fn of(request: &Request) -> Result<Self, ApiError> {
        let peer = request.extensions().get::<ConnectInfo<SocketAddr>>();
        let peer = peer.map(|peer| peer.ip().to_canonical().to_string()).unwrap_or_default();
        Ok(Self { peer, tenant: tenant::to_write(request.headers())? })
    }
}

impl Upload {
    /// The sender's labels, with the request's tenant. A label that names another one makes way.
    pub fn with_tenant(&self, mut labels: Labels) -> Labels {
        if let Some(tenant) = &self.tenant {
            let own = labels.insert(TENANT.to_owned(), tenant.clone());
            labels.extend(
                own.filter(|own| own != tenant).map(|own| (SENDERS_TENANT.to_owned(), own)),
            );
        }
        labels
    }

    /// For a pushed profile that is decoded already. `sent` is the file that gives this very profile.
    pub fn push(
        &mut self,
        labels: Labels,
        mut decoded: Decoded,
        sent: Option<SentPprof<'_>>,
    ) -> Result<(), ApiError> {
        let is_changed =
            self.tenant.is_some() && decoded.profile.rename_sample_label(TENANT, SENDERS_TENANT);
        let (labels, peer) = (self.with_tenant(labels), self.peer.clone());
        let submission = Submission {
            source: Source::Push,
            labels,
            peer,
            time: None,
            length: None,
            hints: Hints::default(),
        };
        let record = submission.record(decoded, self.now).map_err(about_profile)?;
        self.add_with(record, sent.filter(|_| !is_changed))
    }

    pub fn add(&mut self, record: Record) -> Result<(), ApiError> {
        self.add_with(record, None)
    }

    fn add_with(&mut self, record: Record, sent: Option<SentPprof<'_>>) -> Result<(), ApiError> {
        let time = record.header.time;
        // It would be acknowledged, and deleted at once.
        if let Some(retention) = self.retention.filter(|_| record.header.source == Source::Push)
            && time < self.now - retention
        {
            return Err(ApiError::invalid(format!(
                "it is dated {time}, which is past the retention of {}; import it to keep it, or give a time",
                format_seconds(retention.as_secs()),
            )));
        }
        self.admit(&record)?;
        let decoded_bytes = self.decoded_bytes + record.memory_bytes();
        let is_kept = decoded_bytes <= MOST_KEPT_BYTES;
        let payload = match sent.filter(|sent| sent.content.len() <= MOST_KEPT_BYTES) {
            Some(sent) if is_kept && self.packing == Packing::AsSent => record.encode_as_sent(sent),
            _ => record.encode_with(self.packing),
        };
        let payload = payload.map_err(|error| ApiError::new(ErrorCode::TooLarge, error))?;
        self.decoded_bytes = decoded_bytes;
        self.parcels.push((Parcel::encoded(&record, payload.into()), is_kept.then_some(record)));
        Ok(())
    }

    /// For a record that is added as a parcel.
    pub fn admit(&self, Record { header, .. }: &Record) -> Result<(), ApiError> {
        header.check_not_ahead(self.now).map_err(FileError::from)?;
        let mut census = self.census.lock().unwrap_or_else(PoisonError::into_inner);
        census.admit(&header.origin, self.now).map_err(|error| {
            ApiError::new(
                ErrorCode::TooLarge,
                format!("it is one too many: the limit is {} {}", error.limit, error.what),
            )
        })
    }

    pub fn add_parcel(&mut self, parcel: Parcel) {
        self.parcels.push((parcel, None));
    }
}

pub fn about_profile(error: impl Into<FileError>) -> ApiError {
    let error = ApiError::from(error.into());
    ApiError { message: format!("the profile is refused: {}", error.message), ..error }
}

impl Intake {
    pub fn new(publisher: Arc<dyn Publisher>, control: Arc<Control>) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let decoders = Decoders::new(cores);
        let (bodies, census) = Default::default();
        Self {
            publisher,
            control,
            uploads: Semaphore::new(PARALLEL_UPLOADS),
            bodies,
            census,
            decoders,
        }
    }

    pub async fn accept<T: Send + 'static>(
        &self,
        request: Request,
        limit: usize,
        decode: impl FnOnce(Bytes, &mut Upload) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let (_turn, sender) = (self.turn().await?, Sender::of(&request)?);
        let (request, share) = self.bodies.meter(request);
        let body = read_body(request.into_body(), limit).await;
        let body = share.check().and(body)?;
        self.deliver(sender, |upload| decode(body, upload)).await
    }

    /// To hold from before a body is read until it is delivered.
    pub async fn turn(&self) -> Result<SemaphorePermit<'_>, ApiError> {
        self.uploads.acquire().await.map_err(ApiError::internal)
    }

    /// What `decode` has added is published even if it then fails: one bad profile loses no other.
    pub async fn deliver<T: Send + 'static>(
        &self,
        Sender { peer, tenant }: Sender,
        decode: impl FnOnce(&mut Upload) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let (now, retention) = (self.control.now(), self.control.retention().await);
        let mut upload = Upload {
            now,
            peer,
            tenant,
            retention,
            census: self.census.clone(),
            packing: self.publisher.packing(),
            parcels: Vec::new(),
            decoded_bytes: 0,
        };
        let decoding = self.decoders.run(move || (decode(&mut upload), upload.parcels));
        let (outcome, parcels) = decoding.await.map_err(ApiError::internal)?;
        let publishing = parcels.into_iter().map(|(parcel, record)| async move {
            match record {
                Some(record) => self.publisher.publish_with(&parcel, record).await,
                None => self.publisher.publish(&parcel).await,
            }
        });
        futures::future::try_join_all(publishing).await.map_err(|error| match error {
            BusError::Refused(_) => ApiError::new(ErrorCode::TooLarge, error),
            BusError::Unavailable(_) => ApiError::new(ErrorCode::Unavailable, error),
        })?;
        outcome
    }
}
