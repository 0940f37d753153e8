//! A table of frames, and stacks of its ids, as they travel.

use std::sync::Arc;

use foldhash::HashMap;

use super::WireError;
use super::messages::{FramesMessage, FunctionMessage};
use crate::limits::{MAX_INFLATED_BYTES, within};
use crate::pool::{self, Key, Shared, Spelling};
use crate::{Address, AddressBase, Frame, FrameId, Function};

#[derive(Default)]
struct Writer<'a> {
    message: FramesMessage,
    shared: HashMap<&'a str, u32>,
}

impl<'a> Writer<'a> {
    fn text(&mut self, text: &str) -> u32 {
        self.message.text.extend(text.as_bytes());
        self.message.text_lengths.push(text.len() as u32);
        self.message.text_lengths.len() as u32 - 1
    }

    /// For a text that many functions have.
    fn shared_text(&mut self, text: &'a str) -> u32 {
        self.shared.get(text).copied().unwrap_or_else(|| {
            let position = self.text(text);
            *self.shared.entry(text).or_insert(position)
        })
    }

    fn function(
        &mut self,
        Function { name, system_name, file, start_line, address }: &'a Function,
    ) -> u32 {
        let own_name = self.text(name);
        let function = FunctionMessage {
            name: own_name,
            system_name: (system_name != name).then(|| self.shared_text(system_name)),
            file: self.shared_text(file),
            start_line: *start_line,
            binary: address.as_ref().map_or(0, |at| self.shared_text(&at.binary)),
            build_id: address.as_ref().map_or(0, |at| self.shared_text(&at.build_id)),
            offset: address.as_ref().map(|at| at.offset),
            base: address.as_ref().map_or(0, |at| at.base as u32),
        };
        self.message.functions.push(function);
        self.message.functions.len() as u32 - 1
    }
}

pub fn message(frames: &[Frame]) -> FramesMessage {
    let mut writer = Writer::default();
    let mut positions = HashMap::with_capacity_and_hasher(frames.len(), Default::default());
    let position = |Frame { function, .. }: &'_ Frame| Arc::as_ptr(function);
    let function = frames
        .iter()
        .map(|frame| {
            *positions.entry(position(frame)).or_insert_with(|| writer.function(&frame.function))
        })
        .collect();
    FramesMessage {
        function,
        line: frames.iter().map(|frame| frame.line).collect(),
        inlined: frames.iter().map(|frame| frame.inlined).collect(),
        ..writer.message
    }
}

fn malformed() -> WireError {
    WireError::Malformed("frame table")
}

fn functions(message: &FramesMessage) -> Result<Vec<Shared>, WireError> {
    let mut rest = message.text.as_slice();
    let texts = message.text_lengths.iter().map(|length| {
        let text = rest.split_off(..*length as usize)?;
        Some((text, pool::text_hash(text)))
    });
    let texts: Vec<(&[u8], u128)> = texts.collect::<Option<_>>().ok_or_else(malformed)?;
    let names = |own: &FunctionMessage| [own.name, own.system_name.unwrap_or(own.name), own.file];
    let key = |own: &FunctionMessage| {
        let [name, system_name, file] = names(own).map(|at| Some(texts.get(at as usize)?.1));
        own.offset.is_none().then_some(Key::new(
            Spelling::Ours,
            [name?, system_name?, file?],
            own.start_line,
        ))
    };
    let mut copied = 0;
    let mut text = |at: u32| {
        let text = texts
            .get(at as usize)
            .and_then(|text| str::from_utf8(text.0).ok())
            .ok_or_else(malformed)?;
        // A small record can name one long text many times.
        copied += text.len();
        within(copied, MAX_INFLATED_BYTES, "bytes of names and labels")?;
        Ok::<_, WireError>(text.to_owned())
    };
    pool::share(&Vec::from_iter(message.functions.iter().map(key)), |at| {
        let own = &message.functions[at];
        let [name, system_name, file] = names(own).map(&mut text);
        let address = own.offset.map(|offset| {
            Ok::<_, WireError>(Address {
                binary: text(own.binary)?,
                build_id: text(own.build_id)?,
                offset,
                base: *AddressBase::ALL.get(own.base as usize).ok_or_else(malformed)?,
            })
        });
        let (start_line, address) = (own.start_line, address.transpose()?);
        Ok::<_, WireError>(Function {
            name: name?,
            system_name: system_name?,
            file: file?,
            start_line,
            address,
        })
    })
}

/// Gives `take` the function and line of each frame, and whether it is inlined.
pub fn read_each(
    message: &FramesMessage,
    mut take: impl FnMut(&Shared, i64, bool) -> Result<(), WireError>,
) -> Result<(), WireError> {
    let functions = functions(message)?;
    for (at, function) in message.function.iter().enumerate() {
        let parts =
            (functions.get(*function as usize), message.line.get(at), message.inlined.get(at));
        let (Some(function), Some(&line), Some(&inlined)) = parts else { return Err(malformed()) };
        take(function, line, inlined)?;
    }
    Ok(())
}

pub fn read(message: &FramesMessage) -> Result<Vec<Frame>, WireError> {
    let mut frames = Vec::with_capacity(message.function.len());
    read_each(message, |shared, line, inlined| {
        frames.push(Frame { function: shared.function().clone(), line, inlined });
        Ok(())
    })?;
    Ok(frames)
}

fn is_narrow(frame_count: usize) -> bool {
    frame_count <= 1 << 16
}

/// Little-endian, in two bytes each if the table is small enough, and else in four.
pub fn pack_ids(ids: &[FrameId], frame_count: usize) -> Vec<u8> {
    match is_narrow(frame_count) {
        true => Vec::from_iter(ids.iter().map(|id| (id.0 as u16).to_le_bytes())).into_flattened(),
        false => Vec::from_iter(ids.iter().map(|id| id.0.to_le_bytes())).into_flattened(),
    }
}

pub fn unpack_ids(bytes: &[u8], frame_count: usize) -> Vec<FrameId> {
    match is_narrow(frame_count) {
        true => {
            bytes.as_chunks().0.iter().map(|id| FrameId(u16::from_le_bytes(*id).into())).collect()
        }
        false => bytes.as_chunks().0.iter().map(|id| FrameId(u32::from_le_bytes(*id))).collect(),
    }
}
