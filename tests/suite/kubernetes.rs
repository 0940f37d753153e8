//! Finding pods through a real API server. No kubelet runs, so the test says which pods are running.

use std::collections::BTreeMap;
use std::process::Command;

use flamelake_ingester::Sealing;
use reqwest::Method;
use reqwest::blocking::Client;
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::lake::{Lake, cpu};
use crate::support::process::{Cli, Process, binary, free_address};
use crate::support::served::certificates;
use crate::support::{assert_has, cpu_turn, eventually, source_path};

struct Api {
    url: String,
    client: Client,
    /// With `ca.crt`.
    keys: TempDir,
    _processes: [Process; 2],
}

impl Api {
    fn start() -> Self {
        let (keys, [ca, cert, key]) = certificates();
        let [etcd, peers, address] = [(); 3].map(|()| free_address());
        let (etcd, peers) = (format!("http://{etcd}"), format!("http://{peers}"));
        let mut command = Command::new("etcd");
        command.args([
            "--listen-client-urls",
            &etcd,
            "--advertise-client-urls",
            &etcd,
            "--listen-peer-urls",
            &peers,
        ]);
        let store = Process::start(command.current_dir(&keys));
        std::fs::write(keys.path().join("tokens.csv"), "root,root,1,system:masters\n").unwrap();
        let flags = format!(
            "--etcd-servers={etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none \
             --secure-port={} --tls-cert-file={cert} --tls-private-key-file={key} --token-auth-file=tokens.csv \
             --authorization-mode=RBAC --service-account-issuer=test --service-account-key-file={key} \
             --service-account-signing-key-file={key} --disable-admission-plugins=ServiceAccount --cert-dir=.",
            address.split_once(':').unwrap().1,
        );
        let server = Process::start(
            Command::new("kube-apiserver").args(flags.split_whitespace()).current_dir(&keys),
        );
        let root = reqwest::Certificate::from_pem(&std::fs::read(ca).unwrap()).unwrap();
        let client = Client::builder().no_proxy().add_root_certificate(root).build().unwrap();
        let api =
            Self { url: format!("https://{address}"), client, keys, _processes: [store, server] };
        eventually("the API server", || {
            api.try_call(Method::GET, "/api/v1/namespaces/default", Value::Null).ok()
        });
        api
    }

    fn try_call(&self, method: Method, path: &str, body: Value) -> Result<Value, String> {
        let kind = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let request = self
            .client
            .request(method, format!("{}{path}?fieldValidation=Strict", self.url))
            .bearer_auth("root");
        let request = if body.is_null() {
            request
        } else {
            request.header("content-type", kind).body(body.to_string())
        };
        let reply = request.send().map_err(|error| error.to_string())?;
        if reply.status().is_success() {
            Ok(reply.json().unwrap())
        } else {
            Err(reply.text().unwrap())
        }
    }

    fn call(&self, method: Method, path: &str, body: Value) -> Value {
        self.try_call(method, path, body).unwrap()
    }

    fn apply_our_manifests(&self) {
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        self.call(
            Method::POST,
            "/api/v1/namespaces",
            json!({"metadata": {"name": "flamelake", "labels": labels}}),
        );
        for object in manifests() {
            let (version, kind) = (
                object["apiVersion"].as_str().unwrap(),
                object["kind"].as_str().unwrap().to_lowercase(),
            );
            let group = if version == "v1" { "api" } else { "apis" };
            let scope = if kind.starts_with("cluster") { "" } else { "/namespaces/flamelake" };
            self.call(Method::POST, &format!("/{group}/{version}{scope}/{kind}s"), object.clone());
            if let Some(spec) = object.pointer("/spec/template/spec") {
                self.call(
                    Method::POST,
                    "/api/v1/namespaces/flamelake/pods",
                    json!({"metadata": object["metadata"], "spec": spec}),
                );
            }
        }
    }

    fn run_pod(&self, name: &str, annotations: Value) {
        let pod = json!({
            "metadata": {"name": name, "labels": {"app": "shop"}, "annotations": annotations},
            "spec": {"containers": [{"name": "main", "image": "shop:1.4"}]},
        });
        self.call(Method::POST, PODS, pod);
        self.call(
            Method::PATCH,
            &format!("{PODS}/{name}/status"),
            json!({"status": {"phase": "Running", "podIP": "127.0.0.1"}}),
        );
    }
}

