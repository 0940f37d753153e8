//! Go's full goroutine dump, which alone tells each one's state and wait: the page
//! `goroutine?debug=2`, or what a panic or SIGQUIT prints.

mod log;

use std::iter::Peekable;

use flamelake_model::limits::{MAX_ENTRIES, within};
use flamelake_model::measure::{COUNT, GOROUTINES};
use flamelake_model::profile::{LabelsId, ProfileError};
use flamelake_model::{Frame, FrameId, LabelValue, Profile, SampleLabels};
use foldhash::HashMap;

pub(crate) use self::log::dumps;
use crate::common::format::{Format, Input};
use crate::common::go_labels;
use crate::common::text::{self, Line, Stacks, first_word, is_digits};
use crate::{Decoded, FileError, Hints};

/// Go stops writing here, without a word.
const CUT_AT_BYTES: usize = 64 << 20;
const ELIDED: &str = "[frames elided]";

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum GoroutinesError {
    #[error("it is not a goroutine dump")]
    Foreign,
    #[error("Go cut the dump at 64 MiB, so any count would be too small")]
    Cut,
    #[error("it holds several dumps: line {line} lists goroutine {id} again; keep one of them")]
    Several { id: u64, line: usize },
    #[error(transparent)]
    Profile(#[from] ProfileError),
}

/// A sample per goroutine, labelled with its `state`, with `wait_minutes` once it has waited for
/// one, with the function that it was `created_by`, and with its own labels if they are printed.
pub fn decode(bytes: &[u8]) -> Result<Profile, GoroutinesError> {
    if bytes.len() >= CUT_AT_BYTES {
        return Err(GoroutinesError::Cut);
    }
    let text = String::from_utf8_lossy(bytes);
    text.lines().next().and_then(heading).ok_or(GoroutinesError::Foreign)?;
    Ok(read(&text)?.0)
}

pub(crate) struct GoroutineDump;

impl Format for GoroutineDump {
    fn recognises(&self, input: &Input<'_>) -> bool {
        log::has_dump(&input.text)
    }

    fn decode(&self, input: &Input<'_>, _: &Hints) -> Result<Decoded, FileError> {
        if input.text.len() == CUT_AT_BYTES {
            return Err(FileError::Unusable(GoroutinesError::Cut.to_string()));
        }
        match &dumps(&input.text)?[..] {
            [only] => {
                Ok(Decoded { start: only.time, ..decode_saved(&only.text, only.lines_before)? })
            }
            all => Err(FileError::Unusable(format!(
                "it holds {} goroutine dumps; import it, and each becomes a profile",
                all.len()
            ))),
        }
    }
}

/// A file, unlike a reply, may have been cut short unnoticed.
fn decode_saved(text: &str, lines_before: usize) -> Result<Decoded, FileError> {
    match read(text) {
        Ok((profile, None)) => Ok(Decoded::new(profile)),
        Ok((_, Some(line))) => Err(FileError::Incomplete(format!(
            "the goroutine at line {} has no end",
            lines_before + line
        ))),
        Err(GoroutinesError::Profile(error)) => Err(error.into()),
        Err(error) => Err(FileError::Unusable(error.to_string())),
    }
}

/// A function, its place, and whether it is inlined.
type Call<'a> = (&'a str, &'a str, bool);

/// Also gives the line of the last goroutine, if that is unfinished.
fn read(text: &str) -> Result<(Profile, Option<usize>), GoroutinesError> {
    let mut stacks = Stacks::new(&[(GOROUTINES, COUNT)])?;
    let mut samples: Vec<(Vec<FrameId>, LabelsId)> = Vec::new();
    let mut positions: HashMap<u64, usize> = HashMap::default();
    let (mut unfinished, mut repeats_allowed) = (None, 0u8);
    let mut lines = text::lines(text).peekable();
    while let Some(line) = lines.next() {
        let Some((id, status)) = heading(line.text) else {
            if line.text == "-----" {
                // With GOTRACEBACK=crash, each thread then prints its own stack and its goroutine's.
                repeats_allowed = 2;
            } else if lines.peek().is_none() && starts_heading(line.text) {
                unfinished = Some(line.number);
            }
            continue;
        };
        let Body { calls, creator, ends_in_elision } = body(&mut lines)?;
        let may_repeat = repeats_allowed > 0;
        repeats_allowed = repeats_allowed.saturating_sub(1);
        // That is a thread's own stack, not a goroutine.
        if id == 0 {
            unfinished = None;
            continue;
        }
        // A call from C has no creator, and is locked to its thread.
        let is_whole = creator.is_some()
            || ends_in_elision
            || calls.last().is_some_and(|(root, ..)| is_root(root))
            || (id != 1 && status.contains("locked to thread"));
        unfinished = (!is_whole).then_some(line.number);
        let stack = calls.iter().rev().map(|&(name, place, inlined)| {
            stacks.frame((name, place, inlined), || Frame::of_symbol(name, place, inlined))
        });
        let stack = stack.collect::<Result<_, _>>()?;
        let sample = (stack, stacks.builder.add_labels(sample_labels(status, creator))?);
        match positions.get(&id) {
            Some(at) if may_repeat => samples[*at] = sample,
            Some(_) => return Err(GoroutinesError::Several { id, line: line.number }),
            None => {
                within(samples.len() + 1, MAX_ENTRIES, "samples").map_err(ProfileError::from)?;
                positions.insert(id, samples.len());
                samples.push(sample);
            }
        }
    }
    for (stack, labels) in samples {
        stacks.builder.add_sample(&stack, labels, &[1])?;
    }
    Ok((stacks.finish(&Hints::default())?, unfinished))
}

struct Body<'a> {
    /// Leaf first.
    calls: Vec<Call<'a>>,
    creator: Option<&'a str>,
    /// Before Go 1.21, a deep stack lost its root. Since then it loses its middle.
    ends_in_elision: bool,
}

