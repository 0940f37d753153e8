//! Runs the very command lines and settings of `infra/deploy`, on real Kafka and S3. No container engine
//! and no systemd run here: host names become loopback ports, and variables are filled in.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use crate::kubernetes::manifests;
use crate::support::kafka::Broker;
use crate::support::process::{Process, binary, free_address, http, succeed};
use crate::support::s3::{S3, SECRET};
use crate::support::{assert_has, cpu_turn, eventually, source_path};

const TOKENS: [&str; 4] = ["READ_TOKEN", "WRITE_TOKEN", "ADMIN_TOKEN", "WORKER_TOKEN"];

#[derive(Default)]
struct Role {
    name: String,
    words: Vec<String>,
    variables: BTreeMap<String, String>,
    /// What `--config` names.
    config: String,
}

fn read(name: &str) -> String {
    std::fs::read_to_string(source_path("../infra/deploy").join(name)).unwrap()
}

fn typed<T: serde::de::DeserializeOwned + Default>(value: &Value) -> T {
    serde_json::from_value(value.clone()).unwrap_or_default()
}

fn secrets() -> BTreeMap<String, String> {
    let tokens = TOKENS.map(|name| (format!("FLAMELAKE_{name}"), name.to_owned()));
    tokens.into_iter().chain([("FLAMELAKE_TOKEN".to_owned(), "WRITE_TOKEN".to_owned())]).collect()
}

fn of_compose() -> Vec<Role> {
    let text = read("compose.yaml")
        .replace(":?see the top of compose.yaml", ":?")
        .replace("${S3_SECRET:?}", SECRET);
    let text = TOKENS.iter().fold(text, |text, name| text.replace(&format!("${{{name}:?}}"), name));
    let mut file: serde_yaml_ng::Value = serde_yaml_ng::from_str(&text).unwrap();
    file.apply_merge().unwrap();
    let services: BTreeMap<String, Value> =
        serde_yaml_ng::from_value(file["services"].clone()).unwrap();
    let ours = services.into_iter().filter(|(_, service)| service["image"] == "flamelake");
    ours.map(|(name, service)| Role {
        name,
        words: typed(&service["command"]),
        variables: typed(&service["environment"]),
        ..Role::default()
    })
    .collect()
}

fn of_kubernetes() -> Vec<Role> {
    let objects = manifests();
    let role = |object: &Value| {
        let container = object.pointer("/spec/template/spec/containers/0")?;
        let mut variables: BTreeMap<String, String> = typed(&objects[0]["data"]);
        variables.extend(secrets());
        variables.insert("FLAMELAKE_KUBERNETES_API".to_owned(), free_address());
        let words = typed::<Vec<String>>(&container["command"])
            .into_iter()
            .map(|word| word.replace("$(POD_NAME)", "agent-1"));
        Some(Role {
            name: typed(&container["name"]),
            words: words.collect(),
            variables,
            ..Role::default()
        })
    };
    objects.iter().filter_map(role).collect()
}

fn of_systemd(names: &[&str]) -> Vec<Role> {
    let role = |name: &&str| {
        let unit = read(if *name == "agent" {
            "systemd/flamelake-agent.service"
        } else {
            "systemd/flamelake@.service"
        });
        let line = unit
            .lines()
            .find_map(|line| line.strip_prefix("ExecStart=/usr/local/bin/"))
            .unwrap()
            .replace("%i", name);
        let config = read(&format!("systemd/{}", line.rsplit('/').next().unwrap()));
        Role {
            name: name.to_string(),
            words: line.split(' ').map(str::to_owned).collect(),
            variables: secrets(),
            config,
        }
    };
    names.iter().map(role).collect()
}

