//! From sampled allocations to all of them.

/// An object of `n` bytes is sampled with the probability `1 - exp(-n / rate)`.
pub fn unsample(objects: i64, bytes: i64, rate: i64) -> [i64; 2] {
    if objects <= 0 || bytes <= 0 || rate <= 1 {
        return [objects, bytes];
    }
    let scale = 1.0 / (1.0 - (-(bytes as f64 / objects as f64) / rate as f64).exp());
    [objects, bytes].map(|value| whole(value as f64 * scale))
}

/// The minimum makes the builder refuse an overflow.
pub fn whole(value: f64) -> i64 {
    if value.abs() < i64::MAX as f64 { value as i64 } else { i64::MIN }
}
