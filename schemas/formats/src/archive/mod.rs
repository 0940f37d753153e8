//! A zip of profiles, read one entry at a time. Nothing is unpacked to a path, so names are only text.

mod folder;

use std::collections::{BTreeMap, btree_map};
use std::io::{Read, Seek, SeekFrom};

use flamelake_model::UnixNanos;
use flamelake_model::frame::base_name;
use flamelake_model::limits::{
    LimitError, MAX_ARCHIVE_BYTES, MAX_ARCHIVE_ENTRIES, MAX_ARCHIVE_RATIO, MAX_FILE_BYTES,
    MAX_INFLATED_BYTES, MIN_ARCHIVE_ALLOWANCE, within,
};
use folder::Folder;
use zip::result::ZipError;
use zip::{CompressionMethod, ExtraField, ZipArchive};

use crate::{Defaults, FileError, gzip};

/// An earlier date is a placeholder, as reproducible builds write.
const START_OF_2001: u32 = 978_307_200;

/// The first four bytes are enough.
pub fn is_zip(bytes: &[u8]) -> bool {
    bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"PK\x05\x06")
}

/// Whether a download is known to hold this file beside its profiles.
pub fn is_companion(name: &str) -> bool {
    [folder::README, folder::CONFIG, folder::VERSION].contains(&base_name(name))
}

/// What an operating system leaves in folders and archives.
pub fn is_noise(path: &str) -> bool {
    let name = base_name(path);
    path.split(['/', '\\']).any(|part| part == "__MACOSX")
        || name.starts_with("._")
        || [".DS_Store", "Thumbs.db", "desktop.ini"].contains(&name)
}

#[derive(Debug, Clone)]
pub struct Entry {
    /// With its folders.
    pub name: String,
    pub content: Result<Vec<u8>, FileError>,
    pub defaults: Defaults,
}

/// Yields the files of a zip, folder by folder. One that fails does not stop the others, unless the
/// archive as a whole unzips to too much.
pub struct Reader<R> {
    files: Files<R>,
    name: String,
    folders: btree_map::IntoIter<String, Folder>,
    entries: btree_map::IntoIter<String, usize>,
    defaults: Defaults,
    is_ours: bool,
}

impl<R: Read + Seek> Reader<R> {
    /// `name` is the archive's own, or empty.
    pub fn new(mut reader: R, name: &str) -> Result<Self, FileError> {
        let size = reader.seek(SeekFrom::End(0)).map_err(|e| FileError::Zip(e.to_string()))?;
        if size > MAX_ARCHIVE_BYTES {
            let limit = (MAX_ARCHIVE_BYTES >> 30) as usize;
            return Err(LimitError { what: "GiB in a zip", limit }.into());
        }
        let zip = ZipArchive::new(reader)
            .map_err(|error| FileError::Zip(format!("it is truncated or damaged ({error})")))?;
        within(zip.len(), MAX_ARCHIVE_ENTRIES, "entries in a zip")?;
        let mut folders: BTreeMap<String, Folder> = BTreeMap::new();
        for (index, path) in (0..zip.len()).filter_map(|at| Some((at, zip.name_for_index(at)?))) {
            let (folder, name) = path.split_at(path.len() - base_name(path).len());
            if !name.is_empty() && !is_noise(path) {
                folders.entry(folder.to_owned()).or_default().0.insert(name.to_owned(), index);
            }
        }
        let allowance =
            (size as usize).saturating_mul(MAX_ARCHIVE_RATIO).max(MIN_ARCHIVE_ALLOWANCE);
        let mut files = Files { zip, allowance, spent: 0 };
        Ok(Self {
            is_ours: folders.get("").is_some_and(|top| top.is_ours(&mut files)),
            files,
            name: base_name(name).to_owned(),
            folders: folders.into_iter(),
            entries: Default::default(),
            defaults: Defaults::default(),
        })
    }
}

impl<R: Read + Seek> Iterator for Reader<R> {
    type Item = Entry;

    fn next(&mut self) -> Option<Entry> {
        let index = loop {
            if let Some((_, index)) = self.entries.next() {
                break index;
            }
            let (path, mut folder) = self.folders.next()?;
            self.defaults = match self.is_ours {
                true => folder::of_our_download(&path),
                false => folder.survey(&mut self.files, &self.name),
            };
            self.entries = folder.0.into_iter();
        };
        let name = self.files.zip.name_for_index(index).unwrap_or_default().to_owned();
        let content = self.files.read(index);
        if self.files.spent > self.files.allowance {
            (self.folders, self.entries) = Default::default();
        }
        let time = self.defaults.time.or_else(|| self.files.modified(index));
        Some(Entry { name, content, defaults: Defaults { time, ..self.defaults.clone() } })
    }
}

struct Files<R> {
    zip: ZipArchive<R>,
    allowance: usize,
    /// Bytes unzipped so far, also by the gzip within entries.
    spent: usize,
}

impl<R: Read + Seek> Files<R> {
    fn read(&mut self, index: usize) -> Result<Vec<u8>, FileError> {
        self.charge(0)?;
        let mut bytes = Vec::new();
        let unzipped = self.unzip(index, &mut bytes);
        self.charge(bytes.len())?;
        unzipped?;
        within(bytes.len(), MAX_FILE_BYTES, "bytes")?;
        if is_zip(&bytes) {
            return Err(FileError::Zip("it is a zip within a zip; unpack the outer one".into()));
        }
        // Decoding undoes two layers of gzip, and has that work even with a damaged stream.
        let (mut once, mut twice) = (Vec::new(), Vec::new());
        let _ = gzip::gunzip(&bytes, MAX_INFLATED_BYTES, &mut once)
            .and_then(|_| gzip::gunzip(&once, MAX_INFLATED_BYTES, &mut twice));
        self.charge(once.len() + twice.len())?;
        Ok(bytes)
    }

    /// Trusts no size that the archive declares.
    fn unzip(&mut self, index: usize, bytes: &mut Vec<u8>) -> Result<(), FileError> {
        let failed = |error: ZipError| FileError::Zip(error.to_string());
        let raw = self.zip.by_index_raw(index).map_err(failed)?;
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
        let mut entry = self.zip.by_index(index).map_err(failed)?.take(MAX_FILE_BYTES as u64 + 1);
        entry.read_to_end(bytes).map(drop).map_err(|error| FileError::Zip(error.to_string()))
    }

    fn charge(&mut self, bytes: usize) -> Result<(), LimitError> {
        self.spent = self.spent.saturating_add(bytes);
        within(self.spent, self.allowance, "bytes from this zip, whose other entries are not read")
    }

    /// Only from the field that is in UTC. An entry's plain date is in an unknown zone.
    fn modified(&mut self, index: usize) -> Option<UnixNanos> {
        let entry = self.zip.by_index_raw(index).ok()?;
        let seconds = entry.extra_data_fields().find_map(|field| match field {
            ExtraField::ExtendedTimestamp(times) => times.mod_time(),
            _ => None,
        });
        seconds.filter(|at| *at >= START_OF_2001).map(|at| UnixNanos::from_seconds(at.into()))
    }
}

#[cfg(test)]
mod tests;
