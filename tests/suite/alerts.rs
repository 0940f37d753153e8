//! Alerts to a real Alertmanager, and captures by rules. A small server here stands in for a webhook and for Slack.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use flamelake_model::Record;
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::support::lake::EPOCH;
use crate::support::process::{Cli, Process, binary, free_address, go_binary, http, run, succeed};
use crate::support::releases::{healthy, slow};
use crate::support::served::lake_in;
use crate::support::{assert_has, cpu_turn, eventually, now};

#[derive(Default)]
struct Inbox {
    is_away: AtomicBool,
    refusals: Mutex<usize>,
    messages: Mutex<Vec<(String, Value)>>,
}

impl Inbox {
    fn open(runtime: &Runtime) -> (Arc<Self>, String) {
        let (inbox, socket) = (
            Arc::<Self>::default(),
            runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap(),
        );
        let (own, url) = (inbox.clone(), format!("http://{}", socket.local_addr().unwrap()));
        let take = async move |Path(name): Path<String>, Json(body): Json<Value>| {
            if name.starts_with("hook") && own.is_away.load(Ordering::SeqCst) {
                *own.refusals.lock().unwrap() += 1;
                return StatusCode::SERVICE_UNAVAILABLE;
            }
            own.messages.lock().unwrap().push((name, body));
            StatusCode::OK
        };
        runtime.spawn(
            axum::serve(socket, axum::Router::new().route("/{name}", axum::routing::post(take)))
                .into_future(),
        );
        (inbox, url)
    }

    /// The field at `pointer` of each message to `name`.
    fn texts(&self, name: &str, pointer: &str) -> Vec<String> {
        let messages = self.messages.lock().unwrap();
        let own = messages.iter().filter(|(to, _)| to.starts_with(name));
        own.map(|(_, body)| body.pointer(pointer).unwrap().as_str().unwrap().to_owned()).collect()
    }

    fn wait_for(&self, name: &str, pointer: &str, count: usize) -> Vec<String> {
        eventually(name, || Some(self.texts(name, pointer)).filter(|all| all.len() >= count))
    }
}

fn alertmanager(folder: &std::path::Path, address: &str, inbox: &str) -> Process {
    let config = format!(
        "route: {{receiver: team, group_by: ['...'], group_wait: 0s, group_interval: 1s}}\n\
         receivers: [{{name: team, webhook_configs: [{{url: '{inbox}/paged'}}]}}]"
    );
    std::fs::write(folder.join("alertmanager.yml"), config).unwrap();
    let mut command = std::process::Command::new("prometheus-alertmanager");
    command.current_dir(folder).args([
        "--config.file=alertmanager.yml",
        "--storage.path=data",
        "--cluster.listen-address=",
    ]);
    Process::start(command.arg(format!("--web.listen-address={address}")))
}

