//! From the bytes that someone pushed or saved to a profile, in whichever format they are.

mod foreign;

use flamelake_model::record::SentPprof;

use crate::common::format::{Format, Input};
use crate::common::gzip::{self, GZIP, plain_bytes};
use crate::common::text;
use crate::{
    Counters, Decoded, Defaults, FileError, Hints, PprofError, firefox, folded, go_text,
    goroutines, gperftools, jemalloc, jfr, perf, pprof, speedscope, stack_map, stackprof, svg, v8,
};

/// Those with a signature come first. Folded text has none, and is what is left.
const FORMATS: [&dyn Format; 13] = [
    &jfr::Jfr,
    &gperftools::Gperftools,
    &jemalloc::Jemalloc,
    &go_text::GoText,
    &speedscope::Speedscope,
    &v8::CpuProfile,
    &v8::HeapProfile,
    &firefox::Firefox,
    &stackprof::Stackprof,
    &svg::FlameGraphSvg,
    &perf::PerfScript,
    &goroutines::GoroutineDump,
    &stack_map::StackMap,
];

/// Tells the format by content, never by name.
pub fn decode(bytes: &[u8], hints: &Hints) -> Result<Decoded, FileError> {
    decode_or(bytes, hints, |text| folded::decode_saved(text, hints))
}

/// For a body that is folded text unless it is something else, and so may be empty.
pub fn decode_pushed(bytes: &[u8], hints: &Hints) -> Result<Decoded, FileError> {
    match decode_or(bytes, hints, |text| folded::decode_declared(text, hints)) {
        Err(FileError::Empty) => folded::decode_declared("", hints),
        other => other,
    }
}

fn decode_or(
    bytes: &[u8],
    hints: &Hints,
    as_folded: impl FnOnce(&str) -> Result<Decoded, FileError>,
) -> Result<Decoded, FileError> {
    let plain = plain_bytes(bytes)?;
    // Tried first: protobuf has no signature, and may start like anything else.
    let error = match pprof::decode(&plain, hints) {
        Ok(decoded) => return Ok(decoded),
        Err(error) => error,
    };
    let input = Input::new(&plain)?;
    if let Some(format) = FORMATS.iter().find(|format| format.recognises(&input)) {
        format.decode(&input, hints)
    } else if let Some(name) = foreign::unread_format(&input) {
        Err(FileError::Foreign(name))
    } else if text::is_text(&plain) {
        as_folded(&input.text)
    } else {
        Err(refusal(&plain, error))
    }
}

/// One of several profiles that a file holds, as a file of its own.
pub struct Part {
    /// Such as `dump 2`.
    pub name: String,
    pub text: String,
    pub defaults: Defaults,
}

/// Empty unless the file holds several profiles.
pub fn parts(bytes: &[u8], defaults: &Defaults) -> Result<Vec<Part>, FileError> {
    if !text::is_text(&gzip::start_of(bytes, 1024)) {
        return Ok(Vec::new());
    }
    let plain = plain_bytes(bytes)?;
    let input = Input::new(&plain)?;
    let mut parts = Vec::new();
    if goroutines::GoroutineDump.recognises(&input) {
        for (number, dump) in (1..).zip(goroutines::dumps(&input.text)?) {
            let own = Defaults {
                time: dump.time.or(defaults.time),
                instance: dump.source.or(defaults.instance.clone()),
                ..defaults.clone()
            };
            parts.push(Part { name: format!("dump {number}"), text: dump.text, defaults: own });
        }
    } else if !FORMATS.iter().any(|format| format.recognises(&input)) {
        for (side, text) in folded::sides(&input.text).into_iter().flatten() {
            let mut own = defaults.clone();
            own.labels.insert(folded::SIDE.to_owned(), side.to_owned());
            parts.push(Part { name: side.to_owned(), text, defaults: own });
        }
    }
    Ok(if parts.len() > 1 { parts } else { Vec::new() })
}

/// Refuses every other format, and so links none of their codecs.
pub fn decode_pprof(bytes: &[u8], hints: &Hints) -> Result<Decoded, FileError> {
    let plain = plain_bytes(bytes)?;
    pprof::decode(&plain, hints).map_err(|error| refusal(&plain, error))
}

/// The receiver reads a pushed file with this, and so does an ingester that finds it in the log.
pub fn decode_sent(sent: &SentPprof<'_>) -> Result<Decoded, FileError> {
    let counters = Some(if sent.is_cumulative { Counters::Cumulative } else { Counters::Delta });
    let (type_name, rate_hz) = (sent.type_name.clone(), sent.rate_hz);
    decode_pprof(sent.content, &Hints { type_name, rate_hz, counters, ..Hints::default() })
}

/// `pb.gz` or `pb`, for a pprof file.
pub fn pprof_extension(bytes: &[u8]) -> &'static str {
    if bytes.starts_with(&GZIP) { "pb.gz" } else { "pb" }
}

fn refusal(bytes: &[u8], error: PprofError) -> FileError {
    foreign::in_place_of_pprof(bytes).map_or(error.into(), FileError::Foreign)
}

#[cfg(test)]
mod tests;
