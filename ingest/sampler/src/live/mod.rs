//! Records running processes.

mod accounting;
mod events;
mod family;
mod permission;
mod queue;
mod waits;

use std::process::{Command, ExitStatus};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use accounting::Reading;
use events::{Events, Kind};
use family::Family;
use flamelake_model::measure::{CPU, OFF_CPU};
use flamelake_model::{Kind as MeasureKind, Measure};
use linux_perf_event_reader::{ContextSwitchRecord, EventRecord, TaskWasPreempted};
use queue::Queue;
use rustix::process::{Pid, Signal, kill_process};
use waits::{Wait, Waits};

use crate::binaries::Binaries;
use crate::kernel::KERNEL;
use crate::tracker::{ThisMachine, Tracker};
use crate::{Processes, Recording, SamplerError};

/// Not 100, so that it does not keep step with a program's timers.
const HERTZ: u32 = 99;
/// For processes that have started since, as after a restart.
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// After Ctrl-C, which the command has got too, it has this long before it is asked to end.
const STOP_GRACE: Duration = Duration::from_secs(3);

const LOST: &str = "[lost samples]";
const TOO_BRIEF: &str = "[too brief to sample]";
const IN_KERNEL: &str = "[in the kernel, or too brief to sample]";
const WAITING_BEFORE: &str = "[waiting since before the capture]";
const WAIT_NOT_SAMPLED: &str = "[wait not sampled]";
const PREEMPTED: &str = "[waiting for a core]";

/// Keep it from one recording to the next. Its events then remember how far each thread is from its
/// next sample. With new ones, a thread that runs little would never get there.
pub struct Sampler {
    family: Family,
    events: Events,
    binaries: Binaries,
}

impl Sampler {
    pub fn new(processes: Processes) -> Self {
        let events = Events::new(Kind::Clock { hertz: HERTZ });
        Self { family: Family::new(processes, true), events, binaries: Binaries::default() }
    }

    /// Why it would have nothing to sample now.
    pub fn absence(&self) -> Option<SamplerError> {
        self.family.absence()
    }

    /// Blocks for `duration`.
    pub fn cpu(&mut self, duration: Duration) -> Result<Recording, SamplerError> {
        let Self { family, events, binaries } = self;
        let mut record = || {
            family.gather(&mut [events])?;
            let (mut looked, mut missed) = (Instant::now(), Duration::ZERO);
            let (mut first, mut last) = (None, None);
            let clock = sample_clock(events, binaries, |events, elapsed| {
                first.get_or_insert_with(|| Reading::new(family.accounted()));
                if looked.elapsed() >= LOOK_EVERY {
                    missed += family.admit_newcomers(&mut [events])?;
                    looked = Instant::now();
                }
                if elapsed > duration {
                    family.update();
                    last = Some(Reading::new(family.accounted()));
                }
                Ok(duration.checked_sub(elapsed))
            })?;
            let counted = clock.counted + missed;
            clock.finish(
                last.zip(first).map_or(counted, |(last, first)| last.used_since(first, counted)),
            )
        };
        let recording = record();
        if recording.is_err() {
            self.events = Events::new(Kind::Clock { hertz: HERTZ });
            self.family.forget();
        }
        recording
    }

    /// The time that threads did not run, by where they stopped. Blocks for `duration`.
    pub fn off_cpu(processes: &Processes, duration: Duration) -> Result<Recording, SamplerError> {
        // Apart, so that every switch is timed even when there is no room for its stack.
        let (mut stacks, mut switches) =
            (Events::new(Kind::SwitchStacks), Events::new(Kind::Switches));
        let (mut family, mut binaries) =
            (Family::new(processes.clone(), false), Binaries::default());
        family.gather(&mut [&mut stacks, &mut switches])?;
        LazyLock::force(&KERNEL);
        let (mut tracker, mut queue) = (Tracker::new(ThisMachine, &mut binaries), Queue::default());
        stacks.start()?;
        switches.start()?;
        let (started, mut looked) = (Instant::now(), Instant::now());
        let mut waits = Waits::new(family.threads(), queue::now());
        let mut ended = Vec::new();
        let mut is_last = false;
        while !is_last {
            std::thread::sleep(stacks.pause().min(duration.saturating_sub(started.elapsed())));
            is_last = started.elapsed() >= duration;
            if looked.elapsed() >= LOOK_EVERY {
                family.admit_newcomers(&mut [&mut stacks, &mut switches])?;
                looked = Instant::now();
            }
            for raw in queue.take(&mut [&mut stacks, &mut switches], is_last) {
                let Some((record, (pid, thread))) = raw.parse().zip(raw.thread()) else { continue };
                match record {
                    EventRecord::Sample(sample) => waits.note_stack(thread, tracker.stack(&sample)),
                    EventRecord::ContextSwitch(ContextSwitchRecord::In { .. }) => {
                        ended.extend(waits.end(thread, raw.time))
                    }
                    EventRecord::ContextSwitch(ContextSwitchRecord::Out { preempted, .. }) => {
                        waits.begin(pid, thread, raw.time, preempted == TaskWasPreempted::Yes);
                    }
                    EventRecord::Lost(_) if raw.kind == Kind::Switches => waits.forget_open(),
                    EventRecord::Exit(gone) => waits.forget(gone.tid),
                    other => tracker.follow(&other),
                }
            }
            if is_last {
                ended.extend(waits.end_all(queue::now(), family::is_running));
            }
            ended.drain(..).for_each(|wait| add_wait(&mut tracker, wait));
        }
        let duration = started.elapsed();
        drop((stacks, switches));
        tracker.finish(vec![Measure::standard(OFF_CPU, MeasureKind::Delta)], &[0], duration)
    }
}

