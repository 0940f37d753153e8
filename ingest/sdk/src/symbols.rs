//! Names this process's own addresses.

use std::collections::HashMap;
use std::ops::Range;

use findshlibs::{SharedLibrary, TargetSharedLibrary};

use crate::pprof_file::{Function, Location, LocationId, Mapping, PprofFile};

pub(crate) struct Symbolizer {
    /// Each with the addresses that it covers, and what is taken from them to give the file's.
    mappings: Vec<(Range<u64>, u64, Mapping)>,
    has_lines: bool,
    known: HashMap<usize, LocationId>,
}

/// The addresses and the file offset of a line of `/proc/self/maps`, if it is code.
fn code_of(line: &str) -> Option<(Range<u64>, u64)> {
    let (mut fields, hex) = (line.split(' '), |text| u64::from_str_radix(text, 16).ok());
    let (start, end) = fields.next()?.split_once('-')?;
    fields.next().filter(|permissions| permissions.contains('x'))?;
    Some((hex(start)?..hex(end)?, hex(fields.next()?)?))
}

impl Symbolizer {
    /// Without `has_lines`, an address stands only for its function.
    pub fn new(has_lines: bool) -> Self {
        let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
        let code = Vec::from_iter(String::from_utf8_lossy(&maps).lines().filter_map(code_of));
        let mut mappings = Vec::new();
        TargetSharedLibrary::each(|library| {
            let start = library.actual_load_addr().0 as u64;
            let whole = start..start + library.len() as u64;
            let mapping = |addresses, offset| Mapping {
                addresses,
                offset,
                binary: library.name().to_string_lossy().into_owned(),
                build_id: library.id().map(|id| id.to_string()).unwrap_or_default(),
            };
            let own =
                code.iter().filter(|(range, _)| range.start < whole.end && whole.start < range.end);
            mappings.extend(
                own.map(|(range, offset)| (range.clone(), 0, mapping(range.clone(), *offset))),
            );
            // Where the system does not tell file offsets, addresses count from where it is loaded.
            mappings.push((whole, start, mapping(0..u64::MAX, 0)));
        });
        Self { mappings, has_lines, known: HashMap::new() }
    }

    /// Both the addresses and the result start with the leaf.
    pub fn stack(&mut self, addresses: &[usize], file: &mut PprofFile) -> Vec<LocationId> {
        // Readers take the first binary for the program, and a new build id of it for a deploy.
        if let Some((.., program)) = self.mappings.first().filter(|_| self.known.is_empty()) {
            file.mapping(program);
        }
        let mut stack = Vec::new();
        for &address in addresses {
            let known = self.known.get(&address).copied();
            let id = known.unwrap_or_else(|| file.location(self.location(address)));
            stack.push(*self.known.entry(address).or_insert(id));
        }
        stack
    }

    fn location(&self, address: usize) -> Location {
        let mut lines = Vec::new();
        // The resolver takes a return address, and steps back.
        backtrace::resolve(address.wrapping_add(1) as *mut _, |symbol| {
            let Some(name) = symbol.name() else { return };
            // Only Rust's names are demangled here. Whoever reads the file demangles C++'s.
            let function = Function {
                name: format!("{name:#}"),
                symbol: String::from_utf8_lossy(name.as_bytes()).into_owned(),
                file: symbol.filename().map(|path| path.display().to_string()).unwrap_or_default(),
            };
            lines.truncate(if self.has_lines { lines.len() } else { 0 });
            lines.push((function, symbol.lineno().filter(|_| self.has_lines).unwrap_or(0)));
        });
        if !lines.is_empty() {
            return Location::Named(lines);
        }
        let address = address as u64;
        match self.mappings.iter().find(|(range, ..)| range.contains(&address)) {
            Some((_, start, mapping)) => Location::Unnamed(mapping.clone(), address - start),
            None => Location::Unnamed(Mapping::default(), address),
        }
    }
}
