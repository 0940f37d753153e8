//! Retention and the byte budget, on a real folder and a clock that the test sets.

use std::sync::Arc;

use flamelake_bus::{LocalLog, Parcel, Publisher};
use flamelake_ingester::Sealing;
use flamelake_model::capture::Capture;
use flamelake_model::pin::Pin;
use flamelake_model::{Record, Source, Status};
use flamelake_store::catalog::Commit;
use flamelake_store::{Location, Objects};
use tempfile::TempDir;

use crate::support::lake::{Lake, at, cpu};
use crate::support::{assert_has, files_under};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

fn lake() -> (TempDir, Lake) {
    let folder = tempfile::tempdir().unwrap();
    let lake = Lake::on(Objects::open(&Location::Folder(folder.path().into())).unwrap());
    (folder, lake)
}

fn imported(mut record: Record) -> Record {
    record.header.source = Source::Import;
    record
}

/// Without `is_known`, as if its capture had been deleted while it was on its way.
async fn captured(lake: &Lake, mut record: Record, id: &str, is_known: bool) -> Record {
    let time = record.header.time;
    let capture = Arc::new(Capture {
        id: id.into(),
        requested: time,
        duration_seconds: 10,
        kinds: vec![],
        goroutine_dump: false,
        targets: vec![],
        start_by: time,
        deadline: time,
        cancelled: None,
    });
    let commit = || Commit { captures: vec![capture.clone()], ..Commit::new(lake.engine.now()) };
    lake.store.catalog.transact(|_| is_known.then(commit)).await.unwrap();
    (record.header.source, record.header.capture_id) = (Source::Capture, Some(id.into()));
    record
}

/// What is left at `second`, as each profile's root function. The files on disk are the catalog's.
async fn left_at(folder: &TempDir, lake: &Lake, second: i64) -> String {
    lake.wait_until(second).await;
    lake.ingester.maintain(Sealing::QuietHours).await.unwrap();
    let state = lake.store.catalog.refresh().await.unwrap();
    assert_eq!(bytes_on_disk(folder), state.stored_bytes() + state.retired_bytes());
    lake.sql("SELECT DISTINCT stack[1] FROM samples ORDER BY 1").await.replace('\n', " ")
}

fn bytes_on_disk(folder: &TempDir) -> u64 {
    let files = files_under(folder.path()).into_iter().filter(|file| file.ends_with(".parquet"));
    files.map(|file| folder.path().join(file).metadata().unwrap().len()).sum()
}

#[tokio::test]
async fn what_was_scraped_or_pushed_expires_and_captures_and_imports_stay() {
    let (folder, lake) = lake();
    let records = [
        cpu("", 10, "pushed 1").record(),
        cpu("", 2 * HOUR, "scraped 1").scraped(2 * HOUR, 60, Status::Ok),
        imported(cpu("", 20, "imported 1").record()),
        captured(&lake, cpu("", 30, "captured 1").record(), "kept", true).await,
        captured(&lake, cpu("", 40, "late 1").record(), "deleted", false).await,
    ];
    lake.add(records).await;
    assert_eq!(left_at(&folder, &lake, 3 * DAY).await, "captured imported pushed scraped");
    assert_eq!(left_at(&folder, &lake, 3 * DAY + HOUR).await, "captured imported scraped");
    assert_eq!(
        lake.store.catalog.refresh().await.unwrap().retired_bytes(),
        0,
        "the disk is freed at once"
    );
    assert_eq!(left_at(&folder, &lake, 3000 * DAY).await, "captured imported");
    assert!(!folder.path().join("samples/day=2026-01-01/hour=2").exists());
}

