//! Counts how often each case is right, and holds that against its goal.

use std::collections::BTreeMap;

use statrs::distribution::{Binomial, DiscreteCDF};

/// With this many runs of a case its goal counts as it stands.
const FULL_RUNS: u64 = 200;
/// With fewer, a shortfall passes only if a product that meets its goal falls that short this often.
const BY_CHANCE: f64 = 0.1;

/// Per case: how often it was right, how often it was tried, and the share that it has to reach.
#[derive(Default)]
pub struct Scores(BTreeMap<&'static str, (u64, u64, f64)>);

impl Scores {
    pub fn count(
        &mut self,
        case: &'static str,
        goal: f64,
        is_right: bool,
        what: impl FnOnce() -> String,
    ) {
        let (right, tried, _) = self.0.entry(case).or_insert((0, 0, goal));
        (*right, *tried) = (*right + u64::from(is_right), *tried + 1);
        if !is_right && std::env::var_os("EVALUATION_MISSES").is_some() {
            println!("{case}: {}", what());
        }
    }

    pub fn check(self) {
        self.0
            .iter()
            .for_each(|(case, (right, tried, _))| println!("{right:4} of {tried:4}  {case}"));
        for (case, (right, tried, goal)) in self.0 {
            let is_chance =
                tried < FULL_RUNS && Binomial::new(goal, tried).unwrap().cdf(right) >= BY_CHANCE;
            assert!(right as f64 >= goal * tried as f64 || is_chance, "{case}: {right} of {tried}");
        }
    }
}
