//! Numbers as people read them.

use flamelake_model::UnixNanos;
use flamelake_model::measure::{BYTES, COUNT, CPU, NANOSECONDS};

const CORES: &str = "cores";
const SECONDS_PER_SECOND: &str = "s/s";

const TIME_STEPS: [(f64, &str); 6] =
    [(1.0, "ns"), (1e3, "µs"), (1e6, "ms"), (1e9, "s"), (60e9, "min"), (3600e9, "h")];
const BYTE_STEPS: [&str; 6] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

/// Such as `18.40 s`, `32.16 MiB` or `7,840`.
pub fn amount(value: f64, unit: &str) -> String {
    let size = value.abs();
    let (step, name) = match unit {
        _ if value == 0.0 => return "0".to_owned(),
        NANOSECONDS => {
            // Seconds stay seconds up to two minutes, and minutes up to two hours.
            let fits =
                |(step, _): &(f64, &str)| size >= if *step > 1e9 { 2.0 * step } else { *step };
            TIME_STEPS.into_iter().rfind(fits).unwrap_or(TIME_STEPS[0])
        }
        BYTES => {
            let power = ((size.log2() / 10.0) as usize).min(BYTE_STEPS.len() - 1);
            (1024f64.powi(power as i32), BYTE_STEPS[power])
        }
        COUNT => (1.0, ""),
        other => (1.0, other),
    };
    let number = match step == 1.0 && (value.fract() == 0.0 || size >= 100.0) {
        true => grouped(value.round() as i64),
        false => format!("{:.2}", value / step),
    };
    format!("{number} {name}").trim_end().to_owned()
}

pub fn grouped(number: i64) -> String {
    let digits = number.unsigned_abs().to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{}{}", if number < 0 { "-" } else { "" }, groups.join(","))
}

/// Such as `1 profile` or `1,200 profiles`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count as i64), if count == 1 { "" } else { "s" })
}

pub fn percent(share: f64) -> String {
    format!("{:.2}%", share * 100.0)
}

/// Time over time has no unit: for CPU it is cores.
pub fn rate_unit(type_name: &str, unit: &str) -> String {
    match (type_name, unit) {
        (CPU, NANOSECONDS) => CORES.to_owned(),
        (_, NANOSECONDS) => SECONDS_PER_SECOND.to_owned(),
        _ => format!("{unit}/s"),
    }
}

/// Turns a value of `unit`, gathered over `seconds`, into [`rate_unit`].
pub fn rate_factor(unit: &str, seconds: f64) -> f64 {
    1.0 / if unit == NANOSECONDS { seconds * 1e9 } else { seconds }
}

/// Takes a plain unit too.
pub fn rate(value: f64, rate_unit: &str) -> String {
    match (rate_unit, rate_unit.strip_suffix("/s")) {
        (CORES, _) if value != 0.0 && value.abs() < 0.001 => format!("{value:.5} cores"),
        (CORES, _) => format!("{value:.3} cores"),
        (SECONDS_PER_SECOND, _) => format!("{}/s", amount(value * 1e9, NANOSECONDS)),
        (_, Some(unit)) => format!("{}/s", amount(value, unit)),
        (unit, None) => amount(value, unit),
    }
}

/// A [`rate`] with its sign.
pub fn change(value: f64, rate_unit: &str) -> String {
    match value {
        0.0 => "0".to_owned(),
        _ => format!("{}{}", if value > 0.0 { "+" } else { "" }, rate(value, rate_unit)),
    }
}

/// To the second, in a form that `--from` and `--to` read.
pub fn time(time: UnixNanos) -> String {
    UnixNanos::from_seconds(time.seconds()).to_string()
}

pub fn span(oldest: UnixNanos, newest: UnixNanos) -> String {
    match oldest.seconds() == newest.seconds() {
        true => format!("at {}", time(oldest)),
        false => format!("from {} to {}", time(oldest), time(newest)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_take_the_unit_that_reads_best() {
        for (value, unit, expected) in [
            (0.0, "bytes", "0"),
            (999.0, "nanoseconds", "999 ns"),
            (-1.5e6, "nanoseconds", "-1.50 ms"),
            (119e9, "nanoseconds", "119.00 s"),
            (150e9, "nanoseconds", "2.50 min"),
            (9e12, "nanoseconds", "2.50 h"),
            (0.5, "bytes", "0.50 B"),
            (1023.0, "bytes", "1,023 B"),
            (33_718_385.0, "bytes", "32.16 MiB"),
            (-1_234_567.0, "count", "-1,234,567"),
            (12.0, "watts", "12 watts"),
        ] {
            assert_eq!(amount(value, unit), expected);
        }
        assert_eq!(change(0.25, "cores"), "+0.250 cores");
        assert_eq!(change(-2048.0, "bytes/s"), "-2.00 KiB/s");
        assert_eq!(rate(0.002, "s/s"), "2.00 ms/s");
    }
}
