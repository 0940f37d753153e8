//! Manual profiling, from the request to the files.

use std::path::Path;
use std::process::Command;

use crate::support::cluster::{Cluster, states, text};
use crate::support::process::{
    Cli, Process, binary, free_address, go, run, status_unread, succeed,
};
use crate::support::{assert_has, cpu_turn, eventually, files_under, unzip};

const GO: &str = "cpu=finished heap=finished mutex=finished goroutine=finished";

/// `jeprof`'s total of a file: bytes, or with `--inuse_objects` objects.
pub fn jeprof_total(file: &Path, what: &str) -> i64 {
    let report =
        succeed(Command::new("jeprof").args(["--text", "--show_bytes", what]).arg(file)).stdout;
    let total = report
        .lines()
        .find_map(|line| line.strip_prefix("Total: "))
        .unwrap_or_else(|| panic!("{report}"));
    total.split(' ').next().unwrap().parse().unwrap()
}

pub fn pprof_top(file: &Path, flags: &[&str]) -> String {
    succeed(go().args(["tool", "pprof", "-top", "-symbolize=none"]).args(flags).arg(file)).stdout
}

fn detached(cli: &Cli, flags: &[&str]) -> String {
    cli.ok(&[&["capture", "--detach"], flags].concat()).stdout.trim().to_owned()
}

