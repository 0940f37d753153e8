//! The fixed start of a chunk.

use std::time::Duration;

use super::MAGIC;
use crate::JfrError;

pub const HEADER_BYTES: usize = 68;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Header {
    pub size: usize,
    pub metadata_at: usize,
    pub start_nanos: i64,
    pub duration: Duration,
    start_ticks: i64,
    pub ticks_a_second: i64,
}

impl Header {
    pub fn read(bytes: &[u8]) -> Result<Self, JfrError> {
        if !MAGIC.starts_with(&bytes[..bytes.len().min(MAGIC.len())]) {
            return Err(JfrError::Damaged("a chunk is followed by something else"));
        }
        let bytes = bytes.first_chunk::<HEADER_BYTES>().ok_or(JfrError::Truncated)?;
        let version = u16::from_be_bytes([bytes[4], bytes[5]]);
        if version != 2 {
            return Err(JfrError::Version(version));
        }
        let words = bytes[8..].as_chunks().0;
        let [size, pools_at, metadata_at, start_nanos, duration, start_ticks, ticks_a_second] =
            std::array::from_fn(|at| i64::from_be_bytes(words[at]));
        if pools_at == 0 || metadata_at == 0 {
            return Err(JfrError::Unfinished);
        }
        if bytes[HEADER_BYTES - 1] & 1 == 0 {
            return Err(JfrError::Damaged("its integers are not compressed, as every JVM's are"));
        }
        if !(HEADER_BYTES as i64..size).contains(&metadata_at) || duration < 0 || ticks_a_second < 1
        {
            return Err(JfrError::Damaged("a chunk's header is impossible"));
        }
        Ok(Self {
            size: usize::try_from(size).map_err(|_| JfrError::Truncated)?,
            metadata_at: metadata_at as usize,
            start_nanos,
            duration: Duration::from_nanos(duration as u64),
            start_ticks,
            ticks_a_second,
        })
    }
}
