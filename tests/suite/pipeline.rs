//! Real programs, through every process, to the planted answer.

use std::net::TcpListener;
use std::time::Duration;

use serde_json::Value;

use crate::support::kafka::Broker;
use crate::support::process::{Cli, Process, binary, http, succeed};
use crate::support::{assert_has, cpu_turn, eventually, files_under, now};

/// The service, its hot function, and its regression.
const PLANTED: [(&str, &str, &str); 2] = [
    ("go", "main.plantedHot", "main.plantedRegression"),
    ("rust", "planted_rust::planted_hot", "planted_rust::planted_regression"),
];

struct Programs {
    running: [Process; 2],
    scrape_flags: Vec<String>,
}

impl Programs {
    /// With a third target that nothing listens on.
    fn start() -> Self {
        let mut running = [Process::go_program(), Process::start(&mut binary("planted-rust", &[]))];
        let down = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let [go, rust] = running.each_mut().map(Process::url);
        let flags = format!(
            "--target go={go} --target rust={rust} --target down={down} --label cluster=test --interval 2s --duration 1s"
        );
        Self { running, scrape_flags: flags.split(' ').map(Into::into).collect() }
    }

    fn flags(&self) -> Vec<&str> {
        self.scrape_flags.iter().map(String::as_str).collect()
    }
}

fn wait_for_cpu_profiles(cli: &Cli, services: &[&str], since: &str) {
    for service in services {
        let sql = format!(
            "SELECT count(*) FROM profiles WHERE service = '{service}' AND type = 'cpu' AND total > 0 AND time >= '{since}'"
        );
        eventually("CPU profiles", || (cli.number(&sql) >= 3).then_some(()));
    }
}

fn top(cli: &Cli, type_name: &str, selector: &str, more: &[&str]) -> Value {
    cli.json(&[&["top", "--type", type_name, "--select", selector], more].concat())
}

fn total_of(top: &Value, function: &str) -> i64 {
    let row = top["rows"].as_array().unwrap().iter().find(|row| row["function"] == function);
    row.unwrap_or_else(|| panic!("{function} is not in {top}"))["total"].as_i64().unwrap()
}

fn find_what_was_planted(programs: &mut Programs, cli: &Cli, receiver: &str) {
    let mut pusher = Process::start(&mut binary("planted-rust", &[receiver]));
    wait_for_cpu_profiles(cli, &["go", "rust", "pusher"], "2020-01-01");
    pusher.close_input();
    assert!(pusher.wait().success());
    // A profile that starts before this cannot reach the change.
    let before = (now() - Duration::from_secs(3)).to_string();
    programs.running.iter_mut().for_each(Process::start_regression);
    let after = now().to_string();
    wait_for_cpu_profiles(cli, &["go", "rust"], &after);

    for (service, hot, regression) in PLANTED {
        let selector = format!("{{service=\"{service}\", cluster=\"test\"}}");
        let calm = top(cli, "cpu", &selector, &["--to", &before]);
        assert_eq!(calm["rows"][0]["function"], hot, "{calm}");
        assert!(
            calm["summary"]["rate"].as_f64().is_some_and(|cores| cores > 0.0 && cores < 1.5),
            "{calm}"
        );

        let diff = cli.json(&[
            "diff",
            "--select",
            &selector,
            "--from",
            &after,
            "--base-from",
            "2020-01-01",
            "--base-to",
            &before,
        ]);
        let grown = diff["rows"]
            .as_array()
            .unwrap()
            .iter()
            .find(|row| row["self_change"].as_f64() > Some(0.0));
        assert_eq!(
            (&grown.unwrap()["function"], &grown.unwrap()["base_self"]),
            (&regression.into(), &0.into()),
            "{diff}"
        );

        // The flame graph, the samples and the profiles agree.
        let graph = cli.json(&["flamegraph", "--select", &selector, "--to", &before]);
        let filter = format!("service = '{service}' AND type = 'cpu' AND time < '{before}'");
        assert_eq!(
            graph["nodes"][0]["total"],
            cli.number(&format!("SELECT sum(value) FROM samples WHERE {filter}"))
        );
        assert_eq!(
            graph["nodes"][0]["total"],
            cli.number(&format!("SELECT sum(total) FROM profiles WHERE {filter}"))
        );
    }

    let pushed = top(
        cli,
        "cpu",
        r#"{service="pusher", instance="127.0.0.1", version="1 & 2", thread="worker"}"#,
        &[],
    );
    assert_eq!(pushed["rows"][0]["function"], PLANTED[1].1, "{pushed}");

    // Memory that was taken once, before the first scrape, is in use but is no increase.
    let in_use = top(cli, "inuse_space", "service=go", &[]);
    assert_eq!(total_of(&in_use, "main.plantedRetention"), 32 << 20);
    let allocated = top(cli, "alloc_space", "service=go", &[]);
    assert!(total_of(&allocated, "main.plantedAllocation") > 0);
    assert!(
        !allocated.to_string().contains("plantedRetention")
            && allocated["summary"]["restarts"] == 0,
        "{allocated}"
    );
    assert_eq!(total_of(&top(cli, "goroutines", "service=go", &[]), "main.plantedWaiter"), 25);
    for type_name in ["mutex_delay", "mutex_count", "block_delay", "block_count"] {
        assert!(total_of(&top(cli, type_name, "service=go", &[]), "main.plantedContention") > 0);
    }

    let down = top(cli, "cpu", "service=down", &[]);
    assert!(
        down["summary"]["total"].is_null() && down["summary"]["failures"].as_i64() > Some(0),
        "{down}"
    );
    assert_has(down["summary"]["notes"].to_string(), "cannot connect");
    let absent = "SELECT count(*) FROM profiles WHERE service = 'rust' AND type = 'goroutines' AND status = 'not_applicable'";
    assert_eq!(cli.number(absent), 1);
}

