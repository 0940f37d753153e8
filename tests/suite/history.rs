//! What stays of profiles once their samples have expired.

use flamelake_bus::{LocalLog, Parcel, Publisher};
use flamelake_ingester::Deletion;
use flamelake_model::{Kind, Status, TimeRange};
use flamelake_store::rollup::Detail;

use crate::support::lake::{EPOCH, Lake, Sketch, at, cpu};
use crate::support::process::{Cli, Process, binary};
use crate::support::served::lake_in;
use crate::support::{Dice, assert_has, bulky_text, copy_of, now};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

/// Two hours of two versions, all past the retention.
async fn expired(lake: Lake) -> Lake {
    lake.add([
        cpu("instance=a version=1", 60, "main;parse@p.go:7 60000 thread=x, main;rare 2").scraped(
            60,
            60,
            Status::Ok,
        ),
        cpu("instance=b version=2", HOUR + 60, "main;parse@p.go:7 9000, main;main;gc 1000")
            .record(),
        cpu("instance=c version=2", HOUR + 60, "main;gc 500").record(),
        Sketch::new("goroutines", Kind::Gauge, "instance=a", 60, "main;wait 40").record(),
    ])
    .await;
    lake.maintain_at(5 * DAY).await;
    assert_eq!(lake.sql("SELECT count(*) FROM samples").await, "0");
    lake
}

async fn details(lake: &Lake) -> Vec<Detail> {
    lake.listing().await.rollups().map(|rollup| rollup.detail).collect()
}

#[tokio::test]
async fn history_says_what_it_covers_how_exact_it_is_and_what_it_cannot_answer() {
    let lake = expired(Lake::new()).await;
    let first = lake.merge("to=100").await.unwrap();
    assert_eq!(first.folded().unwrap(), "main;(other) 12\nmain;parse 360000\n");
    let used = first.summary.history.as_ref().unwrap();
    assert_eq!((used.from, used.to, used.hours, used.error_bound), (at(0), at(HOUR), 1, 12));
    assert_has(first.summary.notes.join(" "), "History gives 1 whole hour");
    assert_eq!(
        lake.folded("select=version=2").await,
        "main;gc 500, main;main;gc 1000, main;parse 9000"
    );
    assert_eq!(lake.folded("type=goroutines").await, "main;wait 40");
    let series = lake.series("select=instance=c").await.unwrap();
    assert_eq!((series.step_seconds, series.series[0].points[0].value), (3600.0, 500));

    for query in ["by=line", "select=thread=x", "select=instance=c"] {
        let summary = lake.merge(query).await.unwrap().summary;
        assert_eq!(summary.total, None, "{query}");
        assert_has(summary.notes.join(" "), "whose samples have expired");
    }
}

