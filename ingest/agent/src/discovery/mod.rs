//! Finds targets: on the command line, in files, through PD and in Kubernetes.
//!
//! A lookup that fails keeps what it found before. Trouble in PD is when profiles matter most.

mod etcd;
mod files;
mod kubernetes;
mod pd;
mod pods;
mod register;
mod topology;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, anyhow};
use files::Files;
use flamelake_model::address::http_url;
use flamelake_model::fleet::{Presence, Problem};
use flamelake_model::labels::{CLUSTER, INSTANCE};
use flamelake_model::limits::MAX_TARGETS;
use flamelake_model::time::Clock;
use flamelake_model::{Labels, Origin};
use kubernetes::Pods;
use pd::Pd;
use register::Registration;
use tokio::sync::watch;
use tokio::task::{JoinSet, block_in_place};
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::xxh3_64;

use crate::TargetArgs;
use crate::address::{ProcessTarget, base_url, host_and_port};
use crate::client::Http;
use crate::shard::{Shard, Share};
use crate::target::Target;

/// Or once a round, if rounds are shorter.
const ASK_PD_EVERY: Duration = Duration::from_secs(15);
const READ_FILES_EVERY: Duration = Duration::from_secs(2);

/// What one source knows.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Found {
    pub targets: Vec<Target>,
    pub problems: Vec<Problem>,
}

pub(crate) struct Discovery {
    clusters: Vec<(Pd, Option<Registration>)>,
    pods: Vec<Pods>,
    files: Files,
    listed: Vec<Target>,
    http: Http,
    fingerprint: u64,
    fleet: u64,
}

impl Discovery {
    pub fn new(args: &TargetArgs, http: &Http) -> anyhow::Result<Self> {
        let mut labels: Labels = args.labels.iter().cloned().collect();
        Origin::from_labels(labels.clone(), "", "")?;
        labels.remove(INSTANCE);

        let listed = args.targets.iter().map(|target| {
            let base = base_url(&target.address, http.scheme()).map_err(|error| anyhow!(error))?;
            Ok(Target::new(&target.service, base, labels.clone())?)
        });
        let mut listed: Vec<Target> = listed.collect::<anyhow::Result<_>>()?;
        for ProcessTarget { service, processes } in &args.processes {
            listed.push(Target::sampled(service, processes, &crate::host_name(), labels.clone())?);
        }

        // Flags with one name are one cluster. Named ones come first, and so name what both find.
        let mut seeds: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (at, pd) in args.pd.iter().enumerate() {
            let urls = pd.addresses.iter().filter_map(|a| http_url(a, http.scheme()).ok());
            seeds.entry(pd.cluster.as_ref().ok_or(at)).or_default().extend(urls);
        }
        let mut clusters = Vec::new();
        for (name, urls) in seeds {
            let mut labels = labels.clone();
            labels.extend(name.ok().map(|name| (CLUSTER.to_owned(), name.clone())));
            Origin::from_labels(labels.clone(), "", "")?;
            clusters.push((Pd::new(http.clone(), urls, labels), None));
        }
        if let Some(wanted) = &args.ngm_register {
            let is_meant =
                |pd: &Pd| wanted.cluster.is_none() || pd.name() == wanted.cluster.as_ref();
            let mut meant = clusters.iter_mut().filter(|(pd, _)| is_meant(pd));
            let (_, registration) = (meant.next().filter(|_| meant.next().is_none()))
                .context("--ngm-register needs one --pd; among several, write CLUSTER=ADDR")?;
            let address = http_url(&wanted.addresses[0], "http").map_err(|e| anyhow!(e))?;
            *registration = Some(Registration::new(host_and_port(&address))?);
        }

        let places = (&args.pd, &args.targets, &args.target_files, &args.labels, &args.kubernetes);
        let fleet = xxh3_64(format!("{places:?} {:?}", args.shard.map(Shard::count)).as_bytes());
        let sources = (
            &args.pd,
            &args.targets,
            &args.target_files,
            &args.labels,
            &args.kubernetes,
            &args.shard,
        );
        let sampled: String = args.processes.iter().map(|one| format!("{one:?}")).collect();
        Ok(Self {
            clusters,
            pods: Pods::all(&args.kubernetes, &labels)?,
            files: Files::new(&args.target_files, http.scheme(), labels)?,
            listed,
            http: http.clone(),
            fleet,
            fingerprint: xxh3_64(format!("{sources:?}{sampled}").as_bytes()),
        })
    }

    /// Equal for agents that look in the same places.
    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    /// Equal for the agents that divide the same targets among them.
    pub fn fleet(&self) -> u64 {
        self.fleet
    }

