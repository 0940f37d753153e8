//! Finds the processes of a target, and puts events on each exactly once.
//!
//! A new thread or child inherits the events of whoever starts it, and so needs none of its own.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::events::Events;
use super::{accounting, permission};
use crate::host::{self, Pid};
use crate::{Processes, SamplerError};

const CGROUPS: &str = "/sys/fs/cgroup";
/// The kernel cuts a process's name here.
const NAME_BYTES: usize = 15;

#[derive(Debug, Clone, PartialEq, Eq)]
struct Process {
    name: String,
    state: char,
    parent: Pid,
    /// In clock ticks since the boot.
    started: u64,
    /// The CPU time of the children that it has collected, in clock ticks.
    of_children: u64,
}

impl Process {
    fn parse(stat: &str) -> Option<Self> {
        // The name may hold brackets and spaces.
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
        let fields = Vec::from_iter(rest.split_whitespace());
        let number = |at: usize| fields.get(at)?.parse::<u64>().ok();
        let (state, parent) = (fields.first()?.chars().next()?, number(1)? as Pid);
        // A process whose first thread has ended is shown as a zombie too.
        let is_gone = "ZX".contains(state) && number(17)? <= 1;
        let of_children = number(13)? + number(14)?;
        (!is_gone).then_some(Self {
            name: name.to_owned(),
            state,
            parent,
            started: number(19)?,
            of_children,
        })
    }

    fn read(pid: Pid) -> Option<Self> {
        Self::parse(&host::read_text(format!("/proc/{pid}/stat")))
    }
}

pub(super) fn is_running(pid: Pid, thread: Pid) -> bool {
    Process::parse(&host::read_text(format!("/proc/{pid}/task/{thread}/stat")))
        .is_none_or(|own| own.state == 'R')
}

fn is_named(pid: Pid, process: &Process, name: &str) -> bool {
    if process.name == name {
        return true;
    }
    let program = fs::read_link(format!("/proc/{pid}/exe")).ok();
    match program.as_deref().and_then(Path::file_name) {
        Some(file) => file.to_string_lossy().trim_end_matches(" (deleted)") == name,
        // Another user's. It is refused later, with the reason.
        None => process.name.len() == NAME_BYTES && name.starts_with(&process.name),
    }
}

/// As `/proc/PID/cgroup` shows it, or with the file system's own folder before it.
fn cgroup_folder(path: &Path) -> Option<PathBuf> {
    let within = path.strip_prefix("/").unwrap_or(path);
    let roots =
        ["", "unified", "perf_event"].map(|part| Path::new(CGROUPS).join(part).join(within));
    roots.into_iter().chain([path.to_owned()]).find(|folder| folder.join("cgroup.procs").is_file())
}

fn cgroup_members(folder: &Path, members: &mut HashSet<Pid>) {
    members.extend(
        host::read_text(folder.join("cgroup.procs"))
            .lines()
            .filter_map(|id| id.parse::<Pid>().ok()),
    );
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            cgroup_members(&entry.path(), members);
        }
    }
}

pub(super) struct Family {
    wanted: Processes,
    /// Whether a cgroup gets events of its own, and not its threads.
    watches_cgroups: bool,
    /// The inode of the cgroup that has them. A restart makes another.
    cgroup: Option<u64>,
    /// The processes that have events, each with its start.
    members: HashMap<Pid, u64>,
    /// Of the process with the wanted id, so that a later one with that id is left alone.
    first_start: Option<u64>,
    /// How often each process has been looked at. A new one may be about to run another program.
    looks: HashMap<Pid, u8>,
}

impl Family {
    pub fn new(wanted: Processes, watches_cgroups: bool) -> Self {
        let first_start = if let Processes::Pid(pid) = wanted {
            Process::read(pid).map(|own| own.started)
        } else {
            None
        };
        Self {
            wanted,
            watches_cgroups,
            cgroup: None,
            members: HashMap::default(),
            first_start,
            looks: HashMap::default(),
        }
    }

    /// Its events have been closed.
    pub fn forget(&mut self) {
        (self.cgroup, self.members) = Default::default();
    }