#[tokio::test]
async fn a_short_retention_cuts_into_a_block() {
    let (folder, lake) = lake();
    lake.set(r#"{"retention_seconds": 600}"#).await;
    lake.add(
        [(0, "a 1"), (500, "b 1"), (1000, "c 1")]
            .map(|(second, stack)| cpu("", second, stack).record()),
    )
    .await;
    assert_eq!(left_at(&folder, &lake, 620).await, "a b c", "it is not rewritten for every second");
    assert_eq!(left_at(&folder, &lake, 1050).await, "b c");
    assert_eq!(left_at(&folder, &lake, 1601).await, "");
    assert_eq!(bytes_on_disk(&folder), 0);
}

/// About 250 kB once stored.
fn bulky(root: &str, second: i64) -> Record {
    let name = |at: u64| {
        std::hash::BuildHasher::hash_one(
            &std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::default(),
            (root, at),
        )
    };
    let long = |stack: u64| {
        (0..100).map(|at| format!("{:016x}", name(stack * 100 + at))).collect::<String>()
    };
    let stacks: Vec<String> = (0..290).map(|stack| format!("{root};{} 1", long(stack))).collect();
    cpu("", second, &stacks.join(", ")).record()
}

#[tokio::test]
async fn the_budget_takes_the_oldest_history_and_never_a_capture_an_import_or_a_pin() {
    let (folder, lake) = lake();
    let capture = captured(&lake, bulky("capture", 0), "old", true).await;
    lake.add([capture, imported(bulky("import", -DAY))]).await;
    lake.add((1..=5).map(|hour| bulky(&format!("hour{hour}"), hour * HOUR))).await;
    let (from, to) = (at(2 * HOUR), at(2 * HOUR + 1));
    let pin = Pin { id: "p".into(), note: "n".into(), select: "{}".into(), from, to, created: to };
    let pins = |_: &_| Some(Commit { pins: vec![pin.clone()], ..Commit::new(lake.engine.now()) });
    lake.store.catalog.transact(pins).await.unwrap();
    let all = "capture hour1 hour2 hour3 hour4 hour5 import";
    assert_eq!(left_at(&folder, &lake, DAY + 60).await, all);
    assert_eq!(lake.engine.status().await.unwrap().warnings, [""; 0]);

    lake.set(r#"{"budget_bytes": 1550000}"#).await;
    assert_eq!(left_at(&folder, &lake, DAY + 70).await, "capture hour2 hour4 hour5 import");
    assert!(bytes_on_disk(&folder) <= 1_550_000);
    let status = lake.engine.status().await.unwrap();
    assert_eq!((status.history_cut_at, status.warnings.len()), (Some(at(3 * HOUR)), 1));

    // Too small for what is kept, as a flag may set it. New profiles still have a place.
    lake.set(r#"{"budget_bytes": 1100000}"#).await;
    assert_eq!(left_at(&folder, &lake, DAY + 80).await, "capture hour2 hour5 import");
    assert_has(&lake.engine.status().await.unwrap().warnings[1], "more than their share");

    // Once the retention would have taken them too, nothing is cut short. The day's rollup needs room.
    lake.set(r#"{"budget_bytes": 5000000}"#).await;
    assert_eq!(left_at(&folder, &lake, 3 * DAY + 4 * HOUR + 1).await, "capture hour2 hour5 import");
    assert_eq!(lake.engine.status().await.unwrap().history_cut_at, None);
}

#[tokio::test]
async fn an_import_that_came_over_the_bus_pushes_no_history_out() {
    let (folder, lake) = lake();
    lake.set(r#"{"budget_bytes": 1100000}"#).await;
    lake.add((1..=3).map(|hour| bulky(&format!("hour{hour}"), hour * HOUR))).await;
    let log = LocalLog::open(&folder.path().join("log")).unwrap();
    for name in ["one", "two"] {
        log.publish(&Parcel::new(&imported(bulky(name, 0))).unwrap()).await.unwrap();
    }
    lake.ingester.drain(&log).await.unwrap();
    assert_eq!(left_at(&folder, &lake, DAY + 60).await, "hour1 hour2 hour3 one two");
    assert_has(&lake.engine.status().await.unwrap().warnings[0], "may outgrow it");
}

#[tokio::test]
async fn an_import_that_equals_a_push_counts_once_and_outlives_it() {
    let (folder, lake) = lake();
    let [before, together, after] =
        ["before 1", "together 1", "after 1"].map(|s| cpu("", 10, s).record());
    lake.add([before.clone(), cpu("", 20, "pushed 1").record(), imported(after.clone())]).await;
    lake.add([imported(before), together.clone(), imported(together), after]).await;
    assert_eq!(lake.folded("").await, "after 1, before 1, pushed 1, together 1");
    assert_eq!(left_at(&folder, &lake, 4 * DAY).await, "after before together");
}

#[tokio::test]
async fn the_forecast_is_measured_and_follows_the_interval() {
    let (_folder, lake) = lake();
    let usage = async || lake.engine.settings_and_usage().await.unwrap().usage;
    assert_eq!(usage().await.bytes_per_day, None);
    let round = |n: i64| cpu("", n * 60, &format!("f{n} 1")).scraped(n * 60, 60, Status::Ok);
    // Neither a part of an hour nor a fresh one tells what an hour takes.
    lake.add((0..20).map(round)).await;
    lake.ingester.maintain(Sealing::Everything).await.unwrap();
    let first = usage().await;
    lake.add((60..120).map(round)).await;
    assert_eq!([first.bytes_per_day, usage().await.bytes_per_day], [None; 2]);
    lake.ingester.maintain(Sealing::Everything).await.unwrap();
    // The whole hour's block, and its share of the rollup.
    let (sealed, listing) = (usage().await, lake.listing().await);
    let whole_hour = listing.blocks().find(|block| block.profiles == 60).unwrap().bytes();
    let blocks: u64 = listing.blocks().map(|block| block.bytes()).sum();
    let day = 24 * whole_hour * sealed.continuous_bytes / blocks;
    assert_eq!(sealed.bytes_per_day, Some(day));
    lake.set(r#"{"interval_seconds": 15, "budget_bytes": 1048576}"#).await;
    let status = lake.engine.settings_and_usage().await.unwrap();
    assert_eq!(status.usage.bytes_per_day.unwrap() / 4, day);
    assert!(status.notes[0].starts_with("At this rate the budget holds "), "{:?}", status.notes);
}

#[tokio::test]
async fn a_clock_that_jumps_ahead_wipes_nothing_until_it_has_held_for_a_day() {
    let (folder, lake) = lake();
    lake.add([cpu("", DAY - HOUR, "kept 1").record()]).await;
    let jump = async |second| {
        lake.set_clock(second);
        left_at(&folder, &lake, second).await
    };
    assert_eq!([jump(26_000 * DAY).await, jump(26_000 * DAY + HOUR).await], ["kept", "kept"]);
    // Once it is mended, sealing and clean-up go on as before.
    assert_eq!(jump(DAY + HOUR).await, "kept");
    lake.add([cpu("", DAY - HOUR + 1, "kept 1").record()]).await;
    assert_eq!(jump(DAY + 2 * HOUR).await, "kept");
    let status = lake.engine.status().await.unwrap();
    assert_eq!((status.fresh_blocks, status.sealed_blocks), (0, 1));

    // A long stop looks the same.
    assert_eq!(jump(30 * DAY).await, "kept");
    assert_eq!(left_at(&folder, &lake, 31 * DAY - 1).await, "kept");
    assert_eq!(left_at(&folder, &lake, 31 * DAY).await, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_that_loses_a_file_to_expiry_starts_again() {
    let (_folder, lake) = lake();
    const HOURS: i64 = 40;
    lake.add((0..HOURS).map(|hour| cpu("", hour * HOUR, "f 1").record())).await;
    let lake = Arc::new(lake);
    let asking = tokio::spawn({
        let lake = lake.clone();
        async move {
            let mut sums = vec![HOURS];
            while sums.last() != Some(&(HOURS - 3)) {
                sums.push(lake.sql("SELECT sum(value) FROM samples").await.parse().unwrap());
            }
            sums
        }
    });
    for hour in 0..3 {
        tokio::time::sleep(std::time::Duration::from_millis(150)).await;
        lake.wait_until(3 * DAY + hour * HOUR + 1).await;
        lake.ingester.maintain(Sealing::QuietHours).await.unwrap();
    }
    assert!(asking.await.unwrap().is_sorted_by(|earlier, later| earlier >= later));
}
