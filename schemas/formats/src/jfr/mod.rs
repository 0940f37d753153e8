//! Java Flight Recorder files, as the JDK and async-profiler write them.
//!
//! The parser is our own, since the `jfrs` crate allocates whatever length a file claims.

mod chunk;
mod contexts;
mod cursor;
mod events;
mod header;
mod metadata;
mod settings;
mod symbols;
mod tally;

#[cfg(test)]
mod tests;

use std::time::Duration;

use flamelake_model::UnixNanos;
use flamelake_model::limits::{MAX_INFLATED_BYTES, within};
use flamelake_model::profile::ProfileError;
use foldhash::HashSet;

use self::chunk::Chunk;
use self::contexts::Contexts;
use self::events::Recording;
use self::header::Header;
use crate::common::format::{Format, Input};
use crate::{Decoded, FileError, Hints, JfrError};

/// How every recording starts.
pub const MAGIC: &[u8] = b"FLR\0";
/// The root of a stack that the JVM cut at its depth limit.
pub const CALLERS_CUT: &str = "[callers cut]";

const START_OF_1971: i64 = 365 * 24 * 3600 * 1_000_000_000;

impl From<ProfileError> for JfrError {
    fn from(error: ProfileError) -> Self {
        match error {
            ProfileError::Limit(limit) => Self::Limit(limit),
            ProfileError::Overflow(name) => Self::Overflow(name),
            ProfileError::Inconsistent(cause) => Self::Damaged(cause),
        }
    }
}

pub(crate) struct Jfr;

impl Format for Jfr {
    fn recognises(&self, input: &Input<'_>) -> bool {
        input.bytes.starts_with(MAGIC)
    }

    fn decode(&self, input: &Input<'_>, hints: &Hints) -> Result<Decoded, FileError> {
        Ok(decode(input.bytes, None, hints)?)
    }
}

/// `contexts` is the `labels` part that Pyroscope's Java SDK sends. Both are already unzipped.
///
/// The hints apply only to execution samples whose period the recording does not give.
pub fn decode(bytes: &[u8], contexts: Option<&[u8]>, hints: &Hints) -> Result<Decoded, JfrError> {
    if !bytes.starts_with(MAGIC) {
        return Err(JfrError::NotJfr);
    }
    within(bytes.len(), MAX_INFLATED_BYTES, "bytes once unzipped")?;
    let contexts = Contexts::decode(contexts.unwrap_or_default())?;
    let mut recording = Recording::new(&contexts, hints);
    let (mut start, mut duration) = (i64::MAX, Duration::ZERO);
    let mut seen = HashSet::default();
    let mut rest = bytes;
    while !rest.is_empty() {
        let header = Header::read(rest)?;
        let bytes = rest.split_off(..header.size).ok_or(JfrError::Truncated)?;
        // Dumps of one recording share chunks, and people join dumps with `cat`.
        if seen.insert(header) {
            recording.add(&Chunk::read(header, bytes)?)?;
            start = start.min(header.start_nanos);
            // A gap between chunks is not profiled time.
            duration = duration.saturating_add(header.duration);
        }
    }
    if duration.as_nanos() > i64::MAX as u128 {
        return Err(JfrError::Damaged("it lasts for centuries"));
    }
    let left_out = Vec::from_iter(recording.left_out).join(", ");
    Ok(Decoded {
        notes: Vec::from_iter(
            (!left_out.is_empty()).then(|| format!("These events are not read: {left_out}.")),
        ),
        profile: recording.tally.finish(duration)?,
        start: (start >= START_OF_1971).then_some(UnixNanos(start)),
        binary: recording.program,
    })
}
