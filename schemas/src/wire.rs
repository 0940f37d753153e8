//! The protobuf forms of a bus record and of a call tree.
//!
//! Tag numbers are a stored format: add fields, never renumber them. Repeated fields are parallel
//! columns, which compress far better than a message per sample.

use std::io::Read;
use std::sync::Arc;

use foldhash::HashMap;
use prost::Message;

use crate::labels::LabelError;
use crate::limits::{LimitError, MAX_INFLATED_BYTES, MAX_RECORD_BYTES, within};
use crate::profile::ProfileError;
use crate::record::{Header, Original, Round};
use crate::time::{duration, nanos};
use crate::{
    Address, CallTree, Frame, Function, Kind, LabelValue, Labels, Measure, Origin, Profile,
    ProfileBuilder, ProfileId, Record, SampleLabels, Source, Status, Tree, UnixNanos,
};

const VERSION: u32 = 1;
const ZSTD_LEVEL: i32 = 1;
/// Names, stacks and an original file together.
const MAX_BODY_BYTES: usize = 2 * MAX_INFLATED_BYTES;

/// The value of a Kafka message.
#[derive(Message)]
struct Envelope {
    #[prost(uint32, tag = "1")]
    version: u32,
    /// A `RecordMessage` in one zstd frame, whose checksum guards it from end to end.
    #[prost(bytes = "vec", tag = "2")]
    profile: Vec<u8>,
}

#[derive(Message)]
struct RecordMessage {
    /// Sixteen bytes, big-endian.
    #[prost(bytes = "vec", tag = "1")]
    id: Vec<u8>,
    #[prost(string, tag = "2")]
    service: String,
    #[prost(string, tag = "3")]
    instance: String,
    #[prost(btree_map = "string, string", tag = "4")]
    labels: Labels,
    #[prost(int64, tag = "5")]
    time_unix_nanos: i64,
    #[prost(bool, tag = "6")]
    time_substituted: bool,
    #[prost(string, tag = "7")]
    source: String,
    #[prost(int64, optional, tag = "8")]
    round_unix_seconds: Option<i64>,
    #[prost(int64, tag = "9")]
    interval_nanos: i64,
    #[prost(string, optional, tag = "10")]
    capture_id: Option<String>,
    #[prost(bool, tag = "11")]
    restarted: bool,
    #[prost(string, tag = "12")]
    status: String,
    #[prost(string, tag = "13")]
    error: String,
    #[prost(int64, tag = "14")]
    duration_nanos: i64,
    #[prost(message, repeated, tag = "15")]
    measures: Vec<MeasureMessage>,
    #[prost(message, required, tag = "16")]
    frames: FramesMessage,
    #[prost(message, repeated, tag = "17")]
    label_sets: Vec<LabelSetMessage>,
    #[prost(uint32, repeated, tag = "18")]
    stack_depths: Vec<u32>,
    /// All stacks end to end, each root first.
    #[prost(uint32, repeated, tag = "19")]
    stack_frames: Vec<u32>,
    #[prost(uint32, repeated, tag = "20")]
    sample_label_sets: Vec<u32>,
    #[prost(string, tag = "21")]
    original_name: String,
    #[prost(bytes = "vec", optional, tag = "22")]
    original: Option<Vec<u8>>,
}

#[derive(Message)]
struct MeasureMessage {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    unit: String,
    #[prost(string, tag = "3")]
    kind: String,
    #[prost(int64, tag = "4")]
    period: i64,
    #[prost(sint64, repeated, tag = "5")]
    values: Vec<i64>,
}

#[derive(Message)]
struct FramesMessage {
    #[prost(message, repeated, tag = "1")]
    functions: Vec<FunctionMessage>,
    #[prost(uint32, repeated, tag = "2")]
    function: Vec<u32>,
    #[prost(int64, repeated, tag = "3")]
    line: Vec<i64>,
    #[prost(bool, repeated, tag = "4")]
    inlined: Vec<bool>,
}

#[derive(Message)]
struct FunctionMessage {
    #[prost(string, tag = "1")]
    name: String,
    /// Absent when it equals the name, as it does in Go.
    #[prost(string, optional, tag = "2")]
    system_name: Option<String>,
    #[prost(string, tag = "3")]
    file: String,
    #[prost(int64, tag = "4")]
    start_line: i64,
    #[prost(string, tag = "5")]
    binary: String,
    #[prost(string, tag = "6")]
    build_id: String,
    /// Present for code without a name.
    #[prost(uint64, optional, tag = "7")]
    offset: Option<u64>,
}