    /// Of these processes, those that are wanted by themselves.
    fn roots(&self, among: &HashMap<Pid, Process>) -> HashSet<Pid> {
        let mut in_cgroup = HashSet::default();
        if let Processes::Cgroup(path) = &self.wanted {
            cgroup_folder(path).iter().for_each(|folder| cgroup_members(folder, &mut in_cgroup));
        }
        let is_root = |(pid, process): &(&Pid, &Process)| match &self.wanted {
            Processes::Named(name) => is_named(**pid, process, name),
            Processes::Pid(wanted) => *pid == wanted && Some(process.started) == self.first_start,
            Processes::Cgroup(_) => in_cgroup.contains(*pid),
        };
        among.iter().filter(is_root).map(|(pid, _)| *pid).collect()
    }

    fn no_process(&self) -> SamplerError {
        SamplerError::NoProcess(match &self.wanted {
            Processes::Named(name) => format!("is named {name}"),
            Processes::Pid(pid) => format!("has the id {pid}"),
            Processes::Cgroup(path) if path.is_file() => format!(
                "is in {}, which is a file; give a program by its name alone",
                path.display()
            ),
            Processes::Cgroup(path) => format!("is in the cgroup {}", path.display()),
        })
    }

    pub fn absence(&self) -> Option<SamplerError> {
        self.roots(&read_all(host::ids_in("/proc"))).is_empty().then(|| self.no_process())
    }

    /// Before a recording.
    pub fn gather(&mut self, events: &mut [&mut Events]) -> Result<(), SamplerError> {
        if let Processes::Cgroup(path) = &self.wanted
            && self.watches_cgroups
        {
            let mut members = HashSet::default();
            cgroup_folder(path).iter().for_each(|folder| cgroup_members(folder, &mut members));
            if let Some(pid) = members.iter().find(|pid| !permission::may_inspect(**pid)) {
                return Err(SamplerError::Refused(permission::cannot_inspect(*pid)));
            }
            return if members.is_empty() {
                Err(self.no_process())
            } else {
                self.admit_newcomers(events).map(drop)
            };
        }
        let all = read_all(host::ids_in("/proc"));
        self.members.retain(|pid, started| all.get(pid).is_some_and(|now| now.started == *started));
        self.looks = all.keys().map(|pid| (*pid, 1)).collect();
        let heirs = self.members.keys().copied().collect();
        if !self.admit(&all, &heirs, events)?.is_empty() {
            // Those started meanwhile may have come just before their parents got events.
            let newer = host::ids_in("/proc").into_iter().filter(|pid| !all.contains_key(pid));
            self.admit(&read_all(newer), &heirs, events)?;
        }
        if self.members.is_empty() { Err(self.no_process()) } else { Ok(()) }
    }

    /// During a recording. Returns the CPU time that they have used unseen.
    pub fn admit_newcomers(
        &mut self,
        events: &mut [&mut Events],
    ) -> Result<Duration, SamplerError> {
        match &self.wanted {
            Processes::Pid(_) => return Ok(Duration::ZERO),
            Processes::Cgroup(path) if self.watches_cgroups => {
                let folder = cgroup_folder(path).and_then(|folder| File::open(folder).ok());
                let inode = folder
                    .as_ref()
                    .and_then(|folder| folder.metadata().ok())
                    .map(|found| found.ino());
                if let Some(folder) = folder.filter(|_| inode != self.cgroup) {
                    events.iter_mut().try_for_each(|own| own.attach_to_cgroup(&folder))?;
                    self.cgroup = inode;
                }
                return Ok(Duration::ZERO);
            }
            _ => {}
        }
        let before = std::mem::take(&mut self.looks);
        self.looks = host::ids_in("/proc")
            .into_iter()
            .map(|pid| (pid, before.get(&pid).map_or(1, |looks| looks.saturating_add(1))))
            .collect();
        let new =
            read_all(self.looks.iter().filter(|(_, looks)| **looks <= 2).map(|(pid, _)| *pid));
        let heirs = self.members.keys().copied().collect();
        let admitted = self.admit(&new, &heirs, events)?;
        Ok(admitted
            .into_iter()
            .filter(|pid| !before.contains_key(pid))
            .filter_map(accounting::of_process)
            .sum())
    }

