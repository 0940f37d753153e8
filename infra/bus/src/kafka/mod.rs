//! The bus on Apache Kafka.

mod connection;
mod diagnosis;
mod group;
mod tail;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use connection::set_defaults;
use flamelake_model::checkpoint::{Offset, Partition};
use flamelake_model::limits::MAX_RECORD_BYTES;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, TopicPartitionList};
use tail::Tail;
use tokio::sync::OnceCell;

use crate::{Bus, BusError, KafkaArgs, Membership, Parcel, Publisher, Reader, blocking};

const TIMEOUT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(100);
const NEW_TOPIC_PARTITIONS: u16 = 8;
/// A record, its key and Kafka's framing.
const MAX_MESSAGE_BYTES: usize = MAX_RECORD_BYTES + (1 << 20);

/// The least that the managed services allow.
const MANAGED_MESSAGE_BYTES: &str = "8388608";

pub struct Kafka {
    brokers: String,
    connection: ClientConfig,
    topic: String,
    spread: Vec<String>,
    new_partitions: u16,
    member: Mutex<Weak<group::Member>>,
    /// Each is made when first needed, so that a process can start while Kafka is away.
    producer: tokio::sync::Mutex<Option<FutureProducer>>,
    inspector: OnceCell<Arc<BaseConsumer>>,
}

impl Kafka {
    /// `None` when no brokers are given.
    pub fn from_args(args: &KafkaArgs) -> Result<Option<Self>, BusError> {
        let Some(brokers) = args.brokers.clone() else { return Ok(None) };
        // Left to the client, OpenSSL would free itself at exit, under threads that still use it.
        #[cfg(feature = "kafka-tls")]
        openssl_sys::init();
        Ok(Some(Self {
            connection: connection::settings(args, &brokers).map_err(BusError::Refused)?,
            brokers,
            topic: args.topic.clone(),
            spread: args.spread.clone(),
            new_partitions: args.kafka_partitions.unwrap_or(NEW_TOPIC_PARTITIONS),
            member: Mutex::default(),
            producer: tokio::sync::Mutex::default(),
            inspector: OnceCell::new(),
        }))
    }

    fn config(&self) -> ClientConfig {
        let mut config = self.connection.clone();
        let limit = MAX_MESSAGE_BYTES.to_string();
        let defaults = [
            ("client.id", "flamelake"),
            ("enable.metrics.push", "false"),
            ("message.max.bytes", &limit),
        ];
        set_defaults(&mut config, &defaults);
        // A broker would make the topic with one partition and a 1 MB limit.
        config.set("allow.auto.create.topics", "false");
        config
    }

    fn group_config(&self) -> ClientConfig {
        let mut config = self.config();
        set_defaults(&mut config, &[("group.id", &format!("{}-ingesters", self.topic))]);
        config.set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");
        config
    }

    fn reader(
        &self,
        starts: BTreeMap<Partition, Offset>,
        reads_others: bool,
    ) -> Result<Reader, BusError> {
        let failure = self.failure();
        let mut tail =
            Tail::new(self.consumer().map_err(&failure)?, &self.topic, starts, reads_others);
        Reader::spawn(move || tail.poll().map_err(&failure))
    }

    fn consumer(&self) -> Result<BaseConsumer, KafkaError> {
        let (mut config, limit) = (self.group_config(), (2 * MAX_MESSAGE_BYTES).to_string());
        set_defaults(
            &mut config,
            &[("fetch.queue.backoff.ms", "20"), ("receive.message.max.bytes", &limit)],
        );
        // The default would skip the whole backlog without a word.
        config.set("auto.offset.reset", "error").set("enable.partition.eof", "true").create()
    }

    fn failure(&self) -> impl Fn(KafkaError) -> BusError + Send + use<> {
        let place = format!("Kafka at {}, topic {}", self.brokers, self.topic);
        let code = |error: &KafkaError| match error {
            KafkaError::AdminOp(code) => Some(*code),
            other => other.rdkafka_error_code(),
        };
        move |error| match code(&error) {
            Some(RDKafkaErrorCode::MessageSizeTooLarge) => BusError::Refused(format!(
                "{place}, refuses a record this large; raise the topic's max.message.bytes"
            )),
            Some(RDKafkaErrorCode::OperationTimedOut | RDKafkaErrorCode::MessageTimedOut) => {
                BusError::Unavailable(format!("{place}, did not answer within {TIMEOUT:?}"))
            }
            Some(code) if matches!(error, KafkaError::AdminOp(_)) => {
                BusError::Unavailable(format!(
                    "{place}, is unavailable, since it cannot be created: {code}; create it by hand"
                ))
            }
            Some(code) => BusError::Unavailable(format!("{place}, is unavailable: {code}")),
            None => BusError::Unavailable(format!("{place}, is unavailable: {error}")),
        }
    }

