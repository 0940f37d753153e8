//! Captures, rounds, targets and settings as text for people. No IO.

use std::collections::{BTreeMap, BTreeSet};

use flamelake_api::captures::{CaptureDetail, CaptureList};
use flamelake_api::rounds::{RoundDetail, RoundList};
use flamelake_api::targets::{Health, TargetList, TargetStatus};
use flamelake_api::tasks::{Tally, Task, TaskState};
use flamelake_api::usage::SettingsStatus;
use flamelake_model::UnixNanos;
use flamelake_model::fleet::TargetId;
use flamelake_model::labels::CLUSTER;
use flamelake_model::measure::BYTES;
use flamelake_model::time::format_seconds;
use flamelake_render::table::Align::{self, Left, Right};
use flamelake_render::table::{printable, table};
use flamelake_render::units;
use serde::Serialize;

/// A state's name in the API, as words.
fn words(state: impl Serialize) -> String {
    serde_json::json!(state).as_str().unwrap_or_default().replace('_', " ")
}

fn bytes(count: u64) -> String {
    units::amount(count as f64, BYTES)
}

fn ago(time: UnixNanos, now: UnixNanos) -> String {
    let seconds = now.since(time).as_secs();
    let step = [3600, 60].into_iter().find(|step| seconds >= 2 * step).unwrap_or(1);
    format!("{} ago", format_seconds(seconds / step * step))
}

fn counts<'a>(counts: impl IntoIterator<Item = (&'a str, u64)>) -> String {
    let counts = counts.into_iter().filter(|(_, count)| *count > 0);
    printable(&counts.map(|(name, count)| format!("{count} {name}")).collect::<Vec<_>>().join(", "))
}

pub fn instances(by_service: &BTreeMap<String, u64>) -> String {
    counts(by_service.iter().map(|(service, count)| (service.as_str(), *count)))
}

pub fn tally(&Tally { running, finished, failed, not_applicable, cancelled }: &Tally) -> String {
    counts([
        ("running", running),
        ("finished", finished),
        ("failed", failed),
        ("cancelled", cancelled),
        ("not applicable", not_applicable),
    ])
}

/// Each row starts with its target. The cluster is shown only where there are several.
fn by_target(columns: &[(&str, Align)], rows: Vec<(&TargetId, Vec<String>)>) -> String {
    let clusters: BTreeSet<_> = rows.iter().map(|(target, _)| &target.cluster).collect();
    let from = usize::from(clusters.len() < 2);
    let place = [("CLUSTER", Left), ("SERVICE", Left), ("INSTANCE", Left)];
    let rows = rows.into_iter().map(|(TargetId { cluster, service, instance }, cells)| {
        [cluster, service, instance][from..].iter().copied().cloned().chain(cells).collect()
    });
    table(&[&place[from..], columns].concat(), rows)
}

fn tasks(tasks: &[Task]) -> String {
    let cells = |task: &Task| {
        let state = match task.state {
            TaskState::Running => format!("running {:.0}%", task.progress * 100.0),
            other => words(other),
        };
        // Each record's main type.
        let records =
            task.profiles.chunk_by(|a, b| a.profile_id == b.profile_id).map(|types| &types[0]);
        let totals = records
            .map(|one| format!("{} {}", one.type_name, units::amount(one.total as f64, &one.unit)));
        let result = totals.chain(task.error.clone()).collect::<Vec<_>>().join(", ");
        vec![task.kind.to_string(), state, result]
    };
    let rows = tasks.iter().map(|task| (&task.target, cells(task)));
    by_target(&[("KIND", Left), ("STATE", Left), ("RESULT", Left)], rows.collect())
}

pub fn capture(CaptureDetail { summary, tasks: all }: &CaptureDetail) -> String {
    let (id, state, time) = (&summary.id, words(summary.state), units::time(summary.requested));
    let (seconds, tally) = (summary.duration_seconds, tally(&summary.tally));
    format!("Capture {id}, of {seconds} s from {time}: {state} ({tally}).\n\n{}", tasks(all))
}

pub fn round(RoundDetail { summary, tasks: all }: &RoundDetail) -> String {
    let (round, state, time) = (summary.round, words(summary.state), summary.time);
    format!("Round {round}, from {time}: {state} ({}).\n\n{}", tally(&summary.tally), tasks(all))
}

fn more(more: bool) -> &'static str {
    if more { "… and older ones; see --limit and --to.\n" } else { "" }
}

pub fn captures(list: &CaptureList) -> String {
    if list.captures.is_empty() {
        return "There are no captures.\n".to_owned();
    }
    let rows = list.captures.iter().map(|one| {
        let kinds: Vec<_> = one.kinds.iter().map(|kind| kind.as_str()).collect();
        vec![
            one.id.clone(),
            words(one.state),
            format!("{} s", one.duration_seconds),
            bytes(one.stored_bytes),
            kinds.join(","),
            instances(&one.instances),
        ]
    });
    let columns = [
        ("ID", Left),
        ("STATE", Left),
        ("FOR", Right),
        ("SIZE", Right),
        ("KINDS", Left),
        ("INSTANCES", Left),
    ];
    table(&columns, rows) + more(list.more)
}

