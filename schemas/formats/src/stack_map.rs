//! Stacks with a count each, as DTrace, bpftrace, and BCC's `profile` and `offcputime` print them.
//!
//! All list a stack from its leaf, a frame to a line, and then its value. inferno reads only DTrace's,
//! and cuts C++ names short.

use flamelake_model::measure::{COUNT, NANOSECONDS, SAMPLES};
use flamelake_model::profile::NO_LABELS;
use flamelake_model::time::parse_duration;
use flamelake_model::{Address, Frame, SampleLabels};

use crate::common::columns::{self, base_unit};
use crate::common::format::{Format, Input};
use crate::common::text::{self, Line, Stacks, hex, is_digits};
use crate::{Counters, Decoded, FileError, Hints};

const FORMAT: &str = "stack map";
const BCC_PROFILE: &str = "Sampling at ";
const BCC_OFF_CPU: &str = "Tracing off-CPU time (us)";
/// As perf names it.
const OFF_CPU: &str = "offcpu-time";

pub(crate) struct StackMap;

struct Entry<'a> {
    /// Of bpftrace's map, which is empty for the others.
    map: &'a str,
    /// Leaf first.
    frames: Vec<&'a str>,
    /// The other parts of its key, which are mostly the name of the process.
    keys: Vec<&'a str>,
    value: i64,
}

fn is_bpftrace(text: &str) -> bool {
    text::content(text).take(50).any(|line| map_start(line.text).is_some()) && text.contains("]: ")
}

/// The name in `@name[`, and what follows.
fn map_start(line: &str) -> Option<(&str, &str)> {
    let (name, rest) = line.strip_prefix('@')?.split_once('[')?;
    name.chars().all(|c| c.is_alphanumeric() || c == '_').then_some((name, rest))
}

impl Format for StackMap {
    fn recognises(&self, input: &Input<'_>) -> bool {
        let lines = Vec::from_iter(text::content(&input.text).take(5000));
        let is_frame = |line: &Line<'_>| {
            line.indented && !line.text.rsplit([' ', '\t']).next().is_some_and(is_digits)
        };
        let ends_a_stack =
            |pair: &[Line<'_>]| is_frame(&pair[0]) && pair[1].indented && is_digits(pair[1].text);
        let is_mostly_indented =
            lines.iter().filter(|line| !line.indented).count() <= lines.len() / 3 + 3;
        is_bpftrace(&input.text)
            || (is_mostly_indented
                && !input.text.contains(";\n")
                && lines.windows(2).any(ends_a_stack))
    }

    fn decode(&self, input: &Input<'_>, hints: &Hints) -> Result<Decoded, FileError> {
        let (text, mut hints, mut notes) = (&*input.text, hints.clone(), Vec::new());
        hints.counters = hints.counters.or(Some(Counters::Delta));
        let banner = text::content(text)
            .take(20)
            .map(|line| line.text)
            .find(|line| line.starts_with(BCC_PROFILE) || line.starts_with(BCC_OFF_CPU));
        let banner = banner.unwrap_or_default();
        let rate = banner
            .strip_prefix(BCC_PROFILE)
            .and_then(|rest| rest.split_once(" Hertz")?.0.parse().ok());
        hints.rate_hz = rate.or(hints.rate_hz);
        let (column, factor) = match (banner.starts_with(BCC_OFF_CPU), &hints.unit) {
            (true, _) => ((OFF_CPU, NANOSECONDS), 1000),
            (false, Some(unit)) => (columns::bare_column(&hints)?, base_unit(unit).1),
            (false, None) => (columns::bare_column(&hints)?, 1),
        };
        let mut entries = Vec::new();
        let mut take = |entry| {
            entries.push(entry);
            text::check_depth(entries.len())
        };
        if is_bpftrace(text) {
            read_maps(text, &mut take)?
        } else {
            read_lists(text, &mut take)?
        }
        // Two maps may count different things, or the same thing twice.
        let mut maps = Vec::from_iter(
            entries.iter().filter(|entry| !entry.frames.is_empty()).map(|entry| entry.map),
        );
        maps.sort_unstable();
        maps.dedup();
        let names = Vec::from_iter(maps.iter().map(|map| format!("@{map}")));
        let all = match &names[..] {
            [] => {
                return Err(FileError::Unusable(
                    "none of its keys is a stack; count by ustack or kstack".to_owned(),
                ));
            }
            [_] => vec![column],
            _ => names
                .iter()
                .map(|name| (name.as_str(), if column.0 == SAMPLES { COUNT } else { column.1 }))
                .collect(),
        };
        let mut stacks = Stacks::new(&all)?;
        for Entry { map, frames, keys, value } in entries {
            let Ok(at) = maps.binary_search(&map) else { continue };
            let names = frames.iter().rev().map(|frame| without_offset(frame));
            let stack = names
                .map(|name| stacks.frame(name, || frame(name)))
                .collect::<Result<Vec<_>, _>>()?;
            let labels = match keys.is_empty() {
                true => NO_LABELS,
                false => {
                    stacks.builder.add_labels(SampleLabels::one("thread", &keys.join(", ")))?
                }
            };
            let mut values = vec![0; all.len()];
            values[at] = value.checked_mul(factor).unwrap_or(i64::MIN);
            stacks.builder.add_sample(&stack, labels, &values)?;
        }
        notes.extend(
            text::content(text)
                .find(|line| line.text.starts_with("WARNING: "))
                .map(|line| format!("The tool said: {:.200}", line.text)),
        );
        let mut profile = stacks.finish(&hints)?;
        let seconds = banner.rsplit_once(" for ").and_then(|(_, rest)| rest.strip_suffix(" secs."));
        profile.duration = seconds
            .and_then(|seconds| parse_duration(&format!("{seconds}s")).ok())
            .unwrap_or_default();
        Ok(Decoded { notes, ..Decoded::new(profile) })
    }
}

