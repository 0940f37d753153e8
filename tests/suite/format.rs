//! The stored format: what an earlier release wrote opens whole, and damage is found.

use std::path::Path;
use std::sync::Arc;

use flamelake_bus::{LocalLog, Parcel, Publisher};
use flamelake_ingester::Sealing;
use flamelake_model::capture::Capture;
use flamelake_model::pin::Pin;
use flamelake_model::record::Original;
use flamelake_model::{Endpoint, Kind, Source, Status};
use flamelake_store::catalog::{Commit, State};
use flamelake_store::{FORMAT, Location, Objects};

use crate::support::lake::{Lake, Sketch, at, cpu};
use crate::support::process::{Cli, run, status_unread};
use crate::support::served::usual_profiles;
use crate::support::{assert_has, copy_of, files_under, source_path};

fn lake_at(folder: &Path) -> Lake {
    Lake::on(Objects::open(&Location::Folder(folder.into())).unwrap())
}

/// A released fixture is never written again: a new format gets a new folder.
#[tokio::test]
#[ignore = "writes a fixture: tests/run write_the_fixture -- --ignored"]
async fn write_the_fixture_of_this_format() {
    let folder = source_path(&format!("fixtures/format-{FORMAT}"));
    assert!(!folder.exists());
    std::fs::create_dir_all(&folder).unwrap();
    let (lake, log) = (lake_at(&folder), LocalLog::open(&folder.join("log")).unwrap());
    let capture = Arc::new(Capture {
        id: "c1".into(),
        requested: at(200),
        duration_seconds: 10,
        kinds: vec![Endpoint::Cpu],
        goroutine_dump: false,
        targets: vec![],
        start_by: at(210),
        deadline: at(300),
        cancelled: None,
    });
    // History by the day and by the hour.
    lake.set(r#"{"history_seconds": 3000000000}"#).await;
    let past = |days: i64| cpu("service=past", -days * 86_400, "main;big 70000, main;tiny 1");
    lake.add([past(40).record(), past(10).record()]).await;
    lake.ingester.maintain(Sealing::Everything).await.unwrap();
    let century = serde_json::from_str(r#"{"retention_seconds": 3000000000}"#).unwrap();
    let begin = |state: &State| {
        let (settings, captures) = (state.settings.changed(&century).ok(), vec![capture.clone()]);
        let pin = Pin {
            id: "p1".into(),
            note: "why".into(),
            select: "{service=\"db\"}".into(),
            from: at(0),
            to: at(60),
            created: at(86_400),
        };
        Some(Commit { settings, captures, pins: vec![pin], ..Commit::new(at(86_400)) })
    };
    lake.store.catalog.transact(begin).await.unwrap();

    let file = cpu("service=old", 7, "main@m.go:3;+inlined@m.go:9 4");
    let (mut imported, mut captured) =
        (file.record(), cpu("instance=a", 200, "captured 9").record());
    (imported.header.source, imported.originals) =
        (Source::Import, vec![Original { name: "a.pb".into(), bytes: file.file() }]);
    (captured.header.source, captured.header.capture_id) = (Source::Capture, Some("c1".into()));
    let failed = cpu("instance=b", 300, "").scraped(300, 60, Status::Failed("refused".into()));
    let counter = Sketch::new("alloc_space", Kind::Cumulative, "instance=a", 0, "main;new 64");
    lake.add(
        usual_profiles(0)
            .iter()
            .chain([&counter])
            .map(Sketch::record)
            .chain([imported, captured, failed]),
    )
    .await;
    lake.ingester.maintain(Sealing::Everything).await.unwrap();
    lake.store.purge(at(86_400), |_| true).await.unwrap();
    while lake
        .store
        .catalog
        .transact(|state| (state.version < 100).then(|| Commit::new(at(86_400))))
        .await
        .unwrap()
    {}
    lake.store
        .objects
        .delete_all((1..100).map(|n| format!("catalog/{n:020}.commit.json")).collect())
        .await
        .unwrap();

    log.publish(&Parcel::new(&cpu("instance=a", 400, "fresh 20").record()).unwrap()).await.unwrap();
    for small in 0..9 {
        let own = Sketch::new("wall", Kind::Delta, &format!("service=small{small}"), 0, "main 2");
        log.publish(&Parcel::new(&own.record()).unwrap()).await.unwrap();
    }
    lake.ingester.drain(&log).await.unwrap();
    log.publish(&Parcel::new(&cpu("instance=a", 500, "in_the_log 300").record()).unwrap())
        .await
        .unwrap();
    std::fs::remove_file(folder.join("reserve")).unwrap();
}

/// What the fixture of every format has.
fn opens_whole_and_can_be_written_to(folder: &tempfile::TempDir) {
    let cli = Cli::store(folder.path());
    let totals = "SELECT service, type, kind, source, status, sum(total) FROM (SELECT DISTINCT * EXCEPT (labels, sample_label_names) FROM profiles WHERE type <> 'wall') GROUP BY ALL ORDER BY 1, 2, 3, 4";
    let expected = |pushed: i64| {
        [
            "api,alloc_space,cumulative,push,ok,64".to_owned(),
            "api,cpu,delta,capture,ok,9".into(),
            format!("api,cpu,delta,push,ok,{pushed}"),
            "api,cpu,delta,scrape,failed,".into(),
            "api,inuse_space,gauge,push,ok,300".into(),
            "db,cpu,delta,push,ok,7".into(),
            "old,cpu,delta,import,ok,4".into(),
        ]
    };
    assert_eq!(cli.rows(totals), expected(147));
    let traced = "SELECT labels['zone'], sample_labels['thread'], span_id, stack[2], value FROM samples WHERE trace_id IS NOT NULL";
    assert_eq!(cli.rows(traced), ["eu,x,00000000000000a1,parse,30"]);
    assert_has(cli.ok(&["top", "--select", "service=old", "--by", "line"]).stdout, "m.go:9");
    assert_has(cli.ok(&["capture", "list"]).stdout, "c1");
    assert_eq!(cli.rows("SELECT id, note, to_time FROM pins()"), ["p1,why,2026-01-01T00:01:00Z"]);

    // Its ids are still known, and its log is read from where it was left.
    let lake = lake_at(folder.path());
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        lake.add(usual_profiles(0).iter().map(Sketch::record)).await;
        let id = lake.sql("SELECT profile_id FROM profiles WHERE service = 'old'").await;
        assert_eq!(lake.engine.original(id.parse().unwrap()).await.unwrap().unwrap().name, "a.pb");
    });
    cli.ok(&["ingester", "--once"]);
    assert_eq!(cli.rows(totals), expected(447));
    assert_has(cli.ok(&["check"]).stdout, "found nothing wrong");
    assert_eq!(cli.json(&["settings"])["retention_seconds"], 3_000_000_000u64);
    assert_eq!(cli.json(&["top", "--select", "service=api"])["summary"]["profiles"], 6);
    assert_has(cli.ok(&["capture", "list"]).stdout, "c1");
    assert_eq!(cli.rows("SELECT id FROM pins()"), ["p1"]);
}

