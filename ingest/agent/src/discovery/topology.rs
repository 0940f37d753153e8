//! Reads what PD and its etcd say about a cluster's members. No IO.

use std::collections::BTreeMap;
use std::fmt;

use flamelake_model::Labels;
use flamelake_model::fleet::{Presence, TIFLASH, TIKV};
use flamelake_model::labels::INSTANCE;
use serde::Deserialize;
use serde_json::Value;

use super::etcd::Pairs;
use crate::address::base_url;
use crate::target::{Runtime, Target};

pub(super) const PD: &str = "pd";
pub(super) const MICROSERVICES: [&str; 4] = ["tso", "scheduling", "resource_manager", "router"];
const TIDB: &str = "tidb";
const TIPROXY: &str = "tiproxy";
const TICDC: &str = "ticdc";

/// One process of the cluster.
#[derive(Debug, Clone)]
pub(super) struct Node {
    service: &'static str,
    /// `HOST:PORT` of its service, by which TiDB's own tools know it.
    instance: String,
    /// `HOST:PORT` of its `/debug/pprof`.
    pub status: String,
    labels: Labels,
    presence: Presence,
    started: Option<i64>,
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.service, self.instance)
    }
}

impl Node {
    fn new(service: &'static str, address: &str, version: &str, started: Option<i64>) -> Self {
        let instance = address.rsplit("://").next().unwrap_or(address).trim_end_matches('/');
        // TiKV leaves out the v, and TiDB may put MySQL's version first.
        let version = version.rsplit("-TiDB-").next().unwrap_or(version);
        let prefix = if version.starts_with(|c: char| c.is_ascii_digit()) { "v" } else { "" };
        Self {
            service,
            instance: instance.to_owned(),
            status: instance.to_owned(),
            labels: [("version".to_owned(), format!("{prefix}{version}"))].into(),
            presence: Presence::Up,
            started,
        }
    }

    /// Only the port: a status address may say `0.0.0.0`.
    fn with_status_port(self, port: &str) -> Self {
        let host = self.instance.rsplit_once(':').map_or(&*self.instance, |(host, _)| host);
        Self { status: format!("{host}:{port}"), ..self }
    }

    pub fn labelled(mut self, name: &str, value: &str) -> Self {
        self.labels.insert(name.to_owned(), value.to_owned());
        self
    }

    pub fn target(&self, scheme: &str, shared: &Labels) -> Result<Target, String> {
        // Nothing but a host and a port, whatever was written into etcd.
        let (host, port) = self.status.rsplit_once(':').unwrap_or_default();
        if host.contains(['/', '\\', '@', '?', '#']) || !matches!(port.parse::<u16>(), Ok(1..)) {
            return Err(format!("its status address {:?} is not HOST:PORT", self.status));
        }
        let mut labels = shared.clone();
        labels.extend(self.labels.clone());
        labels.insert(INSTANCE.to_owned(), self.instance.clone());
        let target = Target::new(self.service, base_url(&self.status, scheme)?, labels);
        let target = target.map_err(|error| error.to_string())?;
        let runtime = if target.runtime == Runtime::Store { Runtime::Store } else { Runtime::Go };
        Ok(Target { runtime, presence: self.presence.clone(), started: self.started, ..target })
    }
}

