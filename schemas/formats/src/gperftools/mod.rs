//! pprof's older forms, as gperftools writes them: a binary CPU profile, and text for the heap and contention.
//!
//! They hold addresses and a memory map. `pprof --raw` puts the addresses' names in front.

mod binary;
mod records;

use flamelake_model::Frame;
use flamelake_model::frame::program_name;
use flamelake_model::limits::{MAX_DEPTH, MAX_ENTRIES, within};
use flamelake_model::profile::{NO_LABELS, ProfileError};
use foldhash::HashMap;
use memchr::memmem;

use crate::common::format::{Format, Input};
use crate::common::mappings::{Mapping, Mappings, raw_symbol};
use crate::common::text::{self, Stacks, first_word, hex};
use crate::{Decoded, FileError, Hints};

const FORMAT: &str = "gperftools profile";
const SYMBOLS_TITLE: &str = "--- symbol";
const CPU_TITLE: &[u8] = b"\n--- profile\n";

struct Dump<'a> {
    columns: Vec<(&'a str, &'static str)>,
    /// With its unit.
    period: (i64, &'static str),
    /// Addresses, leaf first, as they were recorded; and a value for each column.
    samples: Vec<(Vec<u64>, Vec<i64>)>,
    /// Only a signal gives the leaf's own address. The others are return addresses, each one past its call.
    has_exact_leaves: bool,
    mappings: Mappings,
}

fn mappings(text: &str) -> Mappings {
    text::lines(text).filter_map(|line| Mapping::of_code(line.text)).take(MAX_ENTRIES).collect()
}

/// The symbols, and the CPU profile that follows them.
fn cpu_parts(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let title = bytes
        .starts_with(SYMBOLS_TITLE.as_bytes())
        .then(|| memmem::find(bytes, CPU_TITLE))
        .flatten();
    let (symbols, profile) =
        title.map_or((&[][..], bytes), |at| (&bytes[..at], &bytes[at + CPU_TITLE.len()..]));
    binary::is_profile(profile).then_some((symbols, profile))
}

pub(crate) struct Gperftools;

impl Format for Gperftools {
    fn recognises(&self, input: &Input<'_>) -> bool {
        cpu_parts(input.bytes).is_some() || records::heading(&input.text).is_some()
    }

    fn decode(&self, input: &Input<'_>, hints: &Hints) -> Result<Decoded, FileError> {
        match cpu_parts(input.bytes) {
            Some((symbols, profile)) => binary::read(profile, !symbols.is_empty(), hints)?
                .decode(&String::from_utf8_lossy(symbols), hints),
            None => records::read(&input.text)?.decode(&input.text, hints),
        }
    }
}

impl Dump<'_> {
    /// `text` may start with symbols.
    fn decode(self, text: &str, hints: &Hints) -> Result<Decoded, FileError> {
        let (mut symbols, mut binary) = (HashMap::default(), None);
        let mut lines = text::content(text).map(|line| line.text);
        if lines.next() == Some(SYMBOLS_TITLE) {
            for line in lines.take_while(|line| !line.starts_with("---")) {
                let (address, symbol) = first_word(line);
                symbols.extend(hex(address).map(|address| (address, raw_symbol(symbol))));
                within(symbols.len(), MAX_ENTRIES, "frames").map_err(ProfileError::from)?;
                binary = line.strip_prefix("binary=").and_then(program_name).or(binary);
            }
        }
        let (mut stacks, mut stack) = (Stacks::new(&self.columns)?, Vec::new());
        stacks.set_period(self.period.0, self.period.1);
        for (addresses, values) in &self.samples {
            stack.clear();
            for (depth, recorded) in addresses.iter().enumerate().rev() {
                let address = recorded.saturating_sub((depth > 0 || !self.has_exact_leaves).into());
                let symbol =
                    symbols.get(&address).or(symbols.get(recorded)).copied().unwrap_or_default();
                // A function, then those that are inlined in it.
                for (inner, name) in
                    symbol.split("--").enumerate().take((MAX_DEPTH + 1).saturating_sub(stack.len()))
                {
                    let make = || match name {
                        "" | "??" => self.mappings.frame(address),
                        name => Frame::of_symbol(name, "", inner > 0),
                    };
                    stack.push(stacks.frame((address, inner), make)?);
                }
            }
            stacks.builder.add_sample(&stack, NO_LABELS, values)?;
        }
        let profile = stacks.finish(hints)?;
        let note = "It holds addresses, and no names. To get them, import what go tool pprof -proto PROGRAM FILE writes.";
        let notes = Vec::from_iter(symbols.is_empty().then(|| note.to_owned()));
        Ok(Decoded { profile, start: None, binary: binary.or(self.mappings.program()), notes })
    }
}
