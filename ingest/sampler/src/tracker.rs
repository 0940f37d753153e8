//! Follows what each process has mapped, and turns samples into stacks. Records must come in order.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use flamelake_model::BuildId;
use flamelake_model::frame::program_name;
use flamelake_model::profile::UNKNOWN_CALLERS;
use flamelake_model::{Address, Frame, Measure};
use flamelake_symbols::elf::Elf;
use flamelake_symbols::hex;
use flamelake_symbols::symtab::Symtab;
use foldhash::{HashMap, HashSet};
use linux_perf_event_reader::{EventRecord, Mmap2FileId, RawData, SampleRecord};
use object::ReadCache;

use crate::binaries::{Binaries, Binary};
use crate::host::{self, FileKey, FoundBinary, Mapping, Pid};
use crate::kernel::{self, KERNEL, VDSO};
use crate::tally::{Place, Stack, Tally};
use crate::unwinding::{self, Calls, Memory};
use crate::{Counts, Recording, SamplerError, jit};

const UNNAMED_KERNEL: &str = "[kernel]";
const UNNAMED_JIT: &str = "[code in no file]";
/// In `mmap`'s protection.
const EXECUTABLE: u32 = 4;

/// Where the recorded processes run.
pub(crate) trait Machine {
    /// What a process had mapped before its first record.
    fn mappings(&self, pid: Pid) -> Vec<Mapping>;

    fn thread_name(&self, pid: Pid, thread: Pid) -> String;

    fn open(&self, pid: Pid, mapping: &Mapping) -> Option<FoundBinary>;

    /// As far as it is known without the file.
    fn build_id(&self, file: &FileKey) -> Option<String>;

    /// Whether this kernel's names and vDSO are those of the recording.
    fn has_this_kernel(&self) -> bool;
}

struct MappedFile {
    key: FileKey,
    /// Opened at once, since its process may end.
    found: Option<FoundBinary>,
    /// Read when a sample first needs it.
    binary: Option<Option<Arc<Binary>>>,
}

#[derive(Clone, Copy)]
struct Region {
    end: u64,
    offset: u64,
    /// `None` for code that is in no file.
    file: Option<u32>,
}

/// By where each region starts.
#[derive(Clone, Default)]
struct AddressSpace(BTreeMap<u64, Region>);

impl AddressSpace {
    /// It takes the place of what was there.
    fn map(&mut self, start: u64, new: Region) {
        while let Some((&first, &old)) =
            self.0.range(..new.end).next_back().filter(|(_, old)| old.end > start)
        {
            self.0.remove(&first);
            if first < start {
                self.0.insert(first, Region { end: start, ..old });
            }
            if new.end < old.end {
                self.0.insert(
                    new.end,
                    Region { offset: old.offset.wrapping_add(new.end - first), ..old },
                );
            }
        }
        self.0.insert(start, new);
    }

    /// The file, and the offset in it.
    fn find(&self, address: u64) -> Option<(Option<u32>, u64)> {
        let (start, region) =
            self.0.range(..=address).next_back().filter(|(_, one)| address < one.end)?;
        Some((region.file, region.offset.wrapping_add(address - start)))
    }
}

pub(crate) struct Tracker<'a, M> {
    pub machine: M,
    pub tally: Tally,
    pub counts: Counts,
    binaries: &'a mut Binaries,
    processes: HashMap<Pid, AddressSpace>,
    thread_names: HashMap<Pid, Arc<str>>,
    files: Vec<MappedFile>,
    file_ids: HashMap<FileKey, u32>,
    /// Opened early too.
    jit_maps: HashMap<Pid, Option<File>>,
}

fn text(bytes: RawData<'_>) -> String {
    String::from_utf8_lossy(&bytes.as_slice()).into_owned()
}

impl MappedFile {
    fn binary(&mut self, binaries: &mut Binaries, has_this_kernel: bool) -> Option<Arc<Binary>> {
        let load = || match &self.found {
            Some(found) => binaries.load(&Elf::parse(&ReadCache::new(&found.file)).ok()?),
            None if self.key.path == VDSO && has_this_kernel => {
                binaries.load(&Elf::parse(&*kernel::read_vdso()?).ok()?)
            }
            None => None,
        };
        self.binary.get_or_insert_with(load).clone()
    }
}

impl<'a, M: Machine> Tracker<'a, M> {
    pub fn new(machine: M, binaries: &'a mut Binaries) -> Self {
        let (tally, counts, processes, thread_names, files, file_ids, jit_maps) =
            Default::default();
        Self {
            machine,
            tally,
            counts,
            binaries,
            processes,
            thread_names,
            files,
            file_ids,
            jit_maps,
        }
    }

