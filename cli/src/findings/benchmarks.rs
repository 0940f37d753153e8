//! The output of `go test -bench`, and profiles scaled by it. No IO.
//!
//! Go runs a benchmark for a fixed time, so a slower build does fewer operations in a profile of the
//! same size. The profile gives each function's share, and the output gives what an operation costs.

use std::collections::BTreeMap;
use std::time::Duration;

use flamelake_model::measure::CPU;
use flamelake_model::profile::ProfileError;
use flamelake_model::{Frame, Measure, Profile};

/// Profiles hold whole nanoseconds, and an operation can take less than one.
const OPERATIONS: f64 = 1e6;

/// For each benchmark, the nanoseconds of an operation in each run.
pub type Results = BTreeMap<String, Vec<f64>>;

/// Lines such as `BenchmarkParse/small-8   6000   2150 ns/op`. Empty for any other text.
pub fn read(text: &str) -> Results {
    let mut results = Results::new();
    let mut name = None;
    for line in text.lines() {
        let words: Vec<&str> = line.split_whitespace().collect();
        // What a benchmark prints comes between its name and its figures.
        name = words.first().copied().filter(|first| first.starts_with("Benchmark")).or(name);
        let cost = words
            .windows(2)
            .find(|pair| pair[1] == "ns/op")
            .and_then(|pair| pair[0].parse::<f64>().ok());
        if let Some((name, nanos)) =
            name.zip(cost.filter(|nanos| nanos.is_finite() && *nanos > 0.0))
        {
            results.entry(name.to_owned()).or_default().push(nanos);
        }
    }
    results
}

/// Whether the frame is the benchmark's function, or a closure in it.
fn is_of(frame: &Frame, benchmark: &str) -> bool {
    let function = benchmark.split(['/', '-']).next().unwrap_or(benchmark);
    frame.name().split('.').any(|part| part == function)
}

/// The CPU profile of a million operations. `None` if it has no CPU time. With other benchmarks in the
/// profile, only this one's stacks are kept.
pub fn per_operation(
    profile: &Profile,
    benchmark: &str,
    is_alone: bool,
    nanos: f64,
) -> Result<Option<Profile>, ProfileError> {
    let Some(column) = profile.measures().iter().position(|measure| measure.name == CPU) else {
        return Ok(None);
    };
    let marks: Vec<bool> = profile.frames().iter().map(|frame| is_of(frame, benchmark)).collect();
    let passes: Vec<bool> =
        profile.samples().map(|sample| sample.stack.iter().any(|id| marks[*id])).collect();
    let keeps_all = is_alone || !passes.contains(&true);
    let kept = profile.samples().zip(&passes).filter(|(_, passes)| keeps_all || **passes);
    let total: f64 = kept.map(|(sample, _)| sample.values[column] as f64).sum();
    if total <= 0.0 {
        return Ok(None);
    }
    let scaled = |value: i64| (value as f64 * nanos * OPERATIONS / total).round() as i64;
    // With no period: the total is measured by a clock, and is not a count of samples.
    let measure = Measure { period: 0, ..profile.measures()[column].clone() };
    let mut scaled = profile.project(vec![measure], |at, sample, values| {
        values[0] = if keeps_all || passes[at] { scaled(sample.values[column]) } else { 0 };
    })?;
    scaled.duration = Duration::ZERO;
    Ok(Some(scaled))
}

#[cfg(test)]
mod tests {
    use flamelake_model::Kind;

    use super::*;

    #[test]
    fn each_result_is_a_run() {
        let text = "goos: linux\r\nBenchmarkA-2 \t 6000\t 2150 ns/op\t 16 B/op\r\nBenchmarkB/n=1-2 \tlog\n  10 0.25 ns/op\n\
                    BenchmarkA-2 5000 2200 ns/op\nPASS\n";
        let expected = [
            ("BenchmarkA-2".to_owned(), vec![2150.0, 2200.0]),
            ("BenchmarkB/n=1-2".to_owned(), vec![0.25]),
        ];
        assert_eq!(read(text), expected.into());
        assert!(read("BenchmarkA;parse 12\n").is_empty());
    }

    #[test]
    fn a_profile_gives_the_shares_of_what_an_operation_costs() {
        let stacks =
            [("p.BenchmarkA;parse", 30), ("p.BenchmarkA.func1", 10), ("p.BenchmarkAB", 60)];
        let stacks = stacks.map(|(stack, value)| (stack.split(';'), value));
        let profile = Profile::from_stacks(
            Measure::standard(CPU, Kind::Delta),
            Duration::from_secs(1),
            stacks,
        )
        .unwrap();
        let scaled = per_operation(&profile, "BenchmarkA-2", false, 2.0).unwrap().unwrap();
        assert_eq!(
            Vec::from_iter(scaled.samples().map(|sample| sample.values[0])),
            [1_500_000, 500_000]
        );
    }
}
