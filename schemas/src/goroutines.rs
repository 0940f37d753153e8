//! Go's full goroutine dump (`goroutine?debug=2`), which alone tells each one's state and wait.

use std::time::Duration;

use foldhash::HashMap;

use crate::endpoint::Part;
use crate::profile::{LabelsId, ProfileError};
use crate::{
    Endpoint, Frame, FrameId, Function, LabelValue, Profile, ProfileBuilder, SampleLabels,
};

/// Go stops writing here, without a word.
const CUT_AT_BYTES: usize = 64 << 20;
const ELIDED: &str = "[frames elided]";

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum GoroutinesError {
    #[error("it is not a goroutine dump")]
    Foreign,
    #[error("Go cut the dump at 64 MiB, so any count would be too small")]
    Cut,
    #[error(transparent)]
    Profile(#[from] ProfileError),
}

/// A sample per goroutine, labelled with its `state`, with `wait_minutes` once it has waited for
/// one, and with the function that it was `created_by`.
pub fn decode(bytes: &[u8]) -> Result<Profile, GoroutinesError> {
    if bytes.len() >= CUT_AT_BYTES {
        return Err(GoroutinesError::Cut);
    }
    let text = String::from_utf8_lossy(bytes);
    let mut lines = text.lines().peekable();
    lines.peek().copied().and_then(status).ok_or(GoroutinesError::Foreign)?;

    let measures = Endpoint::Goroutine.measures(Part::Direct);
    let mut builder = ProfileBuilder::new(measures, Duration::ZERO)?;
    let mut frames: HashMap<(&str, &str, bool), FrameId> = HashMap::default();
    let mut stack = Vec::new();
    while let Some(status) = lines.by_ref().find_map(status) {
        stack.clear();
        let mut creator = None;
        while let Some(line) =
            lines.next_if(|line| !line.is_empty() && self::status(line).is_none())
        {
            if let Some(rest) = line.strip_prefix("created by ") {
                creator = rest.split(" in goroutine ").next();
                // What follows are the stacks of its ancestors.
                break;
            }
            let (name, inlined) = match line.rsplit_once('(') {
                _ if line.starts_with("...") => (ELIDED, false),
                Some((name, arguments)) if !line.starts_with('\t') => (name, arguments == "...)"),
                _ => continue,
            };
            let place = lines.next_if(|line| line.starts_with('\t')).unwrap_or_default();
            let place = place.split(" +0x").next().unwrap_or_default().trim();
            stack.push(match frames.get(&(name, place, inlined)) {
                Some(id) => *id,
                None => {
                    let id = builder.add_frame(frame(name, place, inlined))?;
                    *frames.entry((name, place, inlined)).or_insert(id)
                }
            });
        }
        stack.reverse();
        let labels = labels(&mut builder, status, creator)?;
        builder.add_sample(&stack, labels, &[1])?;
    }
    Ok(builder.finish()?)
}

/// What stands between the brackets of `goroutine 7 [select, 3 minutes]:`.
fn status(line: &str) -> Option<&str> {
    let rest = line.strip_prefix("goroutine ").filter(|rest| rest.starts_with(char::is_numeric))?;
    Some(rest.split_once('[')?.1.rsplit_once(']')?.0)
}

fn frame(name: &str, place: &str, inlined: bool) -> Frame {
    let (file, line) = place.rsplit_once(':').unwrap_or((place, ""));
    let (name, system_name, file) = (name.to_owned(), name.to_owned(), file.to_owned());
    let function = Function { name, system_name, file, ..Function::default() };
    Frame { line: line.parse().unwrap_or(0), inlined, ..Frame::new(function) }
}

fn labels(
    builder: &mut ProfileBuilder,
    status: &str,
    creator: Option<&str>,
) -> Result<LabelsId, ProfileError> {
    let text = |name: &str, text: &str| (name.to_owned(), LabelValue::Text(text.to_owned()));
    // With GODEBUG=tracebacklabels=1, the goroutine's own labels follow.
    let mut remarks = status.split(" labels:").next().unwrap_or_default().split(", ");
    let mut pairs = vec![text("state", remarks.next().unwrap_or_default())];
    let minutes = remarks.find_map(|remark| remark.strip_suffix(" minutes")?.parse().ok());
    pairs.extend(minutes.map(|value| {
        ("wait_minutes".to_owned(), LabelValue::Number { value, unit: "minutes".to_owned() })
    }));
    pairs.extend(creator.map(|creator| text("created_by", creator)));
    builder.add_labels(SampleLabels::new(pairs))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each goroutine as `root@file:line;+inlined labels`.
    fn check(dump: &str, expected: &[&str]) {
        let profile = decode(dump.as_bytes()).unwrap();
        let lines = profile.samples().map(|sample| {
            let frames = sample.stack.iter().map(|id| &profile.frames()[*id as usize]).map(|f| {
                let mark = if f.inlined { "+" } else { "" };
                format!("{mark}{}@{}:{}", f.name(), f.function.file, f.line)
            });
            let labels = profile.label_sets()[sample.labels as usize].pairs().iter();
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
                "main.main@/m.go:2;[frames elided]@:0;main.f@/m.go:1 state=running",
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
