//! Reads the files that were named: from folders, archives and standard input.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use flamelake_formats::archive::{self, Entry, is_archive, is_companion, is_noise};
use flamelake_formats::{Defaults, FileError, pprof};
use flamelake_model::limits::{MAX_ARCHIVE_BYTES, MAX_FILE_BYTES};
use flamelake_sampler::{FoundBinary, PERF_DATA_MAGIC, PerfData, read_perf_data};
use flamelake_symbols::companions::open_plain;

pub struct Found {
    pub path: PathBuf,
    /// What the names beside it say.
    defaults: Defaults,
}

/// A file, or a recording that has been made into one.
pub struct Prepared {
    pub entry: Entry,
    pub notes: Vec<String>,
    /// Those that name its frames.
    pub binaries: Vec<FoundBinary>,
}

type Entries = Box<dyn Iterator<Item = Entry> + Send>;

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Folders give their files in order, without hidden ones and the notes that come with downloads.
/// What cannot be listed stays, to be refused.
pub fn find(paths: Vec<PathBuf>) -> Vec<Found> {
    let defaults = Defaults::among(paths.iter().map(|path| name_of(path)));
    let expand = |path: PathBuf| match children(&path) {
        children if children.is_empty() => vec![Found { path, defaults: defaults.clone() }],
        children => find(children),
    };
    paths.into_iter().flat_map(expand).collect()
}

fn children(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).and_then(|entries| entries.collect::<Result<Vec<_>, _>>());
    let paths: BTreeSet<PathBuf> =
        entries.unwrap_or_default().iter().map(|entry| entry.path()).collect();
    let is_wanted = |path: &PathBuf| {
        let name = name_of(path);
        // Links to folders are not followed, since they can loop.
        let is_link_to_folder = path.is_symlink() && path.is_dir();
        !(name.starts_with('.')
            || is_noise(name)
            || is_link_to_folder
            || (is_companion(name) && path.is_file()))
    };
    paths.into_iter().filter(is_wanted).collect()
}

impl Found {
    /// `perf.data` is unwound here, beside its binaries. Only the stacks go on, without the copies of
    /// the program's memory that the file holds.
    pub fn prepared(&self) -> Box<dyn Iterator<Item = Prepared> + Send> {
        let mut start = [0; PERF_DATA_MAGIC.len()];
        let is_perf_data =
            open_plain(&self.path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
                && start == PERF_DATA_MAGIC;
        if !is_perf_data {
            return Box::new(self.entries().map(|entry| Prepared {
                entry,
                notes: Vec::new(),
                binaries: Vec::new(),
            }));
        }
        let (name, mut defaults) = (self.path.display().to_string(), self.defaults.clone());
        let prepared = match read_perf_data(&self.path) {
            Ok(PerfData { recording, start, program, notes }) => {
                defaults.service = defaults.service.or(program);
                let content = Ok(pprof::encode(&recording.profile, start, &[]));
                Prepared {
                    entry: Entry { name: format!("{name}.pb.gz"), content, defaults },
                    notes,
                    binaries: recording.binaries,
                }
            }
            Err(error) => {
                let entry =
                    Entry { name, content: Err(FileError::Unusable(error.to_string())), defaults };
                Prepared { entry, notes: Vec::new(), binaries: Vec::new() }
            }
        };
        Box::new([prepared].into_iter())
    }

    /// The file itself, or those in it if it is an archive. Each is named by its whole path.
    pub fn entries(&self) -> Entries {
        let name = self.path.display().to_string();
        let unreadable = |error| FileError::Unusable(format!("it cannot be read: {error}"));
        let entries =
            self.open(&name).unwrap_or_else(|error| self.whole(&name, Err(unreadable(error))));
        Box::new(entries.flat_map(Entry::split))
    }

    fn whole(&self, name: &str, content: Result<Vec<u8>, FileError>) -> Entries {
        Box::new(
            [Entry { name: name.to_owned(), content, defaults: self.defaults.clone() }].into_iter(),
        )
    }

    fn open(&self, name: &str) -> io::Result<Entries> {
        if self.path.is_dir() {
            return Ok(self
                .whole(name, Err(FileError::Unusable("it is a folder without profiles".into()))));
        }
        let mut source: Box<dyn Read> =
            if name == "-" { Box::new(io::stdin()) } else { Box::new(File::open(&self.path)?) };
        let mut bytes = Vec::new();
        // A byte too many, so that the limit is seen to be passed.
        source.by_ref().take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        if !is_archive(&bytes) {
            return Ok(self.whole(name, Ok(bytes)));
        }
        // A zip is read from its end, which a pipe does not allow.
        let file = if name != "-" && self.path.is_file() {
            File::open(&self.path)?
        } else {
            let mut copy = tempfile::tempfile()?;
            io::copy(&mut bytes.as_slice().chain(source).take(MAX_ARCHIVE_BYTES + 1), &mut copy)?;
            copy.rewind().map(|()| copy)?
        };
        let mut entries = match archive::Reader::new(io::BufReader::new(file), name) {
            Ok(entries) => entries.filter(|entry| !is_companion(&entry.name)).peekable(),
            Err(error) => return Ok(self.whole(name, Err(error))),
        };
        if entries.peek().is_none() {
            return Ok(self.whole(
                name,
                Err(FileError::Unusable("it is an archive without profiles".into())),
            ));
        }
        let name = name.to_owned();
        Ok(Box::new(
            entries.map(move |entry| Entry { name: format!("{name}/{}", entry.name), ..entry }),
        ))
    }
}
