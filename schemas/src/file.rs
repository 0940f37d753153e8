//! From the bytes that someone pushed or saved to a record.

use std::borrow::Cow;
use std::io::{ErrorKind, Read};

use flate2::read::MultiGzDecoder;

use crate::labels::LabelError;
use crate::limits::{LimitError, MAX_CLOCK_LEAD, MAX_FILE_BYTES, MAX_INFLATED_BYTES, within};
use crate::pprof::{self, Decoded, Hints, PprofError};
use crate::record::{Header, Original};
use crate::{Labels, Origin, ProfileId, Record, Source, UnixNanos};

/// The service of a profile that names neither a service nor a binary.
pub const UNKNOWN_SERVICE: &str = "unknown";

const GZIP: [u8; 2] = [0x1f, 0x8b];

/// Why a file is refused. Each reads well after the file's name.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FileError {
    #[error("it is empty")]
    Empty,
    #[error("it is truncated: its gzip stream ends early")]
    Truncated,
    #[error("its gzip stream is damaged: {0}")]
    Gzip(String),
    #[error("it is not a pprof profile but {0}")]
    Foreign(&'static str),
    #[error(transparent)]
    Pprof(#[from] PprofError),
    #[error("it is {0}")]
    Limit(#[from] LimitError),
    #[error(transparent)]
    Labels(#[from] LabelError),
    #[error("it is dated {0}, more than a day ahead; mend the sender's clock, or give a time")]
    Future(UnixNanos),
    #[error("it is dated {0}, which is before any profile was taken")]
    Ancient(UnixNanos),
}

/// Tells the format by content, never by name.
pub fn decode(bytes: &[u8], hints: &Hints) -> Result<Decoded, FileError> {
    within(bytes.len(), MAX_FILE_BYTES, "bytes")?;
    // Twice, since people and HTTP clients zip files that are zipped already.
    let once = inflate(bytes)?;
    let plain = inflate(&once)?;
    if plain.is_empty() {
        return Err(FileError::Empty);
    }
    // Tried first: protobuf has no signature, and may start like anything else.
    pprof::decode(&plain, hints)
        .map_err(|e| foreign_format(&plain).map_or(e.into(), FileError::Foreign))
}

/// `pb.gz` or `pb`, for a pprof file.
pub fn pprof_extension(bytes: &[u8]) -> &'static str {
    if bytes.starts_with(&GZIP) { "pb.gz" } else { "pb" }
}

fn inflate(bytes: &[u8]) -> Result<Cow<'_, [u8]>, FileError> {
    if !bytes.starts_with(&GZIP) {
        return Ok(Cow::Borrowed(bytes));
    }
    let mut plain = Vec::with_capacity(bytes.len() * 3);
    let mut reader = MultiGzDecoder::new(bytes).take(MAX_INFLATED_BYTES as u64 + 1);
    reader.read_to_end(&mut plain).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => FileError::Truncated,
        _ => FileError::Gzip(error.to_string()),
    })?;
    within(plain.len(), MAX_INFLATED_BYTES, "bytes once unzipped")?;
    Ok(Cow::Owned(plain))
}

fn foreign_format(bytes: &[u8]) -> Option<&'static str> {
    const SIGNATURES: [(&[u8], &str); 10] = [
        (b"FLR\0", "a Java Flight Recorder file"),
        (b"PK\x03\x04", "a zip archive; unpack it first"),
        (b"PERFILE2", "a perf.data file"),
        (b"\x7fELF", "an executable"),
        (b"\x89PNG", "a PNG image"),
        (b"%PDF", "a PDF document"),
        (b"PAR1", "a Parquet file"),
        (b"go 1.", "a Go execution trace"),
        (b"heap_v2/", "a jemalloc heap dump"),
        (b"\xff\xfe", "UTF-16 text; PowerShell's > makes that of a download, so use curl -o"),
    ];
    if let Some((_, format)) = SIGNATURES.iter().find(|(start, _)| bytes.starts_with(start)) {
        return Some(format);
    }
    let head = &bytes[..bytes.len().min(1024)];
    if head.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()) {
        return None;
    }
    let head = String::from_utf8_lossy(head).to_lowercase();
    let head = head.trim_start_matches('\u{feff}').trim_start();
    Some(match head.chars().next() {
        Some('<') if head.contains("<html") => "an HTML page",
        Some('<') if head.contains("svg") => {
            "an SVG image; TiKV sends one unless asked with Content-Type: application/protobuf"
        }
        Some('{' | '[') => "JSON",
        _ if ["goroutine ", "heap profile:", "--- mutex", "--- contention"]
            .iter()
            .any(|start| head.starts_with(start)) =>
        {
            "Go's text form of one; fetch it without ?debug="
        }
        _ => "text",
    })
}

/// What the sender says about a file.
#[derive(Debug, Clone)]
pub struct Submission {
    pub source: Source,
    /// With `service` and `instance`, if given.
    pub labels: Labels,
    /// Names the instance when no label does.
    pub peer: String,
    /// Overrides the time in the file.
    pub time: Option<UnixNanos>,
    pub hints: Hints,
}

impl Submission {
    pub fn to_record(&self, bytes: &[u8], now: UnixNanos) -> Result<Record, FileError> {
        let Decoded { profile, start, binary } = decode(bytes, &self.hints)?;
        let start = self.time.or(start);
        match start {
            Some(start) if start > now + MAX_CLOCK_LEAD => return Err(FileError::Future(start)),
            Some(start) if start.0 < 0 => return Err(FileError::Ancient(start)),
            _ => {}
        }
        let service = binary.as_deref().unwrap_or(UNKNOWN_SERVICE);
        let origin = Origin::from_labels(self.labels.clone(), service, &self.peer)?;
        let id = ProfileId::of_content(&origin, start, &profile);
        let header = Header {
            time_substituted: start.is_none(),
            ..Header::new(id, origin, start.unwrap_or(now), self.source)
        };
        let original = (self.source == Source::Import)
            .then(|| Original { name: self.hints.file_name.clone(), bytes: bytes.to_vec() });
        Ok(Record { header, profile, originals: original.into_iter().collect() })
    }
}
