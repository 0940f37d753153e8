//! The names of this machine's kernel, and its vDSO.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use crate::host;

pub(crate) const VDSO: &str = "[vdso]";
/// The list has no sizes. Further from a symbol than this is code that was loaded since.
const LONGEST_FUNCTION_BYTES: u64 = 128 << 10;

#[derive(Default)]
pub(crate) struct KernelSymbols {
    /// Sorted, each with where its name is in `names`.
    functions: Vec<(u64, u32, u32)>,
    names: String,
}

/// Empty if the kernel hides its addresses from this user.
pub(crate) static KERNEL: LazyLock<KernelSymbols> = LazyLock::new(|| {
    let list = File::open("/proc/kallsyms").map(BufReader::new);
    KernelSymbols::read(list.into_iter().flat_map(|list| list.lines().map_while(Result::ok)))
});

impl KernelSymbols {
    fn read(lines: impl Iterator<Item = String>) -> Self {
        let mut all = Self::default();
        for line in lines {
            let mut words = line.split_ascii_whitespace();
            let address = words.next().and_then(|digits| u64::from_str_radix(digits, 16).ok());
            if let (Some(address @ 1..), Some("t" | "T" | "w" | "W"), Some(name)) =
                (address, words.next(), words.next())
                && !name.starts_with("__pfx_")
            {
                let start = all.names.len() as u32;
                all.names.push_str(name);
                all.functions.push((address, start, all.names.len() as u32));
            }
        }
        all.functions.sort_by_key(|(address, ..)| *address);
        all
    }

    fn name(&self, (_, start, end): (u64, u32, u32)) -> &str {
        &self.names[start as usize..end as usize]
    }

    pub fn name_at(&self, address: u64) -> Option<&str> {
        let after = self.functions.partition_point(|(start, ..)| *start <= address);
        let function = self.functions[..after].last()?;
        (address - function.0 < LONGEST_FUNCTION_BYTES).then(|| self.name(*function))
    }

    pub fn address_of(&self, name: &str) -> Option<u64> {
        self.functions.iter().find(|function| self.name(**function) == name).map(|found| found.0)
    }
}

/// Whether this machine runs the kernel with this build id.
pub(crate) fn is_running(build_id: &[u8]) -> bool {
    let notes = std::fs::read("/sys/kernel/notes").unwrap_or_default();
    !build_id.is_empty() && notes.windows(build_id.len()).any(|bytes| bytes == build_id)
}

/// It is in no file, and the same in every process.
pub(crate) fn read_vdso() -> Option<Vec<u8>> {
    let own = host::mappings("self").into_iter().find(|mapping| mapping.file.path == VDSO)?;
    let mut bytes = vec![0; (own.addresses.end - own.addresses.start) as usize];
    File::open("/proc/self/mem").ok()?.read_exact_at(&mut bytes, own.addresses.start).ok()?;
    Some(bytes)
}