#[test]
fn a_capture_of_a_cluster_gives_every_file_and_view_while_the_schedule_runs() {
    let _turn = cpu_turn();
    let mut cluster = Cluster::start(false);
    let (pd, tidb, tikv, tiflash) =
        (cluster.add_pd(), cluster.add_tidb(&[]), cluster.add_tikv(), cluster.add_tiflash());
    let (_server, cli) = cluster.serve(&pd, &["--interval", "3s", "--duration", "2s"]);
    for node in [&pd, &tidb, &tikv] {
        cli.target_when(&node.instance, |one| one["health"] == "up");
    }

    // TiFlash starts with its heap sampling off, so that one task fails, and says how to mend it.
    let archive = cluster.file("all.zip");
    let all =
        run(&mut cli.command(&["capture", "--duration", "3s", "-o", archive.to_str().unwrap()]));
    assert_eq!(all.code, Some(1), "{}", all.stderr);
    assert_has(&all.stdout, "finished with errors (11 finished, 1 failed, 4 not applicable)");
    assert_has(&all.stdout, "/debug/pprof/set_prof_active");
    let detail = cli.json(&["capture", "show"]);
    let store = |heap: &str| {
        format!("cpu=finished heap={heap} mutex=not_applicable goroutine=not_applicable")
    };
    let actual = [&pd, &tidb, &tikv, &tiflash].map(|node| states(&detail, &node.instance));
    assert_eq!(actual, [GO.to_owned(), GO.to_owned(), store("finished"), store("failed")]);
    let id = text(&detail, "/id");

    // The originals open in the usual tools, which agree with the store.
    let folder = unzip(&std::fs::read(&archive).unwrap());
    let names = files_under(folder.path());
    let files = |kind: &str, service: &str| -> Vec<_> {
        let own =
            names.iter().filter(|name| name.starts_with(&format!("{kind}_{service}_127.0.0.1_")));
        own.map(|name| folder.path().join(name)).collect()
    };
    let total = |service: &str, type_name: &str| {
        cli.number(&format!("SELECT sum(observed_value) FROM samples WHERE capture_id = '{id}' AND service = '{service}' AND type = '{type_name}'"))
    };
    let readme = std::fs::read_to_string(folder.path().join("README.md")).unwrap();
    assert_has(&readme, &format!("tiflash {} heap failed", tiflash.instance));
    for service in ["tidb", "tikv"] {
        let top = pprof_top(&files("cpu", service)[0], &["-unit=ns"]);
        assert_has(top, &format!("of {}ns total", total(service, "cpu")));
    }
    let [start, end] = &files("heap", "tidb")[..] else { panic!("{names:?}") };
    let grown =
        pprof_top(end, &["-sample_index=alloc_space", "-unit=B", "-base", start.to_str().unwrap()]);
    assert_has(grown, &format!("of {}B total", total("tidb", "alloc_space")));
    assert_eq!(files("mutex", "tidb").len(), 2);
    let dump = &files("heap", "tikv")[0];
    assert!(total("tikv", "inuse_space") > 40 << 20);
    assert_eq!(jeprof_total(dump, "--inuse_space"), total("tikv", "inuse_space"));
    assert_eq!(jeprof_total(dump, "--inuse_objects"), total("tikv", "inuse_objects"));
    let one = cluster.file("one.prof");
    cli.ok(&[
        "capture",
        "download",
        id,
        "--instance",
        &tikv.instance,
        "--kind",
        "heap",
        "-o",
        one.to_str().unwrap(),
    ]);
    assert_eq!(std::fs::read(one).unwrap(), std::fs::read(dump).unwrap());

    for (service, flags, expected) in [
        ("tidb", "--as flamegraph", "main.plantedHot"),
        ("tikv", "--as callgraph", "scan_rows"),
        ("tikv", "--kind heap", "tikv_stand_in::planted::fill_block_cache"),
        ("tidb", "--type alloc_space --as folded", "main.plantedAllocation "),
        ("tidb", "--kind mutex", "main.plantedContention"),
        ("tidb", "--kind goroutine", "\n25 @ "),
    ] {
        let args = [
            &["capture", "view", id, "--service", service][..],
            &flags.split(' ').collect::<Vec<_>>(),
        ]
        .concat();
        let view = cli.ok(&args).stdout;
        assert_has(&view, expected);
        assert_eq!(view.contains("<svg"), flags.contains("graph"));
    }
    assert_has(cli.refused(&["capture", "view"]), "4 profiles match; choose an instance");
    assert_has(
        cli.refused(&["capture", "view", "--service", "tikv", "--kind", "mutex"]),
        "does not apply",
    );

    cluster.request(&tiflash, "/debug/pprof/set_prof_active").send().unwrap();
    assert_has(
        cli.ok(&["capture", "--service", "tiflash", "--kind", "heap"]).stdout,
        "finished  inuse_space",
    );

    // The full dump is taken only once its warning is accepted.
    let dump = ["capture", "--instance", &tidb.instance, "--kind", "goroutine", "--goroutine-dump"];
    assert_has(cli.refused(&dump), "stops every goroutine");
    assert!(!cluster.counts(&tidb).to_string().contains("debug="));
    cli.ok(&[&dump[..], &["--yes"]].concat());
    assert_eq!(cluster.counts(&tidb)["requests"]["/debug/pprof/goroutine?debug=2"], 1);
    assert_has(cli.ok(&["capture", "view"]).stdout, " [select (no cases)]:\nmain.plantedWaiter()");
    assert_eq!(
        cli.number(
            "SELECT sum(value) FROM samples WHERE sample_labels['state'] = 'select (no cases)'"
        ),
        25
    );

    // Rounds and the capture share out time: no moment is counted twice, and no allocation is missed.
    let after = format!(
        "SELECT count(*) FROM profiles WHERE service = 'tidb' AND type = 'alloc_space' \
                         AND time > (SELECT max(time) FROM profiles WHERE capture_id = '{id}')"
    );
    eventually("the schedule to go on", || (cli.number(&after) >= 2).then_some(()));
    let gaps = |type_name: &str| -> Vec<i64> {
        let sql = format!(
            "SELECT CAST(lead(time) OVER (ORDER BY time) AS BIGINT) - CAST(time AS BIGINT) - observed_duration \
                           FROM profiles WHERE service = 'tidb' AND type = '{type_name}' AND status = 'ok'"
        );
        cli.rows(&sql).iter().filter_map(|gap| gap.parse().ok()).collect()
    };
    assert!(
        gaps("alloc_space").len() >= 3 && gaps("alloc_space").iter().all(|gap| *gap == 0),
        "{:?}",
        gaps("alloc_space")
    );
    assert!(gaps("cpu").iter().all(|gap| *gap >= 0), "{:?}", gaps("cpu"));
    assert_eq!(cluster.counts(&tikv)["cpu_refused"], 0);

    assert_eq!(cli.json(&["capture", "list"])["captures"].as_array().unwrap().len(), 3);
    let ids = cli.rows("SELECT DISTINCT capture_id FROM profiles WHERE source = 'capture'");
    cli.ok(
        &[&["capture", "delete"][..], &ids.iter().map(String::as_str).collect::<Vec<_>>()].concat()
    );
    assert_eq!(cli.number("SELECT count(*) FROM profiles WHERE source = 'capture'"), 0);
    assert!(!files_under(&cluster.file("store")).iter().any(|file| file.contains("originals")));
    assert_has(cli.refused(&["capture", "show", id]), "there is no capture");
}

