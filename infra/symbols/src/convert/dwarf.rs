//! Functions, lines and inlined calls from DWARF.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult};
use foldhash::HashSet;
use gimli::{
    DwarfPackage, DwarfPackageSections, DwarfSections, EndianSlice, RunTimeEndian, SectionId,
    UnitRef,
};
use object::Object;

use super::grouping::Binary;
use super::sections::{self, Section};
use crate::SymbolError;
use crate::elf::Elf;
use crate::table::Call;

type Reader<'a> = EndianSlice<'a, RunTimeEndian>;

pub(super) struct Dwarf<'a> {
    own: DwarfSections<Section<'a>>,
    supplement: Option<DwarfSections<Section<'a>>>,
    package: Option<DwarfPackageSections<Section<'a>>>,
    endian: RunTimeEndian,
}

pub(super) struct Lookup<'a> {
    context: Context<Reader<'a>>,
    package: Option<DwarfPackage<Reader<'a>>>,
    lacks_units: Cell<bool>,
    /// Where functions and inlined calls start and end, until [`Lookup::boundaries`] gives them out.
    edges: RefCell<BTreeSet<u64>>,
    /// By their addresses in memory, since the offsets of split units repeat.
    units_with_edges: RefCell<HashSet<usize>>,
}

impl<'a> Dwarf<'a> {
    /// `None` if the binary has none that can be used.
    pub fn load(
        binary: &Binary<'a>,
        folder: &Path,
        notes: &mut Vec<String>,
    ) -> Result<Option<Self>, SymbolError> {
        let mut files = binary.files.iter().map(|input| &input.elf);
        let Some(elf) = files.find(|elf| elf.has_section(".debug_info")) else { return Ok(None) };
        if let Some((path, _)) = elf.supplement().filter(|_| binary.supplement.is_none()) {
            notes.push(format!("For lines and inlined calls, upload it together with {path}."));
            return Ok(None);
        }
        let read = |elf: &Elf<'a>, name: Option<&str>| {
            name.map_or(Ok(Section::Plain(&[])), |name| sections::read(elf, name, folder))
        };
        // The places of variables are large, and of no use here. Only a package's index refers to them.
        let is_needed =
            |id: &SectionId| ![SectionId::DebugLoc, SectionId::DebugLocLists].contains(id);
        let load = |elf| DwarfSections::load(|id| read(elf, is_needed(&id).then_some(id.name())));
        let load_package = |elf| DwarfPackageSections::load(|id| read(elf, id.dwo_name()));
        Ok(Some(Self {
            own: load(elf)?,
            supplement: binary.supplement.map(load).transpose()?,
            package: binary.package.map(load_package).transpose()?,
            endian: if elf.file.is_little_endian() {
                RunTimeEndian::Little
            } else {
                RunTimeEndian::Big
            },
        }))
    }

    pub fn lookup<'b>(&'b self) -> Result<Lookup<'b>, SymbolError> {
        let reader = |section: &'b Section<'a>| Reader::new(section, self.endian);
        let dwarf = self.own.borrow_with_sup(self.supplement.as_ref(), reader);
        let empty = Reader::new(&[], self.endian);
        let package = self.package.as_ref().map(|own| own.borrow(reader, empty)).transpose()?;
        Ok(Lookup {
            context: Context::from_dwarf(dwarf)?,
            package,
            lacks_units: Cell::new(false),
            edges: RefCell::default(),
            units_with_edges: RefCell::default(),
        })
    }
}

impl<'a> Lookup<'a> {
    /// Loads the split units that a lookup asks for.
    fn finish<L: LookupContinuation<Buf = Reader<'a>>>(
        &self,
        mut result: LookupResult<L>,
    ) -> Result<L::Output, SymbolError> {
        loop {
            match result {
                LookupResult::Output(output) => return Ok(output),
                LookupResult::Load { load, continuation } => {
                    let find = |all: &DwarfPackage<_>| all.find_cu(load.dwo_id, &load.parent);
                    let unit = self.package.as_ref().map(find).transpose()?.flatten();
                    self.lacks_units.set(self.lacks_units() || unit.is_none());
                    result = continuation.resume(unit.map(Arc::new));
                }
            }
        }
    }

    /// Innermost first. A function that DWARF does not name has an empty symbol.
    pub fn calls_at(&self, address: u64) -> Result<Vec<Call<'_>>, SymbolError> {
        let mut frames = self.finish(self.context.find_frames(address))??;
        let mut calls = Vec::new();
        while let Some(frame) = frames.next()? {
            let symbol = frame.function.map(|own| String::from_utf8_lossy(own.name.slice()));
            let (file, line) = frame.location.map_or((None, None), |at| (at.file, at.line));
            let (file, line) = (Cow::from(file.unwrap_or_default()), line.unwrap_or(0));
            calls.push(Call { symbol: symbol.unwrap_or_default(), file, line });
        }
        Ok(calls)
    }

    /// Where lines, functions and inlined calls start and end. Ask about each range only once.
    pub fn boundaries(&self, within: &Range<u64>) -> Result<Vec<u64>, SymbolError> {
        let mut all = vec![within.start];
        for (start, bytes, _) in self.context.find_location_range(within.start, within.end)? {
            all.extend([start, start.saturating_add(bytes)]);
        }
        all.dedup();
        // One row of the lines may cover several inlined calls of the same line.
        for address in &all {
            if let Some(unit) = self.finish(self.context.find_dwarf_and_unit(*address))?
                && self.units_with_edges.borrow_mut().insert(std::ptr::from_ref(unit.unit).addr())
            {
                self.note_edges(unit)?;
            }
        }
        all.extend(self.edges.borrow_mut().extract_if(within.clone(), |_| true));
        Ok(all)
    }

    fn note_edges(&self, unit: UnitRef<'_, Reader<'a>>) -> Result<(), SymbolError> {
        let (mut entries, mut edges) = (unit.entries(), self.edges.borrow_mut());
        while let Some(entry) = entries.next_dfs()? {
            if [gimli::DW_TAG_subprogram, gimli::DW_TAG_inlined_subroutine].contains(&entry.tag()) {
                let mut ranges = unit.die_ranges(entry)?;
                while let Some(range) = ranges.next()? {
                    edges.extend([range.begin, range.end]);
                }
            }
        }
        Ok(())
    }

    /// Whether some of the DWARF was in a split file that did not come.
    pub fn lacks_units(&self) -> bool {
        self.lacks_units.get()
    }
}
