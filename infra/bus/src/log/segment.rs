//! The log's files: `<partition>/<offset of the first byte>.log`.
//!
//! A frame is a little-endian `u32` length, a `u64` hash of that length and the frame's offset, and
//! the payload. The payload carries its own checksum.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use flamelake_model::checkpoint::{Offset, Partition};
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub const HEADER_BYTES: usize = 12;
/// Past this size the writer starts a new segment, so that the old one can be freed.
pub const FULL_BYTES: i64 = 4 << 20;

pub fn partition_folder(log: &Path, partition: Partition) -> PathBuf {
    log.join(partition.to_string())
}

pub fn path(partition: &Path, base: Offset) -> PathBuf {
    partition.join(format!("{:020}.log", base.0))
}

/// The entries named by a number and `suffix`, in order.
fn numbered<T: FromStr + Ord>(folder: &Path, suffix: &str) -> io::Result<Vec<T>> {
    let mut numbers = Vec::new();
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(numbers),
        entries => entries?,
    };
    for entry in entries {
        let name = entry?.file_name();
        numbers.extend(name.to_str().and_then(|name| name.strip_suffix(suffix)?.parse().ok()));
    }
    numbers.sort();
    Ok(numbers)
}

pub fn partitions(log: &Path) -> io::Result<Vec<Partition>> {
    numbered(log, "")
}

pub fn bases(partition: &Path) -> io::Result<Vec<Offset>> {
    Ok(numbered(partition, ".log")?.into_iter().map(Offset).collect())
}

pub fn extent(partition: &Path) -> io::Result<Range<Offset>> {
    loop {
        let bases = bases(partition)?;
        let (Some(first), Some(last)) = (bases.first(), bases.last()) else {
            return Ok(Offset(0)..Offset(0));
        };
        match fs::metadata(path(partition, *last)) {
            // It has been followed by another one, and freed.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            file => return Ok(*first..Offset(last.0 + file?.len() as i64)),
        }
    }
}

pub fn header(offset: Offset, length: u32) -> [u8; HEADER_BYTES] {
    let mut header = [0; HEADER_BYTES];
    header[..4].copy_from_slice(&length.to_le_bytes());
    let hash = xxh3_64_with_seed(&length.to_le_bytes(), offset.0 as u64);
    header[4..].copy_from_slice(&hash.to_le_bytes());
    header
}

/// The payload's length, if `bytes` start with the header of a frame at `offset`.
fn payload_length(bytes: &[u8], offset: Offset) -> Option<u32> {
    let length = u32::from_le_bytes(*bytes.first_chunk()?);
    bytes.starts_with(&header(offset, length)).then_some(length)
}

/// The payload at `offset` and the offset after it, or `None` while it is not whole.
///
/// Damaged bytes, up to the next sound header, come back as a payload: the ingester sets aside what
/// it cannot decode, so nothing vanishes in silence.
pub fn read(file: &File, base: Offset, offset: Offset) -> io::Result<Option<(Vec<u8>, Offset)>> {
    let position = (offset.0 - base.0) as u64;
    let available = file.metadata()?.len().saturating_sub(position) as usize;
    let bytes = |skip: usize, length: usize| {
        let mut bytes = vec![0; length];
        file.read_exact_at(&mut bytes, position + skip as u64).map(|()| bytes)
    };
    let after = |length: usize| Offset(offset.0 + length as i64);
    if available < HEADER_BYTES {
        return Ok(None);
    }
    match payload_length(&bytes(0, HEADER_BYTES)?, offset).map(|length| length as usize) {
        Some(length) if HEADER_BYTES + length > available => Ok(None),
        Some(length) => Ok(Some((bytes(HEADER_BYTES, length)?, after(HEADER_BYTES + length)))),
        None => {
            let mut rest = bytes(0, available)?;
            let sound = |at: &usize| payload_length(&rest[*at..], after(*at)).is_some();
            let end = (1..available).find(sound).unwrap_or(available);
            rest.truncate(end);
            Ok(Some((rest, after(end))))
        }
    }
}
