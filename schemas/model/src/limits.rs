//! The limits on one profile. `docs/limits.md` states them for users.

use std::time::Duration;

const MIB: usize = 1 << 20;

/// A file or HTTP body, as sent.
pub const MAX_FILE_BYTES: usize = 64 * MIB;
/// A file once unzipped, and all its names and labels once written out.
pub const MAX_INFLATED_BYTES: usize = 256 * MIB;
/// An encoded bus record. It stays under a Kafka broker's default request limit of 100 MiB.
pub const MAX_RECORD_BYTES: usize = 96 * MIB;
/// Each of samples, frames, strings and any other table of a profile.
pub const MAX_ENTRIES: usize = 4_000_000;
/// The depths of all stacks, added up.
pub const MAX_STACK_FRAMES: usize = 64_000_000;
/// A deeper stack is cut, marked and keeps its weight.
pub const MAX_DEPTH: usize = 4096;
pub const MAX_MEASURES: usize = 32;
/// Labels on an instance.
pub const MAX_LABELS: usize = 64;
/// A label's name, and a profile type's name or unit.
pub const MAX_NAME_BYTES: usize = 256;
/// The value of a label on an instance.
pub const MAX_LABEL_VALUE_BYTES: usize = 2048;
/// A zip archive, as sent.
pub const MAX_ARCHIVE_BYTES: u64 = 4 << 30;
/// Enough for the largest download, whose 100,000 profiles can have two files each.
pub const MAX_ARCHIVE_ENTRIES: usize = 250_000;
/// All entries of an archive may unzip to this many times its size,
pub const MAX_ARCHIVE_RATIO: usize = 100;
/// or to this size if that is more.
pub const MIN_ARCHIVE_ALLOWANCE: usize = 512 * MIB;
/// Of one agent.
pub const MAX_TARGETS: usize = 10_000;
/// How far ahead of the receiver's clock a profile may be dated.
pub const MAX_CLOCK_LEAD: Duration = Duration::from_secs(24 * 3600);

/// Input that is past a limit. Sending it again cannot help.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("too large: the limit is {limit} {what}")]
pub struct LimitError {
    pub what: &'static str,
    pub limit: usize,
}

pub fn within(size: usize, limit: usize, what: &'static str) -> Result<(), LimitError> {
    if size <= limit { Ok(()) } else { Err(LimitError { what, limit }) }
}
