//! From a pod, as Kubernetes describes it, to a target. No IO.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, anyhow, ensure};
use flamelake_model::labels::INSTANCE;
use flamelake_model::{Labels, UnixNanos};
use serde::Deserialize;

use crate::address::base_url;
use crate::target::Target;

const PREFIX: &str = "flamelake/";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Pod {
    pub metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    name: String,
    namespace: String,
    labels: Labels,
    annotations: Labels,
    pub resource_version: String,
    /// Of a list: where its next page starts.
    pub r#continue: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    image: String,
    ports: Vec<Port>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    name: String,
    container_port: u16,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    #[serde(rename = "podIP")]
    pod_ip: String,
    container_statuses: Vec<serde_json::Value>,
}

impl Pod {
    pub fn name(&self) -> String {
        format!("{}/{}", self.metadata.namespace, self.metadata.name)
    }

    /// `None` for a pod that does not ask to be profiled, or does not run. Whatever its annotations
    /// say, the address is the pod's own.
    pub fn target(&self, shared: &Labels) -> Option<anyhow::Result<Target>> {
        let port = self.annotation("port").filter(|_| self.status.phase == "Running")?;
        Some(self.target_at(self.status.pod_ip.parse().ok()?, port, shared.clone()))
    }

    fn annotation(&self, name: &str) -> Option<&str> {
        self.metadata.annotations.get(&format!("{PREFIX}{name}")).map(|value| value.trim())
    }

    fn target_at(&self, ip: IpAddr, port: &str, mut labels: Labels) -> anyhow::Result<Target> {
        let Self { metadata, spec, status } = self;
        let mut ports = spec
            .containers
            .iter()
            .flat_map(|owner| owner.ports.iter().map(move |own| (owner, own)));
        let declared =
            ports.find(|(_, own)| own.name == port || port.parse() == Ok(own.container_port));
        let number = declared.map(|(_, own)| own.container_port).or(port.parse().ok());
        let number = number.with_context(|| {
            format!("{PREFIX}port is neither a number nor one of its ports' names")
        })?;
        let container = declared
            .map(|(owner, _)| owner)
            .or(spec.containers.first())
            .context("it has no container")?;
        let scheme = self.annotation("scheme").unwrap_or("http");
        ensure!(["http", "https"].contains(&scheme), "{PREFIX}scheme must be http or https");
        let path = self.annotation("path").unwrap_or_default().trim_start_matches('/');
        let base = base_url(&format!("{scheme}://{}/{path}", SocketAddr::new(ip, number)), scheme)
            .map_err(|error| anyhow!(error))?;

        let label = |name: &str| metadata.labels.get(name).map(String::as_str);
        let service =
            self.annotation("service").or(label("app.kubernetes.io/name")).or(label("app"));
        let image = container.image.split('@').next().and_then(|image| image.rsplit('/').next());
        let version = label("app.kubernetes.io/version")
            .or(image.and_then(|image| Some(image.split_once(':')?.1)));
        let own = [
            (INSTANCE, &*self.name()),
            ("namespace", &metadata.namespace),
            ("node", &spec.node_name),
            ("version", version.unwrap_or_default()),
        ]
        .map(|(name, value)| (name.to_owned(), value.to_owned()));
        labels.extend(own);
        let state = status.container_statuses.iter().find(|state| state["name"] == *container.name);
        let started = state.and_then(|state| {
            UnixNanos::parse(state["state"]["running"]["startedAt"].as_str()?, UnixNanos(0)).ok()
        });
        Ok(Target {
            started: started.map(UnixNanos::seconds),
            ..Target::new(service.unwrap_or(&container.name), base, labels)?
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn found(annotations: Value, phase: &str) -> String {
        let containers = json!([{"name": "proxy"}, {"name": "db", "image": "r:5000/db:1.2@sha256:0", "ports": [{"name": "debug", "containerPort": 7}]}]);
        let pod = json!({
            "metadata": {"name": "p", "namespace": "n", "annotations": annotations},
            "spec": {"containers": containers},
            "status": {"phase": phase, "podIP": "fd00::1"},
        });
        match serde_json::from_value::<Pod>(pod).unwrap().target(&Labels::new()) {
            None => "none".to_owned(),
            Some(Ok(one)) => {
                format!("{} {} {:?}", one.id(), one.shown_url(), one.origin.get("version"))
            }
            Some(Err(error)) => error.to_string(),
        }
    }

    #[test]
    fn a_pod_is_a_target_only_at_its_own_address() {
        let running = |annotations| found(annotations, "Running");
        assert_eq!(running(json!({})), "none");
        assert_eq!(found(json!({"flamelake/port": "7"}), "Succeeded"), "none");
        assert_eq!(
            running(json!({"flamelake/port": "debug"})),
            r#"db n/p http://[fd00::1]:7 Some("1.2")"#
        );
        assert_eq!(
            running(
                json!({"flamelake/port": "8", "flamelake/path": "@h/x", "flamelake/service": "s"})
            ),
            "s n/p http://[fd00::1]:8/@h/x None"
        );
        assert!(running(json!({"flamelake/port": "7@h"})).contains("neither a number"));
        assert!(
            running(json!({"flamelake/port": "7", "flamelake/scheme": "http://h/#"}))
                .contains("must be http")
        );
    }
}
