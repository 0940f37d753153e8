//! What an ELF file says of itself: its ids, its layout, and which symbols it has.

use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Endianness, Object, ObjectKind, ObjectSection, ReadRef, elf};
use ring::digest::{SHA256, digest};

use crate::layout::{Load, Segment};
use crate::{Layout, Richness, SymbolError, go, hex};

pub const MAGIC: &[u8] = b"\x7fELF";
const MAX_ID_BYTES: usize = 128;
/// Of each end of a file, for its hash.
const HASHED_BYTES: u64 = 4096;

pub struct Elf<'a, R: ReadRef<'a> = &'a [u8]> {
    pub file: ElfFile64<'a, Endianness, R>,
}

impl<'a, R: ReadRef<'a>> Elf<'a, R> {
    pub fn parse(data: R) -> Result<Self, SymbolError> {
        match data.read_bytes_at(0, 5).map(|start| start.split_at(4)) {
            Ok((MAGIC, [1])) => Err(SymbolError::Unusable("it is a 32-bit program".to_owned())),
            Ok((MAGIC, _)) => Ok(Self { file: ElfFile64::parse(data)? }),
            _ => Err(SymbolError::NotElf),
        }
    }

    /// `None` if the section is missing, or has been emptied.
    pub fn section(&self, name: &str) -> Option<(u64, &'a [u8])> {
        let section = self.file.section_by_name(name)?;
        Some((section.address(), section.data().ok().filter(|data| !data.is_empty())?))
    }

    /// Reads none of it.
    pub fn has_section(&self, name: &str) -> bool {
        let range = self.file.section_by_name(name).and_then(|section| section.file_range());
        range.is_some_and(|(_, bytes)| bytes > 0)
    }

    /// A program or a library, or the debug file of one.
    pub fn is_binary(&self) -> bool {
        matches!(self.file.kind(), ObjectKind::Executable | ObjectKind::Dynamic)
            && !self.layout().code.is_empty()
    }

    pub fn has_code(&self) -> bool {
        self.has_section(".text")
    }

    pub fn gnu_id(&self) -> Option<String> {
        let id = self.file.build_id().ok()??;
        (1..=MAX_ID_BYTES).contains(&id.len()).then(|| hex(id))
    }

    fn go_id(&self) -> Option<String> {
        // Three numbers and the name `Go` come before it.
        let note = self.section(".note.go.buildid")?.1.get(16..)?;
        let id = str::from_utf8(note).ok()?.trim_end_matches('\0');
        let is_sound = (1..=MAX_ID_BYTES).contains(&id.len()) && !id.contains(char::is_control);
        is_sound.then(|| id.to_owned())
    }

    /// OpenTelemetry's `htlhash`, of the file's head, tail and length.
    fn file_hash(&self) -> Option<String> {
        let data = self.file.data();
        let length = data.len().ok()?;
        let each = HASHED_BYTES.min(length);
        let (head, tail) = (data.read_bytes_at(0, each), data.read_bytes_at(length - each, each));
        let hashed = [head.ok()?, tail.ok()?, &length.to_be_bytes()].concat();
        Some(hex(&digest(&SHA256, &hashed).as_ref()[..16]))
    }

    /// All by which a profile may call it, best first. Only a file with code can have run.
    pub fn ids(&self) -> Vec<String> {
        let hash = self.has_code().then(|| self.file_hash()).flatten();
        [self.gnu_id(), self.go_id(), hash].into_iter().flatten().collect()
    }

    pub fn layout(&self) -> Layout {
        let (endian, mut loads) = (self.file.endian(), Vec::new());
        for header in self.file.elf_program_headers() {
            if header.p_type(endian) == elf::PT_LOAD {
                let (offset, address) = (header.p_offset(endian), header.p_vaddr(endian));
                loads.push(Load {
                    segment: Segment { offset, address, bytes: header.p_memsz(endian) },
                    file_bytes: header.p_filesz(endian),
                    alignment: header.p_align(endian),
                    is_code: header.p_flags(endian).contains(elf::PF_X),
                });
            }
        }
        Layout::new(&loads)
    }

    /// Judged by its sections alone.
    pub fn richness(&self) -> Richness {
        if self.has_section(".debug_info") {
            Richness::Lines
        } else if go::SECTIONS.iter().any(|name| self.has_section(name)) {
            Richness::GoLines
        } else if self.has_section(".symtab") || self.has_section(".gnu_debugdata") {
            Richness::Functions
        } else {
            Richness::Exports
        }
    }

    /// The name and the checksum of its debug file.
    pub fn debug_link(&self) -> Option<(String, u32)> {
        let (name, checksum) = self.file.gnu_debuglink().ok()??;
        Some((String::from_utf8_lossy(name).into_owned(), checksum))
    }

    /// The path and the build id of the file that holds the DWARF which it shares with others.
    pub fn supplement(&self) -> Option<(String, String)> {
        let (path, id) = self.file.gnu_debugaltlink().ok()??;
        Some((String::from_utf8_lossy(path).into_owned(), hex(id)))
    }
}
