//! The files of one upload, in a temporary folder.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use flamelake_http::{ApiError, BODY_TIMEOUT, ErrorCode};
use flamelake_model::frame::base_name;
use flamelake_symbols::elf::MAGIC;
use flamelake_symbols::{MAX_UPLOAD_BYTES, MAX_UPLOAD_FILES, SymbolError};
use futures::{Stream, StreamExt};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::sync::SemaphorePermit;

const MAX_NAME_CHARS: usize = 128;

pub(super) struct Spool<'a> {
    folder: TempDir,
    /// The files are called by their positions here.
    pub names: Vec<String>,
    bytes: u64,
    _turn: SemaphorePermit<'a>,
}

pub(super) fn plain_name(name: &str) -> String {
    base_name(name).chars().filter(|letter| !letter.is_control()).take(MAX_NAME_CHARS).collect()
}

pub(super) fn file_path(folder: &Path, position: usize) -> PathBuf {
    folder.join(position.to_string())
}

pub(super) fn check_size(bytes: u64) -> Result<(), ApiError> {
    let message = || format!("it is too large: the limit is {} GiB", MAX_UPLOAD_BYTES >> 30);
    if bytes <= MAX_UPLOAD_BYTES {
        Ok(())
    } else {
        Err(ApiError::new(ErrorCode::TooLarge, message()))
    }
}

fn unwritable(error: std::io::Error) -> ApiError {
    ApiError::new(ErrorCode::Unavailable, format!("cannot write a temporary file: {error}"))
}

impl<'a> Spool<'a> {
    pub fn new(turn: SemaphorePermit<'a>) -> Result<Self, ApiError> {
        let folder = tempfile::Builder::new().prefix("flamelake-symbols-").tempdir();
        Ok(Self { folder: folder.map_err(unwritable)?, names: Vec::new(), bytes: 0, _turn: turn })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Refuses what is no ELF file by its first bytes.
    pub async fn add(
        &mut self,
        name: &str,
        chunks: impl Stream<Item = Result<Bytes, impl Display>>,
    ) -> Result<PathBuf, ApiError> {
        if self.names.len() == MAX_UPLOAD_FILES {
            let message = format!("an upload has at most {MAX_UPLOAD_FILES} files");
            return Err(ApiError::new(ErrorCode::TooLarge, message));
        }
        let (path, name) = (file_path(self.folder(), self.names.len()), plain_name(name));
        let mut file = tokio::fs::File::create(&path).await.map_err(unwritable)?;
        let (mut chunks, mut start) = (std::pin::pin!(chunks), Vec::new());
        let stalled = |_| ApiError::new(ErrorCode::Unavailable, "the file stopped arriving");
        while let Some(chunk) =
            tokio::time::timeout(BODY_TIMEOUT, chunks.next()).await.map_err(stalled)?
        {
            let chunk = chunk.map_err(ApiError::invalid)?;
            start.extend(chunk.iter().take(MAGIC.len() - start.len()));
            if !MAGIC.starts_with(&start) {
                return Err(ApiError::invalid(format!("{name}: {}", SymbolError::NotElf)));
            }
            self.bytes += chunk.len() as u64;
            check_size(self.bytes)?;
            file.write_all(&chunk).await.map_err(unwritable)?;
        }
        file.flush().await.map_err(unwritable)?;
        self.names.push(name);
        Ok(path)
    }
}
