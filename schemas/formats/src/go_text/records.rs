//! The body that all of Go's `debug=1` pages share: values and addresses, then a line per frame.

use flamelake_model::profile::ProfileError;
use flamelake_model::{Address, Frame, LabelValue, SampleLabels};

use super::FORMAT;
use crate::FileError;
use crate::common::go_labels;
use crate::common::text::{self, Line, NO_STACK, Stacks, first_word, hex, numbers};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Call<'a> {
    Named { function: &'a str, place: &'a str },
    Unnamed(u64),
}

pub struct Record<'a, const N: usize> {
    pub line: usize,
    pub values: [i64; N],
    pub labels: Vec<(String, LabelValue)>,
    /// What follows the `@`.
    pub addresses: &'a str,
    /// Leaf first.
    pub calls: Vec<Call<'a>>,
}

/// The records that follow the first `heading` lines.
pub fn read<const N: usize>(
    text: &str,
    heading: usize,
) -> impl Iterator<Item = Result<Record<'_, N>, FileError>> {
    let mut lines = text::lines(text).skip_while(move |line| line.number <= heading).peekable();
    std::iter::from_fn(move || {
        let first = lines.find(|line| !line.is_comment())?;
        Some(Record::start(first).and_then(|mut record| {
            while let Some(line) = lines.next_if(Line::is_comment) {
                record.take(line)?;
            }
            Ok(record)
        }))
    })
}

impl<'a, const N: usize> Record<'a, N> {
    fn start(line: Line<'a>) -> Result<Self, FileError> {
        let parts = line.text.split_once('@').and_then(|(values, addresses)| {
            let are_hex = addresses.split_whitespace().all(|address| hex(address).is_some());
            Some((numbers(values).filter(|_| are_hex)?, addresses))
        });
        let (values, addresses) =
            parts.ok_or_else(|| line.error(FORMAT, "is not a record's values, @ and addresses"))?;
        Ok(Self { line: line.number, values, labels: Vec::new(), addresses, calls: Vec::new() })
    }

    /// Reads `# 0x43a1f5 main.wait+0x25 /src/main.go:12`, or labels. Other lines are comments.
    fn take(&mut self, line: Line<'a>) -> Result<(), FileError> {
        let text = line.text.trim_start_matches('#').trim_start();
        if let Some(pairs) = text.strip_prefix("labels:") {
            self.labels = go_labels::parse(pairs)
                .ok_or_else(|| line.error(FORMAT, "has malformed labels"))?;
        } else if text.starts_with("0x") {
            let call = call(text).ok_or_else(|| line.error(FORMAT, "is not a whole frame"))?;
            self.calls.push(call);
            text::check_depth(self.calls.len())?;
        }
        Ok(())
    }

    pub fn add_to(self, stacks: &mut Stacks<Call<'a>>, values: &[i64]) -> Result<(), ProfileError> {
        let Self { mut calls, addresses, labels, .. } = self;
        if calls.is_empty() {
            // They are return addresses, each one past its call.
            let addresses = addresses.split_whitespace().filter_map(hex);
            text::check_depth(addresses.clone().count())?;
            calls.extend(addresses.map(|address| Call::Unnamed(address.saturating_sub(1))));
        }
        calls.retain(|call| {
            !matches!(call, Call::Unnamed(0) | Call::Named { function: NO_STACK, .. })
        });
        let stack = calls.iter().rev().map(|call| stacks.frame(*call, || call.frame()));
        let stack = stack.collect::<Result<Vec<_>, _>>()?;
        let labels = stacks.builder.add_labels(SampleLabels::new(labels))?;
        stacks.builder.add_sample(&stack, labels, values)
    }
}

fn call(text: &str) -> Option<Call<'_>> {
    let (address, rest) = first_word(text);
    if rest.is_empty() {
        return hex(address).map(Call::Unnamed);
    }
    // The last one: a name such as `libc.so+0x2a` has an offset of its own.
    let (function, rest) = rest.rsplit_once("+0x")?;
    let place = first_word(rest).1;
    place.contains(':').then_some(Call::Named { function, place })
}

impl Call<'_> {
    fn frame(self) -> Frame {
        match self {
            Self::Named { function, place: "?:0" } => Frame::of_symbol(function, "", false),
            Self::Named { function, place } => Frame::of_symbol(function, place, false),
            Self::Unnamed(offset) => Frame::unnamed(Address { offset, ..Address::default() }),
        }
    }
}
