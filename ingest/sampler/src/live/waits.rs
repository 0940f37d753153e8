//! Times threads' waits from the kernel's records of switches. No IO.

use foldhash::HashMap;

use crate::host::Pid;

/// Where switches come faster than their stacks can be read, a wait this short is taken to be where
/// its thread last waited. A longer one could mislead.
const BRIEF_NANOS: u64 = 1_000_000;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Wait<S> {
    pub pid: Pid,
    pub thread: Pid,
    pub nanos: u64,
    pub stack: Option<S>,
    /// The thread could have run.
    pub is_preempted: bool,
    pub began_before: bool,
}

pub(super) struct Waits<S> {
    /// Each with the time at which it began.
    open: HashMap<Pid, (u64, Wait<S>)>,
    /// Each thread's last, and whether a wait has had it.
    stacks: HashMap<Pid, (S, bool)>,
}

impl<S: Clone> Waits<S> {
    /// Each thread, given with its process, is taken to wait until a record shows otherwise.
    pub fn new(threads: Vec<(Pid, Pid)>, now: u64) -> Self {
        let wait = |(pid, thread)| {
            (
                thread,
                (
                    now,
                    Wait {
                        pid,
                        thread,
                        nanos: 0,
                        stack: None,
                        is_preempted: false,
                        began_before: true,
                    },
                ),
            )
        };
        Self { open: threads.into_iter().map(wait).collect(), stacks: HashMap::default() }
    }

    /// It comes just before the switch.
    pub fn note_stack(&mut self, thread: Pid, stack: S) {
        self.stacks.insert(thread, (stack, false));
    }

    pub fn begin(&mut self, pid: Pid, thread: Pid, time: u64, is_preempted: bool) {
        let own = self.stacks.get_mut(&thread).filter(|(_, is_used)| !is_used);
        let stack = own.map(|(stack, is_used)| {
            *is_used = true;
            stack.clone()
        });
        // A thread that two events watch has each record twice.
        let stack = stack.or_else(|| self.open.remove(&thread)?.1.stack);
        self.open.insert(
            thread,
            (time, Wait { pid, thread, nanos: 0, stack, is_preempted, began_before: false }),
        );
    }

    pub fn end(&mut self, thread: Pid, time: u64) -> Option<Wait<S>> {
        let (since, mut wait) = self.open.remove(&thread)?;
        wait.nanos = time.saturating_sub(since);
        if wait.stack.is_none() && wait.nanos <= BRIEF_NANOS {
            wait.stack = self.stacks.get(&thread).map(|(stack, _)| stack.clone());
        }
        Some(wait)
    }

    pub fn forget(&mut self, thread: Pid) {
        self.open.remove(&thread);
        self.stacks.remove(&thread);
    }

    /// Records are lost, and any of these may have ended.
    pub fn forget_open(&mut self) {
        self.open.clear();
    }

    /// A thread that has never switched has either waited all along, or run all along.
    pub fn end_all(&mut self, time: u64, is_running: impl Fn(Pid, Pid) -> bool) -> Vec<Wait<S>> {
        let threads = Vec::from_iter(self.open.keys().copied());
        let waits = threads.into_iter().filter_map(|thread| self.end(thread, time));
        waits.filter(|wait| !(wait.began_before && is_running(wait.pid, wait.thread))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_brief_wait_borrows_the_stack_before_it() {
        let mut waits = Waits::new(vec![(1, 1), (1, 2), (1, 3)], 0);
        let mut wait_for = |stack: Option<&'static str>, nanos: u64| {
            stack.into_iter().for_each(|stack| waits.note_stack(1, stack));
            waits.begin(1, 1, 10, false);
            waits.end(1, 10 + nanos).map(|wait| (wait.stack, wait.nanos)).unwrap()
        };
        assert_eq!(wait_for(Some("read"), 5_000_000), (Some("read"), 5_000_000));
        assert_eq!(wait_for(None, 7), (Some("read"), 7));
        assert_eq!(wait_for(None, 5_000_000), (None, 5_000_000));
        let rest = waits.end_all(90, |_, thread| thread == 3);
        assert_eq!(
            Vec::from_iter(rest.iter().map(|one| (one.thread, one.nanos, one.began_before))),
            [(2, 90, true)]
        );
    }
}
