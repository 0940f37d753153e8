//! What `perf script` prints. Each sample weighs its period, as in `perf report`.

mod events;
mod length;
mod line;

use std::collections::BTreeSet;
use std::time::Duration;

use events::Event;
use flamelake_model::frame::program_name;
use flamelake_model::limits::{MAX_MEASURES, within};
use flamelake_model::measure::{CPU, NANOSECONDS};
use flamelake_model::profile::NO_LABELS;
use flamelake_model::time::{duration, nanos};
use flamelake_model::{SampleLabels, UnixNanos};
use line::{Call, Heading, seconds};

use crate::common::text::{self, Line, Stacks};
use crate::{Decoded, FileError, Hints};

const FORMAT: &str = "perf script output";
/// Times count from the machine's boot, unless recorded with `-k realtime`.
const LONGEST_UPTIME: Duration = Duration::from_secs(1_000_000_000);

fn content(text: &str) -> impl Iterator<Item = Line<'_>> {
    text::lines(text).filter(|line| !line.is_comment())
}

/// Also true of call chains under headings without a time, so that they are refused for that.
pub fn is_script(text: &str) -> bool {
    let mut lines = content(text);
    let Some(first) = lines.next() else { return false };
    let is_call = |line: Line<'_>| {
        let (address, symbol) = text::first_word(line.text);
        line.indented && text::hex(address).is_some() && symbol.contains(char::is_alphabetic)
    };
    Heading::parse(first.text).is_some() || (!first.indented && lines.next().is_some_and(is_call))
}

fn event<'a>(heading: &Heading<'a>) -> Event<'a> {
    Event { spelt: heading.event, has_period: heading.period.is_some() }
}

/// What must be known before the first sample is added.
struct Survey<'a> {
    /// Each with the period of its first sample, or zero if that varies.
    events: Vec<(Event<'a>, i64)>,
    first: Duration,
    last: Duration,
}

impl<'a> Survey<'a> {
    fn of(text: &'a str) -> Result<Self, FileError> {
        let mut survey = Self { events: Vec::new(), first: Duration::MAX, last: Duration::ZERO };
        let headings = content(text).filter_map(|line| Heading::parse(line.text));
        for heading in headings.filter(Heading::is_sample) {
            let (event, period) = (event(&heading), heading.period.unwrap_or(0));
            match survey.events.iter_mut().find(|(known, _)| *known == event) {
                Some((_, usual)) => *usual = if *usual == period { period } else { 0 },
                None => survey.events.push((event, period)),
            }
            within(survey.events.len(), MAX_MEASURES, "sample types")?;
            survey.first = survey.first.min(heading.time);
            survey.last = survey.last.max(heading.time);
        }
        Ok(survey)
    }

    /// `perf script --header` says when the last sample was taken.
    fn check_end(&self, text: &str) -> Result<(), FileError> {
        let declared = text::lines(text)
            .take_while(Line::is_comment)
            .find_map(|line| seconds(line.text.strip_prefix("# time of last sample :")?.trim()));
        match declared {
            Some(declared) if declared > self.last + Duration::from_micros(1) => {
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

pub fn decode(text: &str, hints: &Hints) -> Result<Decoded, FileError> {
    let survey = Survey::of(text)?;
    let (events, periods): (Vec<_>, Vec<_>) = survey.events.iter().copied().unzip();
    let columns = events::columns(&events);
    let columns: Vec<_> = columns.iter().map(|(name, unit)| (name.as_str(), *unit)).collect();
    let mut stacks = Stacks::new(&columns)?;
    let tick = columns.iter().position(|(name, _)| *name == CPU).map_or(0, |at| periods[at]);
    stacks.set_period(tick, NANOSECONDS);

    let mut lines = content(text).map(|line| (line, Heading::parse(line.text))).peekable();
    let (mut calls, mut stack, mut binaries) =
        (Vec::<Call<'_>>::new(), Vec::new(), BTreeSet::new());
    let (mut any_closed, mut unfinished) = (false, None);
    while let Some((first, heading)) = lines.next() {
        let problem = "has no time; run perf script without -F, or add time to its fields";
        let heading = heading.ok_or_else(|| first.error(FORMAT, problem))?;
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
        unfinished = (any_closed && !is_closed).then_some(first.number);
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
    let mut profile = stacks.finish(hints)?;
    // The first sample stands for the period before it.
    profile.duration =
        length::of_recording(text, survey.last - survey.first, duration(tick)).unwrap_or_default();
    let start = (survey.first > LONGEST_UPTIME).then(|| UnixNanos(nanos(survey.first)));
    Ok(Decoded { profile, start, binary: only_program(&binaries) })
}

/// A recording of a whole machine has many.
fn only_program(binaries: &BTreeSet<&str>) -> Option<String> {
    let is_file = |path: &&&str| !path.starts_with("//") && !path.ends_with(".map");
    let mut programs = binaries.iter().filter(is_file).filter_map(|path| program_name(path));
    programs.next().filter(|_| programs.next().is_none())
}
