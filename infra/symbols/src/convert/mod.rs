//! Turns uploaded files into tables, one for each binary among them.
//!
//! The files must not change meanwhile. A hostile one can take much memory and time, so a server
//! does this in a process of its own.

mod dwarf;
mod grouping;
mod outlines;
mod sections;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use dwarf::{Dwarf, Lookup};
use grouping::{Binary, Input};
use object::{Object, ObjectSection, SectionFlags, elf};
use outlines::Outlines;
use serde::{Deserialize, Serialize};

use crate::elf::Elf;
use crate::go::GoTable;
use crate::symtab::Symtab;
use crate::table::{CHUNK_CODE_BYTES, Call, ChunkBuilder, Index};
use crate::{Richness, SymbolError};

const MAX_CODE_BYTES: u64 = 2 << 30;
/// The DWARF reader keeps all that it has parsed, so it is replaced after this many chunks.
const CHUNKS_PER_LOOKUP: usize = 64;

/// What became of one binary, or of a file that belongs to none.
#[derive(Debug, Serialize, Deserialize)]
pub struct Converted {
    pub name: String,
    /// The table's file, or why there is none.
    pub table: Result<PathBuf, String>,
    /// What whoever uploaded it should know, in whole sentences.
    pub notes: Vec<String>,
}

/// Each file comes with its name. Tables and temporary files go into `folder`.
pub fn convert(files: &[(String, PathBuf)], folder: &Path) -> Vec<Converted> {
    let mut all = Vec::new();
    let mut refuse = |name: &str, error: &SymbolError| {
        all.push(Converted { name: name.to_owned(), table: Err(error.to_string()), notes: vec![] });
    };
    let contents = Vec::from_iter(files.iter().map(|(_, path)| sections::map(&File::open(path)?)));
    let mut inputs = Vec::new();
    for ((name, _), content) in files.iter().zip(&contents) {
        match content.as_ref().map(|bytes| Elf::parse(&bytes[..])) {
            Ok(Ok(elf)) => inputs.push(Input { name, elf }),
            Ok(Err(error)) => refuse(name, &error),
            Err(error) => refuse(name, error),
        }
    }
    let (binaries, strays) = grouping::group(&inputs);
    for stray in strays {
        let reason =
            "it is no program or library; send a .dwp or a supplement together with its own";
        refuse(stray.name, &SymbolError::Unusable(reason.to_owned()));
    }
    for (number, binary) in binaries.iter().enumerate() {
        let (path, mut notes) = (folder.join(format!("{number}.table")), Vec::new());
        let table = write_table(binary, &path, folder, &mut notes);
        let table = table.map(|()| path).map_err(|error| error.to_string());
        all.push(Converted { name: binary.name().to_owned(), table, notes });
    }
    all
}

/// Each piece of code that gets a chunk, in order.
fn chunk_ranges(elf: &Elf<'_>) -> Result<Vec<Range<u64>>, SymbolError> {
    let mut code = Vec::new();
    for section in elf.file.sections() {
        if matches!(section.flags(), SectionFlags::Elf { sh_flags, .. } if sh_flags.contains(elf::SHF_EXECINSTR))
        {
            code.push(section.address()..section.address().saturating_add(section.size()));
        }
    }
    code.sort_by_key(|range| range.start);
    let (mut ranges, mut covered, mut bytes) = (Vec::new(), 0, 0u64);
    for Range { start, end } in code {
        bytes = bytes.saturating_add(end - start);
        if bytes > MAX_CODE_BYTES {
            return Err(SymbolError::TooLarge("2 GiB of code"));
        }
        for first in (start.max(covered)..end).step_by(CHUNK_CODE_BYTES as usize) {
            covered = end.min(first.saturating_add(CHUNK_CODE_BYTES));
            ranges.push(first..covered);
        }
    }
    Ok(ranges)
}

