//! Writes a profile as a gzipped pprof file, with the lines and inlining that Go's PGO needs.

use std::io::Write;

use flamelake_model::time::nanos;
use flamelake_model::{
    Address, AddressBase, Frame, FrameId, Function, LabelValue, Profile, UnixNanos,
};
use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::HashMap;
use prost::Message;

use super::proto;

/// The mapping of all named code. It says that it has functions, so pprof looks for no binary.
const NAMED_MAPPING: u64 = 1;

/// `comments` show in pprof's header.
pub fn encode(profile: &Profile, start: Option<UnixNanos>, comments: &[String]) -> Vec<u8> {
    let mut zipped = GzEncoder::new(Vec::new(), Compression::default());
    let plain = message(profile, start, comments).encode_to_vec();
    zipped.write_all(&plain).and_then(|()| zipped.finish()).expect("writing to memory cannot fail")
}

pub fn message(profile: &Profile, start: Option<UnixNanos>, comments: &[String]) -> proto::Profile {
    let mut writer = Writer { frames: profile.frames(), ..Writer::default() };
    writer.text("");
    writer.out.mapping.push(proto::Mapping {
        id: NAMED_MAPPING,
        memory_limit: u64::MAX,
        has_functions: true,
        ..proto::Mapping::default()
    });
    for measure in profile.measures() {
        let value_type =
            proto::ValueType { name: writer.text(&measure.name), unit: writer.text(&measure.unit) };
        writer.out.sample_type.push(value_type);
        // pprof merges only files whose period types agree, so there always is one.
        writer.out.period_type = Some(value_type);
        writer.out.period = measure.period;
    }
    for sample in profile.samples() {
        let stays = |outer: &FrameId, inner: &FrameId| {
            let [outer, inner] = [outer, inner].map(|id| &profile.frames()[*id]);
            inner.inlined && outer.function.address.is_none() && inner.function.address.is_none()
        };
        let location_id =
            sample.stack.chunk_by(stays).rev().map(|run| writer.location(run)).collect();
        let labels = profile.label_sets()[sample.labels].pairs();
        let label = labels.iter().map(|(name, value)| writer.label(name, value)).collect();
        writer.out.sample.push(proto::Sample { location_id, value: sample.values.to_vec(), label });
    }
    writer.out.comment = comments.iter().map(|comment| writer.text(comment)).collect();
    writer.out.time_nanos = start.map_or(0, |start| start.0);
    writer.out.duration_nanos = nanos(profile.duration);
    writer.out
}

#[derive(Default)]
struct Writer<'a> {
    frames: &'a [Frame],
    out: proto::Profile,
    strings: HashMap<&'a str, i64>,
    functions: HashMap<&'a Function, u64>,
    mappings: HashMap<(&'a str, &'a str, AddressBase), u64>,
    locations: HashMap<&'a [FrameId], u64>,
}

impl<'a> Writer<'a> {
    fn text(&mut self, text: &'a str) -> i64 {
        *self.strings.entry(text).or_insert_with(|| {
            self.out.string_table.push(text.as_bytes().to_vec());
            self.out.string_table.len() as i64 - 1
        })
    }

    fn label(&mut self, name: &'a str, value: &'a LabelValue) -> proto::Label {
        let label = proto::Label { key: self.text(name), ..proto::Label::default() };
        match value {
            LabelValue::Text(text) => proto::Label { text: self.text(text), ..label },
            LabelValue::Number { value, unit } => {
                proto::Label { num: *value, num_unit: self.text(unit), ..label }
            }
        }
    }

    /// `run` is a frame and those inlined into it.
    fn location(&mut self, run: &'a [FrameId]) -> u64 {
        if let Some(id) = self.locations.get(run) {
            return *id;
        }
        let frames = self.frames;
        let id = self.out.location.len() as u64 + 1;
        let location = match frames[run[0]].exact_address() {
            Some(address) => {
                let mapping_id = self.mapping(address);
                proto::Location { id, mapping_id, address: address.offset, line: Vec::new() }
            }
            None => {
                let lines = run.iter().rev().map(|id| &frames[*id]).map(|frame| proto::Line {
                    function_id: self.function(&frame.function),
                    line: frame.line,
                });
                proto::Location { id, mapping_id: NAMED_MAPPING, address: 0, line: lines.collect() }
            }
        };
        self.out.location.push(location);
        self.locations.insert(run, id);
        id
    }

    fn function(&mut self, function: &'a Function) -> u64 {
        if let Some(id) = self.functions.get(function) {
            return *id;
        }
        let id = self.out.function.len() as u64 + 1;
        let entry = proto::Function {
            id,
            name: self.text(&function.name),
            system_name: self.text(&function.system_name),
            filename: self.text(&function.file),
            start_line: function.start_line,
        };
        self.out.function.push(entry);
        self.functions.insert(function, id);
        id
    }

    /// Each binary is mapped at zero, so that an address is its offset. The mapping's end tells what
    /// that counts from.
    fn mapping(&mut self, Address { binary, build_id, base, .. }: &'a Address) -> u64 {
        let (filename, build_id_text) = (self.text(binary), self.text(build_id));
        let memory_limit = match base {
            AddressBase::File => u64::MAX - 1,
            AddressBase::Load => u64::MAX,
            AddressBase::Virtual => 0,
        };
        *self.mappings.entry((binary, build_id, *base)).or_insert_with(|| {
            let id = self.out.mapping.len() as u64 + 1;
            self.out.mapping.push(proto::Mapping {
                id,
                memory_limit,
                filename,
                build_id: build_id_text,
                ..proto::Mapping::default()
            });
            id
        })
    }
}
