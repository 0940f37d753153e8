//! One target's share of a capture.

use std::time::Duration;

use flamelake_model::capture::CaptureOrder;
use flamelake_model::fleet::Capturing;
use flamelake_model::{Endpoint, UnixNanos};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Instructions, Scraper};
use crate::fetch::{Cause, Failure};
use crate::probe::{Reply, Request};
use crate::records::{Attempt, Occasion};

/// CPU waits for the snapshots, so as not to measure their writing. It waits no longer than this,
/// so that all targets' profiles cover one moment.
const SNAPSHOTS_FIRST: Duration = Duration::from_secs(2);
/// A second agent may begin a scheduled profile for this long, before it hears of the capture.
const ORDERS_LAG: Duration = Duration::from_secs(3);
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(1);
/// More than can run at once.
const CAPTURES_REMEMBERED: usize = 32;

/// Requests that are under way. Each gives its endpoint and the time at which it was sent.
type Requests = JoinSet<(Endpoint, UnixNanos, Result<Reply, Failure>)>;

impl Scraper {
    pub(super) async fn capture(&mut self, instructions: &Instructions, order: &CaptureOrder) {
        self.captures_begun.push_front(order.capture.clone());
        self.captures_begun.truncate(CAPTURES_REMEMBERED);
        let begun = Capturing { capture: order.capture.clone(), since: self.now() };
        self.context.capturing.send_modify(|all| drop(all.insert(order.target.clone(), begun)));

        self.take_profiles(instructions, order).await;

        self.recorder.hand_back(instructions.settings.interval());
        if order.kinds.contains(&Endpoint::Cpu) {
            self.schedule.skip_until(self.now());
        }
    }

    async fn take_profiles(&mut self, instructions: &Instructions, order: &CaptureOrder) {
        let (start, end) =
            (Occasion::CaptureStart(&order.capture), Occasion::CaptureEnd(&order.capture));
        let snapshots = || order.kinds.iter().copied().filter(|kind| !kind.is_timed());
        let mut requests = Requests::new();
        snapshots().for_each(|endpoint| self.send(&mut requests, instructions, order, endpoint));
        let first = self.collect(&mut requests, instructions, order, start);
        let _ = tokio::time::timeout(SNAPSHOTS_FIRST, first).await;

        let over = Instant::now() + Duration::from_secs(order.duration_seconds);
        if self.is_wanted(order) && !self.stop.is_cancelled() {
            for endpoint in order.kinds.iter().filter(|kind| kind.is_timed()) {
                self.send(&mut requests, instructions, order, *endpoint);
            }
        }
        // Neither a stop nor a cancellation cuts this short: a dropped request can jam a profiler.
        self.collect(&mut requests, instructions, order, start).await;

        let counting: Vec<_> =
            snapshots().filter(|kind| self.recorder.is_counting(*kind)).collect();
        if counting.is_empty() {
            return;
        }
        let is_dropped = |instructions: &std::sync::Arc<Instructions>| !lists(instructions, order);
        tokio::select! {
            biased;
            _ = self.instructions.wait_for(is_dropped) => return,
            () = sleep_until(over) => {}
            // What is left undone is ordered again after a restart.
            () = self.stop.cancelled() => return,
        }
        counting
            .into_iter()
            .for_each(|endpoint| self.send(&mut requests, instructions, order, endpoint));
        self.collect(&mut requests, instructions, order, end).await;
    }

    fn is_wanted(&self, order: &CaptureOrder) -> bool {
        lists(&self.instructions.borrow(), order)
    }

    /// A busy profiler is asked again, for as long as another agent's scheduled profile can last.
    fn send(
        &self,
        requests: &mut Requests,
        instructions: &Instructions,
        order: &CaptureOrder,
        endpoint: Endpoint,
    ) {
        let request = Request {
            endpoint,
            duration: Duration::from_secs(order.duration_seconds),
            timeout: instructions.settings.timeout(),
            goroutine_dump: order.goroutine_dump,
            keep_reply: true,
        };
        let (probe, target, order) =
            (self.probe.clone(), instructions.target.clone(), order.clone());
        let (clock, latest, stop) =
            (self.context.clock.clone(), self.instructions.clone(), self.stop.clone());
        let give_up = Instant::now() + instructions.settings.duration() + ORDERS_LAG;
        requests.spawn(async move {
            loop {
                let (time, reply) = (clock(), probe.take(&target, request).await);
                let is_busy = reply.as_ref().is_err_and(|failure| failure.cause == Cause::Busy);
                if is_busy && Instant::now() < give_up {
                    sleep(ASK_AGAIN_AFTER).await;
                    if !stop.is_cancelled() && lists(&latest.borrow(), &order) {
                        continue;
                    }
                }
                return (endpoint, time, reply);
            }
        });
    }

    /// Cancel safe. What arrives after the capture was cancelled is dropped.
    async fn collect(
        &mut self,
        requests: &mut Requests,
        instructions: &Instructions,
        order: &CaptureOrder,
        occasion: Occasion<'_>,
    ) {
        while let Some(joined) = requests.join_next().await {
            if let Ok((endpoint, time, reply)) = joined
                && self.is_wanted(order)
            {
                self.deliver(
                    Attempt { target: &instructions.target, endpoint, occasion, time },
                    reply,
                );
            }
        }
    }
}

fn lists(instructions: &Instructions, order: &CaptureOrder) -> bool {
    instructions.captures.iter().any(|listed| listed.capture == order.capture)
}