    /// The tasks end after `stop`.
    pub fn start(
        self,
        interval: watch::Receiver<Duration>,
        clock: Clock,
        stop: CancellationToken,
    ) -> (watch::Receiver<Vec<Found>>, JoinSet<()>) {
        let Self { clusters, pods, mut files, listed, http, .. } = self;
        let (all, found) = watch::channel(vec![Found::default(); clusters.len() + 1 + pods.len()]);
        let local = Slot { all: all.clone(), at: clusters.len() };
        let mut tasks = JoinSet::new();
        for (at, pods) in (local.at + 1..).zip(pods) {
            let following =
                stop.clone().run_until_cancelled_owned(pods.follow(Slot { all: all.clone(), at }));
            tasks.spawn(async move { following.await.unwrap_or(()) });
        }
        for (at, (mut pd, mut registration)) in clusters.into_iter().enumerate() {
            let (slot, interval) = (Slot { all: all.clone(), at }, interval.clone());
            let (clock, stop) = (clock.clone(), stop.clone());
            tasks.spawn(async move {
                let ask = async {
                    loop {
                        let mut found = pd.refresh().await;
                        if let Some(registration) = &mut registration {
                            found.problems.extend(registration.renew(&pd, clock()).await);
                        }
                        slot.set(found);
                        let wait = ASK_PD_EVERY.min(*interval.borrow());
                        tokio::time::sleep(wait).await;
                    }
                };
                stop.run_until_cancelled(ask).await;
                if let Some(registration) = registration {
                    registration.withdraw(&pd).await;
                }
            });
        }
        let read = async move {
            loop {
                let mut found = block_in_place(|| files.refresh());
                found.targets.extend(listed.iter().cloned());
                if let Err(error) = block_in_place(|| http.reload()) {
                    let source = "certificates".to_owned();
                    found.problems.push(Problem { source, message: format!("{error:#}") });
                }
                local.set(found);
                tokio::time::sleep(READ_FILES_EVERY).await;
            }
        };
        tasks.spawn(async move { stop.run_until_cancelled(read).await.unwrap_or(()) });
        (found, tasks)
    }
}

/// One source's place among all that was found.
struct Slot {
    all: watch::Sender<Vec<Found>>,
    at: usize,
}

impl Slot {
    fn set(&self, found: Found) {
        let before = self.all.borrow()[self.at].clone();
        for Problem { source, message } in
            found.problems.iter().filter(|p| !before.problems.contains(p))
        {
            tracing::warn!("{source}: {message}");
        }
        if found.targets.len() != before.targets.len() {
            let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
            found
                .targets
                .iter()
                .for_each(|one| *counts.entry(&one.origin.service).or_default() += 1);
            let counts = counts.iter().map(|(service, count)| format!("{count} {service}"));
            tracing::info!("targets found: {}", counts.collect::<Vec<_>>().join(", "));
        }
        if found != before {
            self.all.send_modify(|all| all[self.at] = found);
        }
    }
}

/// Each process once, or it would be asked for two CPU profiles at a time. No IO.
pub(crate) fn merge(all: &[Found], share: Option<&Share>) -> (Vec<Target>, Vec<Problem>) {
    let mut problems: Vec<Problem> = all.iter().flat_map(|found| found.problems.clone()).collect();
    let mut targets: Vec<Target> = all.iter().flat_map(|found| found.targets.clone()).collect();
    // A new store may have taken the address of a dead one.
    targets.sort_by_key(|target| target.presence != Presence::Up);
    let (mut ids, mut places) = (BTreeSet::new(), BTreeSet::new());
    targets.retain(|target| {
        if !places.insert(target.place()) {
            return false;
        }
        let is_new = ids.insert(target.id());
        if !is_new && target.presence == Presence::Up {
            let message = format!("it is left out, since another target is called {}", target.id());
            problems.push(Problem { source: target.shown_url(), message });
        }
        is_new
    });
    targets.retain(|target| share.is_none_or(|share| share.ever_has(&target.place())));
    if targets.len() > MAX_TARGETS {
        let message = format!("only {MAX_TARGETS} of {} targets are scraped", targets.len());
        problems.push(Problem { source: "discovery".to_owned(), message });
        targets.truncate(MAX_TARGETS);
    }
    (targets, problems)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(service: &str, address: &str, presence: Presence) -> Target {
        let labels = [(INSTANCE.to_owned(), "one".to_owned())].into();
        let target = Target::new(service, base_url(address, "http").unwrap(), labels).unwrap();
        Target { presence, ..target }
    }

    #[test]
    fn a_process_is_a_target_once_and_the_living_entry_wins() {
        let targets = vec![
            target("dead", "a:1", Presence::Down("Down".into())),
            target("live", "a:1", Presence::Up),
            target("again", "https://a:1", Presence::Up),
            target("live", "b:1", Presence::Up),
        ];
        let (targets, problems) = merge(&[Found { targets, problems: vec![] }], None);
        assert_eq!(
            targets.iter().map(|one| one.id().to_string()).collect::<Vec<_>>(),
            ["live one"]
        );
        assert_eq!(problems.iter().map(|one| &one.source).collect::<Vec<_>>(), ["http://b:1"]);
    }
}
