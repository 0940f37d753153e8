//! The stored form of a binary's symbols: ranges of addresses, each with its calls. No IO.
//!
//! A file is its chunks, its index, and the index's length in four bytes. Each chunk and the index
//! is a protobuf message in a zstd frame with a checksum. A chunk needs no other, so a reader fetches
//! only those that hold its addresses.

use std::borrow::Cow;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use flamelake_model::{Address, AddressBase, Frame, Function};
use foldhash::HashMap;
use prost::Message;

use crate::{Layout, Richness, SymbolError};

/// Of the code that one chunk covers.
pub(crate) const CHUNK_CODE_BYTES: u64 = 64 << 10;
const MAX_MESSAGE_BYTES: u64 = 64 << 20;
const ZSTD_LEVEL: i32 = 7;
/// Each way of stripping a binary gives it another hash.
const MAX_IDS: usize = 8;

/// A function, and the line of it that is running.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Call<'a> {
    pub symbol: Cow<'a, str>,
    pub file: Cow<'a, str>,
    pub line: u32,
}

impl Call<'_> {
    /// A function that is known only by its start, counted from where the binary is loaded.
    pub fn nameless(start: u32) -> Self {
        Self { symbol: "".into(), file: "".into(), line: start }
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Index {
    /// The binary's file name.
    #[prost(string, tag = "1")]
    pub name: String,
    /// Best first.
    #[prost(string, repeated, tag = "2")]
    pub ids: Vec<String>,
    #[prost(enumeration = "Richness", tag = "3")]
    pub richness: i32,
    #[prost(message, required, tag = "4")]
    pub layout: Layout,
    /// Of each chunk: its first address, and where it ends in the file.
    #[prost(uint64, repeated, tag = "5")]
    pub(crate) chunk_addresses: Vec<u64>,
    #[prost(uint64, repeated, tag = "6")]
    pub(crate) chunk_ends: Vec<u64>,
}

/// A call's id is its position plus one. Zero stands for none.
#[derive(Message)]
pub(crate) struct ChunkMessage {
    /// The ranges, end to end from the chunk's first address: each one's length and innermost call.
    #[prost(uint32, repeated, tag = "1")]
    lengths: Vec<u32>,
    #[prost(uint32, repeated, tag = "2")]
    innermost: Vec<u32>,
    /// The calls: the call that each was inlined into, its function, and its line.
    #[prost(uint32, repeated, tag = "3")]
    callers: Vec<u32>,
    #[prost(uint32, repeated, tag = "4")]
    functions: Vec<u32>,
    #[prost(uint32, repeated, tag = "5")]
    lines: Vec<u32>,
    /// The functions.
    #[prost(string, repeated, tag = "6")]
    symbols: Vec<String>,
    #[prost(string, repeated, tag = "7")]
    files: Vec<String>,
}

fn pack(message: &impl Message) -> io::Result<Vec<u8>> {
    let mut packer = zstd::Encoder::new(Vec::new(), ZSTD_LEVEL)?;
    packer.include_checksum(true)?;
    packer.write_all(&message.encode_to_vec())?;
    packer.finish()
}

fn unpack<T: Message + Default>(packed: &[u8]) -> Result<T, SymbolError> {
    let mut plain = Vec::new();
    let mut unpacker = zstd::Decoder::new(packed)?.take(MAX_MESSAGE_BYTES);
    unpacker.read_to_end(&mut plain).map_err(SymbolError::damaged)?;
    T::decode(&*plain).map_err(SymbolError::damaged)
}

impl Index {
    /// From the end of a table: its index, or more.
    pub fn read(tail: &[u8]) -> Result<Self, SymbolError> {
        let packed = tail.split_last_chunk().and_then(|(rest, length)| {
            rest.get(rest.len().checked_sub(u32::from_le_bytes(*length) as usize)?..)
        });
        let index: Self = unpack(packed.ok_or_else(|| SymbolError::damaged("it has no index"))?)?;
        let is_sound = index.chunk_addresses.len() == index.chunk_ends.len()
            && index.chunk_ends.is_sorted()
            && !index.ids.is_empty();
        is_sound.then_some(index).ok_or_else(|| SymbolError::damaged("its index is malformed"))
    }

    /// What follows the chunks.
    pub fn encode_tail(&self) -> io::Result<Vec<u8>> {
        let mut tail = pack(self)?;
        tail.extend((tail.len() as u32).to_le_bytes());
        Ok(tail)
    }

    /// Where the chunks end, and the index starts.
    pub fn offset(&self) -> u64 {
        self.chunk_ends.last().copied().unwrap_or(0)
    }

    pub fn chunk_count(&self) -> usize {
        self.chunk_ends.len()
    }

    /// The only chunk that can have this address.
    pub fn chunk_of(&self, address: u64) -> Option<usize> {
        self.chunk_addresses.partition_point(|first| *first <= address).checked_sub(1)
    }

    pub fn chunk_bytes(&self, chunk: usize) -> Range<u64> {
        self.chunk_ends[..chunk].last().copied().unwrap_or(0)..self.chunk_ends[chunk]
    }

    pub fn read_chunk(&self, chunk: usize, packed: &[u8]) -> Result<Chunk, SymbolError> {
        let message: ChunkMessage = unpack(packed)?;
        let (mut ends, mut end) = (Vec::new(), self.chunk_addresses[chunk]);
        for length in &message.lengths {
            end = end.saturating_add((*length).into());
            ends.push(end);
        }
        Ok(Chunk { functions: vec![None; message.symbols.len()], message, ends })
    }

    /// Adds what another upload of the same binary knows, beside its symbols.
    pub fn learn_from(&mut self, other: &Self) {
        for id in &other.ids {
            if !self.ids.contains(id) && self.ids.len() < MAX_IDS {
                self.ids.push(id.clone());
            }
        }
        if self.layout.is_inferred && !other.layout.is_inferred {
            (self.layout, self.name) = (other.layout.clone(), other.name.clone());
        }
    }
}

pub struct Chunk {
    message: ChunkMessage,
    /// Of each range.
    ends: Vec<u64>,
    /// Demangled when they are first needed.
    functions: Vec<Option<Arc<Function>>>,
}

impl Chunk {
    /// Outermost first. `None` for an address that no function has. `stored` is how a profile has it.
    pub fn frames_at(&mut self, address: u64, stored: &Address) -> Option<Vec<Frame>> {
        let ChunkMessage { innermost, callers, functions, lines, symbols, files, .. } =
            &self.message;
        let mut call = *innermost.get(self.ends.partition_point(|end| *end <= address))? as usize;
        let mut frames = Vec::new();
        while call != 0 {
            let (caller, at) =
                (*callers.get(call - 1)? as usize, *functions.get(call - 1)? as usize);
            let (symbol, file) = (symbols.get(at)?, files.get(at)?);
            if symbol.is_empty() {
                let (offset, base) = ((*lines.get(call - 1)?).into(), AddressBase::Load);
                return Some(vec![Frame::nameless_function(Address {
                    offset,
                    base,
                    ..stored.clone()
                })]);
            }
            let function =
                self.functions[at].get_or_insert_with(|| Function::of_symbol(symbol, file).into());
            let (line, inlined) = ((*lines.get(call - 1)?).into(), caller != 0);
            frames.push(Frame { function: function.clone(), line, inlined });
            // Callers come first, so this ends.
            call = Some(caller).filter(|caller| *caller < call)?;
        }
        frames.reverse();
        Some(frames).filter(|frames| !frames.is_empty())
    }
}

#[derive(Default)]
pub(crate) struct ChunkBuilder<'a> {
    message: ChunkMessage,
    function_ids: HashMap<(Cow<'a, str>, Cow<'a, str>), u32>,
    call_ids: HashMap<[u32; 3], u32>,
}

