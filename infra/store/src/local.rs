//! Writes to a local folder that survive a power cut.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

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

/// `false` if the path is taken. The file appears whole or not at all.
pub fn create_file(path: &Path, bytes: &[u8]) -> io::Result<bool> {
    // A deletion removes the folders that it empties, perhaps just after they were made.
    let vanished = |attempt: &io::Result<bool>| {
        attempt.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)
    };
    let mut attempts = (0..3).map(|_| try_create_file(path, bytes));
    attempts.find(|attempt| !vanished(attempt)).unwrap_or_else(|| try_create_file(path, bytes))
}

fn try_create_file(path: &Path, bytes: &[u8]) -> io::Result<bool> {
    create_folders(path.parent().unwrap_or(path))?;
    // object_store hides names that end in `#` and digits.
    let draft =
        path.with_added_extension(format!("draft#{}", uuid::Uuid::new_v4().as_u64_pair().1));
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
