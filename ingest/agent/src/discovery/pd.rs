//! Asks one cluster's PD who is in it, through whichever member answers.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::time::Duration;

use flamelake_model::Labels;
use flamelake_model::address::http_url;
use flamelake_model::fleet::Problem;
use flamelake_model::labels::CLUSTER;
use reqwest::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::Found;
use super::topology::{self, Health, Members, Node};
use crate::address::host_and_port;
use crate::client::{Http, body, explain, refusal};

const MEMBERS: &str = "/pd/api/v1/members";
const TLS_HINT: &str =
    " (for a cluster with TLS, give --cluster-ca, --cluster-cert and --cluster-key)";
/// The health route takes 3 s for each member that is silent.
const TIMEOUT: Duration = Duration::from_secs(12);
const MAX_REPLY_BYTES: usize = 64 << 20;
const KEYSPACES: &str = "/keyspaces/tidb/";
const MAX_KEYSPACES: usize = 256;
/// Where TiCDC's captures are: since 6.2, and before. Newer ones are under `/topology/` too.
const TICDC_PREFIXES: [&str; 2] = ["/tidb/cdc/default/__cdc_meta__/capture/", "/tidb/cdc/capture/"];

#[derive(Debug)]
pub(super) struct CallError {
    route: String,
    /// `None` when nothing answered.
    status: Option<StatusCode>,
    reason: String,
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.route, self.reason)
    }
}

/// One PD process.
pub(super) struct Member {
    http: Http,
    url: Url,
    /// It is told to answer by itself, and not through a leader. Only members and health can.
    alone: bool,
}

impl Member {
    /// A GET, or with a body a POST.
    pub async fn call<T: DeserializeOwned>(
        &self,
        route: &str,
        json: Option<Value>,
    ) -> Result<T, CallError> {
        let failure = |status, reason| CallError { route: route.to_owned(), status, reason };
        let lost = |error| failure(None, explain(error, TIMEOUT));
        let mut url = self.url.clone();
        url.set_path(route);
        let request = match json {
            Some(json) => self.http.client().post(url).json(&json),
            None if self.alone && !route.ends_with("/stores") => {
                self.http.client().get(url).header("PD-Allow-follower-handle", "true")
            }
            None => self.http.client().get(url),
        };
        let response = request.timeout(TIMEOUT).send().await.map_err(lost)?;
        let status = response.status();
        if !status.is_success() {
            return Err(failure(Some(status), refusal(response).await));
        }
        serde_json::from_slice(&body(response, MAX_REPLY_BYTES).await.map_err(lost)?)
            .map_err(|error| failure(Some(status), format!("the reply is not PD's: {error}")))
    }

    /// TiDB, TiProxy and TiCDC, which register themselves in etcd.
    async fn registered(&self) -> Result<Vec<Node>, CallError> {
        let mut nodes = topology::registered(&self.range("/topology/").await?, "/topology/");
        for prefix in TICDC_PREFIXES {
            nodes.extend(self.range(prefix).await?.iter().filter_map(|(_, v)| topology::ticdc(v)));
        }
        Ok(nodes)
    }

    /// With whether those are all. A keyspace holds many other keys, which are jumped over.
    async fn in_keyspaces(&self) -> Result<(Vec<Node>, bool), CallError> {
        let (mut nodes, mut from) = (Vec::new(), KEYSPACES.to_owned());
        for seen in 0..=MAX_KEYSPACES {
            let Some(key) = self.first_key(KEYSPACES, &from).await? else { break };
            if seen == MAX_KEYSPACES {
                return Ok((nodes, false));
            }
            let id = key.trim_start_matches(KEYSPACES).split('/').next().unwrap_or_default();
            let prefix = format!("{KEYSPACES}{id}/topology/");
            let found = topology::registered(&self.range(&prefix).await?, &prefix);
            nodes.extend(found.into_iter().map(|node| node.labelled("keyspace", id)));
            // `0` is the byte after the slash.
            from = format!("{KEYSPACES}{id}0");
        }
        Ok((nodes, true))
    }

    /// `None` when it cannot say. Most clusters have no microservices, and no such route.
    async fn microservice(&self, service: &'static str) -> Option<Vec<Node>> {
        match self.call::<Option<_>>(&format!("/pd/api/v2/ms/members/{service}"), None).await {
            Ok(members) => Some(topology::microservice(service, members.unwrap_or_default())),
            Err(CallError { status: Some(StatusCode::NOT_FOUND), .. }) => Some(Vec::new()),
            Err(_) => None,
        }
    }
}

pub(crate) struct Pd {
    http: Http,
    seeds: Vec<Url>,
    /// Without a name from the flags, the cluster gets its id on the first answer.
    labels: Labels,
    /// The one that answered last time.
    member: Option<Member>,
    /// The last good result of each lookup.
    nodes: BTreeMap<&'static str, Vec<Node>>,
}

