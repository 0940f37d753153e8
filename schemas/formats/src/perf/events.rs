//! The profile type that each of perf's events becomes.

use flamelake_model::measure::{COUNT, CPU, CYCLES, NANOSECONDS, SAMPLES};

const CLOCKS: [&str; 2] = ["cpu-clock", "task-clock"];
const OFF_CPU: &str = "offcpu-time";

/// The same for the two kinds of core of a hybrid processor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Event<'a> {
    /// Without the device, and without terms as in `cycles/period=1000/`.
    name: &'a str,
    /// Such as `u`, which counts only the program's own code. Those of precision are left out.
    modifiers: &'a str,
    pub has_period: bool,
}

fn split_modifiers(text: &str) -> (&str, &str) {
    let are_modifiers = |text: &str| text.chars().all(|c| "ukhIGHpPSDWebRX".contains(c));
    text.rsplit_once(':').filter(|(_, modifiers)| are_modifiers(modifiers)).unwrap_or((text, ""))
}

impl<'a> Event<'a> {
    /// From `cycles:ppp`, `cpu_core/cycles:Pu/`, `cpu_atom/cycles/u`, `cycles/freq=99/` or `cpu/event=0x3c/`.
    pub fn new(spelt: &'a str, has_period: bool) -> Self {
        let (name, modifiers) = match spelt
            .split_once('/')
            .and_then(|(first, rest)| Some((first, rest.rsplit_once('/')?)))
        {
            Some((first, (terms, after))) => {
                let named =
                    terms.split(',').next().filter(|term| !term.is_empty() && !term.contains('='));
                let is_raw = ["event=", "config="].iter().any(|term| terms.contains(term));
                let (name, inner) = split_modifiers(named.unwrap_or(if is_raw {
                    &spelt[..spelt.len() - after.len()]
                } else {
                    first
                }));
                (name, if inner.is_empty() { after.trim_start_matches(':') } else { inner })
            }
            None => split_modifiers(spelt),
        };
        let name = if name == "cpu-cycles" { CYCLES } else { name };
        Self { name, modifiers: modifiers.trim_matches(['p', 'P']), has_period }
    }

    pub fn is_cycles(&self) -> bool {
        self.name == CYCLES
    }

    /// perf adds these samples when the recording ends, with times that mean nothing.
    pub fn is_off_cpu(&self) -> bool {
        self.name == OFF_CPU
    }

    /// Such as `sched:sched_switch`, which is recorded each time that it happens.
    pub fn is_tracepoint(&self) -> bool {
        self.name.contains(':')
    }

    fn is_clock(&self) -> bool {
        CLOCKS.contains(&self.name)
    }
}

/// A name and a unit for each. Two events never share a type, since they may count the same work.
pub fn columns(events: &[Event<'_>]) -> Vec<(String, &'static str)> {
    let is_unique = |one: &Event<'_>| events.iter().filter(|e| e.name == one.name).count() == 1;
    let cpu = events.iter().find(|event| event.is_clock() && is_unique(event));
    let column = |event: &Event<'_>| {
        let name = match is_unique(event) || event.modifiers.is_empty() {
            true => event.name.to_owned(),
            false => format!("{}:{}", event.name, event.modifiers),
        };
        if !event.has_period && !event.is_tracepoint() {
            let name = if events.len() == 1 { SAMPLES.into() } else { format!("{name}_{SAMPLES}") };
            (name, COUNT)
        } else if Some(event) == cpu {
            (CPU.to_owned(), NANOSECONDS)
        } else if event.is_clock() || event.is_off_cpu() {
            (name, NANOSECONDS)
        } else {
            (if name.is_empty() { "events".to_owned() } else { name }, COUNT)
        }
    };
    events.iter().map(column).collect()
}
