//! A scheduled scrape: one request at a time, and none to a target that is unwell.

use flamelake_model::fleet::Presence;
use flamelake_model::record::Round;
use flamelake_model::{Endpoint, Status};

use super::{Instructions, Scraper};
use crate::backoff::Backoff;
use crate::fetch::{Cause, Failure};
use crate::probe::Request;
use crate::records::{Attempt, Occasion};

/// More are lost only when the machine sleeps, or its clock jumps.
const MOST_LOST_ROUNDS: usize = 600;

impl Scraper {
    pub(super) async fn round(&mut self, instructions: &Instructions, round: Round) {
        let Instructions { target, settings, .. } = instructions;
        // Holds for the rest of the round.
        let mut obstacle = match &target.presence {
            Presence::Down(reason) => Some(Failure::not_asked(reason)),
            _ => None,
        };
        for &endpoint in target.runtime.scheduled() {
            if self.gives_way(endpoint) {
                return;
            }
            let occasion = Occasion::Round(round);
            let attempt = Attempt { target, endpoint, occasion, time: self.now() };
            let held = self.backoffs.get(&endpoint).and_then(|backoff| backoff.holds(round));
            if let Some(failure) = obstacle.clone().or(held) {
                self.deliver(attempt, Err(failure));
                continue;
            }
            let request = Request {
                endpoint,
                duration: settings.duration(),
                timeout: settings.timeout(),
                goroutine_dump: false,
                keep_reply: settings.keep_originals_seconds > 0,
            };
            let reply = self.probe.take(target, request).await;
            let failure = reply.as_ref().err();
            obstacle = failure.and_then(|failure| match failure.cause {
                Cause::Unreachable => Some(failure.clone()),
                Cause::Silent => {
                    Some(Failure::not_asked(format!("{endpoint}: {}", failure.reason)))
                }
                _ => None,
            });
            if reply.as_ref().is_ok_and(|reply| reply.restarted) {
                self.backoffs.values_mut().for_each(Backoff::restarted);
            }
            self.backoffs.entry(endpoint).or_default().note(round, failure);
            self.log(attempt, failure);
            self.deliver(attempt, reply);
        }
    }

    /// Records the rounds whose turns went by while this scraper was busy, or they would look whole.
    pub(super) fn account_for_lost_rounds(&mut self, instructions: &Instructions, status: &Status) {
        let (now, target) = (self.now(), &instructions.target);
        for _ in 0..MOST_LOST_ROUNDS {
            let is_lost =
                |round: &Round| self.schedule.is_lost(round.start, now, instructions.pace());
            let Some(round) = self.unaccounted.filter(is_lost) else { return };
            self.unaccounted = Some(Round { start: round.start + round.interval, ..round });
            if !instructions.has_round(round.start) || !self.instructions.borrow().is_scheduled() {
                continue;
            }
            // A capture reads the others itself, and the schedule's counters go on across it.
            let endpoints = if matches!(status, Status::Failed(_)) {
                target.runtime.scheduled()
            } else {
                &[Endpoint::Cpu]
            };
            for &endpoint in endpoints {
                let attempt = Attempt {
                    target,
                    endpoint,
                    occasion: Occasion::Round(round),
                    time: round.start,
                };
                for record in self.recorder.not_taken(attempt, status) {
                    self.context.outbox.send(&record);
                }
            }
        }
    }

    /// Whether the round should end before this request.
    fn gives_way(&self, endpoint: Endpoint) -> bool {
        let instructions = self.instructions.borrow();
        let replaced =
            self.next_capture(&instructions).is_some_and(|order| order.kinds.contains(&endpoint));
        self.stop.is_cancelled()
            || !instructions.is_scheduled()
            || (replaced && endpoint == Endpoint::Cpu)
    }

    /// Only what has changed.
    fn log(&mut self, Attempt { target, endpoint, .. }: Attempt<'_>, failure: Option<&Failure>) {
        let target = target.id();
        match failure.filter(|failure| failure.cause != Cause::Missing) {
            Some(Failure { reason, .. }) => {
                if self.complaints.insert(endpoint, reason.clone()).as_ref() != Some(reason) {
                    tracing::warn!("{target} {endpoint}: {reason}");
                }
            }
            None => {
                if self.complaints.remove(&endpoint).is_some() {
                    tracing::info!("{target} {endpoint}: it answers again");
                }
            }
        }
    }
}