fn add_wait(tracker: &mut Tracker<'_, ThisMachine>, wait: Wait<crate::tally::Stack>) {
    let mut stack = wait.stack.unwrap_or_else(|| {
        let thread = tracker.thread_name(wait.pid, wait.thread);
        let empty = tracker.tally.stack(thread, []);
        tracker
            .tally
            .ending_in(empty, if wait.began_before { WAITING_BEFORE } else { WAIT_NOT_SAMPLED })
    });
    if wait.is_preempted {
        stack = tracker.tally.ending_in(stack, PREEMPTED);
    }
    tracker.tally.add(stack, 0, wait.nanos);
}

/// Runs the command to its end, and samples it and its children. `is_stopping` asks it to end.
pub fn record_command(
    command: &mut Command,
    hertz: u32,
    is_stopping: &dyn Fn() -> bool,
) -> Result<(Recording, ExitStatus), SamplerError> {
    let (mut events, mut binaries) = (Events::new(Kind::Clock { hertz }), Binaries::default());
    events.attach_to_next_child()?;
    let program = command.get_program().display().to_string();
    let failure = |error| SamplerError::Refused(format!("cannot run {program}: {error}"));
    let (mut child, mut status, mut stopping_since) = (None, None, None);
    let first = Reading::new(accounting::of_children());
    let clock = sample_clock(&mut events, &mut binaries, |_, _| {
        let child = match &mut child {
            Some(child) => child,
            None => child.insert(command.spawn().map_err(failure)?),
        };
        status = child.try_wait().map_err(failure)?;
        if status.is_none()
            && is_stopping()
            && stopping_since.get_or_insert_with(Instant::now).elapsed() > STOP_GRACE
        {
            stopping_since = None;
            let _ = kill_process(Pid::from_child(child), Signal::TERM);
        }
        // Short, since the profile lasts until the end is noticed.
        Ok(status.is_none().then_some(Duration::from_millis(5)))
    })?;
    let used = Reading::new(accounting::of_children()).used_since(first, clock.counted);
    Ok((clock.finish(used)?, status.unwrap_or_default()))
}

/// Samples of the CPU's clock, each counted as one.
struct ClockSamples<'a> {
    tracker: Tracker<'a, ThisMachine>,
    duration: Duration,
    /// By the events.
    counted: Duration,
    period: Duration,
    sees_kernel: bool,
}

/// `next` is given the time so far, and says how much is left at most.
fn sample_clock<'a>(
    events: &mut Events,
    binaries: &'a mut Binaries,
    mut next: impl FnMut(&mut Events, Duration) -> Result<Option<Duration>, SamplerError>,
) -> Result<ClockSamples<'a>, SamplerError> {
    // It takes a while, during which samples would be lost.
    if events.sees_kernel() {
        LazyLock::force(&KERNEL);
    }
    let (mut tracker, mut queue) = (Tracker::new(ThisMachine, binaries), Queue::default());
    events.start()?;
    let started = Instant::now();
    loop {
        let left = next(events, started.elapsed())?;
        let duration = started.elapsed();
        match left {
            Some(left) => std::thread::sleep(left.min(events.pause())),
            None => events.disable(),
        }
        for raw in queue.take(&mut [events], left.is_none()) {
            match raw.parse() {
                Some(EventRecord::Sample(sample)) => {
                    if events.is_only_count(&sample) {
                        let stack = tracker.stack(&sample);
                        tracker.tally.add(stack, 0, 1);
                    }
                }
                Some(lost @ EventRecord::Lost(_)) => {
                    tracker.follow(&lost);
                    tracker.forget_processes();
                }
                other => other.iter().for_each(|record| tracker.follow(record)),
            }
        }
        if left.is_none() {
            let (period, sees_kernel) = (events.period(), events.sees_kernel());
            return Ok(ClockSamples {
                tracker,
                duration,
                counted: events.stop(),
                period,
                sees_kernel,
            });
        }
    }
}

/// What one sample stands for, and the time that none does, in nanoseconds. Together they are `used`.
fn share_out(used: u64, samples: u64, period: u64) -> (u64, u64) {
    let unsampled = used.saturating_sub(samples * period);
    // So little is only chance: where each thread happened to be between two samples.
    if samples > 0 && unsampled < used / 100 { (used / samples, 0) } else { (period, unsampled) }
}

impl ClockSamples<'_> {
    fn finish(self, used: Duration) -> Result<Recording, SamplerError> {
        let Self { mut tracker, duration, period, sees_kernel, .. } = self;
        let (used, period) = (used.as_nanos() as u64, period.as_nanos() as u64);
        // The kernel counts other lost records with the samples.
        let lost = tracker.counts.lost.min((used / period).saturating_sub(tracker.counts.samples));
        let (each, unsampled) = share_out(used, tracker.counts.samples + lost, period);
        let stack = tracker.tally.stand_in(LOST);
        tracker.tally.add(stack, 0, lost);
        tracker.tally.multiply(each as i64);
        let stack = tracker.tally.stand_in(if sees_kernel { TOO_BRIEF } else { IN_KERNEL });
        tracker.tally.add(stack, 0, unsampled);
        let measure = Measure { period: each as i64, ..Measure::standard(CPU, MeasureKind::Delta) };
        tracker.finish(vec![measure], &[0], duration)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_total_is_the_kernels_however_many_samples_there_are() {
        assert_eq!(share_out(10_050, 100, 100), (100, 0));
        assert_eq!(share_out(9_000, 100, 100), (90, 0));
        assert_eq!(share_out(15_000, 100, 100), (100, 5_000));
        assert_eq!(share_out(70, 0, 100), (100, 70));
    }
}