    fn process(&mut self, pid: Pid) -> &mut AddressSpace {
        if let std::collections::hash_map::Entry::Vacant(new) = self.processes.entry(pid) {
            new.insert(AddressSpace::default());
            self.machine.mappings(pid).into_iter().for_each(|mapping| self.map(pid, mapping));
        }
        self.processes.entry(pid).or_default()
    }

    fn map(&mut self, pid: Pid, mapping: Mapping) {
        let Mapping { addresses, offset, file: key } = &mapping;
        let file = (key.is_file() || key.path == VDSO).then(|| {
            let id = *self.file_ids.entry(key.clone()).or_insert_with(|| {
                self.files.push(MappedFile { key: key.clone(), found: None, binary: None });
                self.files.len() as u32 - 1
            });
            let file = &mut self.files[id as usize];
            if file.found.is_none() && key.is_file() {
                (file.found, file.binary) = (self.machine.open(pid, &mapping), None);
            }
            id
        });
        if !addresses.is_empty() {
            self.process(pid)
                .map(addresses.start, Region { end: addresses.end, offset: *offset, file });
        }
    }

    pub fn thread_name(&mut self, pid: Pid, thread: Pid) -> Arc<str> {
        let name = || self.machine.thread_name(pid, thread).into();
        self.thread_names.entry(thread).or_insert_with(name).clone()
    }

    /// Some records are lost, so what they said must be found out again.
    pub fn forget_processes(&mut self) {
        self.processes.retain(|pid, _| self.machine.mappings(*pid).is_empty());
    }

    /// For any record but a sample.
    pub fn follow(&mut self, record: &EventRecord<'_>) {
        match record {
            EventRecord::Mmap(new) if new.is_executable && new.pid >= 0 => {
                let file = FileKey { path: text(new.path), ..FileKey::default() };
                let addresses = new.address..new.address.saturating_add(new.length);
                self.map(new.pid, Mapping { addresses, offset: new.page_offset, file });
            }
            EventRecord::Mmap2(new) if new.protection & EXECUTABLE != 0 && new.pid >= 0 => {
                let mut file = FileKey { path: text(new.path), ..FileKey::default() };
                match &new.file_id {
                    Mmap2FileId::BuildId(id) => file.build_id = Some(hex(id)),
                    Mmap2FileId::InodeAndVersion(id) => {
                        (file.device, file.inode, file.generation) =
                            ((id.major, id.minor), id.inode, id.inode_generation);
                    }
                }
                let addresses = new.address..new.address.saturating_add(new.length);
                self.map(new.pid, Mapping { addresses, offset: new.page_offset, file });
            }
            EventRecord::Comm(new) => {
                self.thread_names.insert(new.tid, text(new.name).into());
                if new.is_execve {
                    self.processes.insert(new.pid, AddressSpace::default());
                }
            }
            EventRecord::Fork(new) => {
                let name = self.thread_name(new.ppid, new.ptid);
                self.thread_names.insert(new.tid, name);
                if new.pid != new.ppid {
                    let inherited = self.process(new.ppid).clone();
                    self.processes.insert(new.pid, inherited);
                }
            }
            EventRecord::Lost(lost) => {
                self.counts.lost = self.counts.lost.saturating_add(lost.count)
            }
            _ => {}
        }
    }

    pub fn stack(&mut self, sample: &SampleRecord<'_>) -> Stack {
        let (pid, has_this_kernel) = (sample.pid.unwrap_or(0), self.machine.has_this_kernel());
        let thread = self.thread_name(pid, sample.tid.unwrap_or(pid));
        self.process(pid);
        let (space, files) = (&self.processes[&pid], &mut self.files);
        let mut memory_at = |address, binaries: &mut Binaries| match space.find(address) {
            Some((Some(file), offset)) => {
                match files[file as usize].binary(binaries, has_this_kernel) {
                    Some(binary) => Memory::Binary(binary, offset),
                    None => Memory::OtherCode,
                }
            }
            Some((None, _)) => Memory::OtherCode,
            None => Memory::NoCode,
        };
        let Calls { kernel, user, mut is_cut } =
            unwinding::calls(sample, self.binaries, &mut memory_at);

        let mut places = Vec::new();
        for address in kernel {
            let name = has_this_kernel.then(|| KERNEL.name_at(address)).flatten();
            let place = Place::Named(name.unwrap_or(UNNAMED_KERNEL));
            places.extend((name.is_some() || places.last() != Some(&place)).then_some(place));
        }
        for address in user {
            places.push(match space.find(address) {
                Some((Some(file), offset)) => Place::File { file, offset },
                Some((None, _)) => {
                    self.jit_maps.entry(pid).or_insert_with(|| jit::open_map(pid));
                    Place::Jit { process: pid, address }
                }
                // The kernel has followed a register that was no frame pointer.
                None => {
                    is_cut = true;
                    break;
                }
            });
        }
        places.extend(is_cut.then_some(Place::Named(UNKNOWN_CALLERS)));
        self.counts.samples += 1;
        self.counts.cut += u64::from(is_cut);
        self.tally.stack(thread, places.into_iter().rev())
    }

