//! Continuous profiling: its settings, its rounds, and its roles run apart.

use serde_json::Value;

use crate::captures::pprof_top;
use crate::support::cluster::{states, text};
use crate::support::lake::{EPOCH, Lake, cpu};
use crate::support::process::{Cli, Process, binary, http, succeed};
use crate::support::{assert_has, cpu_turn, eventually, files_under, unzip};

fn requests(program: &mut Process) -> Value {
    let counts = http().get(format!("{}/stand-in/counts", program.url())).send().unwrap();
    counts.json::<Value>().unwrap()["requests"].take()
}

fn cpu_requests(program: &mut Process) -> Value {
    let requests = requests(program);
    let requests = requests.as_object().unwrap().iter();
    requests
        .filter(|(route, _)| route.contains("profile"))
        .map(|(route, count)| (route.clone(), count.clone()))
        .collect()
}

#[test]
fn settings_take_effect_at_run_time_and_last_and_rounds_can_be_opened() {
    let _turn = cpu_turn();
    let (folder, mut program) = (tempfile::tempdir().unwrap(), Process::go_program());
    let (store, instance) = (folder.path().join("store"), program.address());
    let start = || {
        let flags = [
            "serve",
            "--store",
            store.to_str().unwrap(),
            "--target",
            &format!("go={instance}"),
            "--interval",
            "3s",
        ];
        let mut server = Process::role(&flags);
        let cli = Cli::server(&server.url());
        (server, cli)
    };
    let (mut server, cli) = start();
    let settings = cli.json(&["settings"]);
    assert_eq!(
        [&settings["enabled"], &settings["retention_seconds"]],
        [&true.into(), &Value::from(259_200)]
    );
    cli.ok(&["settings", "--duration", "1s", "--interval", "2s", "--keep-originals", "1h"]);
    assert_has(
        cli.refused(&["settings", "--duration", "5s"]),
        "must not be longer than the interval (2s)",
    );
    eventually("rounds on the new schedule", || {
        let rounds = cli.json(&["rounds"])["rounds"].as_array().unwrap().clone();
        let is_new = |round: &&Value| {
            round["state"] == "finished"
                && round["interval_seconds"] == 2
                && round["duration_seconds"] == 1
        };
        (rounds.iter().filter(is_new).count() >= 3).then_some(())
    });
    assert_has(cli.ok(&["settings"]).stdout, "Its growth is not known yet.");

    let round = cli.json(&["rounds", "show"]);
    assert_eq!(
        states(&round, &instance),
        "cpu=finished heap=finished mutex=finished block=finished goroutine=finished"
    );
    let (second, total) = (round["round"].to_string(), &round["tasks"][0]["profiles"][0]["total"]);
    let view = |flags: &[&str], name: &str| {
        let path = folder.path().join(name);
        cli.ok(&[&["rounds", "view", &second, "-o", path.to_str().unwrap()], flags].concat());
        path
    };
    // Go's own file counts ticks too, and one that is rebuilt has the same time in the same functions.
    let (original, rebuilt) = (view(&["--as", "original"], "a.pb.gz"), view(&[], "b.pb.gz"));
    pprof_top(&original, &["-sample_index=samples"]);
    let rows = |file| {
        pprof_top(file, &["-unit=ns", "-lines", "-nodefraction=0"])
            .split_once("Showing")
            .unwrap()
            .1
            .to_owned()
    };
    assert_has(rows(&rebuilt), &format!("of {total}ns total"));
    assert_eq!(rows(&rebuilt), rows(&original));
    assert_has(
        pprof_top(&view(&["--kind", "mutex"], "c.pb.gz"), &["-sample_index=delay"]),
        "main.plantedContention",
    );

    // Looking at the settings changes none, whatever variables are about.
    succeed(cli.command(&["settings"]).env("FLAMELAKE_INTERVAL", "9s"));
    cli.ok(&["settings", "--disable", "--keep-originals", "0"]);
    cli.target_when(&instance, |one| text(one, "/reason").contains("disabled"));
    assert!(server.terminate().success());
    let asked = cpu_requests(&mut program);
    let (mut server, cli) = start();
    cli.target_when(&instance, |one| one["health"] == "paused" && !one["last_success"].is_null());
    let settings = cli.json(&["settings"]);
    assert_eq!(
        [&settings["enabled"], &settings["interval_seconds"]],
        [&false.into(), &Value::from(2)]
    );
    eventually("the originals to go", || {
        (!files_under(&store).iter().any(|file| file.contains("originals"))).then_some(())
    });

    let archive = folder.path().join("range.zip");
    cli.ok(&[
        "rounds",
        "download",
        "--from",
        "1h",
        "--kind",
        "cpu",
        "-o",
        archive.to_str().unwrap(),
    ]);
    let files = files_under(unzip(&std::fs::read(archive).unwrap()).path());
    let rows = cli.rows("SELECT time FROM profiles WHERE type = 'cpu' AND status = 'ok'");
    assert_eq!(files.len() - 1, rows.len(), "{files:#?} {rows:#?}");
    assert_eq!(cpu_requests(&mut program), asked, "nothing is asked while it is disabled");
    cli.ok(&["settings", "--enable"]);
    eventually("the next profile", || (cpu_requests(&mut program) != asked).then_some(()));

    // With a short retention the files themselves go, and the folders that held them.
    // An hour that ends during this test would stay as history.
    cli.ok(&["settings", "--disable", "--retention", "1s", "--history", "0s"]);
    // The profile that was being taken may still come, and go.
    eventually("the disk to be freed", || {
        (!store.join("fresh").exists() && cli.json(&["status"])["stored_bytes"] == 0).then_some(())
    });
    let old = http().post(format!("{}/api/v1/push", server.url())).body(cpu("", 0, "f 1").file());
    assert_has(
        old.send().unwrap().text().unwrap(),
        "past the retention of 1s; import it to keep it",
    );
}

