//! Reads a pprof message into a profile.
//!
//! The top level is split by hand, and each entry decoded in turn into one reused message. So
//! limits apply before anything is allocated, and a file cut short is told from a foreign one.

use std::borrow::Cow;

use flamelake_model::limits::{MAX_ENTRIES, MAX_INFLATED_BYTES, MAX_MEASURES, within};
use flamelake_model::profile::{LabelsId, NO_LABELS, ProfileError};
use flamelake_model::time::duration;
use flamelake_model::{LabelValue, Profile, ProfileBuilder, SampleLabels, UnixNanos};
use foldhash::HashMap;
use prost::Message;

use super::symbols::Symbols;
use super::{entries, proto};
use crate::common::columns::{self, SourceTypes};
use crate::common::text::escaped;
use crate::{Decoded, Hints, PprofError};

/// Earlier times are a zero, or a count in the wrong unit.
const START_OF_1971: i64 = 365 * 24 * 3600 * 1_000_000_000;

impl From<prost::DecodeError> for PprofError {
    fn from(error: prost::DecodeError) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl From<ProfileError> for PprofError {
    fn from(error: ProfileError) -> Self {
        match error {
            ProfileError::Limit(limit) => Self::Limit(limit),
            other => Self::Damaged(other.to_string()),
        }
    }
}

/// The top-level fields, with nested messages still encoded.
#[derive(Default)]
pub(super) struct Fields<'a> {
    sample_types: Vec<&'a [u8]>,
    samples: Vec<&'a [u8]>,
    pub mappings: Vec<&'a [u8]>,
    pub locations: Vec<&'a [u8]>,
    pub functions: Vec<&'a [u8]>,
    pub strings: Vec<&'a [u8]>,
    pub drop_frames: i64,
    pub keep_frames: i64,
    time_nanos: i64,
    duration_nanos: i64,
    period_type: &'a [u8],
    period: i64,
}

enum Value<'a> {
    Number(i64),
    Bytes(&'a [u8]),
    Fixed,
}

#[inline(always)]
fn next_field<'a>(rest: &mut &'a [u8]) -> Result<(u64, Value<'a>), PprofError> {
    let varint = |rest: &mut &[u8]| {
        let ran_out = rest.len() < 10;
        entries::varint(rest)
            .map_err(|_| if ran_out { PprofError::Truncated } else { PprofError::NotPprof })
    };
    let key = varint(rest)?;
    let length = match key & 7 {
        0 => return Ok((key >> 3, Value::Number(varint(rest)? as i64))),
        1 => 8,
        2 => usize::try_from(varint(rest)?).unwrap_or(usize::MAX),
        5 => 4,
        _ => return Err(PprofError::NotPprof),
    };
    let bytes = rest.split_off(..length).ok_or(PprofError::Truncated)?;
    Ok((key >> 3, if key & 7 == 2 { Value::Bytes(bytes) } else { Value::Fixed }))
}

impl<'a> Fields<'a> {
    fn split(mut rest: &'a [u8]) -> Result<Self, PprofError> {
        let mut fields = Self::default();
        while !rest.is_empty() {
            match next_field(&mut rest).and_then(|(tag, value)| fields.take(tag, value)) {
                Err(PprofError::Truncated) if !fields.looks_like_pprof() => {
                    return Err(PprofError::NotPprof);
                }
                other => other?,
            }
        }
        match fields.strings.first() {
            Some([]) => Ok(fields),
            None if fields.looks_like_pprof() => Err(PprofError::Missing { what: "string", id: 0 }),
            _ => Err(PprofError::NotPprof),
        }
    }

    fn looks_like_pprof(&self) -> bool {
        let has_type =
            self.sample_types.first().is_some_and(|t| proto::ValueType::decode(*t).is_ok());
        has_type || self.strings.first().is_some_and(|first| first.is_empty())
    }

