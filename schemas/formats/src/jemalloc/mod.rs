//! jemalloc's heap dump, as TiKV and TiFlash serve it: sampled stacks of bare addresses.

mod jeprof;
mod saved;
mod symbols;

use std::collections::BTreeSet;
use std::time::Duration;

use flamelake_model::endpoint::Part;
use flamelake_model::limits::{LimitError, MAX_DEPTH, MAX_ENTRIES, MAX_FILE_BYTES, within};
use flamelake_model::profile::{NO_LABELS, ProfileError};
use flamelake_model::{Endpoint, Frame, FrameId, Profile, ProfileBuilder};
use foldhash::HashMap;
pub use jeprof::rebuild;
pub(crate) use saved::Jemalloc;
use symbols::is_allocator;
pub use symbols::{UNKNOWN_SYMBOL, frames, symbol_reply, symbol_request};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::common::mappings::{MAPS_TITLE, Mapping, Mappings};
use crate::common::text::{self, Line, hex};

const SIGNATURE: &str = "heap_v2/";

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum DumpError {
    #[error("line {0} of the jemalloc dump is malformed")]
    Malformed(usize),
    #[error("the jemalloc dump is truncated: its last stack has no counts")]
    Truncated,
    #[error("it is {0}")]
    Limit(#[from] LimitError),
}

#[derive(Debug)]
pub struct Dump {
    /// The mean distance between samples.
    sample_bytes: u64,
    stacks: Vec<Stack>,
    mappings: Mappings,
    /// A hash of where code is mapped.
    layout: Option<u64>,
}

#[derive(Debug)]
struct Stack {
    /// Leaf first. Return addresses are moved back into their calls.
    addresses: Vec<u64>,
    objects: u64,
    bytes: u64,
}

pub fn is_dump(bytes: &[u8]) -> bool {
    bytes.starts_with(SIGNATURE.as_bytes())
}

impl Dump {
    pub fn parse(bytes: &[u8]) -> Result<Self, DumpError> {
        within(bytes.len(), MAX_FILE_BYTES, "bytes")?;
        Self::from_lines(text::lines(&String::from_utf8_lossy(bytes)))
    }

    fn from_lines<'a>(lines: impl Iterator<Item = Line<'a>>) -> Result<Self, DumpError> {
        let mut lines = lines.map(|line| (line.text, line.number));
        let (first, number) = lines.next().unwrap_or(("", 1));
        let rate = first.strip_prefix(SIGNATURE).and_then(|rate| rate.parse().ok());
        let sample_bytes = rate.ok_or(DumpError::Malformed(number))?;
        let mut dump =
            Self { sample_bytes, stacks: vec![], mappings: Mappings::default(), layout: None };

        let mut pending: Option<Vec<u64>> = None;
        for (line, number) in lines.by_ref().take_while(|(line, _)| *line != MAPS_TITLE) {
            let malformed = DumpError::Malformed(number);
            if let Some(addresses) = line.strip_prefix('@') {
                let addresses = addresses.split_whitespace().enumerate();
                let calls = addresses.map(|(at, a)| Some(hex(a)?.saturating_sub((at > 0).into())));
                let calls = calls.collect::<Option<_>>().filter(|_| pending.is_none());
                pending = Some(calls.ok_or(malformed)?);
            } else if let Some(counts) = line.strip_prefix("t*:") {
                let (objects, bytes) = live_counts(counts).ok_or(malformed)?;
                // Before the first stack, the line is a summary.
                if let Some(addresses) = pending.take().filter(|_| objects > 0) {
                    within(dump.stacks.len() + 1, MAX_ENTRIES, "samples")?;
                    dump.stacks.push(Stack { addresses, objects, bytes });
                }
            } else if !line.starts_with(['t', 'f']) {
                // Those are one thread's share, and fragmentation.
                return Err(malformed);
            }
        }
        if pending.is_some() {
            return Err(DumpError::Truncated);
        }
        let mut mappings = Vec::new();
        for (line, mapping) in lines.filter_map(|(line, _)| Some((line, Mapping::of_code(line)?))) {
            dump.layout = Some(xxh3_64_with_seed(line.as_bytes(), dump.layout.unwrap_or(0)));
            mappings.push(mapping);
        }
        dump.mappings = mappings.into_iter().collect();
        Ok(dump)
    }

    /// A running program with sampling on always holds some sampled memory.
    pub fn is_empty(&self) -> bool {
        self.stacks.is_empty()
    }

    /// Equal for two dumps in which an address means the same code. It covers each binary's place
    /// and inode.
    pub fn layout(&self) -> Option<u64> {
        self.layout
    }

    /// Those that need a name.
    pub fn addresses(&self) -> BTreeSet<u64> {
        self.stacks.iter().flat_map(|stack| &stack.addresses).copied().collect()
    }

    /// How many objects each sampled one stands for: one of `n` bytes is sampled with the
    /// probability `1 - exp(-n / sample_bytes)`.
    fn scale(&self, stack: &Stack) -> f64 {
        let size = stack.bytes as f64 / stack.objects as f64;
        let chance = 1.0 - (-size / self.sample_bytes as f64).exp();
        if chance > 0.0 { 1.0 / chance } else { 1.0 }
    }

    /// Estimates the live memory. `frames_at` gives what [`frames`] made of an address's symbol.
    pub fn profile<'a>(
        &self,
        frames_at: impl Fn(u64) -> &'a [Frame],
    ) -> Result<Profile, ProfileError> {
        let mut measures = Endpoint::Heap.measures(Part::Direct);
        measures[1].period = i64::try_from(self.sample_bytes).unwrap_or(0);
        let mut builder = ProfileBuilder::new(measures, Duration::ZERO)?;
        // Per address, its frames outside the allocator, and whether it enters the allocator.
        let mut places: HashMap<u64, (Vec<FrameId>, bool)> = HashMap::default();
        for address in self.addresses() {
            let named = frames_at(address);
            let unnamed = named.is_empty().then(|| self.mappings.frame(address));
            let entry = named.iter().position(|frame| is_allocator(frame.name()));
            let own = named[..entry.unwrap_or(named.len())].iter().cloned().chain(unnamed);
            let ids = own.map(|frame| builder.add_frame(frame)).collect::<Result<Vec<_>, _>>()?;
            places.insert(address, (ids, entry.is_some()));
        }
        let (mut sums, mut path) = ([0f64; 2], Vec::new());
        for stack in &self.stacks {
            path.clear();
            for (ids, enters_allocator) in stack.addresses.iter().rev().map(|at| &places[at]) {
                path.extend(ids);
                if *enters_allocator || path.len() > MAX_DEPTH {
                    break;
                }
            }
            // Fractions carry over from stack to stack, so that totals are jeprof's to the byte.
            let (scale, before) = (self.scale(stack), sums);
            sums[0] += stack.objects as f64 * scale;
            sums[1] += stack.bytes as f64 * scale;
            if sums.iter().any(|sum| *sum >= i64::MAX as f64) {
                return Err(ProfileError::Overflow("heap".to_owned()));
            }
            let values = [0, 1].map(|at| sums[at] as i64 - before[at] as i64);
            builder.add_sample(&path, NO_LABELS, &values)?;
        }
        builder.finish()
    }
}

/// Reads `2: 8192 [0: 0]`.
fn live_counts(text: &str) -> Option<(u64, u64)> {
    let (objects, bytes) = text.split_once('[')?.0.split_once(':')?;
    Some((objects.trim().parse().ok()?, bytes.trim().parse().ok()?))
}

#[cfg(test)]
mod tests;
