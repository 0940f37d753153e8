//! What `perf script` prints. Each sample weighs its period, as in `perf report`.

mod cycles;
mod events;
mod length;
mod line;
mod script;

use std::collections::BTreeSet;
use std::time::Duration;

pub use cycles::with_cpu_time;
pub use events::{Event, columns};
use flamelake_model::frame::program_name;
use flamelake_model::limits::{MAX_MEASURES, within};
use flamelake_model::measure::{CPU, NANOSECONDS};
use flamelake_model::profile::NO_LABELS;
use flamelake_model::time::{duration, nanos};
use flamelake_model::{SampleLabels, UnixNanos};
use foldhash::HashSet;
pub use length::time_asked_for;
use line::{Call, Heading, seconds};
use script::Script;

use crate::common::format::{Format, Input};
use crate::common::text::{self, Line, Stacks};
use crate::{Decoded, FileError, Hints};

const FORMAT: &str = "perf script output";
/// Times count from the machine's boot, unless recorded with `-k realtime`.
const LONGEST_UPTIME: Duration = Duration::from_secs(1_000_000_000);

/// `--off-cpu` dates its samples at the end of time.
const NO_REAL_TIME: Duration = Duration::from_secs(10_000_000_000);

pub(crate) struct PerfScript;

impl Format for PerfScript {
    fn recognises(&self, input: &Input<'_>) -> bool {
        Script::of(&input.text).is_some() || script::starts_with_calls(&input.text)
    }

    fn decode(&self, input: &Input<'_>, hints: &Hints) -> Result<Decoded, FileError> {
        let reason = "it starts with frames that have no sample's heading; if you chose perf script's fields, add comm";
        decode(
            Script::of(&input.text).ok_or_else(|| FileError::Incomplete(reason.to_owned()))?,
            hints,
        )
    }
}

fn event<'a>(heading: &Heading<'a>) -> Event<'a> {
    Event::new(heading.event, heading.period.is_some())
}

/// What must be known before the first sample is added.
struct Survey<'a> {
    /// Each with the period of its first sample, or zero if that varies.
    events: Vec<(Event<'a>, i64)>,
    cycle_samples: u64,
    first: Duration,
    last: Duration,
}

impl<'a> Survey<'a> {
    fn of(script: Script<'a>) -> Result<Self, FileError> {
        let mut survey = Self {
            events: Vec::new(),
            cycle_samples: 0,
            first: Duration::MAX,
            last: Duration::ZERO,
        };
        let headings = script.lines().filter_map(|(_, heading)| heading);
        for heading in headings.filter(Heading::is_sample) {
            let (event, period) = (event(&heading), heading.period.unwrap_or(0));
            match survey.events.iter_mut().find(|(known, _)| *known == event) {
                Some((_, usual)) => *usual = if *usual == period { period } else { 0 },
                None => survey.events.push((event, period)),
            }
            within(survey.events.len(), MAX_MEASURES, "sample types")?;
            survey.cycle_samples += u64::from(event.is_cycles());
            if !event.is_off_cpu() && heading.time < NO_REAL_TIME {
                survey.first = survey.first.min(heading.time);
                survey.last = survey.last.max(heading.time);
            }
        }
        survey.first = survey.first.min(survey.last);
        Ok(survey)
    }

    /// `perf script --header` says when the last sample was taken.
    fn check_end(&self, text: &str) -> Result<(), FileError> {
        let declared = text::lines(text)
            .take_while(Line::is_comment)
            .find_map(|line| seconds(line.text.strip_prefix("# time of last sample :")?.trim()));
        match declared {
            Some(declared)
                if !self.last.is_zero()
                    && (self.last + Duration::from_micros(2)..NO_REAL_TIME).contains(&declared) =>
            {
                Err(FileError::Incomplete(format!(
                    "its header has samples until {declared:?}, and they end at {:?}; \
                     if you filtered them, leave out --header",
                    self.last
                )))
            }
            _ => Ok(()),
        }
    }
}