    /// Every client starts here, so this is where a refused login shows.
    async fn create_topic(&self) -> Result<(), BusError> {
        let Err(error) = self.try_create_topic().await.map_err(self.failure()) else {
            return Ok(());
        };
        let (config, topic) = (self.config(), self.topic.clone());
        let cause = blocking(move || Ok(diagnosis::diagnose(&config, &topic))).await?;
        Err(cause.map_or(error.clone(), |cause| BusError::Unavailable(format!("{error}: {cause}"))))
    }

    async fn try_create_topic(&self) -> Result<(), KafkaError> {
        let config = self.config();
        let admin: AdminClient<DefaultClientContext> = config.create()?;
        let options =
            AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT));
        let mut refusal = RDKafkaErrorCode::Unknown;
        // Managed Kafka refuses a large limit, and even its own may be set for it.
        for limit in [config.get("message.max.bytes"), Some(MANAGED_MESSAGE_BYTES), None] {
            let mut topic =
                NewTopic::new(&self.topic, self.new_partitions.into(), TopicReplication::Fixed(-1));
            topic.config.extend(limit.map(|limit| ("max.message.bytes", limit)));
            refusal = match admin.create_topics([&topic], &options).await?.pop() {
                // Without the right to create it, it may well exist.
                Some(Err((
                    _,
                    RDKafkaErrorCode::TopicAlreadyExists
                    | RDKafkaErrorCode::TopicAuthorizationFailed,
                ))) => return Ok(()),
                Some(Err((_, code))) => code,
                _ => return Ok(()),
            };
            if ![RDKafkaErrorCode::PolicyViolation, RDKafkaErrorCode::InvalidConfig]
                .contains(&refusal)
            {
                break;
            }
        }
        // Someone may have created it by hand.
        let topic = self.topic.clone();
        let exists =
            move || Ok(config.create().is_ok_and(|consumer| partitions(&consumer, &topic).is_ok()));
        if blocking(exists).await.unwrap_or(false) {
            Ok(())
        } else {
            Err(KafkaError::AdminOp(refusal))
        }
    }

    /// A producer never recovers from a fatal error, such as a broker that has lost its last
    /// records, so another one is made.
    async fn producer(&self) -> Result<FutureProducer, BusError> {
        let mut producer = self.producer.lock().await;
        if let Some(current) = &*producer {
            let Some((_, reason)) = current.client().fatal_error() else {
                return Ok(current.clone());
            };
            tracing::warn!("the Kafka producer is made anew, after a fatal error: {reason}");
            *producer = None;
        }
        self.create_topic().await?;
        let mut config = self.config();
        let (timeout, queue) =
            (TIMEOUT.as_millis().to_string(), (2 * MAX_MESSAGE_BYTES / 1024).to_string());
        set_defaults(
            &mut config,
            &[("message.timeout.ms", &timeout), ("queue.buffering.max.kbytes", &queue)],
        );
        config.set("acks", "all").set("enable.idempotence", "true");
        Ok(producer.insert(config.create().map_err(self.failure())?).clone())
    }

    /// Asks the broker about the topic, off the async threads.
    async fn inspect<T: Send + 'static>(
        &self,
        ask: impl FnOnce(&BaseConsumer, &str) -> Result<T, KafkaError> + Send + 'static,
    ) -> Result<T, BusError> {
        let create = || async {
            self.create_topic().await?;
            self.consumer().map(Arc::new).map_err(self.failure())
        };
        let consumer = self.inspector.get_or_try_init(create).await?.clone();
        let (topic, failure) = (self.topic.clone(), self.failure());
        blocking(move || {
            // Nothing else polls this client, and its notices would pile up.
            while consumer.poll(Duration::ZERO).is_some() {}
            ask(&consumer, &topic).map_err(failure)
        })
        .await
    }
}