#[test]
fn a_store_of_format_1_is_read_as_it_is_and_migrated_by_its_first_writer() {
    let folder = copy_of("format-1");
    let (cli, before) = (Cli::store(folder.path()), files_under(folder.path()));
    assert_has(cli.ok(&["check"]).stdout, "Read 5 blocks");
    assert_eq!((&cli.json(&["status"])["format"], files_under(folder.path())), (&1.into(), before));
    opens_whole_and_can_be_written_to(&folder);
    assert_eq!(cli.json(&["status"])["format"], FORMAT);
    let files = files_under(folder.path());
    assert!(
        ["manifests/", "stacks/"].iter().all(|new| files.iter().any(|file| file.starts_with(new)))
    );
}

#[test]
fn a_store_of_format_2_opens_whole_with_its_history_and_shared_blocks() {
    let folder = copy_of("format-2");
    let cli = Cli::store(folder.path());
    let check = || {
        assert_has(cli.ok(&["check"]).stdout, "found nothing wrong");
        let past = cli.ok(&["flamegraph", "--select", "service=past", "--format", "folded"]);
        assert_eq!(past.stdout, "main;(other) 2\nmain;big 140000\n");
        assert_eq!(cli.number("SELECT sum(self) FROM functions WHERE function = 'tiny'"), 2);
        let small = "SELECT count(DISTINCT service), sum(value) FROM samples WHERE type = 'wall'";
        assert_eq!(cli.rows(small), ["9,18"]);
        assert_eq!(cli.json(&["top", "--select", "service=db"])["summary"]["total"], 7);
    };
    check();
    opens_whole_and_can_be_written_to(&folder);
    check();
}

