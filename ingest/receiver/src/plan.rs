//! From a request for a capture to the targets that it names. No IO, no clock.

use std::collections::BTreeSet;
use std::time::Duration;

use flamelake_api::pick::{Pick, PickParams};
use flamelake_http::{ApiError, ErrorCode};
use flamelake_model::capture::{Assignment, Capture, GOROUTINE_DUMP_WARNING};
use flamelake_model::fleet::Presence;
use flamelake_model::{Endpoint, UnixNanos};
use flamelake_store::catalog::State;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const DEFAULT_SECONDS: u64 = 30;
const MAX_SECONDS: u64 = 300;
const DEFAULT_KINDS: [Endpoint; 4] =
    [Endpoint::Cpu, Endpoint::Heap, Endpoint::Mutex, Endpoint::Goroutine];
const MAX_TARGETS: usize = 1000;
const MAX_RUNNING: usize = 16;
/// Each is part of the catalog, which every process loads.
const MAX_KEPT: usize = 1000;
/// How long a server may be away without losing a capture.
const RESTART_TIME: Duration = Duration::from_secs(120);
const DELIVERY_TIME: Duration = Duration::from_secs(60);
const NAMES_LISTED: usize = 12;

/// With no field given: all targets, for 30 seconds.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CaptureRequest {
    /// Only these services.
    pub services: Vec<String>,
    /// Only these instances, as the list of targets names them.
    pub instances: Vec<String>,
    /// Only the instances that match this selector.
    pub select: Option<String>,
    /// By default `cpu`, `heap`, `mutex` and `goroutine`. There are also `block` and `off_cpu`.
    pub kinds: Vec<String>,
    /// From 1 to 300.
    pub duration_seconds: Option<u64>,
    /// Takes goroutines with their states and waits, which stops the target for a moment.
    pub goroutine_dump: bool,
    /// Accepts the warning about `goroutine_dump`.
    pub confirm: bool,
}

impl CaptureRequest {
    fn pick(&self) -> Result<Pick, ApiError> {
        let Self { services, instances, select, kinds, .. } = self.clone();
        let params = PickParams { service: services, instance: instances, select, kind: kinds };
        params.parse().map_err(ApiError::invalid)
    }

    /// `running` are the captures that still have work to do. `nonce` tells apart two of one second.
    pub(crate) fn plan(
        &self,
        state: &State,
        running: &[&Capture],
        now: UnixNanos,
        nonce: u16,
    ) -> Result<Capture, ApiError> {
        let pick = self.pick()?;
        let duration_seconds = self.duration_seconds.unwrap_or(DEFAULT_SECONDS);
        if !(1..=MAX_SECONDS).contains(&duration_seconds) {
            let message =
                format!("a capture lasts from 1s to {MAX_SECONDS}s, not {duration_seconds}s");
            return Err(ApiError::invalid(message));
        }
        let mut kinds = BTreeSet::from_iter(pick.kinds.iter().copied());
        if kinds.is_empty() {
            kinds.extend(DEFAULT_KINDS);
        }
        kinds.extend(self.goroutine_dump.then_some(Endpoint::Goroutine));
        let targets = assign(state, &pick, now)?;
        if self.goroutine_dump && !self.confirm {
            let message = format!("{GOROUTINE_DUMP_WARNING} To go ahead, set confirm too.");
            return Err(ApiError::invalid(message));
        }
        if running.len() >= MAX_RUNNING {
            let message = format!("{MAX_RUNNING} captures are running; wait for one, or cancel it");
            return Err(ApiError::new(ErrorCode::Busy, message));
        }
        if state.captures.len() >= MAX_KEPT {
            let message = format!("a store keeps {MAX_KEPT} captures; delete some first");
            return Err(ApiError::new(ErrorCode::TooLarge, message));
        }

        // A target takes one capture at a time, after any scheduled profile that it is taking.
        let (settings, duration) = (state.settings(), Duration::from_secs(duration_seconds));
        let own: BTreeSet<_> = targets.iter().map(|one| &one.target).collect();
        let shares = |other: &&&Capture| other.targets.iter().any(|one| own.contains(&one.target));
        let longest = |duration: Duration| duration + settings.timeout();
        let queue: Duration = running.iter().filter(shares).map(|c| longest(c.duration())).sum();
        let start_by = now + settings.duration() + queue + duration + RESTART_TIME;
        Ok(Capture {
            id: format!("{}-{nonce:04x}", now.utc().format("%Y%m%d-%H%M%S")),
            requested: now,
            duration_seconds,
            kinds: kinds.into_iter().collect(),
            goroutine_dump: self.goroutine_dump,
            targets,
            start_by,
            deadline: start_by + longest(duration) + DELIVERY_TIME,
            cancelled: None,
        })
    }
}

