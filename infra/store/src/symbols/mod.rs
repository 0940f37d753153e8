//! The symbols of native code, and the names that they give to stored frames.
//!
//! Symbols may come long after a profile, and may be replaced. So a block keeps its addresses, and
//! they are named whenever it is read or rolled up.

mod naming;
mod set;
mod tables;
mod writing;

use flamelake_model::{Address, Frame};
pub use naming::NamedTree;
pub use set::{IdHash, SymbolSet, SymbolsMeta};
pub(crate) use tables::SymbolTables;
pub use writing::{AddError, Added, MAX_TABLE_BYTES};

/// Of the frames that have no name, and could get one.
pub(crate) fn nameable(frames: &[Frame]) -> impl Iterator<Item = &Address> {
    let addresses = frames.iter().filter_map(|frame| frame.function.address.as_ref());
    addresses.filter(|address| !address.build_id.is_empty())
}