#[test]
fn check_names_each_damaged_file_and_can_give_its_block_up() {
    let folder = copy_of("format-1");
    let (cli, files) = (Cli::store(folder.path()), files_under(folder.path()));
    let of_db: Vec<_> = files.iter().filter(|path| path.contains("service_key=db")).collect();
    std::fs::remove_file(folder.path().join(of_db[0])).unwrap();
    std::fs::write(folder.path().join(of_db[2]), "PAR1").unwrap();
    let sum = "SELECT sum(value) FROM samples WHERE type = 'cpu'";
    assert_has(cli.refused(&["sql", sum]), of_db[2]);
    let report = run(&mut cli.command(&["check"]));
    assert_eq!(report.code, Some(1));
    assert_eq!(status_unread(&mut cli.command(&["check"])), Some(1));
    for expected in [
        "1 profile of db",
        &format!("{} is damaged: it is missing", of_db[0]),
        of_db[2],
        "Damaged: 1 of 5",
    ] {
        assert_has(&report.stdout, expected);
    }
    assert_has(cli.ok(&["check", "--remove-damaged"]).stdout, "Removed 1 of 5");
    assert_eq!(cli.number(sum), 147 + 9 + 4);

    let commit = folder.path().join("catalog/00000000000000000101.commit.json");
    let sound = std::fs::read_to_string(&commit).unwrap();
    std::fs::write(&commit, sound.replacen("2026-", "2025-", 1)).unwrap();
    assert_has(cli.refused(&["check"]), "101.commit.json is damaged: its checksum is wrong");
    std::fs::write(&commit, sound.replacen("\"format\":1", "\"format\":3", 1)).unwrap();
    assert_has(
        cli.refused(&["status"]),
        "the store has format 3, and this Flamelake reads up to 2; upgrade it",
    );
}

/// `CATALOG_COMMITS=100000` is the long form. It keeps the store, to time a start on it.
#[tokio::test]
async fn the_catalog_stays_small_however_many_commits_it_has_seen() {
    let commits = std::env::var("CATALOG_COMMITS").ok();
    let folder = tempfile::Builder::new().disable_cleanup(commits.is_some()).tempdir().unwrap();
    let (lake, commits) =
        (lake_at(folder.path()), commits.map_or(350, |count| count.parse().unwrap()));
    let mut second = 86_400;
    while lake.store.catalog.refresh().await.unwrap().version < commits {
        second += 10;
        lake.set_clock(second);
        lake.add([cpu("", second, "f 1").record()]).await;
        lake.ingester.maintain(Sealing::QuietHours).await.unwrap();
    }
    let files = files_under(&folder.path().join("catalog"));
    let bytes: u64 = files
        .iter()
        .map(|name| folder.path().join("catalog").join(name).metadata().unwrap().len())
        .sum();
    println!("{} files of {bytes} bytes in {}", files.len(), folder.path().display());
    assert!(files.len() <= 203 && bytes < 1 << 20);
    let kept = lake.engine.status().await.unwrap().oldest.unwrap();
    assert_eq!(lake.folded("").await, format!("f {}", at(second).since(kept).as_secs() / 10 + 1));
}
