//! Real work for the demo to profile: a shop that takes orders and answers searches.
//!
//! Its functions are never inlined, since a Rust profile shows only whole functions.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::heap::Kept;

const PRODUCTS: usize = 600;
const WORDS: [&str; 8] =
    ["copper", "kettle", "linen", "lantern", "walnut", "bench", "woollen", "blanket"];
const BUSY: Duration = Duration::from_millis(30);
const TRIALS: usize = 24;

/// A sawtooth, which is no leak.
pub static RECENT_SEARCHES: Kept = Kept::new();
const RECENT_BYTES: usize = 96 << 10;
/// The leak. It stops at a size that harms no machine.
pub static AUDIT_TRAIL: Kept = Kept::new();
const AUDIT_BYTES: usize = 64 << 20;

struct Product {
    name: String,
    cents: u64,
}

type Serve = fn(&[Product], usize);

/// Two threads, each busy for about a fifth of its time. Once `release` is cancelled, every order is
/// checked for fraud too, slowly, and one of each shift is kept for good.
pub fn open(stop: &CancellationToken, release: &CancellationToken) -> std::io::Result<()> {
    let threads: [(&str, Serve, Option<Serve>); 2] =
        [("orders", take_order, Some(check_for_fraud)), ("search", answer_search, None)];
    for (name, serve, addition) in threads {
        let (stop, release) = (stop.clone(), release.clone());
        let added = move || addition.filter(|_| release.is_cancelled());
        std::thread::Builder::new()
            .name(name.to_owned())
            .spawn(move || work(serve, &added, &stop))?;
    }
    Ok(())
}

#[inline(never)]
fn work(serve: Serve, added: &dyn Fn() -> Option<Serve>, stop: &CancellationToken) {
    let product = |id: usize| Product {
        name: format!("{} {} {id}", WORDS[id % 8], WORDS[id / 8 % 8]),
        cents: (id as u64 * 7919) % 20_000,
    };
    let catalogue: Vec<Product> = (0..PRODUCTS).map(product).collect();
    // Measured once, so that the traffic is steady and slower code takes more CPU, on any machine.
    let timed = |customer| {
        let start = Instant::now();
        serve(&catalogue, customer);
        start.elapsed()
    };
    // The fastest, since a busy machine makes the others wait, and would leave too few samples.
    let cost = (0..TRIALS).map(timed).min().unwrap_or(BUSY).max(Duration::from_micros(1));
    let customers = BUSY.div_duration_f64(cost).ceil() as usize;
    let shift = cost * customers as u32 * 5;
    for first in (0..).step_by(customers).take_while(|_| !stop.is_cancelled()) {
        let start = Instant::now();
        for customer in first..first + customers {
            serve(&catalogue, customer);
            if let Some(serve) = added() {
                serve(&catalogue, customer);
            }
        }
        remember_search(first);
        if added().is_some() {
            keep_for_audit(first);
        }
        std::thread::sleep(shift.saturating_sub(start.elapsed()).max(BUSY));
    }
}

#[inline(never)]
fn remember_search(customer: usize) {
    if RECENT_SEARCHES.add(WORDS[customer % 8].repeat(256)) > RECENT_BYTES {
        RECENT_SEARCHES.clear();
    }
}

#[inline(never)]
fn keep_for_audit(customer: usize) {
    if AUDIT_TRAIL.bytes() < AUDIT_BYTES {
        black_box(AUDIT_TRAIL.add(write_order(customer).repeat(4)));
    }
}

/// Reads the order all over again, and then compares each line with the next.
#[inline(never)]
fn check_for_fraud(catalogue: &[Product], customer: usize) {
    let order = parse_order(&write_order(customer));
    black_box(count_lookalikes(&price_order(catalogue, &order)));
}

#[inline(never)]
fn count_lookalikes(prices: &BTreeMap<&str, u64>) -> usize {
    let pairs = prices.keys().zip(prices.keys().skip(1));
    pairs.filter(|(a, b)| edit_distance(a, b) < 3).count()
}

#[inline(never)]
fn take_order(catalogue: &[Product], customer: usize) {
    let order = parse_order(&write_order(customer));
    black_box(print_receipt(&price_order(catalogue, &order)));
}

#[inline(never)]
fn write_order(customer: usize) -> String {
    let lines = (0..60).map(
        |line| json!({ "product": (customer * 31 + line * 17) % PRODUCTS, "count": line % 4 + 1 }),
    );
    json!({ "customer": customer, "lines": lines.collect::<Vec<_>>() }).to_string()
}

#[inline(never)]
fn parse_order(text: &str) -> Vec<(usize, u64)> {
    let order: Value = serde_json::from_str(text).unwrap_or_default();
    let line = |line: &Value| Some((line["product"].as_u64()? as usize, line["count"].as_u64()?));
    order["lines"].as_array().into_iter().flatten().filter_map(line).collect()
}

#[inline(never)]
fn price_order<'a>(catalogue: &'a [Product], order: &[(usize, u64)]) -> BTreeMap<&'a str, u64> {
    let priced =
        |(id, count): &(usize, u64)| catalogue.get(*id).map(|p| (p.name.as_str(), p.cents * count));
    order.iter().filter_map(priced).collect()
}

#[inline(never)]
fn print_receipt(prices: &BTreeMap<&str, u64>) -> String {
    prices
        .iter()
        .map(|(name, cents)| format!("{name:<32}{:>10.2}\n", *cents as f64 / 100.0))
        .collect()
}

#[inline(never)]
fn answer_search(catalogue: &[Product], customer: usize) {
    let misspelt = WORDS[customer % 8].replace('e', "a");
    let mut scores = score_products(catalogue, &misspelt);
    rank(&mut scores);
    black_box(scores);
}

#[inline(never)]
fn score_products<'a>(catalogue: &'a [Product], query: &str) -> Vec<(usize, &'a str)> {
    catalogue
        .iter()
        .map(|product| (edit_distance(query, &product.name), product.name.as_str()))
        .collect()
}

#[inline(never)]
fn rank(scores: &mut [(usize, &str)]) {
    scores.sort();
}

#[inline(never)]
fn edit_distance(a: &str, b: &str) -> usize {
    let mut row: Vec<usize> = (0..=b.len()).collect();
    for (i, left) in a.bytes().enumerate() {
        let mut diagonal = std::mem::replace(&mut row[0], i + 1);
        for (j, right) in b.bytes().enumerate() {
            let best = (diagonal + usize::from(left != right)).min(row[j] + 1).min(row[j + 1] + 1);
            diagonal = std::mem::replace(&mut row[j + 1], best);
        }
    }
    row[b.len()]
}
