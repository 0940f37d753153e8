//! The CPU profile, which is words of the profiled machine: a header, then each stack with its count, then a
//! memory map as text.

use flamelake_model::limits::{MAX_ENTRIES, within};
use flamelake_model::measure::{CPU, NANOSECONDS};

use super::{Dump, mappings};
use crate::common::columns;
use crate::{FileError, Hints};

struct Words<'a> {
    rest: &'a [u8],
    size: usize,
    is_big_endian: bool,
}

impl Iterator for Words<'_> {
    type Item = u64;

    fn next(&mut self) -> Option<u64> {
        let (bytes, join) = (self.rest.split_off(..self.size)?, |word: u64, byte: &u8| {
            word << 8 | u64::from(*byte)
        });
        Some(if self.is_big_endian {
            bytes.iter().fold(0, join)
        } else {
            bytes.iter().rev().fold(0, join)
        })
    }
}

/// The words after the header, whether the program is Java's, and the period in microseconds.
fn open(bytes: &[u8]) -> Option<(Words<'_>, bool, u64)> {
    [(8, false), (4, false), (8, true), (4, true)].into_iter().find_map(|(size, is_big_endian)| {
        let mut words = Words { rest: bytes, size, is_big_endian };
        match Vec::from_iter(words.by_ref().take(5))[..] {
            [0, 3, language @ (0 | 1), period @ (1..), 0] => Some((words, language == 1, period)),
            _ => None,
        }
    })
}

pub fn is_profile(bytes: &[u8]) -> bool {
    open(bytes).is_some()
}

/// `is_raw` for what `pprof --raw` writes. That has no end mark, and loses the period. It even writes a
/// heap profile's bytes in this form, so its values say nothing of what they measure.
pub(super) fn read<'a>(
    bytes: &[u8],
    is_raw: bool,
    hints: &'a Hints,
) -> Result<Dump<'a>, FileError> {
    let Some((mut words, false, period)) = open(bytes) else { return Err(super::records::OF_JAVA) };
    let is_bare = is_raw && period == 1;
    let period =
        if is_bare { 1 } else { i64::try_from(period.saturating_mul(1000)).unwrap_or(i64::MAX) };
    let cut = || {
        FileError::Incomplete(
            "its CPU profile has no end; the program must exit, or call ProfilerStop".to_owned(),
        )
    };
    let mut samples = Vec::new();
    while !(is_bare && words.rest.is_empty()) {
        let (count, depth) = words.next().zip(words.next()).ok_or_else(cut)?;
        let mut addresses = Vec::from_iter(words.by_ref().take(depth as usize));
        if (addresses.len() as u64) < depth {
            return Err(cut());
        }
        match addresses[..] {
            [0] if count == 0 => break,
            // Both the signal and the unwinder gave the leaf.
            [leaf, next, ..] if leaf == next => _ = addresses.remove(1),
            _ => {}
        }
        let value = i64::try_from(count).ok().and_then(|count| count.checked_mul(period));
        samples.push((addresses, vec![value.unwrap_or(i64::MIN)]));
        within(samples.len(), MAX_ENTRIES, "samples")?;
    }
    Ok(Dump {
        columns: vec![if is_bare { columns::bare_column(hints)? } else { (CPU, NANOSECONDS) }],
        period: if is_bare { (0, "") } else { (period, NANOSECONDS) },
        samples,
        has_exact_leaves: true,
        mappings: mappings(&String::from_utf8_lossy(words.rest)),
    })
}
