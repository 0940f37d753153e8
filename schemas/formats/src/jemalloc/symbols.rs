//! The symbol route that names a dump's addresses, and the names that it gives.

use std::borrow::Cow;
use std::sync::LazyLock;

use flamelake_model::frame::demangle;
use flamelake_model::limits::MAX_DEPTH;
use flamelake_model::{Frame, Function};
use regex::Regex;

use super::hex;

/// What a symbol route answers for an address that it cannot name.
pub const UNKNOWN_SYMBOL: &str = "??";

/// The body of a request to a symbol route.
pub fn symbol_request(addresses: &[u64]) -> String {
    addresses.iter().map(|address| format!("{address:#x}")).collect::<Vec<_>>().join("+")
}

/// Each address of a symbol route's reply, with its symbol.
pub fn symbol_reply(text: &str) -> impl Iterator<Item = (u64, &str)> {
    text.lines().filter_map(|line| {
        let (address, symbol) = line.split_once([' ', '\t'])?;
        Some((hex(address)?, symbol.trim()))
    })
}

/// The frames of one symbol, outermost first; none if it is unknown. TiKV joins inlined functions
/// by `--`, innermost first.
pub fn frames(symbol: &str) -> Vec<Frame> {
    let names = symbol.rsplit("--").filter(|name| !name.is_empty() && *name != UNKNOWN_SYMBOL);
    let frame = |(depth, system_name): (usize, &str)| {
        let name = demangle(system_name).unwrap_or_else(|| without_hashes(system_name).into());
        let function =
            Function { name, system_name: system_name.to_owned(), ..Function::default() };
        Frame { inlined: depth > 0, ..Frame::new(function) }
    };
    names.take(MAX_DEPTH).enumerate().map(frame).collect()
}

/// Rust's `f::h0123456789abcdef` and `core[c1f1a4ba060b9bfa]::f` differ from build to build, and CPU
/// profiles have neither hash.
fn without_hashes(name: &str) -> Cow<'_, str> {
    static HASH: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"::h[0-9a-f]{16}$|\[[0-9a-f]{12,16}\]").expect("the pattern is valid")
    });
    HASH.replace_all(name, "")
}

/// Whether a function is the way into the allocator. It is left out with all that it calls, or
/// every stack would end in jemalloc's sampler.
pub(super) fn is_allocator(name: &str) -> bool {
    const ENTRIES: &[&str] = &[
        "aligned_alloc",
        "calloc",
        "do_rallocx",
        "imalloc",
        "malloc",
        "malloc_default",
        "mallocx",
        "memalign",
        "posix_memalign",
        "prof_backtrace",
        "prof_backtrace_impl",
        "prof_tctx_create",
        "pvalloc",
        "rallocx",
        "realloc",
        "rust_alloc",
        "rust_alloc_zeroed",
        "rust_realloc",
        "rg_alloc",
        "rg_realloc",
        "valloc",
        "xallocx",
    ];
    let name = ["__rustc::", "_rjem_", "je_"]
        .iter()
        .fold(name, |name, prefix| name.strip_prefix(prefix).unwrap_or(name));
    ENTRIES.contains(&name.trim_start_matches('_'))
        || name.starts_with("operator new")
        || name.contains("jemallocator::Jemalloc as ")
}
