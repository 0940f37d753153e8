//! The byte budget as an operator meets it: refusals, and warnings wherever they look.

use crate::support::process::{Cli, Process, http, post, run};
use crate::support::{assert_has, bulky_text, eventually, files_under, now};

fn serve(folder: &tempfile::TempDir, budget: &str) -> (Process, String, Cli) {
    let store = folder.path().join("store");
    let mut server =
        Process::role(&["serve", "--store", store.to_str().unwrap(), "--budget", budget]);
    let url = server.url();
    (server, url.clone(), Cli::server(&url))
}

fn file(folder: &tempfile::TempDir, name: &str, kilobytes: usize) -> String {
    let path = folder.path().join(name);
    std::fs::write(&path, bulky_text(name, kilobytes)).unwrap();
    path.to_str().unwrap().to_owned()
}

fn sources(cli: &Cli) -> Vec<String> {
    cli.rows("SELECT source, count(*) FROM profiles GROUP BY 1 ORDER BY 1")
}

#[test]
fn an_import_that_does_not_fit_is_refused_and_takes_nothing_with_it() {
    let folder = tempfile::tempdir().unwrap();
    let (_server, url, cli) = serve(&folder, "2MiB");
    let push =
        |number: usize| post(&format!("{url}/api/v1/push?service=api"), format!("f{number} 1")).0;
    assert!((0..5).all(|number| push(number) == 200));
    cli.ok(&["import", "--service", "old", &file(&folder, "small", 100)]);

    let (large, tiny) = (file(&folder, "large", 900), file(&folder, "tiny", 1));
    let direct = Cli::store(&folder.path().join("store"));
    for (cli, flags) in
        [(&cli, &["--dry-run"][..]), (&direct, &["--dry-run"]), (&cli, &[]), (&direct, &[])]
    {
        let output = run(&mut cli.command(&[&["import", &large, &tiny], flags].concat()));
        assert_eq!(output.code, Some(1));
        assert_has(&output.stderr, "large: the import needs 1.");
        assert_has(&output.stderr, r#"--budget, or delete the imports of service="old" ("#);
        assert_has(output.stdout, "tiny");
    }
    assert_eq!(post(&format!("{url}/api/v1/import"), std::fs::read(&large).unwrap()).0, 413);

    // However many imports come, they leave room for new pushes.
    let fits = |number: &usize| {
        run(&mut cli.command(&["import", &file(&folder, &format!("more{number}"), 100)])).code
            == Some(0)
    };
    let imports = 2 + (0..20).take_while(fits).count();
    assert!((5..8).contains(&imports), "{imports}");
    assert_eq!(push(5), 200);
    let expected = [format!("import,{imports}"), "push,6".to_owned()];
    eventually("the last push", || (sources(&cli) == expected).then_some(()));

    let refusal = cli.refused(&["settings", "--budget", "1MiB", "--yes"]);
    assert_has(
        refusal,
        "The budget never deletes them, so choose a larger one, or delete the imports",
    );
    direct.ok(&["ingester", "--once"]);
    assert_eq!(sources(&cli), expected);
    assert_eq!(cli.json(&["status"])["warnings"], serde_json::json!([]));
}

#[test]
fn history_that_is_cut_short_shows_in_status_metrics_and_queries() {
    let folder = tempfile::tempdir().unwrap();
    let (_server, url, cli) = serve(&folder, "1MiB");
    let metrics = || http().get(format!("{url}/metrics")).send().unwrap().text().unwrap();
    assert_has(metrics(), "flamelake_history_cut_short 0");
    for hours_ago in (2..8).rev() {
        let time = now().seconds() - hours_ago * 3600;
        let text = bulky_text(&format!("ago{hours_ago}"), 200);
        assert_eq!(post(&format!("{url}/api/v1/push?service=api&time={time}"), text).0, 200);
    }
    let left = || cli.rows("SELECT DISTINCT stack[1] FROM samples ORDER BY 1");
    eventually("the oldest to go", || (left() == ["ago2", "ago3", "ago4", "ago5"]).then_some(()));

    let cut = "The budget has cut the retention of 3d short";
    assert_has(cli.ok(&["status"]).stdout, cut);
    assert_has(cli.ok(&["settings"]).stdout, cut);
    assert_has(metrics(), "flamelake_history_cut_short 1");
    let notes = |window: &str| {
        http().get(format!("{url}/api/v1/top?{window}")).send().unwrap().text().unwrap()
    };
    assert_has(notes("from=8h&to=330m"), cut);
    assert_has(notes("from=8h"), cut);
    assert!(!notes("from=4h").contains(cut));

    // To pin it all would leave no room for what comes next.
    assert_has(cli.refused(&["pin", "--from", "8h", "--note", "all"]), "the pinned window needs");
    cli.ok(&["pin", "--from", "150m", "--note", "some"]);
}

#[test]
fn a_dry_run_stores_nothing_and_shows_the_ids_that_an_import_then_gives() {
    let folder = tempfile::tempdir().unwrap();
    let (path, cli) = (file(&folder, "one", 1), Cli::store(&folder.path().join("store")));
    let rehearsed = cli.ok(&["import", "--dry-run", &path]).stdout;
    assert_has(&rehearsed, "Would import 1 file.");
    assert_eq!(files_under(folder.path()), ["one"]);
    let imported = cli.ok(&["import", &path]).stdout;
    let id = &cli.rows("SELECT profile_id FROM profiles")[0];
    assert!(rehearsed.contains(id) && imported.contains(id), "{rehearsed}{imported}");
    assert_has(cli.ok(&["import", "--dry-run", &path]).stdout, "1 stored before");
}

#[test]
fn equal_pushes_without_a_time_all_count_and_a_resend_does_not() {
    let folder = tempfile::tempdir().unwrap();
    let (_server, url, cli) = serve(&folder, "0");
    let dated = format!("api/v1/push?service=dated&time={}", now().seconds());
    for route in [&dated, "api/v1/push?service=ours", "ingest?name=theirs"] {
        for _ in 0..3 {
            assert_eq!(post(&format!("{url}/{route}"), "main;idle 1").0, 200);
        }
    }
    let counts = || cli.rows("SELECT service, count(*) FROM profiles GROUP BY 1 ORDER BY 1");
    eventually("the pushes", || (counts() == ["dated,1", "ours,3", "theirs,3"]).then_some(()));
}
