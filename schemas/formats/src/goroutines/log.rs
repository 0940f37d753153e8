//! Finds the dumps in a log, and takes off what the logger has put around their lines.

use std::borrow::Cow;
use std::sync::LazyLock;

use flamelake_model::UnixNanos;
use flamelake_model::limits::{MAX_NAME_BYTES, within};
use foldhash::HashSet;
use regex::Regex;
use serde_json::{Map, Value};

use super::heading;
use crate::FileError;

const MAX_DUMPS: usize = 1000;
const MAX_SOURCES: usize = 32;
const MAX_JSON_LINE_BYTES: usize = 16 << 20;
/// What differs between the prefixes of one process's lines.
const STAMP: &str = r"(?:[A-Z][a-z]{2} +[0-9]{1,2} |[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}[T ]|[0-9]{4} )?[0-9]{2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]+)?(?:Z|[+-][0-9]{2}:?[0-9]{2})?|[0-9]{10,13}(?:\.[0-9]+)?| *[0-9]+\.[0-9]{6}";
const STARTS_A_DUMP: [&str; 4] = ["panic: ", "fatal error: ", "SIGQUIT: ", "SIGABRT: "];

static STAMPS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(STAMP).expect("the pattern is tested"));
static HEADING: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"goroutine [0-9]+ (?:gp=[^\[\n]*)?\[[^\n]*?\]:").expect("the pattern is tested")
});

pub struct Dump {
    pub text: String,
    /// How many lines of the log come before it.
    pub lines_before: usize,
    /// If the log gives it with its zone.
    pub time: Option<UnixNanos>,
    /// What the logger calls its process, if there are several.
    pub source: Option<String>,
}

pub fn has_dump(text: &str) -> bool {
    HEADING.is_match(text)
}

/// One process's lines.
#[derive(Default)]
struct ProcessLog {
    name: String,
    prefix: Option<Regex>,
    dumps: Vec<Dump>,
    ids: HashSet<u64>,
    /// Where in the last dump its last goroutine starts, if that one is running.
    running_from: Option<usize>,
    starts_anew: bool,
    /// With GOTRACEBACK=crash, each thread then prints its own stack and its goroutine's.
    repeats_allowed: u8,
}

impl ProcessLog {
    fn add(&mut self, line: &str, lines_before: usize, time: impl FnOnce() -> Option<UnixNanos>) {
        let text = line.trim();
        if text == "-----" {
            self.repeats_allowed = 2;
        }
        self.starts_anew |=
            self.repeats_allowed == 0 && STARTS_A_DUMP.iter().any(|start| text.starts_with(start));
        if let Some((id, status)) = heading(text) {
            let is_running = status.starts_with("running");
            let is_repeat = !self.ids.insert(id) && self.repeats_allowed == 0 && id != 0;
            if self.starts_anew || is_repeat || self.dumps.is_empty() {
                // A dump starts with the goroutine that writes it, which may be a new one.
                let from =
                    self.running_from.filter(|from| *from > 0 && !self.starts_anew && !is_running);
                let text =
                    self.dumps.last_mut().zip(from).map(|(last, from)| last.text.split_off(from));
                self.dumps.push(Dump {
                    text: text.unwrap_or_default(),
                    lines_before,
                    time: time(),
                    source: None,
                });
                (self.ids, self.starts_anew) = (HashSet::from_iter([id]), false);
            }
            self.running_from =
                self.dumps.last().filter(|_| is_running).map(|last| last.text.len());
            self.repeats_allowed = self.repeats_allowed.saturating_sub(1);
        }
        if let Some(last) = self.dumps.last_mut() {
            last.text.extend([line, "\n"]);
        }
    }
}

