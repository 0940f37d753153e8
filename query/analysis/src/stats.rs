//! The little statistics that the questions share.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// The chance that a question gives any false finding, were its model exact. It is not, so this
/// stays well under the 5% that is promised.
pub const FALSE_ALARMS: f64 = 0.02;

/// How many standard errors one tail of this probability lies beyond.
pub fn critical(degrees_of_freedom: f64, tail: f64) -> f64 {
    StudentsT::new(0.0, 1.0, degrees_of_freedom.max(1.0))
        .map_or(f64::INFINITY, |t| -t.inverse_cdf(tail))
}

/// Both tails, with Bonferroni's correction.
pub fn critical_among(degrees_of_freedom: f64, tests: usize) -> f64 {
    critical(degrees_of_freedom, FALSE_ALARMS / 2.0 / tests.max(1) as f64)
}

/// Zero where there is nothing to divide by.
pub fn ratio(part: f64, whole: f64) -> f64 {
    if whole == 0.0 { 0.0 } else { part / whole }
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_unstable_by(f64::total_cmp);
    match values.len() {
        0 => 0.0,
        count => (values[(count - 1) / 2] + values[count / 2]) / 2.0,
    }
}

/// As a standard deviation, which one outlier does not move.
pub fn spread(values: &[f64], middle: f64) -> f64 {
    1.4826 * median(values.iter().map(|value| (value - middle).abs()))
}

/// The variance of the sum of independent parts, which add up to zero.
pub fn variance_of_sum(parts: impl IntoIterator<Item = f64>) -> f64 {
    let (count, squares) =
        parts.into_iter().fold((0.0, 0.0), |(count, sum), part| (count + 1.0, sum + part * part));
    ratio(squares * count, count - 1.0)
}

pub struct Line {
    pub slope: f64,
    pub slope_error: f64,
    /// The standard deviation about it.
    pub scatter: f64,
}

/// By least squares.
pub fn line(xs: &[f64], ys: &[f64]) -> Line {
    let count = xs.len() as f64;
    let [x0, y0] = [xs, ys].map(|all| all.iter().sum::<f64>() / count);
    let points = || xs.iter().zip(ys).map(|(x, y)| (x - x0, y - y0));
    let width: f64 = points().map(|(x, _)| x * x).sum();
    let slope = ratio(points().map(|(x, y)| x * y).sum(), width);
    let scatter =
        ratio(points().map(|(x, y)| (y - slope * x).powi(2)).sum(), count - 2.0).abs().sqrt();
    Line {
        slope,
        slope_error: if width > 0.0 { scatter / width.sqrt() } else { f64::INFINITY },
        scatter,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn far_tails_agree_with_the_tables() {
        for (degrees, tail, expected) in
            [(4.0, 0.05, 2.132), (10.0, 0.0005, 4.587), (1.0, 0.0005, 636.6), (1e6, 1e-6, 4.753)]
        {
            assert!(
                (critical(degrees, tail) / expected - 1.0).abs() < 1e-3,
                "{}",
                critical(degrees, tail)
            );
        }
    }
}
