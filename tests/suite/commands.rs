//! The command line, on a store and through a server.

use std::fs;
use std::path::Path;

use crate::support::lake::cpu;
use crate::support::process::{Cli, Process, binary, run, succeed};
use crate::support::{assert_has, files_under};

fn write(folder: &Path, name: &str, bytes: impl AsRef<[u8]>) -> String {
    fs::write(folder.join(name), bytes).unwrap();
    folder.join(name).to_str().unwrap().to_owned()
}

fn import_good_and_bad(cli: &Cli, folder: &Path) {
    let good = cpu("", 0, "main;work 3000000000").file();
    let files = [
        write(folder, "cut.pb.gz", &good[..good.len() / 2]),
        write(folder, "good.pb.gz", &good),
        write(folder, "empty.pb.gz", ""),
        write(folder, "picture.pb.gz", "<svg></svg>"),
        folder.join("absent.pb.gz").to_str().unwrap().to_owned(),
        write(folder, "also good & ü.pb.gz", cpu("", 60, "main 1000000000").file()),
    ];
    // The second time stores nothing new.
    for _ in 0..2 {
        let output = run(cli.command(&["import", "--service", "api"]).args(&files));
        assert_eq!(output.code, Some(1));
        assert_has(&output.stderr, "cut.pb.gz: it is truncated");
        assert_has(&output.stderr, "empty.pb.gz: it is empty");
        assert_has(&output.stderr, "picture.pb.gz: it is not a pprof profile but an SVG image");
        assert_has(&output.stderr, "absent.pb.gz: it cannot be read");
        assert_has(&output.stdout, "4 refused.");
        assert_eq!(
            cli.ok(&["flamegraph", "--format", "folded"]).stdout,
            "main 1000000000\nmain;work 3000000000\n"
        );
    }
}

#[test]
fn a_bad_file_is_refused_by_name_and_cause_and_the_others_are_stored() {
    let folder = tempfile::tempdir().unwrap();
    import_good_and_bad(&Cli::store(&folder.path().join("direct")), folder.path());

    let store = folder.path().join("served");
    let mut server = Process::role(&["serve", "--store", store.to_str().unwrap()]);
    let cli = Cli::server(&server.url());
    import_good_and_bad(&cli, folder.path());

    // Writing to the store beside its running server.
    Cli::store(&store)
        .ok(&["import", &write(folder.path(), "more", cpu("", 120, "main 1").file())]);
    assert_eq!(cli.number("SELECT sum(value) FROM samples"), 4_000_000_001);
}

#[test]
fn import_takes_folders_standard_input_and_flags() {
    let folder = tempfile::tempdir().unwrap();
    let cli = Cli::store(&folder.path().join("store"));
    fs::create_dir_all(folder.path().join("in/deeper")).unwrap();
    write(folder.path(), "in/.DS_Store", "junk");
    let file = write(folder.path(), "in/deeper/a", cpu("", 0, "f 1").file());
    assert_has(
        cli.ok(&["import", folder.path().join("in").to_str().unwrap()]).stdout,
        "Imported 1 file.",
    );
    assert_has(cli.ok(&["import", &file]).stdout, "Imported 0 files; 1 stored before.");

    let flags = [
        "import",
        "-",
        "--service",
        "api",
        "--instance",
        "a",
        "--label",
        "zone=eu",
        "--time",
        "2020-02-02",
    ];
    succeed(cli.command(&flags).stdin(fs::File::open(&file).unwrap()));
    let rows = cli.ok(&[
        "sql",
        "SELECT time, service, instance, labels, source FROM profiles ORDER BY time",
        "--format",
        "csv",
    ]);
    let expected = "time,service,instance,labels,source\n\
                    2020-02-02T00:00:00Z,api,a,\"{\"\"zone\"\":\"\"eu\"\"}\",import\n\
                    2026-01-01T00:00:00Z,unknown,,{},import\n";
    assert_eq!(rows.stdout, expected);
}

