//! The bytes of files and of compressed sections, kept out of memory.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Deref;
use std::path::Path;

use memmap2::Mmap;
use object::{CompressedData, CompressionFormat, Object, ObjectSection};

use crate::elf::Elf;
use crate::{MAX_UPLOAD_BYTES, SymbolError};

/// A section may unpack to this many times its file's size.
const MAX_RATIO: u64 = 100;
const MAX_MINI_DEBUG_INFO_BYTES: u64 = 256 << 20;

#[allow(unsafe_code)]
pub(super) fn map(file: &File) -> Result<Mmap, SymbolError> {
    // SAFETY: these are temporary files that only this conversion uses.
    Ok(unsafe { Mmap::map(file) }?)
}

pub(super) enum Section<'a> {
    Plain(&'a [u8]),
    Unpacked(Mmap),
}

impl Deref for Section<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Plain(bytes) => bytes,
            Self::Unpacked(bytes) => bytes,
        }
    }
}

/// Empty if the file has none. A compressed one is unpacked into `folder`.
pub(super) fn read<'a>(
    elf: &Elf<'a>,
    name: &str,
    folder: &Path,
) -> Result<Section<'a>, SymbolError> {
    let Some(section) = elf.file.section_by_name(name) else { return Ok(Section::Plain(&[])) };
    let CompressedData { format, data, uncompressed_size: bytes } = section.compressed_data()?;
    let unpacker: Box<dyn Read> = match format {
        CompressionFormat::None => return Ok(Section::Plain(data)),
        CompressionFormat::Zstandard => Box::new(zstd::Decoder::new(data)?),
        _ => Box::new(flate2::bufread::ZlibDecoder::new(data)),
    };
    if bytes > MAX_UPLOAD_BYTES.min(MAX_RATIO * elf.file.data().len() as u64) {
        return Err(SymbolError::TooLarge("8 GiB for a section, and 100 times its file's size"));
    }
    let mut file = tempfile::tempfile_in(folder)?;
    match io::copy(&mut unpacker.take(bytes), &mut file) {
        Ok(copied) if copied == bytes => map(&file).map(Section::Unpacked),
        Err(error) if error.kind() == io::ErrorKind::StorageFull => Err(error.into()),
        _ => Err(SymbolError::damaged(format!("its {name} does not unpack"))),
    }
}

/// An ELF file with the symbols that are not exported.
pub(super) fn unpack_mini_debug_info(packed: &[u8]) -> Result<Vec<u8>, SymbolError> {
    let mut plain = Vec::new();
    let mut unpacker = lzma_rust2::XzReader::new(packed, false).take(MAX_MINI_DEBUG_INFO_BYTES);
    unpacker.read_to_end(&mut plain).map_err(SymbolError::damaged)?;
    Ok(plain)
}
