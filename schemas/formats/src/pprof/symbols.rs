//! Turns pprof's mappings, functions and locations into frames.

use std::ops::Range;

use flamelake_model::frame::{demangle, program_name};
use flamelake_model::limits::{MAX_DEPTH, MAX_INFLATED_BYTES, within};
use flamelake_model::pool::{self, Key, Shared, Spelling};
use flamelake_model::{Address, AddressBase, BuildId, Frame, FrameId, Function, ProfileBuilder};
use foldhash::HashMap;
use prost::Message;
use regex::Regex;

use super::decode::Fields;
use super::{entries, proto};
use crate::PprofError;

/// Few locations have more frames than this.
const FEW_FRAMES: usize = 8;

pub(super) struct Symbols {
    locations: ById<Location>,
    /// By id, the first frame of each ordinary location and their count. Any other counts zero.
    ordinary: Vec<(u32, u32)>,
    pub main_binary: Option<String>,
    pub build_id: Option<BuildId>,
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

    #[inline]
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
        let (mut main_binary, mut build_id) = (None, None);
        for bytes in &fields.mappings {
            let mapping = proto::Mapping::decode(*bytes)?;
            mappings.insert(mapping.id, mapping)?;
            if main_binary.is_none() {
                main_binary = program_name(&fields.text(mapping.filename)?);
                let id = fields.text(mapping.build_id).ok().filter(|_| main_binary.is_some());
                build_id = id.and_then(|id| BuildId::new(&id));
            }
        }
        let functions = read_functions(fields)?;
        let drop_rule = DropRule::read(fields)?;

        let mut locations = ById::new("locations", fields.locations.len());
        let mut location = proto::Location::default();
        let mut ordinary = vec![(0, 0); fields.locations.len() + 1];
        for bytes in &fields.locations {
            entries::location(bytes, &mut location)?;
            let unnamed = || {
                let address = address(fields, &location, mappings.get(location.mapping_id))?;
                Ok::<_, PprofError>(Frame::unnamed(address))
            };
            let (mut end, mut dropped_from) = (0, None);
            for (depth, line) in location.line.iter().rev().enumerate() {
                let id = line.function_id;
                let shared = functions.get(id).ok_or_else(|| missing("function", id))?;
                let (name, line, inlined) = (&shared.function().name, line.line, depth > 0);
                let frame = match name.is_empty() {
                    true => builder.add_frame(Frame { line, inlined, ..unnamed()? })?,
                    false => builder.add_shared_frame(shared, line, inlined)?,
                };
                if drop_rule.as_ref().is_some_and(|rule| rule.drops(name)) {
                    dropped_from.get_or_insert(frame.0);
                }
                end = frame.0 + 1;
            }
            if location.line.is_empty() {
                end = builder.add_frame(unnamed()?)?.0 + 1;
            }
            let count = location.line.len().max(1) as u32;
            locations.insert(location.id, Location { frames: end - count..end, dropped_from })?;
            if dropped_from.is_none()
                && count as usize <= FEW_FRAMES
                && let Some(slot) =
                    usize::try_from(location.id).ok().and_then(|at| ordinary.get_mut(at))
            {
                *slot = (end - count, count);
            }
        }
        Ok(Self { locations, ordinary, main_binary, build_id })
    }

    /// The stack of these locations, which are leaf first. It is root first, and written in `room`.
    pub fn expand<'a>(
        &self,
        location_ids: &[u64],
        room: &'a mut Vec<FrameId>,
    ) -> Result<&'a [FrameId], PprofError> {
        if let Some(depth) = self.expand_ordinary(location_ids, room) {
            return Ok(&room[..depth]);
        }
        self.expand_any(location_ids, room)?;
        Ok(room)
    }

    /// Returns the depth. `None` if a location is not ordinary, or the stack is too deep.
    fn expand_ordinary(&self, location_ids: &[u64], room: &mut Vec<FrameId>) -> Option<usize> {
        let most = (location_ids.len() * FEW_FRAMES).min(MAX_DEPTH);
        if room.len() < most {
            room.resize(most, FrameId::NONE);
        }
        let (room, mut depth) = (room.as_mut_slice(), 0);
        for id in location_ids.iter().rev() {
            let (first, count) = *self.ordinary.get(usize::try_from(*id).ok()?)?;
            if count == 0 {
                return None;
            }
            // Writing too many, for the next location to overwrite, spares a branch on the count.
            let slots = room.get_mut(depth..depth + FEW_FRAMES)?;
            for (offset, slot) in slots.iter_mut().enumerate() {
                *slot = FrameId(first + offset as u32);
            }
            depth += count as usize;
        }
        Some(depth)
    }

    fn expand_any(&self, location_ids: &[u64], stack: &mut Vec<FrameId>) -> Result<(), PprofError> {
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

fn read_functions(fields: &Fields<'_>) -> Result<ById<Shared>, PprofError> {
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
    let (offset, base) = match (mapping.memory_start, mapping.memory_limit, mapping.file_offset) {
        // A mapping that says nothing of its place: the address is the binary's own.
        (0, 0, 0) => (location.address, AddressBase::Virtual),
        // The whole binary, loaded at zero.
        (0, u64::MAX, 0) => (location.address, AddressBase::Load),
        // Some profilers have made the address relative already.
        (start, ..) if location.address < start => (location.address, AddressBase::Virtual),
        (start, _, skipped) => {
            ((location.address - start).wrapping_add(skipped), AddressBase::File)
        }
    };
    Ok(Address {
        binary: fields.text(mapping.filename)?.into_owned(),
        build_id: fields.text(mapping.build_id)?.into_owned(),
        offset,
        base,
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

    /// Never for code without a name.
    fn drops(&self, full_name: &str) -> bool {
        let name = without_arguments(full_name);
        !full_name.is_empty()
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
