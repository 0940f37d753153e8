//! A tar, plain or compressed. It has no index, so its files are all read before any is used.

use std::io::{self, Read};

use flamelake_model::limits::{MAX_FILE_BYTES, MIN_ARCHIVE_ALLOWANCE, within};

use super::files::Allowance;
use crate::{FileError, gzip};

/// Of the files that are held at once. A file that is too large to be a profile is passed over.
const MAX_HELD_BYTES: usize = MIN_ARCHIVE_ALLOWANCE;
const MAX_PATH_BYTES: usize = 4096;

pub struct Member {
    pub name: String,
    pub content: Result<Vec<u8>, FileError>,
    /// In Unix seconds.
    pub modified: Option<u32>,
}

pub fn is_tar(bytes: &[u8]) -> bool {
    matches!(gzip::start_of(bytes, 263).get(257..), Some(b"ustar\0" | b"ustar "))
}

/// Charges what is read, also of the files that are passed over.
struct Charged<'a, R>(R, &'a Allowance);

impl<R: Read> Read for Charged<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.charge(count).map(|()| count).map_err(io::Error::other)
    }
}

pub fn read(plain: impl Read, allowance: &Allowance) -> Result<Vec<Member>, FileError> {
    let damaged = |error: io::Error| {
        FileError::Zip(format!("it is truncated, damaged or too large ({error})"))
    };
    let (mut archive, mut members, mut held) =
        (tar::Archive::new(Charged(plain, allowance)), Vec::new(), 0);
    // Raw, since the library would read a long name whole, whatever its size.
    let mut long_name = None;
    for entry in archive.entries().map_err(damaged)?.raw(true) {
        let mut entry = entry.map_err(damaged)?;
        let (kind, size) =
            (entry.header().entry_type(), usize::try_from(entry.size()).unwrap_or(usize::MAX));
        allowance.count(1)?;
        let mut content = within(size, MAX_FILE_BYTES, "bytes").map(|()| Vec::new());
        if let Ok(bytes) = &mut content {
            held += size;
            within(
                held,
                MAX_HELD_BYTES,
                "bytes of files in a tar; unpack it and import the folder",
            )?;
            if entry.read_to_end(bytes).map_err(damaged)? < size {
                return Err(damaged(io::ErrorKind::UnexpectedEof.into()));
            }
        }
        if kind.is_gnu_longname() {
            long_name = content.ok();
        } else if kind.is_pax_local_extensions() {
            let bytes = content.unwrap_or_default();
            let path = tar::PaxExtensions::new(&bytes)
                .flatten()
                .find(|field| field.key_bytes() == b"path");
            long_name = path.map(|field| field.value_bytes().to_vec());
        } else {
            let path = long_name.take().unwrap_or_else(|| entry.path_bytes().into_owned());
            if kind.is_file() {
                let name = String::from_utf8_lossy(&path[..path.len().min(MAX_PATH_BYTES)]);
                members.push(Member {
                    name: name.trim_end_matches('\0').trim_start_matches("./").to_owned(),
                    content: content.map_err(FileError::from),
                    modified: entry
                        .header()
                        .mtime()
                        .ok()
                        .and_then(|seconds| seconds.try_into().ok()),
                });
            }
        }
    }
    // The checksum of the compression comes after the tar's end.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(damaged)?;
    Ok(members)
}
