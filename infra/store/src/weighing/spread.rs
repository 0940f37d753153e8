//! What a profile gives to one step of a series. No IO.
//!
//! A delta is spread evenly over the time that it stands for, so a rate does not depend on the step.
//! For example, 30 s of CPU in a round of a minute give 7.5 s to each step of 15 s: half a core.

use flamelake_model::time::nanos;
use flamelake_model::{TimeRange, UnixNanos};

use super::terms::{Cover, Delta, Gaps, Part, Term};

/// A profile's part of a point, or the sum of those parts, before it is divided.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Portion {
    pub value: i128,
    /// With all missing time taken to be like the profile before it.
    pub estimated: f64,
    /// The part of that which is for scrapes that failed, or are yet to come.
    pub unscraped: f64,
}

impl Portion {
    pub fn add(&mut self, more: Self) {
        self.value = self.value.saturating_add(more.value);
        self.estimated += more.estimated;
        self.unscraped += more.unscraped;
    }
}

fn seconds(time: Option<TimeRange>) -> f64 {
    time.map_or(0.0, |time| time.length().as_secs_f64())
}

/// The part of `amount` that falls within a step. The parts of all steps add up to it exactly.
pub fn spread(amount: i128, span: TimeRange, within: TimeRange) -> i128 {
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

impl Term {
    /// What a profile whose own total is `amount` gives to a step.
    pub fn portion(&self, amount: i128, step: TimeRange) -> Portion {
        let Some(step) = step.intersect(self.within) else { return Portion::default() };
        let (value, cover) = match self.part {
            Part::Hold { .. } => (amount.saturating_mul(self.weight(step)), None),
            Part::Delta(Delta { weight, cover, .. }) => (weight.times(amount), cover),
        };
        let Some(cover @ Cover { span, gaps, duration, .. }) = cover else {
            return Portion { value, ..Portion::default() };
        };
        let part = spread(value, span, step);
        let rate = value as f64 / duration.as_secs_f64();
        let estimated = match gaps {
            Gaps::Idle => part as f64,
            _ => rate * seconds(cover.live_within(step)),
        };
        let after = TimeRange::new(span.end(), cover.live.1);
        let unscraped = match gaps {
            Gaps::MissedScrapes => rate * seconds(after.and_then(|after| after.intersect(step))),
            _ => 0.0,
        };
        Portion { value: part, estimated, unscraped }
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
