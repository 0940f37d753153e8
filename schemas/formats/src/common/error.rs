//! Why a file is refused.

use flamelake_model::UnixNanos;
use flamelake_model::labels::LabelError;
use flamelake_model::limits::LimitError;
use flamelake_model::profile::ProfileError;
use flamelake_model::record::AheadOfClock;

/// Why a file is refused. Each reads well after the file's name.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FileError {
    #[error("it is empty")]
    Empty,
    #[error("it is truncated: its gzip stream ends early")]
    Truncated,
    #[error("its gzip stream is damaged: {0}")]
    Gzip(String),
    #[error("its zstd stream is truncated or damaged: {0}")]
    Zstd(String),
    #[error("it is not a pprof profile but {0}")]
    Foreign(&'static str),
    #[error(transparent)]
    Pprof(#[from] PprofError),
    #[error(transparent)]
    Jfr(#[from] JfrError),
    #[error(
        "it is text in no format known here: line {0} is not a folded stack with its value, nor \
         the start of what another profiler writes"
    )]
    UnknownText(usize),
    #[error("line {line} of its {format} {problem}")]
    Line { format: &'static str, line: usize, problem: String },
    #[error("it is truncated: {0}")]
    Incomplete(String),
    /// Well formed, but any number read from it would mislead.
    #[error("{0}")]
    Unusable(String),
    #[error("it cannot be unzipped: {0}")]
    Zip(String),
    #[error("it is {0}")]
    Limit(#[from] LimitError),
    #[error(transparent)]
    Labels(#[from] LabelError),
    #[error(transparent)]
    Future(#[from] AheadOfClock),
    #[error("it is dated {0}, which is before any profile was taken")]
    Ancient(UnixNanos),
}

impl From<ProfileError> for FileError {
    fn from(error: ProfileError) -> Self {
        match error {
            ProfileError::Limit(limit) => Self::Limit(limit),
            other => Self::Unusable(other.to_string()),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PprofError {
    #[error("it is not a pprof profile, nor any format known here")]
    NotPprof,
    #[error("it is truncated: it ends in the middle of a pprof field")]
    Truncated,
    #[error("it is truncated or damaged: it refers to {what} {id}, which it does not hold")]
    Missing { what: &'static str, id: u64 },
    #[error("it holds several profiles end to end; send each on its own")]
    Concatenated,
    #[error("it is a damaged pprof profile: {0}")]
    Damaged(String),
    #[error("it is {0}")]
    Limit(#[from] LimitError),
}

/// Why a recording is refused. Each reads well after the file's name.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum JfrError {
    #[error("it is not a Java Flight Recorder file")]
    NotJfr,
    #[error("it is in version {0} of the JFR format, and only version 2 is read")]
    Version(u16),
    #[error("it is truncated: it ends in the middle of a JFR chunk")]
    Truncated,
    #[error("it is a JFR recording that was never finished; stop or dump the recording first")]
    Unfinished,
    #[error("it is a damaged JFR recording: {0}")]
    Damaged(&'static str),
    #[error("it is a JFR recording without CPU, wall-clock, allocation or lock events")]
    NoProfile,
    #[error("its labels part is damaged: {0}")]
    Contexts(String),
    #[error("its {0} values are too large to add up exactly")]
    Overflow(String),
    #[error("it is {0}")]
    Limit(#[from] LimitError),
}