#[derive(Message)]
struct LabelSetMessage {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<LabelMessage>,
}

#[derive(Message)]
struct LabelMessage {
    #[prost(string, tag = "1")]
    name: String,
    /// Beside a number, its unit.
    #[prost(string, tag = "2")]
    text: String,
    #[prost(sint64, optional, tag = "3")]
    number: Option<i64>,
}

#[derive(Message)]
struct TreeMessage {
    #[prost(message, required, tag = "1")]
    frames: FramesMessage,
    #[prost(uint32, repeated, tag = "2")]
    depth: Vec<u32>,
    #[prost(uint32, repeated, tag = "3")]
    frame: Vec<u32>,
    /// Sixteen little-endian bytes per node, the root first.
    #[prost(bytes = "vec", tag = "4")]
    values: Vec<u8>,
}

/// Bytes that are not what they should be. Reading them again cannot help.
#[derive(Debug, thiserror::Error)]
pub enum WireError {
    #[error("it was written by a newer Flamelake (record version {0}); upgrade this one")]
    Newer(u32),
    #[error("it is not a Flamelake record: {0}")]
    Protobuf(#[from] prost::DecodeError),
    #[error("its compressed body is damaged: {0}")]
    Compression(#[from] std::io::Error),
    #[error("its {0} is missing or malformed")]
    Malformed(&'static str),
    #[error(transparent)]
    Profile(#[from] ProfileError),
    #[error(transparent)]
    Labels(#[from] LabelError),
    #[error(transparent)]
    Limit(#[from] LimitError),
}

impl Record {
    pub fn encode(&self) -> Result<Vec<u8>, WireError> {
        let body = record_message(self).encode_to_vec();
        within(body.len(), MAX_BODY_BYTES, "bytes in an unzipped record")?;
        let mut compressor = zstd::bulk::Compressor::new(ZSTD_LEVEL)?;
        compressor.include_checksum(true)?;
        let envelope = Envelope { version: VERSION, profile: compressor.compress(&body)? };
        within(envelope.encoded_len(), MAX_RECORD_BYTES, "bytes in a record")?;
        Ok(envelope.encode_to_vec())
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, WireError> {
        let envelope = Envelope::decode(bytes)?;
        match envelope.version {
            VERSION => {}
            0 => return Err(WireError::Malformed("version")),
            newer => return Err(WireError::Newer(newer)),
        }
        let mut body = Vec::new();
        let decoder = zstd::Decoder::with_buffer(envelope.profile.as_slice())?;
        decoder.take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut body)?;
        within(body.len(), MAX_BODY_BYTES, "bytes in an unzipped record")?;
        read_record(RecordMessage::decode(body.as_slice())?)
    }
}

impl CallTree {
    pub fn encode(&self) -> Vec<u8> {
        let tree = &self.tree;
        TreeMessage {
            frames: frames_message(tree.frames()),
            depth: tree.nodes().map(|node| tree.depth(node)).collect(),
            frame: tree.nodes().map(|node| tree.frame_id(node)).collect(),
            values: self.values.iter().flat_map(|value| value.to_le_bytes()).collect(),
        }
        .encode_to_vec()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, WireError> {
        let TreeMessage { frames, depth, frame, values } = TreeMessage::decode(bytes)?;
        let values: Vec<i128> =
            values.as_chunks().0.iter().map(|v| i128::from_le_bytes(*v)).collect();
        Tree::from_preorder(read_frames(frames)?, depth.into_iter().zip(frame))
            .filter(|tree| tree.node_count() == values.len())
            .map(|tree| Self { tree, values })
            .ok_or(WireError::Malformed("tree"))
    }
}

fn record_message(Record { header, profile, original }: &Record) -> RecordMessage {
    let measure = |(at, measure): (usize, &Measure)| MeasureMessage {
        name: measure.name.clone(),
        unit: measure.unit.clone(),
        kind: measure.kind.as_str().to_owned(),
        period: measure.period,
        values: profile.samples().map(|sample| sample.values[at]).collect(),
    };
    let label = |(name, value): &(String, LabelValue)| {
        let (text, number) = match value {
            LabelValue::Text(text) => (text.clone(), None),
            LabelValue::Number { value, unit } => (unit.clone(), Some(*value)),
        };
        LabelMessage { name: name.clone(), text, number }
    };
    let label_set =
        |set: &SampleLabels| LabelSetMessage { labels: set.pairs().iter().map(label).collect() };
    RecordMessage {
        id: header.id.0.to_be_bytes().to_vec(),
        service: header.origin.service.clone(),
        instance: header.origin.instance.clone(),
        labels: header.origin.labels.clone(),
        time_unix_nanos: header.time.0,
        time_substituted: header.time_substituted,
        source: header.source.as_str().to_owned(),
        round_unix_seconds: header.round.map(|round| round.start.seconds()),
        interval_nanos: header.round.map_or(0, |round| nanos(round.interval)),
        capture_id: header.capture_id.clone(),
        restarted: header.restarted,
        status: header.status.as_str().to_owned(),
        error: header.status.reason().unwrap_or_default().to_owned(),
        duration_nanos: nanos(profile.duration),
        measures: profile.measures().iter().enumerate().map(measure).collect(),
        frames: frames_message(profile.frames()),
        label_sets: profile.label_sets().iter().map(label_set).collect(),
        stack_depths: profile.samples().map(|sample| sample.stack.len() as u32).collect(),
        stack_frames: profile.samples().flat_map(|sample| sample.stack).copied().collect(),
        sample_label_sets: profile.samples().map(|sample| sample.labels).collect(),
        original_name: original.as_ref().map(|file| file.name.clone()).unwrap_or_default(),
        original: original.as_ref().map(|file| file.bytes.clone()),
    }
}

fn read_record(mut message: RecordMessage) -> Result<Record, WireError> {
    let profile = read_profile(&mut message)?;
    let id = message.id.try_into().map_err(|_| WireError::Malformed("id"))?;
    let interval = duration(message.interval_nanos);
    let round = |seconds| Round { start: UnixNanos::from_seconds(seconds), interval };
    let header = Header {
        id: ProfileId(u128::from_be_bytes(id)),
        origin: Arc::new(Origin {
            service: message.service,
            instance: message.instance,
            labels: message.labels,
        }),
        time: UnixNanos(message.time_unix_nanos),
        time_substituted: message.time_substituted,
        source: Source::from_name(&message.source).ok_or(WireError::Malformed("source"))?,
        round: message.round_unix_seconds.map(round),
        capture_id: message.capture_id,
        restarted: message.restarted,
        status: Status::from_name(&message.status, &message.error)
            .ok_or(WireError::Malformed("status"))?,
    };
    header.origin.check()?;
    if header.origin.service.is_empty() || profile.measures().is_empty() {
        return Err(WireError::Malformed("service or type"));
    }
    let original = message.original.map(|bytes| Original { name: message.original_name, bytes });
    Ok(Record { header, profile, original })
}

fn read_profile(message: &mut RecordMessage) -> Result<Profile, WireError> {
    let count = message.stack_depths.len();
    if message.sample_label_sets.len() != count
        || message.measures.iter().any(|measure| measure.values.len() != count)
    {
        return Err(WireError::Malformed("sample table"));
    }
    let measures = message.measures.iter().map(|m| {
        let kind = Kind::from_name(&m.kind).ok_or(WireError::Malformed("kind"))?;
        Ok(Measure { period: m.period, ..Measure::new(&m.name, &m.unit, kind) })
    });
    let measures = measures.collect::<Result<_, WireError>>()?;
    let mut builder = ProfileBuilder::new(measures, duration(message.duration_nanos))?;
    for frame in read_frames(std::mem::take(&mut message.frames))? {
        builder.add_frame(frame)?;
    }
    let label = |LabelMessage { name, text, number }| match number {
        Some(value) => (name, LabelValue::Number { value, unit: text }),
        None => (name, LabelValue::Text(text)),
    };
    let label_ids = message.label_sets.drain(..).map(|set| {
        builder.add_labels(SampleLabels::new(set.labels.into_iter().map(label).collect()))
    });
    let label_ids = label_ids.collect::<Result<Vec<_>, _>>()?;

    let mut rest = message.stack_frames.as_slice();
    let mut values = Vec::new();
    for (index, depth) in message.stack_depths.iter().enumerate() {
        let stack = rest.split_off(..*depth as usize).ok_or(WireError::Malformed("stack table"))?;
        let labels = label_ids.get(message.sample_label_sets[index] as usize);
        values.clear();
        values.extend(message.measures.iter().map(|measure| measure.values[index]));
        builder.add_sample(stack, *labels.ok_or(WireError::Malformed("label table"))?, &values)?;
    }
    Ok(builder.finish()?)
}

fn frames_message(frames: &[Frame]) -> FramesMessage {
    let mut message = FramesMessage::default();
    let mut positions = HashMap::default();
    for Frame { function, line, inlined } in frames {
        let position = *positions.entry(Arc::as_ptr(function)).or_insert_with(|| {
            let Address { binary, build_id, .. } = function.address.clone().unwrap_or_default();
            message.functions.push(FunctionMessage {
                name: function.name.clone(),
                system_name: (function.system_name != function.name)
                    .then(|| function.system_name.clone()),
                file: function.file.clone(),
                start_line: function.start_line,
                binary,
                build_id,
                offset: function.address.as_ref().map(|address| address.offset),
            });
            message.functions.len() as u32 - 1
        });
        message.function.push(position);
        message.line.push(*line);
        message.inlined.push(*inlined);
    }
    message
}

fn read_frames(message: FramesMessage) -> Result<Vec<Frame>, WireError> {
    let function = |f: FunctionMessage| {
        Arc::new(Function {
            system_name: f.system_name.unwrap_or_else(|| f.name.clone()),
            name: f.name,
            file: f.file,
            start_line: f.start_line,
            address: f.offset.map(|offset| Address {
                binary: f.binary,
                build_id: f.build_id,
                offset,
            }),
        })
    };
    let functions: Vec<_> = message.functions.into_iter().map(function).collect();
    let frames = message.function.iter().enumerate().map(|(at, function)| {
        Some(Frame {
            function: functions.get(*function as usize)?.clone(),
            line: *message.line.get(at)?,
            inlined: *message.inlined.get(at)?,
        })
    });
    frames.collect::<Option<_>>().ok_or(WireError::Malformed("frame table"))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::tree::TreeSum;

    fn frames() -> [Frame; 2] {
        let function = Function {
            name: "main.run".into(),
            system_name: "_run".into(),
            file: "main.go".into(),
            start_line: 7,
            address: None,
        };
        let address = Address { binary: "/bin/x".into(), build_id: "ab".into(), offset: 0 };
        [Frame { line: 9, inlined: true, ..Frame::new(function) }, Frame::unnamed(address)]
    }

    fn record() -> Record {
        let measures = vec![
            Measure { period: 512, ..Measure::standard("alloc_space", Kind::Delta) },
            Measure::standard("inuse_space", Kind::Gauge),
        ];
        let mut builder = ProfileBuilder::new(measures, Duration::from_secs(10)).unwrap();
        let stack = frames().map(|frame| builder.add_frame(frame).unwrap());
        let size = ("bytes".into(), LabelValue::Number { value: 0, unit: "bytes".into() });
        let labels = SampleLabels::new(vec![size, ("t".into(), LabelValue::Text("a".into()))]);
        let labels = builder.add_labels(labels).unwrap();
        builder.add_sample(&stack, labels, &[5, -3]).unwrap();
        builder.add_sample(&[], 0, &[0, 1]).unwrap();
        let origin =
            Origin::from_labels([("zone".into(), "a".into())].into(), "api", "a:1").unwrap();
        let header = Header {
            time_substituted: true,
            round: Some(Round {
                start: UnixNanos::from_seconds(60),
                interval: Duration::from_secs(60),
            }),
            capture_id: Some("c1".into()),
            restarted: true,
            status: Status::Failed("refused".into()),
            ..Header::new(ProfileId(u128::MAX - 1), origin, UnixNanos(61), Source::Import)
        };
        let original = Some(Original { name: "a.pb".into(), bytes: vec![1, 2] });
        Record { header, profile: builder.finish().unwrap(), original }
    }

    #[test]
    fn a_record_survives_the_wire() {
        assert_eq!(Record::decode(&record().encode().unwrap()).unwrap(), record());
    }

    #[test]
    fn a_tree_survives_the_wire() {
        let mut sum = TreeSum::default();
        sum.add_stack(&frames(), i128::MIN + 1);
        sum.add_stack([], 4);
        let tree = sum.finish();
        assert_eq!(CallTree::decode(&tree.encode()).unwrap(), tree);
    }

    #[test]
    fn damage_never_becomes_another_record() {
        let bytes = record().encode().unwrap();
        for at in 0..bytes.len() {
            assert!(Record::decode(&bytes[..at]).is_err(), "cut at {at}");
            let mut flipped = bytes.clone();
            flipped[at] ^= 0x10;
            assert!(Record::decode(&flipped).ok().is_none_or(|read| read == record()), "byte {at}");
        }
    }

    #[test]
    fn a_newer_record_asks_for_an_upgrade() {
        let bytes = Envelope { version: 2, profile: Vec::new() }.encode_to_vec();
        assert!(matches!(Record::decode(&bytes), Err(WireError::Newer(2))));
    }
}
