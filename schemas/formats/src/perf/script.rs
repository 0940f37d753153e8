//! Tells the lines that start a sample from those that go on with it.

use super::line::Heading;
use crate::common::text::{self, Line};

/// What DTrace, bpftrace and BCC print before stacks that look like perf's.
const STARTS_OF_STACK_MAPS: [&str; 6] = ["CPU  ", "dtrace:", "@", "^C", "Sampling at ", "Tracing "];

#[derive(Clone, Copy)]
enum Layout {
    Timed,
    /// Without times. A heading is a line that is not indented.
    Chains,
    /// Without times or call chains. Each line is a sample.
    Flat,
}

#[derive(Clone, Copy)]
pub struct Script<'a> {
    pub text: &'a str,
    layout: Layout,
}

fn is_call(line: &Line<'_>) -> bool {
    let (address, symbol) = text::first_word(line.text);
    // Pasting may have lost the indent.
    let is_bare_frame = address.len() >= 6 && line.text.ends_with(')');
    (line.indented || is_bare_frame)
        && text::hex(address).is_some()
        && symbol.contains(char::is_alphabetic)
}

/// A thread's name may start with `#`, as perf's own remarks do.
fn content(text: &str) -> impl Iterator<Item = Line<'_>> + Clone {
    let mut lines = text::lines(text).peekable();
    std::iter::from_fn(move || {
        loop {
            let line = lines.next()?;
            let is_named_so = !line.text.starts_with("# ") && line.text.len() > 1;
            if !line.is_comment()
                || Heading::parse(line.text).is_some()
                || (is_named_so
                    && (lines.peek().is_some_and(is_call)
                        || !Heading::parse_without_time(line.text).event.is_empty()))
            {
                return Some(line);
            }
        }
    })
}

fn is_flat(line: &str) -> bool {
    let Heading { event, rest, .. } = Heading::parse_without_time(line);
    !event.is_empty() && text::hex(text::first_word(rest).0).is_some() && rest.ends_with(')')
}

/// Whether it starts in the middle of a call chain, or is chains with no headings at all.
pub fn starts_with_calls(text: &str) -> bool {
    let first = Vec::from_iter(content(text).take(2));
    first.len() == 2
        && is_call(&first[0])
        && first[0].text.split_whitespace().next().is_some_and(|address| address.len() > 3)
        && !first[0].text.ends_with(|c: char| c.is_ascii_digit())
}

impl<'a> Script<'a> {
    pub fn of(text: &'a str) -> Option<Self> {
        let mut lines = content(text);
        let first = lines.next()?;
        let layout = if Heading::parse(first.text).is_some() {
            Layout::Timed
        } else if !first.indented
            && lines.next().is_some_and(|line| is_call(&line))
            && !STARTS_OF_STACK_MAPS.iter().any(|start| first.text.starts_with(start))
        {
            Layout::Chains
        } else {
            is_flat(first.text).then_some(Layout::Flat)?
        };
        Some(Self { text, layout })
    }

    /// Each with its heading, if it is one.
    pub fn lines(self) -> impl Iterator<Item = (Line<'a>, Option<Heading<'a>>)> {
        content(self.text).map(move |line| {
            let line = Line { indented: line.indented || is_call(&line), ..line };
            let heading = match self.layout {
                Layout::Timed => Heading::parse(line.text),
                Layout::Chains => (!line.indented).then(|| Heading::parse_without_time(line.text)),
                Layout::Flat => {
                    Some(Heading::parse_without_time(line.text)).filter(|own| !own.event.is_empty())
                }
            };
            (line, heading)
        })
    }
}
