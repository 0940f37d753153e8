//! Turns pprof's mappings, functions and locations into frames.

use std::ops::Range;
use std::sync::Arc;

use flamelake_model::frame::{demangle, program_name};
use flamelake_model::limits::{MAX_DEPTH, MAX_INFLATED_BYTES, within};
use flamelake_model::pool::{self, Key, Spelling};
use flamelake_model::{Address, Frame, FrameId, Function, ProfileBuilder};
use foldhash::HashMap;
use prost::Message;
use regex::Regex;

use super::decode::Fields;
use super::{entries, proto};
use crate::PprofError;

pub(super) struct Symbols {
    locations: ById<Location>,
    pub main_binary: Option<String>,
}

struct Location {
    /// Their positions among the profile's frames, outermost first.
    frames: Range<u32>,
    /// The first of them that the profile's `drop_frames` asks to drop, with all that it calls.
    dropped_from: Option<u32>,
}

/// Ids are any numbers, not positions.
struct ById<T> {
    what: &'static str,
    /// Those from 1 to the table's size, as nearly all are.
    small: Vec<Option<T>>,
    others: HashMap<u64, T>,
}

impl<T> ById<T> {
    fn new(what: &'static str, size: usize) -> Self {
        Self { what, small: (0..=size).map(|_| None).collect(), others: HashMap::default() }
    }

    fn insert(&mut self, id: u64, entry: T) -> Result<(), PprofError> {
        let earlier = match usize::try_from(id).ok().and_then(|at| self.small.get_mut(at)) {
            Some(slot) => slot.replace(entry),
            None => self.others.insert(id, entry),
        };
        let repeated =
            |_| Err(PprofError::Damaged(format!("two of its {} have the id {id}", self.what)));
        earlier.map_or(Ok(()), repeated)
    }

    #[inline]
    fn get(&self, id: u64) -> Option<&T> {
        match usize::try_from(id).ok().and_then(|at| self.small.get(at)) {
            Some(slot) => slot.as_ref(),
            None => self.others.get(&id),
        }
    }
}

fn missing(what: &'static str, id: u64) -> PprofError {
    PprofError::Missing { what, id }
}

impl Symbols {
    pub fn read(fields: &Fields<'_>, builder: &mut ProfileBuilder) -> Result<Self, PprofError> {
        let mut mappings = ById::new("mappings", fields.mappings.len());
        let mut main_binary = None;
        for bytes in &fields.mappings {
            let mapping = proto::Mapping::decode(*bytes)?;
            mappings.insert(mapping.id, mapping)?;
            if main_binary.is_none() {
                main_binary = program_name(&fields.text(mapping.filename)?);
            }
        }
        let functions = read_functions(fields)?;
        let drop_rule = DropRule::read(fields)?;

        let mut locations = ById::new("locations", fields.locations.len());
        let mut location = proto::Location::default();
        let mut frames = Vec::new();
        for bytes in &fields.locations {
            entries::location(bytes, &mut location)?;
            let unnamed = || address(fields, &location, mappings.get(location.mapping_id));
            for (depth, line) in location.line.iter().rev().enumerate() {
                let id = line.function_id;
                let function = functions.get(id).ok_or_else(|| missing("function", id))?;
                let function = match function.name.is_empty() {
                    true => Frame::unnamed(unnamed()?).function,
                    false => function.clone(),
                };
                frames.push(Frame { function, line: line.line, inlined: depth > 0 });
            }
            if frames.is_empty() {
                frames.push(Frame::unnamed(unnamed()?));
            }
            let dropped =
                drop_rule.as_ref().and_then(|rule| frames.iter().position(|f| rule.drops(f)));
            let count = frames.len() as u32;
            let mut end = 0;
            for frame in frames.drain(..) {
                end = builder.add_frame(frame)?.0 + 1;
            }
            let dropped_from = dropped.map(|at| end - count + at as u32);
            let entry = Location { frames: end - count..end, dropped_from };
            locations.insert(location.id, entry)?;
        }
        Ok(Self { locations, main_binary })
    }

    /// Writes the stack of these locations, which are leaf first, root first.
    pub fn expand(&self, location_ids: &[u64], stack: &mut Vec<FrameId>) -> Result<(), PprofError> {
        stack.clear();
        // As in pprof, a match above the first ordinary location does not cut the stack.
        let mut below_ordinary = false;
        for id in location_ids.iter().rev() {
            let Location { frames, dropped_from } =
                self.locations.get(*id).ok_or_else(|| missing("location", *id))?;
            match *dropped_from {
                None => {
                    below_ordinary = true;
                    // One or two, for which this beats `extend`.
                    frames.clone().for_each(|frame| stack.push(FrameId(frame)));
                }
                Some(end) if below_ordinary => {
                    stack.extend((frames.start..end).map(FrameId));
                    break;
                }
                Some(end) if end > frames.start => stack.extend((frames.start..end).map(FrameId)),
                Some(_) => stack.extend(frames.clone().map(FrameId)),
            }
            if stack.len() > MAX_DEPTH {
                break;
            }
        }
        Ok(())
    }
}