/// The text and the time of a line of JSON, as Docker, journald and programs' own loggers write.
fn unwrapped(line: &str) -> (Cow<'_, str>, Option<UnixNanos>) {
    let is_json = line.starts_with('{') && line.len() <= MAX_JSON_LINE_BYTES;
    let Some(fields) =
        is_json.then(|| serde_json::from_str::<Map<String, Value>>(line).ok()).flatten()
    else {
        return (line.into(), None);
    };
    let named = |names: &[&str]| names.iter().find_map(|name| fields.get(*name)?.as_str());
    let text = fields
        .values()
        .filter_map(Value::as_str)
        .find(|text| has_dump(text))
        .or(named(&["log", "MESSAGE", "message", "msg"]));
    (
        text.unwrap_or_default().to_owned().into(),
        named(&["time", "ts", "timestamp"]).and_then(time_in),
    )
}

fn time_in(text: &str) -> Option<UnixNanos> {
    let stamp = STAMPS.find(text)?.as_str();
    let clock = stamp.split_once('T')?.1;
    let zone = &clock[clock.find(['Z', '+', '-'])?..];
    // journald writes +0800.
    let stamp = if zone.len() == 5 {
        format!("{}:{}", &stamp[..stamp.len() - 2], &zone[3..])
    } else {
        stamp.to_owned()
    };
    UnixNanos::parse(&stamp, UnixNanos(0)).ok()
}

/// One for each prefix that a goroutine's heading has, after one for lines without any.
fn logs(text: &str) -> Result<Vec<ProcessLog>, FileError> {
    let mut logs = vec![ProcessLog::default()];
    for line in
        text.lines().filter(|line| !line.starts_with('{') && line.trim_end().ends_with("]:"))
    {
        let prefix = HEADING.find(line).map_or("", |found| line[..found.start()].trim());
        if prefix.is_empty()
            || prefix.len() > MAX_NAME_BYTES
            || logs.iter().any(|own| own.prefix.as_ref().is_some_and(|own| own.is_match(line)))
        {
            continue;
        }
        let parts = Vec::from_iter(STAMPS.split(prefix));
        let pattern = Vec::from_iter(parts.iter().map(|part| regex::escape(part)))
            .join(&format!("(?:{STAMP})"));
        let name =
            parts.concat().trim_matches([' ', '|', ':', '[', ']']).replace(char::is_control, " ");
        logs.push(ProcessLog {
            name,
            prefix: Regex::new(&format!(r"^\s*{pattern}")).ok(),
            ..ProcessLog::default()
        });
        within(logs.len(), MAX_SOURCES, "different prefixes before goroutines")?;
    }
    Ok(logs)
}

pub fn dumps(text: &str) -> Result<Vec<Dump>, FileError> {
    let (mut logs, mut current) = (logs(text)?, 0);
    for (lines_before, line) in text.lines().enumerate() {
        let (line, time) = unwrapped(line);
        let ends = logs
            .iter()
            .enumerate()
            .filter_map(|(at, own)| Some((own.prefix.as_ref()?.find(&line)?.end(), at)));
        // A line with no prefix goes on with a message of several lines.
        let (end, log) = ends.max().unwrap_or((0, current));
        // syslog spells a tab so.
        let message = line[end..].trim_start_matches(" #011");
        for own in message.lines().chain(message.is_empty().then_some("")) {
            logs[log].add(own, lines_before, || time.or_else(|| time_in(&line[..end])));
        }
        current = log;
        within(logs.iter().map(|own| own.dumps.len()).sum(), MAX_DUMPS, "goroutine dumps")?;
    }
    logs.retain(|own| !own.dumps.is_empty());
    if logs.is_empty() {
        return Err(FileError::Unusable("it mentions goroutines, but their lines are quoted in a way that is not read here; save the dump alone".to_owned()));
    }
    let are_several = logs.len() > 1;
    let named = |ProcessLog { name, dumps, .. }| {
        dumps.into_iter().map(move |dump| Dump {
            source: Some(name.clone()).filter(|name: &String| are_several && !name.is_empty()),
            ..dump
        })
    };
    Ok(logs.into_iter().flat_map(named).collect())
}
