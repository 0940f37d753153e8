//! The protobuf forms of what travels on the bus, and of a call tree.

mod frames;
mod messages;

use std::cell::RefCell;
use std::sync::Arc;

use messages::{
    Envelope, LabelMessage, LabelSetMessage, MeasureMessage, OriginalMessage, PprofMessage,
    RecordMessage, TreeMessage,
};
use prost::Message;
use xxhash_rust::xxh3::xxh3_64;
use zstd::bulk::{Compressor, Decompressor};

use crate::FrameId;
use crate::fleet::AgentReport;
use crate::labels::LabelError;
use crate::limits::{LimitError, MAX_INFLATED_BYTES, MAX_RECORD_BYTES, within};
use crate::profile::ProfileError;
use crate::record::{Header, Original, Round, SentPprof};
use crate::time::{duration, nanos};
use crate::{
    BuildId, CallTree, Kind, LabelValue, Measure, Origin, Profile, ProfileBuilder, ProfileId,
    Record, SampleLabels, Source, Status, Tree, UnixNanos,
};

const VERSION: u32 = 1;
/// Only of a record that holds a pprof file, so that the first release still reads all others.
const PPROF_VERSION: u32 = 2;
const MAX_REPORT_BYTES: usize = 16 << 20;
/// Names, stacks and an original file together.
const MAX_BODY_BYTES: usize = 2 * MAX_INFLATED_BYTES;