impl<'a> ChunkBuilder<'a> {
    /// `calls` starts with the innermost. Equal calls get equal ids.
    pub fn id_of(&mut self, calls: Vec<Call<'a>>) -> u32 {
        let (message, mut caller) = (&mut self.message, 0);
        for Call { symbol, file, line } in calls.into_iter().rev() {
            let function = *self.function_ids.entry((symbol, file)).or_insert_with_key(|key| {
                message.symbols.push(key.0.to_string());
                message.files.push(key.1.to_string());
                message.symbols.len() as u32 - 1
            });
            caller = *self.call_ids.entry([caller, function, line]).or_insert_with(|| {
                message.callers.push(caller);
                message.functions.push(function);
                message.lines.push(line);
                message.lines.len() as u32
            });
        }
        caller
    }

    /// It starts where the last one ended.
    pub fn add_range(&mut self, length: u32, call: u32) {
        let ChunkMessage { lengths, innermost, .. } = &mut self.message;
        match lengths.last_mut().filter(|_| innermost.last() == Some(&call)) {
            Some(last) => *last += length,
            None => {
                lengths.push(length);
                innermost.push(call);
            }
        }
    }

    /// `None` if it names nothing.
    pub fn finish(self) -> Result<Option<Vec<u8>>, SymbolError> {
        if self.message.encoded_len() as u64 > MAX_MESSAGE_BYTES {
            return Err(SymbolError::TooLarge("64 MiB of names for 64 KiB of code"));
        }
        Ok((!self.message.lines.is_empty()).then(|| pack(&self.message)).transpose()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table() -> Vec<u8> {
        let call =
            |symbol: &'static str, line| Call { symbol: symbol.into(), file: "a.c".into(), line };
        let mut chunk = ChunkBuilder::default();
        for calls in [vec![call("main", 3)], vec![], vec![call("_Z4leafi", 9), call("main", 4)]] {
            let id = chunk.id_of(calls);
            chunk.add_range(0x10, id);
        }
        let packed = chunk.finish().unwrap().unwrap();
        let (chunk_addresses, chunk_ends) = (vec![0x1000], vec![packed.len() as u64]);
        let index =
            Index { ids: vec!["ab".into()], chunk_addresses, chunk_ends, ..Index::default() };
        [packed, index.encode_tail().unwrap()].concat()
    }

    fn names(table: &[u8], address: u64) -> Result<String, SymbolError> {
        let index = Index::read(table)?;
        let Some(at) = index.chunk_of(address) else { return Ok(String::new()) };
        let Range { start, end } = index.chunk_bytes(at);
        let frames = index
            .read_chunk(at, &table[start as usize..end as usize])?
            .frames_at(address, &Address::default());
        let name = |frame: &Frame| {
            format!("{}:{}{}", frame.name(), frame.line, if frame.inlined { "i" } else { "" })
        };
        Ok(Vec::from_iter(frames.iter().flatten().map(name)).join(" "))
    }

    #[test]
    fn an_address_has_the_calls_of_its_range_and_no_others() {
        let found =
            [0xfff, 0x1000, 0x100f, 0x1010, 0x102f, 0x1030].map(|at| names(&table(), at).unwrap());
        assert_eq!(found, ["", "main:3", "main:3", "", "main:4 leaf(int):9i", ""]);
    }

    #[test]
    fn a_changed_byte_never_gives_another_name() {
        for at in 0..table().len() {
            let mut changed = table();
            changed[at] ^= 1;
            if let Ok(found) = names(&changed, 0x1020) {
                assert_eq!(found, "main:4 leaf(int):9i", "byte {at}");
            }
        }
    }
}
