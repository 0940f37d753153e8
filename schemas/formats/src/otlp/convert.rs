//! Rewrites samples as a pprof file that holds only the dictionary entries that they use.

use flamelake_model::measure::{BYTES, COUNT};
use foldhash::HashMap;
use prost::Message;

use super::OtlpError;
use super::attributes::{SERVICE_NAME, text};
use super::dictionary::{Tables, entry};
use super::json::hex;
use super::proto::{Profile, Sample, Value, ValueType};
use crate::pprof::{self, proto};
use crate::{Counters, Decoded, Hints, PprofError};

/// In order of preference. The last is the eBPF profiler's own hash of the file.
const BUILD_IDS: [&str; 3] = [
    "process.executable.build_id.gnu",
    "process.executable.build_id.go",
    "process.executable.build_id.htlhash",
];

/// The first becomes the service. The others would keep samples of one stack from being added up.
const DROPPED_LABELS: [&str; 3] = [SERVICE_NAME, "thread.id", "cpu.logical_number"];

pub struct Converted {
    pub decoded: Decoded,
    /// The sender's values were counts, whatever they have become.
    pub counted: bool,
}

pub fn convert(
    tables: &Tables<'_>,
    profile: &Profile,
    samples: &[&Sample],
) -> Result<Converted, OtlpError> {
    let nanos = |value| i64::try_from(value).map_err(|_| OtlpError::damaged("its time is too far"));
    let file = proto::Profile {
        string_table: vec![Vec::new()],
        time_nanos: nanos(profile.time_unix_nano)?,
        duration_nanos: nanos(profile.duration_nano)?,
        period: profile.period,
        ..Default::default()
    };
    let (mappings, functions, locations, labels) = Default::default();
    let mut writer = Writer { tables, file, mappings, functions, locations, labels };
    let sample_type = writer.value_type(&profile.sample_type)?;
    writer.file.sample_type = vec![sample_type];
    writer.file.period_type = Some(writer.value_type(&profile.period_type)?);
    let counted = writer.file.string_table[sample_type.unit as usize] == COUNT.as_bytes();
    for sample in samples {
        writer.sample(sample, counted)?;
    }
    let hints = Hints { counters: Some(Counters::Delta), ..Hints::default() };
    let decoded = pprof::decode(&writer.file.encode_to_vec(), &hints).inspect_err(|error| {
        // Reaching a limit takes long, so the request does not get to do it twice.
        if let PprofError::Limit(limit) = error {
            _ = tables.charge_text(limit.limit);
        }
    })?;
    // Names grow when they are demangled, and each frame and set of labels is written out whole.
    let frames = decoded.profile.frames().iter().map(|frame| frame.function.text_bytes());
    let labels = decoded.profile.label_sets().iter().map(|labels| labels.text_bytes());
    tables.charge_text(frames.chain(labels).sum())?;
    Ok(Converted { decoded, counted })
}

/// Its maps are by dictionary index. A pprof id is that index plus one.
struct Writer<'a> {
    tables: &'a Tables<'a>,
    file: proto::Profile,
    /// The bytes of text that each gives to a frame without a name.
    mappings: HashMap<i32, usize>,
    /// Whether each has a name.
    functions: HashMap<i32, bool>,
    /// How many frames each stands for.
    locations: HashMap<i32, usize>,
    /// With their bytes of text.
    labels: HashMap<i32, (Option<proto::Label>, usize)>,
}

fn id(index: i32) -> u64 {
    u64::from(index as u32) + 1
}