fn partitions(consumer: &BaseConsumer, topic: &str) -> Result<Vec<Partition>, KafkaError> {
    let metadata = consumer.fetch_metadata(Some(topic), TIMEOUT)?;
    let unknown = KafkaError::MetadataFetch(RDKafkaErrorCode::UnknownTopic);
    let topic = metadata.topics().first().ok_or(unknown)?;
    match topic.error() {
        Some(error) => Err(KafkaError::MetadataFetch(error.into())),
        None => Ok(topic.partitions().iter().map(|partition| partition.id()).collect()),
    }
}

#[async_trait]
impl Publisher for Kafka {
    async fn publish(&self, parcel: &Parcel) -> Result<(), BusError> {
        // One partition per service, so that its symbols meet in one ingester.
        let key = match self.spread.contains(&parcel.service) {
            true => format!("{}/{}", parcel.service, parcel.instance),
            false => parcel.service.clone(),
        };
        let record = || FutureRecord::to(&self.topic).key(&key).payload(&parcel.payload[..]);
        let send = async {
            let producer = self.producer().await?;
            let mut sent = producer.send(record(), TIMEOUT).await;
            if sent.is_err() && producer.client().fatal_error().is_some() {
                sent = self.producer().await?.send(record(), TIMEOUT).await;
            }
            sent.map(drop).map_err(|(error, _)| self.failure()(error))
        };
        // Callers take turns at making the client, and must not each wait for all before them.
        let late = |_| {
            Err(self.failure()(KafkaError::MessageProduction(RDKafkaErrorCode::MessageTimedOut)))
        };
        tokio::time::timeout(TIMEOUT + TIMEOUT / 2, send).await.unwrap_or_else(late)
    }

    async fn check(&self) -> Result<(), BusError> {
        let checked = self.inspect(partitions).await.map(drop);
        if checked.is_err() {
            // The topic may have been deleted.
            self.create_topic().await?;
        }
        checked
    }
}

#[async_trait]
impl Bus for Kafka {
    async fn name(&self) -> Result<String, BusError> {
        self.inspect(|consumer, topic| {
            let away = KafkaError::MetadataFetch(RDKafkaErrorCode::OperationTimedOut);
            let cluster = consumer.client().fetch_cluster_id(TIMEOUT).ok_or(away)?;
            Ok(format!("kafka:{cluster}/{topic}"))
        })
        .await
    }

    async fn extents(&self) -> Result<BTreeMap<Partition, Range<Offset>>, BusError> {
        let ask = |consumer: &BaseConsumer, topic: &str| {
            let extent = |partition| {
                let (low, high) = consumer.fetch_watermarks(topic, partition, TIMEOUT)?;
                Ok((partition, Offset(low)..Offset(high)))
            };
            partitions(consumer, topic)?.into_iter().map(extent).collect()
        };
        // The topic may have been deleted, and a new one takes a moment to get its leaders.
        let deadline = Instant::now() + TIMEOUT;
        loop {
            match self.inspect(ask).await {
                Err(_) if Instant::now() < deadline => {
                    self.create_topic().await?;
                    tokio::time::sleep(POLL).await;
                }
                done => return done,
            }
        }
    }

    async fn read(&self, starts: BTreeMap<Partition, Offset>) -> Result<Reader, BusError> {
        self.reader(starts, true)
    }

    async fn read_only(&self, starts: BTreeMap<Partition, Offset>) -> Result<Reader, BusError> {
        self.reader(starts, false)
    }

    async fn join(&self) -> Result<Option<Membership>, BusError> {
        self.create_topic().await?;
        let (membership, member) =
            group::join(self.group_config(), &self.topic).map_err(self.failure())?;
        *self.member.lock().unwrap_or_else(PoisonError::into_inner) = member;
        Ok(Some(membership))
    }

    async fn release(&self, stored: BTreeMap<Partition, Offset>) -> Result<(), BusError> {
        let member = self.member.lock().unwrap_or_else(PoisonError::into_inner).clone();
        self.inspect(move |consumer, topic| {
            let mut list = TopicPartitionList::new();
            for (partition, Offset(next)) in stored {
                list.add_partition_offset(topic, partition, rdkafka::Offset::Offset(next))?;
            }
            // A group that has members takes offsets from them alone.
            match member.upgrade() {
                Some(member) => member.commit(&list, CommitMode::Async),
                None => consumer.commit(&list, CommitMode::Sync),
            }
        })
        .await
    }
}
