//! Real programs with known loads. Every surface must agree with the kernel's count of their CPU time.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use flamelake_model::UnixNanos;
use serde_json::{Value, json};

use crate::captures::pprof_top;
use crate::support::clients::python;
use crate::support::process::{self, Cli, Process, binary, go_binary, http, succeed};
use crate::support::{assert_has, cpu_turn, eventually, now};

/// In a cycle, each target's turn visits each second of its interval equally often.
const CYCLE: Duration = Duration::from_secs(32);
/// Three cycles.
const WINDOW: i64 = 96;
const SERVICES: [&str; 3] = ["steady", "pushed", "silent"];

/// As far as it may, so that other tests do not make its load uneven.
fn start_first_in_line(command: &mut Command) -> Process {
    let process = Process::start(command);
    let mut renice = Command::new("renice");
    let _ = renice.args(["-n", "-15", "-p"]).args(threads(&process)).output();
    process
}

fn threads(process: &Process) -> Vec<std::ffi::OsString> {
    let tasks = std::fs::read_dir(format!("/proc/{}/task", process.id())).unwrap();
    tasks.map(|task| task.unwrap().file_name()).collect()
}

/// The loads take turns. When threads fight for a core, Go's profiler loses some of its signals.
fn load(phase_millis: u32, flags: &[&str]) -> Process {
    start_first_in_line(go_binary("load").args(flags).arg(format!("-phase={phase_millis}ms")))
}

fn kernel_seconds(program: &Process) -> f64 {
    process::kernel_seconds(program.id())
}

fn sleep_until(time: UnixNanos) {
    std::thread::sleep(time.since(now()));
}

fn write_targets(file: &Path, steady: &mut [Process]) {
    let addresses = Vec::from_iter(steady.iter_mut().map(Process::address));
    let groups = json!([{"targets": addresses, "labels": {"service": "steady"}}]);
    std::fs::write(file, groups.to_string()).unwrap();
}

/// As by default, its profiles are a small part of the interval. That is also the load's period, so
/// a turn that never moved could see twice the truth, or nothing.
fn scrape_periodic(load: &mut Process, store: &Path) -> Process {
    let target = format!("periodic={}", load.address());
    let pace = ["serve", "--listen", "127.0.0.1:0", "--interval", "8s", "--duration", "2s"];
    start_first_in_line(
        binary("flamelake", &pace).args(["--target", &target, "--store"]).arg(store),
    )
}

fn periodic_cores(server: &mut Process, from: UnixNanos) -> f64 {
    let (from, to) = (from.to_string(), (from + Duration::from_secs(WINDOW as u64)).to_string());
    let top = Cli::server(&server.url()).json(&["top", "--from", &from, "--to", &to]);
    number(&top["summary"]["rate"])
}

struct Check {
    service: &'static str,
    /// The kernel's.
    seconds: f64,
    /// The part of that in a round whose scrape failed. Totals lack it, and rates fill it in.
    missing: f64,
    errors: Vec<(String, f64)>,
}

impl Check {
    fn total(&mut self, surface: &str, nanos: f64) {
        self.filled(surface, nanos + self.missing * 1e9);
    }

    fn filled(&mut self, surface: &str, nanos: f64) {
        self.errors.push((format!("{} {surface}", self.service), nanos / 1e9 / self.seconds - 1.0));
    }

    fn rate(&mut self, surface: &str, cores: f64) {
        self.filled(surface, cores * 1e9 * WINDOW as f64);
    }
}

fn number(value: &Value) -> f64 {
    value
        .as_f64()
        .or_else(|| value.as_str()?.parse().ok())
        .unwrap_or_else(|| panic!("{value} is no number"))
}

