pub mod clients;
pub mod cluster;
mod dice;
pub mod kafka;
pub mod lake;
pub mod ledger;
pub mod native;
pub mod process;
pub mod releases;
pub mod s3;
pub mod served;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

pub use dice::Dice;
use flamelake_model::UnixNanos;

/// Generous, since it is only ever reached when something is wrong.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(200));
    }
}

/// Tests that profile real work take turns, so that they do not starve each other's programs.
pub fn cpu_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

pub fn now() -> UnixNanos {
    SystemTime::now().into()
}

pub fn source_path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

/// For what is fetched or built once and kept between runs.
pub fn cache_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

/// Every file under a folder, relative to it.
pub fn files_under(folder: &Path) -> Vec<String> {
    let mut files = Vec::new();
    let entries = match std::fs::read_dir(folder) {
        // A running server deletes folders too.
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return files,
        entries => entries.unwrap(),
    };
    for entry in entries.map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        match entry.path().is_dir() {
            true => {
                files.extend(files_under(&entry.path()).iter().map(|file| format!("{name}/{file}")))
            }
            false => files.push(name),
        }
    }
    files.sort();
    files
}

/// Unpacks a zip archive into a folder of its own.
pub fn unzip(archive: &[u8]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    zip::ZipArchive::new(std::io::Cursor::new(archive)).unwrap().extract(&folder).unwrap();
    folder
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, expected: &str) {
    assert!(text.as_ref().contains(expected), "{expected:?} is not in:\n{}", text.as_ref());
}

/// Over whatever is there, as `cp -r` does.
pub fn copy_folder(from: &Path, to: &Path) {
    for file in files_under(from) {
        std::fs::create_dir_all(to.join(&file).parent().unwrap()).unwrap();
        std::fs::copy(from.join(&file), to.join(&file)).unwrap();
    }
}

pub fn copy_of(fixture: &str) -> tempfile::TempDir {
    let copy = tempfile::tempdir().unwrap();
    copy_folder(&source_path(&format!("fixtures/{fixture}")), copy.path());
    copy
}

/// Folded text that takes about `kilobytes` once stored, and twice that with its original.
pub fn bulky_text(root: &str, kilobytes: usize) -> String {
    let mut dice = Dice(root.bytes().fold(0, |seed, byte| seed * 31 % (1 << 50) + u64::from(byte)));
    let mut line = || {
        let name: String = (0..120).map(|_| format!("{:016x}", dice.below(u64::MAX))).collect();
        format!("{root};{name} 1\n")
    };
    (0..kilobytes).map(|_| line()).collect()
}
