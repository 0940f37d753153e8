//! Samples this process with `SIGPROF`, on x86-64 Linux.
//!
//! The pprof crate's own handler keeps no lines, and drops a sample while another thread takes one.
//!
//! Invariant: the handler never allocates, and never waits for a lock.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError, RwLock};
use std::time::Duration;

use findshlibs::{Segment, SharedLibrary, TargetSharedLibrary};
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, Module, MustNotAllocateDuringUnwind, Unwinder};
use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

use crate::Error;
use crate::profiler::{PERIOD, Ticks};

pub(crate) const HAS_LINES: bool = true;

const MAX_DEPTH: usize = 512;
/// As many threads as this can take a sample at one moment.
const LANES: usize = 8;
/// With the pause below, enough for a hundred busy cores.
const LANE_WORDS: usize = 16 << 10;
const EMPTY_EVERY: Duration = Duration::from_millis(100);
/// Before each stack in a lane: its depth, and the thread's name.
const HEAD_WORDS: usize = 3;
const PAGE_BYTES: u64 = 4096;

struct Lane {
    cache: CacheX86_64<MustNotAllocateDuringUnwind>,
    words: Vec<usize>,
}

struct Sampler {
    unwinder: UnwinderX86_64<Vec<u8>, MustNotAllocateDuringUnwind>,
    lanes: [Mutex<Lane>; LANES],
}

static SAMPLER: RwLock<Option<Sampler>> = RwLock::new(None);

/// With copies of its tables, since a library may be unloaded during a profile.
fn module(library: &TargetSharedLibrary<'_>) -> Option<Module<Vec<u8>>> {
    /// Version 1, with the address of `.eh_frame` as 32 bits from here.
    const USUAL_START: [u8; 2] = [1, 0x1b];
    let range = |segment: &<TargetSharedLibrary<'_> as SharedLibrary>::Segment| {
        let start = segment.actual_virtual_memory_address(library).0 as u64;
        start..start + segment.len() as u64
    };
    let copy = |range: &std::ops::Range<u64>| {
        // SAFETY: it is within a loaded segment, and the loader's lock is held while libraries are listed.
        unsafe {
            std::slice::from_raw_parts(range.start as *const u8, (range.end - range.start) as usize)
        }
        .to_vec()
    };
    let index_range = range(&library.segments().find(|segment| segment.name() == "GNU_EH_FRAME")?);
    let index = Some(copy(&index_range)).filter(|index| index.starts_with(&USUAL_START))?;
    let distance = i32::from_ne_bytes(*index.get(4..)?.first_chunk()?);
    let first = (index_range.start + 4).checked_add_signed(distance.into())?;
    // Its length is not loaded, but little follows it in its segment.
    let mut loaded = library.segments().filter(Segment::is_load).map(|segment| range(&segment));
    let frames_range = first..loaded.find(|segment| segment.contains(&first))?.end;

    let start = library.actual_load_addr().0 as u64;
    let sections = ExplicitModuleSectionInfo {
        base_svma: start,
        eh_frame: Some(copy(&frames_range)),
        eh_frame_svma: Some(frames_range),
        eh_frame_hdr: Some(index),
        eh_frame_hdr_svma: Some(index_range),
        ..Default::default()
    };
    Some(Module::new(String::new(), start..start + library.len() as u64, start, sections))
}

impl Sampler {
    fn new() -> Self {
        let mut unwinder = UnwinderX86_64::new();
        TargetSharedLibrary::each(|library| {
            module(library).into_iter().for_each(|one| unwinder.add_module(one))
        });
        let lane = |()| {
            Mutex::new(Lane { cache: CacheX86_64::new_in(), words: Vec::with_capacity(LANE_WORDS) })
        };
        Self { unwinder, lanes: [(); LANES].map(lane) }
    }

    fn sample(&self, [ip, sp, bp]: [u64; 3]) {
        let mut free = self.lanes.iter().filter_map(|lane| lane.try_lock().ok());
        let Some(mut lane) =
            free.find(|lane| lane.words.len() + HEAD_WORDS + MAX_DEPTH <= LANE_WORDS)
        else {
            return;
        };
        let Lane { cache, words } = &mut *lane;
        let (head, mut name) = (words.len(), [0usize; 2]);
        // SAFETY: it writes at most 16 bytes.
        unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
        words.extend([0, name[0], name[1]]);

        let mut readable_page = u64::MAX;
        let mut read = |address: u64| {
            let page = address / PAGE_BYTES;
            if !address.is_multiple_of(8)
                || (page != readable_page && !pprof::validate((page * PAGE_BYTES) as *const c_void))
            {
                return Err(());
            }
            readable_page = page;
            // SAFETY: it is aligned, and the kernel has just read its page.
            Ok(unsafe { (address as *const u64).read_volatile() })
        };
        let mut frames =
            self.unwinder.iter_frames(ip, UnwindRegsX86_64::new(ip, sp, bp), cache, &mut read);
        while words[head] < MAX_DEPTH
            && let Ok(Some(frame)) = frames.next()
        {
            words.push(frame.address_for_lookup() as usize);
            words[head] += 1;
        }
    }

