//! A scheduled scrape: one request at a time, and none to a target that is unwell.

use flamelake_model::Endpoint;
use flamelake_model::fleet::Presence;
use flamelake_model::record::Round;

use super::{Brief, Scraper};
use crate::backoff::Backoff;
use crate::fetch::{Cause, Failure};
use crate::probe::Request;
use crate::records::{Attempt, Occasion};

impl Scraper {
    pub(super) async fn round(&mut self, brief: &Brief, round: Round) {
        let Brief { target, settings, .. } = brief;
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

    /// Whether the round should end before this request.
    fn gives_way(&self, endpoint: Endpoint) -> bool {
        let brief = self.brief.borrow();
        let replaced =
            self.next_capture(&brief).is_some_and(|order| order.kinds.contains(&endpoint));
        self.stop.is_cancelled() || !brief.is_scheduled() || (replaced && endpoint == Endpoint::Cpu)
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
