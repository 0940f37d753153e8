//! Names this process's own addresses.
//!
//! The pprof crate counts samples per chain of functions and keeps the first addresses that it saw.
//! Lines and inlined frames would be that one sample's, so only whole functions are reported.

use std::collections::HashMap;
use std::ops::Range;

use findshlibs::{SharedLibrary, TargetSharedLibrary};

use crate::pprof_file::{Frame, LocationId, PprofFile};

struct Library {
    addresses: Range<usize>,
    path: String,
    build_id: String,
}

pub(crate) struct Symbolizer {
    libraries: Vec<Library>,
    /// With whether the frame is the profiler's signal handler.
    known: HashMap<usize, (LocationId, bool)>,
}

impl Symbolizer {
    pub fn new() -> Self {
        let mut libraries = Vec::new();
        TargetSharedLibrary::each(|library| {
            let start = library.actual_load_addr().0;
            let path = library.name().to_string_lossy().into_owned();
            let build_id = library.id().map(|id| id.to_string()).unwrap_or_default();
            libraries.push(Library { addresses: start..start + library.len(), path, build_id });
        });
        Self { libraries, known: HashMap::new() }
    }

    /// Both the addresses and the result start with the leaf.
    pub fn stack(
        &mut self,
        addresses: impl Iterator<Item = usize>,
        file: &mut PprofFile,
    ) -> Vec<LocationId> {
        let mut stack = Vec::new();
        let mut addresses = addresses.filter(|address| *address != 0);
        while let Some(address) = addresses.next() {
            // The resolver takes return addresses and steps back, which the leaf's must not.
            let address = address + usize::from(stack.is_empty());
            let (frame, is_handler) = match self.known.get(&address) {
                Some(known) => *known,
                None => {
                    let frame = self.frame(address);
                    let is_handler = matches!(&frame, Frame::Named { name, .. } if name.ends_with("perf_signal_handler"));
                    let known = (file.location(frame), is_handler);
                    *self.known.entry(address).or_insert(known)
                }
            };
            stack.push(frame);
            // Some unwinders start inside the handler. Below it is the kernel's trampoline.
            if is_handler {
                stack.clear();
                addresses.next();
            }
        }
        stack
    }

    fn frame(&self, address: usize) -> Frame {
        let mut outermost = None;
        backtrace::resolve(address as *mut _, |symbol| {
            // Only Rust's names are demangled here. Whoever reads the file demangles C++'s.
            outermost = symbol.name().map(|name| Frame::Named {
                name: format!("{name:#}"),
                symbol: String::from_utf8_lossy(name.as_bytes()).into_owned(),
                file: symbol.filename().map(|path| path.display().to_string()).unwrap_or_default(),
            });
        });
        outermost.unwrap_or_else(|| {
            let library = self.libraries.iter().find(|one| one.addresses.contains(&address));
            Frame::Unnamed {
                binary: library.map(|one| one.path.clone()).unwrap_or_default(),
                build_id: library.map(|one| one.build_id.clone()).unwrap_or_default(),
                offset: (address - library.map_or(0, |one| one.addresses.start)) as u64,
            }
        })
    }
}
