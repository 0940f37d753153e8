//! The kernel's events of one kind, and the buffers that they write to.
//!
//! An event that children inherit must be bound to one core. So each watched thread has one for each
//! core, and all those of a core share its buffer. The buffers exist only during a recording.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use foldhash::HashMap;
use linux_perf_event_reader::{
    BranchSampleFormat, Endianness, ReadFormat, RecordIdParseInfo, RecordParseInfo, SampleFormat,
    SampleRecord,
};
use perf_event::events::Software;
use perf_event::{Builder, Clock, Counter, SampleFlag, Sampler};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::permission::{self, Asked};
use crate::SamplerError;
use crate::host::{self, Pid};
use crate::registers::SAMPLED_REGISTERS;

/// A record must be under 64 KiB, with its call chain.
const STACK_COPY_BYTES: u32 = 62 << 10;
/// Switches come far more often, and the target's time goes into each copy.
const SWITCH_COPY_BYTES: u32 = 24 << 10;
/// A core's buffer holds the samples of about this long.
const BUFFERED_FOR: Duration = Duration::from_millis(250);
/// Any user may lock this much for each core.
const LEAST_BUFFER_BYTES: usize = 512 << 10;
const MOST_BUFFER_BYTES: usize = 16 << 20;
const MAX_EVENTS: usize = 200_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// A sample for each so much of a thread's CPU time.
    Clock { hertz: u32 },
    /// A sample whenever a thread stops running.
    SwitchStacks,
    /// A small record whenever a thread stops or starts running.
    Switches,
}

#[derive(Clone, Copy)]
enum Subject<'a> {
    Thread(Pid),
    Cgroup(&'a File),
    /// What this thread starts, from its `exec` on.
    NextChild,
}

struct Event {
    counter: Counter,
    core: usize,
    /// Its count when the last recording ended.
    counted: u64,
    waits_for_exec: bool,
    /// Its cgroup has been replaced.
    is_spent: bool,
}

pub(super) struct Events {
    pub kind: Kind,
    cores: Vec<usize>,
    sees_kernel: bool,
    /// By the id that samples have.
    events: HashMap<u64, Event>,
    /// By thread and core.
    own: HashMap<(Pid, usize), u64>,
    /// By core.
    buffers: HashMap<usize, Sampler>,
    buffer_bytes: usize,
}

/// From a list such as `0-3,8`.
fn parse_cores(list: &str) -> Vec<usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten().collect()
}