type Take<'a, 'b> =
    &'b mut dyn FnMut(Entry<'a>) -> Result<(), flamelake_model::profile::ProfileError>;

fn value(line: Line<'_>, text: &str) -> Result<i64, FileError> {
    text.trim().parse().map_err(|_| {
        line.error(FORMAT, "does not end in a whole number; aggregate with count() or sum()")
    })
}

fn unfinished(line: usize) -> FileError {
    FileError::Incomplete(format!("the stack at line {line} has no value"))
}

/// DTrace's and BCC's. What is not indented is the tool's own talk.
fn read_lists<'a>(text: &'a str, take: Take<'a, '_>) -> Result<(), FileError> {
    let (mut frames, mut keys, mut start) = (Vec::new(), Vec::new(), None);
    for line in text::content(text) {
        // DTrace names the probe that printed, as in `0  64091  :tick-60s`.
        let is_probe =
            line.text.split_whitespace().take(2).filter(|word| is_digits(word)).count() == 2;
        if !line.indented || is_probe || line.text == "--" {
            continue;
        }
        start = start.or(Some(line.number));
        if is_digits(line.text) {
            let (frames, keys) = (std::mem::take(&mut frames), std::mem::take(&mut keys));
            take(Entry { map: "", frames, keys, value: value(line, line.text)? })?;
            start = None;
        } else if let Some(process) = line.text.strip_prefix("- ") {
            keys.push(process.trim_start().rsplit_once(" (").map_or(process, |(name, _)| name));
        } else if line.text.contains("Distribution -") {
            return Err(line.error(FORMAT, "starts a histogram; aggregate with count() or sum()"));
        } else {
            frames.push(line.text);
            text::check_depth(frames.len())?;
        }
    }
    start.map_or(Ok(()), |line| Err(unfinished(line)))
}

/// bpftrace's: `@[`, a stack, `, `, another stack, `, comm]: 3`. Only frames are indented.
fn read_maps<'a>(text: &'a str, take: Take<'a, '_>) -> Result<(), FileError> {
    let mut open: Option<(usize, Entry<'a>)> = None;
    let mut stacks: Vec<Vec<&str>> = Vec::new();
    for line in text::content(text) {
        let mut rest = line.text;
        if open.is_none() {
            let Some((map, after)) = map_start(rest) else { continue };
            (open, rest) = (
                Some((line.number, Entry { map, frames: Vec::new(), keys: Vec::new(), value: 0 })),
                after,
            );
        } else if let Some(stack) = stacks.last_mut().filter(|_| line.indented) {
            stack.push(rest);
            text::check_depth(stack.len())?;
            continue;
        }
        let end = rest.rsplit_once("]:");
        let keys = end
            .map_or(rest, |(keys, _)| keys)
            .split(',')
            .map(str::trim)
            .filter(|key| !key.is_empty());
        if let Some((_, entry)) = &mut open {
            entry.keys.extend(keys);
            text::check_depth(entry.keys.len() + stacks.len())?;
        }
        stacks.push(Vec::new());
        if let Some((_, number)) = end
            && let Some((_, entry)) = open.take()
        {
            // The kernel is called by the program, whichever comes first in the key.
            stacks.sort_by_key(|stack| !stack.last().is_some_and(|root| is_kernel_entry(root)));
            let frames = std::mem::take(&mut stacks).concat();
            if !frames.is_empty() || is_digits(number.trim()) {
                take(Entry { frames, value: value(line, number)?, ..entry })?;
            }
        }
    }
    open.map_or(Ok(()), |(line, _)| Err(unfinished(line)))
}

fn is_kernel_entry(frame: &str) -> bool {
    ["entry_SYSCALL", "asm_", "ret_from_", "el0t_", "el0_"]
        .iter()
        .any(|start| frame.starts_with(start))
}

/// Of `vfs_read+142`, ``unix`trap+0x2c7``, or `4011d6 work+22 (/bin/app)`.
fn without_offset(frame: &str) -> &str {
    let in_perf_style = frame.split_once(' ').filter(|(address, rest)| {
        hex(address).is_some() && (rest.contains('+') || address.len() >= 6)
    });
    let frame = in_perf_style
        .map_or(frame, |(_, rest)| rest.rsplit_once(" (").map_or(rest, |(name, _)| name));
    match frame.rsplit_once('+') {
        Some((name, offset))
            if !name.is_empty()
                && (is_digits(offset) || (offset.starts_with("0x") && hex(offset).is_some())) =>
        {
            name
        }
        _ => frame,
    }
}

/// DTrace puts the module before a backtick.
fn frame(name: &str) -> Frame {
    let (module, symbol) = name.rsplit_once('`').unwrap_or(("", name));
    let mut frame = match symbol.strip_prefix("0x").and_then(hex) {
        Some(offset) => {
            return Frame::unnamed(Address {
                binary: module.to_owned(),
                offset,
                ..Address::default()
            });
        }
        None => Frame::of_symbol(symbol, "", false),
    };
    if !module.is_empty() {
        let name = format!("{module}`{}", frame.name());
        std::sync::Arc::make_mut(&mut frame.function).name = name;
    }
    frame
}
