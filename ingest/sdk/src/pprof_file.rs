//! Writes a profile in pprof's format. The numbers are the fields of its `profile.proto`.

use std::collections::HashMap;
use std::io::{self, Write};
use std::ops::Range;
use std::time::{Duration, SystemTime};

use flate2::Compression;
use flate2::write::GzEncoder;

/// The mapping of all named code. It says that it has functions, so pprof looks for no binary.
const NAMED_MAPPING: u64 = 1;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Function {
    pub name: String,
    pub symbol: String,
    pub file: String,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Mapping {
    pub addresses: Range<u64>,
    /// Of its first address, in its file.
    pub offset: u64,
    pub binary: String,
    pub build_id: String,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Location {
    /// Each function with its line, starting with the innermost inlined one.
    Named(Vec<(Function, u32)>),
    Unnamed(Mapping, u64),
}

pub(crate) type LocationId = u64;

#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }

    fn of(numbers: &[(u64, u64)]) -> Self {
        let mut message = Self::default();
        for (field, value) in numbers {
            message.number(*field, *value);
        }
        message
    }

    fn number(&mut self, field: u64, value: u64) {
        self.varint(field << 3);
        self.varint(value);
    }

    fn bytes(&mut self, field: u64, bytes: &[u8]) {
        self.varint(field << 3 | 2);
        self.varint(bytes.len() as u64);
        self.0.extend(bytes);
    }
}

pub(crate) struct PprofFile {
    profile: Message,
    strings: HashMap<String, u64>,
    mappings: HashMap<Mapping, u64>,
    functions: HashMap<Function, u64>,
    locations: HashMap<Location, LocationId>,
}

impl PprofFile {
    /// Each type is a name and a unit. The period is in the unit of the last.
    pub fn new(start: SystemTime, types: &[(&str, &str)], period: u64) -> Self {
        let start = start.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let profile = Message::of(&[(9, start.as_nanos() as u64), (12, period)]);
        let (strings, mappings, functions, locations) = Default::default();
        let mut file = Self { profile, strings, mappings, functions, locations };
        file.text("");
        let mut last = Message::default();
        for (name, unit) in types {
            last = Message::of(&[(1, file.text(name)), (2, file.text(unit))]);
            file.profile.bytes(1, &last.0);
        }
        file.profile.bytes(11, &last.0);
        file.profile.bytes(3, &Message::of(&[(1, NAMED_MAPPING), (3, u64::MAX), (7, 1)]).0);
        file
    }

    pub fn set_duration(&mut self, duration: Duration) {
        self.profile.number(10, duration.as_nanos() as u64);
    }

    /// Readers leave out the functions that match, and all that those call.
    #[cfg(feature = "jemalloc")]
    pub fn drop_frames(&mut self, pattern: &str) {
        let pattern = self.text(pattern);
        self.profile.number(7, pattern);
    }

    fn text(&mut self, text: &str) -> u64 {
        let next = self.strings.len() as u64;
        *self.strings.entry(text.to_owned()).or_insert_with(|| {
            self.profile.bytes(6, text.as_bytes());
            next
        })
    }

    pub fn mapping(&mut self, mapping: &Mapping) -> u64 {
        let Mapping { addresses: Range { start, end }, offset, binary, build_id } = mapping;
        let [binary, build_id] = [binary, build_id].map(|text| self.text(text));
        let id = NAMED_MAPPING + 1 + self.mappings.len() as u64;
        *self.mappings.entry(mapping.clone()).or_insert_with(|| {
            let fields =
                [(1, id), (2, *start), (3, *end), (4, *offset), (5, binary), (6, build_id)];
            self.profile.bytes(3, &Message::of(&fields).0);
            id
        })
    }

    fn function(&mut self, function: &Function) -> u64 {
        let [name, symbol, file] =
            [&function.name, &function.symbol, &function.file].map(|text| self.text(text));
        let id = self.functions.len() as u64 + 1;
        *self.functions.entry(function.clone()).or_insert_with(|| {
            self.profile.bytes(5, &Message::of(&[(1, id), (2, name), (3, symbol), (4, file)]).0);
            id
        })
    }

    pub fn location(&mut self, location: Location) -> LocationId {
        if let Some(id) = self.locations.get(&location) {
            return *id;
        }
        let id = self.locations.len() as u64 + 1;
        let message = match &location {
            Location::Named(lines) => {
                let mut message = Message::of(&[(1, id), (2, NAMED_MAPPING)]);
                for (function, line) in lines {
                    message.bytes(
                        4,
                        &Message::of(&[(1, self.function(function)), (2, (*line).into())]).0,
                    );
                }
                message
            }
            Location::Unnamed(mapping, address) => {
                Message::of(&[(1, id), (2, self.mapping(mapping)), (3, *address)])
            }
        };
        self.profile.bytes(4, &message.0);
        self.locations.insert(location, id);
        id
    }

    /// `stack` starts with the leaf, and there is a value for each type.
    pub fn add_sample(&mut self, stack: &[LocationId], thread: Option<&str>, values: &[u64]) {
        let mut sample = Message::default();
        stack.iter().for_each(|location| sample.number(1, *location));
        values.iter().for_each(|value| sample.number(2, *value));
        if let Some(thread) = thread {
            sample.bytes(3, &Message::of(&[(1, self.text("thread")), (2, self.text(thread))]).0);
        }
        self.profile.bytes(2, &sample.0);
    }

    pub fn gzipped(self) -> io::Result<Vec<u8>> {
        let mut zipped = GzEncoder::new(Vec::new(), Compression::default());
        zipped.write_all(&self.profile.0)?;
        zipped.finish()
    }
}

#[cfg(test)]
mod tests {
    use flamelake_formats::{Hints, file};

    use super::*;

    #[test]
    fn the_receiver_reads_what_is_written() {
        let start = SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000);
        let mut written = PprofFile::new(start, &[("cpu", "nanoseconds")], 10_000_000);
        written.set_duration(Duration::from_secs(10));
        let line = |name: &str| {
            (Function { name: name.into(), symbol: name.into(), file: "a.rs".into() }, 7)
        };
        let (binary, build_id) = ("/lib/libc.so.6".into(), "ab".into());
        let mapping = Mapping { addresses: 0x5000..0x6000, offset: 0x10, binary, build_id };
        let stack = [
            Location::Unnamed(mapping, 0x500f),
            Location::Named(vec![line("_ZN7rocksdb3GetEi"), line("main")]),
        ];
        let stack = stack.map(|location| written.location(location));
        written.add_sample(&stack, Some("worker"), &[3_000_000_000]);
        written.add_sample(&stack[1..], Some("worker"), &[10_000_000]);

        let read = file::decode_pprof(&written.gzipped().unwrap(), &Hints::default()).unwrap();
        let profile = read.profile;
        assert_eq!((read.start, profile.duration.as_secs()), (Some(start.into()), 10));
        assert_eq!((profile.measures()[0].period, profile.total(0)), (10_000_000, 3_010_000_000));
        let deepest = profile.samples().max_by_key(|sample| sample.stack.len()).unwrap();
        let names = deepest.stack.iter().map(|id| profile.frames()[*id].name());
        assert_eq!(Vec::from_iter(names), ["main", "rocksdb::Get(int)", "libc.so.6+0x1f"]);
        assert_eq!(profile.label_sets()[deepest.labels].text("thread"), "worker");
    }
}