#[test]
fn a_cancelled_capture_lets_its_request_end_and_the_next_one_waits_for_it() {
    let _turn = cpu_turn();
    let mut cluster = Cluster::start(false);
    let (pd, tikv) = (cluster.add_pd(), cluster.add_tikv());
    let (_server, cli) = cluster.serve(&pd, &["--exclude", "cluster=test"]);
    cli.wait_for_targets(2);

    let id = detached(&cli, &["--service", "tikv", "--kind", "cpu,heap", "--duration", "15s"]);
    eventually("its progress", || {
        let detail = cli.json(&["capture", "show", &id]);
        let is_under_way = (0.1..1.0).contains(&detail["progress"].as_f64().unwrap());
        (is_under_way && states(&detail, &tikv.instance) == "cpu=running heap=finished")
            .then_some(())
    });
    let cancelled = cli.json(&["capture", "cancel", &id]);
    assert_eq!(
        (text(&cancelled, "/state"), &*states(&cancelled, &tikv.instance)),
        ("cancelled", "cpu=cancelled heap=finished")
    );

    let next = detached(&cli, &["--service", "tikv", "--kind", "cpu", "--duration", "1"]);
    let task = || cli.json(&["capture", "show", &next])["tasks"][0].take();
    assert_has(task()["waiting"].to_string(), "waiting");
    eventually("the next capture", || (task()["state"] == "finished").then_some(()));
    let counts = cluster.counts(&tikv);
    assert_eq!(
        ["cpu_finished", "cpu_dropped", "cpu_refused"].map(|name| counts[name].as_i64().unwrap()),
        [2, 0, 0]
    );
    assert_eq!(
        states(&cli.json(&["capture", "show", &id]), &tikv.instance),
        "cpu=cancelled heap=finished"
    );
    assert_eq!(cli.number("SELECT count(*) FROM profiles WHERE source = 'scrape'"), 0);
}

#[test]
fn a_capture_outlives_its_client_and_a_server_that_is_killed() {
    let _turn = cpu_turn();
    let (folder, listen) = (tempfile::tempdir().unwrap(), free_address());
    let mut program = Process::go_program();
    let (instance, cli) = (program.address(), Cli::server(&listen));
    Cli::store(folder.path()).ok(&["settings", "--disable"]);
    let start = || {
        let flags = [
            "serve",
            "--store",
            folder.path().to_str().unwrap(),
            "--listen",
            &listen,
            "--target",
            &format!("go={instance}"),
        ];
        let mut server = Process::start(&mut binary("flamelake", &flags));
        server.url();
        server
    };
    let server = start();
    cli.wait_for_targets(1);
    let mut client = Process::start(&mut cli.command(&["capture", "--duration", "6s"]));
    client.wait_for("has started");
    drop(client);
    let mut follower = Process::start(&mut cli.command(&["capture", "show", "--wait"]));
    eventually("its first result", || {
        states(&cli.json(&["capture", "show"]), &instance)
            .contains("goroutine=finished")
            .then_some(())
    });
    drop(server);

    let _server = start();
    assert!(follower.wait().success(), "{}", follower.log());
    assert_eq!(states(&cli.json(&["capture", "show"]), &instance), GO);
    assert_eq!(
        cli.number("SELECT max(n) FROM (SELECT count(*) AS n FROM profiles GROUP BY type)"),
        1
    );
}

#[test]
fn a_capture_is_saved_though_nobody_reads_the_servers_log_or_the_report() {
    let (folder, listen) = (tempfile::tempdir().unwrap(), free_address());
    let (store, archive) = (folder.path().join("store"), folder.path().join("heap.zip"));
    let mut program = Process::go_program();
    let (target, cli) = (format!("api={}", program.url()), Cli::server(&listen));
    Cli::store(&store).ok(&["settings", "--disable"]);
    let serve = ["serve", "--store", store.to_str().unwrap(), "--listen", &listen];
    let _server = Process::start_unread(binary("flamelake", &serve).args(["--target", &target]));
    eventually("its target", || {
        run(&mut cli.command(&["targets"])).stdout.contains("api").then_some(())
    });

    let capture = ["capture", "--kind", "heap", "-o", archive.to_str().unwrap()];
    assert_eq!(status_unread(&mut cli.command(&capture)), Some(0));
    let files = files_under(unzip(&std::fs::read(archive).unwrap()).path());
    assert!(files.iter().any(|name| name.contains("heap")), "{files:?}");
}
