//! Reads what `perf record` has saved, with the binaries that this machine has.

use std::collections::HashMap;
use std::fs::File;
use std::io::BufReader;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use flamelake_formats::perf::{self, Event};
use flamelake_model::limits::MAX_MEASURES;
use flamelake_model::measure::CPU;
use flamelake_model::{Kind, Measure, UnixNanos};
use flamelake_symbols::companions::open_plain;
use flamelake_symbols::elf::Elf;
use flamelake_symbols::hex;
use linux_perf_data::{
    AttributeDescription, DsoKey, Feature, PerfFile, PerfFileReader, PerfFileRecord,
};
use linux_perf_event_reader::{EventRecord, SamplingPolicy};
use object::ReadCache;

use crate::binaries::Binaries;
use crate::host::{FileKey, FoundBinary, Mapping, Pid};
use crate::kernel::{self, KERNEL};
use crate::registers::MACHINE;
use crate::tracker::{Machine, Tracker};
use crate::{Recording, SamplerError};

pub const PERF_DATA_MAGIC: &[u8] = b"PERFILE2";
const HEADER_BYTES: usize = 104;

pub struct PerfData {
    pub recording: Recording,
    pub start: Option<UnixNanos>,
    /// The program that perf started, if it started one.
    pub program: Option<String>,
    /// What whoever imports it should know, in whole sentences.
    pub notes: Vec<String>,
}

struct Recorded {
    /// By path.
    build_ids: HashMap<String, String>,
    is_same_build: bool,
    /// The kernel moves itself at each boot.
    is_same_place: bool,
}

impl Machine for Recorded {
    fn mappings(&self, _: Pid) -> Vec<Mapping> {
        Vec::new()
    }

    fn thread_name(&self, _: Pid, _: Pid) -> String {
        String::new()
    }

    /// The file at its path may have been built again since. perf keeps a copy of each.
    fn open(&self, _: Pid, Mapping { file: key, .. }: &Mapping) -> Option<FoundBinary> {
        let (path, id) = (PathBuf::from(key.plain_path()), self.build_id(key));
        let copy = id.as_ref().and_then(|id| {
            let (first, rest) = id.split_at_checked(2)?;
            Some(std::env::home_dir()?.join(format!(".debug/.build-id/{first}/{rest}/elf")))
        });
        let is_same = |file: &File| match &id {
            // An old perf pads a short id with zeros.
            Some(id) => Elf::parse(&ReadCache::new(file)).is_ok_and(|elf| {
                elf.gnu_id()
                    .is_some_and(|own| own.trim_end_matches('0') == id.trim_end_matches('0'))
            }),
            None => file.metadata().is_ok_and(|found| found.ino() == key.inode),
        };
        let places = [Some(path.clone()), copy].into_iter().flatten();
        let file = places.filter_map(|place| open_plain(&place).ok()).find(is_same)?;
        Some(FoundBinary { file, path, root: "/".into() })
    }

    fn build_id(&self, file: &FileKey) -> Option<String> {
        file.build_id.as_ref().or(self.build_ids.get(&file.path)).cloned()
    }

    fn has_this_kernel(&self) -> bool {
        self.is_same_build && self.is_same_place
    }
}

fn refusal(reason: impl ToString) -> SamplerError {
    SamplerError::Refused(reason.to_string())
}

fn damage(error: impl std::fmt::Display) -> SamplerError {
    refusal(format!("it is a truncated or damaged perf.data file: {error}"))
}

/// The reader allocates whatever size a section claims.
fn check_sections(file: &File) -> Result<(), SamplerError> {
    let (length, mut header) = (file.metadata().map_err(damage)?.len(), [0; HEADER_BYTES]);
    file.read_exact_at(&mut header, 0).map_err(damage)?;
    let words = Vec::from_iter(header.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)));
    if words[1] != HEADER_BYTES as u64 {
        return Err(refusal(
            "perf wrote it to a pipe; record with -o FILE, or import what perf script --header prints",
        ));
    }
    if words[6] == 0 {
        return Err(refusal(
            "perf has not finished it; stop perf with Ctrl-C, and not with kill -9",
        ));
    }
    let mut features =
        vec![0; 16 * words[9..].iter().map(|bits| bits.count_ones() as usize).sum::<usize>()];
    file.read_exact_at(&mut features, words[5].saturating_add(words[6]).min(length))
        .map_err(damage)?;
    let features = features.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
    let sections = Vec::from_iter(words[3..9].iter().copied().chain(features));
    match sections.chunks(2).all(|section| section[0].saturating_add(section[1]) <= length) {
        true => Ok(()),
        false => Err(damage("a part of it lies beyond its end")),
    }
}

