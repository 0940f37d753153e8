//! Samples any process with Linux's perf_event, and reads `perf.data`.
//!
//! The kernel copies a thread's registers and the top of its stack, and they are unwound here. So a
//! target needs no frame pointers, and gets no signal. Frames are addresses with a build id, which
//! the store names. Only the kernel's and a JIT's are named here, since nobody else can.
//!
//! Invariant: the copies hold a program's secrets, and nothing of them leaves this crate.

mod binaries;
mod host;
mod jit;
mod kernel;
#[cfg(target_os = "linux")]
mod live;
#[cfg(not(target_os = "linux"))]
#[path = "unsupported.rs"]
mod live;
mod perf_data;
mod registers;
mod tally;
mod tracker;
mod unwinding;

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use flamelake_model::Profile;
pub use host::{FoundBinary, running_binaries};
pub use live::{Sampler, record_command};
pub use perf_data::{PERF_DATA_MAGIC, PerfData, read_perf_data};

#[derive(Debug, thiserror::Error)]
pub enum SamplerError {
    /// It may start later.
    #[error("no process {0}")]
    NoProcess(String),
    /// The message says what to grant, or to mend.
    #[error("{0}")]
    Refused(String),
}

/// Which processes are one target. Their children are part of it too.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Processes {
    /// By the file name of the program, or the name that the process has given itself.
    Named(String),
    Pid(i32),
    /// A path within the cgroup file system.
    Cgroup(PathBuf),
}

impl FromStr for Processes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text.trim(), text.trim().parse::<i64>()) {
            ("", _) => Err("give a program's name, a process id, or a cgroup's path".to_owned()),
            (_, Ok(pid @ 1..0x8000_0000)) => Ok(Self::Pid(pid as i32)),
            (_, Ok(_)) => Err(format!("{text} is no process id")),
            (path, _) if path.starts_with('/') => Ok(Self::Cgroup(path.into())),
            (name, _) if name.contains('/') => {
                Err("give a program's name without its folder; a cgroup's path starts with /"
                    .to_owned())
            }
            (name, _) => Ok(Self::Named(name.to_owned())),
        }
    }
}

impl fmt::Display for Processes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => name.fmt(f),
            Self::Pid(pid) => pid.fmt(f),
            Self::Cgroup(path) => path.display().fmt(f),
        }
    }
}

pub struct Recording {
    pub profile: Profile,
    pub counts: Counts,
    /// Those that its frames are in.
    pub binaries: Vec<FoundBinary>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Counts {
    pub samples: u64,
    /// Of those, the ones that do not reach their thread's root.
    pub cut: u64,
    /// The kernel had no room for these.
    pub lost: u64,
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { samples, cut, lost } = self;
        write!(f, "{samples} samples, {cut} with a cut stack, and {lost} lost")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_a_name_a_number_or_a_path() {
        assert_eq!(" 42 ".parse(), Ok(Processes::Pid(42)));
        assert_eq!("7z".parse(), Ok(Processes::Named("7z".into())));
        assert_eq!("/a.slice".parse(), Ok(Processes::Cgroup("/a.slice".into())));
        // To the kernel, 0 is the caller and -1 is everyone.
        for text in ["", "0", "-1", "4294967295", "bin/nginx"] {
            assert!(text.parse::<Processes>().is_err(), "{text}");
        }
    }
}