/// Lines of a log in between are passed over.
fn body<'a>(
    lines: &mut Peekable<impl Iterator<Item = Line<'a>>>,
) -> Result<Body<'a>, ProfileError> {
    let is_next = |text| starts_heading(text) || ["-----", "runtime stack:"].contains(&text);
    let mut calls = Vec::new();
    let (mut function, mut ends_in_elision) = (None, false);
    while let Some(Line { text, .. }) = lines.next_if(|line| !is_next(line.text)) {
        text::check_depth(calls.len())?;
        if text.starts_with("...") && text.ends_with("elided...") {
            calls.push((ELIDED, "", false));
            ends_in_elision = text.contains("additional");
        } else if let Some(creator) = text.strip_prefix("created by ") {
            let place = lines.next_if(|line| !is_next(line.text));
            let is_cut = lines.peek().is_none() && !place.is_some_and(|at| at.text.contains("+0x"));
            // What follows are the stacks of its ancestors.
            let creator = creator.split(" in goroutine ").next().filter(|_| !is_cut);
            return Ok(Body { calls, creator, ends_in_elision: false });
        } else if let Some(place) = place(text) {
            calls.extend(function.take().map(|(name, inlined)| (name, place, inlined)));
        } else if let Some((name, arguments)) = text.rsplit_once('(')
            && arguments.ends_with(')')
            && !text.starts_with('#')
        {
            function = Some((name, arguments == "...)"));
        }
    }
    Ok(Body { calls, creator: None, ends_in_elision })
}

/// The `/m.go:7` of `/m.go:7 +0x45 fp=0x1 sp=0x2 pc=0x3`.
fn place(line: &str) -> Option<&str> {
    let place = [" +0x", " fp=0x", " pc=0x"]
        .iter()
        .fold(line, |line, tail| line.split_once(tail).map_or(line, |(head, _)| head));
    let (file, number) = place.rsplit_once(':')?;
    let is_source = file.contains(['.', '<', '?']) && !file.starts_with('#');
    (is_source && is_digits(number)).then_some(place)
}

/// Whether a stack without a creator can start there.
fn is_root(function: &str) -> bool {
    ["main.main", "runtime.main", "runtime.goexit"].contains(&function)
        || function.contains(".init")
}

