//! Where a binary's code is in its file, and in its own addresses. No IO.

use flamelake_model::AddressBase;
use prost::Message;

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Segment {
    #[prost(uint64, tag = "1")]
    pub offset: u64,
    #[prost(uint64, tag = "2")]
    pub address: u64,
    #[prost(uint64, tag = "3")]
    pub bytes: u64,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct Layout {
    #[prost(message, repeated, tag = "1")]
    pub code: Vec<Segment>,
    /// Of the first loaded segment.
    #[prost(uint64, tag = "2")]
    pub load_address: u64,
    /// It was read from a debug file, which has lost the offsets of the program's file.
    #[prost(bool, tag = "3")]
    pub is_inferred: bool,
}

/// A `PT_LOAD` program header.
#[derive(Clone, Copy)]
pub(crate) struct Load {
    pub segment: Segment,
    pub file_bytes: u64,
    pub alignment: u64,
    pub is_code: bool,
}

impl Layout {
    pub(crate) fn new(loads: &[Load]) -> Self {
        let is_inferred = loads.iter().any(|one| one.is_code && one.file_bytes < one.segment.bytes);
        let (mut code, mut end) = (Vec::new(), 0u64);
        for Load { mut segment, alignment, is_code, .. } in loads.iter().copied() {
            if is_inferred {
                // Linkers put a segment at the next offset that is aligned as its address is.
                let padding = segment.address.wrapping_sub(end) % alignment.max(1);
                segment.offset = end.saturating_add(padding);
                end = segment.offset.saturating_add(segment.bytes);
            }
            code.extend(is_code.then_some(segment));
        }
        Self { code, load_address: loads.first().map_or(0, |one| one.segment.address), is_inferred }
    }

    /// The address that symbols use.
    pub fn virtual_address(&self, offset: u64, base: AddressBase) -> Option<u64> {
        match base {
            AddressBase::Virtual => Some(offset),
            AddressBase::Load => offset.checked_add(self.load_address),
            AddressBase::File => self.code.iter().find_map(|segment| {
                let within = offset.checked_sub(segment.offset).filter(|at| *at < segment.bytes)?;
                segment.address.checked_add(within)
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A debug file's headers: data and then code, with offsets that mean nothing.
    fn of_debug_file(data: (u64, u64), code_address: u64) -> Layout {
        let load = |address, bytes, is_code| Load {
            segment: Segment { offset: 0x300, address, bytes },
            file_bytes: 0,
            alignment: 0x1000,
            is_code,
        };
        Layout::new(&[load(data.0, data.1, false), load(code_address, 0x500, true)])
    }

    #[test]
    fn a_debug_file_gives_the_offsets_that_each_linker_chose() {
        let lld = of_debug_file((0, 0x12d44), 0x13d50);
        assert_eq!(lld.virtual_address(0x12d50, AddressBase::File), Some(0x13d50));
        assert_eq!(lld.virtual_address(0x12d4f, AddressBase::File), None);
        let gnu = of_debug_file((0x400000, 0x1628), 0x402000);
        assert_eq!(gnu.virtual_address(0x2010, AddressBase::File), Some(0x402010));
        assert_eq!(gnu.virtual_address(0x2010, AddressBase::Load), Some(0x402010));
        assert_eq!(gnu.virtual_address(0x402010, AddressBase::Virtual), Some(0x402010));
    }
}