/// Gives each role's process and address.
fn start(
    roles: Vec<Role>,
    id: &str,
    kafka: &str,
    s3: &S3,
    folder: &Path,
) -> BTreeMap<String, (Process, String)> {
    let addresses: BTreeMap<String, String> =
        roles.iter().map(|role| (role.name.clone(), free_address())).collect();
    let start = |role: Role| {
        let (own, home) = (&addresses[&role.name], folder.join(id).join(&role.name));
        let mut changes = vec![
            ("kafka:9092".to_owned(), kafka.to_owned()),
            ("http://s3:9000".to_owned(), s3.endpoint.clone()),
            ("s3://profiles".to_owned(), format!("s3://profiles/{id}")),
            ("0.0.0.0:5432".to_owned(), free_address()),
            ("127.0.0.1:4040".to_owned(), own.clone()),
            ("/var/lib/flamelake".to_owned(), home.display().to_string()),
            ("/etc/flamelake".to_owned(), home.display().to_string()),
        ];
        for port in 4040..4045 {
            changes.push((format!("0.0.0.0:{port}"), own.clone()));
            changes.extend(
                addresses.iter().map(|(name, address)| (format!("{name}:{port}"), address.clone())),
            );
        }
        let local = |text: &String| {
            changes.iter().fold(text.clone(), |text, (from, to)| text.replace(from, to))
        };
        let words: Vec<String> = role.words.iter().map(local).collect();
        std::fs::create_dir_all(&home).unwrap();
        if !role.config.is_empty() {
            std::fs::write(words.last().unwrap(), local(&role.config)).unwrap();
        }
        let mut command = binary(&words[0], &[]);
        command
            .args(&words[1..])
            .current_dir(&home)
            .envs(s3.variables())
            .env("FLAMELAKE_KAFKA_TOPIC", id)
            .env("FLAMELAKE_FLUSH_AFTER", "1s");
        (
            role.name,
            (
                Process::start(
                    command.envs(role.variables.iter().map(|(name, value)| (name, local(value)))),
                ),
                own.clone(),
            ),
        )
    };
    roles.into_iter().map(start).collect()
}

fn carry_a_profile(mut running: BTreeMap<String, (Process, String)>) {
    let get = |address: &str, path: &str| http().get(format!("http://{address}{path}"));
    for (_, (_, address)) in running.iter().filter(|(name, _)| *name != "agent") {
        eventually("readiness", || get(address, "/ready").send().ok()?.error_for_status().ok());
        assert_eq!(
            ["/health", "/metrics"].map(|path| get(address, path)
                .send()
                .unwrap()
                .status()
                .as_u16()),
            [200, 401]
        );
    }
    let address = |name: &str| running.get(name).or(running.get("serve")).unwrap().1.clone();
    let push = http()
        .post(format!("http://{}/api/v1/push?service=api", address("receiver")))
        .bearer_auth("WRITE_TOKEN");
    push.body("main;pushed 7").send().unwrap().error_for_status().unwrap();
    let query = address("query");
    let shows = |path: &str, text: &str| {
        get(&query, path)
            .bearer_auth("READ_TOKEN")
            .send()
            .ok()?
            .text()
            .ok()?
            .contains(text)
            .then_some(())
    };
    eventually("the profile", || shows("/api/v1/top?type=samples", "pushed"));
    let pin = http()
        .post(format!("http://{query}/api/v1/pins"))
        .bearer_auth("ADMIN_TOKEN")
        .body(r#"{"note": "n", "from": "1h"}"#);
    assert_eq!(pin.send().unwrap().status(), 201, "a write is passed on to the receiver");
    if let Some((process, _)) = running.get_mut("query") {
        process.wait_for("is in use");
        eventually("the agent's report", || shows("/api/v1/targets", "\"takes_orders\":true"));
    }
    running.values().for_each(|(process, _)| process.signal("TERM"));
    running.iter_mut().for_each(|(name, (process, _))| assert!(process.wait().success(), "{name}"));
}

#[test]
fn each_way_of_deploying_carries_a_profile_and_stops_cleanly() {
    let _turn = cpu_turn();
    let (broker, s3, folder) = (Broker::start(), S3::start(), tempfile::tempdir().unwrap());
    let image = read("Dockerfile")
        .lines()
        .find_map(|line| serde_json::from_str(line.strip_prefix("CMD ")?).ok())
        .unwrap();
    let ways = [
        ("compose", of_compose()),
        ("kubernetes", of_kubernetes()),
        ("systemd", of_systemd(&["receiver", "ingester", "query", "watcher", "worker", "agent"])),
        ("one-unit", of_systemd(&["serve"])),
        (
            "image",
            vec![Role {
                name: "serve".into(),
                words: image,
                variables: secrets(),
                ..Role::default()
            }],
        ),
    ];
    let all: Vec<_> = ways
        .into_iter()
        .map(|(id, roles)| start(roles, id, &broker.address, &s3, folder.path()))
        .collect();
    std::thread::scope(|scope| {
        all.into_iter().for_each(|running| drop(scope.spawn(|| carry_a_profile(running))))
    });
}

#[test]
fn both_programs_print_completions() {
    for (program, flag) in [("flamelake", "--worker-token"), ("flamelake-agent", "--shard")] {
        assert_has(succeed(&mut binary(program, &["--completions", "bash"])).stdout, flag);
    }
}
