//! A program with jemalloc and the SDK, whose heap is known. It exits when standard input closes.

use std::hint::black_box;

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// 256 MiB, in pieces far smaller than the distance between samples.
#[inline(never)]
fn planted_cache() -> Vec<Vec<u8>> {
    let mut pieces = Vec::with_capacity(16 << 10);
    for _ in 0..16 << 10 {
        pieces.push(black_box(Vec::with_capacity(16 << 10)));
    }
    pieces
}

fn main() -> Result<(), flamelake_sdk::Error> {
    let cache = planted_cache();
    println!("listening on http://{}", flamelake_sdk::serve("127.0.0.1:0")?);
    std::io::stdin().lines().for_each(drop);
    black_box(cache);
    Ok(())
}
