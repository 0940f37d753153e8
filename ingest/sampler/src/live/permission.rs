//! Says what to grant when the kernel refuses an event.

use std::io;

use rustix::io::Errno;

use crate::host::{self, Pid};

const CAP_SYS_PTRACE: u64 = 1 << 19;
const CAP_SYS_ADMIN: u64 = 1 << 21;
const CAP_PERFMON: u64 = 1 << 38;

#[derive(Debug, Clone, Copy)]
pub(super) struct Asked {
    /// `None` for a cgroup.
    pub thread: Option<Pid>,
    pub needs_kernel: bool,
}

#[derive(Debug, Clone, Copy, Default)]
struct Standing {
    paranoid: i32,
    capabilities: u64,
    /// It may read the target's memory map.
    may_inspect: bool,
    has_seccomp: bool,
}

/// The kernel asks the same of whoever reads this as of whoever samples the process.
pub(super) fn may_inspect(pid: Pid) -> bool {
    let refusal = std::fs::File::open(format!("/proc/{pid}/maps")).err();
    refusal.is_none_or(|error| error.kind() != io::ErrorKind::PermissionDenied)
}

pub(super) fn cannot_inspect(pid: Pid) -> String {
    format!(
        "process {pid} belongs to another user, or has more privileges; run as its user, or grant CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"
    )
}

/// No IO.
fn lacking(Asked { thread, needs_kernel }: Asked, standing: Standing) -> String {
    let Standing { paranoid, capabilities, may_inspect, has_seccomp } = standing;
    let (what, most) = match (thread, needs_kernel) {
        (None, _) => ("sampling a cgroup", 0),
        (_, true) => ("off-CPU time", 1),
        (_, false) => ("sampling", 2),
    };
    let has = |wanted: u64| capabilities & wanted != 0;
    match thread {
        _ if paranoid > most && !has(CAP_PERFMON | CAP_SYS_ADMIN) => format!(
            "{what} needs CAP_PERFMON, or kernel.perf_event_paranoid at {most} or less, and it is {paranoid}"
        ),
        // Debian's and Ubuntu's kernels have these higher levels.
        _ if paranoid > 2 && !has(CAP_SYS_ADMIN) => format!(
            "kernel.perf_event_paranoid is {paranoid}, at which {what} needs CAP_SYS_ADMIN; set it to 2"
        ),
        Some(pid) if !may_inspect && !has(CAP_SYS_PTRACE) => cannot_inspect(pid),
        _ if has_seccomp => "a seccomp filter forbids perf_event_open; in a container grant CAP_PERFMON, and under systemd add it to SystemCallFilter".to_owned(),
        _ => "a security module such as SELinux forbids perf_event_open, or this is a user namespace".to_owned(),
    }
}

pub(super) fn explain(error: &io::Error, asked: Asked) -> String {
    match Errno::from_io_error(error) {
        Some(Errno::ACCESS | Errno::PERM) => {
            let capabilities = host::status_field("self", "CapEff").and_then(|bits| u64::from_str_radix(&bits, 16).ok());
            let standing = Standing {
                paranoid: host::read_text("/proc/sys/kernel/perf_event_paranoid").trim().parse().unwrap_or(2),
                capabilities: capabilities.unwrap_or(0),
                may_inspect: asked.thread.is_none_or(may_inspect),
                has_seccomp: host::status_field("self", "Seccomp").is_some_and(|mode| mode != "0"),
            };
            lacking(asked, standing)
        }
        Some(Errno::MFILE | Errno::NFILE) => "it takes an open file for each thread on each core; raise the limit on open files, or sample its cgroup".to_owned(),
        Some(Errno::NOSYS | Errno::NODEV) => "this kernel or sandbox has no perf_event".to_owned(),
        Some(Errno::NOENT | Errno::BADF) if asked.thread.is_none() => "that folder is no cgroup with the perf_event controller".to_owned(),
        _ => format!("perf_event_open failed: {error}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_thing_that_is_lacking_is_named() {
        let (own, cgroup) = (
            Asked { thread: Some(7), needs_kernel: false },
            Asked { thread: None, needs_kernel: false },
        );
        let usual = Standing { paranoid: 2, may_inspect: true, ..Standing::default() };
        for (asked, standing, words) in [
            (own, Standing { paranoid: 3, ..usual }, "at 2 or less, and it is 3"),
            (own, Standing { paranoid: 4, capabilities: CAP_PERFMON, ..usual }, "CAP_SYS_ADMIN"),
            (own, Standing { may_inspect: false, ..usual }, "CAP_SYS_PTRACE"),
            (own, Standing { has_seccomp: true, ..usual }, "seccomp"),
            (cgroup, usual, "a cgroup needs CAP_PERFMON"),
            (Asked { needs_kernel: true, ..own }, usual, "at 1 or less"),
        ] {
            assert!(lacking(asked, standing).contains(words), "{}", lacking(asked, standing));
        }
    }
}