fn assign(state: &State, pick: &Pick, now: UnixNanos) -> Result<Vec<Assignment>, ApiError> {
    let known = state.targets(|agent| agent.takes_orders && !agent.is_silent(now));
    if known.is_empty() {
        return Err(ApiError::invalid(match state.agents.values().any(|one| !one.takes_orders) {
            true => "no agent takes orders; start each with --receiver",
            false => "no running agent has reported a target; flamelake targets shows why",
        }));
    }
    // A misspelt name among several would otherwise be left out in silence.
    let services: BTreeSet<&String> = known.keys().map(|id| &id.service).collect();
    let instances: BTreeSet<&String> = known.keys().map(|id| &id.instance).collect();
    for (what, wanted, all) in
        [("service", &pick.services, services), ("instance", &pick.instances, instances)]
    {
        if let Some(name) = wanted.iter().find(|name| !all.contains(name)) {
            let some: Vec<&str> = all.iter().take(NAMES_LISTED).map(|name| name.as_str()).collect();
            let more = if all.len() > NAMES_LISTED { ", …" } else { "" };
            let message =
                format!("no target has the {what} {name:?}; there are {}{more}", some.join(", "));
            return Err(ApiError::invalid(message));
        }
    }
    let chosen = known.into_iter().filter(|(_, (target, _))| {
        let is_leftover = matches!(target.presence, Presence::Gone(_)) && pick.instances.is_empty();
        !is_leftover && pick.has_target(&target.origin())
    });
    let targets: Vec<_> =
        chosen.map(|(target, (_, by))| Assignment { target, agent: by.agent.clone() }).collect();
    match targets.len() {
        0 => Err(ApiError::invalid(
            "no target matches; flamelake targets lists them, with their labels",
        )),
        1..=MAX_TARGETS => Ok(targets),
        count => {
            let message =
                format!("{count} targets match, and a capture takes at most {MAX_TARGETS}");
            Err(ApiError::new(ErrorCode::TooLarge, message))
        }
    }
}

#[cfg(test)]
mod tests {
    use flamelake_model::fleet::{AgentReport, TargetReport};

    use super::*;

    const NOW: UnixNanos = UnixNanos(1_767_225_600_000_000_000);

    fn state() -> State {
        let target = |name: &&str| TargetReport {
            service: name.split(':').next().unwrap().into(),
            instance: (*name).into(),
            labels: Default::default(),
            url: String::new(),
            presence: if name.ends_with('9') { Presence::Gone("".into()) } else { Presence::Up },
            excluded: None,
            capturing: None,
        };
        let agent = |(agent, age, takes_orders, targets): (&str, u64, bool, &[&str])| {
            let (time, targets) =
                (NOW - Duration::from_secs(age), targets.iter().map(target).collect());
            let report = AgentReport {
                agent: agent.into(),
                time,
                takes_orders,
                targets,
                ..Default::default()
            };
            (agent.to_owned(), report.into())
        };
        let agents: [(_, _, _, &[&str]); 4] = [
            ("a", 9, true, &["tidb:1", "tidb:9", "tikv:1"]),
            ("b", 5, true, &["tikv:1"]),
            ("deaf", 0, false, &["tikv:1", "api:1"]),
            ("silent", 999, true, &["old:1"]),
        ];
        let mut state = State::default();
        state.agents = agents.map(agent).into();
        state
    }

    fn plan(json: &str, running: &[&Capture]) -> Result<Capture, ApiError> {
        serde_json::from_str::<CaptureRequest>(json).unwrap().plan(&state(), running, NOW, 7)
    }

    fn check(json: &str, expected: &str) {
        let describe = |Capture { targets, kinds, duration_seconds, .. }| {
            let targets = targets
                .iter()
                .map(|one: &Assignment| format!("{}@{}", one.target.instance, one.agent));
            format!("{} {kinds:?} {duration_seconds}s", targets.collect::<Vec<_>>().join(" "))
        };
        let planned = plan(json, &[]).map_or_else(|error| error.message, describe);
        assert!(planned.contains(expected), "{json}: {planned}");
    }

    #[test]
    fn each_target_goes_to_one_living_agent_that_listens() {
        check("{}", "tidb:1@a tikv:1@b [Cpu, Heap, Mutex, Goroutine] 30s");
        check(
            r#"{"instances": ["tidb:9"], "kinds": ["profile,heap"]}"#,
            "tidb:9@a [Cpu, Heap] 30s",
        );
        check(
            r#"{"select": "service=tikv", "duration_seconds": 5}"#,
            "tikv:1@b [Cpu, Heap, Mutex, Goroutine] 5s",
        );
    }

    #[test]
    fn a_mistake_is_refused_and_a_dump_needs_its_warning_accepted() {
        check(
            r#"{"instances": ["tikv:1", "http://h"]}"#,
            r#"no target has the instance "http://h""#,
        );
        check(r#"{"services": ["old"]}"#, "there are tidb, tikv");
        check(r#"{"select": "role=leader"}"#, "no target matches");
        check(r#"{"kinds": ["trace"]}"#, r#"there is no kind "trace""#);
        check(r#"{"duration_seconds": 301}"#, "from 1s to 300s");
        check(r#"{"goroutine_dump": true}"#, "stops every goroutine");
        check(r#"{"goroutine_dump": true, "confirm": true, "kinds": ["cpu"]}"#, "[Cpu, Goroutine]");
    }

    #[test]
    fn a_capture_may_wait_for_those_that_share_a_target() {
        let first = plan(r#"{"services": ["tikv"], "duration_seconds": 300}"#, &[]).unwrap();
        let start_by = |json| plan(json, &[&first]).unwrap().start_by.since(NOW).as_secs();
        assert_eq!([r#"{"services": ["tidb"]}"#, "{}"].map(start_by), [160, 490]);
        assert_eq!(plan("{}", &[&first; 16]).unwrap_err().code, ErrorCode::Busy);
    }
}
