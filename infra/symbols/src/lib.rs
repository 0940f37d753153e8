//! Names the addresses of native code.
//!
//! A binary and its debug files are [converted](convert) once into a [table](table). The table is all
//! that is stored, and all that a query reads.
//!
//! Invariant: nothing here trusts a file. Damage is an error, never a panic.

pub mod companions;
pub mod convert;
pub mod elf;
pub mod go;
mod layout;
pub mod symtab;
pub mod table;

use flamelake_model::symbols::Richness;
pub use layout::Layout;

/// All the files of one upload, as sent.
pub const MAX_UPLOAD_BYTES: u64 = 8 << 30;
pub const MAX_UPLOAD_FILES: usize = 16;

/// Why a file gives no names. Each reads well after the file's name.
#[derive(Debug, thiserror::Error)]
pub enum SymbolError {
    #[error("it is not an ELF file, as Linux's programs and libraries are")]
    NotElf,
    #[error("it is truncated or damaged: {0}")]
    Damaged(String),
    #[error("it is too large: the limit is {0}")]
    TooLarge(&'static str),
    /// Sound, but of no use by itself.
    #[error("{0}")]
    Unusable(String),
    #[error("it cannot be read: {0}")]
    Io(#[from] std::io::Error),
}

impl SymbolError {
    fn damaged(reason: impl ToString) -> Self {
        Self::Damaged(reason.to_string())
    }
}

impl From<object::Error> for SymbolError {
    fn from(error: object::Error) -> Self {
        Self::damaged(error)
    }
}

impl From<gimli::Error> for SymbolError {
    fn from(error: gimli::Error) -> Self {
        Self::damaged(format!("its DWARF: {error}"))
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
