//! Backups, restores, lost catalogs and damaged files.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use flamelake_ingester::Sealing;
use flamelake_store::block::{BlockBuilder, Stage};

use crate::support::lake::{at, cpu};
use crate::support::ledger::Ledger;
use crate::support::process::{Cli, Process, is_ready, post, run};
use crate::support::served::lake_in;
use crate::support::{assert_has, copy_folder, copy_of, eventually, files_under, now};

const EVERYTHING: &str = "SELECT service, instance, type, unit, capture_id, time, stack, value, \
                          sample_labels['thread'] FROM samples ORDER BY 1, 2, 3, 4, 6, 7, 8";

fn serve(folder: &Path) -> Process {
    Process::role(&["serve", "--store", folder.to_str().unwrap(), "--flush-after", "0s"])
}

fn data_files(folder: &Path) -> Vec<String> {
    files_under(folder).into_iter().filter(|name| name.ends_with(".parquet")).collect()
}

#[track_caller]
fn assert_no_writer_starts(folder: &Path, fault: &str) {
    let (cli, before) = (Cli::store(folder), data_files(folder));
    let listening = |role| vec![role, "--listen", "127.0.0.1:0"];
    let import = vec!["import", "/dev/null"];
    let settings = vec!["settings", "--retention", "1h", "--yes"];
    for args in [
        listening("serve"),
        listening("receiver"),
        vec!["ingester"],
        import,
        settings,
        vec!["check"],
    ] {
        let refusal = cli.refused(&args);
        assert_has(&refusal, fault);
        assert_has(refusal, "flamelake check --rebuild");
    }
    assert_eq!(data_files(folder), before);
}

#[test]
fn a_store_without_its_catalog_stops_every_writer_and_is_rebuilt_whole() {
    let folder = copy_of("format-1");
    let cli = Cli::store(folder.path());
    let before = cli.rows(EVERYTHING);
    for lost in ["catalog", "log"] {
        std::fs::remove_dir_all(folder.path().join(lost)).unwrap();
    }
    assert_no_writer_starts(folder.path(), "data files and no catalog");
    assert_has(cli.refused(&["status"]), "data files and no catalog");

    let report = cli.ok(&["check", "--rebuild"]).stdout;
    for expected in ["has gained 5 blocks", "a pin keeps its history", "found nothing wrong"] {
        assert_has(&report, expected);
    }
    // The profiles are far older than the default retention, which now holds.
    assert_has(cli.ok(&["ingester", "--once"]).stderr, "swept the store for orphaned blocks");
    assert_eq!(cli.rows(EVERYTHING), before);
    assert_has(cli.ok(&["capture", "list"]).stdout, "c1");
    assert_has(cli.ok(&["check", "--rebuild"]).stdout, "has gained 0 blocks");
}

#[test]
fn a_catalog_that_lacks_one_commit_or_is_damaged_is_rebuilt_and_keeps_its_settings() {
    let (folder, old) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (cli, catalog) = (Cli::store(folder.path()), folder.path().join("catalog"));
    let import = |name: &str| {
        let file = old.path().join(name);
        std::fs::write(&file, format!("{name} 1")).unwrap();
        cli.ok(&["import", file.to_str().unwrap()]);
    };
    cli.ok(&["settings", "--retention", "90d"]);
    import("first");
    copy_folder(&catalog, &old.path().join("catalog"));
    import("second");
    std::fs::remove_dir_all(&catalog).unwrap();
    copy_folder(&old.path().join("catalog"), &catalog);
    assert_no_writer_starts(folder.path(), "catalog is older than its data files");

    let is_whole = || {
        assert_eq!(cli.rows("SELECT function FROM samples ORDER BY 1"), ["first", "second"]);
        assert_eq!(cli.json(&["settings"])["retention_seconds"], 90 * 86_400);
    };
    assert_has(cli.ok(&["check", "--rebuild"]).stdout, "has gained 1 block");
    is_whole();
    std::fs::write(catalog.join(&files_under(&catalog)[1]), "{").unwrap();
    assert_has(cli.refused(&["check"]), "Restore it, or run flamelake check --rebuild");
    assert_has(cli.ok(&["check", "--rebuild"]).stdout, "has gained 2 blocks");
    is_whole();
}