#[test]
fn answers_are_aligned_in_human_units_and_in_every_format() {
    let folder = tempfile::tempdir().unwrap();
    let store = folder.path().join("store");
    let cli = Cli::store(&store);
    let before =
        write(folder.path(), "a", cpu("", 0, "main;=<b> 1500000000, main 20000000").file());
    let after =
        write(folder.path(), "b", cpu("", 60, "main;=<b> 4000000000, main 20000000").file());
    cli.ok(&["import", "--service", "api", &before, &after]);

    let top = "cpu: 5.54 s in 20.00 s (0.277 cores); 2 profiles from 2026-01-01T00:00:00Z to 2026-01-01T00:01:00Z

    SELF   SELF%   TOTAL   TOTAL%   TOTAL RATE  FUNCTION
  5.50 s  99.28%  5.50 s   99.28%  0.275 cores  =<b>
40.00 ms   0.72%  5.54 s  100.00%  0.277 cores  main
";
    assert_eq!(cli.ok(&["top"]).stdout, top);
    assert_has(cli.ok(&["top", "--format", "csv"]).stdout, "\n'=<b>,5500000000,5500000000,");
    assert_eq!(
        cli.json(&["top", "--sort", "total", "--limit", "1"])["rows"][0]["function"],
        "main"
    );

    let windows = [
        "diff",
        "--from",
        "2026-01-01 00:01",
        "--base-from",
        "2026-01-01",
        "--base-to",
        "1767225660",
    ];
    assert_has(
        cli.ok(&windows).stdout,
        "+0.250 cores  0.150 cores  0.400 cores  +0.250 cores  =<b>",
    );
    assert_has(
        cli.ok(&[&windows[..], &["--format", "svg"]].concat()).stdout,
        "=&lt;b&gt;\ntotal +0.250 cores",
    );
    assert_has(cli.ok(&["diff"]).stdout, "Both sides are the same");

    assert_has(
        cli.ok(&["flamegraph"]).stdout,
        "<title>=&lt;b&gt;\ntotal 5.50 s (99.28%, 0.275 cores)",
    );
    assert_has(cli.ok(&["flamegraph", "--format", "dot"]).stdout, "n0 -> n1 [label=\" 5.50 s\"");
    assert_eq!(cli.json(&["flamegraph", "--invert"])["nodes"][1]["name"], "=<b>");

    let sql = "SELECT function, -sum(value) AS n FROM samples GROUP BY 1 ORDER BY 1";
    assert_eq!(
        cli.ok(&["sql", sql]).stdout,
        "function            n\n=<b>      -5500000000\nmain        -40000000\n"
    );
    assert_eq!(
        cli.ok(&["sql", sql, "--format", "csv"]).stdout,
        "function,n\n'=<b>,-5500000000\nmain,-40000000\n"
    );
    for (format, expected) in [("table", "value\n"), ("csv", "value\n"), ("json", "[]\n")] {
        let empty = cli.ok(&["sql", "SELECT value FROM samples LIMIT 0", "--format", format]);
        assert_eq!(empty.stdout, expected);
        assert_has(empty.stderr, "No rows. The store has data from 2026-01-01T00:00:00Z");
    }

    for command in
        [&["top", "--from", "1h"][..], &["flamegraph", "--format", "folded", "--from", "now-30m"]]
    {
        let empty = cli.ok(command);
        assert_eq!(empty.stdout, "");
        assert_has(
            empty.stderr,
            "There is cpu data from 2026-01-01T00:00:00Z to 2026-01-01T00:01:00Z.",
        );
    }

    let parquet = files_under(&store).into_iter().filter(|file| file.ends_with(".parquet"));
    let bytes: u64 = parquet.map(|file| fs::metadata(store.join(file)).unwrap().len()).sum();
    assert_eq!(cli.json(&["status"])["stored_bytes"], bytes);
    assert_has(cli.ok(&["status"]).stdout, "2 profiles and 4 samples take");

    // The same store from a variable and from a file.
    let config =
        write(folder.path(), "flamelake.toml", format!("store = {store:?}\n[top]\nlimit = 1"));
    assert_eq!(succeed(binary("flamelake", &["top"]).env("FLAMELAKE_STORE", &store)).stdout, top);
    assert_has(
        succeed(&mut binary("flamelake", &["top", "--config", &config])).stdout,
        "… and 1 more",
    );
}

#[test]
fn what_a_killed_receiver_acknowledged_is_stored_by_one_pass() {
    let folder = tempfile::tempdir().unwrap();
    let store = folder.path().join("store");
    let mut receiver = Process::role(&["receiver", "--store", store.to_str().unwrap()]);
    let cli = Cli::store(&store);
    cli.ok(&["settings", "--retention", "100y"]);
    let route = format!("{}/api/v1/push?service=api&instance=10.0.0.2:20160", receiver.url());
    let push = || crate::support::process::post(&route, cpu("", 0, "f 7").file()).0;
    crate::support::eventually("the retention to be known", || (push() == 200).then_some(()));
    drop(receiver);

    assert_has(cli.ok(&["ingester", "--once"]).stderr, "read 1 record: 1 stored");
    assert_has(cli.ok(&["ingester", "--once"]).stderr, "read 0 records");
    assert_eq!(cli.ok(&["flamegraph", "--format", "folded"]).stdout, "f 7\n");
    let partition = "samples/day=2026-01-01/hour=0/service_key=api/instance_key=10.0.0.2_20160/";
    assert!(files_under(&store).iter().any(|file| file.starts_with(partition)));
}
