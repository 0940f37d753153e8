//! Lists the pods of a namespace or a cluster, and then watches them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use flamelake_model::Labels;
use flamelake_model::fleet::Problem;
use reqwest::Response;
use serde::Deserialize;
use url::Url;

use super::pods::{Metadata, Pod};
use super::{Found, Slot};
use crate::args::{KubernetesArgs, TlsArgs};
use crate::client::{Http, body, explain, refusal};
use crate::target::Target;

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const PAGE_PODS: &str = "200";
const MAX_REPLY_BYTES: usize = 64 << 20;
const LIST_TIMEOUT: Duration = Duration::from_secs(30);
const WATCH_FOR: Duration = Duration::from_secs(300);
const RETRY_AFTER: Duration = Duration::from_secs(5);

pub(super) struct Pods {
    http: Http,
    url: Url,
    /// Read for each request, since it is renewed.
    token: Option<PathBuf>,
    labels: Labels,
    /// Those that ask to be profiled.
    known: BTreeMap<String, Result<Target, String>>,
}

#[derive(Deserialize)]
struct Page {
    metadata: Metadata,
    items: Vec<Pod>,
}

#[derive(Deserialize)]
struct Event {
    r#type: String,
    object: serde_json::Value,
}

fn api_of_this_pod() -> Option<Url> {
    let [host, port] =
        ["HOST", "PORT"].map(|part| std::env::var(format!("KUBERNETES_SERVICE_{part}")).ok());
    let host = host.map(|host| if host.contains(':') { format!("[{host}]") } else { host })?;
    format!("https://{host}:{}", port?).parse().ok()
}

impl Pods {
    /// One for each namespace.
    pub fn all(args: &KubernetesArgs, labels: &Labels) -> anyhow::Result<Vec<Self>> {
        let KubernetesArgs {
            kubernetes,
            kubernetes_namespace: namespaces,
            kubernetes_node,
            kubernetes_api,
            kubernetes_account,
        } = args;
        if !kubernetes {
            return Ok(Vec::new());
        }
        let api = kubernetes_api.clone().or_else(api_of_this_pod);
        let mut api = api.context("this is no pod; --kubernetes needs --kubernetes-api here")?;
        api.query_pairs_mut().extend_pairs(
            kubernetes_node.iter().map(|node| ("fieldSelector", format!("spec.nodeName={node}"))),
        );
        // The pod's token is for its own cluster alone.
        let account = kubernetes_account
            .as_deref()
            .or(kubernetes_api.is_none().then_some(Path::new(ACCOUNT)));
        let http = Http::new(&TlsArgs {
            cluster_ca: account.map(|folder| folder.join("ca.crt")),
            ..TlsArgs::default()
        })?;
        let scopes: Vec<Vec<&str>> = match namespaces.is_empty() {
            true => vec![Vec::new()],
            false => namespaces.iter().map(|name| vec!["namespaces", name]).collect(),
        };
        let pods = |scope: Vec<&str>| {
            let mut url = api.clone();
            url.path_segments_mut()
                .map_err(|()| anyhow!("cannot use the API's URL"))?
                .pop_if_empty()
                .extend(["api", "v1"])
                .extend(scope)
                .push("pods");
            let token = account.map(|folder| folder.join("token"));
            Ok(Self {
                http: http.clone(),
                url,
                token,
                labels: labels.clone(),
                known: BTreeMap::new(),
            })
        };
        scopes.into_iter().map(pods).collect()
    }

    pub async fn follow(mut self, slot: Slot) {
        loop {
            if let Err(error) = self.list_and_watch(&slot).await {
                slot.set(self.found(Some(format!("its earlier pods stand: {error:#}"))));
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }

    fn found(&self, failure: Option<String>) -> Found {
        let faults = self
            .known
            .iter()
            .filter_map(|(pod, target)| Some((format!("pod {pod}"), target.clone().err()?)));
        let faults =
            failure.map(|failure| ("Kubernetes".to_owned(), failure)).into_iter().chain(faults);
        Found {
            targets: self.known.values().flatten().cloned().collect(),
            problems: faults.map(|(source, message)| Problem { source, message }).collect(),
        }
    }

    fn entry(&self, pod: &Pod) -> Option<(String, Result<Target, String>)> {
        Some((pod.name(), pod.target(&self.labels)?.map_err(|error| error.to_string())))
    }

    async fn get(&self, query: &[(&str, &str)], timeout: Duration) -> anyhow::Result<Response> {
        self.http.reload()?;
        let mut request = self.http.client().get(self.url.clone()).query(query).timeout(timeout);
        if let Some(path) = &self.token {
            let token = std::fs::read_to_string(path)
                .with_context(|| format!("cannot read {}", path.display()))?;
            request = request.bearer_auth(token.trim());
        }
        match request.send().await.map_err(|error| anyhow!(explain(error, timeout)))? {
            response if response.status().is_success() => Ok(response),
            response => bail!(refusal(response).await),
        }
    }

    /// Returns when the API has forgotten the version that was reached.
    async fn list_and_watch(&mut self, slot: &Slot) -> anyhow::Result<()> {
        let (mut listed, mut last) = (BTreeMap::new(), Metadata::default());
        loop {
            let page = self
                .get(&[("limit", PAGE_PODS), ("continue", &last.r#continue)], LIST_TIMEOUT)
                .await?;
            let page: Page = serde_json::from_slice(&body(page, MAX_REPLY_BYTES).await?)
                .context("the reply is no list of pods")?;
            listed.extend(page.items.iter().filter_map(|pod| self.entry(pod)));
            last = page.metadata;
            if last.r#continue.is_empty() {
                break;
            }
        }
        self.known = listed;
        slot.set(self.found(None));
        let mut version = Some(last.resource_version);
        while let Some(from) = version {
            version = self.watch(from, slot).await?;
            tokio::time::sleep(RETRY_AFTER / 5).await;
        }
        Ok(())
    }

    /// Gives the version to go on from.
    async fn watch(&mut self, mut version: String, slot: &Slot) -> anyhow::Result<Option<String>> {
        let seconds = WATCH_FOR.as_secs().to_string();
        let query = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &seconds),
            ("resourceVersion", &version),
        ];
        let (mut events, mut text) =
            (self.get(&query, WATCH_FOR + LIST_TIMEOUT).await?, Vec::new());
        while let Some(chunk) =
            events.chunk().await.map_err(|error| anyhow!(explain(error, WATCH_FOR)))?
        {
            text.extend(chunk);
            ensure!(text.len() <= MAX_REPLY_BYTES, "a pod's description is larger than 64 MiB");
            let mut has_changed = false;
            while let Some(end) = text.iter().position(|byte| *byte == b'\n') {
                let Event { r#type: kind, object } =
                    serde_json::from_slice(text.drain(..=end).as_slice())?;
                if kind == "ERROR" {
                    return Ok(None);
                }
                let pod: Pod = serde_json::from_value(object)?;
                let entry = self.entry(&pod).filter(|_| kind != "DELETED");
                has_changed |= self.known.remove(&pod.name()).as_ref()
                    != entry.as_ref().map(|(_, target)| target);
                self.known.extend(entry);
                version = pod.metadata.resource_version;
            }
            if has_changed {
                slot.set(self.found(None));
            }
        }
        Ok(Some(version))
    }
}
