//! Each profile counts once, and nothing goes missing in silence.

use flamelake_bus::{Bus, LocalLog, Parcel, Publisher};
use flamelake_ingester::Sealing;
use flamelake_model::{Record, Source, Status};
use flamelake_store::block::{BlockId, Table};
use flamelake_store::layout;

use crate::support::assert_has;
use crate::support::lake::{Lake, at, cpu};

fn log() -> (LocalLog, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (LocalLog::open(folder.path()).unwrap(), folder)
}

async fn publish(bus: &dyn Bus, records: impl IntoIterator<Item = Record>) {
    for record in records {
        bus.publish(&Parcel::new(&record).unwrap()).await.unwrap();
    }
}

async fn parquet_files(lake: &Lake) -> Vec<String> {
    let mut paths = lake.store.objects.list("", "").await.unwrap();
    paths.retain(|path| path.ends_with(".parquet"));
    paths.sort();
    paths
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_ingesters_store_each_record_once() {
    let (bus, _folder) = log();
    let first = Lake::new();
    let lakes =
        [Lake::on(first.store.objects.clone()), Lake::on(first.store.objects.clone()), first];
    for round in 0..10 {
        publish(&bus, (0..5).map(|n| cpu("", round * 900 + n, "f 1").record())).await;
        bus.publish(&Parcel { service: "api".into(), instance: "".into(), payload: "junk".into() })
            .await
            .unwrap();
        let work = lakes.iter().map(async |lake| {
            lake.ingester.drain(&bus).await.unwrap();
            lake.ingester.maintain(Sealing::Everything).await.unwrap();
        });
        futures::future::join_all(work).await;
    }
    assert_eq!(lakes[0].folded("").await, "f 50");
    // Junk has no id, so only the offsets keep it from counting twice.
    assert_eq!(lakes[0].engine.status().await.unwrap().set_aside_records, 10);
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_imports_of_the_same_profiles_store_each_once() {
    let first = Lake::new();
    let lakes =
        [Lake::on(first.store.objects.clone()), Lake::on(first.store.objects.clone()), first];
    let records = |from: i64| (from..from + 20).map(|second| cpu("", second, "f 1").record());
    futures::future::join_all(
        lakes.iter().zip([0, 5, 10]).map(|(lake, from)| lake.add(records(from))),
    )
    .await;
    assert_eq!(lakes[0].folded("").await, "f 30");
}

#[tokio::test]
async fn a_resend_counts_once_on_any_bus_before_or_after_sealing() {
    let lake = Lake::new();
    let record = cpu("", 0, "f 1").record();
    for _ in 0..3 {
        let (bus, _folder) = log();
        publish(&bus, [record.clone(), record.clone()]).await;
        lake.ingester.drain(&bus).await.unwrap();
        lake.ingester.maintain(Sealing::Everything).await.unwrap();
    }
    assert_eq!(lake.folded("").await, "f 1");
}

#[tokio::test]
async fn an_import_without_a_time_counts_once_whenever_it_comes_again() {
    let lake = Lake::new();
    for arrival in [0, 50_000] {
        let mut record = cpu("", 0, "f 1").record();
        (record.header.time, record.header.time_substituted) = (at(arrival), true);
        record.header.source = Source::Import;
        lake.add([record]).await;
    }
    assert_eq!(lake.folded("").await, "f 1");
}

#[tokio::test]
async fn a_second_agent_doubles_nothing_even_across_an_hour() {
    let lake = Lake::new();
    lake.add([cpu("instance=a", 3599, "f 1").scraped(3540, 60, Status::Ok)]).await;
    lake.add([cpu("instance=a", 3601, "f 2").scraped(3540, 60, Status::Ok)]).await;
    assert_eq!(lake.folded("").await, "f 6");
}

#[tokio::test]
async fn a_success_supersedes_a_failure_in_either_order() {
    let failure = cpu("instance=a", 1, "").scraped(0, 60, Status::Failed("busy".into()));
    let success = cpu("instance=a", 2, "f 1").scraped(0, 60, Status::Ok);
    let lasting = cpu("instance=a", 61, "").scraped(60, 60, Status::Failed("refused".into()));
    for order in [[&failure, &success], [&success, &failure]] {
        let lake = Lake::new();
        for record in order.into_iter().chain([&lasting, &lasting]) {
            lake.add([record.clone()]).await;
        }
        for _ in ["fresh", "sealed"] {
            assert_eq!(
                lake.sql("SELECT status, error, observed_total FROM profiles ORDER BY time").await,
                "ok||1\nfailed|refused|"
            );
            assert_eq!(lake.merge("").await.unwrap().summary.failures, 1);
            lake.ingester.maintain(Sealing::Everything).await.unwrap();
        }
        assert_eq!(lake.engine.status().await.unwrap().failures, 1);
    }
}

#[tokio::test]
async fn a_record_that_cannot_be_decoded_or_is_dated_2099_is_kept_counted_and_skipped() {
    let ((bus, _folder), lake) = (log(), Lake::new());
    bus.publish(&Parcel { service: "api".into(), instance: "".into(), payload: "junk".into() })
        .await
        .unwrap();
    publish(&bus, [cpu("", 0, "f 1").record(), cpu("", 73 * 365 * 86_400, "f 2").record()]).await;
    lake.ingester.drain(&bus).await.unwrap();
    assert_eq!(lake.folded("").await, "f 1");
    assert_eq!(lake.engine.status().await.unwrap().set_aside_records, 2);
    assert_eq!(lake.store.objects.get(&layout::set_aside(b"junk")).await.unwrap().unwrap(), "junk");
}

#[tokio::test]
async fn replaced_files_and_orphans_go_only_after_their_grace() {
    let lake = Lake::with([cpu("", 0, "f 1")]).await;
    let block = BlockId::new(at(86_400));
    let (orphan, notice) =
        (layout::fresh(Table::Samples, block), format!(r#"{{"blocks":["{block}"]}}"#));
    lake.store.objects.create("uploads/1.json", notice.into()).await.unwrap();
    for path in [orphan.as_str(), "samples/someone-elses.parquet"] {
        lake.store.objects.create(path, "x".into()).await.unwrap();
    }
    // The fresh block, the sealed one and its rollup have four files each.
    for (later, expected) in [(0, 14), (299, 14), (400, 10), (3599, 10), (7200, 9)] {
        lake.set_clock(86_400 + later);
        lake.ingester.maintain(Sealing::Everything).await.unwrap();
        assert_eq!(parquet_files(&lake).await.len(), expected, "{later} s later");
    }
    assert!(!parquet_files(&lake).await.contains(&orphan));
    assert_eq!(lake.engine.status().await.unwrap().replaced_bytes, 0);

    // A writer whose clock is behind the cutoff can still commit.
    let behind = Lake::on(lake.store.objects.clone());
    behind.add([cpu("", 1, "f 1").record()]).await;
    assert_eq!(behind.folded("").await, "f 2");
}

#[tokio::test]
async fn a_damaged_or_missing_file_is_named_and_gives_no_number() {
    for table in 0..4 {
        let written = Lake::with([cpu("", 0, "f 1")]).await;
        let (objects, path) = (&written.store.objects, &parquet_files(&written).await[table]);
        let mut bytes = objects.get(path).await.unwrap().unwrap().to_vec();
        objects.delete_all(vec![path.clone()]).await.unwrap();
        let error = async || Lake::on(objects.clone()).merge("").await.unwrap_err().to_string();
        assert_has(error().await, &format!("{path} is damaged: it is missing"));
        bytes[20] ^= 1;
        objects.create(path, bytes.into()).await.unwrap();
        assert_has(error().await, &format!("{path} is damaged: its checksum"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_earlier_state_can_be_asked_for_after_its_blocks_are_merged_with_later_ones() {
    let lake = Lake::new();
    let mut states = Vec::new();
    for (second, stacks) in [(100, "f 1"), (50, "f 10"), (200, "f 100")] {
        lake.add([cpu("instance=a", second, stacks).record()]).await;
        states.push(format!("as_of={}", lake.engine.status().await.unwrap().as_of));
    }
    for _before_and_after_sealing in 0..2 {
        for (state, expected) in states.iter().zip(["f 1", "f 11", "f 111"]) {
            assert_eq!(lake.folded(state).await, expected);
        }
        lake.ingester.maintain(Sealing::Everything).await.unwrap();
    }
    let status = lake.engine.status().await.unwrap();
    assert_eq!((status.sealed_blocks, status.services[0].last_commit), (1, 3));
    assert_has(lake.merge("as_of=3").await.unwrap_err().to_string(), "as the status gives it");
}
