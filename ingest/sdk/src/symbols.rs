//! Names this process's own addresses.
//!
//! The pprof crate counts samples per chain of functions and keeps the first addresses that it saw.
//! Lines and inlined frames would be that one sample's, so only whole functions are reported.

use std::collections::HashMap;
use std::ops::Range;

use findshlibs::{SharedLibrary, TargetSharedLibrary};
use flamelake_model::frame::demangle;
use flamelake_model::profile::ProfileError;
use flamelake_model::{Address, Frame, FrameId, Function, ProfileBuilder};

pub(crate) struct Symbolizer {
    libraries: Vec<(Range<usize>, Address)>,
    /// With whether the frame is the profiler's signal handler.
    known: HashMap<usize, (FrameId, bool)>,
}

impl Symbolizer {
    pub fn new() -> Self {
        let mut libraries = Vec::new();
        TargetSharedLibrary::each(|library| {
            let start = library.actual_load_addr().0;
            let binary = library.name().to_string_lossy().into_owned();
            let build_id = library.id().map(|id| id.to_string()).unwrap_or_default();
            libraries.push((start..start + library.len(), Address { binary, build_id, offset: 0 }));
        });
        Self { libraries, known: HashMap::new() }
    }

    /// From addresses, leaf first, to frames, root first.
    pub fn stack(
        &mut self,
        addresses: impl Iterator<Item = usize>,
        builder: &mut ProfileBuilder,
    ) -> Result<Vec<FrameId>, ProfileError> {
        let mut stack = Vec::new();
        let mut addresses = addresses.filter(|address| *address != 0);
        while let Some(address) = addresses.next() {
            // The resolver takes return addresses and steps back, which the leaf's must not.
            let address = address + usize::from(stack.is_empty());
            let (frame, is_handler) = match self.known.get(&address) {
                Some(known) => *known,
                None => {
                    let frame = self.frame(address);
                    let is_handler = frame.name().ends_with("perf_signal_handler");
                    let known = (builder.add_frame(frame)?, is_handler);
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
        stack.reverse();
        Ok(stack)
    }

    fn frame(&self, address: usize) -> Frame {
        let mut outermost = None;
        backtrace::resolve(address as *mut _, |symbol| {
            outermost = symbol.name().map(|name| {
                let system_name = String::from_utf8_lossy(name.as_bytes()).into_owned();
                let name = demangle(&system_name).unwrap_or_else(|| system_name.clone());
                let file =
                    symbol.filename().map(|path| path.display().to_string()).unwrap_or_default();
                Frame::new(Function { name, system_name, file, ..Function::default() })
            });
        });
        outermost.unwrap_or_else(|| {
            let library = self.libraries.iter().find(|(range, _)| range.contains(&address));
            let (start, binary) =
                library.map(|(range, at)| (range.start, at.clone())).unwrap_or_default();
            Frame::unnamed(Address { offset: (address - start) as u64, ..binary })
        })
    }
}
