//! Known work for the sampler: generics, closures and the allocator, in a thread.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::time::{Duration, Instant};

unsafe extern "C" {
    fn clock() -> i64;
}

#[inline(never)]
fn planted_sort() {
    let mut numbers = Vec::from_iter((0..20_000u64).map(|at| at * 7919 % 20_011));
    numbers.sort_by_key(|number| number.reverse_bits());
    black_box(numbers);
}

#[inline(never)]
fn planted_index() {
    black_box(BTreeMap::from_iter((0..3000u64).map(|at| ((at * 7919).to_string(), at))));
}

fn main() {
    let seconds = std::env::args().nth(1).and_then(|text| text.parse().ok()).unwrap_or(1.0);
    let end = Instant::now() + Duration::from_secs_f64(seconds);
    let work = move || {
        while Instant::now() < end {
            planted_sort();
            planted_index();
        }
    };
    std::thread::spawn(work).join().unwrap();
    // SAFETY: it takes nothing.
    println!("used {}", unsafe { clock() } as f64 / 1e6);
}
