//! Names a file that cannot be read, and says how to make one that can.

use crate::common::format::Input;
use crate::{jemalloc, jfr};

const SIGNATURES: [(&[u8], &str); 20] = [
    (b"PK\x03\x04", "a zip archive; unpack it first"),
    (b"\xfd7zXZ\0", "an xz archive; unpack it with xz -d"),
    (b"BZh9", "a bzip2 archive; unpack it with bzip2 -d"),
    (b"7z\xbc\xaf", "a 7-Zip archive; unpack it with 7z x"),
    (b"Rar!\x1a", "a RAR archive; unpack it first"),
    (
        b"PERFILE2",
        "a perf.data file, which needs the recorded programs beside it; give it to flamelake import by its own path, on the machine that recorded it",
    ),
    (b"\x89PNG", "a PNG image"),
    (b"%PDF", "a PDF document"),
    (b"PAR1", "a Parquet file"),
    (
        b"go 1.",
        "a Go execution trace; make a profile of it with go tool trace -pprof=sync FILE, or fetch /debug/pprof/profile",
    ),
    (b"go1.7 heap dump", "a Go heap dump; fetch /debug/pprof/heap"),
    (
        b"JAVA PROFILE 1.",
        "a Java heap dump; record with jcmd PID JFR.start settings=profile duration=60s filename=app.jfr",
    ),
    (b"MDMP", "a Windows crash dump, which holds no samples"),
    (b"Nettrace", "a .NET trace; convert it with dotnet-trace convert --format speedscope FILE"),
    (b"\x04\x08{", "a dump of Ruby's, as stackprof writes; convert it with stackprof --json FILE"),
    (
        b"\xfb\xa9\x03",
        "Python's cProfile statistics, which hold no stacks; record with py-spy record --format speedscope",
    ),
    (
        b"\xfb)\x03",
        "Python's cProfile statistics, which hold no stacks; record with py-spy record --format speedscope",
    ),
    (b"memray", "a memray capture, which has no export that is read here"),
    (b"rbspy", "rbspy's raw data; convert it with rbspy report --format speedscope"),
    (
        b"\xcf\xfa\xed\xfe",
        "an executable or a core dump of macOS; record with samply record --save-only",
    ),
];

/// What the start of a text holds, in lower case.
const PHRASES: [(&str, &str); 8] = [
    // These would pass for stacks of one frame.
    ("# help ", "a page of Prometheus metrics"),
    ("# type ", "a page of Prometheus metrics"),
    ("# callgrind format", "a callgrind file, which holds no stacks; record with perf record -g"),
    (
        "creator: xdebug",
        "a callgrind file, which holds no stacks; record with Excimer, as speedscope",
    ),
    ("v8-version,", "V8's tick log; record with node --cpu-prof"),
    (
        "full thread dump ",
        "a Java thread dump; record with jcmd PID JFR.start settings=profile duration=60s filename=app.jfr",
    ),
    ("--- threadz ", "a list of threads, which holds no samples; record with perf record -g"),
    ("# samples: ", "what perf report prints; import what perf script --header prints"),
];

fn signature(bytes: &[u8]) -> Option<&'static str> {
    const CORE: u8 = 4;
    if bytes.starts_with(b"\x7fELF") {
        return Some(match bytes.get(16..18) {
            Some([CORE, 0] | [0, CORE]) => {
                "a core dump, which holds no samples; record with flamelake record"
            }
            _ => {
                "an executable; to name its frames in profiles, give it to flamelake symbols upload"
            }
        });
    }
    SIGNATURES.iter().find(|(start, _)| bytes.starts_with(start)).map(|(_, format)| *format)
}

/// For a file that no format has recognised.
pub fn unread_format(input: &Input<'_>) -> Option<&'static str> {
    if input.has_json_key("snapshot") {
        return Some(
            "a V8 heap snapshot, which holds objects and not stacks; record with node --heap-prof, or Chrome's allocation sampling",
        );
    }
    let head = head(input.text.as_bytes());
    let starts_a_line = |phrase: &str| head.lines().take(12).any(|line| line.starts_with(phrase));
    let by_phrase =
        PHRASES.iter().find(|(phrase, _)| starts_a_line(phrase)).map(|(_, format)| *format);
    // A frame's name may start with a bracket, and then the line ends in its value.
    let may_be_a_stack = input.first_line().ends_with(|c: char| c.is_ascii_digit());
    signature(input.bytes).or(by_phrase).or(markup(&head).filter(|_| !may_be_a_stack))
}

pub fn in_place_of_pprof(bytes: &[u8]) -> Option<&'static str> {
    const GO: [&str; 4] = ["goroutine ", "heap profile:", "--- mutex", "--- contention"];
    let head = head(bytes);
    if let Some(format) = signature(bytes) {
        Some(format)
    } else if bytes.starts_with(jfr::MAGIC) {
        Some("a Java Flight Recorder file")
    } else if jemalloc::is_dump(bytes) {
        Some("a jemalloc heap dump")
    } else if bytes.starts_with(b"\xff\xfe") {
        Some("UTF-16 text; PowerShell's > makes that of a download, so use curl -o")
    } else if matches!(bytes, [1..=0x7f, 0, 1..=0x7f, 0, ..] | [0, 1..=0x7f, 0, 1..=0x7f, ..]) {
        Some("UTF-16 text with no byte order mark; save it as UTF-8")
    } else if head.contains(|c: char| c.is_ascii_control() && !c.is_ascii_whitespace()) {
        None
    } else if GO.iter().any(|start| head.starts_with(start)) {
        Some("Go's text form of one; fetch it without ?debug=")
    } else {
        markup(&head).or(Some("text"))
    }
}

fn markup(head: &str) -> Option<&'static str> {
    match head.chars().next()? {
        '<' if head.contains("<html") || head.starts_with("<!doctype html") => Some("an HTML page"),
        '<' if head.contains("svg") => Some(
            "an SVG image; TiKV sends one unless asked with Content-Type: application/protobuf",
        ),
        '{' => Some("JSON"),
        '[' if head[1..].trim_start().starts_with(['{', '[', '"', ']']) => Some("JSON"),
        _ => None,
    }
}

/// In lower case, from the first thing written.
fn head(bytes: &[u8]) -> String {
    let head = String::from_utf8_lossy(&bytes[..bytes.len().min(1024)]);
    head.trim_start_matches('\u{feff}').trim_ascii_start().to_lowercase()
}