    /// The scheduler's running total. A child's time moves to its parent when that collects it.
    pub fn accounted(&self) -> Option<Duration> {
        if let Processes::Cgroup(path) = &self.wanted {
            let figures = host::read_text(cgroup_folder(path)?.join("cpu.stat"));
            let micros = figures.lines().find_map(|line| line.strip_prefix("usage_usec "))?;
            return micros.parse().ok().map(Duration::from_micros);
        }
        let of_member = |pid: &Pid| {
            Some(
                accounting::of_process(*pid)?
                    + accounting::of_ticks(Process::read(*pid)?.of_children),
            )
        };
        Some(self.members.keys().filter_map(of_member).sum())
    }

    /// Notes who has been born to its members, or has ended.
    pub fn update(&mut self) {
        if !self.members.is_empty() {
            let all = read_all(host::ids_in("/proc"));
            self.members
                .retain(|pid, started| all.get(pid).is_some_and(|now| now.started == *started));
            for (&pid, process) in parents_first(&all) {
                if self.members.contains_key(&process.parent) && pid != std::process::id() as Pid {
                    self.members.insert(pid, process.started);
                }
            }
        }
    }

    /// The children of `heirs` have events already. Returns the processes that got their own.
    fn admit(
        &mut self,
        among: &HashMap<Pid, Process>,
        heirs: &HashSet<Pid>,
        events: &mut [&mut Events],
    ) -> Result<Vec<Pid>, SamplerError> {
        let (roots, mut heirs, mut admitted) = (self.roots(among), heirs.clone(), Vec::new());
        for (&pid, process) in parents_first(among) {
            if self.members.get(&pid) == Some(&process.started) || pid == std::process::id() as Pid
            {
                continue;
            }
            if heirs.contains(&process.parent) {
                heirs.insert(pid);
            } else if roots.contains(&pid) || self.members.contains_key(&process.parent) {
                attach(pid, events)?;
                admitted.push(pid);
            } else {
                continue;
            }
            self.members.insert(pid, process.started);
        }
        Ok(admitted)
    }

    /// Each with its process.
    pub fn threads(&self) -> Vec<(Pid, Pid)> {
        let threads = |pid: &Pid| {
            Vec::from_iter(
                host::ids_in(format!("/proc/{pid}/task")).into_iter().map(|thread| (*pid, thread)),
            )
        };
        self.members.keys().flat_map(threads).collect()
    }
}

fn parents_first(all: &HashMap<Pid, Process>) -> Vec<(&Pid, &Process)> {
    let mut order = Vec::from_iter(all);
    order.sort_by_key(|(pid, process)| (process.started, **pid));
    order
}

fn read_all(pids: impl IntoIterator<Item = Pid>) -> HashMap<Pid, Process> {
    pids.into_iter().filter_map(|pid| Some((pid, Process::read(pid)?))).collect()
}

/// A thread that starts meanwhile may or may not inherit events, so it gets its own. If it has both,
/// its first sample shows that.
fn attach(pid: Pid, events: &mut [&mut Events]) -> Result<(), SamplerError> {
    if !permission::may_inspect(pid) {
        return Err(SamplerError::Refused(permission::cannot_inspect(pid)));
    }
    let mut done = HashSet::default();
    for _ in 0..2 {
        for thread in host::ids_in(format!("/proc/{pid}/task")) {
            if done.insert(thread) {
                events.iter_mut().try_for_each(|own| own.attach_to_thread(thread))?;
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_other_fields() {
        let stat =
            |state| format!("7 (a) Z 9 (b) {state} 3 7 7 0 -1 0 0 0 0 0 0 0 11 4 20 0 1 0 555 0 0");
        let expected = Process {
            name: "a) Z 9 (b".into(),
            state: 'S',
            parent: 3,
            started: 555,
            of_children: 15,
        };
        assert_eq!(
            [stat('S'), stat('Z')].map(|text| Process::parse(&text)),
            [Some(expected), None]
        );
    }
}
