//! The captures that rules start.

use std::time::Duration;

use flamelake_http::{ApiError, ErrorCode};
use flamelake_model::UnixNanos;
use flamelake_model::capture::Capture;
use flamelake_model::watch::{RuleCapture, WatchChange};
use flamelake_store::catalog::{Commit, Listing, Reach, State};

use crate::control::failure;
use crate::{CaptureRequest, Control};

/// Captures never expire, and rules must leave room for those that people ask for.
const KEPT_OF_EACH_RULE: usize = 10;
const KEPT_OF_ALL_RULES: usize = 100;

impl Control {
    /// Gives the capture's id, or `None` while the rule cools down for these targets.
    pub async fn start_for_rule(
        &self,
        rule: &str,
        cool_down: Duration,
        request: &CaptureRequest,
    ) -> Result<Option<String>, ApiError> {
        let select = request.select.clone().unwrap_or_default();
        let is_cooling = |state: &State, now: UnixNanos| {
            let mut earlier = state.watch.rule_captures.iter();
            earlier
                .any(|one| one.rule == rule && one.select == select && now < one.time + cool_down)
        };
        let state = self.store()?.catalog.refresh().await.map_err(failure)?;
        if is_cooling(&state, self.now()) {
            return Ok(None);
        }
        if let Some(oldest) = one_too_many(&state.watch.rule_captures, rule) {
            // Its record is all that keeps its own targets from being captured again.
            if self.now() < oldest.time + cool_down {
                let message = "too many of the rules' captures are still cooling down";
                return Err(ApiError::new(ErrorCode::Busy, message));
            }
            self.forget(&state, oldest).await?;
        }
        // In the capture's own commit, so that two watchers start only one.
        let note = |state: &State, capture: &Capture| {
            if is_cooling(state, capture.requested) {
                return Err(ApiError::new(ErrorCode::Busy, "another watcher has just started it"));
            }
            let mut all = state.watch.rule_captures.clone();
            let (rule, select) = (rule.to_owned(), select.clone());
            all.push(RuleCapture {
                rule,
                select,
                time: capture.requested,
                capture: capture.id.clone(),
            });
            Ok(WatchChange { rule_captures: Some(all), ..WatchChange::default() })
        };
        Ok(Some(self.start_with(request, note).await?.summary.id))
    }

    async fn forget(&self, state: &State, old: &RuleCapture) -> Result<(), ApiError> {
        if state.captures.contains_key(&old.capture) {
            self.delete(&old.capture).await?;
        }
        let forget = |state: &Listing, commit: Commit| {
            let rest = state.watch.rule_captures.iter().filter(|one| *one != old).cloned();
            let watch =
                WatchChange { rule_captures: Some(rest.collect()), ..WatchChange::default() };
            Ok((Some(Commit { watch, ..commit }), ()))
        };
        self.amend(Reach::default(), forget).await
    }
}

/// The capture that must go before this rule starts another. `all` has the oldest first.
fn one_too_many<'a>(all: &'a [RuleCapture], rule: &str) -> Option<&'a RuleCapture> {
    let own = Vec::from_iter(all.iter().filter(|one| one.rule == rule));
    if own.len() >= KEPT_OF_EACH_RULE {
        return Some(own[0]);
    }
    all.first().filter(|_| all.len() >= KEPT_OF_ALL_RULES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rules_oldest_capture_makes_room_for_its_next() {
        let capture = |at: usize| RuleCapture {
            rule: format!("r{}", at % 12),
            select: String::new(),
            time: UnixNanos::from_seconds(at as i64),
            capture: at.to_string(),
        };
        let oldest = |count: usize, rule| {
            one_too_many(&Vec::from_iter((0..count).map(capture)), rule)
                .map(|one| one.time.seconds())
        };
        assert_eq!(
            [oldest(99, "r3"), oldest(100, "r3"), oldest(120, "r3")],
            [None, Some(0), Some(3)]
        );
    }
}