/// When things happened, by perf's clock.
#[derive(Default)]
struct Times {
    first_sample: Option<u64>,
    last_sample: u64,
    /// Of the program that perf started.
    exec: Option<(Pid, String, u64)>,
    exit: Option<u64>,
}

impl Times {
    /// Zero if unknown: an idle program has no samples, so those do not tell.
    fn duration(&self, file: &PerfFile) -> Duration {
        let sampled =
            Duration::from_nanos(self.last_sample.saturating_sub(self.first_sample.unwrap_or(0)));
        let command = file.cmdline().ok().flatten().unwrap_or_default().join(" ");
        let asked = perf::time_asked_for(&command)
            .filter(|asked| sampled <= *asked + Duration::from_secs(1));
        let ran = self
            .exec
            .as_ref()
            .zip(self.exit)
            .map(|((.., start), end)| Duration::from_nanos(end.saturating_sub(*start)));
        asked.or(ran).map_or(Duration::ZERO, |known| known.max(sampled))
    }

    fn start(&self, file: &PerfFile) -> Option<UnixNanos> {
        let (clock, first) = (file.clock_data().ok()??, self.first_sample?);
        Some(UnixNanos(
            clock.wall_clock_ns.wrapping_add(first).wrapping_sub(clock.clockid_time_ns) as i64
        ))
    }
}

pub fn read_perf_data(path: &Path) -> Result<PerfData, SamplerError> {
    let file = open_plain(path).map_err(|error| refusal(format!("it cannot be read: {error}")))?;
    check_sections(&file)?;
    let PerfFileReader { mut perf_file, mut record_iter } =
        PerfFileReader::parse_file(BufReader::new(file)).map_err(damage)?;
    if perf_file.features().has_feature(Feature::COMPRESSED) {
        return Err(refusal(
            "it was recorded with -z; unpack it with perf inject -i FILE -o PLAIN",
        ));
    }
    if let Some(other) = perf_file.arch().map_err(damage)?.filter(|name| *name != MACHINE) {
        return Err(refusal(format!("it was recorded on {other:?}; import it there")));
    }
    let events = perf_file.event_attributes().to_vec();
    if events.len() > MAX_MEASURES {
        return Err(refusal(format!("it has over {MAX_MEASURES} events")));
    }
    let known = perf_file.build_ids().map_err(damage)?;
    let machine = Recorded {
        build_ids: known
            .values()
            .map(|one| (String::from_utf8_lossy(&one.path).into_owned(), hex(&one.build_id)))
            .collect(),
        is_same_build: match known.get(&DsoKey::Kernel) {
            Some(kernel) => kernel::is_running(&kernel.build_id),
            None => {
                perf_file.os_release().ok().flatten()
                    == Some(crate::host::read_text("/proc/sys/kernel/osrelease").trim())
            }
        },
        is_same_place: true,
    };
    let mut binaries = Binaries::default();
    let (mut tracker, mut times) = (Tracker::new(machine, &mut binaries), Times::default());
    let mut samples = vec![0; events.len()];
    while let Some(record) = record_iter.next_record(&mut perf_file).map_err(damage)? {
        let PerfFileRecord::EventRecord { attr_index, record } = record else { continue };
        let (time, record) = (record.timestamp().unwrap_or(0), record.parse().map_err(damage)?);
        match &record {
            EventRecord::Sample(sample) => {
                let event =
                    events.get(attr_index).ok_or_else(|| damage("a sample is of no event"))?;
                let period = match event.attr.sampling_policy {
                    SamplingPolicy::Period(period) => period.get(),
                    _ => 1,
                };
                let stack = tracker.stack(sample);
                tracker.tally.add(stack, attr_index, sample.period.unwrap_or(period));
                samples[attr_index] += 1;
                // `--off-cpu` dates its samples at the end of time.
                if !spelling(event).is_off_cpu() {
                    times.first_sample.get_or_insert(time);
                    times.last_sample = time;
                }
            }
            EventRecord::Comm(new)
                if new.is_execve && times.exec.is_none() && times.first_sample.is_none() =>
            {
                times.exec = Some((
                    new.pid,
                    String::from_utf8_lossy(&new.name.as_slice()).into_owned(),
                    time,
                ));
            }
            EventRecord::Exit(gone)
                if times.exec.as_ref().is_some_and(|(pid, ..)| *pid == gone.pid) =>
            {
                times.exit = Some(time)
            }
            EventRecord::Mmap(new) => {
                note_kernel(&mut tracker.machine, &new.path.as_slice(), new.page_offset)
            }
            EventRecord::Mmap2(new) => {
                note_kernel(&mut tracker.machine, &new.path.as_slice(), new.page_offset)
            }
            _ => {}
        }
        tracker.follow(&record);
    }

    let (measures, columns) = measures(&events, &samples)?;
    let mut notes = Vec::new();
    if !tracker.machine.has_this_kernel() {
        notes.push("It was recorded on another machine or before a reboot, so the kernel's frames have no names.".to_owned());
    }
    let cycles =
        cycles(&events, &samples, &columns).filter(|_| measures.iter().all(|one| one.name != CPU));
    let mut recording = tracker.finish(measures, &columns, times.duration(&perf_file))?;
    if let Some((column, samples, hertz)) = cycles {
        recording.profile =
            perf::with_cpu_time(&recording.profile, column, samples, hertz).map_err(refusal)?;
    }
    if recording.counts.cut + recording.counts.lost > 0 {
        notes.push(format!("It has {}.", recording.counts));
    }
    let start = times.start(&perf_file);
    let program = times.exec.map(|(_, name, _)| name).filter(|name| name != "sleep");
    Ok(PerfData { recording, start, program, notes })
}

