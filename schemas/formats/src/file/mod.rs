//! From the bytes that someone pushed or saved to a profile, in whichever format they are.

use crate::common::gzip::{GZIP, plain_bytes};
use crate::common::text;
use crate::{
    Decoded, FileError, Hints, PprofError, folded, go_text, goroutines, jemalloc, jfr, perf, pprof,
};

/// Tells the format by content, never by name.
pub fn decode(bytes: &[u8], hints: &Hints) -> Result<Decoded, FileError> {
    let plain = plain_bytes(bytes)?;
    if plain.starts_with(jfr::MAGIC) {
        return Ok(jfr::decode(&plain, None, hints)?);
    }
    // Tried first: protobuf has no signature, and may start like anything else.
    pprof::decode(&plain, hints).or_else(|error| match text::is_text(&plain) {
        true if signature(&plain).is_none() => decode_text(&text::read(&plain)?, hints),
        _ => Err(refusal(&plain, error)),
    })
}

/// Refuses every other format, and so links none of their codecs.
pub fn decode_pprof(bytes: &[u8], hints: &Hints) -> Result<Decoded, FileError> {
    let plain = plain_bytes(bytes)?;
    pprof::decode(&plain, hints).map_err(|error| refusal(&plain, error))
}

fn decode_text(text: &str, hints: &Hints) -> Result<Decoded, FileError> {
    let first = text::lines(text).find(|line| !line.is_comment()).ok_or(FileError::Empty)?;
    if jemalloc::starts_file(first.text) {
        jemalloc::decode(text)
    } else if go_text::starts_file(first.text) {
        go_text::decode(text, hints)
    } else if perf::is_script(text) {
        perf::decode(text, hints)
    } else if goroutines::is_dump(text) {
        goroutines::decode_saved(text)
    } else if text.starts_with("# HELP ") || text.starts_with("# TYPE ") {
        // These would pass for stacks of one frame.
        Err(FileError::Foreign("a page of Prometheus metrics"))
    } else if folded::starts_file(first) {
        folded::decode_saved(text, hints)
    } else {
        Err(markup(text.as_bytes())
            .map_or(FileError::UnknownText(first.number), FileError::Foreign))
    }
}

/// `pb.gz` or `pb`, for a pprof file.
pub fn pprof_extension(bytes: &[u8]) -> &'static str {
    if bytes.starts_with(&GZIP) { "pb.gz" } else { "pb" }
}

fn refusal(bytes: &[u8], error: PprofError) -> FileError {
    foreign_format(bytes).map_or(error.into(), FileError::Foreign)
}

/// Of a binary format that is not pprof.
fn signature(bytes: &[u8]) -> Option<&'static str> {
    const SIGNATURES: [(&[u8], &str); 8] = [
        (jfr::MAGIC, "a Java Flight Recorder file"),
        (b"PK\x03\x04", "a zip archive; unpack it first"),
        (b"PERFILE2", "a perf.data file; import what perf script prints of it"),
        (b"\x7fELF", "an executable"),
        (b"\x89PNG", "a PNG image"),
        (b"%PDF", "a PDF document"),
        (b"PAR1", "a Parquet file"),
        (b"go 1.", "a Go execution trace"),
    ];
    SIGNATURES.iter().find(|(start, _)| bytes.starts_with(start)).map(|(_, format)| *format)
}

/// What stands where pprof was expected.
fn foreign_format(bytes: &[u8]) -> Option<&'static str> {
    const GO: [&str; 4] = ["goroutine ", "heap profile:", "--- mutex", "--- contention"];
    if let Some(format) = signature(bytes) {
        Some(format)
    } else if jemalloc::is_dump(bytes) {
        Some("a jemalloc heap dump")
    } else if bytes.starts_with(b"\xff\xfe") {
        Some("UTF-16 text; PowerShell's > makes that of a download, so use curl -o")
    } else if matches!(bytes, [1..=0x7f, 0, 1..=0x7f, 0, ..] | [0, 1..=0x7f, 0, 1..=0x7f, ..]) {
        Some("UTF-16 text with no byte order mark; save it as UTF-8")
    } else if head(bytes).contains(|c: char| c.is_ascii_control() && !c.is_ascii_whitespace()) {
        None
    } else if GO.iter().any(|start| head(bytes).starts_with(start)) {
        Some("Go's text form of one; fetch it without ?debug=")
    } else {
        markup(bytes).or(Some("text"))
    }
}

fn markup(bytes: &[u8]) -> Option<&'static str> {
    let head = head(bytes);
    match head.chars().next()? {
        '<' if head.contains("<html") => Some("an HTML page"),
        '<' if head.contains("svg") => Some(
            "an SVG image; TiKV sends one unless asked with Content-Type: application/protobuf",
        ),
        '{' | '[' => Some("JSON"),
        _ => None,
    }
}

/// In lower case, from the first thing written.
fn head(bytes: &[u8]) -> String {
    let head = String::from_utf8_lossy(&bytes[..bytes.len().min(1024)]);
    head.trim_start_matches('\u{feff}').trim_ascii_start().to_lowercase()
}

#[cfg(test)]
mod tests;