#[tokio::test]
async fn a_sweep_deletes_only_what_is_proved_an_orphan() {
    let folder = tempfile::tempdir().unwrap();
    let lake = lake_in(&folder);
    let stored = cpu("", 86_000, "stored 1").record();
    lake.add([stored.clone()]).await;
    let upload = async |record| {
        let mut block = BlockBuilder::new(at(86_000).hour());
        block.add_record(record);
        let id = lake.store.catalog.refresh().await.unwrap().new_block_id(lake.engine.now());
        let encoded = block.finish().unwrap().encode(id, Stage { sealed: true, level: 0 });
        (id.to_string(), lake.store.upload(vec![encoded.unwrap()]).await.unwrap())
    };
    let (crashed, _) = upload(cpu("", 86_001, "crashed 1").record()).await;
    let (copy, without_notice) = upload(stored).await;
    lake.store.withdraw_notice(without_notice).await;
    let (unknown, without_notice) = upload(cpu("", 86_002, "unknown 1").record()).await;
    lake.store.withdraw_notice(without_notice).await;

    lake.set_clock(86_400 + 3 * 3600);
    let cli = Cli::store(folder.path());
    lake.ingester.maintain(Sealing::Everything).await.unwrap();
    let files = data_files(folder.path()).join(" ");
    assert_eq!([crashed, copy, unknown].map(|id| files.contains(&id)), [false, false, true]);
    cli.ok(&["check", "--rebuild"]);
    assert_eq!(cli.rows("SELECT function FROM samples ORDER BY 1"), ["stored", "unknown"]);
}

/// The steps of `docs/operations.md`.
#[test]
fn a_backup_of_a_store_that_is_being_written_restores_all_that_it_had_acknowledged() {
    let folder = tempfile::tempdir().unwrap();
    let mut server = serve(folder.path());
    let (ledger, is_over) = (Ledger::new(&server.address()), AtomicBool::new(false));
    let backup = |to: &Path, flags: &[&str]| {
        let mut rsync = Command::new("rsync");
        let output = run(rsync.arg("-a").args(flags).arg(folder.path().join("")).arg(to));
        // 24 says that files vanished meanwhile.
        assert!(matches!(output.code, Some(0 | 24)), "{}", output.stderr);
    };
    let backups = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::SeqCst) {
                ledger.push(1);
            }
        });
        let backups = [1, 2, 3].map(|number| {
            eventually("pushes", || (ledger.count() > number * 60).then_some(()));
            let (copy, acknowledged) = (tempfile::tempdir().unwrap(), ledger.count());
            backup(copy.path(), &["--delete"]);
            backup(copy.path(), &[]);
            (copy, acknowledged)
        });
        is_over.store(true, Ordering::SeqCst);
        backups
    });

    for (copy, acknowledged) in backups {
        let cli = Cli::store(copy.path());
        cli.ok(&["check", "--rebuild"]);
        cli.ok(&["ingester", "--once"]);
        let rows = cli.rows("SELECT function, sum(value) FROM samples GROUP BY 1");
        assert!(rows.iter().all(|row| row.ends_with(",1")), "a profile counts twice");
        let lost = (0..acknowledged).find(|number| !rows.contains(&format!("p{number},1")));
        assert_eq!(lost, None, "of {acknowledged}");
    }
}

#[test]
fn a_damaged_file_stops_only_the_queries_that_need_it() {
    let folder = tempfile::tempdir().unwrap();
    let (cli, time) = (Cli::store(folder.path()), now().seconds() - 2 * 3600);
    let push = |url: &str, service: &str, text: &str| {
        let route = format!("{url}/api/v1/push?service={service}&time={time}");
        assert_eq!(post(&route, text.to_owned()).0, 200);
    };
    let mut server = serve(folder.path());
    push(&server.url(), "hurt", "old 1");
    server.terminate();
    let profiles = data_files(folder.path()).into_iter().find(|name| name.contains("profiles/"));
    let path = folder.path().join(profiles.unwrap());
    let bytes = std::fs::read(&path).unwrap();
    std::fs::remove_file(&path).unwrap();

    let mut server = serve(folder.path());
    let url = server.url();
    for (service, text) in [("hurt", "old 1"), ("hurt", "new 1"), ("well", "fine 1")] {
        push(&url, service, text);
    }
    eventually("the pushes", || (cli.json(&["status"])["profiles"] == 4).then_some(()));
    assert_has(server.wait_for("is damaged"), "flamelake check");
    assert!(is_ready(&url));
    assert_has(cli.ok(&["top", "--select", "service=well"]).stdout, "fine");
    assert_has(cli.refused(&["top", "--select", "service=hurt"]), "run flamelake check");
    for unaffected in [&["top", "--from", "1m"][..], &["settings"], &["targets"]] {
        cli.ok(unaffected);
    }
    server.terminate();
    cli.ok(&["ingester", "--once"]);
    assert_eq!(cli.json(&["status"])["fresh_blocks"], 1, "all the others are sealed");

    // The resend could not be recognised while the file was away, and a merge drops it.
    std::fs::write(&path, bytes).unwrap();
    cli.ok(&["ingester", "--once"]);
    let totals = cli.rows("SELECT function, sum(value) FROM samples GROUP BY 1 ORDER BY 1");
    assert_eq!(totals, ["fine,1", "new,1", "old,1"]);
}
