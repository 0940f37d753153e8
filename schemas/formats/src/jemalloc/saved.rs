//! A dump that was saved as a file: bare, or after its symbols as `jeprof --raw` writes it.

use flamelake_model::Frame;
use flamelake_model::frame::program_name;
use flamelake_model::limits::{MAX_ENTRIES, within};
use foldhash::HashMap;

use super::{Dump, DumpError, MAPS_TITLE, SIGNATURE, frames, live_counts};
use crate::common::format::{Format, Input};
use crate::common::mappings::raw_symbol;
use crate::common::text::{self, Line, first_word, hex};
use crate::{Decoded, FileError, Hints};

const FORMAT: &str = "jemalloc dump";
const SYMBOLS_TITLE: &str = "--- symbol";

pub struct Jemalloc;

impl Format for Jemalloc {
    fn recognises(&self, input: &Input<'_>) -> bool {
        starts_file(input.first_line())
    }

    fn decode(&self, input: &Input<'_>, _: &Hints) -> Result<Decoded, FileError> {
        decode(&input.text)
    }
}

fn starts_file(line: &str) -> bool {
    line == SYMBOLS_TITLE || line.starts_with(SIGNATURE)
}

fn decode(text: &str) -> Result<Decoded, FileError> {
    let mut lines = text::lines(text).filter(|line| !line.is_comment()).peekable();
    let mut symbols: HashMap<u64, Vec<Frame>> = HashMap::default();
    let (mut binary, mut frame_count) = (None, 0);
    while let Some(line) = lines.next_if(|line| !line.text.starts_with(SIGNATURE)) {
        let (address, symbol) = first_word(line.text);
        if let Some(path) = line.text.strip_prefix("binary=") {
            binary = program_name(path);
        } else if let Some(address) = hex(address) {
            let named = frames(raw_symbol(symbol));
            frame_count += named.len().max(1);
            within(frame_count, MAX_ENTRIES, "frames")?;
            symbols.insert(address, named);
        } else if ![SYMBOLS_TITLE, "---", "--- heap"].contains(&line.text) {
            return Err(line.error(FORMAT, "is neither a symbol nor the start of a heap_v2 dump"));
        }
    }
    if lines.peek().is_none() {
        return Err(FileError::Incomplete("no heap dump follows its symbols".to_owned()));
    }
    let dump = Dump::from_lines(lines.clone()).map_err(|error| match error {
        DumpError::Limit(limit) => limit.into(),
        DumpError::Truncated => FileError::Incomplete("its last stack has no counts".to_owned()),
        DumpError::Malformed(line) => {
            FileError::Line { format: FORMAT, line, problem: "is malformed".to_owned() }
        }
    })?;
    check_whole(&dump, lines)?;
    let profile = dump.profile(|address| symbols.get(&address).map_or(&[], Vec::as_slice))?;
    let binary = binary.or_else(|| dump.mappings.program());
    Ok(Decoded { binary, ..Decoded::new(profile) })
}

/// Since jemalloc 5.3 the summary need not be the sum of the stacks, so the memory map that follows
/// them is proof too.
fn check_whole<'a>(
    dump: &Dump,
    lines: impl Iterator<Item = Line<'a>> + Clone,
) -> Result<(), FileError> {
    let mut lines = lines.skip(1).map(|line| line.text);
    if let Some(line) = lines.clone().find(|line| starts_file(line)) {
        return Err(FileError::Unusable(format!("it holds a second dump, from {line:.20}")));
    }
    let summary = lines.clone().next().and_then(|line| live_counts(line.strip_prefix("t*:")?));
    let sum: u128 = dump.stacks.iter().map(|stack| u128::from(stack.bytes)).sum();
    if summary.is_none_or(|(_, bytes)| u128::from(bytes) != sum) && !lines.any(|l| l == MAPS_TITLE)
    {
        let reason =
            format!("its stacks do not add up to its summary, and {MAPS_TITLE} is missing");
        return Err(FileError::Incomplete(reason));
    }
    if dump.is_empty() {
        let reason = "the jemalloc dump has no samples, so sampling was off: the heap is not empty";
        return Err(FileError::Unusable(reason.to_owned()));
    }
    Ok(())
}