#[derive(Deserialize)]
pub(super) struct Members {
    #[serde(default)]
    header: Value,
    members: Vec<PdMember>,
    leader: Option<PdMember>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PdMember {
    name: String,
    client_urls: Option<Vec<String>>,
    binary_version: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Health {
    name: String,
    health: bool,
}

impl Members {
    pub fn cluster_id(&self) -> Option<String> {
        Some(self.header.get("cluster_id")?.as_u64()?.to_string())
    }
}

/// A member that `health` does not list counts as healthy.
pub(super) fn pd(Members { members, leader, .. }: Members, health: &[Health]) -> Vec<Node> {
    let node = |member: PdMember| {
        // One that has not started yet has no URL.
        let mut node = Node::new(PD, member.client_urls?.first()?, &member.binary_version, None);
        if health.iter().any(|one| one.name == member.name && !one.health) {
            node.presence = Presence::Down("PD's health check fails for it".to_owned());
        }
        let leads = leader.as_ref().is_some_and(|leader| leader.name == member.name);
        Some(node.labelled("role", if leads { "leader" } else { "follower" }))
    };
    members.into_iter().filter_map(node).collect()
}

#[derive(Deserialize)]
pub(super) struct Stores {
    stores: Option<Vec<StoreEntry>>,
}

#[derive(Deserialize)]
struct StoreEntry {
    store: Store,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Store {
    id: u64,
    address: String,
    status_address: String,
    state_name: String,
    version: String,
    labels: Option<Vec<BTreeMap<String, String>>>,
    start_timestamp: Option<i64>,
}

pub(super) fn stores(Stores { stores }: Stores) -> Vec<Node> {
    let node = |StoreEntry { store }| {
        let mut labels = store.labels.iter().flatten();
        let engine = labels.find(|label| label.get("key").is_some_and(|key| key == "engine"));
        let engine = engine.and_then(|label| label.get("value")).filter(|e| e.starts_with(TIFLASH));
        let service = if engine.is_some() { TIFLASH } else { TIKV };
        let mut node = Node::new(service, &store.address, &store.version, store.start_timestamp)
            .with_status_port(store.status_address.rsplit(':').next().unwrap_or_default())
            .labelled("store_id", &store.id.to_string());
        if engine.is_some_and(|engine| engine == "tiflash_compute") {
            node = node.labelled("role", "compute");
        }
        node.presence = match store.state_name.as_str() {
            "Tombstone" => return None,
            state @ ("Disconnected" | "Down") => Presence::Down(format!("PD reports it {state}")),
            // An Offline store is handing its regions over, and is busier than ever.
            _ => Presence::Up,
        };
        Some(node)
    };
    stores.unwrap_or_default().into_iter().filter_map(node).collect()
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Service {
    /// TiCDC and PD's microservices name it differently.
    #[serde(alias = "service-addr")]
    address: String,
    version: String,
    start_timestamp: Option<i64>,
}

pub(super) fn microservice(service: &'static str, members: Vec<Service>) -> Vec<Node> {
    members
        .iter()
        .map(|one| Node::new(service, &one.address, &one.version, one.start_timestamp))
        .collect()
}

pub(super) fn ticdc(value: &[u8]) -> Option<Node> {
    let capture: Service = serde_json::from_slice(value).ok()?;
    let node = Node::new(TICDC, &capture.address, &capture.version, capture.start_timestamp);
    Some(node).filter(|_| !capture.address.is_empty())
}

/// Those that have put themselves under `prefix`.
pub(super) fn registered(pairs: &Pairs, prefix: &str) -> Vec<Node> {
    let node = |(key, value): &(String, Vec<u8>)| {
        let (service, rest) = key.strip_prefix(prefix)?.split_once('/')?;
        let service = [TIDB, TIPROXY, TICDC].into_iter().find(|known| *known == service)?;
        if service == TICDC {
            return ticdc(value);
        }
        let address = rest.strip_suffix("/info")?;
        let info: Value = serde_json::from_slice(value).unwrap_or_default();
        // TiProxy writes its ports as text.
        let port = info["status_port"].to_string();
        let version = info["version"].as_str().unwrap_or_default();
        let mut node = Node::new(service, address, version, info["start_timestamp"].as_i64())
            .with_status_port(port.trim_matches('"'));
        let lease = format!("{prefix}{service}/{address}/ttl");
        if pairs.binary_search_by(|(key, _)| key.cmp(&lease)).is_err() {
            node.presence = Presence::Gone("its lease in PD has run out".to_owned());
        }
        Some(node)
    };
    pairs.iter().filter_map(node).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn check(nodes: Vec<Node>, expected: &[&str]) {
        let describe = |node: &Node| match node.target("http", &Labels::new()) {
            Err(reason) => format!("{node}: {reason}"),
            Ok(target) => {
                let labels =
                    target.origin.labels.iter().map(|(name, value)| format!(" {name}={value}"));
                let labels: String = labels.collect();
                format!("{} at {}{labels} {:?}", target.id(), target.place(), target.presence)
            }
        };
        assert_eq!(nodes.iter().map(describe).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn pd_members_have_their_role_and_health() {
        let member = |name: &str| {
            json!({"name": name, "member_id": u64::MAX, "binary_version": "v8.5.0",
                   "client_urls": [format!("https://{name}:2379"), "https://other:1"]})
        };
        let members = json!({"header": {"cluster_id": u64::MAX}, "leader": member("a"),
                             "members": [member("a"), member("b"), {"name": "joining"}]});
        let members: Members = from_value(members).unwrap();
        assert_eq!(members.cluster_id().unwrap(), u64::MAX.to_string());
        let health: Vec<_> = from_value(json!([{"name": "b", "health": false}])).unwrap();
        check(
            pd(members, &health),
            &[
                "pd a:2379 at a:2379 role=leader version=v8.5.0 Up",
                "pd b:2379 at b:2379 role=follower version=v8.5.0 Down(\"PD's health check fails for it\")",
            ],
        );
    }

    #[test]
    fn a_store_is_asked_at_its_own_host_and_its_status_port() {
        let store = |address: &str, status: &str, state: &str, engine: &str| {
            let labels = (!engine.is_empty()).then(|| json!([{"key": "engine", "value": engine}]));
            json!({"store": {"id": 4, "address": address, "status_address": status,
                             "state_name": state, "version": "8.5.0", "labels": labels}})
        };
        let all = json!({"stores": [
            store("kv:20160", "0.0.0.0:20180", "Up", ""),
            store("[::1]:20160", "[::]:20180", "Offline", "tikv"),
            store("f:3930", "f:20292", "Disconnected", "tiflash"),
            store("c:3930", "c:20292", "Up", "tiflash_compute"),
            store("old:20160", "old:20180", "Tombstone", ""),
            store("mute:20160", "", "Up", ""),
        ]});
        check(
            stores(from_value(all).unwrap()),
            &[
                "tikv kv:20160 at kv:20180 store_id=4 version=v8.5.0 Up",
                "tikv [::1]:20160 at [::1]:20180 store_id=4 version=v8.5.0 Up",
                "tiflash f:3930 at f:20292 store_id=4 version=v8.5.0 Down(\"PD reports it Disconnected\")",
                "tiflash c:3930 at c:20292 role=compute store_id=4 version=v8.5.0 Up",
                "tikv mute:20160: its status address \"mute:\" is not HOST:PORT",
            ],
        );
    }

    #[test]
    fn etcd_names_tidb_tiproxy_and_ticdc_and_nothing_else() {
        let pairs = [
            ("grafana", json!({"ip": "g", "port": 3000})),
            ("ticdc/ticdc-default-1/c:8300", json!({"address": "c:8300", "version": "v8.5.0"})),
            ("tidb/a:4000/info", json!({"status_port": 10080, "version": "8.0.11-TiDB-v8.5.0"})),
            ("tidb/a:4000/ttl", json!(1)),
            ("tidb/b:4000/info", json!({"status_port": 10080})),
            ("tidb/x/admin?:1/info", json!({"status_port": 80})),
            ("tiproxy/p:6000/info", json!({"status_port": "3080", "version": "v1.3.0"})),
            ("tiproxy/p:6000/ttl", json!(1)),
        ];
        let pairs =
            pairs.map(|(key, value)| (format!("/topology/{key}"), value.to_string().into()));
        check(
            registered(&pairs.to_vec(), "/topology/"),
            &[
                "ticdc c:8300 at c:8300 version=v8.5.0 Up",
                "tidb a:4000 at a:10080 version=v8.5.0 Up",
                "tidb b:4000 at b:10080 Gone(\"its lease in PD has run out\")",
                "tidb x/admin?:1: its status address \"x/admin?:80\" is not HOST:PORT",
                "tiproxy p:6000 at p:3080 version=v1.3.0 Up",
            ],
        );
    }
}