impl Pd {
    pub fn new(http: Http, seeds: Vec<Url>, labels: Labels) -> Self {
        Self { http, seeds, labels, member: None, nodes: BTreeMap::new() }
    }

    pub fn name(&self) -> Option<&String> {
        self.labels.get(CLUSTER)
    }

    pub fn source(&self) -> String {
        format!("PD {}", self.seeds.iter().map(host_and_port).collect::<Vec<_>>().join(","))
    }

    pub(super) fn member(&self) -> Option<&Member> {
        self.member.as_ref()
    }

    /// A cluster has TLS everywhere or nowhere.
    fn scheme(&self) -> &str {
        self.seeds.first().map_or("http", Url::scheme)
    }

    /// The first member that lists the others, or why each one did not.
    async fn reach(&mut self) -> Result<(Member, Members), String> {
        let learned = self.nodes.get(topology::PD).into_iter().flatten();
        let learned = learned.filter_map(|node| http_url(&node.status, self.scheme()).ok());
        let mut urls: Vec<Url> = self.seeds.iter().cloned().chain(learned).collect();
        urls.splice(..0, self.member.take().map(|member| member.url));
        let mut seen = BTreeSet::new();
        urls.retain(|url| seen.insert(host_and_port(url)));
        let mut queue: VecDeque<_> = urls.into_iter().map(|url| (url, false)).collect();
        let mut failures = BTreeSet::new();
        while let Some((url, alone)) = queue.pop_front() {
            let member = Member { http: self.http.clone(), url, alone };
            let CallError { reason, status, .. } = match member.call(MEMBERS, None).await {
                Ok(members) => return Ok((member, members)),
                Err(error) => error,
            };
            // Without a leader it still knows its peers, and they are the ones to profile then.
            if !alone && status.is_some_and(|status| status.is_server_error()) {
                queue.push_back((member.url.clone(), true));
            }
            let may_want_tls = member.url.scheme() == "http"
                && (reason.starts_with("the request failed") || reason.contains("HTTPS server"));
            let hint = if may_want_tls { TLS_HINT } else { "" };
            failures.insert(format!("{}: {reason}{hint}", host_and_port(&member.url)));
        }
        Err(format!("no member answers: {}", Vec::from_iter(failures).join("; ")))
    }

    pub async fn refresh(&mut self) -> Found {
        let mut messages = match self.reach().await {
            Ok((member, members)) => self.look_up(member, members).await,
            Err(message) => vec![message],
        };
        let mut targets = Vec::new();
        for node in self.nodes.values().flatten() {
            match node.target(self.scheme(), &self.labels) {
                Ok(target) => targets.push(target),
                Err(reason) => messages.push(format!("{node} is left out: {reason}")),
            }
        }
        let problems =
            messages.into_iter().map(|message| Problem { source: self.source(), message });
        Found { targets, problems: problems.collect() }
    }

    /// Returns what went wrong.
    async fn look_up(&mut self, member: Member, members: Members) -> Vec<String> {
        let id = members.cluster_id().unwrap_or_else(|| host_and_port(&self.seeds[0]));
        self.labels.entry(CLUSTER.to_owned()).or_insert(id);
        let (health, stores, registered, keyspaces, microservices) = tokio::join!(
            member.call::<Vec<Health>>("/pd/api/v1/health", None),
            member.call("/pd/api/v1/stores", None),
            member.registered(),
            member.in_keyspaces(),
            futures::future::join_all(
                topology::MICROSERVICES.map(|service| member.microservice(service))
            ),
        );
        self.member = Some(member);
        let etcd_error = registered.as_ref().err().or(keyspaces.as_ref().err());
        let errors = [health.as_ref().err(), stores.as_ref().err(), etcd_error];
        let mut messages: Vec<String> =
            errors.into_iter().flatten().map(ToString::to_string).collect();
        if matches!(keyspaces, Ok((_, false))) {
            messages.push(format!(
                "only the first {MAX_KEYSPACES} keyspaces are searched for instances"
            ));
        }
        let lookups = [
            (topology::PD, Some(topology::pd(members, &health.unwrap_or_default()))),
            ("stores", stores.ok().map(topology::stores)),
            ("etcd", registered.ok()),
            ("keyspaces", keyspaces.ok().map(|(nodes, _)| nodes)),
        ];
        for (lookup, nodes) in
            lookups.into_iter().chain(topology::MICROSERVICES.into_iter().zip(microservices))
        {
            self.nodes.extend(nodes.map(|nodes| (lookup, nodes)));
        }
        messages
    }
}
