//! Where functions start and end, from the tables for unwinding, which stripping leaves.

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, NativeEndian, UnwindSection};

use crate::elf::Elf;

/// Sorted.
pub(super) struct Outlines(Vec<Range<u64>>);

impl Outlines {
    /// As far as they can be read.
    pub fn new(elf: &Elf<'_>) -> Self {
        let (address, bytes) = elf.section(".eh_frame").unwrap_or_default();
        let (table, bases) =
            (EhFrame::new(bytes, NativeEndian), BaseAddresses::default().set_eh_frame(address));
        let (mut entries, mut all) = (table.entries(&bases), Vec::new());
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(function) = partial.parse(EhFrame::cie_from_offset)
            {
                all.push(function.initial_address()..function.end_address());
            }
        }
        all.sort_by_key(|function| function.start);
        Self(all)
    }

    /// Of the function that has this address.
    pub fn start_at(&self, address: u64) -> Option<u64> {
        let after = self.0.partition_point(|function| function.start <= address);
        self.0[..after]
            .last()
            .filter(|function| function.contains(&address))
            .map(|function| function.start)
    }

    /// Those in and near this range.
    pub fn boundaries(&self, within: &Range<u64>) -> impl Iterator<Item = u64> {
        let [first, last] = [within.start, within.end]
            .map(|address| self.0.partition_point(|one| one.start < address));
        self.0[first.saturating_sub(1)..last]
            .iter()
            .flat_map(|function| [function.start, function.end])
    }
}