fn ask_every_surface(check: &mut Check, url: &str, store: &Path, from: UnixNanos) {
    let (cli, service, to) =
        (Cli::server(url), check.service, from + Duration::from_secs(WINDOW as u64));
    let window = ["--service", service, "--from", &from.to_string(), "--to", &to.to_string()];
    let summary = &cli.json(&[&["top"], &window[..]].concat())["summary"];
    check.total("top", number(&summary["total"]));
    check.rate("top's rate", number(&summary["rate"]));

    let export = tempfile::Builder::new().suffix(".pb.gz").tempfile().unwrap();
    cli.ok(&[&["flamegraph", "-o", export.path().to_str().unwrap()], &window[..]].concat());
    let header = pprof_top(export.path(), &["-unit=ns"]);
    let (total, share) =
        header.split_once("Total samples = ").unwrap().1.split_once("ns (").unwrap();
    check.total("export", total.parse().unwrap());
    check.rate(
        "export's rate",
        share.split_once('%').unwrap().0.trim().parse::<f64>().unwrap() / 100.0,
    );

    let rows = format!(
        "WHERE type = 'cpu' AND service = '{service}' AND time >= '{from}' AND time < '{to}'"
    );
    let statements = [
        format!("SELECT sum(value) AS n FROM samples {rows}"),
        format!("SELECT sum(total) AS n FROM profiles {rows}"),
    ];
    let views = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&views, Cli::store(store).ok(&["views"]).stdout).unwrap();
    let duck = succeed(python("duck.py").arg(views.path()).args(&statements)).stdout;
    for (sql, duck) in statements.iter().zip(duck.lines()) {
        check.total("SQL", cli.number(sql) as f64);
        check.total("DuckDB", number(&serde_json::from_str::<Value>(duck).unwrap()[0]["n"]));
    }

    let grafana = |method: &str, start: UnixNanos, end: UnixNanos, step: i64| -> Value {
        let request = json!({
            "profileTypeID": "process_cpu:cpu:nanoseconds:cpu:nanoseconds", "labelSelector": format!("{{service_name=\"{service}\"}}"),
            "start": start.millis(), "end": end.millis() - 1, "step": step,
        });
        let call = http().post(format!("{url}/querier.v1.QuerierService/{method}"));
        call.json(&request).send().unwrap().json().unwrap()
    };
    check.total(
        "Grafana's graph",
        number(&grafana("SelectMergeStacktraces", from, to, 0)["flamegraph"]["total"]),
    );
    // A point holds the step that ends at it.
    for step in [16, 48, WINDOW] {
        let first = from + Duration::from_secs(step as u64) - Duration::from_millis(1);
        let points = grafana("SelectSeries", first, to, step)["series"][0]["points"].take();
        let values = points.as_array().unwrap().iter().map(|point| number(&point["value"]));
        check.filled(&format!("Grafana at {step} s"), values.clone().sum());
        assert_eq!(values.count() as i64, WINDOW / step);
    }
    for step in [15, 60, 600, 3600] {
        let query = [
            ("service", service.to_owned()),
            ("from", from.to_string()),
            ("to", to.to_string()),
            ("step", format!("{step}s")),
        ];
        let reply: Value = http()
            .get(format!("{url}/api/v1/series"))
            .query(&query)
            .send()
            .unwrap()
            .json()
            .unwrap();
        let (mut used, mut by_rate) = (0.0, 0.0);
        for point in reply["series"][0]["points"].as_array().unwrap() {
            let start = UnixNanos::parse(point["time"].as_str().unwrap(), from).unwrap();
            let length = (start + Duration::from_secs(step)).min(to).since(start.max(from));
            (used, by_rate) = (
                used + number(&point["value"]),
                by_rate + number(&point["rate"]) * length.as_nanos() as f64,
            );
        }
        check.total(&format!("series at {step} s"), used);
        check.filled(&format!("series' rates at {step} s"), by_rate);
    }
}

