//! The tables that unwind each binary's code, shared by all processes that run it.

use std::sync::Arc;

use flamelake_model::AddressBase;
use flamelake_symbols::Layout;
use flamelake_symbols::elf::Elf;
use flamelake_symbols::go::{GoFrame, GoTable};
use foldhash::HashMap;
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Module, Unwinder as _};
use gimli::{BaseAddresses, EhFrame, EhFrameHdr, NativeEndian, UnwindSection};
use object::{Object, ObjectSection, ReadRef};

use crate::registers::{Cache, ReadStack, Registers, Unwinder};

/// The unwinder knows one address space, in which each binary has this many bits to itself. Its
/// cache then serves every process.
const SLOT_BITS: u32 = 32;
/// Code in a binary with larger tables is unwound by its frame pointers, if it has any.
const MAX_TABLE_BYTES: u64 = 256 << 20;
/// A binary's tables are freed when this many recordings have not needed them.
const KEPT_FOR_RECORDINGS: u64 = 3;

/// With its address.
type Section = (u64, Arc<[u8]>);

pub(crate) struct Binary {
    /// The best that it has.
    pub id: String,
    layout: Layout,
    slot: u64,
    /// `.eh_frame_hdr` and `.eh_frame`.
    tables: Option<(Section, Section)>,
    go: Option<GoTable<'static>>,
}

/// An instruction of a binary, by the binary's own address for it.
#[derive(Clone, Copy)]
pub(crate) struct Code<'a> {
    pub binary: &'a Binary,
    pub address: u64,
}

impl Binary {
    pub fn code_at(&self, file_offset: u64) -> Option<Code<'_>> {
        Some(Code {
            binary: self,
            address: self.layout.virtual_address(file_offset, AddressBase::File)?,
        })
    }
}

impl Code<'_> {
    pub fn go_frame(self) -> Option<GoFrame> {
        self.binary.go.as_ref()?.frame_at(self.address)
    }

    /// Whether it is what a signal handler returns to.
    pub fn ends_signal(self) -> bool {
        let find = || {
            let ((index_address, index), (address, frames)) = self.binary.tables.as_ref()?;
            let bases =
                BaseAddresses::default().set_eh_frame_hdr(*index_address).set_eh_frame(*address);
            let index = EhFrameHdr::new(index, NativeEndian).parse(&bases, 8).ok()?;
            let frames = EhFrame::new(frames, NativeEndian);
            let entry = index.table()?.fde_for_address(
                &frames,
                &bases,
                self.address,
                EhFrame::cie_from_offset,
            );
            Some(entry.ok()?.is_signal_trampoline())
        };
        find().unwrap_or(false)
    }
}

#[derive(Default)]
pub(crate) struct Binaries {
    unwinder: Unwinder<Arc<[u8]>>,
    cache: Cache,
    /// By id, each with the recording that needed it last.
    known: HashMap<String, (Arc<Binary>, u64)>,
    slots: u64,
    recording: u64,
}

impl Binaries {
    /// Reads its tables, unless they are known.
    pub fn load<'a, R: ReadRef<'a>>(&mut self, elf: &Elf<'a, R>) -> Option<Arc<Binary>> {
        let id = elf.ids().into_iter().next()?;
        if let Some((binary, last)) = self.known.get_mut(&id) {
            *last = self.recording;
            return Some(binary.clone());
        }
        let read = |name| {
            elf.file.section_by_name(name).filter(|section| section.size() <= MAX_TABLE_BYTES)?;
            elf.section(name).map(|(address, bytes)| (address, Arc::<[u8]>::from(bytes)))
        };
        let (index, frames, layout) = (read(".eh_frame_hdr"), read(".eh_frame"), elf.layout());
        let range = |section: &Option<Section>| {
            section.as_ref().map(|(start, bytes)| *start..start.saturating_add(bytes.len() as u64))
        };
        let sections = ExplicitModuleSectionInfo {
            base_svma: layout.load_address,
            eh_frame_hdr_svma: range(&index),
            eh_frame_hdr: index.as_ref().map(|(_, bytes)| bytes.clone()),
            eh_frame_svma: range(&frames),
            eh_frame: frames.as_ref().map(|(_, bytes)| bytes.clone()),
            ..Default::default()
        };
        self.slots += 1;
        let slot = self.slots << SLOT_BITS;
        self.unwinder.add_module(Module::new(
            String::new(),
            slot..slot + (1 << SLOT_BITS),
            slot,
            sections,
        ));
        let go = GoTable::read(elf).map(|table| table.for_unwinding());
        let binary =
            Arc::new(Binary { id: id.clone(), layout, slot, tables: index.zip(frames), go });
        self.known.insert(id, (binary.clone(), self.recording));
        Some(binary)
    }

    pub fn end_recording(&mut self) {
        self.recording += 1;
        let is_unused =
            |_: &String, (_, last): &mut (_, u64)| *last + KEPT_FOR_RECORDINGS < self.recording;
        for (_, (binary, _)) in self.known.extract_if(is_unused) {
            self.unwinder.remove_module(binary.slot);
        }
    }

    /// The return address, or `None` at the root. Without `code`, it follows the frame pointer.
    pub fn unwind(
        &mut self,
        code: Option<Code<'_>>,
        is_interrupted: bool,
        registers: &mut Registers,
        mut read: &ReadStack<'_>,
    ) -> Result<Option<u64>, framehop::Error> {
        let place = code.and_then(|Code { binary, address }| {
            let within = u32::try_from(address.checked_sub(binary.layout.load_address)?).ok()?;
            Some(binary.slot + u64::from(within))
        });
        // No binary has the first slot.
        let place = place.unwrap_or(0);
        let returned = FrameAddress::from_return_address(place + 1).filter(|_| !is_interrupted);
        let address = returned.unwrap_or(FrameAddress::from_instruction_pointer(place));
        self.unwinder.unwind_frame(address, registers, &mut self.cache, &mut read)
    }
}
