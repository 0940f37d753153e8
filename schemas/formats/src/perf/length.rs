//! How long a recording ran. Its samples do not tell: an idle program has none, so one burst of work
//! in a long recording looks just like a short recording of a busy program.

use std::time::Duration;

use flamelake_model::time::parse_duration;

use super::NO_REAL_TIME;
use super::script::Script;
use crate::common::text::{self, Line};

/// `sampled` is the time from the first sample to the last, and `tick` what one sample stands for.
pub fn of_recording(script: Script<'_>, sampled: Duration, tick: Duration) -> Option<Duration> {
    let mut header = text::lines(script.text).take_while(Line::is_comment);
    let command = header.find_map(|line| line.text.strip_prefix("# cmdline :"));
    // One that is shorter than its samples was not the limit.
    let asked =
        command.and_then(time_asked_for).filter(|asked| sampled <= *asked + Duration::from_secs(1));
    if let Some(asked) = asked {
        return Some(asked.max(sampled));
    }
    if text::lines(script.text)
        .take_while(Line::is_comment)
        .any(|line| samples_start_and_exit(line.text))
    {
        return Some(sampled + tick);
    }
    let (mut first, mut last, mut has_start, mut has_end) =
        (Duration::MAX, Duration::ZERO, false, false);
    // What was there before the recording is listed at time zero.
    for heading in script
        .lines()
        .filter_map(|(_, heading)| heading)
        .filter(|one| !one.time.is_zero() && one.time < NO_REAL_TIME)
    {
        (first, last) = (first.min(heading.time), last.max(heading.time));
        let is_idle_task = heading.thread == "swapper" || heading.thread.starts_with("swapper/");
        has_start |= is_idle_task
            || (heading.event.starts_with("PERF_RECORD_COMM") && heading.rest.starts_with("exec"));
        has_end |= is_idle_task || heading.event.starts_with("PERF_RECORD_EXIT");
    }
    (has_start && has_end && last > first).then(|| (last - first).max(sampled + tick))
}

/// Whether perf started the program, and samples the kernel so often that it sees it start and end.
fn samples_start_and_exit(header_line: &str) -> bool {
    let Some(fields) = header_line.strip_prefix("# event : ") else { return false };
    let has = |field| fields.split(", ").any(|own| own == field);
    has("enable_on_exec = 1")
        && !has("exclude_kernel = 1")
        && super::cycles::hertz(fields).is_some_and(|hertz| hertz >= 1000)
}

/// From `perf record -p 7 -- sleep 30`.
pub fn time_asked_for(command: &str) -> Option<Duration> {
    let mut words = command.split_whitespace().rev();
    let (time, program) = (words.next()?, words.next()?);
    let seconds = time.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = seconds.or_else(|| parse_duration(time).ok())?;
    (program == "sleep" || program.ends_with("/sleep")).then_some(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_of_work_is_not_the_recording() {
        let burst =
            "api 7 100.000000: 10000000 cpu-clock:\napi 7 101.000000: 10000000 cpu-clock:\n";
        let tasks = "api 7 99.000000: PERF_RECORD_COMM exec: api:7/7\napi 7 109.000000: PERF_RECORD_EXIT(7:7):(1:1)\n";
        for (before, seconds) in [
            ("", None),
            ("# cmdline : /usr/bin/perf record -g ./api 30\n", None),
            ("# cmdline : /usr/bin/perf record -g -p 7 -- sleep 30 \n", Some(30)),
            ("# cmdline : perf record -a /bin/sleep 2m\n", Some(120)),
            ("swapper 0 [001] 96.000000: 10000000 cpu-clock:\n", Some(5)),
            (tasks, Some(10)),
            (
                "# event : { sample_period, sample_freq } = 4000, freq = 1, enable_on_exec = 1\n",
                Some(1),
            ),
            ("# event : { sample_period, sample_freq } = 99, freq = 1, enable_on_exec = 1\n", None),
        ] {
            let text = format!("{before}{burst}");
            let length =
                of_recording(Script::of(&text).unwrap(), Duration::from_secs(1), Duration::ZERO);
            assert_eq!(length.map(|length| length.as_secs()), seconds, "{before}");
        }
    }
}