/// The kernel's own mapping ends in the name of a symbol, and gives that symbol's address.
fn note_kernel(machine: &mut Recorded, path: &[u8], address: u64) {
    if let Some(symbol) = String::from_utf8_lossy(path).strip_prefix("[kernel.kallsyms]") {
        machine.is_same_place = KERNEL.address_of(symbol).unwrap_or(0) == address;
    }
}

fn spelling(event: &AttributeDescription) -> Event<'_> {
    Event::new(event.name().unwrap_or_default(), true)
}

/// For the events that have samples, and the measure of each event.
fn measures(
    events: &[AttributeDescription],
    samples: &[u64],
) -> Result<(Vec<Measure>, Vec<usize>), SamplerError> {
    let mut kinds = Vec::new();
    for (event, _) in events.iter().zip(samples).filter(|(_, samples)| **samples > 0) {
        kinds.extend(Some(spelling(event)).filter(|kind| !kinds.contains(kind)));
    }
    if kinds.is_empty() {
        return Err(refusal("it has no samples"));
    }
    let measures = perf::columns(&kinds)
        .into_iter()
        .map(|(name, unit)| Measure::new(&name, unit, Kind::Delta));
    let column = |event| kinds.iter().position(|kind| *kind == spelling(event)).unwrap_or(0);
    Ok((measures.collect(), events.iter().map(column).collect()))
}

/// The one measure of cycles, with how many samples it has, and how many it takes in a second.
fn cycles(
    events: &[AttributeDescription],
    samples: &[u64],
    columns: &[usize],
) -> Option<(usize, u64, u32)> {
    let mut found = None;
    for at in (0..events.len()).filter(|at| samples[*at] > 0 && spelling(&events[*at]).is_cycles())
    {
        let SamplingPolicy::Frequency(hertz @ 1..) = events[at].attr.sampling_policy else {
            return None;
        };
        let (column, sum, _) = found.get_or_insert((columns[at], 0, u32::try_from(hertz).ok()?));
        *sum += samples[at];
        if *column != columns[at] {
            return None;
        }
    }
    found
}