impl Writer<'_> {
    /// Never 0, even for empty text: pprof would take a number 0 without a unit for no label.
    fn text(&mut self, text: &[u8]) -> i64 {
        self.file.string_table.push(text.to_vec());
        self.file.string_table.len() as i64 - 1
    }

    fn string(&mut self, index: i32) -> Result<i64, OtlpError> {
        Ok(if index == 0 { 0 } else { self.text(self.tables.string(index)?) })
    }

    fn value_type(&mut self, given: &ValueType) -> Result<proto::ValueType, OtlpError> {
        // OpenTelemetry spells units in UCUM, as well as in pprof's words.
        let unit = match self.tables.string(given.unit_strindex)? {
            b"By" => BYTES.as_bytes(),
            b"" | b"1" | b"samples" | [b'{', .., b'}'] => COUNT.as_bytes(),
            unit => unit,
        };
        Ok(proto::ValueType { name: self.string(given.type_strindex)?, unit: self.text(unit) })
    }

    fn sample(&mut self, sample: &Sample, counted: bool) -> Result<(), OtlpError> {
        let value = total(sample, counted)?;
        let stack = entry(&self.tables.dictionary.stack_table, "stack", sample.stack_index)?;
        let indices = stack.map_or(&[][..], |stack| &stack.location_indices);
        for index in indices {
            let frames = self.location(*index)?;
            self.tables.charge_frames(frames)?;
        }
        let mut label = Vec::new();
        for index in &sample.attribute_indices {
            label.extend(self.label(*index)?);
        }
        if sample.link_index != 0
            && let Some(link) =
                entry(&self.tables.dictionary.link_table, "link", sample.link_index)?
        {
            for (name, id, length) in
                [("span_id", &link.span_id, 8), ("trace_id", &link.trace_id, 16)]
            {
                if !id.is_empty() && id.len() != length {
                    return Err(OtlpError::Damaged(format!(
                        "a link's {name} is not {length} bytes"
                    )));
                }
                if id.iter().any(|byte| *byte != 0) {
                    // A name occurs once, so that its value is the id and not a list.
                    let strings = &self.file.string_table;
                    label.retain(|label| strings[label.key as usize] != name.as_bytes());
                    self.tables.charge_text(2 * length)?;
                    let (key, text) = (self.text(name.as_bytes()), self.text(hex(id).as_bytes()));
                    label.push(proto::Label { key, text, ..Default::default() });
                }
            }
        }
        let location_id = indices.iter().copied().map(id).collect();
        self.file.sample.push(proto::Sample { location_id, value: vec![value], label });
        Ok(())
    }

    fn label(&mut self, index: i32) -> Result<Option<proto::Label>, OtlpError> {
        if let Some((label, bytes)) = self.labels.get(&index) {
            return self.tables.charge_text(*bytes).map(|()| *label);
        }
        let Some(attribute) = self.tables.attribute(index)? else { return Ok(None) };
        let name = self.tables.string(attribute.key_strindex)?;
        let value = text(self.tables, &attribute.value)?;
        let unit = self.tables.string(attribute.unit_strindex)?;
        let mut label = None;
        let is_dropped = DROPPED_LABELS.iter().any(|dropped| dropped.as_bytes() == name);
        if !name.is_empty() && !value.is_empty() && !is_dropped {
            let label = label.insert(proto::Label { key: self.text(name), ..Default::default() });
            match attribute.value.value {
                Some(Value::Int(num)) => (label.num, label.num_unit) = (num, self.text(unit)),
                _ => label.text = self.text(&value),
            }
        }
        self.labels.insert(index, (label, name.len() + value.len() + unit.len()));
        Ok(label)
    }

    fn location(&mut self, index: i32) -> Result<usize, OtlpError> {
        if let Some(frames) = self.locations.get(&index) {
            return Ok(*frames);
        }
        let mut location = proto::Location { id: id(index), ..Default::default() };
        self.tables.charge_text(size_of::<proto::Location>())?;
        if let Some(given) = entry(&self.tables.dictionary.location_table, "location", index)? {
            let binary_bytes = self.mapping(given.mapping_index)?;
            (location.mapping_id, location.address) = (id(given.mapping_index), given.address);
            if given.lines.is_empty() {
                self.tables.charge_text(binary_bytes)?;
            }
            for line in &given.lines {
                let named = self.function(line.function_index)?;
                self.tables.charge_text(if named { 0 } else { binary_bytes })?;
                let function_id = id(line.function_index);
                location.line.push(proto::Line { function_id, line: line.line });
            }
        }
        let frames = location.line.len().max(1);
        self.file.location.push(location);
        self.locations.insert(index, frames);
        Ok(frames)
    }

    fn function(&mut self, index: i32) -> Result<bool, OtlpError> {
        if let Some(named) = self.functions.get(&index) {
            return Ok(*named);
        }
        let given = entry(&self.tables.dictionary.function_table, "function", index)?;
        let given = given.cloned().unwrap_or_default();
        let function = proto::Function {
            id: id(index),
            name: self.string(given.name_strindex)?,
            system_name: self.string(given.system_name_strindex)?,
            filename: self.string(given.filename_strindex)?,
            start_line: given.start_line,
        };
        self.file.function.push(function);
        let names = [function.name, function.system_name];
        let named = names.iter().any(|at| !self.file.string_table[*at as usize].is_empty());
        self.functions.insert(index, named);
        Ok(named)
    }

    fn mapping(&mut self, index: i32) -> Result<usize, OtlpError> {
        if let Some(bytes) = self.mappings.get(&index) {
            return Ok(*bytes);
        }
        let Some(given) = entry(&self.tables.dictionary.mapping_table, "mapping", index)? else {
            return Ok(0);
        };
        let mut build_ids: [_; BUILD_IDS.len()] = Default::default();
        for index in &given.attribute_indices {
            let Some(attribute) = self.tables.attribute(*index)? else { continue };
            let name = self.tables.string(attribute.key_strindex)?;
            if let Some(rank) = BUILD_IDS.iter().position(|known| known.as_bytes() == name) {
                build_ids[rank] = Some(text(self.tables, &attribute.value)?);
            }
        }
        let build_id =
            build_ids.into_iter().flatten().find(|id| !id.is_empty()).unwrap_or_default();
        let filename = self.tables.string(given.filename_strindex)?;
        let mapping = proto::Mapping {
            id: id(index),
            memory_start: given.memory_start,
            memory_limit: given.memory_limit,
            file_offset: given.file_offset,
            filename: self.text(filename),
            build_id: self.text(&build_id),
            ..Default::default()
        };
        self.file.mapping.push(mapping);
        self.mappings.insert(index, filename.len() + build_id.len());
        Ok(filename.len() + build_id.len())
    }
}

/// Without values, each timestamp counts one. That can only be meant of a count.
fn total(sample: &Sample, counted: bool) -> Result<i64, OtlpError> {
    match (&sample.values[..], sample.timestamps_unix_nano.len()) {
        ([], 0) => Err(OtlpError::damaged("a sample has neither values nor timestamps")),
        ([], times) if counted => Ok(times as i64),
        ([], _) => Err(OtlpError::damaged("a sample has no values, and its unit is not a count")),
        (values, _) => (values.iter().try_fold(0i64, |sum, value| sum.checked_add(*value)))
            .ok_or_else(|| OtlpError::damaged("a sample's values overflow a 64-bit integer")),
    }
}
