//! The profiles of a small service, release after release.

use std::ops::Range;

use flamelake_model::Record;

use super::Dice;
use super::lake::cpu;

/// Four instances at 0.75 cores each. `more` is what else each does in a minute, as a stack and its milliseconds.
pub fn running(
    labels: &str,
    minutes: Range<i64>,
    more: impl Fn(i64, &str) -> Option<(&'static str, u64)>,
) -> Vec<Record> {
    let mut records = Vec::new();
    for minute in minutes {
        let mut dice = Dice(minute as u64);
        for instance in ["a", "b", "c", "d"] {
            let usual = [("main;serve;parse", 2000), ("main;serve;render", 4000), ("gc", 1500)];
            let stack = |(stack, millis): (&str, u64)| {
                format!("{stack} {}", millis * (970 + dice.below(61)) * 1000)
            };
            let stacks = Vec::from_iter(usual.into_iter().chain(more(minute, instance)).map(stack));
            records.push(
                cpu(&format!("{labels} instance={instance}"), minute * 60, &stacks.join(", "))
                    .record(),
            );
        }
    }
    records
}

pub fn healthy(labels: &str, minutes: Range<i64>) -> Vec<Record> {
    running(labels, minutes, |_, _| None)
}

/// With 0.8 cores more in all.
pub fn slow(labels: &str, minutes: Range<i64>) -> Vec<Record> {
    running(labels, minutes, |_, _| Some(("main;serve;checkFraud", 2000)))
}
