//! `flamelake delete` and its route.

use std::path::Path;

use bytes::Bytes;
use flamelake_ingester::Sealing;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::support::lake::{Sketch, at, cpu};
use crate::support::process::{Cli, Process, http, post, run};
use crate::support::served::lake_in;
use crate::support::{assert_has, copy_of, eventually, files_under};

/// The files of the store and its log that hold `text`, in any column or dictionary.
fn files_with(folder: &Path, text: &str) -> Vec<String> {
    let holds = |name: &String| {
        let Ok(bytes) = std::fs::read(folder.join(name)) else { return false };
        if !name.ends_with(".parquet") {
            return bytes.windows(text.len()).any(|window| window == text.as_bytes());
        }
        let reader = ParquetRecordBatchReaderBuilder::try_new(Bytes::from(bytes)).unwrap();
        let batches: Vec<_> = reader.build().unwrap().map(Result::unwrap).collect();
        let printed = arrow::util::pretty::pretty_format_batches(&batches).unwrap().to_string();
        let hex: String = text.bytes().map(|byte| format!("{byte:02x}")).collect();
        printed.contains(text) || printed.contains(&hex)
    };
    files_under(folder).into_iter().filter(holds).collect()
}

#[test]
fn a_selector_deletes_its_profiles_in_a_window_and_every_copy_of_them() {
    let folder = tempfile::tempdir().unwrap();
    let sketches = [
        cpu("user=ann@example.org", 10, "main;of_ann 1"),
        cpu("user=ann@example.org", 4000, "main;of_ann 2"),
        cpu("user=bob", 20, "main;of_bob 4"),
        cpu("", 30, "main;mixed 8 email=cy@example.org, main;mixed 16 email=di"),
        cpu("", 40, "main;other 32 email=di"),
        cpu("service=db user=ann@example.org", 50, "main;of_ann 64"),
    ];
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let lake = lake_in(&folder);
        lake.add(sketches.iter().map(Sketch::record)).await;
        // The fresh files stay for a while, with a copy of everything.
        lake.ingester.maintain(Sealing::Everything).await.unwrap();
    });
    let cli = Cli::store(folder.path());
    let total = || cli.number("SELECT sum(value) FROM samples");
    let ann = ["delete", "--select", r#"{user="ann@example.org"}"#];

    let preview = cli.ok(&[&ann[..], &["--dry-run"]].concat()).stdout;
    assert_has(&preview, "Would delete 3 profiles.");
    assert_has(&preview, "db ");
    assert_has(cli.refused(&ann), "nothing was deleted. This deletes 3 profiles for good");
    assert_eq!(run(cli.command(&ann).env("FLAMELAKE_YES", "true")).code, Some(1));
    assert_has(cli.refused(&["delete", "--from", "1h", "--yes"]), "say what to delete");
    assert_has(cli.ok(&["delete", "--select", "user=nobody"]).stdout, "No profile matches");
    assert_eq!(total(), 127);

    let early = cli.json(&[&ann[..], &["--to", &at(50).to_string(), "--yes"]].concat());
    assert_eq!((early["profiles"].as_u64(), total()), (Some(1), 126));
    assert!(!files_with(folder.path(), "ann@example.org").is_empty());
    assert_has(cli.ok(&[&ann[..], &["--yes"]].concat()).stdout, "Deleted 2 profiles.");
    // A sample's label takes its whole profile, so that no total is left that was never measured.
    cli.ok(&["delete", "--select", r#"email="cy@example.org""#, "--yes"]);
    assert_eq!(total(), 4 + 32);
    for gone in ["example.org", "of_ann", "mixed"] {
        assert_eq!(files_with(folder.path(), gone), [""; 0], "{gone}");
    }
    assert_has(cli.ok(&["check"]).stdout, "found nothing wrong");
}

#[test]
fn an_import_is_deleted_by_its_id_with_the_admins_token_and_can_be_imported_again() {
    let (folder, files) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let store = folder.path().to_str().unwrap();
    let tokens = ["--read-token", "r", "--write-token", "w", "--admin-token", "a"];
    let mut server = Process::role(&[&["serve", "--store", store][..], &tokens].concat());
    let url = server.url();
    let cli = Cli::server(&url);
    let [wrong, right] = ["wrong_file", "right_file"].map(|name| {
        let path = files.path().join(name);
        std::fs::write(&path, format!("main;{name} 1")).unwrap();
        path.to_str().unwrap().to_owned()
    });
    let printed = cli.ok(&["import", &wrong, &right, "--token", "w"]).stdout;
    let mut words = printed.split_whitespace();
    let id = words.find(|word| word.len() == 32 && !word.contains('/')).unwrap();

    for token in ["r", "w"] {
        assert_has(cli.refused(&["delete", id, "--yes", "--token", token]), "admin");
    }
    assert_eq!(post(&format!("{url}/api/v1/delete"), "{}").0, 401);
    let in_the_url = http().post(format!("{url}/api/v1/delete?dry_run=true")).bearer_auth("a");
    assert_eq!(in_the_url.body(format!(r#"{{"ids": ["{id}"]}}"#)).send().unwrap().status(), 400);
    assert_has(cli.ok(&["delete", id, "--yes", "--token", "a"]).stdout, "Deleted 1 profile.");
    assert_eq!(files_with(folder.path(), "wrong_file"), [""; 0]);
    let functions = || cli.ok(&["sql", "SELECT function FROM samples", "--token", "r"]).stdout;
    assert!(functions().contains("right_file") && !functions().contains("wrong_file"));
    assert_has(cli.ok(&["import", &wrong, "--token", "w"]).stdout, "Imported 1 file.");

    // A push passes through the log, which keeps nothing once it is stored.
    let push = http().post(format!("{url}/api/v1/push?service=pushed")).bearer_auth("w");
    push.body("main;pushed 1").send().unwrap().error_for_status().unwrap();
    eventually("the log to be empty", || {
        let log = folder.path().join("log");
        let size = |name: &String| log.join(name).metadata().map_or(0, |file| file.len());
        let kept: u64 = files_under(&log).iter().filter(|name| name.contains('/')).map(size).sum();
        (functions().contains("pushed") && kept == 0).then_some(())
    });
}

#[test]
fn a_capture_goes_with_its_last_profile_and_a_pin_is_shown_but_spares_nothing() {
    let folder = copy_of("format-1");
    let cli = Cli::store(folder.path());
    let report = cli.json(&["delete", "--select", "service=db", "--yes"]);
    assert_eq!((&report["groups"][0]["pinned"], &report["profiles"]), (&1.into(), &1.into()));
    cli.ok(&["delete", "--select", "__source__=capture", "--yes"]);
    assert!(!cli.ok(&["capture", "list"]).stdout.contains("c1"));
    assert_eq!(cli.number("SELECT sum(value) FROM samples WHERE type = 'cpu'"), 147 + 4);
}
