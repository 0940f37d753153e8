//! Runs blocking jobs in order, a few at a time.
//!
//! A thread goes from one job straight to the next. A semaphore would put it to sleep and wake
//! another, whose caches are cold, and for which the allocator would keep pages of its own.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::oneshot;

/// How long a thread waits for another job. It spans the pauses within a burst.
const LINGER: Duration = Duration::from_millis(100);

type Job = Box<dyn FnOnce() + Send>;

pub struct Decoders {
    queue: Mutex<Queue>,
    has_jobs: Condvar,
}

struct Queue {
    /// By number. Each belongs to a caller that is still waiting.
    jobs: VecDeque<(u64, Job)>,
    last_number: u64,
    lingering_threads: usize,
    spare_threads: usize,
}

/// Takes back a job that has not begun, so that an abandoned upload's body is freed with its budget.
struct Ticket<'a>(&'a Decoders, u64);

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let mut queue = self.0.queue();
        if let Ok(at) = queue.jobs.binary_search_by_key(&self.1, |(number, _)| *number) {
            queue.jobs.remove(at);
        }
    }
}

impl Decoders {
    pub fn new(spare_threads: usize) -> Arc<Self> {
        let queue =
            Queue { jobs: VecDeque::new(), last_number: 0, lingering_threads: 0, spare_threads };
        Arc::new(Self { queue: Mutex::new(queue), has_jobs: Condvar::new() })
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Fails if the job panics.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, &'static str> {
        let (reply, outcome) = oneshot::channel();
        let _ticket = self.add(Box::new(move || drop(reply.send(job()))));
        outcome.await.map_err(|_| "decoding has panicked")
    }

    fn add(self: &Arc<Self>, job: Job) -> Ticket<'_> {
        let mut queue = self.queue();
        queue.last_number += 1;
        let number = queue.last_number;
        queue.jobs.push_back((number, job));
        if queue.jobs.len() <= queue.lingering_threads {
            self.has_jobs.notify_one();
        } else if queue.spare_threads > 0 {
            queue.spare_threads -= 1;
            let decoders = self.clone();
            tokio::task::spawn_blocking(move || {
                while let Some(job) = decoders.next_or_retire() {
                    let _ = catch_unwind(AssertUnwindSafe(job));
                }
            });
        }
        Ticket(self, number)
    }

    /// Under one lock, so that no job is left without a thread.
    fn next_or_retire(&self) -> Option<Job> {
        let mut queue = self.queue();
        queue.lingering_threads += 1;
        let waited = self.has_jobs.wait_timeout_while(queue, LINGER, |queue| queue.jobs.is_empty());
        let (mut queue, _) = waited.unwrap_or_else(PoisonError::into_inner);
        queue.lingering_threads -= 1;
        let next = queue.jobs.pop_front();
        queue.spare_threads += usize::from(next.is_none());
        next.map(|(_, job)| job)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_panic_fails_only_its_own_job() {
        let decoders = Decoders::new(1);
        let (first, second) = tokio::join!(decoders.run(|| panic!("a bug")), decoders.run(|| 2));
        assert!(first.is_err());
        assert_eq!(second, Ok(2));
    }

    #[tokio::test]
    async fn an_abandoned_job_is_freed_while_it_waits() {
        let (decoders, body) = (Decoders::new(1), Arc::new(()));
        let (release, released) = std::sync::mpsc::channel::<()>();
        let mut first = decoders.run(move || released.recv()).boxed();
        assert!((&mut first).now_or_never().is_none());
        let held = body.clone();
        assert!(decoders.run(move || drop(held)).now_or_never().is_none());
        assert_eq!(Arc::strong_count(&body), 1);
        release.send(()).unwrap();
        assert_eq!(first.await, Ok(Ok(())));
    }
}
