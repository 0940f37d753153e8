//! A stand-in for a TiDB cluster: real etcd behind PD's routes, a real Go program as TiDB, and a
//! Rust program on TiKV's profiler and allocator as TiKV and TiFlash.

use std::path::PathBuf;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use reqwest::blocking::Client;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::eventually;
use super::process::{Cli, Process, free_address, go_binary, http, succeed, tikv_binary};

pub struct Cluster {
    /// What the PD stand-ins answer from. [`Self::publish`] applies a change.
    pub state: Value,
    etcd_url: String,
    _etcd: Process,
    tls: bool,
    folder: TempDir,
}

pub struct Node {
    /// The address by which PD and Flamelake know it. Only PD listens there.
    pub instance: String,
    pub status: String,
    pub process: Process,
}

fn port(address: &str) -> u16 {
    address.rsplit(':').next().unwrap().parse().unwrap()
}

impl Cluster {
    pub fn start(tls: bool) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [etcd_url, peer] = [(); 2].map(|()| format!("http://{}", free_address()));
        let mut etcd = Command::new("etcd");
        etcd.env("ETCD_UNSUPPORTED_ARCH", std::env::consts::ARCH.replace("aarch64", "arm64"));
        etcd.arg("--data-dir").arg(folder.path().join("etcd"));
        etcd.args(["--listen-client-urls", &etcd_url, "--advertise-client-urls", &etcd_url]);
        etcd.args([
            "--listen-peer-urls",
            &peer,
            "--heartbeat-interval",
            "20",
            "--election-timeout",
            "100",
        ]);
        let etcd = Process::start(&mut etcd);
        eventually("etcd", || {
            http().get(format!("{etcd_url}/health")).send().ok()?.error_for_status().ok()
        });
        if tls {
            succeed(go_binary("certs").current_dir(&folder));
        }
        let state = json!({"members": [], "leader": "pd-1", "stores": []});
        let cluster = Self { state, etcd_url, _etcd: etcd, tls, folder };
        cluster.publish();
        cluster
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn publish(&self) {
        std::fs::write(self.file("draft.json"), self.state.to_string()).unwrap();
        std::fs::rename(self.file("draft.json"), self.file("state.json")).unwrap();
    }

    fn tls_flags(&self, prefix: &str, whose: &str) -> Vec<String> {
        let files = [
            ("ca", "ca.crt".to_owned()),
            ("cert", format!("{whose}.crt")),
            ("key", format!("{whose}.pem")),
        ];
        let flags = files.into_iter().filter(|_| self.tls);
        flags
            .flat_map(|(flag, file)| {
                [format!("{prefix}{flag}"), self.file(&file).display().to_string()]
            })
            .collect()
    }

    /// For `flamelake serve` and the agent.
    pub fn client_flags(&self) -> Vec<String> {
        self.tls_flags("--cluster-", "client")
    }

    fn node(&self, command: &mut Command, flags: &[&str]) -> Node {
        let mut process = Process::start(command.args(self.tls_flags("--", "node")).args(flags));
        Node { instance: free_address(), status: process.address(), process }
    }

    fn push(&mut self, list: &str, entry: Value) -> usize {
        self.state[list].as_array_mut().unwrap().push(entry);
        self.publish();
        self.state[list].as_array().unwrap().len() - 1
    }

    /// The first is `pd-1`, and leads.
    pub fn add_pd(&mut self) -> Node {
        let state = self.file("state.json");
        let node = self.node(
            &mut go_binary("pd"),
            &["-etcd", &self.etcd_url, "-state", state.to_str().unwrap()],
        );
        let name = format!("pd-{}", self.state["members"].as_array().unwrap().len() + 1);
        let url = format!("{}://{}", if self.tls { "https" } else { "http" }, node.status);
        self.push("members", json!({"name": name, "url": url, "healthy": true}));
        Node { instance: node.status.clone(), ..node }
    }

    /// Returns its place in the state's `stores`.
    pub fn list_store(&mut self, instance: &str, status: &str, engine: &str) -> usize {
        let id = self.state["stores"].as_array().unwrap().len() + 1;
        // As a TiKV does that has no advertised status address.
        let status_address = format!("0.0.0.0:{}", port(status));
        let store = json!({"id": id, "address": instance, "status_address": status_address,
                           "state_name": "Up", "engine": engine, "version": "8.5.0"});
        self.push("stores", store)
    }

    pub fn add_tikv(&mut self) -> Node {
        let node = self.node(&mut tikv_binary(), &[]);
        self.list_store(&node.instance, &node.status, "");
        node
    }