    #[inline(always)]
    fn take(&mut self, tag: u64, value: Value<'a>) -> Result<(), PprofError> {
        let push = |table: &mut Vec<&'a [u8]>, entry, limit, what| {
            table.push(entry);
            within(table.len(), limit, what)
        };
        match (tag, value) {
            (1, Value::Bytes(b)) => push(&mut self.sample_types, b, MAX_MEASURES, "sample types")?,
            (2, Value::Bytes(b)) => push(&mut self.samples, b, MAX_ENTRIES, "samples")?,
            (3, Value::Bytes(b)) => push(&mut self.mappings, b, MAX_ENTRIES, "mappings")?,
            (4, Value::Bytes(b)) => push(&mut self.locations, b, MAX_ENTRIES, "locations")?,
            (5, Value::Bytes(b)) => push(&mut self.functions, b, MAX_ENTRIES, "functions")?,
            (6, Value::Bytes(b)) => push(&mut self.strings, b, MAX_ENTRIES, "strings")?,
            (7, Value::Number(n)) => self.drop_frames = n,
            (8, Value::Number(n)) => self.keep_frames = n,
            (9, Value::Number(_)) if self.time_nanos != 0 => return Err(PprofError::Concatenated),
            (9, Value::Number(n)) => self.time_nanos = n,
            (10, Value::Number(n)) => self.duration_nanos = n,
            (11, Value::Bytes(b)) => self.period_type = b,
            (12, Value::Number(n)) => self.period = n,
            (1..=12, _) => return Err(PprofError::NotPprof),
            _ => {}
        }
        Ok(())
    }

    pub fn text(&self, id: i64) -> Result<Cow<'a, str>, PprofError> {
        let bytes = usize::try_from(id).ok().and_then(|id| self.strings.get(id));
        bytes
            .map(|bytes| escaped(bytes))
            .ok_or(PprofError::Missing { what: "string", id: id as u64 })
    }

    fn value_type(&self, bytes: &[u8]) -> Result<(String, String), PprofError> {
        let proto::ValueType { name, unit } = proto::ValueType::decode(bytes)?;
        Ok((self.text(name)?.into_owned(), self.text(unit)?.into_owned()))
    }

    fn sample_labels(&self, labels: &[proto::Label]) -> Result<SampleLabels, PprofError> {
        let mut pairs = Vec::new();
        let mut bytes = 0;
        for label in labels.iter().filter(|l| l.text != 0 || l.num != 0 || l.num_unit != 0) {
            let name = self.text(label.key)?.into_owned();
            let text = self.text(if label.text != 0 { label.text } else { label.num_unit })?;
            bytes += name.len() + text.len();
            within(bytes, MAX_INFLATED_BYTES, "bytes of names and labels")?;
            pairs.push(match label.text {
                0 => (name, LabelValue::Number { value: label.num, unit: text.into_owned() }),
                _ => (name, LabelValue::Text(text.into_owned())),
            });
        }
        Ok(SampleLabels::new(pairs))
    }
}

/// `bytes` is the message itself, already unzipped.
pub fn decode(bytes: &[u8], hints: &Hints) -> Result<Decoded, PprofError> {
    let fields = Fields::split(bytes)?;
    if fields.sample_types.is_empty() {
        return Err(PprofError::Damaged("it names no sample type".to_owned()));
    }
    let raw = read_samples(&fields)?;
    let columns = fields.sample_types.iter().map(|bytes| fields.value_type(bytes));
    let source = SourceTypes {
        columns: columns.collect::<Result<_, _>>()?,
        period_type: fields.value_type(fields.period_type)?,
        period: fields.period,
    };
    Ok(Decoded {
        notes: Vec::new(),
        profile: columns::interpret(raw.profile, &source, hints)?,
        start: (fields.time_nanos >= START_OF_1971).then_some(UnixNanos(fields.time_nanos)),
        binary: raw.binary,
    })
}

struct Raw {
    /// With the file's own columns, not yet named.
    profile: Profile,
    binary: Option<String>,
}

fn read_samples(fields: &Fields<'_>) -> Result<Raw, PprofError> {
    let columns = columns::placeholders(fields.sample_types.len());
    let mut builder = ProfileBuilder::new(columns, duration(fields.duration_nanos))?;
    let sample_bytes = fields.samples.iter().map(|bytes| bytes.len()).sum();
    builder.reserve(fields.locations.len() * 3 / 2, fields.samples.len(), sample_bytes);
    let symbols = Symbols::read(fields, &mut builder)?;
    let mut label_ids: HashMap<Vec<proto::Label>, LabelsId> = HashMap::default();
    let mut sample = entries::Sample::default();
    let mut room = Vec::new();
    for bytes in &fields.samples {
        entries::sample(bytes, &mut sample)?;
        let stack = symbols.expand(sample.location_ids(), &mut room)?;
        let known =
            if sample.labels.is_empty() { Some(&NO_LABELS) } else { label_ids.get(&sample.labels) };
        let labels = match known {
            Some(id) => *id,
            None => {
                let id = builder.add_labels(fields.sample_labels(&sample.labels)?)?;
                label_ids.insert(sample.labels.clone(), id);
                id
            }
        };
        builder.add_sample(stack, labels, &sample.values)?;
    }
    let mut profile = builder.finish()?;
    profile.build_id = symbols.build_id;
    Ok(Raw { profile, binary: symbols.main_binary })
}