#[tokio::test]
async fn the_table_of_functions_is_the_same_before_rolling_up_and_in_history() {
    let statement = "SELECT to_unixtime(time) % 86400, labels['version'], function, self, total \
                     FROM functions WHERE type = 'cpu' AND function <> 'parse' ORDER BY 1, 3";
    let expected = "0|1|main|0|360012\n0|1|rare|12|12\n3600|2|gc|1500|1500\n3600|2|main|0|10500";
    let lake = Lake::new();
    lake.set(r#"{"history_seconds": 8640000}"#).await;
    let lake = expired(lake).await;
    assert_eq!(
        (lake.sql(statement).await.as_str(), details(&lake).await),
        (expected, vec![Detail::Hourly])
    );
    lake.maintain_at(40 * DAY).await;
    assert_eq!(
        (lake.sql(statement).await.as_str(), details(&lake).await),
        (expected, vec![Detail::Daily])
    );
    assert_has(lake.sql("SELECT sum(self) FROM functions").await, "error: this sum adds");

    lake.add([cpu("instance=a version=1", 39 * DAY, "main;rare 5").record()]).await;
    let rare = "SELECT sum(self) FROM functions WHERE function = 'rare' AND type = 'cpu'";
    assert_eq!(lake.sql(rare).await, "17");
    lake.maintain_at(40 * DAY).await;
    assert_eq!(lake.sql(rare).await, "17");
    lake.maintain_at(102 * DAY).await;
    assert_eq!(lake.sql(rare).await, "5");
    lake.set(r#"{"history_seconds": 0}"#).await;
    lake.maintain_at(102 * DAY).await;
    assert!(lake.listing().await.is_empty());
}

#[tokio::test]
async fn a_late_profile_joins_history_and_a_resend_does_not() {
    let lake = expired(Lake::new()).await;
    let resent = cpu("instance=c version=2", HOUR + 60, "main;gc 500");
    for _ in 0..2 {
        lake.add([resent.record(), cpu("instance=d version=2", HOUR + 90, "main;gc 7").record()])
            .await;
        lake.maintain_at(5 * DAY).await;
        assert_eq!(
            lake.folded("select=version=2&focus=gc").await,
            "main;gc 507, main;main;gc 1000"
        );
    }
}

#[tokio::test]
async fn a_deletion_takes_whole_sums_from_history_and_names_those_that_it_cannot() {
    let folder = tempfile::tempdir().unwrap();
    let lake = expired(lake_in(&folder)).await;
    let cli = Cli::store(folder.path());
    let mixed = cli.ok(&["delete", "--select", "instance=c", "--yes"]).stdout;
    assert_has(mixed, "The history of api keeps it in 1 hour, added up with other profiles");
    assert_has(
        cli.refused(&["delete", "--select", "version=2"]),
        "This deletes history in 1 hour of api",
    );
    let deletion = Deletion { selector: "version=2".parse().unwrap(), range: TimeRange::ALL };
    lake.ingester.delete(&deletion).await.unwrap();
    assert_eq!(lake.folded("").await, "main;(other) 12, main;parse 360000");
    assert_has(cli.ok(&["status"]).stdout, "The store has only history");
    assert_has(cli.ok(&["check"]).stdout, "found nothing wrong");
}

#[tokio::test]
async fn history_comes_back_with_a_rebuilt_catalog() {
    let folder = tempfile::tempdir().unwrap();
    let whole = expired(lake_in(&folder)).await.folded("").await;
    for lost in ["catalog", "manifests"] {
        std::fs::remove_dir_all(folder.path().join(lost)).unwrap();
    }
    let lake = lake_in(&folder);
    assert!(lake.store.check_catalog_is_current().await.is_err());
    lake.store.rebuild_catalog(at(5 * DAY)).await.unwrap();
    assert_eq!(lake.folded("").await, whole);
}

#[tokio::test]
async fn over_the_budget_the_oldest_history_goes_and_leaves_room_for_new_profiles() {
    let lake = Lake::new();
    lake.set(r#"{"budget_bytes": 2000000}"#).await;
    for day in 0..12 {
        lake.wait_until(day * DAY + HOUR).await;
        let stacks = bulky_text(&format!("day{day}"), 100).trim().replace('\n', ", ");
        lake.add([cpu("", day * DAY, &stacks).record()]).await;
        lake.maintain_at(day * DAY + 2 * HOUR).await;
    }
    let status = lake.engine.status().await.unwrap();
    assert!(status.stored_bytes <= 2_000_000 && status.newest == Some(at(11 * DAY)), "{status:?}");
    assert!(status.history_from > Some(at(DAY)), "{status:?}");
}

/// Kills ingesters at seeded moments until one finishes. The total must be right after each.
fn kill_until_done(store: &std::path::Path, select: &str, expected: i64) {
    let (cli, mut dice) = (Cli::store(store), Dice(5));
    let (mut has_all, mut kills) = (false, 0);
    loop {
        let mut ingester =
            Process::start(binary("flamelake", &["ingester", "--once", "--store"]).arg(store));
        std::thread::sleep(std::time::Duration::from_millis(20 + dice.below(60 + 20 * kills)));
        let is_done = ingester.has_succeeded();
        drop(ingester);
        let top = cli.json(&["top", "--select", select]);
        let total = top["summary"]["total"].as_i64().unwrap_or(0);
        assert!(
            total == expected || (!has_all && !is_done && total < expected),
            "{total} after {kills} kills"
        );
        has_all = total == expected;
        if is_done {
            break;
        }
        kills += 1;
    }
    assert!(kills >= 3, "only {kills} were killed");
    assert_has(cli.ok(&["check"]).stdout, "found nothing wrong");
}

#[test]
fn ingesters_that_are_killed_while_they_migrate_roll_up_file_and_fold_change_no_total() {
    let (old, new) = (copy_of("format-1"), tempfile::tempdir().unwrap());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    for folder in [&old, &new] {
        let log = LocalLog::open(&folder.path().join("log")).unwrap();
        for hours_ago in [2, 3, 26, 27, 100, 101, 124, 1000, 1001, 1030] {
            let sketch =
                cpu("service=killed", now().seconds() - EPOCH - hours_ago * HOUR, "main;work 7");
            runtime.block_on(log.publish(&Parcel::new(&sketch.record()).unwrap())).unwrap();
        }
        drop(log);
        kill_until_done(folder.path(), "service=killed", 70);
    }
    assert_eq!(
        Cli::store(old.path()).number("SELECT sum(value) FROM samples WHERE type = 'cpu'"),
        447 + 9 + 7 + 4 + 70
    );
    let status = Cli::store(new.path()).json(&["status"]);
    assert_eq!((&status["profiles"], status["history_from"].is_string()), (&4.into(), true));
}
