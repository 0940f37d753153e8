//! The text forms: a heading, then values and addresses on each line, then a memory map.

use flamelake_model::limits::{MAX_ENTRIES, within};
use flamelake_model::measure::{
    ALLOC_OBJECTS, ALLOC_SPACE, BYTES, COUNT, INUSE_OBJECTS, INUSE_SPACE, MUTEX_COUNT, MUTEX_DELAY,
    NANOSECONDS,
};

use super::{Dump, FORMAT, SYMBOLS_TITLE, mappings};
use crate::FileError;
use crate::common::mappings::MAPS_TITLE;
use crate::common::sampling::{unsample, whole};
use crate::common::text::{self, Line, hex, numbers};

const HEAP: &str = "heap profile:";
const CONTENTION: &str = "--- contentionz";
const MAP_TITLES: [&str; 2] = [MAPS_TITLE, "--- Memory map"];
pub const OF_JAVA: FileError =
    FileError::Foreign("pprof's older form for Java; convert it with go tool pprof -proto FILE");

/// Go's own pages look the same, but have names and no memory map.
pub fn heading(text: &str) -> Option<Line<'_>> {
    let mut lines = text::content(text);
    let mut first = lines.next()?;
    if first.text == SYMBOLS_TITLE {
        first = lines.find(|line| {
            !line.text.starts_with("0x")
                && !line.text.starts_with("binary=")
                && !["---", "--- heap", "--- growth", "--- contention"].contains(&line.text)
        })?;
    }
    let is_go =
        first.text.contains("@ heap/") && !MAP_TITLES.iter().any(|title| text.contains(title));
    ((first.text.starts_with(HEAP) && !is_go)
        || first.text.starts_with(CONTENTION)
        || first.text.starts_with("--- heapz"))
    .then_some(first)
}

fn record<const N: usize>(line: Line<'_>) -> Result<(Vec<u64>, [i64; N]), FileError> {
    let parts = line.text.split_once('@').and_then(|(values, addresses)| {
        Some((addresses.split_whitespace().map(hex).collect::<Option<_>>()?, numbers(values)?))
    });
    parts.ok_or_else(|| line.error(FORMAT, "is not a record's values, @ and addresses"))
}

pub(super) fn read(text: &str) -> Result<Dump<'static>, FileError> {
    let first = heading(text).ok_or(FileError::Empty)?;
    let body = text::content(text).skip_while(|line| line.number <= first.number);
    let is_map_title =
        |line: &Line<'_>| MAP_TITLES.iter().any(|title| line.text.starts_with(title));
    let has_map = body.clone().any(|line| is_map_title(&line));
    let body = body.take_while(|line| !is_map_title(line));
    within(body.clone().count(), MAX_ENTRIES, "samples")?;
    if body.clone().take(2).any(|line| line.text == "format = java") {
        return Err(OF_JAVA);
    }
    let mut dump = Dump {
        columns: Vec::new(),
        period: (1, COUNT),
        samples: Vec::new(),
        has_exact_leaves: false,
        mappings: mappings(text),
    };
    let is_whole = match first.text.strip_prefix(HEAP) {
        Some(heading) => heap(first, heading, body, &mut dump)?,
        None => contention(first, body, &mut dump).map(|()| false)?,
    };
    if !is_whole && !has_map {
        return Err(FileError::Incomplete("the memory map that ends it is missing".to_owned()));
    }
    Ok(dump)
}

/// Tells whether the records add up to the heading.
fn heap<'a>(
    first: Line<'_>,
    heading: &str,
    body: impl Iterator<Item = Line<'a>>,
    dump: &mut Dump<'_>,
) -> Result<bool, FileError> {
    let parts = heading
        .split_once('@')
        .and_then(|(totals, source)| Some((numbers::<4>(totals)?, source.trim())));
    let (totals, source) = parts
        .ok_or_else(|| first.error(FORMAT, "is not four totals, @ and the kind of profile"))?;
    let (source, rate) = source
        .split_once('/')
        .map_or((source, 1), |(source, rate)| (source, rate.parse().unwrap_or(1)));
    let rate = if source == "heap" { rate / 2 } else { rate };
    // A sample of the live heap repeats its figures in the brackets, or leaves zeros there.
    let has_allocations =
        source == "heapprofile" || (totals[2..] != totals[..2] && totals[2..] != [0, 0]);
    dump.columns = vec![
        (INUSE_OBJECTS, COUNT),
        (INUSE_SPACE, BYTES),
        (ALLOC_OBJECTS, COUNT),
        (ALLOC_SPACE, BYTES),
    ];
    dump.columns.truncate(if has_allocations { 4 } else { 2 });
    dump.period = (rate, BYTES);
    let mut live = 0i128;
    for line in body {
        let (addresses, [live_objects, live_bytes, objects, bytes]) = record(line)?;
        let values = [unsample(live_objects, live_bytes, rate), unsample(objects, bytes, rate)];
        dump.samples.push((addresses, values.as_flattened()[..dump.columns.len()].to_vec()));
        live += i128::from(live_bytes);
    }
    Ok(live == totals[1].into() && !has_allocations)
}

fn contention<'a>(
    first: Line<'_>,
    body: impl Iterator<Item = Line<'a>>,
    dump: &mut Dump<'_>,
) -> Result<(), FileError> {
    dump.columns = vec![(MUTEX_COUNT, COUNT), (MUTEX_DELAY, NANOSECONDS)];
    let (mut hertz, mut period) = (0, 1);
    for line in body {
        match line.text.split_once('=').map(|(name, value)| (name.trim(), numbers(value))) {
            Some(("cycles/second", Some([value]))) => hertz = value,
            Some(("sampling period", Some([value]))) => period = value.max(1),
            Some(_) => {}
            None if hertz <= 0 => {
                return Err(first.error(FORMAT, "is not followed by cycles/second"));
            }
            None => {
                let (addresses, [cycles, count]) = record(line)?;
                let values = [
                    count as f64 * period as f64,
                    cycles as f64 * period as f64 / (hertz as f64 / 1e9),
                ];
                dump.samples.push((addresses, values.map(whole).to_vec()));
            }
        }
    }
    Ok(())
}