fn read_functions(fields: &Fields<'_>) -> Result<ById<Arc<Function>>, PprofError> {
    let functions = fields.functions.iter().map(|bytes| entries::function(bytes));
    let mut functions: Vec<proto::Function> = functions.collect::<Result<_, _>>()?;
    // Pyroscope's older .NET SDK gives functions no id. Each is that of the location at its position.
    if functions.len() == fields.locations.len() && functions.iter().all(|own| own.id == 0) {
        let mut location = proto::Location::default();
        for (function, bytes) in functions.iter_mut().zip(&fields.locations) {
            entries::location(bytes, &mut location)?;
            function.id = location.line.first().map_or(location.id, |line| line.function_id);
        }
    }
    let hashes: Vec<u128> = fields.strings.iter().map(|text| pool::text_hash(text)).collect();
    let key = |own: &proto::Function| {
        let texts = [own.name, own.system_name, own.filename];
        let [name, system_name, file] =
            texts.map(|id| hashes.get(usize::try_from(id).ok()?).copied());
        Some(Key::new(Spelling::Pprof, [name?, system_name?, file?], own.start_line))
    };
    let mut text_bytes = 0;
    let shared = pool::share(&Vec::from_iter(functions.iter().map(key)), |at| {
        let own = functions[at];
        let system_name = fields.text(own.system_name)?.into_owned();
        let name = fields.text(own.name)?;
        let name = if name.is_empty() { system_name.as_str() } else { &name };
        let name = demangle(name).unwrap_or_else(|| name.to_owned());
        let file = fields.text(own.filename)?.into_owned();
        let function =
            Function { name, system_name, file, start_line: own.start_line, address: None };
        text_bytes += function.text_bytes();
        within(text_bytes, MAX_INFLATED_BYTES, "bytes of names and labels")?;
        Ok::<_, PprofError>(function)
    })?;
    let mut table = ById::new("functions", shared.len());
    functions.iter().zip(shared).try_for_each(|(own, function)| table.insert(own.id, function))?;
    Ok(table)
}

fn address(
    fields: &Fields<'_>,
    location: &proto::Location,
    mapping: Option<&proto::Mapping>,
) -> Result<Address, PprofError> {
    let Some(mapping) = mapping else {
        return Ok(Address { offset: location.address, ..Address::default() });
    };
    // Some profilers have made the address relative already.
    let relative = location.address.checked_sub(mapping.memory_start);
    Ok(Address {
        binary: fields.text(mapping.filename)?.into_owned(),
        build_id: fields.text(mapping.build_id)?.into_owned(),
        offset: relative.map_or(location.address, |at| at.wrapping_add(mapping.file_offset)),
    })
}

/// A profile's own request to hide frames, such as its allocator's.
struct DropRule {
    drop: Regex,
    keep: Option<Regex>,
}

impl DropRule {
    /// Like pprof, it ignores a rule that is no regular expression.
    fn read(fields: &Fields<'_>) -> Result<Option<Self>, PprofError> {
        let (drop, keep) = (fields.text(fields.drop_frames)?, fields.text(fields.keep_frames)?);
        let compile = |text: &str| (!text.is_empty()).then(|| Regex::new(&format!("^({text})$")));
        Ok(match (compile(&drop), compile(&keep).transpose()) {
            (Some(Ok(drop)), Ok(keep)) => Some(Self { drop, keep }),
            _ => None,
        })
    }

    fn drops(&self, frame: &Frame) -> bool {
        let name = without_arguments(frame.name());
        frame.function.address.is_none()
            && self.drop.is_match(name)
            && !self.keep.as_ref().is_some_and(|keep| keep.is_match(name))
    }
}

fn without_arguments(name: &str) -> &str {
    let name = name.strip_prefix('.').unwrap_or(name);
    let opens_arguments = |at: &usize| {
        let (before, after) = name.split_at(*at);
        let call_operator = before.ends_with("operator") && after.starts_with("()");
        !call_operator && !after.starts_with("(anonymous namespace)")
    };
    name.match_indices('(').map(|(at, _)| at).find(opens_arguments).map_or(name, |at| &name[..at])
}
