//! The memory map that follows a dump of bare addresses, and says which binary each is in.

use std::ops::Range;

use flamelake_model::frame::program_name;
use flamelake_model::{Address, Frame};

use super::text::{first_word, hex};

pub const MAPS_TITLE: &str = "MAPPED_LIBRARIES:";

#[derive(Debug)]
pub struct Mapping {
    addresses: Range<u64>,
    file_offset: u64,
    path: String,
}

impl Mapping {
    /// Reads a line of `/proc/self/maps`, or the short form `400000-fcb000: /bin/server`.
    pub fn of_code(line: &str) -> Option<Self> {
        let (range, mut rest) = first_word(line);
        let (start, end) = range.trim_end_matches(':').split_once('-')?;
        let mut file_offset = 0;
        if !range.ends_with(':') {
            let [permissions, offset, _device, _inode] = [(); 4].map(|()| {
                let (word, after) = first_word(rest);
                rest = after;
                word
            });
            file_offset = hex(offset).filter(|_| permissions.contains('x'))?;
        }
        // Code without a file comes and goes within one process.
        let path = Some(rest).filter(|path| path.starts_with('/') || range.ends_with(':'))?;
        Some(Self { addresses: hex(start)?..hex(end)?, file_offset, path: path.to_owned() })
    }
}

/// Those that hold code.
#[derive(Debug, Default)]
pub struct Mappings(Vec<Mapping>);

impl FromIterator<Mapping> for Mappings {
    fn from_iter<I: IntoIterator<Item = Mapping>>(all: I) -> Self {
        let mut all = Vec::from_iter(all);
        all.sort_by_key(|mapping| mapping.addresses.start);
        Self(all)
    }
}

impl Mappings {
    pub fn frame(&self, address: u64) -> Frame {
        let after = self.0.partition_point(|mapping| mapping.addresses.start <= address);
        let mapping = self.0[..after].last().filter(|own| own.addresses.contains(&address));
        Frame::unnamed(match mapping {
            Some(Mapping { addresses, file_offset, path }) => Address {
                binary: path.clone(),
                offset: (address - addresses.start).wrapping_add(*file_offset),
                ..Address::default()
            },
            None => Address { offset: address, ..Address::default() },
        })
    }

    pub fn first_path(&self) -> Option<&str> {
        self.0.first().map(|mapping| mapping.path.as_str())
    }

    pub fn program(&self) -> Option<String> {
        self.0.iter().find_map(|mapping| program_name(&mapping.path))
    }
}

/// Of the symbols that `pprof --raw` and `jeprof --raw` put first. They repeat an address that has no
/// name, and may add the symbol's own as `<00000000000012b7>`.
pub fn raw_symbol(symbol: &str) -> &str {
    match symbol.strip_suffix('>').and_then(|rest| rest.rsplit_once('<')) {
        Some((name, address)) if address.len() == 16 && hex(address).is_some() => name,
        _ if symbol.starts_with("0x") && hex(symbol).is_some() => "",
        _ => symbol,
    }
}
