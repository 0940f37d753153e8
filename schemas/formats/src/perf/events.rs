//! The profile type that each of perf's events becomes.

use flamelake_model::measure::{COUNT, CPU, NANOSECONDS, SAMPLES};

const CLOCKS: [&str; 2] = ["cpu-clock", "task-clock"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Event<'a> {
    /// As printed, such as `cycles:ppp`.
    pub spelt: &'a str,
    pub has_period: bool,
}

impl Event<'_> {
    /// Without modifiers, and without terms as in `cycles/period=1000/`.
    fn name(&self) -> &str {
        let is_modifiers = |text: &str| text.chars().all(|c| "ukhIGHpPSDWebR".contains(c));
        let name = match self.spelt.rsplit_once(':') {
            Some((name, modifiers)) if is_modifiers(modifiers) => name,
            _ => self.spelt,
        };
        match name.split_once('/') {
            // In `cpu/cycles/` and `cpu/event=0x3c/`, the first part is the device.
            Some((first, terms)) if terms.contains('=') && !terms.contains("event=") => {
                if first == CPU { name } else { first }
            }
            _ => name,
        }
    }

    /// Such as `sched:sched_switch`, which is recorded each time that it happens.
    pub fn is_tracepoint(&self) -> bool {
        self.name().contains(':')
    }

    fn is_clock(&self) -> bool {
        CLOCKS.contains(&self.name())
    }
}

/// A name and a unit for each. Two events never share a type, since they may count the same work.
pub fn columns(events: &[Event<'_>]) -> Vec<(String, &'static str)> {
    let is_unique = |one: &Event<'_>| events.iter().filter(|e| e.name() == one.name()).count() == 1;
    let cpu = events.iter().find(|event| event.is_clock() && is_unique(event));
    let column = |event: &Event<'_>| {
        let name = if is_unique(event) { event.name() } else { event.spelt };
        if !event.has_period && !event.is_tracepoint() {
            let name = if events.len() == 1 { SAMPLES.into() } else { format!("{name}_{SAMPLES}") };
            (name, COUNT)
        } else if Some(event) == cpu {
            (CPU.to_owned(), NANOSECONDS)
        } else if event.is_clock() || event.name() == "offcpu-time" {
            (name.to_owned(), NANOSECONDS)
        } else {
            (if name.is_empty() { "events" } else { name }.to_owned(), COUNT)
        }
    };
    events.iter().map(column).collect()
}