#[test]
fn roles_run_apart_take_orders_and_two_agents_double_nothing() {
    let _turn = cpu_turn();
    let (folder, mut program) = (tempfile::tempdir().unwrap(), Process::go_program());
    let (store, instance) = (folder.path().to_str().unwrap(), program.address());
    let mut receiver = Process::role(&["receiver", "--store", store]);
    let _ingester = Process::role(&["ingester", "--store", store]);
    let mut lone = Process::role(&["query", "--store", store]);
    assert_has(
        Cli::server(&lone.url()).refused(&["settings", "--disable"]),
        "was started without --receiver",
    );
    let mut query = Process::role(&["query", "--store", store, "--receiver", &receiver.url()]);
    let cli = Cli::server(&query.url());
    cli.ok(&["settings", "--interval", "3s", "--duration", "1s"]);

    let (target, receiver) = (format!("go={instance}"), receiver.url());
    let mut agents = ["one", "two"].map(|name| {
        Process::start(&mut binary(
            "flamelake-agent",
            &["--target", &target, "--receiver", &receiver, "--agent-name", name],
        ))
    });
    let count = |rest: &str| {
        cli.number(&format!(
            "SELECT count(*) FROM profiles WHERE type = 'alloc_space' AND status = 'ok' {rest}"
        ))
    };
    eventually("both agents", || {
        (cli.json(&["targets"])["agents"].as_array().unwrap().len() == 2 && count("") > 0)
            .then_some(())
    });
    assert_eq!(cli.targets().len(), 1);

    let capture = cli.json(&["capture", "--duration", "7s", "--goroutine-dump", "--yes"]);
    assert_eq!(requests(&mut program)["/debug/pprof/goroutine?debug=2"], 1);
    let later = format!("AND time > '{}'", text(&capture, "/tasks/0/profiles/0/time"));
    eventually("the schedule to go on", || (count(&later) >= 2).then_some(()));
    let inside = "SELECT count(*) FROM profiles a JOIN profiles b ON a.type = b.type \
                  WHERE a.type IN ('cpu', 'alloc_space') AND a.source = 'capture' AND b.source = 'scrape' AND b.status = 'ok' \
                  AND CAST(b.time AS BIGINT) < CAST(a.time AS BIGINT) + a.observed_duration \
                  AND CAST(b.time AS BIGINT) + b.observed_duration > CAST(a.time AS BIGINT) + 2000000000";
    let rows = "SELECT type, source, time, observed_duration FROM profiles \
                WHERE type IN ('cpu', 'alloc_space') AND status = 'ok' ORDER BY type, time";
    assert_eq!(
        cli.number(inside),
        0,
        "an agent scraped during the capture:\n{}",
        cli.ok(&["sql", rows]).stdout
    );

    cli.ok(&["capture", "delete", "last"]);
    agents.iter_mut().for_each(|agent| assert!(agent.terminate().success()));
    cli.wait_for_targets(0);
}