/// With no server left, `--once` seals the store, and the answer stays the same.
fn seal_and_check(store: &std::path::Path, bus_flags: &[&str], expected_cpu: i64, until: &str) {
    let cli = Cli::store(store);
    cli.ok(&[&["ingester", "--once"], bus_flags].concat());
    assert_eq!(cli.json(&["status"])["fresh_blocks"], 0);
    assert_eq!(cli.number(&cpu_until(until)), expected_cpu);
    let is_partition = |file: &String| {
        file.starts_with("samples/day=") && file.contains("/service_key=go/instance_key=127.0.0.1_")
    };
    assert!(files_under(store).iter().any(is_partition));
}

fn cpu_until(until: &str) -> String {
    format!(
        "SELECT sum(value) FROM samples WHERE type = 'cpu' AND service = 'go' AND time <= '{until}'"
    )
}

/// The newest time up to which the Go program's CPU is all stored, and its total.
fn settled_cpu(cli: &Cli) -> (i64, String) {
    let until =
        top(cli, "cpu", "service=go", &[])["summary"]["newest"].as_str().unwrap().to_owned();
    (cli.number(&cpu_until(&until)), until)
}

#[test]
fn separate_processes_over_kafka_find_the_hot_function_and_the_change() {
    let _turn = cpu_turn();
    let (broker, folder) = (Broker::start(), tempfile::tempdir().unwrap());
    let (kafka, store) =
        (["--kafka", &broker.address], ["--store", folder.path().to_str().unwrap()]);
    let mut programs = Programs::start();
    let mut agent = Process::start(binary("flamelake-agent", &kafka).args(programs.flags()));
    let mut receiver = Process::role(&[&["receiver"], &kafka[..]].concat());
    let mut ingester = Process::role(&[&["ingester"], &kafka[..], &store].concat());
    let mut query = Process::role(&[&["query"], &store[..]].concat());
    for role in [&mut receiver, &mut ingester, &mut query] {
        assert!(http().get(format!("{}/ready", role.url())).send().unwrap().status().is_success());
    }
    let cli = Cli::server(&query.url());
    find_what_was_planted(&mut programs, &cli, &receiver.url());

    let (expected, until) = settled_cpu(&cli);
    for process in [&mut ingester, &mut agent, &mut receiver, &mut query] {
        assert!(process.terminate().success());
    }
    seal_and_check(folder.path(), &kafka, expected, &until);
    assert!(!folder.path().join("log").exists());
}

#[test]
fn one_process_without_kafka_finds_the_hot_function_and_the_change() {
    let _turn = cpu_turn();
    let folder = tempfile::tempdir().unwrap();
    let mut programs = Programs::start();
    let mut server = Process::role(
        &[&["serve", "--store", folder.path().to_str().unwrap()], &programs.flags()[..]].concat(),
    );
    let cli = Cli::server(&server.url());
    find_what_was_planted(&mut programs, &cli, &server.url());

    let (expected, until) = settled_cpu(&cli);
    assert!(server.terminate().success());
    seal_and_check(folder.path(), &[], expected, &until);
}

#[test]
fn the_demo_shows_a_flame_graph_of_its_own_work() {
    let _turn = cpu_turn();
    let scratch = tempfile::tempdir().unwrap();
    let mut demo = Process::start(
        binary("flamelake", &["demo", "--listen", ":0"]).env("TMPDIR", scratch.path()),
    );
    let url = demo.url();
    demo.wait_for("The first flame graph is there");
    let graph = http().get(format!("{url}/api/v1/flamegraph")).send().unwrap().text().unwrap();
    assert_has(graph, "shop::answer_search");

    // Each command that it suggests works.
    demo.wait_for("Ctrl-C");
    let log = demo.log();
    let suggested: Vec<_> = log.lines().filter(|line| line.contains(" --server ")).collect();
    assert_eq!(suggested.len(), 3);
    for line in suggested {
        succeed(std::process::Command::new("sh").args(["-c", line]));
    }
    assert!(demo.terminate().success());
    assert!(!files_under(scratch.path()).iter().any(|file| file.starts_with("flamelake-demo-")));
}