/// Also true of a heading that is cut short.
fn starts_heading(line: &str) -> bool {
    let id = line.strip_prefix("goroutine ").map(|rest| first_word(rest).0);
    id.is_some_and(is_digits) || "goroutine".starts_with(line)
}

/// The id of `goroutine 7 [select, 3 minutes]:`, and what stands between the brackets.
fn heading(line: &str) -> Option<(u64, &str)> {
    let (id, rest) = first_word(line.strip_prefix("goroutine ")?.strip_suffix(':')?);
    Some((id.parse().ok()?, rest.split_once('[')?.1.rsplit_once(']')?.0))
}

fn sample_labels(status: &str, creator: Option<&str>) -> SampleLabels {
    let text = |name: &str, text: &str| (name.to_owned(), LabelValue::Text(text.to_owned()));
    // With GODEBUG=tracebacklabels=1, the goroutine's own labels follow.
    let (remarks, own) = status.split_once(" labels:").unwrap_or((status, ""));
    let mut remarks = remarks.split(", ");
    let mut pairs = vec![text("state", remarks.next().unwrap_or_default())];
    let minutes = remarks.find_map(|remark| remark.strip_suffix(" minutes")?.parse().ok());
    pairs.extend(minutes.map(|value| {
        ("wait_minutes".to_owned(), LabelValue::Number { value, unit: "minutes".to_owned() })
    }));
    pairs.extend(creator.map(|creator| text("created_by", creator)));
    pairs.extend(go_labels::parse(own).unwrap_or_default());
    SampleLabels::new(pairs)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each goroutine as `root@file:line;+inlined labels`.
    fn check(dump: &str, expected: &[&str]) {
        let profile = decode(dump.as_bytes()).unwrap();
        let lines = profile.samples().map(|sample| {
            let frames = sample.stack.iter().map(|id| &profile.frames()[*id]).map(|f| {
                let mark = if f.inlined { "+" } else { "" };
                format!("{mark}{}@{}:{}", f.name(), f.function.file, f.line)
            });
            let labels = profile.label_sets()[sample.labels].pairs().iter();
            let labels = labels.map(|(name, value)| format!(" {name}={value}"));
            format!("{}{}", frames.collect::<Vec<_>>().join(";"), labels.collect::<String>())
        });
        assert_eq!(lines.collect::<Vec<_>>(), expected);
    }

    #[test]
    fn each_goroutine_has_its_stack_state_and_wait() {
        check(
            "goroutine 1 [chan receive (nil chan), 3 minutes, locked to thread]:\n\
             poll.(*FD).wait(...)\n\t/go/my dir/fd.go:92\n\
             main.Map[...].Get({0x1, 0x2}, 0x3?)\n\t/m.go:7 +0x45\n\
             created by main.start in goroutine 5\n\t/m.go:3 +0x1\n\
             [originating from goroutine 5]:\nmain.start(...)\n\t/m.go:3 +0x1\n\n\
             goroutine 9 gp=0xc0 m=nil [running labels:{\"a\": \"b, 2 minutes\"}]:\r\n\
             main.f()\r\n\t/m.go:1 +0x2\r\n...12 frames elided...\r\nmain.main()\r\n\t/m.go:2\r\n\r\n\
             goroutine 3 [running]:\n\tgoroutine running on other thread; stack unavailable\n",
            &[
                "main.Map[...].Get@/m.go:7;+poll.(*FD).wait@/go/my dir/fd.go:92 \
                 created_by=main.start state=chan receive (nil chan) wait_minutes=3",
                "main.main@/m.go:2;[frames elided]@:0;main.f@/m.go:1 a=b, 2 minutes state=running",
                " state=running",
            ],
        );
    }

    #[test]
    fn another_page_and_a_cut_dump_are_refused() {
        assert_eq!(decode(b"goroutine profile: total 3\n"), Err(GoroutinesError::Foreign));
        assert_eq!(decode(b""), Err(GoroutinesError::Foreign));
        assert_eq!(decode(&vec![b'\n'; CUT_AT_BYTES]), Err(GoroutinesError::Cut));
    }
}
