//! Writes a CPU profile in pprof's format. The numbers are the fields of its `profile.proto`.

use std::collections::HashMap;
use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use flate2::Compression;
use flate2::write::GzEncoder;

/// The mapping of all named code. It says that it has functions, so pprof looks for no binary.
const NAMED_MAPPING: u64 = 1;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Frame {
    Named { name: String, symbol: String, file: String },
    Unnamed { binary: String, build_id: String, offset: u64 },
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
    period_nanos: u64,
    strings: HashMap<String, u64>,
    mappings: HashMap<[u64; 2], u64>,
    locations: HashMap<Frame, LocationId>,
}

impl PprofFile {
    pub fn new(start: SystemTime, duration: Duration, period_nanos: u64) -> Self {
        let start = start.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let times = [(9, start.as_nanos() as u64), (10, duration.as_nanos() as u64)];
        let (strings, mappings, locations) = Default::default();
        let mut file =
            Self { profile: Message::of(&times), period_nanos, strings, mappings, locations };
        file.text("");
        let cpu_time = Message::of(&[(1, file.text("cpu")), (2, file.text("nanoseconds"))]);
        file.profile.bytes(1, &cpu_time.0);
        file.profile.bytes(11, &cpu_time.0);
        file.profile.number(12, period_nanos);
        file.profile.bytes(3, &Message::of(&[(1, NAMED_MAPPING), (3, u64::MAX), (7, 1)]).0);
        file
    }

    fn text(&mut self, text: &str) -> u64 {
        let next = self.strings.len() as u64;
        *self.strings.entry(text.to_owned()).or_insert_with(|| {
            self.profile.bytes(6, text.as_bytes());
            next
        })
    }

    /// Each binary is mapped at zero, so that an address is its offset.
    fn mapping(&mut self, binary: &str, build_id: &str) -> u64 {
        let [binary, build_id] = [binary, build_id].map(|text| self.text(text));
        let id = NAMED_MAPPING + 1 + self.mappings.len() as u64;
        *self.mappings.entry([binary, build_id]).or_insert_with(|| {
            let mapping = Message::of(&[(1, id), (3, u64::MAX), (5, binary), (6, build_id)]);
            self.profile.bytes(3, &mapping.0);
            id
        })
    }

    pub fn location(&mut self, frame: Frame) -> LocationId {
        if let Some(id) = self.locations.get(&frame) {
            return *id;
        }
        let id = self.locations.len() as u64 + 1;
        let location = match &frame {
            Frame::Named { name, symbol, file } => {
                let [name, symbol, file] = [name, symbol, file].map(|text| self.text(text));
                self.profile
                    .bytes(5, &Message::of(&[(1, id), (2, name), (3, symbol), (4, file)]).0);
                let mut location = Message::of(&[(1, id), (2, NAMED_MAPPING)]);
                location.bytes(4, &Message::of(&[(1, id)]).0);
                location
            }
            Frame::Unnamed { binary, build_id, offset } => {
                Message::of(&[(1, id), (2, self.mapping(binary, build_id)), (3, *offset)])
            }
        };
        self.profile.bytes(4, &location.0);
        self.locations.insert(frame, id);
        id
    }

    /// `stack` starts with the leaf.
    pub fn add_sample(&mut self, stack: &[LocationId], thread: &str, ticks: u64) {
        let mut sample = Message::default();
        for location in stack {
            sample.number(1, *location);
        }
        sample.number(2, ticks * self.period_nanos);
        sample.bytes(3, &Message::of(&[(1, self.text("thread")), (2, self.text(thread))]).0);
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
        let mut written = PprofFile::new(start, Duration::from_secs(10), 10_000_000);
        let named = |name: &str| Frame::Named {
            name: name.into(),
            symbol: name.into(),
            file: "a.rs".into(),
        };
        let unnamed =
            Frame::Unnamed { binary: "/lib/libc.so.6".into(), build_id: "ab".into(), offset: 0x1f };
        let stack = [unnamed, named("_ZN7rocksdb3GetEi"), named("main")];
        let stack = stack.map(|frame| written.location(frame));
        written.add_sample(&stack, "worker", 300);
        written.add_sample(&stack[2..], "worker", 1);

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