    pub fn add_tiflash(&mut self) -> Node {
        let node = self.node(&mut tikv_binary(), &["--tiflash"]);
        self.list_store(&node.instance, &node.status, "tiflash");
        node
    }

    /// Starts a TiKV that has ended again, on its old port.
    pub fn restart_tikv(&self, node: &mut Node) {
        node.process = self.node(&mut tikv_binary(), &["--listen", &node.status]).process;
    }

    pub fn add_tidb(&self, flags: &[&str]) -> Node {
        let node = self.node(&mut go_binary("planted"), flags);
        self.register("/topology/tidb", &node.instance, json!(port(&node.status)));
        node
    }

    /// As TiDB does: `info` for good, and `ttl` on the lease that is returned.
    pub fn register(&self, prefix: &str, instance: &str, status_port: Value) -> Value {
        let info = json!({"version": "v8.5.0", "ip": "127.0.0.1", "status_port": status_port});
        self.put(&format!("{prefix}/{instance}/info"), &info.to_string());
        let lease = self.etcd("lease/grant", json!({"TTL": 3600}))["ID"].clone();
        let key = BASE64.encode(format!("{prefix}/{instance}/ttl"));
        self.etcd("kv/put", json!({"key": key, "value": BASE64.encode("1"), "lease": lease}));
        lease
    }

    pub fn etcd(&self, route: &str, body: Value) -> Value {
        let reply = http().post(format!("{}/v3/{route}", self.etcd_url)).json(&body).send();
        reply.unwrap().error_for_status().unwrap().json().unwrap()
    }

    pub fn put(&self, key: &str, value: &str) {
        self.etcd("kv/put", json!({"key": BASE64.encode(key), "value": BASE64.encode(value)}));
    }

    /// The keys under a prefix, with their values.
    pub fn range(&self, prefix: &str) -> Vec<(String, String)> {
        let span =
            json!({"key": BASE64.encode(prefix), "range_end": BASE64.encode(format!("{prefix}~"))});
        let text = |value: &Value| {
            String::from_utf8(BASE64.decode(value.as_str().unwrap()).unwrap()).unwrap()
        };
        let reply = self.etcd("kv/range", span);
        reply["kvs"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|kv| (text(&kv["key"]), text(&kv["value"])))
            .collect()
    }

    /// A GET to a node's status port.
    pub fn request(&self, node: &Node, route: &str) -> reqwest::blocking::RequestBuilder {
        if !self.tls {
            return http().get(format!("http://{}{route}", node.status));
        }
        let read = |name| std::fs::read(self.file(name)).unwrap();
        let identity =
            reqwest::Identity::from_pem(&[read("client.crt"), read("client.pem")].concat());
        let ca = reqwest::Certificate::from_pem(&read("ca.crt")).unwrap();
        let client =
            Client::builder().no_proxy().add_root_certificate(ca).identity(identity.unwrap());
        client.build().unwrap().get(format!("https://{}{route}", node.status))
    }

    /// What a node has been asked.
    pub fn counts(&self, node: &Node) -> Value {
        self.request(node, "/stand-in/counts").send().unwrap().json().unwrap()
    }

    /// `flamelake serve` on a store in this cluster's folder, and the command line aimed at it.
    pub fn serve(&self, pd: &Node, flags: &[&str]) -> (Process, Cli) {
        let (store, tls) = (self.file("store"), self.client_flags());
        let own =
            ["serve", "--store", store.to_str().unwrap(), "--pd", &format!("test={}", pd.instance)];
        let tls: Vec<&str> = tls.iter().map(String::as_str).collect();
        let mut server = Process::role(&[&own, flags, &tls].concat());
        let cli = Cli::server(&server.url());
        (server, cli)
    }
}

impl Cli {
    pub fn targets(&self) -> Vec<Value> {
        self.json(&["targets"])["targets"].as_array().unwrap().clone()
    }

    /// Waits until the target is as `wanted`.
    #[track_caller]
    pub fn target_when(&self, instance: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("the target {instance}"), || {
            self.targets().into_iter().find(|one| one["instance"] == instance && wanted(one))
        })
    }

    pub fn wait_for_targets(&self, count: usize) {
        eventually("all targets", || (self.targets().len() == count).then_some(()));
    }
}

/// A field that holds text.
#[track_caller]
pub fn text<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

/// The tasks of a capture or a round on one instance, as `kind=state`.
pub fn states(detail: &Value, instance: &str) -> String {
    let own =
        detail["tasks"].as_array().unwrap().iter().filter(|task| task["instance"] == instance);
    own.map(|task| format!("{}={}", text(task, "/kind"), text(task, "/state")))
        .collect::<Vec<_>>()
        .join(" ")
}
