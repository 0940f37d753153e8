//! Writes to a local folder that survive a power cut.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::time::Duration;

const RESERVE_BYTES: usize = 256 << 10;
/// object_store hides names that end in `#` and digits.
const DRAFT: &str = "draft#";

fn sync_parent(path: &Path) -> io::Result<()> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    File::open(parent.unwrap_or(Path::new(".")))?.sync_all()
}

pub fn create_folders(folder: &Path) -> io::Result<()> {
    let is_missing = |path: &&Path| !path.as_os_str().is_empty() && !path.is_dir();
    let missing: Vec<&Path> = folder.ancestors().take_while(is_missing).collect();
    fs::create_dir_all(folder)?;
    missing.into_iter().try_for_each(sync_parent)
}

/// `false` if the path is taken. The file appears whole or not at all. Only a commit may take the
/// last of the disk, and then the file at `reserve` makes way for it.
pub fn create_file(path: &Path, bytes: &[u8], reserve: &Path, is_commit: bool) -> io::Result<bool> {
    let room = if is_commit { Ok(()) } else { check_room(reserve, bytes.len()) };
    let created = room.and_then(|()| create_in_folders(path, bytes));
    match created {
        Err(_) if path.exists() => sync_parent(path).map(|()| false),
        Err(error) if is_commit && is_full(&error) && fs::remove_file(reserve).is_ok() => {
            tracing::warn!("the disk is full, and the store has given up its reserve");
            create_in_folders(path, bytes)
        }
        done => done,
    }
}

pub fn check_room(reserve: &Path, bytes: usize) -> io::Result<()> {
    if free_bytes(reserve).is_some_and(|free| free <= (bytes + RESERVE_BYTES) as u64) {
        let reason = "the disk is full, but for the room that commits need";
        return Err(io::Error::new(ErrorKind::StorageFull, reason));
    }
    Ok(())
}

/// On the disk of this file's folder. Some file systems do not say.
fn free_bytes(file: &Path) -> Option<u64> {
    let disk = rustix::fs::statvfs(file.parent()?).ok().filter(|disk| disk.f_blocks > 0)?;
    Some(disk.f_bavail.saturating_mul(disk.f_frsize))
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

pub fn keep_reserve(path: &Path) {
    if !path.exists() && free_bytes(path) > Some(4 * RESERVE_BYTES as u64) {
        // Not zeros, which some file systems store as nothing.
        let noise = (0..RESERVE_BYTES / 8)
            .flat_map(|at| xxhash_rust::xxh3::xxh3_64(&at.to_le_bytes()).to_le_bytes());
        let _ = fs::write(path, Vec::from_iter(noise));
    }
}

/// A writer that was only paused finds its draft gone, and writes it again.
pub fn delete_drafts(folder: &Path, older_than: Duration) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            delete_drafts(&entry.path(), older_than);
        } else if entry.file_name().to_string_lossy().contains(DRAFT) && age() > Some(older_than) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

fn create_in_folders(path: &Path, bytes: &[u8]) -> io::Result<bool> {
    // A deletion removes the folders that it empties, perhaps just after they were made.
    let vanished = |attempt: &io::Result<bool>| {
        attempt.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)
    };
    let mut attempts = (0..3).map(|_| try_create_file(path, bytes));
    attempts.find(|attempt| !vanished(attempt)).unwrap_or_else(|| try_create_file(path, bytes))
}

fn try_create_file(path: &Path, bytes: &[u8]) -> io::Result<bool> {
    create_folders(path.parent().unwrap_or(path))?;
    let draft =
        path.with_added_extension(format!("{DRAFT}{}", uuid::Uuid::new_v4().as_u64_pair().1));
    let linked = File::create(&draft).and_then(|mut file| {
        file.write_all(bytes)?;
        // Before the link, or a power cut could leave an empty commit under a valid name.
        file.sync_all()?;
        fs::hard_link(&draft, path)
    });
    let _ = fs::remove_file(&draft);
    match linked {
        Ok(()) => sync_parent(path).map(|()| true),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        Err(error) => Err(error),
    }
}