    /// Empty for an address that its process's map lacks.
    fn jit_names(&mut self) -> HashMap<Pid, BTreeMap<u64, Option<String>>> {
        let mut all: HashMap<Pid, BTreeMap<u64, Option<String>>> = HashMap::default();
        for place in self.tally.places() {
            if let Place::Jit { process, address } = place {
                all.entry(process).or_default().insert(address, None);
            }
        }
        for (pid, names) in all.iter_mut().filter(|_| self.machine.has_this_kernel()) {
            if let Some(map) = self.jit_maps.remove(pid).flatten().or_else(|| jit::open_map(*pid)) {
                jit::name_from_file(&map, names);
            }
        }
        all
    }

    /// `columns` has the measure that each column of the tally is added to.
    pub fn finish(
        mut self,
        measures: Vec<Measure>,
        columns: &[usize],
        duration: Duration,
    ) -> Result<Recording, SamplerError> {
        let (jit_names, has_this_kernel) = (self.jit_names(), self.machine.has_this_kernel());
        let mut used = HashSet::default();
        for place in self.tally.places() {
            if let Place::File { file, .. } = place
                && used.insert(file as usize)
            {
                self.files[file as usize].binary(self.binaries, has_this_kernel);
            }
        }
        let vdso = kernel::read_vdso().unwrap_or_default();
        let vdso = Symtab::new(Elf::parse(&*vdso).as_ref());
        let frame_of = |place| match place {
            Place::Named(name) => Frame::named(name),
            Place::Jit { process, address } => {
                Frame::named(jit_names[&process][&address].as_deref().unwrap_or(UNNAMED_JIT))
            }
            Place::File { file, offset } => {
                let MappedFile { key, binary, .. } = &self.files[file as usize];
                let binary = binary.as_ref().and_then(Option::as_deref);
                if key.path == VDSO {
                    let code = binary.and_then(|binary| binary.code_at(offset));
                    return Frame::named(
                        code.and_then(|code| vdso.name_at(code.address)).unwrap_or(VDSO),
                    );
                }
                let build_id =
                    binary.map(|binary| binary.id.clone()).or_else(|| self.machine.build_id(key));
                let (binary, build_id) =
                    (key.plain_path().to_owned(), build_id.unwrap_or_default());
                Frame::unnamed(Address { binary, build_id, offset, ..Address::default() })
            }
        };
        let profile = self.tally.into_profile(measures, columns, duration, frame_of);
        let mut profile =
            profile.map_err(|error| SamplerError::Refused(format!("the profile is {error}")))?;
        // The first program that was mapped, and so not one of its children's.
        let program = self.files.iter().find(|file| program_name(&file.key.path).is_some());
        let program = program.and_then(|file| file.binary.as_ref()?.as_ref());
        profile.build_id = program.and_then(|binary| BuildId::new(&binary.id));
        self.binaries.end_recording();
        let files = self.files.into_iter().enumerate().filter(|(at, _)| used.contains(at));
        let mut binaries = Vec::from_iter(files.filter_map(|(_, file)| file.found));
        for binary in binaries.iter_mut().filter(|binary| !binary.root.exists()) {
            binary.root = "/".into();
        }
        Ok(Recording { profile, counts: self.counts, binaries })
    }
}

/// The one that this runs on, now.
pub(crate) struct ThisMachine;

impl Machine for ThisMachine {
    fn mappings(&self, pid: Pid) -> Vec<Mapping> {
        host::mappings(pid)
    }

    fn thread_name(&self, pid: Pid, thread: Pid) -> String {
        host::read_text(format!("/proc/{pid}/task/{thread}/comm")).trim_end_matches('\n').to_owned()
    }

    fn open(&self, pid: Pid, mapping: &Mapping) -> Option<FoundBinary> {
        host::open_mapped(pid, mapping)
    }

    fn build_id(&self, _: &FileKey) -> Option<String> {
        None
    }

    fn has_this_kernel(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_mapping_replaces_just_what_it_covers() {
        let mut space = AddressSpace::default();
        space.map(0x1000, Region { end: 0x4000, offset: 0, file: Some(0) });
        space.map(0x2000, Region { end: 0x3000, offset: 0x500, file: Some(1) });
        let found = [0xfff, 0x1fff, 0x2000, 0x3000, 0x4000].map(|address| space.find(address));
        assert_eq!(
            found,
            [None, Some((Some(0), 0xfff)), Some((Some(1), 0x500)), Some((Some(0), 0x2000)), None]
        );
    }
}