const PODS: &str = "/api/v1/namespaces/default/pods";

/// Every object that the kustomization lists.
pub fn manifests() -> Vec<Value> {
    let objects = |name: &str| {
        let text =
            std::fs::read_to_string(source_path("../infra/deploy/kubernetes").join(name)).unwrap();
        serde_yaml_ng::Deserializer::from_str(&text)
            .map(|one| Value::deserialize(one).unwrap())
            .collect::<Vec<_>>()
    };
    objects("kustomization.yaml")[0]["resources"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|name| objects(name.as_str().unwrap()))
        .collect()
}

#[test]
fn two_agents_divide_the_annotated_pods_with_the_manifests_own_rights() {
    let _turn = cpu_turn();
    let (api, folder, mut program) =
        (Api::start(), tempfile::tempdir().unwrap(), Process::go_program());
    api.apply_our_manifests();
    let token = api.call(
        Method::POST,
        "/api/v1/namespaces/flamelake/serviceaccounts/agent/token",
        json!({"spec": {}}),
    );
    std::fs::write(api.keys.path().join("token"), token["status"]["token"].as_str().unwrap())
        .unwrap();
    let url = program.url();
    let port = url.rsplit(':').next().unwrap();
    api.run_pod("real", json!({"flamelake/port": port}));
    api.run_pod("unwilling", json!({}));
    api.run_pod("mistaken", json!({"flamelake/port": "debug"}));

    let mut server = Process::role(&[
        "serve",
        "--store",
        folder.path().to_str().unwrap(),
        "--interval",
        "2s",
        "--duration",
        "1s",
        "--exclude",
        "service=idle",
    ]);
    let receiver = server.url();
    let _agents = ["agent-0", "agent-1"].map(|name| {
        let mut command = binary(
            "flamelake-agent",
            &[
                "--kubernetes",
                "--kubernetes-api",
                &api.url,
                "--receiver",
                &receiver,
                "--agent-name",
                name,
            ],
        );
        Process::start(
            command
                .args(["--shard", &format!("{name}/2"), "--kubernetes-account"])
                .arg(api.keys.path()),
        )
    });
    let cli = Cli::server(&receiver);
    let profiled = "SELECT DISTINCT service, instance, labels['version'], labels['namespace'] FROM samples WHERE function = 'main.plantedHot'";
    eventually("a profile of the pod", || {
        (cli.rows(profiled) == ["shop,default/real,1.4,default"]).then_some(())
    });

    // These come through the watch.
    for at in 0..30 {
        api.run_pod(&format!("idle-{at}"), json!({"flamelake/port": port, "flamelake/path": format!("/{at}"), "flamelake/service": "idle"}));
    }
    api.call(Method::DELETE, &format!("{PODS}/real"), Value::Null);
    let list = eventually("the new pods, and not the deleted one", || {
        let list = cli.json(&["targets"]);
        let services: Vec<_> =
            list["targets"].as_array()?.iter().map(|target| &target["service"]).collect();
        (services == [&json!("idle"); 30]).then(|| list.clone())
    });
    let counts: BTreeMap<_, _> = list["agents"]
        .as_array()
        .unwrap()
        .iter()
        .map(|agent| (agent["agent"].as_str().unwrap(), agent["targets"].as_u64().unwrap()))
        .collect();
    assert!(
        counts["agent-0"] > 0
            && counts["agent-1"] > 0
            && counts["agent-0"] + counts["agent-1"] == 30,
        "{counts:?}"
    );
    assert_has(list.to_string(), "flamelake/port is neither a number");
}

#[tokio::test]
async fn five_hundred_short_lived_pods_share_one_hours_files() {
    let pod = |at: i64| {
        (0..3).map(move |round| {
            cpu(&format!("instance=job-{at}"), at * 6 + round * 60, "main;work 5").record()
        })
    };
    let lake = Lake::new();
    for wave in 0..100 {
        lake.add((5 * wave..5 * wave + 5).flat_map(pod)).await;
    }
    lake.ingester.maintain(Sealing::Everything).await.unwrap();
    let state = lake.listing().await;
    assert_eq!(state.blocks().map(|block| block.files.len()).sum::<usize>(), 4);
    assert_eq!(lake.folded("select=instance=job-499").await, "main;work 15");
}