/// Bytes that are not what they should be. Reading them again cannot help.
#[derive(Debug, thiserror::Error)]
pub enum WireError {
    #[error("it was written by a newer Flamelake (record version {0}); upgrade this one")]
    Newer(u32),
    #[error("it is not a Flamelake record: {0}")]
    Protobuf(#[from] prost::DecodeError),
    #[error("its compressed body is damaged: {0}")]
    Compression(#[from] std::io::Error),
    #[error("it is not an agent's report: {0}")]
    Report(#[from] serde_json::Error),
    #[error("its {0} is missing or malformed")]
    Malformed(&'static str),
    #[error("its pprof file cannot be read: {0}")]
    Pprof(String),
    #[error(transparent)]
    Profile(#[from] ProfileError),
    #[error(transparent)]
    Labels(#[from] LabelError),
    #[error(transparent)]
    Limit(#[from] LimitError),
}

/// One message of the bus.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Payload {
    Record(Box<Record>),
    Report(AgentReport),
}

/// How hard a record is compressed. A reader needs not know.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Packing {
    /// For a network.
    #[default]
    Tight,
    /// For a file that is gone in seconds.
    Quick,
    /// The same, when the reader is handed its records decoded. A pushed pprof file is then written
    /// as it came, since it will seldom be read.
    AsSent,
}

fn compress(body: &[u8], packing: Packing) -> Result<Vec<u8>, WireError> {
    within(body.len(), MAX_BODY_BYTES, "bytes in an unzipped record")?;
    COMPRESSOR.with_borrow_mut(|compressor| {
        compressor.set_compression_level(if packing == Packing::Tight { 1 } else { -50 })?;
        compressor.include_checksum(true)?;
        Ok(compressor.compress(body)?)
    })
}

thread_local! {
    // Setting one up costs as much as using it on a record.
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::default();
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

/// The frame states its size, as all of ours do.
fn decompress(frame: &[u8]) -> Result<Vec<u8>, WireError> {
    let size = zstd::zstd_safe::get_frame_content_size(frame).ok().flatten();
    let size =
        size.and_then(|size| usize::try_from(size).ok()).ok_or(WireError::Malformed("body"))?;
    within(size, MAX_BODY_BYTES, "bytes in an unzipped record")?;
    Ok(DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.decompress(frame, size))?)
}

fn seal(envelope: Envelope) -> Result<Vec<u8>, WireError> {
    let version = if envelope.pprof.is_empty() { VERSION } else { PPROF_VERSION };
    let envelope = Envelope { version, ..envelope };
    within(envelope.encoded_len(), MAX_RECORD_BYTES, "bytes in a record")?;
    Ok(envelope.encode_to_vec())
}

impl Record {
    pub fn encode(&self) -> Result<Vec<u8>, WireError> {
        self.encode_with(Packing::Tight)
    }

    pub fn encode_with(&self, packing: Packing) -> Result<Vec<u8>, WireError> {
        const MOST_QUICK_BYTES: usize = 1 << 20;
        let body = record_message(self).encode_to_vec();
        // What fits one bus fits every other.
        let profile =
            compress(&body, if body.len() > MOST_QUICK_BYTES { Packing::Tight } else { packing })?;
        seal(Envelope { profile, ..Envelope::default() })
    }

    /// With `sent` in place of the profile. Reading it must give that profile, but for its duration.
    pub fn encode_as_sent(&self, sent: SentPprof<'_>) -> Result<Vec<u8>, WireError> {
        let SentPprof { content, type_name, rate_hz, is_cumulative } = sent;
        let pprof = PprofMessage { checksum: xxh3_64(content), type_name, rate_hz, is_cumulative };
        let body = RecordMessage { pprof: Some(pprof), ..without_profile(self) }.encode_to_vec();
        let profile = compress(&body, Packing::Quick)?;
        seal(Envelope { profile, pprof: content.to_vec(), ..Envelope::default() })
    }
}

impl AgentReport {
    pub fn encode(&self) -> Result<Vec<u8>, WireError> {
        seal(Envelope {
            report: compress(&serde_json::to_vec(self)?, Packing::Tight)?,
            ..Envelope::default()
        })
    }
}

impl Payload {
    /// For anything but a record from [`Record::encode_as_sent`].
    pub fn decode(bytes: &[u8]) -> Result<Self, WireError> {
        Self::decode_with(bytes, |_| Err("only the local log may hold one".to_owned()))
    }

    pub fn decode_with(
        bytes: &[u8],
        read_pprof: impl FnOnce(SentPprof<'_>) -> Result<Profile, String>,
    ) -> Result<Self, WireError> {
        let envelope = Envelope::decode(bytes)?;
        match envelope.version {
            VERSION | PPROF_VERSION => {}
            0 => return Err(WireError::Malformed("version")),
            newer => return Err(WireError::Newer(newer)),
        }
        if envelope.report.is_empty() {
            let mut message = RecordMessage::decode(decompress(&envelope.profile)?.as_slice())?;
            let profile = match message.pprof.take() {
                None => read_profile(&mut message)?,
                Some(PprofMessage { checksum, type_name, rate_hz, is_cumulative }) => {
                    let content = envelope.pprof.as_slice();
                    if xxh3_64(content) != checksum {
                        return Err(WireError::Malformed("pprof file"));
                    }
                    let sent = SentPprof { content, type_name, rate_hz, is_cumulative };
                    let mut profile = read_pprof(sent).map_err(WireError::Pprof)?;
                    profile.duration = duration(message.duration_nanos);
                    profile
                }
            };
            return Ok(Self::Record(Box::new(read_record(message, profile)?)));
        }
        let json = decompress(&envelope.report)?;
        within(json.len(), MAX_REPORT_BYTES, "bytes in an agent's report")?;
        let report: AgentReport = serde_json::from_slice(&json)?;
        report.check()?;
        Ok(Self::Report(report))
    }
}

impl CallTree {
    pub fn encode(&self) -> Vec<u8> {
        let tree = &self.tree;
        TreeMessage {
            frames: frames::message(tree.frames()),
            depth: tree.nodes().map(|node| tree.depth(node)).collect(),
            frame: tree.nodes().map(|node| tree.frame_id(node).0).collect(),
            values: self.values.iter().flat_map(|value| value.to_le_bytes()).collect(),
        }
        .encode_to_vec()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, WireError> {
        let TreeMessage { frames, depth, frame, values } = TreeMessage::decode(bytes)?;
        let values: Vec<i128> =
            values.as_chunks().0.iter().map(|v| i128::from_le_bytes(*v)).collect();
        Tree::from_preorder(
            frames::read(&frames)?,
            depth.into_iter().zip(frame.into_iter().map(FrameId)),
        )
        .filter(|tree| tree.node_count() == values.len())
        .map(|tree| Self { tree, values })
        .ok_or(WireError::Malformed("tree"))
    }
}

fn record_message(record: &Record) -> RecordMessage {
    let profile = &record.profile;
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
        measures: profile.measures().iter().enumerate().map(measure).collect(),
        frames: frames::message(profile.frames()),
        label_sets: profile.label_sets().iter().map(label_set).collect(),
        stack_depths: profile.samples().map(|sample| sample.stack.len() as u32).collect(),
        stack_frames: frames::pack_ids(profile.stack_frames(), profile.frames().len()),
        sample_label_sets: profile.samples().map(|sample| sample.labels.0).collect(),
        ..without_profile(record)
    }
}

/// It has the profile's duration and build id.
fn without_profile(Record { header, profile, originals }: &Record) -> RecordMessage {
    let original = |Original { name, bytes }| OriginalMessage { name, content: bytes };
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
        build_id: profile.build_id.as_ref().map_or("", BuildId::as_str).to_owned(),
        originals: originals.iter().cloned().map(original).collect(),
        endpoint: header.endpoint.map(|endpoint| endpoint.as_str().to_owned()),
        ..RecordMessage::default()
    }
}

fn read_record(message: RecordMessage, mut profile: Profile) -> Result<Record, WireError> {
    profile.build_id = BuildId::new(&message.build_id);
    let id = message.id.try_into().map_err(|_| WireError::Malformed("id"))?;
    let interval = duration(message.interval_nanos);
    let round = |seconds| Round { start: UnixNanos::from_seconds(seconds), interval };
    let endpoint = message.endpoint.as_deref().map(str::parse).transpose();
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
        endpoint: endpoint.map_err(|_| WireError::Malformed("endpoint"))?,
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
    let original = |OriginalMessage { name, content }| Original { name, bytes: content };
    Ok(Record { header, profile, originals: message.originals.into_iter().map(original).collect() })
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
    let frame_count = message.frames.function.len();
    let stacks = frames::unpack_ids(&message.stack_frames, frame_count);
    builder.reserve(frame_count, count, stacks.len());
    frames::read_each(&message.frames, |function, line, inlined| {
        builder.add_shared_frame(function, line, inlined)?;
        Ok(())
    })?;
    let label = |LabelMessage { name, text, number }| match number {
        Some(value) => (name, LabelValue::Number { value, unit: text }),
        None => (name, LabelValue::Text(text)),
    };
    let label_ids = message.label_sets.drain(..).map(|set| {
        builder.add_labels(SampleLabels::new(set.labels.into_iter().map(label).collect()))
    });
    let label_ids = label_ids.collect::<Result<Vec<_>, _>>()?;

    let mut rest = stacks.as_slice();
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::profile::NO_LABELS;
    use crate::tree::TreeSum;
    use crate::{Address, Frame, Function};

    fn frames() -> [Frame; 2] {
        let function = Function {
            name: "main.run".into(),
            system_name: "_run".into(),
            file: "main.go".into(),
            start_line: 7,
            address: None,
        };
        let address = Address {
            binary: "/bin/x".into(),
            build_id: "ab".into(),
            offset: 0,
            base: crate::AddressBase::Load,
        };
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
        builder.add_sample(&[], NO_LABELS, &[0, 1]).unwrap();
        let origin =
            Origin::from_labels([("zone".into(), "a".into())].into(), "api", "a:1").unwrap();
        let header = Header {
            time_substituted: true,
            round: Some(Round {
                start: UnixNanos::from_seconds(60),
                interval: Duration::from_secs(60),
            }),
            capture_id: Some("c1".into()),
            endpoint: Some(crate::Endpoint::Heap),
            restarted: true,
            status: Status::Failed("refused".into()),
            ..Header::new(ProfileId(u128::MAX - 1), origin, UnixNanos(61), Source::Import)
        };
        let originals = vec![Original { name: "a.pb".into(), bytes: vec![1, 2] }];
        Record { header, profile: builder.finish().unwrap(), originals }
    }

    #[test]
    fn a_record_survives_the_wire() {
        let decoded = Payload::decode(&record().encode().unwrap()).unwrap();
        assert_eq!(decoded, Payload::Record(record().into()));
    }

    #[test]
    fn a_report_survives_the_wire() {
        let report = AgentReport { agent: "a".into(), takes_orders: true, ..Default::default() };
        assert_eq!(Payload::decode(&report.encode().unwrap()).unwrap(), Payload::Report(report));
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
            assert!(Payload::decode(&bytes[..at]).is_err(), "cut at {at}");
            let mut flipped = bytes.clone();
            flipped[at] ^= 0x10;
            let whole = Payload::Record(record().into());
            assert!(Payload::decode(&flipped).ok().is_none_or(|read| read == whole), "byte {at}");
        }
    }

    #[test]
    fn a_file_stands_in_for_its_profile_unless_it_is_damaged() {
        let type_name = Some("mutex".to_owned());
        let sent = SentPprof { content: b"file", type_name, rate_hz: Some(9), is_cumulative: true };
        let bytes = record().encode_as_sent(sent.clone()).unwrap();
        let decode = |bytes: &[u8]| {
            Payload::decode_with(bytes, |read| {
                assert_eq!(read, sent);
                let mut profile = record().profile;
                profile.duration = Duration::ZERO;
                Ok(profile)
            })
        };
        let whole = Payload::Record(record().into());
        assert_eq!(decode(&bytes).unwrap(), whole);
        assert!(matches!(Payload::decode(&bytes), Err(WireError::Pprof(_))));
        for at in 0..bytes.len() {
            assert!(decode(&bytes[..at]).is_err(), "cut at {at}");
            let mut flipped = bytes.clone();
            flipped[at] ^= 0x10;
            assert!(decode(&flipped).ok().is_none_or(|read| read == whole), "byte {at}");
        }
    }

    #[test]
    fn a_newer_record_asks_for_an_upgrade() {
        let bytes = Envelope { version: 3, ..Envelope::default() }.encode_to_vec();
        assert!(matches!(Payload::decode(&bytes), Err(WireError::Newer(3))));
    }
}
