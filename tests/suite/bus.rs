//! One contract, met by the local log and by Apache Kafka.

use std::collections::BTreeMap;
use std::sync::Arc;

use flamelake_bus::{Bus, Follower, LocalLog, Message, Parcel, Publisher};
use flamelake_model::checkpoint::{Checkpoints, Gap, Offset};

use crate::support::kafka::Broker;
use crate::support::{PATIENCE, cpu_turn};

trait Backend {
    /// Another client of the same bus.
    fn open(&self) -> Arc<dyn Bus>;
    /// Deletes the bus, so that the next client makes it anew.
    fn wipe(&self);
    /// Makes the bus drop what is below `offset`, as retention would.
    async fn expire(&self, partition: i32, offset: Offset);
}

fn parcel(instance: &str, payload: impl Into<Vec<u8>>) -> Parcel {
    Parcel { service: "api".into(), instance: instance.into(), payload: payload.into().into() }
}

async fn publish(bus: &dyn Bus, texts: &str) {
    for text in texts.split(' ') {
        bus.publish(&parcel("a", text)).await.unwrap();
    }
}

async fn next(follower: &mut Follower) -> Message {
    loop {
        if let Some(message) =
            tokio::time::timeout(PATIENCE, follower.next()).await.unwrap().unwrap()
        {
            return message;
        }
    }
}

/// What a new client reads from `stored` to the end: the start of each payload, and where it got to.
async fn drain(backend: &impl Backend, stored: &Checkpoints) -> (String, Checkpoints, Vec<Gap>) {
    let mut follower = Follower::open(&*backend.open(), stored).await.unwrap();
    let mut texts = Vec::new();
    while !follower.is_drained() {
        let message = tokio::time::timeout(PATIENCE, follower.next()).await.unwrap().unwrap();
        texts.extend(
            message.map(|m| {
                String::from_utf8_lossy(&m.payload[..m.payload.len().min(8)]).into_owned()
            }),
        );
    }
    (texts.join(" "), follower.checkpoints().clone(), follower.take_gaps())
}

async fn contract(backend: impl Backend) {
    let none = Checkpoints::new();
    assert_eq!(
        drain(&backend, &none).await,
        (String::new(), none.clone(), vec![]),
        "a new bus is empty"
    );

    // What is acknowledged outlives its client, in order, and reading resumes where it stopped.
    let name = backend.open().name().await.unwrap();
    publish(&*backend.open(), "one two").await;
    let (read, after_two, _) = drain(&backend, &none).await;
    assert_eq!(read, "one two");
    assert_eq!(drain(&backend, &after_two).await.0, "");
    publish(&*backend.open(), "three").await;
    let (read, after_three, _) = drain(&backend, &after_two).await;
    assert_eq!((read.as_str(), backend.open().name().await.unwrap()), ("three", name.clone()));

    // A waiting reader sees new records, and one above Kafka's default limit arrives whole.
    let bus = backend.open();
    let mut follower = Follower::open(&*bus, &after_three).await.unwrap();
    let large: Vec<u8> =
        b"largeone".iter().copied().chain((0..5u32 << 20).map(|n| (n ^ n >> 9) as u8)).collect();
    bus.publish(&parcel("a", large.clone())).await.unwrap();
    let message = next(&mut follower).await;
    assert!(message.payload == large);

    // Releasing what is stored never takes what is not.
    publish(&*bus, "five").await;
    bus.release([(message.partition, after_three[&message.partition].next)].into()).await.unwrap();
    assert_eq!(drain(&backend, &after_three).await.0, "largeone five");

    // Records that expired unread are reported, and reading goes on after them.
    backend.expire(message.partition, message.next).await;
    let (read, _, gaps) = drain(&backend, &after_two).await;
    let from = after_two[&message.partition].next;
    assert_eq!(
        (read.as_str(), gaps),
        ("five", vec![Gap { bus: name, partition: message.partition, from, to: message.next }])
    );

    // Writers at the same time lose nothing, and each keeps its order.
    assert_eq!(&next(&mut follower).await.payload[..], b"five");
    let other = backend.open();
    tokio::join!(publish(&*bus, "a1 a2 a3"), publish(&*other, "b1 b2 b3"));
    let mut seen = Vec::new();
    for _ in 0..6 {
        seen.push(next(&mut follower).await.payload);
    }
    seen.sort_by_key(|payload| payload[0]);
    assert_eq!(seen, ["a1", "a2", "a3", "b1", "b2", "b3"]);
    drop((follower, bus, other));

    // Offsets from a bus that was replaced skip nothing: not past its end, nor within it.
    backend.wipe();
    publish(&*backend.open(), "uno").await;
    assert_eq!(drain(&backend, &after_two).await.0, "uno");
    publish(&*backend.open(), "dos tres").await;
    assert_eq!(drain(&backend, &after_two).await.0, "uno dos tres");
}

impl Backend for tempfile::TempDir {
    fn open(&self) -> Arc<dyn Bus> {
        Arc::new(LocalLog::open(&self.path().join("log")).unwrap())
    }

    fn wipe(&self) {
        std::fs::remove_dir_all(self.path().join("log")).unwrap();
    }

    async fn expire(&self, partition: i32, offset: Offset) {
        self.open().release([(partition, offset)].into()).await.unwrap();
    }
}

const TOPIC: &str = "contract";

impl Backend for &Broker {
    fn open(&self) -> Arc<dyn Bus> {
        Arc::new(self.bus(TOPIC, &[]))
    }

    fn wipe(&self) {
        self.tool("TopicCommand", &["--delete", "--topic", TOPIC]);
    }

    async fn expire(&self, partition: i32, offset: Offset) {
        Broker::expire(self, TOPIC, [(partition, offset)]);
    }
}

#[tokio::test]
async fn the_local_log_meets_the_contract() {
    contract(tempfile::tempdir().unwrap()).await;
}

#[test]
fn kafka_meets_the_contract_and_partitions_by_service() {
    let _turn = cpu_turn();
    let broker = Broker::start();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        contract(&broker).await;

        let mut used = BTreeMap::new();
        for (topic, spread) in [("together", &[][..]), ("spread", &["api"])] {
            let bus = broker.bus(topic, spread);
            for instance in 0..20 {
                bus.publish(&parcel(&instance.to_string(), "x")).await.unwrap();
            }
            used.insert(
                topic,
                bus.extents().await.unwrap().values().filter(|extent| !extent.is_empty()).count(),
            );
        }
        assert!(used["together"] == 1 && used["spread"] > 4, "{used:?}");
    });
}
