//! A program to scrape. No IO.

use std::sync::Arc;

use flamelake_model::fleet::{Presence, TIFLASH, TIKV, TargetId};
use flamelake_model::labels::{INSTANCE, LabelError, SERVICE};
use flamelake_model::{Endpoint, Labels, Origin};
use flamelake_sampler::Processes;
use url::Url;

use crate::address::{PPROF_PATH, host_and_port};

/// What a target is known to be built on, which decides what it is asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Runtime {
    /// A Go part of a TiDB cluster.
    Go,
    /// TiKV or TiFlash: pprof-rs and jemalloc.
    Store,
    Unknown,
    /// It is asked nothing, and may be built on anything.
    Sampled,
}

impl Runtime {
    /// CPU comes last, so that it does not measure the writing of the others.
    pub fn scheduled(self) -> &'static [Endpoint] {
        use Endpoint::{Block, Cpu, Goroutine, Heap, Mutex};
        match self {
            // None of them samples blocking.
            Self::Go => &[Heap, Mutex, Goroutine, Cpu],
            Self::Store => &[Heap, Cpu],
            Self::Sampled => &[Cpu],
            Self::Unknown => &[Heap, Mutex, Block, Goroutine, Cpu],
        }
    }
}

/// Where its profiles come from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Base {
    /// What comes before `/debug/pprof`.
    Url(Url),
    /// On the agent's own machine.
    Processes(Processes),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Target {
    pub origin: Arc<Origin>,
    pub base: Base,
    pub runtime: Runtime,
    pub presence: Presence,
    /// When its process started, if discovery says.
    pub started: Option<i64>,
}

impl Target {
    /// Unless a label names it, the instance is the host and port, with the path when a proxy tells
    /// instances apart by it.
    pub fn new(service: &str, base: Url, mut labels: Labels) -> Result<Self, LabelError> {
        labels.insert(SERVICE.to_owned(), service.to_owned());
        labels.retain(|_, value| !value.is_empty());
        labels.entry(INSTANCE.to_owned()).or_insert_with(|| place(&base));
        let is_store = [TIKV, TIFLASH].iter().any(|name| service.eq_ignore_ascii_case(name));
        Ok(Self {
            origin: Arc::new(Origin::from_labels(labels, "", "")?),
            base: Base::Url(base),
            runtime: if is_store { Runtime::Store } else { Runtime::Unknown },
            presence: Presence::Up,
            started: None,
        })
    }

    /// All its processes together are one instance.
    pub fn sampled(
        service: &str,
        processes: &Processes,
        host: &str,
        mut labels: Labels,
    ) -> Result<Self, LabelError> {
        labels.insert(SERVICE.to_owned(), service.to_owned());
        labels.retain(|_, value| !value.is_empty());
        labels.insert(INSTANCE.to_owned(), format!("{host}:{processes}"));
        Ok(Self {
            origin: Arc::new(Origin::from_labels(labels, "", "")?),
            base: Base::Processes(processes.clone()),
            runtime: Runtime::Sampled,
            presence: Presence::Up,
            started: None,
        })
    }

    pub fn id(&self) -> TargetId {
        TargetId::of(&self.origin)
    }

    /// Why it must not be asked for this.
    pub fn lacks(&self, endpoint: Endpoint) -> Option<String> {
        let service = &self.origin.service;
        let has_it = match self.runtime {
            Runtime::Sampled => endpoint.is_timed(),
            Runtime::Store => self.runtime.scheduled().contains(&endpoint),
            Runtime::Go | Runtime::Unknown => endpoint != Endpoint::OffCpu,
        };
        if !has_it {
            return Some(format!("{service} has no {endpoint} profile"));
        }
        // Before 7.5 that route switches sampling on for a while, and nothing names its addresses.
        let version = self.origin.get("version").filter(|_| service == TIKV)?;
        let mut numbers = version.trim_start_matches('v').split('.').map(str::parse::<u32>);
        let is_old = (numbers.next()?.ok()?, numbers.next()?.ok()?) < (7, 5);
        (endpoint == Endpoint::Heap && is_old)
            .then(|| format!("TiKV has heap profiles since v7.5, and this is {version}"))
    }

    /// Equal for two targets that are one process, whatever they are called.
    pub fn place(&self) -> String {
        match &self.base {
            Base::Url(base) => place(base),
            Base::Processes(processes) => format!("process:{processes}"),
        }
    }

    /// Without any password.
    pub fn shown_url(&self) -> String {
        match &self.base {
            Base::Url(base) => format!("{}://{}", base.scheme(), place(base)),
            Base::Processes(_) => self.place(),
        }
    }

    /// A sampled target is never asked, and gets a URL that no client accepts.
    pub fn url(&self, route: &str) -> String {
        let Base::Url(mut url) = self.base.clone() else { return self.place() };
        url.set_path(&format!("{}{PPROF_PATH}/{route}", url.path().trim_end_matches('/')));
        url.into()
    }
}

fn place(base: &Url) -> String {
    format!("{}{}", host_and_port(base), base.path().trim_end_matches('/'))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::base_url;

    #[test]
    fn an_old_tikv_is_not_asked_for_its_heap() {
        let lacks = |version: &str| {
            let labels = [("version".to_owned(), version.to_owned())].into();
            let target = Target::new(TIKV, base_url("h:1", "http").unwrap(), labels).unwrap();
            [Endpoint::Cpu, Endpoint::Heap].map(|endpoint| target.lacks(endpoint).is_some())
        };
        assert_eq!(lacks("v7.1.5"), [false, true]);
        assert_eq!(["v7.5.0", "v10.0.0-beta", "nightly", ""].map(lacks), [[false; 2]; 4]);
    }

    #[test]
    fn a_target_is_read_as_people_type_it() {
        for (text, instance, url) in [
            ("localhost:6060", "localhost:6060", "http://localhost:6060/debug/pprof/heap"),
            ("https://h/", "h:443", "https://h/debug/pprof/heap"),
            ("http://h:1/debug/pprof/profile?seconds=5", "h:1", "http://h:1/debug/pprof/heap"),
            (
                "http://u:p@[::1]:1/pod/7/",
                "[::1]:1/pod/7",
                "http://u:p@[::1]:1/pod/7/debug/pprof/heap",
            ),
        ] {
            let target = Target::new("a", base_url(text, "http").unwrap(), Labels::new()).unwrap();
            assert_eq!(target.origin.instance, instance);
            assert_eq!(target.url("heap").as_str(), url);
            assert!(!target.shown_url().contains('@'));
        }
    }
}
