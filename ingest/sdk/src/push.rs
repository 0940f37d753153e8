//! Profiles without pause, and sends each profile to a receiver.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::Error;
use crate::profiler::profile_while;
use crate::receiver::{Receiver, Reply};

/// A receiver's limits. `service` and `instance` do not count among the labels.
const MAX_LABELS: usize = 64;
const MAX_NAME_BYTES: usize = 256;
const MAX_VALUE_BYTES: usize = 2048;
/// While the receiver is away, older profiles than these are dropped.
const MAX_UNSENT: usize = 30;

#[derive(Debug, Clone)]
#[must_use = "nothing is pushed until `start`"]
pub struct Push {
    receiver: String,
    labels: BTreeMap<String, String>,
    interval: Duration,
    token: Option<Token>,
}

#[derive(Clone)]
struct Token(String);

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}

/// Dropping it leaves the pushing running.
#[derive(Debug)]
pub struct Pusher {
    stop: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Push {
    /// `receiver` is a URL such as `http://127.0.0.1:4040`.
    pub fn new(receiver: &str, service: &str) -> Self {
        let labels = [("service".to_owned(), service.to_owned())].into();
        Self {
            receiver: receiver.to_owned(),
            labels,
            interval: Duration::from_secs(10),
            token: None,
        }
    }

    /// Without one, the receiver takes a `pod` or `host` label, or this machine's address.
    pub fn instance(self, name: &str) -> Self {
        self.label("instance", name)
    }

    pub fn label(mut self, name: &str, value: &str) -> Self {
        self.labels.insert(name.to_owned(), value.to_owned());
        self
    }

    /// The length of each profile: 10 seconds unless set, and at least one.
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval: interval.max(Duration::from_secs(1)), ..self }
    }

    /// The receiver's write token. An empty one is none.
    pub fn token(self, token: &str) -> Self {
        let token = token.trim_end_matches(['\r', '\n']);
        Self { token: (!token.is_empty()).then(|| Token(token.to_owned())), ..self }
    }

    /// Fails only on a bad URL or label. A receiver that is away is logged with `log`.
    pub fn start(self) -> Result<Pusher, Error> {
        check_labels(&self.labels).map_err(Error::Invalid)?;
        let token = self.token.as_ref().map(|token| token.0.as_str());
        let receiver = Receiver::new(&self.receiver, &self.labels, token)
            .map_err(|why| Error::Invalid(why.to_owned()))?;
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let thread = thread::Builder::new().name("flamelake-sdk".to_owned());
        Ok(Pusher { stop, thread: thread.spawn(move || run(&receiver, self.interval, &stopped))? })
    }
}

/// What the receiver would refuse, again and again.
fn check_labels(labels: &BTreeMap<String, String>) -> Result<(), String> {
    let others = labels.keys().filter(|name| !["service", "instance"].contains(&name.as_str()));
    if others.count() > MAX_LABELS {
        return Err(format!("there are over {MAX_LABELS} labels"));
    }
    for (name, value) in labels {
        let problem = if name.trim().is_empty() || name.contains('=') || name.starts_with("__") {
            "needs a name that has no = and does not start with __".to_owned()
        } else if name.len() > MAX_NAME_BYTES || value.len() > MAX_VALUE_BYTES {
            format!("is over {MAX_NAME_BYTES} bytes of name, or {MAX_VALUE_BYTES} of value")
        } else if name.chars().chain(value.chars()).any(char::is_control) {
            "holds a control character".to_owned()
        } else {
            continue;
        };
        return Err(format!("the label {name:?} {problem}"));
    }
    Ok(())
}

impl Pusher {
    /// Sends the profile under way, so that a short program loses nothing.
    pub fn stop(self) {
        self.stop.store(true, Ordering::SeqCst);
        self.thread.thread().unpark();
        let _ = self.thread.join();
    }
}

fn run(receiver: &Receiver, interval: Duration, stop: &AtomicBool) {
    let wait = || {
        let start = Instant::now();
        while !stop.load(Ordering::SeqCst) && start.elapsed() < interval {
            thread::park_timeout(interval.saturating_sub(start.elapsed()));
        }
    };
    let mut unsent: VecDeque<Vec<u8>> = VecDeque::new();
    while !stop.load(Ordering::SeqCst) {
        match profile_while(wait) {
            Ok(profile) => unsent.push_back(profile),
            Err(error) => {
                log::warn!("no profile this time: {error}");
                wait();
            }
        }
        #[cfg(feature = "jemalloc")]
        match crate::heap_profile() {
            Ok(profile) => unsent.push_back(profile),
            Err(error) => log::warn!("no heap profile this time: {error}"),
        }
        unsent.drain(..unsent.len().saturating_sub(MAX_UNSENT));
        while unsent.front().is_some_and(|profile| is_settled(receiver, profile)) {
            unsent.pop_front();
        }
    }
}

/// `false` when the profile should be sent again. Its id keeps it from counting twice.
fn is_settled(receiver: &Receiver, profile: &[u8]) -> bool {
    match receiver.post(profile) {
        Ok(Reply { status: 200..300, .. }) => true,
        Ok(Reply { status, text }) => {
            log::warn!("the receiver answered {status}: {text}");
            (400..500).contains(&status) && status != 429
        }
        Err(error) => {
            log::warn!("cannot reach the receiver: {error}");
            false
        }
    }
}

#[cfg(test)]
mod tests {
    use flamelake_model::Origin;

    use super::*;

    #[test]
    fn it_refuses_the_labels_that_a_receiver_would() {
        let long = |bytes: usize| "x".repeat(bytes);
        let pairs = [
            ("a", "1"),
            ("__a", "1"),
            ("a", "\n"),
            (&long(256), &long(2048)),
            (&long(257), "1"),
            ("a", &long(2049)),
        ];
        let single = pairs.map(|(name, value)| [(name.to_owned(), value.to_owned())].into());
        let many = [64, 65].map(|count| (0..count).map(|n| (format!("l{n}"), long(1))).collect());
        for labels in single.into_iter().chain(many) {
            assert_eq!(check_labels(&labels).is_ok(), Origin::from_labels(labels, "", "").is_ok());
        }
    }
}
