//! Names the code that a runtime has compiled, from the `perf-PID.map` that it writes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use flamelake_symbols::companions::open_plain;

use crate::host::{self, Pid};

/// Of a longer map, the end is read.
const MAX_MAP_BYTES: u64 = 256 << 20;

/// It is in the process's own `/tmp`, under the id that the process knows itself by.
pub(crate) fn open_map(pid: Pid) -> Option<File> {
    let inner = host::status_field(pid, "NSpid");
    let path = match inner.as_deref().and_then(|ids| ids.split_whitespace().last()) {
        Some(inner) => format!("/proc/{pid}/root/tmp/perf-{inner}.map"),
        None => format!("/tmp/perf-{pid}.map"),
    };
    // A link could lead out of the container.
    Path::new(&path).symlink_metadata().ok().filter(|found| found.is_file())?;
    open_plain(Path::new(&path)).ok()
}

pub(crate) fn name_from_file(mut map: &File, names: &mut BTreeMap<u64, Option<String>>) {
    let skipped = map.metadata().map_or(0, |found| found.len().saturating_sub(MAX_MAP_BYTES));
    if map.seek(SeekFrom::Start(skipped)).is_ok() {
        let mut map = BufReader::new(map.take(MAX_MAP_BYTES));
        if skipped == 0 || map.skip_until(b'\n').is_ok() {
            name(map, names);
        }
    }
}

/// Memory is used again, so the latest entry for an address wins.
fn name(map: impl BufRead, names: &mut BTreeMap<u64, Option<String>>) {
    let hex = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
    for line in map.split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        let mut fields = line.splitn(3, ' ');
        if let (Some(start), Some(bytes), Some(name)) =
            (fields.next().and_then(hex), fields.next().and_then(hex), fields.next())
        {
            for (_, known) in names.range_mut(start..start.saturating_add(bytes)) {
                *known = Some(name.trim().to_owned());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_entry_names_an_address() {
        let mut names = [0x10, 0x28, 0x30].map(|address| (address, None)).into();
        name(&b"10 20 old\nnoise\n0x20 0x10 JS:*new a.js:1\n"[..], &mut names);
        let names = Vec::from_iter(names.values().map(Option::as_deref));
        assert_eq!(names, [Some("old"), Some("JS:*new a.js:1"), None]);
    }
}
