//! Undoes gzip and zstd, within the limits on size.

use std::borrow::Cow;
use std::io::{self, ErrorKind, Read};

use flamelake_model::limits::{MAX_FILE_BYTES, MAX_INFLATED_BYTES, within};
use flate2::read::MultiGzDecoder;
use memchr::memmem;

use crate::FileError;

pub(crate) const GZIP: [u8; 2] = [0x1f, 0x8b];

const ZSTD: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

/// What `source` holds, without the compression that `start`, its first bytes, shows.
pub(crate) fn stream<'a>(start: &[u8], source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    Ok(if start.starts_with(&GZIP) {
        Box::new(MultiGzDecoder::new(source))
    } else if start.starts_with(&ZSTD) {
        Box::new(zstd::Decoder::new(source)?)
    } else {
        Box::new(source)
    })
}

/// As much as there is of the first `count` bytes, uncompressed.
pub(crate) fn start_of(bytes: &[u8], count: usize) -> Vec<u8> {
    let mut start = Vec::new();
    let _ = stream(bytes, bytes).and_then(|plain| plain.take(count as u64).read_to_end(&mut start));
    start
}

fn without_zstd(bytes: &[u8]) -> Result<Vec<u8>, FileError> {
    let mut plain = Vec::new();
    unpack(bytes, MAX_INFLATED_BYTES, &mut plain)
        .map_err(|error| FileError::Zstd(error.to_string()))?;
    within(plain.len(), MAX_INFLATED_BYTES, "bytes once unzipped")?;
    Ok(plain)
}

/// Inflates twice, since people and HTTP clients zip files that are zipped already.
pub(crate) fn plain_bytes(bytes: &[u8]) -> Result<Cow<'_, [u8]>, FileError> {
    within(bytes.len(), MAX_FILE_BYTES, "bytes")?;
    let once = if bytes.starts_with(&ZSTD) { without_zstd(bytes)?.into() } else { inflate(bytes)? };
    let plain = match once {
        Cow::Owned(once) if once.starts_with(&GZIP) => Cow::Owned(inflate(&once)?.into_owned()),
        plain => plain,
    };
    if plain.is_empty() { Err(FileError::Empty) } else { Ok(plain) }
}

/// Undoes gzip if the bytes start like it, up to [`MAX_INFLATED_BYTES`].
pub fn inflate(bytes: &[u8]) -> Result<Cow<'_, [u8]>, FileError> {
    inflate_within(bytes, MAX_INFLATED_BYTES)
}

pub fn inflate_within(bytes: &[u8], limit: usize) -> Result<Cow<'_, [u8]>, FileError> {
    if !bytes.starts_with(&GZIP) {
        return Ok(Cow::Borrowed(bytes));
    }
    if let Some(plain) = inflate_at_once(bytes, limit) {
        return Ok(Cow::Owned(plain));
    }
    let mut plain = Vec::with_capacity(bytes.len() * 4);
    unpack(bytes, limit, &mut plain).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => FileError::Truncated,
        _ => FileError::Gzip(error.to_string()),
    })?;
    within(plain.len(), limit, "bytes once unzipped")?;
    Ok(Cow::Owned(plain))
}

/// Twice as fast as a stream, for a sound file of one member. Those end with their checksum and size.
fn inflate_at_once(bytes: &[u8], limit: usize) -> Option<Vec<u8>> {
    const MOST_RATIO: usize = 32;
    let (body, ending) = bytes.split_last_chunk::<8>()?;
    let size = u32::from_le_bytes(*ending.last_chunk()?) as usize;
    // libdeflate ignores what follows the first member, which has to fill `plain` and end like this.
    if size == 0
        || size > limit.min(MOST_RATIO * bytes.len())
        || memmem::find(body, ending).is_some()
    {
        return None;
    }
    let mut plain = vec![0; size];
    let written = libdeflater::Decompressor::new().gzip_decompress(bytes, &mut plain).ok()?;
    (written == size && ending.starts_with(&libdeflater::crc32(&plain).to_le_bytes()))
        .then_some(plain)
}

/// Stops one byte past the limit. After an error, `plain` holds what came before it.
/// Bytes that are not compressed give nothing.
pub(crate) fn unpack(bytes: &[u8], limit: usize, plain: &mut Vec<u8>) -> io::Result<usize> {
    if !bytes.starts_with(&GZIP) && !bytes.starts_with(&ZSTD) {
        return Ok(0);
    }
    stream(bytes, bytes)?.take(limit as u64 + 1).read_to_end(plain)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn every_member_of_a_gzip_file_is_read() {
        let member = |text: &str| {
            let mut writer = flate2::write::GzEncoder::new(Vec::new(), Default::default());
            writer.write_all(text.as_bytes()).unwrap();
            writer.finish().unwrap()
        };
        for texts in [&["a 1"][..], &["a 1", "a 1"], &["a 1", "b 2"], &["", "b"], &["a", ""]] {
            let file: Vec<u8> = texts.iter().copied().flat_map(member).collect();
            assert_eq!(*inflate(&file).unwrap(), *texts.concat().as_bytes());
        }
    }
}