#[test]
fn every_surface_agrees_with_the_kernel() {
    let (folder, mut sender) = (tempfile::tempdir().unwrap(), python("silent_sender.py"));
    let (store, targets, rules) = (
        folder.path().join("store"),
        folder.path().join("targets.json"),
        folder.path().join("rules.toml"),
    );
    let _turn = cpu_turn();
    let mut steady = Vec::from([0, 220, 440].map(|phase| load(phase, &[])));
    let mut periodic = load(580, &["-cores", "0.4", "-period", "8s", "-busy", "4s"]);
    let mut periodic_server = scrape_periodic(&mut periodic, &folder.path().join("periodic"));
    write_targets(&targets, &mut steady);
    std::fs::write(&rules, format!("[[rule]]\nname = 'all'\nwindow = '{WINDOW}s'\n")).unwrap();
    let mut command = binary(
        "flamelake",
        &["serve", "--listen", "127.0.0.1:0", "--interval", "4s", "--duration", "2s"],
    );
    let mut server = start_first_in_line(
        command
            .arg("--store")
            .arg(&store)
            .arg("--target-file")
            .arg(&targets)
            .arg("--rules")
            .arg(&rules),
    );
    let url = server.url();
    let (cli, push) = (Cli::server(&url), format!("{url}/api/v1/push?service=pushed"));
    let pushed = [660, 800].map(|phase| load(phase, &["-cores", "0.1", "-push", &push]));
    let silent = start_first_in_line(sender.arg(&url));
    eventually("every service", || {
        (cli.number("SELECT count(DISTINCT service) FROM profiles WHERE type = 'cpu'") == 3)
            .then_some(())
    });

    let from = now().floor(CYCLE) + CYCLE;
    let at = |second: u64| sleep_until(from + Duration::from_secs(second));
    at(0);
    let mut used = BTreeMap::from([("steady", -steady.iter().map(kernel_seconds).sum::<f64>())]);
    let others = || {
        [("pushed", pushed.iter().map(kernel_seconds).sum()), ("silent", kernel_seconds(&silent))]
    };
    used.extend(others().map(|(service, seconds): (_, f64)| (service, -seconds)));
    let periodic_before = kernel_seconds(&periodic);
    at(20);
    cli.ok(&["capture", "--detach", "--service", "steady", "--kind", "cpu", "--duration", "9s"]);
    at(40);
    steady[0].start_regression();
    at(60);
    // As in a rolling update. The agent reads the file every two seconds, so it changes over at about 61.
    let old = std::mem::replace(&mut steady[1], load(220, &[]));
    write_targets(&targets, &mut steady);
    at(61);
    *used.get_mut("steady").unwrap() += kernel_seconds(&old) - kernel_seconds(&steady[1]);
    at(68);
    drop(old);
    at(WINDOW as u64);
    let periodic_rate = (kernel_seconds(&periodic) - periodic_before) / WINDOW as f64;
    for (service, seconds) in
        others().into_iter().chain([("steady", steady.iter().map(kernel_seconds).sum())])
    {
        *used.get_mut(service).unwrap() += seconds;
    }

    // Its window ends now, when the newest profiles are still on their way.
    let metrics = http().get(format!("{url}/metrics")).send().unwrap().text().unwrap();
    at(WINDOW as u64 + 12);
    drop((steady, periodic, pushed, silent));
    let periodic_error = periodic_cores(&mut periodic_server, from) / periodic_rate - 1.0;
    let mut errors = vec![("periodic top's rate".to_owned(), periodic_error)];
    for service in SERVICES {
        let missing = if service == "steady" { 0.2 * 4.0 } else { 0.0 };
        let mut check = Check { service, seconds: used[service], missing, errors: Vec::new() };
        let is_its = |line: &&str| {
            line.contains("rule_value") && line.contains(&format!("service=\"{service}\""))
        };
        check.rate(
            "/metrics",
            metrics.lines().find(is_its).unwrap().rsplit(' ').next().unwrap().parse().unwrap(),
        );
        ask_every_surface(&mut check, &url, &store, from);
        errors.extend(check.errors);
    }
    let report: String = errors
        .iter()
        .map(|(surface, error)| format!("{surface}: {:+.1}%\n", error * 100.0))
        .collect();
    println!("{report}");
    assert!(errors.iter().all(|(_, error)| error.abs() < 0.05), "the kernel counted {used:?}");

    let notes = cli.ok(&["top", "--service", "steady"]).stdout;
    assert_has(&notes, "failed, the last");
    assert!(
        cli.number("SELECT count(*) FROM profiles WHERE source = 'capture' AND status = 'ok'") == 3
    );
    assert_eq!(cli.json(&["top", "--service", "pushed"])["summary"]["instances"], 2);
    assert_eq!(cli.json(&["targets", "--service", "pushed"])["targets"][0]["pushes"], true);
}
