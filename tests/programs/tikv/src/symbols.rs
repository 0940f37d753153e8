//! Names the addresses of a heap dump.

use std::ffi::c_void;

use crate::counts;

/// Answers `0x1+0x2` with a line for each address. Zero and what is not hexadecimal get none.
pub fn look_up(request: &str) -> String {
    counts::SYMBOL_POSTS.add(1);
    request
        .split('+')
        .filter_map(|word| usize::from_str_radix(word.trim_start_matches("0x"), 16).ok())
        .filter(|address| *address != 0)
        .map(|address| format!("{address:#x} {}\n", inline_chain(address)))
        .collect()
}

/// Innermost function first.
fn inline_chain(address: usize) -> String {
    counts::SYMBOLS_RESOLVED.add(1);
    let mut chain = Vec::new();
    backtrace::resolve(address as *mut c_void, |function| {
        chain.push(function.name().map_or("<unknown>".into(), |name| name.to_string()));
    });
    if chain.is_empty() { "??".into() } else { chain.join("--") }
}
