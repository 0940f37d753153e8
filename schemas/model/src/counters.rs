//! The increase between two readings of counters that run from process start.

use foldhash::HashMap;

use crate::profile::ProfileError;
use crate::{Frame, Kind, Measure, Profile};

/// One reading, reduced to what the next difference needs: no names, only hashes.
#[derive(Debug, Clone)]
pub struct Reading {
    measures: Vec<Measure>,
    /// For each distinct stack, its row in `values`.
    rows: HashMap<u128, usize>,
    values: Vec<i64>,
}

#[derive(Debug)]
pub struct Increase {
    pub profile: Profile,
    /// The process started anew, so the increase is all that it has counted since.
    pub restarted: bool,
}

impl Reading {
    /// Reads the cumulative measures of `profile`, and ignores the others.
    pub fn of(profile: &Profile) -> Self {
        Self::keyed(profile, &profile.sample_keys(Frame::counter_key))
    }

    fn keyed(profile: &Profile, keys: &[u128]) -> Self {
        let all = profile.measures().iter().enumerate();
        let (columns, measures): (Vec<usize>, Vec<Measure>) =
            all.filter(|(_, m)| m.kind == Kind::Cumulative).map(|(at, m)| (at, m.clone())).unzip();
        let mut reading = Self { measures, rows: HashMap::default(), values: Vec::new() };
        for (sample, key) in profile.samples().zip(keys) {
            // Several addresses on one line make one stack appear twice.
            let next = reading.rows.len();
            let row = *reading.rows.entry(*key).or_insert(next);
            reading.values.resize(reading.rows.len() * columns.len(), 0);
            for (slot, column) in reading.values[row * columns.len()..].iter_mut().zip(&columns) {
                *slot += sample.values[*column];
            }
        }
        reading
    }

    fn value(&self, key: u128, measure: usize) -> i64 {
        self.rows.get(&key).map_or(0, |row| self.values[row * self.measures.len() + measure])
    }

    /// Within one process life no counter falls and no stack vanishes. The total alone would miss
    /// a restart that has already overtaken it.
    fn continues(&self, earlier: &Self) -> bool {
        let same_columns =
            self.measures.iter().map(|m| &m.name).eq(earlier.measures.iter().map(|m| &m.name));
        let holds = |key: &u128| {
            (0..self.measures.len()).all(|at| self.value(*key, at) >= earlier.value(*key, at))
        };
        same_columns && earlier.rows.keys().all(holds)
    }

    /// Moves on to `profile`, and returns what its counters gained, as deltas.
    pub fn advance(&mut self, profile: &Profile) -> Result<Increase, ProfileError> {
        let keys = profile.sample_keys(Frame::counter_key);
        let earlier = std::mem::replace(self, Self::keyed(profile, &keys));
        let restarted = !self.continues(&earlier);
        let deltas = self.measures.iter().map(|m| Measure { kind: Kind::Delta, ..m.clone() });
        let mut booked = vec![false; self.rows.len()];
        let profile = profile.project(deltas.collect(), |index, _, values| {
            let key = keys[index];
            let repeat = std::mem::replace(&mut booked[self.rows[&key]], true);
            for (at, value) in values.iter_mut().enumerate() {
                let before = if restarted { 0 } else { earlier.value(key, at) };
                *value = if repeat { 0 } else { self.value(key, at).saturating_sub(before) };
            }
        })?;
        Ok(Increase { profile, restarted })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::profile::NO_LABELS;
    use crate::{Function, ProfileBuilder};

    /// Each reading is `stack=value` words; each increase is the same, with `!` for a restart.
    fn check(readings: &[&str], expected: &[&str]) {
        let mut profiles = readings.iter().map(|text| {
            let stacks = text.split_whitespace().map(|word| word.split_once('=').unwrap());
            let stacks = stacks.map(|(stack, value)| (stack.split(';'), value.parse().unwrap()));
            let measure = Measure::standard("alloc_space", Kind::Cumulative);
            Profile::from_stacks(measure, Duration::ZERO, stacks).unwrap()
        });
        let mut reading = Reading::of(&profiles.next().unwrap());
        let increases = profiles.map(|profile| {
            let Increase { profile, restarted } = reading.advance(&profile).unwrap();
            assert_eq!(profile.measures()[0].kind, Kind::Delta);
            let words = profile.samples().map(|sample| {
                let names = sample.stack.iter().map(|id| profile.frames()[*id].name());
                format!("{}={}", names.collect::<Vec<_>>().join(";"), sample.values[0])
            });
            words.chain(restarted.then(|| "!".to_owned())).collect::<Vec<_>>().join(" ")
        });
        assert_eq!(increases.collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_restart_is_marked_and_never_negative() {
        check(&["a=100", "a=150", "a=20", "a=21"], &["a=50", "a=20 !", "a=1"]);
    }

    #[test]
    fn a_restart_is_seen_even_when_the_total_grew() {
        check(&["a=10 b=10", "a=500 b=9"], &["a=500 b=9 !"]);
        check(&["a=10 b=10", "a=500"], &["a=500 !"]);
    }

    #[test]
    fn history_before_the_first_reading_is_not_booked() {
        check(&["a=1000000", "a=1000010 b=4", "b=4 a=1000010"], &["a=10 b=4", ""]);
    }

    #[test]
    fn a_function_that_changes_its_file_is_no_restart() {
        let reading = |file: &str, value| {
            let measure = Measure::standard("alloc_space", Kind::Cumulative);
            let mut builder = ProfileBuilder::new(vec![measure], Duration::ZERO).unwrap();
            let function = Function { name: "f".into(), file: file.into(), ..Function::default() };
            let frame = builder.add_frame(Frame::new(function)).unwrap();
            builder.add_sample(&[frame], NO_LABELS, &[value]).unwrap();
            builder.finish().unwrap()
        };
        let increase =
            Reading::of(&reading("inlined.go", 100)).advance(&reading("f.go", 101)).unwrap();
        assert_eq!((increase.profile.total(0), increase.restarted), (1, false));
    }

    #[test]
    fn a_stack_listed_twice_is_one_counter() {
        check(&["m;a=5 m;a=7", "m;a=9 m;a=5"], &["m;a=2"]);
    }
}