fn write_table(
    binary: &Binary<'_>,
    path: &Path,
    folder: &Path,
    notes: &mut Vec<String>,
) -> Result<(), SymbolError> {
    let mut index = binary.index()?;
    let files = || binary.files.iter().map(|input| &input.elf);
    let packed = files().find_map(|elf| elf.section(".gnu_debugdata"));
    let mini = packed.map(|(_, packed)| sections::unpack_mini_debug_info(packed)).transpose()?;
    let mini = mini.as_deref().map(Elf::parse).transpose()?;
    let symtab = Symtab::new(files().chain(&mini));
    let go = files().find_map(GoTable::read);
    let (outlines, load_address) = (Outlines::new(&binary.files[0].elf), index.layout.load_address);
    let dwarf = Dwarf::load(binary, folder, notes)?;

    let (mut out, mut lacks_units) = (BufWriter::new(File::create(path)?), false);
    for ranges in chunk_ranges(&binary.files[0].elf)?.chunks(CHUNKS_PER_LOOKUP) {
        let lookup = dwarf.as_ref().map(Dwarf::lookup).transpose()?;
        let sources = Sources {
            dwarf: lookup.as_ref(),
            go: go.as_ref(),
            symtab: &symtab,
            outlines: &outlines,
            load_address,
        };
        for range in ranges {
            if let Some(packed) = sources.chunk(range)?.finish()? {
                out.write_all(&packed)?;
                index.chunk_addresses.push(range.start);
                index.chunk_ends.push(index.offset() + packed.len() as u64);
            }
        }
        lacks_units |= lookup.is_some_and(|lookup| lookup.lacks_units());
    }
    if lacks_units {
        notes.push(
            "Its inlined calls are in split DWARF. Upload it together with its .dwp file.".into(),
        );
    }
    index.set_richness(if dwarf.is_some() && !lacks_units {
        Richness::Lines
    } else if go.is_some() {
        Richness::GoLines
    } else if mini.is_some() || files().any(|elf| elf.has_section(".symtab")) {
        Richness::Functions
    } else {
        Richness::Exports
    });
    out.write_all(&Index::encode_tail(&index)?)?;
    Ok(out.flush()?)
}

/// Best first.
struct Sources<'a, 'data> {
    dwarf: Option<&'a Lookup<'data>>,
    go: Option<&'a GoTable<'a>>,
    symtab: &'a Symtab,
    outlines: &'a Outlines,
    load_address: u64,
}

impl<'a> Sources<'a, '_> {
    /// Innermost first.
    fn calls_at(&self, address: u64) -> Result<Vec<Call<'a>>, SymbolError> {
        let mut calls = self.dwarf.map_or(Ok(Vec::new()), |dwarf| dwarf.calls_at(address))?;
        if calls.last().is_none_or(|outermost| outermost.symbol.is_empty())
            && let Some(calls) = self.go.and_then(|go| go.calls_at(address))
        {
            return Ok(calls);
        }
        if let Some(symbol) = self.symtab.name_at(address) {
            match calls.last_mut() {
                None => calls.push(Call { symbol: symbol.into(), file: "".into(), line: 0 }),
                Some(outermost) if outermost.symbol.is_empty() => outermost.symbol = symbol.into(),
                // GCC gives a local C++ function only its bare name. Its symbol has its scope too,
                // and may end in a suffix such as `.cold`.
                Some(outermost)
                    if symbol.starts_with("_Z") && !outermost.symbol.starts_with("_Z") =>
                {
                    outermost.symbol = symbol.split('.').next().unwrap_or(symbol).into();
                }
                Some(_) => {}
            }
        }
        calls.retain(|call| !call.symbol.is_empty());
        if calls.is_empty() {
            let start = self
                .outlines
                .start_at(address)
                .and_then(|start| start.checked_sub(self.load_address));
            calls.extend(start.and_then(|start| start.try_into().ok()).map(Call::nameless));
        }
        Ok(calls)
    }

    fn chunk(&self, range: &Range<u64>) -> Result<ChunkBuilder<'a>, SymbolError> {
        let mut boundaries = Vec::from_iter(self.symtab.boundaries(range));
        boundaries.extend(self.outlines.boundaries(range));
        boundaries.extend(self.go.iter().flat_map(|go| go.boundaries(range)));
        boundaries.extend(self.dwarf.map_or(Ok(Vec::new()), |dwarf| dwarf.boundaries(range))?);
        boundaries.retain(|address| range.start < *address && *address < range.end);
        boundaries.push(range.end);
        boundaries.sort_unstable();
        boundaries.dedup();

        let (mut chunk, mut start) = (ChunkBuilder::default(), range.start);
        for boundary in boundaries {
            let call = chunk.id_of(self.calls_at(start)?);
            chunk.add_range((boundary - start) as u32, call);
            start = boundary;
        }
        Ok(chunk)
    }
}