pub fn rounds(list: &RoundList) -> String {
    if list.rounds.is_empty() {
        return "No round is stored for that time.\n".to_owned();
    }
    let rows = list.rounds.iter().map(|one| {
        vec![
            one.round.to_string(),
            units::time(one.time),
            words(one.state),
            one.duration_seconds.map_or("-".to_owned(), |seconds| format!("{seconds} s")),
            one.tally.failed.to_string(),
            instances(&one.instances),
        ]
    });
    let columns = [
        ("ROUND", Left),
        ("TIME", Left),
        ("STATE", Left),
        ("CPU", Right),
        ("FAILED", Right),
        ("INSTANCES", Left),
    ];
    table(&columns, rows) + more(list.more)
}

pub fn targets(TargetList { targets, agents, .. }: &TargetList, now: UnixNanos) -> String {
    let cells = |one: &TargetStatus| {
        let labels = one.labels.iter().filter(|(name, _)| *name != CLUSTER);
        let error = one
            .last_error
            .as_ref()
            .map(|e| format!("{}, {}: {}", ago(e.time, now), e.kind, e.message));
        let reason =
            one.reason.clone().filter(|_| one.health != Health::Failing || error.is_none());
        vec![
            if one.pushes && one.health == Health::Up {
                "pushing".to_owned()
            } else {
                words(one.health)
            },
            labels.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" "),
            one.last_success.map_or("-".to_owned(), |time| ago(time, now)),
            match one.health {
                Health::Down | Health::Unknown => reason.unwrap_or_default(),
                _ => error.or(reason).unwrap_or_default(),
            },
        ]
    };
    let columns = [
        ("HEALTH", Left),
        ("LABELS", Left),
        ("LAST SUCCESS", Right),
        ("LAST ERROR, OR REASON", Left),
    ];
    let mut text = match (targets.is_empty(), agents.is_empty()) {
        (true, true) => {
            "No agent has reported, and nothing has pushed in the last hour. Start an agent with --pd, --target or --target-file.\n".to_owned()
        }
        (true, false) => "There are no such targets.\n".to_owned(),
        (false, _) => {
            by_target(&columns, targets.iter().map(|one| (&one.target, cells(one))).collect())
        }
    };
    for agent in agents {
        let silence =
            agent.silent.then(|| format!("last heard of {}", ago(agent.last_report, now)));
        let problems = agent.problems.iter().map(|one| format!("{}: {}", one.source, one.message));
        for remark in silence.into_iter().chain(problems) {
            text += &format!("\n{}\n", printable(&format!("Agent {}: {remark}", agent.agent)));
        }
    }
    text
}

pub fn settings(SettingsStatus { settings, usage, notes }: &SettingsStatus) -> String {
    let none_or = |is_none: bool, text: String| if is_none { "none".to_owned() } else { text };
    let rows = [
        ("--interval", format_seconds(settings.interval_seconds)),
        ("--duration", format_seconds(settings.duration_seconds)),
        ("--timeout", format_seconds(settings.timeout_seconds)),
        ("--retention", format_seconds(settings.retention_seconds)),
        (
            "--history",
            none_or(settings.history_seconds == 0, format_seconds(settings.history_seconds)),
        ),
        ("--budget", none_or(settings.budget_bytes == 0, bytes(settings.budget_bytes))),
        ("--keep-originals", format_seconds(settings.keep_originals_seconds)),
        ("--tiflash", if settings.tiflash { "on" } else { "off" }.to_owned()),
        ("--exclude", none_or(settings.exclude.is_empty(), settings.exclude.join("\n"))),
    ];
    let rows = rows.map(|(name, value)| vec![name.to_owned(), value]);
    let forecast = match usage.bytes_per_day {
        None => "Its growth is not known yet. That takes one whole hour of profiles.".to_owned(),
        Some(count) => format!("It grows by {} a day.", bytes(count)),
    };
    format!(
        "Continuous profiling is {}.\n\n{}\nThe store holds {}: {} continuous, {} of history, {} of captures, {} of imports and {} of symbols.\n{forecast}\n{}",
        if settings.enabled { "enabled" } else { "disabled" },
        table(&[("SETTING", Left), ("VALUE", Left)], rows),
        bytes(usage.stored_bytes),
        bytes(usage.continuous_bytes),
        bytes(usage.history_bytes),
        bytes(usage.capture_bytes),
        bytes(usage.import_bytes),
        bytes(usage.symbol_bytes),
        notes.iter().map(|note| printable(note) + "\n").collect::<String>(),
    )
}