    fn empty_into(&self, ticks: &mut Ticks) {
        let mut taken = Vec::with_capacity(LANE_WORDS);
        for lane in &self.lanes {
            taken.clear();
            std::mem::swap(
                &mut taken,
                &mut lane.lock().unwrap_or_else(PoisonError::into_inner).words,
            );
            let mut rest = &taken[..];
            while let Some(([depth, name @ ..], after)) = rest.split_first_chunk::<HEAD_WORDS>() {
                let name = name.map(usize::to_ne_bytes).concat();
                let name = String::from_utf8_lossy(
                    name.split(|byte| *byte == 0).next().unwrap_or_default(),
                );
                *ticks.entry((name.into_owned(), after[..*depth].to_vec())).or_default() += 1;
                rest = &after[*depth..];
            }
        }
    }
}

extern "C" fn on_signal(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    let errno = Errno::last() as c_int;
    // SAFETY: the kernel passes the interrupted thread's context.
    let context = unsafe { context.cast::<libc::ucontext_t>().as_ref() };
    if let (Some(context), Ok(sampler)) = (context, SAMPLER.try_read())
        && let Some(sampler) = &*sampler
    {
        let register = |id: c_int| context.uc_mcontext.gregs[id as usize] as u64;
        sampler.sample([libc::REG_RIP, libc::REG_RSP, libc::REG_RBP].map(register));
    }
    // SAFETY: it is this thread's own.
    unsafe { *libc::__errno_location() = errno };
}

/// Zero stops it.
fn set_timer(period: Duration) {
    let time = libc::timeval { tv_sec: 0, tv_usec: period.as_micros() as _ };
    let new = libc::itimerval { it_interval: time, it_value: time };
    // SAFETY: it points to a whole value.
    unsafe { libc::setitimer(libc::ITIMER_PROF, &new, std::ptr::null_mut()) };
}

fn is_timer_running() -> bool {
    let never = libc::timeval { tv_sec: 0, tv_usec: 0 };
    let mut timer = libc::itimerval { it_interval: never, it_value: never };
    // SAFETY: it points to a whole value.
    unsafe { libc::getitimer(libc::ITIMER_PROF, &mut timer) };
    timer.it_interval.tv_usec != 0 || timer.it_interval.tv_sec != 0
}

/// Stops the sampling when it is dropped, after a panic too.
struct Running;

impl Drop for Running {
    fn drop(&mut self) {
        // The handler stays, since a signal that is still on its way would end the process.
        set_timer(Duration::ZERO);
    }
}

pub(crate) fn during(wait: impl FnOnce()) -> Result<Ticks, Error> {
    // Another profiler in this process has it.
    if is_timer_running() {
        return Err(Error::Busy);
    }
    // Its first use opens a pipe, which two threads must not do at once.
    pprof::validate((&raw const SAMPLER).cast());
    let sampler = Sampler::new();
    *SAMPLER.write().unwrap_or_else(PoisonError::into_inner) = Some(sampler);
    let action =
        SigAction::new(SigHandler::SigAction(on_signal), SaFlags::SA_RESTART, SigSet::empty());
    // SAFETY: the handler keeps this module's invariant.
    unsafe { sigaction(Signal::SIGPROF, &action) }
        .map_err(|error| Error::Profiler(error.to_string()))?;

    let (mut ticks, (running, stopped)) = (Ticks::new(), mpsc::channel::<()>());
    let all = &mut ticks;
    let empty = move || {
        let mut is_last = false;
        while !is_last {
            is_last = stopped.recv_timeout(EMPTY_EVERY) != Err(RecvTimeoutError::Timeout);
            SAMPLER
                .read()
                .unwrap_or_else(PoisonError::into_inner)
                .iter()
                .for_each(|own| own.empty_into(all));
        }
    };
    let outcome = std::thread::scope(|scope| {
        std::thread::Builder::new().name("flamelake-sdk".to_owned()).spawn_scoped(scope, empty)?;
        let _until_the_end = (Running, running);
        set_timer(PERIOD);
        wait();
        Ok(())
    });
    *SAMPLER.write().unwrap_or_else(PoisonError::into_inner) = None;
    outcome.map(|()| ticks)
}
