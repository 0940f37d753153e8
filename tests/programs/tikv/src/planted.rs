//! The CPU work and the live memory that tests expect to find.

use std::hint::black_box;
use std::sync::Once;
use std::time::Instant;
use std::{io, mem, thread};

use crate::counts;

/// Iterations in one call: a few milliseconds.
const BURST: u64 = 2_000_000;
const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

pub fn start_workers(cpu_percent: u32) -> io::Result<()> {
    if cpu_percent == 0 {
        return Ok(());
    }
    let spawn = |name: &str, burst: fn(u64) -> u64| {
        thread::Builder::new().name(name.into()).spawn(move || work(burst, cpu_percent))
    };
    spawn("unified-read-pool-0", scan_rows)?;
    spawn("unified-read-pool-1", scan_rows)?;
    spawn("raftstore-1-100", append_entries)?;
    Ok(())
}

fn work(burst: fn(u64) -> u64, cpu_percent: u32) {
    let mut state = 1;
    loop {
        let start = Instant::now();
        state = black_box(burst(state));
        counts::WORK_DONE.add(BURST);
        thread::sleep(start.elapsed() * (100 - cpu_percent) / cpu_percent);
    }
}

// Bare operators and loops: a sample in an inlined `Range::next` would have that as its leaf.
#[inline(never)]
fn scan_rows(mut state: u64) -> u64 {
    let mut row = 0;
    while row < BURST {
        state = ((state >> 7) * 31) ^ state ^ row;
        row += 1;
    }
    state
}

// Other constants than above, or the compiler would merge the two.
#[inline(never)]
fn append_entries(mut state: u64) -> u64 {
    let mut entry = 0;
    while entry < BURST {
        state = ((state >> 9) * 127) ^ state ^ entry;
        entry += 1;
    }
    state
}

/// Allocates the planted memory, once. jemalloc sees it only if sampling is already active.
pub fn hold_memory() {
    static HELD: Once = Once::new();
    // On a thread of its own, so that the stacks do not depend on the caller.
    let fill = || mem::forget(black_box((fill_block_cache(), fill_memtable())));
    HELD.call_once(|| thread::spawn(fill).join().expect("filling memory cannot panic"));
}

#[inline(never)]
fn fill_block_cache() -> Vec<Vec<u8>> {
    let mut blocks = Vec::new();
    for _ in 0..64 * MIB / (64 * KIB) {
        blocks.push(Vec::with_capacity(64 * KIB));
    }
    blocks
}

/// Pieces point at each other: a list of them all would add a tenth to the planted size.
struct Piece {
    _previous: Option<Box<Piece>>,
    _bytes: [u8; 256 - size_of::<usize>()],
}

#[inline(never)]
fn fill_memtable() -> Option<Box<Piece>> {
    let mut last = None;
    for _ in 0..16 * MIB / size_of::<Piece>() {
        last = Some(grow_arena(last));
    }
    last
}

#[inline(always)]
fn grow_arena(previous: Option<Box<Piece>>) -> Box<Piece> {
    Box::new(Piece { _previous: previous, _bytes: [0; _] })
}
