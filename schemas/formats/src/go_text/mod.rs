//! Go's `debug=1` pages, read to the values that the same profile has as protobuf.

mod records;

use flamelake_model::LabelValue;
use flamelake_model::measure::{
    ALLOC_OBJECTS, ALLOC_SPACE, BLOCK_COUNT, BLOCK_DELAY, BYTES, COUNT, INUSE_OBJECTS, INUSE_SPACE,
    MUTEX_COUNT, MUTEX_DELAY, NANOSECONDS,
};
use records::{Call, Record};

use crate::common::format::{Format, Input};
use crate::common::sampling::{unsample, whole};
use crate::common::text::{self, Line, Stacks, numbers};
use crate::{Decoded, FileError, Hints};

const FORMAT: &str = "Go profile";
const HEAP: &str = "heap profile:";
const MUTEX: &str = "--- mutex:";
const BLOCK: &str = "--- contention:";
const TOTAL: &str = " profile: total ";

pub(crate) struct GoText;

impl Format for GoText {
    fn recognises(&self, input: &Input<'_>) -> bool {
        let line = input.first_line();
        line.starts_with(HEAP) || [MUTEX, BLOCK].contains(&line) || line.contains(TOTAL)
    }

    fn decode(&self, input: &Input<'_>, hints: &Hints) -> Result<Decoded, FileError> {
        decode(&input.text, hints)
    }
}

fn decode(text: &str, hints: &Hints) -> Result<Decoded, FileError> {
    let first = text::lines(text).find(|line| !line.is_comment()).ok_or(FileError::Empty)?;
    let stacks = match first.text.split_once(TOTAL) {
        Some((name, total)) => counts(text, first, name, total)?,
        None if first.text.starts_with(HEAP) => heap(text, first)?,
        None => contention(text, first)?,
    };
    Ok(Decoded::new(stacks.finish(hints)?))
}

fn check_total(declared: i64, sum: i128, what: &str) -> Result<(), FileError> {
    let reason = format!("its first line declares {declared} {what}, and its records hold {sum}");
    match sum.cmp(&declared.into()) {
        std::cmp::Ordering::Less => Err(FileError::Incomplete(reason)),
        std::cmp::Ordering::Equal => Ok(()),
        std::cmp::Ordering::Greater => Err(FileError::Unusable(reason)),
    }
}

/// `goroutine`, `threadcreate`, or a program's own profile.
fn counts<'a>(
    text: &'a str,
    first: Line<'_>,
    name: &str,
    total: &str,
) -> Result<Stacks<Call<'a>>, FileError> {
    let [total] = numbers(total).ok_or_else(|| first.error(FORMAT, "has a malformed total"))?;
    let mut stacks = Stacks::new(&[(name, COUNT)])?;
    stacks.set_period(1, COUNT);
    let mut sum = 0;
    for record in records::read(text, first.number) {
        let record: Record<'_, 1> = record?;
        let values = record.values;
        sum += i128::from(values[0]);
        record.add_to(&mut stacks, &values)?;
    }
    check_total(total, sum, "in all")?;
    Ok(stacks)
}

fn heap<'a>(text: &'a str, first: Line<'_>) -> Result<Stacks<Call<'a>>, FileError> {
    let heading = first.text[HEAP.len()..].split_once("@ heap/");
    let heading = heading.and_then(|(totals, rate)| numbers::<4>(totals).zip(numbers(rate)));
    let (totals, [twice_rate]) =
        heading.ok_or_else(|| first.error(FORMAT, "does not end in @ heap/RATE"))?;
    let rate = twice_rate / 2;
    let mut stacks = Stacks::new(&[
        (ALLOC_OBJECTS, COUNT),
        (ALLOC_SPACE, BYTES),
        (INUSE_OBJECTS, COUNT),
        (INUSE_SPACE, BYTES),
    ])?;
    stacks.set_period(rate, BYTES);
    let mut sums = [0; 2];
    for record in records::read(text, first.number) {
        let mut record = record?;
        let [live_objects, live_bytes, objects, bytes] = record.values;
        sums = [sums[0] + i128::from(live_bytes), sums[1] + i128::from(objects)];
        if objects > 0 && bytes >= objects {
            let size = LabelValue::Number { value: bytes / objects, unit: String::new() };
            record.labels.push((BYTES.to_owned(), size));
        }
        let values = [unsample(objects, bytes, rate), unsample(live_objects, live_bytes, rate)];
        record.add_to(&mut stacks, values.as_flattened())?;
    }
    check_total(totals[1], sums[0], "sampled bytes in use")?;
    // Not the bytes, to which Go sometimes adds one.
    check_total(totals[2], sums[1], "sampled allocations")?;
    Ok(stacks)
}

fn contention<'a>(text: &'a str, first: Line<'_>) -> Result<Stacks<Call<'a>>, FileError> {
    let (mut hertz, mut period, mut heading) = (0, 1, first.number);
    for line in text::lines(text).filter(|line| !line.is_comment()).skip(1) {
        match line.text.split_once('=').map(|(name, value)| (name, numbers(value))) {
            Some(("cycles/second", Some([value]))) => hertz = value,
            Some(("sampling period", Some([value]))) => period = value.max(1),
            _ => break,
        }
        heading = line.number;
    }
    if hertz <= 0 {
        return Err(first.error(FORMAT, "is not followed by cycles/second"));
    }
    let factor = if is_scaled(text, heading, period) { 1.0 } else { period as f64 };
    let [count, delay] =
        if first.text == MUTEX { [MUTEX_COUNT, MUTEX_DELAY] } else { [BLOCK_COUNT, BLOCK_DELAY] };
    let mut stacks = Stacks::new(&[(count, COUNT), (delay, NANOSECONDS)])?;
    stacks.set_period(1, COUNT);
    let (mut has_names, mut unfinished) = (false, None);
    for record in records::read(text, heading) {
        let record = record?;
        let [cycles, count] = record.values.map(|value| value as f64);
        // These pages name every address but that of runtime.goexit.
        let is_short = record.calls.len() + 1 < record.addresses.split_whitespace().count();
        has_names |= !record.calls.is_empty();
        unfinished = (has_names && (is_short || record.calls.is_empty())).then_some(record.line);
        let values = [count, cycles / (hertz as f64 / 1e9)].map(|value| whole(value * factor));
        record.add_to(&mut stacks, &values)?;
    }
    match unfinished.filter(|_| !text::ends_with_blank_line(text)) {
        Some(line) => Err(FileError::Incomplete(format!("the record at line {line} has no end"))),
        None => Ok(stacks),
    }
}

/// Since Go 1.20 a mutex event is multiplied by the sampling period when it is recorded, and the
/// page looks no different. But then every value is a multiple of the period, unless the program
/// changed it; for that case, some functions give a later Go away.
fn is_scaled(text: &str, heading: usize, period: i64) -> bool {
    const SINCE_1_22: [&str; 3] = ["internal/sync.", "runtime.unlock", "runtime._LostContended"];
    let mut records = records::read::<2>(text, heading).map_while(Result::ok);
    period == 1
        || records.all(|record| record.values.iter().all(|value| value % period == 0))
        || SINCE_1_22.iter().any(|function| text.contains(function))
}