fn decode(script: Script<'_>, hints: &Hints) -> Result<Decoded, FileError> {
    let (text, survey) = (script.text, Survey::of(script)?);
    let (events, periods): (Vec<_>, Vec<_>) = survey.events.iter().copied().unzip();
    let columns = events::columns(&events);
    let columns: Vec<_> = columns.iter().map(|(name, unit)| (name.as_str(), *unit)).collect();
    let mut stacks = Stacks::new(&columns)?;
    let tick = columns.iter().position(|(name, _)| *name == CPU).map_or(0, |at| periods[at]);
    stacks.set_period(tick, NANOSECONDS);

    let mut lines = script.lines().peekable();
    let (mut calls, mut stack, mut binaries) =
        (Vec::<Call<'_>>::new(), Vec::new(), BTreeSet::new());
    let (mut any_closed, mut unfinished) = (false, None);
    let (mut roots, mut callees) = (HashSet::default(), HashSet::default());
    while let Some((first, Some(heading))) = lines.next() {
        calls.clear();
        let own = Call::parse(heading.rest).filter(|_| !event(&heading).is_tracepoint());
        calls.extend(own);
        let mut chained = false;
        while let Some((line, _)) = lines.next_if(|(_, heading)| heading.is_none()) {
            if let Some(call) = Call::parse(line.text).filter(|_| line.indented) {
                // The heading's address was then that of the data.
                calls.truncate(if chained { calls.len() } else { 0 });
                calls.push(call);
                text::check_depth(calls.len())?;
                chained = true;
            } else if heading.is_sample()
                && !(line.indented && calls.last_mut().is_some_and(|c| c.take_source(line.text)))
            {
                return Err(line.error(FORMAT, "is neither a sample's heading nor a frame"));
            }
        }
        if !heading.is_sample() {
            continue;
        }
        let is_closed = calls.last().is_some_and(|call| call.is_closed);
        // An editor may have trimmed the blank line that ends a chain. One that was cut starts where only callees have been.
        let root = calls.last().map(Call::function);
        let lacks_callers = match root {
            Some(root) => roots.insert(root) && callees.contains(&root),
            None => !callees.is_empty(),
        };
        callees.extend(calls.iter().rev().skip(1).map(Call::function));
        unfinished = (lacks_callers || (any_closed && !is_closed)).then_some(first.number);
        any_closed |= is_closed;
        stack.clear();
        for call in calls.iter().rev() {
            stack.push(stacks.frame(*call, || {
                binaries.insert(call.binary);
                call.frame()
            })?);
        }
        let labels = match heading.thread {
            "" => NO_LABELS,
            thread => stacks.builder.add_labels(SampleLabels::one("thread", thread))?,
        };
        let weight = |one| if one == event(&heading) { heading.period.unwrap_or(1) } else { 0 };
        let values: Vec<i64> = events.iter().copied().map(weight).collect();
        stacks.builder.add_sample(&stack, labels, &values)?;
    }
    if let Some(line) = unfinished.filter(|_| !text::ends_with_blank_line(text)) {
        return Err(FileError::Incomplete(format!("the sample at line {line} has no end")));
    }
    survey.check_end(text)?;
    if events.is_empty() {
        return Err(FileError::Unusable("its perf script output has no samples".to_owned()));
    }
    let hints = &Hints { rate_hz: cycles::frequency(text).or(hints.rate_hz), ..hints.clone() };
    let mut profile = stacks.finish(hints)?;
    let frequency = hints.rate_hz.filter(|_| columns.iter().all(|(name, _)| *name != CPU));
    let only_cycles = events
        .iter()
        .position(|own| own.is_cycles() && own.has_period)
        .filter(|_| events.iter().filter(|own| own.is_cycles()).count() == 1);
    if let Some((column, hertz)) = only_cycles.zip(frequency) {
        profile = cycles::with_cpu_time(&profile, column, survey.cycle_samples, hertz)?;
    }
    profile.duration = length::of_recording(script, survey.last - survey.first, duration(tick))
        .unwrap_or_default();
    let start = (survey.first > LONGEST_UPTIME).then(|| UnixNanos(nanos(survey.first)));
    Ok(Decoded { start, binary: only_program(&binaries), ..Decoded::new(profile) })
}

/// A recording of a whole machine has many.
fn only_program(binaries: &BTreeSet<&str>) -> Option<String> {
    let is_file = |path: &&&str| !path.starts_with("//") && !path.ends_with(".map");
    let mut programs = binaries.iter().filter(is_file).filter_map(|path| program_name(path));
    programs.next().filter(|_| programs.next().is_none())
}
