//! A zip or a tar of profiles, read one entry at a time. Nothing is unpacked to a path, so names are only text.

mod files;
mod folder;
mod tarball;

use std::collections::{BTreeMap, btree_map};
use std::io::Cursor;

use files::Files;
pub use files::ReadSeek;
use flamelake_model::frame::base_name;
use folder::Folder;

use crate::{Defaults, FileError, file};

/// A support bundle holds an archive for each node, and that may hold a download.
const MAX_NESTING: usize = 3;

/// The first 256 KiB are enough.
pub fn is_archive(bytes: &[u8]) -> bool {
    files::is_zip(bytes) || tarball::is_tar(bytes)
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

impl Entry {
    /// Itself, or an entry for each profile if it holds several.
    pub fn split(self) -> Vec<Self> {
        let parts = self.content.as_ref().map(|bytes| file::parts(bytes, &self.defaults));
        let of_part = |part: file::Part| Self {
            name: format!("{} ({})", self.name, part.name),
            content: Ok(part.text.into_bytes()),
            defaults: part.defaults,
        };
        match parts {
            Ok(Ok(parts)) if !parts.is_empty() => parts.into_iter().map(of_part).collect(),
            Ok(Err(error)) => vec![Self { content: Err(error), ..self }],
            _ => vec![self],
        }
    }
}

/// Yields the files of an archive, folder by folder. One that fails does not stop the others, unless the
/// archive as a whole unpacks to too much.
pub struct Reader {
    files: Files,
    name: String,
    folders: btree_map::IntoIter<String, Folder>,
    entries: btree_map::IntoIter<String, usize>,
    defaults: Defaults,
    is_ours: bool,
    nesting: usize,
    /// An archive in this one that is being read, with its path.
    inner: Option<(String, Box<Self>)>,
}

impl Reader {
    /// `name` is the archive's own, or empty.
    pub fn new(source: impl ReadSeek, name: &str) -> Result<Self, FileError> {
        Ok(Self::of(Files::open(Box::new(source), None)?, name, 1))
    }

    fn of(mut files: Files, name: &str, nesting: usize) -> Self {
        let mut folders: BTreeMap<String, Folder> = BTreeMap::new();
        for (index, path) in (0..files.count()).map(|at| (at, files.name(at))) {
            let (folder, name) = path.split_at(path.len() - base_name(path).len());
            if !name.is_empty() && !is_noise(path) {
                folders.entry(folder.to_owned()).or_default().0.insert(name.to_owned(), index);
            }
        }
        Self {
            is_ours: folders.get("").is_some_and(|top| top.is_ours(&mut files)),
            files,
            name: base_name(name).to_owned(),
            folders: folders.into_iter(),
            entries: Default::default(),
            defaults: Defaults::default(),
            nesting,
            inner: None,
        }
    }

    fn next_own(&mut self) -> Option<Entry> {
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
        let (name, content) = (self.files.name(index).to_owned(), self.files.read(index));
        if self.files.is_spent() {
            (self.folders, self.entries) = Default::default();
        }
        let time = self.defaults.time.or_else(|| self.files.modified(index));
        Some(Entry { name, content, defaults: Defaults { time, ..self.defaults.clone() } })
    }

    fn open_inner(&self, bytes: Vec<u8>, name: &str) -> Result<Self, FileError> {
        if self.nesting == MAX_NESTING {
            return Err(FileError::Zip(format!(
                "archives nest more than {MAX_NESTING} deep; unpack the outer one"
            )));
        }
        Ok(Self::of(
            Files::open(Box::new(Cursor::new(bytes)), Some(&self.files))?,
            name,
            self.nesting + 1,
        ))
    }
}

impl Iterator for Reader {
    type Item = Entry;

    fn next(&mut self) -> Option<Entry> {
        loop {
            if let Some((path, inner)) = &mut self.inner
                && let Some(entry) = inner.next()
            {
                return Some(Entry { name: format!("{path}/{}", entry.name), ..entry });
            }
            self.inner = None;
            match self.next_own()? {
                Entry { name, content: Ok(bytes), defaults } if is_archive(&bytes) => {
                    match self.open_inner(bytes, &name) {
                        Ok(inner) => self.inner = Some((name, Box::new(inner))),
                        Err(error) => return Some(Entry { name, content: Err(error), defaults }),
                    }
                }
                entry => return Some(entry),
            }
        }
    }
}

#[cfg(test)]
mod tests;
