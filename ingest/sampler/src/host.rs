//! What `/proc` says of processes, and the files that they run.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use flamelake_symbols::companions::open_plain;
use foldhash::HashSet;

pub(crate) type Pid = i32;

/// An open program or library. It stays readable when its process ends, or its file is replaced.
pub struct FoundBinary {
    pub file: File,
    /// As its process sees it.
    pub path: PathBuf,
    /// That process's root folder.
    pub root: PathBuf,
}

/// Executable memory.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Mapping {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub file: FileKey,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct FileKey {
    pub path: String,
    pub device: (u32, u32),
    pub inode: u64,
    /// Tells two files apart that had one inode in turn. Zero when unknown.
    pub generation: u64,
    /// Only some recordings give it, and then no inode.
    pub build_id: Option<String>,
}

impl FileKey {
    pub fn is_file(&self) -> bool {
        self.path.starts_with('/')
            && !["//", "/memfd:", "/dev/zero", "/anon_hugepage"]
                .iter()
                .any(|start| self.path.starts_with(start))
    }

    pub fn plain_path(&self) -> &str {
        self.path.trim_end_matches(" (deleted)")
    }
}

/// The numbered entries of a folder of `/proc`.
pub(crate) fn ids_in(folder: impl AsRef<Path>) -> Vec<Pid> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Empty once the process has gone. A name in it may be any bytes.
pub(crate) fn read_text(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// The value of a line of `/proc/PID/status`.
pub(crate) fn status_field(pid: impl std::fmt::Display, name: &str) -> Option<String> {
    let status = read_text(format!("/proc/{pid}/status"));
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    Some(value.trim().to_owned())
}

fn parse_mapping(line: &str) -> Option<Mapping> {
    let mut fields = line.splitn(6, ' ');
    let [range, permissions, offset, device, inode] = [(); 5].map(|()| fields.next());
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    let ((start, end), (major, minor)) = (range?.split_once('-')?, device?.split_once(':')?);
    let file = FileKey {
        path: fields.next().unwrap_or_default().trim_start().to_owned(),
        device: (hex(major)? as u32, hex(minor)? as u32),
        inode: inode?.parse().ok()?,
        ..FileKey::default()
    };
    let mapping = Mapping { addresses: hex(start)?..hex(end)?, offset: hex(offset?)?, file };
    permissions?.contains('x').then_some(mapping)
}

pub(crate) fn mappings(pid: impl std::fmt::Display) -> Vec<Mapping> {
    read_text(format!("/proc/{pid}/maps")).lines().filter_map(parse_mapping).collect()
}

/// Opens the very file that is mapped, in whichever container, or nothing.
pub(crate) fn open_mapped(
    pid: Pid,
    Mapping { addresses, file: key, .. }: &Mapping,
) -> Option<FoundBinary> {
    let (root, path) =
        (PathBuf::from(format!("/proc/{pid}/root")), PathBuf::from(key.plain_path()));
    // The first has even a deleted file, but needs privileges. The last serves once the process has gone.
    let places = [
        format!("/proc/{pid}/map_files/{:x}-{:x}", addresses.start, addresses.end),
        format!("{}{}", root.display(), key.path),
        format!("/proc/{pid}/exe"),
        key.path.clone(),
    ];
    let mut files = places.iter().filter_map(|place| open_plain(Path::new(place)).ok());
    let file = files.find(|file| file.metadata().is_ok_and(|found| found.ino() == key.inode))?;
    Some(FoundBinary { file, path, root })
}

/// Each binary that a visible process runs, once.
pub fn running_binaries() -> impl Iterator<Item = FoundBinary> {
    let mut seen = HashSet::default();
    let all = ids_in("/proc").into_iter();
    let all = all.flat_map(|pid| mappings(pid).into_iter().map(move |mapping| (pid, mapping)));
    all.filter_map(move |(pid, mapping)| {
        let key = (mapping.file.device, mapping.file.inode);
        let is_new = mapping.file.is_file() && !seen.contains(&key);
        is_new.then(|| open_mapped(pid, &mapping))?.inspect(|_| _ = seen.insert(key))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_code_is_kept_of_a_map() {
        let line = "5500-5600 r-xp 00001000 fe:01 77          /opt/my app/bin (deleted)";
        let Mapping { addresses, offset, file } = parse_mapping(line).unwrap();
        assert_eq!((addresses, offset, file.inode), (0x5500..0x5600, 0x1000, 77));
        assert_eq!(file.plain_path(), "/opt/my app/bin");
        assert_eq!(parse_mapping(&line.replace("r-xp", "r--p")), None);
        assert!(!parse_mapping("10-20 rwxp 00000000 00:00 0 ").unwrap().file.is_file());
    }
}
