//! The file that `jeprof --raw` saves, which opens without the node: symbols, then the dump.

use std::fmt::Write;

use flamelake_model::measure::{INUSE_OBJECTS, INUSE_SPACE};
use flamelake_model::{Frame, FrameId, Profile};

use super::{Dump, SIGNATURE, UNKNOWN_SYMBOL};

fn head(binary: &str, symbols: impl Iterator<Item = (u64, String)>) -> String {
    let mut head = format!("--- symbol\nbinary={binary}\n");
    for (address, symbol) in symbols {
        let symbol = if symbol.is_empty() { UNKNOWN_SYMBOL } else { &symbol };
        let _ = writeln!(head, "{address:#018x} {}", symbol.replace(char::is_control, " "));
    }
    head + "---\n--- heap\n"
}

impl Dump {
    /// `dump` is the text that this was read from. It stays as it is, and so do the node's names.
    pub fn with_symbols<'a>(&self, dump: &[u8], frames_at: impl Fn(u64) -> &'a [Frame]) -> Vec<u8> {
        let binary = self.mappings.first_path().unwrap_or("unknown");
        let symbols = self.addresses().into_iter().map(|address| {
            let names = frames_at(address).iter().rev().map(|f| f.function.system_name.as_str());
            (address, names.collect::<Vec<_>>().join("--"))
        });
        [head(binary, symbols).as_bytes(), dump].concat()
    }
}

/// Such a file for memory in use whose dump is gone. Its addresses only number the frames, and its
/// sampling distance is zero, since the values are scaled already.
pub fn rebuild(profile: &Profile) -> Vec<u8> {
    let address = |frame: FrameId| (u64::from(frame.0) + 1) << 4;
    let names =
        FrameId::enumerate(profile.frames()).map(|(id, f)| (address(id), f.name().to_owned()));
    let mut text = head("unknown", names) + SIGNATURE + "0\n";
    let column = |name| profile.measures().iter().position(|measure| measure.name == name);
    let columns = [INUSE_OBJECTS, INUSE_SPACE].map(column);
    for sample in profile.samples() {
        text.push('@');
        for (depth, frame) in sample.stack.iter().rev().enumerate() {
            // jeprof moves each caller's address back by one.
            let _ = write!(text, " {:#x}", address(*frame) + u64::from(depth > 0));
        }
        if sample.stack.is_empty() {
            text += " 0x1";
        }
        let [objects, bytes] = columns.map(|at| at.map_or(0, |at| sample.values[at]));
        let _ = writeln!(text, "\n  t*: {objects}: {bytes} [0: 0]");
    }
    (text + "\nMAPPED_LIBRARIES:\n").into_bytes()
}
