//! How often findings and alerts are right, on real profiles and on fleets that are resampled from them.
//!
//! `EVALUATION_RUNS` sets the runs of each case, and `EVALUATION_DAYS` and `EVALUATION_SERVICES` the size
//! of a healthy fleet. `EVALUATION_PROFILES` names folders, with colons between them, of one process's
//! consecutive profiles: `cpu*`, and perhaps `heap*` and `goroutine*`. Without it, a few saved profiles
//! of the benchmark's Go target stand in, so that CI is repeatable.

mod builds;
mod chance;
#[path = "../suite/support/dice.rs"]
mod dice;
mod fleet;
mod program;
mod questions;
mod scores;
mod service;
mod simulated_store;
mod watching;

/// Change it after tuning anything to these runs, so that the figures are of runs not seen before.
const SEED: u64 = 12_000;

fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(format!("EVALUATION_{name}")).map_or(usual, |text| text.parse().unwrap())
}

fn dice(source: usize, run: u64) -> dice::Dice {
    dice::Dice(setting("SEED", SEED) + ((source as u64) << 32 | run))
}
