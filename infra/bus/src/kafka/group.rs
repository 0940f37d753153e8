//! A member of the ingesters' consumer group.
//!
//! It takes partitions and fetches nothing. A rebalance runs inside the client's polling, where it
//! could not wait for the catalog's offsets, so another client does the reading.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};
use tokio::sync::{oneshot, watch};

use super::POLL;
use super::connection::set_defaults;
use crate::{Membership, Partitions};

/// Until the partitions of an ingester that was killed go to the others.
const SESSION: Duration = Duration::from_secs(10);

/// Pauses what it is assigned, and remembers why the group last refused it.
#[derive(Default)]
pub struct Pausing {
    refusal: Mutex<Option<String>>,
}

pub type Member = BaseConsumer<Pausing>;

impl Pausing {
    fn refusal(&self) -> MutexGuard<'_, Option<String>> {
        self.refusal.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ClientContext for Pausing {}

impl ConsumerContext for Pausing {
    fn post_rebalance(&self, member: &Member, rebalance: &Rebalance<'_>) {
        if let Rebalance::Assign(partitions) = rebalance {
            *self.refusal() = None;
            let _ = member.pause(partitions);
        }
    }
}

/// `None` for an error that does not keep the member out of its group.
fn refusal(error: &KafkaError) -> Option<String> {
    use RDKafkaErrorCode as Code;
    let remedy = match error.rdkafka_error_code()? {
        Code::InvalidSessionTimeout => format!(
            "; the brokers' group.min.session.timeout.ms must allow {} ms, or give --kafka-option session.timeout.ms=MORE",
            SESSION.as_millis()
        ),
        Code::GroupAuthorizationFailed => "; the user needs to Read that group".to_owned(),
        Code::TopicAuthorizationFailed
        | Code::GroupMaxSizeReached
        | Code::InconsistentGroupProtocol
        | Code::InvalidGroupId
        | Code::UnsupportedVersion
        | Code::Fatal => String::new(),
        _ => return None,
    };
    Some(format!("Kafka keeps this ingester out of its consumer group: {error}{remedy}"))
}

pub fn join(
    mut config: ClientConfig,
    topic: &str,
) -> Result<(Membership, Weak<Member>), KafkaError> {
    let session = SESSION.as_millis().to_string();
    let defaults = [
        ("partition.assignment.strategy", "cooperative-sticky"),
        ("session.timeout.ms", &session),
        ("heartbeat.interval.ms", "1000"),
        // New partitions are noticed no sooner.
        ("topic.metadata.refresh.interval.ms", &session),
    ];
    set_defaults(&mut config, &defaults);
    let member: Arc<Member> = Arc::new(config.create_with_context(Pausing::default())?);
    member.subscribe(&[topic])?;
    let (weak, (assigned, assignment), (has_left, left)) =
        (Arc::downgrade(&member), watch::channel(Ok(Partitions::new())), oneshot::channel());
    let attend = move || {
        while !assigned.is_closed() {
            if let Some(reason) = member.poll(POLL).and_then(Result::err).as_ref().and_then(refusal)
            {
                *member.context().refusal() = Some(reason);
            }
            let Ok(list) = member.assignment() else { continue };
            let own: Partitions = list.elements().iter().map(|one| one.partition()).collect();
            let refusal = member.context().refusal().clone().filter(|_| own.is_empty());
            let own = refusal.map_or(Ok(own), Err);
            assigned.send_if_modified(|known| std::mem::replace(known, own.clone()) != own);
        }
        drop(member);
        drop(has_left);
    };
    match std::thread::Builder::new().name("group-member".to_owned()).spawn(attend) {
        Ok(_) => Ok((Membership { assignment, left }, weak)),
        Err(error) => Err(KafkaError::ClientCreation(error.to_string())),
    }
}