#[test]
fn a_capture_waits_for_a_profiler_that_someone_else_holds() {
    let _turn = cpu_turn();
    let (folder, mut program) = (tempfile::tempdir().unwrap(), Process::go_program());
    let (store, target) = (folder.path().to_str().unwrap(), format!("go={}", program.address()));
    let mut server =
        Process::role(&["serve", "--store", store, "--target", &target, "--exclude", "service=go"]);
    let cli = Cli::server(&server.url());
    cli.wait_for_targets(1);

    let url = format!("{}/debug/pprof/profile?seconds=9", program.url());
    let other = std::thread::spawn(move || http().get(url).send().unwrap().status());
    eventually("the other profile", || {
        (requests(&mut program)["/debug/pprof/profile?seconds=9"] == 1).then_some(())
    });
    let capture = cli.json(&["capture", "--kind", "cpu", "--duration", "1s"]);
    assert_eq!(states(&capture, &program.address()), "cpu=finished");
    assert!(requests(&mut program)["/debug/pprof/profile?seconds=1"].as_i64() > Some(1));
    assert_eq!(other.join().unwrap(), 200);
}

#[tokio::test]
async fn rounds_are_listed_over_any_range_with_their_states() {
    use flamelake_api::pick::Pick;
    use flamelake_api::rounds::Which;
    use flamelake_model::{Status, TimeRange};

    use crate::support::lake::at;

    let lake = Lake::new();
    let failed = || Status::Failed("busy".into());
    // The round of 3540 runs into the next hour. Its failure on `b` is superseded, from another hour.
    let scrapes = [
        ("a", 0, 5, Status::Ok),
        ("b", 0, 50, failed()),
        ("a", 3540, 3590, Status::Ok),
        ("b", 3540, 3599, failed()),
        ("b", 3540, 3601, Status::Ok),
        ("a", 40_020, 40_030, failed()),
        ("a", 86_340, 86_350, Status::Ok),
    ];
    for (instance, round, second, status) in scrapes {
        lake.add([cpu(&format!("instance={instance}"), second, "f 1").scraped(round, 60, status)])
            .await;
    }
    let all = Pick::default();
    let list = async |from: i64, to: i64, limit: usize| {
        let list = lake
            .engine
            .rounds(TimeRange::new(at(from), at(to)).unwrap(), &all, limit)
            .await
            .unwrap();
        let rounds = list
            .rounds
            .iter()
            .map(|one| format!("{} {:?} {}", one.round - EPOCH, one.state, one.instances["api"]));
        rounds.chain(list.more.then(|| "…".to_owned())).collect::<Vec<_>>().join(", ")
    };
    assert_eq!(
        list(0, 99_999, 9).await,
        "86340 Running 1, 40020 Failed 1, 3540 Finished 2, 0 FinishedWithErrors 2"
    );
    assert_eq!(list(1, 3541, 9).await, "3540 Finished 2");
    assert_eq!(list(0, 86_340, 2).await, "40020 Failed 1, 3540 Finished 2, …");
    let find = async |which| {
        lake.engine.round(which, &all).await.map(|one| one.summary.round - EPOCH).ok()
    };
    assert_eq!(
        [find(Which::Last).await, find(Which::At(at(3599))).await, find(Which::At(at(3600))).await],
        [Some(40_020), Some(3540), None]
    );
}
