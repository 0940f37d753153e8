//! The entries of a zip or a tar, by position, within the limits on what they unpack to.

use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use flamelake_model::UnixNanos;
use flamelake_model::limits::{
    LimitError, MAX_ARCHIVE_BYTES, MAX_ARCHIVE_ENTRIES, MAX_ARCHIVE_RATIO, MAX_FILE_BYTES,
    MAX_INFLATED_BYTES, MIN_ARCHIVE_ALLOWANCE, within,
};
use zip::result::ZipError;
use zip::{CompressionMethod, ExtraField, ZipArchive};

use super::tarball::{self, Member};
use crate::{FileError, gzip};

/// An earlier date is a placeholder, as reproducible builds write.
const START_OF_2001: u32 = 978_307_200;

pub trait ReadSeek: Read + Seek + Send + 'static {}

impl<T: Read + Seek + Send + 'static> ReadSeek for T {}

type Zip = ZipArchive<Box<dyn ReadSeek>>;

enum Entries {
    Zip(Zip),
    Tar(Vec<Member>),
}

/// What an archive may unpack to, with the archives and the compressed files in it.
#[derive(Clone)]
pub struct Allowance {
    pub bytes: usize,
    spent: Arc<AtomicUsize>,
    entries: Arc<AtomicUsize>,
}

impl Allowance {
    pub fn charge(&self, bytes: usize) -> Result<(), LimitError> {
        let spent = self.spent.fetch_add(bytes, Ordering::Relaxed).saturating_add(bytes);
        within(spent, self.bytes, "bytes from this archive, whose other entries are not read")
    }

    pub fn count(&self, entries: usize) -> Result<(), LimitError> {
        let all = self.entries.fetch_add(entries, Ordering::Relaxed) + entries;
        within(all, MAX_ARCHIVE_ENTRIES, "entries in an archive")
    }
}

pub struct Files {
    entries: Entries,
    pub allowance: Allowance,
}

pub fn is_zip(bytes: &[u8]) -> bool {
    bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"PK\x05\x06")
}

impl Files {
    pub fn open(mut source: Box<dyn ReadSeek>, outer: Option<&Self>) -> Result<Self, FileError> {
        let unreadable = |error: io::Error| FileError::Zip(error.to_string());
        let (size, mut start) = (source.seek(SeekFrom::End(0)).map_err(unreadable)?, Vec::new());
        if size > MAX_ARCHIVE_BYTES {
            let limit = (MAX_ARCHIVE_BYTES >> 30) as usize;
            return Err(LimitError { what: "GiB in an archive", limit }.into());
        }
        source
            .rewind()
            .and_then(|()| source.by_ref().take(256 << 10).read_to_end(&mut start))
            .map_err(unreadable)?;
        source.rewind().map_err(unreadable)?;
        let allowance = outer.map(|outer| outer.allowance.clone()).unwrap_or_else(|| Allowance {
            bytes: (size as usize).saturating_mul(MAX_ARCHIVE_RATIO).max(MIN_ARCHIVE_ALLOWANCE),
            spent: Arc::default(),
            entries: Arc::default(),
        });
        let entries = if tarball::is_tar(&start) {
            Entries::Tar(tarball::read(
                gzip::stream(&start, source).map_err(unreadable)?,
                &allowance,
            )?)
        } else {
            let zip = ZipArchive::new(source)
                .map_err(|error| FileError::Zip(format!("it is truncated or damaged ({error})")))?;
            allowance.count(zip.len())?;
            Entries::Zip(zip)
        };
        Ok(Self { entries, allowance })
    }

    pub fn count(&self) -> usize {
        match &self.entries {
            Entries::Zip(zip) => zip.len(),
            Entries::Tar(members) => members.len(),
        }
    }

    pub fn name(&self, index: usize) -> &str {
        match &self.entries {
            Entries::Zip(zip) => zip.name_for_index(index).unwrap_or_default(),
            Entries::Tar(members) => &members[index].name,
        }
    }

    pub fn is_spent(&self) -> bool {
        self.allowance.charge(0).is_err()
    }

    pub fn read(&mut self, index: usize) -> Result<Vec<u8>, FileError> {
        self.allowance.charge(0)?;
        let bytes = match &mut self.entries {
            Entries::Tar(members) => members[index].content.clone()?,
            Entries::Zip(zip) => {
                let mut bytes = Vec::new();
                let unzipped = unzip(zip, index, &mut bytes);
                self.allowance.charge(bytes.len())?;
                unzipped.map(|()| bytes)?
            }
        };
        within(bytes.len(), MAX_FILE_BYTES, "bytes")?;
        // Decoding undoes two layers of compression, and has that work even with a damaged stream.
        if !tarball::is_tar(&bytes) {
            let (mut once, mut twice) = (Vec::new(), Vec::new());
            let _ = gzip::unpack(&bytes, MAX_INFLATED_BYTES, &mut once)
                .and_then(|_| gzip::unpack(&once, MAX_INFLATED_BYTES, &mut twice));
            self.allowance.charge(once.len() + twice.len())?;
        }
        Ok(bytes)
    }

    /// Of a zip, only from the field that is in UTC. An entry's plain date is in an unknown zone.
    pub fn modified(&mut self, index: usize) -> Option<UnixNanos> {
        let seconds = match &mut self.entries {
            Entries::Tar(members) => members[index].modified,
            Entries::Zip(zip) => {
                zip.by_index_raw(index).ok()?.extra_data_fields().find_map(|field| match field {
                    ExtraField::ExtendedTimestamp(times) => times.mod_time(),
                    _ => None,
                })
            }
        };
        seconds.filter(|at| *at >= START_OF_2001).map(|at| UnixNanos::from_seconds(at.into()))
    }
}

/// Trusts no size that the archive declares.
fn unzip(zip: &mut Zip, index: usize, bytes: &mut Vec<u8>) -> Result<(), FileError> {
    let failed = |error: ZipError| FileError::Zip(error.to_string());
    let raw = zip.by_index_raw(index).map_err(failed)?;
    let known = [CompressionMethod::STORE, CompressionMethod::DEFLATE];
    let refusal = if raw.encrypted() {
        Some("it is encrypted; unpack the zip with its password")
    } else if raw.is_symlink() {
        Some("it is a symbolic link")
    } else {
        (!known.contains(&raw.compression())).then_some("its compression is not deflate")
    };
    drop(raw);
    if let Some(reason) = refusal {
        return Err(FileError::Zip(reason.to_owned()));
    }
    let mut entry = zip.by_index(index).map_err(failed)?.take(MAX_FILE_BYTES as u64 + 1);
    entry.read_to_end(bytes).map(drop).map_err(|error| FileError::Zip(error.to_string()))
}