#[test]
fn a_finding_is_sent_once_and_again_when_resolved_through_outages_and_restarts() {
    let (runtime, folder, scratch) =
        (Runtime::new().unwrap(), tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let ((inbox, url), address) = (Inbox::open(&runtime), free_address());
    let (lake, minute) = (lake_in(&folder), (now().seconds() - EPOCH) / 60);
    let add = |records: Vec<Record>| {
        lake.set_clock(now().seconds() - EPOCH);
        runtime.block_on(lake.add(records));
    };
    add([
        healthy("version=1.4", minute - 180..minute - 120),
        slow("version=1.5", minute - 120..minute - 50),
    ]
    .concat());

    let (hook, slack) = (format!("{url}/hook-s3cret"), format!("{url}/slack"));
    let flags = [
        "--store",
        folder.path().to_str().unwrap(),
        "--alert-webhook",
        &hook,
        "--alert-slack",
        &slack,
        "--alertmanager",
        &address,
    ];
    let no_link = run(&mut binary("flamelake", &[&["watcher"], &flags[..]].concat()));
    assert_has(no_link.stderr, "alerts need --public-url");
    let start = |role| {
        Process::role(&[&[role, "--public-url", "https://example.com/lake"], &flags[..]].concat())
    };
    inbox.is_away.store(true, Ordering::SeqCst);
    let mut manager = alertmanager(scratch.path(), &address, &url);
    let mut watchers = [start("serve"), start("watcher")];
    assert_has(&inbox.wait_for("slack", "/text", 1)[0], "*Flamelake found:* api 1.5 costs 0.");
    assert_has(&inbox.wait_for("paged", "/alerts/0/annotations/summary", 1)[0], "in `checkFraud`");
    assert_has(
        &inbox.texts("paged", "/alerts/0/generatorURL")[0],
        "https://example.com/lake/compare?service=api",
    );
    eventually("the webhook to be tried", || (*inbox.refusals.lock().unwrap() > 0).then_some(()));
    let cli = Cli::server(&watchers[0].url());
    assert_has(cli.ok(&["deploys"]).stdout, "api 1.5 costs 0.");
    let listed = cli.json(&["findings"])["findings"][0].clone();
    assert_eq!([&listed["state"], &listed["pinned"]], [&Value::from("open"), &true.into()]);
    eventually("both deliveries to be noted", || {
        let state = runtime.block_on(lake.listing()).watch.clone();
        (state.deliveries.values().flatten().filter(|(_, one)| one.sent.is_some()).count() == 2)
            .then_some(())
    });
    assert!(watchers.iter().all(|one| !one.log().contains("s3cret")));

    // The watchers are killed, and Alertmanager forgets its alerts as it restarts.
    drop(watchers);
    manager.terminate();
    let _manager = alertmanager(scratch.path(), &address, &url);
    let firing = || {
        http().get(format!("http://{address}/api/v2/alerts")).send().ok()?.json::<Vec<Value>>().ok()
    };
    assert_eq!(eventually("Alertmanager", firing).len(), 0);
    inbox.is_away.store(false, Ordering::SeqCst);
    let mut watchers = [start("serve"), start("watcher")];
    eventually("the alert to be back", || firing().filter(|all| all.len() == 1));
    inbox.wait_for("hook", "/event", 1);

    let (cli, id) = (Cli::server(&watchers[0].url()), listed["id"].as_str().unwrap());
    assert_has(cli.ok(&["findings", "mute", id]).stdout, "It is now muted");
    assert_has(cli.ok(&["findings", "unmute", id]).stdout, "It is now open");
    assert_has(cli.refused(&["findings", "mute", "a/b"]), "there is no finding \"a/b\"");
    add(healthy("version=1.4", minute - 50..minute));
    assert_has(&inbox.wait_for("slack", "/text", 2)[1], "*Resolved:* api 1.5");
    inbox.wait_for("hook", "/event", 2);
    inbox.wait_for("paged", "/status", 2);
    // Time for the other watcher to double it.
    std::thread::sleep(Duration::from_secs(5));
    assert_eq!(inbox.texts("hook", "/id"), [format!("{id}-opened"), format!("{id}-resolved")]);
    assert_eq!(inbox.texts("paged", "/status"), ["firing", "resolved"]);
    assert_eq!(inbox.texts("slack", "/text").len(), 2);
    assert_has(cli.ok(&["findings"]).stdout, "resolved");
}

#[test]
fn a_rule_starts_one_capture_of_what_passes_its_threshold_and_then_cools_down() {
    let (_turn, folder, mut program) =
        (cpu_turn(), tempfile::tempdir().unwrap(), Process::go_program());
    let (store, rules) = (folder.path().join("store"), folder.path().join("rules.toml"));
    let rule = |name, above| {
        format!(
            "[[rule]]\nname = '{name}'\nwindow = '10s'\ntype = 'inuse_space'\ngroup_by = ['instance']\n\
                 capture = {{ above = '{above}', duration = '1s', kinds = ['cpu'], cool_down = '10m' }}\n"
        )
    };
    let flags = ["--store", store.to_str().unwrap(), "--rules", rules.to_str().unwrap()];
    std::fs::write(&rules, rule("typo", "a lot")).unwrap();
    assert_has(
        run(&mut binary("flamelake", &[&["watcher"], &flags[..]].concat())).stderr,
        "in the rule \"typo\": cannot read \"a lot\"",
    );

    // The program holds 32 MiB.
    std::fs::write(&rules, rule("large", "20MiB") + &rule("huge", "1GiB")).unwrap();
    let target = format!("go={}", program.address());
    let mut server = Process::role(
        &[&["serve", "--target", &target, "--interval", "2s", "--duration", "1s"], &flags[..]]
            .concat(),
    );
    let (cli, other) =
        (Cli::server(&server.url()), Process::role(&[&["watcher"], &flags[..]].concat()));
    let captures = || cli.json(&["capture", "list"])["captures"].as_array().unwrap().clone();
    eventually("a capture", || {
        captures().iter().any(|one| one["state"] == "finished").then_some(())
    });
    std::thread::sleep(Duration::from_secs(5));
    assert_eq!(captures().len(), 1);
    assert_has(server.log() + &other.log(), "the rule \"large\" has started the capture");

    // A real program's profiles tell its build.
    let notes = succeed(
        std::process::Command::new("readelf").arg("-n").arg(go_binary("planted").get_program()),
    )
    .stdout;
    let id = notes.rsplit_once("Build ID: ").unwrap().1.split_whitespace().next().unwrap();
    let count = |select: &str| {
        cli.json(&["top", "--select", select])["summary"]["profiles"].as_u64().unwrap()
    };
    assert!(count(&format!("__build_id__={id}")) > 0 && count(&format!("__build_id__!={id}")) == 0);
}
