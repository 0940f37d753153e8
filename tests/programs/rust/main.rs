//! A program whose costs are known. It serves its profile, or pushes it to the URL it is given. It
//! starts a regression at the first line on standard input, and exits when that closes.
//! `PLANTED_THREADS` adds so many threads that never rest.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

static REGRESSED: AtomicBool = AtomicBool::new(false);

/// A macro, so that the time is the planted function's own even without optimisation.
macro_rules! spin {
    ($rounds:expr) => {
        let (mut x, mut left) = black_box((1u64, $rounds));
        while left > 0 {
            x = (x << 5) ^ (x >> 7) ^ left;
            left -= 1;
        }
        black_box(x);
    };
}

#[inline(never)]
fn planted_hot() {
    spin!(3_000_000u64);
}

#[inline(never)]
fn planted_regression() {
    spin!(12_000_000u64);
}

#[inline(always)]
fn planted_inlined(rounds: u64) {
    spin!(rounds);
}

#[inline(never)]
fn planted_lines() {
    loop {
        planted_inlined(300_000);
        planted_inlined(100_000);
    }
}

fn work() {
    loop {
        planted_hot();
        if REGRESSED.load(Ordering::Relaxed) {
            planted_regression();
        }
        thread::sleep(Duration::from_millis(30));
    }
}

fn main() -> Result<(), flamelake_sdk::Error> {
    thread::Builder::new().name("worker".to_owned()).spawn(work)?;
    for _ in 0..std::env::var("PLANTED_THREADS").map_or(0, |count| count.parse().unwrap_or(0)) {
        thread::spawn(planted_lines);
    }
    let pusher = match std::env::args().nth(1) {
        Some(receiver) => {
            let push = flamelake_sdk::Push::new(&receiver, "pusher").label("version", "1 & 2");
            let token = std::env::args().nth(2).unwrap_or_default();
            Some(push.token(&token).interval(Duration::from_secs(1)).start()?)
        }
        None => {
            println!("listening on http://{}", flamelake_sdk::serve("127.0.0.1:0")?);
            None
        }
    };
    std::io::stdin().lines().for_each(|_| REGRESSED.store(true, Ordering::Relaxed));
    pusher.into_iter().for_each(flamelake_sdk::Pusher::stop);
    Ok(())
}
