//! Takes one profile from one target, as gently as can be.

use std::sync::Arc;
use std::time::Duration;

use flamelake_formats::jemalloc::{self, Dump};
use flamelake_formats::{Counters, Hints, file, goroutines};
use flamelake_model::endpoint::Part;
use flamelake_model::{Endpoint, Measure, Profile};
use reqwest::RequestBuilder;
use reqwest::header::CONTENT_TYPE;
use tokio::sync::Mutex;

use crate::client::Http;
use crate::fetch::{Cause, Failure, fetch};
use crate::sampling::Sampling;
use crate::symbols::{SharedNames, Symbols};
use crate::target::{Runtime, Target};

/// An overdue CPU request stays open this much longer, since dropping it can jam TiKV's profiler.
const OVERDUE_FOR: Duration = Duration::from_secs(600);

/// Held while a CPU request to one address is open, even past the life of its scraper.
pub(crate) type CpuTurn = Arc<Mutex<()>>;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Request {
    pub endpoint: Endpoint,
    /// Of a CPU profile.
    pub duration: Duration,
    pub timeout: Duration,
    /// `debug=2`, which stops the world. Only a capture sets it.
    pub goroutine_dump: bool,
    pub keep_reply: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Reply {
    pub profile: Profile,
    /// As a file that opens elsewhere, with its extension.
    pub file: Option<(Vec<u8>, &'static str)>,
    /// It comes from another process than the last one did.
    pub restarted: bool,
}

pub(crate) struct Probe {
    http: Http,
    cpu_turn: CpuTurn,
    symbols: Mutex<Symbols>,
    /// For a target that has no endpoint.
    sampling: Option<Sampling>,
}

impl Probe {
    pub fn new(
        http: Http,
        cpu_turn: CpuTurn,
        names: SharedNames,
        sampling: Option<Sampling>,
    ) -> Self {
        Self { http, cpu_turn, symbols: Mutex::new(Symbols::new(names)), sampling }
    }

    pub async fn take(&self, target: &Target, request: Request) -> Result<Reply, Failure> {
        let Request { endpoint, duration, timeout, .. } = request;
        if let Some(reason) = target.lacks(endpoint) {
            return Err(Failure::new(Cause::Missing, reason));
        }
        if let Some(sampling) = &self.sampling {
            return sampling.take(request).await;
        }
        let is_dump = endpoint == Endpoint::Goroutine && request.goroutine_dump;
        let mut url = target.url(endpoint.path());
        match endpoint {
            Endpoint::Cpu => url += &format!("?seconds={}", duration.as_secs()),
            _ if is_dump => url += "?debug=2",
            _ => {}
        }
        // Without this header TiKV draws an SVG. It ignores Accept.
        let get = self.http.client().get(url).header(CONTENT_TYPE, "application/protobuf");
        let bytes = match endpoint {
            Endpoint::Cpu => self.cpu(target, get, duration + timeout).await?,
            _ => fetch(get, timeout).await?,
        };
        let reply = match endpoint {
            Endpoint::Heap if jemalloc::is_dump(&bytes) || bytes.is_empty() => {
                self.jemalloc(target, &bytes, request).await
            }
            _ => decode(&bytes, request, is_dump),
        };
        reply.map_err(|failure| Failure {
            reply: Some(bytes).filter(|_| request.keep_reply),
            ..failure
        })
    }

    /// Why the target cannot be reached, if it cannot. Any answer will do, so the request is for
    /// nothing that costs it work.
    pub async fn absence(&self, target: &Target, timeout: Duration) -> Option<String> {
        if let Some(sampling) = &self.sampling {
            return sampling.absence().await;
        }
        let failure = fetch(self.http.client().head(target.url("cmdline")), timeout).await.err()?;
        matches!(failure.cause, Cause::Unreachable | Cause::Silent).then_some(failure.reason)
    }

    async fn cpu(
        &self,
        target: &Target,
        get: RequestBuilder,
        patience: Duration,
    ) -> Result<Vec<u8>, Failure> {
        let Ok(turn) = self.cpu_turn.clone().try_lock_owned() else {
            return Err(Failure::not_asked("it has yet to answer an earlier CPU request"));
        };
        // Go frees its profiler when the client goes.
        let open_for =
            if target.runtime == Runtime::Go { patience } else { patience + OVERDUE_FOR };
        // A task of its own, so that nothing that happens to this one drops the request.
        let request = tokio::spawn(async move { (fetch(get, open_for).await, turn).0 });
        let Ok(Ok(reply)) = tokio::time::timeout(patience, request).await else {
            return Err(Failure::new(Cause::Silent, format!("no answer within {patience:?}")));
        };
        reply.map_err(|mut failure| {
            if failure.cause == Cause::Missing {
                failure.cause = Cause::Refused;
            } else if failure.reason.contains("Already in") {
                failure.cause = Cause::Busy;
                failure.reason += " (another profiler is at work, such as ng-monitoring; if none \
                                   is, a dropped request has jammed this node's until it restarts)";
            } else if failure.reason.contains("already in use") {
                failure.cause = Cause::Busy;
                failure.reason += " (another profiler is at work, such as ng-monitoring)";
            }
            failure
        })
    }

    async fn jemalloc(
        &self,
        target: &Target,
        bytes: &[u8],
        request: Request,
    ) -> Result<Reply, Failure> {
        // Zero bytes in use would be a wrong number.
        let idle = || {
            let reason = "the heap dump has no samples, so sampling is off: TiKV needs \
                          memory.enable-heap-profiling, TiFlash a GET of \
                          /debug/pprof/set_prof_active, and both MALLOC_CONF=prof:true";
            match target.runtime == Runtime::Store || !bytes.is_empty() {
                true => Failure::new(Cause::Refused, reason),
                false => Failure::unusable("it is empty"),
            }
        };
        let dump = (!bytes.is_empty()).then(|| Dump::parse(bytes));
        let dump = dump.transpose().map_err(Failure::unusable)?;
        let dump = dump.filter(|dump| !dump.is_empty()).ok_or_else(idle)?;
        let mut symbols = self.symbols.lock().await;
        let restarted = symbols.follow(target, &dump);
        symbols.resolve(&self.http, target, &dump, request.timeout).await?;
        let frames_at = |address| symbols.frames_at(address);
        let profile = dump.profile(frames_at).map_err(Failure::unusable)?;
        let file = request.keep_reply.then(|| (dump.with_symbols(bytes, frames_at), "prof"));
        Ok(Reply { profile, file, restarted })
    }
}

fn decode(bytes: &[u8], request: Request, is_dump: bool) -> Result<Reply, Failure> {
    let Request { endpoint, duration, keep_reply, .. } = request;
    let mut profile = if is_dump {
        goroutines::decode(bytes).map_err(Failure::unusable)?
    } else {
        // Mutex and block profiles have the same columns.
        let counts = endpoint.parts().contains(&Part::Increase);
        let type_name = counts.then(|| endpoint.as_str().to_owned());
        let hints = Hints { type_name, counters: Some(Counters::Cumulative), ..Hints::default() };
        file::decode_pprof(bytes, &hints).map_err(Failure::unusable)?.profile
    };
    check_types(endpoint, &profile)?;
    if endpoint == Endpoint::Cpu && profile.duration.is_zero() {
        profile.duration = duration;
    }
    let extension = if is_dump { "txt" } else { file::pprof_extension(bytes) };
    Ok(Reply { profile, file: keep_reply.then(|| (bytes.to_vec(), extension)), restarted: false })
}

/// A target that answers every route alike must not pass for healthy, nor be counted twice.
fn check_types(endpoint: Endpoint, profile: &Profile) -> Result<(), Failure> {
    let source_of = |measure: &Measure| {
        let gives = |one: &Endpoint| {
            one.parts()
                .iter()
                .flat_map(|part| one.measures(*part))
                .any(|own| own.name == measure.name)
        };
        Endpoint::ALL.into_iter().find(gives)
    };
    let sources: Vec<Endpoint> = profile.measures().iter().filter_map(source_of).collect();
    match sources.first().filter(|_| !sources.contains(&endpoint)) {
        Some(other) => {
            Err(Failure::unusable(format!("it is a {other} profile, not a {endpoint} profile")))
        }
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use flamelake_model::Kind;

    use super::*;

    #[test]
    fn another_endpoints_profile_is_a_failure() {
        let passes = |endpoint, name| {
            let profile = Profile::from_stacks(
                Measure::standard(name, Kind::Delta),
                Duration::ZERO,
                [(["f"], 1)],
            );
            check_types(endpoint, &profile.unwrap()).is_ok()
        };
        assert_eq!(
            ["cpu", "wall", "goroutines"].map(|name| passes(Endpoint::Cpu, name)),
            [true, true, false]
        );
        assert_eq!(["inuse_space", "cpu"].map(|name| passes(Endpoint::Heap, name)), [true, false]);
    }
}
