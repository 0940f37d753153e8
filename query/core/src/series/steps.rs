//! What one step of a series holds. No IO.
//!
//! A delta is spread evenly over the time that it stands for, so a rate does not depend on the step.
//! For example, 30 s of CPU in a round of a minute give 7.5 s to each step of 15 s: half a core.

use flamelake_model::time::nanos;
use flamelake_model::{TimeRange, UnixNanos};

use super::outline::Figures;
use crate::select::rates::union;
use crate::select::terms::{self, Cover, Delta, Gaps, Part, Term};

/// What the series of one group share in one step.
pub(super) struct Step {
    pub within: TimeRange,
    pub divisor: i128,
    /// In which any process was live. `None` when there is no rate.
    pub live_seconds: Option<f64>,
    pub profiles: u64,
    pub restarts: u64,
}

fn seconds(time: Option<TimeRange>) -> f64 {
    time.map_or(0.0, |time| time.length().as_secs_f64())
}

/// The part of `amount` that falls within a step. The parts of all steps add up to it exactly.
fn spread(amount: i128, span: TimeRange, within: TimeRange) -> i128 {
    let Some(part) = span.intersect(within) else { return 0 };
    if part == span {
        return amount;
    }
    let length = i128::from(nanos(span.length()));
    let until = |time: UnixNanos| {
        let passed = i128::from(nanos(time.since(span.start())));
        amount / length * passed + amount % length * passed / length
    };
    until(part.end()) - until(part.start())
}

impl Step {
    /// `None` when nothing was profiled in it, nor known to be idle.
    pub fn new(terms: &[&Term], reporting: &[TimeRange], within: TimeRange) -> Option<Self> {
        let mut lives: Vec<TimeRange> =
            reporting.iter().filter_map(|time| time.intersect(within)).collect();
        let (mut has_rate, mut has_point, mut profiles, mut restarts) =
            (true, !lives.is_empty(), 0, 0);
        for term in terms.iter().filter(|term| !term.is_subtracted()) {
            let cover = term.delta().and_then(|delta| delta.cover);
            let is_profiled = cover.is_none_or(|cover| cover.span.intersect(within).is_some());
            lives.extend(cover.and_then(|cover| cover.live_within(within)));
            has_rate &= cover.is_some();
            has_point |= is_profiled || cover.is_some_and(|cover| cover.gaps == Gaps::Idle);
            profiles += u64::from(is_profiled);
            restarts += u64::from(
                term.restarted && term.delta().is_some_and(|delta| within.contains(delta.start)),
            );
        }
        let is_gauge = terms.first().is_some_and(|term| term.delta().is_none());
        has_point.then(|| Self {
            within,
            divisor: if is_gauge { terms::divisor(terms.iter().copied(), within) } else { 1 },
            live_seconds: Some(union(&mut lives).as_secs_f64())
                .filter(|live| has_rate && *live > 0.0),
            profiles,
            restarts,
        })
    }

    /// What a profile whose own total is `amount` gives to this step.
    pub fn part(&self, term: &Term, amount: i128) -> Figures {
        let (value, cover) = match term.part {
            Part::Hold { .. } => (amount.saturating_mul(term.weight(self.within)), None),
            Part::Delta(Delta { weight, cover, .. }) => (weight.times(amount), cover),
        };
        let Some(cover @ Cover { span, gaps, duration, .. }) = cover else {
            return Figures { value, ..Figures::default() };
        };
        let part = spread(value, span, self.within);
        let rate = value as f64 / duration.as_secs_f64();
        let estimated = match gaps {
            Gaps::Idle => part as f64,
            _ => rate * seconds(cover.live_within(self.within)),
        };
        let after = TimeRange::new(span.end(), cover.live.1);
        let unscraped = match gaps {
            Gaps::MissedScrapes => {
                rate * seconds(after.and_then(|after| after.intersect(self.within)))
            }
            _ => 0.0,
        };
        Figures { value: part, estimated, unscraped }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{seeded, window};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_steps_add_up_to_the_profile_and_are_even(
            amount in any::<i64>(), (start, length, step) in (0..100i64, 1..200i64, 1..70i64),
        ) {
            let span = window(start, start + length);
            let steps = (0..300).map(|at| window(at * step, (at + 1) * step));
            let mut sum = 0;
            for within in steps {
                let part = spread(amount.into(), span, within);
                let even = amount as f64 * seconds(span.intersect(within)) / length as f64;
                prop_assert!((part as f64 - even).abs() <= 1.0 + even.abs() * 1e-12);
                sum += part;
            }
            prop_assert_eq!(sum, amount.into());
        }
    }
}