#[allow(unsafe_code)]
fn send_output(event: &Counter, buffer: &Sampler) -> io::Result<()> {
    // SAFETY: both are open events, and this call takes no pointer.
    let outcome =
        unsafe { perf_event_open_sys::ioctls::SET_OUTPUT(event.as_raw_fd(), buffer.as_raw_fd()) };
    if outcome < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Whether its thread has ended, and all that inherited it. It must have a buffer.
#[allow(unsafe_code)]
fn has_ended(event: &Counter) -> bool {
    // SAFETY: the event stays open while it is borrowed.
    let descriptor = unsafe { BorrowedFd::borrow_raw(event.as_raw_fd()) };
    let mut asked = [PollFd::new(&descriptor, PollFlags::empty())];
    poll(&mut asked, Some(&Timespec::default())).is_ok()
        && asked[0].revents().contains(PollFlags::HUP)
}

fn failure(error: io::Error) -> SamplerError {
    SamplerError::Refused(format!("perf_event failed: {error}"))
}

impl Events {
    pub fn new(kind: Kind) -> Self {
        let cores = parse_cores(&host::read_text("/sys/devices/system/cpu/online"));
        let (events, own, buffers) = Default::default();
        Self {
            kind,
            cores,
            sees_kernel: true,
            events,
            own,
            buffers,
            buffer_bytes: MOST_BUFFER_BYTES,
        }
    }

    pub fn sees_kernel(&self) -> bool {
        self.sees_kernel
    }

    pub fn period(&self) -> Duration {
        match self.kind {
            Kind::Clock { hertz } => Duration::from_secs(1) / hertz.max(1),
            // The fastest at which stacks are read. The kernel copies none while a buffer is full.
            Kind::SwitchStacks | Kind::Switches => Duration::from_millis(2),
        }
    }

    /// How long the buffers may be left alone.
    pub fn pause(&self) -> Duration {
        let samples = self.buffer_bytes as u32 / STACK_COPY_BYTES;
        (self.period() * samples / 4).clamp(Duration::from_millis(1), Duration::from_millis(100))
    }

    fn fields(&self) -> SampleFlag {
        let common = SampleFlag::TID | SampleFlag::TIME | SampleFlag::ID | SampleFlag::CPU;
        common | SampleFlag::CALLCHAIN | SampleFlag::REGS_USER | SampleFlag::STACK_USER
    }

    /// Where those fields are in each record.
    pub fn layout(&self) -> RecordParseInfo {
        RecordParseInfo {
            endian: Endianness::NATIVE,
            sample_format: SampleFormat::from_bits_retain(self.fields().bits()),
            branch_sample_format: BranchSampleFormat::empty(),
            read_format: ReadFormat::empty(),
            common_data_offset_from_end: Some(32),
            sample_regs_user: SAMPLED_REGISTERS,
            user_regs_count: SAMPLED_REGISTERS.count_ones() as u8,
            sample_regs_intr: 0,
            intr_regs_count: 0,
            id_parse_info: RecordIdParseInfo {
                nonsample_record_id_offset_from_end: Some(16),
                sample_record_id_offset_from_start: Some(16),
            },
            nonsample_record_time_offset_from_end: Some(24),
            sample_record_time_offset_from_start: Some(8),
        }
    }

    fn open(&self, subject: Subject<'_>, core: usize) -> io::Result<Counter> {
        let mut builder = Builder::new(match self.kind {
            Kind::Clock { .. } => Software::CPU_CLOCK,
            Kind::SwitchStacks => Software::CONTEXT_SWITCHES,
            Kind::Switches => Software::DUMMY,
        });
        match self.kind {
            Kind::Clock { .. } => builder
                .sample_period(self.period().as_nanos() as u64)
                .sample_stack_user(STACK_COPY_BYTES),
            Kind::SwitchStacks => builder.sample_period(1).sample_stack_user(SWITCH_COPY_BYTES),
            Kind::Switches => builder.context_switch(true),
        };
        // These records must not be lost with the stacks of switches.
        let follows = self.kind != Kind::SwitchStacks;
        builder.mmap(follows).mmap2(follows).comm(follows).comm_exec(follows).task(follows);
        builder.sample(self.fields()).sample_regs_user(SAMPLED_REGISTERS).sample_id_all(true);
        builder.exclude_kernel(!self.sees_kernel).exclude_callchain_kernel(!self.sees_kernel);
        match subject {
            Subject::Thread(thread) => builder.observe_pid(thread).inherit(true),
            Subject::Cgroup(folder) => builder.observe_cgroup(folder),
            Subject::NextChild => builder.observe_self().inherit(true).enable_on_exec(true),
        };
        builder.clockid(Clock::MONOTONIC).one_cpu(core).build()
    }

    fn attach(&mut self, subject: Subject<'_>) -> Result<(), SamplerError> {
        if self.events.len() + self.cores.len() > MAX_EVENTS {
            return Err(SamplerError::Refused(format!(
                "its threads times the cores are over {MAX_EVENTS}; sample its cgroup"
            )));
        }
        let thread = match subject {
            Subject::Thread(thread) => Some(thread),
            Subject::NextChild => Some(std::process::id() as Pid),
            Subject::Cgroup(_) => None,
        };
        let needs_kernel = !matches!(self.kind, Kind::Clock { .. });
        for core in self.cores.clone() {
            let mut opened = self.open(subject, core);
            if !needs_kernel
                && opened
                    .as_ref()
                    .is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
            {
                self.sees_kernel = false;
                opened = self.open(subject, core);
            }
            let counter = match opened {
                Err(error) if Errno::from_io_error(&error) == Some(Errno::SRCH) => return Ok(()),
                Err(error) => {
                    return Err(SamplerError::Refused(permission::explain(
                        &error,
                        Asked { thread, needs_kernel },
                    )));
                }
                Ok(counter) => counter,
            };
            let (id, waits_for_exec) = (counter.id(), matches!(subject, Subject::NextChild));
            let mut event = Event { counter, core, counted: 0, waits_for_exec, is_spent: false };
            self.buffers
                .get(&core)
                .map_or(Ok(()), |buffer| event.start(buffer))
                .map_err(failure)?;
            self.events.insert(id, event);
            if let Subject::Thread(thread) = subject {
                self.own.insert((thread, core), id);
            }
        }
        Ok(())
    }

    /// A thread that has ended is no error.
    pub fn attach_to_thread(&mut self, thread: Pid) -> Result<(), SamplerError> {
        self.attach(Subject::Thread(thread))
    }

    /// In place of any cgroup before it.
    pub fn attach_to_cgroup(&mut self, folder: &File) -> Result<(), SamplerError> {
        self.events.values_mut().for_each(|event| event.is_spent = true);
        self.attach(Subject::Cgroup(folder))
    }

    pub fn attach_to_next_child(&mut self) -> Result<(), SamplerError> {
        self.attach(Subject::NextChild)
    }

    /// All of one size, since the user's allowance of locked memory is for all cores together.
    fn map_buffers(&self, bytes: usize) -> io::Result<HashMap<usize, Sampler>> {
        let map = |core: &usize| {
            let mut builder = Builder::new(Software::DUMMY);
            Ok((*core, builder.clockid(Clock::MONOTONIC).one_cpu(*core).build()?.sampled(bytes)?))
        };
        self.cores.iter().map(map).collect()
    }

    pub fn start(&mut self) -> Result<(), SamplerError> {
        let samples = match self.kind {
            Kind::Clock { .. } => BUFFERED_FOR.div_duration_f64(self.period()) as usize,
            Kind::SwitchStacks | Kind::Switches => 16,
        };
        let mut bytes = (samples * STACK_COPY_BYTES as usize)
            .next_power_of_two()
            .clamp(LEAST_BUFFER_BYTES, MOST_BUFFER_BYTES);
        self.buffers = loop {
            match self.map_buffers(bytes) {
                Ok(buffers) => break buffers,
                Err(_) if bytes > LEAST_BUFFER_BYTES / 2 => bytes /= 2,
                Err(error) => {
                    return Err(SamplerError::Refused(format!(
                        "cannot lock memory for the samples ({error}); raise ulimit -l or kernel.perf_event_mlock_kb, or grant CAP_IPC_LOCK"
                    )));
                }
            }
        };
        self.buffer_bytes = bytes;
        // A thread's id may be given out again.
        self.own.retain(|(thread, _), _| std::path::Path::new(&format!("/proc/{thread}")).exists());
        self.events
            .values_mut()
            .try_for_each(|event| event.start(&self.buffers[&event.core]))
            .map_err(failure)
    }

    /// Gives each record's type, flags and bytes. It ends even if they come as fast as they are read.
    pub fn drain(&mut self, mut take: impl FnMut(u32, u16, Vec<u8>)) {
        for buffer in self.buffers.values_mut() {
            let mut room = self.buffer_bytes;
            while room > 0
                && let Some(record) = buffer.next_record()
            {
                room = room.saturating_sub(record.len());
                take(record.ty(), record.misc(), record.to_vec());
            }
        }
    }

    /// Whether no other event counts the same time. A thread that has inherited an event loses its own.
    pub fn is_only_count(&mut self, sample: &SampleRecord<'_>) -> bool {
        let (Some(id), Some(thread), Some(core)) = (sample.id, sample.tid, sample.cpu) else {
            return false;
        };
        let key = (thread, core as usize);
        if self.events.contains_key(&id) && self.own.get(&key).is_some_and(|own| *own != id) {
            self.own.remove(&key).map(|own| self.events.remove(&own));
        }
        self.events.contains_key(&id)
    }

    pub fn disable(&mut self) {
        self.events.values_mut().for_each(|event| drop(event.counter.disable()));
    }

    /// Returns the CPU time since the start.
    pub fn stop(&mut self) -> Duration {
        let mut nanos = 0;
        for event in self.events.values_mut() {
            let count = event.counter.read().unwrap_or(event.counted);
            nanos += count.saturating_sub(std::mem::replace(&mut event.counted, count));
        }
        self.events.retain(|_, event| !event.is_spent && !has_ended(&event.counter));
        self.buffers.clear();
        Duration::from_nanos(nanos)
    }
}

impl Event {
    fn start(&mut self, buffer: &Sampler) -> io::Result<()> {
        let started = send_output(&self.counter, buffer)
            .and_then(|()| if self.waits_for_exec { Ok(()) } else { self.counter.enable() });
        // Newer kernels say so of an event whose thread has ended.
        started.or_else(|error| {
            if Errno::from_io_error(&error) == Some(Errno::NODEV) { Ok(()) } else { Err(error) }
        })
    }
}
